"""Whose table a folder holds, and what may be written or deleted there."""

import json
import os
import shutil
from pathlib import Path

import pytest

from icemeta import spec
from icemeta.catalog import TableDefinition, TableName
from icemeta.catalog.folder import FolderCatalog, create_location, open_location
from icemeta.errors import (
    CatalogError,
    InvalidArgument,
    InvalidUpdate,
    NamespaceExists,
    NoSuchTable,
    ReadOnlyTable,
    TableExists,
)
from icemeta.testing import MemoryCatalog
from icemeta.testing.contract import DEFINITION, SCHEMA
from tests.support.catalogs import NAME, PRUNING, append, history, new_table, set_property

COPY = TableName(("db",), "copy")


@pytest.fixture
def catalog(tmp_path):
    catalog = MemoryCatalog(str(tmp_path / "warehouse"))
    catalog.create_namespace(("db",), {})
    return catalog


def contents(folder):
    return {file: file.read_bytes() for file in Path(folder).rglob("*") if file.is_file()}


def assert_read_only(store, name, reason, folder):
    before = contents(folder)
    assert reason in store.load(name).read_only
    with pytest.raises(ReadOnlyTable, match=reason):
        set_property(store, "a", name=name)
    assert contents(folder) == before


def test_another_catalogs_folder_is_neither_guessed_at_nor_built_on(catalog):
    folder = new_table(catalog).metadata.location
    store, name = open_location(folder)
    with pytest.raises(CatalogError, match="belongs to another catalog.*--catalog"):
        store.load(name)
    with pytest.raises(TableExists, match="another catalog"):
        create_location(folder, DEFINITION)


def test_a_hint_that_names_a_files_stem_allows_reading(catalog, tmp_path):
    new_table(catalog)
    hinted = Path(append(catalog, 1).metadata_location)
    append(catalog, 2)
    (hinted.parent / "version-hint.text").write_text(hinted.name.removesuffix(".metadata.json") + "\n")
    store, name = open_location(hinted.parents[1])
    assert history(store, name) == [1]
    assert_read_only(store, name, "another catalog", tmp_path)


@pytest.mark.parametrize("properties", [{}, PRUNING])
@pytest.mark.parametrize("commits", [0, 200])
def test_a_folder_that_a_catalog_has_taken_over_is_closed_to_open_handles(catalog, tmp_path, commits, properties):
    definition = TableDefinition(SCHEMA, properties=properties)
    store, name = create_location(tmp_path / "t", definition, {"local.fsync": "false"})
    for number in range(commits):
        set_property(store, "n", str(number), name)
    reader = open_location(tmp_path / "t")[0]
    catalog.register(NAME, reader.load(name).metadata_location)
    append(catalog, 1)
    before = contents(tmp_path)
    with pytest.raises(CatalogError, match="another catalog"):
        set_property(store, "a", name=name)
    with pytest.raises(CatalogError, match="another catalog"):
        reader.load(name)
    assert contents(tmp_path) == before


def test_javas_temporary_file_is_no_sign_of_another_catalog(tmp_path):
    store, name = create_location(tmp_path, DEFINITION)
    (tmp_path / "metadata" / "01234567-1234-4234-8234-123456789012.metadata.json").write_text("{")
    assert store.load(name).read_only is None


def test_one_metadata_file_is_read_only(tmp_path):
    create_location(tmp_path, DEFINITION)
    assert_read_only(*open_location(tmp_path / "metadata" / "v1.metadata.json"), "one version", tmp_path)


@pytest.mark.parametrize("place", ["copy", "original/backup"])
def test_a_copy_that_points_at_the_original_is_read_only(catalog, tmp_path, place):
    create_location(tmp_path / "original", DEFINITION)
    shutil.copytree(tmp_path / "original" / "metadata", tmp_path / place / "metadata")
    assert_read_only(*open_location(tmp_path / place), "harm the original", tmp_path)
    assert catalog.register(COPY, f"{tmp_path}/{place}/metadata/v1.metadata.json").read_only
    assert_read_only(catalog, COPY, "harm the original", tmp_path)


