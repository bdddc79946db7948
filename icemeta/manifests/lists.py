"""Manifest lists (spec: Manifest Lists).

A commit mostly repeats its parent's list, so the parent's Avro blocks are copied rather than encoded again. That is
sound only if they are intact, have our wire format and, in v3, give every data manifest its first row id. Our own
lists say so in their header, under the container's checksum. Any other list is decoded to find out.
"""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import fields
from functools import cached_property, lru_cache
from itertools import chain, repeat
from math import inf
from typing import Any, overload

from icemeta.avro.codecs import compress
from icemeta.avro.container import Block, read_container, write_container
from icemeta.avro.records import decode_records, encode_records, record_starts
from icemeta.errors import FormatError, InvalidArgument, LimitExceeded
from icemeta.manifests.avro_schemas import LIST_COUNTS, list_schema_json
from icemeta.manifests.building import build_all
from icemeta.manifests.entries import ManifestContent, ManifestFile, PartitionSummary
from icemeta.manifests.packing import pack_bins
from icemeta.manifests.resolve import resolve, resolve_schema

BLOCK_ROWS = 256
MAX_ROWS = 1_000_000
SEAL_KEY = "icemeta.list.v1"
"""Marks a list whose rows were all checked when it was written."""

_CODEC = "deflate"
# Avro's Python and Rust libraries end a block with the row that reaches the first size, and Java's with the second.
_FULL_BLOCK_BYTES = (16_000, 64_000)
_CONTENTS = {value: ManifestContent(value or 0) for value in (None, *ManifestContent)}
_FIELDS = tuple(field.name for field in fields(ManifestFile))
_summary = lru_cache(maxsize=4096)(PartitionSummary)


class ManifestList(Sequence[ManifestFile]):
    """The rows of a manifest list. They are decoded when one is first asked for."""

    def __init__(self, data: bytes, location: str) -> None:
        self.location = location
        self._container = read_container(data, location)
        self._resolved = resolve(self._container, "manifest list")
        self._length = sum(block.count for block in self._container.blocks)
        if self._length > MAX_ROWS:
            raise LimitExceeded(f"{location} has {self._length} manifests, and the limit is {MAX_ROWS}")
        self._inflated_front = 0, b""

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[ManifestFile]:
        return iter(self._rows)

    @overload
    def __getitem__(self, index: int) -> ManifestFile: ...
    @overload
    def __getitem__(self, index: slice) -> list[ManifestFile]: ...
    def __getitem__(self, index: int | slice) -> ManifestFile | list[ManifestFile]:
        return self._rows[index]

    def __repr__(self) -> str:
        return f"ManifestList({self.location!r}, {self._length} manifests)"

    @cached_property
    def _records(self) -> list[dict[str, Any]]:
        return self._resolved.records(self._container)

    @cached_property
    def _rows(self) -> list[ManifestFile]:
        rows = _manifest_files(self._records, self.location)
        vars(self).pop("_records", None)
        return rows

    def is_cut(self, content: ManifestContent, total: int) -> bool:
        """Whether it has fewer than `total` live files, and ends where a writer would begin a block."""
        container = self._container
        if not self._length:
            return total > 0
        if container.nonce is not None or self._live_files.get(content, 0) >= total:
            return False
        last = self.inflate(container.blocks[-1])
        last_row = max(record_starts(self._resolved.schema_json, last, self.location), default=0)
        return any(last_row < full <= len(last) for full in _FULL_BLOCK_BYTES)

    @cached_property
    def _live_files(self) -> dict[ManifestContent | None, float]:
        """A v1 row without counts may have any number."""
        found: dict[ManifestContent | None, float] = defaultdict(int)
        for record in self._records:
            added, existing = record.get("added_files_count"), record.get("existing_files_count")
            found[_CONTENTS.get(record.get("content"))] += (
                inf if added is None or existing is None else added + existing
            )
        return found

    def reusable_blocks(self, format_version: int) -> Sequence[Block] | None:
        """The blocks, if a list of this version can hold them as they are."""
        container = self._container
        ours = resolve_schema(list_schema_json(format_version), "manifest list")
        if container.codec != _CODEC or self._resolved.wire_format != ours.wire_format:
            return None
        if container.nonce is not None and SEAL_KEY in container.metadata:
            return container.blocks
        # In our wire format nothing else can be amiss in a row that decodes, so no `ManifestFile` is built.
        for record in self._records:
            content = record.get("content", 0)
            if content not in _CONTENTS or _needs_row_id(content, record.get("first_row_id"), format_version):
                return None
        return container.blocks

    def added_to(self, older: "ManifestList") -> list[ManifestFile] | None:
        """The rows in front of `older`'s, if this list ends with exactly those. Only these rows are decoded."""
        ours, theirs = self._container, older._container
        if (ours.schema_json, ours.codec) != (theirs.schema_json, theirs.codec) or len(self) < len(older):
            return None
        mine, shared = list(ours.blocks), list(theirs.blocks)
        while mine and shared and _same(mine[-1], shared[-1]):
            del mine[-1], shared[-1]
        data, tail = self._front(len(mine)), older._front(len(shared))
        if not data.endswith(tail):
            return None
        # The rest must be whole rows, or the shared bytes would not begin at a row.
        try:
            front = data[: len(data) - len(tail)]
            records = decode_records(self._resolved.schema_json, front, len(self) - len(older), self.location)
        except FormatError:
            return None
        return _manifest_files(records, self.location)

    def _front(self, blocks: int) -> bytes:
        """The first blocks inflated. They are kept, since this list is usually the next one's `older`."""
        kept_blocks, data = self._inflated_front
        if kept_blocks != blocks:
            data = b"".join(records for _, records in self._container.inflated(self._container.blocks[:blocks]))
            self._inflated_front = blocks, data
        return data

    def inflate(self, block: Block) -> bytes:
        return self._container.inflate(block)


