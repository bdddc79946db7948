"""Regroups entries by partition, in two passes that each see one batch of manifests at a time.

The census sorts a batch's live entries by partition and describes them as runs: entries of one manifest and one
partition. `plan_outputs` sees only the runs of all batches, and gives each an output manifest. The second pass sorts
its batch in the same way, and splices each run into a portion of its output.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from icemeta.avro.codecs import compress
from icemeta.avro.vectors import Ints, Mask, binary_parts, from_arrow, to_arrow
from icemeta.manifests.columns import LocatedEntries
from icemeta.manifests.entries import ManifestSource
from icemeta.manifests.layout import ManifestLayout
from icemeta.manifests.merge import PortionMaker
from icemeta.manifests.portions import Portion
from icemeta.manifests.splice import Carried, carry_over, splice

KEEP = -1
"""The output of a run whose manifest stays as it is."""

_SAMPLE_BYTES = 64 << 10
_RUNS_PER_OUTPUT = 32
# Shares of the target size. A manifest between the outer two may stay. What is written is at least half the target,
# well inside them, so that a second run finds nothing to do although sizes are estimates.
_SMALL, _ENOUGH, _OVERSIZED = 0.25, 0.5, 1.25


@dataclass(frozen=True, slots=True)
class Census:
    """A batch's runs in order of partition, with their inflated sizes and how well a sample of them compresses."""

    keys: list[pa.Array]
    manifest: Ints
    files: Ints
    sizes: Ints
    manifest_count: int
    ratio: float


def take_census(sources: Sequence[ManifestSource], layout: ManifestLayout, target_size: int) -> Census:
    located, carried, rows, keys = _sorted(sources, layout)
    records = splice(located, carried.patches, rows)
    offsets, data = binary_parts(records)
    manifest = located.manifest_index[rows]
    # A large partition is cut into several runs, so that it can be spread over several outputs.
    slices = offsets[:-1].astype(np.int64) // max(1, target_size // _RUNS_PER_OUTPUT)
    starts = np.flatnonzero(_changes([*keys, to_arrow(manifest), to_arrow(slices)], len(rows)))
    bounds = np.append(starts, len(rows))
    sample = data[: min(_SAMPLE_BYTES, int(offsets[-1]))]
    return Census(
        keys=[key.take(to_arrow(starts)) for key in keys],
        manifest=manifest[starts],
        files=np.diff(bounds),
        sizes=np.diff(offsets[bounds]).astype(np.int64),
        manifest_count=len(sources),
        ratio=len(compress(layout.codec, sample, layout.level)) / len(sample) if len(sample) else 0,
    )


