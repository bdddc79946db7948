from dataclasses import replace
from decimal import Decimal

import pytest

from icemeta.avro.container import Block, read_container
from icemeta.errors import FormatError, IcemetaError, Unsupported
from icemeta.manifests import (
    EntryStatus,
    FileContent,
    ManifestContent,
    ManifestEntry,
    ManifestSource,
    added_entries,
    conform,
    read_manifest,
    with_counts,
    write_manifest,
    write_manifests,
)
from icemeta.manifests.writing import write_blocks
from tests.support.manifests import (
    avro_field,
    avro_fields,
    avro_file,
    avro_parts,
    data_file,
    drop_avro_field,
    layout_of,
    manifest_of,
    source_of,
    without_last_block,
)

EXISTING, ADDED, DELETED = EntryStatus
DAILY = layout_of(("ts_day", "timestamp", "day"))
FILE = data_file("a", 19723, value_counts={1: 10}, lower_bounds={1: b"\1" * 8}, split_offsets=(4, 50))


@pytest.fixture
def parts():
    return avro_parts(manifest_of([FILE], DAILY).data)[:2]


def read(schema, records, layout=DAILY, **listed):
    return read_manifest(source_of(avro_file(schema, records), **listed), layout)


def test_added_entry_inherits_snapshot_id_and_both_sequence_numbers(parts):
    assert read(*parts) == [ManifestEntry(ADDED, FILE, 7, 4, 4)]


def test_added_entry_keeps_a_pinned_data_sequence_number():
    data = write_manifest(added_entries([FILE], sequence_number=2), DAILY).data
    assert read_manifest(source_of(data), DAILY) == [ManifestEntry(ADDED, FILE, 7, 2, 4)]


def test_missing_optional_columns_read_as_null(parts):
    schema, records = parts
    for name in ("sequence_number", "file_sequence_number", "key_metadata", "content"):
        drop_avro_field(schema, name)
    assert read(schema, records) == [ManifestEntry(ADDED, FILE, 7, 4, 4)]


def test_existing_entry_never_borrows_its_manifests_number(parts):
    schema, (record,) = parts
    records = [record | {"status": 0, "snapshot_id": 3, "sequence_number": number} for number in (2, None)]
    assert [(e.sequence_number, e.file_sequence_number) for e in read(schema, records)] == [(2, None), (None, None)]


def test_every_entry_of_a_v1_manifest_has_sequence_zero():
    data = write_manifest([ManifestEntry(EXISTING, data_file(), 3)], layout_of(version=1)).data
    assert read_manifest(source_of(data, sequence_number=0), layout_of()) == [
        ManifestEntry(EXISTING, data_file(), 3, 0, 0)
    ]


def test_row_ids_run_over_live_entries_that_have_none():
    layout = layout_of(version=3)
    entries = [
        ManifestEntry(EXISTING, data_file("a", record_count=25, first_row_id=800), 1, 1, 1),
        ManifestEntry(ADDED, data_file("b", record_count=50)),
        ManifestEntry(DELETED, data_file("c", record_count=5), 7, 1, 1),
        ManifestEntry(EXISTING, data_file("d", record_count=50), 1, 1, 1),
    ]
    data = write_manifest(entries, layout).data

    def row_ids(**listed):
        return [entry.data_file.first_row_id for entry in read_manifest(source_of(data, **listed), layout)]

    assert row_ids(first_row_id=1000) == [800, 1000, None, 1050]
    assert row_ids() == [None] * 4
    assert row_ids(sequence_number=None) == [800, None, None, None]


def test_schema_without_field_ids_is_read_by_name(parts):
    schema, records = parts
    for field, _ in avro_fields(schema):
        del field["field-id"]
    assert read(schema, records)[0].data_file == FILE


def test_fields_are_matched_by_id_whatever_their_name_and_order(parts):
    schema, (record,) = parts
    path, form = avro_field(schema, "file_path"), avro_field(schema, "file_format")
    path["name"], form["name"] = "file_format", "file_path"
    record["data_file"] |= {"file_format": FILE.file_path, "file_path": "parquet"}
    avro_field(schema, "data_file")["type"]["fields"].reverse()
    assert read(schema, [record])[0].data_file == FILE


def test_wrong_schema_header_is_not_consulted(parts):
    data = avro_file(*parts, metadata={"schema": '{"type":"struct","fields":[{"id":0,"name":"status"}]}'})
    assert read_manifest(source_of(data), DAILY)[0].data_file == FILE


@pytest.mark.parametrize("items", ["int", "long"])
def test_equality_ids_read_as_int_or_long(items):
    layout = layout_of(content=ManifestContent.DELETES)
    file = data_file(content=FileContent.EQUALITY_DELETES, equality_ids=(1, 2))
    schema, records, _ = avro_parts(manifest_of([file], layout).data)
    avro_field(schema, "equality_ids")["type"][1]["items"] = items
    assert read(schema, records, layout, content=ManifestContent.DELETES)[0].data_file.equality_ids == (1, 2)


@pytest.mark.parametrize("kind", ["int", ["int", "null"], ["null", {"type": "int", "logicalType": "date"}]])
def test_day_reads_the_same_in_every_form(parts, kind):
    schema, records = parts
    avro_field(schema, "ts_day")["type"] = kind
    del avro_field(schema, "ts_day")["default"]
    assert read(schema, records)[0].data_file.partition == (19723,)


