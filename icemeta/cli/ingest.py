"""`icemeta ingest-history`."""

from dataclasses import asdict

import click

from icemeta.cli.options import Target, json_option, table_argument
from icemeta.cli.output import print_json, say
from icemeta.cli.units import counted
from icemeta.errors import InvalidArgument


@click.command()
@table_argument
@click.argument("files", metavar="FILE...", nargs=-1)
@click.option("--entity", required=True, metavar="COL", help="The column that names the entity.")
@click.option("--version", required=True, metavar="COL", help="The column that names its version.")
@click.option("--payload", multiple=True, metavar="COL", help="A column to compare. Repeat it, or use commas.")
@click.option("--hash", "hash_", metavar="COL", help="A column with a hash of the payload, to compare instead.")
@click.option("--create", is_flag=True, help="Make the namespace and the table if absent.")
@click.option("--add-columns", is_flag=True, help="Add columns that the table lacks, as optional.")
@click.option("--adopt", is_flag=True, help="First validate a table that has rows but no policy, and bind it.")
@click.option("--replace-policy", is_flag=True, help="As --adopt, for a table that is bound to another policy.")
@click.option("--format", "format_", type=click.Choice(["parquet", "csv", "jsonl"]), help="Default: by file name.")
@click.option("--encoding", default="utf-8", show_default=True, metavar="NAME", help="Of CSV and JSON Lines.")
@click.option("--delimiter", metavar="CHAR", help="Of CSV. Default: comma, semicolon, tab or bar, by the header.")
@click.option("--decimal-mark", type=click.Choice([".", ","]), help="Of numbers in CSV. Default: the point.")
@json_option
def ingest_history(
    target: Target,
    files: tuple[str, ...],
    entity: str,
    version: str,
    payload: tuple[str, ...],
    hash_: str | None,
    create: bool,
    add_columns: bool,
    adopt: bool,
    replace_policy: bool,
    format_: str | None,
    encoding: str,
    delimiter: str | None,
    decimal_mark: str | None,
    as_json: bool,
) -> None:
    """Append versions of entities, skipping those already stored.

    The files, in Parquet, CSV or JSON Lines, form one batch. If any version comes with two payloads, nothing is stored.
    Running the same command again is always safe.
    """
    from icemeta.data.sources import UnknownColumn
    from icemeta.ingest import history
    from icemeta.ingest.inputs import InputSettings, read_inputs
    from icemeta.storage import open_storage

    if not files and not (adopt or replace_policy):
        raise InvalidArgument("name at least one FILE to ingest")
    table = target.find() if create and files else target.open()
    schema = table.schema() if table else None
    known = {field.name for field in schema.fields} if schema else set()
    columns = [name for given in payload for name in ([given] if given in known else given.split(","))]
    policy = history.HistoryPolicy(
        entity, version, [name if name in known else name.strip() for name in columns], hash_
    )
    settings = InputSettings(
        needed=policy.columns,
        verbatim=policy.keys,
        format=format_,
        encoding=encoding,
        delimiter="\t" if delimiter == "\\t" else delimiter,
        decimal_mark=decimal_mark,
    )
    # Not the table's storage, whose credentials may reach only the table's own files.
    storage = open_storage(target.connection.properties)
    batch = read_inputs(storage, files, schema, settings)
    if table is None:
        if not any(rows.num_rows for rows in batch.values()):
            raise InvalidArgument(f"{', '.join(files)}: there are no rows to make the table {target.name} from")
        table = target.create(history.history_schema(batch, policy))
        if not as_json:
            say(f"Created {target.name}: {', '.join(f'{field.name} {field.type}' for field in table.schema().fields)}")
    if adopt or replace_policy:
        history.adopt_history(table, policy, replace=replace_policy)
    try:
        result = history.ingest_history(table, batch, policy, add_columns=add_columns)
    except UnknownColumn as error:
        raise InvalidArgument(f"{error} --add-columns adds it.") from error
    except history.PayloadConflict as conflict:
        if as_json and conflict.result:
            print_json(asdict(conflict.result))
        raise
    except history.IngestUnknown as unknown:
        if as_json:
            print_json({"outcome": "unknown", "reconciliation": unknown.reconciliation})
        raise
    if as_json:
        print_json(asdict(result))
    elif not files:
        say(f"{target.name} is bound to the policy: {policy}.")
    else:
        outcome = "Nothing to commit." if result.snapshot_id is None else f"Snapshot {result.snapshot_id}."
        say(f"Inserted {counted(result.inserted, 'row')}, skipped {result.skipped:,}. {outcome}")
