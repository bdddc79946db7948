"""The manifests of what a commit adds. They are written once for each format version that the commit meets."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from icemeta.commit.merging import target_size
from icemeta.commit.operation import Attempt
from icemeta.commit.summary import Tally
from icemeta.errors import InvalidArgument
from icemeta.manifests import (
    DataFile,
    EncodedManifest,
    EntryStatus,
    FileContent,
    ManifestContent,
    ManifestEntry,
    ManifestFile,
    ManifestLayout,
    read_manifest,
    summarize,
    write_added_files,
)
from icemeta.manifests.building import replace_all
from icemeta.runtime import run_tasks
from icemeta.scan.listing import load_sources
from icemeta.spec import TableMetadata

_WRITES_AT_ONCE = 2


def identity(file: DataFile) -> Hashable:
    """One Puffin file holds many deletion vectors, so a path alone does not name one."""
    return file.file_path, file.content_offset if file.is_deletion_vector else None


@dataclass(slots=True)
class Written:
    manifests: list[ManifestFile] = field(default_factory=list)
    tally: Tally = field(default_factory=Tally)
    own_files: list[str] = field(default_factory=list)
    """Data and delete files that this commit wrote itself."""

    def store(self, attempt: Attempt, encoded: Iterable[EncodedManifest], snapshot_id: int | None) -> None:
        """Several are written on threads, while the next ones are made."""

        def write(task: tuple[str, EncodedManifest]) -> ManifestFile:
            path, manifest = task
            attempt.storage.write(path, manifest.data)
            return manifest.listed(path, snapshot_id)

        tasks = ((attempt.workspace.new_manifest_path(attempt.metadata), manifest) for manifest in encoded)
        written = list(run_tasks(write, tasks, threads=_WRITES_AT_ONCE))
        attempt.workspace.bytes_written += sum(manifest.manifest_length for manifest in written)
        self.manifests += written


class Additions:
    def __init__(self) -> None:
        self._written: dict[int, Written] = {}

    def written(self, attempt: Attempt, snapshot_id: int) -> Written:
        version = attempt.metadata.format_version
        if version not in self._written:
            self._written[version] = self._write(attempt, snapshot_id)
        return self._written[version]

    def spec_ids(self) -> set[int]:
        raise NotImplementedError

    def _write(self, attempt: Attempt, snapshot_id: int) -> Written:
        raise NotImplementedError


class NewFiles(Additions):
    """Data or delete files. One without a spec id has the default spec of the table that the caller saw."""

    def __init__(self, seen: TableMetadata, files: Iterable[DataFile], sequence_number: int | None = None) -> None:
        super().__init__()
        self._files = distinct_files(seen, files)
        self._sequence_number = sequence_number

    def files(self, attempt: Attempt) -> list[DataFile]:
        return self._files

    def spec_ids(self) -> set[int]:
        return {file.spec_id for file in self._files if file.spec_id is not None}

    def _write(self, attempt: Attempt, snapshot_id: int) -> Written:
        written, files = Written(), self.files(attempt)
        written.store(attempt, encode_files(attempt.metadata, files, snapshot_id, self._sequence_number), snapshot_id)
        written.tally.count_files(files)
        return written


class NewRows(NewFiles):
    """Arrow data, which becomes Parquet files when they are first needed."""

    def __init__(self, seen: TableMetadata, data: Any) -> None:
        super().__init__(seen, ())
        self._seen = seen
        self._data = data

    def files(self, attempt: Attempt) -> list[DataFile]:
        from icemeta.data.writer import write_data_files

        if self._data is not None:
            files = write_data_files(self._seen, attempt.storage, self._data, runtime=attempt.runtime)
            attempt.workspace.files.update(file.file_path for file in files)
            self._files, self._data = distinct_files(self._seen, files), None
        return self._files

    def _write(self, attempt: Attempt, snapshot_id: int) -> Written:
        written = super()._write(attempt, snapshot_id)
        written.own_files = [file.file_path for file in self._files]
        return written


class NewManifests(Additions):
    """Manifests of new data files that were written beforehand. Each is read, as its row in the list is not trusted."""

    def __init__(self, manifests: Iterable[ManifestFile]) -> None:
        super().__init__()
        self._manifests = list({manifest.manifest_path: manifest for manifest in manifests}.values())
        for manifest in self._manifests:
            if manifest.content != ManifestContent.DATA:
                raise InvalidArgument(f"{manifest.manifest_path} holds delete files, which an append cannot add")
            if manifest.sequence_number is not None:
                raise InvalidArgument(f"{manifest.manifest_path} has a sequence number, so it is already committed")

    def spec_ids(self) -> set[int]:
        return {manifest.partition_spec_id for manifest in self._manifests}

    def _write(self, attempt: Attempt, snapshot_id: int) -> Written:
        written, metadata = Written(), attempt.metadata
        unassigned = [replace(manifest, added_snapshot_id=None, first_row_id=None) for manifest in self._manifests]
        for manifest, entries in read_uncommitted(attempt, unassigned):
            if any(entry.status != EntryStatus.ADDED for entry in entries):
                raise InvalidArgument(f"{manifest.manifest_path} can be appended only if all its entries are ADDED")
            written.tally.count_files(entry.data_file for entry in entries)
            if metadata.format_version > 1 and all(map(_inherits_all, entries)):
                written.manifests.append(replace(manifest, added_snapshot_id=snapshot_id))
                continue
            # Readers of v1 do not inherit a snapshot id, and an id that is written out would be the wrong one.
            layout = ManifestLayout.for_table(metadata, manifest.partition_spec_id)
            (source,) = load_sources(attempt.storage, [manifest])
            files = [entry.data_file for entry in read_manifest(source, layout)]
            written.store(attempt, encode_files(metadata, files, snapshot_id), snapshot_id)
        return written


def _inherits_all(entry: ManifestEntry) -> bool:
    own = (entry.snapshot_id, entry.sequence_number, entry.file_sequence_number, entry.data_file.first_row_id)
    return own == (None, None, None, None)


def read_uncommitted(
    attempt: Attempt, manifests: Sequence[ManifestFile]
) -> Iterator[tuple[ManifestFile, list[ManifestEntry]]]:
    """Each caller's manifest that has entries, with a row whose summaries are taken from those entries."""
    from icemeta.scan.search import find_entries

    metadata = attempt.metadata
    unsummarized = [replace(manifest, partitions=None) for manifest in manifests]
    for found in find_entries(
        metadata, attempt.storage, unsummarized, statuses=tuple(EntryStatus), executor=attempt.executor
    ):
        partition_type = metadata.partition_type(found.manifest.partition_spec_id)
        numbers = [entry.sequence_number for entry in found.entries if entry.sequence_number is not None]
        row = replace(
            found.manifest,
            partitions=summarize(partition_type, (entry.data_file.partition for entry in found.entries)),
            min_sequence_number=min(numbers, default=None),
        )
        yield row, found.entries