def plan_outputs(censuses: Sequence[Census], target_size: int) -> tuple[list[Ints], Mask]:
    """For each batch the output of each run, numbered in order of partition; and which manifests are replaced."""
    firsts = np.cumsum([0, *(census.manifest_count for census in censuses)])
    manifest = np.concatenate([census.manifest + first for census, first in zip(censuses, firsts, strict=False)])
    sizes = np.concatenate([census.sizes * census.ratio for census in censuses])
    keys = [pa.concat_arrays(arrays) for arrays in zip(*(census.keys for census in censuses), strict=True)]
    order = _sort_order(keys, len(manifest))
    ranks = np.empty(len(order), np.int64)
    ranks[order] = _changes([key.take(to_arrow(order)) for key in keys], len(order)).cumsum()

    group = np.full(firsts[-1], KEEP)
    runs_of = np.bincount(manifest, minlength=len(group))
    for number, members in enumerate(_groups_to_rewrite(manifest, ranks, sizes / target_size, runs_of)):
        group[members] = number
    outputs = np.full(len(order), KEEP)
    order = order[group[manifest[order]] != KEEP]
    order = order[group[manifest[order]].argsort(kind="stable")]
    made = 0
    for runs in np.split(order, np.flatnonzero(np.diff(group[manifest[order]])) + 1) if len(order) else ():
        ends = sizes[runs].cumsum()
        share = ends[-1] / np.ceil(ends[-1] / target_size)
        outputs[runs] = made + np.unique((ends - sizes[runs] / 2) // share, return_inverse=True)[1]
        made = outputs[runs[-1]] + 1
    # A manifest without live entries goes along with the others, but is no reason to commit.
    replaced = (group != KEEP) | ((runs_of == 0) & (made > 0))
    return np.split(outputs, np.cumsum([len(census.files) for census in censuses])[:-1]), replaced


def route(sources: Sequence[ManifestSource], layout: ManifestLayout, files: Ints, outputs: Ints) -> dict[int, Portion]:
    """The batch's portion of each output. `files` is from its census, and `outputs` from the plan."""
    located, carried, rows, _ = _sorted(sources, layout)
    destination = np.repeat(outputs, files)
    assert len(destination) == len(rows), "manifests never change, so both passes see the same entries"
    order = np.flatnonzero(destination != KEEP)
    order = order[destination[order].argsort(kind="stable")]
    destination = destination[order]
    maker = PortionMaker(located, carried, rows[order])
    bounds = [*np.flatnonzero(np.diff(destination, prepend=KEEP)).tolist(), len(order)]
    return {int(destination[start]): maker.portion(start, end) for start, end in pairwise(bounds)}


def _groups_to_rewrite(manifest: Ints, ranks: Ints, shares: np.ndarray, runs_of: Ints) -> Iterator[list[int]]:
    """Neighbours in partition order that overlap or have the wrong size. `shares` are the runs' parts of the target."""
    lowest, highest = np.full(len(runs_of), len(ranks) + 1), np.zeros(len(runs_of), np.int64)
    np.minimum.at(lowest, manifest, ranks)
    np.maximum.at(highest, manifest, ranks)
    share = np.bincount(manifest, shares, len(runs_of)).tolist()
    overlapping: list[list[int]] = []
    reach = 0
    for member in np.lexsort((highest, lowest))[: np.count_nonzero(runs_of)].tolist():
        if lowest[member] >= reach:  # sharing one partition at the edge is no overlap
            overlapping.append([])
        overlapping[-1].append(member)
        reach = max(reach, highest[member])

    def is_sound(members: list[int]) -> bool:
        size = share[members[0]]
        return (
            len(members) == 1
            and (size >= _SMALL or len(overlapping) == 1)
            and (size <= _OVERSIZED or runs_of[members[0]] == 1)
        )

    groups: list[list[int]] = []
    last_size = 0.0
    for members in overlapping:
        if not groups or is_sound(groups[-1]) or (is_sound(members) and last_size >= _ENOUGH):
            groups.append([])
            last_size = 0.0
        groups[-1] += members
        last_size += sum(share[member] for member in members)
    if len(groups) > 1 and last_size < _ENOUGH and not is_sound(groups[-1]):
        groups[-2:] = [groups[-2] + groups[-1]]
    return (members for members in groups if not is_sound(members))


def _sorted(
    sources: Sequence[ManifestSource], layout: ManifestLayout
) -> tuple[LocatedEntries, Carried, Ints, list[pa.Array]]:
    located = LocatedEntries(sources, layout, lossless=True)
    carried = carry_over(located, None, {})
    rows = np.flatnonzero(carried.kept)
    keys = [key.storage if isinstance(key, pa.ExtensionArray) else key for key in located.partitions(rows)]
    keys = [key for key in keys if not pa.types.is_null(key.type)]
    order = _sort_order(keys, len(rows))
    return located, carried, rows[order], [key.take(to_arrow(order)) for key in keys]


def _sort_order(keys: Sequence[pa.Array], count: int) -> Ints:
    if not keys:
        return np.arange(count)
    table = pa.Table.from_arrays(keys, names=[str(number) for number in range(len(keys))])
    return from_arrow(pc.sort_indices(table, [(name, "ascending") for name in table.column_names]))[0]


def _changes(columns: Sequence[pa.Array], count: int) -> Mask:
    """Which rows differ from the one before. Null equals null, and NaN equals NaN."""
    changed: Mask = np.arange(count) == 0
    for column in columns:
        codes = from_arrow(column.dictionary_encode(null_encoding="encode").indices)[0]
        changed[1:] |= codes[1:] != codes[:-1]
    return changed
