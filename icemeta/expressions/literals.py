"""Fitting a literal to a column's type without changing what the filter means.

A literal often has no equal in the type: 1.5 or 2**40 for an int, noon for a date. Rounding it would turn `id < 1.5`
into `id < 1` or `id < 2`, and one of those is wrong. So `neighbours` gives the closest values of the type on both
sides, and binding picks the one that keeps the comparison true for the same rows.
"""

import re
import struct
import sys
from datetime import UTC, date, datetime, time, timedelta
from decimal import ROUND_CEILING, ROUND_FLOOR, Context, Decimal, InvalidOperation
from math import inf, isinf, nextafter
from numbers import Integral, Real
from typing import Any
from uuid import UUID

from icemeta.spec import (
    BinaryType,
    BooleanType,
    DateType,
    DecimalType,
    DoubleType,
    FixedType,
    FloatType,
    IcebergType,
    IntegerType,
    LongType,
    StringType,
    TimestampNanoType,
    TimestampType,
    TimestamptzNanoType,
    TimestamptzType,
    TimeType,
    UUIDType,
)
from icemeta.spec.jsonio import INT_MAX, INT_MIN, LONG_MAX, LONG_MIN
from icemeta.spec.temporal import NANOS_PER_DAY, parse_timestamp

_NANOS_IN_A_UNIT: dict[type, int] = {
    DateType: NANOS_PER_DAY,
    TimeType: 1000,
    TimestampType: 1000,
    TimestamptzType: 1000,
    TimestampNanoType: 1,
    TimestamptzNanoType: 1,
}
_EPOCH = datetime(1970, 1, 1)
_BEYOND_MICROSECONDS = re.compile(r"[.,]\d{6}(\d+)")
_LARGEST_FLOAT: float = struct.unpack("<f", b"\xff\xff\x7f\x7f")[0]
_WIDE = Context(prec=80)  # the default of 28 digits would round a decimal(38)

Neighbours = tuple[Any, Any]


class JsonText(str):
    """A string from the JSON form of a filter, where it may also stand for bytes in hexadecimal."""

    __slots__ = ()


def value_range(kind: IcebergType) -> tuple[Any, Any] | None:
    """The least and the greatest value, for types whose values lie at equal steps."""
    if isinstance(kind, IntegerType | DateType):
        return INT_MIN, INT_MAX
    if isinstance(kind, TimeType):
        return 0, NANOS_PER_DAY // 1000 - 1
    if isinstance(kind, LongType) or type(kind) in _NANOS_IN_A_UNIT:
        return LONG_MIN, LONG_MAX
    if isinstance(kind, DecimalType):
        greatest = Decimal(10**kind.precision - 1).scaleb(-kind.scale, _WIDE)
        return greatest.copy_negate(), greatest
    return None


def step(kind: IcebergType, value: Any, steps: int) -> Any:
    """A value so many steps on, for a type that has a `value_range`. The result may lie outside that range."""
    if isinstance(kind, DecimalType):
        return _WIDE.add(value, Decimal(steps).scaleb(-kind.scale, _WIDE))
    return value + steps


