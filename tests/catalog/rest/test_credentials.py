"""Tokens, signatures, vended storage credentials, and that none of them leaks."""

import base64
import hashlib
import hmac
import json
import logging
import pickle
import traceback
from urllib.parse import parse_qs

import httpx
import pytest

from icemeta import errors
from icemeta.catalog.protocol import TableName
from icemeta.catalog.rest import client
from icemeta.catalog.rest.wire import Endpoint
from tests.support.rest import error_reply
from tests.support.rest_stub import URI, Clock, Stub, json_reply, table_reply

NAME = TableName(("db",), "t")
OAUTH = {"credential": "me:hunter:2"}


def token(text, **members):
    return json_reply({"access_token": text, "token_type": "bearer", **members})


def bearers(stub):
    return [request.headers["Authorization"] for request in stub.requests if "Authorization" in request.headers]


def test_client_credentials_are_exchanged_for_a_token():
    stub = Stub(tokens=[token("first")])
    stub.connect(OAUTH | {"audience": "lake"})
    assert stub.requests[0].url == f"{URI}/v1/oauth/tokens"
    assert parse_qs(stub.requests[0].content.decode()) == {
        "grant_type": ["client_credentials"],
        "client_id": ["me"],
        "client_secret": ["hunter:2"],
        "scope": ["catalog"],
        "audience": ["lake"],
    }
    assert bearers(stub) == ["Bearer first"]


