"""Iceberg schemas as Arrow schemas, and back."""

from contextlib import suppress
from itertools import count

import pyarrow as pa

from icemeta.errors import InvalidArgument, LimitExceeded
from icemeta.spec import primitives as p
from icemeta.spec.jsonio import MAX_TYPE_DEPTH, shown
from icemeta.spec.name_mapping import NameMapping
from icemeta.spec.primitives import IcebergType
from icemeta.spec.schema import Schema
from icemeta.spec.types import ListType, MapType, NestedField, StructType, children, descendants, renumber

FIELD_ID_KEY = b"PARQUET:field_id"

_DOC_KEY = b"doc"
# Names the Iceberg type where the Arrow type alone would be read back as another.
_TYPE_KEY = b"iceberg.type"
_NO_ID = -1

_ARROW: dict[type, pa.DataType] = {
    p.BooleanType: pa.bool_(),
    p.IntegerType: pa.int32(),
    p.LongType: pa.int64(),
    p.FloatType: pa.float32(),
    p.DoubleType: pa.float64(),
    p.DateType: pa.date32(),
    p.TimeType: pa.time64("us"),
    p.TimestampType: pa.timestamp("us"),
    p.TimestamptzType: pa.timestamp("us", "UTC"),
    p.TimestampNanoType: pa.timestamp("ns"),
    p.TimestamptzNanoType: pa.timestamp("ns", "UTC"),
    p.StringType: pa.string(),
    p.UUIDType: pa.uuid(),
    p.BinaryType: pa.binary(),
    p.GeometryType: pa.binary(),
    p.GeographyType: pa.binary(),
    p.UnknownType: pa.null(),
    p.VariantType: pa.struct([pa.field("metadata", pa.binary(), False), pa.field("value", pa.binary(), False)]),
}
_ICEBERG: dict[int, IcebergType] = {
    arrow_type.id: kind
    for kind, arrow_types in (
        (p.BooleanType(), [pa.bool_()]),
        (p.IntegerType(), [pa.int8(), pa.int16(), pa.int32(), pa.uint8(), pa.uint16()]),
        (p.LongType(), [pa.int64(), pa.uint32()]),
        (p.DecimalType(20, 0), [pa.uint64()]),
        (p.FloatType(), [pa.float16(), pa.float32()]),
        (p.DoubleType(), [pa.float64()]),
        (p.DateType(), [pa.date32(), pa.date64()]),
        (p.TimeType(), [pa.time32("s"), pa.time64("us")]),
        (p.StringType(), [pa.string(), pa.large_string(), pa.string_view()]),
        (p.BinaryType(), [pa.binary(), pa.large_binary(), pa.binary_view()]),
        (p.UnknownType(), [pa.null()]),
    )
    for arrow_type in arrow_types
}
_LISTS = (pa.ListType, pa.LargeListType, pa.FixedSizeListType, pa.ListViewType, pa.LargeListViewType)


def type_to_arrow(kind: IcebergType) -> pa.DataType:
    """Geometry and geography are WKB in `binary`, and a variant is its two encoded parts."""
    match kind:
        case p.DecimalType(precision, scale):
            return pa.decimal128(precision, scale)
        case p.FixedType(length):
            return pa.binary(length)
        case StructType():
            return pa.struct(map(field_to_arrow, kind.fields))
        case ListType():
            return pa.list_(field_to_arrow(kind.fields[0]))
        case MapType():
            return pa.map_(*map(field_to_arrow, kind.fields))
    return _ARROW[type(kind)]


def field_to_arrow(field: NestedField) -> pa.Field:
    metadata = {FIELD_ID_KEY: str(field.field_id)}
    if field.doc is not None:
        metadata[_DOC_KEY] = field.doc
    if field.type.since_version > 2:
        metadata[_TYPE_KEY] = str(field.type)
    return pa.field(field.name, type_to_arrow(field.type), not field.required, metadata)


def schema_to_arrow(schema: Schema) -> pa.Schema:
    """Every field carries its id where Parquet writers look for it."""
    return pa.schema(map(field_to_arrow, schema.fields))


