"""A first look: a table as a streaming writer leaves it, before and after its manifests are merged."""

from __future__ import annotations

import shlex
import sys
import tempfile
import time
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import icemeta
from icemeta.cli.change import describe_rewrite
from icemeta.cli.options import json_option
from icemeta.cli.output import Column, print_json, print_rows, progress_bar, say
from icemeta.cli.units import counted, show_count, show_size
from icemeta.errors import InvalidArgument

if TYPE_CHECKING:
    import pyarrow as pa

    from icemeta.api import Table

_START = datetime(2025, 1, 1, tzinfo=UTC)
_ROWS_PER_APPEND = 50
_REGIONS = ("asia", "europe", "america")


@click.command()
@click.argument("folder", required=False, type=click.Path(path_type=Path))
@click.option("--appends", type=click.IntRange(2), default=200, show_default=True, help="How many commits to make.")
@json_option
def demo(folder: Path | None, appends: int, as_json: bool) -> None:
    """Build a table by many small appends, merge its manifests, and show it before and after.

    FOLDER must be new or empty. By default it is a new temporary one, which is kept for you to look at.
    """
    folder = folder or Path(tempfile.mkdtemp(prefix="icemeta-demo-"))
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InvalidArgument(f"{folder} is in use: the demo needs a new or empty folder")
    table = icemeta.create_table(folder, _events(0).schema, ["day(ts)", "region"])
    with progress_bar() as progress:
        for number in range(appends):
            table.append(_events(number), merge=False)
            if progress:
                progress("Appending", number + 1, appends)
        where = f"id = {appends // 2 * _ROWS_PER_APPEND}"
        before = _look(table, where)
        result = table.rewrite_manifests(progress=progress)
        after = _look(table, where)
    if as_json:
        print_json({"location": table.metadata.location, "before": before, "after": after, "rewrite": result})
        return
    say(f"Made {counted(appends, 'small append')} to {folder}, each with a manifest of its own.")
    say(describe_rewrite(result))
    say()
    lines = [
        ("manifests", "manifests", show_count),
        ("manifest_bytes", "size of the manifests", show_size),
        ("data_files", "data files", show_count),
        ("rows", "rows read", show_count),
        ("planning_seconds", f"time to plan {where}", lambda seconds: f"{seconds * 1000:.1f} ms"),
    ]
    rows = [{"what": title, "before": show(before[key]), "after": show(after[key])} for key, title, show in lines]
    print_rows(rows, [Column("what", ""), Column("before", "before", right=True), Column("after", "after", right=True)])
    say()
    say("Look further:", bold=True)
    program = sys.argv[0] if Path(sys.argv[0]).name == "icemeta" else "icemeta"
    for command, *options in (["describe"], ["manifests"], ["files", "--where", where, "--explain"]):
        say("  " + shlex.join([program, command, str(folder), *options]))


def _events(append: int) -> pa.Table:
    """An hour of events."""
    import pyarrow as pa

    ids = range(append * _ROWS_PER_APPEND, (append + 1) * _ROWS_PER_APPEND)
    return pa.table(
        {
            "id": ids,
            "ts": [_START + timedelta(hours=n / _ROWS_PER_APPEND) for n in ids],
            "region": [_REGIONS[n % len(_REGIONS)] for n in ids],
            "amount": [n * 37 % 10_000 / 100 for n in ids],
        }
    )


def _look(table: Table, where: str) -> dict[str, Any]:
    from icemeta.scan.cache import COLUMN_CACHE

    manifests, whole = table.manifests(), table.scan()
    table.scan(where).plan_files()  # takes imports out of the time
    COLUMN_CACHE.clear()
    start = time.perf_counter()
    table.scan(where).plan_files()
    return {
        "planning_seconds": time.perf_counter() - start,
        "manifests": len(manifests),
        "manifest_bytes": sum(manifest.manifest_length for manifest in manifests),
        "data_files": len(whole.plan_files()),
        "rows": whole.to_arrow().num_rows,
    }
