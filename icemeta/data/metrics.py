"""Column statistics from Parquet footers, as the `write.metadata.metrics.*` properties ask for them."""

import re
import struct
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any
from uuid import UUID

import pyarrow as pa
import pyarrow.parquet as pq

from icemeta.data.convert import is_readable_as
from icemeta.data.sources import Source, flatten
from icemeta.spec import (
    BinaryType,
    DecimalType,
    DoubleType,
    FloatType,
    GeographyType,
    GeometryType,
    IcebergType,
    NestedField,
    Schema,
    StringType,
    StructType,
    TableMetadata,
    UUIDType,
    children,
    to_bytes,
)
from icemeta.spec.arrow import type_to_arrow
from icemeta.spec.properties import (
    METRICS_COLUMN_PREFIX,
    METRICS_MAX_INFERRED,
    METRICS_MAX_INFERRED_DEFAULT,
    METRICS_MODE,
    METRICS_MODE_DEFAULT,
    int_property,
)
from icemeta.spec.temporal import NANOS_PER_DAY
from icemeta.spec.values import scaled

_NANOS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}


@dataclass(frozen=True, slots=True)
class Mode:
    """What to record for a column. `width` cuts the bounds of strings and binary values."""

    counts: bool
    bounds: bool
    width: int | None = None


NONE = Mode(False, False)
FULL = Mode(True, True)


def _parse_mode(text: str | None) -> Mode | None:
    text = (text or "").strip().lower()
    if (cut := re.fullmatch(r"truncate\(([0-9]{1,9})\)", text)) and int(cut[1]) > 0:
        return Mode(True, True, int(cut[1]))
    return {"none": NONE, "counts": Mode(True, False), "full": FULL}.get(text)


_DEFAULT = _parse_mode(METRICS_MODE_DEFAULT) or NONE


def _primitives_first(fields: Sequence[NestedField]) -> Iterator[int]:
    inner = [children(field.type) for field in fields]
    yield from (field.field_id for field, inside in zip(fields, inner, strict=True) if not inside)
    for inside in inner:
        yield from _primitives_first(inside)


def metrics_modes(metadata: TableMetadata, schema: Schema) -> dict[int, Mode]:
    """The mode of each primitive column. An invalid setting falls back to the default, as in Java."""
    properties = metadata.properties
    ids = list(_primitives_first(schema.fields))
    if METRICS_MODE in properties:
        default, limit = _parse_mode(properties[METRICS_MODE]) or _DEFAULT, len(ids)
    else:
        default, limit = _DEFAULT, int_property(properties, METRICS_MAX_INFERRED, METRICS_MAX_INFERRED_DEFAULT)
    modes = {field_id: default if index < limit else NONE for index, field_id in enumerate(ids)}
    for sorted_by in metadata.sort_order().fields:
        if sorted_by.transform.preserves_order and not modes.get(sorted_by.source_id, FULL).bounds:
            modes[sorted_by.source_id] = _DEFAULT
    for key, text in properties.items():
        if key.startswith(METRICS_COLUMN_PREFIX) and (
            field := schema.find_field(key.removeprefix(METRICS_COLUMN_PREFIX))
        ):
            modes[field.field_id] = _parse_mode(text) or default
    return modes


@dataclass(frozen=True, slots=True)
class Leaf:
    """A Parquet column and the table's type for it. `repeated` says that it lies in a list or a map."""

    source: Source
    field_id: int
    type: IcebergType
    repeated: bool


def leaves(sources: Iterable[Source], fields: Sequence[NestedField]) -> list[Leaf]:
    """The file's primitive columns that are among the fields, and fit them."""
    by_id = {source.field_id: source for source in flatten(sources)}

    def visit(inner: Sequence[NestedField], repeated: bool) -> Iterator[Leaf]:
        for field in inner:
            source = by_id.get(field.field_id)
            if inside := children(field.type):
                yield from visit(inside, repeated or not isinstance(field.type, StructType))
            elif source and not source.children and is_readable_as(source, field.type):
                yield Leaf(source, field.field_id, field.type, repeated)

    return list(visit(fields, False))


@dataclass(frozen=True, slots=True)
class ColumnFacts:
    """What a footer says of a column. Bounds are in internal form, and None stands for unknown."""

    size: int
    values: int
    nulls: int | None = None
    lower: Any = None
    upper: Any = None


def column_facts(groups: Sequence[pq.RowGroupMetaData], leaf: Leaf) -> ColumnFacts:
    chunks = [group.column(leaf.source.leaf) for group in groups if group.num_rows]
    size = sum(chunk.total_compressed_size for chunk in chunks)
    values = sum(chunk.num_values for chunk in chunks)
    if leaf.repeated:
        return ColumnFacts(size, values)
    nulls: int | None = 0
    bounded = not isinstance(leaf.type, GeometryType | GeographyType)
    lows, highs = [], []
    for chunk in chunks:
        stats = chunk.statistics
        if stats is None:
            return ColumnFacts(size, values)
        own_nulls = stats.null_count if stats.has_null_count else None
        nulls = None if nulls is None or own_nulls is None else nulls + own_nulls
        if stats.has_min_max:
            lows.append(stats.min_raw)
            highs.append(stats.max_raw)
        elif own_nulls != chunk.num_values:
            bounded = False
    if not bounded or not lows:
        return ColumnFacts(size, values, nulls)
    return ColumnFacts(size, values, nulls, *_bounds(leaf, lows, highs))


