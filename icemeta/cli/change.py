"""Commands that commit a snapshot."""

from __future__ import annotations

import os
from collections.abc import Sequence
from typing import TYPE_CHECKING

import click

from icemeta.cli import units
from icemeta.cli.options import Target, branch_option, dry_run_option, json_option, table_argument
from icemeta.cli.output import print_outcome, progress_bar
from icemeta.cli.units import counted
from icemeta.runtime import SYSTEM, Progress

if TYPE_CHECKING:
    from icemeta.api import Table
    from icemeta.commit import CommitResult, RewriteResult


@click.command()
@table_argument
@click.argument("paths", metavar="FILE...", nargs=-1, required=True)
@click.option("--create", is_flag=True, help="If the table is absent, create it with the first file's schema.")
@click.option("--partition-by", metavar="FIELD", multiple=True, help="For a created table: region, day(ts), ...")
@click.option("--skip-existing", is_flag=True, help="Pass over files that the table has, instead of refusing.")
@branch_option
@json_option
def add_files(
    target: Target,
    paths: tuple[str, ...],
    create: bool,
    partition_by: tuple[str, ...],
    skip_existing: bool,
    branch: str,
    as_json: bool,
) -> None:
    """Register Parquet files where they lie, all in one commit or none. Nothing is copied."""
    if partition_by and not create:
        raise click.UsageError("--partition-by needs --create: an existing table has its own partitioning.")
    if folder := next(filter(os.path.isdir, paths), None):
        raise click.UsageError(f"{folder} is a folder. Name its files, as in {os.path.join(folder, '*.parquet')}.")
    with progress_bar() as progress:
        table = (target.find() or _create_for(target, paths, partition_by, progress)) if create else target.open()
        result = table.add_files(paths, skip_existing=skip_existing, branch=branch, progress=progress)
    _print_change(result, "Added", "added", "The table has these files already.", as_json)


def _create_for(target: Target, paths: Sequence[str], partition_by: Sequence[str], progress: Progress | None) -> Table:
    from icemeta.data.footers import data_files_from_parquet, schema_of_parquet
    from icemeta.spec import PartitionSpec, SortOrder, new_table_metadata
    from icemeta.storage import absolute_location, open_storage

    storage, locations = open_storage(target.connection.properties), list(map(absolute_location, paths))
    schema = schema_of_parquet(storage, locations[0])
    # Try the files first. A refused one would leave behind an empty table whose layout the next try must live with.
    spec = PartitionSpec.of(schema, *partition_by)
    trial = new_table_metadata(schema, spec, SortOrder(), target.name, {}, table_uuid=str(SYSTEM.uuid()), now_ms=0)
    data_files_from_parquet(trial, storage, locations, progress=progress)
    return target.create(schema, partition_by=list(partition_by))


@click.command()
@table_argument
@click.option("--where", metavar="FILTER", required=True, help="A SQL filter that each dropped file matches entirely.")
@branch_option
@json_option
def delete(target: Target, where: str, branch: str, as_json: bool) -> None:
    """Drop the files whose rows all match. If a file matches only in part, it is named and nothing changes.

    The files stay in storage until their snapshots are expired.
    """
    with progress_bar() as progress:
        result = target.open().delete(where, branch=branch, progress=progress)
    _print_change(result, "Dropped", "deleted", "No file matches.", as_json)


def _print_change(result: CommitResult, verb: str, key: str, otherwise: str, as_json: bool) -> None:
    files, records = (int(result.summary.get(f"{key}-{what}", 0)) for what in ("data-files", "records"))
    text = f"{verb} {counted(files, 'file')} with {counted(records, 'record')} in snapshot {result.snapshot_id}."
    print_outcome(as_json, text if result.committed else f"{otherwise} Nothing was committed.", result)


@click.command()
@table_argument
@click.option("--target-size", type=units.size, metavar="BYTES", help="Such as 8MB. By default the table's setting.")
@click.option("--cluster", is_flag=True, help="Regroup entries by partition, so that a filter opens few manifests.")
@click.option("--spec", "spec_id", type=int, metavar="ID", help="Rewrite only the manifests of this partition spec.")
@click.option("--delete-manifests", is_flag=True, help="Rewrite the manifests of delete files too.")
@branch_option
@dry_run_option
@json_option
def rewrite_manifests(
    target: Target,
    target_size: int | None,
    cluster: bool,
    spec_id: int | None,
    delete_manifests: bool,
    branch: str,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Merge small manifests. The table's files and rows stay the same, and writers may go on meanwhile."""
    with progress_bar() as progress:
        result = target.open().rewrite_manifests(
            target_size,
            cluster=cluster,
            spec_id=spec_id,
            delete_manifests=delete_manifests,
            branch=branch,
            dry_run=dry_run,
            progress=progress,
        )
    print_outcome(as_json, describe_rewrite(result), result)


def describe_rewrite(result: RewriteResult) -> str:
    if not result.manifests_replaced:
        return "Nothing to rewrite."
    change = (
        f"{counted(result.manifests_replaced, 'manifest')} with {counted(result.entries_processed, 'entry')} "
        f"into {result.manifests_created:,}"
    )
    if result.dry_run:
        return f"Would rewrite {change}, and keep {result.manifests_kept:,}."
    return f"Rewrote {change} and kept {result.manifests_kept:,}, in {result.seconds:.2f} s."
