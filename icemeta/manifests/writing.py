"""Entries to manifests, the plain way."""

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from icemeta.avro.codecs import compress
from icemeta.avro.container import Block, write_container
from icemeta.errors import InvalidArgument, Unsupported
from icemeta.manifests.encoding import EntryEncoder
from icemeta.manifests.entries import (
    DataFile,
    EncodedManifest,
    EntryStatus,
    FileContent,
    ManifestContent,
    ManifestEntry,
)
from icemeta.manifests.layout import ManifestLayout
from icemeta.manifests.packing import pack_stream
from icemeta.manifests.reading import count_entries
from icemeta.manifests.summaries import summarize
from icemeta.spec import UnknownTransform

BLOCK_BYTES = 256 << 10
DATA_FORMATS = ("PARQUET", "AVRO", "ORC")
_BLOCK_FRAME_BYTES = 26  # a count, a length and the sync marker


@dataclass(frozen=True, slots=True)
class _Part:
    """A block, and what the manifest list needs to know about its entries."""

    block: Block
    files: Sequence[int]
    rows: Sequence[int]
    min_sequence_number: int | None
    partitions: Sequence[tuple[Any, ...]]


def added_entries(
    files: Iterable[DataFile], snapshot_id: int | None = None, sequence_number: int | None = None
) -> Iterator[ManifestEntry]:
    """An ADDED entry for each file. Row ids that a file had before are dropped, since its commit assigns new ones."""
    for file in files:
        if not isinstance(file, DataFile):
            raise InvalidArgument(f"Expected a DataFile, not {type(file).__name__}: {file!r:.200}")
        new = file if file.first_row_id is None else replace(file, first_row_id=None)
        yield ManifestEntry(EntryStatus.ADDED, new, snapshot_id, sequence_number)


def write_manifest(entries: Iterable[ManifestEntry], layout: ManifestLayout) -> EncodedManifest:
    """One manifest of all the entries. A bad one raises `InvalidArgument`, naming its file and field."""
    return _assemble(list(_parts(entries, layout, BLOCK_BYTES)), layout)


def write_manifests(
    entries: Iterable[ManifestEntry], layout: ManifestLayout, target_size: int
) -> Iterator[EncodedManifest]:
    """The entries in order, in manifests of up to about `target_size` bytes. No entries give no manifest."""
    parts = _parts(entries, layout, block_bytes(target_size))
    for group in pack_stream(parts, room_for_blocks(layout, target_size), lambda part: stored_size(part.block)):
        yield _assemble(group, layout)


