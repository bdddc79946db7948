import json
import os
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from datetime import timedelta
from multiprocessing import get_context
from pathlib import Path
from random import Random

import pyarrow.parquet as pq
import pytest

import icemeta
from icemeta.commit import UpdateMetadata
from icemeta.errors import (
    CommitUnknown,
    FileMissing,
    FormatError,
    InvalidArgument,
    ReadOnlyTable,
    StorageError,
    ValidationFailed,
)
from icemeta.manifests import DataFile, FileContent
from icemeta.spec import SetStatistics, StatisticsFile
from tests.support.maintenance import History, data_paths, ids_by_snapshot, put, rows
from tests.support.manifests import avro_file, avro_parts, without_last_block
from tests.support.tables import after, avro_files, fails, reachable_files, scripted

NOW = timedelta(0)


@pytest.fixture
def history(tmp_path):
    """Four snapshots. The file of row 1 is live only in the first two."""
    history = History(tmp_path / "t")
    history.first = history.append(1)
    (history.old_file,) = (task.file for task in history.table.scan().plan_files())
    history.append(2)
    history.table.delete("id = 1")
    history.append(3)
    return history


def left_over(table):
    """Files that are neither table metadata nor reached by a snapshot."""
    table.refresh()
    needed = reachable_files(table).union(
        *(data_paths(table, snapshot_id=one.snapshot_id) for one in table.snapshots())
    )
    found = {file.location for file in table.storage.list_files(table.location())}
    return {path for path in found - needed if not path.endswith((".metadata.json", "version-hint.text"))}


@pytest.mark.parametrize("version", [1, 2, 3])
def test_expiry_deletes_exactly_what_no_retained_snapshot_reaches(tmp_path, version):
    history = History(tmp_path / "t", version)
    history.append(1)
    (old,) = data_paths(history.table)
    history.replace(2)
    head = history.append(3)
    before = history.files()
    planned = history.table.expire_snapshots(NOW, dry_run=True)
    assert history.files() == before

    result = history.table.expire_snapshots(NOW)
    assert (len(result.snapshot_ids), result.data_files, len(result.manifest_lists)) == (3, (old,), 3)
    assert set(result.deleted_files) == before - history.files() == set(planned.deleted_files)
    assert ids_by_snapshot(history.table) == {head: [2, 3]}
    assert left_over(history.table) == set()


def test_nothing_to_expire_commits_nothing(history):
    before = history.files()
    assert history.table.expire_snapshots().commit is None
    assert history.files() == before


def test_tag_keeps_its_snapshot_and_files(history):
    history.table.create_tag("q1", history.first)
    assert history.table.expire_snapshots(NOW).data_files == ()
    assert sorted(ids_by_snapshot(history.table).values()) == [[1], [2, 3]]


def test_expired_tag_releases_its_files(history):
    history.table.create_tag("q1", history.first, max_ref_age_ms=timedelta(days=1))
    result = history.table.expire_snapshots(NOW)
    assert (result.refs, result.data_files) == (("q1",), (history.old_file.file_path,))


@pytest.mark.parametrize("prefix", ["", "file:", "file://"])
def test_file_that_was_added_again_stays_under_any_spelling(history, prefix):
    history.table.append_files([replace(history.old_file, file_path=prefix + history.old_file.file_path)])
    history.wait()
    assert history.table.expire_snapshots(NOW).data_files == ()
    assert list(ids_by_snapshot(history.table).values()) == [[1, 2, 3]]


def test_puffin_file_stays_while_one_of_its_vectors_is_live(tmp_path):
    history = History(tmp_path / "t", version=3)
    history.append(1)
    history.append(2)
    puffin = put(history.folder / "data" / "d.puffin")
    files = sorted(data_paths(history.table))
    shared = {"content": FileContent.POSITION_DELETES, "file_format": "PUFFIN", "content_size_in_bytes": 40}
    history.table.row_delta(
        deletes=[
            DataFile(
                file_path=puffin,
                record_count=1,
                file_size_in_bytes=99,
                referenced_data_file=path,
                content_offset=4 + 40 * number,
                **shared,
            )
            for number, path in enumerate(files)
        ]
    )
    for path, deleted in zip(files, [(), (puffin,)], strict=True):
        history.table.delete_files([path])
        history.wait()
        result = history.table.expire_snapshots(NOW)
        assert (result.data_files, result.delete_files) == ((path,), deleted)


