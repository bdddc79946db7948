import json
from dataclasses import replace
from datetime import timedelta
from pathlib import Path

import pytest

import icemeta
from icemeta.catalog.protocol import TableName
from icemeta.commit import UpdateMetadata
from icemeta.errors import InvalidArgument, InvalidUpdate, NoSuchTable, TableExists, ValidationFailed
from icemeta.scan.listing import snapshot_manifests
from icemeta.server.purge import purge
from icemeta.server.warehouse import Warehouse
from icemeta.spec import SetLocation, SetStatistics, StatisticsFile
from tests.support.maintenance import History, contents, data_paths, files_under, ids_by_snapshot, put, rows
from tests.support.tables import SCHEMA, all_entries, reachable_files

NOW = timedelta(0)


@pytest.fixture
def history(tmp_path):
    history = History(tmp_path / "t", properties={"write.data.path": str(tmp_path / "t" / "lake")})
    history.table.create_tag("first", history.append(1))
    history.append(2)
    return history


def copy_of(table, folder):
    return icemeta.open_table(table.copy(folder).location)


def edited(table, properties, **fields):
    """The table after another engine, which knows nothing of copies, changed it. None removes a property."""
    path = Path(table.refresh().metadata_location)
    document = json.loads(path.read_text()) | fields
    merged = document["properties"] | properties
    document["properties"] = {key: value for key, value in merged.items() if value is not None}
    path.write_text(json.dumps(document))
    return icemeta.open_table(path.parent.parent)


def described(table):
    """All that the lists and manifests of each snapshot say, but for where they lie."""
    return {
        snapshot.snapshot_id: (
            [replace(row, manifest_path="") for row in snapshot_manifests(table.storage, snapshot)],
            all_entries(table, snapshot),
        )
        for snapshot in table.snapshots()
    }


def test_copy_has_the_same_history_in_files_of_its_own(tmp_path):
    history = History(tmp_path / "t", version=1)
    for version in (1, 2, 3):
        history.table.upgrade_format_version(version)
        history.append(version, merge=False)
        history.append(10 + version, merge=False)
    history.table.rewrite_manifests()
    copy = copy_of(history.table, tmp_path / "copy")
    assert copy.metadata.table_uuid != history.table.metadata.table_uuid
    assert described(copy) == described(history.table)
    assert (copy.refs(), copy.metadata.snapshot_log) == (history.table.refs(), history.table.metadata.snapshot_log)
    assert reachable_files(copy) < files_under(tmp_path / "copy")
    assert str(history.folder) + "/" not in Path(copy.metadata_location).read_text()


def test_nothing_done_to_the_copy_touches_the_original(history, tmp_path):
    history.table.set_properties({"write.metadata.delete-after-commit.enabled": "true"})
    history.table.set_properties({"write.metadata.previous-versions-max": "1"})
    stats = StatisticsFile(history.table.current_snapshot().snapshot_id, put(history.folder / "s.stats"), 1, 1)
    history.table.commit(UpdateMetadata(lambda _: [SetStatistics(stats)]))
    before = contents(history.folder)
    copy = copy_of(history.table, tmp_path / "copy")
    copy.remove_tag("first")
    copy.rewrite_manifests()
    copy.delete("id < 3")
    copy.append(rows(3))
    assert data_paths(copy) < files_under(tmp_path / "copy")
    copy = edited(copy, {"write.data.path": str(history.folder / "lake"), "gc.enabled": "true"})
    with pytest.raises(InvalidArgument, match="is a copy"):
        copy.expire_snapshots(NOW, delete_external=True)
    result = copy.expire_snapshots(snapshot_ids=[one.snapshot_id for one in copy.snapshots()][:-1])
    copy.remove_orphans(NOW)
    assert (len(result.external_files_kept), result.statistics_files) == (2, (f"{tmp_path}/copy/metadata/s.stats",))
    assert contents(history.folder) == before
    assert list(ids_by_snapshot(copy).values()) == [[3]]


def test_copy_is_marked_so_that_other_engines_delete_nothing(history, tmp_path):
    copy = copy_of(history.table, tmp_path / "copy")
    assert copy.properties["gc.enabled"] == "false"
    assert copy.properties["icemeta.copy-of"] == history.table.metadata.table_uuid
    assert copy.properties["icemeta.gc.only-within"] == str(tmp_path / "copy")
    unrelated = icemeta.create_table(tmp_path / "new", SCHEMA, properties=copy.properties)
    assert not [key for key in unrelated.properties if key.startswith("icemeta.")]


def test_users_own_gc_disabled_is_honoured_on_a_copy(history, tmp_path):
    copy = copy_of(history.table, tmp_path / "copy")
    copy.set_properties({"gc.enabled": "false"})
    with pytest.raises(ValidationFailed, match="gc.enabled"):
        copy.expire_snapshots(NOW)
    copy.set_properties({"icemeta.gc.only-within": copy.location()})
    assert copy.remove_orphans(NOW).deleted_files == ()


