"""Spark writes a table through changes of spec and row-level deletes. We plan and read it as Java does."""

import pytest

import icemeta

pytestmark = pytest.mark.peers

ROWS = """
    SELECT id, CAST(id * 40000 - 2000000 AS TIMESTAMP) AS ts, IF(id % 7 = 0, NULL, CONCAT('name-', id % 23)) AS name,
           CAST(id / 4 - 9 AS DECIMAL(9, 2)) AS price, DATE_ADD(DATE '1969-11-20', CAST(id AS INT)) AS day
    FROM range({0}, {0} + 40, 1, 1)
"""
FILTERS = [
    "id = 17",
    "id IN (3, 55, 119) OR name IS NULL",
    "id NOT BETWEEN 10 AND 100",
    "ts >= TIMESTAMP '1970-01-01 00:00:00Z' AND NOT name = 'name-3'",
    "ts < TIMESTAMP '1969-12-20 00:00:00Z'",
    "name LIKE 'name-2%'",
    "name NOT LIKE 'name-1%' AND price < 0.125",
    "price BETWEEN -1.25 AND 12.5",
    "day = DATE '1969-12-31' OR day > DATE '1970-03-01'",
    "name NOT IN ('name-1', 'name-2')",
]


@pytest.fixture(scope="module", params=[1, 2, 3])
def written(request, spark, spark_warehouse):
    name = f"h.db.planning_v{request.param}"
    mode = "copy-on-write" if request.param == 1 else "merge-on-read"
    properties = f"'format-version' = '{request.param}', 'write.delete.mode' = '{mode}'"
    layout = "PARTITIONED BY (months(ts), bucket(3, id))"
    spark.sql(f"CREATE TABLE {name} USING iceberg {layout} TBLPROPERTIES ({properties}) AS {ROWS.format(0)}")
    spark.sql(f"ALTER TABLE {name} DROP PARTITION FIELD bucket(3, id)")
    spark.sql(f"ALTER TABLE {name} ADD PARTITION FIELD truncate(6, name)")
    spark.sql(f"INSERT INTO {name} {ROWS.format(40)}")
    spark.sql(f"DELETE FROM {name} WHERE id % 5 = 0")
    spark.sql(f"INSERT INTO {name} {ROWS.format(80)}")
    return name, icemeta.open_table(spark_warehouse / "db" / name.rpartition(".")[2])


@pytest.mark.parametrize("where", FILTERS)
def test_a_filter_gives_the_rows_that_spark_gives(spark, written, where):
    name, table = written
    expected = sorted(row.id for row in spark.sql(f"SELECT id FROM {name} WHERE {where}").collect())
    assert sorted(table.scan(where=where).to_arrow()["id"].to_pylist()) == expected != []


@pytest.mark.parametrize("least", [0, 50, 100])
def test_java_plans_the_same_files_with_the_same_deletes(spark, written, least):
    name, table = written
    iceberg = spark._jvm.org.apache.iceberg
    theirs = iceberg.spark.Spark3Util.loadIcebergTable(spark._jsparkSession, name).newScan()
    tasks = theirs.filter(iceberg.expressions.Expressions.greaterThanOrEqual("id", least)).planFiles().iterator()
    expected = {task.file().location(): sorted(delete.location() for delete in task.deletes()) for task in tasks}
    ours = table.scan(where=f"id >= {least}").plan_files()
    assert {task.file.file_path: sorted(delete.file_path for delete in task.deletes) for task in ours} == expected != {}


@pytest.mark.parametrize(
    ("which", "columns"),
    [
        ("snapshots", "snapshot_id parent_id operation manifest_list"),
        ("history", "snapshot_id parent_id is_current_ancestor"),
        ("refs", "name type snapshot_id"),
        ("manifests", "path content length added_snapshot_id added_data_files_count added_delete_files_count"),
        ("entries", "status snapshot_id sequence_number file_sequence_number data_file.file_path"),
        ("files", "file_path content spec_id partition.ts_month partition.name_trunc_6 record_count"),
        ("data_files", "file_path readable_metrics.price.lower_bound readable_metrics.day.upper_bound"),
        ("partitions", "spec_id partition.ts_month record_count file_count position_delete_record_count"),
    ],
)
def test_metadata_tables_agree_with_javas(spark, written, which, columns):
    name, table = written
    expected = spark.sql(f"SELECT {', '.join(columns.split())} FROM {name}.{which}").collect()
    ours = getattr(table.inspect, which)().flatten().flatten().select(columns.split()).to_pylist()
    assert sorted(repr([*row.values()]) for row in ours) == sorted(repr([*row]) for row in expected)
