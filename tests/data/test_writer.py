import io
import math
import pickle
import re
import struct
from datetime import datetime
from decimal import Decimal

import mmh3
import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest

import icemeta
from icemeta.data.locations import data_location
from icemeta.data.metrics import truncate_upper
from icemeta.data.writer import DataWriter, write_data_files
from icemeta.errors import InvalidArgument, StorageError, Unsupported
from icemeta.spec import ListType, LongType, Schema, StructType
from icemeta.storage import MemoryStorage
from tests.support.parquet import STORAGE, field, metadata_of, read, schema_of


def write(metadata, rows, **options):
    return write_data_files(metadata, STORAGE, pa.table(rows), **options)


def test_a_file_has_field_ids_and_the_statistics_of_its_rows(tmp_path):
    schema = schema_of(
        id="long", score="double", name="string", price="decimal(9, 2)", tags=ListType(6, LongType(), False)
    )
    rows = {
        "id": [3, None, -1],
        "score": [math.nan, 0.0, 2.5],
        "name": ["a" * 20, "é" * 20, None],
        "price": [Decimal("-1.28"), Decimal("1.28"), None],
        "tags": [[1], [], None],
    }
    (file,) = write(metadata_of(tmp_path, schema), rows)
    assert (file.record_count, file.file_size_in_bytes, file.split_offsets) == (3, STORAGE.size(file.file_path), (4,))
    assert file.column_sizes.keys() == {1, 2, 3, 4, 6}
    assert file.value_counts == {1: 3, 2: 3, 3: 3, 4: 3}
    assert file.null_value_counts == {1: 1, 2: 0, 3: 1, 4: 1}
    assert file.nan_value_counts == {2: 1}
    assert file.lower_bounds == {1: struct.pack("<q", -1), 2: struct.pack("<d", -0.0), 3: b"a" * 16, 4: b"\x80"}
    upper_name = ("é" * 15 + "ê").encode()
    assert file.upper_bounds == {1: struct.pack("<q", 3), 2: struct.pack("<d", 2.5), 3: upper_name, 4: b"\x00\x80"}
    stored = pq.ParquetFile(file.file_path)
    assert re.findall(r"field_id=(\d+)", str(stored.schema)) == list("123456")
    assert stored.schema.column(3).physical_type == "INT32"
    assert pickle.loads(pickle.dumps(file)) == file


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        ("ab", "ab"),
        ("abc", "ac"),
        ("a\ud7ffc", "a\ue000"),
        ("a\U0010ffffc", "b"),
        ("\U0010ffff" * 3, None),
        (b"\x01\xff\x07", b"\x02"),
        (b"\xff\xff\xff", None),
    ],
)
def test_a_cut_upper_bound_still_bounds(value, expected):
    assert truncate_upper(value, 2) == expected


@pytest.mark.parametrize("values", [["a", "z" * 5000], ["a" * 5000, "z"]])
def test_a_value_too_long_for_the_footer_leaves_no_wrong_bound(tmp_path, values):
    (file,) = write(metadata_of(tmp_path, schema_of(s="string")), {"s": values})
    assert file.lower_bounds.get(1, b"") <= values[0].encode()
    assert file.upper_bounds.get(1, b"\xff") >= values[1].encode()


def test_metrics_properties_choose_what_is_recorded(tmp_path):
    schema, prefix = schema_of(a="string", b="string", c="string"), "write.metadata.metrics."
    rows = {name: ["x" * 20] for name in "abc"}
    modes = {prefix + "default": "counts", prefix + "column.a": "full", prefix + "column.c": "none"}
    (file,) = write(metadata_of(tmp_path, schema, **modes), rows)
    assert (file.lower_bounds, file.value_counts) == ({1: b"x" * 20}, {1: 1, 2: 1})
    (file,) = write(metadata_of(tmp_path, schema, **{prefix + "max-inferred-column-defaults": "2"}), rows)
    assert file.lower_bounds.keys() == {1, 2}


