"""Choosing entries from one batch of manifests: the unit of work that threads and executors get."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cache, cached_property, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from icemeta.avro.vectors import to_arrow
from icemeta.expressions import Bound
from icemeta.expressions.rows import Mask, to_mask
from icemeta.manifests import (
    DataFile,
    EntryStatus,
    ManifestContent,
    ManifestEntry,
    ManifestFile,
    ManifestLayout,
    ManifestSource,
)
from icemeta.manifests.building import build_all, replace_all
from icemeta.manifests.columns import LocatedEntries
from icemeta.manifests.objects import distinct_partitions, entry_column_names, entry_fields
from icemeta.manifests.reading import open_manifest, read_manifest
from icemeta.scan.cache import COLUMN_CACHE
from icemeta.scan.deletes import partition_key
from icemeta.scan.listing import load_sources
from icemeta.scan.pruning import Pruner, partition_column
from icemeta.scan.report import Counts
from icemeta.spec import UnknownType, VoidTransform
from icemeta.storage import Storage

Rows = NDArray[np.intp]

# Up to this many paths, searching a manifest's bytes for each costs less than locating its entries.
_PATHS_SEARCHED_AS_BYTES = 4


@dataclass(frozen=True, slots=True, kw_only=True)
class Wanted:
    """What to make of the chosen entries. `columns` are named as for `LocatedEntries`; other specs' are left out."""

    entries: bool = True
    stats: bool = False
    whole: bool = False
    residuals: bool = False
    columns: tuple[str, ...] = ()


@dataclass
class Selected:
    """The chosen entries of `manifests`. What was not wanted is empty."""

    manifests: Sequence[ManifestFile]
    counts: Counts
    manifest_index: Rows = field(default_factory=lambda: np.empty(0, np.intp))
    positions: Rows = field(default_factory=lambda: np.empty(0, np.intp))
    fields: dict[str, list[Any]] = field(default_factory=dict)
    """For each field of `ManifestEntry`, its values. A plan without deletes needs no object for an entry."""
    whole: list[bool] = field(default_factory=list)
    residuals: list[Bound] = field(default_factory=list)
    columns: pa.Table | None = None

    @cached_property
    def entries(self) -> list[ManifestEntry]:
        return build_all(ManifestEntry, len(self.positions), self.fields) if self.fields else []


@dataclass(frozen=True, slots=True, kw_only=True)
class Selection:
    storage: Storage
    manifests: Sequence[ManifestFile]
    layout: ManifestLayout
    pruner: Pruner
    statuses: frozenset[EntryStatus]
    paths: pa.Array | None
    partitions: frozenset[Hashable] | None
    wanted: Wanted


def select(task: Selection) -> Selected:
    batch, pruner, wanted = _Batch(task), task.pruner, task.wanted
    result = Selected(batch.manifests, Counts(manifests_read=len(task.manifests)))
    if not batch.manifests:
        return result
    table, sizes = batch.deciding_columns()
    rows = _choose(task, batch, table, result.counts)
    if not len(rows):
        return result
    starts = np.cumsum(sizes) - sizes
    result.manifest_index = np.searchsorted(starts, rows, "right") - 1
    result.positions = rows - starts[result.manifest_index]
    chosen = table if len(rows) == table.num_rows else table.take(to_arrow(rows))
    if wanted.whole:
        result.whole = pruner.must_match(chosen, by_statistics=task.layout.content == ManifestContent.DATA).tolist()
    if wanted.residuals:
        result.residuals = pruner.residuals(chosen)
    if wanted.entries or wanted.columns:
        located, places = batch.locate(result.manifest_index, result.positions)
        if wanted.entries:
            names = entry_column_names(task.layout, wanted.stats)
            result.fields = entry_fields(located.columns(names, places), task.layout)
        if wanted.columns:
            own = {partition_column(field.field_id) for field in task.layout.partition_type.fields}
            present = [name for name in wanted.columns if name in own or not name.startswith("partition.")]
            result.columns = located.columns(present, places)
    if wanted.entries and (stored := batch.untyped_partitions) is not None:
        partitions = [stored[row] for row in rows.tolist()]
        result.fields["data_file"] = replace_all(DataFile, result.fields["data_file"], partition=partitions)
    return result


