import math
from random import Random

import pytest

from icemeta.errors import FormatError
from icemeta.manifests import EntryStatus, ManifestEntry
from icemeta.scan.deletes import DeleteIndex
from tests.support.scan import Lake, schema_of, spec_of

SCHEMA = schema_of(id="long", region="string", score="double")
PATH_ID = 2147483546


def partitioned(version=2):
    specs = spec_of(("region", "identity", 2)), spec_of(spec_id=1), spec_of(("gone", "void", 2), spec_id=2)
    return Lake(SCHEMA, *specs, version=version)


def test_position_deletes_apply_to_their_own_commit_and_equality_deletes_only_to_older_ones():
    lake = partitioned()
    lake.commit([lake.file("before", "eu")])
    lake.commit([lake.file("with", "eu")], [lake.position_delete("pos", "eu"), lake.equality_delete("eq", "eu")])
    lake.commit([lake.file("after", "eu")])
    assert lake.deletes() == {"before": ["eq", "pos"], "with": ["pos"], "after": []}


def test_only_equality_deletes_of_an_unpartitioned_spec_are_global():
    lake = partitioned()
    lake.commit([lake.file("eu", "eu"), lake.file("us", "us")], [lake.file("plain", spec_id=1)])
    lake.commit(
        [lake.equality_delete("eq-eu", "eu")],
        [lake.equality_delete("eq", spec_id=1), lake.position_delete("pos", spec_id=1)],
        [lake.equality_delete("void", None, spec_id=2)],
    )
    assert lake.deletes() == {"eu": ["eq", "eq-eu", "void"], "us": ["eq", "void"], "plain": ["eq", "pos", "void"]}


def test_nan_is_one_partition_and_the_zeros_are_two():
    lake = Lake(SCHEMA, spec_of(("score", "identity", 3)))
    lake.commit([lake.file(str(value), value) for value in (math.nan, 0.0, -0.0)])
    lake.commit([lake.position_delete("for nan", -math.nan), lake.position_delete("for -0", -0.0)])
    assert lake.deletes() == {"nan": ["for nan"], "0.0": [], "-0.0": ["for -0"]}


def test_an_unknown_transform_prunes_nothing_but_still_scopes_deletes():
    lake = Lake(SCHEMA, spec_of(("p", "bucket[4]", 1)))
    lake.commit([lake.file("one", 1), lake.file("two", 2)])
    lake.commit([lake.equality_delete("eq", 2)])
    lake.change(partition_specs=(spec_of(("p", "zorder", 1)),))
    assert lake.deletes() == lake.deletes("id = 5") == lake.deletes("id = 6") == {"one": [], "two": ["eq"]}
    assert lake.inspect.files()["partition"].to_pylist() == [{"p": None}] * 3
    assert sum(lake.inspect.partitions()["file_count"].to_pylist()) == 2


def test_a_position_delete_names_one_file_by_reference_or_equal_bounds_but_never_by_a_range():
    lake = Lake(SCHEMA)
    lake.commit([lake.file(path) for path in "abz"])
    bounded = [
        lake.position_delete(name, lower_bounds={PATH_ID: low}, upper_bounds={PATH_ID: b"b"})
        for name, low in (("equal", b"b"), ("range", b"a"))
    ]
    lake.commit([lake.position_delete("named", referenced_data_file="a"), *bounded])
    assert lake.deletes() == {"a": ["named", "range"], "b": ["equal", "range"], "z": ["range"]}


def test_a_vector_replaces_position_deletes_but_not_equality_deletes():
    lake = Lake(SCHEMA)
    lake.commit([lake.file("a"), lake.file("b")])
    lake.commit([lake.position_delete("pos"), lake.equality_delete("eq")])
    lake.change(format_version=3, next_row_id=0)
    lake.commit([lake.vector("dv", "a")])
    assert lake.deletes() == {"a": ["dv", "eq"], "b": ["eq", "pos"]}


@pytest.mark.parametrize(
    ("vectors", "message"),
    [([("eu", 2), ("eu", 3)], "more than one"), ([("eu", 1)], "older than"), ([("us", 2)], "another partition")],
)
def test_vectors_that_no_valid_snapshot_holds_are_an_error(vectors, message):
    lake = partitioned(version=3)
    data = ManifestEntry(EntryStatus.ADDED, lake.file("a", "eu"), 1, 2)
    deletes = [ManifestEntry(EntryStatus.ADDED, lake.vector("dv", "a", region), 1, at) for region, at in vectors]
    with pytest.raises(FormatError, match=message):
        DeleteIndex(lake.metadata, deletes).match([data])
    [in_history] = DeleteIndex(lake.metadata, deletes, one_snapshot=False).match([data])
    assert len(in_history) == sum(at >= 2 for _, at in vectors)


def test_an_equality_delete_is_ruled_out_only_by_its_keys_even_dropped_ones():
    lake = Lake(SCHEMA)
    some_null = {"null_value_counts": {1: 1}}
    lake.commit([lake.file("plain", id=(0, 9), score=(0, 1)), lake.file("nulls", id=(0, 9), more=some_null)])
    lake.commit(
        [
            lake.equality_delete("apart", id=(10, 19)),
            lake.equality_delete("null", id=(10, 19), more=some_null),
            lake.equality_delete("touching", id=(9, 19), score=(5, 6)),
            lake.equality_delete("unknown"),
        ]
    )
    expected = {"plain": ["touching", "unknown"], "nulls": ["null", "touching", "unknown"]}
    assert lake.deletes() == lake.deletes("score < 2") == expected
    assert lake.deletes("id < 5") == {"plain": ["unknown"], "nulls": ["unknown"]}
    lake.evolve(type(SCHEMA)(SCHEMA.fields[1:], schema_id=1))
    assert lake.deletes() == expected


@pytest.mark.parametrize("seed", range(5))
def test_the_tree_of_equality_deletes_finds_what_comparing_every_pair_finds(seed):
    lake, random = Lake(schema_of(a="long", b="long")), Random(seed)

    def draw(make, path):
        lows = {name: random.randrange(100) for name in "ab" if random.random() < 0.9}
        ranges = {name: (low, low + random.randrange(20)) for name, low in lows.items()}
        return ManifestEntry(EntryStatus.ADDED, make(path, **ranges), 1, random.randrange(10)), ranges

    data = [draw(lake.file, f"f{i}") for i in range(50)]
    deletes = [draw(lambda path, **ends: lake.equality_delete(path, keys=(1, 2), **ends), f"d{i}") for i in range(200)]
    matched = DeleteIndex(lake.metadata, [entry for entry, _ in deletes]).match([entry for entry, _ in data])
    for (entry, own), found in zip(data, matched, strict=True):
        assert sorted(file.file_path for file in found) == sorted(
            delete.data_file.file_path
            for delete, theirs in deletes
            if delete.sequence_number > entry.sequence_number
            and all(own[key][0] <= theirs[key][1] and theirs[key][0] <= own[key][1] for key in own.keys() & theirs)
        )
