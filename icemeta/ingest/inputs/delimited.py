"""CSV as people and spreadsheets save it: every cell is read as text first, and typed afterwards."""

import csv
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import reduce
from itertools import islice

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from icemeta.errors import InvalidArgument
from icemeta.expressions.rows import to_mask
from icemeta.ingest.inputs.settings import InputSettings
from icemeta.ingest.inputs.text_values import NUMBERS, BadValue, parse, refuse_matches
from icemeta.spec import IcebergType, IntegerType, LongType, StringType, children
from icemeta.spec.arrow.buffers import one_array

_DELIMITERS = ",;\t|"
_MAX_LINES_ABOVE_HEADER = 20
_MAX_ROW_BYTES = 16 << 20
_LINE = re.compile(rb"([^\r\n]*)(?:\r\n|\r|\n|\Z)")


@dataclass(frozen=True, slots=True)
class Cells:
    """A file's text by column, and the number that a spreadsheet would show for each row."""

    columns: dict[str, pa.Array]
    row_numbers: np.ndarray
    delimiter: str


@dataclass(frozen=True, slots=True)
class _Header:
    names: list[str]
    delimiter: str
    line: int
    end: int
    padded: bool
    """Whether a space follows each delimiter, as people type it."""


def _find_header(text: bytes, known: Sequence[str], settings: InputSettings) -> _Header:
    """The first line that names the needed columns. Exports put titles, or Excel's `sep=;`, above it."""
    candidates: list[_Header] = []
    for number, line in enumerate(islice(_LINE.finditer(text), _MAX_LINES_ABOVE_HEADER + 1), 1):
        for delimiter in settings.delimiter or _DELIMITERS:
            try:
                cells = next(csv.reader([line[1].decode()], delimiter=delimiter, skipinitialspace=delimiter != " "), [])
            except csv.Error:
                continue
            padded = line[1].count(delimiter.encode()) == line[1].count(f"{delimiter} ".encode())
            header = _Header(_as_known(cells, known), delimiter, number, line.end(), padded)
            if any(header.names) and set(settings.needed) <= set(header.names):
                _refuse_data_above(header, candidates, settings.verbatim or settings.needed)
                return header
            candidates.append(header)
    if not any(name for header in candidates for name in header.names):
        raise InvalidArgument("it is empty, or has no header row.")
    best = max(candidates, key=lambda header: (len(set(settings.needed) & set(header.names)), any(header.names)))
    missing = next(name for name in settings.needed if name not in best.names)
    raise InvalidArgument(
        f"it has no column {missing!r}. Its header, line {best.line}, has: {', '.join(best.names)[:300]!r}. "
        "If that looks garbled, set the delimiter or the encoding."
    )


def _refuse_data_above(header: _Header, above: Sequence[_Header], keys: Sequence[str]) -> None:
    """Sorting a file moves its header down, and the rows above it are no titles to skip."""
    places = [place for place, name in enumerate(header.names) if name in keys]
    for line in above:
        alike = line.delimiter == header.delimiter and len(line.names) == len(header.names)
        if alike and places and all(line.names[place] for place in places):
            raise InvalidArgument(
                f"line {line.line} looks like data, but the header comes only in line {header.line}. "
                "Move the header to the top, or remove the lines above it."
            )


def _as_known(cells: Sequence[str], known: Sequence[str]) -> list[str]:
    """Header cells under the table's names, where only case or surrounding space sets them apart."""
    folded = Counter(name.casefold() for name in known)
    by_fold = {name.casefold(): name for name in known if folded[name.casefold()] == 1}
    exact = set(known)
    return [cell if cell in exact else by_fold.get(cell.strip().casefold(), cell.strip()) for cell in cells]


def read_cells(text: bytes, known: Sequence[str], settings: InputSettings) -> Cells:
    header = _find_header(text, list(dict.fromkeys([*known, *settings.needed])), settings)
    if repeated := [name for name, count in Counter(header.names).items() if name and count > 1]:
        raise InvalidArgument(f"its header has the column {repeated[0]!r} twice.")
    columns = _split(text[header.end :], header)
    numbers = np.arange(len(columns[0])) + header.line + 1
    if header.padded:
        columns[1:] = [_unpadded(column, numbers) for column in columns[1:]]
    for place, (name, column) in enumerate(zip(header.names, columns, strict=True), 1):
        if not name and (row := pc.index(column.is_valid(), True).as_py()) >= 0:
            raise InvalidArgument(f"column {place} has a value in row {numbers[row]}, but no name in the header.")
    named = {name: column for name, column in zip(header.names, columns, strict=True) if name}
    blank = reduce(np.logical_and, (to_mask(pc.utf8_is_space(column), null=True) for column in named.values()))
    if not blank[-1]:
        raise InvalidArgument(f"a quote opens in row {numbers[-1]} and is never closed.")
    keep = ~blank & ~_repeated_headers(named, settings.needed, numbers)
    if len(kept := np.flatnonzero(keep)) > 1 and _is_total([column[kept[-1]].as_py() for column in named.values()]):
        raise InvalidArgument(f"row {numbers[kept[-1]]} looks like a total. Remove it or, if it is data, move it up.")
    return Cells({name: column.filter(keep) for name, column in named.items()}, numbers[keep], header.delimiter)


