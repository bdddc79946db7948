"""Literal histories, with the verdict that the definition of linearizability gives each."""

import orjson
import pytest

from icemeta.catalog.protocol import TableName
from icemeta.catalog.rest.wire import Endpoint
from icemeta.fuzz import bodies, linearizability
from icemeta.fuzz.anomalies import MARK, judge
from icemeta.fuzz.messages import NO_REPLY, Event, Reply, Request
from icemeta.fuzz.model.catalog import State

A, B = TableName(("n",), "a"), TableName(("n",), "b")
UUIDS = {A: "uuid-a", B: "uuid-b"}
UNSET = {"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": None}


def create(name, start, end, status=200, mark=None):
    request = bodies.create_table(name, 2, "plain", {f"{MARK}{mark or name.name}": "x"})
    return Event(1, request, Reply(status), start, end)


def change(name, mark, *, first_snapshot=None):
    requirements = [{"type": "assert-table-uuid", "uuid": UUIDS[name]}]
    updates = [{"action": "set-properties", "updates": {f"{MARK}{mark}": "x"}}]
    if first_snapshot:
        requirements.append(UNSET)
        updates[:0] = [
            {"action": "add-snapshot", "snapshot": {"snapshot-id": first_snapshot, "sequence-number": 1}},
            {"action": "set-snapshot-ref", "ref-name": "main", "type": "branch", "snapshot-id": first_snapshot},
        ]
    return bodies.commit(name, requirements, updates)


def commit(mark, start, end, status=200, **options):
    return Event(1, change(A, mark, **options), Reply(status), start, end)


def load(marks, start, end, name=A):
    metadata = {
        "format-version": 2,
        "table-uuid": UUIDS[name],
        "schemas": [bodies.create_table(name, 2, "plain", {}).body["schema"]],
        "properties": {f"{MARK}{mark}": "x" for mark in [name.name, *marks]},
    }
    body = orjson.loads(orjson.dumps({"metadata": metadata}))
    return Event(2, Request(Endpoint.LOAD_TABLE, name), Reply(200, body), start, end)


def verdict(*events):
    setup = [create(A, -8, -7), create(B, -6, -5), load("", -4, -3), load("", -2, -1, B)]
    findings = judge(State({("n",): {}}), sorted([*setup, *events], key=lambda event: event.start), {"do": "race"})
    return None if findings is None else [finding.id for finding in findings]


@pytest.mark.parametrize("marks", ["", "1"])
def test_a_load_during_a_commit_may_see_it_or_not(marks):
    assert verdict(commit(1, 0, 5), load(marks, 1, 2), load("1", 6, 7)) == []


def test_an_acknowledged_commit_must_stay():
    assert verdict(commit(1, 0, 1), load("", 2, 3)) == ["lost-commit:commit-table"]


def test_an_acknowledged_commit_must_show_at_once():
    assert verdict(commit(1, 0, 1), load("", 2, 3), load("1", 4, 5)) == ["stale-read:load-table"]


def test_a_load_cannot_unsee_what_an_earlier_load_saw():
    assert verdict(commit(1, 0, 9), load("1", 1, 2), load("", 3, 4)) == ["not-linearizable:load-table"]


@pytest.mark.parametrize("later", ["", "1"])
def test_a_commit_without_a_reply_may_land_at_any_later_time_or_never(later):
    assert verdict(commit(1, 0, 1, NO_REPLY), load("", 2, 3), load(later, 4, 5)) == []


def test_a_commit_without_a_reply_cannot_land_before_it_is_sent():
    assert verdict(load("1", 0, 1), commit(1, 2, 3, NO_REPLY)) == ["not-linearizable:load-table"]


def test_a_refused_commit_must_not_show():
    assert verdict(commit(2, 0, 2), commit(1, 0, 1, 409), load("12", 3, 4)) == ["refused-but-visible:commit-table"]


def test_a_refused_repeat_does_not_disown_a_first_send_that_landed():
    assert verdict(commit(1, 0, 1, NO_REPLY), commit(1, 2, 3, 409), load("1", 4, 5)) == []


@pytest.mark.parametrize(
    ("status", "expected"),
    [(409, []), (200, ["two-winners:commit-table"]), (400, ["race-status:commit-table:400"])],
)
def test_of_two_first_appends_one_gets_409(status, expected):
    assert verdict(commit(1, 0, 2, first_snapshot=1), commit(2, 1, 3, status, first_snapshot=2)) == expected


def test_a_conflict_needs_a_rival():
    assert verdict(commit(1, 0, 1, 409)) == ["race-status:commit-table:409"]


def test_one_of_two_creates_wins():
    new = TableName(("n",), "c")
    assert verdict(create(new, 0, 2, mark="x"), create(new, 1, 3, 409, mark="y")) == []
    assert verdict(create(new, 0, 2, mark="x"), create(new, 1, 3, mark="y")) == ["two-winners:create-table"]


def test_a_transaction_shows_in_both_tables_or_neither():
    both = Event(1, bodies.transaction([change(A, 1), change(B, 1)]), Reply(204), 0, 9)
    assert verdict(both, load("", 1, 2), load("1", 3, 4, B)) == []
    assert verdict(both, load("1", 1, 2), load("", 3, 4, B)) == ["torn-transaction:commit-transaction"]


def test_a_search_that_is_too_large_is_undecided_and_not_a_pass(monkeypatch):
    monkeypatch.setattr(linearizability, "_MAX_STATES", 50)
    assert verdict(*(commit(mark, 0, 1, NO_REPLY) for mark in range(10)), load("z", 2, 3)) is None
