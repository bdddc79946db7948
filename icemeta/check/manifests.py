"""Rules about one manifest and the rows that list it, and the facts that rules about whole snapshots need of it."""

from array import array
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, fields
from typing import Any

import mmh3

from icemeta.avro.container import Container
from icemeta.check.files import check_field_ids, missing, unreadable
from icemeta.check.findings import Finding, Rule
from icemeta.errors import FileMissing, FormatError
from icemeta.manifests import (
    DataFile,
    EntryStatus,
    FileContent,
    ManifestContent,
    ManifestEntry,
    ManifestFile,
    ManifestLayout,
    ManifestSource,
    PartitionSummary,
)
from icemeta.manifests.reading import count_entries, decode_entries, open_manifest
from icemeta.manifests.resolve import resolve
from icemeta.runtime import run_tasks
from icemeta.spec import IcebergType, UnknownType, UUIDType, from_bytes, order_key
from icemeta.storage import Storage

NO_ROW_ID = -1

_CARRIED = tuple(each.name for each in fields(DataFile) if each.name != "first_row_id")
_TOTAL_OF_ROWS = ("total-records", "total-position-deletes", "total-equality-deletes")
_EXISTENCE_THREADS = 16


@dataclass(frozen=True, slots=True)
class ManifestTask:
    """One file with each distinct row that lists it: an upgrade can change a row, by giving it a first row id."""

    storage: Storage
    layout: ManifestLayout
    rows: Sequence[ManifestFile]
    with_digests: bool
    data_files: bool


@dataclass(slots=True)
class Facts:
    """A manifest's live entries as 64-bit hashes, so that a million take a few megabytes."""

    identities: "array[int]" = field(default_factory=lambda: array("q"))
    vector_targets: "array[int]" = field(default_factory=lambda: array("q"))
    digests: "array[int]" = field(default_factory=lambda: array("q"))
    row_ids: "array[int]" = field(default_factory=lambda: array("q"))
    totals: Counter[str] = field(default_factory=Counter)
    changes_files: bool = False


@dataclass(frozen=True, slots=True)
class Examined:
    """`facts` has one for each row of the task, or none if the file could not be read."""

    findings: list[Finding]
    facts: list[Facts]
    entries: int = 0


def fingerprint(*parts: object) -> int:
    return mmh3.hash64(repr(parts).encode())[0]


def identity(file: DataFile) -> int:
    """Deletion vectors share a Puffin file, and are told apart by their place in it."""
    return fingerprint(file.file_path, file.content_offset)


def stored_entries(
    storage: Storage, row: ManifestFile, layout: ManifestLayout
) -> tuple[int, Container, list[ManifestEntry]]:
    """The file's size, its container, and its entries with nothing inherited."""
    data = storage.read(row.manifest_path)
    container = open_manifest(ManifestSource(row, data))
    resolved = resolve(container, "manifest")
    return len(data), container, decode_entries(resolved.records(container), resolved, layout, container.name)


def examine(task: ManifestTask) -> Examined:
    path = task.rows[0].manifest_path
    try:
        size, container, entries = stored_entries(task.storage, task.rows[0], task.layout)
    except (FileMissing, FormatError) as error:
        return Examined([unreadable(path, error)], [])
    findings = list(check_field_ids(container))
    for row in task.rows:
        findings += _check_row(row, size, container, entries)
        findings += _check_summaries(row, entries, task.layout)
        findings += _first_of_each(row, _check_entries(row, entries))
    if task.data_files:
        paths = list(dict.fromkeys(entry.data_file.file_path for entry in entries if entry.is_live))
        found = run_tasks(task.storage.exists, paths, threads=_EXISTENCE_THREADS)
        findings += [missing(path) for path, exists in zip(paths, found, strict=True) if not exists]
    return Examined(findings, [_facts(row, entries, task.with_digests) for row in task.rows], len(entries))


def _sequence(number: int | None, entry: ManifestEntry, row: ManifestFile) -> int | None:
    inherits = number is None and (entry.status == EntryStatus.ADDED or row.sequence_number == 0)
    return row.sequence_number if inherits else number


def _check_row(row: ManifestFile, size: int, container: Container, entries: list[ManifestEntry]) -> Iterator[Finding]:
    path = row.manifest_path
    if row.manifest_length != size:
        yield Rule.MANIFEST_LENGTH.broken(
            f"{path} has {size} bytes, and is listed with {row.manifest_length}",
            path=path,
            listed=row.manifest_length,
            found=size,
        )
    declared = container.metadata.get("partition-spec-id", b"%d" % row.partition_spec_id).decode(errors="replace")
    if declared != str(row.partition_spec_id):
        yield Rule.MANIFEST_HEADER.broken(
            f"{path} declares spec {declared[:20]}, and is listed with spec {row.partition_spec_id}", path=path
        )
    for unit, counts in zip(("files", "rows"), count_entries(entries), strict=True):
        for status in EntryStatus:
            name = f"{status.name.lower()}_{unit}_count"
            if (listed := getattr(row, name)) not in (None, counts[status]):
                yield Rule.MANIFEST_COUNTS.broken(
                    f"{path} is listed with {name} {listed}, and its entries make {counts[status]}",
                    path=path, count=name, listed=listed, found=counts[status],
                )  # fmt: skip


