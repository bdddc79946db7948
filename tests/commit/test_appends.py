import contextlib
import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import icemeta
from icemeta import CommitFailed, FormatError, InvalidArgument, Unsupported, ValidationFailed
from icemeta.manifests import EntryStatus
from tests.support.tables import (
    SCHEMA,
    after,
    all_entries,
    another_handle,
    avro_files,
    data_file,
    equality_delete,
    fails,
    live_entries,
    live_names,
    name_of,
    new_table,
    reachable_files,
    scripted,
)

VERSIONS = pytest.mark.parametrize("version", [1, 2, 3])


def test_a_summary_has_counts_running_totals_and_the_callers_keys():
    table = new_table(partition_by=["region"], properties={"write.summary.partition-limit": 2})
    table.append_files([data_file("a", 9, ("x",))])
    summary = table.append_files([data_file("b", 1, ("x",)), data_file("c", 2, ("a b",))], summary={"job": "7"}).summary
    assert summary == {
        "operation": "append",
        "engine-name": "icemeta",
        "job": "7",
        "manifests-created": "1",
        "manifests-kept": "1",
        "manifests-replaced": "0",
        "added-data-files": "2",
        "added-records": "3",
        "added-files-size": "200",
        "changed-partition-count": "2",
        "partition-summaries-included": "true",
        "partitions.region=x": "added-data-files=1,added-records=1,added-files-size=100",
        "partitions.region=a+b": "added-data-files=1,added-records=2,added-files-size=100",
        "total-data-files": "3",
        "total-records": "12",
        "total-files-size": "300",
        "total-delete-files": "0",
        "total-position-deletes": "0",
        "total-equality-deletes": "0",
    }


def test_a_new_branch_starts_from_main_with_its_totals_and_a_tag_takes_no_commit():
    table = new_table()
    table.append_files([data_file("a")])
    assert table.append_files([data_file("b")], branch="side").summary["total-data-files"] == "2"
    assert (live_names(table), live_names(table, "side")) == ({"a"}, {"a", "b"})
    table.create_tag("tag")
    with pytest.raises(ValidationFailed, match="is a tag"):
        table.append_files([data_file("c")], branch="tag")


@VERSIONS
def test_an_append_merges_once_there_are_enough_manifests(version):
    table = new_table(version, properties={"commit.manifest.min-count-to-merge": 3})
    results = [table.append_files([data_file(name)]) for name in "abc"]
    assert [result.summary["manifests-replaced"] for result in results] == ["0", "0", "2"]
    assert sum(results[-1].paths.values()) == 3
    (merged,) = table.manifests()
    assert merged.manifest_path.endswith("-m1.avro")
    assert [(name_of(e.data_file), e.status, e.snapshot_id, e.sequence_number) for e in all_entries(table)] == [
        (name, EntryStatus.ADDED if name == "c" else EntryStatus.EXISTING, result.snapshot_id, result.sequence_number)
        for name, result in zip("cba", reversed(results), strict=True)
    ]
    assert avro_files(table) == reachable_files(table)


@pytest.mark.parametrize(("enabled", "merge", "manifests"), [(True, False, 3), (False, None, 3), (False, True, 1)])
def test_merging_follows_the_argument_and_then_the_property(enabled, merge, manifests):
    table = new_table(properties={"commit.manifest.min-count-to-merge": 2, "commit.manifest-merge.enabled": enabled})
    for name in "abc":
        table.append_files([data_file(name)], merge=merge)
    assert len(table.manifests()) == manifests


def test_files_of_each_spec_get_their_own_manifest():
    table = new_table()
    table.update_spec().add_field("region").commit()
    table.append_files([data_file("old", spec_id=0), data_file("new", partition=("x",))])
    assert {name: entry.data_file.spec_id for name, entry in live_entries(table).items()} == {"old": 0, "new": 1}


def test_a_file_given_twice_counts_once():
    assert new_table().append_files([data_file("a"), data_file("a")]).summary["added-data-files"] == "1"


@pytest.mark.parametrize(
    "files",
    [["a.parquet"], [equality_delete("d")], [data_file("a", partition=("x",))], [data_file("a"), data_file("a", 3)]],
)
def test_what_is_no_fitting_data_file_is_refused(files):
    table = new_table()
    with pytest.raises(InvalidArgument):
        table.append_files(files)
    assert avro_files(table) == set()


def test_an_encrypted_table_is_not_written_in_the_clear():
    with pytest.raises(Unsupported, match="encrypted"):
        new_table(3, properties={"encryption.key-id": "k"}).append_files([data_file("a")])


@VERSIONS
def test_workers_manifests_are_appended_and_outlive_a_failed_commit(version):
    table = new_table(version, ["region"])
    manifests = [m for name in "ab" for m in another_handle(table).write_manifests([data_file(name, 5, (name,))])]
    with pytest.raises(CommitFailed):
        scripted(table, fails(CommitFailed("no"))).append_manifests(manifests)
    result = table.append_manifests(manifests)
    assert {name: entry.snapshot_id for name, entry in live_entries(table).items()} == dict.fromkeys(
        "ab", result.snapshot_id
    )
    assert (result.summary["total-records"], result.summary["total-files-size"]) == ("10", "200")
    assert ({m.manifest_path for m in table.manifests()} == {m.manifest_path for m in manifests}) == (version > 1)


