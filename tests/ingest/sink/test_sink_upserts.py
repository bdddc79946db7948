"""Upserts and deletes: a table holds what applying each change in turn would leave."""

from datetime import date, datetime

import pyarrow as pa
import pytest

from icemeta.errors import InvalidArgument, Unsupported
from icemeta.ingest.sink import DynamicSink, TableUpdater
from icemeta.spec import LongType, NestedField, Schema, StringType
from tests.support.sink import COLUMNS, before_first, change_stream, feed, intercepted, modelled, new_sink, rows, stored
from tests.support.tables import memory_catalog

UPSERT = {"equality_fields": "id", "upsert": True}
KEYED = Schema((NestedField(1, "id", LongType(), True), NestedField(2, "v", StringType(), True)), 0, (1,))


@pytest.fixture
def catalog():
    return memory_catalog()


@pytest.mark.parametrize("seed", range(4))
@pytest.mark.parametrize("memory", [1, 12_000, 1 << 20])
@pytest.mark.parametrize("version", [1, 2, 3])
def test_any_mix_of_changes_matches_the_model(catalog, version, memory, seed):
    stream = change_stream(seed, version=version)
    feed(new_sink(catalog, version, max_buffered_bytes=memory), stream)
    for name in ("db.a", "db.b"):
        assert stored(catalog, name, *COLUMNS) == modelled(stream, name)
        assert catalog.load_table(name).check(data_files=True).ok


def test_last_row_wins_in_one_snapshot_across_a_widened_key_and_a_new_column(catalog):
    sink = new_sink(catalog)
    sink.write("db.t", rows(id=pa.array([1, 2, 1], pa.int32()), v=["a", "b", "c"]), **UPSERT)
    sink.write("db.t", rows(id=[2, 3], v=["d", "e"], extra=[7, 8]), **UPSERT)
    sink.write("db.t", rows(id=pa.array([3], pa.int32()), v=["f"]), **UPSERT)
    sink.checkpoint(0)
    assert stored(catalog, "db.t", "id", "v", "extra") == [(1, "c", None), (2, "d", 7), (3, "f", None)]
    assert len(catalog.load_table("db.t").snapshots()) == 1


def test_date_key_still_matches_once_it_is_a_timestamp(catalog):
    sink = new_sink(catalog, 3)
    sink.write("db.t", rows(id=[date(2024, 1, 1), date(2024, 1, 2)], v=["a", "b"]), **UPSERT, parallelism=3)
    sink.write("db.t", rows(id=[datetime(2024, 1, 1)], v=["c"]), **UPSERT, parallelism=3)
    sink.checkpoint(0)
    assert stored(catalog, "db.t", "v") == [("b",), ("c",)]


def test_nested_and_null_keys_match(catalog):
    sink = new_sink(catalog)
    for number, values in enumerate((["a", "b", "c"], ["d", "e", "f"])):
        keys = [{"k": number, "x": 1.5}, None, {"k": None, "x": 2.5}]
        sink.write("db.t", rows(s=keys, v=values), equality_fields="s.k", upsert=True, parallelism=2)
        sink.checkpoint(number)
    assert stored(catalog, "db.t", "v") == [("a",), ("d",), ("f",)]


def test_spilled_steps_appear_in_one_commit(catalog):
    sink = new_sink(catalog, max_buffered_bytes=1)
    for value in "abc":
        sink.write("db.t", rows(id=[1], v=[value]), **UPSERT)
    assert stored(catalog, "db.t", "v") == []
    sink.checkpoint(0)
    table = catalog.load_table("db.t")
    assert (len(table.snapshots()), len(table.metadata.metadata_log)) == (3, 1)
    assert stored(catalog, "db.t", "v") == [("c",)]


def test_each_batch_deletes_by_its_own_equality_fields(catalog):
    sink = new_sink(catalog)
    sink.write("db.t", rows(id=[1, 2], v=["a", "b"]), **UPSERT)
    sink.write("db.t", rows(id=[3], v=["a"]), equality_fields="v", upsert=True)
    sink.write("db.t", rows(id=[2], v=["a"]), **UPSERT)
    sink.checkpoint(0)
    assert stored(catalog, "db.t", "id", "v") == [(2, "a"), (3, "a")]


