"""The types that have no fields (spec: Primitive Types, Semi-structured Types)."""

import re
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, ClassVar

from icemeta.errors import InvalidArgument
from icemeta.spec.jsonio import INT_MAX, shown

DEFAULT_CRS = "OGC:CRS84"
EDGE_ALGORITHMS = ("spherical", "vincenty", "thomas", "andoyer", "karney")
MAX_DECIMAL_PRECISION = 38


@dataclass(frozen=True)
class IcebergType:
    """Any type. `str()` gives its name in the spec."""

    keyword: ClassVar[str] = ""
    since_version: ClassVar[int] = 1

    def __str__(self) -> str:
        return self.keyword

    def to_json(self) -> Any:
        return str(self)


class PrimitiveType(IcebergType):
    """A type of single values."""


class BooleanType(PrimitiveType):
    keyword = "boolean"


class IntegerType(PrimitiveType):
    keyword = "int"


class LongType(PrimitiveType):
    keyword = "long"


class FloatType(PrimitiveType):
    keyword = "float"


class DoubleType(PrimitiveType):
    keyword = "double"


class DateType(PrimitiveType):
    keyword = "date"


class TimeType(PrimitiveType):
    keyword = "time"


class AnyTimestampType(PrimitiveType):
    """What the four timestamp types share."""

    has_zone: ClassVar[bool] = False
    ticks_per_second: ClassVar[int] = 1_000_000


class TimestampType(AnyTimestampType):
    keyword = "timestamp"


class TimestamptzType(AnyTimestampType):
    keyword = "timestamptz"
    has_zone = True


class TimestampNanoType(AnyTimestampType):
    keyword = "timestamp_ns"
    since_version = 3
    ticks_per_second = 1_000_000_000


class TimestamptzNanoType(AnyTimestampType):
    keyword = "timestamptz_ns"
    since_version = 3
    has_zone = True
    ticks_per_second = 1_000_000_000


class StringType(PrimitiveType):
    keyword = "string"


class UUIDType(PrimitiveType):
    keyword = "uuid"


class BinaryType(PrimitiveType):
    keyword = "binary"


class UnknownType(PrimitiveType):
    keyword = "unknown"
    since_version = 3


class VariantType(IcebergType):
    """Semi-structured data, which the spec counts as neither primitive nor nested."""

    keyword = "variant"
    since_version = 3


@dataclass(frozen=True)
class DecimalType(PrimitiveType):
    precision: int
    scale: int

    def __post_init__(self) -> None:
        if not 1 <= self.precision <= MAX_DECIMAL_PRECISION or not 0 <= self.scale <= MAX_DECIMAL_PRECISION:
            raise InvalidArgument(f"{self} needs a precision from 1 to 38 and a scale from 0 to 38")

    def __str__(self) -> str:
        return f"decimal({self.precision}, {self.scale})"

    @property
    def byte_width(self) -> int:
        """The fewest bytes that hold every value, as Avro and Parquet store it."""
        return int(10**self.precision - 1).bit_length() // 8 + 1


@dataclass(frozen=True)
class FixedType(PrimitiveType):
    length: int

    def __post_init__(self) -> None:
        if not 0 <= self.length <= INT_MAX:
            raise InvalidArgument(f"{self} needs a length from 0 to {INT_MAX}")

    def __str__(self) -> str:
        return f"fixed[{self.length}]"


@dataclass(frozen=True)
class GeometryType(PrimitiveType):
    crs: str = DEFAULT_CRS
    since_version = 3

    def __str__(self) -> str:
        return "geometry" if self.crs == DEFAULT_CRS else f"geometry({self.crs})"


@dataclass(frozen=True)
class GeographyType(PrimitiveType):
    crs: str = DEFAULT_CRS
    algorithm: str = "spherical"
    since_version = 3

    def __post_init__(self) -> None:
        if self.algorithm not in EDGE_ALGORITHMS:
            raise InvalidArgument(f"{shown(self.algorithm)} is not one of the edge algorithms {EDGE_ALGORITHMS}")

    def __str__(self) -> str:
        return "geography" if self == GeographyType() else f"geography({self.crs}, {self.algorithm})"


_BY_NAME: dict[str, IcebergType] = {
    str(kind): kind
    for kind in (
        BooleanType(), IntegerType(), LongType(), FloatType(), DoubleType(), DateType(), TimeType(), TimestampType(),
        TimestamptzType(), TimestampNanoType(), TimestamptzNanoType(), StringType(), UUIDType(), BinaryType(),
        UnknownType(), VariantType(), GeometryType(), GeographyType(),
    )
}  # fmt: skip


def parse_type(text: str) -> IcebergType:
    """The type of that name, such as `long` or `decimal(9, 2)`."""
    return _BY_NAME.get(text) or _parse_parameters(text)


@lru_cache(maxsize=64)
def _parse_parameters(text: str) -> IcebergType:
    name = text.strip().lower()
    if name in _BY_NAME:
        return _BY_NAME[name]
    if found := re.fullmatch(r"decimal\s*\(\s*([0-9]{1,10})\s*,\s*([0-9]{1,10})\s*\)", name):
        return DecimalType(int(found[1]), int(found[2]))
    if found := re.fullmatch(r"fixed\s*\[\s*([0-9]{1,10})\s*\]", name):
        return FixedType(int(found[1]))
    if found := re.fullmatch(r"(geometry|geography)\s*\(([^()]*)\)", text.strip(), re.IGNORECASE):
        if found[1].lower() == "geometry":
            return GeometryType(found[2].strip() or DEFAULT_CRS)
        crs, _, algorithm = found[2].partition(",")
        return GeographyType(crs.strip() or DEFAULT_CRS, algorithm.strip().lower() or "spherical")
    raise InvalidArgument(
        f"{shown(text)} is not an Iceberg type, such as int, long, double, decimal(9, 2), string, date or timestamptz"
    )


def is_floating(kind: IcebergType) -> bool:
    return isinstance(kind, FloatType | DoubleType)


def can_promote(old: IcebergType, new: IcebergType, format_version: int = 2) -> bool:
    """Whether values written as `old` may be read as `new`. True for equal types (spec: Schema Evolution)."""
    match old, new:
        case (IntegerType(), LongType()) | (FloatType(), DoubleType()):
            return True
        case DecimalType() as narrow, DecimalType() as wide:
            return narrow.scale == wide.scale and narrow.precision <= wide.precision
        case (DateType(), TimestampType() | TimestampNanoType()):
            return format_version >= 3
        case UnknownType(), _:
            return format_version >= 3 or old == new
    return old == new
