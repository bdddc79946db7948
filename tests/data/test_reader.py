import math
from dataclasses import replace
from datetime import date, datetime

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

from icemeta.data.columns import select_columns
from icemeta.data.deletes import write_equality_deletes, write_position_deletes
from icemeta.data.keys import KeyIndex
from icemeta.data.parquet import ParquetInput
from icemeta.data.reader import read_table
from icemeta.data.writer import DataWriter, write_data_files
from icemeta.errors import FormatError, InvalidArgument, Unsupported
from icemeta.manifests import DataFile
from icemeta.scan.tasks import FileScanTask
from icemeta.spec import (
    AddSchema,
    ListType,
    MapType,
    NameMapping,
    Schema,
    SetCurrentSchema,
    StringType,
    StructType,
    apply,
)
from tests.support.parquet import STORAGE, field, metadata_of, parquet_file, read, schema_of

SMALL_GROUPS = {"write.parquet.row-group-limit": "3"}
NESTED = schema_of(
    s=StructType((field(4, "a", "int"), field(5, "b", "int"))),
    l=ListType(6, StructType((field(7, "a", "int"), field(8, "b", "int"))), False),
    m=MapType(9, StringType(), 10, StructType((field(11, "a", "int"), field(12, "b", "int"))), False),
)
AB = pa.struct([("a", pa.int32()), ("b", pa.int32())])
NESTED_ROWS = pa.table(
    {
        "s": pa.array([{"a": 1, "b": 2}, None], AB),
        "l": pa.array([[{"a": 3, "b": 4}, None], None], pa.list_(AB)),
        "m": pa.array([[("k", {"a": 5, "b": 6})], None], pa.map_(pa.string(), AB)),
    }
)


def write(metadata, rows):
    return write_data_files(metadata, STORAGE, pa.table(rows))


def foreign_file(path, rows, **described):
    location = parquet_file(path, pa.table(rows))
    return DataFile(file_path=location, record_count=2, file_size_in_bytes=STORAGE.size(location), **described)


def test_columns_are_found_by_id_as_in_the_specs_example(tmp_path):
    metadata = metadata_of(tmp_path, schema_of(a="int", b="string", c="double"))
    files = write(metadata, {"a": pa.array([1], pa.int32()), "b": ["x"], "c": [0.5]})
    projection = Schema((field(3, "measurement", "double"), field(2, "name", "string"), field(4, "a", "int")))
    assert read(metadata, files, schema=projection).to_pylist() == [{"measurement": 0.5, "name": "x", "a": None}]


def test_nested_fields_swap_names_widen_and_take_initial_defaults(tmp_path):
    metadata = metadata_of(tmp_path, NESTED)
    later = schema_of(
        s=StructType((field(5, "a", "long"), field(4, "b", "int"))),
        l=ListType(6, StructType((field(13, "new", "int", initial_default=9, write_default=8),)), False),
        m=MapType(9, StringType(), 10, StructType((field(12, "only", "long"),)), False),
    )
    assert read(metadata, write(metadata, NESTED_ROWS), schema=later).to_pylist() == [
        {"s": {"a": 2, "b": 1}, "l": [{"new": 9}, None], "m": [("k", {"only": 6})]},
        {"s": None, "l": None, "m": None},
    ]


def test_a_struct_default_is_made_of_its_fields_defaults(tmp_path):
    metadata = metadata_of(tmp_path, schema_of(day="date"), version=3)
    point = StructType((field(3, "x", "int", initial_default=0), field(4, "y", "int")))
    later = Schema((field(1, "day", "timestamp"), field(2, "point", point, initial_default={})))
    rows = read(metadata, write(metadata, {"day": [date(2024, 1, 1)]}), schema=later)
    assert rows.to_pylist() == [{"day": datetime(2024, 1, 1), "point": {"x": 0, "y": None}}]


def test_a_name_mapping_reaches_into_lists_and_maps(tmp_path):
    file = foreign_file(tmp_path / "f", NESTED_ROWS)
    with pytest.raises(FormatError, match="no field ids"):
        read(metadata_of(tmp_path, NESTED), [file])
    metadata = metadata_of(
        tmp_path, NESTED, **{"schema.name-mapping.default": NameMapping.from_schema(NESTED).to_text()}
    )
    assert read(metadata, [file]).to_pylist() == NESTED_ROWS.to_pylist()
    narrow = select_columns(NESTED, ["m.value.b", "s.b"])
    assert read(metadata, [file], schema=narrow).to_pylist()[0] == {"m": [("k", {"b": 6})], "s": {"b": 2}}


def test_an_identity_partition_supplies_a_column_that_the_file_lacks(tmp_path):
    mapping = {"schema.name-mapping.default": '[{"field-id": 1, "names": ["n"]}]'}
    metadata = metadata_of(tmp_path, schema_of(n="long", day="date"), "day", **mapping)
    file = foreign_file(tmp_path / "f", {"n": [1, 2]}, partition=(19723,))
    assert read(metadata, [file], where="n = 2 and day = '2024-01-01'").to_pylist() == [
        {"n": 2, "day": date(2024, 1, 1)}
    ]


