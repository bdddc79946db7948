"""What statistics prove about one column in each of many files, or one partition field in each of many manifests.

A column holds up to three kinds of value: nulls, NaNs and ordinary values between two bounds. A test may match if a
kind that may be present may pass it, and must match if no kind that may be present may fail it. Whatever is missing,
invalid or contradictory counts as "may be anything", so doubt always keeps a file and never deletes one.
"""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from icemeta.expressions.rows import Mask, comparable, compare, literal_array, to_mask
from icemeta.expressions.tree import PASSES_NAN, PASSES_NULL, UNARY, BoundPredicate, Op
from icemeta.spec import (
    GeographyType,
    GeometryType,
    IcebergType,
    PrimitiveType,
    UnknownType,
    UUIDType,
    VariantType,
)
from icemeta.spec.arrow import bounds_to_arrow
from icemeta.spec.primitives import is_floating


@dataclass(frozen=True, slots=True)
class Ranges:
    """Masks of where each kind of value may be present, and `comparable` bounds that are null where unknown."""

    nulls: Mask
    nans: Mask
    values: Mask
    lower: pa.Array
    upper: pa.Array

    def may_match(self, test: BoundPredicate) -> Mask:
        return self._any(test.op, test, null=test.op in PASSES_NULL, nan=test.op in PASSES_NAN)

    def must_match(self, test: BoundPredicate) -> Mask:
        return ~self._any(test.op.opposite, test, null=test.op not in PASSES_NULL, nan=test.op not in PASSES_NAN)

    def _any(self, op: Op, literal: BoundPredicate, *, null: bool, nan: bool) -> Mask:
        if op in UNARY:
            ordinary = self.values & (op in (Op.NOT_NULL, Op.NOT_NAN))
        else:
            ordinary = self.values & ~self._bounds_exclude(op, literal)
        return ordinary | (self.nulls & null) | (self.nans & nan)

    def _bounds_exclude(self, op: Op, literal: BoundPredicate) -> Mask:
        """Where no value between the bounds passes. A comparison with an unknown bound is false."""

        def lower(op: Op) -> Mask:
            return compare(op, self.lower, literal)

        def upper(op: Op) -> Mask:
            return compare(op, self.upper, literal)

        match op:
            case Op.LT | Op.LT_EQ:
                return lower(op.opposite)
            case Op.GT | Op.GT_EQ:
                return upper(op.opposite)
            case Op.EQ:
                return lower(Op.GT) | upper(Op.LT)
            case Op.IN:
                below = _count_less(literal, self.lower, "left", unknown=0)
                return below >= _count_less(literal, self.upper, "right", unknown=len(literal.values))
            case Op.STARTS_WITH:
                return upper(Op.LT) | (lower(Op.GT) & lower(Op.NOT_STARTS_WITH))
            case Op.NOT_STARTS_WITH:
                return lower(Op.STARTS_WITH) & upper(Op.STARTS_WITH)
            case _:
                single = to_mask(pc.equal(self.lower, self.upper))
                return single & lower(op.opposite) if single.any() else single


def _count_less(literal: BoundPredicate, bounds: pa.Array, side: Any, *, unknown: int) -> NDArray[np.intp]:
    """A binary search for each bound in the sorted list, so that a list of any length prunes."""
    if "sorted" not in literal.prepared:
        literal.prepared["sorted"] = literal_array(literal).to_numpy(zero_copy_only=False)
    counts = np.full(len(bounds), unknown, np.intp)
    known = bounds.drop_null().to_numpy(zero_copy_only=False)
    counts[to_mask(bounds.is_valid())] = np.searchsorted(literal.prepared["sorted"], known, side)
    return counts


def has_order(kind: IcebergType) -> bool:
    """Whether the type's bounds are two of its values, with all others between them."""
    unordered = UnknownType | VariantType | GeometryType | GeographyType
    return isinstance(kind, PrimitiveType) and not isinstance(kind, unordered)


def from_statistics(
    kind: IcebergType,
    *,
    nested: bool,
    records: pa.Array,
    values: pa.Array,
    nulls: pa.Array,
    nans: pa.Array | None,
    lower: pa.Array,
    upper: pa.Array,
) -> Ranges:
    """From files' counts and binary bounds. An absent column proves nothing: it may have an initial default."""
    rows, counted, null_count = (_counts(array) for array in (records, values, nulls))
    nan_count = _counts(nans) if is_floating(kind) else np.zeros_like(rows)
    unusual = np.maximum(null_count, 0) + np.maximum(nan_count, 0)
    # Some writers leave out of a nested field's counts the rows in which its parent is null.
    covers_all_rows = (counted == rows) | ((counted < 0) & (not nested))
    trusted = covers_all_rows & (rows > 0) & (unusual <= rows) & isinstance(kind, PrimitiveType)
    low, high = _bounds(kind, lower, upper)
    no_values = trusted & (unusual == rows)
    contradictory = no_values & (to_mask(low.is_valid()) | to_mask(high.is_valid()))
    trusted &= ~contradictory
    return Ranges(
        nulls=~(trusted & ((null_count == 0) | (nan_count == rows))),
        nans=~(trusted & ((nan_count == 0) | (null_count == rows))) & is_floating(kind),
        values=~(trusted & no_values),
        lower=_forget(low, contradictory),
        upper=_forget(high, contradictory),
    )


def from_summaries(kind: IcebergType, *, nulls: Mask, nans: pa.Array, lower: pa.Array, upper: pa.Array) -> Ranges:
    """From manifests' partition summaries, which leave out both bounds when there is no ordinary value."""
    unbounded = to_mask(lower.is_null()) & to_mask(upper.is_null())
    low, high = _bounds(kind, lower, upper)
    may_hold_nans = to_mask(nans, null=True) & is_floating(kind)
    empty = unbounded & ~nulls & ~to_mask(nans)  # a manifest holds something, so this summary says nothing
    return Ranges(nulls | empty, may_hold_nans | (empty & is_floating(kind)), ~unbounded | empty, low, high)


def _counts(array: pa.Array) -> NDArray[np.int64]:
    """Negative where unknown."""
    counts: NDArray[np.int64] = (array.fill_null(-1) if array.null_count else array).to_numpy()
    return counts


def _bounds(kind: IcebergType, lower: pa.Array, upper: pa.Array) -> tuple[pa.Array, pa.Array]:
    if not has_order(kind):
        return pa.nulls(len(lower)), pa.nulls(len(upper))
    low, high = (comparable(kind, bounds_to_arrow(kind, side)) for side in (lower, upper))
    # Java orders UUIDs as signed numbers and Parquet as bytes. They agree only about a single value.
    unusable = ~to_mask(pc.equal(low, high)) if isinstance(kind, UUIDType) else to_mask(pc.greater(low, high))
    if is_floating(kind):  # a writer that let NaN into one bound may have spoiled the other
        for raw, typed in ((lower, low), (upper, high)):
            unusable = unusable | (to_mask(pc.is_nan(typed), null=True) & to_mask(raw.is_valid()))
    return _forget(low, unusable), _forget(high, unusable)


def _forget(bounds: pa.Array, where: Mask) -> pa.Array:
    return pc.if_else(where, pa.scalar(None, bounds.type), bounds) if where.any() else bounds
