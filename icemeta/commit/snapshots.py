"""What every operation that adds a snapshot shares: its parent, ids, summary and manifest list."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import count

from icemeta.commit.operation import Attempt, Change, Operation
from icemeta.commit.options import MAIN, SnapshotOptions
from icemeta.commit.summary import Tally, summarize
from icemeta.errors import InvalidArgument, Unsupported, ValidationFailed
from icemeta.manifests import ManifestFile, ManifestLayout, ManifestList, with_counts, write_manifest_list
from icemeta.scan.listing import load_sources
from icemeta.spec import AddSnapshot, AssertRefSnapshotId, SetSnapshotRef, Snapshot, SnapshotRef, TableMetadata, Update
from icemeta.storage import join


@dataclass(frozen=True, slots=True)
class Target:
    """Where a snapshot goes. A staged one is built on the branch, but the branch does not move."""

    branch: str = MAIN
    summary: Mapping[str, str] = field(default_factory=dict)
    stage: bool = False

    @classmethod
    def of(cls, options: SnapshotOptions) -> "Target":
        summary = dict(options.get("summary") or {})
        if (wap_id := options.get("wap_id")) is not None:
            summary["wap.id"] = wap_id
        for key, value in summary.items():
            if not isinstance(key, str) or not isinstance(value, str):
                raise InvalidArgument(f"summary: keys and values must be text, but {key!r} is {type(value).__name__}")
            if key == "operation":
                raise InvalidArgument(
                    "summary: 'operation' cannot be set, as other writers' conflict checks rely on it"
                )
        branch = options.get("branch")
        if branch is not None and (not isinstance(branch, str) or not branch):
            raise InvalidArgument(f"{branch!r} is not a branch name")
        return cls(branch or MAIN, summary, options.get("stage", False) or wap_id is not None)

    def head(self, metadata: TableMetadata) -> Snapshot | None:
        """The parent of the next snapshot. A branch that does not exist yet starts from main."""
        ref = metadata.refs.get(self.branch)
        if ref is None:
            return metadata.current_snapshot()
        if ref.type != "branch":
            raise ValidationFailed(f"{self.branch!r} is a tag, and only a branch can be written to")
        return metadata.snapshot_by_id(ref.snapshot_id)


def move_branch(metadata: TableMetadata, branch: str, snapshot_id: int) -> SetSnapshotRef:
    """The update that moves or creates a branch, keeping its retention."""
    ref = metadata.refs.get(branch)
    return SetSnapshotRef(branch, replace(ref, snapshot_id=snapshot_id) if ref else SnapshotRef(snapshot_id))


@dataclass(frozen=True, slots=True, kw_only=True)
class Content:
    """A snapshot's manifests, and how they differ from its parent's."""

    operation: str
    manifests: Sequence[ManifestFile]
    """Every manifest but those in `untouched`."""
    untouched: Sequence[ManifestFile] = ()
    """The parent's whole list, where it is carried over without being decoded."""
    replaced: int = 0
    tally: Tally = field(default_factory=Tally)
    summary: Mapping[str, str] = field(default_factory=dict)
    paths: Counter[str] = field(default_factory=Counter)
    also: Change = field(default_factory=Change)