def test_copy_refuses_changes_that_would_expose_the_original(history, tmp_path):
    copy, original = copy_of(history.table, tmp_path / "copy"), str(history.folder)
    for key, value in (("gc.enabled", "true"), ("write.data.path", original), ("icemeta.gc.only-within", original)):
        with pytest.raises(InvalidUpdate, match=f"is a copy.*{key}"):
            copy.set_properties({key: value})
    for key in ("gc.enabled", "icemeta.copy-of"):
        with pytest.raises(InvalidUpdate, match=f"is a copy.*{key}"):
            copy.remove_properties([key])
    with pytest.raises(InvalidUpdate, match="is a copy.*location"):
        copy.commit(UpdateMetadata(lambda _: [SetLocation(original)]))


def test_copy_that_another_engine_moved_onto_the_original_deletes_nothing(history, tmp_path):
    copy = copy_of(history.table, tmp_path / "copy")
    copy.remove_tag("first")
    copy.delete("id < 3")
    before = contents(history.folder)
    properties = {"gc.enabled": "true", "icemeta.copy-of": None, "write.metadata.path": f"{copy.location()}/metadata"}
    location = edited(copy, properties, location=str(history.folder)).metadata_location
    catalog = icemeta.load_catalog(f"sqlite:///{tmp_path}/c.db")
    catalog.create_namespace("db")
    moved = catalog.register_table("db.t", location)
    for job in (moved.expire_snapshots, moved.remove_orphans):
        with pytest.raises(ValidationFailed, match="only within"):
            job(NOW)
    assert contents(history.folder) == before


def test_copy_of_a_copy_touches_neither_forerunner(history, tmp_path):
    first = copy_of(history.table, tmp_path / "first")
    first.append(rows(3))
    before = contents(history.folder), contents(tmp_path / "first")
    second = copy_of(first, tmp_path / "second")
    second.remove_tag("first")
    second.delete("id < 9")
    assert len(second.expire_snapshots(NOW).external_files_kept) == 3
    second.remove_orphans(NOW)
    assert (contents(history.folder), contents(tmp_path / "first")) == before


def test_purging_a_copy_deletes_only_its_own_files(history, tmp_path):
    catalog = icemeta.load_catalog(f"sqlite:///{tmp_path}/c.db")
    catalog.create_namespace("db")
    before = contents(history.folder)
    copy = catalog.register_table("db.t", copy_of(history.table, tmp_path / "copy").metadata_location)
    purge(catalog.backend, TableName.parse("db.t"), Warehouse(str(tmp_path), copy.storage))
    assert files_under(tmp_path / "copy") == {f"{tmp_path}/copy/metadata/version-hint.text"}
    assert contents(history.folder) == before


def test_dry_run_writes_nothing_and_a_metadata_file_can_be_copied(history, tmp_path):
    result = icemeta.open_table(history.table.metadata_location).copy(tmp_path / "copy", dry_run=True)
    assert (result.snapshots, result.manifests) == (2, 2)
    assert not (tmp_path / "copy").exists()


def test_folder_must_be_empty_and_apart_from_the_original(history, tmp_path):
    (tmp_path / "link").symlink_to(history.folder)
    put(tmp_path / "full" / "notes.txt")
    for folder in (history.folder, history.folder / "inner", tmp_path, tmp_path / "link" / "x", tmp_path / "full"):
        with pytest.raises(InvalidArgument, match="overlaps|not empty"):
            history.table.copy(folder)
    for held in ("metadata/notes.txt", ".lake/a.parquet"):
        put(tmp_path / held[:4] / held)
        with pytest.raises(InvalidArgument, match="not empty"):
            history.table.copy(tmp_path / held[:4])
    history.table.copy(tmp_path / "copy")
    with pytest.raises(TableExists):
        history.table.copy(tmp_path / "copy")


def test_interrupted_copy_is_no_table_and_can_be_run_again(history, tmp_path):
    def interrupt(step, done, total):
        if step == "Writing manifest lists":
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        history.table.copy(tmp_path / "copy", progress=interrupt)
    with pytest.raises(NoSuchTable):
        icemeta.open_table(tmp_path / "copy")
    assert ids_by_snapshot(copy_of(history.table, tmp_path / "copy")) == ids_by_snapshot(history.table)


def test_other_programs_tables_copy_and_expire_with_their_entries_intact(corpus, tmp_path):
    expected = json.loads((corpus / "expected.json").read_text())
    newest = {Path(path).parent: path for path in sorted(expected, key=lambda path: (len(path), path))}
    before = files_under(corpus)
    for number, path in enumerate(newest.values()):
        table = icemeta.open_table(path)
        head = table.current_snapshot()
        if head is None or not all(Path(one.manifest_list or path).exists() for one in table.snapshots()):
            continue
        copy = copy_of(table, tmp_path / str(number))
        assert described(copy) == described(table), path
        copy.expire_snapshots(NOW)
        copy.remove_orphans(NOW)
        assert all_entries(copy) == all_entries(table), path
    assert files_under(corpus) == before
    assert len(list(tmp_path.iterdir())) > len(newest) / 2
