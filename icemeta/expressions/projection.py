"""Turning a test of a column into a test of a partition field made from it (spec: Scan Planning).

The inclusive projection passes every partition that may hold a matching row, and the strict one only partitions in
which every row matches. Only the first is worked out: all rows pass a test exactly when none can pass its opposite.
"""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from icemeta.expressions.binding import membership
from icemeta.expressions.literals import step, value_range
from icemeta.expressions.tree import (
    ORDERING,
    PREFIXES,
    AlwaysFalse,
    AlwaysTrue,
    Bound,
    BoundPredicate,
    Op,
    all_of,
    any_of,
    fold,
)
from icemeta.spec import (
    BucketTransform,
    IcebergType,
    IdentityTransform,
    IntegerType,
    LongType,
    NestedField,
    PartitionSpec,
    StructType,
    Transform,
    TruncateTransform,
    VoidTransform,
)


def project_inclusive(bound: Bound, spec: PartitionSpec, partition_type: StructType) -> Bound:
    """A filter on partition fields that passes the partition of every matching row."""

    def leaf(test: BoundPredicate) -> Bound:
        return all_of(field.inclusive(test) for field in _fields_for(test, spec, partition_type))

    return fold(bound, leaf, _TRUE, _FALSE)


def project_strict(bound: Bound, spec: PartitionSpec, partition_type: StructType) -> Bound:
    """A filter on partition fields that passes only partitions in which every row matches."""

    def leaf(test: BoundPredicate) -> Bound:
        return any_of(field.strict(test) for field in _fields_for(test, spec, partition_type))

    return fold(bound, leaf, _TRUE, _FALSE)


_TRUE: Bound = AlwaysTrue()
_FALSE: Bound = AlwaysFalse()


def _fields_for(test: BoundPredicate, spec: PartitionSpec, partition_type: StructType) -> list["_Field"]:
    return [
        _Field(field.transform, test.type, typed)
        for field, typed in zip(spec.fields, partition_type.fields, strict=True)
        if field.source_id == test.field_id
        and not isinstance(field.transform, VoidTransform)
        and field.transform.can_transform(test.type)  # never an unknown transform
        and field.transform.result_type(test.type) == typed.type
    ]


@dataclass(frozen=True, slots=True)
class _Field:
    transform: Transform
    source: IcebergType
    partition: NestedField

    def inclusive(self, test: BoundPredicate) -> Bound:
        op = test.op
        if self._keeps(op):
            return self._test(op, *test.values)
        if op in PREFIXES:
            return self._prefix(op, test.values[0])
        if op in ORDERING and self.transform.preserves_order:
            return self._ordering(op, test.values[0])
        if op in (Op.EQ, Op.IN):
            images = {self._apply(value) for value in test.values} | set(self._overflows())
            return self._among(images, inside=True)
        if op in (Op.NOT_EQ, Op.NOT_IN):
            return self._among(self._filled_by(test.values) - set(self._overflows()), inside=False)
        return self._test(Op.NOT_NULL)

    def strict(self, test: BoundPredicate) -> Bound:
        if self._keeps(test.op):
            return self._test(test.op, *test.values)
        return self._complement(self.inclusive(test.with_test(test.op.opposite, *test.values)))

    def _keeps(self, op: Op) -> bool:
        return isinstance(self.transform, IdentityTransform) or op in (Op.IS_NULL, Op.NOT_NULL)

    def _complement(self, projected: Bound) -> Bound:
        """The partitions that are not null and fail `projected`, which is an OR of tests that no null passes."""
        if isinstance(projected, AlwaysFalse):
            return self._test(Op.NOT_NULL)
        tests: Any = getattr(projected, "children", [projected])
        return all_of(_FALSE if t.op is Op.NOT_NULL else t.with_test(t.op.opposite, *t.values) for t in tests)

    def _test(self, op: Op, *values: Any) -> BoundPredicate:
        return BoundPredicate(op, self.partition.field_id, self.partition.type, (self.partition.name,), values)

    def _apply(self, value: Any) -> Any:
        return self.transform.apply(self.source, value)

    def _among(self, images: set[Any], *, inside: bool) -> Bound:
        if not self._fit(images):
            return self._test(Op.NOT_NULL)
        return membership(self._test(Op.IN), images, inside=inside)

    def _ordering(self, op: Op, value: Any) -> Bound:
        less = op in (Op.LT, Op.LT_EQ)
        if limits := value_range(self.source):
            value = step(self.source, value, {Op.LT: -1, Op.GT: 1}.get(op, 0))
            if not limits[0] <= value <= limits[1]:
                return _FALSE
            op = Op.LT_EQ if less else Op.GT_EQ
        elif len(value) > self._width or (op is Op.GT and len(value) == self._width):
            op = Op.LT_EQ if less else Op.GT_EQ  # the cut value's partition holds rows on both sides of it
        image, overflows = self._apply(value), self._overflows()
        if not self._fit([image]):
            return self._test(Op.NOT_NULL)
        return self._test(op, image) | self._among(set(overflows if less else ()), inside=True)

    def _fit(self, images: Iterable[Any]) -> bool:
        """Truncation can carry the least values of a type out of its range."""
        limits = value_range(self.partition.type)
        return limits is None or all(limits[0] <= image <= limits[1] for image in images)

    def _overflows(self) -> list[int]:
        """Where Java puts the least integers: truncating them wraps around to a large positive number.

        A long may have been an int when the file was written, so it has both places.
        """
        if not isinstance(self.transform, TruncateTransform) or not isinstance(self.source, IntegerType | LongType):
            return []
        sizes = (32, 64) if isinstance(self.source, LongType) else (32,)
        return [2 ** (bits - 1) - spill for bits in sizes if (spill := -(2 ** (bits - 1)) % self._width)]

    def _prefix(self, op: Op, prefix: str) -> Bound:
        if isinstance(self.transform, TruncateTransform):
            if len(prefix) <= self._width:
                return self._test(op, prefix)
            if op is Op.STARTS_WITH:
                return self._test(Op.EQ, self._apply(prefix))
        return self._test(Op.NOT_NULL)

    def _filled_by(self, values: tuple[Any, ...]) -> set[Any]:
        """The partitions that can hold nothing but one of these values, as a day holds one date."""
        if isinstance(self.transform, BucketTransform):
            return set()
        limits = value_range(self.source)
        if limits is None:
            return {value for value in values if len(value) < self._width}
        return {
            image
            for value in values
            if limits[0] < value < limits[1]
            and self._apply(step(self.source, value, -1))
            != (image := self._apply(value))
            != self._apply(step(self.source, value, 1))
        }

    @property
    def _width(self) -> int:
        assert isinstance(self.transform, TruncateTransform), "no other transform keeps the order of text or bytes"
        return self.transform.width
