"""An Avro schema reduced to what decides the bytes, with names resolved. Each distinct schema is parsed once."""

from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from typing import Any

import orjson

from icemeta.errors import FormatError, LimitExceeded

MAX_DEPTH = 32
MAX_NODES = 50_000
"""Limits on a schema once its named types are written out. A manifest's has five levels and about a hundred nodes."""

MAX_EMPTY_FIELDS = 64
"""Fields that take no bytes cost memory in each record, and the size of the file does not bound it."""

_SIZES = {"null": 0, "boolean": 1, "float": 4, "double": 8}
_PRIMITIVES = {*_SIZES, "int", "long", "bytes", "string"}


@dataclass(frozen=True, slots=True)
class Node:
    """A type. `children` are a record's fields, a union's branches, or the items of an array or map."""

    kind: str
    children: tuple["Node", ...] = ()
    size: int | None = None
    """The width in bytes of a primitive or `fixed`, where every value has the same."""
    fields: tuple[tuple[str, int | None], ...] = ()
    """A record's field names, each with its `field-id` attribute."""

    @property
    def is_varint(self) -> bool:
        return self.kind in ("int", "long", "enum")

    @property
    def is_optional(self) -> bool:
        """Whether this is a union of null and one other type, with null first."""
        return self.kind == "union" and len(self.children) == 2 and self.children[0].kind == "null"

    @property
    def value(self) -> "Node":
        """The type without the union that makes it optional."""
        return self.children[1] if self.is_optional else self

    @property
    def takes_no_bytes(self) -> bool:
        return self.size == 0 or (self.kind == "record" and all(child.takes_no_bytes for child in self.children))


def parse_schema(schema_json: bytes, name: str = "schema") -> Node:
    """`name` is the file that the schema came from, for errors."""
    try:
        return _parse(schema_json)
    except LimitExceeded as error:
        raise LimitExceeded(f"{name}: {error}") from None
    except (ValueError, TypeError, KeyError, AttributeError) as error:
        raise FormatError(f"{name}: the Avro schema is not valid: {type(error).__name__}: {error}") from error


@lru_cache(maxsize=256)
def _parse(schema_json: bytes) -> Node:
    named: dict[str, Any] = {}
    visited, empty = count(), count(1)

    def build(schema: Any, namespace: str, depth: int) -> Node:
        # A reference is built anew where it is used, so these two limits also stop types that contain themselves.
        if depth > MAX_DEPTH or next(visited) > MAX_NODES:
            raise LimitExceeded(f"the Avro schema is past the limit of {MAX_DEPTH} levels or {MAX_NODES} types")
        if isinstance(schema, list):
            return Node("union", tuple(build(branch, namespace, depth + 1) for branch in schema))
        if isinstance(schema, str):
            if schema in _PRIMITIVES:
                return Node(schema, size=_SIZES.get(schema))
            return build(named.get(f"{namespace}.{schema}") or named[schema], namespace, depth + 1)
        kind = schema["type"]
        if kind in ("record", "fixed", "enum"):
            namespace = schema["name"].rpartition(".")[0] or schema.get("namespace") or namespace
            short_name = schema["name"].rpartition(".")[2]
            if short_name in _PRIMITIVES:
                raise ValueError(f"a {kind} cannot be named {short_name}")
            named[short_name] = named[f"{namespace}.{short_name}"] = schema
        match kind:
            case "record":
                children = tuple(build(field["type"], namespace, depth + 1) for field in schema["fields"])
                fields = tuple((str(field["name"]), field_id_of(field)) for field in schema["fields"])
                if len(dict(fields)) < len(fields):
                    raise ValueError(f"record {schema['name']} has two fields of one name")
                if any(child.takes_no_bytes and next(empty) > MAX_EMPTY_FIELDS for child in children):
                    raise LimitExceeded(f"the Avro schema is past the limit of {MAX_EMPTY_FIELDS} fields without bytes")
                return Node(kind, children, fields=fields)
            case "array" | "map":
                item = build(schema["items" if kind == "array" else "values"], namespace, depth + 1)
                if kind == "array" and item.takes_no_bytes:
                    raise ValueError("an array's items take no bytes, so nothing bounds their number")
                return Node(kind, (item,))
            case "fixed":
                if type(schema["size"]) is not int or not 0 < schema["size"] < 1 << 31:
                    raise ValueError(f"fixed has the size {schema['size']!r}")
                return Node(kind, size=schema["size"])
            case "enum":
                return Node(kind)
        return build(kind, namespace, depth + 1)

    return build(orjson.loads(schema_json), "", 0)


def field_id_of(field: dict[str, Any]) -> int | None:
    field_id = field.get("field-id")
    return None if field_id is None else int(field_id)