def test_a_filter_skips_row_groups_and_needs_no_projected_column(tmp_path, monkeypatch):
    metadata = metadata_of(tmp_path, schema_of(n="long", s="string"), **SMALL_GROUPS)
    files = write(metadata, {"n": range(12), "s": list("abcdefghijkl")})
    groups, real = set(), ParquetInput.read
    monkeypatch.setattr(ParquetInput, "read", lambda self, group, *rest: groups.add(group) or real(self, group, *rest))
    rows = read(metadata, files, where="n in (4, 10)", schema=select_columns(metadata.schema(), ["s", "_pos"]))
    assert rows.to_pylist() == [{"s": "e", "_pos": 4}, {"s": "k", "_pos": 10}]
    assert groups == {1, 3}
    assert read(metadata, files, where="n > 4", schema=Schema(())).num_rows == 7


def test_row_lineage_is_inherited_where_the_file_stores_none(tmp_path):
    metadata = metadata_of(tmp_path, schema_of(n="long"), version=3, **SMALL_GROUPS)
    lineage = ["_row_id", "_last_updated_sequence_number"]
    writer = DataWriter(metadata, STORAGE, schema=select_columns(metadata.schema(), ["n", *lineage]))
    writer.write(pa.table({"n": range(4), lineage[0]: [7, None, None, None], lineage[1]: [None, 2, None, None]}))
    (stored,), (plain,) = writer.close(), write(metadata, {"n": [0]})

    def columns(file):
        projection = select_columns(metadata.schema(), [*lineage, "_file"])
        rows = read_table(metadata, STORAGE, [FileScanTask(file, sequence_number=5)], projection)
        assert set(rows["_file"].to_pylist()) == {file.file_path}
        return [rows[name].to_pylist() for name in lineage]

    assert columns(replace(stored, first_row_id=100)) == [[7, 101, 102, 103], [5, 2, 5, 5]]
    assert columns(replace(plain, first_row_id=100)) == [[100], [5]]
    assert columns(plain) == [[None], [None]]


@pytest.mark.parametrize("version", [2, 3])
def test_position_deletes_reach_across_row_groups_and_only_their_file(tmp_path, version):
    metadata = metadata_of(tmp_path, schema_of(n="long"), version=version, **SMALL_GROUPS)
    (first,), (second,) = write(metadata, {"n": range(8)}), write(metadata, {"n": range(8)})
    written = write_position_deletes(metadata, STORAGE, [(first, [7, 3, 3]), (second, pa.array([0])), (first, {4, 5})])
    one, other = written.added
    assert (one.referenced_data_file, one.record_count, one.is_deletion_vector) == (first.file_path, 4, version == 3)
    assert read(metadata, [first], deletes=[one])["n"].to_pylist() == [0, 1, 2, 6]
    assert read(metadata, [second], deletes=[other], where="n < 3")["n"].to_pylist() == [1, 2]
    if version == 2:
        assert pq.read_table(one.file_path)["pos"].to_pylist() == [3, 4, 5, 7]
        assert one.lower_bounds[2147483546] == one.upper_bounds[2147483546] == first.file_path.encode()
        assert read(metadata, [second], deletes=[one]).num_rows == 8


def test_a_vector_takes_in_earlier_position_deletes_and_vectors(tmp_path):
    old, new = (metadata_of(tmp_path, schema_of(n="long"), version=version) for version in (2, 3))
    (file,) = write(old, {"n": range(4)})
    deletes = write_position_deletes(old, STORAGE, [(file, [0])]).added
    for position in (1, 3):
        written = write_position_deletes(new, STORAGE, [(FileScanTask(file, deletes=deletes), [position])])
        assert written.replaced == deletes
        deletes = written.added
    assert read(new, [file], deletes=deletes)["n"].to_pylist() == [2]


@pytest.mark.parametrize("positions", [[-1], [2], [0.5], [None], pa.array([0, None])])
def test_a_position_that_is_no_row_is_refused(tmp_path, positions):
    metadata = metadata_of(tmp_path, schema_of(n="long"))
    (file,) = write(metadata, {"n": [1, 2]})
    with pytest.raises(InvalidArgument, match=file.file_path):
        write_position_deletes(metadata, STORAGE, [(file, positions)])


