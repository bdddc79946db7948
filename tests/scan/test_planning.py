import json
import math
import multiprocessing
import pickle
import struct
from concurrent.futures import ProcessPoolExecutor
from dataclasses import replace
from datetime import UTC, datetime
from uuid import UUID

import pytest

from icemeta.errors import FormatError, InvalidArgument
from icemeta.expressions import bind, col
from icemeta.manifests import EntryStatus, ManifestEntry, PartitionSummary
from icemeta.scan.cache import COLUMN_CACHE
from icemeta.scan.search import find_entries, judge_files
from icemeta.scan.tasks import tasks_from_json, tasks_to_json
from icemeta.spec import Schema, SnapshotRef
from tests.support.scan import Lake, schema_of, spec_of

SCHEMA = schema_of(id="long", region="string", ts="timestamp")
BY_REGION = spec_of(("region", "identity", 2))


def two_regions(version=2):
    lake = Lake(SCHEMA, BY_REGION, version=version)
    lake.commit([lake.file("eu1", "eu", id=(0, 9)), lake.file("eu2", "eu", id=(10, 19))])
    lake.commit([lake.file("us", "us", id=(20, 29)), lake.file("none", None, id=(30, 39))])
    return lake


def carried(file, status=EntryStatus.EXISTING, by=1, sequence=1):
    return ManifestEntry(status, file, by, sequence, sequence)


@pytest.mark.parametrize("version", [1, 2, 3])
@pytest.mark.parametrize(
    ("where", "paths"),
    [
        (None, ["eu1", "eu2", "none", "us"]),
        ("FALSE", []),
        ("id = 10", ["eu2"]),
        ("region != 'eu'", ["us"]),
        ("NOT region < 'f'", ["us"]),
        ("region IS NULL", ["none"]),
        ("region = 'us' OR id = 3", ["eu1", "us"]),
        ("ts = '2024-01-01'", ["eu1", "eu2", "none", "us"]),
    ],
)
def test_a_plan_holds_the_files_that_may_match(version, where, paths):
    assert two_regions(version).paths(where) == paths


def test_explain_accounts_for_every_manifest_and_file():
    lake = two_regions()
    lake.commit([lake.file("asia", "as", id=(0, 9)), lake.file("za", "za", id=(0, 9))])
    lake.commit([carried(lake.file("gone", "eu"), EntryStatus.DELETED)])
    report = lake.scan("region = 'eu' AND id < 5").explain()
    assert report.data.to_json() == {
        "manifests": 4,
        "manifests_without_live_files": 1,
        "manifests_skipped_by_summary": 1,
        "manifests_read": 2,
        "files": 6,
        "files_in_skipped_manifests": 2,
        "files_skipped_by_partition": 2,
        "files_skipped_by_statistics": 1,
        "files_planned": 1,
    }
    assert not any("m-2-" in path or "m-4-" in path for path in lake.storage.manifests_read)
    assert str(report).splitlines()[-1].split() == ["planned", "1", "0"]


def test_each_file_is_judged_and_given_a_residual_under_its_own_spec():
    lake = Lake(SCHEMA, BY_REGION, spec_of(("day", "day", 3), spec_id=1))
    lake.commit([lake.file("eu", "eu"), lake.file("us", "us")], [lake.file(f"d{d}", d, spec_id=1) for d in range(3)])
    tasks = lake.scan("region = 'eu' AND ts > '1970-01-02 12:00'").plan_files()
    assert {task.file.file_path: str(task.residual) for task in tasks} == {
        "eu": "ts > '1970-01-02T12:00:00.000000'",
        "d1": "region = 'eu' AND ts > '1970-01-02T12:00:00.000000'",
        "d2": "region = 'eu'",
    }


