"""Partition and sort transforms on single values (spec: Partition Transforms, Appendix B)."""

import re
from base64 import b64encode
from dataclasses import dataclass
from decimal import Decimal
from typing import Any, ClassVar

import mmh3

from icemeta.errors import InvalidArgument, Unsupported
from icemeta.spec import temporal
from icemeta.spec.jsonio import INT_MAX, shown
from icemeta.spec.primitives import (
    AnyTimestampType,
    BinaryType,
    DateType,
    DecimalType,
    FixedType,
    FloatType,
    GeographyType,
    GeometryType,
    IcebergType,
    IntegerType,
    LongType,
    PrimitiveType,
    StringType,
    TimeType,
    UnknownType,
    UUIDType,
)
from icemeta.spec.temporal import MICROS_PER_SECOND, SECONDS_PER_DAY
from icemeta.spec.values import scaled, to_bytes, to_internal, unscaled

HASHED_AS_LONG = IntegerType | LongType | DateType | TimeType | AnyTimestampType


@dataclass(frozen=True)
class Transform:
    """A function from a column's values to partition or sort values. `str()` gives its name in the spec."""

    keyword: ClassVar[str] = ""
    preserves_order: ClassVar[bool] = True

    def __str__(self) -> str:
        return self.keyword

    def can_transform(self, source: IcebergType) -> bool:
        raise NotImplementedError

    def result_type(self, source: IcebergType) -> IcebergType:
        return source

    def apply(self, source: IcebergType, value: Any) -> Any:
        """Transform a value in internal form. The result is exact, so at a type's very edge it may not fit the type."""
        return None if value is None else self._apply(source, value)

    def to_human(self, source: IcebergType, value: Any) -> str:
        """A transformed value as Java prints it in partition paths."""
        return "null" if value is None else self._to_human(source, value)

    def _apply(self, source: IcebergType, value: Any) -> Any:
        raise NotImplementedError

    def _to_human(self, source: IcebergType, value: Any) -> str:
        match kind := self.result_type(source):
            case DateType():
                return temporal.format_date(value)
            case TimeType():
                return _short_time(value)
            case AnyTimestampType():
                return temporal.format_timestamp(value, kind.ticks_per_second, kind.has_zone, shortest=True)
        match value:
            case bool():
                return str(value).lower()
            case bytes():
                return b64encode(value).decode()
            case float():
                return _java_float(kind, value)
        return str(value)


def _short_time(micros: int) -> str:
    """Java's `LocalTime` drops zero seconds, and prints a fraction in groups of three digits."""
    text = temporal.format_time(micros, MICROS_PER_SECOND)
    return text.removesuffix(":00.000000").removesuffix(".000000").removesuffix("000")


def _java_float(kind: IcebergType, value: float) -> str:
    number = Decimal(repr(value))
    if not number.is_finite():
        return str(number)
    if isinstance(kind, FloatType) and abs(value) < 3.4e38:
        texts = (f"{value:.{digits}g}" for digits in range(1, 10))
        number = Decimal(next((text for text in texts if to_internal(kind, text) == value), repr(value)))
    plain = not value or 1e-3 <= abs(value) < 1e7
    digits, _, exponent = format(number.normalize(), "f" if plain else "E").partition("E")
    return digits + ("" if "." in digits else ".0") + ("" if plain else f"E{int(exponent)}")


class IdentityTransform(Transform):
    keyword = "identity"

    def can_transform(self, source: IcebergType) -> bool:
        return isinstance(source, PrimitiveType) and not isinstance(source, GeometryType | GeographyType)

    def _apply(self, source: IcebergType, value: Any) -> Any:
        return value


class VoidTransform(Transform):
    keyword = "void"
    preserves_order = False

    def can_transform(self, source: IcebergType) -> bool:
        return True

    def _apply(self, source: IcebergType, value: Any) -> None:
        return None


def hash_value(source: IcebergType, value: Any) -> int:
    """The signed 32-bit Murmur3 hash that buckets are taken from."""
    if isinstance(source, AnyTimestampType):
        value //= source.ticks_per_second // MICROS_PER_SECOND
    return mmh3.hash(to_bytes(LongType() if isinstance(source, HASHED_AS_LONG) else source, value))


def _check_parameter(transform: Transform, value: int) -> None:
    if type(value) is not int or not 1 <= value <= INT_MAX:
        raise InvalidArgument(f"the transform {transform} needs a number from 1 to {INT_MAX}")


