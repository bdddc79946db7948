"""Rewriting manifests: the same live entries, grouped another way."""

from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from operator import attrgetter
from typing import TYPE_CHECKING

from icemeta.commit.additions import Written, read_uncommitted
from icemeta.commit.merging import Bin, Merger, count_paths, paths_taken, target_size
from icemeta.commit.operation import Attempt, log
from icemeta.commit.options import MAIN, CommitResult
from icemeta.commit.scopes import Scope
from icemeta.commit.snapshots import Content, SnapshotOperation, Target
from icemeta.errors import InvalidArgument, Unsupported, ValidationFailed
from icemeta.manifests import (
    EncodedManifest,
    EntryStatus,
    ManifestContent,
    ManifestEntry,
    ManifestFile,
    ManifestLayout,
    pack_bins,
)
from icemeta.scan.deletes import partition_key
from icemeta.spec import Snapshot, TableMetadata

if TYPE_CHECKING:
    from icemeta.commit.clustering import ClusterPlan


@dataclass(frozen=True, slots=True, kw_only=True)
class RewriteResult(CommitResult):
    """The counts of a dry run are what the rewrite would do."""

    dry_run: bool = False
    manifests_replaced: int = 0
    manifests_created: int = 0
    manifests_kept: int = 0
    entries_processed: int = 0


@dataclass(frozen=True, slots=True, kw_only=True)
class RewritePolicy:
    """Which manifests to rewrite, and which belong together. Specs and kinds of content are never mixed."""

    target_size: int | None = None
    cluster: bool = False
    spec_id: int | None = None
    delete_manifests: bool = False
    select: Callable[[ManifestFile], bool] | None = None
    group: Callable[[ManifestFile], Hashable] | None = None

    def __post_init__(self) -> None:
        if self.target_size is not None and (not isinstance(self.target_size, int) or self.target_size < 1):
            raise InvalidArgument(f"target_size is a number of bytes above 0, not {self.target_size!r}")

    def size(self, metadata: TableMetadata) -> int:
        return self.target_size or target_size(metadata)

    def groups(self, metadata: TableMetadata, manifests: Iterable[ManifestFile]) -> list[list[ManifestFile]]:
        if self.spec_id is not None and not metadata.has_spec(self.spec_id):
            raise InvalidArgument(f"The table has no partition spec {self.spec_id}")
        groups: dict[Hashable, list[ManifestFile]] = {}
        for manifest in filter(self._selects, manifests):
            key = (manifest.content, manifest.partition_spec_id, self.group(manifest) if self.group else None)
            groups.setdefault(key, []).append(manifest)
        return list(groups.values())

    def bins(self, metadata: TableMetadata, manifests: Iterable[ManifestFile]) -> list[Bin]:
        return [
            Bin(tuple(members))
            for group in self.groups(metadata, manifests)
            for members in pack_bins(group, self.size(metadata), attrgetter("manifest_length"))
            if len(members) > 1
        ]

    def _selects(self, manifest: ManifestFile) -> bool:
        return (
            (self.delete_manifests or manifest.content == ManifestContent.DATA)
            and self.spec_id in (None, manifest.partition_spec_id)
            and (self.select is None or self.select(manifest))
        )


@dataclass(slots=True)
class _Swap:
    format_version: int
    old: list[ManifestFile] = field(default_factory=list)
    new: list[ManifestFile] = field(default_factory=list)
    entries: int = 0
    paths: Counter[str] = field(default_factory=Counter)


class _SwapManifests(SnapshotOperation):
    """Finished work is kept for as long as its inputs are listed unchanged, whatever arrives beside them."""

    def __init__(self, target: Target) -> None:
        super().__init__(target)
        self._swap: _Swap | None = None
        self.last_listed = 0

    def work(self, attempt: Attempt, listed: Sequence[ManifestFile]) -> _Swap:
        raise NotImplementedError

    def preview(self, attempt: Attempt) -> tuple[list[ManifestFile], int]:
        """The manifests that would be replaced and how many would be created, with nothing written."""
        swap = self.work(attempt, self.listed(attempt))
        return swap.old, len(swap.new)

    def listed(self, attempt: Attempt) -> Sequence[ManifestFile]:
        metadata, branch = attempt.metadata, self.target.branch
        if branch != MAIN and branch not in metadata.refs:
            raise ValidationFailed(f"The table has no branch {branch!r}")
        return attempt.manifests(self.target.head(metadata))

    def warm_up(self, attempt: Attempt) -> None:
        self._swap = self.work(attempt, self.listed(attempt))

    def produce(self, attempt: Attempt, parent: Snapshot | None) -> Content | None:
        listed, swap = self.listed(attempt), self._swap
        if swap is None or swap.format_version != attempt.metadata.format_version or not set(swap.old) <= set(listed):
            swap = self._swap = self.work(attempt, listed)
        self.last_listed = len(listed)
        if not swap.old:
            return None
        replaced = {manifest.manifest_path for manifest in swap.old}
        manifests = [*swap.new, *(manifest for manifest in listed if manifest.manifest_path not in replaced)]
        return Content(
            operation="replace",
            manifests=sorted(manifests, key=attrgetter("content")),
            replaced=len(swap.old),
            summary={"entries-processed": str(swap.entries)},
            paths=swap.paths,
        )


