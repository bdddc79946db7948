"""Which concurrent changes each producer tolerates, at each level of isolation.

The table has the files `a` (ids 0-9, region x), `b` (ids 10-19, region x) and `c` (ids 20-29, region y).
"""

import json
from pathlib import Path

import pytest

import icemeta
from icemeta import InvalidArgument, ValidationFailed
from tests.support.tables import (
    SCHEMA,
    after,
    another_handle,
    avro_files,
    data_file,
    equality_delete,
    expire_all_but_heads,
    live_entries,
    live_names,
    new_table,
    path_of,
    position_delete,
    reachable_files,
    scripted,
)

X, Y = ("x",), ("y",)
A, NEW = path_of("a"), data_file("new", partition=X, ids=(0, 9))


@pytest.fixture
def table():
    table = new_table(partition_by=["region"])
    for name, partition, low in (("a", X, 0), ("b", X, 10), ("c", Y, 20)):
        table.append_files([data_file(name, partition=partition, ids=(low, low + 9))])
    return table


RIVALS = {
    "append_in": lambda t: t.append_files([data_file("r", partition=X, ids=(1, 2))]),
    "append_out": lambda t: t.append_files([data_file("r", partition=Y, ids=(90, 99))]),
    "position_a": lambda t: t.row_delta(deletes=[position_delete("r", "a", X)]),
    "position_b": lambda t: t.row_delta(deletes=[position_delete("r", "b", X)]),
    "equality_a": lambda t: t.row_delta(deletes=[equality_delete("r", X, ids=(3, 3))]),
    "deletes_out": lambda t: t.row_delta(deletes=[position_delete("r", "c", Y)]),
    "drop_a": lambda t: t.delete_files([A]),
    "compact_a": lambda t: t.rewrite_files([A], [data_file("r", partition=X, ids=(0, 9))]),
    "compact_out": lambda t: t.rewrite_files([path_of("c")], [data_file("r", partition=Y, ids=(20, 29))]),
    "manifests": lambda t: t.rewrite_manifests(),
}
IN_X = {"conflict_filter": "region = 'x'"}
RANGE = "position_a position_b equality_a drop_a compact_a"

# For each operation: the rivals that always fail it, then those that snapshot and serializable isolation add.
OPERATIONS = {
    "overwrite_by_filter": (lambda t, **o: t.overwrite([NEW], "region = 'x'", **o), "", RANGE, "append_in"),
    "overwrite_with_a_wider_conflict_filter": (
        lambda t, **o: t.overwrite([NEW], "region = 'x'", conflict_filter="true", **o),
        *("", f"{RANGE} deletes_out compact_out", "append_in append_out"),
    ),
    "overwrite_files": (
        lambda t, **o: t.overwrite([NEW], remove=[A], **IN_X, **o),
        *("drop_a compact_a", "position_a equality_a", "append_in"),
    ),
    "overwrite_files_with_no_filter": (
        lambda t, **o: t.overwrite([NEW], remove=[A], **o),
        *("drop_a compact_a", "position_a equality_a", "append_in append_out"),
    ),
    "replace_partitions": (lambda t, **o: t.replace_partitions([NEW], **o), "", RANGE, "append_in"),
    "row_delete": (
        lambda t, **o: t.row_delta(deletes=[position_delete("d", "a", X)], **IN_X, **o),
        *("drop_a compact_a", "", "append_in"),
    ),
    "row_delete_over_several_files": (
        lambda t, **o: t.row_delta(deletes=[position_delete("d", None, X)], **IN_X, **o),
        *("", "compact_a", "append_in"),
    ),
    "row_update": (
        lambda t, **o: t.row_delta([NEW], [position_delete("d", "a", X)], **IN_X, **o),
        *("drop_a compact_a", "position_a position_b equality_a", "append_in"),
    ),
    "row_update_over_several_files": (
        lambda t, **o: t.row_delta([NEW], [position_delete("d", None, X)], **IN_X, **o),
        *("", RANGE, "append_in"),
    ),
    "row_delta_that_removes_a_file": (
        lambda t, **o: t.row_delta(deletes=[position_delete("d", "b", X)], remove=[A], **IN_X, **o),
        *("drop_a compact_a", "position_a equality_a", "append_in"),
    ),
}
WITHOUT_LEVELS = {
    "append": (lambda t: t.append_files([NEW]), ""),
    "delete_by_filter": (lambda t: t.delete("region = 'x'"), ""),
    "delete_by_path": (lambda t: t.delete_files([A]), "drop_a compact_a"),
    "delete_by_path_if_there": (lambda t: t.delete_files([A], missing_ok=True), ""),
    "rewrite_files": (lambda t: t.rewrite_files([A], [NEW]), "drop_a compact_a position_a"),
    "rewrite_files_at_a_new_number": (
        lambda t: t.rewrite_files([A], [NEW], keep_sequence_number=False),
        "drop_a compact_a position_a equality_a",
    ),
    "rewrite_manifests": (lambda t: t.rewrite_manifests(), ""),
}


