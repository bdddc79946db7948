import json
import os
import shutil
from datetime import timedelta
from pathlib import Path

import pyarrow.parquet as pq
import pytest

import icemeta
from icemeta.api import Catalog
from icemeta.catalog.memory import MemoryCatalog
from icemeta.commit import UpdateMetadata
from icemeta.errors import ReadOnlyTable, ValidationFailed
from icemeta.manifests import DataFile
from icemeta.spec import PartitionStatisticsFile, SetPartitionStatistics, SetStatistics, StatisticsFile
from icemeta.storage import MemoryStorage
from tests.support.maintenance import History, ids_by_snapshot, put, rows
from tests.support.tables import SCHEMA, FakeClock


@pytest.fixture
def history(tmp_path):
    history = History(tmp_path / "t", partition_by=["region"])
    history.append(1, 2)
    history.replace(3)
    return history


def sweep(history, table=None, **options):
    history.age()
    before = history.files()
    result = (table or history.table).remove_orphans(**options)
    assert set(result.deleted_files) == before - history.files()
    return set(result.deleted_files)


def sql_table(folder, name, clock):
    catalog = icemeta.load_catalog(f"sqlite:///{folder}/{name}.db", warehouse=str(folder), runtime=clock.runtime)
    catalog.create_namespace("db")
    return catalog


def forked(history, folder):
    """Move the table into a catalog, and return it as a second catalog has it."""
    history.table = sql_table(folder, "first", history.clock).register_table("db.t", history.table.metadata_location)
    history.append(60)
    return sql_table(folder, "second", history.clock).register_table("db.t", history.table.metadata_location)


def test_only_old_unreferenced_files_go(history):
    snapshots = ids_by_snapshot(history.table)
    names = ("data/region=r1/lost.parquet", "metadata/lost-m0.avro", "stray", "metadata/v0.metadata.json")
    orphans = {put(history.folder / name, b"12345") for name in names}
    history.age(days=3.01)
    recent = put(history.folder / "data" / "in-flight.parquet")
    os.utime(recent, (history.clock.now_ms() / 1000 - 2.99 * 86_400,) * 2)
    before = history.files()
    planned = history.table.remove_orphans(dry_run=True)
    assert (set(planned.deleted_files), planned.deleted_bytes, history.files()) == (orphans, 20, before)
    assert set(history.table.remove_orphans().deleted_files) == orphans == before - history.files()
    assert ids_by_snapshot(history.table) == snapshots


def test_statistics_the_hint_hidden_files_and_databases_stay(history):
    head = history.table.current_snapshot().snapshot_id
    stats, by_partition = (put(history.folder / "metadata" / name) for name in ("7.stats", "7.parquet"))
    updates = [
        SetStatistics(StatisticsFile(head, stats, 1, 1)),
        SetPartitionStatistics(PartitionStatisticsFile(head, by_partition, 1)),
    ]
    history.table.commit(UpdateMetadata(lambda _: updates))
    for name in ("_SUCCESS", "data/.x.crc", "_temporary/0/a.parquet", "catalog.db", "catalog.db-wal"):
        put(history.folder / name)
    assert sweep(history) == set()


def test_partition_folder_is_swept_even_if_its_name_looks_hidden(history):
    with history.table.update_spec() as update:
        update.add_field("id", "identity", "_id")
    orphan = put(history.folder / "data" / "_id=1" / "a.parquet")
    assert sweep(history) == {orphan}


def test_staged_snapshots_and_branches_keep_their_files(history):
    history.append(4, stage=True)
    history.append(5, branch="dev")
    assert sweep(history) == set()


def test_metadata_files_that_left_the_log_go(tmp_path):
    history = History(tmp_path / "t", properties={"write.metadata.previous-versions-max": 1})
    for number in range(3):
        history.append(number)
    assert {Path(path).name for path in sweep(history)} == {"v1.metadata.json", "v2.metadata.json"}
    history.reopen().append(rows(9))


def test_version_that_a_stale_hint_names_stays(tmp_path):
    history = History(tmp_path / "t", properties={"write.metadata.previous-versions-max": 1})
    for number in range(3):
        history.append(number)
    put(history.folder / "metadata" / "version-hint.text", b"2")
    assert {Path(path).name for path in sweep(history)} == {"v1.metadata.json"}


def test_nested_tables_and_folders_beside_the_table_are_left_alone(history, tmp_path):
    lake = str(history.folder / "lake")
    History(history.folder / "data" / "inner", properties={"write.data.path": lake}).append(7)
    put(history.folder / "delta" / "_delta_log" / "0.json")
    put(history.folder / "delta" / "a.parquet")
    beside = put(tmp_path / "t2" / "a.parquet")
    (history.folder / "link").symlink_to(tmp_path / "t2")
    os.utime(beside, (0, 0))
    orphan = put(history.folder / "data" / "inner2" / "a.parquet")
    assert sweep(history) == {orphan}
    assert os.path.exists(beside)


def test_file_registered_through_a_link_stays(history, tmp_path):
    real = history.folder / "data" / "mine.parquet"
    pq.write_table(rows(9), real)
    (tmp_path / "alias.parquet").symlink_to(real)
    file = DataFile(file_path=str(tmp_path / "alias.parquet"), record_count=1, file_size_in_bytes=1, partition=("r1",))
    history.table.append_files([file])
    assert sweep(history) == set()


