import hashlib
import math
from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from icemeta.errors import InvalidArgument, Unsupported
from icemeta.ingest.history import (
    HistoryPolicy,
    IngestResult,
    PayloadConflict,
    PolicyRefused,
    adopt_history,
    history_schema,
    ingest_history,
    reconcile_history,
    stored_policy,
)
from tests.support.history import POLICY, data_files, new_table, stored, versions

OTHER = HistoryPolicy("id", "version", hash="value")


def counts(result):
    return result.inserted, result.skipped, result.conflicting


@pytest.mark.parametrize("version", [1, 2, 3])
def test_replays_are_skipped_whenever_they_arrive_and_late_versions_kept(version):
    table = new_table(properties={"format-version": str(version)})
    first = ingest_history(table, versions(("a", 2, "x", 10), ("a", 2, "x", 11), ("b", 2, None)), POLICY)
    assert (counts(first), first.snapshot_id) == ((2, 1, 0), table.metadata.current_snapshot_id)
    assert counts(ingest_history(table, versions(("b", 2, None, 20), ("a", 1, "w", 20)), POLICY)) == (1, 1, 0)
    assert stored(table) == [("a", 1, "w"), ("a", 2, "x"), ("b", 2, None)]
    assert table.scan(where="id = 'a' and version = 2").to_arrow()["arrived"].to_pylist() == [10]


def test_a_batch_with_nothing_new_commits_nothing():
    table = new_table()
    assert ingest_history(table, versions(), POLICY) == ingest_history(table, [], POLICY)
    assert stored_policy(table.metadata) is None
    ingest_history(table, versions(("a", 1, "x")), POLICY)
    before = table.metadata_location
    replay = versions(("a", 1, "x")).append_column("new", [[1]])
    assert ingest_history(table, replay, POLICY, add_columns=True) == IngestResult(inserted=0, skipped=1)
    assert table.refresh().metadata_location == before


@pytest.mark.parametrize("already", [[], [("a", 1, "x")]])
def test_one_conflict_rejects_the_whole_batch_with_its_schema_and_policy(already):
    table = new_table()
    ingest_history(table, versions(*already), POLICY)
    before, files = table.metadata_location, data_files(table)
    batch = versions(("a", 1, "y"), ("a", 1, "y" if already else "x"), ("b", 1, "x"), ("b", 1, "x"))
    with pytest.raises(PayloadConflict, match="id='a', version=1") as refusal:
        ingest_history(table, batch.append_column("new", [[1] * 4]), POLICY, add_columns=True)
    assert (counts(refusal.value.result), refusal.value.examples) == ((0, 1, 2), (("a", 1),))
    assert (table.refresh().metadata_location, data_files(table)) == (before, files)


NAN = math.nan
NESTED = pa.list_(pa.struct([("x", pa.float64())]))
MAP = pa.map_(pa.string(), pa.float32())


@pytest.mark.parametrize(
    ("type_", "first", "second", "same"),
    [
        (pa.float64(), NAN, -NAN, True),
        (pa.float64(), NAN, None, False),
        (pa.float64(), 0.0, -0.0, True),
        (pa.string(), "", None, False),
        (pa.uuid(), UUID(int=1).bytes, UUID(int=2).bytes, False),
        (NESTED, [{"x": NAN}, None, {"x": None}], [{"x": NAN}, None, {"x": None}], True),
        (NESTED, [None], [{"x": None}], False),
        (NESTED, [], None, False),
        (NESTED, [{"x": 1}, {"x": 2}], [{"x": 2}, {"x": 1}], False),
        (NESTED, [{"x": 1}], [{"x": 1}, {"x": 1}], False),
        (MAP, [("a", NAN), ("b", None)], [("b", None), ("a", NAN)], True),
        (MAP, [("a", 1), ("b", 2)], [("b", 1), ("a", 2)], False),
    ],
)
def test_null_equals_null_and_nan_equals_nan_at_any_depth(type_, first, second, same):
    def rows(*values):
        return pa.table({"id": ["a"] * len(values), "version": [1] * len(values), "value": pa.array(values, type_)})

    table = new_table(rows(first).schema)
    within = reconcile_history(table, rows(first, second), POLICY)
    ingest_history(table, rows(first), POLICY)
    against_stored = reconcile_history(table, rows(second), POLICY)
    assert within.versions_conflicting == against_stored.versions_conflicting == (0 if same else 1)


