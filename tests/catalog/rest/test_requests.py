"""What the client puts on the wire. Expected values follow the REST specification."""

import json
import os
import socket

import httpx
import pytest

from icemeta import errors
from icemeta.catalog.protocol import TableName
from icemeta.catalog.rest import RestCatalog
from icemeta.spec import AssertRefSnapshotId, SetProperties
from tests.support.rest import error_reply, rest_client, rest_server
from tests.support.rest_stub import URI, Stub, json_reply, table_reply

NAME = TableName(("db",), "t")


def test_overrides_beat_the_clients_properties_which_beat_defaults():
    stub = Stub({"defaults": {"a": "default", "b": "default", "c": "default"}, "overrides": {"c": "override"}})
    catalog = stub.connect({"b": "mine", "c": "mine", "warehouse": "s3://w/a b"})
    assert [catalog.properties[key] for key in "abc"] == ["default", "mine", "override"]
    assert stub.requests[0].url == f"{URI}/v1/config?warehouse=s3%3A%2F%2Fw%2Fa%20b"


@pytest.mark.parametrize(
    ("settings", "name", "path"),
    [
        ({}, (("a", "b"), "t"), "/api/v1/namespaces/a%1Fb/tables/t"),
        ({}, (("a b+c",), "x/y?z#%é"), "/api/v1/namespaces/a%20b%2Bc/tables/x%2Fy%3Fz%23%25%C3%A9"),
        ({}, (("..",), "."), "/api/v1/namespaces/%2E%2E/tables/%2E"),
        ({"prefix": "arn%3Aaws/x"}, (("a",), "{table}"), "/api/v1/arn%3Aaws/x/namespaces/a/tables/%7Btable%7D"),
        ({"namespace-separator": "%7C"}, (("a", "b"), "t"), "/api/v1/namespaces/a%7Cb/tables/t"),
        ({"uri": "https://catalog.invalid/moved/"}, (("a",), "t"), "/moved/v1/namespaces/a/tables/t"),
    ],
)
def test_names_stay_text_in_the_path(settings, name, path):
    stub = Stub({"overrides": settings})
    catalog = stub.connect()
    stub.script(table_reply())
    catalog.load(TableName(*name))
    assert stub.requests[0].url.raw_path.decode() == path


@pytest.mark.parametrize("name", [((), "t"), (("a\x1fb",), "t"), (("a", ""), "t"), (("a",), ""), (("a",), "\ud800")])
def test_a_name_that_a_url_cannot_spell_is_refused(name):
    with pytest.raises(errors.InvalidArgument):
        Stub().connect().drop(TableName(*name))


def test_a_commit_says_that_a_ref_must_not_exist_with_an_explicit_null():
    stub = Stub()
    catalog = stub.connect()
    stub.script(table_reply(), table_reply())
    catalog.commit(NAME, [AssertRefSnapshotId("main", None)], [SetProperties({"a": "b"})])
    assert json.loads(stub.requests[0].content) == {
        "identifier": {"namespace": ["db"], "name": "t"},
        "requirements": [{"type": "assert-ref-snapshot-id", "ref": "main", "snapshot-id": None}],
        "updates": [{"action": "set-properties", "updates": {"a": "b"}}],
    }


def test_pages_are_followed_to_the_end_even_past_an_empty_one():
    stub = Stub()
    catalog = stub.connect({"rest-page-size": "1"})
    stub.script(
        json_reply({"namespaces": [["a", "b", "x"]], "next-page-token": "1&2"}),
        json_reply({"namespaces": [], "next-page-token": "3"}),
        json_reply({"namespaces": [["a", "b", "y"]], "next-page-token": None}),
    )
    assert catalog.list_namespaces(("a", "b")) == [("a", "b", "x"), ("a", "b", "y")]
    assert [request.url.query for request in stub.requests] == [
        b"parent=a%1Fb&pageSize=1&pageToken=" + token for token in (b"", b"1%262", b"3")
    ]