def test_file_that_is_committed_while_the_run_reads_stays(history):
    path = str(history.folder / "data" / "late.parquet")
    pq.write_table(rows(9), path)
    pending = [path]

    def commit_once(step, done, total):
        if step == "Reading manifests" and pending:
            history.reopen().add_files([pending.pop()])

    assert sweep(history, progress=commit_once) == set() and not pending


def test_gc_disabled_refuses(history):
    history.reopen().set_properties({"gc.enabled": "false"})
    with pytest.raises(ValidationFailed, match="gc.enabled=false"):
        sweep(history)


def test_one_version_or_a_plain_copy_of_a_table_is_refused(history, tmp_path):
    shutil.copytree(history.folder, tmp_path / "copy")
    for location in (history.folder / "metadata" / "v2.metadata.json", tmp_path / "copy"):
        with pytest.raises(ReadOnlyTable):
            sweep(history, icemeta.open_table(location))


@pytest.mark.parametrize("diverges", [False, True])
def test_catalog_that_has_fallen_behind_the_folder_is_refused(history, tmp_path, diverges):
    stale = sql_table(tmp_path, "stale", history.clock).register_table("db.t", history.table.metadata_location)
    history.append(8)
    history.append(9)
    if diverges:
        stale.set_properties({"a": "b"})
    history.age()
    before = history.files()
    with pytest.raises(ValidationFailed, match=r"v\d.metadata.json is a later version"):
        stale.remove_orphans()
    assert history.files() == before


@pytest.mark.parametrize("later_commits", [1, 8])
def test_fork_of_one_commit_keeps_its_files_however_far_this_catalog_goes_on(history, tmp_path, later_commits):
    history.table.set_properties({"write.metadata.previous-versions-max": "2"})
    fork = forked(history, tmp_path)
    fork.append(rows(70))
    expected = ids_by_snapshot(fork)
    for number in range(later_commits):
        history.append(number)
    for _ in range(2):
        orphan = put(history.folder / "data" / "lost.parquet")
        assert orphan in sweep(history)
        assert ids_by_snapshot(icemeta.open_table(fork.metadata_location)) == expected
    assert history.table.remove_orphans().unknown_versions == (fork.metadata_location,)
    assert len(sweep(history, delete_unknown_versions=True)) == 4


def test_fork_of_two_commits_stops_both_jobs_in_both_catalogs(history, tmp_path):
    fork = forked(history, tmp_path)
    for number in range(2):
        fork.append(rows(70 + number))
        history.replace(number)
    before = history.files()
    for table in (fork, history.table):
        for job in (table.expire_snapshots, table.remove_orphans):
            with pytest.raises(ValidationFailed, match="later version that this catalog does not know"):
                job(timedelta(0))
    assert history.files() == before


def test_table_that_moved_to_another_catalog_is_maintained_there(history, tmp_path):
    moved = sql_table(tmp_path, "new", history.clock).register_table("db.t", history.table.metadata_location)
    moved.set_properties({"write.metadata.previous-versions-max": "1"})
    for number in range(3):
        moved.overwrite(rows(number))
        history.wait()
    moved.expire_snapshots(timedelta(0), delete_files=False)
    sweep(history, moved)
    assert len([path for path in history.files() if path.endswith(".parquet")]) == 1
    assert list(ids_by_snapshot(moved).values()) == [[2]]


def test_metadata_file_of_a_commit_that_lost_its_race_is_an_orphan(history):
    lost = json.loads(Path(history.table.metadata_location).read_bytes())
    lost["last-updated-ms"] += 1000
    path = put(
        history.folder / "metadata" / "aaaaaaaa-0000-4000-8000-000000000000.metadata.json", json.dumps(lost).encode()
    )
    assert sweep(history) == {path}


def test_second_table_in_the_same_folder_stops_the_run(tmp_path):
    clock = FakeClock()
    catalog = sql_table(tmp_path, "c", clock)
    first, second = (catalog.create_table(name, SCHEMA, location=str(tmp_path / "t")) for name in ("db.a", "db.b"))
    second.append(rows(1))
    with pytest.raises(ValidationFailed, match="another table in the same folder"):
        first.remove_orphans(timedelta(0))


@pytest.mark.parametrize(
    ("referenced", "declared"),
    [("s3a://b", {"equal_schemes": {"s3a": "s3"}}), ("s3://alias", {"equal_authorities": {"b": "alias"}})],
)
def test_same_path_in_another_store_stops_the_run_until_declared_equal(referenced, declared):
    clock = FakeClock()
    catalog = Catalog(
        MemoryCatalog("s3://b", storage=MemoryStorage(clock.runtime), runtime=clock.runtime), clock.runtime
    )
    catalog.create_namespace("db")
    table = catalog.create_table("db.t", SCHEMA)
    live, orphan = (f"{table.location()}/data/{name}" for name in ("x", "y"))
    for location in (live, orphan):
        table.storage.write(location, b"x")
    table.append_files([DataFile(file_path=live.replace("s3://b", referenced), record_count=1, file_size_in_bytes=1)])
    clock.sleep(4 * 86_400)
    with pytest.raises(ValidationFailed, match=f"{referenced}.*another scheme or authority"):
        table.remove_orphans()
    assert table.storage.exists(orphan)
    assert table.remove_orphans(**declared).deleted_files == (orphan,)
