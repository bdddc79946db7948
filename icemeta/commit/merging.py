"""Merging bins of manifests, on an executor if there is one, and keeping the results for the next attempt."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

from icemeta.commit.operation import Attempt, log
from icemeta.errors import FileExists, Unsupported
from icemeta.manifests import ManifestFile, ManifestLayout
from icemeta.runtime import CORES, run_tasks
from icemeta.scan.listing import load_sources
from icemeta.spec import TableMetadata
from icemeta.spec.properties import MANIFEST_TARGET_SIZE_BYTES, MANIFEST_TARGET_SIZE_BYTES_DEFAULT, int_property
from icemeta.storage import Storage, is_local

if TYPE_CHECKING:
    from icemeta.manifests.merge import PathCounts

# A merge has threads of its own. A few at once hide reading and writing, and more would only take memory.
_BINS_AT_ONCE = min(CORES, 4)
# On a remote store a small bin is mostly two waits, and a delete can make a thousand such bins.
_REMOTE_BINS_AT_ONCE, _REMOTE_BYTES_AT_ONCE = 16, 16 << 20
_TINY_ENTRIES = 8


def target_size(metadata: TableMetadata) -> int:
    return max(1, int_property(metadata.properties, MANIFEST_TARGET_SIZE_BYTES, MANIFEST_TARGET_SIZE_BYTES_DEFAULT))


@dataclass(frozen=True, slots=True)
class Bin:
    """Manifests of one spec and content that become one, with the positions of entries to mark DELETED.

    Whole rows of the list make the key, not paths: what entries inherit from a row is written into the result.
    """

    manifests: tuple[ManifestFile, ...]
    remove: tuple[tuple[str, tuple[int, ...]], ...] = ()


@dataclass(frozen=True, slots=True)
class Output:
    manifests: tuple[ManifestFile, ...]
    paths: Mapping[str, int] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class MergeTask:
    """All that a worker needs to read a bin, merge it and write the result. It commits nothing."""

    bin: Bin
    layout: ManifestLayout
    storage: Storage
    path: str
    snapshot_id: int
    may_repeat: bool = False
    threads: int = CORES


def run_merge(task: MergeTask) -> Output:
    from icemeta.manifests.merge import merge_manifests

    sources = load_sources(task.storage, task.bin.manifests)
    try:
        merged = merge_manifests(
            sources, task.layout, snapshot_id=task.snapshot_id, remove=dict(task.bin.remove), threads=task.threads
        )
    except Unsupported as error:
        if task.bin.remove:
            raise
        log.warning("%d manifests stay unmerged: %s", len(task.bin.manifests), error)
        return Output(task.bin.manifests)
    listed = merged.manifest.listed(task.path, task.snapshot_id)
    return Output((replace(listed, manifest_length=_store(task, merged.manifest.data)),), count_paths(merged.paths))


def _store(task: MergeTask, data: bytes) -> int:
    """The length of the stored file. A worker that was given up may still run, and must not replace a committed one."""
    try:
        (task.storage.create if task.may_repeat else task.storage.write)(task.path, data)
    except FileExists:
        return task.storage.size(task.path)
    except Unsupported:
        task.storage.write(task.path, data)
    return len(data)


def count_paths(paths: "PathCounts") -> dict[str, int]:
    return {"copied": paths.copied, "spliced": paths.spliced, "converted": paths.converted}


class Merger:
    def __init__(self) -> None:
        self._done: dict[tuple[int, Bin], Output] = {}

    def merge(self, attempt: Attempt, bins: Sequence[Bin], snapshot_id: int, step: str) -> list[Output]:
        """Each bin's result. A bin that cannot be merged without losing a field gives its own manifests back."""
        metadata, workspace = attempt.metadata, attempt.workspace
        version = metadata.format_version
        # Bins that run side by side share the cores: more threads than cores only queue for the GIL.
        threads = 1 if _are_tiny(bins) else -(-CORES // min(len(bins), _BINS_AT_ONCE))
        tasks = [
            MergeTask(
                each,
                ManifestLayout.for_table(metadata, each.manifests[0].partition_spec_id, each.manifests[0].content),
                attempt.storage,
                workspace.new_manifest_path(metadata),
                snapshot_id,
                may_repeat=attempt.executor is not None,
                threads=threads,
            )
            for each in bins
            if (version, each) not in self._done
        ]
        done, total = 0, sum(len(task.bin.manifests) for task in tasks)
        if attempt.progress and tasks:
            attempt.progress(step, 0, total)
        outputs = run_tasks(run_merge, tasks, attempt.executor, threads=_bins_at_once(tasks))
        try:
            for task, output in zip(tasks, outputs, strict=True):
                self._done[version, task.bin] = output
                if output.manifests != task.bin.manifests:
                    workspace.bytes_written += output.manifests[0].manifest_length
                done += len(task.bin.manifests)
                if attempt.progress:
                    attempt.progress(step, done, total)
        finally:
            # Waits for the tasks that have begun, so that none writes behind the clean-up.
            getattr(outputs, "close", tuple)()
        return [self._done[version, each] for each in bins]


def _are_tiny(bins: Sequence[Bin]) -> bool:
    """Such manifests take their time in Python, where a second thread only slows the first."""
    counts = [manifest.live_files_count or 0 for each in bins for manifest in each.manifests]
    return sum(counts) <= _TINY_ENTRIES * len(counts)


def _bins_at_once(tasks: Sequence[MergeTask]) -> int:
    if all(is_local(task.path) for task in tasks):
        return 1 if _are_tiny([task.bin for task in tasks]) else _BINS_AT_ONCE
    largest = max(sum(manifest.manifest_length for manifest in task.bin.manifests) for task in tasks)
    return max(_BINS_AT_ONCE, min(_REMOTE_BINS_AT_ONCE, _REMOTE_BYTES_AT_ONCE // max(largest, 1)))


def paths_taken(outputs: Sequence[Output]) -> Counter[str]:
    total: Counter[str] = Counter()
    for output in outputs:
        total.update(output.paths)
    return total