class RewriteManifests(_SwapManifests):
    def __init__(self, target: Target, policy: RewritePolicy) -> None:
        super().__init__(target)
        self._policy = policy
        self._merger = Merger()

    def preview(self, attempt: Attempt) -> tuple[list[ManifestFile], int]:
        if self._policy.cluster:
            plans = self._cluster_plans(attempt, self.listed(attempt))
            return [old for plan in plans for old in plan.replaced], sum(plan.manifests_created for plan in plans)
        bins = self._policy.bins(attempt.metadata, self.listed(attempt))
        created = sum(any(old.live_files_count != 0 for old in each.manifests) for each in bins)
        return [old for each in bins for old in each.manifests], created

    def work(self, attempt: Attempt, listed: Sequence[ManifestFile]) -> _Swap:
        swap = _Swap(attempt.metadata.format_version)
        (self._cluster if self._policy.cluster else self._pack)(attempt, listed, swap)
        swap.new = [manifest for manifest in swap.new if manifest.live_files_count]
        swap.entries = sum(manifest.live_files_count or 0 for manifest in swap.new)
        counts = [manifest.live_files_count for manifest in swap.old]
        assert None in counts or swap.entries == sum(n or 0 for n in counts), "a rewrite only regroups files"
        return swap

    def _pack(self, attempt: Attempt, listed: Sequence[ManifestFile], swap: _Swap) -> None:
        bins = self._policy.bins(attempt.metadata, listed)
        outputs = self._merger.merge(attempt, bins, self.snapshot_id(attempt), "Merging manifests")
        for each, output in zip(bins, outputs, strict=True):
            if len(output.manifests) == 1:
                swap.old += each.manifests
                swap.new += output.manifests
        swap.paths = paths_taken(outputs)

    def _cluster(self, attempt: Attempt, listed: Sequence[ManifestFile], swap: _Swap) -> None:
        from icemeta.commit.clustering import write_clusters

        def clusters(plan: "ClusterPlan") -> Iterator[EncodedManifest]:
            for merged in write_clusters(attempt.storage, plan, attempt.executor, attempt.progress):
                swap.paths.update(count_paths(merged.paths))
                yield merged.manifest

        written = Written()
        for plan in self._cluster_plans(attempt, listed):
            swap.old += plan.replaced
            written.store(attempt, clusters(plan), self.snapshot_id(attempt))
        swap.new = written.manifests

    def _cluster_plans(self, attempt: Attempt, listed: Sequence[ManifestFile]) -> list["ClusterPlan"]:
        from icemeta.commit.clustering import plan_clustering

        metadata, plans = attempt.metadata, []
        for group in self._policy.groups(metadata, listed):
            layout = ManifestLayout.for_table(metadata, group[0].partition_spec_id, group[0].content)
            size = self._policy.size(metadata)
            try:
                plans.append(plan_clustering(attempt.storage, layout, group, size, attempt.executor, attempt.progress))
            except Unsupported as error:
                log.warning("%d manifests stay unclustered: %s", len(group), error)
        return [plan for plan in plans if plan.replaced]


class ReplaceManifests(_SwapManifests):
    """Swaps in manifests that the caller built, once they are seen to hold the very same live entries."""

    def __init__(self, target: Target, remove: Iterable[ManifestFile], add: Iterable[ManifestFile]) -> None:
        super().__init__(target)
        self._remove = list(dict.fromkeys(manifest.manifest_path for manifest in remove))
        self._add = list(add)
        for manifest in self._add:
            if manifest.sequence_number is not None:
                raise InvalidArgument(f"{manifest.manifest_path} has a sequence number, so it is already committed")

    def work(self, attempt: Attempt, listed: Sequence[ManifestFile]) -> _Swap:
        by_path = {manifest.manifest_path: manifest for manifest in listed}
        if gone := [path for path in self._remove if path not in by_path]:
            raise ValidationFailed(f"{gone[0]} cannot be replaced: it is not in the branch, or no longer")
        swap = _Swap(attempt.metadata.format_version, [by_path[path] for path in self._remove])
        balance = Counter(_facts(entry) for found in Scope().live(attempt, swap.old) for entry in found.entries)
        unassigned = [replace(manifest, added_snapshot_id=None, first_row_id=None) for manifest in self._add]
        for manifest, entries in read_uncommitted(attempt, unassigned):
            if any(entry.status != EntryStatus.EXISTING for entry in entries):
                raise ValidationFailed(f"{manifest.manifest_path} may hold only EXISTING entries")
            # Listed at the new snapshot's number, such an entry could no longer be read as having 0.
            if swap.format_version > 1 and any(entry.sequence_number is None for entry in entries):
                raise ValidationFailed(
                    f"{manifest.manifest_path} has entries without a sequence number, which format version "
                    f"{swap.format_version} needs. If the table was upgraded meanwhile, refresh and write it again."
                )
            balance.subtract(map(_facts, entries))
            swap.new.append(manifest)
        for (path, *_), surplus in balance.items():
            if surplus:
                raise ValidationFailed(
                    f"The replacement manifests {'lose or change' if surplus > 0 else 'add or repeat'} the entry of "
                    f"{path}. Each live entry must keep its file, snapshot id, sequence numbers and first row id."
                )
        return swap


def _facts(entry: ManifestEntry) -> tuple[Hashable, ...]:

    file = entry.data_file
    return (
        file.file_path,
        partition_key(file.spec_id or 0, file.partition),
        replace(file, partition=(), split_offsets=None, sort_order_id=None),
        entry.snapshot_id,
        entry.sequence_number or 0,
        entry.file_sequence_number or 0,
    )
