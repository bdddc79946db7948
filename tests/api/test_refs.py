from datetime import timedelta

import pytest

from icemeta import HeadMoved, InvalidArgument, ValidationFailed
from icemeta.spec import SnapshotRef
from tests.support.tables import after, another_handle, data_file, live_names, new_table, position_delete, scripted

X, Y = ("x",), ("y",)


def append(table, name, partition=X, **options):
    table.handle.runtime.sleep(1)
    return table.append_files([data_file(name, partition=partition)], **options).snapshot_id


@pytest.fixture
def table():
    table = new_table(partition_by=["region"])
    append(table, "a")
    return table


def test_a_branch_keeps_its_retention_as_it_moves(table):
    first = table.current_snapshot().snapshot_id
    table.create_branch("b", min_snapshots_to_keep=3, max_snapshot_age_ms=timedelta(days=1))
    second = append(table, "b", branch="b")
    assert table.refs()["b"] == SnapshotRef(second, "branch", 3, 86_400_000)
    table.set_retention("b", max_ref_age_ms=5)
    table.move_branch("b", "main")
    assert table.refs()["b"] == SnapshotRef(first, "branch", 3, 86_400_000, 5)
    table.remove_branch("b")
    assert set(table.refs()) == {"main"}


def test_a_name_is_taken_only_once_unless_asked(table):
    table.create_tag("t")
    second = append(table, "b")
    with pytest.raises(ValidationFailed, match="already"):
        table.create_tag("t")
    with pytest.raises(ValidationFailed, match="already has a tag"):
        table.create_branch("t", exist_ok=True)
    assert not table.create_tag("t", exist_ok=True).committed
    table.create_tag("t", replace=True)
    assert table.refs()["t"] == SnapshotRef(second, "tag")
    with pytest.raises(ValidationFailed, match="that is a tag"):
        table.remove_branch("t")
    with pytest.raises(InvalidArgument, match="main"):
        table.remove_branch("main")
    assert table.remove_tag("t").committed


def test_a_branch_of_an_empty_table_starts_from_an_empty_snapshot():
    table = new_table()
    table.create_branch("b", min_snapshots_to_keep=2)
    assert (table.current_snapshot(), table.refs()["b"].min_snapshots_to_keep) == (None, 2)
    with pytest.raises(ValidationFailed, match="no snapshot"):
        table.create_tag("t")


def test_fast_forward_never_loses_a_commit(table):
    append(table, "b", branch="audit")
    table.fast_forward("main", "audit")
    assert live_names(table) == {"a", "b"}
    append(table, "c", branch="audit")
    with pytest.raises(ValidationFailed, match="lost"):
        scripted(table, after(lambda: append(another_handle(table), "d"))).fast_forward("main", "audit")


def test_rollback_goes_to_an_ancestor_by_id_or_time(table):
    first = table.current_snapshot()
    second = append(table, "b")
    append(table, "c")
    table.rollback(second)
    assert live_names(table) == {"a", "b"}
    table.rollback(as_of=first.timestamp_ms + 1)
    assert live_names(table) == {"a"}
    for arguments in ({"snapshot": second}, {"snapshot": 123}, {"as_of": 5}):
        with pytest.raises(ValidationFailed):
            table.rollback(**arguments)


@pytest.mark.parametrize("change", ["rollback", "move_branch", "remove_branch"])
def test_a_commit_that_the_caller_has_not_seen_is_not_dropped(table, change):
    first = table.current_snapshot().snapshot_id
    append(table, "b", branch="side")
    slow = scripted(table, after(lambda: append(another_handle(table), "c", branch="side")))
    arguments = {"rollback": {"snapshot": first, "branch": "side"}, "move_branch": {"name": "side", "to": first}}
    with pytest.raises(HeadMoved):
        getattr(slow, change)(**arguments.get(change, {"name": "side"}))
    assert live_names(table, "side") == {"a", "b", "c"}


def test_a_staged_snapshot_on_the_head_is_published_by_moving_the_branch(table):
    staged = append(table, "b", wap_id="job")
    assert live_names(table) == {"a"}
    table.publish("job")
    assert table.current_snapshot().snapshot_id == staged
    with pytest.raises(ValidationFailed, match="already published"):
        table.cherry_pick(staged)


def test_a_staged_append_is_repeated_on_a_head_that_has_moved_and_only_once(table):
    staged, twin = (append(table, name, wap_id="job") for name in "bc")
    summary = scripted(table, after(lambda: append(another_handle(table), "d"))).cherry_pick(staged).summary
    assert (summary["source-snapshot-id"], summary["published-wap-id"]) == (str(staged), "job")
    assert live_names(table) == {"a", "b", "d"}
    for again in (staged, twin):
        with pytest.raises(ValidationFailed, match="already published"):
            table.cherry_pick(again)


@pytest.mark.parametrize(
    ("rival", "picks"),
    [
        (lambda table: append(table, "r", Y), True),
        (lambda table: append(table, "r", X), False),
        (lambda table: table.delete("region = 'x'"), False),
        (lambda table: table.row_delta(deletes=[position_delete("r", "a", X)]), False),
    ],
)
def test_a_staged_replacement_is_picked_only_if_its_partitions_are_untouched(table, rival, picks):
    staged = table.replace_partitions([data_file("n", partition=X)], stage=True).snapshot_id
    rival(table)
    if picks:
        table.cherry_pick(staged)
        assert live_names(table) == {"n", "r"}
    else:
        with pytest.raises(ValidationFailed):
            table.cherry_pick(staged)


def test_other_operations_can_only_fast_forward(table):
    staged = table.delete("true", stage=True).snapshot_id
    append(table, "b")
    with pytest.raises(ValidationFailed, match="Only an append"):
        table.cherry_pick(staged)
