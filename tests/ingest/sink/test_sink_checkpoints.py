"""Checkpoints land once for each table and branch, whatever fails."""

import json
import threading
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import pyarrow as pa
import pytest

from icemeta.data.output import ParquetOutput
from icemeta.errors import CatalogError, CommitUnknown, InvalidArgument, NoSuchTable, StorageError, Unsupported
from icemeta.ingest.sink import DynamicSink, TableUpdater
from tests.support.sink import (
    COLUMNS,
    before_first,
    change_stream,
    feed,
    intercepted,
    modelled,
    new_sink,
    parquet_files,
    rows,
    stored,
)
from tests.support.tables import expire_all_but_heads, memory_catalog


class Killed(BaseException):
    pass


@pytest.fixture
def catalog():
    return memory_catalog()


def store(catalog, number, *ids, **options):
    sink = new_sink(catalog)
    sink.write("db.t", rows(id=list(ids)), **options)
    return sink.checkpoint(number)


@pytest.mark.parametrize("lands", [False, True])
@pytest.mark.parametrize("version", [1, 2, 3])
def test_sink_that_dies_at_any_request_and_is_replayed_gives_exact_rows(version, lands):
    stream = change_stream(version, checkpoints=2, batches=4, version=version)
    for fatal in count():
        catalog, requests = memory_catalog(), count()

        def die(name, send, fatal=fatal, requests=requests):
            if name != "load" and next(requests) == fatal:
                if lands:
                    send()
                raise Killed
            return send()

        try:
            feed(new_sink(intercepted(catalog, die), version, writers=1, max_buffered_bytes=6000), stream)
            break
        except Killed:
            feed(new_sink(catalog, version), stream)
        for name in ("db.a", "db.b"):
            assert stored(catalog, name, *COLUMNS) == modelled(stream, name), fatal
    assert fatal > 5


def test_replay_is_skipped_and_its_files_are_removed(catalog):
    assert [result.commit.committed for result in store(catalog, 5, 1)] == [True]
    files = parquet_files(catalog, "db.t")
    assert [result.commit.committed for number in (4, 5) for result in store(catalog, number, 1)] == [False, False]
    assert parquet_files(catalog, "db.t") == files
    assert stored(catalog, "db.t", "id") == [(1,)]


def test_watermark_outlives_expiry(catalog):
    store(catalog, 0, 1)
    table = catalog.load_table("db.t")
    table.append(rows(id=[2]))
    expire_all_but_heads(table)
    store(catalog, 0, 1)
    assert stored(catalog, "db.t", "id") == [(1,), (2,)]


def test_each_branch_and_name_has_its_own_watermark_and_idle_tables_get_no_commit(catalog):
    store(catalog, 7, 1)
    store(catalog, 3, 2, branch="audit")
    sink = new_sink(catalog, name="other", summary={"job": "x", "icemeta.sink.writer": "forged"})
    sink.write("db.t", rows(id=[3]))
    (result,) = sink.checkpoint(0)
    assert sink.checkpoint(1) == []
    assert [result.commit.summary[key] for key in ("job", "icemeta.sink.writer")] == ["x", "other"]
    assert stored(catalog, "db.t", "id", ref="audit") == [(1,), (2,)]
    assert stored(catalog, "db.t", "id") == [(1,), (3,)]
    assert [new_sink(catalog).last_checkpoint("db.t", branch) for branch in ("main", "audit", "none")] == [7, 3, None]


def test_twin_that_commits_during_the_attempt_wins_alone(catalog):
    store(intercepted(catalog, before_first("commit", lambda: store(catalog, 0, 1))), 0, 1)
    assert stored(catalog, "db.t", "id") == [(1,)]


@pytest.mark.parametrize("lands", ["never", "at once", "late"])
def test_unknown_outcome_keeps_the_files_and_repeating_stores_them_once(catalog, lands):
    down, lost = [True], []

    def hook(name, send):
        if down and name == "commit":
            lost.append(send)
            if lands == "at once":
                send()
            raise CommitUnknown("timed out")
        if down and lost:
            raise CatalogError("unreachable")
        if name == "commit" and lands == "late" and lost:
            lost.pop()()
        return send()

    sink = new_sink(intercepted(catalog, hook))
    sink.write("db.t", rows(id=[1]))
    with pytest.raises(CommitUnknown):
        sink.checkpoint(0)
    down.clear()
    sink.checkpoint(0)
    sink.close()
    assert stored(catalog, "db.t", "id") == [(1,)]


def test_failed_table_holds_up_no_other_and_catches_up_in_order(catalog):
    refusals = [CatalogError("busy")]

    def hook(name, send):
        if name == "commit" and refusals:
            raise refusals.pop()
        return send()

    sink = new_sink(intercepted(catalog, hook), writers=1)
    for name in ("db.a", "db.b"):
        sink.write(name, rows(id=[1], v=["old"]), equality_fields="id", upsert=True)
    with pytest.raises(CatalogError, match="busy"):
        sink.checkpoint(0)
    assert (stored(catalog, "db.a", "v"), stored(catalog, "db.b", "v")) == ([], [("old",)])
    sink.write("db.a", rows(id=[1], v=["new"]), equality_fields="id", upsert=True)
    with pytest.raises(InvalidArgument, match="higher number"):
        sink.checkpoint(0)
    assert [(result.table, result.number) for result in sink.checkpoint(1)] == [("db.a", 0), ("db.a", 1)]
    assert stored(catalog, "db.a", "v") == [("new",)]


