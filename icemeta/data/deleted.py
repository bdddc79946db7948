"""Reading delete files: which positions and which keys are gone (spec: Delete Formats)."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa

from icemeta.data.columns import DELETE_PATH, DELETE_POSITION, lone_column
from icemeta.data.keys import KeyIndex
from icemeta.data.parquet import NameMapper, ParquetInput, check_readable
from icemeta.data.sources import flatten
from icemeta.errors import FormatError
from icemeta.manifests.entries import DataFile, FileContent
from icemeta.manifests.puffin import read_deletion_vector
from icemeta.spec import NameMapping, Schema, TableMetadata
from icemeta.storage import Storage

# Neighbouring data files share their delete files, so a few recent ones cover most reuse.
_CACHED_FILES = 64
_CACHED_INDEXES = 8


@dataclass(frozen=True, slots=True)
class DeletedKeys:
    field_ids: tuple[int, ...]
    index: KeyIndex


class DeleteReader:
    """Loads delete files for one scan, remembering the recent ones. Threads may share it."""

    def __init__(self, metadata: TableMetadata, storage: Storage) -> None:
        self._metadata = metadata
        self._storage = storage
        self._positions_by_path = lru_cache(_CACHED_FILES)(self._read_positions)
        self._key_columns = lru_cache(_CACHED_FILES)(self._read_keys)
        self._index = lru_cache(_CACHED_INDEXES)(self._build_index)

    def positions(self, data_file: DataFile, deletes: Iterable[DataFile]) -> np.ndarray:
        """The data file's deleted positions, sorted and distinct."""
        parts = []
        for delete in deletes:
            if delete.is_deletion_vector:
                parts.append(self._read_vector(data_file, delete))
            elif delete.content == FileContent.POSITION_DELETES:
                parts += self._positions_by_path(delete).get(data_file.file_path, [])
        return sorted_distinct(np.concatenate(parts)) if parts else np.empty(0, np.int64)

    def keys(self, deletes: Iterable[DataFile]) -> list[DeletedKeys]:
        """The deleted keys, for each set of columns that the equality deletes use."""
        by_columns = defaultdict(list)
        for delete in deletes:
            if delete.content == FileContent.EQUALITY_DELETES:
                if not delete.equality_ids:
                    raise FormatError(f"The equality delete file {delete.file_path} has no equality_ids.")
                by_columns[tuple(sorted(set(delete.equality_ids)))].append(delete)
        found = (self._index(field_ids, tuple(files)) for field_ids, files in by_columns.items())
        return [keys for keys in found if keys]

    def _read_vector(self, data_file: DataFile, delete: DataFile) -> np.ndarray:
        check_readable(delete)
        if delete.content_offset is None or delete.content_size_in_bytes is None:
            raise FormatError(f"The entry of {delete.file_path} lacks content_offset or content_size_in_bytes.")
        blob = self._storage.read_range(delete.file_path, delete.content_offset, delete.content_size_in_bytes)
        bitmap = read_deletion_vector(blob, delete.file_path, delete.record_count)
        if bitmap and bitmap.max() >= data_file.record_count:
            # A few bytes of runs can stand for billions of positions, none of which is a row.
            bitmap.remove_range(max(0, data_file.record_count), 1 << 63)
        return np.frombuffer(bitmap.to_array(), np.int64)

    def _open(self, delete: DataFile, mapping: NameMapper) -> ParquetInput:
        check_readable(delete)
        return ParquetInput(self._storage, delete.file_path, mapping, delete.file_size_in_bytes)

    def _read_positions(self, delete: DataFile) -> dict[str, list[np.ndarray]]:
        fields = (DELETE_PATH, DELETE_POSITION)
        file = self._open(delete, lambda: NameMapping.from_schema(Schema(fields)))
        found = defaultdict(list)
        for group in file.filled_groups():
            paths, positions = file.read(group, fields)
            for some_paths, some_positions in zip(paths.chunks, positions.chunks, strict=True):
                index, numbers = KeyIndex([some_paths]), some_positions.to_numpy()
                distinct = some_paths.take(index.first_rows()).to_pylist()
                for path, rows in zip(distinct, index.rows_by_group(), strict=True):
                    found[path].append(numbers[rows])
        return dict(found)

    def _read_keys(self, field_ids: tuple[int, ...], delete: DataFile) -> list[dict[int, pa.Array]]:
        file = self._open(delete, self._metadata.name_mapping)
        # Read as nulls, an absent column would delete the wrong rows.
        if missing := set(field_ids) - {source.field_id for source in flatten(file.sources)}:
            raise FormatError(f"The equality delete file {delete.file_path} lacks its field {min(missing)}.")
        columns = {field_id: lone_column(self._metadata, field_id) for field_id in field_ids}
        return [file.read_leaves(group, columns) for group in file.filled_groups()]

    def _build_index(self, field_ids: tuple[int, ...], files: Sequence[DataFile]) -> DeletedKeys | None:
        parts = [part for delete in files for part in self._key_columns(field_ids, delete)]
        if not parts:
            return None
        return DeletedKeys(field_ids, KeyIndex([pa.concat_arrays([part[i] for part in parts]) for i in field_ids]))


def sorted_distinct(numbers: np.ndarray) -> np.ndarray:
    """As `numpy.unique`, which hashes and so gains nothing from input that is nearly sorted."""
    numbers = np.sort(numbers, kind="stable")
    return numbers[np.concatenate([[True], numbers[1:] != numbers[:-1]])] if len(numbers) else numbers
