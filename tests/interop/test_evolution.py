"""A table that we evolve equals its twin that Spark evolves, in layout and in rows, whichever of the two reads it."""

from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

import icemeta
from icemeta.spec import ListType, LongType

pytestmark = pytest.mark.peers

VERSIONS = pytest.mark.parametrize("version", [1, 2, 3])


def plain(value):
    """One form for what Spark and Arrow give for the same value."""
    if isinstance(value, dict):
        return {key: plain(child) for key, child in value.items()}
    if isinstance(value, list):
        return [plain(child) for child in value]
    if isinstance(value, datetime) and value.tzinfo:
        return value.astimezone().replace(tzinfo=None)  # PySpark gives instants in the machine's zone
    return bytes(value) if isinstance(value, bytearray) else value


def by_id(rows):
    return sorted(map(plain, rows), key=lambda row: row["id"])


def our_rows(folder, **options):
    return by_id(icemeta.open_table(folder).scan(**options).to_arrow().to_pylist(maps_as_pydicts="strict"))


class Twins:
    def __init__(self, spark, warehouse, name, definition, version):
        self.spark = spark
        self.theirs, self.ours = (f"h.evolution.{name}_v{version}_{side}" for side in ("theirs", "ours"))
        self.folders = [warehouse.joinpath(*each.split(".")[1:]) for each in (self.theirs, self.ours)]
        for each in (self.theirs, self.ours):
            spark.sql(f"CREATE TABLE {each} {definition} TBLPROPERTIES ('format-version'='{version}')")
        self.table = icemeta.open_table(self.folders[1])

    def insert(self, values):
        """Spark writes the values to its twin, and we write what it then reads back to ours."""
        known = self.table.scan().to_arrow()["id"].to_pylist()
        self.spark.sql(f"INSERT INTO {self.theirs} {values}")
        new = icemeta.open_table(self.folders[0]).scan(~icemeta.col("id").isin(known)).to_arrow()
        assert new.num_rows
        self.table.append(new)

    def alter(self, clause, builder):
        self.spark.sql(f"ALTER TABLE {self.theirs} {clause}")
        builder.commit()
        assert self.layout(self.table) == self.layout(icemeta.open_table(self.folders[0])), clause

    @staticmethod
    def layout(table):
        metadata = table.metadata
        parts = [part.to_json() for part in (table.schema(), table.spec(), table.sort_order())]
        return parts, metadata.last_column_id, metadata.last_partition_id

    def rows(self):
        expected = by_id(row.asDict(recursive=True) for row in self.spark.table(self.theirs).collect())
        assert by_id(row.asDict(recursive=True) for row in self.spark.table(self.ours).collect()) == expected
        for folder in self.folders:
            assert our_rows(folder) == expected
            assert icemeta.open_table(folder).check(all_snapshots=True, data_files=True).findings == ()
        return expected

    def partitions(self):
        query = "SELECT spec_id, partition, record_count FROM {}.partitions"
        theirs, ours = (sorted(map(repr, self.spark.sql(query.format(t)).collect())) for t in (self.theirs, self.ours))
        assert ours == theirs
        return ours


