from datetime import UTC, date, datetime
from decimal import Decimal
from uuid import UUID

import numpy as np
import pyarrow as pa
import pytest

from icemeta.data.conform import conform, row_evolver
from icemeta.errors import InvalidArgument
from icemeta.spec import ListType, LongType, MapType, Schema, StructType
from icemeta.spec.arrow import schema_to_arrow
from tests.support.parquet import field, schema_of

POINT = StructType((field(10, "x", "long", required=True), field(11, "y", "double"), field(12, "label", "string")))
NARROW_POINT = pa.struct([("y", pa.float32()), ("x", pa.int32())])


def test_columns_are_reordered_and_missing_ones_filled():
    schema = Schema((field(1, "a", "long"), field(2, "b", "string"), field(3, "c", "int", write_default=7)))
    rows = conform(pa.table({"b": ["x"], "a": [1]}), schema)
    assert rows.to_pylist() == [{"a": 1, "b": "x", "c": 7}]
    assert rows.schema.equals(schema_to_arrow(schema), check_metadata=True)
    assert conform(pa.table({"c": pa.array([None], pa.int32())}), schema).to_pylist() == [dict.fromkeys("abc")]


@pytest.mark.parametrize(
    ("given", "type_", "expected"),
    [
        (pa.array([1], pa.int32()), "long", 1),
        (pa.array([200], pa.uint8()), "int", 200),
        (pa.array([2**63 - 1], pa.uint64()), "long", 2**63 - 1),
        (pa.array([1.5], pa.float32()), "double", 1.5),
        (pa.array([Decimal("1.5")]), "decimal(9, 2)", Decimal("1.50")),
        (pa.array([date(1969, 12, 31)]), "timestamp", datetime(1969, 12, 31)),
        (pa.array([1000], pa.timestamp("ns")), "timestamp", datetime(1970, 1, 1, microsecond=1)),
        (pa.array([1], pa.timestamp("s", "Asia/Tokyo")), "timestamptz", datetime(1970, 1, 1, 0, 0, 1, tzinfo=UTC)),
        (pa.array(["a"]).dictionary_encode(), "string", "a"),
        (pa.array(["a"], pa.string_view()), "string", "a"),
        (pa.array(["a"], pa.large_string()), "string", "a"),
        (pa.array([b"\0" * 15 + b"\5"], pa.binary(16)), "uuid", UUID(int=5)),
        (pa.nulls(1), "uuid", None),
    ],
)
def test_types_widen(given, type_, expected):
    assert conform(pa.table({"a": given}), schema_of(a=type_)).to_pylist() == [{"a": expected}]


@pytest.mark.parametrize(
    ("given", "type_"),
    [
        (pa.array([1]), "int"),
        (pa.array([1], pa.uint32()), "int"),
        (pa.array([2**63], pa.uint64()), "long"),
        (pa.array([1.0]), "float"),
        (pa.array([1.0]), "long"),
        (pa.array(["1"]), "long"),
        (pa.array([1]), "string"),
        (pa.array([Decimal("1.555")]), "decimal(9, 2)"),
        (pa.array([Decimal("1.50")], pa.decimal128(10, 2)), "decimal(9, 2)"),
        (pa.array([1], pa.timestamp("ns")), "timestamp"),
        (pa.array([1], pa.timestamp("us")), "timestamptz"),
        (pa.array([1], pa.timestamp("us")), "date"),
        (pa.array([date(9999, 1, 1)]), "timestamp_ns"),
        (pa.array([2**31 - 1], pa.date32()), "timestamp"),
        (pa.array([[1]]), "long"),
    ],
)
def test_nothing_narrows_or_changes_value(given, type_):
    with pytest.raises(InvalidArgument, match="'a'"):
        conform(pa.table({"a": given}), schema_of(a=type_))


@pytest.mark.parametrize("kind", [pa.list_, pa.large_list, pa.list_view])
def test_structs_lists_and_maps_evolve_at_any_depth_also_in_a_slice(kind):
    other = StructType((field(20, "x", "long"), field(21, "y", "double"), field(22, "z", "int")))
    schema = schema_of(points=ListType(3, POINT, False), named=MapType(4, LongType(), 5, other, False))
    given = pa.table(
        {
            "named": pa.array([[(9, None)], [(1, {"x": 2, "y": 0.5})], None, []], pa.map_(pa.int32(), NARROW_POINT)),
            "points": pa.array([[{"x": 9}], None, [{"x": 1, "y": 1.5}, None], []], kind(NARROW_POINT)),
        }
    )
    rows = conform(given.slice(1), schema)
    rows.validate(full=True)
    assert rows.to_pylist() == [
        {"points": None, "named": [(1, {"x": 2, "y": 0.5, "z": None})]},
        {"points": [{"x": 1, "y": 1.5, "label": None}, None], "named": None},
        {"points": [], "named": []},
    ]


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ({"y": 1.0}, "'p.x' is required, but is missing"),
        ({"x": None}, "'p.x' is required, but holds nulls"),
        ({"x": 1, "z": 2}, "no column 'p.z'"),
    ],
)
def test_a_nested_fault_is_named_in_full(value, message):
    with pytest.raises(InvalidArgument, match=message):
        conform(pa.table({"p": [value]}), schema_of(p=POINT))


def test_an_unknown_column_is_dropped_only_on_request():
    given = pa.table({"a": [1], "b": [2]})
    with pytest.raises(InvalidArgument, match="no column 'b'"):
        conform(given, schema_of(a="long"))
    assert conform(given, schema_of(a="long"), drop_unknown=True).to_pylist() == [{"a": 1}]


def test_ignoring_case_applies_at_every_depth_and_refuses_a_tie():
    rows = conform(pa.table({"P": [{"X": 1}]}), schema_of(p=POINT), case_sensitive=False)
    assert rows["p"][0]["x"].as_py() == 1
    with pytest.raises(InvalidArgument, match="both fill 'a'"):
        conform(pa.table({"a": [1], "A": [2]}), schema_of(a="long"), case_sensitive=False)


def test_names_decide_not_the_field_ids_of_another_table():
    given = pa.table([[1], [2]], schema=schema_to_arrow(schema_of(b="long", a="long")))
    assert conform(given, schema_of(a="long", b="long")).to_pylist() == [{"a": 2, "b": 1}]


def test_equal_schema_pairs_share_one_evolver():
    def evolver():
        return row_evolver(pa.schema([("a", pa.int32())]), schema_of(a="long"))

    assert evolver() is evolver()
    with pytest.raises(InvalidArgument, match="built for"):
        evolver()(pa.table({"b": [1]}))


def test_a_stream_stays_a_stream():
    assert conform(pa.table({"a": [1]}).to_reader(), schema_of(a="long")).read_all().to_pylist() == [{"a": 1}]


def test_text_past_the_first_2_gib_of_a_large_array_converts():
    far = 1 << 31
    text = np.zeros(far + 2, np.uint8)  # its untouched pages take no memory
    text[far:] = list(b"ok")
    buffers = [None, pa.py_buffer(np.array([0, far, far + 2])), pa.py_buffer(text)]
    rows = pa.table({"a": pa.Array.from_buffers(pa.large_string(), 2, buffers)})
    assert conform(rows.slice(1), schema_of(a="string")).to_pylist() == [{"a": "ok"}]
