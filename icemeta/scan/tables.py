"""The metadata tables that need no manifest opened, in Arrow, with the column names that Java gives them."""

from collections.abc import Sequence
from typing import Any

import pyarrow as pa

from icemeta.expressions.ranges import has_order
from icemeta.manifests import ManifestContent, ManifestFile, PartitionSummary
from icemeta.spec import IcebergType, PartitionField, TableMetadata, from_bytes

TIME = pa.timestamp("ms", "UTC")
_LONG, _INT, _TEXT, _BOOL = pa.int64(), pa.int32(), pa.string(), pa.bool_()
_SUMMARY = pa.struct(
    {"name": _TEXT, "contains_null": _BOOL, "contains_nan": _BOOL, "lower_bound": _TEXT, "upper_bound": _TEXT}
)


def _table(types: dict[str, pa.DataType], rows: Sequence[Sequence[Any]]) -> pa.Table:
    return pa.table({name: pa.array([row[i] for row in rows], kind) for i, (name, kind) in enumerate(types.items())})


def snapshots(metadata: TableMetadata) -> pa.Table:
    types = {
        "committed_at": TIME,
        "snapshot_id": _LONG,
        "parent_id": _LONG,
        "sequence_number": _LONG,
        "operation": _TEXT,
        "manifest_list": _TEXT,
        "summary": pa.map_(_TEXT, _TEXT),
    }
    rows = [
        (
            one.timestamp_ms,
            one.snapshot_id,
            one.parent_snapshot_id,
            one.sequence_number,
            one.operation,
            one.manifest_list,
            [pair for pair in one.summary.items() if pair[0] != "operation"],
        )
        for one in metadata.snapshots
    ]
    return _table(types, rows)


def history(metadata: TableMetadata) -> pa.Table:
    current = metadata.current_snapshot()
    ancestors = {one.snapshot_id for one in metadata.ancestors(current.snapshot_id)} if current else set()
    parents = {one.snapshot_id: one.parent_snapshot_id for one in metadata.snapshots}
    types = {"made_current_at": TIME, "snapshot_id": _LONG, "parent_id": _LONG, "is_current_ancestor": _BOOL}
    rows = [
        (entry.timestamp_ms, entry.snapshot_id, parents.get(entry.snapshot_id), entry.snapshot_id in ancestors)
        for entry in metadata.snapshot_log
    ]
    return _table(types, rows)


def metadata_log(metadata: TableMetadata) -> pa.Table:
    rows = [(entry.timestamp_ms, entry.metadata_file) for entry in metadata.metadata_log]
    return _table({"timestamp": TIME, "file": _TEXT}, rows)


def refs(metadata: TableMetadata) -> pa.Table:
    types = {
        "name": _TEXT,
        "type": _TEXT,
        "snapshot_id": _LONG,
        "max_reference_age_in_ms": _LONG,
        "min_snapshots_to_keep": _LONG,
        "max_snapshot_age_in_ms": _LONG,
    }
    rows = [
        (
            name,
            ref.type.upper(),
            ref.snapshot_id,
            ref.max_ref_age_ms,
            ref.min_snapshots_to_keep,
            ref.max_snapshot_age_ms,
        )
        for name, ref in metadata.refs.items()
    ]
    return _table(types, rows)


def manifests(metadata: TableMetadata, listed: Sequence[ManifestFile]) -> pa.Table:
    types = {
        "content": _INT,
        "path": _TEXT,
        "length": _LONG,
        "partition_spec_id": _INT,
        "added_snapshot_id": _LONG,
        "sequence_number": _LONG,
        "min_sequence_number": _LONG,
        "first_row_id": _LONG,
        **{
            f"{status}_{kind}_count": _LONG
            for kind in ("data_files", "delete_files", "rows")
            for status in ("added", "existing", "deleted")
        },
        "partition_summaries": pa.list_(_SUMMARY),
    }
    fields = {
        spec.spec_id: [(field, _source_type(metadata, field)) for field in spec.fields]
        for spec in metadata.partition_specs
    }
    rows = []
    for one in listed:
        files, none = (one.added_files_count, one.existing_files_count, one.deleted_files_count), (0, 0, 0)
        summaries = zip(fields.get(one.partition_spec_id, ()), one.partitions or (), strict=False)
        rows.append(
            (
                *(int(one.content), one.manifest_path, one.manifest_length, one.partition_spec_id),
                *(one.added_snapshot_id, one.sequence_number, one.min_sequence_number, one.first_row_id),
                *(files + none if one.content == ManifestContent.DATA else none + files),
                *(one.added_rows_count, one.existing_rows_count, one.deleted_rows_count),
                [_readable_summary(field, source, summary) for (field, source), summary in summaries],
            )
        )
    return _table(types, rows)


def _source_type(metadata: TableMetadata, field: PartitionField) -> IcebergType | None:
    source = metadata.find_field(field.source_id)
    return source.type if source and has_order(source.type) else None


def _readable_summary(field: PartitionField, source: IcebergType | None, summary: PartitionSummary) -> tuple[Any, ...]:
    def readable(bound: bytes | None) -> str | None:
        if bound is None:
            return None
        try:
            if source is not None and field.transform.can_transform(source):
                return field.transform.to_human(source, from_bytes(field.transform.result_type(source), bound))
        except ValueError:  # a bound that is no value of its type is still worth seeing
            pass
        return f"0x{bound.hex()}"

    bounds = readable(summary.lower_bound), readable(summary.upper_bound)
    return field.name, summary.contains_null, summary.contains_nan, *bounds