def test_statistics_go_with_their_snapshot_unless_another_shares_them(history):
    own, shared = (put(history.folder / "metadata" / name) for name in ("1.stats", "shared.stats"))
    ids = [snapshot.snapshot_id for snapshot in history.table.snapshots()]
    files = [StatisticsFile(ids[0], own, 1, 1), *(StatisticsFile(one, shared, 1, 1) for one in (ids[1], ids[3]))]
    history.table.commit(UpdateMetadata(lambda _: map(SetStatistics, files)))
    assert history.table.expire_snapshots(NOW).statistics_files == (own,)
    assert os.path.exists(shared)


@pytest.mark.parametrize("where", ["t-neighbour/a.parquet", "t/data/link/a.parquet", "t/../a.parquet"])
@pytest.mark.parametrize("asked", [False, True])
def test_users_file_outside_the_table_is_deleted_only_on_request(history, tmp_path, where, asked):
    (tmp_path / "t-neighbour").mkdir()
    (history.folder / "data" / "link").symlink_to(tmp_path / "t-neighbour")
    path = f"{tmp_path}/{where}"
    pq.write_table(rows(9), path)
    history.table.append_files([DataFile(file_path=path, record_count=1, file_size_in_bytes=os.path.getsize(path))])
    history.table.delete_files([path])
    history.wait()
    result = history.table.expire_snapshots(NOW, delete_external=asked)
    assert (os.path.exists(path), result.external_files_kept) == ((False, ()) if asked else (True, (path,)))


def test_data_folder_of_the_table_counts_as_its_own(tmp_path):
    history = History(tmp_path / "t", properties={"write.data.path": str(tmp_path / "lake")})
    history.append(1)
    (old,) = data_paths(history.table)
    history.replace(2)
    assert history.table.expire_snapshots(NOW).data_files == (old,)


def test_files_can_be_kept(history):
    before = history.files()
    assert len(history.table.expire_snapshots(NOW, delete_files=False).snapshot_ids) == 3
    assert history.table.expire_snapshots(NOW).deleted_files == ()
    assert before <= history.files()


def test_unknown_snapshot_is_named(history):
    with pytest.raises(InvalidArgument, match="no snapshot 77"):
        history.table.expire_snapshots(snapshot_ids=[77])


def test_gc_disabled_refuses(history):
    history.reopen().set_properties({"gc.enabled": "false"})
    with pytest.raises(ValidationFailed, match="gc.enabled=false"):
        history.table.expire_snapshots(NOW, delete_files=False)


def test_metadata_file_is_never_expired(history):
    with pytest.raises(ReadOnlyTable):
        icemeta.open_table(history.table.metadata_location).expire_snapshots(NOW)


def drop_a_row(path):
    schema, records, _ = avro_parts(path.read_bytes())
    live = [record for record in records if record["added_files_count"]]
    path.write_bytes(avro_file(schema, live[1:]))


DAMAGE = {
    "missing": Path.unlink,
    "empty": lambda path: path.write_bytes(b""),
    "cut at a block": lambda path: path.write_bytes(without_last_block(path.read_bytes())),
}


@pytest.mark.parametrize("job", ["expire_snapshots", "remove_orphans"])
@pytest.mark.parametrize(
    ("kind", "damage"), [*((kind, name) for kind in ("list", "manifest") for name in DAMAGE), ("list", "short")]
)
def test_damage_in_a_retained_snapshot_stops_everything(history, job, kind, damage):
    table = history.table
    path = table.current_snapshot().manifest_list if kind == "list" else table.manifests()[0].manifest_path
    DAMAGE.get(damage, drop_a_row)(Path(path))
    put(history.folder / "data" / "orphan")
    history.age()
    before = history.files()
    with pytest.raises((FormatError, FileMissing), match=f"{Path(path).name}.*deletion stops"):
        getattr(history.reopen(), job)(NOW)
    assert history.files() == before


def test_damaged_old_snapshots_can_be_expired(history):
    first, second, *_ = history.table.snapshots()
    Path(first.manifest_list).write_bytes(b"junk")
    Path(second.manifest_list).unlink()
    assert len(history.table.expire_snapshots(NOW).snapshot_ids) == 3
    assert list(ids_by_snapshot(history.table).values()) == [[2, 3]]


@pytest.mark.parametrize("moment", ["before the commit", "after the commit"])
def test_file_that_a_rival_adds_again_meanwhile_stays(history, moment):
    def rival():
        history.reopen().append_files([history.old_file])

    def then_rival(send):
        stored = send()
        rival()
        return stored

    result = scripted(history.table, after(rival) if moment == "before the commit" else then_rival).expire_snapshots(
        NOW
    )
    assert (len(result.snapshot_ids), result.data_files) == (3, ())
    assert list(ids_by_snapshot(history.table).values()) == [[2, 3], [1, 2, 3]]


