"""What a table and a transaction have in common: the metadata in view, and a way to run an operation."""

from collections.abc import Mapping, Sequence
from typing import cast

from icemeta.commit import Attempt, CommitOptions, CommitResult, Operation, SnapshotOptions, last_checkpoint
from icemeta.commit.options import MAIN, refuse_unknown
from icemeta.commit.snapshots import Target
from icemeta.spec import PartitionSpec, Schema, Snapshot, SnapshotRef, SortOrder, TableMetadata


class Editor:
    """On a `Table` each change is a commit of its own. On a `Transaction` it waits for the transaction's."""

    @property
    def metadata(self) -> TableMetadata:
        raise NotImplementedError

    @property
    def properties(self) -> Mapping[str, str]:
        return self.metadata.properties

    def schema(self) -> Schema:
        return self.metadata.schema()

    def spec(self) -> PartitionSpec:
        return self.metadata.spec()

    def sort_order(self) -> SortOrder:
        return self.metadata.sort_order()

    def location(self) -> str:
        return self.metadata.location

    def current_snapshot(self) -> Snapshot | None:
        return self.metadata.current_snapshot()

    def snapshots(self) -> Sequence[Snapshot]:
        return self.metadata.snapshots

    def refs(self) -> Mapping[str, SnapshotRef]:
        return self.metadata.refs

    def last_checkpoint(self, writer: str, branch: str = MAIN) -> int | None:
        """The highest checkpoint that this writer has committed to this branch."""
        return last_checkpoint(self.metadata, writer, branch)

    def _run(self, operation: Operation, options: SnapshotOptions) -> CommitResult:
        raise NotImplementedError

    def _run_plain(self, operation: Operation, options: CommitOptions) -> CommitResult:
        """For a change that adds no snapshot."""
        refuse_unknown(options, CommitOptions)
        return self._run(operation, cast(SnapshotOptions, options))

    def _target(self, options: SnapshotOptions) -> Target:
        refuse_unknown(options, SnapshotOptions)
        return Target.of(options)

    def _seen(self) -> TableMetadata:
        """The stored version that the caller has based its change on."""
        raise NotImplementedError

    def _read_id(self, target: Target, read_snapshot: int | None) -> int | None:
        """Where conflict checks start."""
        if read_snapshot is not None:
            return read_snapshot
        head = target.head(self._seen())
        return head.snapshot_id if head else None

    def _name(self) -> str:
        raise NotImplementedError

    def _preview(self, *, fresh: bool) -> Attempt:
        """The table as an operation would find it, for looking without writing."""
        raise NotImplementedError
