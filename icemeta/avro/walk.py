"""Walks an Avro schema over thousands of records in lockstep, with one NumPy cursor for each record.

A cursor may start at a false position, so no step can fail. One that meets bytes which its type does not allow is sent
past the end of the data, where it reads only padding and from where it never returns. Arrays written in several
blocks, or with their size in bytes, are valid Avro that no Iceberg writer produces: they are treated the same way, and
the caller hands such a file to fastavro.
"""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from icemeta.avro.schema import Node
from icemeta.avro.varint import decode_long
from icemeta.avro.vectors import PADDING, Ints, Mask, words_of

MAX_ITEMS = 100_000
"""The most items in one array. Each item costs a step for all cursors, however few records have that many."""

_HIGH_BITS = np.uint64(0x8080808080808080)
_FEW_VARINTS = 4
_FEW_CURSORS = 12
_GUESSED_ITEMS = len(PADDING) // 3
_STEPS_UNCHECKED = 32
# For each byte, the places of its set bits from the lowest, eight to a row.
_SET_BITS = np.argsort(
    1 - np.unpackbits(np.arange(256, dtype=np.uint8)[:, None], axis=1, bitorder="little"), axis=1, kind="stable"
).ravel()


class Walker:
    """Steps over the values in a buffer that ends with `PADDING`. No method changes the positions it is given."""

    def __init__(self, buffer: bytes) -> None:
        self.buffer = buffer
        self.end = len(buffer) - len(PADDING)
        self.octets = np.frombuffer(buffer, np.uint8)
        self._words = words_of(buffer)
        self._lost = self.end + 1
        # Not a cached_property: in Python 3.11 its one lock would make all threads take turns.
        self._stops: tuple[NDArray[np.uint64], Ints] | None = None

    def walk(self, nodes: Sequence[Node], positions: Ints) -> list[Ints]:
        """Where each of the consecutive values starts, and last where they end."""
        marks = [positions]
        for node in nodes:
            marks.append(self.skip(node, marks[-1]))
        return marks

    def skip(self, node: Node, positions: Ints) -> Ints:
        if node.size is not None or not len(positions):
            return positions + (node.size or 0)
        match node.kind:
            case "int" | "long" | "enum":
                return self._skip_varint(positions)
            case "bytes" | "string":
                return self.read_bytes(positions)[1]
            case "record":
                return self.walk(node.children, positions)[-1]
            case "union":
                return self._skip_union(node, positions)
            case "array":
                return self._skip_array(node.children[0], positions)
        return self._skip_array(Node("record", (Node("string"), *node.children)), positions)

    def peek(self, positions: Ints) -> NDArray[np.uint8]:
        return self.octets.take(positions, mode="clip")

    def words(self, positions: Ints) -> NDArray[np.uint64]:
        return self._words[np.minimum(positions, self._lost)]

    def read_long(self, positions: Ints) -> tuple[Ints, Ints]:
        """The varints at these positions, and where they end."""
        zigzag, ends = self._read_zigzag(positions)
        return (zigzag >> 1).view(np.int64) ^ -(zigzag & 1).view(np.int64), ends

    def read_bytes(self, positions: Ints) -> tuple[Ints, Ints]:
        """Where the content of each string starts and ends."""
        sizes, starts = self._read_size(positions, self.end)
        return starts, starts + sizes

    def read_count(self, positions: Ints) -> tuple[Ints, Ints]:
        """How many items each array has, and where the first is."""
        return self._read_size(positions, MAX_ITEMS)

    def items(self, item: Node, counts: Ints, positions: Ints) -> Iterator[tuple[Ints, Ints]]:
        """For the first item of each array, then the second and so on: the rows that have one, and where it is.

        A caller that has seen enough of a row sets its count to 0.
        """
        rows = np.flatnonzero(counts)
        positions = positions[rows]
        done = 0
        while len(rows):
            yield rows, positions
            done += 1
            if not (more := counts[rows] > done).all():
                rows, positions = rows[more], positions[more]
            positions = self.skip(item, positions)

    def skip_varints(self, positions: Ints, counts: Ints) -> Ints:
        """Step over `counts` varints at a cost that does not depend on the counts: find the nth byte below 0x80."""
        stops, before = self._stops = self._stops or self._index_stops()
        at = np.minimum(positions, self._lost)
        word = at >> 6
        earlier = np.bitwise_count(stops.take(word) & ((np.uint64(1) << (at & 63).view(np.uint64)) - 1))
        wanted = np.minimum(before.take(word) + earlier + (counts - 1), before[-1] - 1)
        word = before.searchsorted(wanted, "right") - 1
        bits = stops.take(word, mode="clip")
        rank = (wanted - before.take(word)).astype(np.uint8)
        place = np.zeros(len(at), np.uint8)
        for width in (32, 16, 8):
            lower = np.bitwise_count(bits & ((1 << width) - 1))
            beyond = (rank >= lower).view(np.uint8)
            rank -= lower * beyond
            step = beyond * np.uint8(width)
            place += step
            bits >>= step
        last = _SET_BITS.take((bits.view(np.int64) & 0xFF) * 8 + rank, mode="clip")
        return np.where(counts > 0, (word << 6) + place + last + 1, positions)

    def _index_stops(self) -> tuple[NDArray[np.uint64], Ints]:
        """A bit for each byte that could end a varint, and how many such bytes come before each word of bits."""
        stops = np.zeros(len(self.octets) // 64 + 1, np.uint64)
        packed = stops.view(np.uint8)
        step = 1 << 19  # the booleans in between then stay in the processor's cache
        for start in range(0, len(self.octets), step):
            bits = np.packbits(self.octets[start : start + step] < 0x80, bitorder="little")
            packed[start // 8 : start // 8 + len(bits)] = bits
        before = np.zeros(len(stops) + 1, np.int64)
        before[1:] = np.bitwise_count(stops)
        return stops, before.cumsum(out=before)

    def _skip_varint(self, positions: Ints) -> Ints:
        if self.peek(positions).max() < 0x80:
            return positions + 1
        stops = ~self.words(positions) & _HIGH_BITS
        if not stops.all():
            return self._read_zigzag(positions)[1]
        ends: Ints = positions + (np.bitwise_count(stops ^ (stops - 1)) >> 3)
        return ends

    def _read_zigzag(self, positions: Ints) -> tuple[NDArray[np.uint64], Ints]:
        first = self.peek(positions)
        if first.max(initial=0) < 0x80:
            return first.astype(np.uint64), positions + 1
        word: NDArray[Any] = self.words(positions)
        stops = ~word & _HIGH_BITS
        inside = stops ^ (stops - 1)
        word &= inside
        word = (word & 0x007F007F007F007F) | ((word & 0x7F007F007F007F00) >> 1)
        word = (word & 0x00003FFF00003FFF) | ((word & 0x3FFF00003FFF0000) >> 2)
        word = (word & 0xFFFFFFF) | ((word & 0x0FFFFFFF00000000) >> 4)
        ends = positions + (np.bitwise_count(inside) >> 3)
        if not stops.all():
            has_ninth = stops == 0
            ninth = self.peek(ends) * has_ninth
            has_tenth = ninth >> 7
            tenth = self.peek(ends + 1) * has_tenth
            word |= ((ninth & 0x7F) | (tenth << 7)).astype(np.uint64) << 56
            ends = self._lose(ends + has_ninth + has_tenth, tenth > 1)
        return word, ends

    def _read_size(self, positions: Ints, most: int) -> tuple[Ints, Ints]:
        first = self.peek(positions)
        if not np.bitwise_or.reduce(first) & 0x81:  # all are one byte long, and none is negative
            return (first >> 1).astype(np.int64), positions + 1
        sizes, ends = self.read_long(positions)
        wrong = sizes.view(np.uint64) > most
        return sizes * ~wrong, self._lose(ends, wrong)

    def _lose(self, positions: Ints, wrong: Mask) -> Ints:
        return np.where(wrong, self._lost, positions) if wrong.any() else positions

    def _skip_union(self, node: Node, positions: Ints) -> Ints:
        tags = self.peek(positions)
        ends = positions + 1
        known = np.zeros(len(positions), np.bool_)
        for index, branch in enumerate(node.children[:64]):
            chosen = tags == 2 * index
            if chosen.all():
                return self.skip(branch, ends)
            known |= chosen
            if branch.size != 0 and chosen.any():
                rows = np.flatnonzero(chosen)
                ends[rows] = self.skip(branch, ends[rows])
        return self._lose(ends, ~known)

    def _skip_array(self, item: Node, positions: Ints) -> Ints:
        counts, ends = self.read_count(positions)
        parts = item.children if item.kind == "record" else (item,)
        if all(part.is_varint for part in parts) and counts.max() * len(parts) > _FEW_VARINTS:
            ends = self.skip_varints(ends, counts * len(parts))
        else:
            self._skip_items(item, counts, ends)
        has_items = counts > 0
        return self._lose(ends + has_items, has_items & (self.peek(ends) != 0))

    def _skip_items(self, item: Node, counts: Ints, positions: Ints) -> None:
        """Move `positions`, in place, past that many items."""
        rows = np.arange(len(counts))
        cursors = positions
        done = 0
        while len(rows):
            # Cursors that have items left move together until the next of them runs out.
            fewest = min(int(counts.min()), done + _STEPS_UNCHECKED)
            cursors = self._skip_repeated(item, cursors, fewest - done)
            positions[rows] = cursors
            more = np.flatnonzero((counts > fewest) & (cursors <= self.end))  # a false count ends with the data
            rows, cursors, counts, done = rows[more], cursors[more], counts[more], fewest

    def _skip_repeated(self, item: Node, positions: Ints, times: int) -> Ints:
        """Maps of bounds are most of an entry and have an item for each column, so they get two shortcuts."""
        is_bound = item.kind == "record" and [child.kind for child in item.children] == ["int", "bytes"]
        if is_bound and len(positions) <= _FEW_CURSORS:
            return np.array([self._skip_bounds_alone(position, times) for position in positions.tolist()], np.int64)
        for done in range(0, times, _GUESSED_ITEMS):
            steps = min(_GUESSED_ITEMS, times - done)
            if is_bound and steps > 1 and (ends := self._skip_short_bounds(positions, steps)) is not None:
                positions = ends
                continue
            for _ in range(steps):
                positions = self.skip(item, positions)
        return positions

    def _skip_bounds_alone(self, position: int, times: int) -> int:
        try:
            for _ in range(times):
                size, position = decode_long(self.buffer, decode_long(self.buffer, position)[1])
                position += size
                if size < 0 or position > self.end:
                    return self._lost
        except IndexError:
            return self._lost
        return position

    def _skip_short_bounds(self, positions: Ints, times: int) -> Ints | None:
        """Guess that each length takes one byte, and each key as many as the first does. None if one did not."""
        width = 2 if self.peek(positions[:1])[0] < 0x80 else 3
        seen = np.empty((width, times, len(positions)), np.uint8)
        cursors = positions.copy()
        for step in range(times):
            # The keys and lengths so far are not added to the cursors: the buffer is shifted instead.
            for byte in range(width):
                self.octets[width * step + byte :].take(cursors, mode="clip", out=seen[byte, step])
            cursors += seen[-1, step] >> 1
        if seen[:-2].min(initial=0x80) < 0x80 or seen[-2].max() > 0x7F or np.bitwise_or.reduce(seen[-1], None) & 0x81:
            return None
        return cursors + width * times
