"""Catalogs with exactly one fault each. `FAULTY` maps each to the ids, as patterns, of findings that expose it."""

import threading
import time
from contextlib import suppress
from dataclasses import replace
from itertools import count

from icemeta import spec
from icemeta.catalog.memory import MemoryCatalog
from icemeta.catalog.protocol import TableName
from icemeta.errors import (
    CommitConflict,
    InvalidArgument,
    InvalidUpdate,
    NamespaceNotEmpty,
    NoSuchTable,
    TableExists,
)

FAULTY = {}
# As long as a round trip to a database on the same machine.
LATENCY_S = 0.0005


def exposed_by(*patterns):
    def register(catalog):
        FAULTY[catalog] = patterns
        return catalog

    return register


class Rewriting(MemoryCatalog):
    """Lets a subclass tamper with a commit on its way in."""

    def requirement(self, requirement):
        return requirement

    def update(self, update):
        return update

    def _propose(self, change):
        requires = list(filter(None, map(self.requirement, change.requires)))
        updates = list(filter(None, map(self.update, change.updates)))
        return super()._propose(replace(change, requires=requires, updates=updates))


class Tampering(MemoryCatalog):
    """Lets a subclass change what a commit stores."""

    def _propose(self, change):
        proposal = super()._propose(change)
        if proposal.base is None or proposal.changes_nothing:
            return proposal
        return replace(proposal, metadata=self.stored(proposal.base.metadata, proposal.metadata))


@exposed_by("accepted:commit-*:assert-ref-snapshot-id-null")
class ReadsNullRefAsAnything(Rewriting):
    def requirement(self, requirement):
        return None if getattr(requirement, "snapshot_id", 0) is None else requirement


@exposed_by("accepted:commit-*:assert-ref-snapshot-id*", "two-winners:commit-table")
class ChecksOnlyMain(Rewriting):
    def requirement(self, requirement):
        return requirement if getattr(requirement, "ref", "main") == "main" else None


@exposed_by("accepted:commit-*:assert-table-uuid")
class IgnoresTheUuid(Rewriting):
    def requirement(self, requirement):
        return None if isinstance(requirement, spec.AssertTableUUID) else requirement


@exposed_by("accepted:commit-*:assert-default-sort-order-id")
class IgnoresTheSortOrderRequirement(Rewriting):
    def requirement(self, requirement):
        return None if isinstance(requirement, spec.AssertDefaultSortOrderId) else requirement


@exposed_by("accepted:commit-*:assert-*")
class ChecksOnlyTheFirstRequirement(MemoryCatalog):
    def _propose(self, change):
        return super()._propose(replace(change, requires=change.requires[:1]))


@exposed_by("wrong-result:partition-statistics")
class DropsPartitionStatistics(Rewriting):
    def update(self, update):
        return None if isinstance(update, spec.SetPartitionStatistics) else update


@exposed_by("wrong-result:refs")
class ForgetsRetention(Rewriting):
    def update(self, update):
        if isinstance(update, spec.SetSnapshotRef):
            return replace(update, ref=replace(update.ref, max_ref_age_ms=None))
        return update


@exposed_by("wrong-result:properties")
class CutsLongValues(Rewriting):
    def update(self, update):
        if isinstance(update, spec.SetProperties):
            return spec.SetProperties({key: value[:255] for key, value in update.updates.items()})
        return update


@exposed_by("wrong-result:snapshots", "wrong-result:refs", "refused:400/add-snapshot")
class ReadsIdsAsDoubles(Rewriting):
    def update(self, update):
        if isinstance(update, spec.AddSnapshot):
            return spec.AddSnapshot(replace(update.snapshot, snapshot_id=int(float(update.snapshot.snapshot_id))))
        if isinstance(update, spec.SetSnapshotRef):
            return replace(update, ref=replace(update.ref, snapshot_id=int(float(update.ref.snapshot_id))))
        return update


