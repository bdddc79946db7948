"""Partition tuples, between their form in memory and the values of an Avro record."""

import struct
from collections.abc import Callable, Mapping, Sequence
from decimal import Decimal
from functools import partial
from operator import index
from typing import Any
from uuid import UUID

from icemeta.errors import FormatError, Unsupported
from icemeta.manifests.avro_schemas import avro_name, avro_type
from icemeta.manifests.layout import ManifestLayout
from icemeta.manifests.resolve import StoredPartitionField
from icemeta.spec import (
    DecimalType,
    FixedType,
    IcebergType,
    NestedField,
    UnknownType,
    UUIDType,
    VoidTransform,
    from_bytes,
)

Convert = Callable[[Any], Any]

_READABLE_FROM = {
    "int": ("int", "long"),
    "long": ("int", "long"),
    "double": ("float", "double"),
    "fixed": ("fixed", "bytes"),
    "bytes": ("fixed", "bytes"),
}


def wire_type(kind: IcebergType) -> str:
    """The Avro type that carries values of this type, without its annotations."""
    declared = avro_type(kind)
    return str(declared["type"] if isinstance(declared, dict) else declared)


def partition_reader(
    stored: Sequence[StoredPartitionField], layout: ManifestLayout, name: str
) -> Callable[[Mapping[str, Any] | None], tuple[Any, ...]]:
    """A function from the partition record of the manifest `name` to a tuple of today's types."""
    steps: list[tuple[str, Convert | None]] = []
    untyped = untyped_positions(layout)
    for position, (field, declared) in enumerate(zip(layout.partition_type.fields, layout.spec.fields, strict=True)):
        found = _find(stored, field, position, len(layout.spec.fields))
        if found is not None:
            steps.append((found.key, None if position in untyped else _decoder(found, field, name)))
        elif position in untyped or isinstance(declared.transform, VoidTransform):
            steps.append(("", None))
        else:
            raise FormatError(f"{name} lacks field {field.name} of partition spec {layout.spec.spec_id}")

    def read(record: Mapping[str, Any] | None) -> tuple[Any, ...]:
        get = (record or {}).get
        return tuple([value if (value := get(key)) is None or not decode else decode(value) for key, decode in steps])

    return read


def untyped_positions(layout: ManifestLayout) -> list[int]:
    """The partition fields whose type we cannot tell: their transform is unknown, or no schema has their source."""
    return [index for index, field in enumerate(layout.partition_type.fields) if isinstance(field.type, UnknownType)]


def unmatched_fields(stored: Sequence[StoredPartitionField], layout: ManifestLayout) -> list[StoredPartitionField]:
    fields = layout.partition_type.fields
    matched = {_find(stored, field, position, len(fields)) for position, field in enumerate(fields)}
    return [field for field in stored if field not in matched]


def _find(
    stored: Sequence[StoredPartitionField], field: NestedField, position: int, arity: int
) -> StoredPartitionField | None:
    # v1 never tracked partition field ids, so a file's may differ from the table's; its names and order still hold.
    by_id = (found for found in stored if found.field_id == field.field_id)
    by_name = (found for found in stored if found.name in (field.name, avro_name(field.name)))
    by_position = stored[position] if len(stored) == arity and stored[position].field_id is None else None
    return next(by_id, None) or next(by_name, by_position)


def _decoder(found: StoredPartitionField, field: NestedField, name: str) -> Convert | None:
    kind, wire = field.type, wire_type(field.type)
    if isinstance(kind, UUIDType) and found.avro_type == "string":
        return UUID
    if found.avro_type not in ("null", *_READABLE_FROM.get(wire, (wire,))):
        raise FormatError(f"{name}: partition field {field.name} is stored as {found.avro_type}, but is a {kind}")
    if isinstance(kind, DecimalType | UUIDType):
        return partial(from_bytes, kind)
    if is_in_millis(found) and str(kind) in ("timestamp", "timestamptz", "time"):
        return lambda millis: millis * 1000
    return None


def is_in_millis(field: StoredPartitionField) -> bool:
    return field.logical_type in ("timestamp-millis", "time-millis")


def partition_encoder(kind: IcebergType) -> Convert:
    """A function from a non-null value to Avro's. It raises TypeError, ValueError or OverflowError for a misfit."""
    if isinstance(kind, DecimalType):
        return partial(_encode_decimal, kind)
    if isinstance(kind, FixedType):
        return partial(_encode_fixed, kind.length)
    if isinstance(kind, UUIDType):
        return lambda value: instance(UUID, value).bytes
    return _ENCODERS[wire_type(kind)]


def instance(kind: type, value: Any) -> Any:
    if not isinstance(value, kind):
        raise TypeError(f"expected {kind.__name__}, not {type(value).__name__}")
    return value


def integer(bits: int, value: Any) -> int:
    if isinstance(value, bool):
        raise TypeError("expected an integer, not bool")
    number = index(value)
    if not -(1 << bits - 1) <= number < 1 << bits - 1:
        raise ValueError(f"{number} does not fit in {bits} bits")
    return number


def text(value: Any) -> str:
    if not instance(str, value).isascii():
        value.encode()  # refuses a lone surrogate
    return str(value)


def _encode_double(value: Any) -> float:
    return float(value if type(value) is int else instance(float, value))


def _encode_float(value: Any) -> float:
    return float(struct.unpack("<f", struct.pack("<f", _encode_double(value)))[0])


def _encode_fixed(length: int, value: Any) -> Any:
    if len(instance(bytes, value)) != length:
        raise ValueError(f"expected {length} bytes, not {len(value)}")
    return value


def _encode_decimal(kind: DecimalType, value: Any) -> bytes:
    if not instance(Decimal, value).is_finite() or (value and abs(value.adjusted()) > 2 * 38):
        raise ValueError(f"it does not fit {kind}")
    numerator, denominator = value.as_integer_ratio()
    unscaled, remainder = divmod(numerator * 10**kind.scale, denominator)
    if remainder or abs(unscaled) >= 10**kind.precision:
        raise ValueError(f"it does not fit {kind}")
    return int(unscaled).to_bytes(kind.byte_width, "big", signed=True)


def _refuse_value(value: Any) -> None:
    raise Unsupported(f"Partition value {value!r} cannot be written: its transform or its source column is unknown")


_ENCODERS: dict[str, Convert] = {
    "boolean": partial(instance, bool),
    "int": partial(integer, 32),
    "long": partial(integer, 64),
    "float": _encode_float,
    "double": _encode_double,
    "string": text,
    "bytes": partial(instance, bytes),
    "null": _refuse_value,
}
