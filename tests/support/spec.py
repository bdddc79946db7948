"""Small tables in memory, for tests of the format."""

import json
from pathlib import Path

from icemeta import spec as ice

FIXTURES = Path(__file__).resolve().parents[2] / "spec_fixtures"
NOW = 1_700_000_100_000
UUID = "f79c3e09-677c-4bbd-a479-3f349cb785e7"


def fixture(name):
    return json.loads((FIXTURES / f"{name}.json").read_bytes())


def column(field_id, name, kind, required=False, **more):
    return ice.NestedField(field_id, name, ice.parse_type(kind) if isinstance(kind, str) else kind, required, **more)


def struct(*fields):
    return ice.StructType(fields)


SCHEMA = ice.Schema(
    (
        column(1, "id", "int", True),
        column(2, "ts", "timestamptz"),
        column(3, "day", "date"),
        column(4, "point", struct(column(7, "x", "float", True), column(8, "y", "decimal(9,2)"))),
        column(5, "items", ice.ListType(9, struct(column(10, "n", "int")), True)),
        column(6, "index", ice.MapType(11, struct(column(13, "k", "int")), 12, struct(column(14, "v", "int")))),
    )
)


def new_table(*partition_by, version=2, schema=SCHEMA, sort_by=(), properties=None):
    return ice.new_table_metadata(
        schema,
        ice.PartitionSpec.of(schema, *partition_by),
        ice.SortOrder.of(schema, *sort_by),
        "s3://bucket/t",
        {"format-version": str(version), **(properties or {})},
        table_uuid=UUID,
        now_ms=NOW,
    )


def commit(table, *updates, now_ms=NOW, **more):
    return ice.apply(table, ice.requirements_for(table, updates), updates, now_ms=now_ms, **more)


def next_snapshot(table, snapshot_id, **changes):
    v3 = table.format_version >= 3
    usual = {
        "timestamp_ms": NOW + snapshot_id,
        "manifest_list": f"s3://bucket/t/snap-{snapshot_id}.avro",
        "parent_snapshot_id": table.current_snapshot_id,
        "sequence_number": table.last_sequence_number + 1 if table.format_version > 1 else 0,
        "summary": {"operation": "append"},
        "schema_id": table.current_schema_id,
        "first_row_id": table.next_row_id,
        "added_rows": 10 if v3 else None,
    }
    return ice.Snapshot(snapshot_id, **usual | changes)


def move(snapshot_id, name="main", kind="branch"):
    return ice.SetSnapshotRef(name, ice.SnapshotRef(snapshot_id, kind))


def with_snapshots(table, *ids):
    for snapshot_id in ids:
        table = commit(table, ice.AddSnapshot(next_snapshot(table, snapshot_id)), move(snapshot_id))
    return table
