"""Table metadata in one normal form, so that two spellings which the spec treats alike compare equal.

A `Table` has the metadata file's keys. Its lists of things with ids are dicts by id, and it is never changed in place.
"""

from collections.abc import Iterator
from typing import Any

import orjson

Table = dict[str, Any]
Json = dict[str, Any]

OWN_KEYS = "fuzz."
"""A catalog may add properties of its own, so only those with this prefix are compared."""

_SNAPSHOT = ("snapshot-id", "parent-snapshot-id", "timestamp-ms", "manifest-list", "summary", "schema-id")
_REF = ("snapshot-id", "type", "min-snapshots-to-keep", "max-snapshot-age-ms", "max-ref-age-ms")
_COLUMN = ("id", "name", "required", "doc", "initial-default", "write-default")
_CONTAINER = ("type", "element-id", "element-required", "key-id", "value-id", "value-required")
_STATISTICS = ("snapshot-id", "statistics-path", "file-size-in-bytes", "file-footer-size-in-bytes")
_BLOB = ("type", "snapshot-id", "sequence-number", "fields", "properties")
_REQUIRED = {
    1: ("location", "last-updated-ms", "last-column-id", "table-uuid"),
    2: (
        *("last-sequence-number", "schemas", "current-schema-id", "partition-specs", "default-spec-id"),
        *("last-partition-id", "sort-orders", "default-sort-order-id"),
    ),
    3: ("next-row-id",),
}
# A catalog may skip ids. It must never hand one out twice.
_MAY_BE_HIGHER = ("last-column-id", "last-partition-id", "next-row-id")
_COMPARED_BY_RULE = ("snapshot-log", "metadata-log", "last-updated-ms", "metadata-location", "absent")
_CLOCK_SKEW_MS = 60_000


class Malformed(Exception):
    """A reply is not what the protocol describes."""


def _only(obj: Json, keys: tuple[str, ...]) -> Json:
    return {key: obj[key] for key in keys if obj.get(key) not in (None, {})}


def _number(value: Any) -> int:
    if type(value) is not int:
        raise TypeError(f"{shown(value)} is not an integer")
    return value


def _type(kind: Any) -> Any:
    if isinstance(kind, str):
        return kind.replace(" ", "")
    if kind["type"] == "struct":
        columns = [
            _only(child, _COLUMN) | {"id": _number(child["id"]), "name": child["name"], "type": _type(child["type"])}
            for child in kind["fields"]
        ]
        return {"type": "struct", "fields": columns}
    return _only(kind, _CONTAINER) | {key: _type(kind[key]) for key in ("element", "key", "value") if key in kind}


def schema_of(obj: Json) -> Json:
    return _type({**obj, "type": "struct"}) | {"identifier-field-ids": sorted(obj.get("identifier-field-ids") or [])}  # type: ignore[no-any-return]


def spec_of(obj: Json) -> list[Json]:
    return [
        {key: child[key] for key in ("name", "transform", "source-id")}
        | {"field-id": _number(child.get("field-id", at))}
        for at, child in enumerate(obj.get("fields") or [], 1000)
    ]


def order_of(obj: Json) -> list[Json]:
    return [_only(child, ("source-id", "transform", "direction", "null-order")) for child in obj.get("fields") or []]


def snapshot_of(obj: Json) -> Json:
    lineage = _only(obj, ("first-row-id", "added-rows"))
    return _only(obj, _SNAPSHOT) | lineage | {"sequence-number": _number(obj.get("sequence-number") or 0)}


def ref_of(obj: Json) -> Json:
    return _only(obj, _REF) | {"snapshot-id": _number(obj["snapshot-id"]), "type": obj["type"]}


def statistics_of(obj: Json) -> Json:
    return _only(obj, _STATISTICS) | {"blobs": [_only(blob, _BLOB) for blob in obj.get("blob-metadata") or []]}


def key_of(obj: Json) -> Json:
    return _only(obj, ("key-id", "encrypted-key-metadata", "encrypted-by-id", "properties"))


def own_properties(properties: Json | None) -> Json:
    return {key: value for key, value in (properties or {}).items() if key.startswith(OWN_KEYS)}


