import json
import pickle
from datetime import UTC, date, datetime
from decimal import Decimal
from io import BytesIO
from random import Random
from uuid import UUID

import fastavro
import pytest

from icemeta.errors import InvalidArgument, Unsupported
from icemeta.manifests import (
    EntryStatus,
    FileContent,
    ManifestContent,
    ManifestEntry,
    added_entries,
    read_manifest,
    write_manifest,
    write_manifests,
)
from tests.support.manifests import (
    avro_field,
    avro_fields,
    avro_parts,
    data_file,
    layout_of,
    manifest_of,
    source_of,
)

EXISTING, ADDED, DELETED = EntryStatus
VECTOR = {
    "content": FileContent.POSITION_DELETES,
    "file_format": "puffin",
    "referenced_data_file": "b",
    "content_offset": 4,
    "content_size_in_bytes": 40,
}


@pytest.mark.parametrize(
    ("version", "ids"),
    [
        (1, [100, 101, 102, 103, 104, 105, 108, 109, 110, 137, 125, 128, 131, 132, 140]),
        (2, [134, 100, 101, 102, 103, 104, 108, 109, 110, 137, 125, 128, 131, 132, 135, 140, 143]),
        (3, [134, 100, 101, 102, 103, 104, 108, 109, 110, 137, 125, 128, 131, 132, 135, 140, 142, 143, 144, 145]),
    ],
)
def test_each_version_has_the_specs_fields_in_javas_order(version, ids):
    schema, _, _ = avro_parts(manifest_of([], layout_of(version=version)).data)
    assert [field["field-id"] for field in avro_field(schema, "data_file")["type"]["fields"]] == ids
    assert [field["field-id"] for field in schema["fields"]] == ([0, 1, 2] if version == 1 else [0, 1, 3, 4, 2])
    assert all("field-id" in field for field, _ in avro_fields(schema))


def test_types_are_the_specs_and_primitives_are_bare():
    schema, _, _ = avro_parts(manifest_of([], layout_of(("d", "timestamp", "day"), ("h", "timestamp", "hour"))).data)
    assert avro_field(schema, "status")["type"] == "int"
    assert avro_field(schema, "record_count")["type"] == "long"
    assert avro_field(schema, "equality_ids")["type"] == ["null", {"type": "array", "items": "int", "element-id": 136}]
    assert avro_field(schema, "d")["type"] == ["null", {"type": "int", "logicalType": "date"}]
    assert avro_field(schema, "h")["type"] == ["null", "int"]


def test_header_holds_the_tables_schema_and_spec():
    _, _, header = avro_parts(manifest_of([], layout_of(("p", "int"), content=ManifestContent.DELETES)).data)
    assert json.loads(header["schema"])["fields"][0] == {"id": 1, "name": "id", "required": False, "type": "long"}
    assert json.loads(header["partition-spec"]) == [
        {"source-id": 2, "field-id": 1000, "name": "p", "transform": "identity"}
    ]
    keys = ("avro.codec", "schema-id", "partition-spec-id", "format-version", "content")
    assert [header[key] for key in keys] == ["deflate", "0", "0", "2", "deletes"]


@pytest.mark.parametrize(
    ("name", "codec"), [("gzip", "deflate"), ("ZSTD", "zstandard"), ("snappy", "snappy"), ("uncompressed", "null")]
)
def test_table_property_chooses_the_codec(name, codec):
    layout = layout_of(properties={"write.manifest.compression-codec": name})
    _, records, header = avro_parts(manifest_of([data_file()], layout).data)
    assert (header["avro.codec"], len(records)) == (codec, 1)


def test_forbidden_partition_names_are_escaped_and_keep_their_ids():
    layout = layout_of(("a.b", "int"), ("9col", "int"), ("a_x2Eb", "int"), ("é", "int"))
    data = manifest_of([data_file("a", 1, 2, 3, 4)], layout).data
    schema, (record,), _ = avro_parts(data)
    assert record["data_file"]["partition"] == {"a_x2Eb": 1, "_9col": 2, "a_x2Eb_": 3, "_xE9": 4}
    assert [avro_field(schema, "_9col")[key] for key in ("field-id", "iceberg-field-name")] == [1001, "9col"]
    assert read_manifest(source_of(data), layout)[0].data_file.partition == (1, 2, 3, 4)


def test_another_reader_sees_the_partition_values():
    kinds = ["timestamptz", "date", "decimal(9,2)", "decimal(9,2)", "decimal(38,0)", "fixed[2]", "uuid", "boolean"]
    layout = layout_of(*((f"p{position}", kind) for position, kind in enumerate(kinds)))
    decimals = (Decimal("-14.20"), Decimal("0.01"), Decimal(1 - 10**38))
    values = (1704067200000000, 19723, *decimals, b"ab", UUID(int=5), False)
    data = manifest_of([data_file("a", *values)], layout).data
    (record,) = fastavro.reader(BytesIO(data))
    assert list(record["data_file"]["partition"].values()) == [
        *(datetime(2024, 1, 1, tzinfo=UTC), date(2024, 1, 1), *decimals, b"ab", UUID(int=5), False)
    ]
    assert read_manifest(source_of(data), layout)[0].data_file.partition == values


