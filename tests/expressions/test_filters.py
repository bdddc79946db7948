import pickle
from datetime import UTC, date, datetime, timedelta, timezone
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from icemeta.errors import FormatError, InvalidArgument, LimitExceeded, Unsupported
from icemeta.expressions import Not, any_of, bind, col, expression_from_json, expression_to_json, parse_filter
from icemeta.expressions.projection import project_inclusive, project_strict
from icemeta.expressions.rows import evaluate
from tests.support.scan import schema_of, spec_of

ADDRESS = {"type": "struct", "fields": [{"id": 50, "name": "city", "type": "string", "required": False}]}
TAGS = {"type": "list", "element-id": 51, "element": "string", "element-required": False}
SCHEMA = schema_of(
    id="int",
    name="string",
    ts="timestamp",
    tz="timestamptz",
    ns="timestamp_ns",
    day="date",
    price="decimal(5,2)",
    f="float",
    ok="boolean",
    raw="binary",
    address=ADDRESS,
    tags=TAGS,
    **{"a.b": "int", "order by": "int", "notes": "string", "date": "date"},
)


@pytest.mark.parametrize(
    ("text", "meaning"),
    [
        ("id = 1 or id > 5 and ok", "id = 1 OR id > 5 AND ok = TRUE"),
        ("(id == 1 OR id <> 5) AND NOT ok", "(id = 1 OR id != 5) AND ok != TRUE"),
        ("5 < id", "id > 5"),
        ("id not between -1 and +3 and notes = ''", "(id < -1 OR id > 3) AND notes = ''"),
        ("name = 'it''s'\n", "name = 'it''s'"),
        (r"name NOT LIKE 'a\_b%'", r"name NOT LIKE 'a\_b%'"),
        ("name like 'ab'", "name = 'ab'"),
        ('"a.b" = 1 AND `order by` = 2 AND address.city IS NOT NULL', None),
        ("date = DATE '2024-03-09'", "date = '2024-03-09'"),
        ("raw = x'01FF'", "raw = X'01ff'"),
        ("ok IS NOT TRUE", "ok IS NULL OR ok != TRUE"),
        ("id = 3 OR name = 'a' OR id IN (2, 1)", "id IN (1, 2, 3) OR name = 'a'"),
        # Null
        ("id = NULL OR NOT id = NULL", "FALSE"),
        ("id IN (1, NULL)", "id = 1"),
        ("id NOT IN (1, NULL)", "FALSE"),
        ("NOT f < 5", "f >= 5.0 OR f IS NAN"),
        # Literals that the type cannot hold
        ("id < 1.5", "id <= 1"),
        ("id > -1.5", "id >= -1"),
        ("id = 1.5", "FALSE"),
        ("id != 1.5", "id IS NOT NULL"),
        ("id < 1e999999999", "id <= 2147483647"),
        ("id > 1e-999999999", "id >= 1"),
        ("id > 2147483648", "FALSE"),
        ("price >= 0.001", "price >= 0.01"),
        ("price = 7", "price = 7.00"),
        ("f = 0.1", "f = 0.10000000149011612"),
        ("f > 16777217", "f >= 16777218.0"),
        ("day < '2024-03-09 12:00'", "day <= '2024-03-09'"),
        ("ts > '1969-12-31 23:59:59.9999995'", "ts >= '1970-01-01T00:00:00.000000'"),
        ("ns = '2024-03-09T01:02:03.123456789'", "ns = '2024-03-09T01:02:03.123456789'"),
        ("ns > '2300-01-01'", "FALSE"),
        ("tz = '2024-03-09 01:00+02:00'", "tz = '2024-03-08T23:00:00.000000+00:00'"),
        ("tz = '2024-03-09'", "tz = '2024-03-09T00:00:00.000000+00:00'"),
    ],
)
def test_sql_binds_to_what_it_means(text, meaning):
    assert str(bind(text, SCHEMA)) == (meaning or text.replace("`", '"'))


