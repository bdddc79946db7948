"""Manifests of new files, encoded from an Arrow table of their facts with no Python work for each file."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import chain
from typing import NamedTuple

import numpy as np
import pyarrow as pa

from icemeta.avro.codecs import compress
from icemeta.avro.container import Block
from icemeta.avro.schema import Node, parse_schema
from icemeta.avro.varint import encode_long
from icemeta.avro.vectors import PADDING, Ints, Mask, Pieces, binary_parts, constant, from_arrow, join, longs, spans
from icemeta.errors import InvalidArgument
from icemeta.manifests.arrow_summaries import summarize_arrays
from icemeta.manifests.avro_schemas import V1_BLOCK_SIZE
from icemeta.manifests.entries import EncodedManifest, EntryStatus
from icemeta.manifests.facts import checked_columns, items_of, valid_rows
from icemeta.manifests.layout import ManifestLayout
from icemeta.manifests.packing import pack_stream
from icemeta.manifests.writing import block_bytes, check_writable, room_for_blocks, stored_size, write_blocks
from icemeta.runtime import run_tasks
from icemeta.spec.arrow.buffers import fixed_view
from icemeta.spec.properties import MANIFEST_TARGET_SIZE_BYTES_DEFAULT

_BATCH_BYTES = 8 << 20
_NULL, _PRESENT = b"\0", b"\2"


class _Part(NamedTuple):
    block: Block
    rows: int
    partition: Sequence[pa.Array]


def encode_manifests(
    facts: pa.Table | pa.RecordBatch,
    layout: ManifestLayout,
    *,
    target_size: int = MANIFEST_TARGET_SIZE_BYTES_DEFAULT,
    snapshot_id: int | None = None,
    sequence_number: int | None = None,
) -> Iterator[EncodedManifest]:
    """Manifests of up to about `target_size` bytes, with an ADDED entry for each row, in order.

    Columns are named as the fields of `DataFile`, and `file_path`, `record_count` and `file_size_in_bytes` are
    required. Partition values are `partition.<field id or name>`, or a struct `partition`. Statistics are maps, or a
    column for each field id such as `value_counts.3`; a bound's own column may be binary or have the field's type.
    A bad row raises `InvalidArgument`, naming its file and field.
    """
    if not isinstance(facts, pa.Table | pa.RecordBatch):
        raise InvalidArgument(f"File facts are an Arrow table, not {type(facts).__name__}")
    if sequence_number and layout.format_version == 1:
        raise InvalidArgument("Format version 1 has no sequence numbers")
    check_writable(layout)
    table = pa.Table.from_batches([facts]) if isinstance(facts, pa.RecordBatch) else facts
    assigned = (snapshot_id, sequence_number, None) if layout.format_version > 1 else (snapshot_id,)
    header = [encode_long(EntryStatus.ADDED), *(_NULL if n is None else _PRESENT + encode_long(n) for n in assigned)]
    step = max(1, table.num_rows * _BATCH_BYTES // max(1, table.nbytes))
    batches = (table.slice(start, step) for start in range(0, table.num_rows, step))
    parts = chain.from_iterable(run_tasks(partial(_encode_batch, layout, header, block_bytes(target_size)), batches))
    for group in pack_stream(parts, room_for_blocks(layout, target_size), lambda part: stored_size(part.block)):
        partition = [pa.concat_arrays(arrays) for arrays in zip(*(part.partition for part in group), strict=True)]
        yield EncodedManifest(
            data=write_blocks([part.block for part in group], layout),
            partition_spec_id=layout.spec.spec_id,
            content=layout.content,
            files=(0, sum(part.block.count for part in group), 0),
            rows=(0, sum(part.rows for part in group), 0),
            min_sequence_number=sequence_number,
            partitions=summarize_arrays(layout.partition_type, partition),
        )


def _encode_batch(layout: ManifestLayout, header: Sequence[bytes], limit: int, facts: pa.Table) -> list[_Part]:
    columns = checked_columns(facts, layout)
    partition = [columns[f"partition.{field.field_id}"] for field in layout.partition_type.fields]
    records = _Records(facts.num_rows)
    for piece in header:
        records.add_constant(piece)
    data_file = parse_schema(layout.avro_schema_json).children[-1]
    for (name, _), node in zip(data_file.fields, data_file.children, strict=True):
        if name == "partition":
            for child, array in zip(node.children, partition, strict=True):
                records.add(child, array)
        elif name == "block_size_in_bytes":
            records.add_constant(encode_long(V1_BLOCK_SIZE))
        elif name == "first_row_id":
            records.add_constant(_NULL)
        else:
            records.add(node, columns[name])

    offsets, data = binary_parts(records.finish())
    record_counts = from_arrow(columns["record_count"])[0]
    parts, start = [], 0
    while start < facts.num_rows:
        end = max(start + 1, int(offsets.searchsorted(int(offsets[start]) + limit, "right")) - 1)
        block = Block(end - start, compress(layout.codec, data[offsets[start] : offsets[end]], layout.level))
        rows = sum(record_counts[start:end].tolist())  # as Python's integers, which cannot wrap around
        parts.append(_Part(block, rows, [array[start:end] for array in partition]))
        start = end
    return parts


class _Records:
    """Avro records that grow by one field at a time."""

    def __init__(self, rows: int) -> None:
        self._rows = rows
        self._columns: list[Pieces | tuple[Ints, Ints]] = []
        self._buffers: list[memoryview] = []
        self._size = 0

    def add_constant(self, data: bytes) -> None:
        self._columns.append(constant(data))

    def add(self, node: Node, array: pa.Array) -> None:
        """Append the array's values as the Avro type `node`."""
        if node.kind == "null":
            return
        if array.null_count == len(array) and node.is_optional:
            self.add_constant(_NULL)
            return
        array = getattr(array, "storage", array)
        valid = valid_rows(array) if node.is_optional else None
        node = node.value
        if node.is_varint:
            self._columns.append(longs(from_arrow(array.view(_integer_like(array.type)))[0], valid))
        elif node.kind == "record":
            for position, child in enumerate(node.children):
                self.add(child, array.field(position))
        elif node.kind == "array":
            self._add_array(node.children[0], array, valid)
        elif node.size is None:
            offsets, data = binary_parts(array.cast(array.type if array.type == pa.string() else pa.binary()))
            self._columns.append(longs(np.diff(offsets).astype(np.int64), valid))
            self._add_spans(data, offsets.astype(np.int64), valid)
        else:
            assert valid is not None, "only partition fields have a fixed size, and they are optional"
            self._columns.append(longs(valid.astype(np.int64)))
            self._add_spans(_fixed_bytes(array, node.size), np.arange(len(array) + 1) * node.size, valid)

    def _add_array(self, item: Node, array: pa.Array, valid: Mask | None) -> None:
        boundaries, values = items_of(array)
        counts = np.diff(boundaries)
        self._columns.append(longs(counts, valid))
        if len(values):
            items = _Records(len(values))
            items.add(item, values)
            offsets, data = binary_parts(items.finish())
            self._add_spans(data, offsets[boundaries].astype(np.int64), valid)
        # A count of zero ends the items, so an empty array has ended already.
        has_items = counts > 0 if valid is None else (counts > 0) & valid
        self._columns.append(np.where(has_items[:, None], constant(b"\0"), constant(b"")))

    def _add_spans(self, data: memoryview, offsets: Ints, valid: Mask | None) -> None:
        self._buffers.append(data[offsets[0] : offsets[-1]])
        placed = offsets - offsets[0] + self._size
        self._size = int(placed[-1])
        self._columns.append((placed[:-1], placed[1:] if valid is None else np.where(valid, placed[1:], placed[:-1])))

    def finish(self) -> pa.Array:
        buffer = b"".join((*self._buffers, PADDING))
        columns = [spans(buffer, *column) if isinstance(column, tuple) else column for column in self._columns]
        return join(buffer, columns, self._rows)


def _integer_like(kind: pa.DataType) -> pa.DataType:
    return pa.int32() if kind.bit_width == 32 else pa.int64()


def _fixed_bytes(array: pa.Array, size: int) -> memoryview:
    """Values of one width as Avro has them: decimals big-endian and narrowed, and all else as Arrow has it."""
    array = array.cast(pa.uint8()) if pa.types.is_boolean(array.type) else array
    width = array.type.byte_width
    values = fixed_view(array, "u1")
    if pa.types.is_decimal(array.type):
        values = values.reshape(-1, width)[:, size - 1 :: -1].ravel()
    return np.ascontiguousarray(values).data
