from random import Random

import numpy as np
import pyarrow as pa
import pytest

import icemeta
from icemeta.data import reader
from icemeta.data.deletes import write_equality_deletes
from icemeta.data.parquet import ParquetInput
from icemeta.ingest.history import ingest_history, lookup, reconcile_history
from tests.support.history import POLICY, SCHEMA, new_table, versions
from tests.support.parquet import parquet_file

PREFIX = "customer-with-a-long-prefix-"


def entities(numbers, version=1):
    names = pa.array([f"{PREFIX}{number:07d}" for number in numbers])
    return pa.table({"id": names, "version": np.full(len(names), version), "value": names, "arrived": numbers})


@pytest.fixture
def reads(monkeypatch):
    """The rows and the column names of every read of a row group."""
    seen, real = [], ParquetInput.read

    def read(self, group, fields, *rest):
        seen.append((self.groups[group].num_rows, [field.name for field in fields]))
        return real(self, group, fields, *rest)

    monkeypatch.setattr(ParquetInput, "read", read)
    return seen


def test_rows_read_stay_flat_as_unrelated_entities_with_the_same_versions_grow_a_hundredfold(reads):
    def rows_read(count):
        table = new_table(properties={"write.parquet.row-group-limit": "1000"})
        ingest_history(table, entities(np.random.default_rng(0).permutation(count)), POLICY)
        reads.clear()
        assert ingest_history(table, entities([5, 7, count + 1]), POLICY).skipped == 2
        return sum(rows for rows, _ in reads)

    assert rows_read(1000) == rows_read(100_000) == 2000
    assert {name for _, names in reads for name in names} == {"id", "version", "value"}


def test_memory_stays_flat_where_the_batch_is_spread_over_every_row_group(monkeypatch):
    def peak(count):
        table = new_table(properties={"write.parquet.row-group-limit": "400"})
        ingest_history(table, entities(np.arange(count)), POLICY)
        batch, used, real = entities(np.arange(0, count, count // 1000)), [], ParquetInput.read
        start = pa.total_allocated_bytes()
        with monkeypatch.context() as patch:
            patch.setattr(ParquetInput, "read", lambda *args: used.append(pa.total_allocated_bytes()) or real(*args))
            assert ingest_history(table, batch, POLICY).skipped == 1000
        return max(used) - start

    # The larger table is 16 MB in memory.
    assert peak(200_000) < peak(2000) + 1_000_000


def test_pairs_prune_where_entities_and_versions_alone_would_not(reads):
    table = new_table()
    ingest_history(table, entities([1], version=1), POLICY)
    ingest_history(table, entities([2], version=2), POLICY)
    assert ingest_history(table, [entities([1], version=2), entities([2], version=1)], POLICY).inserted == 2
    assert reads == []


@pytest.mark.parametrize("count", [10, 3000])
def test_files_are_pruned_by_bounds_that_reach_past_a_shared_prefix(count, monkeypatch):
    table = new_table()
    for start in range(0, 3 * count, count):
        ingest_history(table, entities(np.arange(start, start + count)), POLICY)
    plans, real = [], lookup.plan_files
    monkeypatch.setattr(lookup, "plan_files", lambda *arguments: plans.append(real(*arguments)) or plans[-1])
    assert ingest_history(table, entities(np.arange(count, 2 * count)), POLICY).skipped == count
    assert [len(plan) for plan in plans] == [1]


def test_a_deleted_version_is_not_stored():
    table = new_table()
    ingest_history(table, versions(("a", 1, "x"), ("b", 1, "x")), POLICY)
    table.row_delta(deletes=write_equality_deletes(table.metadata, table.storage, pa.table({"id": ["a"]}), ["id"]))
    assert ingest_history(table, versions(("a", 1, "y"), ("b", 1, "x")), POLICY).inserted == 1


@pytest.mark.parametrize("threads", [False, True])
@pytest.mark.parametrize("dictionary", [False, True])
def test_a_lookup_agrees_with_a_set_whatever_the_order_and_encoding(tmp_path, monkeypatch, dictionary, threads):
    monkeypatch.setattr(reader, "THREADED_WORK", 0 if threads else 1 << 40)
    random = Random(3)
    pairs = [(f"e{entity}", version) for entity in range(40) for version in range(5)]
    held = random.sample(pairs, 120)
    table = icemeta.create_table(tmp_path / "table", SCHEMA)
    rows = versions(*((*pair, repr(pair)) for pair in held))
    table.add_files(parquet_file(tmp_path / "a.parquet", rows, row_group_size=25, use_dictionary=dictionary))
    for sent in (sorted(held)[30:60], held[20:70], random.choices(pairs, k=150)):
        changed = set(random.sample(sent, 5))
        found = reconcile_history(
            table, versions(*((*pair, repr(pair) * (1 + (pair in changed))) for pair in sent)), POLICY
        )
        assert found.versions_conflicting == len(changed & set(held))
        assert found.versions_present == len(set(sent) & set(held) - changed)
        assert found.versions_missing == len(set(sent) - set(held))
