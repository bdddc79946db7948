"""Arrow arrays as lists of values in internal form, and back."""

from collections.abc import Iterable
from itertools import accumulate, islice
from typing import Any
from uuid import UUID

import pyarrow as pa

from icemeta.errors import InvalidArgument
from icemeta.spec import primitives as p
from icemeta.spec.arrow.buffers import one_array, storage_type, stored, with_type
from icemeta.spec.arrow.schemas import type_to_arrow
from icemeta.spec.primitives import IcebergType
from icemeta.spec.types import ListType, MapType, StructType


def to_internal_list(kind: IcebergType, array: pa.Array | pa.ChunkedArray) -> list[Any]:
    if array.null_count == len(array):
        return [None] * len(array)
    if isinstance(kind, StructType | ListType | MapType):
        array = one_array(array)
        return [
            v if valid else None for v, valid in zip(_nested(kind, array), array.is_valid().to_pylist(), strict=True)
        ]
    array = stored(kind, array)
    if pa.types.is_temporal(array.type):
        array = array.view(pa.int32() if isinstance(kind, p.DateType) else pa.int64())
    values: list[Any] = array.to_pylist()
    return [value and UUID(bytes=value) for value in values] if isinstance(kind, p.UUIDType) else values


def _nested(kind: StructType | ListType | MapType, array: pa.Array) -> list[Any]:
    if isinstance(kind, StructType):
        columns = {f.field_id: to_internal_list(f.type, c) for f, c in zip(kind.fields, array.flatten(), strict=True)}
        return [{field_id: values[row] for field_id, values in columns.items()} for row in range(len(array))]
    if isinstance(kind, MapType):
        array = array.cast(pa.list_(pa.field("entries", array.values.type, False)))
        keys, values = array.flatten().flatten()
        pairs = zip(to_internal_list(kind.key, keys), to_internal_list(kind.value, values), strict=True)
        return [dict(islice(pairs, length or 0)) for length in array.value_lengths().to_pylist()]
    items = iter(to_internal_list(kind.element, array.flatten()))
    return [list(islice(items, length or 0)) for length in array.value_lengths().to_pylist()]


def from_internal_list(kind: IcebergType, values: Iterable[Any]) -> pa.Array:
    """An array of `type_to_arrow(kind)`. A field that a struct value lacks is null."""
    try:
        return _array(kind, list(values))
    except (pa.ArrowException, ArithmeticError, TypeError, AttributeError, UnicodeError) as error:
        raise InvalidArgument(f"a value does not fit type {kind}: {error}") from None


def _array(kind: IcebergType, values: list[Any]) -> pa.Array:
    arrow_type = type_to_arrow(kind)
    if isinstance(kind, p.UnknownType):
        return pa.nulls(len(values))
    if isinstance(kind, p.UUIDType):
        return with_type(pa.array([value and value.bytes for value in values], storage_type(arrow_type)), arrow_type)
    if not isinstance(kind, StructType | ListType | MapType):
        return pa.array(values, arrow_type)
    mask = pa.array([value is None for value in values], pa.bool_())
    present = [value or {} for value in values]
    if isinstance(kind, StructType):
        if not kind.fields:
            return pa.array(values, arrow_type)
        columns = [_array(f.type, [value.get(f.field_id) for value in present]) for f in kind.fields]
        return pa.StructArray.from_arrays(columns, fields=list(arrow_type), mask=mask)
    offsets = pa.array(accumulate(map(len, present), initial=0), pa.int32())
    members = _array(kind.fields[0].type, [member for value in present for member in value])
    if isinstance(kind, ListType):
        return pa.ListArray.from_arrays(offsets, members, arrow_type, mask=mask)
    items = _array(kind.value, [item for value in present for item in value.values()])
    return pa.MapArray.from_arrays(offsets, members, items, arrow_type, mask=mask)
