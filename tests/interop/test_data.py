"""Other engines read the rows that we write, and we read theirs."""

import json
import math
from datetime import UTC, date, datetime, time
from decimal import Decimal
from uuid import UUID

import numpy as np
import pyarrow as pa
import pytest

import icemeta
from icemeta.data.deletes import write_equality_deletes, write_position_deletes
from icemeta.ingest.history import ingest_history
from icemeta.spec import ListType, LongType, MapType, StringType, StructType
from tests.support.history import POLICY, SCHEMA, versions
from tests.support.parquet import field, parquet_file, schema_of

pytestmark = pytest.mark.peers

COLUMNS = {
    "id": ("long", [1, 2]),
    "flag": ("boolean", [True, None]),
    "small": ("int", pa.array([-5, None], pa.int32())),
    "single": ("float", pa.array([1.5, None], pa.float32())),
    "d9": ("decimal(9, 2)", [Decimal("-1.28"), None]),
    "d18": ("decimal(18, 2)", [Decimal("1234567890123456.78"), None]),
    "d38": ("decimal(38, 2)", [Decimal("-" + "9" * 30 + ".01"), None]),
    "day": ("date", [date(1969, 12, 31), None]),
    "ts": ("timestamp", [datetime(2024, 3, 9, 17, 30, 0, 1), None]),
    "the name": ("string", ["a/b é" * 9, None]),
    "raw": ("binary", [b"\xff" * 20, None]),
    "fixed": ("fixed[2]", pa.array([b"ab", None], pa.binary(2))),
    "point": (StructType((field(50, "x", "long", required=True),)), [{"x": 1}, None]),
    "tags": (ListType(51, LongType(), False), [[1, None], None]),
}


def by_id(rows):
    return sorted(rows, key=lambda row: row["id"])


def table_of(folder, columns, version, partition_by=()):
    schema = schema_of(**{name: type_ for name, (type_, _) in columns.items()})
    table = icemeta.create_table(folder, schema, partition_by, properties={"format-version": str(version)})
    rows = pa.table({name: values for name, (_, values) in columns.items()})
    table.append(rows)
    return table, rows.to_pylist()


@pytest.mark.parametrize("version", [1, 2, 3])
def test_duckdb_and_pyiceberg_read_every_type(tmp_path, duckdb_rows, pyiceberg, version):
    more = {
        "uuid": ("uuid", pa.array([UUID(int=2**127 + 1).bytes, None], pa.uuid())),
        "at": ("time", [time(17, 30), None]),
        "instant": ("timestamptz", [datetime(2024, 1, 1, tzinfo=UTC), None]),
        "map": (
            MapType(52, StringType(), 53, LongType(), False),
            pa.array([[("a", 1)], None], pa.map_(pa.string(), pa.int64())),
        ),
    }
    table, rows = table_of(tmp_path, COLUMNS | more, version, ["day(ts)", "bucket(4, d9)"])
    theirs = pyiceberg.table.StaticTable.from_metadata(table.metadata_location)
    assert by_id(theirs.scan().to_arrow().to_pylist()) == rows
    assert theirs.scan("d38 < -1.00").to_arrow()["id"].to_pylist() == [1]
    for row in rows:
        row["uuid"] = row["uuid"] and str(row["uuid"])
    assert by_id(duckdb_rows(table.metadata_location)) == rows


@pytest.mark.parametrize("version", [1, 2, 3])
def test_spark_reads_and_prunes_what_we_write(tmp_path, spark, spark_rows, version):
    columns = COLUMNS | {"x": ("double", [math.inf, 0.0])}
    _, rows = table_of(tmp_path, columns, version, ["month(day)", "bucket(4, id)", "truncate(2, raw)"])
    assert by_id(spark_rows(tmp_path)) == rows
    frame = spark.read.format("iceberg").load(str(tmp_path))
    matching = (
        "id = 1 and d9 = -1.28 and d38 < 0 and day = '1969-12-31' and `the name` = repeat('a/b é', 9) and point.x = 1"
    )
    assert frame.where(matching).count() == 1


@pytest.mark.parametrize("version", [2, 3])
def test_spark_and_duckdb_apply_our_deletes(tmp_path, spark_rows, duckdb_rows, version):
    # No null partition here: DuckDB fails on an internal assertion when it matches equality deletes to one.
    columns = {
        "id": ("long", list(range(8))),
        "part": ("string", ["a", "b"] * 4),
        "key": ("string", [*"uvwxyz", None, "t"]),
    }
    table, _ = table_of(tmp_path, columns, version, ["part"])
    for position in (0, 1):
        deletes = [(task, [position]) for task in table.scan().plan_files()]
        written = write_position_deletes(table.metadata, table.storage, deletes)
        table.row_delta(deletes=written)
    keys = pa.table({"part": ["a", "b"], "key": [None, "z"]})
    table.row_delta(deletes=write_equality_deletes(table.metadata, table.storage, keys, ["key"]))
    for rows in (spark_rows(tmp_path), duckdb_rows(table.metadata_location), table.scan().to_arrow().to_pylist()):
        assert [row["id"] for row in by_id(rows)] == [4, 7]