def test_rows_are_split_by_partition_into_folders_named_as_java_does(tmp_path):
    metadata = metadata_of(tmp_path, schema_of(n="long", ts="timestamp", where="string"), "day(ts)", "where")
    rows = {
        "n": [0, 1, 2],
        "ts": [datetime(2024, 1, 1), None, datetime(2024, 1, 1, 23)],
        "where": ["a/b c", "..", "a/b c"],
    }
    files = {file.partition: file for file in write(metadata, rows)}
    assert files.keys() == {(19723, "a/b c"), (None, "..")}
    assert files[19723, "a/b c"].file_path.startswith(f"{tmp_path}/data/ts_day=2024-01-01/where=a%2Fb+c/")
    assert files[None, ".."].file_path.startswith(f"{tmp_path}/data/ts_day=null/where=../")
    assert pq.ParquetFile(files[19723, "a/b c"].file_path).read()["n"].to_pylist() == [0, 2]


def test_nan_is_one_partition_and_each_zero_its_own(tmp_path):
    files = write(metadata_of(tmp_path, schema_of(x="double"), "x"), {"x": [math.nan, 0.0, -math.nan, -0.0, None]})
    assert {repr(file.partition[0]): file.record_count for file in files} == {"nan": 2, "0.0": 1, "-0.0": 1, "None": 1}


def test_a_partition_value_too_long_for_a_folder_name_is_written(tmp_path):
    (file,) = write(metadata_of(tmp_path, schema_of(s="string"), "s"), {"s": ["é" * 500]})
    assert file.partition == ("é" * 500,)


def test_object_storage_paths_start_with_a_hash():
    def location(**settings):
        properties = {"write.object-storage.enabled": "true", **settings}
        return data_location(metadata_of("s3://b/db/t", schema_of(a="int"), **properties), "", "a")

    assert mmh3.hash("a") & 0xFFFFF == 0b0101_0110_1001_10110010
    assert location() == "s3://b/db/t/data/0101/0110/1001/10110010/a"
    assert location(**{"write.data.path": "s3://c/d"}) == "s3://c/d/0101/0110/1001/10110010/db/t/a"
    assert (
        location(**{"write.object-storage.partitioned-paths": "false"}) == "s3://b/db/t/data/0101/0110/1001/10110010-a"
    )


def test_files_roll_near_the_target_size(tmp_path):
    values = np.random.default_rng(0).integers(0, 1 << 20, 200_000)
    metadata = metadata_of(tmp_path, schema_of(a="long"))
    files = write(metadata, {"a": values}, target_file_size=100_000)
    assert len(files) > 3
    assert all(85_000 < file.file_size_in_bytes < 120_000 for file in files[:-1])
    assert np.array_equal(read(metadata, files)["a"], values)


@pytest.mark.parametrize("max_open", [1, 2, 5])
def test_open_files_and_buffered_rows_stay_within_bounds(max_open):
    class Counting(MemoryStorage):
        handles, most = [], 0

        def open_output(self, location):
            self.handles.append(super().open_output(location))
            self.most = max(self.most, sum(not handle.closed for handle in self.handles))
            return self.handles[-1]

    storage, metadata = Counting(), metadata_of("memory://t", schema_of(n="long"), "bucket(20, n)")
    writer = DataWriter(metadata, storage, max_open_files=max_open, max_buffered_bytes=100_000)
    for start in range(0, 60_000, 1500):
        writer.write(pa.table({"n": np.arange(start, start + 1500)}))
        assert writer.buffered_bytes <= 150_000
    files = writer.close()
    assert 0 < storage.most <= max_open
    assert sorted(read(metadata, files, storage=storage)["n"].to_pylist()) == list(range(60_000))


def test_a_failure_midway_leaves_no_file(tmp_path):
    writer = DataWriter(metadata_of(tmp_path, schema_of(a="long")), STORAGE, max_buffered_bytes=1000)
    writer.write(pa.table({"a": range(1000)}))
    assert list(tmp_path.rglob("*.parquet"))
    with pytest.raises(InvalidArgument, match="'a' is string"):
        writer.write(pa.table({"a": ["x"]}))
    assert not list(tmp_path.rglob("*.parquet"))
    with pytest.raises(InvalidArgument, match="given up"):
        writer.close()