@pytest.mark.parametrize(
    "summary", [None, (), (PartitionSummary(False),), (PartitionSummary(False, False, b"z", b"a"),)], ids=str
)
def test_a_missing_or_contradictory_summary_skips_nothing(summary):
    lake = two_regions()
    lake.commit_listed([replace(manifest, partitions=summary) for manifest in lake.manifests()])
    assert lake.paths("region = 'us'") == ["us"]


@pytest.mark.parametrize("kind", ["long", "string"])
def test_a_long_list_prunes_between_its_values(kind):
    lake, key = Lake(schema_of(id=kind)), int if kind == "long" else "{:08}".format
    lake.commit(
        [lake.file("gap", id=(key(11), key(19))), lake.file("hit", id=(key(21), key(30))), lake.file("unknown")]
    )
    assert lake.paths(col("id").isin(map(key, range(0, 200_000, 10)))) == ["hit", "unknown"]


def double(value):
    return {1: struct.pack("<d", value)}


NESTED = {"type": "struct", "fields": [{"id": 9, "name": "n", "type": "int", "required": True}]}
MAY, WHOLE, NONE = (True, False), (True, True), (False, False)


@pytest.mark.parametrize(
    ("kind", "bounds", "more", "where", "verdict"),
    [
        ("int", (1, 5), {}, "x <= 5", WHOLE),
        ("int", (1, 5), {}, "x < 5", MAY),
        ("int", (1, 5), {}, "x NOT IN (0, 6)", WHOLE),
        ("int", (5, 5), {}, "x != 5", NONE),
        ("int", (5, 5), {}, "x IN (5, 6)", WHOLE),
        ("int", (1999, 0), {}, "x < 500", MAY),
        ("int", (1, 5), {"null_value_counts": None}, "x <= 5", MAY),
        ("int", (1, 5), {"null_value_counts": {1: 1}}, "x <= 5", MAY),
        ("int", (1, 5), {"null_value_counts": {1: 10}}, "x = 3", MAY),
        ("int", (1, 5), {"null_value_counts": {1: 10}}, "x IS NULL", MAY),
        ("int", (1, 5), {"null_value_counts": {1: 10}, "lower_bounds": {}, "upper_bounds": {}}, "x IS NULL", WHOLE),
        ("int", (1, 5), {"record_count": -1}, "x <= 5", MAY),
        ("int", (1, 5), {"record_count": 0}, "x <= 5", NONE),
        ("int", (1, 5), {"lower_bounds": {1: b"\x09"}}, "x = 0", MAY),
        ("double", (1.0, 5.0), {"nan_value_counts": None}, "x <= 5", MAY),
        ("double", (1.0, 5.0), {"nan_value_counts": None}, "x > 5", NONE),
        ("double", (1.0, 5.0), {"nan_value_counts": None}, "NOT x <= 5", MAY),
        ("double", (1.0, 5.0), {"lower_bounds": double(math.nan)}, "x > 7", MAY),
        ("double", (-0.0, -0.0), {}, "x = 0", WHOLE),
        ("double", (0.0, 0.0), {"upper_bounds": double(-0.0)}, "x < 0", NONE),
        ("string", ("A", "B"), {"upper_bounds": {1: b"\x41\xe2"}}, "x = 'Z'", MAY),
        ("string", ("ab", "ac"), {}, "x LIKE 'a%'", WHOLE),
        ("string", ("ab", "ac"), {}, "x LIKE 'ab%'", MAY),
        ("string", ("ab", "ac"), {}, "x LIKE 'aa%'", NONE),
        ("uuid", (UUID(int=1), UUID(int=2)), {}, f"x = '{UUID(int=2**63)}'", MAY),
        ("uuid", (UUID(int=1), UUID(int=1)), {}, f"x = '{UUID(int=2)}'", NONE),
    ],
)
def test_statistics_prove_only_what_they_can(kind, bounds, more, where, verdict):
    lake = Lake(schema_of(x=kind))
    may, whole = judge_files(lake.metadata, [lake.file("f", x=bounds, more=more)], bind(where, lake.metadata.schema()))
    assert (*may, *whole) == verdict