class _Batch:
    """The manifests of one task, read and located only as far as the cache leaves it necessary."""

    def __init__(self, task: Selection) -> None:
        self._task, self.manifests = task, task.manifests
        self._loaded: list[ManifestSource] | None = None
        self._located: LocatedEntries | None = None
        if task.paths is not None and len(task.paths) <= _PATHS_SEARCHED_AS_BYTES:
            needles = task.paths.cast(pa.binary()).to_pylist()
            self._loaded = [source for source in self._sources() if _may_mention(source, needles)]
            self.manifests = [source.listed for source in self._loaded]
        # A column cannot hold what an unknown transform made, yet deletes are still scoped by it (spec: Scan Planning).
        self.untyped_partitions: list[tuple[Any, ...]] | None = None
        fields = zip(task.layout.spec.fields, task.layout.partition_type.fields, strict=True)
        if any(typed.type == UnknownType() and own.transform != VoidTransform() for own, typed in fields):
            entries = (entry for source in self._sources() for entry in read_manifest(source, task.layout))
            self.untyped_partitions = [entry.data_file.partition for entry in entries]

    def _sources(self) -> list[ManifestSource]:
        if self._loaded is None:
            self._loaded = list(load_sources(self._task.storage, self.manifests))
        return self._loaded

    def deciding_columns(self) -> tuple[pa.Table, Rows]:
        """The raw columns that the search tests, and each manifest's number of entries."""
        task, names = self._task, _deciding_columns(self._task)
        # Other searches serve commits and maintenance, which must notice a manifest that has gone bad.
        cacheable = bool(task.pruner.columns) and task.paths is None
        shape = " ".join([*names, *(str(field.type) for field in task.layout.partition_type.fields)])
        get = partial(COLUMN_CACHE.get, task.storage, self.manifests, shape)
        if cacheable and (known := get() or get(self._sources())):
            return known
        self._located = LocatedEntries(self._sources(), task.layout)
        table, sizes = self._located.raw_columns(names), np.diff(self._located.starts)
        if cacheable:
            COLUMN_CACHE.put(task.storage, self._sources(), shape, table, sizes.tolist())
        return table, sizes

    def locate(self, manifest_index: Rows, positions: Rows) -> tuple[LocatedEntries, Rows]:
        """Located entries that include these, and their rows among them."""
        located = self._located
        if located is None:
            hit, manifest_index = np.unique(manifest_index, return_inverse=True)
            if self._loaded is None:
                sources = list(load_sources(self._task.storage, (self.manifests[index] for index in hit)))
            else:
                sources = [self._loaded[index] for index in hit]
            located = LocatedEntries(sources, self._task.layout)
        return located, located.starts[manifest_index] + positions

    def partitions(self, table: pa.Table) -> tuple[list[tuple[Any, ...]], Rows]:
        """Partitions, and each row's place among them."""
        if self.untyped_partitions is not None:
            return self.untyped_partitions, np.arange(table.num_rows)
        return distinct_partitions(table, self._task.layout.partition_type)


def _deciding_columns(task: Selection) -> list[str]:
    names = ["status", *task.pruner.columns]
    if task.layout.content == ManifestContent.DELETES and task.pruner.columns:
        names.append("equality_ids")
    if task.paths is not None:
        names.append("file_path")
    if task.partitions is not None:
        names += (partition_column(field.field_id) for field in task.layout.partition_type.fields)
    return list(dict.fromkeys(names))


def _may_mention(source: ManifestSource, needles: list[bytes]) -> bool:
    """False only for a manifest that is as long as its row says and holds none of the paths anywhere."""
    container, listed = open_manifest(source), source.listed
    expected = (listed.added_files_count, listed.existing_files_count, listed.deleted_files_count)
    if None in expected or sum(filter(None, expected)) != sum(block.count for block in container.blocks):
        return True
    return any(needle in records for _, records in container.inflated() for needle in needles)


def _choose(task: Selection, batch: _Batch, table: pa.Table, counts: Counts) -> Rows:
    keep: Mask = np.array([status in task.statuses for status in EntryStatus])[table["status"].to_numpy()]
    if task.paths is not None:
        keep &= to_mask(pc.is_in(table["file_path"], value_set=task.paths))
    if task.partitions is not None:
        partitions, places = batch.partitions(table)
        keys = (partition_key(task.layout.spec.spec_id, partition) for partition in partitions)
        keep &= np.array([key in task.partitions for key in keys], bool)[places]
    seen = int(np.count_nonzero(keep))
    keep &= task.pruner.partitions_may_match(table)
    in_partition = int(np.count_nonzero(keep))
    if in_partition:
        is_data = task.layout.content == ManifestContent.DATA
        keep &= task.pruner.may_match(table, None if is_data else _equality_keys(table))
    rows = np.flatnonzero(keep)
    counts.files_skipped_by_partition = seen - in_partition
    counts.files_skipped_by_statistics = in_partition - len(rows)
    counts.files_planned = len(rows)
    return rows


def _equality_keys(table: pa.Table) -> Callable[[int], Mask]:
    """A delete file's other columns need not equal the deleted rows', so only its keys' statistics may prune it."""

    @cache
    def is_key(field_id: int) -> Mask:
        ids = table["equality_ids"].combine_chunks()
        mask = np.zeros(len(ids), bool)
        mask[pc.list_parent_indices(ids).filter(pc.equal(ids.flatten(), field_id)).to_numpy()] = True
        return mask

    return is_key