@pytest.mark.parametrize(("name", "stored"), [("zstd", "ZSTD"), ("GZIP", "GZIP"), ("uncompressed", "UNCOMPRESSED")])
def test_the_codec_follows_the_table(tmp_path, name, stored):
    (file,) = write(metadata_of(tmp_path, schema_of(a="long"), **{"write.parquet.compression-codec": name}), {"a": [1]})
    assert pq.read_metadata(file.file_path).row_group(0).column(0).compression == stored


def test_an_unknown_codec_is_named(tmp_path):
    with pytest.raises(InvalidArgument, match="'lzo'"):
        write(metadata_of(tmp_path, schema_of(a="long"), **{"write.parquet.compression-codec": "lzo"}), {"a": [1]})


def test_no_rows_make_no_file(tmp_path):
    assert write(metadata_of(tmp_path, schema_of(a="long")), {"a": pa.array([], pa.int64())}) == []


def test_required_fields_may_lie_under_a_null_struct(tmp_path):
    inner = StructType(
        (field(5, "x", "uuid", required=True), field(6, "l", ListType(7, LongType(), True), required=True))
    )
    schema = schema_of(s=StructType((field(3, "inner", inner, required=True),)), n="long")
    metadata = metadata_of(tmp_path, schema)
    for rows in ({"n": [1]}, {"n": [1], "s": pa.nulls(1, pa.struct([("inner", pa.null())]))}):
        assert read(metadata, write(metadata, rows)).to_pylist() == [{"s": None, "n": 1}]


def test_write_defaults_are_stored_and_unknown_columns_are_not(tmp_path):
    schema = Schema((field(1, "a", "long"), field(2, "b", "string", write_default="x"), field(3, "c", "unknown")))
    (file,) = write(metadata_of(tmp_path, schema, version=3), {"a": [1]})
    assert pq.read_table(file.file_path).to_pylist() == [{"a": 1, "b": "x"}]


def test_a_geometry_value_is_refused_rather_than_stored_without_its_annotation(tmp_path):
    metadata = metadata_of(tmp_path, schema_of(a="long", g="geometry", v="variant"), version=3)
    assert read(metadata, write(metadata, {"a": [1]})).to_pylist() == [{"a": 1, "g": None, "v": None}]
    with pytest.raises(Unsupported, match="'g'"):
        write(metadata, {"g": [b"\1"]})


@pytest.mark.parametrize("failure", [StorageError("the upload failed"), OSError(28, "No space left on device")])
@pytest.mark.parametrize("step", ["write", "close"])
def test_a_store_that_fails_is_never_taken_for_success(step, failure):
    def fail(self, *_):
        io.BytesIO.close(self)
        raise failure

    class Failing(MemoryStorage):
        def open_output(self, location):
            return type("Handle", (io.BytesIO,), {step: fail, "__del__": lambda _: None})()

    with pytest.raises(StorageError):
        write_data_files(metadata_of("memory://t", schema_of(a="long")), Failing(), pa.table({"a": [1]}))


def test_a_struct_write_default_is_made_of_its_fields_defaults(tmp_path):
    point = StructType((field(3, "x", "int", write_default=4),))
    metadata = metadata_of(tmp_path, Schema((field(1, "a", "long"), field(2, "p", point, write_default={}))), version=3)
    assert read(metadata, write(metadata, {"a": [1]})).to_pylist() == [{"a": 1, "p": {"x": 4}}]


def test_a_compaction_can_keep_row_lineage_and_needs_its_columns(tmp_path):
    table = icemeta.create_table(tmp_path, pa.schema({"id": pa.int64()}), properties={"format-version": 3})
    table.append(pa.table({"id": [7, 8]}))
    table.append(pa.table({"id": [9]}))
    with pytest.raises(InvalidArgument, match="_row_id"):
        write_data_files(table.metadata, table.storage, table.scan().to_arrow(), keep_lineage=True)
    columns = ["id", "_row_id", "_last_updated_sequence_number"]
    scan = table.scan(columns=columns)
    table.rewrite_files(
        scan.plan_files(), write_data_files(table.metadata, table.storage, scan.to_arrow(), keep_lineage=True)
    )
    rows = table.scan(columns=columns).to_arrow().to_pylist()
    assert sorted(tuple(row.values()) for row in rows) == [(7, 0, 1), (8, 1, 1), (9, 2, 2)]
