"""The single-value binary form for whole columns at once. `to_bytes` and `from_bytes` are the plain twins."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from icemeta.errors import InvalidArgument
from icemeta.spec import primitives as p
from icemeta.spec.arrow.buffers import (
    Vector,
    binary_view,
    bitmap_of,
    fixed_view,
    from_fixed,
    gather,
    one_array,
    storage_type,
    stored,
    validity,
    with_type,
)
from icemeta.spec.arrow.schemas import type_to_arrow
from icemeta.spec.jsonio import INT_MAX, INT_MIN, LONG_MAX
from icemeta.spec.primitives import IcebergType
from icemeta.spec.temporal import SECONDS_PER_DAY

_DECIMAL_BYTES = 16


def bounds_to_arrow(kind: IcebergType, bounds: pa.Array | pa.ChunkedArray) -> pa.Array:
    """Binary bounds as values of `kind`, also those from before a promotion.

    A bound that proves nothing becomes null: NaN, a wrong length, text that is not UTF-8.
    """
    bounds = one_array(bounds)
    arrow_type = type_to_arrow(kind)
    if not isinstance(kind, p.PrimitiveType) or isinstance(kind, p.UnknownType) or bounds.null_count == len(bounds):
        return pa.nulls(len(bounds), arrow_type)
    match kind:
        case p.StringType():
            return _texts(bounds)
        case p.BinaryType() | p.GeometryType() | p.GeographyType():
            return bounds.cast(arrow_type)
        case p.FixedType() | p.UUIDType():
            fixed, bounds = storage_type(arrow_type), bounds.cast(pa.binary())
            whole = pc.equal(pc.binary_length(bounds), fixed.byte_width)
            return with_type(pc.if_else(whole, bounds, None).cast(fixed), arrow_type)
    data, starts, lengths = binary_view(bounds)
    if isinstance(kind, p.DecimalType):
        return from_fixed(*_decimals(data, starts, lengths), arrow_type)
    if isinstance(kind, p.BooleanType):
        flags, valid = _numbers(data, starts, lengths, "u1")
        return pa.array(flags != 0, mask=~valid)
    letter = "f" if isinstance(kind, p.FloatType | p.DoubleType) else "i"
    values, valid = _numbers(data, starts, lengths, f"<{letter}{arrow_type.byte_width}")
    if not valid.all():
        others, usable = _other_width(kind, data, starts, lengths)
        with np.errstate(all="ignore"):
            values[usable] = others[usable]
        valid |= usable
    return from_fixed(values, valid & ~np.isnan(values) if letter == "f" else valid, arrow_type)


def _numbers(data: Vector, starts: Vector, lengths: Vector, dtype: str) -> tuple[Vector, Vector]:
    valid = lengths == np.dtype(dtype).itemsize
    if valid.all():
        return gather(data, starts, dtype), valid
    values = np.zeros(len(starts), dtype)
    values[valid] = gather(data, starts[valid], dtype)
    return values, valid


def _other_width(kind: IcebergType, data: Vector, starts: Vector, lengths: Vector) -> tuple[Vector, Vector]:
    """The bounds that were written on the other side of a promotion."""
    match kind:
        case p.LongType():
            return _numbers(data, starts, lengths, "<i4")
        case p.DoubleType():
            return _numbers(data, starts, lengths, "<f4")
        case p.TimestampType() | p.TimestampNanoType():
            narrow, valid = _numbers(data, starts, lengths, "<i4")
            days, per_day = narrow.astype(np.int64), kind.ticks_per_second * SECONDS_PER_DAY
            return days * per_day, valid & (np.abs(days) <= LONG_MAX // per_day)
        case p.IntegerType():
            wide, valid = _numbers(data, starts, lengths, "<i8")
            return wide, valid & (wide >= INT_MIN) & (wide <= INT_MAX)
        case p.FloatType():
            wide, valid = _numbers(data, starts, lengths, "<f8")
            with np.errstate(all="ignore"):
                return wide, valid & (wide.astype(np.float32) == wide)
    return starts, np.zeros(len(starts), bool)


def _decimals(data: Vector, starts: Vector, lengths: Vector) -> tuple[Vector, Vector]:
    """Big-endian integers of any length, as Arrow's 16 little-endian bytes."""
    valid = (lengths > 0) & (lengths <= _DECIMAL_BYTES)
    values = np.zeros((len(starts), _DECIMAL_BYTES), np.uint8)
    for length in np.flatnonzero(np.bincount(lengths[valid])):
        rows = np.flatnonzero(lengths == length)
        digits = gather(data, starts[rows], f"V{length}").view(np.uint8).reshape(-1, length)
        values[rows, :length] = digits[:, ::-1]
        values[rows[digits[:, 0] >= 0x80], length:] = 0xFF
    return values, valid


def _texts(bounds: pa.Array) -> pa.Array:
    try:
        return bounds.cast(pa.string())
    except pa.ArrowInvalid:
        return pa.array(map(_text_or_none, bounds.to_pylist()), pa.string())


def _text_or_none(data: bytes | None) -> str | None:
    try:
        return None if data is None else data.decode()
    except UnicodeDecodeError:
        return None


def arrow_to_bounds(kind: IcebergType, array: pa.Array | pa.ChunkedArray) -> pa.Array:
    """The binary form of each value. Nulls stay null."""
    if isinstance(kind, p.UnknownType):
        return pa.nulls(len(array), pa.binary())
    if not isinstance(kind, p.PrimitiveType):
        raise InvalidArgument(f"type {kind} has no binary form")
    array = stored(kind, array)
    if isinstance(kind, p.DecimalType):
        return _decimal_bytes(array)
    if isinstance(kind, p.BooleanType):
        array = array.cast(pa.uint8())
    if array.type not in (pa.string(), pa.binary()):
        array = array.view(pa.binary(array.type.byte_width))
    return array.cast(pa.binary())


def _decimal_bytes(array: pa.Array) -> pa.Array:
    digits = fixed_view(array, "u1").reshape(-1, _DECIMAL_BYTES)[:, ::-1]
    # A leading byte is needless while it only repeats the sign of the next one.
    needless = np.zeros(digits.shape, bool)
    needless[:, :-1] = digits[:, :-1] == (digits[:, 1:] >> 7) * 0xFF
    skipped = needless.argmin(axis=1)
    offsets = np.concatenate(([0], np.cumsum(_DECIMAL_BYTES - skipped))).astype(np.int32)
    data = digits[np.arange(_DECIMAL_BYTES) >= skipped[:, None]]
    bitmap = bitmap_of(validity(array))
    return pa.Array.from_buffers(pa.binary(), len(array), [bitmap, pa.py_buffer(offsets), pa.py_buffer(data)])
