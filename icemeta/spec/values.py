"""Single values: their binary form (spec: Appendix D), their order, and conversion from and to Python's own types.

The internal form is bool, int, float, Decimal, str, bytes or UUID, with dates, times and timestamps as integers.
A list is a list, a map is a dict, and a struct is a dict by field id.
"""

import math
import operator
import struct
from collections.abc import Callable, Mapping
from datetime import UTC, date, datetime, time, timedelta
from decimal import Context, Decimal, Inexact, InvalidOperation
from typing import Any
from uuid import UUID

from icemeta.errors import FormatError, InvalidArgument
from icemeta.spec import temporal
from icemeta.spec.jsonio import INT_MAX, INT_MIN, LONG_MAX, LONG_MIN, shown
from icemeta.spec.primitives import (
    AnyTimestampType,
    BinaryType,
    BooleanType,
    DateType,
    DecimalType,
    DoubleType,
    FixedType,
    FloatType,
    GeographyType,
    GeometryType,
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
    VariantType,
)
from icemeta.spec.temporal import MICROS_PER_SECOND, NANOS_PER_DAY, NANOS_PER_SECOND, SECONDS_PER_DAY
from icemeta.spec.types import ListType, MapType, StructType

# The thread's own context would round to 28 digits.
_EXACT = Context(prec=100, traps=[Inexact, InvalidOperation])
_EPOCH = datetime(1970, 1, 1)
_INT, _LONG, _FLOAT, _DOUBLE = (struct.Struct(f"<{code}") for code in "iqfd")
_PACKED: dict[type, struct.Struct] = {
    BooleanType: struct.Struct("?"),
    IntegerType: _INT,
    DateType: _INT,
    FloatType: _FLOAT,
    DoubleType: _DOUBLE,
    **dict.fromkeys(
        (LongType, TimeType, TimestampType, TimestamptzType, TimestampNanoType, TimestamptzNanoType), _LONG
    ),
}
_OPAQUE = BinaryType | FixedType | GeometryType | GeographyType | VariantType


def unscaled(value: Decimal, scale: int) -> int:
    """The digits of a decimal at that scale, as an integer."""
    return int(value.scaleb(scale, _EXACT).to_integral_exact(context=_EXACT))


def scaled(digits: int, scale: int) -> Decimal:
    return Decimal(digits).scaleb(-scale, _EXACT)


