"""Filters in the JSON of the REST catalog spec. We write the `term` form, which old and new clients both read."""

from collections.abc import Sequence
from datetime import date, time
from decimal import Decimal
from math import isfinite
from typing import Any
from uuid import UUID

from icemeta.errors import FormatError, InvalidArgument, LimitExceeded, Unsupported
from icemeta.expressions.literals import JsonText
from icemeta.expressions.tree import (
    MAX_DEPTH,
    MIRRORED,
    SETS,
    UNARY,
    AlwaysFalse,
    AlwaysTrue,
    And,
    BoundPredicate,
    Expression,
    Not,
    Op,
    Or,
    Predicate,
    all_of,
    any_of,
)
from icemeta.spec import value_to_json
from icemeta.spec.jsonio import shown

# JSON has only binary ANDs and ORs, so a flat chain from another client arrives as deep as it is long.
_MAX_CHAIN = 100_000


def expression_to_json(expression: Expression) -> Any:
    """The JSON value of a filter. Bind it first to have each literal in its column's own form."""
    if isinstance(expression, And | Or):
        return _balanced("and" if isinstance(expression, And) else "or", expression.children)
    if isinstance(expression, Not):
        return {"type": "not", "child": expression_to_json(expression.child)}
    if isinstance(expression, BoundPredicate):
        values = [value_to_json(expression.type, value) for value in expression.values]
        return _predicate_json(expression.op, expression.path, values)
    if isinstance(expression, Predicate):
        return _predicate_json(expression.op, expression.column, [_loose_json(value) for value in expression.values])
    return isinstance(expression, AlwaysTrue)


def _balanced(kind: str, children: Sequence[Expression]) -> Any:
    if len(children) == 1:
        return expression_to_json(children[0])
    middle = (len(children) + 1) // 2
    return {"type": kind, "left": _balanced(kind, children[:middle]), "right": _balanced(kind, children[middle:])}


def _predicate_json(op: Op, column: tuple[str, ...] | int, values: list[Any]) -> dict[str, Any]:
    term: Any
    if isinstance(column, int):
        term, keys = {"type": "reference", "id": column}, ("child" if op in UNARY | SETS else "left", "right")
    else:
        term, keys = ".".join(column), ("term", "value")
    operands = {} if op in UNARY else {"values": values} if op in SETS else {keys[1]: values[0]}
    return {"type": op.value, keys[0]: term, **operands}


def _loose_json(value: Any) -> Any:
    if isinstance(value, date | time):
        return value.isoformat()
    if isinstance(value, bytes):
        return value.hex()
    if isinstance(value, Decimal) and value.as_tuple().exponent == 0 and -(2**63) <= value < 2**63:
        return int(value)
    if isinstance(value, Decimal | UUID) or (isinstance(value, float) and not isfinite(value)):
        return str(value)
    if not isinstance(value, bool | int | float | str):
        raise InvalidArgument(f"The literal {shown(value)} has no JSON form until the filter is bound.")
    return value


def expression_from_json(node: Any) -> Expression:
    """Read a filter, ready to be bound."""
    return _read(node, 0)


def _read(node: Any, depth: int) -> Expression:
    if depth > MAX_DEPTH:
        raise LimitExceeded(f"The filter nests more than {MAX_DEPTH} levels deep.")
    kind = str(node).lower() if isinstance(node, bool) else _member(node, "type")
    if kind in ("true", "false"):
        return AlwaysTrue() if kind == "true" else AlwaysFalse()
    if kind == "not":
        return Not(_read(_member(node, "child"), depth + 1))
    if kind in ("and", "or"):
        return (all_of if kind == "and" else any_of)(_read(child, depth + 1) for child in _chain(node, kind))
    try:
        op = Op(kind)
    except ValueError:
        raise FormatError(f"A filter has the unknown type {shown(kind)}.") from None
    if op in UNARY:
        return Predicate(op, _column(_member(node, "child", "term")))
    if op in SETS:
        values = _member(node, "values")
        values = _member(values, "values") if isinstance(values, dict) else values
        if not isinstance(values, list):
            raise FormatError(f"The 'values' of a filter of type {kind} must be a list.")
        return Predicate(op, _column(_member(node, "child", "term")), tuple(map(_literal, values)))
    if "term" in node:
        return Predicate(op, _column(node["term"]), (_literal(_member(node, "value", "right")),))
    left, right = _member(node, "left"), _member(node, "right", "value")
    if op in MIRRORED and isinstance(right, dict) and right.get("type") == "reference":
        op, left, right = MIRRORED[op], right, left
    return Predicate(op, _column(left), (_literal(right),))


def _chain(node: Any, kind: str) -> list[Any]:
    operands, waiting = [], [node]
    while waiting:
        node = waiting.pop()
        if isinstance(node, dict) and node.get("type") == kind:
            waiting += _member(node, "right"), _member(node, "left")
        else:
            operands.append(node)
        if len(operands) + len(waiting) > _MAX_CHAIN:
            raise LimitExceeded(f"The filter joins more than {_MAX_CHAIN:,} tests with {kind.upper()}.")
    return operands


def _member(node: Any, *keys: str) -> Any:
    if not isinstance(node, dict):
        raise FormatError(f"A filter is a JSON object or a boolean, not {type(node).__name__}.")
    for key in keys:
        if key in node:
            return node[key]
    raise FormatError(f"A filter lacks its {keys[0]!r}.")


def _column(term: Any) -> tuple[str, ...] | int:
    if isinstance(term, dict):
        if term.get("type") in ("transform", "apply"):
            raise Unsupported("A filter can test a column, but not a transform or a function of one.")
        if type(term.get("id")) is int:
            return int(term["id"])
        term = _member(term, "name", "term")
    if not isinstance(term, str):
        raise FormatError(f"A filter's 'term' must name a column, not be {shown(term)}.")
    return (term,)


def _literal(value: Any) -> Any:
    if isinstance(value, dict):
        if value.get("type") != "literal":
            raise Unsupported("A filter can compare a column only with a literal.")
        value = _member(value, "value")
    if not isinstance(value, bool | int | float | str):
        raise FormatError(f"A filter's 'value' must be a single value, not {shown(value)}.")
    return JsonText(value) if isinstance(value, str) else value
