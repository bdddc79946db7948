"""Row deltas: delete files, with the data files that replace their rows."""

from collections.abc import Collection, Hashable, Iterable, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING

from icemeta.commit.additions import NewFiles, distinct_files, identity
from icemeta.commit.conflicts import (
    Check,
    Isolation,
    NoAddedData,
    NoAddedDeletes,
    NoDeletesFor,
    NoRemovedData,
    NoVectorsFor,
)
from icemeta.commit.files import Edit, EditFiles
from icemeta.commit.operation import Attempt, Change
from icemeta.commit.removal import Removal, name_some
from icemeta.commit.scopes import Named, Scope, of_content
from icemeta.commit.snapshots import Target
from icemeta.errors import InvalidArgument, ValidationFailed
from icemeta.manifests import DataFile, FileContent, ManifestContent, ManifestEntry, added_entries
from icemeta.scan.deletes import DeleteIndex, partition_key, referenced_path
from icemeta.spec import Snapshot, TableMetadata

if TYPE_CHECKING:
    from icemeta.expressions import Bound


@dataclass(frozen=True, slots=True)
class _Clash:
    """A data file that would have several deletion vectors, or one that hides older position deletes."""

    entry: ManifestEntry
    new: tuple[DataFile, ...]
    old: tuple[DataFile, ...]


@dataclass(frozen=True, slots=True)
class _Deletes:
    add: NewFiles
    replaced: Named
    own_files: frozenset[str] = frozenset()


class RowDelta(EditFiles):
    """`referenced` names the data files of position deletes that do not name their own."""

    def __init__(
        self,
        target: Target,
        seen: TableMetadata,
        add: NewFiles,
        deletes: Iterable[DataFile],
        *,
        remove: Named,
        referenced: Collection[str] | None,
        conflict_filter: "Bound | None",
        isolation: Isolation,
        read_id: int | None,
    ) -> None:
        super().__init__(target, read_id=read_id)
        self._seen, self._add, self._remove = seen, add, remove
        self._deletes = distinct_files(seen, deletes)
        if data := [file.file_path for file in self._deletes if file.content == FileContent.DATA]:
            raise InvalidArgument(f"{data[0]} is a data file: pass it as add=, not as deletes=")
        self._positions = [file for file in self._deletes if file.content == FileContent.POSITION_DELETES]
        self._referenced = referenced
        self._conflicts = Scope(where=conflict_filter)
        self._isolation = isolation
        self._targets: Named | None = None
        self._resolved: dict[Hashable, _Deletes] = {}

    def warm_up(self, attempt: Attempt) -> None:
        self._add.written(attempt, self.snapshot_id(attempt))

    def checks(self, attempt: Attempt) -> Sequence[Check]:
        checks = list(vector_checks(self._positions))
        if self._isolation == "none":
            return checks
        updates = bool(self._add.files(attempt))
        unnamed = [file for file in self._positions if referenced_path(file) is None]
        if unnamed and self._referenced is None:
            nearby = Scope(partitions=[(file.spec_id or 0, file.partition) for file in unnamed])
            checks.append(NoRemovedData(nearby, ("overwrite", "replace", *(["delete"] if updates else []))))
        if updates:
            checks.append(NoAddedDeletes(self._conflicts))
        if self._remove.data_paths:
            checks.append(NoDeletesFor(self._remove))
        if self._isolation == "serializable":
            checks.append(NoAddedData(self._conflicts))
        return checks

    def edit(self, attempt: Attempt, parent: Snapshot | None) -> Edit:
        added = self._add.files(attempt)
        if self._targets is None:
            self._targets = _targets(self._positions, added, self._referenced or ())
        entries = _live_targets(attempt, parent, self._targets, self._positions, self._remove)
        deletes = self._resolve(
            attempt, _clashes(attempt, parent, self._positions, [*entries, *_as_entries(added)], self._remove)
        )
        takes = bool(self._deletes or self._remove.data_paths)
        restores = bool(self._remove.deletes) and not self._deletes
        return Edit(
            operation="overwrite" if restores or (added and takes) else "delete" if takes else "append",
            add=[self._add, deletes.add],
            remove=Removal(
                named=[each for each in (self._remove, deletes.replaced) if each.data_paths or each.deletes]
            ),
            also=Change(files=deletes.own_files),
        )

    def _resolve(self, attempt: Attempt, clashes: Sequence[_Clash]) -> _Deletes:
        """The delete files to commit, with one merged vector in place of those that clash."""
        key = tuple((clash.entry.data_file.file_path, *map(identity, clash.old)) for clash in clashes)
        if key not in self._resolved:
            added, replaced = _merge_vectors(attempt, clashes) if clashes else ([], [])
            own = frozenset(file.file_path for file in added)
            attempt.workspace.files.update(own)
            merged = {identity(file) for clash in clashes for file in clash.new}
            files = [*(file for file in self._deletes if identity(file) not in merged), *added]
            self._resolved[key] = _Deletes(NewFiles(self._seen, files), Named(deletes=replaced), own)
        return self._resolved[key]