@dataclass(frozen=True)
class BucketTransform(Transform):
    num_buckets: int
    preserves_order = False

    def __post_init__(self) -> None:
        _check_parameter(self, self.num_buckets)

    def __str__(self) -> str:
        return f"bucket[{self.num_buckets}]"

    def can_transform(self, source: IcebergType) -> bool:
        return isinstance(source, HASHED_AS_LONG | DecimalType | StringType | UUIDType | FixedType | BinaryType)

    def result_type(self, source: IcebergType) -> IcebergType:
        return IntegerType()

    def _apply(self, source: IcebergType, value: Any) -> int:
        return (hash_value(source, value) & INT_MAX) % self.num_buckets


@dataclass(frozen=True)
class TruncateTransform(Transform):
    width: int

    def __post_init__(self) -> None:
        _check_parameter(self, self.width)

    def __str__(self) -> str:
        return f"truncate[{self.width}]"

    def can_transform(self, source: IcebergType) -> bool:
        return isinstance(source, IntegerType | LongType | DecimalType | StringType | BinaryType)

    def _apply(self, source: IcebergType, value: Any) -> Any:
        if isinstance(source, DecimalType):
            return scaled(unscaled(value, source.scale) // self.width * self.width, source.scale)
        return value[: self.width] if isinstance(value, str | bytes) else value - value % self.width


class TimeTransform(Transform):
    """What year, month, day and hour share. All count from 1970 in UTC, and round down."""

    def can_transform(self, source: IcebergType) -> bool:
        return isinstance(source, DateType | AnyTimestampType)

    def result_type(self, source: IcebergType) -> IcebergType:
        return IntegerType()

    def _apply(self, source: IcebergType, value: Any) -> int:
        per_day = source.ticks_per_second * SECONDS_PER_DAY if isinstance(source, AnyTimestampType) else 1
        return self._of_day(value // per_day)

    def _of_day(self, days: int) -> int:
        return days


class YearTransform(TimeTransform):
    keyword = "year"

    def _of_day(self, days: int) -> int:
        return temporal.civil(days)[0] - 1970

    def _to_human(self, source: IcebergType, value: Any) -> str:
        return f"{1970 + value:04d}"


class MonthTransform(TimeTransform):
    keyword = "month"

    def _of_day(self, days: int) -> int:
        year, month, _ = temporal.civil(days)
        return (year - 1970) * 12 + month - 1

    def _to_human(self, source: IcebergType, value: Any) -> str:
        return f"{1970 + value // 12:04d}-{value % 12 + 1:02d}"


class DayTransform(TimeTransform):
    keyword = "day"

    def result_type(self, source: IcebergType) -> IcebergType:
        return DateType()


class HourTransform(TimeTransform):
    keyword = "hour"

    def can_transform(self, source: IcebergType) -> bool:
        return isinstance(source, AnyTimestampType)

    def _apply(self, source: IcebergType, value: Any) -> int:
        if not isinstance(source, AnyTimestampType):
            raise InvalidArgument(f"the transform hour does not apply to type {source}")
        return int(value // (source.ticks_per_second * 3600))

    def _to_human(self, source: IcebergType, value: Any) -> str:
        return f"{temporal.format_date(value // 24)}-{value % 24:02d}"


@dataclass(frozen=True)
class UnknownTransform(Transform):
    """A transform of a later spec. Tables that have one are read without pruning by it; no data is written with it."""

    name: str
    preserves_order = False

    def __str__(self) -> str:
        return self.name

    def can_transform(self, source: IcebergType) -> bool:
        return False

    def result_type(self, source: IcebergType) -> IcebergType:
        return UnknownType()

    def apply(self, source: IcebergType, value: Any) -> Any:
        raise Unsupported(f"the transform {shown(self.name)} is unknown, so its values cannot be computed")


_PLAIN = {
    str(transform): transform
    for transform in (
        IdentityTransform(), VoidTransform(), YearTransform(), MonthTransform(), DayTransform(), HourTransform(),
    )
}  # fmt: skip


def parse_transform(text: str) -> Transform:
    """The transform of that name in the spec, such as `day` or `bucket[16]`."""
    name = text.strip().lower()
    if found := re.fullmatch(r"(bucket|truncate)\s*\[\s*(-?[0-9]{1,20})\s*\]", name):
        return (BucketTransform if found[1] == "bucket" else TruncateTransform)(int(found[2]))
    return _PLAIN.get(name) or UnknownTransform(text)
