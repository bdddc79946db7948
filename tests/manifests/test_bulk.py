from dataclasses import asdict
from random import Random

import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

from icemeta.avro.container import read_container
from icemeta.errors import InvalidArgument
from icemeta.manifests import ManifestSource, added_entries, read_manifest, write_added_files, write_manifest
from icemeta.manifests.adding import BULK_FILES
from icemeta.manifests.bulk import encode_manifests
from icemeta.manifests.facts import facts_of
from icemeta.spec.arrow import from_internal_list
from tests.support.manifests import avro_parts, data_file, layout_of

INTS, LONGS = st.integers(-(1 << 31), (1 << 31) - 1), st.integers(-(1 << 63), (1 << 63) - 1)
PARTITION_VALUES = {
    "boolean": st.booleans(),
    "int": INTS,
    "date": INTS,
    "timestamptz": LONGS,
    "float": st.floats(width=32, allow_nan=False),
    "double": st.floats(allow_nan=False),
    "decimal(9,2)": st.decimals(-9999, 9999, places=2),
    "string": st.text(),
    "binary": st.binary(),
    "fixed[3]": st.binary(min_size=3, max_size=3),
    "uuid": st.uuids(),
}
TYPES = {
    "file_path": pa.large_string(),
    "record_count": pa.int32(),
    "file_size_in_bytes": pa.int64(),
    "value_counts": pa.map_(pa.int64(), pa.int64()),
    "upper_bounds": pa.map_(pa.int32(), pa.large_binary()),
    "key_metadata": pa.binary(),
    "split_offsets": pa.list_(pa.int64()),
    "sort_order_id": pa.int32(),
}
FILES = st.builds(
    data_file,
    st.text(),
    partition=st.tuples(*(st.none() | values for values in PARTITION_VALUES.values())),
    record_count=st.integers(0, 1 << 30),
    value_counts=st.none() | st.dictionaries(INTS, LONGS, max_size=3),
    upper_bounds=st.none() | st.dictionaries(INTS, st.binary(max_size=20), max_size=3),
    key_metadata=st.none() | st.binary(),
    split_offsets=st.none() | st.lists(LONGS, max_size=3).map(sorted),
    sort_order_id=st.none() | INTS,
)


def facts(**columns):
    return pa.table({"file_path": ["a", "b"], "record_count": [1, 2], "file_size_in_bytes": [5, 6], **columns})


def stored_files(table, layout):
    (manifest,) = encode_manifests(table, layout)
    return [record["data_file"] for record in avro_parts(manifest.data)[1]]


@given(st.lists(FILES, min_size=2, max_size=5), st.integers(1, 3), st.none() | LONGS)
def test_bulk_writes_the_same_bytes_as_fastavro(files, version, snapshot_id):
    layout = layout_of(*((f"p{number}", kind) for number, kind in enumerate(PARTITION_VALUES)), version=version)
    columns = {name: pa.array([getattr(file, name) for file in files], kind) for name, kind in TYPES.items()}
    for position, field in enumerate(layout.partition_type.fields):
        values = [file.partition[position] for file in files]
        columns[f"partition.{field.field_id}"] = from_internal_list(field.type, values)

    def described(manifest):
        return asdict(manifest) | {"data": list(read_container(manifest.data, "m").inflated())}

    expected = described(write_manifest(added_entries(files[1:], snapshot_id), layout))
    for table in (pa.table(columns).slice(1), facts_of(files[1:], layout)):
        (bulk,) = encode_manifests(table, layout, snapshot_id=snapshot_id)
        assert described(bulk) == expected


@pytest.mark.parametrize(
    "fields",
    [
        {"record_count": -1},
        {"record_count": 1.0},
        {"file_format": None},
        {"lower_bounds": {1: "text"}},
        {"value_counts": {1: 1 << 63}},
        {"partition": (True,)},
        {"partition": (1, 2)},
        {"partition": ()},
    ],
)
def test_one_bad_file_among_many_is_refused_as_it_is_alone(fields):
    files = [data_file("good", 1)] * BULK_FILES + [data_file("bad", 1, **fields)]
    with pytest.raises(InvalidArgument, match=f"data/bad.parquet.*{next(iter(fields))}"):
        list(write_added_files(files, layout_of(("p", "int")), 1 << 20))


