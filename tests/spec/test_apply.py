from dataclasses import replace
from typing import get_args

import pytest

from icemeta import spec as ice
from icemeta.errors import CommitConflict, FormatError, InvalidArgument, InvalidUpdate
from tests.support.spec import NOW, SCHEMA, UUID, column, commit, move, new_table, next_snapshot, struct, with_snapshots

TABLE = with_snapshots(new_table("day(ts)", sort_by=["id"]), 1, 2, 3)
V3 = with_snapshots(new_table(version=3), 1)


def adding(table=TABLE, snapshot_id=4, **changes):
    return ice.AddSnapshot(next_snapshot(table, snapshot_id, **changes))


def schema_of(*fields, identifiers=()):
    return [ice.AddSchema(ice.Schema(fields, 0, identifiers)), ice.SetCurrentSchema(-1)]


def spec_of(*field):
    return [ice.AddPartitionSpec(ice.PartitionSpec((ice.PartitionField(*field[:3], ice.parse_transform(field[3])),)))]


def logged(table):
    return [(entry.snapshot_id, entry.timestamp_ms - NOW) for entry in table.snapshot_log]


def test_creation_renumbers_as_java_does():
    schema = ice.Schema((column(9, "s", struct(column(4, "a", "int", True)), True), column(7, "b", "date")), 5, (4,))
    table = new_table(
        "bucket(4, s.a)", "year(b)", schema=schema, sort_by=["b desc"], properties={"uuid": "x", "k": "v"}
    )
    assert {i: table.schema().column_name(i) for i in (1, 2, 3)} == {1: "s", 2: "b", 3: "s.a"}
    assert (table.current_schema_id, table.schema().identifier_field_ids, table.last_column_id) == (0, (3,), 3)
    assert [(f.source_id, f.field_id, f.name) for f in table.spec().fields] == [
        (3, 1000, "s.a_bucket"),
        (2, 1001, "b_year"),
    ]
    assert table.sort_order() == ice.SortOrder((ice.SortField(2, ice.IdentityTransform(), "desc", "nulls-last"),), 1)
    assert table.properties == {"write.parquet.compression-codec": "zstd", "k": "v"}
    assert new_table().last_partition_id == 999


@pytest.mark.parametrize("version", [1, 2, 3])
def test_creation_updates_restate_the_table(version):
    table = new_table("id", version=version, sort_by=["ts"])
    assert commit(None, *ice.creation_updates(table)) == table


def test_creation_refuses_what_the_version_lacks():
    with pytest.raises(InvalidArgument, match="needs format version 3"):
        new_table(schema=ice.Schema((column(1, "v", "variant"),)))
    with pytest.raises(InvalidArgument, match="format version 4"):
        new_table(version=4)
    with pytest.raises(InvalidUpdate, match="no current schema"):
        commit(None, ice.SetLocation("s3://b"))


@pytest.mark.parametrize(
    ("holds", "fails"),
    [
        (ice.AssertTableUUID(UUID.upper()), ice.AssertTableUUID("0" + UUID[1:])),
        (ice.AssertRefSnapshotId("main", 3), ice.AssertRefSnapshotId("main", None)),
        (ice.AssertRefSnapshotId("b", None), ice.AssertRefSnapshotId("b", 3)),
        (ice.AssertLastAssignedFieldId(14), ice.AssertLastAssignedFieldId(13)),
        (ice.AssertCurrentSchemaId(0), ice.AssertCurrentSchemaId(1)),
        (ice.AssertLastAssignedPartitionId(1000), ice.AssertLastAssignedPartitionId(999)),
        (ice.AssertDefaultSpecId(0), ice.AssertDefaultSpecId(1)),
        (ice.AssertDefaultSortOrderId(1), ice.AssertDefaultSortOrderId(0)),
        (ice.AssertCurrentSchemaId(0), ice.AssertCreate()),
    ],
    ids=str,
)
def test_a_failed_requirement_is_a_conflict(holds, fails):
    assert ice.apply(TABLE, [ice.requirement_from_json(holds.to_json())], [], now_ms=NOW) is TABLE
    with pytest.raises(CommitConflict, match=fails.to_json()["type"]):
        ice.apply(TABLE, [ice.requirement_from_json(fails.to_json())], [], now_ms=NOW)


def test_an_absent_ref_is_sent_as_null():
    assert ice.requirements_for(TABLE, [move(3, "b"), move(2, "b")])[1:] == [ice.AssertRefSnapshotId("b", None)]
    assert ice.AssertRefSnapshotId("b", None).to_json() == {
        "type": "assert-ref-snapshot-id",
        "ref": "b",
        "snapshot-id": None,
    }


