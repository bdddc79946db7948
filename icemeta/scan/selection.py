"""Choosing entries from one batch of manifests: the unit of work that threads and executors get."""

from collections.abc import Callable, Hashable, Sequence
from dataclasses import dataclass, field
from functools import cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from icemeta.expressions import Bound
from icemeta.expressions.rows import Mask, to_mask
from icemeta.manifests import EntryStatus, ManifestContent, ManifestEntry, ManifestFile, ManifestLayout, ManifestSource
from icemeta.manifests.columns import LocatedEntries
from icemeta.manifests.reading import open_manifest
from icemeta.scan.cache import COLUMN_CACHE
from icemeta.scan.deletes import partition_key
from icemeta.scan.listing import load_sources
from icemeta.scan.pruning import Pruner, partition_column
from icemeta.scan.report import Counts
from icemeta.spec.arrow import to_internal_list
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


@dataclass(slots=True)
class Selected:
    """The chosen entries of `manifests`. What was not wanted is empty."""

    manifests: Sequence[ManifestFile]
    counts: Counts
    manifest_index: Rows = field(default_factory=lambda: np.empty(0, np.intp))
    positions: Rows = field(default_factory=lambda: np.empty(0, np.intp))
    entries: list[ManifestEntry] = field(default_factory=list)
    whole: list[bool] = field(default_factory=list)
    residuals: list[Bound] = field(default_factory=list)
    columns: pa.Table | None = None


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
    result = Selected(task.manifests, Counts(manifests_read=len(task.manifests)))
    names, pruner, wanted = _deciding_columns(task), task.pruner, task.wanted
    # Other searches serve commits and maintenance, which must notice a manifest that has gone bad.
    cacheable = bool(pruner.columns) and task.paths is None
    shape = " ".join([*names, *(str(field.type) for field in task.layout.partition_type.fields)])
    located, sources = None, []
    known = COLUMN_CACHE.get(task.storage, task.manifests, shape) if cacheable else None
    if known is None:
        sources = list(load_sources(task.storage, task.manifests))
        known = COLUMN_CACHE.get(task.storage, task.manifests, shape, sources) if cacheable else None
    if known is None:
        if task.paths is not None and len(task.paths) <= _PATHS_SEARCHED_AS_BYTES:
            needles = task.paths.cast(pa.binary()).to_pylist()
            sources = [source for source in sources if _may_mention(source, needles)]
            result.manifests = [source.listed for source in sources]
            if not sources:
                return result
        located = LocatedEntries(sources, task.layout)
        known = located.raw_columns(names), np.bincount(located.manifest_index, minlength=len(sources))
        if cacheable:
            COLUMN_CACHE.put(task.storage, sources, shape, known[0], known[1].tolist())
    table, sizes = known

    rows = _choose(task, table, result.counts)
    if not len(rows):
        return result
    starts = np.cumsum(sizes) - sizes
    result.manifest_index = np.searchsorted(starts, rows, "right") - 1
    result.positions = rows - starts[result.manifest_index]
    chosen = table if len(rows) == table.num_rows else table.take(rows)
    if wanted.whole:
        result.whole = pruner.must_match(chosen, by_statistics=task.layout.content == ManifestContent.DATA).tolist()
    if wanted.residuals:
        result.residuals = pruner.residuals(chosen)
    if located is None and (wanted.entries or wanted.columns):
        hit, among_hit = np.unique(result.manifest_index, return_inverse=True)
        again = [sources[i] for i in hit] if sources else load_sources(task.storage, (task.manifests[i] for i in hit))
        located = LocatedEntries(list(again), task.layout)
        rows = (np.cumsum(sizes[hit]) - sizes[hit])[among_hit] + result.positions
    if located is not None and wanted.entries:
        result.entries = located.entries(rows, stats=wanted.stats)
    if located is not None and wanted.columns:
        own = {partition_column(field.field_id) for field in task.layout.partition_type.fields}
        present = [name for name in wanted.columns if name in own or not name.startswith("partition.")]
        result.columns = located.columns(present, rows)
    return result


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


def _choose(task: Selection, table: pa.Table, counts: Counts) -> Rows:
    keep: Mask = np.array([status in task.statuses for status in EntryStatus])[table["status"].to_numpy()]
    if task.paths is not None:
        keep &= to_mask(pc.is_in(table["file_path"], value_set=task.paths))
    if task.partitions is not None:
        keep &= _in_partitions(task.partitions, task.layout, table)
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


def _in_partitions(keys: frozenset[Hashable], layout: ManifestLayout, table: pa.Table) -> Mask:
    fields, spec_id = layout.partition_type.fields, layout.spec.spec_id
    columns = [to_internal_list(one.type, table[partition_column(one.field_id)].combine_chunks()) for one in fields]
    partitions = zip(*columns, strict=True) if columns else [()] * table.num_rows
    return np.array([partition_key(spec_id, partition) in keys for partition in partitions], bool)


def _equality_keys(table: pa.Table) -> Callable[[int], Mask]:
    """A delete file's other columns need not equal the deleted rows', so only its keys' statistics may prune it."""

    @cache
    def is_key(field_id: int) -> Mask:
        ids = table["equality_ids"].combine_chunks()
        mask = np.zeros(len(ids), bool)
        mask[pc.list_parent_indices(ids).filter(pc.equal(ids.flatten(), field_id)).to_numpy()] = True
        return mask

    return is_key
