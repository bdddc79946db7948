"""The updates that give a table a wanted schema, partition spec or sort order.

What the table already has is selected by its real id, since Java's servers refuse -1 after an add that added nothing.
"""

from collections.abc import Sequence
from dataclasses import replace
from itertools import count

from icemeta.spec import updates as u
from icemeta.spec.metadata import TableMetadata
from icemeta.spec.partitioning import FIRST_PARTITION_FIELD_ID, PartitionField, PartitionSpec
from icemeta.spec.schema import Schema
from icemeta.spec.sorting import SortOrder
from icemeta.spec.transforms import VoidTransform


def schema_updates(base: TableMetadata, schema: Schema) -> list[u.Update]:
    if base.schema().same_columns(schema):
        return []
    if known := next((old for old in base.schemas if old.same_columns(schema)), None):
        return [u.SetCurrentSchema(known.schema_id)]
    added = replace(schema, schema_id=max(old.schema_id for old in base.schemas) + 1)
    return [u.AddSchema(added, max(base.last_column_id, added.highest_field_id)), u.SetCurrentSchema(u.LAST_ADDED)]


def spec_updates(base: TableMetadata, spec: PartitionSpec) -> list[u.Update]:
    if base.spec().same_fields(spec):
        return []
    if known := next((old for old in base.partition_specs if old.same_fields(spec)), None):
        return [u.SetDefaultSpec(known.spec_id)]
    added = replace(spec, spec_id=max(old.spec_id for old in base.partition_specs) + 1)
    return [u.AddPartitionSpec(added), u.SetDefaultSpec(u.LAST_ADDED)]


def sort_order_updates(base: TableMetadata, order: SortOrder) -> list[u.Update]:
    if base.sort_order().fields == order.fields:
        return []
    if known := next((old for old in base.sort_orders if old.fields == order.fields), None):
        return [u.SetDefaultSortOrder(known.order_id)]
    added = replace(order, order_id=max(old.order_id for old in base.sort_orders) + 1 if order.fields else 0)
    return [u.AddSortOrder(added), u.SetDefaultSortOrder(u.LAST_ADDED)]


def conformed_spec(
    base: TableMetadata, wanted: Sequence[PartitionField], schema: Schema, format_version: int
) -> PartitionSpec:
    """The spec that partitions as `wanted` does, with the field ids that this table's history calls for."""
    if format_version == 1:
        return PartitionSpec(_by_position(base, wanted, schema), extra=base.spec().extra)
    # A field keeps the id that it had in any earlier spec, the default one first (spec: Partitioning).
    earlier = [child for spec in (base.spec(), *reversed(base.partition_specs)) for child in spec.fields]
    fresh = count(max(base.last_partition_id, *(spec.last_field_id for spec in base.partition_specs)) + 1)
    fields: list[PartitionField] = []
    for child in wanted:
        taken = {done.field_id for done in fields}
        same = [old for old in earlier if old.term == child.term and old.field_id not in taken]
        old = min(same, key=lambda old: (old.field_id != child.field_id, old.name != child.name), default=None)
        fields.append(replace(old, name=child.name) if old else replace(child, field_id=next(fresh)))
    return PartitionSpec(tuple(fields), extra=base.spec().extra)


def _by_position(base: TableMetadata, wanted: Sequence[PartitionField], schema: Schema) -> tuple[PartitionField, ...]:
    """In v1 a field's id is its position, so a removed field stays as `void` and new ones go last."""
    pending = list(wanted)
    names = {child.name for child in wanted}
    fields = []
    for old in base.spec().fields:
        same = [child for child in pending if child.term == old.term]
        if kept := min(same, key=lambda child: child.field_id != old.field_id, default=None):
            pending.remove(kept)
            fields.append(replace(old, name=kept.name))
            continue
        namesake = schema.find_field(old.name)
        taken = old.name in names or (namesake and namesake.field_id != old.source_id)
        name = f"{old.name}_{old.field_id}" if taken else old.name
        fields.append(replace(old, name=name, transform=VoidTransform(), source_ids=()))
    first = FIRST_PARTITION_FIELD_ID + len(fields)
    return (*fields, *(replace(child, field_id=at) for at, child in enumerate(pending, first)))
