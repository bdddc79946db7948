"""Finding entries in manifests by filter, path or partition. Planning, commits and maintenance all search this way."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import cache
from itertools import chain, compress, groupby, pairwise
from typing import Any

import numpy as np
import pyarrow as pa

from icemeta.errors import FormatError, InvalidArgument
from icemeta.expressions import AlwaysTrue, Bound, BoundPredicate, Op, all_of
from icemeta.expressions.binding import membership
from icemeta.expressions.ranges import has_order
from icemeta.manifests import DataFile, EntryStatus, ManifestContent, ManifestEntry, ManifestFile, ManifestLayout
from icemeta.manifests.columns import batches
from icemeta.manifests.entries import LIVE
from icemeta.manifests.packing import pack_stream
from icemeta.runtime import CORES, Progress, run_tasks
from icemeta.scan.deletes import partition_key
from icemeta.scan.pruning import Pruner, partition_column, summaries_may_match
from icemeta.scan.report import Counts, ScanReport
from icemeta.scan.selection import Selected, Selection, Wanted, select
from icemeta.spec import StructType, TableMetadata
from icemeta.spec.arrow import from_internal_list
from icemeta.spec.primitives import is_floating
from icemeta.storage import Storage

# Only inflating runs wholly outside the interpreter's lock, so more threads would add memory and little speed.
_THREADS = min(CORES, 4)
_LARGER_BATCH_BYTES = 12 << 20

Partitions = Collection[tuple[int, tuple[Any, ...]]]
"""Pairs of a spec id and a partition under that spec."""


@dataclass(frozen=True, slots=True)
class Found:
    """The entries found in one manifest. `whole` tells whether all of a file's rows are proven to match the filter."""

    manifest: ManifestFile
    positions: list[int]
    entries: list[ManifestEntry]
    whole: list[bool]


