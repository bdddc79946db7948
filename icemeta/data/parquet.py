"""One stored Parquet file, read by field id (spec: Column Projection)."""

import io
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from icemeta.data.convert import Rules, inner_values, pickers, require
from icemeta.data.file_columns import columns_of, mapped, select
from icemeta.data.metrics import row_groups
from icemeta.errors import FormatError, IcemetaError, InvalidArgument, StorageError, Unsupported
from icemeta.manifests.entries import DataFile
from icemeta.spec import NameMapping, NestedField
from icemeta.spec.arrow.buffers import one_array
from icemeta.storage import Storage
from icemeta.storage.locations import is_local, local_path

# Below this size, one request for the whole file costs less than one for the footer and more for the columns.
_WHOLE_FILE_BYTES = 1 << 20
# Less work than this is done before threads have started and filled their heaps.
THREADED_WORK = 4 << 20
# Setting up to decode a column takes as long as decoding this many bytes.
_WORK_PER_COLUMN = 16 << 10

NameMapper = Callable[[], NameMapping | None]
"""Asked only for a file that lacks ids, so that a damaged mapping leaves the other files readable."""


def check_readable(file: DataFile) -> None:
    if file.key_metadata:
        raise Unsupported(f"{file.file_path} is encrypted, and icemeta reads no encrypted files.")
    if file.file_format.upper() != "PARQUET" and not file.is_deletion_vector:
        raise Unsupported(f"{file.file_path} is in the {file.file_format} format. icemeta reads only Parquet rows.")


class ParquetInput:
    """A file whose footer has been read. It holds no open handle, and threads may share it.

    `size` is a hint: a small file is fetched whole. `mapping` gives ids to columns without them.
    """

    def __init__(self, storage: Storage, location: str, mapping: NameMapper, size: int | None = None) -> None:
        self.location = location
        self._storage = storage
        self._whole = storage.read(location) if size is not None and size <= _WHOLE_FILE_BYTES else None
        self.footer: pq.FileMetaData = None
        with self._open() as reader:
            self.footer = reader.metadata
            self.arrow_schema: pa.Schema = reader.schema_arrow
        self.groups = row_groups(self.footer)
        self._columns = self.as_stored = columns_of(self.arrow_schema)
        self.has_ids = self.as_stored.has_ids
        if self.as_stored.lacks_ids and (names := mapping()) is not None:
            self._columns, self.has_ids = mapped(self.as_stored, names), True
        self.sources = self._columns.sources

    @contextmanager
    def _open(self, dictionaries: Sequence[int] = ()) -> Iterator[pq.ParquetReader]:
        handle = self._handle()
        reader = pq.ParquetReader()
        try:
            # Read as nanoseconds, the INT96 timestamps of Hive and Spark wrap around outside 1677 to 2262.
            remote = not isinstance(handle, pa.NativeFile)
            reader.open(
                handle,
                metadata=self.footer,
                pre_buffer=remote,
                read_dictionary=dictionaries or None,
                coerce_int96_timestamp_unit="us",
                arrow_extensions_enabled=True,  # or a UUID would pass for any 16 bytes
            )
            yield reader
        except InvalidArgument as error:
            raise FormatError(f"{self.location} does not fit the table. {error}") from error
        except IcemetaError:
            raise
        except (pa.ArrowException, OSError) as error:
            if "crypt" in str(error).lower():
                raise Unsupported(f"{self.location} is encrypted, and icemeta reads no encrypted files.") from error
            if getattr(error, "errno", None):
                raise StorageError(f"Could not read {self.location}: {error}") from error
            raise FormatError(f"{self.location} is not a readable Parquet file: {error}") from error
        finally:
            handle.close()

    def _handle(self) -> Any:
        if self._whole is not None:
            return pa.BufferReader(self._whole)
        handle = self._storage.open_input(self.location)
        if isinstance(handle, io.BufferedReader) and is_local(self.location):
            # Arrow's own file reads without the GIL, and from several threads at once.
            with handle:
                return pa.OSFile(os.path.abspath(local_path(self.location)))
        return handle

    def read(
        self,
        group: int,
        fields: Sequence[NestedField],
        constants: Mapping[int, Any] | None = None,
        encoded: bool = False,
    ) -> list[pa.ChunkedArray]:
        """The values of each top-level field in one row group. `constants` stand in for columns that are absent.

        With `encoded`, strings and bytes that are stored with a dictionary may come back with it.
        """
        chosen, stored_group = select(self._columns, tuple(fields)), self.groups[group]
        exact = (chosen.sources[place].leaf for place in chosen.places if place is not None) if encoded else ()
        dictionaries = [leaf for leaf in exact if stored_group.column(leaf).has_dictionary_page]
        others = [field for field, place in zip(fields, chosen.places, strict=True) if place is None]
        with self._open(dictionaries) as reader:
            picks = iter(pickers(chosen.sources, others, Rules(reading=True, constants=constants or {})))
            threaded = len(chosen.leaves) > 1 and self.work(group) > THREADED_WORK
            stored = reader.read_row_group(group, chosen.leaves, threaded) if chosen.leaves else pa.table({})
            batches = stored.to_batches() if others else []
            parts = [(batch.columns, batch.num_rows) for batch in batches] or [([], stored_group.num_rows)]

            def values(field: NestedField, place: int | None) -> pa.ChunkedArray:
                if place is not None:
                    return require(stored.column(place), field, field.name)
                pick = next(picks)
                return pa.chunked_array([require(pick(*part), field, field.name) for part in parts])

            return list(map(values, fields, chosen.places))

    def read_leaves(
        self, group: int, columns: Mapping[int, NestedField], constants: Mapping[int, Any] | None = None
    ) -> dict[int, pa.Array]:
        """The values of fields at any depth of structs, given the `lone_column` of each."""
        arrays = self.read(group, list(columns.values()), constants)
        return {
            field_id: inner_values(one_array(array), top, field_id)
            for (field_id, top), array in zip(columns.items(), arrays, strict=True)
        }

    def work(self, group: int) -> int:
        """Roughly what decoding the row group costs, in bytes."""
        return int(self.groups[group].total_byte_size + _WORK_PER_COLUMN * self.groups[group].num_columns)

    def filled_groups(self) -> list[int]:
        return [index for index, group in enumerate(self.groups) if group.num_rows]
