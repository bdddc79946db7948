from itertools import pairwise

from hypothesis import given
from hypothesis import strategies as st

from icemeta.manifests import ManifestContent, ManifestFile, pack_bins, plan_merge


def plan(*manifests, min_count):
    rows = [
        ManifestFile(manifest_path=name, manifest_length=size, partition_spec_id=spec, content=ManifestContent(content))
        for name, size, spec, content in manifests
    ]
    return ["".join(row.manifest_path for row in group) for group in plan_merge(rows, 10, min_count)]


def test_the_bin_with_room_is_the_newest():
    assert pack_bins([3, 3, 3, 3, 8], 10, int) == [[3], [3, 3, 3], [8]]


@given(st.lists(st.integers(0, 30)), st.integers(1, 25))
def test_bins_keep_order_respect_the_target_and_are_full(sizes, target):
    bins = pack_bins(sizes, target, int)
    assert [size for members in bins for size in members] == sizes
    assert all(sum(members) <= target or len(members) == 1 for members in bins)
    assert all(newer[-1] + sum(older) > target for newer, older in pairwise(bins))


def test_min_count_guards_only_the_bin_of_the_first_manifest():
    manifests = [(name, 3, 0, 0) for name in "abcde"]
    assert plan(*manifests, min_count=3) == ["a", "b", "cde"]
    assert plan(*manifests, min_count=2) == ["ab", "cde"]


def test_specs_and_contents_never_mix():
    manifests = [("a", 1, 0, 0), ("x", 1, 0, 1), ("b", 1, 1, 0), ("c", 1, 0, 0), ("y", 1, 0, 1), ("d", 1, 1, 0)]
    assert plan(*manifests, min_count=100) == ["bd", "a", "c", "x", "y"]