def test_deletes_stay_in_their_partition_while_one_spec_holds_rows(catalog):
    sink = new_sink(catalog)
    for number in range(2):
        sink.write("db.t", rows(id=[1, 2], v=["a", "b"]), partition_by="id", **UPSERT)
        sink.checkpoint(number)
    table = catalog.load_table("db.t")
    assert [len(task.deletes) for task in table.scan().plan_files() if task.deletes] == [1, 1]
    assert len(table.metadata.partition_specs) == 1


def test_upsert_reaches_rows_under_an_older_spec_that_the_key_does_not_decide(catalog):
    sink = new_sink(catalog)
    sink.write("db.t", rows(id=[1, 2], v=["a", "b"]), partition_by="v")
    sink.checkpoint(0)
    sink.write("db.t", rows(id=[1], v=["c"]), partition_by="bucket(4, id)", **UPSERT)
    sink.checkpoint(1)
    assert stored(catalog, "db.t", "id", "v") == [(1, "c"), (2, "b")]
    assert [str(part.transform) for part in catalog.load_table("db.t").spec().fields] == ["bucket[4]"]


def test_upsert_reaches_rows_that_a_rival_adds_under_a_new_spec_during_the_commit(catalog):
    def rival():
        other = new_sink(catalog, name="rival")
        other.write("db.t", rows(id=[1], v=["rival"]), partition_by="v")
        other.checkpoint(0)

    sink = new_sink(intercepted(catalog, before_first("commit", rival)))
    sink.write("db.t", rows(id=[1], v=["ours"]), partition_by="id", **UPSERT)
    sink.checkpoint(0)
    assert stored(catalog, "db.t", "v") == [("ours",)]


def test_identifier_fields_stand_in_and_stay_required_for_nullable_arrow(catalog):
    catalog.create_table("db.t", KEYED)
    sink = new_sink(catalog)
    sink.write("db.t", rows(id=[1, 1], v=["a", "b"]), upsert=True)
    with pytest.raises(InvalidArgument, match=r"db\.t: Column 'id' is required"):
        sink.write("db.t", rows(id=[2, None], v=["c", "d"]), upsert=True)
    sink.checkpoint(0)
    assert stored(catalog, "db.t", "id", "v") == [(1, "b")]


def test_batch_of_bare_keys_deletes_and_leaves_the_schema_alone(catalog):

    sink = DynamicSink(TableUpdater(catalog, drop_unused_columns=True), "feed")
    sink.write("db.t", rows(id=[1, 2], v=["a", "b"]), schema=KEYED)
    sink.checkpoint(0)
    sink.write("db.t", rows(id=[1], op=["DELETE"]), kind_column="op")
    sink.checkpoint(1)
    assert stored(catalog, "db.t", "id", "v") == [(2, "b")]
    assert len(catalog.load_table("db.t").metadata.schemas) == 1


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"upsert": True}, "need equality_fields"),
        ({**UPSERT, "partition_by": "v"}, "must include 'v'"),
        ({"equality_fields": "id", "distribution": "hash", "partition_by": "v"}, "must include 'v'"),
        ({"equality_fields": "nope", "upsert": True}, "no column 'nope'"),
        ({"equality_fields": "id", "kind_column": "v"}, "holds 'a'"),
        ({"kind_column": "op"}, "one column 'op'"),
        ({"distribution": "random"}, "not 'random'"),
        ({"partition_by": "day(v)"}, "cannot apply day"),
    ],
)
@pytest.mark.parametrize("exists", [False, True])
def test_refused_batch_changes_nothing(catalog, options, message, exists):
    before = exists and catalog.create_table("db.t", rows(id=[1]).schema).metadata_location
    with pytest.raises(InvalidArgument, match=message):
        new_sink(catalog).write("db.t", rows(id=[1], v=["a"]), **options)
    assert (catalog.table_exists("db.t") and catalog.load_table("db.t").metadata_location) == before


def test_missing_key_column_is_not_taken_for_null(catalog):
    catalog.create_table("db.t", rows(id=[1], v=["a"]).schema)
    with pytest.raises(InvalidArgument, match="lack the equality field 'id'"):
        new_sink(catalog).write("db.t", rows(v=["a"]), **UPSERT)


def test_v1_refuses_upserts_by_name(catalog):
    with pytest.raises(Unsupported, match=r"db\.t: Format version 1"):
        new_sink(catalog, 1).write("db.t", rows(id=[1]), **UPSERT)
