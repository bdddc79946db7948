"""What snapshots reach: their manifests, and the live files in those."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, replace
from functools import partial

from icemeta.errors import FileMissing, FormatError
from icemeta.manifests import (
    EntryStatus,
    ManifestContent,
    ManifestFile,
    ManifestLayout,
    ManifestSource,
    with_counts,
)
from icemeta.runtime import CORES, Progress, chunked, run_tasks
from icemeta.scan.listing import TOTALS, list_change, load_sources, snapshot_manifests
from icemeta.spec import Snapshot, TableMetadata
from icemeta.storage import Storage, is_local

REMOTE_THREADS = 16

# A task decodes its first list in full, so many small ones pay only where they hide waiting or use other processes.
_LOCAL_LISTS_PER_TASK, _LISTS_PER_TASK = 500, 100


@dataclass(frozen=True, slots=True)
class Workers:
    executor: Executor | None = None
    progress: Progress | None = None

    def report(self, step: str, done: int, total: int) -> None:
        if self.progress:
            self.progress(step, done, total)


def list_changes(
    storage: Storage, snapshots: Iterable[Snapshot], *, lenient: bool = False
) -> Iterator[tuple[Snapshot, Sequence[ManifestFile], bool]]:
    """Each snapshot with its manifests, or with only those in front of the last snapshot's and then True.

    A history of appends has a number of list rows that is quadratic in its length, and this decodes few of them.
    With `lenient`, a snapshot whose list is missing or damaged is left out. One that is cut between blocks is kept.
    """
    previous: Sequence[ManifestFile] = ()
    for snapshot in snapshots:
        try:
            listed = snapshot_manifests(storage, snapshot, whole=False)
            rows, continues = list_change(snapshot, listed, previous, whole=not lenient)
        except (FileMissing, FormatError):
            if lenient:
                continue
            raise
        previous = listed
        yield snapshot, rows, continues


def manifests_of(
    metadata: TableMetadata, storage: Storage, snapshots: Sequence[Snapshot], workers: Workers, *, lenient: bool = False
) -> list[ManifestFile]:
    """Every manifest that the snapshots list. Unless `lenient`, each list must hold the files of its totals."""
    local = workers.executor is None and is_local(metadata.location)
    size, threads = (_LOCAL_LISTS_PER_TASK, CORES) if local else (_LISTS_PER_TASK, REMOTE_THREADS)
    chunks = chunked(snapshots, size)
    work = partial(_read_lists, _without_history(metadata), storage, lenient)
    found: dict[ManifestFile, None] = {}
    for number, manifests in enumerate(run_tasks(work, chunks, workers.executor, threads=threads), 1):
        found |= manifests
        workers.report("Reading manifest lists", min(number * size, len(snapshots)), len(snapshots))
    return list(found)


def _read_lists(
    metadata: TableMetadata, storage: Storage, lenient: bool, snapshots: Sequence[Snapshot]
) -> dict[ManifestFile, None]:
    # Whole rows are the keys: two lists that disagree about one manifest are each held against it.
    found: dict[ManifestFile, None] = {}
    live = dict.fromkeys(ManifestContent, 0)
    for snapshot, rows, continues in list_changes(storage, snapshots, lenient=lenient):
        found |= dict.fromkeys(rows)
        if lenient:
            continue
        live = live if continues else dict.fromkeys(ManifestContent, 0)
        for row in rows:
            if row.live_files_count is None:
                row = with_counts(ManifestSource(row, storage.read(row.manifest_path)), _layout(metadata, row))
            live[row.content] += row.live_files_count or 0
        for content, key in TOTALS.items():
            total = snapshot.summary_count(key)
            if total is not None and live[content] < total:
                raise FormatError(
                    f"{snapshot.manifest_list or 'Its list of manifests'} holds {live[content]} files, but snapshot "
                    f"{snapshot.snapshot_id} gives {key} as {total}"
                )
    return found


def live_paths(
    metadata: TableMetadata,
    storage: Storage,
    manifests: Collection[ManifestFile],
    workers: Workers,
    *,
    lenient: bool = False,
) -> Iterator[tuple[ManifestContent, list[str]]]:
    """The paths of ADDED and EXISTING entries, a batch at a time. `lenient` skips missing and damaged manifests."""
    if not manifests:
        return
    from icemeta.manifests.columns import batches

    groups = list(batches(sorted(manifests, key=lambda manifest: (manifest.content, manifest.partition_spec_id))))
    work = partial(_read_paths, _without_history(metadata), storage, lenient)
    done = 0
    for group, paths in zip(groups, run_tasks(work, groups, workers.executor), strict=True):
        yield group[0].content, paths
        done += len(group)
        workers.report("Reading manifests", done, len(manifests))


def _read_paths(metadata: TableMetadata, storage: Storage, lenient: bool, group: list[ManifestFile]) -> list[str]:
    from icemeta.manifests.columns import LocatedEntries

    try:
        entries = LocatedEntries(list(load_sources(storage, group)), _layout(metadata, group[0]))
        live = (entries.raw("status").values != EntryStatus.DELETED).nonzero()[0]
        paths: list[str] = entries.raw_columns(["file_path"], live)["file_path"].to_pylist()
    except (FileMissing, FormatError):
        if not lenient:
            raise
        return [path for one in group if len(group) > 1 for path in _read_paths(metadata, storage, True, [one])]
    return paths


def _layout(metadata: TableMetadata, manifest: ManifestFile) -> ManifestLayout:
    if not metadata.has_spec(manifest.partition_spec_id):
        raise FormatError(f"{manifest.manifest_path} is of spec {manifest.partition_spec_id}, which the table lacks")
    return ManifestLayout.for_table(metadata, manifest.partition_spec_id, manifest.content)


def _without_history(metadata: TableMetadata) -> TableMetadata:
    """All that a worker needs, and much less to send."""
    return replace(metadata, snapshots=(), refs={}, snapshot_log=(), metadata_log=())
