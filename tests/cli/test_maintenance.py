import os

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import icemeta
from tests.support.cli import icemeta_cli
from tests.support.maintenance import History, ids_by_snapshot, put


@pytest.fixture
def history(tmp_path):
    history = History(tmp_path / "t")
    history.append(1)
    history.replace(2)
    return history


def test_expire_says_what_it_would_do_and_what_it_did(history):
    before = history.files()
    planned = icemeta_cli("expire", history.folder, "--dry-run").stdout
    assert "Would expire 2 snapshots." in planned and history.files() == before
    assert icemeta_cli("expire", history.folder).stdout.splitlines() == [
        "Expired 2 snapshots.",
        "Deleted 1 data file, 2 manifests, 2 manifest lists.",
    ]
    assert set(planned.splitlines()[:-2]) == before - history.files()
    assert "Nothing to expire" in icemeta_cli("expire", history.folder).stdout


def test_a_dry_run_of_expire_speaks_of_outside_files_in_the_conditional(tmp_path):
    rows = pa.table({"id": [1]})
    pq.write_table(rows, tmp_path / "outside.parquet")
    table = icemeta.create_table(tmp_path / "t", rows.schema)
    table.add_files([str(tmp_path / "outside.parquet")])
    table.delete("id = 1")
    command = ["expire", tmp_path / "t", "--snapshot", table.snapshots()[0].snapshot_id]
    assert "Would leave 1 unused file" in icemeta_cli(*command, "--dry-run").stdout
    assert "Left 1 unused file" in icemeta_cli(*command).stdout


def test_expire_takes_an_age_and_a_count(history):
    assert icemeta_cli("expire", history.folder, "--older-than", "99999999999w", "--json").rows[0]["snapshot_ids"] == []
    (result,) = icemeta_cli("expire", history.folder, "--older-than", "0s", "--retain-last", "2", "--json").rows
    assert len(result["snapshot_ids"]) == 1 and result["commit"]["committed"]
    assert "duration" in icemeta_cli("expire", history.folder, "--older-than", "5", status=2).stderr


def test_remove_orphans_spares_new_files_unless_told_otherwise(history):
    orphan = put(history.folder / "data" / "lost.parquet")
    assert "Deleted 0 orphans" in icemeta_cli("remove-orphans", history.folder).stdout
    os.utime(orphan, (1e9, 1e9))
    assert orphan in icemeta_cli("remove-orphans", history.folder, "--dry-run").stdout
    outcome = icemeta_cli("remove-orphans", history.folder, "--older-than", "0s", "--json")
    assert outcome.rows[0]["deleted_files"] == [orphan] and "still running" in outcome.stderr


def test_copy_makes_a_table(history, tmp_path):
    assert "Copied 3 snapshots and 3 manifests" in icemeta_cli("copy", history.folder, tmp_path / "copy").stdout
    assert ids_by_snapshot(icemeta.open_table(tmp_path / "copy")) == ids_by_snapshot(history.table)
    assert "already" in icemeta_cli("copy", history.folder, tmp_path / "copy", status=2).stderr
