"""Appending and expiring on table folders."""

from dataclasses import replace

from benchmarks.cases.merging import HUNDRED_THOUSAND, REHEARSAL
from benchmarks.engines import ICEMETA, JAVA, PYICEBERG
from benchmarks.harness import Bench, agreement, case, expect
from benchmarks.tables import Shape


def fast_append(bench: Bench, shape: Shape) -> None:
    table, shape = bench.table(shape), bench.shape(shape)

    def appends(engine, count: int):
        total = expect(shape.commits * shape.files + count, "files", lambda result: bench.digest(result)[0])
        return bench.time(engine, "append", table, count=count, check=total, rehearsal=bench.table(REHEARSAL))

    ours = appends(ICEMETA, 20)
    bench.faster(ours, [appends(JAVA, 20)], 2)
    bench.faster(ours, [appends(PYICEBERG, 3)], 20)


@case("append-1k", "One fast append at 1,000 snapshots and manifests", quick=True)
def append_1k(bench: Bench) -> None:
    fast_append(bench, Shape(1000, 1))


@case("append-10k", "One fast append at 10,000 snapshots, whose manifests were merged on the way")
def append_10k(bench: Bench) -> None:
    fast_append(bench, Shape(10_000, 1, merging=True))


@case("append-bulk", "Append 100,000 files in one commit")
def append_bulk(bench: Bench) -> None:
    source, small = bench.table(HUNDRED_THOUSAND), bench.table(Shape(12, 50))
    empty, other = bench.table(Shape(0, 0)), bench.table(Shape(0, 1))
    same = bench.same_entries(source, lineage=False)
    rehearsal = {"table": other, "source": str(small.folder)}
    how = {"source": str(source.folder), "check": same, "rehearsal": rehearsal}
    bench.faster(bench.time(ICEMETA, "bulk_append", empty, **how), [bench.time(JAVA, "bulk_append", empty, **how)], 2)


@case("expire-1k", "Expire all but the newest of 1,000 snapshots")
def expire_1k(bench: Bench) -> None:
    table, shape = bench.table(HUNDRED_THOUSAND), bench.shape(HUNDRED_THOUSAND)
    same_entries = bench.same_entries(table)
    same_deletions = agreement("deleted files", lambda _: table.deleted_files(), shape.commits - 1)

    def check(result: str) -> None:
        same_entries(result)
        same_deletions(result)

    how = {"check": check, "rehearsal": bench.table(replace(REHEARSAL, commits=100, files=2))}
    ours = bench.time(ICEMETA, "expire", table, **how)
    bench.faster(ours, [bench.time(JAVA, "expire", table, **how)], 2)
    bench.memory(ours, 1000)
