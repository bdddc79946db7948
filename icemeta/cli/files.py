"""Commands that read a table's manifests."""

from collections.abc import Callable, Iterator, Sequence
from functools import cache, partial
from typing import Any

import click

from icemeta.cli.options import Target, json_option, snapshot_options, table_argument
from icemeta.cli.output import Column, print_json, print_rows, progress_bar, say
from icemeta.cli.units import counted, show_count, show_size, show_time
from icemeta.scan.tasks import FileScanTask
from icemeta.spec import TableMetadata, UnknownType, value_to_json


@click.command()
@table_argument
@click.option("--where", metavar="FILTER", help="List only the files that may hold a row matching this SQL filter.")
@snapshot_options
@click.option("--explain", is_flag=True, help="Show how many manifests and files each step skipped instead.")
@json_option
def files(target: Target, where: str | None, at: dict[str, Any], explain: bool, as_json: bool) -> None:
    """List the live data files, and the delete files that apply to each."""
    table = target.open()
    if explain:
        with progress_bar() as progress:
            report = table.scan(where=where, progress=progress, **at).explain()
        if as_json:
            print_json(report.to_json())
        else:
            for line in str(report).split("\n"):
                say(line)
        return
    partition = _partition_printer(table.metadata, as_json)
    count = records = size = 0

    def row(task: FileScanTask) -> dict[str, Any]:
        nonlocal count, records, size
        file = task.file
        count, records, size = count + 1, records + file.record_count, size + file.file_size_in_bytes
        return {
            "file_path": file.file_path,
            "file_format": file.file_format,
            "sequence_number": task.sequence_number,
            "file_sequence_number": task.file_sequence_number,
            "record_count": file.record_count,
            "file_size_in_bytes": file.file_size_in_bytes,
            "spec_id": file.spec_id,
            "partition": partition(file.spec_id or 0, file.partition),
            "first_row_id": file.first_row_id,
            "deletes": [delete.file_path for delete in task.deletes],
        }

    columns = [
        Column("record_count", "records", show_count, right=True),
        Column("file_size_in_bytes", "size", show_size, right=True),
        Column("sequence_number", "sequence", right=True),
        Column("deletes", "deletes", lambda paths: str(len(paths)), right=True),
        Column("partition", "partition"),
        Column("file_path", "path"),
    ]
    print_rows(map(row, table.scan(where=where, **at).iter_files()), columns, as_json=as_json)
    if not as_json:
        say(f"{counted(count, 'file')}, {counted(records, 'record')}, {show_size(size)}")


@click.command()
@table_argument
@snapshot_options
@json_option
def partitions(target: Target, at: dict[str, Any], as_json: bool) -> None:
    """List the partitions with their files, records and bytes. Record counts ignore row-level deletes."""
    import pyarrow as pa

    from icemeta.scan.file_tables import FileColumns
    from icemeta.spec.arrow import to_internal_list

    table = target.open()
    metadata, found = table.metadata, table.inspect.partitions(**at)
    # The Arrow table has the fields of all specs side by side. A row is shown with those of its own spec.
    fields = FileColumns(metadata, metadata.schema(), stats=False).partition_fields
    by_id = {
        field.field_id: to_internal_list(field.type, found["partition"].combine_chunks().field(place))
        for place, field in enumerate(fields.values())
    }
    times = found["last_updated_at"].cast(pa.int64())
    totals = found.drop_columns(["last_updated_at", *(["partition"] if fields else [])])
    partition = _partition_printer(metadata, as_json)

    def rows() -> Iterator[dict[str, Any]]:
        for place, row in enumerate(totals.append_column("last_updated_ms", times).to_pylist()):
            own = metadata.spec_by_id(row["spec_id"]).fields
            key = tuple(by_id[field.field_id][place] if field.field_id in by_id else None for field in own)
            deletes = row["position_delete_file_count"] + row["equality_delete_file_count"]
            yield {"partition": partition(row["spec_id"], key), **row, "delete_file_count": deletes}

    columns = [
        Column("partition", "partition"),
        Column("spec_id", "spec", right=True),
        Column("file_count", "files", show_count, right=True),
        Column("record_count", "records", show_count, right=True),
        Column("total_data_file_size_in_bytes", "size", show_size, right=True),
        Column("delete_file_count", "delete files", show_count, right=True),
        Column("last_updated_ms", "updated", show_time),
    ]
    print_rows(rows(), columns, as_json=as_json)


@click.command()
@table_argument
@snapshot_options
@json_option
def manifests(target: Target, at: dict[str, Any], as_json: bool) -> None:
    """List a snapshot's manifests, with how many entries of each status and which partitions they hold."""
    rows = target.open().inspect.manifests(**at).to_pylist()
    statuses = ("added", "existing", "deleted")
    for row in rows:
        row["content"] = "deletes" if row["content"] else "data"
        for status in statuses:
            data, deletes = row.pop(f"{status}_data_files_count"), row.pop(f"{status}_delete_files_count")
            row[f"{status}_files_count"] = data if row["content"] == "data" else deletes

    def show_range(summary: dict[str, Any]) -> str:
        low, high = summary["lower_bound"], summary["upper_bound"]
        values = [] if low is None else [low if low == high else f"{low}..{high}"]
        values += [word for word in ("null", "NaN") if summary[f"contains_{word.lower()}"]]
        return f"{summary['name']}={'|'.join(values)}"

    columns = [
        Column("content", "content"),
        Column("partition_spec_id", "spec", right=True),
        Column("sequence_number", "sequence", right=True),
        *(Column(f"{status}_files_count", status, show_count, right=True) for status in statuses),
        Column("length", "size", show_size, right=True),
        Column("partition_summaries", "partitions", lambda summaries: ", ".join(map(show_range, summaries)) or "-"),
        Column("path", "path"),
    ]
    print_rows(rows, columns, as_json=as_json)


def _partition_printer(metadata: TableMetadata, as_json: bool) -> Callable[[int, Sequence[Any]], dict[str, Any]]:
    """Names a partition's values, in the spec's JSON form or as they stand in paths."""

    @cache
    def converters(spec_id: int) -> dict[str, Callable[[Any], Any]]:
        if as_json:
            return {field.name: partial(value_to_json, field.type) for field in metadata.partition_type(spec_id).fields}
        sources = ((field, metadata.find_field(field.source_id)) for field in metadata.spec_by_id(spec_id).fields)
        return {
            field.name: partial(field.transform.to_human, source.type if source else UnknownType())
            for field, source in sources
        }

    def named(spec_id: int, values: Sequence[Any]) -> dict[str, Any]:
        pairs = zip(converters(spec_id).items(), values, strict=True)
        return {name: None if value is None else convert(value) for (name, convert), value in pairs}

    return named
