"""MinIO behind our REST server. DuckDB counts the rows."""

import pickle
from dataclasses import replace

import httpx
import pytest

import icemeta
from icemeta.runtime import SYSTEM
from tests.support.rest import FaultyTransport, rest_client
from tests.support.rest_faults import CommitsUnderFaults, open_lake, rows

pytestmark = pytest.mark.peers


@pytest.fixture(scope="module")
def lake(tmp_path_factory, minio):
    with open_lake(tmp_path_factory.mktemp("lake"), f"{minio.new_bucket()}/lake", minio.properties) as opened:
        yield opened


@pytest.fixture(scope="module")
def read_ids(duckdb, duckdb_rows, minio, lake):
    settings = minio.properties
    duckdb.execute(
        f"""CREATE OR REPLACE SECRET rest_minio (TYPE s3, URL_STYLE 'path', USE_SSL false, SCOPE '{lake.warehouse}',
        KEY_ID '{settings["s3.access-key-id"]}', SECRET '{settings["s3.secret-access-key"]}',
        REGION '{settings["s3.region"]}', ENDPOINT '{minio.endpoint.removeprefix("http://")}')"""
    )
    return lambda table: sorted(row["id"] for row in duckdb_rows(table.refresh().metadata_location))


class TestOnMinio(CommitsUnderFaults):
    pass


def test_a_client_with_no_keys_of_its_own_works_with_vended_ones_and_renews_them(lake, minio, read_ids):
    name = lake.table()[0].name
    issued, ahead_ms = [], 0

    def vend(request, deliver):
        """Adds real temporary credentials from MinIO to the server's reply."""
        role = {"RoleArn": "arn:minio:iam:::role/any", "RoleSessionName": "vended", "DurationSeconds": 900}
        grant = minio.client("sts").assume_role(**role)["Credentials"]
        issued.append(grant["AccessKeyId"])
        config = {
            "s3.access-key-id": grant["AccessKeyId"],
            "s3.secret-access-key": grant["SecretAccessKey"],
            "s3.session-token": grant["SessionToken"],
            "s3.session-token-expires-at-ms": str(SYSTEM.now_ms() + ahead_ms + 900_000),
        }
        body = deliver(request).json() | {"storage-credentials": [{"prefix": lake.warehouse, "config": config}]}
        return httpx.Response(200, json=body, headers={"ETag": deliver(request).headers["ETag"]})

    network = FaultyTransport()
    network.inject(
        vend,
        vend,
        when=lambda request: (
            "/tables/" in request.url.path and "If-None-Match" not in request.headers and request.method == "GET"
        ),
    )
    runtime = replace(SYSTEM, now_ms=lambda: SYSTEM.now_ms() + ahead_ms)
    with rest_client(lake.uri, runtime=runtime, transport=network) as backend:
        table = icemeta.Catalog(backend).load_table(name)
        table.append(rows(1))
        assert len(issued) == 1
        ahead_ms = 800_000
        table.append(rows(2))
        assert len(set(issued)) == 2
        assert pickle.loads(pickle.dumps(table.storage)).exists(table.metadata_location)
    assert read_ids(lake.catalog.load_table(name)) == [0, 1, 2]
