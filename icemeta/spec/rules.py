"""What the spec demands of a new schema or partition spec. Stored ones are read more generously."""

import math
from collections.abc import Iterable

from icemeta.errors import InvalidArgument
from icemeta.spec.jsonio import INT_MAX, shown
from icemeta.spec.metadata import TableMetadata
from icemeta.spec.partitioning import FIRST_PARTITION_FIELD_ID, PartitionField, PartitionSpec
from icemeta.spec.primitives import (
    DateType,
    DecimalType,
    DoubleType,
    FloatType,
    GeographyType,
    GeometryType,
    PrimitiveType,
    UnknownType,
    VariantType,
    can_promote,
)
from icemeta.spec.schema import Schema
from icemeta.spec.transforms import TimeTransform, UnknownTransform, VoidTransform
from icemeta.spec.types import NestedField, NestedType, StructType

HIGHEST_FIELD_ID = INT_MAX - 200


def check_schema(schema: Schema, format_version: int) -> None:
    names: set[str | None] = set()
    for field_id, child in schema.by_id.items():
        name = schema.column_name(field_id)
        if name in names:
            raise InvalidArgument(f"two columns are named {shown(name)}")
        names.add(name)
        if problem := _field_problem(child, format_version):
            raise InvalidArgument(f"the column {shown(name)} {problem}")
    for field_id in schema.identifier_field_ids:
        if problem := _identifier_problem(schema, field_id):
            raise InvalidArgument(f"the identifier field {shown(schema.column_name(field_id) or field_id)} {problem}")


def _field_problem(child: NestedField, format_version: int) -> str | None:
    kind = child.type
    if not child.name:
        return "has an empty name"
    if not 0 <= child.field_id <= HIGHEST_FIELD_ID:
        return f"has the id {child.field_id}, outside 0 to {HIGHEST_FIELD_ID}"
    if kind.since_version > format_version:
        return f"has type {kind}, which needs format version {kind.since_version}"
    if isinstance(kind, UnknownType) and child.required:
        return "has type unknown, so it must be optional"
    if isinstance(kind, DecimalType) and kind.scale > kind.precision:
        return f"has type {kind}, whose scale is above its precision, which Avro and Parquet cannot store"
    if child.initial_default is not None and format_version < 3:
        return "has an initial default, which needs format version 3"
    for default in (child.initial_default, child.write_default):
        if default is None:
            continue
        if isinstance(kind, UnknownType | VariantType | GeometryType | GeographyType):
            return f"has type {kind}, whose default can only be null"
        if isinstance(kind, StructType) and default:
            return "is a struct, whose default can only be null or empty: give its fields defaults of their own"
        if isinstance(default, float) and not math.isfinite(default):
            return f"has the default {default}, which JSON cannot hold"
    return None


def _identifier_problem(schema: Schema, field_id: int) -> str | None:
    path = schema.path_of(field_id)
    if not path:
        return "is not in the schema"
    if not isinstance(path[-1].type, PrimitiveType) or isinstance(path[-1].type, FloatType | DoubleType):
        return f"cannot have type {path[-1].type}"
    if schema.is_repeated(field_id):
        return "cannot be inside a list or map"
    if not all(step.required for step in path):
        return "must be required, as must any struct around it"
    return None


def check_type_changes(base: TableMetadata, new: Schema, format_version: int) -> None:
    """Refuse a schema under which the data of `base` could no longer be read, or would be misplaced."""
    value_bound = {
        child.source_id
        for spec in base.partition_specs
        for child in spec.fields
        if not isinstance(child.transform, TimeTransform | VoidTransform)
    }
    for field_id, after in new.by_id.items():
        before = base.find_field(field_id) if field_id <= base.last_column_id else None
        if field_id in base.schema().by_id and _parent_ids(base.schema(), field_id) != _parent_ids(new, field_id):
            raise InvalidArgument(f"the column {shown(new.column_name(field_id))} cannot move to another struct")
        if before is None or (isinstance(before.type, NestedType) and type(before.type) is type(after.type)):
            continue
        change = f"the column {shown(new.column_name(field_id))} cannot change from {before.type} to {after.type}"
        if not can_promote(before.type, after.type, format_version):
            raise InvalidArgument(change)
        if isinstance(before.type, DateType) and before.type != after.type and field_id in value_bound:
            raise InvalidArgument(f"{change}: the partition values that come from it would change")


def _parent_ids(schema: Schema, field_id: int) -> list[int]:
    return [parent.field_id for parent in schema.path_of(field_id)[:-1]]


def check_new_spec(spec: PartitionSpec, existing: Iterable[PartitionSpec], format_version: int) -> None:
    earlier: dict[int, list[PartitionField]] = {}
    for other in existing:
        for child in other.fields:
            earlier.setdefault(child.field_id, []).append(child)
    for position, child in enumerate(spec.fields, FIRST_PARTITION_FIELD_ID):
        what = f"the partition field {shown(child.name)}"
        if not child.name:
            raise InvalidArgument("a partition field needs a name")
        if isinstance(child.transform, UnknownTransform):
            raise InvalidArgument(f"{what} has the unknown transform {shown(child.transform.name)}")
        if not 0 <= child.field_id <= HIGHEST_FIELD_ID:
            raise InvalidArgument(f"{what} has the id {child.field_id}, outside 0 to {HIGHEST_FIELD_ID}")
        if format_version == 1 and child.field_id != position:
            raise InvalidArgument(f"{what} must have the id {position}: format version 1 numbers fields by position")
        holders = earlier.get(child.field_id, [])
        fits = (
            h.term == child.term or (h.source_id == child.source_id and (h.is_void or child.is_void)) for h in holders
        )
        if format_version > 1 and holders and not any(fits):
            raise InvalidArgument(f"{what} has the id {child.field_id}, which belongs to {shown(holders[0].name)}")