def test_equality_deletes_match_nulls_and_outlive_their_column(tmp_path):
    schema = schema_of(id="long", category="string", name="string")
    metadata = metadata_of(tmp_path, schema)
    rows = {
        "id": [1, 2, 3, 4],
        "category": ["marsupial", "toy", None, None],
        "name": ["Koala", "Teddy", "Grizzly", "Polar"],
    }
    files = write(metadata, rows)
    keys = pa.table({"id": [4, 1], "category": [None, "toy"]})
    deletes = write_equality_deletes(metadata, STORAGE, keys, ["id", "category"])
    deletes += write_equality_deletes(metadata, STORAGE, pa.table({"id": [3]}), ["id"])
    assert [delete.equality_ids for delete in deletes] == [(1, 2), (1,)]
    dropped = apply(metadata, [], [AddSchema(Schema(schema.fields[2:])), SetCurrentSchema(-1)], now_ms=0)
    assert read(dropped, files, deletes=deletes).to_pylist() == [{"name": "Koala"}, {"name": "Teddy"}]


def test_equality_deletes_match_nan_and_fields_of_null_structs(tmp_path):
    metadata = metadata_of(tmp_path, schema_of(n="long", s=StructType((field(3, "x", "double"),))))
    files = write(metadata, {"n": range(4), "s": [{"x": math.nan}, None, {"x": 0.0}, {"x": -0.0}]})
    writer = DataWriter(metadata, STORAGE, equality_ids=[3])
    writer.write(pa.table({"s": [{"x": -math.nan}, {"x": None}, {"x": 0.0}]}))
    assert read(metadata, files, deletes=writer.close())["n"].to_pylist() == [3]


def test_an_equality_delete_never_takes_a_forgotten_column_for_null(tmp_path):
    metadata = metadata_of(tmp_path, schema_of(id="long", region="string", x="double"), "region")
    with pytest.raises(InvalidArgument, match="lack the column 'region'"):
        write_equality_deletes(metadata, STORAGE, pa.table({"id": [1]}), ["id"])
    with pytest.raises(InvalidArgument, match="cannot be matched by 'x'"):
        write_equality_deletes(metadata, STORAGE, pa.table({"x": [1.0]}), ["x"])


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"file_format": "ORC"}, "ORC"), ({"file_format": "AVRO"}, "AVRO"), ({"key_metadata": b"k"}, "encrypted")],
)
def test_other_formats_and_encrypted_files_are_refused_by_name(tmp_path, changes, message):
    file = DataFile(file_path="some/file", record_count=1, file_size_in_bytes=1, **changes)
    with pytest.raises(Unsupported, match=f"some/file is .*{message}"):
        read(metadata_of(tmp_path, schema_of(n="long")), [file])


KEYS = st.lists(st.tuples(*[st.sampled_from([None, "", "a", "b"])] * 2, st.sampled_from([None, 0, 1])), min_size=1)


@given(KEYS, KEYS)
def test_a_key_index_finds_what_a_dictionary_finds(known, sought):
    def columns(rows):
        types = (pa.string(), pa.string(), pa.int64())
        return [pa.array(column, type_) for column, type_ in zip(zip(*rows, strict=True), types, strict=True)]

    groups = {key: number for number, key in enumerate(dict.fromkeys(known))}
    index = KeyIndex(columns(known))
    assert index.find(columns(sought)).tolist() == [groups.get(key, -1) for key in sought]
    assert index.first_rows().tolist() == [known.index(key) for key in groups]


@pytest.mark.parametrize("where", [None, "a = 'x'"])
def test_a_column_of_another_type_is_an_error_that_names_the_file(tmp_path, where):
    files = write(metadata_of(tmp_path, schema_of(a="long"), **SMALL_GROUPS), {"a": range(9)})
    with pytest.raises(FormatError, match=f"{files[0].file_path} does not fit.*'a' is int64"):
        read(metadata_of(tmp_path, schema_of(a="string")), files, where=where)


def test_a_damaged_name_mapping_leaves_files_with_ids_readable(tmp_path):
    metadata = replace(metadata_of(tmp_path, schema_of(a="long")), properties={"schema.name-mapping.default": "{}"})
    assert read(metadata, write(metadata, {"a": [1]})).num_rows == 1


def test_files_that_differ_only_in_their_field_ids_are_told_apart(tmp_path):
    before = metadata_of(tmp_path, schema_of(a="long", b="long"))
    swapped = Schema((field(2, "a", "long"), field(1, "b", "long")))
    rows = pa.table({"a": [1], "b": [2]})
    files = [*write(before, rows), *write_data_files(before, STORAGE, rows, schema=swapped)]
    assert read(before, files).to_pylist() == [{"a": 1, "b": 2}, {"a": 2, "b": 1}]


def test_rows_keep_their_order_when_threads_take_over_midway(tmp_path, monkeypatch):
    monkeypatch.setattr("icemeta.data.reader.THREADED_WORK", 50_000)
    metadata = metadata_of(tmp_path, schema_of(a="long"), **SMALL_GROUPS)
    files = [*write(metadata, {"a": range(20)}), *write(metadata, {"a": range(20, 40)})]
    assert read(metadata, files)["a"].to_pylist() == list(range(40))