def tidied(table: Table) -> Table:
    """Catalogs differ on whether a removed snapshot's statistics, and its children's links to it, go with it."""
    snapshots = table["snapshots"]
    return table | {
        "snapshots": {
            at: {key: value for key, value in one.items() if key != "parent-snapshot-id" or value in snapshots}
            for at, one in snapshots.items()
        },
        "statistics": {at: one for at, one in table["statistics"].items() if at in snapshots},
        "partition-statistics": {at: one for at, one in table["partition-statistics"].items() if at in snapshots},
    }


def read_table(body: Any) -> Table:
    """The table in the reply to a load, create or commit."""
    try:
        return tidied(_read(body["metadata"]) | {"metadata-location": body.get("metadata-location")})
    except KeyError as error:
        raise Malformed(f"{shown(error.args[0])} is missing") from None
    except (TypeError, AttributeError, RecursionError) as error:
        raise Malformed(f"a value has the wrong type ({error})") from None


def _by_id(items: list[Json] | None, key: str, read: Any) -> dict[int, Any]:
    found = {_number(item.get(key, 0)): read(item) for item in items or []}
    if len(found) < len(items or []):
        raise Malformed(f"two entries of a list have the same {key}")
    return found


def _read(metadata: Json) -> Table:
    given = {key: value for key, value in metadata.items() if value is not None}
    version = _number(given["format-version"])
    schemas = _by_id(given.get("schemas") or [given["schema"]], "schema-id", schema_of)
    specs = _by_id(given.get("partition-specs") or [{"fields": given.get("partition-spec")}], "spec-id", spec_of)
    highest_partition_id = max((child["field-id"] for spec in specs.values() for child in spec), default=999)
    refs = {name: ref_of(ref) for name, ref in given.get("refs", {}).items()}
    current = _number(given.get("current-snapshot-id", -1))
    if "refs" not in given and current != -1:
        refs["main"] = {"snapshot-id": current, "type": "branch"}
    orders = _by_id(given.get("sort-orders"), "order-id", order_of)
    return {
        "format-version": version,
        "table-uuid": given.get("table-uuid", "").lower(),
        "location": given.get("location", "").rstrip("/"),
        "properties": own_properties(given.get("properties")),
        "schemas": schemas,
        "current-schema-id": _number(given.get("current-schema-id", min(schemas))),
        "last-column-id": _number(given.get("last-column-id", 0)),
        "partition-specs": specs,
        "default-spec-id": _number(given.get("default-spec-id", 0)),
        "last-partition-id": _number(given.get("last-partition-id", highest_partition_id)),
        "sort-orders": {at: order for at, order in orders.items() if order or at},
        "default-sort-order-id": _number(given.get("default-sort-order-id", 0)),
        "snapshots": _by_id(given.get("snapshots"), "snapshot-id", snapshot_of),
        "refs": refs,
        "current-snapshot-id": None if current == -1 else current,
        "last-sequence-number": _number(given.get("last-sequence-number", 0)),
        "next-row-id": _number(given.get("next-row-id", 0)),
        "statistics": _by_id(given.get("statistics"), "snapshot-id", statistics_of),
        "partition-statistics": _by_id(given.get("partition-statistics"), "snapshot-id", statistics_of),
        "encryption-keys": {str(key["key-id"]): key_of(key) for key in given.get("encryption-keys", [])},
        "snapshot-log": [_number(entry["snapshot-id"]) for entry in given.get("snapshot-log", [])],
        "metadata-log": [entry["metadata-file"] for entry in given.get("metadata-log", [])],
        "last-updated-ms": _number(given.get("last-updated-ms", 0)),
        "absent": [key for since, keys in _REQUIRED.items() if since <= version for key in keys if key not in given],
    }


def blank_table() -> Table:
    table = _read({"format-version": 1, "schema": {"fields": []}})
    return table | {"schemas": {}, "partition-specs": {}, "metadata-location": None, "absent": []}


