"""The retry loop under conflicts and refusals."""

import logging
from itertools import repeat

import pytest

from icemeta import (
    CommitConflict,
    CommitFailed,
    CommitUnknown,
    InvalidArgument,
    InvalidUpdate,
    NoSuchTable,
    Retry,
    ValidationFailed,
)
from icemeta.errors import CatalogError, NotAuthorized
from icemeta.spec import AssertRefSnapshotId
from tests.support.tables import (
    SCHEMA,
    FakeClock,
    after,
    another_handle,
    avro_files,
    data_file,
    fails,
    live_entries,
    live_names,
    memory_catalog,
    new_table,
    reachable_files,
    scripted,
)

CONFLICT = CommitConflict("lost")


def rival_appends(table, name, **options):
    return after(lambda: another_handle(table).append_files([data_file(name)], **options))


@pytest.mark.parametrize("version", [1, 2, 3])
def test_a_retry_is_rebuilt_on_the_new_head(version):
    base = new_table(version)
    table = scripted(base, rival_appends(base, "b"))
    result = table.append_files([data_file("a")])
    rival, ours = table.snapshots()
    assert (result.attempts, result.snapshot_id) == (2, ours.snapshot_id)
    assert (ours.parent_snapshot_id, ours.sequence_number) == (rival.snapshot_id, 0 if version == 1 else 2)
    assert ours.summary["total-data-files"] == "2"
    assert live_names(table) == {"a", "b"}


def test_a_retry_writes_only_a_new_list_and_removes_the_old_one():
    base = new_table()
    table = scripted(base, rival_appends(base, "b"))
    result = table.append_files([data_file("a")])
    assert f"/snap-{result.snapshot_id}-2-" in table.current_snapshot().manifest_list
    assert table.manifests()[0].manifest_path.endswith("-m0.avro")
    assert avro_files(table) == reachable_files(table)


def test_a_first_append_asserts_that_the_branch_is_absent():
    table = scripted(new_table())
    table.append_files([data_file("a")])
    ((requires, _),) = table.handle.store.requests
    assert AssertRefSnapshotId("main", None) in requires


def test_waits_double_with_wide_jitter_and_five_attempts_is_the_default():
    clock = FakeClock()
    table = scripted(new_table(catalog=memory_catalog(clock.runtime)), *repeat(fails(CONFLICT), 9))
    with pytest.raises(CommitConflict):
        table.append_files([data_file("a")], check=lambda _: None)
    assert len(table.handle.store.requests) == 5
    assert len(clock.sleeps) == 4
    assert all(low <= wait <= 2 * low for wait, low in zip(clock.sleeps, (0.1, 0.2, 0.4, 0.8), strict=True))
    assert avro_files(table) == set()


@pytest.mark.parametrize(
    ("properties", "retry", "attempts"),
    [
        ({"commit.retry.num-retries": 1}, None, 2),
        ({"commit.retry.num-retries": 1}, 6, 7),
        ({}, 0, 1),
        ({}, Retry(num_retries=50, min_wait_ms=10, max_wait_ms=10, total_timeout_ms=35), 4),
    ],
)
def test_arguments_beat_table_properties(properties, retry, attempts):
    table = scripted(new_table(properties=properties), *repeat(fails(CONFLICT), 60))
    with pytest.raises(CommitConflict):
        table.append_files([data_file("a")], retry=retry, check=lambda _: None)
    assert len(table.handle.store.requests) == attempts


def test_retry_after_is_honoured():
    clock = FakeClock()
    table = new_table(catalog=memory_catalog(clock.runtime))
    scripted(table, fails(CommitConflict("busy", retry_after_s=7))).append_files([data_file("a")])
    assert clock.sleeps == [7]


def test_no_wait_runs_past_the_deadline():
    clock = FakeClock()
    table = scripted(new_table(catalog=memory_catalog(clock.runtime)), *repeat(fails(CONFLICT), 60))
    with pytest.raises(CommitConflict):
        table.append_files([data_file("a")], retry=50, deadline=1)
    assert 0 < clock.seconds <= 1


def test_nothing_is_sent_after_the_deadline():
    clock = FakeClock()
    table = scripted(new_table(catalog=memory_catalog(clock.runtime)))
    with pytest.raises(CommitFailed, match="deadline"):
        table.append_files([data_file("a")], deadline=1, check=lambda _: clock.sleep(2))
    assert table.handle.store.requests == []
    assert avro_files(table) == set()


@pytest.mark.parametrize("refusal", [CONFLICT, InvalidUpdate("exists already"), NotAuthorized("expired")])
@pytest.mark.parametrize("retry", [0, 4])
def test_a_commit_that_landed_is_a_success_whatever_we_were_told(refusal, retry):
    base = new_table()
    later = lambda: another_handle(base).append_files([data_file("b")])  # noqa: E731
    table = scripted(base, fails(refusal, lands=True, then=later))
    result = table.append_files([data_file("a")], retry=retry)
    assert (result.committed, result.attempts) == (True, 1)
    assert live_names(table) == {"a", "b"}
    assert avro_files(table) == reachable_files(table)


