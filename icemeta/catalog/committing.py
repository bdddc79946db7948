"""The commit that every catalog of ours shares: load, check the requirements, apply the updates, publish.

As on a REST server, a writer that loses the race to publish starts again from the winner's version, so only a failed
requirement makes a conflict.
"""

import logging
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from icemeta.catalog.metadata_files import VersionCache, obsolete_versions
from icemeta.catalog.protocol import LoadedTable, TableChange, TableDefinition, TableName
from icemeta.errors import CommitConflict, IcemetaError, InvalidArgument, NoSuchTable, TableExists
from icemeta.runtime import Runtime
from icemeta.spec import (
    AssertCreate,
    PartitionSpec,
    Requirement,
    SortOrder,
    TableMetadata,
    Update,
    apply,
    new_table_metadata,
)
from icemeta.storage import Storage, absolute_location

log = logging.getLogger(__name__)

_PUBLISH_ATTEMPTS = 20
_PAUSE_STEP_S = 0.005


@dataclass(frozen=True, slots=True)
class Proposal:
    """What a table is to become, provided that it is still at `base`. Without a base it must not exist."""

    name: TableName
    base: LoadedTable | None
    metadata: TableMetadata

    @property
    def changes_nothing(self) -> bool:
        return self.base is not None and self.metadata is self.base.metadata


class Committer(ABC):
    def __init__(self, storage: Storage, runtime: Runtime) -> None:
        self.storage = storage
        self._runtime = runtime
        self._cache = VersionCache()

    @abstractmethod
    def load(self, name: TableName) -> LoadedTable: ...

    @abstractmethod
    def _publish(self, proposals: Sequence[Proposal]) -> list[LoadedTable] | None:
        """Make all the proposals current at once. None: a table had moved, and nothing changed."""

    @abstractmethod
    def _require_vacant(self, name: TableName) -> None:
        """Raise unless a table of that name could be created now."""

    @abstractmethod
    def _default_location(self, name: TableName, table_uuid: str) -> str: ...

    @abstractmethod
    def _delete_versions(self, locations: Sequence[str]) -> None:
        """Delete obsolete metadata files, oldest first."""

    def create(self, name: TableName, definition: TableDefinition, *, stage: bool = False) -> LoadedTable:
        self._require_vacant(name)
        table_uuid = str(self._runtime.uuid())
        metadata = new_table_metadata(
            definition.schema,
            definition.spec or PartitionSpec(),
            definition.sort_order or SortOrder(),
            absolute_location(definition.location or self._default_location(name, table_uuid)),
            definition.properties,
            table_uuid=table_uuid,
            now_ms=self._runtime.now_ms(),
        )
        proposal = Proposal(name, None, metadata)
        self._check(proposal)
        if stage:
            return LoadedTable(metadata, None, self.storage)
        published = self._publish([proposal])
        if published is None:
            raise table_exists(name)
        return published[0]

    def commit(self, name: TableName, requires: Sequence[Requirement], updates: Sequence[Update]) -> LoadedTable:
        return self._commit([TableChange(name, requires, updates)])[0]

    def commit_many(self, changes: Sequence[TableChange]) -> None:
        seen = set()
        for change in changes:
            if change.name in seen:
                raise InvalidArgument(f"One commit names {change.name} twice: put its changes together")
            seen.add(change.name)
        if changes:
            self._commit(changes)

    def _check(self, proposal: Proposal) -> None:  # noqa: B027
        """Raise if this kind of catalog cannot hold the proposed metadata."""

    def _commit(self, changes: Sequence[TableChange]) -> list[LoadedTable]:
        for attempt in range(_PUBLISH_ATTEMPTS):
            if attempt > 1:
                self._runtime.sleep(self._runtime.random.uniform(0, _PAUSE_STEP_S * attempt))
            proposals = [self._propose(change) for change in changes]
            first = proposals[0]
            if len(proposals) == 1 and first.base is not None and first.changes_nothing:
                return [first.base]
            if (published := self._publish(proposals)) is not None:
                # Only now: had one table of several failed, the others would still need their files.
                for proposal in proposals:
                    self._tidy(proposal)
                return published
        names = ", ".join(str(change.name) for change in changes)
        raise CommitConflict(f"{names}: other commits came first {_PUBLISH_ATTEMPTS} times in a row")

    def _propose(self, change: TableChange) -> Proposal:
        try:
            base = self.load(change.name)
        except NoSuchTable:
            if not any(isinstance(requirement, AssertCreate) for requirement in change.requires):
                raise
            metadata = apply(None, change.requires, change.updates, now_ms=self._runtime.now_ms())
            proposal = Proposal(change.name, None, metadata)
        else:
            base.require_writable()
            now_ms = self._runtime.now_ms()
            metadata = apply(
                base.metadata, change.requires, change.updates, now_ms=now_ms, base_location=base.metadata_location
            )
            proposal = Proposal(change.name, base, metadata)
        self._check(proposal)
        return proposal

    def _tidy(self, proposal: Proposal) -> None:
        """The commit has happened, so no failure here may reach the caller."""
        try:
            if proposal.base is not None and (files := obsolete_versions(proposal.base.metadata, proposal.metadata)):
                self._delete_versions(files)
        except IcemetaError as error:
            log.warning("%s: an old metadata file was left in place: %s", proposal.name, error)


def table_exists(name: TableName) -> TableExists:
    return TableExists(f"Table {name} exists already")
