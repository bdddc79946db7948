"""Finds a command, loads its code only when it is called, and turns failures into a line and an exit status."""

import importlib
import os
import sys
from collections.abc import Sequence
from difflib import get_close_matches
from typing import Any

import click

from icemeta.cli.output import FAILED, warn
from icemeta.errors import IcemetaError

# Section -> command -> its module in this package and its line in `icemeta --help`.
# The module holds a click command with the command's name, dashes turned into underscores.
SECTIONS = {
    "Start here": {
        "demo": ("demo", "Build a table by many small appends, and merge its manifests."),
    },
    "Look at a table": {
        "describe": ("inspect", "Show the schema, partitioning, properties and totals."),
        "files": ("files", "List the live data files and the deletes that apply to each."),
        "snapshots": ("inspect", "List the snapshots."),
        "manifests": ("files", "List a snapshot's manifests."),
        "partitions": ("files", "List the partitions with their files, rows and bytes."),
        "refs": ("inspect", "List the branches and tags."),
    },
    "Change a table": {
        "add-files": ("change", "Register Parquet files where they lie."),
        "ingest-history": ("ingest", "Append versions of entities, skipping those already stored."),
        "delete": ("change", "Drop the files that match a filter."),
        "branch": ("refs", "Create, move, fast-forward or remove a branch."),
        "tag": ("refs", "Create or remove a tag."),
        "rollback": ("refs", "Take a branch back to an earlier snapshot."),
        "cherry-pick": ("refs", "Publish a staged snapshot."),
        "properties": ("properties", "List, set or remove table properties."),
        "upgrade": ("properties", "Raise the format version."),
    },
    "Maintain a table": {
        "rewrite-manifests": ("change", "Merge small manifests."),
        "expire": ("maintenance", "Remove old snapshots and the files that only they reach."),
        "remove-orphans": ("maintenance", "Delete files that no metadata refers to."),
        "copy": ("maintenance", "Make an independent table from a table's metadata."),
    },
    "Catalogs": {
        "register": ("catalogs", "Add an existing table to a catalog."),
        "namespace": ("catalogs", "List, create or drop namespaces."),
        "table": ("catalogs", "List, create, rename or drop tables."),
        "serve": ("serve", "Run a REST catalog."),
    },
    "Find faults": {
        "check": ("check", "Verify a table against the spec."),
        "fuzz": ("fuzz", "Test a catalog with random histories."),
    },
}
COMMANDS = {name: module for section in SECTIONS.values() for name, (module, _) in section.items()}


class LazyGroup(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return list(COMMANDS)

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        if cmd_name not in COMMANDS:
            if close := get_close_matches(cmd_name, COMMANDS, n=1):
                ctx.fail(f"No such command {cmd_name!r}. Did you mean {close[0]!r}?")
            return None
        module = importlib.import_module(f"icemeta.cli.{COMMANDS[cmd_name]}")
        command: click.Command = getattr(module, cmd_name.replace("-", "_"))
        return command

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        width = max(map(len, COMMANDS))
        for title, commands in SECTIONS.items():
            with formatter.section(title):
                formatter.write_dl([(name.ljust(width), summary) for name, (_, summary) in commands.items()])

    def invoke(self, ctx: click.Context) -> Any:
        try:
            try:
                return super().invoke(ctx)
            finally:
                sys.stdout.flush()
        except BrokenPipeError:
            # The reader has left, as `head` does. Left to click this would be status 1, which means a fault was found.
            os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
            ctx.exit(FAILED)


@click.group(cls=LazyGroup, context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(package_name="icemeta", message="icemeta %(version)s")
def app() -> None:
    """Read, change, maintain and check Apache Iceberg tables.

    TABLE is a table folder, a metadata JSON file, or namespace.table with --catalog. Options follow the command.
    """


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. With ICEMETA_DEBUG set, an error keeps its traceback."""
    try:
        return app.main(arguments, prog_name="icemeta", standalone_mode=False) or 0
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
    except click.UsageError as error:
        path = error.ctx.command_path if error.ctx else "icemeta"
        too_early = isinstance(error, click.NoSuchOption) and error.ctx and isinstance(error.ctx.command, click.Group)
        hint = " Options go after the whole command." if too_early else ""
        warn(f"error: {error.format_message()}{hint} (see '{path} --help')")
    except click.ClickException as error:
        warn(f"error: {error.format_message()}")
    except click.Abort:
        warn("error: interrupted")
    except Exception as error:
        if os.environ.get("ICEMETA_DEBUG"):
            raise
        if isinstance(error, IcemetaError | OSError):
            warn(f"error: {error}")
        else:
            warn(f"error: unexpected {type(error).__name__}: {error} (ICEMETA_DEBUG=1 shows the traceback)")
    return FAILED
