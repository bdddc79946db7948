"""How the client classes what happens to a request, and when it sends one again."""

from uuid import UUID

import httpx
import pytest

from icemeta import errors
from icemeta.catalog.protocol import TableName
from icemeta.catalog.rest import http
from icemeta.spec import SetProperties
from tests.support.rest import error_reply
from tests.support.rest_stub import METADATA, Stub, json_reply, table_reply

NAME = TableName(("db",), "t")
KEYS = {"idempotency-key-lifetime": "PT30M"}


def loaded(config=None, properties=None):
    stub = Stub(config)
    catalog = stub.connect(properties)
    stub.script(table_reply())
    catalog.load(NAME)
    return stub, catalog


def commit(catalog):
    return catalog.commit(NAME, [], [SetProperties({"a": "b"})])


@pytest.mark.parametrize(
    ("status", "error"),
    [
        (400, errors.InvalidUpdate),
        (401, errors.NotAuthorized),
        (403, errors.NotAuthorized),
        (404, errors.NoSuchTable),
        (409, errors.CommitConflict),
        (413, errors.InvalidUpdate),
        (419, errors.NotAuthorized),
        (422, errors.InvalidUpdate),
    ],
)
@pytest.mark.parametrize("config", [None, KEYS])
def test_a_refused_commit_is_a_definite_failure_and_is_sent_once(status, error, config):
    stub, catalog = loaded(config)
    stub.script(error_reply(status, message="the reason"))
    with pytest.raises(error, match=f"db.t.*{status}.*the reason"):
        commit(catalog)
    assert len(stub.requests) == 1


@pytest.mark.parametrize(
    "reply",
    [
        *(error_reply(status) for status in (303, 408, 500, 501, 502, 503, 504, 507)),
        httpx.Response(502, text="<html>Bad gateway</html>"),
        httpx.Response(400, json={"error": {"message": "", "type": "CommitStateUnknownException", "code": 400}}),
        httpx.Response(409, json={"error": {"message": "", "type": "Upstream", "code": 500}}),
        httpx.Response(200, text="<html>Sign in</html>"),
        httpx.Response(200, content=b'{"metadata": {"format-ver'),
        httpx.Response(204),
        httpx.Response(304),
        json_reply([]),
        json_reply({"metadata": {"format-version": 2}}),
        json_reply({"metadata": {**METADATA, "format-version": 9}}),
        httpx.ReadTimeout,
        httpx.WriteTimeout,
        httpx.ReadError,
        httpx.WriteError,
        httpx.RemoteProtocolError,
        httpx.DecodingError,
    ],
    ids=str,
)
def test_a_commit_without_a_clear_answer_is_unknown_and_is_not_sent_again(reply):
    stub, catalog = loaded()
    stub.script(reply)
    with pytest.raises(errors.CommitUnknown, match="db.t"):
        commit(catalog)
    assert len(stub.requests) == 1
    assert "Idempotency-Key" not in stub.requests[0].headers


@pytest.mark.parametrize("reply", [error_reply(500), httpx.ReadTimeout, httpx.Response(200, text="<html>")], ids=str)
@pytest.mark.parametrize(
    "change",
    [
        lambda catalog: catalog.commit_many([]),
        lambda catalog: catalog.drop(NAME),
        lambda catalog: catalog.rename(NAME, TableName(("db",), "u")),
        lambda catalog: catalog.register(NAME, "s3://bucket/1.metadata.json"),
        lambda catalog: catalog.create_namespace(("db",), {}),
    ],
)
def test_no_other_change_claims_to_have_failed_when_it_may_have_happened(change, reply):
    stub, catalog = loaded()
    stub.script(reply)
    with pytest.raises(errors.CommitUnknown):
        change(catalog)


