import struct
from decimal import Decimal
from uuid import UUID

import pytest

from icemeta.manifests import PartitionSummary, merge_summaries, summarize
from icemeta.manifests.arrow_summaries import summarize_arrays
from icemeta.spec.arrow import from_internal_list
from tests.support.manifests import layout_of

NAN = float("nan")


def partition_type(kind):
    return layout_of(("p", kind)).partition_type


def little(number, size):
    return number.to_bytes(size, "little", signed=True)


@pytest.mark.parametrize(
    ("kind", "values", "expected"),
    [
        ("int", [256, None, -1], (True, False, little(-1, 4), little(256, 4))),
        ("int", [None], (True, False, None, None)),
        ("int", [], (False, False, None, None)),
        ("boolean", [True, False], (False, False, b"\0", b"\1")),
        ("timestamptz", [5, -5], (False, False, little(-5, 8), little(5, 8))),
        ("double", [0.0, NAN, -0.0], (False, True, struct.pack("<d", -0.0), struct.pack("<d", 0.0))),
        ("float", [NAN, None], (True, True, None, None)),
        ("string", ["\U0001f600", "\uffff" * 20], (False, False, "\uffff".encode() * 20, "\U0001f600".encode())),
        ("binary", [b"\xff", b""], (False, False, b"", b"\xff")),
        ("decimal(9,2)", [Decimal("1.28"), Decimal("-0.01")], (False, False, b"\xff", b"\x00\x80")),
        ("uuid", [UUID(int=2), None, UUID(int=1)], (True, False, UUID(int=1).bytes, UUID(int=2).bytes)),
    ],
)
def test_summary_bounds_the_ordinary_values(kind, values, expected):
    struct_type = partition_type(kind)
    assert summarize(struct_type, [(value,) for value in values]) == (PartitionSummary(*expected),)
    array = from_internal_list(struct_type.fields[0].type, values)
    assert summarize_arrays(struct_type, [array]) == (PartitionSummary(*expected),)


def test_uuids_that_readers_order_differently_get_no_summary():
    assert summarize(partition_type("uuid"), [(UUID(int=1),), (UUID(int=1 << 127),)]) is None


def test_promoted_bounds_merge_as_values():
    narrow = (PartitionSummary(False, None, little(-1, 4), little(255, 4)),)
    wide = (PartitionSummary(True, False, little(3, 8), little(256, 8)),)
    assert merge_summaries(partition_type("long"), [narrow, wide]) == (
        PartitionSummary(True, False, little(-1, 8), little(256, 8)),
    )


def test_unknown_nan_stays_unknown():
    summaries = [(PartitionSummary(True, nan),) for nan in (None, False)]
    assert merge_summaries(partition_type("double"), summaries) == (PartitionSummary(True, None),)


@pytest.mark.parametrize(
    "unusable",
    [
        None,
        (),
        (PartitionSummary(False),),
        (PartitionSummary(True, False, little(1, 4), None),),
        (PartitionSummary(False, False, little(9, 4), little(1, 4)),),
        (PartitionSummary(False, False, b"\1", b"\2"),),
    ],
)
def test_one_unusable_input_leaves_no_summary(unusable):
    sound = (PartitionSummary(False, False, little(1, 4), little(2, 4)),)
    assert merge_summaries(partition_type("int"), [sound, unusable]) is None