def test_statistics_may_be_a_column_for_each_field():
    columns = {"value_counts.1": [7, None], "value_counts.2": [8, None], "lower_bounds.2": [None, b"x"]}
    first, second = stored_files(facts(**columns, **{"lower_bounds.1": [258, 3]}), layout_of())
    assert first["value_counts"] == [{"key": 1, "value": 7}, {"key": 2, "value": 8}]
    assert second["value_counts"] is None
    assert first["lower_bounds"] == [{"key": 1, "value": b"\2\1\0\0\0\0\0\0"}]
    assert second["lower_bounds"] == [{"key": 2, "value": b"x"}, {"key": 1, "value": b"\3\0\0\0\0\0\0\0"}]


@pytest.mark.parametrize(
    "columns",
    [
        {"partition.1000": [19723, None]},
        {"partition.d": pa.array([19723, None], pa.date32())},
        {"partition": [{"d": 19723}, None]},
    ],
)
def test_partition_is_given_by_id_by_name_or_as_a_struct(columns):
    files = stored_files(facts(**columns), layout_of(("d", "timestamp", "day")))
    assert [file["partition"] for file in files] == [{"d": 19723}, {"d": None}]


def test_what_a_commit_assigns_is_not_taken_from_the_facts():
    table = facts(status=[0, 1], snapshot_id=[3, 3], sequence_number=[1, 1], first_row_id=[0, 1])
    (manifest,) = encode_manifests(table, layout_of(version=3))
    record = avro_parts(manifest.data)[1][0]
    assert (record["status"], record["sequence_number"], record["data_file"]["first_row_id"]) == (1, None, None)


def test_manifests_roll_at_the_target_size_with_their_own_counts_and_summaries():
    random, layout = Random(0), layout_of(("p", "int"))
    paths, numbers = [random.randbytes(30).hex() for _ in range(1000)], list(range(1000))
    table = facts(file_path=paths, record_count=numbers, file_size_in_bytes=numbers, **{"partition.p": numbers})
    manifests = list(encode_manifests(table, layout, target_size=16_000))
    assert all(12_000 < len(manifest.data) <= 16_000 for manifest in manifests[:-1]) and len(manifests) > 2
    read = [read_manifest(ManifestSource(one.listed("m"), one.data), layout) for one in manifests]
    assert [entry.data_file.file_path for entries in read for entry in entries] == paths
    assert [one.partitions[0].upper_bound for one in manifests] == [
        entries[-1].data_file.partition[0].to_bytes(4, "little") for entries in read
    ]
    assert list(encode_manifests(table.slice(0, 0), layout)) == []


@pytest.mark.parametrize(
    ("columns", "message"),
    [
        ({"record_count": [1, None]}, "'b'.*record_count"),
        ({"record_count": [1, -1]}, "'b'.*record_count is negative"),
        ({"record_count": ["1", "2"]}, "record_count .* has the type string"),
        ({"file_path": ["a", ""]}, "file_path is empty"),
        ({"file_path": ["a", None]}, "file_path"),
        ({"file_format": ["orc", "csv"]}, "'b'.*file_format"),
        ({"content": [0, 1]}, "'b'.*POSITION_DELETES"),
        ({"spec_id": [0, 1]}, "'b'.*spec_id is 1"),
        ({"status": [1, 2]}, "'b'.*DELETED"),
        ({"sort_order_id": [0, 1 << 40]}, "sort_order_id"),
        ({"split_offsets": [[9], [4, 3]]}, "'b'.*split_offsets"),
        ({"split_offsets": [[], [None, 1]]}, "'b'.*split_offsets"),
        ({"equality_ids": [[], [1]]}, "'b'.*equality_ids"),
        ({"content_offset": [None, 4]}, "'b'.*content_offset"),
        ({"value_counts": pa.array([[(1, 1)], [(1, 1), (2, 1), (1, 2)]], TYPES["value_counts"])}, "'b'.*twice"),
        ({"value_counts.id": [1, 2]}, "should end in a field id"),
        ({"lower_bounds.1": ["x", "y"]}, "lower_bounds.1"),
        ({"recordcount": [1, 2]}, "recordcount"),
        ({"partition.p": [1, 2]}, "partition.p"),
    ],
)
def test_bad_facts_are_refused_by_file_and_field(columns, message):
    with pytest.raises(InvalidArgument, match=message):
        list(encode_manifests(facts(**columns), layout_of()))


def test_missing_partition_column_is_named():
    with pytest.raises(InvalidArgument, match="no column partition.p"):
        list(encode_manifests(facts(), layout_of(("p", "int"))))
