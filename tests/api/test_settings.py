from pathlib import Path

import pyarrow as pa
import pytest

import icemeta
from icemeta.errors import InvalidUpdate
from icemeta.spec import PartitionStatisticsFile, StatisticsFile
from tests.support.tables import SCHEMA, another_handle, data_file, new_table

ROWS = pa.table({"id": [1], "region": ["eu"]})


@pytest.fixture
def catalog(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with icemeta.load_catalog(f"sqlite:///{tmp_path}/catalog.db") as catalog:
        catalog.create_namespace("db")
        yield catalog


def folders_of_files(table):
    return sorted(Path(task.file.file_path).parent for task in table.scan().plan_files())


@pytest.mark.parametrize("location", ["moved", Path("moved")])
def test_a_new_location_takes_new_files_and_does_not_depend_on_the_working_folder(catalog, tmp_path, location):
    table = catalog.create_table("db.t", SCHEMA, location="first")
    table.append(ROWS)
    table.set_location(location)
    table.append(ROWS)
    assert folders_of_files(table) == [tmp_path / "first/data", tmp_path / "moved/data"]
    assert catalog.load_table("db.t").scan().to_arrow().num_rows == 2


def test_a_replaced_tables_location_does_not_depend_on_the_working_folder(catalog, tmp_path):
    catalog.create_table("db.t", SCHEMA)
    with catalog.replace_table_transaction("db.t", SCHEMA, location="moved") as transaction:
        transaction.append(ROWS)
    assert folders_of_files(catalog.load_table("db.t")) == [tmp_path / "moved/data"]


@pytest.mark.parametrize("location", ["", " "])
def test_a_blank_location_is_refused(location):
    with pytest.raises(InvalidUpdate, match="the location is empty"):
        new_table().set_location(location)


def test_a_snapshot_has_one_statistics_file_of_each_kind():
    table = new_table()
    snapshot_id = table.append_files([data_file("a")]).snapshot_id
    newer = StatisticsFile(snapshot_id, "/new.puffin", 100, 20)
    by_partition = PartitionStatisticsFile(snapshot_id, "/partitions.parquet", 50)

    def stored():
        metadata = another_handle(table).metadata
        return list(metadata.statistics), list(metadata.partition_statistics)

    for file in (StatisticsFile(snapshot_id, "/old.puffin", 100, 20), by_partition, newer):
        table.set_statistics(file)
    assert stored() == ([newer], [by_partition])
    table.remove_statistics(snapshot_id)
    assert stored() == ([], [by_partition])
    table.remove_partition_statistics(snapshot_id)
    assert stored() == ([], [])


def test_statistics_need_their_snapshot():
    with pytest.raises(InvalidUpdate, match="no snapshot 7"):
        new_table().set_statistics(StatisticsFile(7, "/a.puffin", 100, 20))


def test_the_metadata_log_lists_each_earlier_file_with_its_time():
    table, earlier = new_table(), []
    for number in range(3):
        earlier.append((table.metadata_location, table.metadata.last_updated_ms))
        table.set_properties({"number": number})
    log = table.inspect.metadata_log_entries()
    assert list(zip(log["file"].to_pylist(), log["timestamp"].cast(pa.int64()).to_pylist(), strict=True)) == earlier
