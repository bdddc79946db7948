"""The key generator."""

import os
import subprocess
import sys
from dataclasses import replace
from decimal import Decimal
from uuid import UUID

import numpy as np
import pyarrow as pa
import pytest

from icemeta.ingest.sink import KeyGenerator, Route
from icemeta.spec import PartitionSpec, SortOrder
from icemeta.spec.arrow import schema_from_arrow
from tests.support.sink import new_sink, rows
from tests.support.tables import memory_catalog

IDS = np.random.default_rng(0).permutation(6000)
DATA = rows(id=pa.array(IDS, pa.int32()), region=[f"r{each % 30}" for each in IDS], skewed=IDS**3)


def route(data=DATA, partition_by=(), sort_by=(), table="db.t", **options):
    schema = schema_from_arrow(data.schema)
    options = {"parallelism": 3, "sort_order": SortOrder.of(schema, *sort_by), **options}
    return Route(table, schema, PartitionSpec.of(schema, *partition_by), **options)


def writers_of(values, writers):
    return max(len(set(writers[values == value])) for value in set(values))


@pytest.mark.parametrize("mode", ["none", "hash", "range"])
def test_rows_without_any_key_take_turns_even_one_at_a_time(mode):
    keys, plain = KeyGenerator(8), route(distribution=mode)
    assert sorted(np.bincount(keys.select(plain, DATA)))[-3:] == [2000] * 3
    assert len({int(keys.select(plain, DATA.slice(at, 1))[0]) for at in range(3)}) == 3


@pytest.mark.parametrize("mode", ["none", "hash", "range"])
def test_equal_keys_meet_at_one_of_the_tables_writers(mode):
    writers = KeyGenerator(8).select(route(distribution=mode, equality_ids=(2,), sort_by=["skewed"]), DATA)
    assert writers_of(IDS % 30, writers) == 1
    assert set(writers) == set(KeyGenerator(8).select(route(), DATA))


def test_hash_keeps_a_partition_together():
    writers = KeyGenerator(8).select(route(partition_by=["truncate(100, id)"], distribution="hash"), DATA)
    assert (writers_of(IDS // 100, writers), len(set(writers))) == (1, 3)


def test_parallelism_is_capped_and_tables_spread_over_all_writers():
    keys = KeyGenerator(4)
    assert set(keys.select(route(parallelism=99), DATA)) == {0, 1, 2, 3}
    assert {keys.selector(route(table=f"db.t{n}", parallelism=1)).writers[0] for n in range(30)} == {0, 1, 2, 3}


@pytest.mark.parametrize("order", ["skewed", "skewed desc"])
def test_range_gives_even_disjoint_ranges_of_skewed_values(order):
    writers = KeyGenerator(8).select(route(sort_by=[order], distribution="range"), DATA)
    assert np.count_nonzero(np.diff(writers[np.argsort(IDS)])) == 2
    assert all(1700 < count < 2300 for count in np.unique(writers, return_counts=True)[1])


def test_range_keeps_its_sample_until_the_checkpoint():
    keys, ranged = KeyGenerator(3), route(sort_by=["id"], distribution="range")
    low = DATA.filter(pa.array(IDS < 1000))
    keys.sample(ranged, DATA)
    assert len(set(keys.select(ranged, low))) == 1
    keys.checkpoint()
    assert len(set(keys.select(ranged, low))) == 3


def test_selectors_are_cached_and_rebuilt_on_any_change():
    keys = KeyGenerator(8)
    first = keys.selector(route())
    assert keys.selector(route()) is first
    changed = (route(rows(x=[1])), route(partition_by=["id"]), route(distribution="hash"), route(parallelism=2))
    assert all(keys.selector(each) is not first for each in changed)


@pytest.mark.parametrize("mode", ["none", "hash", "range"])
def test_key_keeps_its_writer_until_the_checkpoint_whatever_changes(mode):
    keys = KeyGenerator(8, cache_size=1)
    before = keys.select(route(partition_by=["bucket(9, id)"], equality_ids=(1,), distribution=mode), DATA)
    keys.select(route(table="db.other"), DATA)
    wider = rows(id=IDS, extra=IDS)
    changed = route(wider, equality_ids=(1,), parallelism=7)
    assert (keys.select(changed, wider) == before).all()
    assert (keys.select(replace(changed, distribution="range"), wider.slice(9, 5)) == before[9:14]).all()
    keys.checkpoint()
    assert len(set(keys.select(changed, wider))) == 7


@pytest.mark.parametrize("mode", ["hash", "range"])
@pytest.mark.parametrize(
    "values",
    [
        pa.array([True, False, None]),
        pa.array([float("nan"), 1.5, None], pa.float32()),
        pa.array([Decimal("1.5"), Decimal("-2.5"), None]),
        pa.array([UUID(int=1).bytes, UUID(int=2).bytes, None], pa.uuid()),
        pa.array([b"", b"\xff", None]),
        pa.array([1, -5, None], pa.date32()),
        pa.array([1, 5, None], pa.time64("us")),
        pa.array([None] * 3, pa.string()),
    ],
    ids=lambda values: str(values.type),
)
def test_every_partition_type_routes_equal_values_alike(mode, values):
    data = rows(v=pa.chunked_array([values, values]))
    writers = KeyGenerator(4).select(route(data, ["v"], distribution=mode), data)
    assert list(writers[:3]) == list(writers[3:])


def test_every_process_routes_alike():
    code = """
import pyarrow as pa
from icemeta.ingest.sink import KeyGenerator, Route
from icemeta.spec.arrow import schema_from_arrow
rows = pa.table({"k": [str(n) for n in range(9000)]})
for mode in ("hash", "range"):
    route = Route("db.t", schema_from_arrow(rows.schema), equality_ids=(1,), distribution=mode, parallelism=3)
    print(*KeyGenerator(64).select(route, rows))
"""
    first, second = (
        subprocess.check_output([sys.executable, "-c", code], env={**os.environ, "PYTHONHASHSEED": seed})
        for seed in "12"
    )
    assert first == second
    assert len(set(first.split())) == 3


def test_sink_writes_files_with_disjoint_bounds_under_range():
    catalog = memory_catalog()
    table = catalog.create_table("db.t", DATA.schema, sort_by="id")
    sink = new_sink(catalog)
    sink.write("db.t", DATA, distribution="range", parallelism=3)
    sink.checkpoint(0)
    assert [len(list(table.refresh().scan(where).plan_files())) for where in (None, "id = 10", "id = 3000")] == [
        3,
        1,
        1,
    ]
