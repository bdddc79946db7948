"""One database, or one warehouse folder, that icemeta, Java and PyIceberg all write to."""

from urllib.parse import urlsplit
from uuid import uuid4

import pyarrow as pa
import pytest

import icemeta
from icemeta.catalog import TableName
from tests.support.catalogs import PRUNING

pytestmark = pytest.mark.peers

SCHEMA = pa.schema([("id", pa.int64())])


@pytest.fixture(params=["sqlite", "postgres"])
def uri(request, tmp_path):
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/catalog.db"
    return request.getfixturevalue("postgres").new_database().replace("postgresql:", "postgresql+psycopg:")


@pytest.fixture
def name():
    """Spark keeps a catalog for the session once it has opened it."""
    return f"shared_{uuid4().hex[:8]}"


@pytest.fixture
def open_ours(uri, name, tmp_path):
    return lambda: icemeta.load_catalog(uri, name=name, warehouse=str(tmp_path))


def rows(*ids):
    return pa.table({"id": list(ids)}, SCHEMA)


def ids(table):
    return sorted(table.scan().to_arrow()["id"].to_pylist())


def layout(uri):
    from sqlalchemy import create_engine, inspect

    engine = create_engine(uri)
    columns = [column["name"] for column in inspect(engine).get_columns("iceberg_tables")]
    engine.dispose()
    return "V1" if "iceberg_type" in columns else "V0"


def add_jdbc_catalog(spark, name, uri, warehouse, version):
    url = urlsplit(uri)
    jdbc = f"sqlite:{url.path[1:]}" if url.scheme == "sqlite" else f"postgresql://{url.hostname}:{url.port}{url.path}"
    spark.conf.set(f"spark.sql.catalog.{name}", "org.apache.iceberg.spark.SparkCatalog")
    settings = {"type": "jdbc", "uri": f"jdbc:{jdbc}", "warehouse": str(warehouse), "cache-enabled": "false"}
    for key, value in (settings | {"jdbc.user": "test", "jdbc.schema-version": version}).items():
        spark.conf.set(f"spark.sql.catalog.{name}.{key}", value)


@pytest.mark.usefixtures("jdbc_jars")
@pytest.mark.parametrize(("founder", "version"), [("java", "V0"), ("java", "V1"), ("icemeta", "V1")])
def test_three_engines_take_turns(spark, pyiceberg, uri, name, open_ours, tmp_path, founder, version):
    if founder == "icemeta":
        open_ours().backend.close()
    add_jdbc_catalog(spark, name, uri, tmp_path, version)
    if founder == "icemeta":
        # Java 1.10 leaves its check for existing tables open, and on SQLite that locks every other writer out.
        spark.conf.set(f"spark.sql.catalog.{name}.jdbc.init-catalog-tables", "false")
    spark.sql(f"CREATE NAMESPACE {name}.theirs WITH PROPERTIES ('team' = 'java')")
    spark.sql(f"CREATE TABLE {name}.theirs.t (id bigint) USING iceberg")
    spark.sql(f"INSERT INTO {name}.theirs.t VALUES (1)")

    ours = open_ours()
    assert ours.backend.namespace_properties(("theirs",))["team"] == "java"
    ours.load_table("theirs.t").append(rows(2))
    ours.create_namespace("ours.inner", {"team": "icemeta"})
    ours.create_table("ours.inner.draft", SCHEMA).append(rows(10))
    ours.rename_table("ours.inner.draft", "ours.inner.t")

    python = pyiceberg.catalog.sql.SqlCatalog(name, uri=uri, warehouse=f"file://{tmp_path}")
    python.load_table("theirs.t").append(rows(3))
    python.load_table("ours.inner.t").append(rows(11))
    python.engine.dispose()

    assert sorted(row[0] for row in spark.sql(f"SHOW NAMESPACES IN {name}").collect()) == ["ours", "theirs"]
    assert "(team,icemeta)" in str(spark.sql(f"DESCRIBE NAMESPACE EXTENDED {name}.ours.inner").collect())
    spark.sql(f"INSERT INTO {name}.ours.inner.t VALUES (12)")
    for table, expected in [("theirs.t", [1, 2, 3]), ("ours.inner.t", [10, 11, 12])]:
        assert sorted(row.id for row in spark.table(f"{name}.{table}").collect()) == expected
        assert ids(ours.load_table(table)) == expected
    if version == "V1":
        spark.sql(f"CREATE VIEW {name}.theirs.v AS SELECT 1 AS one")
    assert ours.backend.list_tables(("theirs",)) == [TableName(("theirs",), "t")]
    assert layout(uri) == version
    ours.backend.close()


def test_a_database_that_pyiceberg_made_is_shared(pyiceberg, uri, name, open_ours, tmp_path):
    python = pyiceberg.catalog.sql.SqlCatalog(name, uri=uri, warehouse=f"file://{tmp_path}")
    python.create_namespace("db", {"team": "python"})
    stale = python.create_table("db.t", SCHEMA)
    stale.append(rows(1))

    ours = open_ours()
    ours.load_table("db.t").append(rows(2))
    stale.append(rows(3))
    assert ids(ours.load_table("db.t")) == ids(python.load_table("db.t")) == [1, 2, 3]
    ours.backend.update_namespace_properties(("db",), {"tier": "gold"}, ["team"])
    ours.drop_table("db.t")
    assert python.list_tables("db") == []
    assert python.load_namespace_properties("db") == {"exists": "true", "tier": "gold"}
    python.engine.dispose()
    ours.backend.close()


@pytest.mark.parametrize("properties", [{}, PRUNING | {"write.metadata.compression-codec": "gzip"}])
def test_spark_takes_turns_with_us_in_a_warehouse_folder(spark, spark_warehouse, name, properties):
    ours = icemeta.load_catalog(str(spark_warehouse))
    spark.sql(f"CREATE NAMESPACE h.{name}")
    table = ours.create_table(f"{name}.t", SCHEMA, properties=properties)
    for number in (0, 2, 4):
        table.append(rows(number))
        spark.sql(f"INSERT INTO h.{name}.t VALUES ({number + 1})")
    table.append(rows(6))
    assert [row.tableName for row in spark.sql(f"SHOW TABLES IN h.{name}").collect()] == ["t"]
    assert sorted(row.id for row in spark.table(f"h.{name}.t").collect()) == ids(table) == list(range(7))
