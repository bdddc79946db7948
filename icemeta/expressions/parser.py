"""Filters written in SQL."""

import re
from dataclasses import dataclass
from decimal import Decimal, InvalidOperation
from functools import cache
from typing import Any

from lark import Lark, Token, Transformer, UnexpectedCharacters, UnexpectedToken, v_args

from icemeta.errors import InvalidArgument, LimitExceeded
from icemeta.expressions.tree import (
    MAX_DEPTH,
    MIRRORED,
    SQL,
    AlwaysFalse,
    AlwaysTrue,
    Expression,
    Not,
    Op,
    Place,
    Predicate,
    all_of,
    any_of,
)

MAX_LENGTH = 8_000_000
"""Characters in a filter: room for 100,000 keys of 64 characters."""

_GRAMMAR = r"""
?start: any
?any: all (_OR all)*
?all: factor (_AND factor)*
?factor: NOT factor                                   -> negation
    | "(" any ")"
    | TRUE                                            -> always
    | FALSE                                           -> never
    | column                                          -> flag
    | column COMPARE literal                          -> comparison
    | literal COMPARE column                          -> mirrored
    | column [NOT] _IN "(" literal ("," literal)* ")" -> among
    | column [NOT] _BETWEEN literal _AND literal      -> between
    | column [NOT] _LIKE STRING                       -> like
    | column _IS [NOT] (NULL | NAN | TRUE | FALSE)    -> state
column: (NAME | QUOTED) ("." (NAME | QUOTED))*
literal: NUMBER | STRING | TYPED | HEX | TRUE | FALSE | NULL

_OR: "or"i
_AND: "and"i
NOT: "not"i
_IN: "in"i
_BETWEEN: "between"i
_LIKE: "like"i
_IS: "is"i
NULL: "null"i
NAN: "nan"i
TRUE: "true"i
FALSE: "false"i
COMPARE: /<=|>=|<>|!=|==|=|<|>/
TYPED.2: /(date|timestamptz|timestamp|time|uuid)\s*'[^']*'/i
HEX.2: /x'[^']*'/i
NAME: /[^\W\d]\w*/
QUOTED: /"[^"]*+(?:""[^"]*+)*+"|`[^`]*+(?:``[^`]*+)*+`/
STRING: /'[^']*+(?:''[^']*+)*+'/
NUMBER: /[+-]?([0-9]+\.?[0-9]*|\.[0-9]+)(e[+-]?[0-9]+)?/i
%ignore /\s+/
"""

_COMPARISONS = {SQL[op]: op for op in MIRRORED} | {"==": Op.EQ, "<>": Op.NOT_EQ}
_CONSTANTS = {"TRUE": True, "FALSE": False, "NULL": None}
_WORDS = {
    "NAME": "a column",
    "QUOTED": "a column",
    "COMPARE": "a comparison",
    "LPAR": "'('",
    "RPAR": "')'",
    "COMMA": "','",
    "NUMBER": "a value",
    "STRING": "text in single quotes",
    "$END": "the end",
}
_LIKE_PATTERN = re.compile(r"((?:[^\\%_]|\\.)*+)(%*)", re.DOTALL)


@dataclass(frozen=True, slots=True)
class _Name:
    path: tuple[str, ...]
    place: Place

    def test(self, op: Op, *values: Any) -> Expression:
        return Predicate(op, self.path, values, self.place)


def _place(token: Token) -> Place:
    """`parse` puts the whole text in each token's value, so that one parser serves all threads."""
    return Place(token.value, token.start_pos or 0)


def _unquote(token: str) -> str:
    return token[1:-1].replace(token[0] * 2, token[0])


def _negate_if(negation: Token | None, test: Expression) -> Expression:
    return test if negation is None else Not(test)