def test_a_nested_field_is_proven_only_if_its_counts_cover_rows_with_a_null_parent():
    lake = Lake(schema_of(s=NESTED))
    files = [lake.file("f", more={"value_counts": counts}, **{"s.n": (1, 5)}) for counts in ({9: 10}, {9: 7}, None)]
    assert judge_files(lake.metadata, files, bind("s.n > 0", lake.metadata.schema())) == (
        [True, True, True],
        [True, False, False],
    )


def test_a_file_from_before_a_column_was_added_may_hold_its_default():
    lake = Lake(schema_of(id="long"), version=3)
    lake.commit([file := lake.file("old", id=(0, 9))])
    first, added = schema_of(id="long", tier="int").fields
    lake.evolve(Schema((first, replace(added, initial_default=7)), schema_id=1))
    assert lake.paths("tier = 7") == ["old"]
    assert judge_files(lake.metadata, [file], lake.scan("tier IS NULL").filter)[1] == [False]


@pytest.mark.parametrize(
    ("old", "new", "transform", "values", "where"),
    [
        ("int", "long", "identity", (-5, 2**40), ("x = -5", "x > 2147483647")),
        ("float", "double", "identity", (1.5, 1e300), ("x = 1.5", "x > 1e299")),
        ("date", "timestamp", "day", (1, 3 * 86_400_000_000), ("x = '1970-01-02'", "x > '1970-01-03'")),
    ],
)
def test_files_from_before_and_after_a_promotion_are_pruned_alike(old, new, transform, values, where):
    lake = Lake(schema_of(x=old), spec_of(("p", transform, 1)), version=3)
    lake.commit([lake.file("old", values[0], x=values[:1] * 2)])
    assert lake.paths(where[0]) == ["old"]
    lake.evolve(schema_of(1, x=new))
    lake.commit([lake.file("new", 3 if transform == "day" else values[1], x=values[1:] * 2)])
    assert [lake.paths(where[0]), lake.paths(where[1])] == [["old"], ["new"]]
    assert [lake.paths(where[0], snapshot_id=1), lake.paths(where[1], snapshot_id=1)] == [["old"], []]


def test_tags_ids_and_times_read_with_the_snapshots_schema_and_branches_with_the_tables():
    lake = two_regions()
    lake.evolve(schema_of(1, key="long", region="string"))
    lake.change(refs={**lake.metadata.refs, "audit": SnapshotRef(1), "v1": SnapshotRef(1, "tag")})
    assert lake.paths("key >= 10", ref="audit") == ["eu2"]
    moments = [1000, 1999, datetime(1970, 1, 1, 0, 0, 1, tzinfo=UTC), "1970-01-01 01:00:01.5+01:00"]
    for choice in [{"ref": "v1"}, {"snapshot_id": 1}, *({"as_of": moment} for moment in moments)]:
        assert lake.paths("id >= 10", **choice) == ["eu2"]
    for choice, message in [
        ({"ref": "audti"}, "Did you mean 'audit'"),
        ({"snapshot_id": 9}, "no snapshot 9"),
        ({"as_of": 999}, "no snapshot at or before"),
        ({"as_of": "yesterday"}, "as a time"),
        ({"ref": "v1", "snapshot_id": 1}, "one way"),
    ]:
        with pytest.raises(InvalidArgument, match=message):
            lake.scan(**choice)


def test_an_empty_table_has_an_empty_plan():
    assert Lake(SCHEMA).paths("id = 1", ref="main") == []


def test_a_v1_snapshot_may_name_its_manifests_itself():
    lake = two_regions(version=1)
    paths = tuple(manifest.manifest_path for manifest in lake.manifests())
    lake.change(snapshots=[replace(lake.metadata.current_snapshot(), manifest_list=None, manifests=paths)])
    assert lake.paths("region = 'eu' AND id > 9") == ["eu2"]


