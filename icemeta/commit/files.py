"""The operation behind every producer: check for conflicts, remove entries, add manifests, merge."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from icemeta.commit.additions import Additions
from icemeta.commit.conflicts import Check, Window
from icemeta.commit.merging import Bin, Merger, Output, paths_taken, target_size
from icemeta.commit.operation import Attempt, Change
from icemeta.commit.removal import Removal, Removed, find_obsolete, removed_entries
from icemeta.commit.scopes import of_content
from icemeta.commit.snapshots import Content, SnapshotOperation, Target
from icemeta.commit.summary import Tally
from icemeta.manifests import ManifestContent, ManifestFile, plan_merge
from icemeta.spec import Snapshot, TableMetadata
from icemeta.spec import properties as known
from icemeta.spec.properties import bool_property, int_property


@dataclass(frozen=True, slots=True, kw_only=True)
class Edit:
    """What one snapshot does to the files of its parent."""

    operation: str
    add: Sequence[Additions] = ()
    remove: Removal | None = None
    summary: Mapping[str, str] = field(default_factory=dict)
    also: Change = field(default_factory=Change)
    skip_if_empty: bool = False


class EditFiles(SnapshotOperation):
    """`read_id` is the snapshot that the caller read. `merge` overrides `commit.manifest-merge.enabled`."""

    def __init__(self, target: Target, *, read_id: int | None = None, merge: bool | None = None) -> None:
        super().__init__(target)
        self.read_id = read_id
        self._merge = merge
        self._merger = Merger()
        self._checked: set[int] = set()

    def edit(self, attempt: Attempt, parent: Snapshot | None) -> Edit:
        raise NotImplementedError

    def checks(self, attempt: Attempt) -> Sequence[Check]:
        return ()

    def produce(self, attempt: Attempt, parent: Snapshot | None) -> Content | None:
        self._validate(attempt, parent)
        edit = self.edit(attempt, parent)
        listed = attempt.manifests(parent)
        removed = edit.remove.find(attempt, listed) if edit.remove else {}
        written = [additions.written(attempt, self.snapshot_id(attempt)) for additions in edit.add]
        new = [manifest for each in written for manifest in each.manifests]
        if edit.skip_if_empty and not new and not removed:
            return None
        tally = Tally()
        for each in written:
            tally.include(each.tally)
        also = edit.also + Change(files=frozenset(path for each in written for path in each.own_files))
        in_front = Content(
            operation=edit.operation, manifests=new, untouched=listed, tally=tally, summary=edit.summary, also=also
        )
        if not removed and not self._may_merge(attempt.metadata):
            return in_front
        outputs: list[Output] = []
        manifests = self._filter(attempt, [*new, *listed], removed, tally, outputs)
        # A commit that only removes makes the list no longer, so it does not pay for merging others' manifests.
        if new or not removed:
            manifests = self._regroup(attempt, manifests, outputs)
        if manifests == [*new, *listed]:
            return in_front
        stay = {manifest.manifest_path for manifest in manifests}
        return Content(
            operation=edit.operation,
            manifests=manifests,
            replaced=sum(manifest.manifest_path not in stay for manifest in listed),
            tally=tally,
            summary=edit.summary,
            paths=paths_taken(outputs),
            also=also,
        )

    def _validate(self, attempt: Attempt, parent: Snapshot | None) -> None:
        if checks := self.checks(attempt):
            window = Window(attempt, parent, self.read_id, self._checked)
            for check in checks:
                check(window)
            self._checked.update(snapshot.snapshot_id for snapshot in window.snapshots)

    def _may_merge(self, metadata: TableMetadata) -> bool:
        if self._merge is not None:
            return self._merge
        return bool_property(metadata.properties, known.MANIFEST_MERGE_ENABLED, known.MANIFEST_MERGE_ENABLED_DEFAULT)

    def _filter(
        self, attempt: Attempt, manifests: list[ManifestFile], removed: Removed, tally: Tally, outputs: list[Output]
    ) -> list[ManifestFile]:
        data, deletes = (of_content(manifests, content) for content in ManifestContent)
        data = self._mark_deleted(attempt, data, removed, outputs)
        committed = [manifest for manifest in deletes if manifest.sequence_number is not None]
        for manifest, entries in find_obsolete(attempt, committed, data, removed).items():
            removed.setdefault(manifest, {}).update(entries)
        deletes = self._mark_deleted(attempt, deletes, removed, outputs)
        tally.count_files((entry.data_file for entry in removed_entries(removed)), removed=True)
        # A manifest with nothing live only records what its own snapshot removed.
        return [each for each in (*data, *deletes) if each.live_files_count != 0 or each.sequence_number is None]

    def _mark_deleted(
        self, attempt: Attempt, manifests: list[ManifestFile], removed: Removed, outputs: list[Output]
    ) -> list[ManifestFile]:
        if not removed:
            return manifests
        hit = [manifest for manifest in manifests if manifest in removed]
        groups = [[manifest] for manifest in hit]
        # Each rewrite has a fixed cost, so where the table would merge this many manifests they are rewritten together.
        if self._may_merge(attempt.metadata) and len(hit) >= _min_count(attempt.metadata):
            groups = plan_merge(hit, target_size(attempt.metadata), 0)
        bins = [
            Bin(tuple(group), tuple((each.manifest_path, tuple(sorted(removed[each]))) for each in group))
            for group in groups
        ]
        filtered = self._merger.merge(attempt, bins, self.snapshot_id(attempt), "Removing files")
        outputs += filtered
        swapped = {id(group[0]): output.manifests[0] for group, output in zip(groups, filtered, strict=True)}
        return [swapped.get(id(each), each) for each in manifests if id(each) in swapped or each not in removed]

    def _regroup(self, attempt: Attempt, manifests: list[ManifestFile], outputs: list[Output]) -> list[ManifestFile]:
        metadata = attempt.metadata
        if not self._may_merge(metadata):
            return manifests
        plan = plan_merge(manifests, target_size(metadata), _min_count(metadata))
        bins = [Bin(tuple(group)) for group in plan if len(group) > 1]
        merged = self._merger.merge(attempt, bins, self.snapshot_id(attempt), "Merging manifests")
        outputs += merged
        results = iter(merged)
        return [manifest for group in plan for manifest in (next(results).manifests if len(group) > 1 else group)]


def _min_count(metadata: TableMetadata) -> int:
    return int_property(metadata.properties, known.MANIFEST_MIN_MERGE_COUNT, known.MANIFEST_MIN_MERGE_COUNT_DEFAULT)
