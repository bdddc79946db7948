"""Rules about a snapshot as a whole, from the facts about its manifests."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence

from icemeta.check.findings import Finding, Rule
from icemeta.check.manifests import NO_ROW_ID, Facts, fingerprint, identity
from icemeta.manifests import DataFile, ManifestContent, ManifestFile
from icemeta.spec import Snapshot, TableMetadata

_TOTALS = (
    *("total-data-files", "total-records", "total-files-size"),
    *("total-delete-files", "total-position-deletes", "total-equality-deletes"),
)
_FILE_CHANGES = ("added-data-files", "deleted-data-files", "added-delete-files", "removed-delete-files")

LiveFiles = Callable[[ManifestFile], Iterable[DataFile]]
"""Reads a manifest again. Facts hold only hashes, so a finding needs this for its witness."""


def check_list(
    table: TableMetadata, snapshot: Snapshot, rows: Sequence[ManifestFile], new: Iterable[ManifestFile]
) -> Iterator[Finding]:
    """`new` are the rows that no snapshot before this one had."""
    own = snapshot.snapshot_id
    for path, count in Counter(row.manifest_path for row in rows).items():
        if count > 1:
            yield Rule.MANIFEST_LISTED_ONCE.broken(
                f"Snapshot {own} lists {path} {count} times", snapshot_id=own, path=path
            )
    for row in new:
        adder = table.snapshot_by_id(row.added_snapshot_id)
        if (row.sequence_number or 0) > snapshot.sequence_number or (
            adder and adder.sequence_number != row.sequence_number
        ):
            holder = adder if adder and adder.sequence_number != row.sequence_number else snapshot
            yield Rule.MANIFEST_SEQUENCE.broken(
                f"{row.manifest_path} has sequence number {row.sequence_number}, "
                f"and snapshot {holder.snapshot_id} has {holder.sequence_number}",
                snapshot_id=holder.snapshot_id,
                path=row.manifest_path,
            )
        if row.first_row_id is not None and row.first_row_id > (table.next_row_id or 0):
            message = f"{row.manifest_path} has first row id {row.first_row_id}, and next-row-id is {table.next_row_id}"
            yield Rule.NEXT_ROW_ID.broken(message, path=row.manifest_path)
    if snapshot.first_row_id is not None:
        for row in rows:
            if row.content == ManifestContent.DATA and row.first_row_id is None:
                message = f"Snapshot {own} lists {row.manifest_path} without a first_row_id"
                yield Rule.ROW_IDS.broken(message, snapshot_id=own, path=row.manifest_path)


class LiveSet:
    """The live files of one snapshot after another. Moving on costs only the manifests that differ."""

    def __init__(self, facts: Mapping[ManifestFile, Facts], live_files: LiveFiles) -> None:
        self._facts, self._live_files = facts, live_files
        self._rows: dict[ManifestFile, None] = {}
        self._identities: Counter[int] = Counter()
        self._vector_targets: Counter[int] = Counter()
        self._totals: Counter[str] = Counter()

    def move_to(self, snapshot: Snapshot, listed: Sequence[ManifestFile]) -> Iterator[Finding]:
        rows = dict.fromkeys(row for row in listed if row in self._facts)
        arrived = [self._facts[row] for row in rows if row not in self._rows]
        for gone in (self._facts[row] for row in self._rows if row not in rows):
            self._identities.subtract(gone.identities)
            self._vector_targets.subtract(gone.vector_targets)
            self._totals.subtract(gone.totals)
        for facts in arrived:
            self._identities.update(facts.identities)
            self._vector_targets.update(facts.vector_targets)
            self._totals.update(facts.totals)
        self._rows = rows

        own = snapshot.snapshot_id
        if twice := {key for facts in arrived for key in facts.identities if self._identities[key] > 1}:
            key = min(twice)
            holders = [row for row in rows if key in self._facts[row].identities]
            path = _path_of(key, holders[0], self._live_files)
            yield Rule.FILE_LIVE_ONCE.broken(
                f"{path} is live {self._identities[key]} times in snapshot {own}{_others(len(twice))}",
                snapshot_id=own, file_path=path, manifests=[row.manifest_path for row in holders[:2]], files=len(twice),
            )  # fmt: skip
        if twice := {key for facts in arrived for key in facts.vector_targets if self._vector_targets[key] > 1}:
            key = min(twice)
            holder = next(row for row in rows if key in self._facts[row].vector_targets)
            targets = (file.referenced_data_file for file in self._live_files(holder))
            target = next(path for path in targets if fingerprint(path) == key)
            yield Rule.ONE_DELETION_VECTOR.broken(
                f"{target} has {self._vector_targets[key]} deletion vectors in snapshot {own}{_others(len(twice))}",
                snapshot_id=own,
                file_path=target,
            )
        if all(row in rows for row in listed):  # with a manifest unread, the totals are unknown
            for name in _TOTALS:
                if (stated := snapshot.summary.get(name)) not in (None, str(self._totals[name])):
                    yield Rule.SUMMARY_TOTALS.broken(
                        f"Snapshot {own} gives {name} as {stated}, and its live files make {self._totals[name]}",
                        snapshot_id=own, total=name, stated=stated, found=self._totals[name],
                    )  # fmt: skip


def claims_to_keep_files(snapshot: Snapshot) -> bool:
    return snapshot.operation == "replace" and all(snapshot.summary.get(key, "0") == "0" for key in _FILE_CHANGES)


def check_replace(
    snapshot: Snapshot,
    removed: Sequence[ManifestFile],
    added: Sequence[ManifestFile],
    facts: Mapping[ManifestFile, Facts],
    live_files: LiveFiles,
) -> Iterator[Finding]:
    """Compare the manifests that a snapshot dropped from its parent's list with those that it brought."""
    if any(row not in facts for row in (*removed, *added)):
        return
    if any(facts[row].changes_files for row in added if row.added_snapshot_id == snapshot.snapshot_id):
        return  # it compacted data files, and left that out of its summary
    before, after = (
        {
            key: (digest, row_id, row)
            for row in rows
            for key, digest, row_id in zip(facts[row].identities, facts[row].digests, facts[row].row_ids, strict=True)
        }
        for rows in (removed, added)
    )
    changes = {key: "added" for key in after if key not in before}
    for key, (digest, row_id, _) in before.items():
        if key not in after:
            changes[key] = "lost"
        elif after[key][0] != digest:
            changes[key] = "changed the snapshot id, sequence numbers or facts of"
        elif row_id not in (NO_ROW_ID, after[key][1]):
            changes[key] = "changed the first row id of"
    if changes:
        key, change = next(iter(changes.items()))
        path = _path_of(key, (before.get(key) or after[key])[2], live_files)
        yield Rule.REPLACE_KEEPS_ENTRIES.broken(
            f"Snapshot {snapshot.snapshot_id} only rewrote manifests, but {change} {path}{_others(len(changes))}",
            snapshot_id=snapshot.snapshot_id, file_path=path, files=len(changes),
        )  # fmt: skip


def _path_of(key: int, row: ManifestFile, live_files: LiveFiles) -> str:
    return next(file.file_path for file in live_files(row) if identity(file) == key)


def _others(count: int) -> str:
    return f" (and {count - 1} more like it)" if count > 1 else ""
