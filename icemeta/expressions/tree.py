"""The values that a filter is made of.

A filter as the user wrote it holds `Predicate`s on names. Binding gives `BoundPredicate`s on field ids, with literals
in the column's own type and every NOT pushed into the leaves. A bound filter is therefore only ANDs and ORs, in which
SQL's "unknown" can be read as false, and every evaluator gets by with two truth values.
"""

import re
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass, field
from datetime import date, time
from decimal import Decimal
from enum import Enum
from functools import reduce
from math import isinf
from typing import Any, NoReturn, TypeAlias, TypeVar
from uuid import UUID

from icemeta.errors import InvalidArgument
from icemeta.spec import IcebergType, value_to_json

T = TypeVar("T")

MAX_DEPTH = 100
"""How deep AND, OR, NOT and parentheses may nest. A chain of one operator is one level, however long."""

_SHOWN_AROUND_A_PLACE = 60
_KEYWORDS = frozenset({"and", "or", "not", "in", "between", "is", "null", "nan", "like", "true", "false"})


class Op(Enum):
    """A test of one column. The values are the REST spec's names."""

    EQ = "eq"
    NOT_EQ = "not-eq"
    LT = "lt"
    GT_EQ = "gt-eq"
    GT = "gt"
    LT_EQ = "lt-eq"
    IN = "in"
    NOT_IN = "not-in"
    STARTS_WITH = "starts-with"
    NOT_STARTS_WITH = "not-starts-with"
    IS_NULL = "is-null"
    NOT_NULL = "not-null"
    IS_NAN = "is-nan"
    NOT_NAN = "not-nan"

    @property
    def opposite(self) -> "Op":
        """The test that passes exactly those values, other than null and NaN, that this one fails."""
        return _OPPOSITES[self]


_OPPOSITES = {op: list(Op)[index ^ 1] for index, op in enumerate(Op)}  # the members are declared in pairs

UNARY = frozenset({Op.IS_NULL, Op.NOT_NULL, Op.IS_NAN, Op.NOT_NAN})
ORDERING = frozenset({Op.LT, Op.LT_EQ, Op.GT, Op.GT_EQ})
SETS = frozenset({Op.IN, Op.NOT_IN})
PREFIXES = frozenset({Op.STARTS_WITH, Op.NOT_STARTS_WITH})
PASSES_NULL = frozenset({Op.IS_NULL, Op.NOT_NAN})
PASSES_NAN = frozenset({Op.IS_NAN, Op.NOT_NULL, Op.NOT_EQ, Op.NOT_IN})
MIRRORED = {Op.EQ: Op.EQ, Op.NOT_EQ: Op.NOT_EQ, Op.LT: Op.GT, Op.GT: Op.LT, Op.LT_EQ: Op.GT_EQ, Op.GT_EQ: Op.LT_EQ}
"""What a comparison becomes when its sides change places."""

SQL = {
    Op.EQ: "=",
    Op.NOT_EQ: "!=",
    Op.LT: "<",
    Op.LT_EQ: "<=",
    Op.GT: ">",
    Op.GT_EQ: ">=",
    Op.IN: "IN",
    Op.NOT_IN: "NOT IN",
    Op.STARTS_WITH: "LIKE",
    Op.NOT_STARTS_WITH: "NOT LIKE",
    Op.IS_NULL: "IS NULL",
    Op.NOT_NULL: "IS NOT NULL",
    Op.IS_NAN: "IS NAN",
    Op.NOT_NAN: "IS NOT NAN",
}


class Expression:
    """A filter. Combine filters with `&`, `|` and `~`; `str()` gives SQL that parses to the same filter."""

    __slots__ = ()

    def __and__(self, other: "Expression") -> "Expression":
        return all_of((self, other))

    def __or__(self, other: "Expression") -> "Expression":
        return any_of((self, other))

    def __invert__(self) -> "Expression":
        return Not(self)

    def __bool__(self) -> bool:
        # Python's `a and b` would silently keep only b, and a delete would then drop too much.
        raise InvalidArgument("Combine filters with &, | and ~, not with and, or, not or a chained comparison.")


Bound: TypeAlias = Expression
"""A filter that `bind` returned."""


@dataclass(frozen=True, slots=True)
class AlwaysTrue(Expression):
    def __str__(self) -> str:
        return "TRUE"


@dataclass(frozen=True, slots=True)
class AlwaysFalse(Expression):
    def __str__(self) -> str:
        return "FALSE"


@dataclass(frozen=True, slots=True)
class And(Expression):
    children: tuple[Expression, ...]

    def __str__(self) -> str:
        return " AND ".join(f"({child})" if isinstance(child, Or) else str(child) for child in self.children)


