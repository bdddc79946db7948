import pytest

from icemeta.testing import CatalogContract
from tests.support.rest import lands_but, never_arrives, rest_client, rest_server
from tests.support.rest_faults import CommitsUnderFaults, open_lake, rows

QUICK = {"local.fsync": "false"}


class TestContract(CatalogContract):
    @pytest.fixture(scope="class")
    @staticmethod
    def catalog(tmp_path_factory):
        with (
            rest_server(tmp_path_factory.mktemp("rest"), properties=QUICK) as server,
            rest_client(server.uri, {"rest-page-size": "2"}) as catalog,
        ):
            yield catalog


@pytest.fixture(scope="module")
def lake(tmp_path_factory):
    with open_lake(tmp_path_factory.mktemp("lake"), properties=QUICK) as opened:
        yield opened


@pytest.fixture
def read_ids():
    def read(table):
        table.refresh()
        return sorted(table.scan().to_arrow()["id"].to_pylist())

    return read


class TestOnLocalFiles(CommitsUnderFaults):
    pass


def test_with_idempotency_keys_a_lost_reply_is_settled_by_sending_again(tmp_path, read_ids):
    with open_lake(tmp_path, properties=QUICK, keys=True) as lake:
        table, network, rival = lake.table()
        network.inject(lands_but(504, then=lambda: rival.append(rows(2))), never_arrives(503))
        assert table.append(rows(1)).attempts == 1
        assert read_ids(table) == [0, 1, 2]
        network.inject(lands_but(then=lambda: rival.set_properties({"owner": "rival"})))
        table.set_properties({"owner": "us"})
        assert rival.refresh().properties["owner"] == "rival"
        network.inject(never_arrives())
        table.set_properties({"owner": "us"})
        assert rival.refresh().properties["owner"] == "us"
