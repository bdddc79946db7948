"""Columns that planning has decoded, kept so that another filter on the same columns reads no manifest.

Manifests never change, so nothing is invalidated. The columns are raw: they hold nothing that comes from a manifest
list, whose rows differ between snapshots. A location names the same file only within one storage. Through another
storage the manifest is read again, and decoding is skipped if it ends in the same sync marker, which is random.
"""

import os
import weakref
from collections import OrderedDict
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from threading import Lock

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from icemeta.manifests import ManifestFile, ManifestSource
from icemeta.storage import Storage

_MARKER_BYTES = 16
_BYTES_FOR_A_KEY = 600

_Key = tuple[str, int, Hashable]


@dataclass(eq=False, slots=True)
class _Block:
    """The columns of manifests that were decoded together. They share buffers, so they also leave together."""

    table: pa.Table
    keys: list[_Key]
    size: int


@dataclass(slots=True)
class _Span:
    block: _Block
    start: int
    stop: int
    marker: bytes
    storage: "weakref.ref[Storage] | None"


class ColumnCache:
    """Drops the least recently used columns beyond `max_bytes`, which may be changed. 0 turns the cache off."""

    def __init__(self, max_bytes: int) -> None:
        self.max_bytes = max_bytes
        self._reset()

    def _reset(self) -> None:
        self._lock = Lock()
        self._spans: dict[_Key, _Span] = {}
        self._blocks: OrderedDict[_Block, None] = OrderedDict()
        self.size = 0

    def clear(self) -> None:
        with self._lock:
            self._spans.clear()
            self._blocks.clear()
            self.size = 0

    def get(
        self,
        storage: Storage,
        manifests: Sequence[ManifestFile],
        shape: Hashable,
        sources: Sequence[ManifestSource] = (),
    ) -> tuple[pa.Table, NDArray[np.intp]] | None:
        """The columns of all these manifests and each one's number of entries, or None if any is unknown."""
        spans: list[_Span] = []
        runs: list[tuple[_Block, int, int]] = []
        with self._lock:
            for index, manifest in enumerate(manifests):
                span = self._spans.get((manifest.manifest_path, manifest.manifest_length, shape))
                if span is None or not self.max_bytes:
                    return None
                if sources and sources[index].data.endswith(span.marker):
                    span.storage = _reference(storage)
                elif sources or span.storage is None or span.storage() is not storage:
                    return None
                spans.append(span)
                if runs and runs[-1][0] is span.block and runs[-1][2] == span.start:
                    runs[-1] = span.block, runs[-1][1], span.stop
                else:
                    runs.append((span.block, span.start, span.stop))
                    self._blocks.move_to_end(span.block)
        table = pa.concat_tables([block.table.slice(start, stop - start) for block, start, stop in runs])
        return table, np.array([span.stop - span.start for span in spans], np.intp)

    def put(
        self,
        storage: Storage,
        sources: Sequence[ManifestSource],
        shape: Hashable,
        table: pa.Table,
        counts: Sequence[int],
    ) -> None:
        keys = [(source.listed.manifest_path, source.listed.manifest_length, shape) for source in sources]
        block = _Block(table, keys, table.get_total_buffer_size() + _BYTES_FOR_A_KEY * len(keys))
        reference, start = _reference(storage), 0
        with self._lock:
            for key, source, count in zip(keys, sources, counts, strict=True):
                self._spans[key] = _Span(block, start, start + count, source.data[-_MARKER_BYTES:], reference)
                start += count
            self._blocks[block] = None
            self.size += block.size
            while self._blocks and self.size > self.max_bytes:
                oldest, _ = self._blocks.popitem(last=False)
                self.size -= oldest.size
                for key in oldest.keys:
                    if key in self._spans and self._spans[key].block is oldest:
                        del self._spans[key]


def _reference(storage: Storage) -> "weakref.ref[Storage] | None":
    try:
        return weakref.ref(storage)
    except TypeError:  # a class with slots
        return None


COLUMN_CACHE = ColumnCache(256 << 20)

if hasattr(os, "register_at_fork"):  # another thread may hold the lock at the moment of a fork
    os.register_at_fork(after_in_child=COLUMN_CACHE._reset)
