"""Rules about the table metadata alone. What makes a table unusable is refused earlier, when it is parsed."""

from collections.abc import Iterator
from uuid import UUID

from icemeta.check.findings import Finding, Rule
from icemeta.errors import InvalidArgument
from icemeta.spec import PartitionField, SortField, TableMetadata, UnknownTransform, VoidTransform
from icemeta.spec.rules import check_schema

_OPERATIONS = ("append", "replace", "overwrite", "delete")


def check_metadata(table: TableMetadata) -> Iterator[Finding]:
    for check in (_ids, _sources, _snapshots, _ancestry, _logs):
        yield from check(table)


def _ids(table: TableMetadata) -> Iterator[Finding]:
    if table.table_uuid is not None:
        try:
            UUID(table.table_uuid)
        except ValueError:
            yield Rule.TABLE_UUID.broken(f"table-uuid is {table.table_uuid!r}", table_uuid=table.table_uuid)
    schema = max(table.schemas, key=lambda schema: schema.highest_field_id)
    if schema.highest_field_id > table.last_column_id:
        yield Rule.LAST_COLUMN_ID.broken(
            f"Schema {schema.schema_id} has column id {schema.highest_field_id}, and last-column-id is "
            f"{table.last_column_id}: a new column would take over an old one's data",
            schema_id=schema.schema_id,
            field_id=schema.highest_field_id,
        )
    highest = max((field.field_id for spec in table.partition_specs for field in spec.fields), default=None)
    if highest is not None and highest > table.last_partition_id:
        yield Rule.LAST_PARTITION_ID.broken(
            f"A partition field has id {highest}, and last-partition-id is {table.last_partition_id}", field_id=highest
        )
    try:
        check_schema(table.schema(), table.format_version)
    except InvalidArgument as error:
        yield Rule.SCHEMA_VALID.broken(f"In the current schema, {error}", schema_id=table.current_schema_id)


def _sources(table: TableMetadata) -> Iterator[Finding]:
    fields: list[PartitionField | SortField] = [*table.spec().fields, *table.sort_order().fields]
    for field in fields:
        if isinstance(field.transform, VoidTransform | UnknownTransform):
            continue
        column = table.schema().by_id.get(field.source_id)
        if column is None or not field.transform.can_transform(column.type):
            user = "default spec" if isinstance(field, PartitionField) else "default sort order"
            problem = "is not in the current schema" if column is None else f"has type {column.type}"
            yield Rule.SOURCE_COLUMN.broken(
                f"The {user} applies {field.transform} to column {field.source_id}, which {problem}",
                source_id=field.source_id,
            )


def _snapshots(table: TableMetadata) -> Iterator[Finding]:
    schema_ids = {None, *(schema.schema_id for schema in table.schemas)}
    holders: dict[int, int] = {}
    for snapshot in table.snapshots:
        own, number = snapshot.snapshot_id, snapshot.sequence_number
        if snapshot.schema_id not in schema_ids:
            yield Rule.SNAPSHOT_SCHEMA.broken(
                f"Snapshot {own} has the unknown schema {snapshot.schema_id}", snapshot_id=own
            )
        if snapshot.operation not in _OPERATIONS and (snapshot.summary or number):
            yield Rule.SNAPSHOT_OPERATION.broken(
                f"Snapshot {own} has the operation {snapshot.operation!r}", snapshot_id=own
            )
        parent = table.snapshot_by_id(snapshot.parent_snapshot_id)
        # Snapshots from format version 1 all have the number 0.
        if parent is not None and number <= parent.sequence_number > 0:
            yield Rule.SEQUENCE_ORDER.broken(
                f"Snapshot {own} has sequence number {number}, and its parent {parent.sequence_number}",
                snapshot_id=own,
                parent_snapshot_id=parent.snapshot_id,
            )
        elif number and holders.setdefault(number, own) != own:
            yield Rule.SEQUENCE_UNIQUE.broken(
                f"Snapshots {holders[number]} and {own} both have sequence number {number}",
                snapshot_ids=[holders[number], own],
            )
        if snapshot.first_row_id is not None and table.next_row_id is not None:
            end = snapshot.first_row_id + (snapshot.added_rows or 0)
            if end > table.next_row_id:
                yield Rule.NEXT_ROW_ID.broken(
                    f"Snapshot {own} hands out row ids below {end}, and next-row-id is {table.next_row_id}",
                    snapshot_id=own,
                )


def _ancestry(table: TableMetadata) -> Iterator[Finding]:
    parents = {snapshot.snapshot_id: snapshot.parent_snapshot_id for snapshot in table.snapshots}
    reached_from: dict[int, int] = {}
    for start in parents:
        at: int | None = start
        while at in parents and at not in reached_from:
            reached_from[at] = start
            at = parents[at]
            if at is not None and reached_from.get(at) == start:
                yield Rule.ANCESTRY.broken(f"Snapshot {at} is its own ancestor", snapshot_id=at)


def _logs(table: TableMetadata) -> Iterator[Finding]:
    logged = [entry.snapshot_id for entry in table.snapshot_log]
    if gone := [snapshot_id for snapshot_id in logged if table.snapshot_by_id(snapshot_id) is None]:
        yield Rule.SNAPSHOT_LOG.broken(f"The log names {gone[0]}, which is not in the table", snapshot_id=gone[0])
    elif logged and table.current_snapshot_id not in (None, logged[-1]):
        yield Rule.SNAPSHOT_LOG.broken(
            f"The log ends with {logged[-1]}, and the current snapshot is {table.current_snapshot_id}",
            snapshot_id=logged[-1],
        )
    for owner in [file.snapshot_id for file in table.statistics] + [f.snapshot_id for f in table.partition_statistics]:
        if table.snapshot_by_id(owner) is None:
            yield Rule.STATISTICS_SNAPSHOT.broken(f"There are statistics for {owner}, which is gone", snapshot_id=owner)