def test_a_workers_manifest_is_held_against_its_row():
    table = new_table()
    (manifest,) = table.write_manifests([data_file("a")])
    with pytest.raises(FormatError, match=manifest.manifest_path):
        table.append_manifests([replace(manifest, added_files_count=2)])
    table.append_manifests([manifest])
    with pytest.raises(InvalidArgument, match="already committed"):
        table.append_manifests(table.manifests())


@VERSIONS
def test_an_arrow_table_of_facts_gives_the_same_snapshot_as_data_files(version):
    files = [data_file("a", 1, ("x",)), data_file("b", 2, (None,)), data_file("c", 3, ("x",))]
    columns = {name: [getattr(f, name) for f in files] for name in ("file_path", "record_count", "file_size_in_bytes")}
    facts = pa.table({**columns, "partition.region": ["x", None, "x"]})
    one, other = (new_table(version, ["region"], {"write.summary.partition-limit": 9}) for _ in range(2))
    assert one.append_files(facts).summary == other.append_files(files).summary
    assert [e.data_file for e in all_entries(one)] == [e.data_file for e in all_entries(other)]
    with pytest.raises(InvalidArgument, match="twice"):
        one.append_files(pa.concat_tables([facts, facts]))
    assert new_table(version).append_files(pa.table(columns)).summary["total-records"] == "6"


def test_rows_written_for_a_commit_that_failed_are_removed():
    table = scripted(new_table(), fails(CommitFailed("no")))
    with pytest.raises(CommitFailed):
        table.append(pa.table({"id": [1]}))
    assert list(table.storage.list_files(table.metadata.data_folder())) == []


@pytest.fixture
def parquet(tmp_path):
    for number, name in enumerate("ab"):
        pq.write_table(pa.table({"region": ["x"], "id": [number]}), tmp_path / f"{name}.parquet")
    return icemeta.create_table(tmp_path / "t", SCHEMA, "region"), tmp_path / "a.parquet", tmp_path / "b.parquet"


def test_added_files_are_read_by_their_names_even_after_a_rename(parquet):
    table, a, _ = parquet
    table.add_files([a, f"file://{a}"])
    table.update_schema().rename_column("id", "key").commit()
    assert table.scan().to_arrow().to_pylist() == [{"key": 0, "region": "x"}]


@pytest.mark.parametrize("prefix", ["", "file:", "file://"])
def test_a_file_that_is_in_the_table_is_refused_or_skipped_under_any_spelling(parquet, prefix):
    table, a, b = parquet
    table.add_files(f"file://{a}")
    with pytest.raises(ValidationFailed, match="a.parquet"):
        table.add_files([b, f"{prefix}{a}"])
    assert table.add_files([b, f"{prefix}{a}"], skip_existing=True).summary["added-data-files"] == "1"
    assert not table.add_files([a, b], skip_existing=True).committed


@pytest.mark.parametrize("skip", [False, True])
def test_a_retry_of_add_files_checks_what_arrived_meanwhile(parquet, skip):
    table, a, b = parquet
    slow = scripted(table, after(lambda: another_handle(table).add_files(a)))
    with contextlib.nullcontext() if skip else pytest.raises(ValidationFailed, match="a.parquet"):
        slow.add_files([a, b], skip_existing=skip)
    assert live_names(table) == ({"a", "b"} if skip else {"a"})


def test_a_fast_append_imports_nothing_heavy(tmp_path):
    icemeta.create_table(tmp_path, SCHEMA).append_files([data_file("a")])
    program = """
import sys, icemeta
file = icemeta.DataFile(file_path="b", record_count=1, file_size_in_bytes=1)
assert icemeta.open_table(sys.argv[1]).append_files([file], merge=False).committed
print(*{"numpy", "pyarrow", "sqlalchemy", "httpx", "fsspec", "lark", "rich"} & set(sys.modules))
"""
    assert subprocess.run([sys.executable, "-c", program, tmp_path], capture_output=True, check=True).stdout == b"\n"


@pytest.mark.parametrize("merge", [False, True])
def test_the_first_append_after_an_upgrade_fills_in_the_counts_that_v1_left_out(tmp_path, merge):
    old = icemeta.create_table(tmp_path, SCHEMA, properties={"format-version": 1})
    old.append_files([data_file("a")])
    document = json.loads(Path(old.metadata_location).read_text())
    document["snapshots"][0]["manifests"] = [manifest.manifest_path for manifest in old.manifests()]
    del document["snapshots"][0]["manifest-list"]
    Path(old.metadata_location).with_name("v3.metadata.json").write_text(json.dumps(document))
    table = icemeta.open_table(tmp_path)
    table.upgrade_format_version(2)
    table.append_files([data_file("b")], merge=merge)
    assert [(each.added_files_count, each.added_rows_count) for each in table.manifests()] == [(1, 10), (1, 10)]
