"""Meetings of writers that once lost, duplicated or revived rows, each in its shortest form."""

from dataclasses import replace
from datetime import timedelta

import pyarrow as pa
import pytest

from icemeta import CommitConflict, CommitUnknown, ValidationFailed
from icemeta.catalog.folder import FolderCatalog
from icemeta.catalog.protocol import TableDefinition, TableName
from icemeta.data.deletes import write_equality_deletes
from icemeta.data.writer import write_data_files
from icemeta.manifests import EntryStatus, ManifestLayout, write_manifests
from icemeta.spec import SetProperties, serialize_metadata
from icemeta.storage import MemoryStorage
from tests.support.tables import SCHEMA, after, all_entries, another_handle, fails, new_table, scripted

VERSIONS = pytest.mark.parametrize("version", [1, 2, 3])


def rows(*ids):
    return pa.table({"id": ids, "region": ["eu"] * len(ids)})


def ids(table, **which):
    return sorted(another_handle(table).scan(**which).to_arrow()["id"].to_pylist())


def expire(table):
    table.handle.runtime.sleep(1)
    return table.expire_snapshots(timedelta(0), retain_last=1)


def assert_sound(table):
    assert not another_handle(table).check(all_snapshots=True, data_files=True).findings


@VERSIONS
@pytest.mark.parametrize("target", [{"stage": True}, {"branch": "new"}])
def test_a_snapshot_that_moves_no_existing_ref_is_not_built_on_an_expired_parent(version, target):
    table = new_table(version)
    first = table.append(rows(1)).snapshot_id
    table.append(rows(2))

    def undo():
        table.rollback(first)
        expire(table)

    result = scripted(table, after(undo)).append(rows(3), **target)
    assert ids(table, snapshot_id=result.snapshot_id) == [1, 3]
    assert_sound(table)


@VERSIONS
@pytest.mark.parametrize("moves_on", [False, True])
def test_a_commit_that_was_rolled_back_and_expired_is_not_repeated_with_its_deleted_files(version, moves_on):
    table = new_table(version)
    first = table.append(rows(1)).snapshot_id

    def undo():
        landed = table.refresh().metadata.current_snapshot_id
        table.rollback(first)
        table.expire_snapshots(snapshot_ids=[landed])
        if moves_on:
            table.append(rows(3))

    with pytest.raises(CommitUnknown):
        scripted(table, fails(CommitUnknown("timed out"), lands=True, then=undo)).append(rows(2))
    assert_sound(table)


@VERSIONS
def test_a_conflict_that_the_history_cannot_confirm_deletes_nothing(version):
    table = new_table(version)
    table.append(rows(1))

    def keep_on_a_tag_only():
        table.refresh().append(rows(3))
        table.create_tag("kept")
        table.overwrite(rows(4))
        table.append(rows(5))
        expire(table)

    writer = scripted(table, fails(CommitConflict("409"), lands=True, then=keep_on_a_tag_only))
    with pytest.raises((CommitConflict, CommitUnknown)):
        writer.append(rows(2), retry=0)
    assert ids(table, ref="kept") == [1, 2, 3]


@VERSIONS
def test_a_conflict_is_not_believed_once_an_expiry_has_deleted_the_commits_files(version):
    table = new_table(version)
    table.append(rows(1))
    writer = scripted(table, fails(CommitConflict("409"), lands=True, then=lambda: expire(table)))
    with pytest.raises(CommitUnknown):
        writer.append(rows(2), stage=True)
    assert len(table.refresh().snapshots()) == 1


@pytest.mark.parametrize("delete_in", ["the old spec", "the new spec"])
def test_a_compaction_into_another_spec_conflicts_with_a_partitioned_equality_delete(delete_in):
    table = new_table(partition_by=["region"])
    table.append(rows(1, 2))
    table.update_spec().set_fields("truncate(10, id)").commit()
    tasks, compacted = table.scan().plan_files(), write_data_files(table.metadata, table.storage, rows(1, 2))
    spec_id = int(delete_in == "the new spec")
    deletes = write_equality_deletes(table.metadata, table.storage, rows(1), ["id"], spec_id=spec_id)
    another_handle(table).row_delta(deletes=deletes)

    with pytest.raises(ValidationFailed, match="another partition spec"):
        table.rewrite_files(tasks, compacted)


@VERSIONS
def test_a_pick_is_not_picked_back_onto_the_branch_that_it_came_from(version):
    table = new_table(version)
    table.append(rows(1))
    original = table.append(rows(2), branch="side").snapshot_id
    table.append(rows(3))
    copy = table.cherry_pick(original).snapshot_id
    with pytest.raises(ValidationFailed, match="already published"):
        table.cherry_pick(copy, branch="side")


@VERSIONS
def test_a_snapshot_is_not_published_again_once_its_publication_is_expired(version):
    table = new_table(version)
    table.append(rows(1))
    original = table.append(rows(2), branch="side").snapshot_id
    table.append(rows(3))
    table.cherry_pick(original)
    table.rewrite_files(table.scan().plan_files(), write_data_files(table.metadata, table.storage, rows(1, 2, 3)))
    expire(table)
    with pytest.raises(ValidationFailed, match="may be published already"):
        table.cherry_pick(original)


def test_a_snapshot_whose_files_the_branch_has_is_not_published():
    table = new_table()
    files = write_data_files(table.metadata, table.storage, rows(1))
    staged = table.append_files(files, stage=True).snapshot_id
    table.append_files(files)
    with pytest.raises(ValidationFailed, match="the branch has its file"):
        table.cherry_pick(staged)


def test_a_ready_made_v1_manifest_is_not_swapped_into_a_table_that_was_upgraded_meanwhile():
    table = new_table(1)
    table.append(rows(1))
    entries = [replace(entry, status=EntryStatus.EXISTING) for entry in all_entries(table)]
    (new,) = write_manifests(entries, ManifestLayout.for_table(table.metadata, 0), 1 << 20)
    path = f"{table.location()}/metadata/ready.avro"
    table.storage.write(path, new.data)
    another_handle(table).upgrade_format_version(2)
    with pytest.raises(ValidationFailed, match="without a sequence number"):
        table.rewrite_manifests(remove=table.manifests(), add=[new.listed(path, None)])


def test_a_folder_is_not_loaded_from_a_deleted_version_that_a_slow_writer_created_again(monkeypatch):
    storage, name = MemoryStorage(), TableName((), "t")
    writer, reader = (FolderCatalog("memory://warehouse", storage=storage) for _ in range(2))
    properties = {"write.metadata.delete-after-commit.enabled": "true", "write.metadata.previous-versions-max": "1"}
    first = writer.create(name, TableDefinition(SCHEMA, properties=properties))

    def overtaken(location):
        monkeypatch.undo()
        for number in "12":
            writer.commit(name, [], [SetProperties({"by": number})])
        storage.create(location, serialize_metadata(replace(first.metadata, properties=properties | {"by": "slow"})))
        return storage.stamp(location)

    monkeypatch.setattr(storage, "stamp", overtaken)
    assert reader.load(name).metadata.properties["by"] == "2"
