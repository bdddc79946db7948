"""The dynamic sink against appends of the same batches, with bare Parquet writing as the limit."""

from dataclasses import replace

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.engines import ICEMETA, PYICEBERG, Engine
from benchmarks.harness import Bench, case, expect
from benchmarks.work.common import history_rows
from benchmarks.work.sink import BATCHES_PER_CHECKPOINT

ORDER = [("entity", "ascending"), ("version", "ascending")]


def sink(outer: Bench, tables: int, checkpoints: int, rows: int) -> None:
    ours, theirs = (replace(engine, module="sink") for engine in (ICEMETA, PYICEBERG))
    bare = Engine("pyarrow", "sink")
    bench = replace(outer, engines=[bare, *(replace(engine, module="sink") for engine in outer.engines)])
    bench.outcome = outer.outcome

    def is_exact(paths: list[str]) -> bool:
        sent = history_rows(0, tables * checkpoints * BATCHES_PER_CHECKPOINT * rows)
        found = pa.concat_tables(pq.read_table(path.removeprefix("file://")).cast(sent.schema) for path in paths)
        return found.sort_by(ORDER).equals(sent)

    def fresh() -> dict[str, str]:
        return {"folder": str(bench.scratch())}

    how = {
        "check": expect(True, "whether each row that was sent is stored once", is_exact),
        "fresh": fresh,
        "rehearsal": lambda: {**fresh(), "tables": 2, "checkpoints": 2, "rows": 10},
        "tables": tables,
        "checkpoints": checkpoints,
        "rows": rows,
    }
    timing = bench.time(ours, "with_icemeta", **how)
    peers = [
        bench.time(theirs, "with_pyiceberg", label="an append for each batch", joined=False, **how),
        bench.time(theirs, "with_pyiceberg", label="an append for each checkpoint", joined=True, **how),
    ]
    bench.time(bare, "with_pyarrow", label="Parquet files alone", **how)
    bench.faster(timing, peers, 2)


@case("sink-1", "Sink 4 million rows into one table, in 10 checkpoints of 4 batches")
def sink_1(bench: Bench) -> None:
    sink(bench, 1, bench.size(10, 2), bench.size(100_000, 50))


@case("sink-100", "Sink 3 million rows into 100 tables, in 3 checkpoints of 4 batches for each")
def sink_100(bench: Bench) -> None:
    sink(bench, bench.size(100, 3), bench.size(3, 2), bench.size(2500, 50))
