"""Commands that show a table's metadata. They load no Arrow, so that they start at once."""

from collections.abc import Iterable, Iterator
from typing import Any

import click

from icemeta.cli.options import Target, json_option, table_argument
from icemeta.cli.output import Column, print_facts, print_json, print_rows, say
from icemeta.cli.units import show_count, show_duration, show_size, show_time
from icemeta.spec import NestedField, Schema, Snapshot, TableMetadata, children

_CHANGES = {"added_data_files": "added-data-files", "deleted_data_files": "deleted-data-files"}
_TOTALS = {"data_files": "total-data-files", "delete_files": "total-delete-files", "records": "total-records"}


@click.command()
@table_argument
@json_option
def describe(target: Target, as_json: bool) -> None:
    """Show a table's schema, partitioning, properties and totals."""
    table = target.open()
    metadata, snapshot = table.metadata, table.metadata.current_snapshot()
    totals = {
        name: snapshot.summary_count(key) if snapshot else 0
        for name, key in (_TOTALS | {"bytes": "total-files-size"}).items()
    }
    if as_json:
        print_json(
            {
                "table": target.name,
                "format_version": metadata.format_version,
                "table_uuid": metadata.table_uuid,
                "location": metadata.location,
                "metadata_location": table.metadata_location,
                "last_updated_ms": metadata.last_updated_ms,
                "current_snapshot_id": metadata.current_snapshot_id,
                "snapshots": len(metadata.snapshots),
                **totals,
                "schema": metadata.schema().to_json(),
                "partition_spec": metadata.spec().to_json(),
                "sort_order": metadata.sort_order().to_json(),
                "properties": metadata.properties,
            }
        )
        return
    size = totals.pop("bytes")
    print_facts(
        {
            "Table": target.name,
            "Format version": metadata.format_version,
            "UUID": metadata.table_uuid,
            "Location": metadata.location,
            "Metadata": table.metadata_location,
            "Updated": show_time(metadata.last_updated_ms),
            "Partitioned by": [_term(metadata, each) for each in metadata.spec().fields if not each.is_void],
            "Sorted by": [f"{_term(metadata, f)} {f.direction} {f.null_order}" for f in metadata.sort_order().fields],
            "Snapshots": show_count(len(metadata.snapshots)),
            "Current snapshot": metadata.current_snapshot_id,
            **{name.replace("_", " ").capitalize(): n and show_count(n) for name, n in totals.items()},
            "Size": None if size is None else show_size(size),
        }
    )
    say()
    columns = [Column("id", "id", right=True), Column("name", "column"), Column("type", "type")]
    columns += [Column("required", "required"), Column("doc", "doc")]
    print_rows(_columns(metadata.schema(), metadata.schema().fields), columns)
    if metadata.properties:
        say()
        print_properties(metadata)


def print_properties(metadata: TableMetadata) -> None:
    rows = ({"key": key, "value": value} for key, value in sorted(metadata.properties.items()))
    print_rows(rows, [Column("key", "property"), Column("value", "value")])


def _term(metadata: TableMetadata, field: Any) -> str:
    """A partition or sort field as `--partition-by` takes it."""
    column = metadata.schema().column_name(field.source_id) or f"<dropped column {field.source_id}>"
    name, _, width = str(field.transform).rstrip("]").partition("[")
    return column if name == "identity" else f"{name}({width}, {column})" if width else f"{name}({column})"


def _columns(schema: Schema, fields: Iterable[NestedField], depth: int = 0) -> Iterator[dict[str, Any]]:
    for field in fields:
        inner = children(field.type)
        kind = str(field.type).partition("<")[0] + (", identifier" * (field.field_id in schema.identifier_field_ids))
        name = "  " * depth + field.name
        yield {"id": field.field_id, "name": name, "type": kind, "required": field.required, "doc": field.doc}
        yield from _columns(schema, inner, depth + 1)


@click.command()
@table_argument
@json_option
def snapshots(target: Target, as_json: bool) -> None:
    """List a table's snapshots, oldest first."""
    metadata = target.open().metadata
    heads: dict[int, list[str]] = {}
    for name, ref in metadata.refs.items():
        heads.setdefault(ref.snapshot_id, []).append(name)

    def row(snapshot: Snapshot) -> dict[str, Any]:
        return {
            "snapshot_id": snapshot.snapshot_id,
            "parent_snapshot_id": snapshot.parent_snapshot_id,
            "sequence_number": snapshot.sequence_number,
            "timestamp_ms": snapshot.timestamp_ms,
            "operation": snapshot.operation,
            "refs": heads.get(snapshot.snapshot_id, []),
            **{name: snapshot.summary_count(key) for name, key in (_CHANGES | _TOTALS).items()},
            "manifest_list": snapshot.manifest_list,
            "summary": snapshot.summary,
        }

    columns = [
        Column("snapshot_id", "snapshot"),
        Column("sequence_number", "sequence", right=True),
        Column("timestamp_ms", "committed", show_time),
        Column("operation", "operation"),
        Column("added_data_files", "added", show_count, right=True),
        Column("deleted_data_files", "removed", show_count, right=True),
        Column("data_files", "files", show_count, right=True),
        Column("records", "records", show_count, right=True),
        Column("refs", "refs"),
    ]
    # Writers' clocks can disagree, and not every catalog keeps the snapshots in order.
    ordered = sorted(metadata.snapshots, key=lambda snapshot: (snapshot.sequence_number, snapshot.timestamp_ms))
    print_rows(map(row, ordered), columns, as_json=as_json)


@click.command()
@table_argument
@json_option
def refs(target: Target, as_json: bool) -> None:
    """List a table's branches and tags with their retention."""
    settings = ("type", "snapshot_id", "min_snapshots_to_keep", "max_snapshot_age_ms", "max_ref_age_ms")
    rows = [
        {"name": name, **{setting: getattr(ref, setting) for setting in settings}}
        for name, ref in sorted(target.open().metadata.refs.items())
    ]
    columns = [
        Column("name", "name"),
        Column("type", "type"),
        Column("snapshot_id", "snapshot"),
        Column("min_snapshots_to_keep", "min snapshots", right=True),
        Column("max_snapshot_age_ms", "max snapshot age", show_duration, right=True),
        Column("max_ref_age_ms", "max age", show_duration, right=True),
    ]
    print_rows(rows, columns, as_json=as_json)
