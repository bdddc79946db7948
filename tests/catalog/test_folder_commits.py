"""A table folder has no arbiter but the file system, so each way that one could mislead a writer has a test."""

import gzip
import os
import shutil
import signal
import subprocess
import sys

import pytest

from icemeta import spec
from icemeta.catalog.folder import FolderCatalog
from icemeta.errors import CommitConflict, CommitUnknown, FileMissing, NoSuchTable, StorageError
from tests.support.catalogs import NAME, PRUNING, Interrupted, append, history, new_table, raising, set_property

GZIP = "write.metadata.compression-codec"


@pytest.fixture
def storage():
    return Interrupted()


@pytest.fixture
def writer(tmp_path, storage):
    return FolderCatalog(tmp_path, storage=storage)


@pytest.fixture
def rival(tmp_path):
    return FolderCatalog(tmp_path, {"local.fsync": "false"})


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "db" / "events" / "metadata"


def versions(folder):
    return sorted(name for name in os.listdir(folder) if name != "version-hint.text")


def appending(catalog, *snapshot_ids):
    return lambda: [append(catalog, snapshot_id) for snapshot_id in snapshot_ids]


def test_files_are_named_as_javas(writer, folder):
    new_table(writer)
    append(writer, 1)
    assert versions(folder) == ["v1.metadata.json", "v2.metadata.json"]
    assert (folder / "version-hint.text").read_bytes() == b"2"


@pytest.mark.parametrize("hint", [b"1", b"", b"nonsense", b"\xef\xbb\xbf2\r\n", b"\xff", b"../../x", b"v1", None])
def test_the_hint_is_only_a_starting_point(writer, rival, folder, hint):
    new_table(writer)
    appending(writer, 1, 2)()
    (folder / "version-hint.text").unlink()
    if hint is not None:
        (folder / "version-hint.text").write_bytes(hint)
    assert append(rival, 3).metadata_location.endswith("/v4.metadata.json")
    assert history(writer) == [3, 2, 1]


def test_a_lost_newest_version_is_no_silent_rollback(writer, folder):
    new_table(writer)
    append(writer, 1)
    (folder / "v2.metadata.json").unlink()
    with pytest.raises(FileMissing, match="says version 2"):
        writer.load(NAME)


def test_a_table_created_while_its_folder_is_listed_is_not_taken_for_another_catalogs(writer, rival, storage):
    storage.after["list_names"] = lambda: storage.before.update(list_names=lambda: new_table(rival))
    assert writer.load(NAME).metadata_location.endswith("/v1.metadata.json")


def test_a_lost_race_is_applied_again_unless_a_requirement_fails(writer, rival, storage):
    new_table(writer)
    storage.before["create"] = appending(rival, 1)
    assert set_property(writer, "a").metadata.current_snapshot_id == 1
    storage.before["create"] = appending(rival, 2)
    with pytest.raises(CommitConflict):
        append(writer, 3)
    assert history(writer) == [2, 1]


def test_a_slow_writer_that_recreates_a_deleted_version_has_lost(writer, rival, storage, folder):
    new_table(writer, PRUNING)
    append(writer, 1)
    storage.before["create"] = appending(rival, 2, 3, 4)
    with pytest.raises(CommitConflict):
        append(writer, 99)
    assert history(writer) == history(rival) == [4, 3, 2, 1]
    assert versions(folder) == ["v4.metadata.json", "v5.metadata.json"]


def test_so_has_one_that_began_before_deletion_was_enabled(writer, rival, storage):
    new_table(writer)
    append(writer, 1)
    storage.before["create"] = lambda: (rival.commit(NAME, [], [spec.SetProperties(PRUNING)]), appending(rival, 2, 3)())
    with pytest.raises(CommitConflict):
        append(writer, 99)
    assert history(writer) == [3, 2, 1]


def test_a_recreated_version_that_leaves_no_evidence_is_unknown_and_never_the_head(writer, rival, storage):
    new_table(writer, PRUNING)
    storage.before["create"] = appending(rival, 1, 2, 3)
    with pytest.raises(CommitUnknown):
        set_property(writer, "a")
    assert "a" not in writer.load(NAME).metadata.properties
    assert history(writer) == [3, 2, 1]


@pytest.mark.parametrize("overtakers", [(3,), (3, 4, 5)])
def test_a_writer_that_landed_and_was_overtaken_has_won(writer, rival, storage, folder, overtakers):
    new_table(writer, PRUNING)
    append(writer, 1)
    storage.after["create"] = appending(rival, *overtakers)
    assert append(writer, 2).metadata.current_snapshot_id == 2
    assert history(rival) == [*reversed(overtakers), 2, 1]
    assert int((folder / "version-hint.text").read_text()) == 3 + len(overtakers)


def test_a_writer_whose_snapshot_landed_and_expired_is_not_told_it_failed(writer, rival, storage):
    new_table(writer, PRUNING)
    append(writer, 1)
    storage.after["create"] = lambda: (appending(rival, 3, 4)(), rival.commit(NAME, [], [spec.RemoveSnapshots((2,))]))
    with pytest.raises(CommitUnknown):
        append(writer, 2)


def test_a_long_history_costs_a_load_one_listing_and_a_gap_does_not_hide_its_head(writer, rival, storage, folder):
    new_table(rival, {"write.metadata.previous-versions-max": "1"})
    for number in range(200):
        set_property(rival, "n", str(number))
    loaded = writer.load(NAME)
    storage.calls.clear()
    assert writer.load(NAME) is loaded
    assert [call[0] for call in storage.calls].count("list_names") == 1
    appending(rival, 1, 2, 3)()
    (folder / "v202.metadata.json").unlink()
    assert history(writer) == [3, 2, 1]