def test_others_read_added_files_through_the_name_mapping(tmp_path, spark_rows, duckdb_rows):
    rows = pa.table({"tags": [[1], []], "id": pa.array([1, 2], pa.int32()), "day": [date(2024, 1, 1)] * 2})
    schema = schema_of(id="long", day="date", tags=COLUMNS["tags"][0])
    table = icemeta.create_table(tmp_path / "t", schema, ["year(day)"])
    table.add_files([parquet_file(tmp_path / "plain.parquet", rows)])
    assert by_id(spark_rows(tmp_path / "t")) == by_id(duckdb_rows(table.metadata_location)) == rows.to_pylist()


@pytest.mark.parametrize("version", [2, 3])
def test_we_read_sparks_evolved_updated_table_as_spark_does(spark, spark_warehouse, spark_rows, version):
    name, folder = f"h.db.data_rows_{version}", spark_warehouse / "db" / f"data_rows_{version}"
    for statement in (
        f"CREATE TABLE {name} (id int, s struct<a: float, b: string>, l array<struct<x: int>>, gone string) "
        f"USING iceberg TBLPROPERTIES ('format-version'='{version}', 'write.delete.mode'='merge-on-read')",
        f"INSERT INTO {name} SELECT id, struct(id, 'b'), array(struct(id), null), 'x' FROM range(0, 6, 1, 1)",
        f"UPDATE {name} SET gone = 'y' WHERE id = 2",
        f"DELETE FROM {name} WHERE id IN (1, 4)",
        f"ALTER TABLE {name} ALTER COLUMN s.a TYPE double",
        f"ALTER TABLE {name} RENAME COLUMN l.element.x TO y",
        f"ALTER TABLE {name} DROP COLUMN gone",
        f"ALTER TABLE {name} ADD COLUMN gone string",
    ):
        spark.sql(statement)
    columns = ["*", "_file", "_pos", *(["_row_id", "_last_updated_sequence_number"] if version == 3 else [])]
    ours = icemeta.open_table(folder).scan(columns=columns).to_arrow().to_pylist()
    assert len(ours) == 4
    assert by_id(ours) == by_id(spark_rows(folder, *columns))


def test_others_read_an_ingested_history(tmp_path, spark_rows, duckdb_rows):
    table = icemeta.create_table(tmp_path, SCHEMA, ["bucket(2, id)"])
    ingest_history(table, versions(("a", 1, "x", 1)), POLICY)
    ingest_history(
        table, versions(("a", 1, "x", 2), ("b", 1, "y", 2)).append_column("n", [[5, 6]]), POLICY, add_columns=True
    )
    for rows in (spark_rows(tmp_path), duckdb_rows(table.metadata_location)):
        assert [tuple(row.values()) for row in by_id(rows)] == [("a", 1, "x", 1, None), ("b", 1, "y", 2, 6)]


def test_the_corpus_reads_as_duckdb_reads_it(corpus, duckdb):
    def as_text(rows):
        duckdb.register("given", rows)
        return sorted(duckdb.execute("SELECT COLUMNS(*)::VARCHAR FROM given").fetchall(), key=repr)

    compared = 0
    for location, files in json.loads((corpus / "expected.json").read_text()).items():
        # DuckDB refuses the legacy forms, and some tables name files that are not part of the corpus.
        if "legacy" in location or "://" in json.dumps(files):
            continue
        ours = icemeta.open_table(location).scan().to_arrow()
        theirs = duckdb.execute("FROM iceberg_scan(?)", [location]).to_arrow_table()
        assert as_text(ours) == as_text(theirs), location
        compared += ours.num_rows
    assert compared > 100


def test_files_on_s3_are_written_described_and_read_in_ranges(minio):
    noise = np.random.default_rng(0).integers(0, 1 << 62, 300_000)
    rows, bucket = pa.table({"id": np.arange(300_000), "noise": noise}), minio.new_bucket()
    settings = {"write.parquet.row-group-limit": "100000"}
    table = icemeta.create_table(f"{bucket}/t", rows.schema, properties=settings, **minio.properties)
    table.append(rows)
    (task,) = table.scan().plan_files()
    other = icemeta.create_table(f"{bucket}/u", rows.schema, **minio.properties)
    other.add_files([task.file.file_path])
    assert task.file.file_size_in_bytes == table.storage.size(task.file.file_path) > 2_000_000
    assert np.array_equal(other.scan("id >= 150000").to_arrow()["noise"], noise[150_000:])