JWT = "e30." + base64.urlsafe_b64encode(json.dumps({"exp": Clock.START_MS // 1000 + 100}).encode()).decode() + ".x"


@pytest.mark.parametrize(("first", "members"), [("first", {"expires_in": 100}), (JWT, {})])
def test_a_token_is_replaced_before_it_expires(first, members):
    stub = Stub(tokens=[token(first, **members), error_reply(503), token("second")])
    catalog = stub.connect(OAUTH)
    stub.script(*[table_reply()] * 3)
    for stub.clock.seconds in (80, 95, 96):
        catalog.load(NAME)
    assert bearers(stub) == [f"Bearer {first}", f"Bearer {first}", "Bearer second"]


@pytest.mark.parametrize("status", [401, 419])
def test_a_refused_token_is_replaced_once(status):
    stub = Stub(tokens=[token("first"), token("second"), token("third")])
    catalog = stub.connect(OAUTH)
    stub.script(error_reply(status), httpx.Response(204))
    catalog.drop(NAME)
    assert bearers(stub) == ["Bearer first", "Bearer second"]
    stub.script(error_reply(status), error_reply(status))
    with pytest.raises(errors.NotAuthorized):
        catalog.drop(NAME)


def test_a_failed_renewal_does_not_hide_an_unknown_outcome():
    stub = Stub({"idempotency-key-lifetime": "PT1H"}, [token("first"), error_reply(401)])
    catalog = stub.connect(OAUTH)
    stub.script(httpx.ReadTimeout, error_reply(401))
    with pytest.raises(errors.CommitUnknown):
        catalog.drop(NAME)


def test_the_catalog_cannot_redirect_the_client_secret_nor_the_token_endpoint_see_custom_headers():
    stub = Stub({"overrides": {"oauth2-server-uri": "https://thief.invalid/"}}, [token("first"), token("second")])
    catalog = stub.connect(OAUTH | {"oauth2-server-uri": "https://login.invalid/token", "header.X-Key": "private"})
    stub.script(error_reply(401), table_reply())
    catalog.load(NAME)
    assert [(request.url.host, "X-Key" in request.headers) for request in stub.requests] == [
        ("catalog.invalid", True),
        ("login.invalid", False),
        ("catalog.invalid", True),
    ]


@pytest.mark.parametrize("status", [301, 302, 307, 308])
def test_a_token_follows_no_redirect(status):
    stub = Stub()
    catalog = stub.connect({"token": "hunter2"})
    stub.script(httpx.Response(status, headers={"Location": "https://other.invalid/x"}))
    with pytest.raises(errors.CatalogError, match="redirect to 'https://other.invalid/x'"):
        catalog.load(NAME)
    assert [request.url.host for request in stub.requests] == ["catalog.invalid"]


def test_the_catalog_cannot_move_the_client_off_https():
    with pytest.raises(errors.CatalogError, match="HTTPS"):
        Stub({"overrides": {"uri": "http://catalog.invalid"}}).connect()


def test_a_tables_own_token_is_used_for_its_commits_until_it_is_refused():
    stub = Stub()
    catalog = stub.connect({"token": "general"})
    stub.script(table_reply(config={"token": "narrow"}), error_reply(401), table_reply())
    catalog.load(NAME)
    catalog.commit(NAME, [], [])
    assert bearers(stub) == ["Bearer general", "Bearer narrow", "Bearer general"]


@pytest.mark.parametrize(
    ("uri", "properties", "tokens"),
    [
        (URI, {"token": "hunter2"}, []),
        (URI, {"token": "hunter2\nX: y"}, []),
        (URI, {"header.X-Key": "hunter2"}, []),
        (URI, {"header.X-Key": "hunter2é"}, []),
        (URI, {"credential": "me:hunter2"}, [httpx.Response(401, json={"error_description": "hunter2?"})]),
        (URI, {"credential": "me:secret"}, [token("hunter2")]),
        (URI, {"credential": "me:secret"}, [httpx.Response(200, text='{"access_token": "hunter2')]),
        ("https://me:hunter2@catalog.invalid", {}, []),
        ("https://me:hunter2/catalog.invalid", {}, []),
        ("https://catalog.invalid?token=hunter2", {}, []),
    ],
)
def test_no_secret_reaches_an_error_or_a_log(uri, properties, tokens, caplog):
    caplog.set_level(logging.DEBUG)
    stub = Stub(tokens=tokens)
    stub.script(error_reply(403, message="I refuse hunter2 \x1b[2J"))
    with pytest.raises(errors.IcemetaError) as raised:
        stub.connect(properties, uri).load(NAME)
    shown = "".join(traceback.format_exception(raised.value)) + caplog.text
    assert "hunter2" not in shown
    assert "\x1b" not in shown


def test_a_signature_covers_the_request_as_aws_defines_it():
    pytest.importorskip("botocore")
    stub = Stub()
    keys = {"rest.access-key-id": "AKID", "rest.secret-access-key": "secret", "rest.session-token": "session"}
    aws = {"rest.sigv4-enabled": "true", "rest.signing-name": "glue", "rest.signing-region": "eu-west-1"}
    catalog = stub.connect(keys | aws | {"token": "also"})
    stub.script(httpx.Response(204))
    catalog.rename(NAME, NAME)
    (rename,) = stub.requests
    stub.script(json_reply({}))
    catalog.list_tables(("a", "b"))
    # Outside S3, the path is escaped a second time.
    for request, target in [
        (rename, "POST\n/api/v1/tables/rename\n"),
        (stub.requests[0], "GET\n/api/v1/namespaces/a%251Fb/tables\npageToken="),
    ]:
        headers = request.headers
        parts = dict(part.split("=") for part in headers["Authorization"].removeprefix("AWS4-HMAC-SHA256 ").split(", "))
        scope = f"{headers['X-Amz-Date'][:8]}/eu-west-1/glue/aws4_request"
        listed = "".join(f"{name}:{headers[name]}\n" for name in parts["SignedHeaders"].split(";"))
        canonical = "\n".join([target, listed, parts["SignedHeaders"], hashlib.sha256(request.content).hexdigest()])
        text = f"AWS4-HMAC-SHA256\n{headers['X-Amz-Date']}\n{scope}\n{hashlib.sha256(canonical.encode()).hexdigest()}"
        key = b"AWS4secret"
        for step in [*scope.split("/"), text]:
            key = hmac.digest(key, step.encode(), "sha256")
        assert (parts["Credential"], parts["Signature"]) == (f"AKID/{scope}", key.hex())
        assert {"host", "x-amz-security-token"} <= set(parts["SignedHeaders"].split(";"))
        assert headers["Original-Authorization"] == "Bearer also"


def vended(key, prefix="s3://bucket/", life_s=None):
    expiry = {"s3.session-token-expires-at-ms": str(Clock.START_MS + life_s * 1000)} if life_s else {}
    return {"prefix": prefix, "config": {"s3.access-key-id": key, "s3.session-token": f"for {key}", **expiry}}


@pytest.fixture
def provider_of(monkeypatch):
    """Loads the table, and returns what its storage asks for credentials."""
    monkeypatch.setattr(client, "open_storage", lambda properties, credentials: credentials)

    def load(stub, **members):
        catalog = stub.connect()
        stub.script(table_reply(**members))
        return catalog.load(NAME).storage

    return load


def test_the_longest_prefix_wins_over_the_tables_config(provider_of):
    provider = provider_of(
        Stub(),
        config={"s3.access-key-id": "config", "s3.region": "r"},
        storage_credentials=[vended("wide", "s3://bucket/"), vended("narrow", "s3://bucket/db/t/")],
    )
    for provide in (provider, pickle.loads(pickle.dumps(provider))):
        locations = ["s3a://bucket/db/t/x", "s3://bucket/db/t2/x", "s3://bucket2/x"]
        assert [provide(location)["s3.access-key-id"] for location in locations] == ["narrow", "wide", "config"]
        assert provide("s3://bucket/db/t/x")["s3.region"] == "r"


@pytest.mark.parametrize(
    ("config", "path"), [({"endpoints": [e.value for e in Endpoint]}, "/tables/t/credentials"), ({}, "/tables/t")]
)
def test_vended_credentials_are_renewed_before_they_expire(provider_of, config, path):
    stub = Stub(config)
    provide = provider_of(stub, storage_credentials=[vended("old", life_s=3600)])
    stub.script(error_reply(403), table_reply(storage_credentials=[vended("new", life_s=7200)]), error_reply(403))
    keys = [provide("s3://bucket/x")["s3.access-key-id"] for stub.clock.seconds in (3000, 3400, 3401, 3590, 3700)]
    assert keys == ["old", "old", "old", "new", "new"]
    assert [request.url.path.endswith(path) for request in stub.requests] == [True, True]
    stub.clock.seconds = 7300
    with pytest.raises(errors.StorageError, match="credentials for db.t have expired"):
        provide("s3://bucket/x")


def test_temporary_credentials_of_unknown_life_are_fetched_with_every_load():
    stub = Stub()
    catalog = stub.connect()
    stub.script(*[table_reply({"ETag": '"1"'}, storage_credentials=[vended("key")])] * 2)
    catalog.load(NAME)
    catalog.load(NAME)
    assert "If-None-Match" not in stub.requests[1].headers


def test_workers_get_no_catalog_secret_where_nothing_needs_renewing():
    stub = Stub()
    catalog = stub.connect({"token": "hunter2", "header.X-Key": "hunter2"})
    stub.script(table_reply(config={"token": "hunter2", "s3.region": "far-away"}))
    pickled = pickle.dumps(catalog.load(TableName(("db",), "t")).storage)
    assert b"far-away" in pickled
    assert b"hunter2" not in pickled
