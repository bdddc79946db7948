"""Verifying a whole table."""

from benchmarks.engines import ICEMETA
from benchmarks.harness import Bench, case, expect
from benchmarks.tables import Shape


@case("check-1m", "Check 100,000 and a million files of 3 columns, on all cores")
def check_1m(bench: Bench) -> None:
    timings = []
    for commits in (bench.size(20, 2), bench.size(200, 6)):
        shape = bench.shape(Shape(commits, 5000, columns=3))
        files = shape.commits * shape.files
        sound = expect((True, files), "verdict and entries read")
        timings.append(bench.time(ICEMETA, "check", bench.table(shape), label=f"{files:,} files", check=sound))
    bench.linear(*timings, bench.size(10, 3))
