"""Replay-safe ingestion, where a source sends an overlapping window again."""

import icemeta
from benchmarks.engines import ICEMETA, PYICEBERG, run_in_python
from benchmarks.harness import Bench, case, expect
from benchmarks.tables import StoredTable
from benchmarks.work.common import history_rows


def ingest(bench: Bench, batches: int) -> None:
    def history(batches: int, batch: int) -> StoredTable:
        sizes = {"rows": batches * batch, "batch": batch}
        return bench.cached(
            f"history-{batches}-{batch}",
            lambda folder: run_in_python(ICEMETA, "generate_history", {"table": str(folder), **sizes}, None),
        )

    batch = bench.size(100_000, 200)
    first = batches * batch - batch // 2
    sent = history_rows(first, batch)

    def check(result: str) -> None:
        table = icemeta.open_table(result)
        expect(first + batch, "rows")(sum(task.file.record_count for task in table.scan().plan_files()))
        found = table.scan(where=f"entity >= '{sent['entity'][0]}'").to_arrow().cast(sent.schema)
        expect(True, "whether each row that was sent is stored once")(found.sort_by(order).equals(sent))

    order = [("entity", "ascending"), ("version", "ascending")]
    rehearsal = {"table": history(2, 100), "first": 150, "batch": 100}
    table, how = history(batches, batch), {"first": first, "batch": batch, "check": check, "rehearsal": rehearsal}
    ours = bench.time(ICEMETA, "ingest", table, **how)
    bench.faster(ours, [bench.time(PYICEBERG, "ingest", table, label="lookup and append", **how)], 5)


@case("history-1m", "Ingest 100,000 rows, half of them replays, into a history of a million")
def history_1m(bench: Bench) -> None:
    ingest(bench, bench.size(10, 3))


@case("history-10m", "Ingest 100,000 rows, half of them replays, into a history of 10 million")
def history_10m(bench: Bench) -> None:
    ingest(bench, bench.size(100, 6))