@VERSIONS
def test_schemas_evolve_as_in_spark(spark, spark_warehouse, spark_rows, duckdb_rows, version):
    twins = Twins(
        spark,
        spark_warehouse,
        "schemas",
        "(id int NOT NULL, must string NOT NULL, price decimal(5, 2), ratio float, gone string, "
        "s struct<a: int, b: string>, l array<struct<x: int, y: string>>, m map<string, struct<v: float>>) "
        "USING iceberg PARTITIONED BY (truncate(10, id), price)",
        version,
    )
    twins.insert("VALUES (1, 'm', -1.25, 0.5, 'g', struct(2, 'b'), array(struct(3, 'y')), map('k', struct(1.5)))")
    first, before = twins.table.current_snapshot().snapshot_id, twins.rows()
    for clause, change in {
        "ALTER COLUMN id TYPE bigint": lambda u: u.update_column("id", "long"),
        "ALTER COLUMN price TYPE decimal(20, 2)": lambda u: u.update_column("price", "decimal(20,2)"),
        "ALTER COLUMN ratio TYPE double": lambda u: u.update_column("ratio", "double"),
        "ALTER COLUMN l.element.x TYPE bigint": lambda u: u.update_column("l.element.x", "long"),
        "ALTER COLUMN m.value.v TYPE double": lambda u: u.update_column("m.value.v", "double"),
        "ALTER COLUMN must DROP NOT NULL": lambda u: u.make_column_optional("must"),
        "ALTER COLUMN s.a COMMENT 'why'": lambda u: u.update_column("s.a", doc="why"),
        "DROP COLUMN gone": lambda u: u.delete_column("gone"),
        "ADD COLUMN gone int": lambda u: u.add_column("gone", "int"),
        "RENAME COLUMN s.b TO c": lambda u: u.rename_column("s.b", "c"),
        "RENAME COLUMN s.a TO b": lambda u: u.rename_column("s.a", "b"),
        "ADD COLUMN s.a array<bigint>": lambda u: u.add_column("s.a", ListType(0, LongType(), False)),
        "DROP COLUMN l.element.y": lambda u: u.delete_column("l.element.y"),
        "ADD COLUMN m.value.w string": lambda u: u.add_column("m.value.w", "string"),
        "ALTER COLUMN s.c FIRST": lambda u: u.move_first("s.c"),
        "ALTER COLUMN ratio AFTER id": lambda u: u.move_after("ratio", "id"),
        "ALTER COLUMN gone AFTER must": lambda u: u.move_before("gone", "price"),
        "RENAME COLUMN price TO cost": lambda u: u.rename_column("price", "cost"),
        "SET IDENTIFIER FIELDS id": lambda u: u.set_identifier_fields("id"),
        "ADD COLUMN n struct<p: int, q: struct<r: date>>": lambda u: u.union_by_name(
            pa.schema({"n": pa.struct({"p": pa.int32(), "q": pa.struct({"r": pa.date32()})})})
        ),
    }.items():
        twins.alter(clause, change(twins.table.update_schema()))
    twins.insert(
        "VALUES (5000000000, 0.1, null, 7, 123456789012.25, struct('c', 4, array(5)), array(struct(6000000000)), "
        "map('k', struct(0.1, 'w')), struct(8, struct(date '1969-12-31')))"
    )
    assert twins.table.rewrite_manifests().committed

    old, new = twins.rows()
    assert old == {
        "id": 1,
        "ratio": 0.5,
        "must": "m",
        "gone": None,
        "cost": Decimal("-1.25"),
        "s": {"c": "b", "b": 2, "a": None},
        "l": [{"x": 3}],
        "m": {"k": {"v": 1.5, "w": None}},
        "n": None,
    }
    assert (new["id"], new["cost"], new["n"]["q"]["r"]) == (5 * 10**9, Decimal("123456789012.25"), date(1969, 12, 31))
    assert [row["s"] for row in by_id(duckdb_rows(twins.table.metadata_location))] == [old["s"], new["s"]]
    for where in ("id = 1", "cost = -1.25", "ratio = 0.5", "s.b = 2", "gone IS NULL"):
        assert [row.id for row in spark.table(twins.ours).where(where).select("id").collect()] == [1], where
        assert [our_rows(folder, where=where) for folder in twins.folders] == [[old], [old]], where
    assert by_id(spark_rows(twins.folders[1], **{"snapshot-id": str(first)})) == before
    assert our_rows(twins.folders[1], snapshot_id=first) == before


@VERSIONS
def test_specs_and_sort_orders_evolve_as_in_spark(spark, spark_warehouse, version):
    twins = Twins(spark, spark_warehouse, "specs", "(id bigint, ts timestamp, region string) USING iceberg", version)
    steps = {
        "ADD PARTITION FIELD days(ts)": lambda u: u.add_field("ts", "day"),
        "ADD PARTITION FIELD region": lambda u: u.add_identity("region"),
        "REPLACE PARTITION FIELD ts_day WITH hours(ts)": lambda u: u.remove_field("ts_day").add_field("ts", "hour"),
        "ADD PARTITION FIELD bucket(3, id) AS shard": lambda u: u.add_field("id", "bucket[3]", "shard"),
        "DROP PARTITION FIELD region": lambda u: u.remove_field("region"),
        "ADD PARTITION FIELD truncate(1, region)": lambda u: u.add_field("region", "truncate[1]"),
        "REPLACE PARTITION FIELD shard WITH bucket(3, id) AS lot": lambda u: u.rename_field("shard", "lot"),
        "ADD PARTITION FIELD identity(region)": lambda u: u.add_identity("region"),
    }
    values = "VALUES ({0}, timestamp '1969-12-31 23:30:00', 'eu'), ({0} + 1, timestamp '2024-03-09 17:00:00', null)"
    twins.insert(values.format(0))
    for number, (clause, change) in enumerate(steps.items(), 1):
        twins.alter(clause, change(twins.table.update_spec()))
        twins.insert(values.format(2 * number))
    for clause, change in {
        "ORDERED BY region DESC NULLS FIRST, id": lambda u: u.by("region desc nulls first", "id"),
        "ORDERED BY bucket(4, id) DESC, days(ts)": lambda u: u.desc("id", "bucket[4]").asc("ts", "day"),
        "ORDERED BY region DESC NULLS FIRST, id ASC": lambda u: u.by("region desc nulls first", "id asc"),
    }.items():
        twins.alter(f"WRITE {clause}", change(twins.table.update_sort_order()))

    assert len(twins.rows()) == 18
    assert len(twins.partitions()) >= 15
    for where, first in (("region = 'eu'", 0), ("ts > '2024-03-09T16:59:00Z'", 1), ("region IS NULL", 1)):
        expected = list(range(first, 18, 2))
        assert sorted(row.id for row in spark.table(twins.ours).where(where).collect()) == expected
        assert [[row["id"] for row in our_rows(folder, where=where)] for folder in twins.folders] == [expected] * 2
    for name in (twins.theirs, twins.ours):
        spark.sql(f"DELETE FROM {name} WHERE region = 'eu'")
    twins.table.refresh().append(twins.table.scan("id = 1").to_arrow().set_column(0, "id", [[99]]))
    twins.table.delete("id = 99")
    twins.table.rewrite_manifests(cluster=True)
    assert [row["id"] for row in twins.rows()] == list(range(1, 18, 2))


