"""Values that a file spells as text. A spelling that could mean two things is refused, never guessed at."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from icemeta.data.convert import plain
from icemeta.errors import IcemetaError, InvalidArgument
from icemeta.spec import (
    BooleanType,
    DateType,
    DecimalType,
    DoubleType,
    FloatType,
    IcebergType,
    IntegerType,
    LongType,
    StringType,
    TimestampType,
    TimestamptzType,
    TimeType,
    UUIDType,
    to_internal,
)
from icemeta.spec.arrow import from_internal_list, type_to_arrow

NUMBERS = IntegerType | LongType | FloatType | DoubleType | DecimalType

_DATE = r"\d{4}[-/]\d\d[-/]\d\d"
_MOMENT = _DATE + r"[T ]\d\d:\d\d(:\d\d(\.\d{1,6})?)?"
# Only spellings that lose nothing as a value: 007 and a number too long for a double stay text.
_INFERRED: tuple[tuple[IcebergType, str], ...] = (
    (LongType(), r"0|-?[1-9]\d{0,17}"),
    (DoubleType(), r"-?(0|[1-9]\d{0,14})(\.\d+)?([eE][-+]\d{1,3})?|NaN|nan|-?(inf|Infinity)"),
    (BooleanType(), r"(?i:true|false)"),
    (DateType(), _DATE),
    (TimestampType(), _MOMENT),
    (TimestamptzType(), _MOMENT + r"(Z|[-+]\d\d(:?\d\d)?)"),
)
# Stored as text, these would make the column a string for good. Each has a pattern for all values and one for some.
_LOCAL_SPELLINGS = (
    (
        "numbers",
        r"[-+−(]?[$€£]?-?(\d{1,3}([,.\pZ]\d{3})+|\d+)([.,]\d+)?\pZ?[-)€]?",
        r"[,−($€£]|\d-",
        "Write plain numbers, or set the decimal mark",
    ),
    ("numbers", r"[-+－]?[\p{Nd}.,．]+", r"[^\x00-\x7f]", "Write them with the digits 0 to 9"),
    (
        "dates",
        r"(\d\d?[-/. ](\d\d?|\pL{3})[-/. ]|\pL{3} \d\d?, )\d{4}( [\d:]+( ?[AP]M)?)?",
        "",
        "Write them as 2024-03-09",
    ),
)
_NO_VALUE = r"^(?i:n/?a|null|none|\\N|#[A-Z/0]+[!?]?)$"
_REFUSED = (pa.ArrowInvalid, pa.ArrowNotImplementedError, IcemetaError)


class BadValue(InvalidArgument):
    """A value that cannot be used, at an index of its array. The reader adds where that is in its file."""

    def __init__(self, index: int, problem: str) -> None:
        super().__init__(problem)
        self.index = index


def refuse_matches(text: pa.Array, pattern: str, problem: str) -> None:
    index = pc.index(pc.match_substring_regex(text, pattern), True).as_py()
    if index >= 0:
        raise BadValue(index, f"{_shown(text, index)} {problem}")


def _shown(text: pa.Array, index: int) -> str:
    value = text[index].as_py()
    return repr(value if len(value) <= 60 else value[:60] + "...")


def _trimmed(text: pa.Array) -> pa.Array:
    text = pc.utf8_trim_whitespace(text)
    return pc.if_else(pc.equal(text, ""), pa.scalar(None, text.type), text)


def _with_decimal_points(text: pa.Array) -> pa.Array:
    """Swapped, so that a point among decimal commas is refused: it may group thousands."""
    for old, new in ((".", "\0"), (",", "."), ("\0", ",")):
        text = pc.replace_substring(text, old, new)
    return text


def _all_match(text: pa.Array, pattern: str) -> bool:
    # The first few values rule out most patterns.
    return all(pc.all(pc.match_substring_regex(some, f"^({pattern})$")).as_py() for some in (text[:9], text))


def _has_too_many_digits(numbers: pa.Array) -> bool:
    """No double needs more than 17, so two such payloads that differ could be stored as one."""
    return bool(pc.any(pc.match_substring_regex(numbers, r"[1-9](\.?\d){16,}\.?[1-9]")).as_py())


def _plain_type_of(values: pa.Array, decimal_mark: str | None) -> IcebergType | None:
    for type_, pattern in _INFERRED:
        commas = decimal_mark == "," and isinstance(type_, NUMBERS)
        spelled = _with_decimal_points(values) if commas else values
        if _all_match(spelled, pattern) and not (isinstance(type_, DoubleType) and _has_too_many_digits(spelled)):
            with suppress(BadValue):
                parse(values, type_, decimal_mark)
                return type_
    return None


def infer_type(name: str, text: pa.ChunkedArray, decimal_mark: str | None) -> IcebergType:
    """The type for a new column, from all of its values."""
    values = _trimmed(pc.unique(text)).drop_null()
    if not len(values):
        return StringType()
    if (type_ := _plain_type_of(values, decimal_mark)) is not None:
        return type_
    marks = pc.match_substring_regex(values, _NO_VALUE)
    if 0 < marks.true_count < len(values) and (type_ := _plain_type_of(values.filter(pc.invert(marks)), decimal_mark)):
        raise InvalidArgument(
            f"The new column {name!r} seems to hold values of the type {type_}, but also "
            f"{_shown(values.filter(marks), 0)}. Leave such cells empty, "
            "or first give the table that column as a string."
        )
    for kind, pattern, telling, advice in _LOCAL_SPELLINGS:
        if (
            _all_match(values, pattern)
            and (index := pc.index(pc.match_substring_regex(values, telling), True).as_py()) >= 0
        ):
            raise InvalidArgument(
                f"The new column {name!r} seems to hold {kind}, but {_shown(values, index)} is spelled in a local "
                f"way. {advice}, or first give the table that column as a string."
            )
    return StringType()


def parse(text: pa.Array, type_: IcebergType, decimal_mark: str | None = None) -> pa.Array:
    """Strings as values of a primitive type. Raises `BadValue` for the first that is none."""
    if isinstance(type_, StringType):
        return text
    convert = _parser(type_, decimal_mark)
    try:
        return convert(text)
    except _REFUSED:
        index = _first_refused(text, convert)
    raise BadValue(index, f"{_shown(text, index)} is not a value of the type {type_}. {_advice(type_, decimal_mark)}")


def _first_refused(text: pa.Array, convert: Callable[[pa.Array], Any]) -> int:
    start, end = 0, len(text)
    while end - start > 1:
        middle = (start + end) // 2
        try:
            convert(text[start:middle])
            start = middle
        except _REFUSED:
            end = middle
    return start


def _parser(type_: IcebergType, decimal_mark: str | None) -> Callable[[pa.Array], pa.Array]:
    arrow_type = type_to_arrow(type_)

    def convert(text: pa.Array) -> pa.Array:
        text = _trimmed(text)
        if isinstance(type_, NUMBERS):
            return _numbers(_with_decimal_points(text) if decimal_mark == "," else text, arrow_type)
        if pa.types.is_temporal(arrow_type):
            text = pc.replace_substring(text, "/", "-")
        if isinstance(type_, DateType):
            # Spreadsheets and pandas write a date as its midnight.
            return pc.replace_substring_regex(text, r"[T ]00:00(:00(\.0+)?)?$", "").cast(arrow_type)
        if isinstance(type_, TimeType):
            return pc.binary_join_element_wise("1970-01-01", text, "T").cast(pa.timestamp("us")).cast(arrow_type)
        if isinstance(type_, BooleanType):
            return text.cast(arrow_type)
        if pa.types.is_timestamp(arrow_type):
            text = pc.replace_substring_regex(text, r" UTC$", "Z")
            # .NET writes seven digits of a second, and others nine, whatever they know.
            return pc.replace_substring_regex(text, r"(\.\d{6})0+\b|(\.\d{6})0+(Z)", r"\1\2\3").cast(arrow_type)
        encoded = pc.dictionary_encode(text)
        values = [to_internal(type_, value) for value in encoded.dictionary.to_pylist()]
        return plain(from_internal_list(type_, values)).take(encoded.indices)

    return convert


def _numbers(text: pa.Array, arrow_type: pa.DataType) -> pa.Array:
    if pa.types.is_integer(arrow_type):
        # Arrow would wrap 0xFFFFFFFF around to -1.
        if pc.any(pc.starts_with(text, "0x", ignore_case=True)).as_py():
            raise InvalidArgument("hexadecimal")
        try:
            return text.cast(arrow_type)
        except pa.ArrowInvalid:
            return pc.replace_substring_regex(text, r"^\+?(-?\d+)(\.0+)?$", r"\1").cast(arrow_type)
    values = text.cast(arrow_type)
    if pa.types.is_floating(arrow_type):
        overflowed = pc.match_substring_regex(text.filter(pc.is_inf(values)), r"\d")
        if pc.any(overflowed).as_py():
            raise InvalidArgument("out of range")
    return values


def _advice(type_: IcebergType, decimal_mark: str | None) -> str:
    arrow_type = type_to_arrow(type_)
    if isinstance(type_, NUMBERS):
        hint = "" if decimal_mark or pa.types.is_integer(arrow_type) else " For decimal commas, set the decimal mark."
        return f"Write numbers that fit it, without units or thousands separators, and nothing for a null.{hint}"
    if pa.types.is_timestamp(arrow_type):
        if arrow_type.tz:
            return "Write it as 2024-03-09 17:30:00Z or 2024-03-09 17:30:00+01:00, with its offset from UTC."
        return "Write it as 2024-03-09 17:30:00, without a time zone."
    examples: dict[type, str] = {
        DateType: "2024-03-09",
        TimeType: "17:30:00",
        BooleanType: "true or false",
        UUIDType: "f79c3e09-677c-4bbd-a479-3f349cb785e7",
    }
    return f"Write it as {examples.get(type(type_), 'hexadecimal digits')}."
