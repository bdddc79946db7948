import gzip
import json
import pickle
from dataclasses import replace
from decimal import Decimal

import pytest
from hypothesis import given

from icemeta import spec as ice
from icemeta.errors import FormatError, InvalidUpdate, LimitExceeded, Unsupported
from icemeta.spec import metadata_file
from icemeta.spec.evolution import SchemaUpdate, SpecUpdate
from icemeta.testing import strategies
from tests.support.spec import FIXTURES, NOW, column, commit, fixture, new_table, struct, with_snapshots

JAVA_FILES = FIXTURES.parents[1] / "shared" / "corpus" / "metadata-json"


def load(obj):
    return ice.parse_metadata(json.dumps(obj).encode(), "v7.metadata.json")


def places(obj, path=()):
    for key, child in obj.items() if isinstance(obj, dict) else enumerate(obj) if isinstance(obj, list) else ():
        yield (*path, key), obj, child
        yield from places(child, (*path, key))


@pytest.mark.parametrize("name", ["v2", "v3", "v2_unknown_keys"])
def test_a_valid_file_is_written_back_as_it_was(name):
    assert load(fixture(f"valid/{name}")).to_json() == fixture(f"valid/{name}")


@pytest.mark.parametrize(("name", "word"), fixture("invalid_errors").items())
def test_an_invalid_file_is_refused_by_file_and_field(name, word):
    with pytest.raises((FormatError, Unsupported), match=f"v7.metadata.json: .*'{word}'"):
        load(fixture(f"invalid/{name}"))


@pytest.mark.parametrize("path", sorted(JAVA_FILES.glob("*.json")), ids=lambda path: path.stem)
def test_javas_own_files_are_judged_as_java_does(path):
    if "Valid" in path.name or "Statistics" in path.name:
        assert ice.parse_metadata(path.read_bytes(), path.name).location == json.loads(path.read_bytes())["location"]
    else:
        with pytest.raises((FormatError, Unsupported), match=path.name):
            ice.parse_metadata(path.read_bytes(), path.name)


@pytest.mark.parametrize("name", ["v1_legacy", "v3", "v2_unknown_keys"])
def test_any_wrong_value_is_refused_at_load_or_is_harmless(name):
    obj = fixture(f"valid/{name}")
    refused = 0
    for path, owner, original in list(places(obj)):
        for wrong in (None, True, -1, 2**63, 1.5, "x", [], [1], {}):
            owner[path[-1]] = wrong
            try:
                table = load(obj)
            except (FormatError, Unsupported):
                refused += 1
                continue
            assert list(table.snapshots) == list(ice.parse_metadata(ice.serialize_metadata(table), "again").snapshots)
            assert all(isinstance(entry.timestamp_ms, int) for entry in (*table.snapshot_log, *table.metadata_log))
        owner[path[-1]] = original
    assert refused > 200


def test_v1_legacy_forms_are_completed():
    table = load(fixture("valid/v1_legacy"))
    assert [field.field_id for field in table.spec().fields] == [1000, 1001]
    assert (table.table_uuid, table.last_partition_id, table.sort_order().is_unsorted) == (None, 1001, True)
    assert table.snapshot_by_ref("main").manifests == ("s3://bucket/events/metadata/m0.avro",)
    written = with_snapshots(table, 11).to_json()
    assert written["schema"] == written["schemas"][0]
    assert written["partition-spec"] == written["partition-specs"][0]["fields"]
    assert len(written["table-uuid"]) == 36 and "last-sequence-number" not in written
    upgraded = commit(table, ice.UpgradeFormatVersion(2)).to_json()
    assert "schema" not in upgraded and load(upgraded).table_uuid


def test_v3_features_are_read():
    table = load(fixture("valid/v3"))
    assert table.schema().field("price").write_default == Decimal("9.99")
    assert table.schema().field("area").type == ice.GeographyType("srid:4326", "karney")
    assert table.spec_by_id(1).fields[0].source_ids == (1, 2)
    assert table.spec_by_id(1).has_unknown_transform
    with pytest.raises(Unsupported, match="zorder"):
        SpecUpdate(commit(table, ice.SetDefaultSpec(1)))


@pytest.mark.parametrize(("version", "written"), [(1, -1), (2, -1), (3, None)])
def test_no_current_snapshot_is_written_as_java_writes_it(version, written):
    assert new_table(version=version).to_json()["current-snapshot-id"] == written


