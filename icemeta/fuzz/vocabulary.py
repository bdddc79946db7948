"""The language of histories. One table of choices drives generating, shrinking and the checking of replay files.

A history is a tree of JSON objects. Each says what to `do`, and any field left out takes its first choice. A step
names no table, id or location, only a slot or a position, which is resolved against the catalog's state as it runs. So
a step still makes sense once its neighbours are gone, and no replay file can reach outside the sandbox.

Replay files store this language: add choices, but never rename one, remove one or change which comes first.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from icemeta.errors import FormatError

Node = dict[str, Any]
Choices = tuple[Any, ...]
"""A choice that is repeated is drawn more often."""


@dataclass(frozen=True, slots=True)
class Many:
    """A list of nodes. `kinds` gives the weight of each kind."""

    kinds: Mapping[str, int]
    fewest: int
    most: int
    in_order: bool = False
    """Each kind once, as far as the length goes."""


# Three names that a careless catalog would confuse or mangle. None can climb out of a folder.
NAMES = {
    "plain": ("t0", "t1", "t2"),
    "spaces": ("a b", "a+b", "a%20b"),
    "slashes": ("a/b", "a%2fb", "a_b"),
    "dots": ("a.b", "a", "a.b.c"),
    "wildcards": ("a_c", "abc", "a%c"),
    "punctuation": ("a?b", "a#b", "a&b=c"),
    "quotes": ("a'b", 'a"b', "<a>;b"),
    "unicode": ("é", "è", "表🧊"),
    "long": ("x" * 150 + "0", "x" * 150 + "1", "x" * 150),
}
TEXTS = {"plain": "v", "other": "w", "empty": "", "unicode": "é 表 🧊", "quotes": "'\"\\<&>\n", "long": "x" * 700}
KEYS = {"k0": "fuzz.k0", "k1": "fuzz.k1", "awkward": "fuzz.K 0/é"}
REFS = {"main": "main", "b": "b", "awkward": "a/b c.é"}
MAX_CLIENTS = 8

_TABLE = (0,) * 8 + (1,) * 4 + (2, 3, 3, 4)
_ANY_TABLE = (0, 1, 2, 3, 3, 4)
_CHILD = (1, 1, 2)
_REF = ("main", "main", "main", "b", "b", "awkward")
_KEY, _TEXT = tuple(KEYS), tuple(TEXTS)
_PICK = (0, 1, 2)
_PICK_OR_MISS = (*_PICK, *_PICK, "missing")
_SELECT = (*_PICK_OR_MISS, "last-added")
_RARELY = (False, False, False, True)
_MOSTLY = (True, True, True, False)
_CLAIM = {"claim": ("true",) * 5 + ("lower", "higher")}
_VERSION = (2, 2, 1, 3, 3)
_DEFINITION = {"table": _ANY_TABLE, "version": _VERSION, "layout": ("plain", "partitioned", "nested")}

REQUIREMENTS: dict[str, dict[str, Choices]] = {
    "assert-create": {},
    "assert-table-uuid": {"claim": ("true", "true", "true", "other")},
    "assert-ref-snapshot-id": {"ref": _REF, "claim": ("true", "true", "true", "absent", "other")},
    "assert-last-assigned-field-id": _CLAIM,
    "assert-current-schema-id": _CLAIM,
    "assert-last-assigned-partition-id": _CLAIM,
    "assert-default-spec-id": _CLAIM,
    "assert-default-sort-order-id": _CLAIM,
    "assert-something-unknown": {},
}
UPDATES: dict[str, dict[str, Choices]] = {
    "set-properties": {"key": _KEY, "value": _TEXT},
    "remove-properties": {"key": _KEY},
    "append": {
        "ref": _REF,
        "publish": _MOSTLY,
        "long-id": _RARELY,
        "flaw": ("none",) * 12 + ("stale-sequence-number", "stale-row-id", "duplicate-id"),
    },
    "set-snapshot-ref": {"ref": _REF, "snapshot": _PICK_OR_MISS, "tag": (False, True), "retention": (False, True)},
    "remove-snapshot-ref": {"ref": ("b", "b", "awkward", "main")},
    "remove-snapshots": {"snapshot": _PICK_OR_MISS},
    "add-schema": {
        "change": ("add", "add", "add-nested", "rename", "widen", "drop", "none", "add-default", "add-nanoseconds"),
        "select": _MOSTLY,
    },
    "set-current-schema": {"pick": _SELECT},
    "remove-schemas": {"pick": _PICK_OR_MISS},
    "add-spec": {"field": ("id_bucket", "ts_day", "s_trunc"), "select": _MOSTLY},
    "set-default-spec": {"pick": _SELECT},
    "remove-partition-specs": {"pick": _PICK_OR_MISS},
    "add-sort-order": {"order": ("id", "ts-desc", "two", "unsorted"), "select": _MOSTLY},
    "set-default-sort-order": {"pick": _SELECT},
    "set-statistics": {"snapshot": _PICK},
    "remove-statistics": {"snapshot": _PICK},
    "set-partition-statistics": {"snapshot": _PICK},
    "remove-partition-statistics": {"snapshot": _PICK},
    "upgrade-format-version": {"to": ("next", "next", "same", "lower", "unknown")},
    "assign-uuid": {"other": _RARELY},
    "set-location": {},
    "add-encryption-key": {},
    "remove-encryption-key": {"pick": _PICK},
    "something-unknown": {},
}
_CHANGE: dict[str, Choices | Many] = {
    "table": _TABLE,
    "require": Many(
        dict.fromkeys(REQUIREMENTS, 4)
        | {"assert-ref-snapshot-id": 10, "assert-create": 1, "assert-something-unknown": 1},
        0,
        2,
    ),
    "update": Many(
        dict.fromkeys(UPDATES, 2)
        | {"append": 14, "add-schema": 5, "set-properties": 5, "set-snapshot-ref": 5, "remove-snapshots": 3}
        | {"add-spec": 3, "something-unknown": 1, "assign-uuid": 1, "set-location": 1},
        1,
        3,
    ),
}
STEPS: dict[str, Mapping[str, Choices | Many]] = {
    "load-table": {"table": _TABLE, "cached": (False, True)},
    "create-table": _DEFINITION,
    "stage-table": _DEFINITION,
    "commit-staged": {"append": (False, True)},
    "commit": {**_CHANGE, "twice": _RARELY},
    "transaction": {"changes": Many({"change": 1}, 2, 3)},
    "table-exists": {"table": _ANY_TABLE},
    "rename-table": {"table": _ANY_TABLE, "to": (1, 0, 2, 3, 4)},
    "drop-table": {"table": _ANY_TABLE},
    "register-table": {"table": _ANY_TABLE},
    "list-tables": {"namespace": (0, 0, 1, 2), "paged": (False, True)},
    "create-namespace": {"namespace": _CHILD, "set": (None, None, *_KEY), "value": _TEXT},
    "load-namespace": {"namespace": _CHILD},
    "namespace-exists": {"namespace": _CHILD},
    "update-namespace": {"namespace": _CHILD, "set": (*_KEY, None), "value": _TEXT, "remove": (None, *_KEY)},
    "drop-namespace": {"namespace": _CHILD},
    "list-namespaces": {"namespace": (0, 0, 1), "paged": (False, True)},
}
_STEP_WEIGHTS = dict.fromkeys(STEPS, 1) | {"commit": 26, "transaction": 3, "create-table": 4, "create-namespace": 3}
_STEP_WEIGHTS |= dict.fromkeys(("rename-table", "drop-table", "update-namespace", "load-table", "commit-staged"), 2)

_FAULT = ("none",) * 7 + ("lose-reply", "repeat", "lose-and-repeat", "delay")
_RACED = (0, 0, 0, 0, 1, 2)
MOVES: dict[str, dict[str, Choices]] = {
    "race-append": {"table": _RACED, "ref": ("main", "main", "b"), "fault": _FAULT},
    "race-property": {"table": _RACED, "fault": _FAULT},
    "race-schema": {"table": _RACED, "fault": _FAULT},
    "race-transaction": {"reversed": (False, True), "append": (False, True), "fault": _FAULT},
    "race-read": {"reversed": (False, True), "fault": ("none", "delay")},
    "race-create": {"table": (2, 2, 2, 0), "fault": _FAULT},
    "race-rename": {"table": (0, 1, 2), "to": (2, 2, 0, 1), "fault": _FAULT},
    "race-drop": {"table": (0, 2, 2), "fault": _FAULT},
    "race-namespace": {"fault": _FAULT},
}
_COMMITS = {"race-append": 5, "race-property": 2, "race-schema": 2, "race-transaction": 3, "race-read": 2}
_NAMINGS = {"race-create": 4, "race-rename": 3, "race-drop": 2, "race-namespace": 2, "race-append": 2, "race-read": 1}

_GRAMMAR: dict[str, Mapping[str, Choices | Many]] = {
    "sequence": {
        "names": ("plain",) * 8 + tuple(NAMES),
        "setup": Many({"first-table": 1, "first-append": 1, "second-table": 1, "create-namespace": 1}, 1, 4, True),
        "steps": Many(_STEP_WEIGHTS, 10, 30),
    },
    "first-table": {**_DEFINITION, "table": (0,)},
    "first-append": {"table": (0,), "update": Many({"append": 1}, 1, 2)},
    "second-table": {**_DEFINITION, "table": (1,)},
    "change": _CHANGE,
    "race": {"version": _VERSION, "rounds": Many({"commit-round": 2, "naming-round": 1}, 2, 4)},
    "commit-round": {"moves": Many(_COMMITS, 3, MAX_CLIENTS)},
    "naming-round": {"moves": Many(_NAMINGS, 3, MAX_CLIENTS)},
    **STEPS,
    **REQUIREMENTS,
    **UPDATES,
    **MOVES,
}


def fields_of(kind: str) -> Mapping[str, Choices | Many]:
    return _GRAMMAR[kind]


def filled(node: Node) -> Node:
    """The node with its own defaults written out."""
    fields = _GRAMMAR[node["do"]]
    return {name: [] if isinstance(field, Many) else field[0] for name, field in fields.items()} | node


def validate(node: object, where: str, kinds: Mapping[str, int] | tuple[str, ...] = ("sequence", "race")) -> None:
    """Refuse anything that the generator could not have produced, apart from shorter lists."""
    if not isinstance(node, dict) or not isinstance(node.get("do"), str) or node["do"] not in kinds:
        raise FormatError(f"{where} must be an object whose 'do' is one of {', '.join(kinds)}")
    for name, value in node.items():
        if name == "do":
            continue
        field = _GRAMMAR[node["do"]].get(name)
        if field is None:
            raise FormatError(f"{where}: '{node['do']}' has no field {name[:50]!r}")
        if isinstance(field, Many):
            if not isinstance(value, list) or len(value) > field.most:
                raise FormatError(f"{where}.{name} must be a list of at most {field.most}")
            for position, child in enumerate(value):
                validate(child, f"{where}.{name}[{position}]", field.kinds)
        elif not any(type(value) is type(choice) and value == choice for choice in field):
            raise FormatError(f"{where}.{name} must be one of {list(dict.fromkeys(field))}")