def test_wrapped_primitive_reads_as_the_bare_one(parts):
    schema, records = parts
    avro_field(schema, "status")["type"] = {"type": "int"}
    avro_field(schema, "snapshot_id")["type"] = [{"type": "null"}, {"type": "long"}]
    assert read(schema, records) == [ManifestEntry(ADDED, FILE, 7, 4, 4)]


@pytest.mark.parametrize("codec", ["null", "deflate", "snappy", "zstandard"])
def test_every_usual_codec_reads(parts, codec):
    assert read_manifest(source_of(avro_file(*parts, codec=codec)), DAILY)[0].data_file == FILE


def test_unknown_codec_is_named(parts):
    with pytest.raises(Unsupported, match="m.avro.*bzip2"):
        read_manifest(source_of(avro_file(*parts, codec="bzip2")), DAILY)


def test_encrypted_manifest_is_refused_by_name():
    with pytest.raises(Unsupported, match="m.avro is encrypted"):
        read_manifest(source_of(b"AGS1" + bytes(50), key_metadata=b"key"), DAILY)


@pytest.mark.parametrize(
    ("old", "new", "value"),
    [("int", "long", -5), ("float", "double", 1.5), ("decimal(4,2)", "decimal(30,2)", Decimal("-12.34"))],
)
def test_promoted_partition_reads_and_conforms_as_todays_type(old, new, value):
    data, layout = manifest_of([data_file("a", value)], layout_of(("p", old))).data, layout_of(("p", new))
    conformed = write_blocks([Block(1, conform(read_container(data, "m"), layout))], replace(layout, codec="null"))
    for form in (data, conformed):
        assert read_manifest(source_of(form), layout)[0].data_file.partition == (value,)


@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda schema, record: drop_avro_field(schema, "file_path"), "lacks the field file_path"),
        (lambda schema, record: drop_avro_field(schema, "ts_day"), "lacks field ts_day"),
        (lambda schema, record: avro_field(schema, "record_count").update(type="double"), "record_count is declared"),
        (lambda schema, record: avro_field(schema, "ts_day").update(type=["null", "double"]), "stored as double"),
        (lambda schema, record: record.update(status=3), "status is 3"),
        (lambda schema, record: record["data_file"].update(content=9), "content is 9"),
        (lambda schema, record: record["data_file"].update(content=1), "listed as a manifest of data"),
    ],
)
def test_structural_damage_names_the_file_and_the_fault(parts, damage, message):
    schema, records = parts
    damage(schema, records[0])
    with pytest.raises(FormatError, match=f"m.avro.*{message}"):
        read(schema, records)


def test_manifest_cut_at_the_end_of_a_block_is_caught_by_its_counts():
    manifest = next(write_manifests(added_entries([FILE] * 200), DAILY, 16_000))
    foreign = avro_file(*avro_parts(manifest.data)[:2], sync_interval=4000)
    with pytest.raises(FormatError, match="m.avro holds .* added_files_count as 200"):
        read_manifest(ManifestSource(manifest.listed("m.avro"), without_last_block(foreign)), DAILY)


def test_manifest_cut_anywhere_is_an_error_that_names_it():
    manifest = manifest_of([FILE], DAILY)
    for size in range(0, len(manifest.data), 7):
        with pytest.raises(IcemetaError, match="m.avro"):
            read_manifest(ManifestSource(manifest.listed("m.avro"), manifest.data[:size]), DAILY)


def test_counts_that_a_v1_list_left_out_come_from_the_manifest():
    listed = with_counts(source_of(manifest_of([FILE, FILE], DAILY).data), DAILY)
    assert (listed.added_files_count, listed.added_rows_count, listed.deleted_files_count) == (2, 20, 0)


def test_conform_upgrades_v1_and_inherits_nothing():
    old = manifest_of([data_file()], layout_of(version=1)).data
    path = b"data/a.parquet"
    header, tail = b"\2\0\0\0", b"\0" * 14
    expected = header + b"\0" + bytes([2 * len(path)]) + path + b"\x0ePARQUET" + b"\x14\xc8\x01" + tail
    assert conform(read_container(old, "m"), layout_of(version=3)) == expected


def test_conform_refuses_to_lose_a_field_that_it_does_not_know(parts):
    schema, (record,) = parts
    extra = {"name": "colour", "type": ["null", "string"], "default": None, "field-id": 9000}
    avro_field(schema, "data_file")["type"]["fields"].append(extra)
    empty = conform(read_container(avro_file(schema, [record]), "m.avro"), DAILY)
    record["data_file"]["colour"] = "red"
    filled = read_container(avro_file(schema, [record]), "m.avro")
    assert conform(filled, DAILY, lossless=False) == empty
    with pytest.raises(Unsupported, match="m.avro.*colour"):
        conform(filled, DAILY)


def test_conform_refuses_to_drop_row_ids():
    data = write_manifest([ManifestEntry(EXISTING, data_file(first_row_id=5), 1, 1, 1)], layout_of(version=3)).data
    with pytest.raises(Unsupported, match="m.avro.*first_row_id"):
        conform(read_container(data, "m.avro"), layout_of(version=2))


def test_values_of_an_unknown_transform_read_but_are_never_rewritten(parts):
    layout, container = layout_of(("ts_day", "timestamp", "zorder")), read_container(avro_file(*parts), "m.avro")
    assert read(*parts, layout)[0].data_file.partition == (19723,)
    with pytest.raises(Unsupported, match="m.avro"):
        conform(container, layout)