def block_bytes(target_size: int) -> int:
    """How large a block may be before compression. Manifests roll between blocks, so small ones need small blocks."""
    return max(1, min(BLOCK_BYTES, target_size // 4))


def room_for_blocks(layout: ManifestLayout, target_size: int) -> int:
    # A wide table's header can pass a small target alone. Rolling after every block would only repeat that header.
    return max(target_size - len(write_blocks([], layout)), target_size // 2)


def stored_size(block: Block) -> int:
    return len(block.data) + _BLOCK_FRAME_BYTES


def write_blocks(blocks: Sequence[Block], layout: ManifestLayout) -> bytes:
    return write_container(layout.avro_schema_json, layout.codec, layout.header, blocks)


def check_writable(layout: ManifestLayout) -> None:
    """Refuse new files for a spec that we cannot evaluate (spec: Partitioning)."""
    for field in layout.spec.fields:
        if isinstance(field.transform, UnknownTransform):
            raise Unsupported(f"Files cannot be added to partition field {field.name}: {field.transform} is unknown")


def encode_checked(encoder: EntryEncoder, entry: ManifestEntry) -> bytes:
    """The record of an entry that the spec allows in a manifest of the encoder's layout."""
    record = encoder.encode(entry)
    if fault := _entry_fault(entry, encoder.layout):
        raise InvalidArgument(f"{entry.data_file.file_path!r}: {fault}")
    return record


def _parts(entries: Iterable[ManifestEntry], layout: ManifestLayout, limit: int) -> Iterator[_Part]:
    encoder = EntryEncoder(layout)
    encoded = ((entry, encode_checked(encoder, entry)) for entry in entries)
    for group in pack_stream(encoded, limit, lambda pair: len(pair[1])):
        members, records = zip(*group, strict=True)
        files, rows = count_entries(members)
        if files[EntryStatus.ADDED]:
            check_writable(layout)
        yield _Part(
            Block(len(records), compress(layout.codec, b"".join(records), layout.level)),
            files,
            rows,
            _lowest(entry.sequence_number for entry in members if entry.is_live),
            [entry.data_file.partition for entry in members],
        )


def _assemble(parts: Sequence[_Part], layout: ManifestLayout) -> EncodedManifest:
    files = [sum(part.files[status] for part in parts) for status in EntryStatus]
    rows = [sum(int(part.rows[status]) for part in parts) for status in EntryStatus]
    return EncodedManifest(
        data=write_blocks([part.block for part in parts], layout),
        partition_spec_id=layout.spec.spec_id,
        content=layout.content,
        files=(files[0], files[1], files[2]),
        rows=(rows[0], rows[1], rows[2]),
        min_sequence_number=_lowest(part.min_sequence_number for part in parts),
        partitions=summarize(layout.partition_type, [values for part in parts for values in part.partitions]),
    )


def _lowest(numbers: Iterable[int | None]) -> int | None:
    return min((number for number in numbers if number is not None), default=None)


def _entry_fault(entry: ManifestEntry, layout: ManifestLayout) -> str | None:
    file = entry.data_file
    if file.spec_id is not None and file.spec_id != layout.spec.spec_id:
        return f"its spec_id is {file.spec_id!r}, and the manifest holds files of spec {layout.spec.spec_id}"
    if (file.content == FileContent.DATA) != (layout.content == ManifestContent.DATA):
        content = FileContent(file.content).name
        return f"its content is {content}, and the manifest holds {layout.content.name.lower()}"
    if entry.status == EntryStatus.ADDED:
        return _new_file_fault(file, layout.format_version)
    if entry.status == EntryStatus.EXISTING and entry.snapshot_id is None:
        return "an EXISTING entry needs the snapshot_id that added the file"
    if layout.format_version > 1 and entry.sequence_number is None:
        return f"only an ADDED entry inherits its sequence_number, and this one is {EntryStatus(entry.status).name}"
    return None


def _new_file_fault(file: DataFile, format_version: int) -> str | None:
    """Why the file may not enter a table. Files that are in one already are carried over as they are."""
    if not file.file_path:
        return "its file_path is empty"
    for name in ("record_count", "file_size_in_bytes", "content_offset", "content_size_in_bytes", "first_row_id"):
        if (getattr(file, name) or 0) < 0:
            return f"its {name} is negative"
    if file.split_offsets and list(file.split_offsets) != sorted(file.split_offsets):
        return "its split_offsets are not in ascending order"
    if (file.content == FileContent.EQUALITY_DELETES) != bool(file.equality_ids):
        return "equality_ids are required for equality deletes, and not allowed for other files"
    if file.content != FileContent.DATA and file.first_row_id is not None:
        return "a delete file has no first_row_id"
    if file.is_deletion_vector:
        if format_version < 3:
            return f"deletion vectors need format version 3, and the table has {format_version}"
        if None in (file.referenced_data_file, file.content_offset, file.content_size_in_bytes):
            return "a deletion vector needs referenced_data_file, content_offset and content_size_in_bytes"
        return None
    if file.file_format.upper() not in DATA_FORMATS:
        return f"its file_format {file.file_format!r} is not one of {', '.join(DATA_FORMATS)}"
    if file.content_offset is not None or file.content_size_in_bytes is not None:
        return "only a deletion vector has content_offset and content_size_in_bytes"
    if file.content == FileContent.POSITION_DELETES and format_version >= 3:
        return "from format version 3, new position deletes must be deletion vectors (file_format PUFFIN)"
    return None
