"""Row lineage and deletion vectors."""

import pyarrow as pa
import pytest

from icemeta import ValidationFailed
from icemeta.data.deletes import write_position_deletes
from tests.support.tables import (
    after,
    all_entries,
    another_handle,
    data_file,
    equality_delete,
    live_entries,
    new_table,
    path_of,
    scripted,
)


def first_row_ids(table):
    return {name: entry.data_file.first_row_id for name, entry in live_entries(table).items()}


def test_row_ids_follow_the_specs_example():
    table = new_table(3)
    table.append_files([data_file("a", 1000)])
    table.append_files([data_file("b", 50), data_file("c", 25)])
    snapshot = table.current_snapshot()
    assert (snapshot.first_row_id, snapshot.added_rows, table.metadata.next_row_id) == (1000, 75, 1075)
    assert first_row_ids(table) == {"a": 0, "b": 1000, "c": 1050}


@pytest.mark.parametrize("branch", ["main", "other"])
def test_a_retry_assigns_row_ids_afresh(branch):
    base = new_table(3)
    table = scripted(base, after(lambda: another_handle(base).append_files([data_file("b", 7)], branch=branch)))
    table.append_files([data_file("a")])
    assert first_row_ids(table)["a"] == 7


def test_merges_and_deletes_keep_row_ids():
    table = new_table(3, properties={"commit.manifest.min-count-to-merge": 2})
    table.append_files([data_file("a", 3), data_file("b", 4)])
    table.delete_files([path_of("a")])
    start = table.metadata.next_row_id
    table.append_files([data_file("c", 5)])
    assert len(table.manifests()) == 1
    assert first_row_ids(table) == {"b": 3, "c": start}


def test_a_rewrite_starts_over_when_its_inputs_get_row_ids():
    base = new_table(2)
    for name in "ab":
        base.append_files([data_file(name)])
    base.upgrade_format_version(3)
    assigned = {}

    def first_commit_since_the_upgrade():
        another_handle(base).append_files([data_file("c")], merge=False)
        assigned.update(first_row_ids(base))

    scripted(base, after(first_commit_since_the_upgrade)).rewrite_manifests()
    assert first_row_ids(base) == assigned
    assert sorted(assigned.values()) == [0, 10, 20]


def ten_rows(version=3):
    table = new_table(version)
    table.append(pa.table({"id": range(10)}))
    return table


def deletes(table, *positions, merged=True):
    (task,) = table.scan().plan_files()
    return write_position_deletes(table.metadata, table.storage, [(task if merged else task.file, list(positions))])


def state(table):
    vectors = [entry for entry in all_entries(table) if entry.is_live and entry.data_file.content]
    return table.scan().to_arrow()["id"].to_pylist(), [entry.data_file.record_count for entry in vectors]


@pytest.mark.parametrize("version", [2, 3])
@pytest.mark.parametrize("merged", [True, False])
def test_a_new_vector_takes_in_and_replaces_earlier_position_deletes(version, merged):
    table = ten_rows(version)
    table.row_delta(deletes=deletes(table, 0, 1))
    table.upgrade_format_version(3)
    summary = table.row_delta(deletes=deletes(table, 1, 9, merged=merged)).summary
    assert state(table) == ([2, 3, 4, 5, 6, 7, 8], [3])
    assert (summary["added-dvs"], summary["total-delete-files"], summary["total-position-deletes"]) == ("1", "1", "3")


def test_several_vectors_for_one_file_become_one():
    table = ten_rows()
    table.row_delta(deletes=[*deletes(table, 0).added, *deletes(table, 5).added])
    assert state(table) == ([1, 2, 3, 4, 6, 7, 8, 9], [2])


@pytest.mark.parametrize("isolation", ["none", "snapshot", "serializable"])
def test_two_writers_cannot_both_give_a_file_a_vector(isolation):
    table, rival = (base := ten_rows()), another_handle(base)
    ours = deletes(table, 0)
    rival.row_delta(deletes=deletes(rival, 1))
    with pytest.raises(ValidationFailed, match="deletion vector"):
        table.row_delta(deletes=ours, isolation=isolation)


def test_a_vector_goes_with_its_data_file():
    table = new_table(3)
    table.append_files([data_file("older", ids=(50, 60))])
    table.append(pa.table({"id": range(10)}))
    (task,) = table.scan("id < 10").plan_files()
    table.row_delta(deletes=write_position_deletes(table.metadata, table.storage, [(task, [0])]))
    assert table.delete_files([task.file]).summary["removed-dvs"] == "1"
    assert set(live_entries(table)) == {"older"}


def test_a_rewrite_cannot_leave_a_file_with_two_vectors():
    table = ten_rows()
    table.row_delta(deletes=[equality_delete("eq"), *deletes(table, 0).added])
    with pytest.raises(ValidationFailed, match="beside its deletion vector"):
        table.rewrite_files([live_entries(table)["eq"].data_file], deletes(table, 1).added)