def to_bytes(kind: IcebergType, value: Any) -> bytes:
    """The binary form of a value in internal form, as bounds hold it."""
    try:
        if packed := _PACKED.get(type(kind)):
            return packed.pack(value)
        if isinstance(kind, StringType):
            return str.encode(value)
        if isinstance(kind, DecimalType):
            digits = unscaled(value, kind.scale)
            return digits.to_bytes((~digits if digits < 0 else digits).bit_length() // 8 + 1, signed=True)
        if isinstance(kind, UUIDType):
            return bytes(value.bytes)
        if isinstance(kind, _OPAQUE):
            return bytes(memoryview(value))
    except (struct.error, ArithmeticError, ValueError, TypeError, AttributeError):
        raise InvalidArgument(f"{shown(value)} is not a value of type {kind}") from None
    raise InvalidArgument(f"type {kind} has no binary form")


def from_bytes(kind: IcebergType, data: bytes) -> Any:
    """The value of a binary form, which may date from before the column was promoted to `kind`."""
    try:
        if packed := _PACKED.get(type(kind)):
            return packed.unpack(data)[0] if len(data) == packed.size else _from_narrower(kind, data)
        if isinstance(kind, StringType):
            return str(data, "utf-8")
        if isinstance(kind, DecimalType) and data:
            return scaled(int.from_bytes(data, signed=True), kind.scale)
        if isinstance(kind, UUIDType):
            return UUID(bytes=bytes(data))
        if isinstance(kind, _OPAQUE):
            return bytes(data)
    except (struct.error, ArithmeticError, ValueError):
        pass
    raise FormatError(f"the bytes {shown(data)} are not a value of type {kind}")


def _from_narrower(kind: IcebergType, data: bytes) -> Any:
    match kind:
        case LongType():
            return _INT.unpack(data)[0]
        case DoubleType():
            return _FLOAT.unpack(data)[0]
        case TimestampType() | TimestampNanoType():
            return _within(_INT.unpack(data)[0] * SECONDS_PER_DAY * kind.ticks_per_second, LONG_MIN, LONG_MAX)
        # A snapshot from before a promotion is read with the narrow type, and may meet the wide form.
        case IntegerType():
            return _within(_LONG.unpack(data)[0], INT_MIN, INT_MAX)
        case FloatType():
            return _DOUBLE.unpack(data)[0]
    raise ValueError("wrong length")


def _float_order(value: float) -> tuple[float, float]:
    return (math.inf, 2.0) if math.isnan(value) else (value, math.copysign(1.0, value))


def _itself(value: Any) -> Any:
    return value


def order_key(kind: IcebergType) -> Callable[[Any], Any]:
    """A sort key for values that are not null. Floats order as in Java: -0.0 below 0.0, and NaN above all."""
    return _float_order if isinstance(kind, FloatType | DoubleType) else _itself


def to_internal(kind: IcebergType, value: Any) -> Any:
    """The internal form of a Python value or of text. Only floats are rounded: any other loss is an error.

    A timestamp without a zone is taken as UTC where the type has one. The machine's zone plays no part.
    """
    if value is None:
        return None
    try:
        return _convert(kind, value)
    except (ValueError, TypeError, ArithmeticError) as error:
        reason = f": {error}" if isinstance(error, InvalidArgument) else ""
        raise InvalidArgument(f"{shown(value)} is not a value of type {kind}{reason}") from None


def _convert(kind: IcebergType, value: Any) -> Any:
    if isinstance(value, bool) and not isinstance(kind, BooleanType):
        raise TypeError
    match kind:
        case BooleanType() if isinstance(value, bool):
            return value
        case BooleanType() if isinstance(value, str) and value.strip().lower() in ("true", "false"):
            return value.strip().lower() == "true"
        case IntegerType():
            return _within(_whole(value), INT_MIN, INT_MAX)
        case LongType():
            return _within(_whole(value), LONG_MIN, LONG_MAX)
        case FloatType():
            return _FLOAT.unpack(_FLOAT.pack(float(value)))[0]
        case DoubleType():
            return float(value)
        case DecimalType():
            return _decimal(kind, value)
        case DateType():
            return _within(_ticks(value, NANOS_PER_DAY, has_zone=False), INT_MIN, INT_MAX)
        case AnyTimestampType():
            return _within(_ticks(value, NANOS_PER_SECOND // kind.ticks_per_second, kind.has_zone), LONG_MIN, LONG_MAX)
        case TimeType():
            text = value.isoformat() if isinstance(value, time) else value
            micros = _exactly(temporal.parse_time(text), 1000) if isinstance(text, str) else operator.index(value)
            return _within(micros, 0, SECONDS_PER_DAY * MICROS_PER_SECOND - 1)
        case StringType() if isinstance(value, str):
            value.encode()  # a lone surrogate has no UTF-8 form
            return value
        case UUIDType() if isinstance(value, UUID | str | bytes):
            return UUID(bytes=value) if isinstance(value, bytes) else UUID(str(value).strip())
        case FixedType() | BinaryType() | GeometryType() | GeographyType():
            data = bytes.fromhex(value) if isinstance(value, str) else bytes(memoryview(value))
            if isinstance(kind, FixedType) and len(data) != kind.length:
                raise InvalidArgument(f"it has {len(data)} bytes")
            return data
        case ListType() if isinstance(value, list | tuple):
            return [_member(kind.element, kind.element_required, item) for item in value]
        case MapType() if isinstance(value, Mapping):
            return {_member(kind.key, True, k): _member(kind.value, kind.value_required, v) for k, v in value.items()}
        case StructType() if isinstance(value, Mapping):
            known = {key: child for child in kind.fields for key in (child.field_id, child.name)}
            if strangers := value.keys() - known.keys():
                raise InvalidArgument(f"it has no field {shown(strangers.pop())}")
            return {known[k].field_id: _member(known[k].type, known[k].required, v) for k, v in value.items()}
    raise TypeError


def _member(kind: IcebergType, required: bool, value: Any) -> Any:
    if value is None and required:
        raise InvalidArgument("a required value is null")
    return None if value is None else _convert(kind, value)


def _within(number: int, lowest: int, highest: int) -> int:
    if not lowest <= number <= highest:
        raise InvalidArgument("it is out of range")
    return number


def _number(value: Any) -> Decimal:
    # A float stands for the digits that were typed: 0.1, not its binary neighbour.
    number = Decimal(str(value) if isinstance(value, str | float | Decimal) else operator.index(value))
    if not number.is_finite() or (number and number.adjusted() > 80):
        raise InvalidArgument("it is out of range")
    return number


def _whole(value: Any) -> int:
    return value if type(value) is int else unscaled(_number(value), 0)


def _decimal(kind: DecimalType, value: Any) -> Decimal:
    try:
        digits = unscaled(_number(value), kind.scale)
    except Inexact:
        raise InvalidArgument(f"it has more than {kind.scale} digits after the point") from None
    return scaled(_within(digits, 1 - 10**kind.precision, 10**kind.precision - 1), kind.scale)


def _exactly(nanos: int, per_tick: int) -> int:
    ticks, rest = divmod(nanos, per_tick)
    if rest:
        raise InvalidArgument("it is more precise than the type")
    return ticks


def _ticks(value: Any, nanos_per_tick: int, has_zone: bool) -> int:
    if not isinstance(value, date | str):
        return operator.index(value)
    if isinstance(value, datetime):
        offset = value.utcoffset()
        micros = (value.replace(tzinfo=None) - _EPOCH - (offset or timedelta())) // timedelta(microseconds=1)
        nanos, zoned = micros * 1000 + getattr(value, "nanosecond", 0), offset is not None  # pandas has nanoseconds
    else:
        nanos, zoned = temporal.parse_timestamp(str(value))
    if zoned and not has_zone:
        raise InvalidArgument("it has a time zone, and the type has none")
    return _exactly(nanos, nanos_per_tick)


def to_python(kind: IcebergType, value: Any) -> Any:
    """A value in Python's own types. What `datetime` cannot hold (nanoseconds, far years) comes as ISO-8601 text."""
    if value is None:
        return None
    match kind:
        case DateType():
            ordinal = temporal.EPOCH_ORDINAL + value
            return date.fromordinal(ordinal) if 1 <= ordinal <= date.max.toordinal() else temporal.format_date(value)
        case TimeType():
            return (_EPOCH + timedelta(microseconds=value)).time()
        case AnyTimestampType():
            micros, rest = divmod(value, kind.ticks_per_second // MICROS_PER_SECOND)
            if rest or not 1 <= temporal.civil(micros // (MICROS_PER_SECOND * SECONDS_PER_DAY))[0] <= 9999:
                return temporal.format_timestamp(value, kind.ticks_per_second, kind.has_zone)
            return (_EPOCH + timedelta(microseconds=micros)).replace(tzinfo=UTC if kind.has_zone else None)
        case ListType():
            return [to_python(kind.element, item) for item in value]
        case MapType():
            return {to_python(kind.key, key): to_python(kind.value, item) for key, item in value.items()}
        case StructType():
            return {f.name: to_python(f.type, value[f.field_id]) for f in kind.fields if f.field_id in value}
    return value
