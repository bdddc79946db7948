"""How the bytes of another writer's entries line up with ours, worked out once for each pair of Avro schemas."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache

from icemeta.avro.schema import Node, parse_schema
from icemeta.manifests.resolve import RETIRED

ENTRY_HEADER = ("status", "snapshot_id", "sequence_number", "file_sequence_number")

_DATA_FILE_ID, _PARTITION_ID = 2, 102
_DEPRECATED = {(_DATA_FILE_ID, field_id) for field_id in RETIRED}

_Key = tuple[int | None, int | None]


@dataclass(frozen=True, slots=True)
class Wire:
    """An entry as a flat row of fields, with `data_file` and `partition` opened up. Numbers index `fields`."""

    fields: tuple[Node, ...]
    places: Mapping[str, int]
    """Our fields that the input holds in a form that we can copy."""
    ours: Mapping[str, Node]
    """All our fields, in our order. A partition field is named `partition.<field id>`."""
    mistyped: tuple[int, ...]
    """Our fields in another type. Wherever one is not null, the input needs converting."""
    unknown: Mapping[int, str]
    """Fields that we lack. Wherever one is not null, a rewrite would lose it."""
    identical: bool


@lru_cache(maxsize=256)
def match_wire(input_schema: bytes, our_schema: bytes) -> Wire | None:
    """None if the input can only be read by converting it."""
    theirs = list(_flatten(parse_schema(input_schema)))
    ours = {key: (name, node) for key, name, node in _flatten(parse_schema(our_schema))}
    places: dict[str, int] = {}
    mistyped: list[int] = []
    unknown: dict[int, str] = {}
    if len({key for key, _, _ in theirs}) < len(theirs):
        return None
    for place, (key, their_name, node) in enumerate(theirs):
        if key[1] is None:
            return None
        if key not in ours:
            if key not in _DEPRECATED:
                unknown[place] = their_name
            continue
        name, wanted = ours.pop(key)
        if _fits(node.value, wanted.value) and (wanted.is_optional or not node.is_optional or name == "snapshot_id"):
            places[name] = place
        elif node.is_optional and wanted.is_optional:
            mistyped.append(place)
        else:
            return None
    if any(
        name.startswith("partition.") or not (node.is_optional or name == "content") for name, node in ours.values()
    ):
        return None
    fields = tuple(node for _, _, node in theirs)
    all_ours = {name: node for _, name, node in _flatten(parse_schema(our_schema))}
    identical = list(places) == list(all_ours) and [node.is_optional for node in fields] == [
        node.is_optional for node in all_ours.values()
    ]
    return Wire(fields, places, all_ours, tuple(mistyped), unknown, identical)


def _flatten(record: Node, parent: int | None = None) -> Iterator[tuple[_Key, str, Node]]:
    for (name, field_id), node in zip(record.fields, record.children, strict=False):
        if node.kind == "record" and (parent, field_id) in ((None, _DATA_FILE_ID), (_DATA_FILE_ID, _PARTITION_ID)):
            yield from _flatten(node, field_id)
        else:
            yield (parent, field_id), f"partition.{field_id}" if parent == _PARTITION_ID else name, node


def _fits(theirs: Node, ours: Node) -> bool:
    """Whether every value of their type is, byte for byte, the same value of ours."""
    if (theirs.kind, ours.kind) == ("int", "long"):
        return True
    return (
        (theirs.kind, theirs.size, len(theirs.children)) == (ours.kind, ours.size, len(ours.children))
        and [field_id for _, field_id in theirs.fields] == [field_id for _, field_id in ours.fields]
        and all(map(_fits, theirs.children, ours.children))
    )
