"""Replay-safe ingestion, where a source sends again an overlapping window, or rows from all over the table."""

import icemeta
from benchmarks.engines import ICEMETA, PYICEBERG, run_in_python
from benchmarks.harness import Bench, case, expect
from benchmarks.tables import StoredTable
from benchmarks.work.common import history_rows


def ingest(bench: Bench, batches: int, scattered: bool = False) -> None:
    def history(batches: int, batch: int) -> StoredTable:
        sizes = {"rows": batches * batch, "batch": batch}
        return bench.cached(
            f"history-{batches}-{batch}",
            lambda folder: run_in_python(ICEMETA, "generate_history", {"table": str(folder), **sizes}, None),
        )

    batch = bench.size(100_000, 200)
    stored = batches * batch
    new = history_rows(stored, batch // 2)

    def check(result: str) -> None:
        table = icemeta.open_table(result)
        expect(stored + len(new), "rows")(sum(task.file.record_count for task in table.scan().plan_files()))
        found = table.scan(where=f"entity >= '{new['entity'][0]}'").to_arrow().cast(new.schema)
        expect(True, "whether each new row is stored once")(found.sort_by(order).equals(new))

    order = [("entity", "ascending"), ("version", "ascending")]
    rehearsal = {"table": history(2, 100), "stored": 200, "batch": 100}
    table = history(batches, batch)
    how = {"stored": stored, "batch": batch, "scattered": scattered, "check": check, "rehearsal": rehearsal}
    ours = bench.time(ICEMETA, "ingest", table, **how)
    peers = [bench.time(PYICEBERG, "ingest", table, label="lookup by range and append", **how)]
    if scattered:
        peers.append(bench.time(PYICEBERG, "ingest", table, label="lookup by list and append", listed=True, **how))
    bench.faster(ours, peers, 5)


@case("history-1m", "Ingest 100,000 rows, half of them replays, into a history of a million")
def history_1m(bench: Bench) -> None:
    ingest(bench, bench.size(10, 3))


@case("history-10m", "Ingest 100,000 rows, half of them replays, into a history of 10 million")
def history_10m(bench: Bench) -> None:
    ingest(bench, bench.size(100, 6))


@case("history-scattered-1m", "Ingest 100,000 rows, half of them replays from all over a history of a million")
def history_scattered_1m(bench: Bench) -> None:
    ingest(bench, bench.size(10, 3), scattered=True)


@case("history-scattered-10m", "Ingest 100,000 rows, half of them replays from all over a history of 10 million")
def history_scattered_10m(bench: Bench) -> None:
    ingest(bench, bench.size(100, 6), scattered=True)
