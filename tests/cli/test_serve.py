import json
import os
import signal
import socket
import subprocess
import sys

import pytest

from tests.support.cli import icemeta_cli
from tests.support.rest import rest_client


def test_it_serves_until_interrupted_and_keeps_its_catalog_in_the_warehouse(tmp_path):
    command = [sys.executable, "-m", "icemeta", "serve", "--warehouse", "lake", "--port", "0", "--json"]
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
    assert "db" in icemeta_cli("namespace", "list", "--catalog", f"sqlite:///{tmp_path}/lake/catalog.db").stdout


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "--warehouse"),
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
