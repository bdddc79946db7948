"""The table that users hold."""

import threading
from collections.abc import Iterable, Sequence
from concurrent.futures import Executor
from typing import TYPE_CHECKING, Self, Unpack

from icemeta.api.history import RefChanges
from icemeta.api.settings import SettingChanges
from icemeta.api.transaction import Transaction
from icemeta.api.upkeep import Upkeep
from icemeta.api.writes import FileChanges
from icemeta.catalog.protocol import LoadedTable, TableName, TableStore
from icemeta.commit import (
    Attempt,
    CommitResult,
    Operation,
    Participant,
    SnapshotOptions,
    TableHandle,
    Workspace,
    run_commit,
)
from icemeta.commit.additions import Written, distinct_files, encode_files
from icemeta.commit.appends import require_data_files
from icemeta.commit.guards import Guarded
from icemeta.commit.options import refuse_unknown
from icemeta.commit.settle import settle
from icemeta.manifests import DataFile, ManifestFile
from icemeta.runtime import SYSTEM, Progress, Runtime
from icemeta.spec import TableMetadata
from icemeta.storage import Storage

if TYPE_CHECKING:
    from icemeta.api.inspect import Inspect
    from icemeta.api.scan import Scan
    from icemeta.check import CheckReport
    from icemeta.expressions import Expression
    from icemeta.scan.travel import Moment


class Table(FileChanges, RefChanges, SettingChanges, Upkeep):
    """A table as of its last load or commit. Threads may share it."""

    def __init__(
        self, store: TableStore, name: TableName, loaded: LoadedTable | None = None, runtime: Runtime = SYSTEM
    ) -> None:
        self.handle = TableHandle(store, name, loaded or store.load(name), runtime)
        # What each thread last scanned, so that other threads' commits count as conflicts for what it does next.
        self._thread = threading.local()

    def __repr__(self) -> str:
        return f"<Table {self.name} at snapshot {self.metadata.current_snapshot_id}>"

    @property
    def name(self) -> TableName:
        return self.handle.name

    @property
    def metadata(self) -> TableMetadata:
        return self.handle.current.metadata

    @property
    def metadata_location(self) -> str | None:
        return self.handle.current.metadata_location

    @property
    def storage(self) -> Storage:
        return self.handle.current.storage

    @property
    def inspect(self) -> "Inspect":
        """The metadata tables: snapshots, manifests, files, partitions and others, in Arrow."""
        from icemeta.api.inspect import Inspect

        return Inspect(self.metadata, self.storage)

    def refresh(self) -> Self:
        self.handle.refresh()
        self._thread.seen = None
        return self

    def scan(
        self,
        where: "str | Expression | None" = None,
        columns: Sequence[str] | None = None,
        *,
        ref: str | None = None,
        snapshot_id: int | None = None,
        as_of: "Moment | None" = None,
        case_sensitive: bool = True,
        executor: Executor | None = None,
        progress: Progress | None = None,
    ) -> "Scan":
        from icemeta.api.scan import Scan

        loaded = self.handle.current
        self._thread.seen = loaded.metadata
        return Scan(
            loaded.metadata, loaded.storage, where, columns, ref, snapshot_id, as_of, case_sensitive, executor, progress
        )

    def manifests(self, ref: str | None = None) -> list[ManifestFile]:
        """The rows of the manifest list of main, or of another branch or tag."""
        from icemeta.commit.refs import require_snapshot

        attempt = self._preview(fresh=False)
        snapshot = require_snapshot(attempt.metadata, ref) if ref else attempt.metadata.current_snapshot()
        return list(attempt.manifests(snapshot))

    def check(
        self,
        *,
        all_snapshots: bool = False,
        data_files: bool = False,
        executor: Executor | None = None,
        progress: Progress | None = None,
    ) -> "CheckReport":
        """Verify the table against the spec. `data_files` also looks for each live file."""
        from icemeta.check import check_table

        table = self.handle.current
        return check_table(
            table.metadata,
            table.storage,
            all_snapshots=all_snapshots,
            data_files=data_files,
            executor=executor,
            progress=progress,
            runtime=self.handle.runtime,
        )

    def transaction(self, **options: Unpack[SnapshotOptions]) -> Transaction:
        """Several changes in one atomic commit, which is made when the `with` block ends."""
        return Transaction(self, options)

    def commit(self, operation: Operation, **options: Unpack[SnapshotOptions]) -> CommitResult:
        """Run an operation of your own through the retry loop."""
        refuse_unknown(options, SnapshotOptions)
        return self._run(operation, options)

    def settle(self, token: str, *, fence: bool = True) -> bool:
        """Whether the commit behind a `CommitUnknown` error is stored. After False it is safe to repeat.

        A request that could still land is shut out by an empty snapshot on its branch, unless `fence` is off. Raises
        `CommitUnknown` again if the table cannot show the answer.
        """
        return settle(self.handle, token, fence=fence)

    def write_manifests(self, files: Iterable[DataFile]) -> list[ManifestFile]:
        """Write manifests of new data files and commit nothing: a worker's part of `append_manifests`."""
        self.handle.current.require_writable()
        attempt, written = self._preview(fresh=False), Written()
        distinct = distinct_files(attempt.metadata, files)
        require_data_files(distinct)
        # v1 has no way to leave the id open. The append then writes these entries again with the real one.
        placeholder = -1 if attempt.metadata.format_version == 1 else None
        written.store(attempt, encode_files(attempt.metadata, distinct, placeholder), None)
        return written.manifests

    def _run(self, operation: Operation, options: SnapshotOptions) -> CommitResult:
        return self._commit(
            Participant(self.handle, Guarded(operation, options), Workspace(self.handle.runtime)), options
        )

    def _commit(self, participant: Participant, options: SnapshotOptions) -> CommitResult:
        # The loop reloads. After a failure, the same change must not pass as if it had been made from that version.
        self._thread.seen = self._seen()
        (result,) = run_commit(
            [participant],
            retry=options.get("retry"),
            deadline=options.get("deadline"),
            on_report=options.get("on_report"),
        )
        self._thread.seen = None
        return result

    def _seen(self) -> TableMetadata:
        return getattr(self._thread, "seen", None) or self.metadata

    def _name(self) -> str:
        return str(self.name)

    def _preview(self, *, fresh: bool) -> Attempt:
        loaded = self.handle.refresh() if fresh else self.handle.current
        return Attempt.on(loaded, self.handle.runtime, Workspace(self.handle.runtime))
