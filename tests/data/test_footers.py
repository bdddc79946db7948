import math
import struct
from datetime import date, datetime
from decimal import Decimal

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from icemeta.data.footers import data_files_from_parquet, schema_of_parquet
from icemeta.errors import FormatError, InvalidArgument
from icemeta.spec import Schema, StructType
from icemeta.spec.arrow import schema_to_arrow
from tests.support.parquet import STORAGE, field, metadata_of, parquet_file, schema_of


@pytest.fixture
def describe(tmp_path):
    def describe(schema, rows, *partition_by, **options):
        path = parquet_file(tmp_path / "given.parquet", pa.table(rows), **options)
        return data_files_from_parquet(metadata_of(tmp_path, schema, *partition_by), STORAGE, [path])[0]

    return describe


def test_statistics_span_row_groups_and_take_the_tables_types(describe):
    schema = schema_of(n="long", ts="timestamp", d="decimal(20, 2)", s=StructType((field(5, "a.b", "double"),)))
    rows = {
        "s": [{"a.b": 1.5}, None, {"a.b": 2.5}],
        "n": pa.array([5, None, -2], pa.int32()),
        "ts": pa.array([1, 2, -3], pa.timestamp("ms")),
        "d": [Decimal("-0.01"), Decimal("2.56"), Decimal("1.00")],
    }
    file = describe(schema, rows, row_group_size=1)
    assert (file.record_count, len(file.split_offsets), file.nan_value_counts) == (3, 3, {})
    assert file.null_value_counts == {1: 1, 2: 0, 3: 0, 5: 1}
    assert file.lower_bounds == {
        1: struct.pack("<q", -2),
        2: struct.pack("<q", -3000),
        3: b"\xff",
        5: struct.pack("<d", 1.5),
    }
    assert file.upper_bounds == {
        1: struct.pack("<q", 5),
        2: struct.pack("<q", 2000),
        3: b"\1\0",
        5: struct.pack("<d", 2.5),
    }


def test_a_file_without_statistics_claims_none(describe):
    file = describe(schema_of(n="long"), {"n": [1]}, write_statistics=False)
    assert (file.null_value_counts, file.lower_bounds, file.upper_bounds) == ({}, {}, {})


@pytest.mark.parametrize("statistics", [True, False])
@pytest.mark.parametrize(
    ("type_", "values", "transform", "expected"),
    [
        ("timestamp", [datetime(2024, 1, 1), datetime(2024, 1, 1, 23)], "day(a)", 19723),
        ("date", [date(1969, 12, 1), date(1969, 12, 31)], "month(a)", -1),
        ("string", ["x" * 40] * 2, "a", "x" * 40),
        ("string", pa.nulls(2, pa.string()), "a", None),
        ("string", pa.nulls(2), "a", None),
        ("long", [34, 34], "bucket(16, a)", 3),
        ("long", [1, 2, 3], "bucket(1, a)", 0),
        ("double", [0.0], "a", 0.0),
    ],
)
def test_the_partition_comes_from_the_file(describe, statistics, type_, values, transform, expected):
    file = describe(schema_of(a=type_), {"a": values}, transform, write_statistics=statistics)
    assert repr(file.partition) == repr((expected,))


