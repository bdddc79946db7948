"""The tables in a commit, and the requests that are sent about them."""

from dataclasses import dataclass, field
from functools import cached_property

from icemeta.catalog.protocol import LoadedTable, TableChange
from icemeta.commit.handle import TableHandle
from icemeta.commit.operation import Attempt, Change, Operation, Workspace
from icemeta.commit.outcomes import Evidence, Verdict, strongest
from icemeta.errors import (
    CommitConflict,
    CommitUnknown,
    IcemetaError,
    NoSuchTable,
)
from icemeta.spec import (
    AssertCreate,
    AssertCurrentSchemaId,
    AssertDefaultSpecId,
    creation_updates,
    requirements_for,
)


@dataclass
class Participant:
    """One table's part in a commit. `creates` says that the handle holds a staged table."""

    handle: TableHandle
    operation: Operation
    workspace: Workspace
    creates: bool = False
    view: LoadedTable = field(init=False)

    def __post_init__(self) -> None:
        self.view = self.handle.current

    def attempt(self) -> Attempt:
        self.view.require_writable()
        return Attempt.on(self.view, self.handle.runtime, self.workspace)

    def reload(self) -> None:
        if not self.creates:
            known = self.handle.current.metadata_location
            self.view = self.handle.refresh()
            self.handle.quiet = self.view.metadata_location == known
            return
        try:
            self.view = self.handle.store.load(self.handle.name)
        except NoSuchTable:
            self.view = self.handle.current


@dataclass(frozen=True)
class Part:
    """What one request asks of one table."""

    participant: Participant
    base: LoadedTable
    change: Change

    @cached_property
    def evidence(self) -> Evidence:
        return Evidence.of(self.base.metadata, self.change.updates, creates=self.participant.creates)

    def request(self, *, blind: bool) -> TableChange:
        name, base, updates = self.participant.handle.name, self.base.metadata, self.change.updates
        if self.participant.creates:
            return TableChange(name, [AssertCreate()], [*creation_updates(base), *updates])
        requires = [*requirements_for(base, updates), *self.change.requires]
        if blind:
            requires += [AssertCurrentSchemaId(base.current_schema_id), AssertDefaultSpecId(base.default_spec_id)]
        return TableChange(name, list(dict.fromkeys(requires)), updates)

    def is_outdated(self) -> bool:
        """Whether the reloaded table explains a refusal as a lost race, in whatever words the catalog gave it."""
        base, now = self.base.metadata, self.participant.view.metadata
        return bool(self.change.snapshots) and (
            now.last_sequence_number != base.last_sequence_number
            or now.format_version != base.format_version
            or any(now.snapshot_by_id(snapshot.snapshot_id) for snapshot in self.change.snapshots)
        )


@dataclass
class Request:
    parts: list[Part]
    error: Exception | None = None
    verdict: Verdict | None = None
    """What the last reload showed. None until there has been one."""
    swept: bool = False
    """Someone else deleted its manifest list, as an expiry does once the snapshot has been stored."""

    @property
    def in_doubt(self) -> bool:
        # A store promises that nothing changed only with one of our own errors.
        return self.swept or isinstance(self.error, CommitUnknown) or not isinstance(self.error, IcemetaError | None)

    @property
    def adds_snapshots(self) -> bool:
        return any(part.change.snapshots for part in self.parts)

    def judge(self) -> None:
        # Anyone can set the same state, so a snapshot or a new table speaks for the whole request where there is one.
        if telling := [part for part in self.parts if part.change.snapshots or part.participant.creates]:
            verdict = strongest(part.evidence.judge(part.participant.view) for part in telling)
            if verdict is Verdict.UNDECIDED and not self.in_doubt:
                self.swept = any(part.evidence.is_swept(part.participant.view) for part in telling)
            self.verdict = verdict
            return
        verdicts = {part.evidence.judge(part.participant.view) for part in self.parts if part.evidence.state}
        if verdicts == {Verdict.LANDED}:
            self.verdict = Verdict.LANDED
        else:
            self.verdict = Verdict.LOST if Verdict.LOST in verdicts else Verdict.UNDECIDED

    @property
    def may_have_landed(self) -> bool:
        # A conflict is also the answer to a request's second copy, so it needs a reload to confirm it.
        unconfirmed = self.verdict is None and isinstance(self.error, CommitConflict)
        return unconfirmed or (self.in_doubt and self.verdict is not Verdict.LOST)

    @property
    def is_stored(self) -> bool:
        return any(part.evidence.is_stored(part.participant.view.metadata) for part in self.parts)
