"""Spark sees the same rows, row ids and history before and after each maintenance job."""

import os
from datetime import timedelta

import pytest

import icemeta
from icemeta.storage import local_path
from tests.support.maintenance import contents, files_under, ids_by_snapshot, put, rows
from tests.support.tables import SCHEMA

pytestmark = pytest.mark.peers

NOW = timedelta(0)


def spark_table(spark, name, version):
    """Six snapshots with two kinds of row-level change, a tag, and files that only old snapshots need."""
    modes = ", ".join(f"'write.{kind}.mode'='merge-on-read'" for kind in ("delete", "update"))
    for statement in (
        f"CREATE TABLE {name} (id bigint, region string) USING iceberg PARTITIONED BY (region) "
        f"TBLPROPERTIES ('format-version'='{version}', {modes})",
        f"INSERT INTO {name} VALUES (0, 'gone')",
        f"DELETE FROM {name} WHERE region = 'gone'",
        f"INSERT INTO {name} SELECT id, concat('r', id % 2) FROM range(1, 7, 1, 1)",
        f"INSERT INTO {name} SELECT id, concat('r', id % 2) FROM range(7, 13, 1, 1)",
        f"DELETE FROM {name} WHERE id = 3",
        f"UPDATE {name} SET id = 50 WHERE id = 5",
    ):
        spark.sql(statement)


@pytest.mark.parametrize("version", [2, 3])
def test_spark_reads_the_same_after_every_job(spark, spark_warehouse, spark_rows, duckdb_rows, tmp_path, version):
    name, folder = f"h.db.upkeep_v{version}", spark_warehouse / "db" / f"upkeep_v{version}"
    spark_table(spark, name, version)
    table = icemeta.open_table(folder)
    tagged = table.snapshots()[2]
    table.create_tag("first", tagged.snapshot_id)
    columns = ["id", "region", *(["_row_id", "_last_updated_sequence_number"] if version == 3 else [])]

    def seen(table):
        views = [{}, {"tag": "first"}, {"snapshot-id": str(tagged.snapshot_id)}]
        location = table.refresh().metadata_location
        return [sorted(tuple(row.values()) for row in spark_rows(location, *columns, **view)) for view in views]

    expected = seen(table)
    assert [row[0] for row in expected[0]] == [1, 2, 4, 6, 7, 8, 9, 10, 11, 12, 50]
    assert [row[0] for row in expected[1]] == [1, 2, 3, 4, 5, 6]

    assert table.rewrite_manifests(delete_manifests=True).committed
    assert seen(table) == expected

    copy = icemeta.open_table(table.copy(tmp_path / "copy").location)
    assert seen(copy) == expected
    as_of = {"as-of-timestamp": str(tagged.timestamp_ms)}
    assert sorted(row["id"] for row in spark_rows(copy.location(), **as_of)) == [1, 2, 3, 4, 5, 6]

    table.rewrite_manifests(target_size=1000, cluster=True)
    assert seen(table) == expected

    result = table.expire_snapshots(NOW)
    assert len(table.snapshots()) == 2 and len(result.data_files) == 1
    assert seen(table) == expected

    orphan = put(folder / "data" / "region=r1" / "lost.parquet")
    os.utime(orphan, (1e9, 1e9))
    assert table.remove_orphans(NOW).deleted_files == (orphan,)
    assert seen(table) == expected
    assert sorted(row["id"] for row in duckdb_rows(table.metadata_location)) == [row[0] for row in expected[0]]

    spark.sql(f"REFRESH TABLE {name}")
    spark.sql(f"INSERT INTO {name} VALUES (99, 'r1')")
    assert seen(table)[0][:-1] == expected[0]


def test_expiry_deletes_the_files_that_sparks_does(spark, spark_warehouse):
    folder = spark_warehouse / "db" / "twin"
    spark_table(spark, "h.db.twin", 2)
    ours = icemeta.open_table(folder).expire_snapshots(NOW, retain_last=2, dry_run=True)
    before = files_under(folder)
    spark.sql("CALL h.system.expire_snapshots('db.twin', TIMESTAMP '2999-01-01 00:00:00', 2)")
    theirs = {path for path in before - files_under(folder) if not path.endswith(".crc")}
    assert {local_path(path) for path in ours.deleted_files} == theirs


def test_spark_refuses_to_delete_the_originals_files_through_a_copy(spark, spark_warehouse):
    folder = spark_warehouse / "db" / "original"
    spark_table(spark, "h.db.original", 2)
    before = contents(folder)
    icemeta.open_table(folder).copy(spark_warehouse / "db" / "duplicate")
    with pytest.raises(Exception, match="GC is disabled"):
        spark.sql("CALL h.system.expire_snapshots('db.duplicate', TIMESTAMP '2999-01-01 00:00:00')")
    assert contents(folder) == before


def test_jobs_run_on_an_object_store(minio, tmp_path):

    location = f"{minio.new_bucket()}/t"
    table = icemeta.create_table(location, SCHEMA, **minio.properties)
    table.append(rows(1))
    table.overwrite(rows(2))
    local = icemeta.open_table(table.copy(tmp_path / "copy").location, **minio.properties)
    assert sorted(ids_by_snapshot(local).values()) == [[1], [2]]
    orphan, beside = f"{location}/data/lost.parquet", f"{location}2/data/other.parquet"
    for path in (orphan, beside):
        table.storage.write(path, b"x")
    assert len(table.expire_snapshots(NOW).data_files) == 1
    assert table.remove_orphans(NOW).deleted_files == (orphan,)
    assert table.storage.exists(beside) and not table.storage.exists(orphan)
    assert list(ids_by_snapshot(table).values()) == [[2]]
