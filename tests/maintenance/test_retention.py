from dataclasses import replace
from datetime import UTC, datetime, timedelta

import pytest

from icemeta.errors import InvalidArgument, ValidationFailed
from icemeta.maintenance import ExpiryPlan, plan_expiry
from icemeta.spec import Snapshot, SnapshotRef
from tests.support.manifests import table_metadata

DAY = 86_400_000
LINE = {1: (None, 40), 2: (1, 30), 3: (2, 20), 4: (3, 4), 5: (4, 1)}


def plan(history=LINE, refs=None, properties=None, **arguments):
    """`history` gives each snapshot's parent and its age in days. `main` is at 5 unless `refs` moves it."""
    snapshots = [Snapshot(number, (100 - age) * DAY, "list", parent) for number, (parent, age) in history.items()]
    refs = {"main": SnapshotRef(5), **(refs or {})}
    metadata = replace(table_metadata(properties=properties), snapshots=snapshots, refs=refs)
    return plan_expiry(metadata, now_ms=100 * DAY, **arguments)


def test_default_keeps_five_days():
    assert plan() == ExpiryPlan((1, 2, 3))


def test_snapshot_at_the_cut_off_stays():
    assert plan(older_than=timedelta(days=20)).snapshot_ids == (1, 2)
    assert plan(older_than=datetime(1970, 1, 1, tzinfo=UTC) + timedelta(days=80)).snapshot_ids == (1, 2)


def test_heads_stay_whatever_their_age_even_with_a_minimum_of_zero():
    refs = {"q1": SnapshotRef(1, "tag"), "dev": SnapshotRef(3)}
    found = plan(refs=refs, properties={"history.expire.min-snapshots-to-keep": "0"}, older_than=timedelta(0))
    assert found == ExpiryPlan((2, 4))


def test_refs_settings_beat_arguments_which_beat_properties():
    properties = {"history.expire.min-snapshots-to-keep": "5"}
    assert plan(properties=properties).snapshot_ids == ()
    assert plan(properties=properties, retain_last=4).snapshot_ids == (1,)
    assert plan(refs={"main": SnapshotRef(5, min_snapshots_to_keep=3)}, retain_last=4).snapshot_ids == (1, 2)
    short = {"main": SnapshotRef(5, max_snapshot_age_ms=2 * DAY)}
    assert plan(refs=short, older_than=timedelta(days=99)).snapshot_ids == (1, 2, 3, 4)


def test_ref_expires_by_the_age_of_its_snapshot_but_main_never():
    refs = {
        "main": SnapshotRef(3, max_ref_age_ms=1),
        "old": SnapshotRef(1, "tag", max_ref_age_ms=39 * DAY),
        "kept": SnapshotRef(2, "tag", max_ref_age_ms=30 * DAY),
    }
    assert plan(refs=refs) == ExpiryPlan((1,), ("old",))


def test_branches_keep_their_own_share_of_a_common_history():
    history = LINE | {6: (3, 10)}
    assert plan(history, {"dev": SnapshotRef(6, min_snapshots_to_keep=3)}).snapshot_ids == (1,)


def test_walk_stops_at_the_first_snapshot_that_is_too_old():
    assert plan(LINE | {2: (1, 0)}).snapshot_ids == (1, 2, 3)


def test_staged_snapshots_go_by_their_age():
    assert plan(LINE | {6: (5, 0), 7: (3, 9)}).snapshot_ids == (1, 2, 3, 7)


def test_named_snapshots_go_alone_unless_an_age_is_given_too():
    assert plan(snapshot_ids=[4]).snapshot_ids == (4,)
    assert plan(snapshot_ids=[4], older_than=timedelta(days=35)).snapshot_ids == (1, 4)
    with pytest.raises(ValidationFailed, match="branch 'main' is at it"):
        plan(snapshot_ids=[5])


@pytest.mark.parametrize(
    "arguments",
    [{"older_than": 5}, {"older_than": datetime(2024, 1, 1)}, {"older_than": timedelta(-1)}, {"retain_last": 0}],
)
def test_ambiguous_argument_is_refused(arguments):
    with pytest.raises(InvalidArgument, match=next(iter(arguments))):
        plan(**arguments)
