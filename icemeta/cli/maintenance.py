"""`expire`, `remove-orphans` and `copy`."""

from datetime import timedelta

import click

from icemeta.cli import units
from icemeta.cli.options import Target, dry_run_option, json_option, key_values, table_argument
from icemeta.cli.output import print_json, print_outcome, progress_bar, say, warn
from icemeta.cli.units import counted

_DAY_MS = 86_400_000
_DONE = ("Expired", "Removed", "Deleted")


def _age(milliseconds: int) -> timedelta:
    return timedelta(milliseconds=min(milliseconds, timedelta.max.days * _DAY_MS))


@click.command()
@table_argument
@click.option(
    "--older-than",
    type=units.duration,
    metavar="AGE",
    help="Expire snapshots older than this, such as 12h.  [default: the table's setting, or 5d]",
)
@click.option(
    "--retain-last", type=click.IntRange(min=1), metavar="N", help="Keep at least N snapshots of each branch."
)
@click.option("--snapshot", "snapshot_ids", type=int, multiple=True, metavar="ID", help="Expire this one, at any age.")
@click.option("--keep-files", is_flag=True, help="Remove the snapshots, and delete no file.")
@click.option("--delete-external", is_flag=True, help="Also delete unused files outside the table's own locations.")
@dry_run_option
@json_option
def expire(
    target: Target,
    older_than: int | None,
    retain_last: int | None,
    snapshot_ids: tuple[int, ...],
    keep_files: bool,
    delete_external: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Remove old snapshots, and the files that only they need."""
    table = target.open()
    with progress_bar() as progress:
        result = table.expire_snapshots(
            older_than=None if older_than is None else _age(older_than),
            retain_last=retain_last,
            snapshot_ids=snapshot_ids,
            delete_files=not keep_files,
            delete_external=delete_external,
            dry_run=dry_run,
            progress=progress,
        )
    if as_json:
        print_json(result)
        return
    if not (result.snapshot_ids or result.refs or result.deleted_files):
        say("Nothing to expire: every snapshot is recent enough, or is kept by a branch or tag.")
        return
    for location in result.deleted_files if dry_run else ():
        say(location)
    expired, removed, deleted = ("Would expire", "Would remove", "Would delete") if dry_run else _DONE
    say(f"{expired} {counted(len(result.snapshot_ids), 'snapshot')}.")
    if result.refs:
        say(f"{removed} {counted(len(result.refs), 'ref')}: {', '.join(result.refs)}.")
    kinds = {
        "data file": result.data_files,
        "delete file": result.delete_files,
        "manifest": result.manifests,
        "manifest list": result.manifest_lists,
        "statistics file": result.statistics_files,
    }
    say(f"{deleted} {', '.join(counted(len(files), kind) for kind, files in kinds.items() if files) or 'no files'}.")
    if kept := result.external_files_kept:
        left = "Would leave" if dry_run else "Left"
        say(f"{left} {counted(len(kept), 'unused file')} outside the table's own locations, such as {kept[0]}.")


@click.command()
@table_argument
@click.option(
    "--older-than", type=units.duration, metavar="AGE", default="3d", show_default=True, help="Spare newer files."
)
@click.option("--equal-scheme", "schemes", multiple=True, metavar="A=B", help="Two schemes of one store: s3a=s3.")
@click.option("--equal-authority", "authorities", multiple=True, metavar="A=B", help="Two names of one bucket or host.")
@click.option(
    "--delete-unknown-versions",
    is_flag=True,
    help="No other catalog has this table, so metadata files that this one never knew are from failed commits.",
)
@dry_run_option
@json_option
def remove_orphans(
    target: Target,
    older_than: int,
    schemes: tuple[str, ...],
    authorities: tuple[str, ...],
    delete_unknown_versions: bool,
    dry_run: bool,
    as_json: bool,
) -> None:
    """Delete old files in the table's folder that nothing refers to."""
    table = target.open()
    if older_than < _DAY_MS and not dry_run:
        warn("With an age below one day, the files of a write that is still running can be taken for orphans.")
    with progress_bar() as progress:
        result = table.remove_orphans(
            older_than=_age(older_than),
            equal_schemes=key_values(schemes, "--equal-scheme"),
            equal_authorities=key_values(authorities, "--equal-authority"),
            delete_unknown_versions=delete_unknown_versions,
            dry_run=dry_run,
            progress=progress,
        )
    if as_json:
        print_json(result)
        return
    for location in result.deleted_files if dry_run else ():
        say(location)
    for folder in result.other_tables:
        say(f"Passed over {folder}, which holds another table.")
    if unknown := result.unknown_versions:
        say(
            f"Kept the files of {counted(len(unknown), 'version')} that the catalog does not know, such as "
            f"{unknown[0]}. If no other catalog has this table, pass --delete-unknown-versions."
        )
    say(
        f"{'Would delete' if dry_run else 'Deleted'} {counted(len(result.deleted_files), 'orphan')} "
        f"({units.show_size(result.deleted_bytes)}) among {counted(result.listed_files, 'file')}."
    )


@click.command()
@table_argument
@click.argument("folder")
@dry_run_option
@json_option
def copy(target: Target, folder: str, dry_run: bool, as_json: bool) -> None:
    """Make an independent table in FOLDER from a table's metadata, without its data."""
    table = target.open()
    with progress_bar() as progress:
        result = table.copy(folder, dry_run=dry_run, progress=progress)
    text = (
        f"{'Would copy' if dry_run else 'Copied'} {counted(result.snapshots, 'snapshot')} and "
        f"{counted(result.manifests, 'manifest')} ({units.show_size(result.manifest_bytes)}) to {result.location}."
    )
    print_outcome(as_json, text, result)
