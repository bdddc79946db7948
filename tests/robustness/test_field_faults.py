"""Faults that other Iceberg readers and writers have had, and that no test of a single package covers."""

import time
from datetime import UTC, datetime

import pyarrow as pa
import pytest

import icemeta
from icemeta import spec
from icemeta.check import check_table
from icemeta.data.deletes import write_position_deletes
from icemeta.data.writer import write_data_files
from icemeta.manifests import ManifestContent
from tests.support.manifests import avro_field, avro_file, avro_parts
from tests.support.tables import another_handle, data_file, live_names, name_of, new_table, position_delete

EVENTS = pa.schema({"id": pa.int64(), "ts": pa.timestamp("us", "UTC")})
NEW_YEAR = datetime(2024, 1, 1, tzinfo=UTC)


def events(*ids, at=NEW_YEAR):
    return pa.table({"id": ids, "ts": [at] * len(ids)}, EVENTS)


def stored(table, manifest):
    return avro_parts(table.storage.read(manifest.manifest_path))


@pytest.fixture(params=["XXX-14", "XXX+12"])
def far_zone(request, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setenv("TZ", request.param)
        time.tzset()
        yield
    time.tzset()


def test_the_machines_time_zone_plays_no_part(far_zone):
    assert time.timezone
    table = new_table(schema=EVENTS, partition_by=["day(ts)"])
    table.append(events(1, at=datetime(2023, 12, 31, 23, tzinfo=UTC)))
    table.append(events(2))
    for where, day in (
        ("ts = '2023-12-31T23:00:00Z'", 19722),
        ("ts = '2023-12-31 23:00'", 19722),
        ("ts >= '2024-01-01'", 19723),
    ):
        assert [task.file.partition for task in table.scan(where).plan_files()] == [(day,)]


def test_a_timestamp_partition_is_exact_microseconds_to_an_independent_reader():
    table = new_table(schema=EVENTS, partition_by=["ts"])
    table.append(events(1))
    _, (entry,), _ = stored(table, table.manifests()[0])
    assert entry["data_file"]["partition"] == {"ts": 1704067200000000}


def test_one_table_holds_days_marked_as_dates_and_plain_ones():
    table = new_table(schema=EVENTS, partition_by=["day(ts)"])
    for each in (1, 2):
        table.append(events(each))
    manifest = table.manifests()[0]
    schema, records, _ = stored(table, manifest)
    avro_field(schema, "ts_day")["type"] = ["null", "int"]
    table.storage.delete(manifest.manifest_path)
    table.storage.write(manifest.manifest_path, avro_file(schema, records))
    for _ in range(2):
        assert [task.file.partition for task in table.scan("ts = '2024-01-01'").plan_files()] == [(19723,)] * 2
        table.rewrite_manifests()
    assert avro_field(stored(table, *table.manifests())[0], "ts_day")["type"][1] == {
        "type": "int",
        "logicalType": "date",
    }


@pytest.mark.parametrize("version", [2, 3])
def test_a_delete_file_goes_into_a_manifest_of_its_data_files_spec(version):
    table = new_table(version, ["day(ts)"], schema=EVENTS)
    table.append(events(1, 2))
    table.update_spec().set_fields("hour(ts)").commit()
    deletes = write_position_deletes(table.metadata, table.storage, [(table.scan().plan_files()[0], [0])])
    table.row_delta(events(3), deletes)
    (manifest,) = (each for each in table.manifests() if each.content == ManifestContent.DELETES)
    _, (entry,), header = stored(table, manifest)
    assert (manifest.partition_spec_id, header["partition-spec-id"]) == (0, "0")
    assert entry["data_file"]["partition"] == {"ts_day": 19723}
    assert sorted(table.scan().to_arrow()["id"].to_pylist()) == [2, 3]


def test_a_string_bound_is_cut_between_code_points():
    table = new_table()
    (file,) = write_data_files(table.metadata, table.storage, pa.table({"region": ["A" * 15 + "•z"]}))
    assert (file.lower_bounds[2].decode(), file.upper_bounds[2].decode()) == ("A" * 15 + "•", "A" * 15 + "‣")


@pytest.mark.parametrize(
    ("where", "field_id", "lower", "upper"),
    [("id < 500", 1, (1999).to_bytes(8, "little"), bytes(8)), ("region = 'z'", 2, b"A", b"A\xe2")],
)
def test_contradictory_or_broken_bounds_keep_the_file(where, field_id, lower, upper):
    table = new_table()
    table.append_files([data_file("a", lower_bounds={field_id: lower}, upper_bounds={field_id: upper})])
    assert [name_of(task.file) for task in table.scan(where).plan_files()] == ["a"]


def test_a_position_delete_fails_on_a_file_that_a_compaction_marked_deleted():
    table = new_table()
    table.append_files([data_file("a")])
    another_handle(table).rewrite_files([data_file("a")], [data_file("b")])
    with pytest.raises(icemeta.ValidationFailed, match="a.parquet"):
        table.row_delta(deletes=[position_delete("d", of="a")], isolation="none")
    assert live_names(table) == {"b"}


def test_the_added_and_the_merged_manifest_have_their_own_names(monkeypatch):
    table = new_table(properties={"commit.manifest.min-count-to-merge": 2})
    table.append_files([data_file("a")])
    table.update_spec().add_identity("region").commit()
    table.append_files([data_file("b", partition=("eu",))])
    written, write = [], table.storage.write
    monkeypatch.setattr(table.storage, "write", lambda path, data: (written.append(path), write(path, data)))
    table.append_files([data_file("c", partition=("eu",)), data_file("d", spec_id=0)])
    assert len(set(written)) == len(written) >= 3
    assert len(table.manifests()) == 2 and live_names(table) == set("abcd")


def test_the_checker_does_not_judge_the_summaries_of_an_unknown_transform():
    table = new_table(partition_by=["bucket(4, id)"])
    table.append_files([data_file("a", partition=(3,))])
    data = spec.serialize_metadata(table.metadata).replace(b"bucket[4]", b"hilbert[4]")
    assert check_table(spec.parse_metadata(data, "v2.metadata.json"), table.storage).findings == ()