@dataclass(frozen=True, slots=True)
class Or(Expression):
    children: tuple[Expression, ...]

    def __str__(self) -> str:
        return " OR ".join(map(str, self.children))


@dataclass(frozen=True, slots=True)
class Not(Expression):
    child: Expression

    def __str__(self) -> str:
        return f"NOT ({self.child})"


@dataclass(frozen=True, slots=True)
class Place:
    """A position in a filter's text. It prints as that line, with a caret below."""

    text: str
    offset: int

    def __str__(self) -> str:
        start = max(self.text.rfind("\n", 0, self.offset) + 1, self.offset - _SHOWN_AROUND_A_PLACE)
        line = self.text[start : self.offset + _SHOWN_AROUND_A_PLACE].partition("\n")[0]
        shown = "".join(character if character.isprintable() else " " for character in line)
        return f"  {shown}\n  {' ' * (self.offset - start)}^"


@dataclass(frozen=True, slots=True)
class Predicate(Expression):
    """A test of a column given by its path of names, or by its field id. None among the values is SQL's NULL."""

    op: Op
    column: tuple[str, ...] | int
    values: tuple[Any, ...] = ()
    place: Place | None = field(default=None, compare=False, repr=False)

    def __str__(self) -> str:
        return _predicate_sql(self.op, self.column, self.values)


@dataclass(frozen=True, slots=True)
class BoundPredicate(Expression):
    """A test of a field. Values are in internal form, sorted, and never null, NaN or -0.0."""

    op: Op
    field_id: int
    type: IcebergType
    path: tuple[str, ...]
    values: tuple[Any, ...] = field(default=(), hash=False)
    prepared: dict[str, Any] = field(default_factory=dict, init=False, compare=False, repr=False)
    """The values as evaluators need them, so that a long list is converted once and not for every batch."""

    def with_test(self, op: Op, *values: Any) -> "BoundPredicate":
        """Another test of the same field."""
        return BoundPredicate(op, self.field_id, self.type, self.path, values)

    def __reduce__(self) -> tuple[Any, ...]:
        return BoundPredicate, (self.op, self.field_id, self.type, self.path, self.values)

    def __str__(self) -> str:
        as_written = (bool, float, Decimal, bytes)
        values = [value if isinstance(value, as_written) else value_to_json(self.type, value) for value in self.values]
        return _predicate_sql(self.op, self.path, values)


class Column:
    """A column to build filters on; see `col`."""

    __slots__ = ("path",)

    def __init__(self, path: tuple[str, ...]) -> None:
        self.path = path

    def __repr__(self) -> str:
        return f"col({', '.join(map(repr, self.path))})"

    def _compare(self, op: Op, value: Any) -> Expression:
        if value is None:
            raise InvalidArgument(f"A comparison of {self} with None matches no row. Use is_null() or not_null().")
        return Predicate(op, self.path, (value,))

    def __eq__(self, value: Any) -> Expression:  # type: ignore[override]
        return self._compare(Op.EQ, value)

    def __ne__(self, value: Any) -> Expression:  # type: ignore[override]
        return self._compare(Op.NOT_EQ, value)

    def __lt__(self, value: Any) -> Expression:
        return self._compare(Op.LT, value)

    def __le__(self, value: Any) -> Expression:
        return self._compare(Op.LT_EQ, value)

    def __gt__(self, value: Any) -> Expression:
        return self._compare(Op.GT, value)

    def __ge__(self, value: Any) -> Expression:
        return self._compare(Op.GT_EQ, value)

    def __and__(self, other: Any) -> NoReturn:
        raise InvalidArgument(f"& and | bind tighter than comparisons, so write ({self} == 1) & (...) in parentheses.")

    __or__ = __rand__ = __ror__ = __and__

    def between(self, low: Any, high: Any) -> Expression:
        """Both ends are included."""
        return self._compare(Op.GT_EQ, low) & self._compare(Op.LT_EQ, high)

    def isin(self, values: Iterable[Any]) -> Expression:
        """`values` is any collection, or an Arrow or NumPy array."""
        if isinstance(values, str | bytes) or not hasattr(values, "__iter__"):
            raise InvalidArgument(f"{self}.isin() takes a collection of values, not {values!r}.")
        return Predicate(Op.IN, self.path, _python_values(values))

    def not_in(self, values: Iterable[Any]) -> Expression:
        return ~self.isin(values)

    def startswith(self, prefix: str) -> Expression:
        return self._compare(Op.STARTS_WITH, prefix)

    def is_null(self) -> Expression:
        return Predicate(Op.IS_NULL, self.path)

    def not_null(self) -> Expression:
        return Predicate(Op.NOT_NULL, self.path)

    def is_nan(self) -> Expression:
        return Predicate(Op.IS_NAN, self.path)

    def not_nan(self) -> Expression:
        return Predicate(Op.NOT_NAN, self.path)


