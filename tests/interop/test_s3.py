"""Storage and table folders on a real object store."""

import os
from concurrent.futures import ThreadPoolExecutor

import pyarrow as pa
import pytest

import icemeta
from icemeta.catalog.folder import FolderCatalog
from icemeta.errors import CommitConflict, FileMissing, StorageError
from icemeta.storage import open_storage
from icemeta.testing import CatalogContract
from tests.support.catalogs import FOLDERS_LACK, PRUNING, Interrupted, append, history, new_table
from tests.support.storage_rules import StorageRules

pytestmark = pytest.mark.peers


@pytest.fixture(scope="module")
def bucket(minio):
    return minio.new_bucket()


@pytest.fixture
def folder(bucket):
    return f"{bucket}/{os.urandom(6).hex()}"


@pytest.fixture
def storage(minio):
    return open_storage(minio.properties)


class TestStorage(StorageRules):
    pass


class TestFolders(CatalogContract):
    lacks = FOLDERS_LACK

    @pytest.fixture
    def catalog(self, minio, folder):
        return FolderCatalog(folder, minio.properties)


def test_the_three_schemes_name_one_object_and_keep_their_spelling(storage, folder):
    storage.write(f"{folder}/file", b"x")
    for alias in (folder.replace("s3:", "s3a:"), folder.replace("s3:", "s3n:")):
        assert storage.read(f"{alias}/file") == b"x"
        assert [file.location for file in storage.list_files(alias)] == [f"{alias}/file"]


def test_a_listing_goes_on_past_one_page(storage, folder):
    names = [f"v{number:04d}" for number in range(1003)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda name: storage.write(f"{folder}/{name}", b""), names))
    assert storage.list_names(folder) == names
    assert len(list(storage.list_files(folder))) == len(names)


def test_a_large_file_goes_up_in_parts(storage, folder):
    data = os.urandom(1 << 20) * 33
    with storage.open_output(f"{folder}/large") as file:
        file.write(data)
    assert storage.read(f"{folder}/large") == data


def test_wrong_keys_and_a_missing_bucket_are_no_missing_file(minio, storage, folder):
    stranger = open_storage(minio.properties | {"s3.secret-access-key": "hunter2"})
    for call, location in [
        (stranger.read, f"{folder}/f"),
        (stranger.exists, f"{folder}/f"),
        (storage.read, "s3://nob/f"),
    ]:
        with pytest.raises(StorageError) as caught:
            call(location)
        assert not isinstance(caught.value, FileMissing)
        assert "hunter2" not in str(caught.value)


def test_a_slow_writer_that_recreates_a_deleted_version_has_lost(minio, storage, folder):
    slow = Interrupted(storage)
    writer, rival = FolderCatalog(folder, storage=slow), FolderCatalog(folder, minio.properties)
    new_table(writer, PRUNING)
    append(writer, 1)
    slow.before["create"] = lambda: [append(rival, snapshot_id) for snapshot_id in (2, 3, 4)]
    with pytest.raises(CommitConflict):
        append(writer, 99)
    assert history(writer) == [4, 3, 2, 1]


def test_racing_appends_to_a_folder_all_reach_pyiceberg(minio, folder, pyiceberg):
    schema = pa.schema([("id", pa.int64())])
    icemeta.create_table(folder, schema, properties={"commit.retry.num-retries": "30"}, **minio.properties)
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(lambda n: icemeta.open_table(folder, **minio.properties).append(pa.table({"id": [n]})), range(8)))
    theirs = pyiceberg.table.StaticTable.from_metadata(f"{folder}/metadata/v9.metadata.json", minio.properties)
    assert sorted(theirs.scan().to_arrow()["id"].to_pylist()) == list(range(8))