def test_list_row_has_the_length_counts_and_lowest_live_sequence_number():
    entries = [
        ManifestEntry(ADDED, data_file("a", record_count=1)),
        ManifestEntry(EXISTING, data_file("b", record_count=2), 5, 3, 3),
        ManifestEntry(DELETED, data_file("c", record_count=4), 12, 1, 1),
    ]
    manifest = write_manifest(entries, layout_of())
    row = manifest.listed("m.avro")
    assert (row.manifest_length, row.min_sequence_number) == (len(manifest.data), 3)
    assert (row.added_rows_count, row.existing_rows_count, row.deleted_rows_count) == (1, 2, 4)
    stored = [(record["snapshot_id"], record["sequence_number"]) for record in avro_parts(manifest.data)[1]]
    assert stored == [(None, None), (5, 3), (12, 1)]


def test_added_file_loses_the_row_id_that_it_had_before():
    assert next(added_entries([data_file(first_row_id=9)])).data_file.first_row_id is None


def test_manifests_roll_at_the_target_size_and_keep_order():
    random, layout = Random(0), layout_of(("p", "int"))
    files = [data_file(random.randbytes(30).hex(), number) for number in range(1000)]
    manifests = list(write_manifests(added_entries(files), layout, 16_000))
    assert all(12_000 < len(manifest.data) <= 16_000 for manifest in manifests[:-1]) and len(manifests) > 2
    read = [[entry.data_file for entry in read_manifest(source_of(one.data), layout)] for one in manifests]
    assert [file for group in read for file in group] == files
    assert [one.partitions[0].lower_bound for one in manifests] == [
        group[0].partition[0].to_bytes(4, "little") for group in read
    ]
    assert list(write_manifests([], layout, 16_000)) == []


def test_blocks_stay_below_256_kb():
    data = manifest_of([data_file("x" * 10_000)] * 60, layout_of()).data
    sizes = [len(block.bytes_.getvalue()) for block in fastavro.block_reader(BytesIO(data))]
    assert len(sizes) == 3 and max(sizes) <= 256 << 10


@pytest.mark.parametrize(
    ("version", "fields", "message"),
    [
        (2, {"record_count": "10"}, "record_count"),
        (2, {"record_count": 1.0}, "record_count"),
        (2, {"record_count": True}, "record_count"),
        (2, {"record_count": -1}, "record_count is negative"),
        (2, {"file_size_in_bytes": 1 << 63}, "file_size_in_bytes.*64 bits"),
        (2, {"file_format": "csv"}, "file_format"),
        (2, {"partition": (1,)}, "partition: it has 1 values"),
        (2, {"spec_id": 1}, "spec_id is 1"),
        (2, {"value_counts": {"id": 1}}, "value_counts"),
        (2, {"value_counts": {1 << 31: 1}}, "value_counts"),
        (2, {"null_value_counts": {1: None}}, "null_value_counts"),
        (2, {"lower_bounds": {1: 5}}, "lower_bounds.*to_bytes"),
        (2, {"split_offsets": (9, 4)}, "split_offsets"),
        (2, {"sort_order_id": 1 << 31}, "sort_order_id"),
        (2, {"equality_ids": (1,)}, "equality_ids"),
        (2, {"content": FileContent.EQUALITY_DELETES}, "equality_ids"),
        (2, {"referenced_data_file": "\ud800"}, "referenced_data_file"),
        (2, VECTOR, "format version 3"),
        (3, VECTOR | {"content_offset": None}, "needs referenced_data_file, content_offset"),
        (3, {"content": FileContent.POSITION_DELETES}, "must be deletion vectors"),
    ],
)
def test_bad_file_is_refused_by_name_and_field(version, fields, message):
    layout = layout_of(version=version, content=ManifestContent(bool(fields.get("content"))))
    with pytest.raises(InvalidArgument, match=f"data/a.parquet.*{message}"):
        manifest_of([data_file(**fields)], layout)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("int", 1 << 31),
        ("long", "5"),
        ("date", date(2024, 1, 1)),
        ("boolean", 1),
        ("float", 1e300),
        ("string", b"x"),
        ("fixed[2]", b"abc"),
        ("uuid", "x"),
        ("decimal(4,2)", Decimal("100.00")),
        ("decimal(4,2)", Decimal("1.001")),
        ("decimal(4,2)", Decimal("NaN")),
    ],
)
def test_partition_value_of_another_type_is_refused(kind, value):
    with pytest.raises(InvalidArgument, match="data/a.parquet.*partition field p"):
        manifest_of([data_file("a", value)], layout_of(("p", kind)))


def test_data_and_delete_files_never_share_a_manifest():
    with pytest.raises(InvalidArgument, match="POSITION_DELETES, and the manifest holds data"):
        manifest_of([data_file(content=FileContent.POSITION_DELETES)], layout_of())
    with pytest.raises(InvalidArgument, match="format version 2"):
        layout_of(version=1, content=ManifestContent.DELETES)


def test_old_position_delete_files_are_carried_over_in_v3():
    entry = ManifestEntry(EXISTING, data_file(content=FileContent.POSITION_DELETES), 1, 1, 1)
    assert write_manifest([entry], layout_of(version=3, content=ManifestContent.DELETES)).files == (1, 0, 0)


@pytest.mark.parametrize(("snapshot_id", "sequence_number"), [(1, None), (None, 1)])
def test_existing_entry_must_write_out_what_it_inherited(snapshot_id, sequence_number):
    with pytest.raises(InvalidArgument, match="EXISTING"):
        write_manifest([ManifestEntry(EXISTING, data_file(), snapshot_id, sequence_number)], layout_of())


def test_no_file_is_added_under_an_unknown_transform():
    with pytest.raises(Unsupported, match="zorder"):
        manifest_of([data_file("a", None)], layout_of(("p", "string", "zorder")))


def test_layout_pickles_and_hashes():
    layout = layout_of(("p", "int"))
    assert {layout: 1}[pickle.loads(pickle.dumps(layout))] == 1
