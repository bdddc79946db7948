"""Pruning never drops a matching row, and a proof of a whole match never covers a row that does not match.

The oracle judges the filter as it was written, row by row, in SQL's three-valued logic and plain Python.
"""

import math
import operator
import struct
from decimal import Decimal
from functools import cache
from uuid import UUID

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from icemeta.expressions import And, Not, Op, Or, Predicate, bind, expression_from_json, expression_to_json
from icemeta.expressions.rows import evaluate
from icemeta.manifests import DataFile
from icemeta.scan.search import find_entries, judge_files
from icemeta.spec import parse_transform, to_bytes, type_from_json
from icemeta.spec.arrow import from_internal_list
from tests.support.scan import Lake, schema_of, spec_of

DAY, HOUR = 86_400_000_000, 3_600_000_000
SINGLE_TENTH = struct.unpack("f", struct.pack("f", 0.1))[0]


def around(*centres):
    return sorted({centre + offset for centre in centres for offset in (-1, 0, 1)})


MICROS = around(0, HOUR, -HOUR, DAY, -DAY, -31 * DAY, -365 * DAY, 365 * DAY)
NANOS = around(0, 1000, -1000, -1000 * HOUR, -1000 * DAY, 365_000 * DAY)
CALENDAR = ["year", "month", "day"]
# Values that crowd the edges of partitions and types, then literals that the type cannot hold, then transforms.
TYPES = {
    "boolean": ([False, True], [], []),
    "int": ([-(2**31), *around(-10, 0, 10), 2**31 - 1], [-(2**40), -0.5, 9.5, 2**31], ["truncate[10]", "truncate[1]"]),
    "long": ([-(2**63), -(2**31), *around(-7, 0, 7), 2**63 - 1], [2**63, Decimal("6.5"), math.inf], ["truncate[7]"]),
    "float": ([-math.inf, -1.5, -0.0, 0.0, SINGLE_TENTH, 2.0**24, math.inf, math.nan], [1e300, -1e-60, 2**24 + 1], []),
    "double": ([-math.inf, -1.5, -0.0, 0.0, 0.1, 2.0**53, math.inf, math.nan], [2**53 + 1, -(10**400)], []),
    "decimal(4,2)": (
        [Decimal(unscaled).scaleb(-2) for unscaled in (-9999, *around(-50, 0, 50), 9999)],
        [Decimal("0.495"), Decimal("-0.001"), 100, Decimal("-99.995")],
        ["truncate[50]"],
    ),
    "decimal(38,0)": ([Decimal(n) for n in (0, *around(10**37))], [Decimal(10**38)], ["truncate[10]"]),
    "date": (around(-365, -31, 0, 31, 365), [], CALENDAR),
    "time": ([0, 1, HOUR, DAY - 1], [], []),
    "timestamp": (MICROS, [], [*CALENDAR, "hour"]),
    "timestamptz": (MICROS, [], [*CALENDAR, "hour"]),
    "timestamp_ns": (NANOS, [], [*CALENDAR, "hour"]),
    "timestamptz_ns": (NANOS, [], ["day"]),
    "string": (
        ["", "a", "ab", "ab\0", "abc", "abd", "ac", "b", "a%'_", "é•x", "\uffff", "😀😀😀"],
        [],
        ["truncate[2]"],
    ),
    "binary": ([b"", b"\0", b"\1", b"\1\xff", b"\1\xff\7", b"\2", b"\x80", b"\xff\xff\xff"], [], ["truncate[2]"]),
    "fixed[2]": ([b"\0\0", b"\0\xff", b"\x7f\0", b"\x80\0", b"\xff\xff"], [b"\0", b"\x80\0\0"], []),
    "uuid": ([UUID(int=n) for n in (0, 1, 2**63, 2**127 - 1, 2**127, 2**128 - 1)], [], []),
}
CASES = [
    (kind, transform)
    for kind, (_, _, own) in TYPES.items()
    for transform in ["identity", "void", *own, *(() if kind in ("boolean", "float", "double") else ["bucket[3]"])]
]
COMPARISONS = {
    Op.EQ: operator.eq,
    Op.NOT_EQ: operator.ne,
    Op.LT: operator.lt,
    Op.LT_EQ: operator.le,
    Op.GT: operator.gt,
    Op.GT_EQ: operator.ge,
}


