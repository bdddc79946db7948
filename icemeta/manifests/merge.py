"""Merges manifests by moving bytes, without building an object for any entry.

Each batch of inputs is inflated and located, spliced and deflated, on a thread of its own. Blocks that a merge would
not change are copied still compressed: our own without being inflated, others' once their entries have been checked.
Entries keep their order.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from functools import partial
from itertools import islice, pairwise
from types import MappingProxyType

import numpy as np

from icemeta.avro.codecs import compress
from icemeta.avro.container import Block, Container
from icemeta.avro.vectors import Ints, binary_parts, to_arrow
from icemeta.manifests.arrow_summaries import summarize_arrays
from icemeta.manifests.columns import LocatedEntries, batches
from icemeta.manifests.entries import EntryStatus, ManifestSource
from icemeta.manifests.layout import ManifestLayout
from icemeta.manifests.portions import (
    MIN_COPIED_BYTES,
    Merged,
    PathCounts,
    Portion,
    SettledIndex,
    assemble,
    read_index,
    without_settled,
)
from icemeta.manifests.reading import open_manifest
from icemeta.manifests.splice import Carried, carry_over, splice
from icemeta.manifests.summaries import Summaries
from icemeta.manifests.writing import BLOCK_BYTES
from icemeta.runtime import CORES, run_tasks

__all__ = ["Merged", "PathCounts", "PortionMaker", "merge_manifests"]

_NO_ROWS = np.zeros(0, np.int64)

Removals = Mapping[str, Sequence[int] | Ints]


def merge_manifests(
    sources: Iterable[ManifestSource],
    layout: ManifestLayout,
    *,
    snapshot_id: int | None = None,
    remove: Removals = MappingProxyType({}),
    threads: int = CORES,
) -> Merged:
    """One manifest with the entries of all these, which share a spec and a content.

    Live entries become EXISTING and keep their snapshot id, sequence numbers and first row id. DELETED ones are
    dropped. What `snapshot_id` itself added or deleted keeps its status, as do the additions of a manifest that is not
    committed yet. `remove` gives, by manifest path, the positions of entries that `snapshot_id` marks DELETED.
    """
    sources = list(sources)
    remaining = iter(sources)
    tasks = [list(islice(remaining, len(batch))) for batch in batches(source.listed for source in sources)]
    portions = run_tasks(partial(_merge_batch, layout, snapshot_id, remove), tasks, threads=threads)
    return assemble(list(portions), layout)


class PortionMaker:
    """Splices the entries `rows` once, and makes portions of any ranges of them."""

    def __init__(self, located: LocatedEntries, carried: Carried, rows: Ints) -> None:
        self._layout, self._carried, self._rows = located.layout, carried, rows
        self._offsets, self._data = binary_parts(splice(located, carried.patches, rows))
        self._record_counts = located.raw("record_count").values
        self._numbers = located.inherited("sequence_number")
        self._partitions = located.partitions()
        converted = [member for part in located.parts if part.converted for member in part.members]
        self._converted = np.isin(located.manifest_index, converted)

    def portion(
        self, start: int, end: int, copies: Sequence[tuple[int, Block]] = (), copied: Ints = _NO_ROWS
    ) -> Portion:
        """Each of `copies` is a block and the place in `rows` where it goes. `copied` are their located entries."""
        rows = self._rows[start:end]
        blocks: list[Block] = []
        settled: list[bool] = []
        settled_rows = self._count_rows(copied)
        for place, copy in (*copies, (end, None)):
            for inside, block in self._compress(start, place):
                blocks.append(block)
                settled.append(len(block.data) >= MIN_COPIED_BYTES and bool(self._carried.settled[inside].all()))
                settled_rows += self._count_rows(inside) if settled[-1] else 0
            start = place
            if copy is not None:
                blocks.append(copy)
                settled.append(True)

        everything = np.concatenate((rows, copied))
        status = self._carried.status[everything]
        existing, added, deleted = (everything[status == int(each)] for each in EntryStatus)
        live = np.concatenate((existing, added))
        explicit = self._numbers.values[live][self._numbers.valid[live]]
        converted = int(self._converted[rows].sum())
        return Portion(
            blocks=blocks,
            settled=settled,
            settled_rows=settled_rows,
            files=(len(existing), len(added), len(deleted)),
            rows=(self._count_rows(existing), self._count_rows(added), self._count_rows(deleted)),
            min_sequence_number=int(explicit.min()) if len(explicit) else None,
            live_summaries=self._summarize(live),
            deleted_summaries=self._summarize(deleted),
            paths=PathCounts(len(copied), len(rows) - converted, converted),
        )

    def _compress(self, start: int, end: int) -> Iterator[tuple[Ints, Block]]:
        """Blocks of even size, each with its rows. New entries get their own, so that the others stay settled."""
        if start == end:
            return
        offsets, layout = self._offsets, self._layout
        added = self._carried.status[self._rows[start:end]] == int(EntryStatus.ADDED)
        changes = np.flatnonzero(added[1:] != added[:-1]) + start + 1
        for first, last in pairwise((start, *changes.tolist(), end)):
            size = int(offsets[last] - offsets[first])
            count = size // BLOCK_BYTES + 1
            wanted = (offsets[first] + np.arange(count + 1) * size // count).astype(np.int32)
            for low, high in pairwise(dict.fromkeys(offsets.searchsorted(wanted).tolist())):
                data = compress(layout.codec, self._data[offsets[low] : offsets[high]], layout.level)
                yield self._rows[low:high], Block(high - low, data)

    def _count_rows(self, rows: Ints) -> int:
        return int(self._record_counts[rows].sum())

    def _summarize(self, rows: Ints) -> list[Summaries | None]:
        if not len(rows):
            return []
        return [
            summarize_arrays(self._layout.partition_type, [array.take(to_arrow(rows)) for array in self._partitions])
        ]


def _merge_batch(
    layout: ManifestLayout, snapshot_id: int | None, remove: Removals, sources: list[ManifestSource]
) -> Portion:
    whole = [open_manifest(source) for source in sources]
    indexes = [read_index(container, source.listed, layout) for container, source in zip(whole, sources, strict=True)]
    opened, rest = list(whole), list(sources)
    for number, (source, index) in enumerate(zip(sources, indexes, strict=True)):
        if source.listed.manifest_path in remove:
            indexes[number] = None
        elif index:
            opened[number], listed = without_settled(whole[number], source.listed, index)
            rest[number] = ManifestSource(listed, source.data)
    located = LocatedEntries(rest, layout, containers=opened, lossless=True)
    carried = carry_over(located, snapshot_id, remove)

    copied = np.zeros(len(located), np.bool_)
    found = list(_copyable(located, carried, whole, indexes))
    for start, end, _ in found:
        copied[start:end] = True
    rows = np.flatnonzero(carried.kept & ~copied)
    places = rows.searchsorted([start for start, _, _ in found]).tolist()
    copies = [(place, block) for place, (_, _, block) in zip(places, found, strict=True)]
    portion = PortionMaker(located, carried, rows).portion(0, len(rows), copies, np.flatnonzero(copied))
    return portion.with_unread([index for index in indexes if index])


def _copyable(
    located: LocatedEntries, carried: Carried, containers: Sequence[Container], indexes: Sequence[SettledIndex | None]
) -> Iterator[tuple[int, int, Block]]:
    """Each block that can be copied, in order, with its range of located entries: empty if it was never inflated."""
    if not (any(indexes) or carried.unchanged.any()):
        return
    verbatim = {
        member for part in located.parts if part.wire.identical and not part.converted for member in part.members
    }
    for number, (container, index) in enumerate(zip(containers, indexes, strict=True)):
        same_form = number in verbatim and container.codec == located.layout.codec
        row = int(located.starts[number])
        for place, block in enumerate(container.blocks if same_form or index else ()):
            if index and place in index.blocks:
                yield row, row, block
                continue
            end = row + block.count
            if same_form and len(block.data) >= MIN_COPIED_BYTES and row < end and carried.unchanged[row:end].all():
                yield row, end, block
            row = end
