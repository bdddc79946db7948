import os
import sqlite3
from contextlib import closing
from functools import partial
from pathlib import Path

import pytest

from icemeta import spec
from icemeta.catalog import TableChange, TableName
from icemeta.catalog.sql import SqlCatalog
from icemeta.errors import (
    CatalogError,
    CommitConflict,
    CommitUnknown,
    InvalidArgument,
    NamespaceNotEmpty,
    NoSuchNamespace,
    NoSuchTable,
    TableExists,
)
from icemeta.storage import is_within
from icemeta.testing.contract import DEFINITION
from tests.support.catalogs import NAME, PRUNING, Interrupted, append, history, new_table, set_property

OTHER = TableName(("db",), "other")


@pytest.fixture
def storage():
    return Interrupted()


@pytest.fixture
def open_catalog(tmp_path):
    def open_catalog(storage=None, **properties):
        return SqlCatalog(f"sqlite:///{tmp_path}/catalog.db", {"local.fsync": "false", **properties}, storage=storage)

    return open_catalog


@pytest.fixture
def catalog(open_catalog, storage):
    return open_catalog(storage)


@pytest.fixture
def database(tmp_path):
    with closing(sqlite3.connect(tmp_path / "catalog.db", isolation_level=None)) as connection:
        yield connection


def metadata_files(table):
    return os.listdir(table.metadata.metadata_folder())


def test_the_stored_rows_are_those_of_javas_layout(catalog, database):
    first, second = new_table(catalog), append(catalog, 1)
    catalog.create_namespace(("db", "inner"), {"owner": "sales"})
    assert database.execute("SELECT * FROM iceberg_tables").fetchall() == [
        ("default", "db", "events", second.metadata_location, first.metadata_location, "TABLE")
    ]
    assert sorted(database.execute("SELECT * FROM iceberg_namespace_properties")) == [
        ("default", "db", "exists", "true"),
        ("default", "db.inner", "exists", "true"),
        ("default", "db.inner", "owner", "sales"),
    ]


def test_the_layout_without_a_type_column_is_used_and_left_as_it_is(open_catalog, database):
    open_catalog().close()
    database.execute("ALTER TABLE iceberg_tables DROP COLUMN iceberg_type")
    catalog = open_catalog()
    new_table(catalog)
    append(catalog, 1)
    assert catalog.list_tables(("db",)) == [NAME]
    assert len(database.execute("SELECT * FROM iceberg_tables").fetchone()) == 5


def test_a_view_is_no_table_but_holds_its_name(catalog, database):
    database.execute("INSERT INTO iceberg_tables VALUES ('default', 'db', 'events', 'view.json', NULL, 'VIEW')")
    assert catalog.list_tables(("db",)) == []
    for call in (catalog.load, catalog.drop):
        with pytest.raises(NoSuchTable):
            call(NAME)
    with pytest.raises(TableExists):
        catalog.create(NAME, DEFINITION)
    with pytest.raises(NamespaceNotEmpty):
        catalog.drop_namespace(("db",))


def test_catalogs_in_one_database_are_apart_and_the_default_one_says_where_to_look(open_catalog):
    new_table(open_catalog(name="prod"))
    assert open_catalog().list_namespaces(()) == []
    with pytest.raises(NoSuchTable, match="name=prod"):
        open_catalog().load(NAME)


def test_namespaces_match_by_exact_text(catalog):
    catalog.create_namespace(("ab", "c"), {})
    for namespace in [("a_",), ("%",), ("AB",), ("a",), ("ab.c",), ("a\0",)]:
        with pytest.raises(NoSuchNamespace):
            catalog.list_namespaces(namespace)


@pytest.mark.parametrize("namespace", [(), ("",), ("a.b",), ("a\0",), ("\ud800",), ("x" * 256,)])
def test_a_namespace_that_the_rows_cannot_hold_is_refused(catalog, namespace):
    with pytest.raises(InvalidArgument):
        catalog.create_namespace(namespace, {})


def test_removing_the_last_property_keeps_the_namespace(catalog, database):
    database.execute("INSERT INTO iceberg_namespace_properties VALUES ('default', 'db', 'owner', 'sales')")
    catalog.update_namespace_properties(("db",), {}, ["owner"])
    assert catalog.namespace_properties(("db",)) == {}


def test_default_locations_stay_in_the_warehouse_or_the_namespaces_own(catalog, tmp_path):
    table = new_table(catalog, name=TableName(("/etc",), "../../x"))
    assert Path(table.metadata.location).parents[1] == tmp_path / "warehouse"
    catalog.create_namespace(("db",), {"location": f"{tmp_path}/own"})
    assert is_within(new_table(catalog).metadata.location, f"{tmp_path}/own")


