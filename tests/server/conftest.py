import pytest

from tests.support.rest import plain_http, rest_server


@pytest.fixture
def server(tmp_path):
    with rest_server(tmp_path) as running:
        yield running


@pytest.fixture
def http(server):
    """A plain client of a server that has the namespace `db`."""
    with plain_http(server.uri) as client:
        client.post("namespaces", json={"namespace": ["db"]}).raise_for_status()
        yield client
