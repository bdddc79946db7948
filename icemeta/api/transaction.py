"""Several changes to one table in one atomic commit."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, Unpack

from icemeta.api.history import RefChanges
from icemeta.api.settings import SettingChanges
from icemeta.api.writes import FileChanges
from icemeta.commit import (
    Attempt,
    CommitResult,
    Operation,
    Participant,
    RequireHead,
    SnapshotOptions,
    Workspace,
)
from icemeta.commit.batch import Draft
from icemeta.commit.guards import Guarded
from icemeta.commit.options import MAIN, refuse_unknown
from icemeta.commit.snapshots import Target
from icemeta.errors import InvalidArgument
from icemeta.spec import TableMetadata
from icemeta.storage import Storage

if TYPE_CHECKING:
    from icemeta.api.scan import Scan
    from icemeta.api.table import Table


class Transaction(FileChanges, RefChanges, SettingChanges):
    """Each change shows in `metadata` at once, and in the table only after `commit`. For one thread at a time.

    If the table moves meanwhile, the changes are replayed on it, with their conflict checks. The transaction's
    `branch`, `summary`, `executor` and `progress` are the defaults of its changes.
    """

    def __init__(self, table: "Table", options: SnapshotOptions, *, creates: bool = False) -> None:
        refuse_unknown(options, SnapshotOptions)
        handle = table.handle
        loaded = handle.current
        loaded.require_writable()
        self.table = table
        self.result: CommitResult | None = None
        self._options = options
        self._read = table._seen()
        self._open = True
        self._workspace = Workspace(handle.runtime)
        self._draft = Draft(Attempt.on(loaded, handle.runtime, self._workspace))
        whole = Guarded(self._draft, options)
        self._draft.attempt = whole.equip(self._draft.attempt)
        self._participant = Participant(handle, whole, self._workspace, creates)

    @property
    def metadata(self) -> TableMetadata:
        return self._draft.attempt.metadata

    @property
    def storage(self) -> Storage:
        return self._draft.attempt.storage

    def scan(self, *args: Any, **keywords: Any) -> "Scan":
        """As `Table.scan`, with the transaction's changes so far."""
        from icemeta.api.scan import Scan

        return Scan(self.metadata, self.storage, *args, **keywords)

    def apply(self, operation: Operation, **options: Unpack[SnapshotOptions]) -> CommitResult:
        """Add an operation of your own."""
        refuse_unknown(options, SnapshotOptions)
        return self._run(operation, options)

    def require_head(self, snapshot_id: int | None, branch: str = MAIN) -> None:
        """Commit only on this very head, None for an absent branch. Otherwise raise `HeadMoved`, and never rebase."""
        self.apply(RequireHead(branch, snapshot_id))

    def commit(self) -> CommitResult:
        self.result = self.table._commit(self._hand_over(), self._options)
        return self.result

    def abort(self) -> None:
        """Drop the changes, and the files that were written for them."""
        if self._open:
            self._open = False
            self._workspace.clean_up(self.storage)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is not None:
            self.abort()
        elif self._open:
            self.commit()

    def _hand_over(self) -> Participant:
        """From here on only the retry loop may delete the transaction's files, as only it knows the outcome."""
        self._require_open()
        self._open = False
        return replace(self._participant)

    def _require_open(self) -> None:
        if not self._open:
            raise InvalidArgument("This transaction is already committed or aborted")

    def _run(self, operation: Operation, options: SnapshotOptions) -> CommitResult:
        self._require_open()
        for key in ("retry", "deadline", "on_report"):
            if options.get(key) is not None:
                raise InvalidArgument(f"{key}= concerns the whole commit: pass it to transaction()")
        own: SnapshotOptions = {**options, "branch": options.get("branch") or self._options.get("branch")}
        snapshots = self._draft.add(Guarded(operation, own)).snapshots
        return CommitResult.of(self._name(), snapshots[-1] if snapshots else None, committed=False)

    def _target(self, options: SnapshotOptions) -> Target:
        own, shared = super()._target(options), Target.of(self._options)
        branch = options.get("branch") or shared.branch
        return Target(branch, {**shared.summary, **own.summary}, own.stage or shared.stage)

    def _seen(self) -> TableMetadata:
        return self._read

    def _read_id(self, target: Target, read_snapshot: int | None) -> int | None:
        """The newest stored snapshot below the change. The transaction's own are rebuilt on top of any rival's."""
        base, staged = self._draft.attempt.base, self.metadata
        head = target.head(staged)
        start = read_snapshot if read_snapshot is not None else head.snapshot_id if head else None
        while start is not None and not base.snapshot_by_id(start) and (own := staged.snapshot_by_id(start)):
            start = own.parent_snapshot_id
        begun_on = target.head(base)
        if read_snapshot is None and start == (begun_on.snapshot_id if begun_on else None):
            return super()._read_id(target, None)
        return start

    def _sequence_number_read(self, target: Target, read_id: int | None) -> int | None:
        # A snapshot of this transaction has no lasting number, and an earlier one would revive the deletes between.
        head = target.head(self.metadata)
        if head and not self._draft.attempt.base.snapshot_by_id(head.snapshot_id):
            return None
        return super()._sequence_number_read(target, read_id)

    def _name(self) -> str:
        return str(self.table.name)

    def _preview(self, *, fresh: bool) -> Attempt:
        return self._draft.attempt