@pytest.mark.parametrize(
    "values",
    [
        pa.array([UUID(int=2**127).bytes, UUID(int=1).bytes], pa.uuid()),
        pa.array([b"\xff", b"\0"]),
        pa.array([True, False]),
        pa.array([Decimal("-1.50"), Decimal("1.50")]),
        pa.array([date(1900, 1, 1), date(2024, 1, 1)]),
        pa.array([datetime(1900, 1, 1, tzinfo=UTC), datetime(2024, 1, 1, tzinfo=UTC)]),
        pa.array([-0.0, 0.1], pa.float32()),
        pa.array(["é" * 200 + "a", "é" * 200 + "b"]),
    ],
    ids=lambda values: str(values.type),
)
@pytest.mark.parametrize("partition_by", [[], ["id"]])
def test_any_scalar_type_identifies(values, partition_by):
    rows = pa.table({"id": values, "version": values, "value": ["x", "y"]})
    table = new_table(rows.schema, partition_by=partition_by)
    assert counts(ingest_history(table, rows[:1], POLICY)) == (1, 0, 0)
    assert counts(ingest_history(table, rows, POLICY)) == (1, 1, 0)
    assert counts(ingest_history(table, rows, POLICY)) == (0, 2, 0)


def test_with_a_hash_nothing_else_is_compared():
    table = new_table()
    ingest_history(table, versions(("a", 1, "h1", 1)), OTHER)
    assert counts(ingest_history(table, versions(("a", 1, "h1", 2)), OTHER)) == (0, 1, 0)
    with pytest.raises(PayloadConflict):
        ingest_history(table, versions(("a", 1, "h2", 1)), OTHER)


@pytest.mark.parametrize(
    ("row", "message"),
    [
        ((None, 1, "h"), "'id' has no value in record 2"),
        ((" \t", 1, "h"), "'id' has a blank value"),
        (("a", None, "h"), "'version' has no value"),
        (("a", 2, ""), "'value' has a blank value"),
    ],
)
def test_identities_and_hashes_need_a_value(row, message):
    with pytest.raises(InvalidArgument, match=f"today.csv: Column {message}"):
        ingest_history(new_table(), {"today.csv": versions(("a", 1, "h"), row)}, OTHER)


def test_an_identity_is_finite_and_scalar():
    for version, message in ((math.inf, "not finite"), ([1], "cannot identify")):
        with pytest.raises(InvalidArgument, match=message):
            history_schema(pa.table({"id": ["a"], "version": [version], "value": ["x"]}), POLICY)


@pytest.mark.parametrize(
    "arguments", [("a", "a", ["p"]), ("a", "b"), ("a", "b", ["p"], "h"), ("a", "b", ["a"]), ("a", "b", (), "b")]
)
def test_a_policy_has_two_identity_columns_and_one_way_to_compare(arguments):
    with pytest.raises(InvalidArgument):
        HistoryPolicy(*arguments)


def test_each_part_is_checked_before_its_gaps_become_nulls():
    with pytest.raises(InvalidArgument, match="Part 2 of the batch has no column 'value'"):
        ingest_history(new_table(), [versions(("a", 1, "x")), versions(("b", 1, "x")).drop_columns("value")], POLICY)


def test_payloads_compare_after_alignment_to_the_table():
    table = new_table()
    ingest_history(table, versions(("a", 1, "x")), POLICY)
    narrow = pa.table({"value": pa.array(["x"]).dictionary_encode(), "version": pa.array([1], pa.int8()), "id": ["a"]})
    assert counts(ingest_history(table, narrow, POLICY)) == (0, 1, 0)


def test_new_columns_come_in_the_same_commit_and_only_where_allowed():
    table = new_table()
    ingest_history(table, versions(("a", 1, "x")).append_column("meta", [[{"a": 1}]]), POLICY, add_columns=True)
    batch = versions(("a", 2, "x")).append_column("meta", [[{"a": 2, "b": "new"}]])
    with pytest.raises(InvalidArgument, match="no column 'meta.b'"):
        ingest_history(table, batch, POLICY)
    ingest_history(table, batch, POLICY, add_columns=True)
    assert len(table.metadata.metadata_log) == 2
    rows = table.scan().to_arrow().sort_by("version")
    assert rows["meta"].to_pylist() == [{"a": 1, "b": None}, {"a": 2, "b": "new"}]


