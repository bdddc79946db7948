"""Which delete files apply to which data files (spec: Scan Planning)."""

from bisect import bisect_left
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import TYPE_CHECKING, Any

from icemeta.errors import FormatError
from icemeta.manifests import DataFile, FileContent, ManifestEntry
from icemeta.manifests.building import collector_paused
from icemeta.spec import TableMetadata

if TYPE_CHECKING:
    import pyarrow as pa

    from icemeta.scan.equality import EqualityDeletes

_FILE_PATH_ID = 2147483546  # spec: Reserved Field IDs

_OfOneFile = tuple[DataFile, int, Hashable]
"""A delete file that is about one data file, with its sequence number and its partition's key."""


def partition_key(spec_id: int, partition: Sequence[Any]) -> Hashable:
    """Equal for the same partition as the spec counts it: all NaNs are one value, and -0.0 is not 0.0."""
    return spec_id, *[value.hex() if isinstance(value, float) else value for value in partition]


def referenced_path(delete: DataFile) -> str | None:
    """The one data file that a position delete file or a deletion vector is about, if it is about only one."""
    if delete.content != FileContent.POSITION_DELETES:
        return None
    if delete.referenced_data_file is not None:
        return delete.referenced_data_file
    lower = (delete.lower_bounds or {}).get(_FILE_PATH_ID)
    if lower is None or lower != (delete.upper_bounds or {}).get(_FILE_PATH_ID):
        return None
    try:
        return lower.decode()
    except UnicodeDecodeError:
        return None


def sequence_of(entry: ManifestEntry) -> int:
    if entry.sequence_number is None:
        raise FormatError(f"{entry.data_file.file_path} has no data sequence number, so deletes cannot be matched")
    return entry.sequence_number


class BySequence:
    """Delete files in order of age. Data files that need the same ones share one tuple."""

    __slots__ = ("_suffixes", "files", "sequences")

    def __init__(self, entries: Iterable[ManifestEntry]) -> None:
        ordered = sorted(entries, key=sequence_of)
        self.files = tuple([entry.data_file for entry in ordered])
        self.sequences = [sequence_of(entry) for entry in ordered]
        self._suffixes: dict[int, tuple[DataFile, ...]] = {}

    def since(self, sequence_number: int) -> tuple[DataFile, ...]:
        start = bisect_left(self.sequences, sequence_number)
        if start == 0:
            return self.files
        if start not in self._suffixes:
            self._suffixes[start] = self.files[start:]
        return self._suffixes[start]


class DeleteIndex:
    """Delete files by the data that they apply to. Entries are read with their statistics, and have inherited.

    With `one_snapshot`, what no valid snapshot holds is an error: two deletion vectors for a file, a vector older than
    its file, or a file's deletes in another partition. Without it, the entries may come from a stretch of history.
    """

    def __init__(self, metadata: TableMetadata, entries: Iterable[ManifestEntry], *, one_snapshot: bool = True) -> None:
        self._metadata, self._one_snapshot = metadata, one_snapshot
        self._vectors: dict[str, list[_OfOneFile]] = defaultdict(list)
        self._by_path: dict[str, list[_OfOneFile]] = defaultdict(list)
        positions: dict[Hashable, list[ManifestEntry]] = defaultdict(list)
        equalities: dict[Hashable, list[ManifestEntry]] = defaultdict(list)
        unpartitioned = {spec.spec_id for spec in metadata.partition_specs if spec.is_unpartitioned}
        entries = list(entries)
        with collector_paused():
            for entry, partition in zip(entries, self._partitions(entries), strict=True):
                file = entry.data_file
                if (path := referenced_path(file)) is not None:
                    by_path = self._vectors if file.is_deletion_vector else self._by_path
                    by_path[path].append((file, sequence_of(entry), partition))
                elif file.content == FileContent.EQUALITY_DELETES:
                    equalities[None if file.spec_id_in(metadata) in unpartitioned else partition].append(entry)
                elif file.is_deletion_vector:
                    raise FormatError(f"The deletion vector in {file.file_path} has no referenced_data_file")
                else:
                    positions[partition].append(entry)
        for path, vectors in self._vectors.items():
            if one_snapshot and len(vectors) > 1:
                names = " and ".join(vector.file_path for vector, _, _ in vectors[:2])
                raise FormatError(f"{path} has more than one deletion vector, in {names}")
        self._positions = {partition: BySequence(group) for partition, group in positions.items()}
        self._equalities: EqualityDeletes | None = None
        if equalities:
            from icemeta.scan import equality  # needs Arrow, which a commit without such deletes does not load

            self._equalities = equality.EqualityDeletes(metadata, equalities)

    def __bool__(self) -> bool:
        return bool(self._vectors or self._by_path or self._positions or self._equalities)

    @property
    def columns(self) -> tuple[str, ...]:
        """The columns of data files' statistics that can rule out an equality delete."""
        return () if self._equalities is None else self._equalities.columns

    def match(self, entries: Sequence[ManifestEntry], columns: "pa.Table | None" = None) -> list[tuple[DataFile, ...]]:
        """The deletes of each data file. Statistics come from `columns` if given, or else from the entries."""
        if not self:
            return [()] * len(entries)
        with collector_paused():
            partitions = self._partitions(entries)
            found = list(map(self._position_deletes, entries, partitions))
        if self._equalities is None:
            return found
        by_equality = self._equalities.match(entries, partitions, columns)
        return [first + second for first, second in zip(by_equality, found, strict=True)]

    def _position_deletes(self, entry: ManifestEntry, partition: Hashable) -> tuple[DataFile, ...]:
        path = entry.data_file.file_path
        if path in self._vectors and (vectors := self._own(entry, partition, self._vectors[path])):
            return vectors  # a vector holds all earlier position deletes of its file
        shared = self._positions[partition].since(sequence_of(entry)) if partition in self._positions else ()
        return shared + self._own(entry, partition, self._by_path[path]) if path in self._by_path else shared

    def _own(self, entry: ManifestEntry, partition: Hashable, deletes: list[_OfOneFile]) -> tuple[DataFile, ...]:
        path, own_number, found = entry.data_file.file_path, sequence_of(entry), []
        for file, sequence_number, listed_in in deletes:
            if sequence_number < own_number:
                if self._one_snapshot and file.is_deletion_vector:
                    raise FormatError(f"The deletion vector in {file.file_path} is older than its data file {path}")
            elif self._one_snapshot and listed_in != partition:
                raise FormatError(f"{file.file_path} holds deletes for {path}, but is listed in another partition")
            else:
                found.append(file)
        return tuple(found)

    def _partitions(self, entries: Sequence[ManifestEntry]) -> list[Hashable]:
        """Files that were read together share one tuple for each partition, so few keys need be made."""
        files = [entry.data_file for entry in entries]
        shared = [(file.spec_id, id(file.partition)) for file in files]
        examples = dict(zip(shared, files, strict=True))
        keys = {which: partition_key(one.spec_id_in(self._metadata), one.partition) for which, one in examples.items()}
        return list(map(keys.__getitem__, shared))
