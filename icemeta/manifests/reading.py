"""Manifests to entries, the plain way. This defines the answer that the tuned path must match."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import replace
from operator import attrgetter, itemgetter
from typing import Any

from icemeta.avro.container import MAGIC, Container, read_container
from icemeta.errors import FormatError, Unsupported
from icemeta.manifests.entries import (
    DataFile,
    EntryStatus,
    FileContent,
    ManifestContent,
    ManifestEntry,
    ManifestFile,
    ManifestSource,
)
from icemeta.manifests.layout import ManifestLayout
from icemeta.manifests.partitions import partition_reader
from icemeta.manifests.resolve import Resolved, resolve

_STATUSES = {status.value: status for status in EntryStatus}
_CONTENTS = {value: FileContent(value or 0) for value in (None, *FileContent)}
_REQUIRED = ("file_path", "file_format", "record_count", "file_size_in_bytes")
_counts_by_status = attrgetter(
    *(f"{status.name.lower()}_{unit}_count" for unit in ("files", "rows") for status in EntryStatus)
)
_FEW_ENTRIES = 10_000
_pair = itemgetter("key", "value")


def read_manifest(source: ManifestSource, layout: ManifestLayout) -> list[ManifestEntry]:
    """All entries, DELETED ones too, with what they inherit filled in. Their counts must be those of the list."""
    listed = source.listed
    container = open_manifest(source)
    resolved = resolve(container, "manifest")
    entries = decode_entries(resolved.records(container), resolved, layout, container.name, listed)
    check_counts(listed, *count_entries(entries))
    for entry in entries:
        if (entry.data_file.content == FileContent.DATA) != (listed.content == ManifestContent.DATA):
            raise FormatError(
                f"{container.name} is listed as a manifest of {listed.content.name.lower()}, "
                f"but its entry for {entry.data_file.file_path} has content {entry.data_file.content.name}"
            )
    return entries


def open_manifest(source: ManifestSource) -> Container:
    if source.listed.key_metadata and not source.data.startswith(MAGIC):
        raise Unsupported(f"{source.listed.manifest_path} is encrypted, and icemeta does not support encryption")
    container = read_container(source.data, source.listed.manifest_path)
    found = sum(block.count for block in container.blocks)
    if (
        found > _FEW_ENTRIES
        and None not in (counts := _counts_by_status(source.listed)[:3])
        and found > 2 * sum(counts)
    ):
        # `check_counts` tells more exactly, but only once all is inflated and decoded.
        raise FormatError(f"{container.name} holds {found} entries, but the manifest list gives {sum(counts)}")
    return container


def with_counts(source: ManifestSource, layout: ManifestLayout) -> ManifestFile:
    """The list's row with the counts that v1 may leave out, and that later versions require."""
    files, rows = count_entries(read_manifest(source, layout))
    counts: dict[str, Any] = {}
    for status in EntryStatus:
        counts[f"{status.name.lower()}_files_count"] = files[status]
        counts[f"{status.name.lower()}_rows_count"] = rows[status]
    return replace(source.listed, **counts)


def count_entries(entries: Iterable[ManifestEntry]) -> tuple[list[int], list[int]]:
    """The number of files and of rows, each indexed by `EntryStatus`."""
    files, rows = [0, 0, 0], [0, 0, 0]
    for entry in entries:
        files[entry.status] += 1
        rows[entry.status] += entry.data_file.record_count
    return files, rows


def check_counts(listed: ManifestFile, files: Sequence[int], rows: Sequence[int]) -> None:
    """Hold a manifest against its row in the list: a file cut at the end of a block still decodes."""
    if _counts_by_status(listed) == (*files, *rows):
        return
    for unit, found in (("files", files), ("rows", rows)):
        for status in EntryStatus:
            name = f"{status.name.lower()}_{unit}_count"
            expected = getattr(listed, name)
            if expected is not None and expected != found[status]:
                raise FormatError(
                    f"{listed.manifest_path} holds {found[status]} {status.name.lower()} {unit}, but the manifest "
                    f"list gives {name} as {expected}. One of the two files is truncated or damaged."
                )


