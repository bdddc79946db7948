"""JSON Lines. A first pass finds the keys and their JSON types; a second, if needed, undoes Arrow's guesses."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import orjson
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.json

from icemeta.data.convert import entries
from icemeta.errors import InvalidArgument, LimitExceeded
from icemeta.ingest.inputs.delimited import check_verbatim
from icemeta.ingest.inputs.settings import InputSettings
from icemeta.ingest.inputs.text_values import BadValue, parse
from icemeta.spec import (
    DecimalType,
    DoubleType,
    FloatType,
    IcebergType,
    IntegerType,
    ListType,
    LongType,
    MapType,
    NestedField,
    StringType,
    StructType,
)
from icemeta.spec.arrow.buffers import one_array

_MAX_LINE_BYTES = 16 << 20
_MAX_DEPTH = 100
_LONG_INTEGER = re.compile(rb"[:,\[]\s*-?([1-9]\d{15,300})(?=\s*[,}\]])")
_NOT_STRUCTURE = bytes(byte for byte in range(256) if byte not in b'"[]{}')


def read_json_lines(text: bytes, fields: Sequence[NestedField], settings: InputSettings) -> pa.Table:
    if not text.strip():
        return pa.table({name: pa.nulls(0) for name in settings.needed})
    _check_depth(text)
    known = {field.name: field.type for field in fields}
    table = _read(text, None)
    wanted = pa.schema([field.with_type(_type_to_read(field.type, known.get(field.name))) for field in table.schema])
    if not wanted.equals(table.schema):
        table = _read(text, wanted)
    columns = {}
    for name, column in zip(table.column_names, table.columns, strict=True):
        values, type_ = one_array(column), known.get(name)
        try:
            if name in settings.verbatim:
                _check_verbatim(values, type_)
            columns[name] = _typed(values, type_)
        except BadValue as error:
            raise InvalidArgument(f"record {error.index + 1}, column {name!r}: {error}") from None
    _refuse_rounded_integers(text, {name: values for name, values in columns.items() if name not in known})
    return pa.table(columns)


def _refuse_rounded_integers(text: bytes, new_columns: dict[str, pa.Array]) -> None:
    """Arrow reads an integer as a double where it is past a long's range, or has a fraction for a neighbour."""
    large = {
        size: name
        for name, column in new_columns.items()
        for sizes in map(pc.abs, _doubles(column))
        for size in pc.unique(sizes.filter(pc.greater_equal(sizes, 2.0**53))).to_pylist()
    }
    for number in (int(found[1]) for found in _LONG_INTEGER.finditer(text)) if large else ():
        if float(number) != number and float(number) in large:
            raise InvalidArgument(
                f"the new column {large[float(number)]!r} would be a double, which cannot hold {number}. "
                "Quote its numbers, or first give the table that column as a decimal."
            )


def _doubles(values: pa.Array) -> Iterator[pa.Array]:
    if pa.types.is_floating(values.type):
        yield values
    elif pa.types.is_nested(values.type):
        for inner in values.flatten() if pa.types.is_struct(values.type) else [values.flatten()]:
            yield from _doubles(inner)


def _check_depth(text: bytes) -> None:
    """Arrow walks nested types by recursion, and would overflow the stack."""
    marks = text.replace(b"\\\\", b"").replace(b'\\"', b"").translate(None, _NOT_STRUCTURE)
    codes = np.frombuffer(marks, np.uint8)
    quotes = codes == ord('"')
    brackets = codes[~(np.logical_xor.accumulate(quotes) | quotes)]
    steps = np.where((brackets == ord("[")) | (brackets == ord("{")), np.int8(1), np.int8(-1))
    if np.cumsum(steps, dtype=np.int32).max(initial=0) > _MAX_DEPTH:
        raise LimitExceeded(f"a record is nested more than {_MAX_DEPTH} deep.")


def _read(text: bytes, schema: pa.Schema | None) -> pa.Table:
    try:
        return pyarrow.json.read_json(
            pa.BufferReader(text),
            pyarrow.json.ReadOptions(block_size=_MAX_LINE_BYTES),
            pyarrow.json.ParseOptions(explicit_schema=schema),
        )
    except pa.ArrowException as error:
        if schema is None:
            raise InvalidArgument(_explain(text, error)) from error
        raise InvalidArgument(
            f"a number for an integer or decimal column is NaN, infinite or has too many digits ({error})"
        ) from error