def _is_total(last_row: Sequence[str | None]) -> bool:
    """A spreadsheet's sum would stay in a history for good, as a version of the entity "Total"."""
    return re.fullmatch(r"(?i)\s*((grand )?totals?|sum):?\s*", last_row[0] or "") is not None


def _repeated_headers(columns: Mapping[str, pa.Array], needed: Sequence[str], numbers: np.ndarray) -> np.ndarray:
    """Files that were joined end to end repeat their header. One that differs would put values in wrong columns."""

    def folded(cells: pa.Array) -> pa.Array:
        return pc.utf8_lower(pc.utf8_trim(cells, " \ufeff"))

    names = folded(pa.array(list(columns)))
    rows = np.arange(len(numbers) if len(needed) > 1 else 0)
    for name in needed:
        rows = rows[to_mask(pc.is_in(folded(columns[name].take(rows)), value_set=names))]
    for name, column in zip(names, columns.values(), strict=True):
        if len(others := rows[~to_mask(pc.equal(folded(column.take(rows)), name))]):
            raise InvalidArgument(
                f"row {numbers[others[0]]} is another header, with other columns or in another order. "
                "Give the files one by one."
            )
    repeated = np.zeros(len(numbers), bool)
    repeated[rows] = True
    return repeated


def _unpadded(column: pa.Array, numbers: np.ndarray) -> pa.Array:
    if (row := pc.index(pc.starts_with(column, ' "'), True).as_py()) >= 0:
        raise InvalidArgument(f"row {numbers[row]} has a space before a quote, which makes that a part of the value.")
    column = pc.replace_substring_regex(column, "^ ", "", max_replacements=1)
    return pc.if_else(pc.equal(column, ""), pa.scalar(None, column.type), column)


def _split(body: bytes, header: _Header) -> list[pa.Array]:
    """The columns, ending in a row of nulls unless an open quote has swallowed it, which Arrow lets pass."""
    places = [str(place) for place in range(len(header.names))]
    uneven = []

    def note(row: pyarrow.csv.InvalidRow) -> str:
        if not row.text.replace(header.delimiter, "").strip("\x1a \t"):
            return "skip"
        uneven.append(row)
        return "error"

    try:
        table = pyarrow.csv.read_csv(
            pa.BufferReader(body + b"\n\n"),
            # On several threads, Arrow cannot tell an uneven row's number.
            pyarrow.csv.ReadOptions(column_names=places, block_size=_MAX_ROW_BYTES, use_threads=False),
            pyarrow.csv.ParseOptions(
                delimiter=header.delimiter, newlines_in_values=True, ignore_empty_lines=False, invalid_row_handler=note
            ),
            pyarrow.csv.ConvertOptions(
                column_types=dict.fromkeys(places, pa.string()), null_values=[""], strings_can_be_null=True
            ),
        )
    except pa.ArrowInvalid as error:
        if not uneven:
            raise InvalidArgument(f"a row is over 16 MiB long, or a quote is never closed ({error})") from error
        row = uneven[0]
        raise InvalidArgument(
            f"row {row.number + header.line} has {row.actual_columns} cells, and the header {row.expected_columns}: "
            f"{row.text[:80]!r}. Quote any value that holds {header.delimiter!r}, and remove lines that are not data."
        ) from error
    return [one_array(column) for column in table.columns]


def typed_cells(cells: Cells, types: Mapping[str, IcebergType], settings: InputSettings) -> pa.Table:
    columns = {}
    for name, text in cells.columns.items():
        try:
            columns[name] = _typed(text, types[name], name in settings.verbatim, cells.delimiter, settings.decimal_mark)
        except BadValue as error:
            raise InvalidArgument(f"row {cells.row_numbers[error.index]}, column {name!r}: {error}") from None
    return pa.table(columns)


def _typed(text: pa.Array, type_: IcebergType, verbatim: bool, delimiter: str, decimal_mark: str | None) -> pa.Array:
    if children(type_):
        refuse_matches(text, "", "is for a nested column, which CSV cannot hold. Use JSON Lines or Parquet.")
        return pa.nulls(len(text))
    if verbatim:
        if text.null_count:
            raise BadValue(pc.index(text.is_null(), True).as_py(), "the cell is empty.")
        check_verbatim(text, type_)
        if isinstance(type_, StringType):
            refuse_matches(text, r"^[\s\pZ]|[\s\pZ]$", "has space around it, which would make it another identity.")
            refuse_matches(text, r'^=".*"$', "is a spreadsheet formula. Export the values.")
        refuse_matches(text, r"^\d([.,]\d+)?E\+\d\d$", "looks like a long number that a spreadsheet has rounded.")
    # Semicolons come from places where 1.234 is over a thousand. Any other use of the point settles it.
    if isinstance(type_, NUMBERS) and delimiter == ";" and decimal_mark is None:
        grouped = r"^\s*[-+]?[1-9]\d{0,2}\.\d{3}\s*$"
        if pc.all(pc.match_substring_regex(text.filter(pc.match_substring(text, ".")), grouped)).as_py():
            refuse_matches(text, grouped, "may have a decimal point or a thousands separator. Set the decimal mark.")
    return parse(text, type_, decimal_mark)


def check_verbatim(text: pa.Array, type_: IcebergType) -> None:
    if isinstance(type_, IntegerType | LongType):
        refuse_matches(text, r"^\s*0\d", f"would lose its leading zeros, since the table's column is {type_}.")