def test_pages_that_never_end_are_an_error():
    stub = Stub()
    catalog = stub.connect()
    stub.script(*[json_reply({"identifiers": [], "next-page-token": "same"})] * 2)
    with pytest.raises(errors.CatalogError, match="circle"):
        catalog.list_tables(("db",))


def test_an_endpoint_that_is_not_advertised_is_not_called():
    catalog = Stub({"endpoints": ["GET /v1/{prefix}/namespaces"]}).connect()
    with pytest.raises(errors.Unsupported, match="transactions/commit"):
        catalog.commit_many([])


def test_an_unchanged_table_is_not_parsed_again_but_the_catalog_is_always_asked():
    stub = Stub()
    catalog = stub.connect()
    stub.script(table_reply({"ETag": '"1"'}), httpx.Response(304), table_reply(metadata_location="s3://bucket/2.json"))
    assert catalog.load(NAME) is catalog.load(NAME)
    assert catalog.load(NAME).metadata_location == "s3://bucket/2.json"
    assert [request.headers.get("If-None-Match") for request in stub.requests] == [None, '"1"', '"1"']


def test_every_request_has_the_custom_headers_and_a_timeout():
    stub = Stub()
    catalog = stub.connect({"header.X-Tenant": "blue", "rest.client.socket-timeout-ms": "1500"})
    (config,) = stub.requests
    stub.script(httpx.Response(204))
    catalog.drop(NAME)
    for request in (config, *stub.requests):
        assert request.headers["X-Tenant"] == "blue"
        assert request.extensions["timeout"] == {"connect": 10, "read": 1.5, "write": 1.5, "pool": 1.5}


def test_a_silent_server_times_out():
    with socket.create_server(("127.0.0.1", 0)) as silent, pytest.raises(errors.CatalogError, match="ReadTimeout"):
        RestCatalog(
            f"http://127.0.0.1:{silent.getsockname()[1]}",
            {"rest.client.socket-timeout-ms": "50", "rest.client.max-retries": "0"},
        )


@pytest.mark.parametrize(
    ("call", "reply", "error"),
    [
        (lambda c: c.load(NAME), httpx.Response(404), errors.NoSuchTable),
        (lambda c: c.load(NAME), error_reply(404, "NotFoundException"), errors.NoSuchTable),
        (lambda c: c.list_tables(("db",)), error_reply(404, "NotFound"), errors.NoSuchNamespace),
        (lambda c: c.rename(NAME, NAME), error_reply(404, "NoSuchNamespaceException"), errors.NoSuchNamespace),
        (lambda c: c.rename(NAME, NAME), error_reply(409, "Conflict"), errors.TableExists),
        (lambda c: c.create_namespace(("db",), {}), error_reply(409, "Conflict"), errors.NamespaceExists),
        (lambda c: c.drop_namespace(("db",)), error_reply(409, "Conflict"), errors.NamespaceNotEmpty),
        (lambda c: c.drop_namespace(("db",)), error_reply(406), errors.Unsupported),
    ],
)
def test_a_refusal_is_understood_whatever_the_server_calls_it(call, reply, error):
    stub = Stub()
    catalog = stub.connect()
    stub.script(reply)
    with pytest.raises(error):
        call(catalog)


def test_another_process_never_shares_a_connection(tmp_path, monkeypatch):
    ports = []
    original = httpx.HTTPTransport.handle_request

    def noting_port(self, request):
        response = original(self, request)
        ports.append(response.extensions["network_stream"].get_extra_info("client_addr"))
        return response

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", noting_port)
    with rest_server(tmp_path) as server, rest_client(server.uri) as catalog:
        catalog.list_namespaces(())
        with monkeypatch.context() as forked:
            forked.setattr(os, "getpid", lambda: -1)
            catalog.list_namespaces(())
    assert ports[0] == ports[1] != ports[2]
