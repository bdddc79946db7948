"""Filters: built in Python or parsed from SQL, bound to a schema, and written as JSON."""

from icemeta.expressions.binding import as_expression, bind, parse_filter
from icemeta.expressions.json_form import expression_from_json, expression_to_json
from icemeta.expressions.tree import (
    AlwaysFalse,
    AlwaysTrue,
    And,
    Bound,
    BoundPredicate,
    Column,
    Expression,
    Not,
    Op,
    Or,
    Predicate,
    all_of,
    any_of,
    col,
    field_ids,
)

__all__ = [
    "AlwaysFalse",
    "AlwaysTrue",
    "And",
    "Bound",
    "BoundPredicate",
    "Column",
    "Expression",
    "Not",
    "Op",
    "Or",
    "Predicate",
    "all_of",
    "any_of",
    "as_expression",
    "bind",
    "col",
    "expression_from_json",
    "expression_to_json",
    "field_ids",
    "parse_filter",
]
