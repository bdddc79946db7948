"""The snapshots, refs, logs and statistics of a table while one commit's updates are applied.

Changes are collected, and merged into the long lists once, so that a commit costs what it changes.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any, TypeVar

from icemeta.errors import CommitConflict, InvalidArgument
from icemeta.spec.attachments import PartitionStatisticsFile, StatisticsFile
from icemeta.spec.jsonio import LONG_MAX, shown
from icemeta.spec.metadata import TableMetadata
from icemeta.spec.records import Records, Snapshots
from icemeta.spec.snapshots import MAIN_BRANCH, OPERATIONS, Snapshot, SnapshotLogEntry, SnapshotRef

S = TypeVar("S", StatisticsFile, PartitionStatisticsFile)

# The logs never go back in time, so one timestamp in microseconds would spoil them for good.
_END_OF_9999_MS = 253_402_300_799_999


class DraftHistory:
    def __init__(self, base: TableMetadata, now_ms: int) -> None:
        self._base = base
        self._stored = Snapshots.of(Snapshot, base.snapshots)
        self._now_ms = now_ms
        self._removed: set[int] = set()
        self._new_parents: set[int | None] = set()
        self.added: dict[int, Snapshot] = {}
        self.refs = dict(base.refs)
        self.main_was_removed = False
        self.last_sequence_number = base.last_sequence_number
        self.next_row_id = base.next_row_id or 0
        self.statistics: dict[int, StatisticsFile | None] = {}
        self.partition_statistics: dict[int, PartitionStatisticsFile | None] = {}

    def _knows(self, snapshot_id: int) -> bool:
        return snapshot_id in self._stored.positions or snapshot_id in self.added

    def require(self, snapshot_id: int) -> None:
        if not self._knows(snapshot_id) or snapshot_id in self._removed:
            raise InvalidArgument(f"the table has no snapshot {snapshot_id}")

    def add(self, snapshot: Snapshot, format_version: int) -> None:
        _check_snapshot(snapshot, format_version)
        self._check_not_stale(snapshot, format_version)
        new_id = snapshot.snapshot_id
        if self._knows(new_id):
            raise InvalidArgument(f"the table already has a snapshot {new_id}")
        self._new_parents.add(snapshot.parent_snapshot_id)
        if new_id in self._new_parents or new_id in self._stored.missing_parents:
            raise InvalidArgument(f"the id {new_id} is already named as a parent, so the history could become a cycle")
        self.added[new_id] = snapshot
        self.last_sequence_number = max(self.last_sequence_number, snapshot.sequence_number)
        if snapshot.first_row_id is not None and snapshot.added_rows is not None:
            self.next_row_id = snapshot.first_row_id + snapshot.added_rows

    def _check_not_stale(self, snapshot: Snapshot, format_version: int) -> None:
        what = f"snapshot {snapshot.snapshot_id}"
        # A snapshot without a parent starts a line of its own. Java relies on this when it replaces a table.
        follows = snapshot.parent_snapshot_id is not None
        if format_version > 1 and follows and snapshot.sequence_number <= self.last_sequence_number:
            raise CommitConflict(
                f"{what} has the sequence number {snapshot.sequence_number}, "
                f"but the table has already reached {self.last_sequence_number}"
            )
        if format_version < 3:
            return
        if snapshot.first_row_id is None:
            raise CommitConflict(f"{what} has no 'first-row-id', but the table is now at format version 3")
        if snapshot.first_row_id < self.next_row_id:
            raise CommitConflict(
                f"{what} has the 'first-row-id' {snapshot.first_row_id}, "
                f"but the table has already reached {self.next_row_id}"
            )

    def remove(self, snapshot_ids: Sequence[int]) -> None:
        self._removed.update(filter(self._knows, snapshot_ids))

    def set_ref(self, name: str, ref: SnapshotRef) -> None:
        if not name:
            raise InvalidArgument("a ref needs a name")
        self.require(ref.snapshot_id)
        old = self.refs.get(name)
        self.refs[name] = replace(ref, extra=old.extra) if old and old.extra else ref

    def remove_ref(self, name: str) -> None:
        self.refs.pop(name, None)
        self.main_was_removed |= name == MAIN_BRANCH

    def finish(self) -> dict[str, Any]:
        """The fields of the new TableMetadata. A list that did not change is the very same object."""
        if self._removed:
            for name, ref in self.refs.items():
                if ref.snapshot_id in self._removed:
                    raise CommitConflict(f"snapshot {ref.snapshot_id} cannot be removed: {shown(name)} points at it")
        base = self._base
        return {
            "snapshots": self._stored.appended(list(self.added.values())).without("snapshot-id", self._removed),
            "refs": self.refs,
            "snapshot_log": self._snapshot_log(),
            "last_sequence_number": self.last_sequence_number,
            "statistics": self._merged(Records.of(StatisticsFile, base.statistics), self.statistics),
            "partition_statistics": self._merged(
                Records.of(PartitionStatisticsFile, base.partition_statistics), self.partition_statistics
            ),
        }

    def _merged(self, stored: Records[S], changes: dict[int, S | None]) -> Records[S]:
        files = [file for file in changes.values() if file and file.snapshot_id not in self._removed]
        merged = stored.without("snapshot-id", self._removed | changes.keys()).appended(files)
        same = changes and len(merged) == len(stored) and not self._removed and set(files) <= set(stored)
        return stored if same else merged

    def _snapshot_log(self) -> Records[SnapshotLogEntry]:
        log = Records.of(SnapshotLogEntry, self._base.snapshot_log)
        main = self.refs.get(MAIN_BRANCH)
        latest = log[-1].timestamp_ms if log else 0
        if self._removed:
            # With a hole in the log, time travel would answer with the snapshot before the hole, which is wrong.
            ids = log.column("snapshot-id")
            gone = [at for at, logged in enumerate(ids) if logged in self._removed or not self._knows(logged)]
            log = log[gone[-1] + 1 :] if gone else log
        # Only where main ends up was ever visible to a reader.
        if main and main.snapshot_id != self._base.current_snapshot_id:
            added = self.added.get(main.snapshot_id)
            time = max(added.timestamp_ms if added else self._now_ms, latest)
            return log.appended([SnapshotLogEntry(main.snapshot_id, time)])
        return log


def _check_snapshot(snapshot: Snapshot, format_version: int) -> None:
    what = f"snapshot {snapshot.snapshot_id}"
    if snapshot.snapshot_id == -1:
        raise InvalidArgument("-1 cannot be a snapshot id: it stands for no snapshot")
    if not 0 <= snapshot.timestamp_ms <= _END_OF_9999_MS:
        raise InvalidArgument(f"{what}: 'timestamp-ms' {snapshot.timestamp_ms} is not a time in milliseconds")
    if not snapshot.manifest_list and (format_version > 1 or snapshot.manifests is None):
        raise InvalidArgument(f"{what} needs a 'manifest-list'")
    if (snapshot.summary or format_version > 1) and snapshot.operation not in OPERATIONS:
        raise InvalidArgument(
            f"{what}: the summary's 'operation' must be one of {OPERATIONS}, not {shown(snapshot.operation)}"
        )
    if snapshot.sequence_number < 0 or (format_version == 1 and snapshot.sequence_number):
        raise InvalidArgument(
            f"{what} cannot have the 'sequence-number' {snapshot.sequence_number} in format version {format_version}"
        )
    if snapshot.first_row_id is not None:
        if format_version < 3:
            raise InvalidArgument(f"{what} has a 'first-row-id', which needs format version 3")
        rows = snapshot.added_rows
        if snapshot.first_row_id < 0 or rows is None or not 0 <= rows <= LONG_MAX - snapshot.first_row_id:
            raise InvalidArgument(
                f"{what}: 'first-row-id' {snapshot.first_row_id} and 'added-rows' {rows} are no range of row ids"
            )