def test_failed_write_of_a_file_loses_no_row_and_leaves_no_file(catalog, monkeypatch):
    sink, calls, write = new_sink(catalog), count(), ParquetOutput.write

    def second_fails(self, group):
        if next(calls) == 1:
            raise StorageError("disk full")
        write(self, group)

    monkeypatch.setattr(ParquetOutput, "write", second_fails)
    sink.write("db.t", rows(id=[1, 2, 3]), parallelism=3)
    with pytest.raises(StorageError, match="disk full"):
        sink.checkpoint(0)
    assert parquet_files(catalog, "db.t") == set()
    sink.checkpoint(0)
    assert stored(catalog, "db.t", "id") == [(1,), (2,), (3,)]


def test_saved_state_is_committed_once_under_its_own_name(catalog):
    stream = change_stream(1, tables=("db.a",))
    sink = new_sink(catalog, max_buffered_bytes=8000)
    for number, batches in enumerate(stream):
        for batch in batches:
            sink.write(batch)
        sink.prepare(number)
    state = sink.state()
    sink.close()
    for committed in (True, False):
        with new_sink(catalog, name="successor") as successor:
            successor.restore(state)
            assert [result.commit.committed for result in successor.commit()] == [committed] * 3
        assert stored(catalog, "db.a", *COLUMNS) == modelled(stream, "db.a")
    assert sink.last_checkpoint("db.a") == 2


def test_state_of_version_1_opens_in_every_release(catalog):
    table = catalog.create_table("db.t", rows(id=[1]).schema, "id")
    file = {"spec-id": 0, "content": "data", "file-path": "/d/a.parquet", "file-format": "parquet", "partition": [4]}
    pending = {"table": ["db", "t"], "table-uuid": table.metadata.table_uuid, "branch": "main", "writer": "feed"}
    steps = [{"files": [file | {"file-size-in-bytes": 9, "record-count": 2}]}]
    state = {"version": 1, "overwrite": False, "pending": [pending | {"checkpoint": 3, "steps": steps}]}
    sink = new_sink(catalog)
    with pytest.raises(Unsupported, match="version 2"):
        sink.restore(json.dumps(state | {"version": 2}).encode())
    table.storage.write("/d/a.parquet", b"")
    sink.restore(json.dumps(state).encode())
    sink.commit()
    assert [task.file.partition for task in table.refresh().scan().plan_files()] == [(4,)]
    assert sink.last_checkpoint("db.t") == 3
    catalog.drop_table("db.t")
    catalog.create_table("db.t", rows(id=[1]).schema, "id")
    with pytest.raises(NoSuchTable, match="made again"):
        sink.restore(json.dumps(state).encode())


@pytest.mark.parametrize("version", [1, 2, 3])
def test_overwrite_folds_pending_checkpoints_but_not_stored_ones(catalog, version):
    sink = new_sink(catalog, version, overwrite=True)
    sink.write("db.t", rows(id=[1, 2], v=["a", "a"]), partition_by="id")
    sink.checkpoint(0)
    replay = new_sink(catalog, overwrite=True)
    for number, (ids, value) in enumerate([([1, 2], "a"), ([2], "b"), ([3], "c")]):
        replay.write("db.t", rows(id=ids, v=[value] * len(ids)))
        replay.prepare(number)
    assert [result.commit.committed for result in replay.commit()] == [False, True, True]
    assert stored(catalog, "db.t", "id", "v") == [(1, "a"), (2, "b"), (3, "c")]
    assert (len(catalog.load_table("db.t").snapshots()), replay.last_checkpoint("db.t")) == (2, 2)


def test_leaving_without_a_checkpoint_is_an_error_and_leaves_no_file(catalog):
    with pytest.raises(InvalidArgument, match=r"db\.t were dropped"), new_sink(catalog, max_buffered_bytes=1) as sink:
        sink.write("db.t", rows(id=[1]))
        sink.write("db.t", rows(id=[2]))
        assert len(parquet_files(catalog, "db.t")) == 1
    assert parquet_files(catalog, "db.t") == set()


def test_memory_and_open_files_stay_within_their_limits(catalog, monkeypatch):
    opened, peaks, lock = set(), [], threading.Lock()
    write, close = ParquetOutput.write, ParquetOutput.close

    def counted(self, group):
        with lock:
            opened.add(self)
            peaks.append(len(opened))
        write(self, group)

    monkeypatch.setattr(ParquetOutput, "write", counted)
    monkeypatch.setattr(ParquetOutput, "close", lambda self, **facts: opened.remove(self) or close(self, **facts))
    sink = DynamicSink(
        TableUpdater(catalog, cache_size=2), "feed", writers=2, max_buffered_bytes=40_000, max_open_files=1
    )
    for serial in range(30):
        sink.write(f"db.t{serial % 6}", rows(id=pa.array(range(500))), partition_by="bucket(4, id)")
        assert sink.buffered_bytes <= 40_000
    sink.checkpoint(0)
    assert max(peaks) <= 2
    assert [len(stored(catalog, f"db.t{number}", "id")) for number in range(6)] == [2500] * 6


def test_task_that_runs_twice_stores_its_rows_once(catalog):
    class Repeating(ThreadPoolExecutor):
        def submit(self, work, task):
            work(task)
            return super().submit(work, task)

    with Repeating() as executor:
        sink = new_sink(catalog, executor=executor)
        sink.write("db.t", rows(id=[1, 2]))
        sink.checkpoint(0)
    assert stored(catalog, "db.t", "id") == [(1,), (2,)]
    assert len(parquet_files(catalog, "db.t")) == 2
