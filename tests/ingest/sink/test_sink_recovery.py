"""Failures, restarts and other programs' upkeep change nothing about the rows that a stream leaves."""

from datetime import timedelta

import pyarrow as pa
import pytest

from icemeta.data.output import ParquetOutput
from icemeta.errors import InvalidArgument, NoSuchTable, StorageError, ValidationFailed
from icemeta.ingest.sink import DynamicSink, TableUpdater
from icemeta.spec import LongType, NestedField, Schema, StringType
from tests.support.sink import new_sink, parquet_files, rows, stored
from tests.support.tables import memory_catalog

UPSERT = {"equality_fields": "id", "upsert": True}


@pytest.fixture
def catalog():
    return memory_catalog()


def fail_to_prepare(sink, number, monkeypatch):
    def disk_full(self, group):
        raise StorageError("disk full")

    with monkeypatch.context() as patch, pytest.raises(StorageError, match="disk full"):
        patch.setattr(ParquetOutput, "write", disk_full)
        sink.prepare(number)


@pytest.mark.parametrize("memory", [1, 1 << 20])
def test_replayed_rows_keep_their_number_though_writing_them_failed(catalog, monkeypatch, memory):
    first, replay = new_sink(catalog), new_sink(catalog, max_buffered_bytes=memory)
    for sink in (first, replay):
        sink.write("db.t", rows(id=[0]))
    first.checkpoint(0)
    fail_to_prepare(replay, 0, monkeypatch)
    replay.write("db.t", rows(id=[1]))
    replay.checkpoint(1)
    assert stored(catalog, "db.t", "id") == [(0,), (1,)]
    assert replay.buffered_bytes == 0


@pytest.mark.parametrize("finish", ["commit", "state"])
def test_checkpoint_whose_files_failed_is_not_left_out(catalog, monkeypatch, finish):
    sink = new_sink(catalog)
    sink.write("db.t", rows(id=[0]))
    fail_to_prepare(sink, 0, monkeypatch)
    if finish == "state":
        state, sink = sink.state(), new_sink(catalog)
        sink.restore(state)
    sink.commit()
    assert stored(catalog, "db.t", "id") == [(0,)]


@pytest.mark.parametrize("restores_first", [False, True])
def test_restored_checkpoints_go_before_those_of_a_successor_with_lower_numbers(catalog, restores_first):
    old, successor = new_sink(catalog), new_sink(catalog, name="successor")
    old.write("db.t", rows(id=[1], v=["old"]), **UPSERT)
    old.prepare(9)
    if restores_first:
        successor.restore(old.state())
    successor.write("db.t", rows(id=[1], v=["new"]), **UPSERT)
    successor.prepare(0)
    successor.restore(old.state())
    successor.commit()
    assert stored(catalog, "db.t", "v") == [("new",)]


def test_state_whose_files_were_removed_is_refused_unless_it_is_stored(catalog):
    sink, states = new_sink(catalog), []
    for number in range(2):
        sink.commit()
        sink.write("db.t", rows(id=[number]))
        sink.prepare(number)
        states.append(sink.state())
    for path in parquet_files(catalog, "db.t"):
        catalog.load_table("db.t").storage.delete(path)
    new_sink(catalog).restore(states[0])
    with pytest.raises(ValidationFailed, match=r"checkpoint 1 .*\.parquet"):
        new_sink(catalog).restore(states[1])


@pytest.mark.parametrize("specs", [[()], [(), "id"]])
@pytest.mark.parametrize("memory", [1, 1 << 20])
def test_expiry_between_write_and_checkpoint_holds_nothing_up(catalog, memory, specs):
    sink = new_sink(catalog, max_buffered_bytes=memory)
    sink.write("db.t", rows(id=[1], v=["a"]), **UPSERT)
    sink.checkpoint(0)
    for value in "bc":
        sink.write("db.t", rows(id=[1], v=[value]), partition_by=specs[-1], **UPSERT)
    other = catalog.load_table("db.t")
    seen = other.metadata.current_snapshot().manifest_list
    for key in (2, 3):
        other.append(rows(id=[key], v=["other"]))
    catalog.runtime.sleep(60)
    other.expire_snapshots(timedelta(0), retain_last=1)
    assert not other.storage.exists(seen)
    sink.checkpoint(1)
    assert stored(catalog, "db.t", "v") == [("c",), ("other",), ("other",)]


