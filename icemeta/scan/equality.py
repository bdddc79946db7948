"""Ruling out equality deletes by the statistics of their key columns.

An upsert stream leaves as many delete files as data files, often in one partition, so comparing each pair is out of
the question. The deletes go into a tree, sorted by a key's lower bound, whose every node knows the range of keys and
the newest sequence number below it. A data file descends only where it may overlap.
"""

from collections import defaultdict
from collections.abc import Hashable, Mapping, Sequence
from typing import Any, NamedTuple

import pyarrow as pa

from icemeta.errors import FormatError
from icemeta.expressions.ranges import has_order
from icemeta.manifests import DataFile, ManifestEntry
from icemeta.scan.deletes import BySequence, sequence_of
from icemeta.scan.pruning import Statistics
from icemeta.spec import TableMetadata

_FAN_OUT = 4

Extent = tuple[bool, bool, bool, Any, Any]
"""Whether a column may hold nulls, NaNs and ordinary values, and the bounds of those, which are None if unknown."""


class _Node(NamedTuple):
    newest: int
    extents: tuple[Extent, ...]
    children: Sequence["_Node"] = ()
    file: DataFile | None = None


class _Group:
    """The deletes of one partition, or the global ones, that have the same key columns."""

    def __init__(self, keys: tuple[int, ...], entries: list[ManifestEntry], extents: list[tuple[Extent, ...]]) -> None:
        self._all = BySequence(entries)
        places = [place for place in range(len(keys)) if not all(_is_open(row[place]) for row in extents)]
        self.keys = [keys[place] for place in places]
        nodes = [
            _Node(sequence_of(entry), tuple([row[place] for place in places]), (), entry.data_file)
            for entry, row in zip(entries, extents, strict=True)
        ]
        if places:
            best = max(range(len(places)), key=lambda place: len({node.extents[place][3] for node in nodes}))
            nodes.sort(key=lambda node: (node.extents[best][3] is not None, node.extents[best][3]))
            while len(nodes) > _FAN_OUT:
                nodes = [_parent(nodes[start : start + _FAN_OUT]) for start in range(0, len(nodes), _FAN_OUT)]
        self._roots = nodes

    def applying_to(self, sequence_number: int, extents: list[Extent]) -> tuple[DataFile, ...]:
        if all(map(_is_open, extents)):
            return self._all.since(sequence_number + 1)
        found, waiting = [], self._roots[::-1]
        while waiting:
            newest, theirs, children, file = waiting.pop()
            if newest > sequence_number and all(map(_overlap, extents, theirs)):
                if file is None:
                    waiting += children[::-1]
                else:
                    found.append(file)
        return tuple(found)


def _is_open(extent: Extent) -> bool:
    return extent[0] and extent[2] and extent[3] is None and extent[4] is None


def _overlap(one: Extent, other: Extent) -> bool:
    nulls, nans, values, low, high = one
    if (nulls and other[0]) or (nans and other[1]):  # as keys, null equals null and NaN equals NaN
        return True
    return (
        values
        and other[2]
        and (low is None or other[4] is None or low <= other[4])
        and (high is None or other[3] is None or other[3] <= high)
    )


def _parent(children: list[_Node]) -> _Node:
    columns = zip(*(child.extents for child in children), strict=True)
    return _Node(max(child.newest for child in children), tuple(map(_union, columns)), children)


def _union(extents: Sequence[Extent]) -> Extent:
    lows, highs = ([extent[side] for extent in extents if extent[2]] for side in (3, 4))
    low = None if None in lows else min(lows, default=None)
    high = None if None in highs else max(highs, default=None)
    return any(extent[0] for extent in extents), any(extent[1] for extent in extents), bool(lows), low, high


def _extents(statistics: Statistics, files: Sequence[DataFile], columns: pa.Table | None = None) -> list[Extent]:
    ranges = statistics.ranges(pa.table(statistics.columns_of(files)) if columns is None else columns)
    masks = (ranges.nulls.tolist(), ranges.nans.tolist(), ranges.values.tolist())
    return list(zip(*masks, ranges.lower.to_pylist(), ranges.upper.to_pylist(), strict=True))


class EqualityDeletes:
    """`by_partition` has the global deletes under None."""

    def __init__(self, metadata: TableMetadata, by_partition: Mapping[Hashable, Sequence[ManifestEntry]]) -> None:
        by_keys: dict[tuple[int, ...], list[tuple[Hashable, ManifestEntry]]] = defaultdict(list)
        for partition, entries in by_partition.items():
            for entry in entries:
                if not entry.data_file.equality_ids:
                    raise FormatError(f"The equality delete file {entry.data_file.file_path} has no equality_ids")
                by_keys[tuple(entry.data_file.equality_ids)].append((partition, entry))
        fields = filter(None, map(metadata.find_field, {field_id for ids in by_keys for field_id in ids}))
        known = {f.field_id: Statistics.of(metadata, f.field_id, f.type) for f in fields if has_order(f.type)}
        self._groups: dict[Hashable, list[_Group]] = defaultdict(list)
        for ids, members in by_keys.items():
            keys = tuple(field_id for field_id in ids if field_id in known)
            columns = [_extents(known[key], [entry.data_file for _, entry in members]) for key in keys]
            rows: dict[Hashable, list[int]] = defaultdict(list)
            for row, (partition, _) in enumerate(members):
                rows[partition].append(row)
            for partition, own in rows.items():
                extents = [tuple([column[row] for column in columns]) for row in own]
                self._groups[partition].append(_Group(keys, [members[row][1] for row in own], extents))
        self._statistics = {key: known[key] for each in self._groups.values() for group in each for key in group.keys}
        self.columns = tuple(dict.fromkeys(name for one in self._statistics.values() for name in one.columns))

    def match(
        self, entries: Sequence[ManifestEntry], partitions: Sequence[Hashable], columns: pa.Table | None
    ) -> list[tuple[DataFile, ...]]:
        files = [entry.data_file for entry in entries]
        extents = {key: _extents(statistics, files, columns) for key, statistics in self._statistics.items()}
        everywhere, matched = self._groups.get(None, []), []
        for row, (entry, partition) in enumerate(zip(entries, partitions, strict=True)):
            deletes: tuple[DataFile, ...] = ()
            for group in (*everywhere, *self._groups.get(partition, ())):
                deletes += group.applying_to(sequence_of(entry), [extents[key][row] for key in group.keys])
            matched.append(deletes)
        return matched
