"""Merging and planning on a table of the user's choosing."""

from collections.abc import Callable
from functools import cache
from pathlib import Path

import click

import icemeta
from benchmarks.cases.merging import REHEARSAL, merge_by_all
from benchmarks.engines import ICEMETA, JAVA, PYICEBERG
from benchmarks.harness import Bench, Case, agreement
from benchmarks.tables import Shape, StoredTable, merge_everything
from icemeta.cli.options import Target


def for_shape(commits: int = 100, files: int = 100, **others) -> list[Case]:
    shape = Shape(commits, files, **others)
    if shape.writer == "pyiceberg" and shape.version == 3:
        raise click.UsageError("PyIceberg writes no format version 3.")
    what = f"{commits:,} manifests of {files:,} entries, {shape.columns} columns, v{shape.version}, {shape.codec}"
    return _cases(what, lambda bench: bench.table(shape))


def for_table(target: Target, target_size: int | None = None) -> list[Case]:
    try:
        original = target.open()
    except icemeta.IcemetaError as error:
        raise click.UsageError(f"--table: {error}") from error

    def build(folder: Path) -> None:
        original.copy(str(folder))
        size = target_size or int(original.properties.get("commit.manifest.target-size-bytes", Shape.target_size))
        icemeta.open_table(str(folder)).set_properties(merge_everything(size))

    copy = cache(lambda scratch: StoredTable(scratch(), build))
    return _cases(f"a copy of {target.name}", lambda bench: copy(bench.scratch))


def _cases(what: str, table_for: Callable[[Bench], StoredTable]) -> list[Case]:
    def merge(bench: Bench) -> None:
        table = table_for(bench)
        opened = icemeta.open_table(table.folder)
        if not opened.rewrites_needed():
            bench.outcome.skipped.append("the case: the table has no two manifests small enough to merge")
            return
        ours, java = merge_by_all(bench, table, pyiceberg=opened.metadata.format_version < 3)
        bench.faster(ours, [java])

    def plan(bench: Bench) -> None:
        how = {"check": agreement("planned files"), "rehearsal": bench.table(REHEARSAL)}
        ours, *peers = (bench.time(engine, "plan", table_for(bench), **how) for engine in (ICEMETA, JAVA, PYICEBERG))
        bench.faster(ours, peers)

    return [
        Case("own-merge", f"Merge {what}", merge, False),
        Case("own-plan", f"Plan every file of {what}", plan, False),
    ]
