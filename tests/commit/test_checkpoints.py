"""A checkpoint commits at most once for each writer and branch."""

import pyarrow as pa
import pytest

from icemeta import InvalidArgument
from tests.support.tables import (
    after,
    another_handle,
    avro_files,
    data_file,
    expire_all_but_heads,
    live_names,
    new_table,
    reachable_files,
    scripted,
)


@pytest.fixture(params=[1, 2, 3])
def table(request):
    table = new_table(request.param)
    table.append_files([data_file("first")])
    return table


def checkpoint(table, name, number, writer="w", **options):
    return table.append_files([data_file(name)], checkpoint=(writer, number), **options).committed


def test_a_number_at_or_below_the_watermark_is_skipped(table):
    assert [checkpoint(table, name, n) for name, n in zip("abcd", (0, 5, 5, 3), strict=True)] == [
        True,
        True,
        False,
        False,
    ]
    assert live_names(table) == {"first", "a", "b"}
    assert table.last_checkpoint("w") == 5
    assert avro_files(table) == reachable_files(table)


def test_writers_and_branches_count_apart(table):
    assert checkpoint(table, "a", 1, "x/y", branch="b")
    assert checkpoint(table, "b", 1, "y", branch="b/x")
    assert checkpoint(table, "c", 1, "y")
    assert table.last_checkpoint("x/y") is None


def test_the_stored_form_of_a_watermark_is_pinned(table):
    table.set_properties({"icemeta.checkpoint.v1.main/job%2F1": "7"})
    assert not checkpoint(table, "a", 7, "job/1")
    assert checkpoint(table, "a", 8, "job/1")
    assert table.properties["icemeta.checkpoint.v1.main/job%2F1"] == "8"


def test_of_two_racing_coordinators_one_commits(table):
    slow = scripted(table, after(lambda: checkpoint(another_handle(table), "fast", 1)))
    assert not checkpoint(slow, "slow", 1)
    assert live_names(table) == {"first", "fast"}
    assert avro_files(table) == reachable_files(table)


def test_a_rollback_does_not_let_the_slower_coordinator_through(table):
    first = table.current_snapshot().snapshot_id

    def commit_and_roll_back():
        rival = another_handle(table)
        checkpoint(rival, "fast", 1)
        rival.rollback(first)

    assert not checkpoint(scripted(table, after(commit_and_roll_back)), "slow", 1)
    assert live_names(table) == {"first"}


def test_the_watermark_survives_expiry_and_rollback(table):
    first = table.current_snapshot().snapshot_id
    checkpoint(table, "a", 1)
    table.rollback(first)
    expire_all_but_heads(table)
    assert not checkpoint(another_handle(table), "a", 1)


def test_a_change_that_does_nothing_still_moves_the_branch_with_the_watermark(table):
    slow = scripted(table, after(lambda: checkpoint(another_handle(table), "a", 6)))
    assert not slow.delete("false", checkpoint=("w", 5)).committed
    assert table.delete("false", checkpoint=("w", 7)).snapshot_id is not None
    assert table.last_checkpoint("w") == 7


def test_a_transactions_checkpoint_covers_all_its_changes(table):
    for name in ("a", "b"):
        with table.transaction(checkpoint=("w", 1)) as transaction:
            transaction.set_properties({"by": name})
            transaction.append(pa.table({"id": [1]}))
            transaction.append_files([data_file(name)])
    assert not transaction.result.committed
    assert table.properties["by"] == "a"
    assert len(live_names(table)) == 3
    assert len(list(table.storage.list_files(table.metadata.data_folder()))) == 1


def test_pending_checkpoints_in_one_transaction_are_judged_one_by_one(table):
    checkpoint(table, "a", 1)
    with table.transaction() as transaction:
        for number, name in ((1, "again"), (2, "b"), (3, "c")):
            checkpoint(transaction, name, number)
    assert (live_names(table), table.last_checkpoint("w")) == ({"first", "a", "b", "c"}, 3)


def test_a_staged_snapshot_cannot_hold_a_checkpoint(table):
    with pytest.raises(InvalidArgument, match="staged"):
        checkpoint(table, "a", 1, stage=True)
