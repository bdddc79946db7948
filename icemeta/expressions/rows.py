"""Testing values: the rows of an Arrow table, or the partition values of many files."""

from typing import Any, TypeAlias
from uuid import UUID

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from icemeta.errors import InvalidArgument
from icemeta.expressions.tree import PASSES_NULL, PREFIXES, SETS, Bound, BoundPredicate, Op, fold
from icemeta.spec import IcebergType
from icemeta.spec.arrow import type_to_arrow
from icemeta.spec.arrow.buffers import storage_type

Mask: TypeAlias = NDArray[np.bool_]

_COMPARISONS = {
    Op.EQ: "equal",
    Op.NOT_EQ: "not_equal",
    Op.LT: "less",
    Op.LT_EQ: "less_equal",
    Op.GT: "greater",
    Op.GT_EQ: "greater_equal",
}


def evaluate(bound: Bound, rows: pa.Table | pa.RecordBatch) -> pa.BooleanArray:
    """Which rows match, with no nulls in the answer. Columns go by their names in the schema that bound the filter."""
    count = rows.num_rows
    mask = fold(bound, lambda test: passes(test, _column(rows, test.path)), np.ones(count, bool), np.zeros(count, bool))
    return pa.array(mask)


def _column(rows: pa.Table | pa.RecordBatch, path: tuple[str, ...]) -> Any:
    try:
        column = rows.column(path[0])
        for name in path[1:]:
            column = pc.struct_field(column, [column.type.get_field_index(name)])
    except (KeyError, AttributeError, pa.ArrowException):
        raise InvalidArgument(f"The filter needs column {'.'.join(path)!r}, which the rows lack.") from None
    return column


def passes(test: BoundPredicate, values: Any) -> Mask:
    """Which of an Arrow array's values pass one test."""
    if test.op in (Op.IS_NULL, Op.NOT_NULL):
        return to_mask(values.is_null() if test.op is Op.IS_NULL else values.is_valid())
    return compare(test.op, comparable(test.type, values), test)


def compare(op: Op, values: Any, literal: BoundPredicate) -> Mask:
    """Apply `op`, with the values of `literal`, to an array that is `comparable`."""
    if op in _COMPARISONS:
        return to_mask(pc.call_function(_COMPARISONS[op], [values, literal_array(literal)[0]]))
    if op in SETS:
        if pa.types.is_floating(values.type):  # Arrow's sets tell -0.0 from 0.0
            values = pc.add(values, pa.scalar(0, values.type))
        found = to_mask(pc.is_in(values, value_set=literal_array(literal)))
        return found if op is Op.IN else ~found & to_mask(values.is_valid())
    found = pc.starts_with(values, literal.values[0]) if op in PREFIXES else pc.is_nan(values)
    return to_mask(found if op in (Op.STARTS_WITH, Op.IS_NAN) else pc.invert(found), null=op in PASSES_NULL)


def to_mask(booleans: Any, *, null: bool = False) -> Mask:
    if booleans.null_count:
        booleans = booleans.fill_null(null)
    mask: Mask = booleans.to_numpy(zero_copy_only=False)
    return mask


def comparable(kind: IcebergType, values: Any) -> Any:
    """The values in a type that all of Arrow's comparisons take: times as integers, UUIDs and fixed as binary."""
    if isinstance(values, pa.ChunkedArray):
        values = values.combine_chunks()
    if isinstance(values, pa.ExtensionArray):
        values = values.storage
    declared = type_to_arrow(kind)
    if pa.types.is_temporal(declared) and values.type != declared:
        values = values.cast(declared)  # so that the integers count the right unit
    plain = _plain_type(declared)
    return values if values.type == plain else values.cast(plain)


def literal_array(test: BoundPredicate) -> pa.Array:
    """The test's values, `comparable` with its column's."""
    if "arrow" not in test.prepared:
        values = [value.bytes if isinstance(value, UUID) else value for value in test.values]
        test.prepared["arrow"] = pa.array(values, _plain_type(type_to_arrow(test.type)))
    return test.prepared["arrow"]


def _plain_type(declared: pa.DataType) -> pa.DataType:
    declared = storage_type(declared)
    if pa.types.is_temporal(declared):
        return pa.int32() if declared.bit_width == 32 else pa.int64()
    return pa.binary() if pa.types.is_fixed_size_binary(declared) else declared
