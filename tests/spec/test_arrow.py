from decimal import Decimal

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from icemeta import spec as ice
from icemeta.errors import InvalidArgument
from icemeta.spec import arrow, parse_type
from icemeta.testing import strategies
from tests.support.spec import SCHEMA, fixture

NAMES = "boolean int long float double decimal(38,4) decimal(5,5) date time timestamp"
NAMES += " timestamptz_ns string uuid fixed[3] binary"
each_type = pytest.mark.parametrize("kind", [parse_type(name) for name in NAMES.split()], ids=str)
few = settings(max_examples=settings.default.max_examples // 2)


def draw_column(data, kind):
    """Values, and an array of them that starts at an offset, as a slice of a batch does."""
    values = data.draw(st.lists(strategies.values(kind, nullable=True, nan=False), max_size=12))
    return values, arrow.from_internal_list(kind, values[:1] + values)[len(values[:1]) :]


@each_type
@few
@given(data=st.data())
def test_bounds_of_a_column_equal_those_of_its_values(kind, data):
    values, array = draw_column(data, kind)
    expected = [None if value is None else ice.to_bytes(kind, value) for value in values]
    assert arrow.arrow_to_bounds(kind, array).to_pylist() == expected
    decoded = arrow.bounds_to_arrow(kind, pa.chunked_array([pa.array([b"?", *expected], pa.binary())[1:]]))
    assert decoded.type == arrow.type_to_arrow(kind)
    assert repr(arrow.to_internal_list(kind, decoded)) == repr(values)


@each_type
@few
@given(data=st.data())
def test_transforms_of_a_column_equal_those_of_its_values(kind, data):
    values, array = draw_column(data, kind)
    for name in ("identity", "void", "year", "month", "day", "hour", "bucket[2147483647]", "bucket[7]", "truncate[2]"):
        transform = ice.parse_transform(name)
        if not transform.can_transform(kind):
            continue
        result = transform.result_type(kind)
        try:
            expected = [ice.to_internal(result, transform.apply(kind, value)) for value in values]
        except InvalidArgument:
            with pytest.raises(InvalidArgument, match="does not fit"):
                arrow.transform_array(transform, kind, array)
        else:
            found = arrow.transform_array(transform, kind, array)
            assert (found.type, arrow.to_internal_list(result, found)) == (arrow.type_to_arrow(result), expected)


@pytest.mark.parametrize("case", fixture("hashes"), ids=str)
def test_buckets_of_a_column_come_from_the_specs_hashes(case):
    kind = parse_type(case["type"])
    array = arrow.from_internal_list(kind, [ice.value_from_json(kind, case["value"])])
    assert arrow.transform_array(ice.BucketTransform(2**31 - 1), kind, array).to_pylist() == [case["hash"] & 0x7FFFFFFF]


def test_values_of_every_length_hash_alike():
    values = [bytes(range(255 - length, 255)) for length in range(200)]
    bucket, kind = ice.BucketTransform(2**31 - 1), ice.BinaryType()
    assert arrow.transform_array(bucket, kind, pa.array(values)).to_pylist() == [bucket.apply(kind, v) for v in values]


@pytest.mark.parametrize(("name", "value"), [("int", -(2**31)), ("long", -(2**63)), ("decimal(2,1)", Decimal("-9.9"))])
def test_a_truncated_value_never_wraps_around(name, value):
    kind = parse_type(name)
    with pytest.raises(InvalidArgument, match="does not fit"):
        arrow.transform_array(ice.TruncateTransform(10), kind, arrow.from_internal_list(kind, [value]))


@pytest.mark.parametrize(
    ("name", "bounds", "expected"),
    [
        ("long", ["ffffffff", "0200000000000000", "01", ""], [-1, 2, None, None]),
        ("double", ["0000803f", "000000000000f87f"], [1.0, None]),
        ("timestamp_ns", ["01000000", "ffffff7f"], [86_400 * 10**9, None]),
        ("int", ["0200000000000000", "0000000001000000"], [2, None]),
        ("string", ["41e2", "41"], [None, "A"]),
        ("fixed[2]", ["01", "0102"], [None, b"\x01\x02"]),
        ("decimal(9,2)", ["", "00" * 17, "ffff"], [None, None, Decimal("-0.01")]),
    ],
)
def test_promoted_bounds_are_widened_and_unusable_ones_are_null(name, bounds, expected):
    kind = parse_type(name)
    assert arrow.to_internal_list(kind, arrow.bounds_to_arrow(kind, pa.array(map(bytes.fromhex, bounds)))) == expected


@given(st.data())
def test_any_schema_and_its_values_survive_arrow(data):
    schema = data.draw(strategies.schemas(3))
    assert arrow.schema_from_arrow(arrow.schema_to_arrow(schema)) == schema
    for field in schema.fields:
        values, array = draw_column(data, field.type)
        assert (array.type, arrow.to_internal_list(field.type, array)) == (arrow.type_to_arrow(field.type), values)


@pytest.mark.parametrize(
    ("arrow_type", "name"),
    [
        (pa.uint32(), "long"), (pa.uint64(), "decimal(20, 0)"), (pa.dictionary(pa.int8(), pa.large_string()), "string"),
        (pa.timestamp("ns", "Europe/Oslo"), "timestamptz"), (pa.time32("ms"), "time"), (pa.string_view(), "string"),
        (pa.decimal256(9, -2), "decimal(11, 0)"), (pa.list_(pa.int16(), 3), "list<int>"),
    ],
    ids=str,
)  # fmt: skip
def test_an_arrow_type_becomes_one_that_holds_it(arrow_type, name):
    assert str(arrow.schema_from_arrow(pa.schema([("a", arrow_type)])).fields[0].type) == name


def test_an_arrow_type_that_iceberg_lacks_is_refused_by_column():
    with pytest.raises(InvalidArgument, match="'s.d' has the Arrow type duration"):
        arrow.schema_from_arrow(pa.schema([("s", pa.struct([("d", pa.duration("s"))]))]))


def test_ids_come_from_the_fields_then_the_mapping_and_are_otherwise_fresh():
    plain = pa.schema([("items", pa.list_(pa.struct([("n", pa.int32())]))), ("id", pa.int32())])
    assert list(arrow.schema_from_arrow(plain, ice.NameMapping.from_schema(SCHEMA)).by_id) == [5, 9, 10, 1]
    assert list(arrow.schema_from_arrow(plain).by_id) == [1, 3, 4, 2]
    grown = arrow.schema_to_arrow(SCHEMA).append(pa.field("z", pa.int32()))
    assert arrow.schema_from_arrow(grown).field("z").field_id == 15


@given(st.data())
def test_generated_data_files_are_consistent(data):
    schema = data.draw(strategies.schemas())
    spec = data.draw(strategies.partition_specs(schema))
    file = data.draw(strategies.data_files(schema, spec))
    for field, value in zip(spec.fields, file.partition, strict=True):
        if bound := (file.lower_bounds or {}).get(field.source_id):
            kind = schema.field(field.source_id).type
            assert field.transform.apply(kind, ice.from_bytes(kind, bound)) == value