@v_args(inline=True)
class _Build(Transformer[Token, Expression]):
    def any(self, *children: Expression) -> Expression:
        return any_of(children)

    def all(self, *children: Expression) -> Expression:
        return all_of(children)

    def negation(self, _: Token, child: Expression) -> Expression:
        return child.child if isinstance(child, Not) else Not(child)

    def always(self, _: Token) -> Expression:
        return AlwaysTrue()

    def never(self, _: Token) -> Expression:
        return AlwaysFalse()

    def flag(self, name: _Name) -> Expression:
        return name.test(Op.EQ, True)

    def comparison(self, name: _Name, sign: Token, value: Any) -> Expression:
        return name.test(_COMPARISONS[sign[:]], value)

    def mirrored(self, value: Any, sign: Token, name: _Name) -> Expression:
        return name.test(MIRRORED[_COMPARISONS[sign[:]]], value)

    def among(self, name: _Name, negation: Token | None, *values: Any) -> Expression:
        return _negate_if(negation, name.test(Op.IN, *values))

    def between(self, name: _Name, negation: Token | None, low: Any, high: Any) -> Expression:
        return _negate_if(negation, name.test(Op.GT_EQ, low) & name.test(Op.LT_EQ, high))

    def like(self, name: _Name, negation: Token | None, pattern: Token) -> Expression:
        parts = _LIKE_PATTERN.fullmatch(_unquote(pattern))
        if parts is None:
            raise InvalidArgument(
                "LIKE takes a prefix and a final %. Write \\_, \\% and \\\\ for those characters themselves."
                f"\n{_place(pattern)}"
            )
        prefix = re.sub(r"\\(.)", r"\1", parts[1], flags=re.DOTALL)
        return _negate_if(negation, name.test(Op.STARTS_WITH if parts[2] else Op.EQ, prefix))

    def state(self, name: _Name, negation: Token | None, state: Token) -> Expression:
        if state.type in ("TRUE", "FALSE"):
            return _negate_if(negation, name.test(Op.NOT_NULL) & name.test(Op.EQ, _CONSTANTS[state.type]))
        op = Op.IS_NULL if state.type == "NULL" else Op.IS_NAN
        return name.test(op if negation is None else op.opposite)

    def column(self, *parts: Token) -> _Name:
        return _Name(tuple(_unquote(part) if part.type == "QUOTED" else part[:] for part in parts), _place(parts[0]))

    def literal(self, token: Token) -> Any:
        try:
            match token.type:
                case "NUMBER":
                    return Decimal(token[:])
                case "STRING":
                    return _unquote(token)
                case "TYPED":  # the column's type decides how the text is read
                    return _unquote(token[token.index("'") :])
                case "HEX":
                    return bytes.fromhex(token[2:-1])
        except (ValueError, InvalidOperation):
            wanted = "pairs of hexadecimal digits" if token.type == "HEX" else "a number of ordinary size"
            raise InvalidArgument(f"The filter needs {wanted} here.\n{_place(token)}") from None
        return _CONSTANTS[token.type]


@cache
def _parser() -> Lark:
    return Lark(_GRAMMAR, parser="lalr", lexer="basic", transformer=_Build())


def parse(text: str) -> Expression:
    if len(text) > MAX_LENGTH:
        raise LimitExceeded(f"The filter has {len(text):,} characters, and the limit is {MAX_LENGTH:,}.")
    if not text.strip():
        raise InvalidArgument("The filter is empty. To match every row, write TRUE.")
    reading = _parser().parse_interactive(text)
    depth = 0
    try:
        for token in reading.iter_parse():
            token.value = text
            depth += (token.type == "LPAR") - (token.type == "RPAR")
            if depth > MAX_DEPTH:
                raise LimitExceeded(f"The filter nests more than {MAX_DEPTH} levels deep.\n{_place(token)}")
        result: Expression = reading.feed_token(Token("$END", ""))
    except UnexpectedCharacters as error:
        problem = "a quote that is never closed" if error.char in "'\"`" else f"an unexpected {error.char!r}"
        raise InvalidArgument(f"The filter has {problem}.\n{Place(text, error.pos_in_stream or 0)}") from None
    except UnexpectedToken as error:
        raise InvalidArgument(_explain(error, text)) from None
    return result


def _explain(error: UnexpectedToken, text: str) -> str:
    token, expected = error.token, set(error.expected) - {"DOT", "TYPED", "HEX"}
    if "NUMBER" in expected:
        expected -= {"STRING", *_CONSTANTS}
    *others, last = sorted({_WORDS.get(name, name.lstrip("_")) for name in expected})
    wanted = f"{', '.join(others)} or {last}" if others else last
    if token.type == "$END":
        return f"The filter ends too early: expected {wanted}.\n{Place(text, len(text.rstrip()))}"
    hint = ""
    if token.type in ("NAME", "QUOTED") and "NUMBER" in expected:
        hint = " Text goes in single quotes, and one column cannot be compared with another."
    elif token.type == "NAN" and "NUMBER" in expected:
        hint = " Test for NaN with IS NAN."
    elif token.type == "NUMBER" and token.startswith("-"):
        hint = " Dates go in single quotes."
    return f"The filter has {token[:40]!r} in place of {wanted}.{hint}\n{Place(text, token.start_pos or 0)}"