@exposed_by("accepted:commit-*:stale-sequence-number")
class TakesStaleSequenceNumbers(MemoryCatalog):
    def _propose(self, change):
        try:
            return super()._propose(change)
        except CommitConflict as error:
            if "sequence number" not in str(error):
                raise
        roots = [
            spec.AddSnapshot(replace(update.snapshot, parent_snapshot_id=None))
            if isinstance(update, spec.AddSnapshot)
            else update
            for update in change.updates
        ]
        return super()._propose(replace(change, updates=roots))


@exposed_by("wrong-result:next-row-id")
class NeverAdvancesRowIds(Tampering):
    def stored(self, before, after):
        return replace(after, next_row_id=0) if after.format_version == 3 else after


@exposed_by("wrong-result:last-column-id")
class LowersTheLastColumnId(Tampering):
    def stored(self, before, after):
        return replace(after, last_column_id=after.schema().highest_field_id)


@exposed_by("wrong-result:snapshot-log")
class KeepsOnlyTheLastLogEntry(Tampering):
    def stored(self, before, after):
        return replace(after, snapshot_log=after.snapshot_log[-1:])


@exposed_by("wrong-result:last-partition-id")
class ResetsThePartitionIdOnUpgrade(Tampering):
    def stored(self, before, after):
        return replace(after, last_partition_id=999) if after.format_version > before.format_version else after


@exposed_by("refused-but-applied:commit-table")
class AppliesUpdatesOneByOne(MemoryCatalog):
    def commit(self, name, requires, updates):
        try:
            return super().commit(name, requires, updates)
        except InvalidUpdate:
            super().commit(name, requires, updates[:1])
            raise


@exposed_by("refused-but-applied:commit-transaction", "refused-but-visible:*", "torn-transaction:*")
class CommitsTablesOneByOne(MemoryCatalog):
    def commit_many(self, changes):
        for change in changes:
            self.commit(change.name, change.requires, change.updates)


@exposed_by("accepted:rename-table:table-exists")
class RenamesOverATable(MemoryCatalog):
    def rename(self, name, to):
        try:
            super().rename(name, to)
        except TableExists:
            self.drop(to)
            super().rename(name, to)


@exposed_by("accepted:drop-namespace:not-empty")
class DropsFullNamespaces(MemoryCatalog):
    def drop_namespace(self, namespace):
        with suppress(NamespaceNotEmpty):
            return super().drop_namespace(namespace)
        for name in self.list_tables(namespace):
            self.drop(name)
        return super().drop_namespace(namespace)


@exposed_by("wrong-result:update-namespace:properties")
class ReplacesNamespaceProperties(MemoryCatalog):
    def update_namespace_properties(self, namespace, updates, removals):
        changes = super().update_namespace_properties(namespace, updates, removals)
        super().update_namespace_properties(namespace, {}, self.namespace_properties(namespace).keys() - updates.keys())
        return changes


@exposed_by("wrong-result:*:existence", "refused-but-applied:stage-table")
class CreatesStagedTablesAtOnce(MemoryCatalog):
    def create(self, name, definition, *, stage=False):
        return super().create(name, definition)


@exposed_by("wrong-read:*", "refused-but-applied:*", "wrong-result:*", "accepted:*:no-such-table")
class ReadsPlusAsSpace(MemoryCatalog):
    def load(self, name):
        return super().load(TableName(name.namespace, name.name.replace("+", " ")))


@exposed_by("wrong-read:list-tables:names")
class ListsTablesOfChildNamespaces(MemoryCatalog):
    def list_tables(self, namespace):
        children = self.list_namespaces(namespace)
        return super().list_tables(namespace) + [name for child in children for name in self.list_tables(child)]


@exposed_by("wrong-status:commit-table:assert-*:400", "race-status:commit-table:400", "wrong-status:*:stale-*")
class AnswersConflictsWith400(MemoryCatalog):
    def commit(self, name, requires, updates):
        try:
            return super().commit(name, requires, updates)
        except CommitConflict as error:
            raise InvalidArgument(str(error)) from None


@exposed_by("wrong-status:drop-table:no-such-table:500", "race-status:drop-table:500")
class CrashesOnDroppingNothing(MemoryCatalog):
    def drop(self, name):
        try:
            super().drop(name)
        except NoSuchTable:
            raise KeyError(name) from None


