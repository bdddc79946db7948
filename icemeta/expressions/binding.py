"""Binding: from names and loose literals to field ids and values of each column's type."""

import reprlib
from collections.abc import Iterable, Iterator
from dataclasses import replace
from decimal import Decimal
from difflib import get_close_matches
from typing import Any

from icemeta.errors import InvalidArgument, LimitExceeded
from icemeta.expressions.literals import neighbours, promote
from icemeta.expressions.tree import (
    MAX_DEPTH,
    ORDERING,
    PREFIXES,
    SETS,
    UNARY,
    AlwaysFalse,
    AlwaysTrue,
    And,
    Bound,
    BoundPredicate,
    Expression,
    Not,
    Op,
    Or,
    Predicate,
    all_of,
    any_of,
)
from icemeta.spec import DoubleType, FloatType, IcebergType, NestedField, Schema, StringType, StructType

_NAMES_LISTED = 20


def parse_filter(text: str) -> Expression:
    """Read a filter written in SQL."""
    from icemeta.expressions.parser import parse  # lark loads only for those who write SQL

    return parse(text)


def as_expression(where: str | Expression | None) -> Expression:
    """What a `where` argument means. None matches every row."""
    if where is None:
        return AlwaysTrue()
    if isinstance(where, str):
        return parse_filter(where)
    if not isinstance(where, Expression):
        raise InvalidArgument(f"A filter is SQL text or an expression such as col('id') == 5, not {where!r}.")
    return where


def bind(where: str | Expression | None, schema: Schema, case_sensitive: bool = True) -> Bound:
    """Resolve a filter against a schema. Parts that are bound already follow their field ids."""

    def visit(node: Expression, negated: bool, depth: int) -> Bound:
        if depth > MAX_DEPTH:
            raise LimitExceeded(f"The filter nests more than {MAX_DEPTH} levels deep.")
        if isinstance(node, Not):
            return visit(node.child, not negated, depth + 1)
        if isinstance(node, And | Or):
            children = [visit(child, negated, depth + 1) for child in node.children]
            if isinstance(node, And) != negated:
                return all_of(_merge_lists(all_of(children), And))
            return any_of(_merge_lists(any_of(children), Or))
        if isinstance(node, BoundPredicate):
            return _rebind(node, schema, negated)
        if isinstance(node, Predicate):
            return _bind_predicate(node, schema, case_sensitive, negated)
        return AlwaysTrue() if isinstance(node, AlwaysTrue) != negated else AlwaysFalse()

    return visit(as_expression(where), False, 0)


def promoted(predicate: BoundPredicate, kind: IcebergType) -> Bound:
    """The same test of a column whose type is now `kind`."""
    if kind == predicate.type:
        return predicate
    values = [promote(predicate.type, kind, value) for value in predicate.values]
    return fit(replace(predicate, type=kind), values)


def fit(test: BoundPredicate, literals: Iterable[Any]) -> Bound:
    """`test` with these literals as its values, restated where the type cannot hold them."""
    op = test.op
    if op in UNARY:
        return test
    literals = list(literals)
    around = [_neighbours(test, literal) for literal in literals if literal is not None]
    if len(around) < len(literals) and op is not Op.IN:
        return AlwaysFalse()  # nothing is known to differ from NULL, nor to be less or greater
    if op in PREFIXES:
        return test.with_test(op, around[0][0])
    if op in ORDERING:
        below, above = around[0]
        if below == above:
            return test.with_test(op, below)
        op, value = (Op.LT_EQ, below) if op in (Op.LT, Op.LT_EQ) else (Op.GT_EQ, above)
        return AlwaysFalse() if value is None else test.with_test(op, value)
    return membership(test, {below for below, above in around if below == above}, inside=op in (Op.EQ, Op.IN))


def membership(field: BoundPredicate, values: set[Any], *, inside: bool) -> Bound:
    """The simplest test that the field is, or is not, one of these values of its type."""
    if not values:
        return AlwaysFalse() if inside else field.with_test(Op.NOT_NULL)
    op = Op.EQ if len(values) == 1 else Op.IN
    return field.with_test(op if inside else op.opposite, *sorted(values))


def _neighbours(test: BoundPredicate, literal: Any) -> tuple[Any, Any]:
    try:
        return neighbours(test.type, literal)
    except ValueError as error:
        shown = str(literal)[:80] if isinstance(literal, Decimal) else reprlib.repr(literal)
        raise InvalidArgument(f"Cannot compare {_describe(test)} with {shown}: {error}.") from None


def _describe(test: BoundPredicate) -> str:
    return f"column {'.'.join(test.path)!r} of type {test.type}"