@pytest.mark.parametrize("properties", [{}, PRUNING])
def test_a_writer_never_reads_back_its_own_metadata(writer, storage, properties):
    new_table(writer, properties)
    appending(writer, 1, 2, 3)()
    assert {os.path.basename(call[1]) for call in storage.calls if call[0] == "read"} == {"version-hint.text"}


def test_a_hint_that_went_back_to_a_gap_does_not_fork_the_table(writer, rival, storage, folder):
    new_table(writer, PRUNING)
    survivor = folder / "v2.metadata.json"

    def overtake_leaving_a_gap():
        kept = survivor.read_bytes()
        appending(rival, 2, 3, 4)()
        survivor.write_bytes(kept)

    storage.before["write"] = overtake_leaving_a_gap
    append(writer, 1)
    assert (folder / "version-hint.text").read_text() == "2"
    append(writer, 5)
    assert history(rival) == [5, 4, 3, 2, 1]


def test_writers_that_disagree_on_gzip_race_for_one_name(writer, rival, storage, folder):
    new_table(writer)
    storage.before["create"] = lambda: set_property(rival, GZIP, "gzip")
    append(writer, 1)
    assert versions(folder) == ["v1.metadata.json", "v2.metadata.json", "v3.gz.metadata.json"]
    assert b'"gzip"' in gzip.decompress((folder / "v3.gz.metadata.json").read_bytes())
    assert history(rival) == [1]


def test_another_engines_gzipped_version_beats_our_plain_one(writer, storage, folder):
    theirs = spec.serialize_metadata(new_table(writer).metadata, gzip=True)
    storage.before["create"] = lambda: (folder / "v2.gz.metadata.json").write_bytes(theirs)
    with pytest.raises(CommitUnknown, match="another engine"):
        append(writer, 1)
    assert writer.load(NAME).metadata_location.endswith("/v2.gz.metadata.json")


@pytest.mark.parametrize("method", ["create", "list_names"])
def test_a_storage_failure_once_the_file_may_exist_is_unknown(writer, storage, method):
    new_table(writer, PRUNING)
    fail = raising(StorageError("timed out"))
    storage.after["create"] = fail if method == "create" else lambda: storage.before.update({method: fail})
    with pytest.raises(CommitUnknown, match="timed out"):
        append(writer, 1)
    assert history(writer) == [1]


def test_without_a_new_hint_the_commit_stands_and_deletes_nothing(writer, storage, folder):
    new_table(writer, PRUNING)
    for snapshot_id in (1, 2):
        storage.before["write"] = raising(StorageError("full"))
        append(writer, snapshot_id)
    assert len(versions(folder)) == 3


def test_a_slow_writer_does_not_revive_a_dropped_table(writer, rival, storage, folder):
    new_table(writer)
    storage.before["create"] = lambda: rival.drop(NAME)
    with pytest.raises(NoSuchTable):
        append(writer, 1)
    with pytest.raises(NoSuchTable, match="was dropped"):
        writer.load(NAME)
    # Stored by users, so it must be recognised for ever.
    assert (folder / "v2.metadata.json").read_bytes() == b'{"icemeta-dropped-table":1}'


def test_a_slow_writer_does_not_revive_a_removed_folder(writer, storage, folder):
    new_table(writer)
    storage.before["create"] = lambda: shutil.rmtree(folder)
    with pytest.raises(CommitUnknown, match="removed"):
        append(writer, 1)
    assert versions(folder) == []


def test_a_new_table_in_a_removed_folder_is_not_taken_for_the_old(writer, rival, folder):
    new_table(writer)
    shutil.rmtree(folder.parent)
    assert new_table(rival).metadata.table_uuid == writer.load(NAME).metadata.table_uuid


KILLER = """
import itertools, os, signal, sys
from icemeta.catalog.folder import FolderCatalog
from icemeta import spec
from icemeta.catalog import TableName

def dying(call):
    def wrapped(*arguments):
        if next(steps) == fatal:
            os.kill(os.getpid(), signal.SIGKILL)
        return call(*arguments)
    return wrapped

for fatal in itertools.count():
    if os.fork() == 0:
        steps = itertools.count()
        for name in ("fsync", "link", "replace", "unlink"):
            setattr(os, name, dying(getattr(os, name)))
        FolderCatalog(sys.argv[1]).commit(TableName(("db",), "events"), [], [spec.SetProperties({"n": str(fatal)})])
        os._exit(0)
    print(os.waitstatus_to_exitcode(os.wait()[1]), flush=True)
    if not input():
        break
"""


def test_a_kill_at_any_step_leaves_the_old_version_or_the_new(rival, tmp_path):
    new_table(rival, PRUNING)
    outcomes, command = [], [sys.executable, "-c", KILLER, str(tmp_path)]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True, bufsize=1) as killer:
        while (status := int(killer.stdout.readline())) == -signal.SIGKILL:
            step = len(outcomes)
            outcomes.append(FolderCatalog(tmp_path).load(NAME).metadata.properties.get("n") == str(step))
            append(rival, step + 1)
            killer.stdin.write("again\n")
        killer.stdin.write("\n")
    assert status == 0
    assert outcomes == sorted(outcomes)
    assert set(outcomes) == {False, True}
    assert history(rival) == list(range(len(outcomes), 0, -1))
