import threading
from concurrent.futures import ThreadPoolExecutor
from uuid import UUID

import httpx
import pytest

from icemeta.catalog.protocol import TableName
from icemeta.catalog.rest.wire import Endpoint
from icemeta.errors import CommitUnknown
from icemeta.runtime import Runtime
from icemeta.server.idempotency import LIFETIME_S, Replays
from icemeta.server.messages import Answer, Question
from icemeta.spec import SetProperties
from tests.support.rest import FaultyTransport, lands_but, rest_client, rest_server
from tests.support.rest_tour import TABLE, change, create_table, set_properties

KEY = {"Idempotency-Key": "017F22E2-79B0-7CC3-98C4-DC0C0C07398F"}


def test_a_repeated_commit_does_not_undo_a_later_one(http):
    create_table(http)
    first = change(set_properties({"n": "1"}))
    http.post(TABLE, json=first, headers=KEY)
    http.post(TABLE, json=change(set_properties({"n": "2"})))
    assert http.post(TABLE, json=first, headers=KEY).status_code == 200
    assert http.get(TABLE).json()["metadata"]["properties"]["n"] == "2"


def test_a_repeated_drop_spares_a_new_table_of_that_name(http):
    create_table(http)
    http.delete(TABLE, headers=KEY)
    create_table(http)
    assert http.delete(TABLE, headers=KEY).status_code == 204
    assert http.head(TABLE).status_code == 204


def test_a_refusal_is_final_too(http):
    http.delete(TABLE, headers=KEY)
    create_table(http)
    assert http.delete(TABLE, headers=KEY).status_code == 404


def test_a_key_belongs_to_one_request(http):
    http.post("namespaces", json={"namespace": ["a"]}, headers=KEY)
    assert http.post("namespaces", json={"namespace": ["b"]}, headers=KEY).status_code == 400
    assert http.post("namespaces", json={"namespace": ["b"]}, headers={"Idempotency-Key": "1"}).status_code == 400
    assert http.head("namespaces/b").status_code == 404


def test_a_resend_that_reaches_a_restarted_server_is_not_run_again(server, http, tmp_path):
    create_table(http)
    network = FaultyTransport()

    def to_a_new_server(request, deliver):
        http.post(TABLE, json=change(set_properties({"n": "rival"})))
        return deliver(request)

    def restart():
        with rest_server(tmp_path) as restarted:
            server.app.__dict__.update(restarted.app.__dict__)

    network.inject(lands_but(httpx.ReadError, then=restart), to_a_new_server)
    with rest_client(server.uri, transport=network) as catalog, pytest.raises(CommitUnknown, match="not run again"):
        catalog.commit(TableName(("db",), "t"), [], [SetProperties({"n": "ours"})])
    assert http.get(TABLE).json()["metadata"]["properties"]["n"] == "rival"


def question(key, mark=None):
    headers = {"idempotency-key": str(UUID(int=key))} | ({"x-icemeta-key-mark": mark} if mark else {})
    return Question(Endpoint.DROP_TABLE, {}, {}, headers, b"")


def test_a_server_error_is_not_remembered():
    replays = Replays(Runtime())
    assert [replays.once(question(1), lambda s=s: Answer(s)).status for s in (500, 204, 404)] == [500, 204, 204]


def test_a_resend_waits_for_the_first_send():
    replays, begun, finish = Replays(Runtime()), threading.Event(), threading.Event()

    def slow():
        begun.set()
        finish.wait(10)
        return Answer(204)

    with ThreadPoolExecutor(2) as pool:
        pool.submit(replays.once, question(1), slow)
        begun.wait(10)
        resend = pool.submit(replays.once, question(1), lambda: Answer(404))
        with pytest.raises(TimeoutError):
            resend.result(0.05)
        finish.set()
        assert resend.result().status == 204


@pytest.mark.parametrize(("max_bytes", "later_s"), [(1 << 20, LIFETIME_S * 2), (1500, 2)])
def test_a_key_that_was_forgotten_for_age_or_for_room_is_answered_unknown(max_bytes, later_s):
    now = 0
    replays = Replays(Runtime(monotonic=lambda: now), max_bytes)
    early = replays.mark()
    for key in (1, 2):
        replays.once(question(key), lambda: Answer(204))
    now += later_s
    assert replays.once(question(1, early), lambda: Answer(404)).status == 500
    assert replays.once(question(3, replays.mark()), lambda: Answer(204)).status == 204