def oracle(node, row):
    """True, False, or None for SQL's unknown."""
    if isinstance(node, Not):
        inner = oracle(node.child, row)
        return None if inner is None else not inner
    if isinstance(node, And | Or):
        parts, decisive = [oracle(child, row) for child in node.children], isinstance(node, Or)
        return decisive if decisive in parts else None if None in parts else not decisive
    value = row[node.column[0]]
    if node.op is Op.IS_NULL:
        return value is None
    if node.op is Op.IS_NAN:
        return value != value
    if value is None:
        return None
    if node.op is Op.IN:
        return any(value == literal for literal in node.values) or (None if None in node.values else False)
    if node.op is Op.STARTS_WITH:
        return value.startswith(node.values[0])
    return COMPARISONS[node.op](value, node.values[0])


def literals_of(kind):
    return [value for value in TYPES[kind][0] + TYPES[kind][1] if value == value]


def single_tests(kind, name="x"):
    ops = [*COMPARISONS, *([Op.STARTS_WITH] if kind == "string" else [])]
    unary = [Op.IS_NULL, *([Op.IS_NAN] if kind in ("float", "double") else [])]
    compared = [Predicate(op, (name,), (value,)) for op in ops for value in literals_of(kind)]
    return compared + [Predicate(op, (name,)) for op in unary]


@cache
def filters(kind):
    lists = st.lists(st.sampled_from([*literals_of(kind), None]), min_size=1, max_size=4)
    on_x = st.sampled_from(single_tests(kind)) | lists.map(lambda values: Predicate(Op.IN, ("x",), tuple(values)))
    on_y = st.sampled_from([Predicate(op, ("y",), (1,)) for op in COMPARISONS])
    return st.recursive(
        on_x | on_y,
        lambda inner: inner.map(Not) | st.tuples(inner, inner).map(And) | st.tuples(inner, inner).map(Or),
        max_leaves=4,
    )


def cut(lower, upper):
    """Bounds as a writer leaves them with `truncate(2)`."""
    if not isinstance(upper, str | bytes) or len(upper) <= 2:
        return lower[:2] if isinstance(lower, str | bytes) else lower, upper
    if isinstance(upper, str):
        return lower[:2], upper[0] + chr(ord(upper[1]) + 1)
    kept = upper[:2].rstrip(b"\xff")
    return lower[:2], kept[:-1] + bytes([kept[-1] + 1]) if kept else None


def writers_order(value):
    if isinstance(value, UUID):  # Java's, which is not the order that filters use
        return struct.unpack(">qq", value.bytes)
    return (value, math.copysign(1, value)) if isinstance(value, float) else value


MAPS = ["value_counts", "null_value_counts", "nan_value_counts", "lower_bounds", "upper_bounds"]


def describe(path, kind, partition, rows, missing=()):
    maps = {name: {} for name in MAPS}
    for field_id, (name, column_type) in enumerate([("x", type_from_json(kind)), ("y", type_from_json("int"))], 1):
        values = [row[name] for row in rows]
        ordinary = sorted((value for value in values if value is not None and value == value), key=writers_order)
        maps["value_counts"][field_id] = len(values)
        maps["null_value_counts"][field_id] = values.count(None)
        maps["nan_value_counts"][field_id] = sum(value != value for value in values)
        for side, bound in zip(MAPS[3:], cut(ordinary[0], ordinary[-1]) if ordinary else (), strict=False):
            if bound is not None:
                maps[side][field_id] = to_bytes(column_type, bound)
    kept = {name: found for name, found in maps.items() if name not in missing}
    return DataFile(
        file_path=path, record_count=len(rows), file_size_in_bytes=1, partition=partition, spec_id=0, **kept
    )


