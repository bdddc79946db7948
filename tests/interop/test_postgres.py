import multiprocessing

import pytest

from icemeta.catalog import connect
from icemeta.errors import CommitUnknown
from icemeta.testing import CatalogContract
from tests.support.catalogs import NAME, append, history, new_table, set_property

pytestmark = pytest.mark.peers


def opened(uri, warehouse):
    catalog = connect(uri, {"warehouse": str(warehouse), "local.fsync": "false"})
    yield catalog
    catalog.close()


class TestPostgres(CatalogContract):
    @pytest.fixture(scope="class")
    @classmethod
    def catalog(cls, postgres, tmp_path_factory):
        yield from opened(postgres.new_database(), tmp_path_factory.mktemp("warehouse"))


@pytest.fixture
def uri(postgres):
    return postgres.new_database()


@pytest.fixture
def catalog(uri, tmp_path):
    yield from opened(uri, tmp_path)


def cut_connections(uri):
    import psycopg

    with psycopg.connect(uri) as connection:
        connection.execute(
            "SELECT pg_terminate_backend(pid, 10000) FROM pg_stat_activity "
            "WHERE datname = current_database() AND pid <> pg_backend_pid()"
        )


def test_a_connection_that_was_closed_while_idle_is_replaced(catalog, uri):
    new_table(catalog)
    cut_connections(uri)
    assert append(catalog, 1).metadata.current_snapshot_id == 1


def test_a_connection_lost_at_the_commit_is_an_unknown_outcome(catalog, uri, monkeypatch):
    import psycopg

    table, execute = new_table(catalog), psycopg.Connection.execute

    def cut_after_update(connection, sql, *parameters):
        cursor = execute(connection, sql, *parameters)
        if sql.startswith("UPDATE"):
            monkeypatch.undo()
            cut_connections(uri)
        return cursor

    monkeypatch.setattr(psycopg.Connection, "execute", cut_after_update)
    with pytest.raises(CommitUnknown):
        append(catalog, 1)
    assert len(table.storage.list_names(table.metadata.metadata_folder())) == 2
    append(catalog, 2)
    assert history(catalog) == [2]


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_forked_writers_share_a_catalog_but_no_connection(catalog):
    new_table(catalog)

    def write(writer):
        for number in range(10):
            set_property(catalog, f"k{writer}-{number}")

    writers = [multiprocessing.get_context("fork").Process(target=write, args=(writer,)) for writer in range(4)]
    for writer in writers:
        writer.start()
    for writer in writers:
        writer.join(60)
    assert [writer.exitcode for writer in writers] == [0] * 4
    assert sum(key.startswith("k") for key in catalog.load(NAME).metadata.properties) == 40