def test_a_summary_without_an_operation_loads():
    obj = fixture("valid/v2")
    obj["snapshots"][1]["summary"] = {"total-records": "6"}
    assert load(obj).current_snapshot().operation is None


def test_unknown_keys_survive_commits_at_every_level():
    def marks(obj):
        return {value for path, _, value in places(obj) if path[-1] == "x-vendor"}

    obj = fixture("valid/v2_unknown_keys")
    table = with_snapshots(load(obj), 30)
    table = commit(
        table,
        *SchemaUpdate(table).add_column("point.z", "int").rename_column("id", "key").updates(),
        base_location="v8",
    )
    assert marks(table.to_json()) == marks(obj)
    assert marks(table.schema().to_json()) == marks(obj["schemas"][0])


def test_gzip_and_a_byte_order_mark_change_nothing():
    data = (FIXTURES / "valid/v2.json").read_bytes()
    table = ice.parse_metadata(data, "a")
    assert ice.parse_metadata(gzip.compress(data), "a") == table == ice.parse_metadata(b"\xef\xbb\xbf" + data, "a")
    assert json.loads(gzip.decompress(ice.serialize_metadata(table, gzip=True))) == json.loads(data)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_a_cut_file_is_refused_by_name(pack):
    data = pack((FIXTURES / "valid/v2.json").read_bytes().strip())
    for end in range(0, len(data), 37):
        with pytest.raises(FormatError, match="cut.json"):
            ice.parse_metadata(data[:end], "cut.json")


def test_a_file_that_inflates_past_the_limit_is_refused(monkeypatch):
    monkeypatch.setattr(metadata_file, "MAX_METADATA_BYTES", 1 << 20)
    with pytest.raises(LimitExceeded, match="bomb.json: .*larger than 1 MiB"):
        ice.parse_metadata(gzip.compress(b" " * (2 << 20)), "bomb.json")


def test_nesting_is_allowed_up_to_the_limit_and_refused_past_it():
    def nested(depth):
        field = column(depth, "a", "int", extra={"x": json.loads("[" * 32 + "]" * 32)})
        for field_id in reversed(range(1, depth)):
            field = column(field_id, "a", struct(field))
        return ice.Schema((field,))

    table = new_table(schema=nested(64))
    assert pickle.loads(pickle.dumps(load(table.to_json()))) == table
    with pytest.raises(InvalidUpdate, match="more than 64 levels"):
        commit(table, ice.AddSchema(nested(65)))
    obj = fixture("valid/v2")
    obj["snapshots"][0]["x"] = json.loads("[" * 300 + "]" * 300)
    with pytest.raises(LimitExceeded, match="'x' is nested"):
        load(obj)


def test_a_cycle_of_parents_is_an_error_and_not_a_hang():
    obj = fixture("valid/v2")
    obj["snapshots"][0]["parent-snapshot-id"] = 20
    with pytest.raises(FormatError, match="its own ancestor"):
        list(load(obj).ancestors(20))


def test_time_travel_follows_the_log():
    table = with_snapshots(new_table(), 10, 20)
    found = [table.snapshot_as_of(NOW + offset) for offset in (9, 10, 19, 20)]
    assert [snapshot and snapshot.snapshot_id for snapshot in found] == [None, 10, 10, 20]


def test_versions_that_share_a_history_stay_apart():
    base = with_snapshots(new_table(), 1)
    before = ice.serialize_metadata(base)
    left, right = with_snapshots(base, 2), with_snapshots(base, 3)
    ids = [[s["snapshot-id"] for s in table.to_json()["snapshots"]] for table in (left, right)]
    assert ids == [[1, 2], [1, 3]]
    assert (ice.serialize_metadata(base), base.snapshot_by_id(2), right.snapshot_by_id(2)) == (before, None, None)


def test_an_append_builds_no_old_snapshot(monkeypatch):
    data = ice.serialize_metadata(with_snapshots(new_table(), *range(1, 30)))
    built, from_json = [], ice.Snapshot.from_json
    monkeypatch.setattr(ice.Snapshot, "from_json", lambda obj: built.append(obj["snapshot-id"]) or from_json(obj))
    ice.serialize_metadata(with_snapshots(ice.parse_metadata(data, "a"), 30))
    assert built == [30]


@given(strategies.table_metadata())
def test_any_table_survives_json_and_pickle(table):
    assert ice.parse_metadata(ice.serialize_metadata(table), "a") == table == pickle.loads(pickle.dumps(table))
    assert ice.serialize_metadata(replace(table, snapshots=list(table.snapshots))) == ice.serialize_metadata(table)