STATISTICS = {"snapshot-id": 1, "statistics-path": "p", "file-size-in-bytes": 9}
REST_UPDATES = {
    "assign-uuid": {"uuid": UUID},
    "upgrade-format-version": {"format-version": 3},
    "add-schema": {"schema": {"type": "struct", "schema-id": 1, "fields": []}, "last-column-id": 4},
    "set-current-schema": {"schema-id": -1},
    "add-spec": {"spec": {"spec-id": 1, "fields": []}},
    "set-default-spec": {"spec-id": -1},
    "add-sort-order": {"sort-order": {"order-id": 0, "fields": []}},
    "set-default-sort-order": {"sort-order-id": -1},
    "add-snapshot": {"snapshot": {"snapshot-id": 1, "timestamp-ms": 2, "manifest-list": "l"}},
    "set-snapshot-ref": {"ref-name": "q1", "type": "tag", "snapshot-id": 1, "max-ref-age-ms": 5},
    "remove-snapshots": {"snapshot-ids": [1]},
    "remove-snapshot-ref": {"ref-name": "q1"},
    "set-location": {"location": "s3://b"},
    "set-properties": {"updates": {"a": "b"}},
    "remove-properties": {"removals": ["a"]},
    "set-statistics": {
        "snapshot-id": 1,
        "statistics": {**STATISTICS, "file-footer-size-in-bytes": 4, "blob-metadata": []},
    },
    "remove-statistics": {"snapshot-id": 1},
    "set-partition-statistics": {"partition-statistics": STATISTICS},
    "remove-partition-statistics": {"snapshot-id": 1},
    "remove-partition-specs": {"spec-ids": [1]},
    "remove-schemas": {"schema-ids": [1]},
    "add-encryption-key": {"encryption-key": {"key-id": "k", "encrypted-key-metadata": "AAEC"}},
    "remove-encryption-key": {"key-id": "k"},
}


def rest(action):
    return ice.update_from_json({"action": action, **REST_UPDATES[action]})


def test_every_update_has_the_rest_specs_json():
    assert {type(rest(action)) for action in REST_UPDATES} == set(get_args(ice.Update))
    for action, body in REST_UPDATES.items():
        assert rest(action).to_json() == {"action": action, **body}
        with pytest.raises(FormatError, match="is missing"):
            ice.update_from_json({"action": action})


OTHERS = SCHEMA.fields[1:]
INVALID = {
    "already has a snapshot 3": [adding(snapshot_id=3, parent_snapshot_id=2)],
    "become a cycle": [adding(parent_snapshot_id=4)],
    "signed 64-bit": [ice.AddSnapshot(replace(next_snapshot(TABLE, 4), snapshot_id=2**63))],
    "not a time in milliseconds": [adding(timestamp_ms=NOW * 1000)],
    "'operation' must be": [adding(summary={"operation": "merge"})],
    "'n' in 'summary' must be a string": [adding(summary={"operation": "append", "n": 1})],
    "needs a 'manifest-list'": [adding(manifest_list="")],
    "no schema 9": [adding(schema_id=9)],
    "needs format version 3": [adding(first_row_id=0, added_rows=1)],
    "no snapshot 9": [move(9)],
    "must be a branch": [move(3, "main", "tag")],
    "already has the UUID": [ice.AssignUUID("0" + UUID[1:])],
    "cannot go down": [ice.UpgradeFormatVersion(1)],
    "version 4 is not supported": [ice.SetProperties({"format-version": "4"})],
    "num-retries must be": [ice.SetProperties({"commit.retry.num-retries": "-1"})],
    "name mapping is not valid JSON": [ice.SetProperties({"schema.name-mapping.default": "["})],
    "cannot be written as JSON": [ice.SetProperties({"a": "\ud800"})],
    "location is empty": [ice.SetLocation("")],
    "has added none": [ice.SetCurrentSchema(-1)],
    "no partition spec 4": [ice.SetDefaultSpec(4)],
    "is the current one": [ice.RemoveSchemas((0,))],
    "is the default one": [ice.RemovePartitionSpecs((0,))],
    "a snapshot uses it": [*schema_of(*SCHEMA.fields, column(15, "z", "int")), ice.RemoveSchemas((0,))],
    "two columns are named 'point.x'": schema_of(*SCHEMA.fields, column(15, "point.x", "int")),
    "both have the id 1": schema_of(*SCHEMA.fields, column(1, "z", "int")),
    "outside 0 to": schema_of(*SCHEMA.fields, column(2**31 - 2, "z", "int")),
    "initial default": schema_of(*SCHEMA.fields, column(15, "z", "int", initial_default=1)),
    "must be required": schema_of(*SCHEMA.fields, identifiers=(2,)),
    "cannot change from int to string": schema_of(column(1, "id", "string"), *OTHERS),
    "another struct": schema_of(column(15, "s", struct(SCHEMA.fields[0])), *OTHERS),
    "sort order needs the column": schema_of(*OTHERS),
    "'ts_day' needs the column": schema_of(SCHEMA.fields[0]),
    "name of another column": schema_of(*SCHEMA.fields, column(15, "ts_day", "int")),
    "belongs to 'ts_day'": spec_of(1, 1000, "id", "identity"),
    "cannot apply day": spec_of(1, 1001, "d", "day"),
    "unknown transform": spec_of(1, 1001, "z", "zorder"),
    "keys need format version 3": [rest("add-encryption-key")],
    "no snapshot 1": [ice.RemoveSnapshots((1,)), rest("set-statistics")],
    "at most 1000": [rest("add-spec")] * 1001,
}


