"""Reading several input files as one batch."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

import pyarrow as pa
import pyarrow.parquet as pq

from icemeta.data.int96 import with_instants
from icemeta.errors import InvalidArgument, LimitExceeded
from icemeta.ingest.inputs.delimited import Cells, read_cells, typed_cells
from icemeta.ingest.inputs.json_lines import read_json_lines
from icemeta.ingest.inputs.settings import InputSettings
from icemeta.ingest.inputs.text_values import infer_type
from icemeta.spec import NestedField, Schema, StringType
from icemeta.storage import Storage

_FORMATS = {"parquet": "parquet", "pq": "parquet", "csv": "csv", "tsv": "csv", "txt": "csv"}
_FORMATS |= dict.fromkeys(("jsonl", "ndjson", "json"), "jsonl")
# Arrow's strings are addressed by 32 bits.
_MAX_TEXT_BYTES = (1 << 31) - 1
_READ_BYTES = 16 << 20


def read_inputs(
    storage: Storage, locations: Sequence[str], schema: Schema | None, settings: InputSettings
) -> dict[str, pa.Table]:
    """Each file's rows, by its name. Text is typed by `schema`, and other columns by their values in all files."""
    fields = schema.fields if schema else ()
    read: dict[str, pa.Table | Cells] = {}
    for number, location in enumerate(locations, 1):
        name = location if location not in read else f"{location} (file {number})"
        data = storage.read(location)
        with _about(name):
            match settings.format or _format_of(location):
                case "parquet":
                    read[name] = _read_parquet(data, fields)
                case "csv":
                    read[name] = read_cells(_text(location, data, settings), [f.name for f in fields], settings)
                case _:
                    read[name] = read_json_lines(_text(location, data, settings), fields, settings)
    types = dict.fromkeys(settings.verbatim, StringType()) | {field.name: field.type for field in fields}
    untyped = defaultdict(list)
    for cells in read.values():
        for column, text in cells.columns.items() if isinstance(cells, Cells) else ():
            if column not in types:
                untyped[column].append(text)
    types |= {
        column: infer_type(column, pa.chunked_array(texts), settings.decimal_mark) for column, texts in untyped.items()
    }
    tables = {}
    for name, rows in read.items():
        with _about(name):
            tables[name] = typed_cells(rows, types, settings) if isinstance(rows, Cells) else rows
    return tables


@contextmanager
def _about(name: str) -> Iterator[None]:
    try:
        yield
    except (InvalidArgument, LimitExceeded) as error:
        raise type(error)(f"{name}: {error}") from error


def _format_of(location: str) -> str:
    extension = location.lower().removesuffix(".gz").rpartition(".")[2]
    if extension not in _FORMATS:
        raise InvalidArgument("its name does not end in .parquet, .csv or .jsonl. Save it as one, or set the format.")
    return _FORMATS[extension]


def _read_parquet(data: bytes, fields: Sequence[NestedField]) -> pa.Table:
    try:
        file = pq.ParquetFile(pa.BufferReader(data), coerce_int96_timestamp_unit="us")
        rows = file.read()
        schema = with_instants(rows.schema, file.metadata, fields)
        return rows if schema.equals(rows.schema) else rows.cast(schema)
    except (pa.ArrowException, OSError) as error:
        raise InvalidArgument(f"it is not a readable Parquet file: {error}") from error


def _text(location: str, data: bytes, settings: InputSettings) -> bytes:
    """The file as UTF-8, without a byte order mark."""
    if location.lower().endswith(".gz"):
        data = _gunzip(data)
    if len(data) > _MAX_TEXT_BYTES:
        raise LimitExceeded("it holds over 2 GiB of text. Split it into several batches.")
    try:
        return data.decode(settings.encoding).removeprefix("\ufeff").encode()
    except LookupError:
        raise InvalidArgument(f"there is no text encoding {settings.encoding!r}.") from None
    except UnicodeError as error:
        raise InvalidArgument(
            f"it is not {settings.encoding} text ({error}). "
            "Save it as UTF-8, or set the encoding, such as cp1252 or utf-16."
        ) from None


def _gunzip(data: bytes) -> bytes:
    pieces: list[bytes] = []
    try:
        with pa.input_stream(pa.py_buffer(data), compression="gzip") as stream:
            while len(pieces) * _READ_BYTES <= _MAX_TEXT_BYTES and (piece := stream.read(_READ_BYTES)):
                pieces.append(piece)
    except OSError as error:
        raise InvalidArgument(f"it is not a whole gzip file: {error}") from error
    return b"".join(pieces)
