"""One field of located entries as an Arrow array."""

import numpy as np
import pyarrow as pa

from icemeta.avro.schema import Node
from icemeta.avro.vectors import Ints, Mask, join, spans, to_arrow
from icemeta.avro.walk import Walker
from icemeta.manifests.located import Part, Rows
from icemeta.spec import IcebergType
from icemeta.spec.arrow import bounds_to_arrow, type_to_arrow


def read_field(part: Part, name: str, node: Node, rows: Rows) -> pa.Array:
    """A whole field, in the Arrow type nearest to its Avro type `node`."""
    return _read(part.walker, node, *part.values_of(name, rows))


def read_map_value(part: Part, name: str, node: Node, key: int, rows: Rows) -> pa.Array:
    """What a map of statistics holds for one column."""
    walker, item = part.walker, node.children[0]
    counts, first = walker.read_count(part.values_of(name, rows)[0])
    found = np.full(len(counts), walker.end)
    if item.children[1].is_varint and len(counts):
        # Files of one writer list their columns alike, so try the place that the key has in the fullest of them.
        fullest = int(counts.argmax())
        key_places = walker.skip_varints(np.full(counts[fullest], first[fullest]), 2 * np.arange(counts[fullest]))
        for index in np.flatnonzero(walker.read_long(key_places)[0] == key)[:1]:
            keys, values_at = walker.read_long(walker.skip_varints(first, np.full(len(counts), 2 * index)))
            hit = (keys == key) & (counts > index)
            found[hit] = values_at[hit]
            counts[hit] = 0
    for active, positions in walker.items(item, counts, first):
        keys, values_at = walker.read_long(positions)
        hits = np.flatnonzero(keys == key)
        found[active[hits]] = values_at[hits]
        counts[active[hits]] = 0
    return _read(walker, item.children[1], found, found != walker.end)


def typed_partition(kind: IcebergType, stored: pa.Array) -> pa.Array:
    """A partition field, as `read_field` gives it, in the Arrow type of its Iceberg type."""
    if pa.types.is_binary(stored.type):  # decimals, UUIDs and fixed are stored much as their bounds are
        return bounds_to_arrow(kind, stored)
    return stored.cast(type_to_arrow(kind))


def _read(walker: Walker, node: Node, positions: Ints, valid: Mask) -> pa.Array:
    match node.kind:
        case "null":
            return pa.nulls(len(positions))
        case "int" | "long":
            numbers = to_arrow(walker.read_long(positions)[0], valid)
            return numbers.cast(pa.int32()) if node.kind == "int" else numbers
        case "boolean":
            return to_arrow(walker.peek(positions), valid).cast(pa.bool_())
        case "float":
            return to_arrow(walker.words(positions).astype(np.uint32).view(np.float32), valid)
        case "double":
            return to_arrow(walker.words(positions).view(np.float64), valid)
        case "array":
            return _read_array(walker, node.children[0], positions, valid)
    starts, ends = walker.read_bytes(positions) if node.size is None else (positions, positions + node.size * valid)
    binary = join(walker.buffer, [spans(walker.buffer, starts, ends)], len(positions), valid)
    return binary.cast(pa.string()) if node.kind == "string" else binary


def _read_array(walker: Walker, item: Node, positions: Ints, valid: Mask) -> pa.Array:
    counts, first = walker.read_count(positions)
    offsets = np.concatenate(([0], counts.cumsum()))
    places = np.empty(offsets[-1], np.int64)
    for index, (active, at) in enumerate(walker.items(item, counts, first)):
        places[offsets[active] + index] = at
    every = np.ones(len(places), np.bool_)
    boundaries = to_arrow(offsets.astype(np.int32), np.append(valid, True))
    if item.kind != "record":
        return pa.ListArray.from_arrays(boundaries, _read(walker, item, places, every))
    key, value = item.children
    values = _read(walker, value, walker.skip(key, places), every)
    return pa.MapArray.from_arrays(boundaries, _read(walker, key, places, every), values)