def _explain(text: bytes, error: Exception) -> str:
    """Arrow counts rows within a block, so the line at fault is found again."""
    if text.lstrip().startswith(b"["):
        return "it is a JSON array. JSON Lines has one object on each line, and nothing around them."
    if "BIGINT" in str(error):
        return "it has an integer of over 64 bits. Quote it."
    for number, line in enumerate(text.splitlines(), 1):
        try:
            if line.strip() and not isinstance(orjson.loads(line), dict):
                return f"line {number} is not a JSON object. JSON Lines has one object on each line."
        except orjson.JSONDecodeError as fault:
            if fault.doc.startswith(("NaN", "Infinity", "-Infinity"), fault.pos):
                return f"line {number} has a NaN or an infinity, which JSON lacks. Write null, or use CSV or Parquet."
            return f"line {number} is not a whole JSON object ({fault.msg}). JSON Lines has one on each line."
    if mixed := re.search(r"Column\(/(.*)\) changed from (\w+) to (\w+)", str(error)):
        return f"the key {mixed[1]!r} holds both {mixed[2]}s and {mixed[3]}s. Give it one JSON type, or null."
    return str(error)


def _type_to_read(found: pa.DataType, wanted: IcebergType | None) -> pa.DataType:
    if pa.types.is_struct(found):
        known = {field.name: field.type for field in wanted.fields} if isinstance(wanted, StructType) else {}
        return pa.struct([field.with_type(_type_to_read(field.type, known.get(field.name))) for field in found])
    if pa.types.is_list(found):
        return pa.list_(_type_to_read(found.value_type, wanted.element if isinstance(wanted, ListType) else None))
    if pa.types.is_timestamp(found):
        return pa.string()
    if pa.types.is_floating(found) and isinstance(wanted, DecimalType | IntegerType | LongType):
        # A double would round the digits before they reach the column.
        return pa.decimal128(38, wanted.scale if isinstance(wanted, DecimalType) else 0)
    return found


def _check_verbatim(values: pa.Array, type_: IcebergType | None) -> None:
    if pa.types.is_floating(values.type) and not isinstance(type_, FloatType | DoubleType):
        raise BadValue(0, "it holds fractions or very long numbers, whose spelling JSON does not keep. Quote them.")
    if type_ is not None and pa.types.is_string(values.type):
        check_verbatim(values, type_)


def _typed(values: pa.Array, type_: IcebergType | None) -> pa.Array:
    """What is left as it came is refused, or added as a column, when the rows are aligned to the table."""
    if type_ is None or values.null_count == len(values):
        return values
    mask = values.is_null()
    if isinstance(type_, MapType):
        raise BadValue(pc.index(mask, False).as_py(), "a map cannot be read from JSON Lines. Use Parquet.")
    if isinstance(type_, StructType) and pa.types.is_struct(values.type) and values.type.num_fields:
        known = {field.name: field.type for field in type_.fields}
        names = [field.name for field in values.type]
        inner = [_typed(array, known.get(name)) for name, array in zip(names, values.flatten(), strict=True)]
        return pa.StructArray.from_arrays(inner, names, mask=mask)
    if isinstance(type_, ListType) and pa.types.is_list(values.type):
        lengths, (elements,) = entries(values)
        offsets = np.concatenate([[0], np.cumsum(lengths)])
        try:
            return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), _typed(elements, type_.element), mask=mask)
        except BadValue as error:
            raise BadValue(int(np.searchsorted(offsets, error.index, "right")) - 1, str(error)) from None
    if pa.types.is_nested(values.type) or isinstance(type_, StructType | ListType):
        return values
    if isinstance(type_, StringType) and not (pa.types.is_string(values.type) or pa.types.is_integer(values.type)):
        return values
    if values.type == pa.float64() and isinstance(type_, DoubleType):
        return values
    return parse(values.cast(pa.string()), type_)