TIMES = ["year({})", "month({})", "day({})", "hour({})", "bucket(7, {})", "{}"]
NUMBERS = ["truncate(10, {})", "bucket(7, {})", "{}"]
# A type, a value below zero or otherwise awkward, an ordinary one, and every transform that takes the type.
SOURCES = [
    ("boolean", "false", "true", ["{}"]),
    ("int", "-11", "2147483647", NUMBERS),
    ("bigint", "-5000000001", "34", NUMBERS),
    ("float", "-1.5", "2.25", ["{}"]),
    ("double", "-0.1", "1e300", ["{}"]),
    ("decimal(9, 2)", "-1.28", "14.20", NUMBERS),
    ("decimal(38, 10)", "-1234567890123456789012345678.0123456789", "0", NUMBERS),
    ("date", "'1969-12-31'", "'2024-02-29'", [term for term in TIMES if "hour" not in term]),
    ("timestamp", "'1969-12-31 23:59:59.999999'", "'2024-01-01 00:00:00'", TIMES),
    ("timestamp_ntz", "'1968-01-01 00:00:00.000001'", "'2023-12-31 23:00:00'", TIMES),
    ("string", "'a/\U0001f600=b'", "'é'", ["truncate(3, {})", "bucket(7, {})", "{}"]),
    ("binary", "X'FF0001'", "X'00'", ["truncate(2, {})", "bucket(7, {})", "{}"]),
]


@VERSIONS
def test_every_transform_of_every_type_partitions_as_in_spark(spark, spark_warehouse, version):
    fields = [(kind, term, low, high) for kind, low, high, terms in SOURCES for term in terms]
    columns = ", ".join(f"c{n} {kind}" for n, (kind, *_) in enumerate(fields))
    terms = ", ".join(term.format(f"c{n}") for n, (_, term, *_) in enumerate(fields))
    twins = Twins(spark, spark_warehouse, "all", f"(id int, {columns}) USING iceberg PARTITIONED BY ({terms})", version)
    lows, highs, nulls = zip(
        *[(f"CAST({a} AS {k})", f"CAST({b} AS {k})", "null") for k, _, a, b in fields], strict=True
    )
    for number, row in enumerate((lows, highs, nulls)):
        twins.insert(f"VALUES ({number}, {', '.join(row)})")
    assert twins.table.rewrite_manifests().committed

    rows = twins.rows()
    assert len(rows) == len(twins.partitions()) == 3
    for number, row in enumerate((lows, highs)):
        where = " AND ".join(f"c{n} = {value}" for n, value in enumerate(row))
        assert [found.id for found in spark.table(twins.ours).where(where).select("id").collect()] == [number]
    theirs = icemeta.open_table(twins.folders[0])
    for row in theirs.scan("id < 2").to_arrow().to_pylist():
        for name, value in row.items():
            assert theirs.scan(icemeta.col(name) == value, ["id"]).to_arrow()["id"].to_pylist() == [row["id"]], name
    # Not the last three: Java's bounds of binary values can be overwritten by a later row, so they bound nothing.
    summaries = f"SELECT slice(partition_summaries, 1, {len(fields) - 3}) FROM {{}}.manifests"
    spark.sql(f"CALL h.system.rewrite_manifests('{twins.theirs[2:]}')")
    assert spark.sql(summaries.format(twins.ours)).collect() == spark.sql(summaries.format(twins.theirs)).collect()


def test_old_rows_read_a_new_columns_default(tmp_path, spark_rows, duckdb_rows):
    table = icemeta.create_table(tmp_path, pa.schema({"id": pa.int64()}), properties={"format-version": 3})
    table.append(pa.table({"id": [1]}))
    defaults = {
        "int": -7,
        "string": "é",
        "decimal(9,2)": Decimal("-1.20"),
        "date": date(1969, 12, 31),
        "timestamptz": datetime(2024, 1, 1, tzinfo=UTC),
        "boolean": True,
    }
    expected = {f"c{n}": value for n, value in enumerate(defaults.values())}
    with table.update_schema() as update:
        for name, (kind, value) in zip(expected, defaults.items(), strict=True):
            update.add_column(name, kind, required=True, default_value=value)
    table.update_schema().set_default_value("c0", 8).commit()
    table.append(pa.table({"id": [2]}))

    rows = by_id([{"id": 1, **expected}, {"id": 2, **expected, "c0": 8}])
    assert our_rows(tmp_path) == by_id(duckdb_rows(table.metadata_location)) == rows
    assert by_id(spark_rows(tmp_path, vectorization_enabled="false")) == rows
