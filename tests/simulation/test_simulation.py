"""Seeded runs with faults find nothing, replay exactly, and do find bugs that are put there."""

import os
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest

from icemeta.commit import conflicts, guards, loop, outcomes, snapshots
from icemeta.maintenance import sweep
from icemeta.manifests import EncodedManifest
from tests.simulation import workload
from tests.simulation.run import simulate


def test_a_commit_is_stored_once_if_acknowledged_and_never_if_refused():
    """A hundred seeds, and more until every operation has committed and every kind of fault has struck."""
    operations = {*workload.OPERATIONS} - {workload.refresh, workload.remove_orphans}
    faults = ("error", "crash", "lost request", "lost reply", "broken pipe", "late", "sent twice", "needless conflict")
    unseen = {(each.__name__, "committed") for each in operations} | {("fault", kind) for kind in faults}
    unseen |= {("settle", "True"), ("settle", "False")}
    for seed in range(500):
        unseen -= simulate(seed).counts.keys()
        if seed >= 100 and not unseen:
            break
    assert not unseen


def test_one_seed_gives_the_same_history_and_the_same_bytes():
    for seed in range(4):
        first, second = simulate(seed), simulate(seed)
        assert first.history == second.history
        assert first.files() == second.files()


def test_a_seed_replays_in_another_process():
    printed = subprocess.run(
        [sys.executable, "-m", "tests.simulation.run", "3", "1"],
        cwd=Path(__file__).parents[2],
        env=os.environ | {"PYTHONHASHSEED": "1"},
        capture_output=True,
        text=True,
        check=True,
    )
    assert printed.stdout.splitlines() == simulate(3).history


def blind_to_the_outcome(patch):
    patch.setattr(outcomes.Evidence, "judge", lambda self, table: outcomes.Verdict.LOST)


def cleans_up_in_doubt(patch):
    real = loop._Commit._give_up

    def give_up(self, error):
        for each in self.participants:
            each.workspace.clean_up(each.view.storage)
        return real(self, error)

    patch.setattr(loop._Commit, "_give_up", give_up)


def overlooks_deletes(patch):
    patch.setattr(conflicts.NoDeletesFor, "__call__", lambda self, window: None)


def overlooks_appends(patch):
    patch.setattr(conflicts.NoAddedData, "__call__", lambda self, window: None)


def forgets_checkpoints(patch):
    patch.setattr(guards.Checkpoint, "is_stored", lambda self, metadata: False)


def spares_no_data_files(patch):
    patch.setattr(sweep, "live_paths", lambda *arguments: ())


def reuses_row_ids(patch):
    real = snapshots.write_manifest_list

    def write(*manifests, first_row_id, **header):
        return real(*manifests, first_row_id=first_row_id and first_row_id - 1, **header)

    patch.setattr(snapshots, "write_manifest_list", write)


def misstates_lengths(patch):
    real = EncodedManifest.listed
    patch.setattr(EncodedManifest, "listed", lambda *arguments: replace(real(*arguments), manifest_length=1))


@pytest.mark.parametrize(
    ("plant", "operations", "verdict"),
    [
        (blind_to_the_outcome, "append", "was told that it did not|was deleted"),
        (cleans_up_in_doubt, "append", "was deleted|needs the deleted|cannot be read"),
        (overlooks_deletes, "append delete_positions compact", "revived"),
        (overlooks_appends, "append overwrite", "rows that it had read were changed"),
        (forgets_checkpoints, "append_checkpoint", "rows that were there|repeated or skipped"),
        (spares_no_data_files, "append rewrite_manifests expire", "was deleted"),
        (reuses_row_ids, "append", "the id of row"),
        (misstates_lengths, "append", "manifest-length"),
    ],
)
def test_the_judges_find_a_planted_bug(monkeypatch, plant, operations, verdict):
    plant(monkeypatch)
    with pytest.raises(AssertionError, match=verdict):
        for seed in range(300):
            simulate(seed, [getattr(workload, name) for name in operations.split()])
