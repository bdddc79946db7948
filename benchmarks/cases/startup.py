"""How long a new process takes to be of use."""

from benchmarks.engines import ICEMETA, PYICEBERG
from benchmarks.harness import Bench, case, expect
from benchmarks.tables import Shape


@case("import", "Start Python and import icemeta, or pyiceberg.table", quick=True)
def import_package(bench: Bench) -> None:
    ours, peer = (bench.time(engine, "start", check=expect(0, "exit status")) for engine in (ICEMETA, PYICEBERG))
    bench.faster(ours, [peer], 5)


@case("describe", "Describe a small table in a SQLite catalog from the command line", quick=True)
def describe(bench: Bench) -> None:
    table = bench.table(Shape(5, 2))
    shown = expect(True, "whether the output has the last column", lambda output: "c20" in output)
    ours, peer = (bench.time(engine, "describe", table, check=shown) for engine in (ICEMETA, PYICEBERG))
    bench.faster(ours, [peer], 2)
