"""The first version of a table, and the updates that create or replace one."""

from collections.abc import Mapping
from dataclasses import replace
from itertools import count
from uuid import UUID

from icemeta.errors import InvalidArgument, InvalidUpdate
from icemeta.spec import properties as props
from icemeta.spec import updates as u
from icemeta.spec.applying import apply
from icemeta.spec.layout import conformed_spec, schema_updates, sort_order_updates, spec_updates
from icemeta.spec.metadata import TableMetadata
from icemeta.spec.partitioning import FIRST_PARTITION_FIELD_ID, PartitionSpec
from icemeta.spec.primitives import can_promote
from icemeta.spec.schema import Schema
from icemeta.spec.snapshots import MAIN_BRANCH
from icemeta.spec.sorting import SortOrder
from icemeta.spec.types import NestedField, NestedType, children, renumber


def new_table_metadata(
    schema: Schema,
    spec: PartitionSpec | None,
    sort_order: SortOrder | None,
    location: str,
    properties: Mapping[str, str] | None = None,
    *,
    table_uuid: UUID | str,
    now_ms: int,
) -> TableMetadata:
    """A table without snapshots. All ids are assigned afresh, and the property `format-version` picks the version."""
    ids = count(1)
    fresh = {old.field_id: next(ids) for old in _in_java_order(schema)}
    schema, spec, sort_order = _renumbered(schema, spec, sort_order, fresh)
    fields = tuple(replace(child, field_id=at) for at, child in enumerate(spec.fields, FIRST_PARTITION_FIELD_ID))
    properties = {**props.NEW_TABLE_PROPERTIES, **(properties or {})}
    version = props.int_property(properties, props.FORMAT_VERSION, props.DEFAULT_FORMAT_VERSION)
    properties.pop(props.FORMAT_VERSION, None)
    updates = _restated(
        str(table_uuid), version, schema, replace(spec, fields=fields), sort_order, location, properties
    )
    try:
        return apply(None, [], updates, now_ms=now_ms)
    except InvalidUpdate as error:
        raise InvalidArgument(f"the table cannot be created: {error}") from None


def creation_updates(metadata: TableMetadata) -> list[u.Update]:
    """The updates that make a new table like this one, without its history, as a staged create sends them."""
    return _restated(
        metadata.table_uuid,
        metadata.format_version,
        metadata.schema(),
        metadata.spec(),
        metadata.sort_order(),
        metadata.location,
        metadata.properties,
    )


def _restated(
    uuid: str | None,
    version: int,
    schema: Schema,
    spec: PartitionSpec,
    order: SortOrder,
    location: str,
    properties: Mapping[str, str],
) -> list[u.Update]:
    return [
        *([u.AssignUUID(uuid)] if uuid else []),
        u.UpgradeFormatVersion(version),
        u.AddSchema(schema, schema.highest_field_id),
        u.SetCurrentSchema(u.LAST_ADDED),
        u.AddPartitionSpec(spec),
        u.SetDefaultSpec(u.LAST_ADDED),
        u.AddSortOrder(order),
        u.SetDefaultSortOrder(u.LAST_ADDED),
        u.SetLocation(location),
        *([u.SetProperties(dict(properties))] if properties else []),
    ]


def replacement_updates(
    base: TableMetadata,
    schema: Schema,
    spec: PartitionSpec | None = None,
    sort_order: SortOrder | None = None,
    location: str | None = None,
    properties: Mapping[str, str] | None = None,
) -> list[u.Update]:
    """The updates that empty `main` and give the table a new layout. Snapshots and other refs stay.

    A column keeps the id of its namesake, unless its type has changed so that the old snapshots' values would be
    misread under it.
    """
    properties = dict(properties or {})
    version = props.int_property(properties, props.FORMAT_VERSION, base.format_version)
    properties.pop(props.FORMAT_VERSION, None)
    current, ids = base.schema(), count(base.last_column_id + 1)
    namesakes = {current.column_name(field_id): old for field_id, old in current.by_id.items()}
    assigned: dict[int, int] = {}
    for new in _in_java_order(schema):
        old = namesakes.get(schema.column_name(new.field_id))
        parents = [assigned[parent.field_id] for parent in schema.path_of(new.field_id)[:-1]]
        same_place = old and parents == [parent.field_id for parent in current.path_of(old.field_id)[:-1]]
        assigned[new.field_id] = old.field_id if old and same_place and _still_reads(old, new) else next(ids)
    schema, spec, sort_order = _renumbered(schema, spec, sort_order, assigned)

    updates: list[u.Update] = [u.UpgradeFormatVersion(version)] if version != base.format_version else []
    updates.append(u.RemoveSnapshotRef(MAIN_BRANCH))
    updates += schema_updates(base, schema)
    updates += spec_updates(base, conformed_spec(base, spec.fields, schema, version))
    updates += sort_order_updates(base, sort_order)
    if location and location != base.location:
        updates.append(u.SetLocation(location))
    if (mapping := base.name_mapping()) and props.NAME_MAPPING not in properties:
        properties[props.NAME_MAPPING] = mapping.updated(schema).to_text()
    return [*updates, u.SetProperties(properties)] if properties else updates


def _still_reads(old: NestedField, new: NestedField) -> bool:
    if isinstance(old.type, NestedType):
        return type(old.type) is type(new.type)
    return can_promote(old.type, new.type)


def _in_java_order(schema: Schema) -> list[NestedField]:
    _ = schema.by_id  # refuses a repeated id, which would make the sources of specs ambiguous
    order: list[NestedField] = []

    def visit(child: NestedField) -> int:
        order.append(child)
        return child.field_id

    renumber(schema.as_struct(), visit)
    return order


def _renumbered(
    schema: Schema, spec: PartitionSpec | None, order: SortOrder | None, ids: Mapping[int, int]
) -> tuple[Schema, PartitionSpec, SortOrder]:
    def moved(field_id: int) -> int:
        if field_id not in ids:
            raise InvalidArgument(f"the schema has no column with id {field_id}")
        return ids[field_id]

    spec, order = spec or PartitionSpec(), order or SortOrder()
    fields = children(renumber(schema.as_struct(), lambda child: ids[child.field_id]))
    return (
        replace(
            schema, fields=fields, schema_id=0, identifier_field_ids=tuple(map(moved, schema.identifier_field_ids))
        ),
        replace(spec, fields=tuple(replace(f, source_id=moved(f.source_id)) for f in spec.fields), spec_id=0),
        replace(
            order,
            fields=tuple(replace(f, source_id=moved(f.source_id)) for f in order.fields),
            order_id=1 if order.fields else 0,
        ),
    )
