import errno
import os
import subprocess
import sys
from uuid import uuid4

import pytest

from icemeta.errors import InvalidArgument, StorageError, Unsupported
from icemeta.storage import MemoryStorage, open_storage
from tests.support.storage_rules import StorageRules


@pytest.fixture
def storage():
    return open_storage()


class TestLocal(StorageRules):
    @pytest.fixture(params=["", "file:", "file://"])
    def folder(self, request, tmp_path):
        return f"{request.param}{tmp_path}"


class TestMemory(StorageRules):
    @pytest.fixture
    def storage(self):
        return MemoryStorage()

    @pytest.fixture
    def folder(self):
        return "s3://any/where"


class TestFsspec(StorageRules):
    @pytest.fixture
    def folder(self):
        return f"memory://{uuid4().hex}"


def test_local_files_need_no_fsspec(tmp_path):
    code = "import sys, icemeta.storage as s; s.open_storage().write('f', b''); sys.exit('fsspec' in sys.modules)"
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, check=True)


@pytest.mark.parametrize("method", ["write", "create"])
def test_the_bytes_are_synced_before_the_name_appears_and_the_folder_after(storage, tmp_path, monkeypatch, method):
    file, synced = tmp_path / "v1", []
    monkeypatch.setattr(os, "fsync", lambda descriptor: synced.append((os.fstat(descriptor).st_ino, file.exists())))
    getattr(storage, method)(str(file), b"x")
    assert synced == [(file.stat().st_ino, False), (tmp_path.stat().st_ino, True)]


def test_a_disk_without_hard_links_cannot_create(storage, tmp_path, monkeypatch):
    def link(*_):
        raise OSError(errno.ENOTSUP, "not supported")

    monkeypatch.setattr(os, "link", link)
    with pytest.raises(Unsupported, match="hard links"):
        storage.create(f"{tmp_path}/v1", b"x")
    assert os.listdir(tmp_path) == []


def test_hadoops_checksum_goes_with_the_file_it_describes(storage, tmp_path):
    for name in ("hint", ".hint.crc", "old", ".old.crc"):
        (tmp_path / name).write_bytes(b"1")
    storage.write(f"{tmp_path}/hint", b"2")
    storage.delete(f"{tmp_path}/old")
    assert os.listdir(tmp_path) == ["hint"]


def test_a_listing_follows_no_link(storage, tmp_path):
    storage.write(f"{tmp_path}/elsewhere/file", b"")
    (tmp_path / "table").mkdir()
    (tmp_path / "table" / "link").symlink_to(tmp_path / "elsewhere")
    assert list(storage.list_files(f"{tmp_path}/table")) == []


def test_what_is_no_file_is_refused_at_once(storage, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    for location in (f"{tmp_path}/pipe", str(tmp_path), f"{tmp_path}/a\0b"):
        with pytest.raises(StorageError, match="Cannot read"):
            storage.read(location)


def test_an_unknown_scheme_is_named(storage):
    with pytest.raises(Unsupported, match="nosuch"):
        storage.read("nosuch://a/b")


def test_a_location_cannot_chain_stores(storage):
    with pytest.raises(Unsupported, match="chain"):
        storage.write("memory://a::b", b"")


def test_a_store_that_checks_and_then_writes_cannot_create(storage, tmp_path):
    storage.write(f"local://{tmp_path}/a/plain", b"x")
    assert (tmp_path / "a" / "plain").read_bytes() == b"x"
    with pytest.raises(Unsupported, match="atomically"):
        storage.create(f"local://{tmp_path}/v1", b"x")


def test_a_mistyped_flag_is_named():
    with pytest.raises(InvalidArgument, match="local.fsync"):
        open_storage({"local.fsync": "nope"})
