from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import pytest

from icemeta.manifests import EntryStatus, ManifestEntry
from icemeta.spec import SnapshotRef
from tests.support.scan import Lake, schema_of, spec_of

SCHEMA = schema_of(key="uuid", price="decimal(5,2)", ts="timestamptz")
SPECS = spec_of(("day", "day", 3)), spec_of(("key", "identity", 1), spec_id=1)
KEY = UUID(int=7)


def second(number):
    return datetime.fromtimestamp(number, UTC)


@pytest.fixture
def lake():
    lake = Lake(SCHEMA, *SPECS, version=3)
    lake.commit([lake.file("a", -1, price=(Decimal("-1.50"), Decimal("2.00")), ts=(-1_000_000, -1_000_000))])
    gone = ManifestEntry(EntryStatus.DELETED, lake.file("gone", 1), 2, 1, 1)
    lake.commit([lake.file("b", -1, rows=5), gone], [lake.file("c", KEY, spec_id=1)], [lake.vector("dv", "a", -1)])
    return lake


def by_path(table):
    table.validate(full=True)
    return {row["file_path"]: row for row in table.to_pylist()}


def test_files_have_readable_partitions_and_bounds_and_what_they_inherit(lake):
    files = by_path(lake.inspect.files())
    assert files.keys() == {"a", "b", "c", "dv"}
    assert files["a"]["partition"] == {"day": date(1969, 12, 31), "key": None}
    assert files["c"]["partition"] == {"day": None, "key": KEY}
    assert files["a"]["readable_metrics"]["price"] == {
        "column_size": None,
        "value_count": 10,
        "null_value_count": 0,
        "nan_value_count": 0,
        "lower_bound": Decimal("-1.50"),
        "upper_bound": Decimal("2.00"),
    }
    assert files["a"]["readable_metrics"]["ts"]["upper_bound"] == second(-1)
    assert [(files[path]["sequence_number"], files[path]["first_row_id"]) for path in "abc"] == [
        (1, 0),
        (2, 10),
        (2, 15),
    ]
    assert by_path(lake.inspect.delete_files())["dv"]["referenced_data_file"] == "a"
    assert by_path(lake.inspect.data_files(where="price > 5", stats=False)).keys() == {"b", "c"}
    assert by_path(lake.inspect.files(1)).keys() == {"a"}


def test_entries_include_deleted_ones(lake):
    statuses = {row["data_file"]["file_path"]: row["status"] for row in lake.inspect.entries().to_pylist()}
    assert statuses == {"a": 1, "b": 1, "c": 1, "dv": 1, "gone": 2}


def test_the_plan_as_a_table_has_residuals_and_deletes(lake):
    plan = by_path(lake.scan("ts < '1970-01-01'").plan_table())
    assert {path: (row["residual"], row["deletes"]) for path, row in plan.items()} == {
        "a": ("TRUE", ["dv"]),
        "b": ("TRUE", []),
        "c": ("ts < '1970-01-01T00:00:00.000000+00:00'", []),
    }


def test_partitions_total_their_live_files(lake):
    first, other = lake.inspect.partitions().to_pylist()
    assert first == {
        "partition": {"day": date(1969, 12, 31), "key": None},
        "spec_id": 0,
        "record_count": 15,
        "file_count": 2,
        "total_data_file_size_in_bytes": 200,
        "position_delete_record_count": 10,
        "position_delete_file_count": 1,
        "equality_delete_record_count": 0,
        "equality_delete_file_count": 0,
        "last_updated_at": second(2),
        "last_updated_snapshot_id": 2,
    }
    assert (other["partition"]["key"], other["file_count"]) == (KEY, 1)


def test_manifests_show_their_summaries_as_text(lake):
    first, *_, deletes, _ = lake.inspect.manifests().to_pylist()
    [summary] = first["partition_summaries"]
    assert (summary["name"], summary["lower_bound"], summary["upper_bound"]) == ("day", "1969-12-31", "1970-01-02")
    assert (first["added_data_files_count"], first["deleted_data_files_count"]) == (1, 1)
    assert (deletes["added_data_files_count"], deletes["added_delete_files_count"]) == (0, 1)


def test_history_tells_which_snapshots_were_rolled_back(lake):
    lake.change(refs={"main": SnapshotRef(1), "later": SnapshotRef(2, "tag", max_ref_age_ms=5)})
    assert lake.inspect.history()["is_current_ancestor"].to_pylist() == [True, False]
    assert lake.inspect.snapshots().select(["committed_at", "parent_id", "operation"]).to_pylist()[1] == {
        "committed_at": second(2),
        "parent_id": 1,
        "operation": "append",
    }
    assert list(lake.inspect.refs().to_pylist()[1].values()) == ["later", "TAG", 2, 5, None, None]


@pytest.mark.parametrize("name", ["snapshots", "history", "refs", "manifests", "entries", "files", "partitions"])
def test_an_empty_table_has_the_same_columns(lake, name):
    empty = getattr(Lake(SCHEMA, *SPECS).inspect, name)()
    assert (empty.num_rows, empty.schema) == (0, getattr(lake.inspect, name)().schema)


def test_an_unpartitioned_table_is_one_partition():
    lake = Lake(SCHEMA, version=1)
    lake.commit([lake.file("a"), lake.file("b")])
    assert lake.inspect.partitions().select([0, 1, 2]).to_pylist() == [
        {"spec_id": 0, "record_count": 20, "file_count": 2}
    ]
    assert lake.scan("FALSE").plan_table().schema == lake.scan().plan_table().schema
