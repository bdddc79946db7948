"""A lost reply never costs or duplicates a row."""

import base64
import json
from itertools import repeat

import pytest

from icemeta import CommitConflict, CommitUnknown, InvalidArgument, ValidationFailed
from icemeta.errors import CatalogError
from tests.support.tables import (
    FakeClock,
    another_handle,
    avro_files,
    data_file,
    expire_all_but_heads,
    fails,
    live_names,
    memory_catalog,
    new_table,
    reachable_files,
    scripted,
)

TIMEOUT = CommitUnknown("timed out")


@pytest.fixture(params=[1, 2, 3])
def base(request):
    table = new_table(request.param)
    table.append_files([data_file("first")])
    return table


def unknown(action):
    with pytest.raises(CommitUnknown) as raised:
        action()
    return raised.value.token


@pytest.mark.parametrize("error", [TIMEOUT, OSError("not one of ours")])
@pytest.mark.parametrize("branch", ["main", "new"])
def test_a_snapshot_that_is_there_is_a_success(base, branch, error):
    result = scripted(base, fails(error, lands=True)).append_files([data_file("a")], branch=branch)
    assert (result.committed, result.attempts) == (True, 1)
    assert live_names(base, branch) == {"first", "a"}


def test_a_request_that_never_arrived_is_repeated_and_nothing_is_deleted(base):
    assert scripted(base, fails(TIMEOUT)).append_files([data_file("a")]).attempts == 2
    assert live_names(base) == {"first", "a"}
    assert len(avro_files(base) - reachable_files(base)) == 1


def test_a_request_that_lands_during_its_own_retry_is_stored_once(base):
    late = []
    table = scripted(base, lambda send: late.append(send) or fails(TIMEOUT)(send), lambda send: late[0]() and send())
    assert table.append_files([data_file("a")]).committed
    assert len(base.refresh().snapshots()) == 2
    assert live_names(base) == {"first", "a"}


def test_a_later_conflict_does_not_make_an_earlier_attempt_definite(base):
    late = []
    conflicts = repeat(fails(CommitConflict("409")), 9)
    table = scripted(base, lambda send: late.append(send) or fails(TIMEOUT)(send), *conflicts)
    token = unknown(lambda: table.append_files([data_file("a")]))
    late[0]()
    assert live_names(base) == {"first", "a"}
    assert another_handle(base).settle(token) is True


def test_a_request_that_a_rival_overtook_is_a_definite_failure(base):
    rival = lambda: another_handle(base).append_files([data_file("b")])  # noqa: E731
    with pytest.raises(CommitConflict):
        scripted(base, fails(TIMEOUT, then=rival)).append_files([data_file("a")], retry=0)
    assert live_names(base) == {"first", "b"}


@pytest.mark.parametrize("error", [TIMEOUT, CommitConflict("409")])
@pytest.mark.parametrize("later", [1, 3])
def test_a_snapshot_that_landed_and_expired_is_not_stored_again(base, error, later):
    def bury():
        rival = another_handle(base)
        for number in range(later):
            rival.append_files([data_file(f"b{number}")])
        if later > 1:
            rival.rewrite_manifests()
        expire_all_but_heads(rival)

    assert scripted(base, fails(error, lands=True, then=bury)).append_files([data_file("a")]).attempts == 1
    assert live_names(base) == {"first", "a", *(f"b{number}" for number in range(later))}


def test_absence_behind_a_broken_history_is_unknown(base):
    def bury():
        rival = another_handle(base)
        for name in "bcd":
            rival.append_files([data_file(name)])
        expire_all_but_heads(rival)

    table = scripted(base, fails(TIMEOUT, then=bury))
    token = unknown(lambda: table.append_files([data_file("a")]))
    assert len(table.handle.store.requests) == 1
    assert unknown(lambda: base.settle(token)) == token


def test_the_reload_is_retried_and_a_catalog_that_stays_down_gives_a_token(base):
    table = scripted(base, fails(TIMEOUT, lands=True), fails(TIMEOUT, lands=True))
    table.handle.store.load_errors = [CatalogError("down")] * 2
    assert table.append_files([data_file("a")]).committed
    table = scripted(base, fails(TIMEOUT, lands=True))
    table.handle.store.load_errors = [CatalogError("down")] * 99
    token = unknown(lambda: table.append_files([data_file("b")]))
    assert base.settle(token) is True
    assert live_names(base) == {"first", "a", "b"}


def test_settling_shuts_out_a_request_that_is_still_on_its_way(base):
    late = []
    table = scripted(base, lambda send: late.append(send) or fails(TIMEOUT)(send))
    token = unknown(lambda: table.append_files([data_file("a")], retry=0))
    assert unknown(lambda: base.settle(token, fence=False)) == token
    assert base.settle(token) is False
    with pytest.raises(CommitConflict):
        late[0]()
    assert live_names(base) == {"first"}


def test_a_validation_failure_while_an_attempt_may_land_is_unknown(base):
    verdicts = iter([True, False])
    table = scripted(base, fails(TIMEOUT))
    with pytest.raises(CommitUnknown) as raised:
        table.append_files([data_file("a")], check=lambda _: next(verdicts))
    assert isinstance(raised.value.__cause__, ValidationFailed)
    assert len(avro_files(base) - reachable_files(base)) == 2


def test_retry_after_comes_before_the_reload():
    clock = FakeClock()
    table = scripted(
        new_table(catalog=memory_catalog(clock.runtime)), fails(CommitUnknown("503", retry_after_s=9), lands=True)
    )
    table.append_files([data_file("a")])
    assert clock.sleeps == [9]


@pytest.mark.parametrize(
    "change",
    [
        lambda table: table.set_properties({"password": "hunter2"}),
        lambda table: table.update_schema().add_column("new", "int").commit(),
        lambda table: table.create_tag("tag"),
    ],
)
def test_a_change_without_a_snapshot_settles_by_state_and_is_never_replayed(base, change):
    late = []
    table = scripted(base, lambda send: late.append(send) or fails(TIMEOUT)(send))
    token = unknown(lambda: change(table))
    assert len(table.handle.store.requests) == 1
    assert unknown(lambda: base.settle(token)) == token
    late[0]()
    assert base.settle(token) is True


def test_a_schema_that_landed_is_found_behind_a_later_one(base):
    later = lambda: another_handle(base).update_schema().add_column("later", "int").commit()  # noqa: E731
    assert scripted(base, fails(TIMEOUT, lands=True, then=later)).update_schema().add_column("new", "int").commit()
    assert [field.name for field in base.refresh().schema().fields] == ["id", "region", "new", "later"]


def test_a_token_of_the_first_format_is_still_understood(base):
    head = base.current_snapshot()
    claim = {"snapshot_id": head.snapshot_id, "manifest_list": head.manifest_list, "parent_id": None}
    claim |= {"sequence_number": head.sequence_number, "branch": "main", "head": None}
    request = {"table_uuid": base.metadata.table_uuid, "creates": False, "claims": [claim], "state": {}}
    token = base64.urlsafe_b64encode(json.dumps({"version": 1, "requests": [request]}).encode()).decode()
    assert base.settle(token) is True
    with pytest.raises(InvalidArgument, match="another table"):
        new_table(catalog=memory_catalog(FakeClock(seed=1).runtime)).settle(token)
    with pytest.raises(InvalidArgument, match="not the token"):
        base.settle("nonsense")