@pytest.mark.parametrize("refusal", [InvalidUpdate("in its own words"), CatalogError("422")])
def test_a_stale_sequence_number_is_recognised_from_the_table(refusal):
    base = new_table()
    base.append_files([data_file("first")])
    rival = lambda: another_handle(base).append_files([data_file("b")], branch="other")  # noqa: E731
    table = scripted(base, fails(refusal, then=rival))
    assert table.append_files([data_file("a")]).sequence_number == 3


def test_any_other_refusal_ends_the_commit_and_removes_its_files():
    table = scripted(new_table(), fails(InvalidUpdate("malformed")))
    with pytest.raises(InvalidUpdate):
        table.append_files([data_file("a")])
    assert len(table.handle.store.requests) == 1
    assert avro_files(table) == set()


@pytest.mark.parametrize("retry", [0, 4])
def test_a_conflict_that_cannot_be_confirmed_is_unknown(retry):
    table = scripted(new_table(), fails(CONFLICT, lands=True))
    table.handle.store.load_errors = [CatalogError("down")] * 9
    with pytest.raises(CommitUnknown) as raised:
        table.append_files([data_file("a")], retry=retry)
    assert another_handle(table).settle(raised.value.token) is True
    assert live_names(table) == {"a"}


def test_the_callers_check_runs_on_every_attempt_and_can_veto():
    base, heads = new_table(), []

    def check(metadata):
        heads.append(metadata.current_snapshot_id)
        return metadata.current_snapshot_id is None

    with pytest.raises(ValidationFailed, match="check"):
        scripted(base, rival_appends(base, "b")).append_files([data_file("a")], check=check)
    assert heads == [None, base.refresh().current_snapshot().snapshot_id]
    assert avro_files(base) == reachable_files(base)


def test_reports_cover_failures_and_a_broken_callback_cannot_fail_a_commit(caplog):
    reports = []
    table = scripted(new_table(), fails(CONFLICT))
    with pytest.raises(CommitConflict):
        table.append_files([data_file("a")], retry=0, on_report=reports.append)
    assert [(each.committed, each.attempts, each.error) for each in reports] == [(False, 1, CONFLICT)]
    with caplog.at_level(logging.INFO, "icemeta.commit"):
        result = table.append_files([data_file("a")], on_report=lambda _: 1 / 0)
    assert result.bytes_written == sum(table.storage.size(path) for path in avro_files(table))
    assert str(result.snapshot_id) in caplog.text


@pytest.mark.parametrize(("old", "new"), [(1, 2), (1, 3), (2, 3)])
@pytest.mark.parametrize("merge", [False, True])
def test_a_commit_that_meets_an_upgrade_starts_over(old, new, merge):
    base = new_table(old)
    base.append_files([data_file("first")])
    table = scripted(base, after(lambda: another_handle(base).upgrade_format_version(new)))
    table.append_files([data_file("a")], merge=merge)
    entry = live_entries(table)["a"]
    assert entry.sequence_number == table.metadata.last_sequence_number > 0
    assert (entry.data_file.first_row_id is not None) == (new == 3)
    assert b"format-version\x02%d" % new in table.storage.read(table.manifests()[0].manifest_path)
    assert avro_files(table) == reachable_files(table)


def test_a_lone_writers_fast_append_reads_nothing(monkeypatch):
    table = scripted(new_table())
    table.append_files([data_file("a")], merge=False)
    monkeypatch.setattr(type(table.storage), "read", lambda _, path: pytest.fail(f"read {path}"))
    table.append_files([data_file("b")], merge=False)
    assert table.handle.store.loads == 0


def test_an_append_from_an_old_handle_records_todays_schema():
    table = new_table()
    another_handle(table).update_schema().add_column("new", "int").commit()
    table.append_files([data_file("a")])
    assert table.current_snapshot().schema_id == 1


def test_a_table_that_was_dropped_and_made_again_is_not_written_to():
    catalog = memory_catalog()
    table = new_table(catalog=catalog)
    catalog.drop_table("db.t")
    namesake = catalog.create_table("db.t", SCHEMA)
    with pytest.raises(NoSuchTable, match="dropped"):
        table.append_files([data_file("a")])
    assert live_names(namesake) == set()


def test_misspelt_keywords_and_bad_values_are_refused():
    table = new_table()
    with pytest.raises(TypeError, match="chekpoint"):
        table.append_files([], chekpoint=("w", 1))
    with pytest.raises(TypeError, match="checkpoint"):
        table.set_properties({"a": "b"}, checkpoint=("w", 1))
    for options in ({"summary": {"n": 1}}, {"summary": {"operation": "x"}}, {"retry": -1}, {"checkpoint": ("w", "1")}):
        with pytest.raises(InvalidArgument):
            table.append_files([], **options)
    assert table.refresh().current_snapshot() is None
