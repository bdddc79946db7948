"""Single values as JSON, for defaults and partition values (spec: JSON single-value serialization)."""

import math
from typing import Any

from icemeta.errors import FormatError, InvalidArgument
from icemeta.spec import temporal
from icemeta.spec.jsonio import shown
from icemeta.spec.primitives import (
    AnyTimestampType,
    BooleanType,
    DateType,
    DecimalType,
    IcebergType,
    IntegerType,
    LongType,
    TimeType,
    UUIDType,
)
from icemeta.spec.types import ListType, MapType, StructType
from icemeta.spec.values import to_internal


def value_to_json(kind: IcebergType, value: Any) -> Any:
    """JSON has no NaN or infinity, so those become the strings that Java writes for them."""
    return _encode(kind, to_internal(kind, value))


def _encode(kind: IcebergType, value: Any) -> Any:
    if value is None:
        return None
    match kind:
        case DecimalType():
            return f"{value:f}"
        case UUIDType():
            return str(value)
        case DateType():
            return temporal.format_date(value)
        case TimeType():
            return temporal.format_time(value, temporal.MICROS_PER_SECOND)
        case AnyTimestampType():
            return temporal.format_timestamp(value, kind.ticks_per_second, kind.has_zone)
        case StructType():
            return {str(f.field_id): _encode(f.type, value[f.field_id]) for f in kind.fields if f.field_id in value}
        case ListType():
            return [_encode(kind.element, item) for item in value]
        case MapType():
            return {
                "keys": [_encode(kind.key, key) for key in value],
                "values": [_encode(kind.value, item) for item in value.values()],
            }
    if isinstance(value, float) and not math.isfinite(value):
        return "NaN" if math.isnan(value) else "Infinity" if value > 0 else "-Infinity"
    return value.hex() if isinstance(value, bytes) else value


def value_from_json(kind: IcebergType, obj: Any) -> Any:
    try:
        return to_internal(kind, _decode(kind, obj))
    except InvalidArgument as error:
        raise FormatError(str(error)) from None
    except (TypeError, ValueError, KeyError):
        raise FormatError(f"{shown(obj)} is not the JSON form of a value of type {kind}") from None


def _decode(kind: IcebergType, obj: Any) -> Any:
    """Undo the JSON shapes of nested values. Leaves are text or numbers, which `to_internal` reads."""
    if obj is None:
        return None
    match kind:
        case StructType() if isinstance(obj, dict):
            # A default can still name a field that has been dropped since.
            return {f.field_id: _decode(f.type, obj[str(f.field_id)]) for f in kind.fields if str(f.field_id) in obj}
        case ListType() if isinstance(obj, list):
            return [_decode(kind.element, item) for item in obj]
        case MapType() if isinstance(obj["keys"], list) and isinstance(obj["values"], list):
            pairs = zip(obj["keys"], obj["values"], strict=True)
            return {_decode(kind.key, key): _decode(kind.value, item) for key, item in pairs}
        case MapType():
            raise TypeError
        case BooleanType() | IntegerType() | LongType() if not isinstance(obj, int):
            raise TypeError
    return obj