def test_another_spelling_of_the_folder_is_no_copy(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    store, name = create_location("t", DEFINITION)
    assert store.load(name).metadata.location == f"{tmp_path}/t"
    os.symlink("t", "link")
    for snapshot_id, spelling in enumerate(["t/", "./t", "link", f"file:{tmp_path}/t", f"file://{tmp_path}/t"], 1):
        other, other_name = open_location(spelling)
        append(other, snapshot_id, other_name)
    assert history(store, name) == [5, 4, 3, 2, 1]


def test_a_folder_table_cannot_move(tmp_path):
    store, name = create_location(tmp_path / "t", DEFINITION)
    for update in (spec.SetLocation(f"{tmp_path}/u"), spec.SetProperties({"write.metadata.path": f"{tmp_path}/u"})):
        with pytest.raises(InvalidUpdate):
            store.commit(name, [], [update])


def test_a_moved_table_stays_writable_and_its_old_folder_is_left_alone(catalog, tmp_path):
    first = new_table(catalog, PRUNING)
    catalog.commit(NAME, [], [spec.SetLocation(f"{tmp_path}/moved")])
    assert catalog.register(COPY, set_property(catalog, "a").metadata_location).read_only is None
    assert os.path.exists(first.metadata_location)


@pytest.mark.parametrize(("properties", "left"), [(PRUNING, ["00002", "00003"]), ({}, [f"0000{n}" for n in range(4)])])
def test_old_metadata_files_go_only_on_request(catalog, properties, left):
    folder = new_table(catalog, {"write.metadata.previous-versions-max": "1", **properties}).metadata.metadata_folder()
    for snapshot_id in (1, 2, 3):
        append(catalog, snapshot_id)
    assert sorted(name[:5] for name in os.listdir(folder)) == left


def test_a_log_that_names_other_files_cannot_get_them_deleted(catalog, tmp_path):
    file = Path(new_table(catalog, PRUNING).metadata_location)
    victims = [tmp_path / "v1.metadata.json", file.parent / "../v1.metadata.json", file.parent / "m0.avro"]
    for victim in victims:
        victim.write_text("precious")
    document = json.loads(file.read_text())
    stamp = document["last-updated-ms"]
    document["metadata-log"] = [{"metadata-file": str(victim), "timestamp-ms": stamp} for victim in victims]
    edited = file.with_name("00001-edited.metadata.json")
    edited.write_text(json.dumps(document))
    catalog.register(COPY, str(edited))
    assert len(set_property(catalog, "a", name=COPY).metadata.metadata_log) == 1
    assert all(victim.exists() for victim in victims)


def test_an_old_version_that_is_registered_is_not_deleted(catalog):
    first = new_table(catalog, PRUNING).metadata_location
    catalog.register(COPY, first)
    for snapshot_id in (1, 2, 3):
        append(catalog, snapshot_id)
    assert os.path.exists(first)


@pytest.mark.parametrize("level", ["..", ".", "a/b", "/etc", "a\\b", "a\0", "", "x" * 256])
def test_no_name_leads_out_of_a_warehouse_folder(tmp_path, level):
    catalog = FolderCatalog(tmp_path / "warehouse")
    catalog.create_namespace(("db",), {})
    before = contents(tmp_path)
    with pytest.raises(InvalidArgument):
        catalog.create_namespace((level,), {})
    with pytest.raises(InvalidArgument):
        catalog.create(TableName(("db",), level), DEFINITION)
    with pytest.raises(NoSuchTable):
        catalog.load(TableName((level,), "events"))
    assert contents(tmp_path) == before


def test_tables_and_namespaces_do_not_share_a_folder(tmp_path):
    catalog = FolderCatalog(tmp_path)
    new_table(catalog)
    catalog.create_namespace(("db", "inner"), {})
    with pytest.raises(NamespaceExists, match="table's folder"):
        catalog.create_namespace(("db", "events", "inner"), {})
    with pytest.raises(TableExists, match="namespace's folder"):
        catalog.create(TableName(("db",), "inner"), TableDefinition(SCHEMA))


def test_corpus_folders_open_as_their_kind_demands(corpus):
    def load(path):
        store, name = open_location(f"data/persistent/{path}")
        return store.load(name)

    assert load("name_mapping/warehouse_1/mydb/t1").metadata_location.endswith("/v7.metadata.json")
    assert load("partition_bool").read_only is None
    assert "another catalog" in load("expression_filter").read_only
    assert "gs://" in load("big_query_error").read_only
    with pytest.raises(CatalogError, match="another catalog"):
        load("column_mapping/warehouse/default.db/my_table")
