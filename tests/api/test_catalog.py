import threading

import pyarrow as pa
import pytest

import icemeta
from icemeta import InvalidArgument, NamespaceExists, NoSuchTable, ReadOnlyTable, TableExists, ValidationFailed
from tests.support.tables import SCHEMA, avro_files, data_file, memory_catalog, new_table


def test_every_public_name_resolves_and_no_other_does():
    assert all(getattr(icemeta, name).__name__ == name for name in icemeta.__all__)
    assert not hasattr(icemeta, "Workspace")


def test_a_tables_life_in_a_catalog(tmp_path):
    with icemeta.load_catalog(f"sqlite:///{tmp_path}/catalog.db", warehouse=tmp_path) as catalog:
        catalog.create_namespace("db", {"owner": "team"})
        catalog.create_namespace("db", exist_ok=True)
        with pytest.raises(NamespaceExists):
            catalog.create_namespace("db")
        schema = pa.schema({"id": pa.int64(), "ts": pa.timestamp("us")})
        table = catalog.create_table("db.t", schema, ["day(ts)"], sort_by="id desc", properties={"gc.enabled": False})
        assert (str(table.spec().fields[0].transform), len(table.sort_order().fields)) == ("day", 1)
        assert table.properties["gc.enabled"] == "false"
        assert catalog.create_table("db.t", SCHEMA, exist_ok=True).schema() == table.schema()
        with pytest.raises(TableExists):
            catalog.create_table("db.t", SCHEMA)
        catalog.rename_table("db.t", ("db", "u"))
        assert [str(name) for name in catalog.list_tables("db")] == ["db.u"]
        catalog.drop_table("db.u")
        with pytest.raises(NoSuchTable):
            catalog.load_table("db.u")
        assert catalog.register_table("db.v", table.metadata_location).metadata == table.metadata
        assert (catalog.list_namespaces(), catalog.namespace_exists("other")) == ([("db",)], False)


def test_a_table_opened_by_its_metadata_file_gets_no_file_written(tmp_path):
    table = icemeta.open_table(icemeta.create_table(tmp_path, SCHEMA).metadata_location)
    for change in (table.append_files, table.write_manifests, lambda _: table.transaction()):
        with pytest.raises(ReadOnlyTable):
            change([data_file("a")])
    assert avro_files(table) == set()


def test_properties_are_checked_before_they_are_stored():
    table = new_table(1)
    table.set_properties({"a": 1, "format-version": 2})
    assert (table.properties["a"], table.metadata.format_version) == ("1", 2)
    assert not table.set_properties({"a": 1}).committed
    for bad in ({"commit.retry.num-retries": "many"}, {"uuid": "x"}, {"a": None}):
        with pytest.raises(InvalidArgument):
            table.set_properties(bad)
    assert table.remove_properties("a", "absent").committed
    assert "a" not in table.properties


def test_evolution_commits_when_its_block_ends_well():
    table = new_table()
    with pytest.raises(ZeroDivisionError), table.update_schema() as update:
        update.add_column("never", "int")
        raise ZeroDivisionError
    with table.update_schema() as update:
        update.add_column("ts", "timestamp").move_first("ts")
    table.update_spec().add_field("day(ts)").commit()
    table.update_sort_order().desc("id").commit()
    assert [field.name for field in table.schema().fields] == ["ts", "id", "region"]
    assert (table.spec().spec_id, table.sort_order().order_id) == (1, 1)


def test_another_threads_commit_after_a_scan_is_a_conflict():
    table = new_table()
    table.scan()
    thread = threading.Thread(target=table.append_files, args=([data_file("a")],))
    thread.start()
    thread.join()
    with pytest.raises(ValidationFailed, match="a.parquet"):
        table.overwrite([data_file("b")])


def test_a_server_is_never_asked_to_create_a_table_that_exists(monkeypatch):
    catalog = memory_catalog()
    table = new_table(catalog=catalog)
    monkeypatch.setattr(catalog.backend, "create", lambda *_: pytest.fail("some servers would replace the table"))
    assert catalog.create_table("db.t", SCHEMA, exist_ok=True).metadata == table.metadata
    with pytest.raises(TableExists):
        catalog.create_table("db.t", SCHEMA)