@pytest.mark.parametrize(
    ("type_", "values", "transform"),
    [
        ("long", [1, 2], "a"),
        ("long", [1, None], "a"),
        ("double", [1.0, math.nan], "a"),
        ("long", [1, 3, 2], "bucket(2, a)"),
        ("long", list(range(1, 11)), "bucket(2, a)"),
        ("string", ["x" * 30 + "a", "x" * 30 + "b"], "a"),
    ],
)
def test_a_file_that_spans_partitions_is_refused_by_name(describe, type_, values, transform):
    with pytest.raises(InvalidArgument, match=r"given.parquet spans partitions"):
        describe(schema_of(a=type_), {"a": values}, transform)


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        ({"id": [1], "other": [1]}, "no column 'other'"),
        ({"id": ["1"]}, "'id' is string"),
        ({"id": [1], "n": [1]}, "'n' is int64"),
        ({"n": pa.array([1], pa.int32())}, "'id' is required, but is missing"),
        ({"id": [1, None]}, "'id' is required, but holds nulls"),
        ({"id": pa.array([1], pa.uint64())}, "'id' is uint64"),
        ({"id": [1], "ts": pa.array([1000], pa.timestamp("ns"))}, r"'ts' is timestamp\[ns\]"),
        ({"id": [1], "ts": pa.array([1], pa.timestamp("us", "UTC"))}, "'ts' is timestamp"),
        (pa.table([[1]], schema=schema_to_arrow(Schema((field(2, "id", "long"),)))), "gave to another column"),
        (pa.table([[1]], schema=schema_to_arrow(Schema((field(1, "price", "long"),)))), "gave to another column"),
        (pa.table([[1]], schema=schema_to_arrow(Schema((field(9, "id", "long"),)))), "another table's field id"),
        (
            pa.table([[1]], schema=schema_to_arrow(schema_of(id="long"))).append_column("n", pa.array([1], pa.int32())),
            "'n' has none, and other engines would not find it",
        ),
    ],
)
def test_a_file_that_does_not_fit_is_refused_by_name(describe, rows, message):
    schema = Schema((field(1, "id", "long", required=True), field(2, "n", "int"), field(3, "ts", "timestamp")))
    with pytest.raises((InvalidArgument, FormatError), match=rf"given.parquet does not fit.*{message}"):
        describe(schema, rows)


def test_a_missing_partition_column_is_not_taken_for_null(describe):
    with pytest.raises(InvalidArgument, match="no column 'b', by which"):
        describe(schema_of(a="long", b="long"), {"a": [1]}, "b")


def test_int96_timestamps_are_instants_without_bounds(describe, tmp_path):
    rows = {"ts": [datetime(2024, 1, 1)]}
    assert describe(schema_of(ts="timestamptz"), rows, use_deprecated_int96_timestamps=True).lower_bounds == {}
    assert str(schema_of_parquet(STORAGE, str(tmp_path / "given.parquet")).fields[0].type) == "timestamptz"


def test_a_new_table_takes_nested_instants_and_uuids_from_the_parquet_types(tmp_path):
    rows = pa.table({"s": [{"ts": [datetime(2024, 1, 1)]}], "u": pa.array([bytes(16)], pa.uuid())})
    path = parquet_file(tmp_path / "a.parquet", rows, use_deprecated_int96_timestamps=True, store_schema=False)
    nested, uuid = schema_of_parquet(STORAGE, path).fields
    assert (str(nested.type.fields[0].type.element), str(uuid.type)) == ("timestamptz", "uuid")


def test_the_summary_file_of_a_dataset_is_not_taken_for_its_rows(tmp_path):
    rows = pa.table({"a": [1]})
    footer = pq.read_metadata(parquet_file(tmp_path / "part-0.parquet", rows))
    footer.set_file_path("part-0.parquet")
    pq.write_metadata(rows.schema, tmp_path / "_metadata", [footer])
    with pytest.raises(InvalidArgument, match="_metadata is a summary"):
        data_files_from_parquet(metadata_of(tmp_path, schema_of(a="long")), STORAGE, [str(tmp_path / "_metadata")])


def test_a_name_as_java_escapes_it_is_the_tables_own(describe):
    rows = pa.table([[1]], schema=schema_to_arrow(Schema((field(1, "a_x2Eb", "long"),))))
    assert describe(Schema((field(1, "a.b", "long"),)), rows).value_counts == {1: 1}


@pytest.mark.parametrize("content", [b"", b"id,name\n1,a\n", b"PAR1" + b"\0" * 20 + b"PAR1"])
def test_what_is_not_parquet_is_named(tmp_path, content):
    (tmp_path / "bad").write_bytes(content)
    with pytest.raises(FormatError, match="bad is not a readable Parquet file"):
        data_files_from_parquet(metadata_of(tmp_path, schema_of(a="long")), STORAGE, [str(tmp_path / "bad")])