def lay_out(kind, transform, groups):
    """A table with a manifest for each group of rows, and in it a file for each partition."""
    lake = Lake(schema_of(x=kind, y="int"), spec_of(("p", transform, 1)), version=3)
    source, contents, manifests = type_from_json(kind), {}, []
    for rows, missing in groups:
        partitions = {}
        for row in rows:
            value = parse_transform(transform).apply(source, row["x"])
            if transform.startswith("truncate") and kind in ("int", "long") and value is not None:
                half = 2 ** (31 if kind == "int" else 63)
                value = (value + half) % (2 * half) - half  # Java's arithmetic wraps around
            if kind != "decimal(4,2)" or value != -100:  # a partition past the precision cannot be written
                partitions.setdefault(repr(value), (value, []))[1].append(row)
        manifests.append([])
        for value, own in partitions.values():
            contents[path := f"f{len(contents)}"] = own
            manifests[-1].append(describe(path, kind, (value,), own, missing))
    lake.commit(*filter(None, manifests))
    return lake, [file for files in manifests for file in files], contents


def matches(bound, kind, rows):
    x = from_internal_list(type_from_json(kind), [row["x"] for row in rows])
    return evaluate(bound, pa.table({"x": x, "y": pa.array([row["y"] for row in rows], pa.int32())})).to_pylist()


@pytest.mark.parametrize("kind", TYPES)
@settings(max_examples=max(8, settings().max_examples // 3))
@given(data=st.data())
def test_a_plan_keeps_every_matching_row_and_proves_only_true_matches(kind, data):
    transform = data.draw(st.sampled_from([transform for own, transform in CASES if own == kind]))
    row = st.fixed_dictionaries({"x": st.sampled_from([*TYPES[kind][0], None]), "y": st.sampled_from([0, 1, None])})
    group = st.tuples(st.lists(row, min_size=1, max_size=4), st.sets(st.sampled_from(MAPS), max_size=2))
    lake, _, contents = lay_out(kind, transform, data.draw(st.lists(group, min_size=2, max_size=5)))
    for where in data.draw(st.lists(filters(kind), min_size=3, max_size=3)):
        expected = {path: [oracle(where, row) is True for row in rows] for path, rows in contents.items()}
        scan = lake.scan(where)
        tasks = {task.file.file_path: task for task in scan.plan_files()}
        assert {path for path, rows in expected.items() if any(rows)} <= tasks.keys()
        for path, task in tasks.items():
            assert matches(task.residual, kind, contents[path]) == expected[path]
        for found in find_entries(lake.metadata, lake.storage, lake.manifests(), where=scan.filter):
            for entry, whole in zip(found.entries, found.whole, strict=True):
                assert not whole or all(expected[entry.data_file.file_path])


@pytest.mark.parametrize(("kind", "transform"), CASES)
def test_every_single_test_is_judged_soundly_at_every_edge(kind, transform):
    values = [*TYPES[kind][0], None]
    if transform == "void":  # statistics decide, so take pairs and runs of values
        groups = [([{"x": a, "y": 0}, {"x": b, "y": 0}], ()) for i, a in enumerate(values) for b in values[i:][:6]]
        groups += [([{"x": value, "y": 0} for value in values[i : i + 4]], ()) for i in range(len(values))]
    else:  # the partition decides
        groups = [([{"x": value, "y": 0} for value in values], MAPS)]
    lake, files, contents = lay_out(kind, transform, groups)
    for where in [form for test in single_tests(kind) for form in (test, Not(test))][:: 1 if len(values) < 15 else 3]:
        may, whole = judge_files(lake.metadata, files, bind(where, lake.metadata.schema()))
        for file, may_match, must_match in zip(files, may, whole, strict=True):
            expected = [oracle(where, row) is True for row in contents[file.file_path]]
            assert may_match >= any(expected) and must_match <= all(expected), (str(where), contents[file.file_path])
            if transform == "identity":
                assert may_match == must_match, "an identity partition leaves no doubt"


@pytest.mark.parametrize("kind", TYPES)
@given(data=st.data())
def test_rows_match_as_sql_says_and_a_filter_survives_text_and_json(kind, data):
    schema, where = schema_of(x=kind, y="int"), data.draw(filters(kind))
    rows = [{"x": x, "y": y} for x in [*TYPES[kind][0], None] for y in (0, 1, None)]
    bound = bind(where, schema)
    assert matches(bound, kind, rows) == [oracle(where, row) is True for row in rows]
    assert bind(str(bound), schema) == bound
    assert bind(expression_from_json(expression_to_json(bound)), schema) == bound
