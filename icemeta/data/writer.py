"""Writing Arrow data as partitioned Parquet files, without committing them.

Incoming batches are conformed to the schema, gathered until they are worth splitting, and then held by partition. A
partition is written when it has a row group's worth, or when memory runs short and it is among the largest. Files stay
open for further row groups until they reach the target size or room is needed for another.
"""

from collections.abc import Hashable, Iterable, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from types import TracebackType
from typing import Any, Self

import pyarrow as pa

from icemeta.data.columns import LAST_UPDATED, ROW_ID
from icemeta.data.conform import RowEvolver, record_batches, row_evolver
from icemeta.data.convert import struct_leaves
from icemeta.data.locations import data_location
from icemeta.data.metrics import metrics_modes
from icemeta.data.output import FileFormat, ParquetOutput
from icemeta.data.partitions import Partition, check_writable, split_rows
from icemeta.errors import IcemetaError, InvalidArgument, Unsupported
from icemeta.manifests.entries import DataFile, FileContent
from icemeta.runtime import CORES, SYSTEM, Runtime, run_tasks
from icemeta.scan.deletes import partition_key
from icemeta.spec import Schema, TableMetadata, VoidTransform
from icemeta.spec import properties as props
from icemeta.storage import Storage

_SPLIT_BYTES = 32 << 20
# A file this close to the target is finished: what is left would only make a tiny row group.
_FULL_ENOUGH = 0.9


@dataclass(slots=True)
class _Bucket:
    """One partition's rows that wait to be written, and its open file."""

    partition: Partition
    number: int = 0
    batches: list[pa.RecordBatch] = field(default_factory=list)
    size: int = 0
    output: ParquetOutput | None = None
    finished: list[DataFile] = field(default_factory=list)