def vector_checks(deletes: Iterable[DataFile]) -> Sequence[Check]:
    paths = {file.referenced_data_file or "" for file in deletes if file.is_deletion_vector}
    return [NoVectorsFor(paths)] if paths else []


def require_one_vector_each(
    attempt: Attempt, parent: Snapshot | None, deletes: Sequence[DataFile], remove: Named, added: Sequence[DataFile]
) -> None:
    """For a rewrite, which must bring vectors that are merged already."""
    entries = _live_targets(attempt, parent, _targets(deletes, added, ()), deletes, remove)
    for clash in _clashes(attempt, parent, deletes, [*entries, *_as_entries(added)], remove):
        if len(clash.new) > 1 or any(referenced_path(file) for file in clash.old):
            raise ValidationFailed(
                f"{clash.entry.data_file.file_path} would have other position deletes beside its deletion vector: "
                "merge them into one, and remove the old ones"
            )


def _as_entries(added: Sequence[DataFile]) -> list[ManifestEntry]:
    return list(added_entries(added))


def _targets(deletes: Sequence[DataFile], added: Sequence[DataFile], referenced: Iterable[str]) -> Named:
    new = {file.file_path for file in added}
    paths = (*map(referenced_path, deletes), *referenced)
    return Named(path for path in paths if path is not None and path not in new)


def _live_targets(
    attempt: Attempt, parent: Snapshot | None, targets: Named, deletes: Sequence[DataFile], remove: Named
) -> list[ManifestEntry]:
    """The data files that position deletes point into. If one is gone, its rows may live on in another file."""
    if not targets.data_paths:
        return []
    if both := [path for path in targets.data_paths if path in remove.data_paths]:
        raise InvalidArgument(f"{name_some(both)} is removed, so it cannot also get position deletes")
    hits = targets.live(attempt, attempt.manifests(parent))
    if missing := targets.missing(hits):
        raise ValidationFailed(
            f"Position deletes refer to {name_some(missing)}, which is not in the branch, or no longer. "
            "Refresh, read the table again and repeat the change."
        )
    entries = {entry.data_file.file_path: entry for found in hits for entry in found.entries}
    for delete in deletes:
        entry = entries.get(referenced_path(delete) or "")
        if entry and _partition(delete, attempt.metadata) != _partition(entry.data_file, attempt.metadata):
            raise InvalidArgument(
                f"{delete.file_path} needs the spec and partition of {entry.data_file.file_path}, or readers ignore it"
            )
    return list(entries.values())


def _partition(file: DataFile, metadata: TableMetadata) -> Hashable:
    return partition_key(file.spec_id_in(metadata), file.partition)


def _clashes(
    attempt: Attempt, parent: Snapshot | None, deletes: Sequence[DataFile], data: list[ManifestEntry], remove: Named
) -> list[_Clash]:
    vectors: dict[str | None, list[DataFile]] = {}
    for file in deletes:
        if file.is_deletion_vector:
            vectors.setdefault(file.referenced_data_file, []).append(file)
    data = [entry for entry in data if entry.data_file.file_path in vectors]
    stored = [entry for entry in data if entry.sequence_number is not None]
    old: dict[str, tuple[DataFile, ...]] = {}
    if stored:
        scope = Scope(
            partitions=[(each.data_file.spec_id or 0, each.data_file.partition) for each in stored], stats=True
        )
        hits = scope.live(attempt, of_content(attempt.manifests(parent), ManifestContent.DELETES))
        index = DeleteIndex(
            attempt.metadata,
            [
                each
                for found in hits
                for each in found.entries
                if each.data_file.content == FileContent.POSITION_DELETES
            ],
        )
        for entry, applying in zip(stored, index.match(stored), strict=True):
            old[entry.data_file.file_path] = tuple(file for file in applying if identity(file) not in remove.deletes)
    found = (
        _Clash(entry, tuple(vectors[entry.data_file.file_path]), old.get(entry.data_file.file_path, ()))
        for entry in data
    )
    return [clash for clash in found if len(clash.new) > 1 or clash.old]


def _merge_vectors(attempt: Attempt, clashes: Sequence[_Clash]) -> tuple[list[DataFile], list[DataFile]]:
    from icemeta.data.deletes import write_position_deletes
    from icemeta.expressions import AlwaysTrue
    from icemeta.manifests.puffin import read_deletion_vector
    from icemeta.scan.tasks import FileScanTask

    work = []
    for clash in clashes:
        first, *others = (
            read_deletion_vector(
                attempt.storage.read_range(new.file_path, new.content_offset or 0, new.content_size_in_bytes or 0),
                new.file_path,
                new.record_count,
            )
            for new in clash.new
        )
        entry = clash.entry
        task = FileScanTask(entry.data_file, AlwaysTrue(), clash.old, entry.sequence_number, entry.file_sequence_number)
        work.append((task, list(first.union(*others))))
    merged = write_position_deletes(attempt.metadata, attempt.storage, work, runtime=attempt.runtime)
    return list(merged.added), list(merged.replaced)
