"""Merging manifests, from opening the table to the finished commit."""

from dataclasses import replace
from pathlib import Path

import icemeta
from benchmarks.engines import ICEMETA, JAVA, PYICEBERG, Engine, run_in_java, run_in_python
from benchmarks.harness import Bench, Check, Timing, case, expect, fastest
from benchmarks.tables import Shape, StoredTable

HUNDRED_THOUSAND = Shape(1000, 100)
MILLION = Shape(200, 5000)
REHEARSAL = Shape(12, 50, columns=19)


def regrouped(bench: Bench, table: StoredTable) -> Check:
    """The same entries, which an engine that did nothing would also show, in other manifests."""

    def manifests(location: Path | str) -> set[str]:
        return {manifest.manifest_path for manifest in icemeta.open_table(location).manifests()}

    same_entries, before = bench.same_entries(table), manifests(table.folder)

    def check(result: str) -> None:
        expect(True, "whether any manifest was replaced")(bool(before - manifests(result)))
        same_entries(result)

    return check


def merge_by_all(
    bench: Bench, table: StoredTable, *, slow_ways: bool = True, pyiceberg: bool = True
) -> tuple[Timing | None, Timing | None]:
    """Returns our timing and Java's faster one."""
    how = {"check": regrouped(bench, table), "rehearsal": bench.table(REHEARSAL)}
    ours = bench.time(ICEMETA, "merge", table, **how)
    java = [bench.time(JAVA, "merge", table, label="merge append", **how)]
    if slow_ways:
        java.append(bench.time(JAVA, "rewrite", table, label="rewriteManifests", **how))
    if slow_ways and pyiceberg:
        bench.time(PYICEBERG, "merge", table, **how)
    return ours, fastest(java)


def cold_merge(bench: Bench, shape: Shape, *, slow_ways: bool) -> None:
    ours, java = merge_by_all(bench, bench.table(shape), slow_ways=slow_ways)
    bench.faster(ours, [java], 10)
    if ours and java:
        bench.target("times the size of Java's output", ours.output_bytes / java.output_bytes, 1.15)
    bench.memory(ours, 500)


@case("merge-100k", "Merge 1,000 manifests of 100 entries", quick=True)
def merge_100k(bench: Bench) -> None:
    cold_merge(bench, HUNDRED_THOUSAND, slow_ways=True)


@case("merge-1m", "Merge 200 manifests of 5,000 entries")
def merge_1m(bench: Bench) -> None:
    cold_merge(bench, MILLION, slow_ways=False)


@case("merge-small", "Merge 1,500 manifests of 2 entries", quick=True)
def merge_small(bench: Bench) -> None:
    ours, java = merge_by_all(bench, bench.table(Shape(1500, 2)))
    bench.faster(ours, [java], 4)


@case("merge-again", "Merge 20 manifests of 10 entries into one of 20,000 that the same engine merged", quick=True)
def merge_again(bench: Bench) -> None:
    shape = bench.shape(Shape(40, 500, target_size=64 << 20))

    def after_own_merge(engine: Engine) -> Timing | None:
        def build(folder: Path) -> None:
            bench.write(shape, folder)
            if engine is JAVA:
                run_in_java(bench.java, "merge", {"table": folder})
            else:
                run_in_python(engine, "merge", {"table": str(folder)}, None)
            bench.write(replace(shape, commits=20, files=10), folder)

        if not bench.has(engine):
            return None
        # Not kept between runs of the benchmark, since it holds the output of today's code.
        table = StoredTable(bench.scratch(), build)
        return bench.time(engine, "merge", table, check=regrouped(bench, table), rehearsal=bench.table(REHEARSAL))

    bench.faster(after_own_merge(ICEMETA), [after_own_merge(JAVA)], 25)


@case("merge-v3", "Merge 200 manifests of 5,000 entries with row lineage")
def merge_v3(bench: Bench) -> None:
    ours, java = merge_by_all(bench, bench.table(replace(MILLION, version=3)), slow_ways=False)
    bench.faster(ours, [java], 5)
    bench.memory(ours, 1000)


@case("merge-10m", "Merge 1 and 10 million entries of 3 columns")
def merge_10m(bench: Bench) -> None:
    timings = []
    for commits in (bench.size(200, 2), bench.size(2000, 6)):
        table = bench.table(Shape(commits, 5000, columns=3))
        how = {"check": regrouped(bench, table), "rehearsal": bench.table(REHEARSAL)}
        timings.append(bench.time(ICEMETA, "merge", table, label=f"{commits:,} manifests", **how))
    bench.linear(*timings, bench.size(10, 3))
    bench.memory(timings[1], 500)


@case("cluster-1m", "Regroup a million entries by their 100 partitions")
def cluster_1m(bench: Bench) -> None:
    table = bench.table(replace(MILLION, partitions=100))
    how = {"check": regrouped(bench, table), "rehearsal": bench.table(replace(REHEARSAL, partitions=5))}
    ours = bench.time(ICEMETA, "cluster", table, **how)
    bench.faster(ours, [bench.time(JAVA, "cluster", table, label="clusterBy", **how)], 5)
    bench.memory(ours, 1000)
