"""What every storage must do. A subclass gives the fixtures `storage` and `folder`."""

import pickle
import time
from concurrent.futures import ThreadPoolExecutor
from threading import Barrier

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from icemeta.errors import FileExists, FileMissing


class StorageRules:
    def test_a_file_reads_whole_and_in_ranges(self, storage, folder):
        file = f"{folder}/a/b/file"
        storage.write(file, b"0123456789")
        assert (storage.read(file), storage.size(file), storage.exists(file)) == (b"0123456789", 10, True)
        ranges = [(2, 3), (8, 1 << 40), (10, 1), (3, 0)]
        assert [storage.read_range(file, *each) for each in ranges] == [b"234", b"89", b"", b""]

    def test_an_absent_file_is_named(self, storage, folder):
        file = f"{folder}/absent"
        for call in (storage.read, storage.size, storage.open_input, lambda file: list(storage.read_many([file] * 3))):
            with pytest.raises(FileMissing, match="absent"):
                call(file)
        storage.delete(file)
        assert (storage.exists(file), storage.stamp(file)) == (False, None)
        assert (list(storage.list_files(file)), storage.list_names(file)) == ([], [])

    def test_a_folder_is_no_file(self, storage, folder):
        storage.write(f"{folder}/a/file", b"")
        assert not storage.exists(f"{folder}/a")

    def test_replacing_a_file_changes_its_stamp(self, storage, folder):
        storage.write(f"{folder}/file", b"old")
        stamp = storage.stamp(f"{folder}/file")
        assert storage.stamp(f"{folder}/file") == stamp
        storage.write(f"{folder}/file", b"new")
        assert storage.stamp(f"{folder}/file") != stamp

    def test_one_of_racing_creators_wins(self, storage, folder):
        start = Barrier(8)

        def create(racer):
            start.wait()
            try:
                storage.create(f"{folder}/v5", b"%d" % racer)
            except FileExists:
                return None
            return b"%d" % racer

        with ThreadPoolExecutor(8) as pool:
            assert list(filter(None, pool.map(create, range(8)))) == [storage.read(f"{folder}/v5")]
        assert storage.list_names(folder) == ["v5"]

    def test_the_same_bytes_do_not_win_twice(self, storage, folder):
        storage.create(f"{folder}/v1", b"same")
        with pytest.raises(FileExists):
            storage.create(f"{folder}/v1", b"same")

    def test_many_files_arrive_in_order(self, storage, folder):
        for number in range(50):
            storage.write(f"{folder}/{number}", b"%d" % number)
        assert list(storage.read_many(f"{folder}/{n}" for n in range(50))) == [b"%d" % n for n in range(50)]

    def test_listings_are_fresh_and_stay_inside_the_folder(self, storage, folder):
        assert storage.list_names(f"{folder}/t") == []
        for name in ("t/v1", "t/data/deep/x", "t/gone", "t2/y"):
            storage.write(f"{folder}/{name}", b"abc")
        storage.delete(f"{folder}/t/gone")
        for spelling in (f"{folder}/t", f"{folder}/t/"):
            files = sorted(storage.list_files(spelling), key=lambda file: file.location)
            assert [(f.location, f.size) for f in files] == [(f"{folder}/t/data/deep/x", 3), (f"{folder}/t/v1", 3)]
            assert all(abs(file.modified_ms / 1000 - time.time()) < 600 for file in files)
            assert sorted(storage.list_names(spelling)) == ["data", "v1"]
            assert storage.list_names(spelling, ("v", "0")) == ["v1"]

    @pytest.mark.parametrize("name", ["a b+c", "a%2Fb", "a?versionId=1#b", "[a]*", "é表"])
    def test_a_name_is_used_verbatim(self, storage, folder, name):
        storage.write(f"{folder}/{name}", b"x")
        assert storage.read(f"{folder}/{name}") == b"x"
        assert [file.location for file in storage.list_files(folder)] == [f"{folder}/{name}"]

    def test_parquet_goes_through_the_file_objects(self, storage, folder):
        rows = pa.table({"id": range(1000)})
        with storage.open_output(f"{folder}/d/rows.parquet") as file:
            pq.write_table(rows, file)
            size = file.tell()
        assert storage.size(f"{folder}/d/rows.parquet") == size
        with storage.open_input(f"{folder}/d/rows.parquet") as file:
            assert pq.ParquetFile(file).read() == rows

    def test_a_storage_pickles(self, storage, folder):
        storage.write(f"{folder}/file", b"x")
        assert pickle.loads(pickle.dumps(storage)).read(f"{folder}/file") == b"x"
