"""The parts of a table that an operation removes, or that it must have to itself."""

from collections.abc import Collection, Hashable, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING

from icemeta.commit.additions import identity
from icemeta.commit.operation import Attempt
from icemeta.commit.summary import Partition
from icemeta.manifests import DataFile, EntryStatus, FileContent, ManifestContent, ManifestFile
from icemeta.manifests.entries import LIVE

if TYPE_CHECKING:
    from icemeta.expressions import Bound
    from icemeta.scan.search import Found


def of_content(manifests: Iterable[ManifestFile], content: ManifestContent) -> list[ManifestFile]:
    return [manifest for manifest in manifests if manifest.content == content]


def narrowed(found: "Found", keep: Iterable[bool]) -> Iterator["Found"]:
    """The hit with only some of its entries, or nothing if none is left."""
    rows = [row for row, kept in enumerate(keep) if kept]
    if rows:
        yield replace(
            found,
            positions=[found.positions[row] for row in rows],
            entries=[found.entries[row] for row in rows],
            whole=[found.whole[row] for row in rows],
        )


class Scope:
    """The files that meet all the given criteria: with none, every file."""

    def __init__(
        self,
        *,
        where: "Bound | None" = None,
        paths: Collection[str] | None = None,
        partitions: Collection[Partition] | None = None,
        stats: bool = False,
    ) -> None:
        self._where, self._paths, self._partitions, self._stats = where, paths, partitions, stats
        self._searched: dict[ManifestFile, list[Found]] = {}

    def __str__(self) -> str:
        return str(self._where) if self._where is not None else "the files concerned"

    def search(
        self, attempt: Attempt, manifests: Sequence[ManifestFile], statuses: Collection[EntryStatus]
    ) -> Iterator["Found"]:
        from icemeta.scan.search import find_entries

        return find_entries(
            attempt.metadata,
            attempt.storage,
            manifests,
            where=self._where,
            paths=self._paths,
            partitions=self._partitions,
            statuses=statuses,
            stats=self._stats,
            executor=attempt.executor,
            progress=attempt.progress,
        )

    def live(self, attempt: Attempt, manifests: Sequence[ManifestFile]) -> list["Found"]:
        """The live files in scope. A retry searches only the manifests that arrived meanwhile."""
        if new := [manifest for manifest in manifests if manifest not in self._searched]:
            hits: dict[ManifestFile, list[Found]] = {manifest: [] for manifest in new}
            for found in self.search(attempt, new, LIVE):
                hits[found.manifest].append(found)
            self._searched |= hits
        return [found for manifest in manifests for found in self._searched[manifest]]


class Named(Scope):
    """Data files by path, and delete files by path and place."""

    def __init__(
        self, data_paths: Iterable[str] = (), deletes: Iterable[DataFile] = (), *, stats: bool = False
    ) -> None:
        self.data_paths = dict.fromkeys(data_paths)
        self.deletes = {identity(file): file for file in deletes}
        # For a file that was named by its scan task: the deletes that the caller knew of.
        self.planned_deletes: dict[str, set[Hashable]] = {}
        super().__init__(paths={*self.data_paths, *(file.file_path for file in self.deletes.values())}, stats=stats)

    def search(
        self, attempt: Attempt, manifests: Sequence[ManifestFile], statuses: Collection[EntryStatus]
    ) -> Iterator["Found"]:
        wanted = [
            manifest
            for manifest in manifests
            if (self.data_paths if manifest.content == ManifestContent.DATA else self.deletes)
        ]
        for found in super().search(attempt, wanted, statuses) if wanted else ():
            yield from narrowed(found, (self._names(entry.data_file) for entry in found.entries))

    def missing(self, hits: Iterable["Found"]) -> list[str]:
        files = [entry.data_file for found in hits for entry in found.entries]
        present = set(map(identity, files))
        return [
            *(path for path in self.data_paths if (path, None) not in present),
            *(file.file_path for key, file in self.deletes.items() if key not in present),
        ]

    def _names(self, file: DataFile) -> bool:
        if file.content == FileContent.DATA:
            return file.file_path in self.data_paths
        return identity(file) in self.deletes
