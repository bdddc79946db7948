"""Records as Python values, through fastavro: the codec of record, and the oracle for the vectorised code.

Logical types are never applied, so a date is an int and a decimal is its bytes.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from functools import lru_cache
from io import BytesIO
from itertools import count
from typing import Any

import fastavro

from icemeta.avro.container import Container
from icemeta.avro.schema import Node, parse_schema
from icemeta.avro.varint import encode_long
from icemeta.errors import FormatError, LimitExceeded

MAX_RECORD_BYTES = 8 << 20
"""As objects, a record takes up to a hundred times its bytes. An entry of 100,000 columns has about 6 MiB."""

_DAMAGE = (EOFError, ValueError, IndexError, OverflowError, StopIteration)


def read_records(container: Container) -> list[dict[str, Any]]:
    if parse_schema(container.schema_json, container.name).kind != "record":
        raise FormatError(f"{container.name}: the Avro schema is not a record")
    records: list[dict[str, Any]] = []
    for block_count, data in container.inflated():
        records += decode_records(container.schema_json, data, block_count, container.name)
    return records


def decode_records(schema_json: bytes, data: bytes, record_count: int, name: str) -> list[dict[str, Any]]:
    """Exactly `record_count` records that fill `data`."""
    if len(data) > MAX_RECORD_BYTES:
        return _decode_in_windows(_plain(schema_json, many=False), data, record_count, name)
    # Dressed as an array, the whole block takes one call.
    stream = BytesIO(b"".join((encode_long(record_count), data, b"\0" if record_count else b"")))
    with _damage_in(name):
        holder: Any = fastavro.schemaless_reader(stream, _plain(schema_json, many=True), None)
    records: list[dict[str, Any]] = holder["records"]
    if len(records) != record_count or stream.read(1):
        raise _false_count(name, record_count)
    return records


def _decode_in_windows(schema: Any, data: bytes, record_count: int, name: str) -> list[dict[str, Any]]:
    """fastavro sees only so many bytes at a time. A record that the window cuts begins the next one."""
    records: list[Any] = []
    start = 0
    while start < len(data) and len(records) < record_count:
        window, used = BytesIO(data[start : start + MAX_RECORD_BYTES]), 0
        with suppress(*_DAMAGE):
            while len(records) < record_count:
                records.append(fastavro.schemaless_reader(window, schema, None))
                used = window.tell()
        if not used and len(data) - start > MAX_RECORD_BYTES:
            raise LimitExceeded(f"{name}: an Avro record is damaged, or past the limit of {MAX_RECORD_BYTES >> 20} MiB")
        if not used:
            break
        start += used
    if (start, len(records)) != (len(data), record_count):
        raise _false_count(name, record_count)
    return records


def _false_count(name: str, record_count: int) -> FormatError:
    return FormatError(f"{name}: an Avro block does not hold the {record_count} records that it claims")


def record_starts(schema_json: bytes, data: bytes, name: str) -> list[int]:
    """Where each record begins, found by decoding them all."""
    schema = _plain(schema_json, many=False)
    stream = BytesIO(data)
    starts = []
    with _damage_in(name):
        while (position := stream.tell()) < len(data):
            starts.append(position)
            fastavro.schemaless_reader(stream, schema, None)
    return starts


def encode_records(schema_json: bytes, records: Iterable[dict[str, Any]]) -> bytes:
    """The records back to back. Values are the caller's to validate: fastavro's errors pass through."""
    schema = _plain(schema_json, many=False)
    stream = BytesIO()
    for record in records:
        fastavro.schemaless_writer(stream, schema, record)
    return stream.getvalue()


@contextmanager
def _damage_in(name: str) -> Iterator[None]:
    try:
        yield
    except _DAMAGE as error:
        raise FormatError(f"{name}: an Avro record is cut short or damaged ({error!r})") from error


@lru_cache(maxsize=256)
def _plain(schema_json: bytes, *, many: bool) -> Any:
    numbers = count()

    def plain(node: Node) -> Any:
        name = f"t{next(numbers)}"
        children = [plain(child) for child in node.children]
        match node.kind:
            case "record":
                fields = [{"name": field, "type": kind} for (field, _), kind in zip(node.fields, children, strict=True)]
                return {"type": "record", "name": name, "fields": fields}
            case "union":
                return children
            case "array":
                return {"type": "array", "items": children[0]}
            case "map":
                return {"type": "map", "values": children[0]}
            case "fixed":
                return {"type": "fixed", "name": name, "size": node.size}
            case "enum":
                return "int"
        return node.kind

    root = parse_schema(schema_json)
    return fastavro.parse_schema(
        plain(Node("record", (Node("array", (root,)),), fields=(("records", None),)) if many else root)
    )