def test_a_table_that_has_not_moved_is_not_read_again(catalog, open_catalog, storage):
    new_table(catalog)
    committed = append(catalog, 1)
    assert catalog.load(NAME) is committed
    assert catalog.commit(NAME, [], []) is committed
    assert [call[0] for call in storage.calls] == ["write", "write"]
    append(open_catalog(), 2)
    assert history(catalog) == [2, 1]


def test_a_load_follows_the_pointer_past_a_file_deleted_meanwhile(catalog, open_catalog, storage):
    rival = open_catalog()
    new_table(rival, PRUNING)
    storage.before["read"] = lambda: (append(rival, 1), append(rival, 2))
    assert history(catalog) == [2, 1]


def test_a_lost_swap_is_applied_again_unless_a_requirement_fails(catalog, open_catalog, storage):
    table, rival = new_table(catalog), open_catalog()
    storage.after["write"] = lambda: append(rival, 1)
    assert set_property(catalog, "a").metadata.current_snapshot_id == 1
    storage.after["write"] = lambda: append(rival, 2)
    with pytest.raises(CommitConflict):
        append(catalog, 3)
    assert history(catalog) == [2, 1]
    assert len(metadata_files(table)) == 4


@pytest.mark.parametrize("updates", [[], [spec.SetProperties({"a": "1"})]])
def test_when_the_second_table_loses_the_first_keeps_its_pointer_and_files(catalog, open_catalog, storage, updates):
    new_table(catalog, PRUNING)
    before = append(catalog, 1)
    files = metadata_files(before)
    new_table(catalog, name=OTHER)
    storage.after["write"] = lambda: append(open_catalog(), 1, OTHER)
    with pytest.raises(CommitConflict):
        catalog.commit_many(
            [
                TableChange(NAME, [], [spec.SetProperties({"a": "1"})]),
                TableChange(OTHER, [spec.AssertRefSnapshotId("main", None)], updates),
            ]
        )
    assert open_catalog().load(NAME).metadata_location == before.metadata_location
    assert sorted(metadata_files(before)) == sorted(files)


def test_a_table_is_not_created_in_a_namespace_dropped_meanwhile(catalog, open_catalog, storage):
    storage.after["write"] = lambda: open_catalog().drop_namespace(("db",))
    with pytest.raises(NoSuchNamespace):
        new_table(catalog)
    assert catalog.list_namespaces(()) == []


def test_a_commit_does_not_follow_a_rename_or_land_on_the_names_next_holder(catalog, open_catalog, storage):
    table, rival = new_table(catalog), open_catalog()
    storage.after["write"] = lambda: (rival.rename(NAME, OTHER), new_table(rival))
    with pytest.raises(CommitConflict):
        catalog.commit(NAME, [spec.AssertTableUUID(table.metadata.table_uuid)], [spec.SetProperties({"a": "1"})])
    assert not any("a" in rival.load(name).metadata.properties for name in (NAME, OTHER))


@pytest.mark.parametrize(("statement", "landed"), [("UPDATE", False), ("COMMIT", True)])
def test_a_failure_after_sending_is_unknown_and_deletes_nothing(open_catalog, monkeypatch, statement, landed):
    faults = []

    class Flaky(sqlite3.Connection):
        def execute(self, sql, *parameters):
            cursor = super().execute(sql, *parameters)
            if faults and sql.startswith(statement):
                raise faults.pop()
            return cursor

    monkeypatch.setattr(sqlite3, "connect", partial(sqlite3.connect, factory=Flaky))
    catalog = open_catalog()
    table = new_table(catalog)
    faults.append(sqlite3.OperationalError("disk I/O error"))
    with pytest.raises(CommitUnknown, match="disk I/O error"):
        append(catalog, 1)
    assert len(metadata_files(table)) == 2
    assert (catalog.load(NAME).metadata.current_snapshot_id == 1) is landed
    assert append(catalog, 2).metadata.current_snapshot_id == 2


@pytest.mark.parametrize("holder", ["BEGIN IMMEDIATE", "BEGIN; SELECT * FROM iceberg_tables"])
def test_a_locked_database_is_a_definite_failure(open_catalog, database, holder):
    catalog = open_catalog(**{"sql.timeout": "0.01"})
    table = new_table(catalog)
    database.executescript(holder)
    with pytest.raises(CatalogError, match="locked"):
        append(catalog, 1)
    assert len(metadata_files(table)) == 1
    database.rollback()
    append(catalog, 2)
    assert history(catalog) == [2]


def test_a_file_that_is_no_database_is_named_and_left_alone(open_catalog, tmp_path):
    (tmp_path / "catalog.db").write_text("my notes " * 100)
    with pytest.raises(CatalogError, match="catalog.db.*not a database"):
        open_catalog()
    assert (tmp_path / "catalog.db").read_text() == "my notes " * 100