def distinct_files(seen: TableMetadata, files: Iterable[DataFile]) -> list[DataFile]:
    distinct: dict[Hashable, DataFile] = {}
    for file in files:
        if not isinstance(file, DataFile):
            hint = ": add_files() takes paths" if isinstance(file, str) else ""
            raise InvalidArgument(f"Expected a DataFile, but got a {type(file).__name__}{hint}")
        first = distinct.setdefault(identity(file), file)
        if (first.record_count, first.content) != (file.record_count, file.content):
            raise InvalidArgument(f"{file.file_path} is given twice, with different facts")
    kept = list(distinct.values())
    if all(file.spec_id is not None for file in kept):
        return kept
    spec_ids = [seen.default_spec_id if file.spec_id is None else file.spec_id for file in kept]
    return replace_all(DataFile, kept, spec_id=spec_ids)


def encode_files(
    metadata: TableMetadata, files: Iterable[DataFile], snapshot_id: int | None, sequence_number: int | None = None
) -> Iterator[EncodedManifest]:
    """Manifests that add the files, each of one spec and one kind of content."""
    groups: dict[tuple[int | None, ManifestContent], list[DataFile]] = {}
    for file in files:
        content = ManifestContent.DATA if file.content == FileContent.DATA else ManifestContent.DELETES
        groups.setdefault((file.spec_id, content), []).append(file)
    pinned = sequence_number if metadata.format_version > 1 else None
    for (spec_id, content), group in groups.items():
        layout = ManifestLayout.for_table(metadata, spec_id, content)
        yield from write_added_files(group, layout, target_size(metadata), snapshot_id, pinned)