def _same(one: Block, other: Block) -> bool:
    # As bytes, since Python compares memoryviews item by item.
    return one.count == other.count and bytes(one.data) == bytes(other.data)


def _manifest_files(records: list[dict[str, Any]], location: str) -> list[ManifestFile]:
    columns: dict[str, list[Any]] = {name: list(map(dict.get, records, repeat(name))) for name in _FIELDS}
    paths = columns["manifest_path"]
    for path, content in zip(paths, columns["content"], strict=True):
        if content not in _CONTENTS:
            raise FormatError(f"{location}: the content of {path} is {content}, not 0 (data) or 1 (deletes)")
    if None in paths or None in columns["manifest_length"] or None in columns["partition_spec_id"]:
        raise FormatError(f"{location}: a row has a null manifest_path, manifest_length or partition_spec_id")
    columns["content"] = [_CONTENTS[content] for content in columns["content"]]
    columns["partitions"] = list(map(_summaries, columns["partitions"], paths, repeat(location)))
    for name in ("sequence_number", "min_sequence_number"):
        columns[name] = [number or 0 for number in columns[name]]
    return build_all(ManifestFile, len(records), columns)


def _summaries(records: list[dict[str, Any]] | None, path: str, location: str) -> tuple[PartitionSummary, ...] | None:
    if records is None:
        return None
    if None in records:
        raise FormatError(f"{location}: a partition summary of {path} is null")
    return tuple(
        [
            _summary(
                one["contains_null"] is not False,
                one.get("contains_nan"),
                one.get("lower_bound"),
                one.get("upper_bound"),
            )
            for one in records
        ]
    )