def _merge_lists(joined: Bound, kind: type[And | Or]) -> Iterator[Bound]:
    """Turn `a = 1 OR a = 2 OR ...` into one list, which costs one pass over the files however long it is."""
    single, several = (Op.EQ, Op.IN) if kind is Or else (Op.NOT_EQ, Op.NOT_IN)
    by_field: dict[object, list[Any]] = {}
    for index, child in enumerate(joined.children if isinstance(joined, kind) else [joined]):
        key = (
            ("field", child.field_id) if isinstance(child, BoundPredicate) and child.op in (single, several) else index
        )
        by_field.setdefault(key, []).append(child)
    for first, *others in by_field.values():
        if others:
            values = {value for test in (first, *others) for value in test.values}
            yield membership(first, values, inside=several is Op.IN)
        else:
            yield first


def _rebind(node: BoundPredicate, schema: Schema, negated: bool) -> Bound:
    fields = _resolve(node.field_id, schema, True)
    path, kind = tuple(field.name for field in fields), fields[-1].type
    if not negated:
        return promoted(node if path == node.path else replace(node, path=path), kind)
    values = [promote(node.type, kind, value) for value in node.values]
    return _test(node.op, fields, values, negated)


def _bind_predicate(node: Predicate, schema: Schema, case_sensitive: bool, negated: bool) -> Bound:
    try:
        if node.op not in SETS and len(node.values) != (0 if node.op in UNARY else 1):
            raise InvalidArgument(f"A test of type {node.op.value} cannot have {len(node.values)} values.")
        return _test(node.op, _resolve(node.column, schema, case_sensitive), node.values, negated)
    except InvalidArgument as error:
        if node.place is None:
            raise
        raise InvalidArgument(f"{error}\n{node.place}") from None


def _test(op: Op, fields: tuple[NestedField, ...], literals: Iterable[Any], negated: bool) -> Bound:
    field = fields[-1]
    test = BoundPredicate(op.opposite if negated else op, field.field_id, field.type, tuple(f.name for f in fields))
    floating = isinstance(field.type, FloatType | DoubleType)
    if op in (Op.IS_NAN, Op.NOT_NAN) and not floating:
        raise InvalidArgument(f"IS NAN needs a float or a double, not {_describe(test)}.")
    if op in PREFIXES and not isinstance(field.type, StringType):
        raise InvalidArgument(f"LIKE needs a string, not {_describe(test)}.")
    literals = tuple(literals)
    bound = fit(test, literals)
    if negated and floating and op in ORDERING and literals[0] is not None:
        return bound | test.with_test(Op.IS_NAN)  # NaN fails both `x < 5` and `x >= 5`, so it passes NOT (x < 5)
    return bound


def _resolve(column: tuple[str, ...] | int, schema: Schema, case_sensitive: bool) -> tuple[NestedField, ...]:
    """The fields from the top of the schema down to the column."""
    if isinstance(column, int):
        if schema.find_field(column) is None:
            raise InvalidArgument(f"The schema has no field with id {column}.")
        path = schema.path_of(column)
    else:
        path = _walk(column, schema, case_sensitive) or _by_dotted_name(".".join(column), schema, case_sensitive)
    if not all(isinstance(parent.type, StructType) for parent in path[:-1]):
        name = ".".join(field.name for field in path)
        raise InvalidArgument(f"Column {name!r} lies inside a list or a map, so a filter cannot test it.")
    return path


def _walk(names: tuple[str, ...], schema: Schema, case_sensitive: bool) -> tuple[NestedField, ...]:
    path: list[NestedField] = []
    fields = schema.fields
    for name in names:
        found = [field for field in fields if field.name == name]
        if not found and not case_sensitive:
            found = [field for field in fields if field.name.lower() == name.lower()]
        if len(found) > 1:
            raise InvalidArgument(f"Column {name!r} could be {' or '.join(repr(field.name) for field in found)}.")
        if not found:
            return ()
        path += found
        fields = found[0].type.fields if isinstance(found[0].type, StructType) else ()
    return tuple(path)


def _by_dotted_name(name: str, schema: Schema, case_sensitive: bool) -> tuple[NestedField, ...]:
    if field := schema.find_field(name, case_sensitive):
        return schema.path_of(field.field_id)
    known = [known for known in map(schema.column_name, schema.by_id) if known]
    close = get_close_matches(name[:200].lower(), {known.lower() for known in known}, n=3)
    if close:
        hint = f"Did you mean {' or '.join(repr(k) for near in close for k in known if k.lower() == near)}?"
    else:
        hint = f"The columns are {', '.join(known[:_NAMES_LISTED])}{', ...' if len(known) > _NAMES_LISTED else ''}."
    raise InvalidArgument(f"There is no column {name[:200]!r}. {hint}")