def find_entries(
    metadata: TableMetadata,
    storage: Storage,
    manifests: Iterable[ManifestFile],
    *,
    where: Bound | None = None,
    paths: Collection[str] | None = None,
    partitions: Partitions | None = None,
    statuses: Collection[EntryStatus] = LIVE,
    stats: bool = False,
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> Iterator[Found]:
    """Entries that meet every given condition, for each manifest that has any. `stats` keeps column statistics.

    A delete file is whole only by its partition: its statistics do not describe the rows that it applies to.
    """
    for selected in search(
        metadata,
        storage,
        manifests,
        Wanted(stats=stats, whole=True),
        where=where,
        paths=paths,
        partitions=partitions,
        statuses=statuses,
        executor=executor,
        progress=progress,
    ):
        hit, starts = np.unique(selected.manifest_index, return_index=True)
        positions = selected.positions.tolist()
        for index, (start, stop) in zip(hit.tolist(), pairwise([*starts.tolist(), len(positions)]), strict=True):
            span = slice(start, stop)
            yield Found(selected.manifests[index], positions[span], selected.entries[span], selected.whole[span])


def search(
    metadata: TableMetadata,
    storage: Storage,
    manifests: Iterable[ManifestFile],
    wanted: Wanted,
    *,
    where: Bound | None = None,
    paths: Collection[str] | None = None,
    partitions: Partitions | None = None,
    statuses: Collection[EntryStatus] = LIVE,
    executor: Executor | None = None,
    progress: Progress | None = None,
    report: ScanReport | None = None,
) -> Iterator[Selected]:
    """`find_entries` in batches of one spec and content. Batches in which nothing was chosen are left out."""
    if paths is not None and not paths:
        return
    report, statuses = report or ScanReport(), frozenset(statuses)
    bound = AlwaysTrue() if where is None else where
    pruner_for = cache(lambda spec_id: Pruner(metadata, spec_id, bound))
    layout_for = cache(lambda spec_id, content: ManifestLayout.for_table(metadata, spec_id, content))

    def counts_for(manifest: ManifestFile) -> Counts:
        return report.data if manifest.content == ManifestContent.DATA else report.deletes

    by_spec: dict[int, list[ManifestFile]] = defaultdict(list)
    for manifest in manifests:
        if _may_have(manifest, statuses):
            by_spec[manifest.partition_spec_id].append(manifest)
        else:
            counts_for(manifest).manifests_without_live_files += 1
    to_read: list[ManifestFile] = []
    for spec_id, group in by_spec.items():
        if not metadata.has_spec(spec_id):
            raise FormatError(f"{group[0].manifest_path} uses partition spec {spec_id}, which the table does not have")
        keep = pruner_for(spec_id).manifests_may_match(group)
        if partitions is not None:
            own = [values for their_spec, values in partitions if their_spec == spec_id]
            partition_type = metadata.partition_type(spec_id)
            keep = keep & summaries_may_match(_covering(partition_type, own), partition_type, group) & bool(own)
        to_read += compress(group, keep.tolist())
        for manifest in compress(group, (~keep).tolist()):
            counts_for(manifest).manifests_skipped_by_summary += 1
            counts_for(manifest).files_in_skipped_manifests += manifest.live_files_count or 0

    path_set = None if paths is None else pa.array(list(paths), pa.string())
    keys = None if partitions is None else frozenset(partition_key(*partition) for partition in partitions)
    tasks = (
        Selection(
            storage=storage,
            manifests=batch,
            layout=layout_for(batch[0].partition_spec_id, batch[0].content),
            pruner=pruner_for(batch[0].partition_spec_id),
            statuses=statuses,
            paths=path_set,
            partitions=keys,
            wanted=wanted,
        )
        for batch in (batches(to_read) if wanted.stats or wanted.columns else _larger_batches(to_read))
    )
    done = 0
    for selected in run_tasks(select, tasks, executor, threads=_THREADS):
        done += selected.counts.manifests_read
        if progress:
            progress("Reading manifests", done, len(to_read))
        if selected.manifests:
            counts_for(selected.manifests[0]).add(selected.counts)
        if len(selected.positions):
            yield selected


def _larger_batches(manifests: Sequence[ManifestFile]) -> Iterator[list[ManifestFile]]:
    """Decoding few columns leaves memory to spare, and longer arrays make threads wait less for each other."""
    limit = min(_LARGER_BATCH_BYTES, sum(manifest.manifest_length for manifest in manifests) // (2 * _THREADS))
    for _, alike in groupby(batches(manifests), lambda batch: (batch[0].partition_spec_id, batch[0].content)):
        for group in pack_stream(alike, limit, lambda batch: sum(manifest.manifest_length for manifest in batch)):
            yield list(chain.from_iterable(group))


def _may_have(manifest: ManifestFile, statuses: Collection[EntryStatus]) -> bool:
    counts = (manifest.existing_files_count, manifest.added_files_count, manifest.deleted_files_count)
    # Some writers put 0 for every count. No real manifest is empty, so reading it settles what is true.
    return any(counts[status] != 0 for status in statuses) or not any(counts)


def _covering(partition_type: StructType, partitions: Sequence[tuple[Any, ...]]) -> Bound:
    """A filter on partition fields that all these partitions pass."""
    tests = []
    for place, field in enumerate(partition_type.fields):
        if has_order(field.type) and not is_floating(field.type):
            values = {partition[place] for partition in partitions}
            is_null = BoundPredicate(Op.IS_NULL, field.field_id, field.type, (field.name,))
            among = membership(is_null, values - {None}, inside=True)
            tests.append(among | is_null if None in values else among)
    return all_of(tests)


def judge_files(metadata: TableMetadata, files: Sequence[DataFile], where: Bound) -> tuple[list[bool], list[bool]]:
    """For data files in hand: whether each may hold a matching row, and whether all its rows are proven to match."""
    may, whole = np.zeros(len(files), bool), np.zeros(len(files), bool)
    by_spec: dict[int, list[int]] = defaultdict(list)
    for index, file in enumerate(files):
        by_spec[file.spec_id_in(metadata)].append(index)
    for spec_id, indexes in by_spec.items():
        group, pruner = [files[index] for index in indexes], Pruner(metadata, spec_id, where)
        columns = {"record_count": pa.array([file.record_count for file in group], pa.int64())}
        for statistics in pruner.statistics:
            columns |= statistics.columns_of(group)
        fields = metadata.partition_type(spec_id).fields
        for place, field in enumerate(fields):
            if partition_column(field.field_id) in pruner.partition_columns:
                if odd := next((file for file in group if len(file.partition) != len(fields)), None):
                    raise InvalidArgument(f"{odd.file_path}: its partition does not have the fields of spec {spec_id}")
                values = [file.partition[place] for file in group]
                columns[partition_column(field.field_id)] = from_internal_list(field.type, values)
        table = pa.table(columns)
        may[indexes] = pruner.may_match(table)
        whole[indexes] = may[indexes] & pruner.must_match(table)
    return may.tolist(), whole.tolist()