def promote(old: IcebergType, new: IcebergType, value: Any) -> Any:
    """A literal that means for a promoted column what `value` meant before. Only a date changes its unit."""
    if isinstance(old, DateType) and type(new) in _NANOS_IN_A_UNIT:
        return value * (NANOS_PER_DAY // _NANOS_IN_A_UNIT[type(new)])
    return value


def neighbours(kind: IcebergType, literal: Any) -> Neighbours:
    """The greatest value of the type that is <= the literal and the least that is >= it, None where there is none.

    A literal of the wrong kind is a ValueError that says what the type takes.
    """
    if hasattr(literal, "dtype"):  # a NumPy scalar, whose item() would turn nanoseconds into a bare number
        literal = str(literal) if literal.dtype.kind == "M" else literal.item()
    if isinstance(kind, StringType):
        if not isinstance(literal, str):
            raise ValueError("it takes text in single quotes")
        literal.encode()  # refuses lone surrogates
        return (str.__str__(literal),) * 2
    if isinstance(kind, IntegerType | LongType):
        number = _number(literal)
        return _integers_around(kind, Decimal(number) if isinstance(number, float) else number)
    if type(kind) in _NANOS_IN_A_UNIT:
        return _times_around(kind, literal)
    if isinstance(kind, DecimalType):
        return _decimals_around(kind, Decimal(str(_number(literal))))  # the float 0.1 stands for the digits typed
    if isinstance(kind, FloatType | DoubleType):
        return _floats_around(_number(literal), single=isinstance(kind, FloatType))
    value = _exact(kind, literal)
    return _fixed_around(kind.length, value) if isinstance(kind, FixedType) else (value, value)


def _fixed_around(length: int, value: bytes) -> Neighbours:
    number = int.from_bytes(value[:length].ljust(length, b"\0"))
    around = number - (len(value) < length), number + (len(value) > length)
    below, above = (one.to_bytes(length) if one >= 0 and one.bit_length() <= 8 * length else None for one in around)
    return below, above


def _exact(kind: IcebergType, literal: Any) -> Any:
    if isinstance(kind, BooleanType):
        if not isinstance(literal, bool):
            raise ValueError("it takes TRUE or FALSE")
        return literal
    if isinstance(kind, UUIDType):
        if isinstance(literal, bytes):
            return UUID(bytes=literal)
        return literal if isinstance(literal, UUID) else UUID(str(literal))
    if isinstance(kind, BinaryType | FixedType):
        if isinstance(literal, JsonText):
            return bytes.fromhex(literal)
        if not isinstance(literal, bytes | bytearray | memoryview):
            raise ValueError("it takes bytes, written X'01ff'")
        return bytes(literal)
    raise ValueError("it can only be tested with IS NULL and IS NOT NULL")


def _number(literal: Any) -> int | float | Decimal:
    if type(literal) is int:
        return literal
    if isinstance(literal, str):
        try:
            literal = Decimal(literal)
        except InvalidOperation:
            raise ValueError("it takes a number") from None
    if isinstance(literal, bool) or not isinstance(literal, Real | Decimal):
        raise ValueError("it takes a number")
    if isinstance(literal, Integral):
        return int(literal)
    number = literal if isinstance(literal, Decimal) else float(literal)
    if Decimal(number).is_nan():
        raise ValueError("NaN equals nothing, so test it with IS NAN")
    return number


def _beyond(kind: IcebergType, number: int | Decimal) -> Neighbours | None:
    limits = value_range(kind)
    assert limits is not None
    return (None, limits[0]) if number < limits[0] else (limits[1], None) if number > limits[1] else None


def _integers_around(kind: IcebergType, number: int | Decimal) -> Neighbours:
    if beyond := _beyond(kind, number):
        return beyond
    if isinstance(number, int):
        return number, number
    return int(number.to_integral_value(ROUND_FLOOR)), int(number.to_integral_value(ROUND_CEILING))


def _decimals_around(kind: DecimalType, number: Decimal) -> Neighbours:
    unit = Decimal(1).scaleb(-kind.scale, _WIDE)
    return _beyond(kind, number) or (
        _WIDE.plus(number.quantize(unit, ROUND_FLOOR, _WIDE)),  # plus() turns -0 into 0
        _WIDE.plus(number.quantize(unit, ROUND_CEILING, _WIDE)),
    )


def _floats_around(number: int | float | Decimal, *, single: bool) -> Neighbours:
    """0.1 means the column's closest value, as it did when the row was written. Whole numbers are taken exactly."""
    exact = Decimal(number)
    largest = _LARGEST_FLOAT if single else sys.float_info.max
    nearest = float(exact)
    if single:
        try:
            nearest = struct.unpack("<f", struct.pack("<f", nearest))[0]
        except OverflowError:
            nearest *= inf
    nearest += 0.0  # turns -0.0 into 0.0
    if exact == Decimal(nearest):
        return nearest, nearest
    if isinf(nearest):
        return (largest, inf) if nearest > 0 else (-inf, -largest)
    whole = isinstance(number, int) or (isinstance(number, Decimal) and number.as_tuple().exponent == 0)
    if nearest != 0 and not whole:
        return nearest, nearest
    other = _next_float(nearest, upward=exact > Decimal(nearest), single=single)
    return min(nearest, other), max(nearest, other)


def _next_float(value: float, *, upward: bool, single: bool) -> float:
    if not single:
        return nextafter(value, inf if upward else -inf)
    sign = 1.0 if value > 0 or (value == 0 and upward) else -1.0
    bits = int.from_bytes(struct.pack("<f", abs(value)), "little") + (1 if upward == (sign > 0) else -1)
    magnitude: float = struct.unpack("<f", bits.to_bytes(4, "little"))[0]
    return sign * magnitude


def _times_around(kind: IcebergType, literal: Any) -> Neighbours:
    if type(literal) is int:  # Python's own ints are the internal form; a number in SQL text is a Decimal
        return _integers_around(kind, literal)
    nanos, and_a_bit = getattr(literal, "nanosecond", 0), False  # pandas keeps them beside the datetime
    if isinstance(literal, str):
        if not isinstance(kind, TimeType) and literal.startswith(("+", "-", "0000-")):
            literal, nanos = _far_moment(literal)
        elif extra := _BEYOND_MICROSECONDS.search(literal):
            nanos, and_a_bit = int(extra[1][:3].ljust(3, "0")), bool(extra[1][3:].strip("0"))
    if isinstance(literal, str):
        try:
            literal = (time if isinstance(kind, TimeType) else datetime).fromisoformat(literal.strip())
        except ValueError:
            literal = None
    below, rest = divmod(_microseconds(kind, literal) * 1000 + nanos, _NANOS_IN_A_UNIT[type(kind)])
    above = below + (1 if rest or and_a_bit else 0)
    return _integers_around(kind, below)[0], _integers_around(kind, above)[1]


def _far_moment(text: str) -> tuple[datetime, int]:
    """A year that `datetime` lacks, as the epoch and the nanoseconds since."""
    nanos, has_zone = parse_timestamp(text)
    return _EPOCH.replace(tzinfo=UTC if has_zone else None), nanos


def _microseconds(kind: IcebergType, literal: Any) -> int:
    if isinstance(kind, TimeType):
        if not isinstance(literal, time):
            raise ValueError("it takes a time such as '22:31:08'")
        literal = datetime.combine(_EPOCH, literal)
    elif not isinstance(literal, date):
        raise ValueError("it takes a date or a timestamp such as '2024-03-09' or '2024-03-09 22:31:08'")
    elif not isinstance(literal, datetime):
        literal = datetime.combine(literal, time())
    if literal.utcoffset() is None:  # UTC for a column with a zone, so that the machine's zone plays no part
        elapsed = datetime.__sub__(literal, _EPOCH)
    elif isinstance(kind, TimestamptzType | TimestamptzNanoType):
        elapsed = datetime.__sub__(literal, _EPOCH.replace(tzinfo=UTC))
    else:
        raise ValueError("it has no time zone, so leave the offset out")
    return elapsed // timedelta(microseconds=1)