def _check_entries(row: ManifestFile, entries: list[ManifestEntry]) -> Iterator[tuple[Rule, DataFile, str]]:
    for entry in entries:
        file, number = entry.data_file, _sequence(entry.sequence_number, entry, row)
        if (file.content == FileContent.DATA) != (row.content == ManifestContent.DATA):
            yield Rule.MANIFEST_CONTENT, file, f"has content {file.content.name} in a manifest of {row.content.name}"
        if number is None:
            yield Rule.ENTRY_INHERITANCE, file, f"is {entry.status.name} and has no sequence number"
        elif entry.is_live and number < (row.min_sequence_number or 0):
            yield Rule.MIN_SEQUENCE_NUMBER, file, f"has sequence number {number}, below {row.min_sequence_number}"
        if (newest := max(number or 0, entry.file_sequence_number or 0)) > (row.sequence_number or 0):
            yield Rule.ENTRY_SEQUENCE, file, f"has sequence number {newest}, above the manifest's {row.sequence_number}"
        if entry.status != EntryStatus.EXISTING and len({entry.snapshot_id, row.added_snapshot_id} - {None}) > 1:
            by = f"is {entry.status.name} by {entry.snapshot_id} in a manifest of snapshot {row.added_snapshot_id}"
            yield Rule.ENTRY_SNAPSHOT, file, by
        if file.content == FileContent.EQUALITY_DELETES and not file.equality_ids:
            yield Rule.DELETE_FILE, file, "holds equality deletes and has no equality_ids"
        if file.is_deletion_vector and None in (
            file.referenced_data_file,
            file.content_offset,
            file.content_size_in_bytes,
        ):
            yield Rule.DELETE_FILE, file, "is a deletion vector without its data file, offset or size"


def _first_of_each(row: ManifestFile, problems: Iterable[tuple[Rule, DataFile, str]]) -> Iterator[Finding]:
    first: dict[Rule, tuple[str, str]] = {}
    counts: Counter[Rule] = Counter()
    for rule, file, problem in problems:
        first.setdefault(rule, (file.file_path, problem))
        counts[rule] += 1
    for rule, (file_path, problem) in first.items():
        more = f" (and {counts[rule] - 1} more like it)" if counts[rule] > 1 else ""
        message = f"{row.manifest_path}: {file_path} {problem}{more}"
        yield rule.broken(message, path=row.manifest_path, file_path=file_path, entries=counts[rule])


def _check_summaries(row: ManifestFile, entries: list[ManifestEntry], layout: ManifestLayout) -> Iterator[Finding]:
    path, partition_fields = row.manifest_path, layout.partition_type.fields
    if row.partitions is None:
        return
    if len(row.partitions) != len(partition_fields):
        yield Rule.PARTITION_SUMMARY.broken(
            f"{path} has {len(row.partitions)} summaries for {len(partition_fields)} partition fields", path=path
        )
        return
    for place, (column, summary) in enumerate(zip(partition_fields, row.partitions, strict=True)):
        values = {repr(e.data_file.partition[place]): e.data_file for e in entries if e.is_live}
        for text, file in values.items():
            if not _covers(summary, column.type, file.partition[place]):
                yield Rule.PARTITION_SUMMARY.broken(
                    f"{path}: the summary of {column.name} excludes {text}, so filters would miss {file.file_path}",
                    path=path, field=column.name, value=text, file_path=file.file_path,
                )  # fmt: skip
                break


def _covers(summary: PartitionSummary, kind: IcebergType, value: Any) -> bool:
    if isinstance(kind, UnknownType):  # without the transform's type, its bounds cannot be read
        return True
    if value is None:
        return summary.contains_null
    if value != value:
        return summary.contains_nan is not False
    if summary.lower_bound is None or summary.upper_bound is None:
        return False
    try:
        lower, upper = from_bytes(kind, summary.lower_bound), from_bytes(kind, summary.upper_bound)
    except ValueError:
        return False
    key = order_key(kind)
    if isinstance(kind, UUIDType):  # Java orders them as two signed halves, and others by byte
        signs = 1 << 127 | 1 << 63
        return bool(lower <= value <= upper or lower.int ^ signs <= value.int ^ signs <= upper.int ^ signs)
    return bool(key(lower) <= key(value) <= key(upper))


def _facts(row: ManifestFile, entries: list[ManifestEntry], with_digests: bool) -> Facts:
    facts = Facts(changes_files=any(entry.status != EntryStatus.EXISTING for entry in entries))
    next_row_id = row.first_row_id
    for entry in entries:
        if not entry.is_live:
            continue
        file = entry.data_file
        facts.identities.append(identity(file))
        if file.is_deletion_vector:
            facts.vector_targets.append(fingerprint(file.referenced_data_file))
        facts.totals["total-delete-files" if file.content else "total-data-files"] += 1
        facts.totals[_TOTAL_OF_ROWS[file.content]] += file.record_count
        vector_size = file.content_size_in_bytes if file.is_deletion_vector else None
        facts.totals["total-files-size"] += vector_size or file.file_size_in_bytes
        if with_digests:
            facts.digests.append(_digest(entry, row))
            row_id = file.first_row_id
            if row_id is None and next_row_id is not None:
                row_id, next_row_id = next_row_id, next_row_id + file.record_count
            facts.row_ids.append(NO_ROW_ID if row_id is None or next_row_id is None else row_id)
    return facts


def _digest(entry: ManifestEntry, row: ManifestFile) -> int:
    """All that a rewrite must keep but the row id. Writers differ on null against empty, and on a map's order."""
    values = [getattr(entry.data_file, name) for name in _CARRIED]
    return fingerprint(
        row.added_snapshot_id if entry.snapshot_id is None else entry.snapshot_id,
        _sequence(entry.sequence_number, entry, row),
        _sequence(entry.file_sequence_number, entry, row),
        [(sorted(value.items()) if isinstance(value, dict) else value) or None for value in values],
    )