def test_remembered_watermark_of_a_dropped_table_skips_nothing(catalog):
    updater = TableUpdater(catalog, refresh_ms=10**9)
    first, second = DynamicSink(updater, "feed"), DynamicSink(updater, "feed")
    first.write("db.t", rows(id=[1]))
    first.checkpoint(0)
    catalog.drop_table("db.t")
    catalog.create_table("db.t", rows(id=[1]).schema)
    second.write("db.t", rows(id=[1]))
    with pytest.raises(NoSuchTable):
        second.checkpoint(0)


@pytest.mark.parametrize(("partition_by", "expected"), [("id", [(1, "a"), (2, "b")]), ((), [(2, "b")])])
@pytest.mark.parametrize("folded", [False, True])
def test_overwrite_leaves_the_same_rows_whether_or_not_checkpoints_pile_up(catalog, folded, partition_by, expected):
    sink = new_sink(catalog, overwrite=True)
    for number, data in enumerate((rows(id=[1, 2], v=["a", "a"]), rows(id=[2], v=["b"]))):
        sink.write("db.t", data, partition_by=partition_by)
        (sink.prepare if folded else sink.checkpoint)(number)
    sink.commit()
    assert stored(catalog, "db.t", "id", "v") == expected
    assert len(catalog.load_table("db.t").snapshots()) == (1 if folded else 2)
    assert len(parquet_files(catalog, "db.t")) == len(expected) + (0 if folded else 1)


def test_replay_drops_no_column_that_came_later(catalog):
    for _ in range(2):
        sink = DynamicSink(TableUpdater(catalog, drop_unused_columns=True), "feed")
        for data in (rows(id=[1], a=[1]), rows(id=[2], b=[2]), rows(id=[3], a=[3], c=[3])):
            sink.write("db.t", data)
        sink.checkpoint(0)
        assert stored(catalog, "db.t", "id", "a", "c") == [(1, None, None), (2, None, None), (3, 3, 3)]


def test_declared_schema_does_not_hide_a_missing_key(catalog):
    schema = Schema((NestedField(1, "id", LongType()), NestedField(2, "v", StringType())))
    with pytest.raises(InvalidArgument, match="lack the equality field 'id'"):
        new_sink(catalog).write("db.t", rows(v=["a", "b"]), schema=schema, **UPSERT)


def test_declared_schema_takes_bare_keys_and_follows_the_rule_for_case(catalog):
    schema = Schema((NestedField(1, "id", LongType(), True), NestedField(2, "v", StringType(), True)), 0, (1,))
    sink = DynamicSink(TableUpdater(catalog, case_sensitive=False), "feed")
    sink.write("db.t", rows(ID=[1, 2], V=["a", "b"]), schema=schema)
    sink.write("db.t", rows(Id=[1], op=["delete"]), schema=schema, kind_column="op")
    sink.checkpoint(0)
    assert stored(catalog, "db.t", "id", "v") == [(2, "b")]


def test_small_slice_keeps_no_large_table_alive(catalog):
    sink, before = new_sink(catalog), pa.total_allocated_bytes()
    for number in range(10):
        sink.write("db.t", rows(id=pa.repeat(number, 500_000)).slice(7, 1))
    assert pa.total_allocated_bytes() - before < 1 << 20
    sink.checkpoint(0)
    assert stored(catalog, "db.t", "id") == [(number,) for number in range(10)]


def test_room_is_made_for_the_whole_of_a_large_batch(catalog):
    sink = new_sink(catalog, max_buffered_bytes=100_000)
    for name, count in (("db.a", 3000), ("db.b", 3000), ("db.c", 11_000)):
        sink.write(name, rows(id=range(count)))
        assert sink.buffered_bytes <= 100_000