@exposed_by("wrong-result:*", "lost-commit:*", "two-winners:*", "not-linearizable:*")
class LosesOneCommitIn500(MemoryCatalog):
    def __init__(self):
        super().__init__()
        self._commits = count(1)

    def _publish(self, proposals):
        if proposals[0].base is None or next(self._commits) % 500:
            return super()._publish(proposals)
        return [replace(proposal.base, metadata=proposal.metadata) for proposal in proposals]


class OnlyInRaces(MemoryCatalog):
    """A lone client can never tell these from a sound catalog."""


@exposed_by("two-winners:commit-table", "lost-commit:commit-table")
class SwapsWithoutComparing(OnlyInRaces):
    def _publish(self, proposals):
        time.sleep(LATENCY_S)
        while True:
            latest = [replace(one, base=self.load(one.name)) if one.base else one for one in proposals]
            if published := super()._publish(latest):
                return published
            if not all(one.base for one in proposals):
                return None


@exposed_by("two-winners:commit-table", "not-linearizable:commit-*", "race-status:commit-*")
class RetriesWithoutRechecking(OnlyInRaces):
    def commit(self, name, requires, updates):
        with suppress(NoSuchTable):
            for requirement in requires:
                requirement.check(self.load(name).metadata)
            requires = [one for one in requires if isinstance(one, spec.AssertTableUUID)]
        time.sleep(LATENCY_S)
        return super().commit(name, requires, updates)


@exposed_by("two-winners:create-table", "not-linearizable:*")
class ChecksAndThenInserts(OnlyInRaces):
    def _publish(self, proposals):
        if proposals[0].base or proposals[0].name in self._state.pointers:
            return super()._publish(proposals)
        time.sleep(LATENCY_S)
        while not (published := super()._publish(proposals)):
            with suppress(NoSuchTable):
                self.drop(proposals[0].name)
        return published


@exposed_by("refused-but-visible:commit-table")
class ReportsAWonRetryAsAConflict(OnlyInRaces):
    def commit(self, name, requires, updates):
        before = self._pointer(name)
        time.sleep(LATENCY_S)
        contended = self._pointer(name) != before
        table = super().commit(name, requires, updates)
        if contended:
            raise CommitConflict("another commit came first")
        return table


@exposed_by("stale-read:load-table", "lost-commit:*", "not-linearizable:load-table")
class CachesOnEachConnection(OnlyInRaces):
    """A connection notices its own changes, and others' only a few milliseconds later."""

    def __init__(self):
        super().__init__()
        self._mine = threading.local()

    def _rows(self, access):
        self._mine.__dict__.clear()
        return super()._rows(access)

    def load(self, name):
        until, table = self._mine.__dict__.get(name, (0, None))
        if time.monotonic() > until:
            table = super().load(name)
            self._mine.__dict__[name] = time.monotonic() + 0.02, table
        return table


@exposed_by("torn-transaction:*", "not-linearizable:*")
class PublishesTransactionsInTwoSteps(OnlyInRaces):
    """Writers take turns and every table is checked first, so only a reader can see the gap."""

    def __init__(self):
        super().__init__()
        self._turn = threading.RLock()

    def _commit(self, changes):
        with self._turn:
            proposals = [self._propose(change) for change in changes]
            if len(changes) == 1:
                return super()._commit(changes)
            for proposal in proposals:
                self._publish([proposal])
                time.sleep(LATENCY_S)
            return []

    def drop(self, name):
        with self._turn:
            super().drop(name)

    def rename(self, name, to):
        with self._turn:
            super().rename(name, to)


@exposed_by("two-winners:rename-table", "not-linearizable:*", "lost-commit:*", "stale-read:*")
class RenamesByCopyAndDelete(OnlyInRaces):
    def rename(self, name, to):
        self.register(to, self.load(name).metadata_location)
        time.sleep(LATENCY_S)
        with suppress(NoSuchTable):
            self.drop(name)


@exposed_by("race-status:commit-*:500")
class CrashesOnALostSwap(OnlyInRaces):
    def _publish(self, proposals):
        time.sleep(LATENCY_S)
        published = super()._publish(proposals)
        if published is None and proposals[0].base:
            raise RuntimeError("0 rows updated")
        return published
