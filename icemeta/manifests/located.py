"""Inflated entries of one wire layout, with the position of each of their fields."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from icemeta.avro.container import Container
from icemeta.avro.locate import locate
from icemeta.avro.records import record_starts
from icemeta.avro.vectors import PADDING, Ints, Mask
from icemeta.avro.walk import MAX_ITEMS, Walker
from icemeta.errors import LimitExceeded
from icemeta.manifests.encoding import conform
from icemeta.manifests.layout import ManifestLayout
from icemeta.manifests.partitions import is_in_millis
from icemeta.manifests.resolve import resolve
from icemeta.manifests.wire import Wire, match_wire

Rows = Ints | slice

# Arrow's binary arrays index their bytes with 32 bits, and one file may inflate to 1 GiB.
_MAX_PART_BYTES = 1 << 29

# glibc keeps freed memory up to twice the largest block that was ever freed, counting those under 32 MiB (mallopt(3)).
# Without this one, which is never touched, each batch's buffers go back to the system and are faulted in again.
np.empty(31 << 20, np.uint8)


class Longs(NamedTuple):
    """A column of optional integers. What is not valid holds 0."""

    values: Ints
    valid: Mask

    def take(self, rows: Rows) -> "Longs":
        return Longs(self.values[rows], self.valid[rows])


@dataclass(frozen=True, slots=True)
class Part:
    """The entries of `members`, which index the containers given to `locate_parts`."""

    members: list[int]
    wire: Wire
    walker: Walker
    marks: list[Ints]
    converted: bool = False

    def __len__(self) -> int:
        return len(self.marks[0])

    def values_at(self, place: int, rows: Rows = slice(None)) -> tuple[Ints, Mask]:
        """Where a field's values start, and which are not null. A null's position is the padding: it reads as empty."""
        positions = self.marks[place][rows]
        if not self.wire.fields[place].is_optional:
            return positions, np.ones(len(positions), np.bool_)
        valid = self.walker.peek(positions) != 0
        return np.where(valid, positions + 1, self.walker.end), valid

    def values_of(self, name: str, rows: Rows = slice(None)) -> tuple[Ints, Mask]:
        if name in self.wire.places:
            return self.values_at(self.wire.places[name], rows)
        count = len(self.marks[0][rows])
        return np.full(count, self.walker.end), np.full(count, name == "content")

    def longs(self, name: str, rows: Rows = slice(None)) -> Longs:
        positions, valid = self.values_of(name, rows)
        return Longs(self.walker.read_long(positions)[0], valid)


def locate_parts(containers: Sequence[Container], layout: ManifestLayout, *, lossless: bool) -> list[Part]:
    """Locate all entries, together where their layouts agree, and through fastavro where nothing else works."""
    by_schema: dict[bytes, list[int]] = {}
    for member, container in enumerate(containers):
        if any(block.count for block in container.blocks):
            by_schema.setdefault(container.schema_json, []).append(member)
    parts = []
    for members in by_schema.values():
        wire = _wire_of(containers[members[0]], layout)
        for group in [members] if wire else [[member] for member in members]:
            parts += _locate_group(group, containers, wire, layout, lossless)
    return parts or [_empty(layout)]


def _wire_of(container: Container, layout: ManifestLayout) -> Wire | None:
    """The wire knows only bytes. What they mean is for the plain reader's view of the schema to say."""
    if container.schema_json != layout.avro_schema_json:
        resolved = resolve(container, "manifest")
        if any(map(is_in_millis, resolved.partition)):
            return None
    return match_wire(container.schema_json, layout.avro_schema_json)


def _empty(layout: ManifestLayout) -> Part:
    wire = _own_wire(layout)
    return Part([], wire, Walker(PADDING), [np.zeros(0, np.int64)] * (len(wire.fields) + 1))


def _own_wire(layout: ManifestLayout) -> Wire:
    wire = match_wire(layout.avro_schema_json, layout.avro_schema_json)
    assert wire is not None
    return wire


def _locate_group(
    members: list[int], containers: Sequence[Container], wire: Wire | None, layout: ManifestLayout, lossless: bool
) -> list[Part]:
    if wire and (part := _locate_together(members, containers, wire, lossless)) is not None:
        return [part]
    if len(members) == 1:
        return [_convert(members[0], containers[members[0]], layout, lossless)]
    halves = members[: len(members) // 2], members[len(members) // 2 :]
    return [part for half in halves for part in _locate_group(half, containers, wire, layout, lossless)]


def _locate_together(members: list[int], containers: Sequence[Container], wire: Wire, lossless: bool) -> Part | None:
    counts, blocks, ends, size = [], [], [], 0
    for member in members:
        if size > _MAX_PART_BYTES:
            return None
        for count, block in containers[member].inflated():
            if count:
                size += len(block)
                counts.append(count)
                blocks.append(block)
                ends.append(size)
    walker = Walker(b"".join([*blocks, PADDING]))
    del blocks
    marks = locate(walker, wire.fields, wire.places["file_format"], np.array(counts), np.array(ends))
    if marks is None:
        return None
    part = Part(members, wire, walker, marks)
    if any(part.values_at(place)[1].any() for place in (*wire.mistyped, *(wire.unknown if lossless else ()))):
        return None
    return part


def _convert(member: int, container: Container, layout: ManifestLayout, lossless: bool) -> Part:
    schema_json, wire = layout.avro_schema_json, _own_wire(layout)
    records = conform(container, layout, lossless=lossless)
    walker = Walker(records + PADDING)
    starts = np.array([*record_starts(schema_json, records, container.name), len(records)])
    marks = walker.walk(wire.fields, starts[:-1])
    if (marks[-1] != starts[1:]).any():
        raise LimitExceeded(f"{container.name}: an entry has a list or map past the limit of {MAX_ITEMS} items")
    return Part([member], wire, walker, marks, converted=True)
