import json
import os
import signal
import socket
import subprocess
import sys

import pytest

from icemeta.server import Server, create_app
from tests.support.cli import icemeta_cli
from tests.support.rest import rest_client


def test_it_serves_until_interrupted_and_keeps_its_catalog_in_the_warehouse(tmp_path):
    command = [sys.executable, "-m", "icemeta", "serve", "--port", "0", "--json"]
    environment = {**os.environ, "ICEMETA_SERVE_TOKEN": "hunter2"}
    with subprocess.Popen(
        command, cwd=tmp_path, env=environment, stdout=subprocess.PIPE, stderr=subprocess.PIPE
    ) as run:
        try:
            uri = json.loads(run.stdout.readline())["uri"]
            assert uri.startswith("http://127.0.0.1:")
            with rest_client(uri, {"token": "hunter2"}) as catalog:
                catalog.create_namespace(("db",), {})
        finally:
            run.send_signal(signal.SIGINT)
        assert run.communicate(timeout=30) == (b"", b"")
    assert run.returncode == 0
    assert "db" in icemeta_cli("namespace", "list", "--catalog", f"sqlite:///{tmp_path}/warehouse/catalog.db").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["--warehouse", "memory://lake"], "--catalog"),
        (["--warehouse", "a?b"], "has a '?'"),
        (["--catalog", "./folder"], "SQL catalog"),
        (["--host", "lake.invalid"], "needs a token"),
    ],
)
def test_it_says_what_it_lacks(tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    assert message in icemeta_cli("serve", *arguments, status=2).stderr


def test_a_port_that_is_taken_is_named(tmp_path):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        assert f"port {port}" in icemeta_cli("serve", "--warehouse", tmp_path, "--port", port, status=2).stderr


def test_clients_are_told_the_endpoint_of_a_named_catalog(tmp_path, monkeypatch):
    config = tmp_path / "config.toml"
    config.write_text(f'[catalog.prod]\nuri = "sqlite:///{tmp_path}/c.db"\ns3.region = "r"\ns3.secret-access-key = "s"')
    monkeypatch.setenv("ICEMETA_CONFIG", str(config))
    with Server(create_app(None, "prod"), port=0) as server, rest_client(server.uri) as catalog:
        assert {key: value for key, value in catalog.properties.items() if "s3" in key} == {"s3.region": "r"}


def test_a_table_whose_metadata_is_lost_can_be_dropped_through_the_server(tmp_path):
    with Server(create_app(tmp_path), port=0) as server:
        icemeta_cli("table", "create", "db.t", "--column", "id:long", "--catalog", server.uri)
    next(tmp_path.rglob("*.metadata.json")).unlink()
    with Server(create_app(tmp_path), port=0) as server:
        icemeta_cli("table", "drop", "db.t", "--catalog", server.uri, "--property", "rest.client.max-retries=0")
        assert icemeta_cli("table", "list", "--catalog", server.uri).stdout == ""


def test_slips_against_the_server_are_explained_and_leave_no_doubt(tmp_path):
    (tmp_path / "t").mkdir()
    with Server(create_app(tmp_path), port=0) as server:
        assert "before /v1" in icemeta_cli("table", "list", "--catalog", f"{server.uri}/v1", status=2).stderr
        refusal = icemeta_cli("register", "db.t", f"file://{tmp_path}/t", "--catalog", server.uri, status=2).stderr
    assert "not a file" in refusal
    assert "may or may not" not in refusal