def _bounds(leaf: Leaf, lows: list[Any], highs: list[Any]) -> tuple[Any, Any]:
    try:
        lower, upper = min(_internal(leaf, raw) for raw in lows), max(_internal(leaf, raw) for raw in highs)
    except ValueError:
        return None, None
    if isinstance(leaf.type, FloatType | DoubleType):
        # Parquet writers need not tell the zeros apart, and Iceberg orders them.
        return lower or -0.0, upper or 0.0
    return (lower, upper) if lower <= upper else (None, None)


def _internal(leaf: Leaf, raw: Any) -> Any:
    """A footer's bound as a value of the table's type. ValueError if it is unusable."""
    stored = leaf.source.type
    if isinstance(leaf.type, StringType):
        return raw.decode()
    if isinstance(leaf.type, UUIDType):
        return UUID(bytes=raw)
    if isinstance(leaf.type, DecimalType):
        if not pa.types.is_decimal(stored):
            raise ValueError("only a decimal's bound has a scale")
        unscaled = int.from_bytes(raw, "big", signed=True) if isinstance(raw, bytes) else raw
        return scaled(unscaled * 10 ** (leaf.type.scale - stored.scale), leaf.type.scale)
    if isinstance(leaf.type, FloatType | DoubleType):
        number = struct.unpack("<e", raw)[0] if isinstance(raw, bytes) else raw
        if number != number:
            raise ValueError("NaN bounds nothing")
        return number
    if pa.types.is_unsigned_integer(stored):
        return raw % (1 << stored.bit_width)
    if pa.types.is_temporal(stored) and (unit := getattr(type_to_arrow(leaf.type), "unit", None)):
        if not isinstance(raw, int):
            raise ValueError("INT96 has no order")
        step = NANOS_PER_DAY if pa.types.is_date(stored) else _NANOS[stored.unit]
        ticks, rest = divmod(raw * step, _NANOS[unit])
        if rest or abs(ticks) >> 63:
            raise ValueError("the table's unit cannot hold it")
        return ticks
    return raw


def truncate_upper(value: str | bytes, width: int) -> str | bytes | None:
    """A value of at most `width` units that is not below this one, if there is any."""
    if len(value) <= width:
        return value
    if isinstance(value, bytes):
        head = value[:width].rstrip(b"\xff")
        return head[:-1] + bytes([head[-1] + 1]) if head else None
    text = value[:width].rstrip("\U0010ffff")
    if not text:
        return None
    return text[:-1] + ("\ue000" if text[-1] == "\ud7ff" else chr(ord(text[-1]) + 1))


def statistics(
    facts: Iterable[tuple[Leaf, ColumnFacts]], modes: Mapping[int, Mode], nans: Mapping[int, int] | None = None
) -> dict[str, Any]:
    """The six maps of a `DataFile`, as its keyword arguments. Only a file's writer knows `nans`."""
    sizes, values, nulls, nan_counts, lowers, uppers = {}, {}, {}, {}, {}, {}
    for leaf, column in facts:
        field_id, mode = leaf.field_id, modes.get(leaf.field_id, NONE)
        if not mode.counts:
            continue
        sizes[field_id] = column.size
        if column.nulls is None:
            continue
        values[field_id], nulls[field_id] = column.values, column.nulls
        if nans and field_id in nans:
            nan_counts[field_id] = nans[field_id]
        if not mode.bounds or column.lower is None:
            continue
        lower, upper = column.lower, column.upper
        if mode.width and isinstance(leaf.type, StringType | BinaryType):
            lower, upper = lower[: mode.width], truncate_upper(upper, mode.width)
        lowers[field_id] = to_bytes(leaf.type, lower)
        if upper is not None:
            uppers[field_id] = to_bytes(leaf.type, upper)
    return {
        "column_sizes": sizes,
        "value_counts": values,
        "null_value_counts": nulls,
        "nan_value_counts": nan_counts,
        "lower_bounds": lowers,
        "upper_bounds": uppers,
    }


def row_groups(footer: pq.FileMetaData) -> list[pq.RowGroupMetaData]:
    return [footer.row_group(index) for index in range(footer.num_row_groups)]


def split_offsets(groups: Iterable[pq.RowGroupMetaData]) -> tuple[int, ...]:
    firsts = (group.column(0) for group in groups if group.num_rows and group.num_columns)
    return tuple(sorted(min(c.dictionary_page_offset or c.data_page_offset, c.data_page_offset) for c in firsts))
