"""What deletes, overwrites and compactions leave in the table."""

from datetime import date, datetime

import pyarrow as pa
import pytest

from icemeta import InvalidArgument, ValidationFailed
from icemeta.manifests import EntryStatus
from tests.support.tables import (
    all_entries,
    data_file,
    equality_delete,
    live_entries,
    live_names,
    name_of,
    new_table,
    path_of,
    position_delete,
)

X, Y = ("x",), ("y",)


@pytest.fixture(params=[1, 2, 3])
def table(request):
    table = new_table(request.param, ["region"])
    table.append_files(
        [data_file("a", 10, X, (0, 9)), data_file("b", 10, X, (10, 19)), data_file("c", 10, Y, (20, 29))]
    )
    return table


def test_a_deleted_entry_names_the_snapshot_that_deletes_it_and_is_dropped_later(table):
    before = live_entries(table)
    result = table.delete("id < 10")
    assert (result.summary["operation"], result.summary["deleted-records"], result.summary["total-records"]) == (
        "delete", "10", "20",
    )  # fmt: skip
    gone, *kept = all_entries(table)
    assert (gone.status, gone.snapshot_id) == (EntryStatus.DELETED, result.snapshot_id)
    assert (gone.data_file, gone.sequence_number) == (before["a"].data_file, before["a"].sequence_number)
    assert [(e.data_file, e.snapshot_id) for e in kept] == [(before[n].data_file, before[n].snapshot_id) for n in "bc"]
    table.delete("true")
    assert [name_of(entry.data_file) for entry in all_entries(table)] == ["b", "c"]
    table.append_files([])
    assert table.manifests() == []


def test_a_file_that_matches_in_part_is_named_and_nothing_is_deleted(table):
    with pytest.raises(ValidationFailed, match="b.parquet"):
        table.delete("id < 15")
    assert live_names(table) == {"a", "b", "c"}


def test_a_delete_that_matches_nothing_commits_nothing(table):
    assert not table.delete("id > 99").committed
    assert not table.delete_files([path_of("z")], missing_ok=True).committed
    with pytest.raises(ValidationFailed, match="z.parquet"):
        table.delete_files([path_of("a"), path_of("z")])
    with pytest.raises(InvalidArgument, match="needs a filter"):
        table.delete(None)
    assert len(table.snapshots()) == 1


@pytest.mark.parametrize(
    ("add", "arguments", "operation", "left"),
    [
        ("n", {}, "overwrite", "n"),
        ("n", {"where": "region = 'x'"}, "overwrite", "cn"),
        ("n", {"remove": [path_of("a")]}, "overwrite", "bcn"),
        ("n", {"remove": []}, "append", "abcn"),
        ("", {"where": "region = 'x'"}, "delete", "c"),
    ],
)
def test_an_overwrite_is_labelled_by_what_it_does(table, add, arguments, operation, left):
    result = table.overwrite([data_file(name, partition=X) for name in add], **arguments)
    assert (result.summary["operation"], live_names(table)) == (operation, set(left))


def test_added_files_can_be_required_to_match_the_filter(table):
    with pytest.raises(ValidationFailed, match="n.parquet"):
        table.overwrite([data_file("n", partition=Y)], "region = 'x'", added_must_match=True)


def test_replacing_partitions_leaves_the_others(table):
    assert table.replace_partitions([data_file("n", partition=X)]).summary["replace-partitions"] == "true"
    assert live_names(table) == {"c", "n"}
    with pytest.raises(InvalidArgument):
        table.replace_partitions([])


def test_replacing_partitions_of_an_unpartitioned_spec_replaces_the_table(table):
    table.update_spec().remove_field("region").commit()
    table.replace_partitions(pa.table({"id": [1], "region": ["z"]}))
    assert table.scan().to_arrow().to_pylist() == [{"id": 1, "region": "z"}]


EVENTS = pa.schema({"id": pa.int64(), "ts": pa.timestamp("us"), "day": pa.date32(), "name": pa.string()})


def event(n, day, name="abc", hour=0):
    return {"id": n, "ts": datetime(1969, 12, day, hour), "day": date(1969, day % 12 + 1, 1), "name": name}


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ([], ["day(ts)"]),
        ([], ["month(day)"]),
        (["hour(ts)"], ["day(ts)"]),
        (["day(ts)"], ["day(ts)", "name"]),
        (["day(ts)", "name"], ["day(ts)"]),
        ([], ["truncate(10, id)"]),
        (["name"], ["truncate(2, name)", "day(ts)"]),
    ],
)
def test_files_of_an_older_spec_are_replaced_when_they_lie_wholly_inside(old, new):
    table = new_table(schema=EVENTS, partition_by=old)
    with table.transaction() as transaction:
        for row in (event(1, 29, hour=23), event(11, 30), event(21, 31)):
            transaction.append(pa.Table.from_pylist([row], EVENTS))
    table.rewrite_manifests()
    table.update_spec().set_fields(*new).commit()
    table.replace_partitions(pa.Table.from_pylist([event(2, 29), event(22, 31)], EVENTS))
    assert sorted(table.scan().to_arrow()["id"].to_pylist()) == [2, 11, 22]