def test_the_stored_policy_has_a_fixed_form():
    text = (
        '{"columns":[{"id":3,"name":"a","type":"decimal(9,2)"},'
        '{"id":4,"name":"b","type":{"list":[{"id":5,"name":"element","type":"long"}]}}],"comparison":"payload",'
        '"entity":{"id":1,"name":"id","type":"string"},"format":1,"version":{"id":2,"name":"version","type":"long"}}'
    )
    rows = pa.table({"id": ["a"], "version": [1], "a": pa.array([1], pa.decimal128(9, 2)), "b": [[1]]})
    table, policy = new_table(rows.schema), HistoryPolicy("id", "version", ["b", "a"])
    ingest_history(table, rows, policy)
    assert table.properties["icemeta.history.policy"] == text
    assert table.properties["icemeta.history.fingerprint"] == hashlib.sha256(text.encode()).hexdigest()
    assert stored_policy(table.metadata) == policy
    later = text.replace('"format":1', '"format":2')
    table.set_properties({"icemeta.history.policy": later})
    with pytest.raises(PolicyRefused, match="edited"):
        ingest_history(table, rows, policy)
    table.set_properties({"icemeta.history.fingerprint": hashlib.sha256(later.encode()).hexdigest()})
    with pytest.raises(Unsupported, match="later icemeta"):
        ingest_history(table, rows, policy)


def test_another_policy_is_refused_until_it_is_adopted_in_place_of_the_first():
    table = new_table()
    ingest_history(table, versions(("a", 1, "x")), POLICY)
    for attempt in (lambda: ingest_history(table, versions(("a", 1, "x")), OTHER), lambda: adopt_history(table, OTHER)):
        with pytest.raises(PolicyRefused, match="payload value.*hash value"):
            attempt()
    adopt_history(table, OTHER, replace=True)
    assert counts(ingest_history(table, versions(("a", 1, "x")), OTHER)) == (0, 1, 0)


def test_a_column_that_was_dropped_and_added_again_is_not_the_bound_one():
    table = new_table()
    ingest_history(table, versions(("a", 1, "x")), POLICY)
    table.update_schema().delete_column("id").commit()
    table.update_schema().add_column("id", "string").commit()
    with pytest.raises(PolicyRefused, match="field ids"):
        ingest_history(table, versions(("a", 1, "x")), POLICY)


def test_a_table_with_rows_must_be_adopted_which_validates_it():
    table = new_table()
    table.append(versions(("a", 1, "x")))
    with pytest.raises(PolicyRefused, match="no history policy"):
        ingest_history(table, versions(("b", 1, "x")), POLICY)
    for row, message in ((("a", 1, "x", 9), "more than once.*id='a', version=1"), (("", 1, "x", 9), "blank value")):
        table.append(versions(row))
        with pytest.raises(PolicyRefused, match=message):
            adopt_history(table, POLICY)
        table.delete("arrived = 9")
    assert adopt_history(table, POLICY) == table.metadata.current_snapshot_id
    assert adopt_history(table, POLICY) is None
    assert counts(ingest_history(table, versions(("a", 1, "x"), ("b", 1, "x")), POLICY)) == (1, 1, 0)


def test_reconciliation_counts_distinct_versions_and_every_conflict():
    table = new_table()
    ingest_history(table, versions(("a", 1, "x"), ("b", 1, "x")), POLICY)
    batch = versions(*[("a", 1, "x")] * 2, ("b", 1, "y"), *[("c", 1, "x")] * 3, ("d", 1, "x"), ("d", 1, "y"))
    found = reconcile_history(table, batch, POLICY)
    assert (found.versions_present, found.versions_missing, found.versions_conflicting) == (1, 1, 2)
    assert (found.snapshot_id, found.policy_bound) == (table.metadata.current_snapshot_id, True)


ROWS = st.tuples(st.sampled_from("abcd"), st.integers(1, 4), st.sampled_from(["x"] * 8 + [None]))


@given(st.lists(st.lists(ROWS, max_size=8), max_size=5), st.sampled_from([[], ["bucket(2, id)"], ["arrived"]]))
def test_any_sequence_of_batches_agrees_with_a_dictionary(batches, partition_by):
    table, model = new_table(partition_by=partition_by, properties={"write.parquet.row-group-limit": "2"}), {}
    for arrived, rows in enumerate(batches):
        batch, merged = versions(*((*row, arrived) for row in rows)), dict(model)
        if all(merged.setdefault(row[:2], row[2]) == row[2] for row in rows):
            assert ingest_history(table, batch, POLICY).inserted == len(merged) - len(model)
            model = merged
        else:
            with pytest.raises(PayloadConflict):
                ingest_history(table, batch, POLICY)
    assert stored(table) == sorted((*key, value) for key, value in model.items())