def schema_from_arrow(
    arrow_schema: pa.Schema, name_mapping: NameMapping | None = None, *, format_version: int = 2
) -> Schema:
    """The narrowest Iceberg types that hold the columns. Ids come from the fields, else the mapping, else are new.

    Below format version 3 nanoseconds, which pandas uses by default, become microseconds.
    """
    reader = _SchemaReader(name_mapping, format_version)
    struct = StructType(tuple(reader.field(field, (field.name,)) for field in arrow_schema))
    given = [child.field_id for child in descendants(struct) if child.field_id != _NO_ID]
    # Columns from two tables, side by side, can repeat an id. Then none of the ids means anything.
    trusted = len(set(given)) == len(given)
    fresh = count(max(given, default=0) + 1 if trusted else 1)
    return Schema(children(renumber(struct, lambda f: f.field_id if trusted and f.field_id != _NO_ID else next(fresh))))


class _SchemaReader:
    def __init__(self, mapping: NameMapping | None, format_version: int) -> None:
        self._mapping = mapping
        self._nanoseconds = format_version >= 3

    def field(self, field: pa.Field, path: tuple[str, ...]) -> NestedField:
        if len(path) > MAX_TYPE_DEPTH:
            raise LimitExceeded(f"the column {shown(path[0])} is nested more than {MAX_TYPE_DEPTH} levels deep")
        metadata = field.metadata or {}
        kind = _named_type(field) or self._type(field.type, path)
        doc = metadata[_DOC_KEY].decode(errors="replace") if _DOC_KEY in metadata else None
        return NestedField(self._id(metadata.get(FIELD_ID_KEY, b""), path), path[-1], kind, not field.nullable, doc)

    def _id(self, stored: bytes, path: tuple[str, ...]) -> int:
        if stored.isdigit():
            return int(stored)
        if self._mapping is None:
            return _NO_ID
        mapped = self._mapping.find(*path)
        if mapped is None or mapped.field_id is None:
            raise InvalidArgument(f"the column {shown('.'.join(path))} has no field id, nor one in the name mapping")
        return mapped.field_id

    def _type(self, arrow: pa.DataType, path: tuple[str, ...]) -> IcebergType:
        if arrow.id in _ICEBERG:
            return _ICEBERG[arrow.id]
        if isinstance(arrow, pa.BaseExtensionType):
            return p.UUIDType() if arrow == pa.uuid() else self._type(arrow.storage_type, path)
        if isinstance(arrow, pa.DictionaryType | pa.RunEndEncodedType):
            return self._type(arrow.value_type, path)
        if pa.types.is_timestamp(arrow):
            if arrow.unit == "ns" and self._nanoseconds:
                return p.TimestamptzNanoType() if arrow.tz else p.TimestampNanoType()
            return p.TimestamptzType() if arrow.tz else p.TimestampType()
        if pa.types.is_decimal(arrow):
            scale = max(arrow.scale, 0)
            if (precision := max(arrow.precision + scale - arrow.scale, scale)) <= p.MAX_DECIMAL_PRECISION:
                return p.DecimalType(precision, scale)
        if pa.types.is_fixed_size_binary(arrow):
            return p.FixedType(arrow.byte_width)
        if pa.types.is_struct(arrow):
            return StructType(tuple(self.field(child, (*path, child.name)) for child in arrow))
        if pa.types.is_map(arrow):
            key, value = self.field(arrow.key_field, (*path, "key")), self.field(arrow.item_field, (*path, "value"))
            return MapType(key.field_id, key.type, value.field_id, value.type, value.required)
        if isinstance(arrow, _LISTS):
            element = self.field(arrow.value_field, (*path, "element"))
            return ListType(element.field_id, element.type, element.required)
        raise InvalidArgument(f"the column {shown('.'.join(path))} has the Arrow type {arrow}, which Iceberg lacks")


def _named_type(field: pa.Field) -> IcebergType | None:
    """The type that `field_to_arrow` noted, unless the column has been cast since."""
    if noted := (field.metadata or {}).get(_TYPE_KEY):
        with suppress(ValueError):
            kind = p.parse_type(noted.decode())
            return kind if type_to_arrow(kind) == field.type else None
    return None