def test_search_gives_positions_by_path_partition_and_status():
    lake = two_regions()
    lake.commit([carried(lake.file("x", "eu"), EntryStatus.DELETED), lake.file("eu2.bak", "eu")])

    def found(**conditions):
        results = find_entries(lake.metadata, lake.storage, lake.manifests(), **conditions)
        return {e.data_file.file_path: at for one in results for at, e in zip(one.positions, one.entries, strict=True)}

    assert found(paths=["eu2", "x"]) == found(paths=["eu2", *"abcdex"]) == {"eu2": 1}
    assert found(paths=[]) == found(partitions=[]) == found(partitions=[(1, ("eu",))]) == {}
    assert found(partitions=[(0, (None,)), (0, ("eu",))]) == {"eu1": 0, "eu2": 1, "eu2.bak": 1, "none": 1}
    assert found(statuses=[EntryStatus.DELETED]) == {"x": 0}


def test_a_search_by_path_notices_a_manifest_that_lost_entries():
    lake = two_regions()
    manifests = [replace(manifest, added_files_count=3) for manifest in lake.manifests()]
    with pytest.raises(FormatError, match="truncated"):
        list(find_entries(lake.metadata, lake.storage, manifests, paths=["lost"]))


def test_planning_again_skips_manifests_without_a_match_and_inherits_afresh():
    lake = two_regions()
    assert lake.paths("id = 25") == ["us"]
    lake.commit_listed([replace(manifest, sequence_number=2) for manifest in lake.manifests()])
    lake.storage.manifests_read.clear()
    assert [(t.file.file_path, t.sequence_number) for t in lake.scan("id = 15").plan_files()] == [("eu2", 2)]
    assert lake.storage.manifests_read == ["memory://lake/m-1-0.avro"]


def test_the_cache_never_mistakes_another_storages_file_of_the_same_name():
    for low in (0, 10):
        lake = Lake(schema_of(id="long"))
        lake.change(properties={"write.manifest.compression-codec": "uncompressed"})
        lake.commit([lake.file("f", id=(low, low + 9))])
        assert lake.paths("id = 15") == (["f"] if low else [])


def test_a_table_opened_again_finds_its_columns_in_the_cache():
    lake = two_regions()
    assert lake.paths("id = 25") == ["us"]
    size, lake.storage = COLUMN_CACHE.size, pickle.loads(pickle.dumps(lake.storage))
    assert (lake.paths("id = 15"), COLUMN_CACHE.size) == (["eu2"], size)


def test_null_tests_work_on_columns_without_an_order():
    lake = Lake(schema_of(s=NESTED, v="variant", g="geometry", u="unknown"), version=3)
    lake.commit([lake.file("f", more={"null_value_counts": {3: 0}, "lower_bounds": {2: b"?", 3: bytes(16)}})])
    assert lake.paths("s IS NULL AND v IS NOT NULL AND u IS NULL") == ["f"]
    assert lake.paths("g IS NULL") == []
    assert lake.inspect.files()["readable_metrics"][0].as_py()["g"]["lower_bound"] == bytes(16)


def test_a_dropped_partition_source_still_plans_and_travels():
    lake = two_regions()
    lake.evolve(schema_of(1, id="long"))
    assert lake.paths("id = 25") == lake.paths("region = 'us'", snapshot_id=2) == ["us"]


def test_the_cache_stays_within_its_bound(monkeypatch):
    monkeypatch.setattr(COLUMN_CACHE, "max_bytes", 5000)
    for _ in range(10):
        assert two_regions().paths("id = 25") == ["us"]
        assert 0 < COLUMN_CACHE.size <= 5000


def test_other_processes_plan_the_same_tasks():
    lake, steps = two_regions(), []
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        scan = lake.scan("region = 'eu' AND id IN (1, 2)", executor=pool, progress=lambda *step: steps.append(step))
        assert scan.plan_files() == lake.scan(scan.filter).plan_files() != []
    assert steps == [("Reading manifests", 1, 1)]


