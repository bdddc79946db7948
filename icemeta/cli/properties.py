"""Commands on a table's settings."""

import click

from icemeta.cli.inspect import print_properties
from icemeta.cli.options import Target, json_option, key_values, table_argument
from icemeta.cli.output import print_json, print_outcome
from icemeta.errors import InvalidArgument


@click.group()
def properties() -> None:
    """List, set or remove table properties."""


@properties.command("list")
@table_argument
@json_option
def list_properties(target: Target, as_json: bool) -> None:
    """List a table's properties."""
    metadata = target.open().metadata
    if as_json:
        print_json(metadata.properties)
    else:
        print_properties(metadata)


@properties.command("set")
@table_argument
@click.argument("settings", metavar="KEY=VALUE...", nargs=-1, required=True)
@json_option
def set_properties(target: Target, settings: tuple[str, ...], as_json: bool) -> None:
    """Set properties, all in one commit."""
    values = key_values(settings, "property")
    target.open().set_properties(values)
    print_outcome(as_json, f"Set {', '.join(values)}.", {"set": list(values)})


@properties.command("remove")
@table_argument
@click.argument("keys", metavar="KEY...", nargs=-1, required=True)
@json_option
def remove_properties(target: Target, keys: tuple[str, ...], as_json: bool) -> None:
    """Remove properties, all in one commit."""
    table = target.open()
    if absent := [key for key in keys if key not in table.metadata.properties]:
        raise InvalidArgument(f"{target.name} has no property {absent[0]!r}")
    table.remove_properties(*keys)
    print_outcome(as_json, f"Removed {', '.join(keys)}.", {"removed": keys})


@click.command()
@table_argument
@click.option("--format-version", type=int, required=True, metavar="N", help="2 or 3.")
@json_option
def upgrade(target: Target, format_version: int, as_json: bool) -> None:
    """Raise the format version. There is no way back, so first make sure that every reader knows the new one."""
    target.open().upgrade_format_version(format_version)
    print_outcome(as_json, f"{target.name} has format version {format_version}.", {"format_version": format_version})