@pytest.mark.parametrize("failure", [httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout])
def test_a_commit_that_never_left_is_sent_again_and_then_fails_for_certain(failure):
    stub, catalog = loaded(properties={"rest.client.max-retries": "2"})
    stub.script(failure, table_reply())
    assert commit(catalog).metadata.location == "s3://bucket/db/t"
    stub.script(failure, failure, failure)
    with pytest.raises(errors.CatalogError, match="cannot be reached"):
        commit(catalog)


@pytest.mark.parametrize(("header", "seconds"), [("7", 7), ("Fri, 15 Jan 2027 08:00:09 GMT", 9), ("soon", None)])
def test_retry_after_reaches_the_caller(header, seconds):
    stub, catalog = loaded()
    stub.script(error_reply(503, headers={"Retry-After": header}))
    with pytest.raises(errors.CommitUnknown) as raised:
        commit(catalog)
    assert raised.value.retry_after_s == seconds


def test_a_throttled_commit_waits_as_long_as_it_is_told():
    stub, catalog = loaded()
    stub.script(error_reply(429, headers={"Retry-After": "3"}), table_reply())
    commit(catalog)
    assert stub.clock.sleeps == [3]


def test_a_wait_beyond_the_clients_patience_is_left_to_the_caller():
    stub, catalog = loaded()
    stub.script(error_reply(429, headers={"Retry-After": "86400"}))
    with pytest.raises(errors.CommitConflict) as raised:
        commit(catalog)
    assert (raised.value.retry_after_s, stub.clock.sleeps) == (86400, [])


def test_a_resend_keeps_its_idempotency_key_and_a_new_commit_gets_another():
    stub, catalog = loaded(KEYS)
    stub.script(httpx.ReadTimeout, error_reply(504), table_reply(), table_reply())
    commit(catalog)
    commit(catalog)
    first, second, third, other = (UUID(request.headers["Idempotency-Key"]) for request in stub.requests)
    assert first == second == third != other
    assert (first.version, first.int >> 80) == (7, stub.clock.START_MS)


@pytest.mark.parametrize("answer", [*map(error_reply, (400, 401, 404, 409, 429)), httpx.ConnectError], ids=str)
def test_a_refusal_after_a_send_of_unknown_fate_stays_unknown(answer):
    stub, catalog = loaded(KEYS, {"rest.client.max-retries": "1"})
    stub.script(httpx.ReadTimeout, answer)
    with pytest.raises(errors.CommitUnknown, match="ReadTimeout.*resend"):
        commit(catalog)


def test_a_500_is_not_resent_since_the_catalog_forgets_its_key():
    stub, catalog = loaded(KEYS)
    stub.script(error_reply(500))
    with pytest.raises(errors.CommitUnknown):
        commit(catalog)


def test_a_key_is_not_used_past_its_lifetime():
    stub, catalog = loaded({"idempotency-key-lifetime": "PT10S"})
    stub.script(error_reply(503, headers={"Retry-After": "11"}))
    with pytest.raises(errors.CommitUnknown):
        commit(catalog)


def test_a_read_is_repeated_and_its_failure_is_never_an_unknown_commit():
    stub, catalog = loaded()
    stub.script(httpx.ReadTimeout, error_reply(500), error_reply(503), table_reply())
    assert catalog.load(NAME).metadata_location.endswith("1.metadata.json")
    stub.script(*[error_reply(503)] * 6)
    with pytest.raises(errors.CatalogError, match="503"):
        catalog.load(NAME)


def test_a_commit_stands_even_if_its_credentials_cannot_be_fetched():
    stub = Stub()
    catalog = stub.connect()
    stub.script(table_reply(), error_reply(403))
    assert commit(catalog).metadata.location == "s3://bucket/db/t"


def test_an_endless_reply_is_cut_off(monkeypatch):
    stub, catalog = loaded(properties={"rest.client.max-retries": "0"})
    monkeypatch.setattr(http, "MAX_REPLY_BYTES", 1000)
    stub.script(httpx.Response(200, content=iter(lambda: b" " * 100, None)))
    with pytest.raises(errors.CatalogError, match="limit of 1000 bytes"):
        catalog.load(NAME)
