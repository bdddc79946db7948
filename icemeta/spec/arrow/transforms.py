"""Partition transforms over whole columns. `Transform.apply` is the plain twin."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from icemeta.errors import InvalidArgument
from icemeta.spec import primitives as p
from icemeta.spec import transforms as t
from icemeta.spec.arrow.bounds import arrow_to_bounds
from icemeta.spec.arrow.buffers import Vector, binary_view, fixed_view, from_fixed, stored, validity, with_type
from icemeta.spec.arrow.murmur import hash_bytes, hash_longs
from icemeta.spec.arrow.schemas import type_to_arrow
from icemeta.spec.arrow.values import from_internal_list, to_internal_list
from icemeta.spec.jsonio import INT_MAX
from icemeta.spec.primitives import IcebergType
from icemeta.spec.temporal import MICROS_PER_SECOND, SECONDS_PER_DAY


def transform_array(transform: t.Transform, source: IcebergType, array: pa.Array | pa.ChunkedArray) -> pa.Array:
    """The transform of each value, as an array of its result type.

    A result that the type cannot hold is an error. Java lets it wrap around, and then prunes the row away.
    """
    result_type = type_to_arrow(transform.result_type(source))
    if isinstance(transform, t.UnknownTransform):
        transform.apply(source, None)
    if isinstance(transform, t.VoidTransform) or array.null_count == len(array):
        return pa.nulls(len(array), result_type)
    if not transform.can_transform(source):
        raise InvalidArgument(f"the transform {transform} does not apply to type {source}")
    array = stored(source, array)
    match transform:
        case t.BucketTransform(count):
            buckets = (_hashes(source, array) & INT_MAX) % count
            return from_fixed(buckets, validity(array), result_type)
        case t.TruncateTransform():
            return _truncated(transform, source, array)
        case t.TimeTransform():
            units = _time_units(transform, source, _integers(array))
            if (outside := (units > INT_MAX) | (units < ~INT_MAX)).any():
                raise _no_room(transform, source, _integers(array)[outside][0])
            return from_fixed(units.astype(np.int32), validity(array), result_type)
    return with_type(array, result_type)


def _no_room(transform: t.Transform, source: IcebergType, value: object) -> InvalidArgument:
    return InvalidArgument(
        f"{transform} of the {source} value {value} does not fit type {transform.result_type(source)}"
    )


def _integers(array: pa.Array) -> Vector:
    values = fixed_view(array, f"<i{array.type.byte_width}").astype(np.int64, copy=False)
    return values if (valid := validity(array)) is None else np.where(valid, values, 0)


def _hashes(source: IcebergType, array: pa.Array) -> Vector:
    if isinstance(source, p.AnyTimestampType):
        return hash_longs(_integers(array) // (source.ticks_per_second // MICROS_PER_SECOND))
    if isinstance(source, t.HASHED_AS_LONG):
        return hash_longs(_integers(array))
    return hash_bytes(*binary_view(arrow_to_bounds(source, array)))


def _truncated(transform: t.TruncateTransform, source: IcebergType, array: pa.Array) -> pa.Array:
    width = transform.width
    if isinstance(source, p.StringType | p.BinaryType):
        # Arrow sizes its output by the width, which may be far above any value's length.
        stop = min(width, pc.max(pc.binary_length(array)).as_py())
        return (pc.utf8_slice_codeunits if isinstance(source, p.StringType) else pc.binary_slice)(array, 0, stop)
    if isinstance(source, p.DecimalType):
        distinct = array.dictionary_encode()
        values = [transform.apply(source, value) for value in to_internal_list(source, distinct.dictionary)]
        if (lowest := min(values)).adjusted() >= source.precision - source.scale and lowest:
            raise _no_room(transform, source, pc.min(array).as_py())
        return from_internal_list(source, values).take(distinct.indices)
    numbers = _integers(array)
    dtype = np.dtype(f"<i{array.type.byte_width}")
    if transform.apply(source, int(numbers.min())) < np.iinfo(dtype).min:
        raise _no_room(transform, source, numbers.min())
    return from_fixed((numbers // width * width).astype(dtype), validity(array), array.type)


def _time_units(transform: t.TimeTransform, source: IcebergType, ticks: Vector) -> Vector:
    if isinstance(source, p.AnyTimestampType):
        seconds = 3600 if isinstance(transform, t.HourTransform) else SECONDS_PER_DAY
        ticks = ticks // (source.ticks_per_second * seconds)
    if isinstance(transform, t.YearTransform | t.MonthTransform):
        return ticks.view("M8[D]").astype("M8[Y]" if isinstance(transform, t.YearTransform) else "M8[M]").view(np.int64)
    return ticks