@pytest.mark.parametrize("message", INVALID)
def test_an_update_that_would_break_the_spec_is_refused(message):
    with pytest.raises(InvalidUpdate, match=message):
        commit(TABLE, *INVALID[message])


@pytest.mark.parametrize(
    ("table", "update", "message"),
    [
        (TABLE, adding(sequence_number=3), "already reached 3"),
        (V3, adding(V3, first_row_id=9), "already reached 10"),
        (V3, adding(V3, first_row_id=None), "format version 3"),
        (commit(TABLE, move(1, "q1", "tag")), ice.RemoveSnapshots((1,)), "'q1' points at it"),
    ],
    ids=["sequence number", "row id", "upgrade", "new tag"],
)
def test_a_lost_race_is_a_conflict(table, update, message):
    with pytest.raises(CommitConflict, match=message):
        commit(table, update)


def test_updates_that_change_nothing_return_the_same_table():
    table = commit(TABLE, rest("set-statistics"), rest("set-properties"))
    idle = [move(3), rest("set-statistics"), rest("set-properties"), rest("assign-uuid"), rest("remove-snapshot-ref")]
    idle += [
        ice.RemoveSnapshots((99,)),
        ice.AddPartitionSpec(replace(table.spec(), spec_id=7)),
        *schema_of(*SCHEMA.fields),
    ]
    assert commit(table, *idle, now_ms=NOW + 99, base_location="v1") is table


def test_counters_only_grow():
    assert commit(TABLE, adding(parent_snapshot_id=None, sequence_number=1)).last_sequence_number == 3
    assert commit(V3, adding(V3, first_row_id=15, added_rows=5)).next_row_id == 20
    assert commit(TABLE, ice.SetProperties({"format-version": "3"})).next_row_id == 0


def test_the_snapshot_log_records_only_where_main_ended_up():
    second = adding(snapshot_id=5, parent_snapshot_id=4, sequence_number=5)
    assert logged(commit(TABLE, adding(), move(4), second, move(5)))[2:] == [(3, 3), (5, 5)]
    assert logged(commit(TABLE, adding(), move(4, "audit"))) == logged(TABLE)
    assert logged(commit(TABLE, move(1), now_ms=NOW + 50))[-1] == (1, 50)


def test_removing_a_snapshot_cuts_the_log_and_drops_its_statistics():
    assert logged(commit(TABLE, ice.RemoveSnapshots((2,)))) == [(3, 3)]
    table = commit(TABLE, rest("set-statistics"), rest("set-partition-statistics"), move(1, "q1", "tag"))
    assert (len(table.statistics), len(table.partition_statistics)) == (1, 1)
    table = commit(table, ice.RemoveSnapshots((1,)), ice.RemoveSnapshotRef("q1"))
    assert (len(table.statistics), len(table.partition_statistics), table.snapshot_by_id(1)) == (0, 0, None)
    with pytest.raises(InvalidUpdate, match="cycle"):
        commit(table, adding(snapshot_id=1))


def test_a_slow_clock_never_makes_time_run_backwards():
    table = commit(TABLE, adding(timestamp_ms=NOW - 10**6), move(4), now_ms=NOW - 10**6, base_location="v1")
    assert (logged(table)[-1], table.last_updated_ms) == ((4, 3), NOW + 3)


def test_the_metadata_log_keeps_the_newest_files_with_their_own_times():
    table = new_table(properties={"write.metadata.previous-versions-max": "2"})
    for number in (1, 2, 3):
        table = commit(table, ice.SetProperties({"n": str(number)}), now_ms=NOW + number, base_location=f"v{number}")
    assert list(table.metadata_log) == [ice.MetadataLogEntry("v2", NOW + 1), ice.MetadataLogEntry("v3", NOW + 2)]


def test_encryption_keys_are_added_and_removed():
    table = commit(V3, rest("add-encryption-key"))
    assert table.to_json()["encryption-keys"] == [REST_UPDATES["add-encryption-key"]["encryption-key"]]
    assert commit(table, rest("remove-encryption-key")).encryption_keys == ()


@pytest.mark.parametrize(
    ("version", "partition"), [(1, [(1000, "void"), (1001, "identity")]), (2, [(1001, "identity")])]
)
def test_replacing_keeps_history_and_reuses_ids_of_compatible_namesakes(version, partition):
    base = commit(with_snapshots(new_table("day(ts)", version=version), 1), move(1, "q1", "tag"))
    schema = ice.Schema((column(1, "new", "int"), column(2, "id", "long"), column(3, "ts", "string")))
    table = commit(
        base, *ice.replacement_updates(base, schema, ice.PartitionSpec.of(schema, "id"), None, None, {"a": "b"})
    )
    assert [field.field_id for field in table.schema().fields] == [15, 1, 16]
    assert [(field.field_id, str(field.transform)) for field in table.spec().fields] == partition
    assert (table.current_snapshot(), list(table.refs), len(table.snapshots)) == (None, ["q1"], 1)
    assert table.properties == {**base.properties, "a": "b"}
    assert table.partition_type(0).fields[0].type == ice.DateType()