@pytest.mark.parametrize("field", ["name", "bucket(2, name)"])
def test_a_file_of_an_older_spec_that_matches_in_part_is_reported(field):
    table = new_table(schema=EVENTS, partition_by=["day(ts)"])
    table.append(pa.Table.from_pylist([event(1, 1, "us"), event(2, 1, "eu")], EVENTS))
    table.update_spec().add_field(field).commit()
    with pytest.raises(ValidationFailed, match=table.scan().plan_files()[0].file.file_path):
        table.replace_partitions(pa.Table.from_pylist([event(3, 1, "us")], EVENTS))
    assert table.replace_partitions(pa.Table.from_pylist([event(3, 2, "us")], EVENTS)).summary["total-records"] == "3"


@pytest.fixture
def with_deletes():
    table = new_table(partition_by=["region"])
    table.append_files([data_file("a", partition=X), data_file("b", partition=X)])
    result = table.row_delta(deletes=[equality_delete("eq", X), position_delete("pos", "a", X)])
    assert (result.summary["operation"], result.summary["total-delete-files"]) == ("delete", "2")
    table.append_files([data_file("c", partition=Y)])
    return table


def test_delete_files_go_once_no_data_file_needs_them(with_deletes):
    with_deletes.delete_files([path_of("a")])
    assert live_names(with_deletes) == {"b", "c", "eq"}
    summary = with_deletes.delete_files([path_of("b")]).summary
    assert live_names(with_deletes) == {"c"}
    assert (summary["removed-equality-delete-files"], summary["total-equality-deletes"]) == ("1", "0")


def test_files_pinned_to_an_old_sequence_number_keep_the_deletes_that_apply_to_them():
    table = new_table()
    read = table.append_files([data_file("a")]).snapshot_id
    table.row_delta(deletes=[equality_delete("eq")])
    table.append_files([data_file("b")])
    table.rewrite_files([path_of("a")], [data_file("new")], read_snapshot=read)
    assert live_names(table) == {"b", "new", "eq"}


def test_replaced_partitions_lose_their_delete_files(with_deletes):
    with_deletes.append_files([data_file("old", partition=Y)], merge=False)
    with_deletes.replace_partitions([data_file("n", partition=X)])
    assert live_names(with_deletes) == {"c", "old", "n"}


def test_a_rewritten_equality_delete_keeps_its_sequence_number(with_deletes):
    old = live_entries(with_deletes)["eq"]
    with_deletes.rewrite_files([old.data_file], [equality_delete("eq2", X)])
    assert live_entries(with_deletes)["eq2"].sequence_number == old.sequence_number == 2


@pytest.mark.parametrize(
    ("remove", "add"),
    [
        ([], [data_file("n", partition=X)]),
        (["a"], [data_file("n", 11, X)]),
        (["a"], [data_file("a", partition=X)]),
        (["a"], [equality_delete("n", X)]),
    ],
)
def test_a_rewrite_cannot_add_rows_or_other_kinds_of_file(with_deletes, remove, add):
    with pytest.raises((InvalidArgument, ValidationFailed), match="rewrite"):
        with_deletes.rewrite_files(map(path_of, remove), add)


def test_a_position_delete_must_lie_in_its_data_files_partition(with_deletes):
    with pytest.raises(InvalidArgument, match="partition"):
        with_deletes.row_delta(deletes=[position_delete("d", "a", Y)])


def test_row_deltas_are_labelled_by_what_they_do(with_deletes):
    add = [data_file("n", partition=X)]
    assert with_deletes.row_delta(add).summary["operation"] == "append"
    both = with_deletes.row_delta([data_file("m", partition=X)], [equality_delete("d", X)])
    assert both.summary["operation"] == "overwrite"


@pytest.mark.parametrize(("version", "delete"), [(1, equality_delete("d")), (3, position_delete("d", "a"))])
def test_a_version_refuses_the_deletes_that_it_does_not_have(version, delete):
    table = new_table(version)
    table.append_files([data_file("a")])
    with pytest.raises(InvalidArgument, match="version"):
        table.row_delta(deletes=[delete])


def test_a_commit_that_only_removes_merges_no_other_manifests():
    table = new_table(properties={"commit.manifest.min-count-to-merge": 2})
    for name in "abc":
        table.append_files([data_file(name)], merge=False)
    assert table.delete_files([path_of("a")]).summary["manifests-replaced"] == "1"


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize(("merging", "manifests"), [(True, 2), (False, 5)])
def test_a_delete_from_many_manifests_merges_those_if_the_table_merges(version, merging, manifests):
    properties = {"commit.manifest.min-count-to-merge": 4, "commit.manifest-merge.enabled": merging}
    table = new_table(version, properties=properties)
    for n in range(5):
        table.append_files([data_file(f"gone{n}"), data_file(f"kept{n}")], merge=False)
    before, untouched = live_entries(table), table.manifests()[2]
    gone = [f"gone{n}" for n in (0, 1, 3, 4)]
    result = table.delete_files(map(path_of, gone))
    assert len(table.manifests()) == manifests
    assert untouched in table.manifests()

    def lineage(entry):
        return entry.data_file, entry.snapshot_id, entry.sequence_number, entry.file_sequence_number

    assert {name: lineage(entry) for name, entry in live_entries(table).items()} == {
        name: lineage(entry) for name, entry in before.items() if name not in gone
    }
    deleted = {name_of(entry.data_file): entry.snapshot_id for entry in all_entries(table) if not entry.is_live}
    assert deleted == dict.fromkeys(gone, result.snapshot_id)