def test_tasks_pickle_and_have_the_rest_specs_json():
    lake = two_regions()
    lake.commit([lake.equality_delete("d", "eu")], operation="delete")
    tasks = lake.scan("region = 'eu' AND id > 3").plan_files()
    assert pickle.loads(pickle.dumps(tasks)) == tasks
    document = json.loads(json.dumps(tasks_to_json(tasks, lake.metadata)))
    assert [delete["file-path"] for delete in document["delete-files"]] == ["d"]
    assert [(task["delete-file-references"], task["residual-filter"]) for task in document["file-scan-tasks"]] == [
        ([0], {"type": "gt", "term": "id", "value": 3})
    ] * 2
    unnumbered = [replace(task, sequence_number=None, file_sequence_number=None) for task in tasks]
    assert tasks_from_json(document, lake.metadata) == unnumbered
    with pytest.raises(FormatError, match="delete-file-references"):
        tasks_from_json({**document, "delete-files": []}, lake.metadata)


def names(entries):
    return sorted(entry.data_file.file_path for entry in entries)


def test_changes_are_net_and_ignore_entries_that_only_moved():
    lake = Lake(schema_of(id="long"))
    a, b, c = (lake.file(path, id=(i, i)) for i, path in enumerate("abc"))
    lake.commit([a, b])
    lake.commit([lake.file("brief")])
    lake.commit([carried(a), carried(b, EntryStatus.DELETED), c], [lake.position_delete("d")], keep=False)
    lake.change(snapshots=[snapshot for snapshot in lake.metadata.snapshots if snapshot.snapshot_id != 2])
    changes = lake.scan().changes_since(1)
    assert [names(changes.added), names(changes.removed), names(changes.added_deletes)] == [["c"], ["b"], ["d"]]
    assert names(lake.scan("id = 1").changes_since(1).added) == []
    assert names(lake.scan(snapshot_id=1).changes_since("main").removed_deletes) == ["d"]
    assert names(lake.scan().changes_since(None).added) == ["a", "c"]


def test_appends_are_listed_oldest_first_even_after_a_compaction():
    lake = Lake(schema_of(id="long"))
    for path in "abc":
        lake.commit([lake.file(path)])
    lake.commit([lake.file("compacted")], operation="replace", keep=False)
    assert [task.file.file_path for task in lake.scan().appended_since(1)] == ["b", "c"]
    assert lake.scan().appended_since(4) == []
    with pytest.raises(InvalidArgument, match="does not reach back to snapshot 3"):
        lake.scan(snapshot_id=2).appended_since(3)
    lake.commit([lake.file("rewritten")], operation="overwrite")
    with pytest.raises(InvalidArgument, match="Snapshot 5 adds data but is not an append"):
        lake.scan().appended_since(3)


def test_appends_stay_in_order_across_specs_and_lists_that_start_anew():
    lake = Lake(SCHEMA, BY_REGION, spec_of(spec_id=1))
    lake.commit([lake.file("a", "eu")])
    lake.commit([lake.file("b", spec_id=1)])
    lake.commit([carried(lake.file("a", "eu")), lake.file("c", "us")], keep=False)
    lake.commit([lake.file("d", spec_id=1)])
    assert [task.file.file_path for task in lake.scan().appended_since(None)] == ["a", "b", "c", "d"]


def test_tasks_keep_the_two_zeros_nan_and_null_apart_as_partitions():
    lake = Lake(schema_of(x="double", y="string"), spec_of(("x", "identity", 1), ("y", "identity", 2)))
    partitions = [(x, y) for x in (0.0, -0.0, math.nan, None) for y in ("", None, "a")] * 2
    lake.commit([lake.file(str(n), *partition) for n, partition in enumerate(partitions)])
    assert repr([task.file.partition for task in lake.scan().plan_files()]) == repr(partitions)