def column_ids(kind: Any, path: str = "") -> dict[str, int]:
    """The id of each column at any depth, by its dotted name."""
    if isinstance(kind, str):
        return {}
    if kind["type"] == "struct":
        children = [(child["name"], child["id"], child["type"]) for child in kind["fields"]]
    else:
        children = [
            (part, kind.get(f"{part}-id", 0), kind[part]) for part in ("element", "key", "value") if part in kind
        ]
    ids: dict[str, int] = {}
    for name, column_id, child in children:
        ids |= {f"{path}{name}": column_id, **column_ids(child, f"{path}{name}.")}
    return ids


def is_usable(table: Table) -> bool:
    """Whether further steps can be built on it without turning one fault into a train of others."""
    main = table["refs"].get("main", {}).get("snapshot-id")
    return (
        table["current-schema-id"] in table["schemas"]
        and all({"id", "ts", "n", "s"} <= column_ids(schema).keys() for schema in table["schemas"].values())
        and table["default-spec-id"] in table["partition-specs"]
        and table["default-sort-order-id"] in (0, *table["sort-orders"])
        and table["format-version"] in (1, 2, 3)
        and main == table["current-snapshot-id"]
        and all(ref["snapshot-id"] in table["snapshots"] for ref in table["refs"].values())
    )


def escaped(text: str) -> str:
    if text.isprintable():
        return text
    return "".join(letter if letter.isprintable() else ascii(letter)[1:-1] for letter in text)


def shown(value: object) -> str:
    # JSON leaves some control characters as they are, and a terminal would obey them.
    text = escaped(orjson.dumps(value, option=orjson.OPT_NON_STR_KEYS, default=str).decode())
    return "absent" if value is None else text if len(text) <= 200 else text[:200] + "..."


def contrast(path: str, expected: Any, found: Any) -> str:
    """The innermost difference, in words."""
    if isinstance(expected, dict) and isinstance(found, dict):
        for key in (*expected, *found):
            if expected.get(key) != found.get(key):
                return contrast(f"{path}[{shown(key)}]", expected.get(key), found.get(key))
    return f"{path} should be {shown(expected)}, but is {shown(found)}"


def differences(expected: Table, found: Table) -> Iterator[tuple[str, str]]:
    """Each field that the model predicts exactly and the catalog has otherwise, and how."""
    for key, value in found.items():
        if key in _COMPARED_BY_RULE or value == expected[key] or (key in _MAY_BE_HIGHER and value > expected[key]):
            continue
        yield key, contrast(key, expected[key], value)


def log_faults(before: Table, after: Table, updates: list[Json]) -> Iterator[tuple[str, str]]:
    """The logs are optional and may be trimmed, but what they do say must be true."""
    visited = {one.get("snapshot-id") for one in updates if one.get("ref-name") == "main"}
    # Removing main, or any snapshot, may cost the log its earlier entries.
    may_trim = None in visited or any(one["action"] == "remove-snapshots" for one in updates)
    old, new, main = before["snapshot-log"], after["snapshot-log"], after["current-snapshot-id"]
    expired = before["snapshots"].keys() - after["snapshots"].keys()
    if new and main is not None and new[-1] != main:
        yield "snapshot-log", f"snapshot-log should end with the current snapshot {main}, but is {shown(new)}"
    elif invented := set(new) - set(old) - visited:
        yield "snapshot-log", f"snapshot-log gained {min(invented)}, which this commit never made current"
    elif kept := expired.intersection(new):
        yield "snapshot-log", f"snapshot-log still lists the removed snapshot {min(kept)}"
    elif not may_trim and set(old) <= after["snapshots"].keys() and new[: len(old)] != old:
        yield "snapshot-log", f"snapshot-log should still begin with {shown(old)}, but is {shown(new)}"
    was, now = before["metadata-location"], after["metadata-location"]
    if was and was == now and any(differences(before, after)):
        yield "metadata-location", "the table changed, but its metadata-location did not"
    elif was and was != now and after["metadata-log"] and was not in after["metadata-log"]:
        yield "metadata-log", "metadata-log lacks the metadata file that was current before this commit"
    if after["last-updated-ms"] < before["last-updated-ms"] - _CLOCK_SKEW_MS:
        yield "last-updated-ms", f"last-updated-ms fell from {before['last-updated-ms']} to {after['last-updated-ms']}"