class SnapshotOperation(Operation):
    """An operation that adds one snapshot, whose id stays the same over all attempts."""

    def __init__(self, target: Target) -> None:
        self.target = target
        self._snapshot_id: int | None = None
        self._attempt_numbers = count(1)

    def produce(self, attempt: Attempt, parent: Snapshot | None) -> Content | None:
        """The snapshot's content on top of `parent`, or None to commit nothing."""
        raise NotImplementedError

    def snapshot_id(self, attempt: Attempt) -> int:
        if self._snapshot_id is None:
            proposed = attempt.proposed_snapshot_id
            free = proposed is not None and attempt.metadata.snapshot_by_id(proposed) is None
            self._snapshot_id = proposed if free and proposed else attempt.runtime.snapshot_id()
        return self._snapshot_id

    def prepare(self, attempt: Attempt) -> Change:
        metadata, workspace = attempt.metadata, attempt.workspace
        if metadata.is_encrypted:
            raise Unsupported("The table is encrypted (encryption.key-id), and icemeta would write it in the clear")
        parent = self.target.head(metadata)
        content = self.produce(attempt, parent)
        if content is None:
            return Change()
        snapshot_id = self.snapshot_id(attempt)
        parent_id = parent.snapshot_id if parent else None
        sequence_number = metadata.last_sequence_number + 1 if metadata.format_version > 1 else 0
        first_row_id = metadata.next_row_id if metadata.format_version > 2 else None
        data, added_rows = write_manifest_list(
            self._counted(attempt, content.manifests),
            self._counted(attempt, content.untouched) if parent and not parent.sequence_number else content.untouched,
            format_version=metadata.format_version,
            snapshot_id=snapshot_id,
            parent_snapshot_id=parent_id,
            sequence_number=sequence_number,
            first_row_id=first_row_id,
        )
        name = f"snap-{snapshot_id}-{next(self._attempt_numbers)}-{workspace.uuid}.avro"
        location = join(metadata.metadata_folder(), name)
        workspace.write(attempt.storage, location, data)
        workspace.last_list = ManifestList(data, location)
        snapshot = Snapshot(
            snapshot_id=snapshot_id,
            # Java refuses to load a table whose log steps back by over a minute, as a slow clock could make it.
            timestamp_ms=max(attempt.runtime.now_ms(), metadata.last_updated_ms),
            manifest_list=location,
            parent_snapshot_id=parent_id,
            sequence_number=sequence_number,
            summary=self._summary(content, parent, metadata),
            schema_id=metadata.current_schema_id,
            first_row_id=first_row_id,
            added_rows=added_rows if first_row_id is not None else None,
        )
        updates: list[Update] = [AddSnapshot(snapshot)]
        if not self.target.stage:
            updates.append(move_branch(metadata, self.target.branch, snapshot_id))
        files = frozenset((location, *(manifest.manifest_path for manifest in content.manifests)))
        return content.also + Change(tuple(updates), self._parent_stays(attempt.base), files, content.paths)

    def _parent_stays(self, base: TableMetadata) -> tuple[AssertRefSnapshotId, ...]:
        """A staged snapshot and a new branch move no ref that is at their parent, so nothing else asserts one.

        The parent could then be expired while the request is on its way, and with it files that this snapshot lists.
        """
        branch = self.target.branch
        names = [branch] if branch in base.refs else [branch, MAIN]
        return tuple(
            AssertRefSnapshotId(name, base.refs[name].snapshot_id if name in base.refs else None)
            for name in names
            if self.target.stage or name != branch
        )

    @staticmethod
    def _counted(attempt: Attempt, manifests: Sequence[ManifestFile]) -> Sequence[ManifestFile]:
        """The first list after an upgrade must have the counts that a v1 list may leave out."""
        metadata = attempt.metadata
        if metadata.format_version == 1:
            return manifests
        counted = {
            source.listed.manifest_path: with_counts(
                source, ManifestLayout.for_table(metadata, source.listed.partition_spec_id)
            )
            for source in load_sources(attempt.storage, filter(_lacks_counts, manifests))
        }
        return [counted.get(each.manifest_path, each) for each in manifests] if counted else manifests

    def _summary(self, content: Content, parent: Snapshot | None, metadata: TableMetadata) -> dict[str, str]:
        created = sum(manifest.sequence_number is None for manifest in content.manifests)
        return {
            "operation": content.operation,
            "engine-name": "icemeta",
            **self.target.summary,
            **content.summary,
            "manifests-created": str(created),
            "manifests-kept": str(len(content.manifests) - created + len(content.untouched)),
            "manifests-replaced": str(content.replaced),
            **summarize(content.tally, parent, metadata),
        }


def _lacks_counts(manifest: ManifestFile) -> bool:
    files = (manifest.added_files_count, manifest.existing_files_count, manifest.deleted_files_count)
    return None in (*files, manifest.added_rows_count, manifest.existing_rows_count, manifest.deleted_rows_count)
