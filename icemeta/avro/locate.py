"""Finds every record of a buffer, and every field in it, without decoding the records one after another.

One field, the anchor, is a short string with few distinct values. A byte search finds the places that look like it.
From each, the walker goes to the end of the record, and from there through the next record's first fields, where it
must arrive at the next anchor. That is a proof by induction: the first record starts at 0, so its anchor is true, so
its end is true, and so on. Users' bytes can imitate an anchor, but the chain from 0 never lands on an imitation.
"""

from collections.abc import Sequence

import numpy as np

from icemeta.avro.schema import Node
from icemeta.avro.vectors import Ints
from icemeta.avro.walk import Walker

_MAX_ANCHOR_VALUES = 6
_MAX_CANDIDATES_PER_RECORD = 8
_SEARCH_BYTES = 1 << 19


def locate(walker: Walker, fields: Sequence[Node], anchor: int, counts: Ints, block_ends: Ints) -> list[Ints] | None:
    """For each field the position in each record, and last the records' ends; None if that cannot be proven.

    The buffer holds blocks back to back, none empty, with `counts` records each. `fields[anchor]` is a string.
    """
    head, tail = fields[:anchor], fields[anchor:]
    total = int(counts.sum())
    if total == len(counts):  # a block for each record, as PyIceberg writes them
        return _proven(walker.walk(fields, np.concatenate(([0], block_ends))[:-1]), counts, block_ends)
    first = at = int(walker.walk(head, np.zeros(1, np.int64))[-1][0])
    candidates = np.zeros(0, np.int64)
    for _ in range(_MAX_ANCHOR_VALUES):
        if at >= walker.end:
            return None
        found = _search(walker, at)
        candidates = np.union1d(candidates, found) if len(candidates) else found
        if len(candidates) > _MAX_CANDIDATES_PER_RECORD * total:
            return None
        tails = walker.walk(tail, candidates)
        heads = walker.walk(head, np.concatenate(([0], tails[-1])))
        arrivals = heads[-1][1:]
        if len(candidates) == total and candidates[0] == first and (arrivals[:-1] == candidates[1:]).all():
            return _proven([mark[:-1] for mark in heads[:-1]] + tails, counts, block_ends)
        chain = _follow(candidates, arrivals, first, total)
        if len(chain) == total:
            before = np.concatenate(([0], chain[:-1] + 1))
            return _proven([mark[before] for mark in heads[:-1]] + [mark[chain] for mark in tails], counts, block_ends)
        at = int(arrivals[chain[-1]])  # a true anchor that the search missed: it has another value
    return None


def _proven(marks: list[Ints], counts: Ints, block_ends: Ints) -> list[Ints] | None:
    return marks if (marks[-1][counts.cumsum() - 1] == block_ends).all() else None


def _search(walker: Walker, at: int) -> Ints:
    """Every position whose bytes begin as the string at `at` does, that one included."""
    pattern = walker.buffer[at : at + min(8, 1 + (walker.buffer[at] >> 1))]
    # Comparing one byte is the quickest pass; the highest is a letter, which is rarer than a length.
    offset = pattern.index(max(pattern))
    octets = walker.octets[offset : walker.end + offset]
    hits: Ints = np.concatenate(
        [
            np.flatnonzero(octets[start : start + _SEARCH_BYTES] == pattern[offset]) + start
            for start in range(0, len(octets), _SEARCH_BYTES)
        ]
    )
    return hits.compress(walker.words(hits) & ((1 << 8 * len(pattern)) - 1) == int.from_bytes(pattern, "little"))


def _follow(candidates: Ints, arrivals: Ints, first: int, most: int) -> Ints:
    """The candidates that are reached from the first, each arriving at the next, by their index."""
    landing = candidates.searchsorted(arrivals)
    successors = np.where(candidates.take(landing, mode="clip") == arrivals, landing, -1).tolist()
    chain = [int(candidates.searchsorted(first))]
    while len(chain) < most and (successor := successors[chain[-1]]) >= 0:
        chain.append(successor)
    return np.array(chain)