def write_manifest_list(
    new: Iterable[ManifestFile],
    kept: Sequence[ManifestFile] = (),
    *,
    format_version: int,
    snapshot_id: int,
    parent_snapshot_id: int | None = None,
    sequence_number: int = 0,
    first_row_id: int | None = None,
) -> tuple[bytes, int]:
    """The list of `new` and then `kept`, and how many row ids it hands out, counting from `first_row_id`.

    What a manifest has as None is assigned: its snapshot id, its sequence numbers and, in v3, its first row id.
    """
    if format_version >= 3 and first_row_id is None:
        raise InvalidArgument("A manifest list of format version 3 needs a first_row_id: the table's next-row-id")
    copied = kept.reusable_blocks(format_version) if isinstance(kept, ManifestList) else None
    added_rows = 0
    records = []
    for manifest in chain(new, kept if copied is None else ()):
        record = _record(manifest, format_version, snapshot_id, sequence_number)
        if _needs_row_id(manifest.content, manifest.first_row_id, format_version):
            record["first_row_id"] = (first_row_id or 0) + added_rows
            added_rows += record["added_rows_count"] + record["existing_rows_count"]
        records.append(record)

    # Adjacent small blocks are joined, or each append would leave one behind. A bytes piece is not yet compressed.
    schema_json = list_schema_json(format_version)
    pieces: list[tuple[int, bytes | Block]] = [
        (len(group), encode_records(schema_json, group)) for group in pack_bins(records, BLOCK_ROWS, lambda _: 1)
    ]
    pieces += [(block.count, block) for block in copied or () if block.count]
    if sum(count for count, _ in pieces) > MAX_ROWS:
        raise LimitExceeded(f"Snapshot {snapshot_id} would list more than {MAX_ROWS} manifests: rewrite them first")
    blocks = [_join(group, kept) for group in pack_bins(pieces, BLOCK_ROWS, lambda piece: piece[0])]

    header = {
        "snapshot-id": b"%d" % snapshot_id,
        "parent-snapshot-id": b"null" if parent_snapshot_id is None else b"%d" % parent_snapshot_id,
        "format-version": b"%d" % format_version,
        SEAL_KEY: b"checked",
    }
    if format_version >= 2:
        header["sequence-number"] = b"%d" % sequence_number
    if format_version >= 3:
        header["first-row-id"] = b"%d" % (first_row_id or 0)
    return write_container(schema_json, _CODEC, header, blocks), added_rows


def _join(pieces: Sequence[tuple[int, bytes | Block]], kept: Sequence[ManifestFile]) -> Block:
    if len(pieces) == 1 and isinstance(pieces[0][1], Block):
        return pieces[0][1]
    data = []
    for _, piece in pieces:
        if isinstance(piece, Block):
            assert isinstance(kept, ManifestList)
            piece = kept.inflate(piece)
        data.append(piece)
    return Block(sum(count for count, _ in pieces), compress(_CODEC, b"".join(data)))


def _needs_row_id(content: int, first_row_id: int | None, format_version: int) -> bool:
    return format_version >= 3 and content == ManifestContent.DATA and first_row_id is None


def _record(manifest: ManifestFile, format_version: int, snapshot_id: int, sequence_number: int) -> dict[str, Any]:
    record = {name: getattr(manifest, name) for name in _FIELDS}
    record["content"] = int(manifest.content)
    for name, value in (
        ("added_snapshot_id", snapshot_id),
        ("sequence_number", sequence_number),
        ("min_sequence_number", sequence_number),
    ):
        if record[name] is None:
            record[name] = value
    if manifest.partitions is not None:
        summaries = [
            {
                "contains_null": one.contains_null,
                "contains_nan": one.contains_nan,
                "lower_bound": one.lower_bound,
                "upper_bound": one.upper_bound,
            }
            for one in manifest.partitions
        ]
        record["partitions"] = ("array", summaries)  # naming the union's branch spares fastavro a second pass
    if format_version == 1 and manifest.content != ManifestContent.DATA:
        raise InvalidArgument(f"{manifest.manifest_path} holds deletes, which format version 1 cannot list")
    if format_version > 1 and None in (counts := [record[name] for name in LIST_COUNTS]):
        raise InvalidArgument(
            f"{manifest.manifest_path} has no {LIST_COUNTS[counts.index(None)]}, which format version "
            f"{format_version} requires. icemeta.manifests.with_counts fills it in from the manifest."
        )
    return record