def failing_rivals(table, operation):
    """Each rival commits between our attempt's load and its request, and is then rolled back."""
    failing, start = set(), table.current_snapshot().snapshot_id
    for name, rival in RIVALS.items():
        try:
            operation(scripted(table, after(lambda rival=rival: rival(another_handle(table)))))
        except ValidationFailed:
            failing.add(name)
        assert avro_files(table) == reachable_files(table)
        another_handle(table).rollback(start)
    return failing


@pytest.mark.parametrize(("depth", "isolation"), [(1, "none"), (2, "snapshot"), (3, "serializable"), (3, None)])
@pytest.mark.parametrize("name", OPERATIONS)
def test_conflicts_by_isolation(table, name, depth, isolation):
    operation, *levels = OPERATIONS[name]
    options = {"isolation": isolation} if isolation else {}
    assert failing_rivals(table, lambda t: operation(t, **options)) == set(" ".join(levels[:depth]).split())


@pytest.mark.parametrize("name", WITHOUT_LEVELS)
def test_conflicts_of_operations_without_levels(table, name):
    operation, expected = WITHOUT_LEVELS[name]
    assert failing_rivals(table, operation) == set(expected.split())


def test_a_delete_by_filter_also_takes_what_arrived_meanwhile(table):
    scripted(table, after(lambda: RIVALS["append_in"](another_handle(table)))).delete("region = 'x'")
    assert live_names(table) == {"c"}


def test_checks_start_from_what_the_handle_saw_and_a_blind_repeat_fails_again(table):
    RIVALS["append_in"](another_handle(table))
    for _ in range(2):
        with pytest.raises(ValidationFailed, match="r.parquet"):
            table.overwrite([NEW], "region = 'x'")
    table.refresh().overwrite([NEW], "region = 'x'")
    assert live_names(table) == {"new", "c"}


def test_the_caller_can_name_the_snapshot_that_it_read(table):
    read = table.current_snapshot().snapshot_id
    RIVALS["position_a"](table)
    with pytest.raises(ValidationFailed, match="deletes rows of"):
        table.rewrite_files([A], [NEW], read_snapshot=read)


@pytest.mark.parametrize("rival", ["position_a", "equality_a"])
def test_scan_tasks_reveal_deletes_that_came_before_a_refresh(table, rival):
    tasks = table.scan("id < 10").plan_files()
    RIVALS[rival](another_handle(table))
    with pytest.raises(ValidationFailed, match="scan task"):
        table.refresh().rewrite_files(tasks, [NEW])
    table.rewrite_files(table.scan("id < 10").plan_files(), [NEW])
    assert "new" in live_names(table)


def test_a_compaction_keeps_the_sequence_number_that_it_read(table):
    RIVALS["equality_a"](another_handle(table))
    table.rewrite_files([A], [NEW])
    entry = live_entries(table)["new"]
    assert (entry.sequence_number, entry.file_sequence_number) == (3, 5)
    assert [len(task.deletes) for task in table.scan("id < 10").plan_files()] == [1]


@pytest.mark.parametrize("damage", ["expiry", "rollback"])
def test_a_history_that_does_not_reach_the_read_snapshot_fails(table, damage):
    rival = another_handle(table)
    if damage == "rollback":
        rival.rollback(rival.snapshots()[0].snapshot_id)
    for name in ("r", "s"):
        rival.append_files([data_file(name, partition=Y)])
    expire_all_but_heads(rival)
    with pytest.raises(ValidationFailed, match="no longer reaches"):
        table.overwrite([NEW], "region = 'x'")


def test_expiring_only_the_read_snapshot_breaks_nothing(table):
    rival = another_handle(table)
    RIVALS["append_out"](rival)
    expire_all_but_heads(rival)
    assert table.overwrite([NEW], "region = 'x'").committed


def test_a_snapshot_without_an_operation_is_not_taken_for_an_append(tmp_path):
    table = icemeta.create_table(tmp_path, SCHEMA, "region")
    table.append_files([data_file("a", partition=X)])
    rival = another_handle(table)
    RIVALS["position_a"](rival)
    document = json.loads(Path(rival.metadata_location).read_text())
    document["snapshots"][-1]["summary"] = {"total-records": "10"}
    Path(rival.metadata_location).with_name("v4.metadata.json").write_text(json.dumps(document))
    with pytest.raises(ValidationFailed, match="deletes rows of"):
        table.rewrite_files([A], [NEW])
    assert table.current_snapshot().operation is None


def test_commits_to_other_branches_are_no_conflict(table):
    another_handle(table).delete_files([A], branch="other")
    assert table.overwrite([NEW], "region = 'x'").committed


def test_an_unknown_level_is_refused(table):
    with pytest.raises(InvalidArgument, match="isolation"):
        table.overwrite([NEW], isolation="serialisable")
