"""Planning scans, and the changes that must first find files."""

from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from benchmarks.cases.merging import HUNDRED_THOUSAND, MILLION, REHEARSAL
from benchmarks.engines import ICEMETA, JAVA, POLARS, PYICEBERG, run_in_python
from benchmarks.harness import Bench, Check, Timing, agreement, case, expect
from benchmarks.tables import Shape, StoredTable


def id_in_file(bench: Bench, shape: Shape, share: float) -> int:
    """An id that only the statistics of one file admit, that far into the table."""
    shape = bench.shape(shape)
    return int(shape.commits * shape.files * share) * 1000 + 500


def plan(bench: Bench, shape: Shape, *, again: bool = False, pyiceberg: bool = False) -> None:
    table = bench.table(shape)
    how = {
        "wanted": id_in_file(bench, shape, 0.5),
        **({"earlier": id_in_file(bench, shape, 0.25)} if again else {}),
        "check": agreement("planned files", count=1),
        "rehearsal": bench.table(REHEARSAL),
    }
    ours = bench.time(ICEMETA, "plan", table, **how)
    bench.faster(ours, [bench.time(peer, "plan", table, **how) for peer in (JAVA, POLARS)], 10 if again else 2)
    if pyiceberg:
        bench.faster(ours, [bench.time(PYICEBERG, "plan", table, **how)], 15)
    bench.memory(ours, 1000)


@case("plan-100k", "Plan by column statistics among 100,000 files", quick=True)
def plan_100k(bench: Bench) -> None:
    plan(bench, HUNDRED_THOUSAND, pyiceberg=True)


@case("plan-1m", "Plan by column statistics among a million files")
def plan_1m(bench: Bench) -> None:
    plan(bench, MILLION)


@case("replan-100k", "Plan again with another filter among 100,000 files", quick=True)
def replan_100k(bench: Bench) -> None:
    plan(bench, HUNDRED_THOUSAND, again=True)


@case("replan-1m", "Plan again with another filter among a million files")
def replan_1m(bench: Bench) -> None:
    plan(bench, MILLION, again=True)


@case("plan-all", "Plan all of 100,000 files")
def plan_all(bench: Bench) -> None:
    table, shape = bench.table(HUNDRED_THOUSAND), bench.shape(HUNDRED_THOUSAND)
    how = {"check": agreement("planned files", count=shape.commits * shape.files), "rehearsal": bench.table(REHEARSAL)}
    bench.faster(bench.time(ICEMETA, "plan", table, **how), [bench.time(JAVA, "plan", table, **how)])


def in_proportion(bench: Bench, work: str, large: Shape, check: Callable[[int], Check]) -> None:
    """The work on a table and on one with a tenth of its commits. `check` gets the number of files."""
    large = bench.shape(large)
    small = replace(large, commits=max(2, large.commits // 10))
    timings = [
        bench.time(
            ICEMETA,
            work,
            bench.table(shape),
            label=f"{shape.commits:,} commits",
            rehearsal=bench.table(REHEARSAL),
            check=check(shape.commits * shape.files),
        )
        for shape in (small, large)
    ]
    bench.linear(*timings, large.commits / small.commits)


@case("appended-1k", "List the files that 100 and 1,000 appends added")
def appended(bench: Bench) -> None:
    in_proportion(bench, "count_appended", HUNDRED_THOUSAND, lambda files: expect(files, "files"))


@case("delete-all", "Delete every file of 150 and 1,500 manifests with 2 entries each")
def delete_all(bench: Bench) -> None:
    none_left = expect(0, "files left", lambda result: bench.digest(result)[0])
    in_proportion(bench, "delete_all", Shape(1500, 2), lambda _: none_left)


@case("delete-one", "Delete one file of a million by its path, beside planning them all")
def delete_one(bench: Bench) -> None:
    table, shape = bench.table(MILLION), bench.shape(MILLION)
    rehearsal, files = bench.table(REHEARSAL), shape.commits * shape.files
    planned = bench.time(
        ICEMETA, "count_tasks", table, label="plan all", rehearsal=rehearsal, check=expect(files, "files")
    )

    def a_file(table: StoredTable, shape: Shape) -> str:
        wanted = {"table": str(table.folder), "wanted": id_in_file(bench, shape, 0.5)}
        return table.remember("a file", lambda: run_in_python(ICEMETA, "plan", wanted, None).answer[0])

    deleted = bench.time(
        ICEMETA,
        "delete_file",
        table,
        label="delete one",
        path=a_file(table, MILLION),
        rehearsal={"table": rehearsal, "path": a_file(rehearsal, REHEARSAL)},
        check=expect(files - 1, "files left", lambda result: bench.digest(result)[0]),
    )
    bench.faster(deleted, [planned])


@case("match-deletes", "Plan 10,000 and 100,000 files of one partition, each with a delete file")
def match_deletes(bench: Bench) -> None:
    def with_deletes(shape: Shape):
        def build(folder: Path) -> None:
            bench.write(shape, folder)
            run_in_python(ICEMETA, "add_a_delete_to_each_file", {"table": str(folder)}, None)

        return bench.cached(f"deletes-{shape.name}", build)

    large = bench.shape(Shape(100, 1000, columns=3, partitions=1))
    small = replace(large, commits=bench.size(10, 2))
    rehearsal = with_deletes(replace(large, commits=3, files=100))
    timings: list[Timing | None] = []
    for shape in (small, large):
        table, files = with_deletes(shape), shape.commits * shape.files
        same = agreement("files with their deletes", lambda tasks: [task for task in tasks if " " in task], files)
        how = {"check": same, "rehearsal": rehearsal, "label": f"{files:,} files"}
        timings.append(bench.time(ICEMETA, "plan", table, **how))
    bench.linear(*timings, large.commits / small.commits)
    bench.faster(timings[1], [bench.time(JAVA, "plan", table, **how)])
