"""Who may talk to the server, and how much."""

import pytest

from icemeta.errors import InvalidArgument, NotAuthorized
from icemeta.server import Server, create_app, guard, listener
from tests.support.rest import plain_http, rest_client, rest_server

NEW = b'{"namespace": ["new"]}'
JSON = {"Content-Type": "application/json"}


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        (JSON | {"Origin": "https://page.invalid"}, 403),
        (JSON | {"Origin": "http://127.0.0.1:3000"}, 403),
        (JSON | {"Origin": "null"}, 403),
        (JSON | {"Sec-Fetch-Site": "same-origin"}, 403),
        (JSON | {"Host": "rebound.invalid:8181"}, 403),
        (JSON | {"Host": "127.0.0.1.rebound.invalid"}, 403),
        (JSON | {"Host": "localhost:80@rebound.invalid"}, 403),
        (JSON | {"Content-Encoding": "gzip"}, 415),
        ({"Content-Type": "text/plain; application/json"}, 415),
        ({"Content-Type": "application/x-www-form-urlencoded"}, 415),
        ({}, 415),
    ],
)
def test_a_web_page_cannot_drive_the_server(http, headers, status):
    assert http.post("namespaces", content=NEW, headers=headers).status_code == status
    assert http.head("namespaces/new").status_code == 404


def test_a_preflight_is_granted_nothing(http):
    reply = http.options("namespaces", headers={"Origin": "null", "Access-Control-Request-Method": "POST"})
    assert reply.status_code == 403
    assert not [name for name in reply.headers if name.startswith("access-control")]


def test_every_name_of_this_machine_and_the_address_bar_work(http):
    for host in ("localhost:8181", "LOCALHOST", "127.0.0.1", "[::1]:8181"):
        assert http.get("config", headers={"Host": host, "Sec-Fetch-Site": "none"}).status_code == 200


def test_without_a_token_another_machine_is_refused_whatever_host_it_names():
    assert guard.refuse_stranger({"host": "localhost"}, "192.0.2.1", None).status == 403


def test_with_a_token_nothing_works_without_it(tmp_path):
    with rest_server(tmp_path, token="hunter2") as server, plain_http(server.uri) as http:
        for offered in ("", "Bearer", "Bearer hunter", "Bearer hunter22", "Basic hunter2", "hunter2"):
            for path in ("config", "namespaces", "absent"):
                reply = http.get(path, headers={"Authorization": offered})
                assert reply.status_code == 401
                assert "hunter" not in reply.text
        assert http.get("config", headers={"Authorization": "bearer hunter2", "Host": "lake.invalid"}).is_success
        with rest_client(server.uri, {"token": "hunter2\n"}) as catalog:
            assert catalog.list_namespaces(()) == []
        with pytest.raises(NotAuthorized), rest_client(server.uri):
            pass


@pytest.mark.parametrize("host", ["0.0.0.0", "::", "", "192.0.2.1", "lake.invalid"])
def test_no_other_address_is_bound_without_a_token(tmp_path, monkeypatch, host):
    monkeypatch.setattr(listener.socket, "create_server", lambda *_, **__: pytest.fail("it tried to bind"))
    with pytest.raises(InvalidArgument, match="needs a token"):
        Server(create_app(tmp_path), host)


@pytest.mark.parametrize("token", ["", " \n"])
def test_an_empty_token_is_no_token(tmp_path, token):
    with pytest.raises(InvalidArgument, match="empty"):
        create_app(tmp_path, token=token)


def test_a_body_past_the_limit_is_refused_whether_or_not_it_says_its_length(tmp_path):
    with rest_server(tmp_path, max_body_bytes=1000) as server, plain_http(server.uri) as http:
        for content in (NEW.ljust(1001), iter([NEW, b" " * 1000])):
            assert http.post("namespaces", content=content, headers=JSON).status_code == 413
        assert http.post("namespaces", content=NEW.ljust(1000), headers=JSON).status_code == 200


def test_the_servers_storage_keys_are_not_passed_to_clients(tmp_path):
    properties = {"s3.region": "eu-west-1", "s3.access-key-id": "key", "s3.secret-access-key": "hunter2"}
    with rest_server(tmp_path, properties=properties) as server, plain_http(server.uri) as http:
        config = http.get("config").json()
    assert (config["defaults"], config["overrides"]) == ({"s3.region": "eu-west-1"}, {})