@pytest.mark.parametrize(
    ("built", "text"),
    [
        ((col("id") >= 1) & ~col("name").startswith("a%"), r"id >= 1 AND name NOT LIKE 'a\%%'"),
        (col("address.city").isin({"x", "y"}) | col("a.b").is_null(), "address.city IN ('x', 'y') OR a.b IS NULL"),
        (col("id").isin(pa.chunked_array([[2], [1, None]])), "id IN (1, 2)"),
        (col("id").not_in(np.array([2, 1])), "id NOT IN (1, 2)"),
        (col("id").isin([]), "FALSE"),
        (col("f").not_null() & col("f").not_nan(), "f IS NOT NULL AND f IS NOT NAN"),
        (col("ns").isin(pa.array([1], pa.timestamp("ns"))), "ns = '1970-01-01 00:00:00.000000001'"),
        (col("ts") == np.datetime64("2024-01-01T00:00:00", "ns"), "ts = '2024-01-01'"),
        (col("ts").between(date(2024, 1, 1), datetime(2024, 1, 2)), "ts BETWEEN '2024-01-01' AND '2024-01-02'"),
        (col("tz") < datetime(2024, 1, 1, 2, tzinfo=timezone(timedelta(hours=2))), "tz < '2024-01-01'"),
        (col("price") == 0.1, "price = 0.10"),
        (col("price") == Decimal("1.5"), "price = '1.5'"),
    ],
)
def test_python_expressions_mean_the_same_as_sql(built, text):
    assert bind(built, SCHEMA) == bind(text, SCHEMA) == pickle.loads(pickle.dumps(bind(built, SCHEMA)))


@pytest.mark.parametrize(
    ("text", "message", "offset"),
    [
        ("id = 1 AND nmae = 'a'", "no column 'nmae'. Did you mean 'name'", 11),
        ("ID = 1", "Did you mean 'id'", 0),
        ("zzz = 1", "The columns are id, name, ts", 0),
        ("id = 1 AND", "ends too early", 10),
        ("(id = 1", r"ends too early: expected .*'\)'", 7),
        ("id = = 1", "'=' in place of a value", 5),
        ('name = "bob"', "Text goes in single quotes", 7),
        ("name = 'bob", "never closed", 7),
        ("id = 1; x", "unexpected ';'", 6),
        ("day = 2024-01-01", "Dates go in single quotes", 10),
        ("day > 20240101", "takes a date", 0),
        ("ok AND id = 'x'", "column 'id' of type int with 'x'", 7),
        ("name = 5", "takes text", 0),
        ("name LIKE '%a'", "prefix", 10),
        ("id LIKE '1%'", "LIKE needs a string", 0),
        ("id IS NAN", "needs a float", 0),
        ("f = NaN", "IS NAN", 4),
        ("f = 'nan'", "IS NAN", 0),
        ("raw = X'0'", "hexadecimal", 6),
        ("ts = '2024-01-01T00:00Z'", "no time zone", 0),
        ("tags.element = 'a'", "inside a list", 0),
        ("address = 1", "IS NULL", 0),
    ],
)
def test_a_mistake_is_named_and_pointed_at(text, message, offset):
    with pytest.raises(InvalidArgument, match=message) as raised:
        bind(text, SCHEMA)
    assert str(raised.value).splitlines()[1:] == [f"  {text}", f"  {' ' * offset}^"]


@pytest.mark.parametrize(
    "mistake",
    [
        lambda: col("id") == 1 and col("id") == 2,
        lambda: 1 < col("id") < 5,
        lambda: col("id") == 1 & col("id") == 2,
        lambda: col("id") == None,  # noqa: E711
        lambda: (col("id") == 1) & True,
        lambda: col("name").isin("abc"),
        lambda: bind(col("id"), SCHEMA),
        lambda: bind(col("id") == True, SCHEMA),  # noqa: E712
        lambda: bind(col("id") == col("a.b"), SCHEMA),
        lambda: bind(col("ts") == datetime(2024, 1, 1, tzinfo=UTC), SCHEMA),
        lambda: bind("  ", SCHEMA),
    ],
)
def test_python_that_would_silently_mean_something_else_is_refused(mistake):
    with pytest.raises(InvalidArgument):
        mistake()


def test_case_is_ignored_on_request_unless_that_is_ambiguous():
    assert str(bind("ADDRESS.City = 'x'", SCHEMA, case_sensitive=False)) == "address.city = 'x'"
    with pytest.raises(InvalidArgument, match="'ab' or 'AB'"):
        bind("Ab = 1", schema_of(ab="int", AB="int"), case_sensitive=False)


def test_a_bound_filter_follows_its_field_through_a_rename_and_a_promotion():
    old = bind("d = '1970-01-02'", schema_of(d="date"))
    assert str(bind(~old, schema_of(at="timestamp"))) == "at != '1970-01-02T00:00:00.000000'"