@pytest.mark.parametrize("action", ["create_tag", "rollback"])
def test_ref_that_a_rival_points_at_an_old_snapshot_keeps_it(history, action):
    arguments = ("late", history.first) if action == "create_tag" else (history.first,)
    table = scripted(history.table, after(lambda: getattr(history.reopen(), action)(*arguments)))
    assert history.first not in table.expire_snapshots(NOW).snapshot_ids
    assert ids_by_snapshot(history.table)[history.first] == [1]


def test_rival_expiry_leaves_both_satisfied(history):
    scripted(history.table, after(lambda: history.reopen().expire_snapshots(NOW))).expire_snapshots(NOW)
    assert list(ids_by_snapshot(history.table).values()) == [[2, 3]]
    assert left_over(history.table) == set()


@pytest.mark.parametrize("lands", [False, True])
def test_unknown_outcome_deletes_nothing_and_the_next_run_finishes(history, lands):
    before = history.files()
    table = scripted(history.table, fails(CommitUnknown("timed out"), lands=lands))
    table.handle.store.load_errors += [StorageError("down")] * 50
    with pytest.raises(CommitUnknown):
        table.expire_snapshots(NOW)
    assert before <= history.files()
    assert history.reopen().expire_snapshots(NOW).data_files == (history.old_file.file_path,)
    assert left_over(history.table) == set()


@pytest.mark.parametrize("deletions", range(7))
@pytest.mark.parametrize("failure", [KeyboardInterrupt, StorageError])
def test_run_that_is_interrupted_at_any_deletion_is_finished_by_the_next(history, monkeypatch, deletions, failure):
    storage = history.table.storage
    allowed, delete = iter(range(deletions)), storage.delete

    def delete_some(_, location):
        if next(allowed, None) is None:
            raise failure("stopped")
        delete(location)

    with monkeypatch.context() as patch, pytest.raises(failure):
        patch.setattr(type(storage), "delete", delete_some)
        history.table.expire_snapshots(NOW)
    assert list(ids_by_snapshot(history.table).values()) == [[2, 3]]
    history.reopen().expire_snapshots(NOW)
    assert left_over(history.table) == set()


def test_journal_of_version_1_is_honoured_but_never_trusted(history):
    table = history.table
    snapshots = [
        {"snapshot-id": one.snapshot_id, "timestamp-ms": 0, "manifest-list": one.manifest_list}
        for one in table.snapshots()
    ]
    table.expire_snapshots(NOW, delete_files=False)
    stats = put(history.folder / "metadata" / "1.stats")
    journal = {"version": 1, "table-uuid": table.metadata.table_uuid, "written-ms": 0, "snapshots": snapshots}
    journal["statistics"] = [[1, stats]]
    put(history.folder / "metadata" / "icemeta-expiry-x.json", json.dumps(journal).encode())
    table.expire_snapshots()
    assert left_over(table) == set()
    assert list(ids_by_snapshot(table).values()) == [[2, 3]]


def test_work_can_run_in_another_process_and_reports_progress(history):
    steps = set()
    with ProcessPoolExecutor(1, get_context("spawn")) as executor:
        history.table.expire_snapshots(NOW, executor=executor, progress=lambda step, done, total: steps.add(step))
    assert steps == {"Reading manifest lists", "Reading manifests", "Deleting files"}
    assert left_over(history.table) == set()


@pytest.mark.parametrize("seed", range(6))
def test_every_retained_snapshot_reads_as_before_through_any_history(tmp_path, seed):
    random = Random(seed)
    history = History(tmp_path / "t", 1 + seed % 3, properties={"commit.manifest.min-count-to-merge": 4})
    table = history.table
    history.append(0)
    for step in range(1, 25):
        some_snapshot = random.choice(table.snapshots()).snapshot_id
        match random.choice(["append", "append", "branch", "delete", "rewrite", "tag", "move", "expire"]):
            case "append":
                history.append(step)
            case "branch":
                history.append(step, branch="dev")
            case "delete":
                table.delete(f"id < {random.randrange(step)}")
            case "rewrite":
                table.rewrite_manifests()
            case "tag":
                table.create_tag(f"t{step}", some_snapshot, max_ref_age_ms=timedelta(days=4))
            case "move":
                table.move_branch("main", some_snapshot)
            case "expire":
                before = ids_by_snapshot(table)
                gone = table.expire_snapshots(timedelta(days=random.randrange(4))).snapshot_ids
                assert ids_by_snapshot(table) == {key: ids for key, ids in before.items() if key not in gone}
    table.expire_snapshots(NOW)
    assert left_over(table) == set() and avro_files(table) == reachable_files(table)