def col(name: str, *nested: str) -> Column:
    """A column by name. A struct's field is `col("address.city")`, or `col("address", "city")` if names hold dots."""
    return Column((name, *nested))


def _python_values(values: Any) -> tuple[Any, ...]:
    if not hasattr(values, "to_pylist"):
        return tuple(values)
    if getattr(values.type, "unit", None) == "ns":  # a datetime would lose the last three digits
        values = values.cast("string")
    return tuple(values.to_pylist())


def all_of(filters: Iterable[Expression]) -> Expression:
    """The AND of any number of filters."""
    return _join(filters, And, AlwaysTrue, AlwaysFalse)


def any_of(filters: Iterable[Expression]) -> Expression:
    """The OR of any number of filters."""
    return _join(filters, Or, AlwaysFalse, AlwaysTrue)


def _join(
    filters: Iterable[Expression], kind: type[And | Or], neutral: type[Expression], decisive: type[Expression]
) -> Expression:
    children: list[Expression] = []
    decided = False
    for child in filters:  # to the end, so that a lazy caller still reports a mistake in a later child
        if isinstance(child, kind):
            children += child.children
        elif isinstance(child, decisive):
            decided = True
        elif not isinstance(child, Expression):
            raise InvalidArgument(f"{child!r} is not a filter. Put each comparison in parentheses before & or |.")
        elif not isinstance(child, neutral):
            children.append(child)
    if decided:
        return decisive()
    return kind(tuple(children)) if len(children) > 1 else children[0] if children else neutral()


def predicates(bound: Bound) -> Iterator[BoundPredicate]:
    """The leaves of a bound filter, left to right."""
    if isinstance(bound, And | Or):
        for child in bound.children:
            yield from predicates(child)
    elif isinstance(bound, BoundPredicate):
        yield bound
    elif not isinstance(bound, AlwaysTrue | AlwaysFalse):
        raise InvalidArgument(f"The filter {bound} is not bound. Pass it through bind() first.")


def field_ids(bound: Bound) -> set[int]:
    """The fields that a bound filter reads."""
    return {predicate.field_id for predicate in predicates(bound)}


def fold(bound: Bound, leaf: Callable[[BoundPredicate], T], true: T, false: T) -> T:
    """Evaluate a bound filter over anything that has `&` and `|`: booleans, masks or other filters."""
    if isinstance(bound, BoundPredicate):
        return leaf(bound)
    if isinstance(bound, And | Or):
        parts: Iterator[Any] = (fold(child, leaf, true, false) for child in bound.children)
        if isinstance(true, Expression):
            return all_of(parts) if isinstance(bound, And) else any_of(parts)  # type: ignore[return-value]
        result: T = reduce((lambda a, b: a & b) if isinstance(bound, And) else (lambda a, b: a | b), parts)
        return result
    if isinstance(bound, AlwaysTrue | AlwaysFalse):
        return true if isinstance(bound, AlwaysTrue) else false
    raise InvalidArgument(f"The filter {bound} is not bound. Pass it through bind() first.")


def _predicate_sql(op: Op, column: tuple[str, ...] | int, values: Iterable[Any]) -> str:
    name = f"field {column}" if isinstance(column, int) else ".".join(map(_name_sql, column))
    if op in UNARY:
        return f"{name} {SQL[op]}"
    if op in PREFIXES:
        values = [re.sub(r"[\\%_]", r"\\\g<0>", str(prefix)) + "%" for prefix in values]
    literals = ", ".join(map(_literal_sql, values))
    return f"{name} {SQL[op]} ({literals})" if op in SETS else f"{name} {SQL[op]} {literals}"


def _name_sql(name: str) -> str:
    if re.fullmatch(r"[^\W\d]\w*", name) and name.lower() not in _KEYWORDS:
        return name
    return '"' + name.replace('"', '""') + '"'


def _literal_sql(value: Any) -> str:
    if value is None:
        return "NULL"
    if isinstance(value, bool):
        return str(value).upper()
    if isinstance(value, bytes):
        return f"X'{value.hex()}'"
    if isinstance(value, str | date | time | UUID) or (isinstance(value, float) and isinf(value)):
        return "'" + str(value).replace("'", "''") + "'"
    return str(value)
