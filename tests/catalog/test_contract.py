import pytest

from icemeta.catalog import connect
from icemeta.errors import CommitConflict
from icemeta.testing import CatalogContract, MemoryCatalog
from tests.support.catalogs import FOLDERS_LACK, NAME, new_table


class TestMemory(CatalogContract):
    @pytest.fixture
    def catalog(self):
        return MemoryCatalog()


class TestSqlite(CatalogContract):
    @pytest.fixture(params=["file", "memory"])
    def catalog(self, request, tmp_path):
        uri = f"sqlite:///{tmp_path}/catalog.db" if request.param == "file" else "sqlite:///:memory:"
        catalog = connect(uri, {"warehouse": str(tmp_path), "local.fsync": "false"})
        yield catalog
        catalog.close()


class TestFolder(CatalogContract):
    lacks = FOLDERS_LACK

    @pytest.fixture
    def catalog(self, tmp_path):
        return connect(str(tmp_path), {"local.fsync": "false"})


def test_the_suite_fails_a_catalog_that_ignores_requirements():
    class Careless(MemoryCatalog):
        def commit(self, name, requires, updates):
            return super().commit(name, [], updates)

    catalog = Careless()
    with pytest.raises(pytest.fail.Exception, match=CommitConflict.__name__):
        CatalogContract().test_a_failed_requirement_changes_nothing(catalog, NAME, new_table(catalog))
