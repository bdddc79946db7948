"""PyIceberg and Spark create, write, evolve and read through our server, in turns with our client."""

from pathlib import Path

import pyarrow as pa
import pytest

import icemeta
from tests.support.rest import rest_client, rest_server

pytestmark = pytest.mark.peers

TOKEN = "not-a-secret"


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with rest_server(tmp_path_factory.mktemp("rest"), token=TOKEN) as running:
        yield running


@pytest.fixture(scope="module")
def ours(server):
    with rest_client(server.uri, {"token": TOKEN}) as backend:
        yield icemeta.Catalog(backend)


def as_tuples(rows):
    return sorted(tuple(row.values()) for row in rows.to_pylist())


@pytest.fixture(scope="module")
def theirs(server, pyiceberg):
    from pyiceberg.catalog.rest import RestCatalog

    return RestCatalog("ours", uri=server.uri, token=TOKEN, **{"rest-page-size": "1"})


@pytest.mark.parametrize("version", [1, 2])
def test_pyiceberg_creates_writes_evolves_and_reads(theirs, ours, version):
    from pyiceberg.exceptions import NamespaceNotEmptyError, NoSuchTableError, TableAlreadyExistsError
    from pyiceberg.types import StringType

    namespace = (f"py{version}", "a b+c/é")
    name, staged, renamed = ((*namespace, table) for table in ("t", "staged", "re named"))
    first = pa.table({"id": [1, 2]})
    theirs.create_namespace(namespace, {"owner": "py"})
    table = theirs.create_table(name, first.schema, properties={"format-version": str(version)})
    with pytest.raises(TableAlreadyExistsError):
        theirs.create_table(name, first.schema)
    table.append(first)
    with table.update_schema() as schema:
        schema.add_column("region", StringType())
    with table.update_spec() as spec:
        spec.add_identity("region")
    table.append(pa.table({"id": [3], "region": ["eu"]}))
    table.delete("id = 1")
    table.manage_snapshots().create_tag(table.current_snapshot().snapshot_id, "tagged").commit()
    ours.load_table(name).append(pa.table({"id": [4], "region": ["us"]}))

    expected = [(2, None), (3, "eu"), (4, "us")]
    assert as_tuples(theirs.load_table(name).scan().to_arrow()) == expected
    assert as_tuples(ours.load_table(name).scan().to_arrow()) == expected
    assert ours.load_table(name).metadata.format_version == version

    with theirs.create_table_transaction(staged, first.schema, properties={"format-version": str(version)}) as creation:
        creation.append(first)
        assert not theirs.table_exists(staged)
    theirs.rename_table(staged, renamed)
    assert as_tuples(ours.load_table(renamed).scan().to_arrow()) == [(1,), (2,)]
    assert theirs.list_tables(namespace) == [renamed, name]
    assert theirs.list_namespaces(namespace[:1]) == [namespace]
    with pytest.raises(NamespaceNotEmptyError):
        theirs.drop_namespace(namespace)
    theirs.purge_table(name)
    with pytest.raises(NoSuchTableError):
        theirs.load_table(name)
    assert not [path for path in Path(table.location()).rglob("*") if path.is_file()]


def test_pyiceberg_reads_a_v3_table_which_it_cannot_write(theirs, ours):
    ours.create_namespace("py3")
    rows = pa.table({"id": [1, 2]})
    ours.create_table("py3.t", rows.schema, properties={"format-version": "3"}).append(rows)
    assert as_tuples(theirs.load_table("py3.t").scan().to_arrow()) == [(1,), (2,)]


@pytest.fixture(scope="module")
def sql(spark, server):
    settings = {"type": "rest", "uri": server.uri, "token": TOKEN, "cache-enabled": "false", "rest-page-size": "1"}
    spark.conf.set("spark.sql.catalog.served", "org.apache.iceberg.spark.SparkCatalog")
    for key, value in settings.items():
        spark.conf.set(f"spark.sql.catalog.served.{key}", value)
    return lambda statement: sorted(map(tuple, spark.sql(statement).collect()))


@pytest.mark.parametrize("version", [1, 2, 3])
def test_spark_creates_writes_evolves_and_reads(sql, ours, version):
    space = f"served.spark{version}.`a b+c`"
    mode = "merge-on-read" if version > 1 else "copy-on-write"
    properties = f"TBLPROPERTIES ('format-version' = '{version}', 'write.delete.mode' = '{mode}')"
    sql(f"CREATE NAMESPACE {space}")
    sql(f"CREATE TABLE {space}.t (id int, region string) USING iceberg PARTITIONED BY (region) {properties}")
    sql(f"INSERT INTO {space}.t SELECT id, 'eu' FROM range(1, 4, 1, 1)")
    sql(f"ALTER TABLE {space}.t ALTER COLUMN id TYPE bigint")
    sql(f"ALTER TABLE {space}.t ADD COLUMN note string")
    sql(f"ALTER TABLE {space}.t ADD PARTITION FIELD bucket(4, id)")
    sql(f"ALTER TABLE {space}.t WRITE ORDERED BY id")
    sql(f"ALTER TABLE {space}.t CREATE TAG early")
    sql(f"DELETE FROM {space}.t WHERE id = 2")
    table = ours.load_table((f"spark{version}", "a b+c", "t"))
    table.append(pa.table({"id": [4], "region": ["us"], "note": ["ours"]}))
    sql(f"INSERT INTO {space}.t VALUES (5, 'us', 'theirs')")

    expected = [(1, "eu", None), (3, "eu", None), (4, "us", "ours"), (5, "us", "theirs")]
    assert sql(f"SELECT * FROM {space}.t") == expected
    assert as_tuples(table.refresh().scan().to_arrow()) == expected
    assert table.metadata.format_version == version
    assert sql(f"SELECT id FROM {space}.t VERSION AS OF 'early'") == [(1,), (2,), (3,)]

    sql(f"CREATE TABLE {space}.copy USING iceberg {properties} AS SELECT id FROM {space}.t")
    sql(f"REPLACE TABLE {space}.copy USING iceberg AS SELECT note FROM {space}.t WHERE id > 3")
    sql(f"ALTER TABLE {space}.copy RENAME TO {space.removeprefix('served.')}.notes")
    notes = ours.load_table((f"spark{version}", "a b+c", "notes"))
    assert (as_tuples(notes.scan().to_arrow()), notes.metadata.format_version) == ([("ours",), ("theirs",)], version)
    sql(f"DROP TABLE {space}.t")
    assert [row[1] for row in sql(f"SHOW TABLES IN {space}")] == ["notes"]
