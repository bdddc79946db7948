"""Commands on branches and tags."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import click

from icemeta.cli import units
from icemeta.cli.options import Target, branch_option, json_option, table_argument
from icemeta.cli.output import print_outcome

if TYPE_CHECKING:
    from icemeta.api import Table

name_argument = click.argument("name")
at_option = click.option("--at", metavar="SNAPSHOT", help="A snapshot id, branch or tag. By default main.")
to_option = click.option("--to", metavar="SNAPSHOT", required=True, help="A snapshot id, branch or tag.")
replace_option = click.option("--replace", is_flag=True, help="Replace one of that name.")
max_age_option = click.option(
    "--max-age", "max_ref_age_ms", type=units.duration, metavar="DURATION", help="Expiry removes it at this age."
)


def _snapshot(table: Table, text: str) -> int | str:
    """A name comes first, since a tag may be called 2025."""
    is_id = text not in table.metadata.refs and text.removeprefix("-").isdecimal() and len(text) <= 20
    return int(text) if is_id else text


def _print_ref(table: Table, name: str, as_json: bool) -> None:
    ref = table.metadata.refs[name]
    facts = {"name": name, "type": ref.type, "snapshot_id": ref.snapshot_id}
    print_outcome(as_json, f"The {ref.type} {name} is at snapshot {ref.snapshot_id}.", facts)


def _remove(target: Target, kind: str, name: str, as_json: bool) -> None:
    table = target.open()
    before = table.metadata.refs
    (table.remove_tag if kind == "tag" else table.remove_branch)(name)
    was = before[name].snapshot_id if name in before else None
    facts = {"name": name, "type": kind, "snapshot_id": was}
    print_outcome(as_json, f"Removed the {kind} {name}, which was at snapshot {was}.", facts)


@click.group()
def branch() -> None:
    """Create, move, fast-forward or remove a branch."""


@branch.command("create")
@table_argument
@name_argument
@at_option
@click.option("--min-snapshots", "min_snapshots_to_keep", type=click.IntRange(1), help="Expiry keeps this many.")
@click.option(
    "--max-snapshot-age",
    "max_snapshot_age_ms",
    type=units.duration,
    metavar="DURATION",
    help="Expiry keeps its snapshots this long.",
)
@max_age_option
@replace_option
@json_option
def create_branch(target: Target, name: str, at: str | None, as_json: bool, **settings: Any) -> None:
    """Start a branch."""
    table = target.open()
    table.create_branch(name, None if at is None else _snapshot(table, at), **settings)
    _print_ref(table, name, as_json)


@branch.command("move")
@table_argument
@name_argument
@to_option
@json_option
def move_branch(target: Target, name: str, to: str, as_json: bool) -> None:
    """Point a branch at any snapshot."""
    table = target.open()
    table.move_branch(name, _snapshot(table, to))
    _print_ref(table, name, as_json)


@branch.command("fast-forward")
@table_argument
@name_argument
@to_option
@json_option
def fast_forward(target: Target, name: str, to: str, as_json: bool) -> None:
    """Move a branch to a descendant of its head, so that no commit is lost."""
    table = target.open()
    table.fast_forward(name, _snapshot(table, to))
    _print_ref(table, name, as_json)


@branch.command("remove")
@table_argument
@name_argument
@json_option
def remove_branch(target: Target, name: str, as_json: bool) -> None:
    """Remove a branch. Its snapshots stay until they are expired."""
    _remove(target, "branch", name, as_json)


@click.group()
def tag() -> None:
    """Create or remove a tag."""


@tag.command("create")
@table_argument
@name_argument
@at_option
@max_age_option
@replace_option
@json_option
def create_tag(target: Target, name: str, at: str | None, as_json: bool, **settings: Any) -> None:
    """Name a snapshot, and keep it from expiry."""
    table = target.open()
    table.create_tag(name, None if at is None else _snapshot(table, at), **settings)
    _print_ref(table, name, as_json)


@tag.command("remove")
@table_argument
@name_argument
@json_option
def remove_tag(target: Target, name: str, as_json: bool) -> None:
    """Remove a tag. Its snapshot stays until it is expired."""
    _remove(target, "tag", name, as_json)


@click.command()
@table_argument
@click.option("--to", metavar="SNAPSHOT", help="An earlier snapshot of the branch, by id or tag.")
@click.option("--as-of", type=units.time, metavar="TIME", help="Its newest snapshot from this time or before.")
@branch_option
@json_option
def rollback(target: Target, to: str | None, as_of: int | None, branch: str, as_json: bool) -> None:
    """Take a branch back to an earlier snapshot. The later ones stay until they are expired."""
    if (to is None) == (as_of is None):
        raise click.UsageError("Give either --to or --as-of.")
    table = target.open()
    table.rollback(None if to is None else _snapshot(table, to), as_of=as_of, branch=branch)
    _print_ref(table, branch, as_json)


@click.command()
@table_argument
@click.option("--snapshot", "snapshot_id", type=int, metavar="ID", help="The snapshot to publish.")
@click.option("--wap-id", metavar="ID", help="Publish the snapshot that was staged with this id.")
@branch_option
@json_option
def cherry_pick(target: Target, snapshot_id: int | None, wap_id: str | None, branch: str, as_json: bool) -> None:
    """Publish a staged snapshot, or one of another branch, at most once."""
    if (snapshot_id is None) == (wap_id is None):
        raise click.UsageError("Give either --snapshot or --wap-id.")
    table = target.open()
    if snapshot_id is not None:
        table.cherry_pick(snapshot_id, branch=branch)
    elif wap_id is not None:
        table.publish(wap_id, branch=branch)
    _print_ref(table, branch, as_json)