class DataWriter:
    """Writes data files, or equality delete files if given `equality_ids`. For one thread at a time.

    Rows keep their order within a partition. If a write fails, or an error leaves a `with` block, every file is
    removed.
    """

    def __init__(
        self,
        metadata: TableMetadata,
        storage: Storage,
        *,
        schema: Schema | None = None,
        spec_id: int | None = None,
        target_file_size: int | None = None,
        max_open_files: int = 32,
        max_buffered_bytes: int = 256 << 20,
        equality_ids: Sequence[int] | None = None,
        case_sensitive: bool = True,
        runtime: Runtime = SYSTEM,
    ) -> None:
        check_unencrypted(metadata)
        self._metadata = metadata
        self._storage = storage
        self._schema = schema or metadata.schema()
        self._spec = metadata.spec() if spec_id is None else metadata.spec_by_id(spec_id)
        check_writable(self._spec)
        self._splitting = [part for part in self._spec.fields if not isinstance(part.transform, VoidTransform)]
        for part in self._splitting:
            if part.source_id not in self._schema.by_id:
                raise InvalidArgument(f"The rows lack the source column of the partition field {part.name!r}.")
        settings = metadata.properties
        deletes = equality_ids is not None
        self._format = FileFormat(self._schema, settings, metrics_modes(metadata, self._schema), deletes=deletes)
        if target_file_size is None:
            key, default = (
                (props.DELETE_TARGET_FILE_SIZE_BYTES, props.DELETE_TARGET_FILE_SIZE_BYTES_DEFAULT)
                if deletes
                else (props.TARGET_FILE_SIZE_BYTES, props.TARGET_FILE_SIZE_BYTES_DEFAULT)
            )
            target_file_size = props.int_property(settings, key, default)
        if min(target_file_size, max_open_files, max_buffered_bytes) < 1:
            raise InvalidArgument("The target file size, max_open_files and max_buffered_bytes must be positive.")
        self._target = target_file_size
        self._max_open = max_open_files
        self._max_buffered = max_buffered_bytes
        self._case_sensitive = case_sensitive
        self._described: dict[str, Any] = {"spec_id": self._spec.spec_id}
        if equality_ids is not None:
            self._described |= {"content": FileContent.EQUALITY_DELETES, "equality_ids": tuple(equality_ids)}
        self._name = f"{runtime.uuid()}{'-deletes' if deletes else ''}"
        self._evolver: tuple[pa.Schema, RowEvolver] | None = None
        self._unsplit = _Bucket(())
        self._buckets: dict[Hashable, _Bucket] = {}
        self._held = 0
        self._closed = self._aborted = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, _: object, __: TracebackType | None) -> None:
        if kind is None and not self._aborted:
            self.close()
        else:
            self.abort()

    @property
    def buffered_bytes(self) -> int:
        return self._held + self._unsplit.size

    @property
    def open_files(self) -> int:
        return sum(bucket.output is not None for bucket in self._buckets.values())

    def write(self, data: Any) -> None:
        """Take a table, a batch or a stream of batches, whose columns are matched to the schema by name."""
        if self._closed:
            raise InvalidArgument("This writer is closed.")
        try:
            for batch in record_batches(data):
                self._take(batch)
        except BaseException:
            self.abort()
            raise

    def close(self) -> list[DataFile]:
        """Finish all files and describe them."""
        if self._aborted:
            # An empty list would pass for success, and the rows would be lost unnoticed.
            raise InvalidArgument("This writer was given up, and its files are removed.")
        if not self._closed:
            try:
                self._split()
                self._flush(list(self._buckets.values()), finish=True)
            except BaseException:
                self.abort()
                raise
            self._closed = True
        return [file for bucket in self._buckets.values() for file in bucket.finished]

    def abort(self) -> None:
        """Remove every file written so far. Never call this once they may have been committed."""
        self._closed = self._aborted = True
        buckets, self._buckets, self._unsplit, self._held = self._buckets, {}, _Bucket(()), 0
        for bucket in buckets.values():
            if bucket.output:
                bucket.output.discard()
            discard_files(self._storage, bucket.finished)

    def _take(self, batch: pa.RecordBatch) -> None:
        if self._evolver is None or not batch.schema.equals(self._evolver[0]):
            self._evolver = batch.schema, row_evolver(batch.schema, self._schema, case_sensitive=self._case_sensitive)
        if not batch.num_rows:
            return
        limit = min(_SPLIT_BYTES, self._max_buffered)
        step = max(1, batch.num_rows * limit // max(1, batch.nbytes))
        for start in range(0, batch.num_rows, step):
            piece = self._format.stored(self._evolver[1](batch.slice(start, step)))
            self._unsplit.batches.append(piece)
            self._unsplit.size += piece.nbytes
            if self._unsplit.size >= limit // 2:
                self._split()
                self._relieve()

    def _split(self) -> None:
        waiting, self._unsplit = self._unsplit, _Bucket(())
        if not waiting.batches:
            return
        if not self._splitting:
            self._hold((), waiting.batches, waiting.size)
            return
        batch = pa.concat_batches(waiting.batches) if len(waiting.batches) > 1 else waiting.batches[0]
        columns = struct_leaves(self._format.fields, batch.columns)
        types = [self._schema.by_id[part.source_id].type for part in self._splitting]
        parts = split_rows(self._splitting, types, [columns[part.source_id] for part in self._splitting])
        # Each partition gets a copy, not a slice, so that writing one frees its memory.
        threads = CORES if waiting.size > 1 << 20 else 1
        copies = run_tasks(batch.take, (rows for _, rows in parts), threads=threads) if len(parts) > 1 else [batch]
        for (values, rows), copy in zip(parts, copies, strict=True):
            self._hold(values, [copy], waiting.size * len(rows) // batch.num_rows + 1)

    def _hold(self, values: Partition, batches: list[pa.RecordBatch], size: int) -> None:
        key = partition_key(self._spec.spec_id, values)
        if key not in self._buckets:
            remaining = iter(values)
            whole = tuple(next(remaining) if part in self._splitting else None for part in self._spec.fields)
            self._buckets[key] = _Bucket(whole, len(self._buckets))
        self._buckets[key].batches += batches
        self._buckets[key].size += size
        self._held += size

    def _relieve(self) -> None:
        """Write the partitions that fill a row group and, if memory is short, the largest until half of it is free."""
        excess = self._held - self._max_buffered // 2 if self._held >= self._max_buffered else 0
        chosen = []
        for bucket in sorted(self._buckets.values(), key=lambda bucket: -bucket.size):
            if excess <= 0 and bucket.size < self._format.row_group_bytes:
                break
            chosen.append(bucket)
            excess -= bucket.size
        self._flush(chosen, finish=False)

    def _flush(self, buckets: list[_Bucket], *, finish: bool) -> None:
        # Files that are open go first. Others stay open afterwards only while there is room beside those in progress.
        threads = min(CORES, self._max_open)
        room = 0 if finish else self._max_open - threads - self.open_files
        jobs = [(bucket, finish) for bucket in buckets if bucket.output]
        fresh = [bucket for bucket in buckets if not bucket.output and bucket.batches]
        if fresh and room <= 0 and not finish and self.open_files:
            idle = min((bucket for bucket in self._buckets.values() if bucket.output), key=lambda bucket: bucket.size)
            jobs = [(idle, True), *(job for job in jobs if job[0] is not idle)]
            room = 1
        threads = threads if self._held > 1 << 16 else 1
        self._held -= sum(bucket.size for bucket, _ in jobs) + sum(bucket.size for bucket in fresh)
        for batch in (jobs, [(bucket, index >= room) for index, bucket in enumerate(fresh)]):
            for _ in run_tasks(self._write_bucket, batch, threads=threads):
                pass

    def _write_bucket(self, job: tuple[_Bucket, bool]) -> None:
        bucket, finish = job
        rows = pa.Table.from_batches(bucket.batches, self._format.arrow_schema)
        in_memory = max(1.0, bucket.size / max(1, rows.num_rows))
        bucket.batches, bucket.size = [], 0
        while rows.num_rows:
            output = bucket.output = bucket.output or self._open(bucket)
            on_disk = output.size / output.rows if output.rows else in_memory
            fitting = min(self._format.row_group_bytes / in_memory, (self._target - output.size) / on_disk)
            taken = max(1, min(int(fitting), self._format.row_group_rows))
            output.write(rows.slice(0, taken))
            rows = rows.slice(min(taken, rows.num_rows))
            if output.size >= _FULL_ENOUGH * self._target:
                self._finish(bucket)
        if finish:
            self._finish(bucket)

    def _open(self, bucket: _Bucket) -> ParquetOutput:
        # Names depend on no thread's timing, so a seeded run repeats them.
        name = f"{bucket.number:05d}-{len(bucket.finished)}-{self._name}.parquet"
        folder = self._spec.partition_path(self._schema, bucket.partition) if self._splitting else ""
        return ParquetOutput(self._storage, data_location(self._metadata, folder, name), self._format)

    def _finish(self, bucket: _Bucket) -> None:
        if bucket.output:
            bucket.finished.append(bucket.output.close(partition=bucket.partition, **self._described))
            bucket.output = None


def check_unencrypted(metadata: TableMetadata) -> None:
    if metadata.is_encrypted:
        raise Unsupported(f"The table at {metadata.location} is encrypted, and icemeta writes no encrypted files.")


def discard_files(storage: Storage, files: Iterable[DataFile]) -> None:
    """Remove files that no commit took. One that will not go is left for orphan removal."""
    for location in {file.file_path for file in files}:
        with suppress(IcemetaError):
            storage.delete(location)


def write_data_files(
    metadata: TableMetadata,
    storage: Storage,
    data: Any,
    *,
    schema: Schema | None = None,
    spec_id: int | None = None,
    target_file_size: int | None = None,
    keep_lineage: bool = False,
    runtime: Runtime = SYSTEM,
) -> list[DataFile]:
    """Write Arrow data as the table's files, ready for `append_files`. A failure leaves no file behind.

    Rows that only move, as in a compaction, need `keep_lineage` in v3, which stores their `_row_id` and
    `_last_updated_sequence_number` (spec: Row lineage assignment).
    """
    if keep_lineage and metadata.format_version >= 3:
        schema = schema or metadata.schema()
        schema = replace(schema, fields=(*schema.fields, ROW_ID, LAST_UPDATED))
        data = map(_with_lineage, record_batches(data))
    writer = DataWriter(
        metadata, storage, schema=schema, spec_id=spec_id, target_file_size=target_file_size, runtime=runtime
    )
    writer.write(data)
    return writer.close()


def _with_lineage(batch: pa.RecordBatch) -> pa.RecordBatch:
    for column in (ROW_ID, LAST_UPDATED):
        if column.name not in batch.schema.names:
            raise InvalidArgument(f"keep_lineage needs the column {column.name}: name it in the scan's columns.")
    return batch