def test_nesting_and_length_are_limited_but_long_chains_are_not():
    deep, deep_json = col("id") == 1, True
    for _ in range(5000):
        deep, deep_json = Not(deep), {"type": "not", "child": deep_json}
    for where in ("(" * 5000 + "ok" + ")" * 5000, "ok" + " " * 8_000_000, deep):
        with pytest.raises(LimitExceeded):
            bind(where, SCHEMA)
    with pytest.raises(LimitExceeded):
        expression_from_json(deep_json)
    chain = parse_filter(" OR ".join(f"id > {i}" for i in range(2000)))
    assert bind(expression_from_json(expression_to_json(chain)), SCHEMA) == bind(chain, SCHEMA)
    assert bind(any_of(col("id") == i for i in range(2000)), SCHEMA).values == tuple(range(2000))


def test_a_null_struct_makes_its_fields_null():
    address = pa.StructArray.from_arrays([pa.array(["x", "x", None])], ["city"], mask=pa.array([False, True, False]))
    rows = pa.table({"address": address})
    assert evaluate(bind("address.city = 'x'", SCHEMA), rows).to_pylist() == [True, False, False]
    assert evaluate(bind("address IS NULL", SCHEMA), rows).to_pylist() == [False, True, False]


def test_json_has_the_rest_specs_form():
    assert expression_to_json(bind("day < '2024-03-09' AND (raw IN (X'0a', X'ff') OR f IS NAN)", SCHEMA)) == {
        "type": "and",
        "left": {"type": "lt", "term": "day", "value": "2024-03-09"},
        "right": {
            "type": "or",
            "left": {"type": "in", "term": "raw", "values": ["0a", "ff"]},
            "right": {"type": "is-nan", "term": "f"},
        },
    }


@pytest.mark.parametrize(
    ("form", "text"),
    [
        ({"type": "true"}, "TRUE"),
        ({"type": "lt", "left": 5, "right": {"type": "reference", "name": "id"}}, "id > 5"),
        ({"type": "eq", "left": {"type": "reference", "id": 1}, "right": {"type": "literal", "value": 5}}, "id = 5"),
        (
            {
                "type": "not-in",
                "child": {"type": "reference", "name": "id"},
                "values": {"type": "literals", "values": [2, 1], "data-type": "int"},
            },
            "id NOT IN (1, 2)",
        ),
    ],
)
def test_both_json_forms_are_read(form, text):
    assert str(bind(expression_from_json(form), SCHEMA)) == text


@pytest.mark.parametrize(
    ("form", "error", "message"),
    [
        ({"type": "eq", "term": "id"}, FormatError, "'value'"),
        ({"type": "near"}, FormatError, "near"),
        ({"type": "and", "left": [], "right": True}, FormatError, "list"),
        (
            {"type": "is-null", "term": {"type": "transform", "transform": "day", "term": "ts"}},
            Unsupported,
            "transform",
        ),
    ],
)
def test_bad_json_names_the_fault(form, error, message):
    with pytest.raises(error, match=message):
        expression_from_json(form)


@pytest.mark.parametrize(
    ("transform", "text", "inclusive", "strict"),
    [
        ("day", "ts < '2024-01-02'", "p <= '2024-01-01'", "p < '2024-01-02'"),
        ("day", "ts >= '1969-12-31 12:00'", "p >= '1969-12-31'", "p > '1969-12-31'"),
        ("day", "ts = '2024-01-02'", "p = '2024-01-02'", "FALSE"),
        ("day", "day = '2024-01-02'", "p = '2024-01-02'", "p = '2024-01-02'"),
        ("month", "day > '1969-12-31'", "p >= 0", "p > -1"),
        ("bucket[100]", "id = 34", "p = 79", "FALSE"),  # the spec hashes 34 to 2017239379
        ("bucket[100]", "id != 34", "p IS NOT NULL", "p != 79"),
        ("bucket[100]", "id > 34", "p IS NOT NULL", "FALSE"),
        ("truncate[16]", "id <= 31", "p <= 16", "p < 32"),
        ("truncate[2]", "name LIKE 'abc%'", "p = 'ab'", "FALSE"),
        ("truncate[2]", "name LIKE 'ab%'", "p LIKE 'ab%'", "p LIKE 'ab%'"),
        ("truncate[2]", "name = 'a'", "p = 'a'", "p = 'a'"),
        ("void", "id IS NULL", "TRUE", "FALSE"),
        ("zorder", "id = 1", "TRUE", "FALSE"),
    ],
)
def test_projections_are_as_tight_as_the_transform_allows(transform, text, inclusive, strict):
    bound = bind(text, SCHEMA)
    spec = spec_of(("p", transform, bound.field_id))
    assert str(project_inclusive(bound, spec, spec.partition_type(SCHEMA))) == inclusive
    assert str(project_strict(bound, spec, spec.partition_type(SCHEMA))) == strict