def decode_entries(
    records: Iterable[dict[str, Any]],
    resolved: Resolved,
    layout: ManifestLayout,
    name: str,
    listed: ManifestFile | None = None,
) -> list[ManifestEntry]:
    """Entries from Avro records. They inherit from `listed`, and are as stored without it."""
    partition = partition_reader(resolved.partition, layout, name)
    spec_id = layout.spec.spec_id
    next_row_id = listed.first_row_id if listed else None
    # A snapshot from before the upgrade to v3 has no row ids (spec: Row Lineage for Upgraded Tables).
    without_row_ids = listed is not None and listed.sequence_number is not None and next_row_id is None
    entries: list[ManifestEntry] = []
    for record in records:
        try:
            status, file = _STATUSES.get(record["status"]), record["data_file"]
            if status is None:
                raise ValueError(f"its status is {record['status']}")
            if without_row_ids:
                file["first_row_id"] = None
            elif next_row_id is not None and status != EntryStatus.DELETED and file.get("first_row_id") is None:
                file["first_row_id"] = next_row_id
                next_row_id += file["record_count"]
            entries.append(_entry(record, status, _data_file(file, partition, spec_id), listed))
        except (TypeError, ValueError) as error:
            raise FormatError(f"{name}: entry {len(entries)} is invalid: {error}") from error
    return entries


def _entry(record: dict[str, Any], status: EntryStatus, file: DataFile, listed: ManifestFile | None) -> ManifestEntry:
    snapshot_id = record.get("snapshot_id")
    sequence, file_sequence = record.get("sequence_number"), record.get("file_sequence_number")
    if listed is not None:
        if snapshot_id is None:
            snapshot_id = listed.added_snapshot_id
        # Only ADDED entries are as new as their manifest. At 0, which v1 manifests have, nothing can be older.
        if status == EntryStatus.ADDED or listed.sequence_number == 0:
            sequence = listed.sequence_number if sequence is None else sequence
            file_sequence = listed.sequence_number if file_sequence is None else file_sequence
    return ManifestEntry(status, file, snapshot_id, sequence, file_sequence)


def _data_file(file: dict[str, Any], partition: Callable[[Any], tuple[Any, ...]], spec_id: int) -> DataFile:
    for name in _REQUIRED:
        if file[name] is None:
            raise ValueError(f"its {name} is null")
    get = file.get
    content = _CONTENTS.get(get("content"))
    if content is None:
        raise ValueError(f"its content is {file['content']}")
    return DataFile(
        file_path=file["file_path"],
        file_format=file["file_format"].upper(),
        record_count=file["record_count"],
        file_size_in_bytes=file["file_size_in_bytes"],
        partition=partition(get("partition")),
        spec_id=spec_id,
        content=content,
        column_sizes=_mapping(get("column_sizes")),
        value_counts=_mapping(get("value_counts")),
        null_value_counts=_mapping(get("null_value_counts")),
        nan_value_counts=_mapping(get("nan_value_counts")),
        lower_bounds=_mapping(get("lower_bounds")),
        upper_bounds=_mapping(get("upper_bounds")),
        key_metadata=get("key_metadata"),
        split_offsets=_tuple(get("split_offsets")),
        equality_ids=_tuple(get("equality_ids")),
        sort_order_id=get("sort_order_id"),
        first_row_id=get("first_row_id"),
        referenced_data_file=get("referenced_data_file"),
        content_offset=get("content_offset"),
        content_size_in_bytes=get("content_size_in_bytes"),
    )


def _mapping(pairs: list[dict[str, Any]] | None) -> dict[int, Any] | None:
    if pairs is None:
        return None
    mapping = dict(map(_pair, pairs))
    if None in mapping.values():
        return {key: value for key, value in mapping.items() if value is not None}
    return mapping


def _tuple(items: list[int] | None) -> tuple[int, ...] | None:
    return None if items is None else tuple(items)
