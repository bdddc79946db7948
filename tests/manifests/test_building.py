import gc
from dataclasses import replace

import pytest

from icemeta.manifests import DataFile, PartitionSummary
from icemeta.manifests.building import build_all, replace_all


def test_replacing_in_bulk_equals_replacing_one_by_one():
    files = [DataFile(file_path=str(n), record_count=n, file_size_in_bytes=9, value_counts={1: n}) for n in range(3)]
    assert replace_all(DataFile, files, spec_id=[7, 8, 9]) == [replace(f, spec_id=7 + f.record_count) for f in files]


@pytest.mark.parametrize("collecting", [True, False])
def test_the_garbage_collector_is_left_as_it_was_even_after_a_failure(collecting):
    if not collecting:
        gc.disable()
    try:
        with pytest.raises(ZeroDivisionError):
            build_all(PartitionSummary, 2, {"contains_null": (1 // n for n in (1, 0))})
        assert gc.isenabled() == collecting
    finally:
        gc.enable()
