"""After `icemeta rewrite-manifests`, other engines find exactly the files and rows that they found before."""

import io
import json
from collections import Counter
from pathlib import Path

import fastavro
import pytest

from benchmarks.tables import metadata_file
from spec_fixtures.generate import pyiceberg_table, spark_table
from tests.support.cli import icemeta_cli

pytestmark = pytest.mark.peers

CODECS = {"gzip": "deflate", "zstd": "zstandard", "snappy": "snappy", "uncompressed": "null"}


def rewrite(*table, options=()):
    """Returns the metadata file afterwards. The table must have something to merge."""
    before = icemeta_cli("manifests", *table, "--json").rows
    (result,) = icemeta_cli("rewrite-manifests", *table, *options, "--json").rows
    assert result["committed"]
    assert len(icemeta_cli("manifests", *table, "--json").rows) < len(before)
    return icemeta_cli("describe", *table, "--json").rows[0]["metadata_location"]


def codecs_of(*table):
    paths = (row["path"].removeprefix("file:") for row in icemeta_cli("manifests", *table, "--json").rows)
    return {fastavro.reader(io.BytesIO(Path(path).read_bytes())).codec for path in paths}


def duckdb_reads(codec):
    """DuckDB 1.5 knows no zstd in Avro files, whoever wrote them."""
    return codec != "zstd"


def bag(rows):
    return Counter(json.dumps(row, sort_keys=True, default=str) for row in rows)


@pytest.fixture
def read_files(java, pyiceberg):
    """What Java and PyIceberg list from a metadata file."""

    def facts(task):
        file = task.file
        maps = (file.lower_bounds, file.upper_bounds, file.value_counts, file.null_value_counts, file.column_sizes)
        deletes = sorted(each.file_path for each in task.delete_files)
        return file.file_path, file.partition, file.record_count, [dict(each or {}) for each in maps], deletes

    def read(metadata):
        tasks = pyiceberg.table.StaticTable.from_metadata(metadata).scan().plan_files()
        return {"Java": java.list(metadata), "PyIceberg": bag(map(facts, tasks))}

    return read


@pytest.fixture
def read_rows(spark_rows, pyiceberg, duckdb_rows):
    def read(metadata, by_duckdb=True):
        return {
            "Spark": spark_rows(metadata),
            "PyIceberg": pyiceberg.table.StaticTable.from_metadata(metadata).scan().to_arrow().to_pylist(),
            **({"DuckDB": duckdb_rows(metadata)} if by_duckdb else {}),
        }

    return read


def assert_same_rows(before, after, ids):
    for engine, rows in after.items():
        assert sorted(row["id"] for row in rows) == ids, engine
        assert bag(rows) == bag(before[engine]), engine


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize("version", [1, 2, 3])
def test_javas_entries_survive_in_every_version_and_codec(java, read_files, duckdb, tmp_path, version, codec):
    table = tmp_path / "t"
    before = read_files(
        java.generate(table, 8, 25, version=version, properties={"write.manifest.compression-codec": codec})
    )

    after = read_files(rewrite(table))

    assert len(after["Java"]) == 200
    assert after == before
    assert codecs_of(table) == {CODECS[codec]}
    if duckdb_reads(codec):
        query = "SELECT file_path, record_count FROM iceberg_metadata(?) ORDER BY file_path"
        listed = duckdb.execute(query, [metadata_file(table)]).fetchall()
        assert listed == [(file["file_path"], file["record_count"]) for file in before["Java"]]


@pytest.mark.parametrize("version", [1, 2, 3])
def test_java_appends_to_a_rewritten_table_and_we_merge_that_again(java, read_files, tmp_path, version):
    table = tmp_path / "t"
    java.generate(table, 4, 300, version=version)
    rewrite(table)
    before = read_files(java.grow(table, 3, 5))

    after = read_files(rewrite(table))

    assert len(after["Java"]) == 1215
    assert after == before


@pytest.mark.parametrize("version", [2, 3])
def test_clustering_keeps_every_entry(java, read_files, tmp_path, version):
    table = tmp_path / "t"
    before = read_files(java.generate(table, 30, 20, version=version, partitions=7))

    assert read_files(rewrite(table, options=["--cluster", "--target-size", "100KB"])) == before


@pytest.mark.parametrize(("version", "upgrade_to"), [(1, None), (2, None), (3, None), (1, 2)])
def test_sparks_files_and_rows_survive(spark, spark_warehouse, spark_rows, read_files, read_rows, version, upgrade_to):
    name = f"v{version}_{upgrade_to}".lower()
    spark_table(spark, f"h.rewrite.{name}", version, upgrade_to)
    table = spark_warehouse / "rewrite" / name
    lineage = ("id", "_row_id", "_last_updated_sequence_number") if version == 3 else ("id",)
    old = metadata_file(table)

    new = rewrite(table)

    assert read_files(new) == read_files(old)
    ids = sorted({*range(24)} - {5, 14})
    assert_same_rows(read_rows(old), read_rows(new), ids)
    assert bag(spark_rows(new, *lineage)) == bag(spark_rows(old, *lineage))
    spark.sql(f"DELETE FROM h.rewrite.{name} WHERE id = 7")
    assert sorted(row["id"] for row in spark_rows(table)) == [n for n in ids if n != 7]


@pytest.mark.parametrize("codec", CODECS)
@pytest.mark.parametrize(("version", "upgrade_to"), [(1, None), (2, None), (1, 2)])
def test_pyicebergs_files_and_rows_survive(pyiceberg, read_files, read_rows, tmp_path, version, upgrade_to, codec):
    uri = f"sqlite:///{tmp_path}/catalog.db"
    catalog = pyiceberg.catalog.sql.SqlCatalog("default", uri=uri, warehouse=str(tmp_path))
    catalog.create_namespace("db")
    pyiceberg_table(catalog, "db.t", str(tmp_path / "t"), version, "null" if codec == "uncompressed" else codec)
    table = ("db.t", "--catalog", uri)
    assert codecs_of(*table) == {CODECS[codec]}
    old = catalog.load_table("db.t").metadata_location
    files, rows = read_files(old), read_rows(old, duckdb_reads(codec))
    if upgrade_to:
        catalog.load_table("db.t").transaction().upgrade_table_version(upgrade_to).commit_transaction()

    new = rewrite(*table)

    assert catalog.load_table("db.t").metadata_location == new
    assert read_files(new) == files
    assert_same_rows(rows, read_rows(new, duckdb_reads(codec)), [0, 1, 2, 4, 5, 6, 7, 8])
