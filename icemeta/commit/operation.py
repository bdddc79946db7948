"""The interface between the retry loop and the changes that it commits."""

import logging
from collections import Counter
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass, field
from itertools import count

from icemeta.catalog.protocol import LoadedTable
from icemeta.errors import IcemetaError
from icemeta.manifests import ManifestFile, ManifestList
from icemeta.runtime import Progress, Runtime
from icemeta.scan.listing import snapshot_manifests
from icemeta.spec import AddSnapshot, Requirement, Snapshot, TableMetadata, Update
from icemeta.storage import Storage, join

log = logging.getLogger("icemeta.commit")


class Workspace:
    """The files that one commit wrote: it names them, and deletes those that the outcome leaves unused."""

    def __init__(self, runtime: Runtime) -> None:
        self.uuid = runtime.uuid()
        self.bytes_written = 0
        self.files: set[str] = set()
        self.last_list: ManifestList | None = None
        self._manifest_numbers = count()

    def new_manifest_path(self, metadata: TableMetadata) -> str:
        """Recorded before anything is written there, so that a worker's half-done file is cleaned up too."""
        path = join(metadata.metadata_folder(), f"{self.uuid}-m{next(self._manifest_numbers)}.avro")
        self.files.add(path)
        return path

    def write(self, storage: Storage, path: str, data: bytes) -> None:
        self.files.add(path)
        storage.write(path, data)
        self.bytes_written += len(data)

    def clean_up(self, storage: Storage, keep: Collection[str] = ()) -> None:
        for path in sorted(self.files.difference(keep)):
            try:
                storage.delete(path)
            except IcemetaError as error:
                log.warning("An unused file was left behind: %s", error)
        self.files.clear()


@dataclass(frozen=True, slots=True, kw_only=True)
class Attempt:
    """What an operation builds on."""

    metadata: TableMetadata
    """The table with the earlier operations of the same transaction applied."""
    base: TableMetadata
    """The table as the catalog holds it."""
    base_location: str | None
    storage: Storage
    runtime: Runtime
    workspace: Workspace
    executor: Executor | None = None
    progress: Progress | None = None
    proposed_snapshot_id: int | None = None

    @classmethod
    def on(cls, table: LoadedTable, runtime: Runtime, workspace: Workspace) -> "Attempt":
        return cls(
            metadata=table.metadata,
            base=table.metadata,
            base_location=table.metadata_location,
            storage=table.storage,
            runtime=runtime,
            workspace=workspace,
        )

    def manifests(self, snapshot: Snapshot | None) -> Sequence[ManifestFile]:
        """The snapshot's manifests. The list that was last written or read costs no request."""
        last = self.workspace.last_list
        if snapshot is not None and last is not None and last.location == snapshot.manifest_list:
            return last
        manifests = snapshot_manifests(self.storage, snapshot)
        if isinstance(manifests, ManifestList):
            self.workspace.last_list = manifests
        return manifests


@dataclass(frozen=True, slots=True)
class Change:
    """The updates of one attempt. With none, nothing is committed."""

    updates: tuple[Update, ...] = ()
    requires: tuple[Requirement, ...] = ()
    """Beyond those that the updates imply."""
    files: frozenset[str] = frozenset()
    """The workspace's files that the table needs once this change is stored. The others are deleted."""
    paths: Counter[str] = field(default_factory=Counter)

    def __add__(self, later: "Change") -> "Change":
        return Change(
            self.updates + later.updates,
            self.requires + later.requires,
            self.files | later.files,
            self.paths + later.paths,
        )

    @property
    def snapshots(self) -> list[Snapshot]:
        return [update.snapshot for update in self.updates if isinstance(update, AddSnapshot)]


class Operation:
    """One change to a table, which the loop rebuilds on the newest version until it is stored.

    An instance serves one commit, and may keep work from one attempt to the next.
    """

    def is_blind(self, metadata: TableMetadata) -> bool:
        """Whether the first attempt may skip the reload, as the catalog would refuse it on a stale table."""
        return False

    def warm_up(self, attempt: Attempt) -> None:
        """Do slow work ahead of the first attempt, while other threads can still commit to the same table."""

    def prepare(self, attempt: Attempt) -> Change:
        """Build the change on `attempt.metadata`. Any exception ends the commit."""
        raise NotImplementedError


class UpdateMetadata(Operation):
    """Commits the updates that `decide` returns for the table as each attempt finds it."""

    def __init__(self, decide: Callable[[TableMetadata], Iterable[Update]]) -> None:
        self._decide = decide

    def prepare(self, attempt: Attempt) -> Change:
        return Change(tuple(self._decide(attempt.metadata)))
