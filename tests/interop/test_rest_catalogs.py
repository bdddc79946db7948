"""Our client against other people's REST catalogs, with PyIceberg as the witness, and over TLS."""

import shutil
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from uuid import uuid4

import pyarrow as pa
import pytest

import icemeta
from icemeta import errors
from tests.support.rest import FaultyTransport, after, lands_but, rest_client

pytestmark = pytest.mark.peers


@pytest.mark.parametrize("product", ["seaweedfs", "ministack"])
def test_a_table_lives_its_whole_life_in_another_catalog(product, request, pyiceberg):
    from pyiceberg.catalog.rest import RestCatalog

    server, network = request.getfixturevalue(product), FaultyTransport()
    witness = RestCatalog(product, uri=server.uri, **server.properties)
    namespace = f"ns{uuid4().hex[:8]}"
    name = f"{namespace}.events"

    def rows(*ids):
        return pa.table({"id": ids, "region": ["eu"] * len(ids)})

    with rest_client(server.uri, server.properties, transport=network) as backend:
        catalog = icemeta.Catalog(backend)
        catalog.create_namespace(namespace)
        assert (namespace,) in backend.list_namespaces(())
        with pytest.raises(errors.NoSuchTable):
            catalog.load_table(name)
        table = catalog.create_table(name, rows(0).schema, partition_by=["region"])
        if product != "seaweedfs":  # it answers a second create with a 200
            with pytest.raises(errors.TableExists):
                catalog.create_table(name, rows(0).schema)
        assert backend.list_tables((namespace,)) == [table.name]

        table.append(rows(1, 2))
        network.inject(after(lambda: witness.load_table(name).append(rows(3))))
        assert table.append(rows(4)).attempts == 2
        network.inject(lands_but(504))
        table.append(rows(5))
        table.rewrite_manifests()
        table.set_properties({"owner": "us"})
        with table.update_schema() as schema:
            schema.rename_column("id", "key")

        seen = witness.load_table(name)
        assert (seen.properties["owner"], len(seen.current_snapshot().manifests(seen.io))) == ("us", 1)
        assert sorted(seen.scan().to_arrow()["key"].to_pylist()) == [1, 2, 3, 4, 5]
        assert sorted(table.scan().to_arrow()["key"].to_pylist()) == [1, 2, 3, 4, 5]
        if product != "ministack":  # it has no endpoint for this
            catalog.drop_table(name)
            assert not catalog.table_exists(name)


def test_a_private_certificate_is_trusted_only_through_the_ca_bundle(tmp_path):
    class Config(BaseHTTPRequestHandler):
        def do_GET(self):
            self.send_response(200)
            self.end_headers()
            self.wfile.write(b'{"defaults": {"over": "tls"}, "overrides": {}}')

    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    command = (
        "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -keyout key -out cert -subj /CN=test"
    )
    subprocess.run([*command.split(), "-addext", "subjectAltName=IP:127.0.0.1"], cwd=tmp_path, check=True)
    certificate, key = str(tmp_path / "cert"), str(tmp_path / "key")
    context = ssl.create_default_context(ssl.Purpose.CLIENT_AUTH, cafile=certificate)
    context.load_cert_chain(certificate, key)
    context.verify_mode = ssl.CERT_REQUIRED
    with HTTPServer(("127.0.0.1", 0), Config) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.05,), daemon=True).start()
        uri, identity = (
            f"https://127.0.0.1:{server.server_port}",
            {"ssl.client.cert": certificate, "ssl.client.key": key},
        )
        try:
            with pytest.raises(errors.CatalogError, match="CERTIFICATE_VERIFY_FAILED"):
                icemeta.load_catalog(uri, **identity)
            with rest_client(uri, {"ssl.cabundle": certificate, **identity}) as catalog:
                assert catalog.properties["over"] == "tls"
        finally:
            server.shutdown()
