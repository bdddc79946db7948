from dataclasses import replace

import pytest

from icemeta.avro.container import read_container
from icemeta.errors import FormatError, InvalidArgument
from icemeta.manifests import ManifestContent, ManifestFile, ManifestList, PartitionSummary, write_manifest_list
from tests.support.manifests import (
    avro_field,
    avro_fields,
    avro_file,
    avro_parts,
    block_counts,
    drop_avro_field,
    without_last_block,
)


def row(name, added=10, existing=0, **fields):
    return ManifestFile(
        manifest_path=f"{name}.avro",
        manifest_length=5125,
        partition_spec_id=0,
        **dict.fromkeys(("added_files_count", "existing_files_count", "deleted_files_count", "deleted_rows_count"), 1),
        added_rows_count=added,
        existing_rows_count=existing,
        partitions=(PartitionSummary(False, False, b"a", b"z"),),
        **fields,
    )


def write(new, kept=(), version=2, sequence=1, first_row_id=0):
    options = {"snapshot_id": 100 + sequence, "sequence_number": sequence, "first_row_id": first_row_id}
    return write_manifest_list(new, kept, format_version=version, **options)[0]


def parse(data):
    return ManifestList(data, "snap.avro")


def test_schema_and_header_are_the_specs():
    schema, _, header = avro_parts(write([], version=3, sequence=4, first_row_id=9))
    assert schema["fields"][:2] == [
        {"name": "manifest_path", "type": "string", "field-id": 500},
        {"name": "manifest_length", "type": "long", "field-id": 501},
    ]
    assert [field["field-id"] for field in schema["fields"][2:]] == [
        *(502, 517, 515, 516, 503, 504, 505, 506, 512, 513, 514, 507, 519, 520)
    ]
    keys = ("snapshot-id", "parent-snapshot-id", "sequence-number", "first-row-id", "format-version")
    assert [header[key] for key in keys] == ["104", "null", "4", "9", "3"]


def test_commit_assigns_only_what_is_unassigned():
    data = write([row("a"), row("b", min_sequence_number=2)], parse(write([row("c")], sequence=3)), sequence=9)
    keys = ("manifest_path", "added_snapshot_id", "sequence_number", "min_sequence_number")
    assert [tuple(record[key] for key in keys) for record in avro_parts(data)[1]] == [
        *(("a.avro", 109, 9, 9), ("b.avro", 109, 9, 2), ("c.avro", 103, 3, 3))
    ]


def test_row_ids_follow_the_specs_example():
    kept = parse(write([row("existing", 0, 75)], version=3, first_row_id=925))
    new = [row("1", 100, 25), row("d", content=ManifestContent.DELETES), row("2", 0, 100), row("3", 125, 25)]
    data, added_rows = write_manifest_list(new, kept, format_version=3, snapshot_id=1, first_row_id=1000)
    assert [record["first_row_id"] for record in avro_parts(data)[1]] == [1000, None, 1125, 1225, 925]
    assert added_rows == 375


def test_first_list_after_an_upgrade_gives_kept_manifests_row_ids():
    data = write([row("new", 5)], parse(write([row("a"), row("b")])), version=3, first_row_id=0)
    assert [manifest.first_row_id for manifest in parse(data)] == [0, 5, 15]


def test_foreign_v3_list_without_row_ids_is_not_copied():
    schema, records, header = avro_parts(write([row("a"), row("b")], version=3))
    records[1]["first_row_id"] = None
    stale_header = {key: value for key, value in header.items() if not key.startswith("avro.")}
    data = write([], parse(avro_file(schema, records, metadata=stale_header)), version=3, first_row_id=50)
    assert [manifest.first_row_id for manifest in parse(data)] == [0, 50]


def test_v1_list_reads_with_zero_sequence_numbers_and_may_lack_counts():
    bare = ManifestFile(manifest_path="a.avro", manifest_length=1, partition_spec_id=0)
    old = parse(write([bare], version=1))
    assert list(old) == [replace(bare, sequence_number=0, min_sequence_number=0, added_snapshot_id=101)]
    with pytest.raises(InvalidArgument, match="a.avro has no added_files_count"):
        write([], old, version=2)


def test_list_without_field_ids_is_read_by_the_specs_names_old_and_new():
    data = write([row("a")])
    schema, (record,), _ = avro_parts(data)
    for field, _ in avro_fields(schema):
        del field["field-id"]
    avro_field(schema, "added_files_count")["name"] = "added_data_files_count"
    assert list(parse(avro_file(schema, [record | {"added_data_files_count": 1}]))) == list(parse(data))


@pytest.mark.parametrize("change", ["none", "codec", "order", "fewer fields", "tiny blocks"])
def test_any_foreign_list_is_kept_whole(change):
    original = write([row(number) for number in range(300)])
    schema, records, _ = avro_parts(original)
    if change == "order":
        schema["fields"][4:6] = schema["fields"][5:3:-1]
    if change == "fewer fields":
        drop_avro_field(schema, "key_metadata")
    options = {"codec": {"codec": "snappy"}, "tiny blocks": {"sync_interval": 1}}.get(change, {})
    data = write([row("new")], parse(avro_file(schema, records, **options)), sequence=2)
    assert avro_parts(data)[1][1:] == records
    assert len(block_counts(data)) <= 2


def test_full_blocks_are_copied_and_appends_leave_no_tiny_ones():
    first = data = write([row(number) for number in range(500)])
    for number in range(500, 530):
        data = write([row(number)], parse(data), sequence=number)
    assert block_counts(data) == [18, 256, 256]
    assert read_container(data, "").blocks[-1] == read_container(first, "").blocks[-1]
    assert [manifest.manifest_path for manifest in parse(data)] == [
        f"{number}.avro" for number in (*range(529, 499, -1), *range(500))
    ]


def test_damaged_block_is_never_copied_into_the_next_list():
    data = bytearray(write([row(number) for number in range(600)]))
    data[-80:-40] = b"\xff" * 40
    with pytest.raises(FormatError, match="snap.avro"):
        write([row("new")], parse(bytes(data)))


def test_list_cut_at_the_end_of_a_block_is_refused():
    with pytest.raises(FormatError, match="snap.avro.*cut short"):
        parse(without_last_block(write([row(number) for number in range(300)])))


def test_seal_keeps_its_stored_form():
    assert avro_parts(write([]))[2]["icemeta.list.v1"] == "checked"


@pytest.mark.parametrize("foreign", [False, True])
def test_rows_added_to_an_older_list_are_found_only_if_the_rest_is_the_same(foreign):
    def listed(*names):
        data = write([row(name) for name in names])
        return parse(avro_file(*avro_parts(data)[:2], sync_interval=900) if foreign else data)

    older = listed(*range(600))
    assert [added.manifest_path for added in listed("a", "b", *range(600)).added_to(older)] == ["a.avro", "b.avro"]
    assert listed(*range(600)).added_to(older) == []
    assert listed("a", *range(300), "b", *range(301, 600)).added_to(older) is None
    assert listed(*range(1, 600)).added_to(older) is None
