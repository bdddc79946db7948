"""Choosing columns: projections of a schema, and the spec's metadata columns (spec: Reserved Field IDs)."""

from collections.abc import Collection, Iterable, Iterator
from dataclasses import replace

from icemeta.errors import FormatError, InvalidArgument
from icemeta.spec import (
    IntegerType,
    ListType,
    LongType,
    MapType,
    NestedField,
    Schema,
    StringType,
    StructType,
    TableMetadata,
)
from icemeta.spec.types import children, descendants

FILE = NestedField(2147483646, "_file", StringType(), required=True)
POSITION = NestedField(2147483645, "_pos", LongType(), required=True)
SPEC_ID = NestedField(2147483643, "_spec_id", IntegerType(), required=True)
ROW_ID = NestedField(2147483540, "_row_id", LongType())
LAST_UPDATED = NestedField(2147483539, "_last_updated_sequence_number", LongType())
METADATA_COLUMNS = {field.name: field for field in (FILE, POSITION, SPEC_ID, ROW_ID, LAST_UPDATED)}

DELETE_PATH = NestedField(2147483546, "file_path", StringType(), required=True)
DELETE_POSITION = NestedField(2147483545, "pos", LongType(), required=True)


def walk(fields: Iterable[NestedField]) -> Iterator[NestedField]:
    """The fields and all that they hold, parents first."""
    for field in fields:
        yield field
        yield from descendants(field.type)


def prune(fields: Iterable[NestedField], ids: Collection[int]) -> tuple[NestedField, ...]:
    """The fields with these ids, each whole, and the parents that lead to them."""
    return tuple(kept for field in fields if (kept := _prune(field, ids)))


def _prune(field: NestedField, ids: Collection[int]) -> NestedField | None:
    if field.field_id in ids:
        return field
    inner = prune(children(field.type), ids)
    if not inner:
        return None
    match field.type:
        case ListType():
            return replace(field, type=replace(field.type, element=inner[0].type))
        case MapType():
            # Keys stay whole, since parts of distinct keys may be equal.
            value = inner[-1].type if inner[-1].field_id == field.type.value_id else field.type.value
            return replace(field, type=replace(field.type, value=value))
    return replace(field, type=StructType(inner))


def select_columns(schema: Schema, names: Iterable[str] | None, case_sensitive: bool = True) -> Schema:
    """The projection onto these names, in their order. Dotted names, `*` and metadata columns are allowed."""
    if names is None:
        return schema
    wanted: set[int] = set()
    tops: dict[int, NestedField] = {}
    for name in [names] if isinstance(names, str) else names:
        if field := schema.find_field(name, case_sensitive):
            paths = [schema.path_of(field.field_id)]
        elif field := METADATA_COLUMNS.get(name if case_sensitive else name.lower()):
            paths = [(field,)]
        elif name == "*":
            paths = [(top,) for top in schema.fields]
        else:
            known = ", ".join(top.name for top in schema.fields)
            raise InvalidArgument(f"There is no column {name!r}. The columns are: {known}.")
        for path in paths:
            wanted.add(path[-1].field_id)
            tops[path[0].field_id] = path[0]
    return Schema(prune(tops.values(), wanted), schema.schema_id)


def lone_column(metadata: TableMetadata, field_id: int) -> NestedField:
    """A top-level field that holds nothing but this one, from the current schema or else the newest that has it.

    Nothing in it is required, since files from before it was added or after it was dropped lack it.
    """
    if schema := metadata.newest_schema_with([field_id]):
        return _optional(prune(schema.fields, {field_id})[0])
    raise FormatError(f"No schema of the table at {metadata.location} has a field with the id {field_id}.")


def _optional(field: NestedField) -> NestedField:
    inner = StructType(tuple(map(_optional, field.type.fields))) if isinstance(field.type, StructType) else field.type
    return replace(field, type=inner, required=False)
