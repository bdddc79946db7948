import math
from datetime import UTC, date, datetime, time, timedelta, timezone
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from icemeta import spec as ice
from icemeta.errors import FormatError, InvalidArgument
from icemeta.spec import parse_type
from icemeta.spec.transforms import hash_value
from icemeta.testing import strategies
from tests.support.spec import SCHEMA, column, fixture, struct


@pytest.mark.parametrize("case", fixture("single_values"), ids=str)
def test_json_and_binary_forms_are_the_specs(case):
    kind, data = parse_type(case["type"]), bytes.fromhex(case["binary"])
    assert ice.to_bytes(kind, ice.value_from_json(kind, case["json"])) == data
    assert ice.value_to_json(kind, ice.from_bytes(kind, data)) == case["json"]


@pytest.mark.parametrize("case", fixture("hashes"), ids=str)
def test_hashes_are_the_specs(case):
    kind = parse_type(case["type"])
    assert hash_value(kind, ice.value_from_json(kind, case["value"])) == case["hash"]


@pytest.mark.parametrize("case", fixture("transforms"), ids=str)
def test_transforms_round_down_and_print_as_in_java(case):
    kind, transform = parse_type(case["type"]), ice.parse_transform(case["transform"])
    result = transform.apply(kind, ice.value_from_json(kind, case["value"]))
    assert result == ice.value_from_json(transform.result_type(kind), case["result"])
    assert transform.to_human(kind, result) == case["path"]


def test_nested_values_have_the_specs_json():
    kind = struct(
        column(1, "a", ice.ListType(3, ice.DateType())),
        column(2, "b", ice.MapType(4, ice.StringType(), 5, ice.LongType())),
    )
    obj = {"1": ["1970-01-02", None], "2": {"keys": ["x"], "values": [7]}}
    assert ice.value_from_json(kind, obj) == {1: [1, None], 2: {"x": 7}}
    assert ice.value_to_json(kind, {1: [1, None], 2: {"x": 7}}) == obj


@given(st.data())
def test_every_value_survives_its_json_binary_and_python_forms(data):
    for _ in range(3):
        kind = data.draw(strategies.types())
        value = data.draw(strategies.values(kind))
        assert repr(ice.value_from_json(kind, ice.value_to_json(kind, value))) == repr(value)
        assert repr(ice.to_internal(kind, ice.to_python(kind, value))) == repr(value)
        if isinstance(kind, ice.PrimitiveType):
            assert repr(ice.from_bytes(kind, ice.to_bytes(kind, value))) == repr(value)


@pytest.mark.parametrize(
    ("name", "data", "value"),
    [
        ("long", "ffffffff", -1),
        ("double", "0000803f", 1.0),
        ("timestamp", "01000000", 86_400 * 10**6),
        ("timestamp_ns", "ffffffff", -86_400 * 10**9),
    ],
)
def test_a_bound_from_before_a_promotion_reads_as_the_new_type(name, data, value):
    assert ice.from_bytes(parse_type(name), bytes.fromhex(data)) == value


@pytest.mark.parametrize(
    ("name", "data"),
    [("long", "010203"), ("string", "41e2"), ("uuid", "00"), ("decimal(9,2)", ""), ("timestamptz", "01000000")],
)
def test_damaged_bytes_are_a_format_error(name, data):
    with pytest.raises(FormatError, match="not a value of type"):
        ice.from_bytes(parse_type(name), bytes.fromhex(data))


@pytest.mark.parametrize(
    ("name", "given_value", "internal"),
    [
        ("timestamptz", datetime(2024, 1, 1, tzinfo=UTC), 1704067200000000),
        ("timestamptz", datetime(2024, 1, 1, 2, tzinfo=timezone(timedelta(hours=2))), 1704067200000000),
        ("timestamptz", "2024-01-01 00:00Z", 1704067200000000),
        ("timestamptz", "2024-01-01", 1704067200000000),
        ("timestamp", date(2024, 1, 1), 1704067200000000),
        ("date", date(2024, 1, 1), 19723),
        ("date", "+10000-01-01", 2932897),
        ("time", time(0, 0, 1), 1_000_000),
        ("decimal(38,0)", "9" * 38, Decimal("9" * 38)),
        ("decimal(9,2)", 0.1, Decimal("0.10")),
        ("float", 0.1, 0.10000000149011612),
        ("long", " 12 ", 12),
    ],
)
def test_python_values_and_text_convert_exactly(name, given_value, internal):
    assert repr(ice.to_internal(parse_type(name), given_value)) == repr(internal)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("int", 2**31), ("int", True), ("long", 1.5), ("long", "1e999999999"), ("float", 1e300), ("string", 5),
        ("string", "\ud800"), ("decimal(4,2)", "1.234"), ("decimal(4,2)", "100"), ("decimal(4,2)", "NaN"),
        ("date", "2023-02-29"), ("date", "2024-01-01T10:00"), ("timestamp", "2024-01-01T00:00:00Z"),
        ("timestamp", "2024-01-01T00:00:00.000000001"), ("timestamp_ns", "2300-01-01"), ("fixed[2]", b"abc"),
        ("binary", 5), ("time", "24:00"), ("unknown", 1),
    ],
    ids=ascii,
)  # fmt: skip
def test_a_value_that_would_change_is_refused(name, value):
    with pytest.raises(InvalidArgument, match="is not a value of type"):
        ice.to_internal(parse_type(name), value)


def test_floats_order_as_in_java():
    ordered = sorted([math.nan, 0.0, math.inf, -0.0, -1.0], key=ice.order_key(ice.DoubleType()))
    assert repr(ordered) == "[-1.0, -0.0, 0.0, inf, nan]"


def test_partition_paths_are_form_encoded():
    schema = ice.Schema((column(1, "a b", "string"), column(2, "ts", "timestamp")))
    spec = ice.PartitionSpec.of(schema, "a b", "hours(ts)")
    assert spec.partition_path(schema, ("x/y z~*", None)) == "a+b=x%2Fy+z%7E*/ts_hour=null"


@pytest.mark.parametrize(
    ("terms", "message"),
    [
        (["bucket(0, id)"], "from 1"), (["week(ts)"], "not a transform"), (["hour(day)"], "cannot apply hour"),
        (["items.n"], "inside a list"), (["Id"], "did you mean 'id'"), (["day(ts)", "hour(ts)"], "redundant"),
        (["point"], "cannot apply identity"), (["bucket(id)"], "not a transform"),
    ],
)  # fmt: skip
def test_a_bad_partition_term_is_explained(terms, message):
    with pytest.raises(InvalidArgument, match=message):
        ice.PartitionSpec.of(SCHEMA, *terms)


def test_columns_are_found_by_full_short_and_folded_names():
    assert [SCHEMA.field(name).field_id for name in ("items.element.n", "items.n", "index.v", "index.key.k")] == [
        10,
        10,
        14,
        13,
    ]
    assert SCHEMA.find_field("POINT.X") is None
    assert SCHEMA.find_field("POINT.X", case_sensitive=False).field_id == 7
    twins = ice.Schema((column(1, "a", "int"), column(2, "A", "int")))
    with pytest.raises(InvalidArgument, match="more than one"):
        twins.find_field("a", case_sensitive=False)
