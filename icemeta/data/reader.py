"""Reading the rows of planned files.

Work goes a row group at a time. The columns that decide which rows count (the filter's, and the keys of equality
deletes) are read first, and the others only if some row is left.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from typing import Any, Protocol

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from icemeta.data.columns import FILE, LAST_UPDATED, POSITION, ROW_ID, SPEC_ID, lone_column
from icemeta.data.convert import require
from icemeta.data.deleted import DeletedKeys, DeleteReader
from icemeta.data.metrics import FULL, column_facts, leaves, statistics
from icemeta.data.parquet import ParquetInput, check_readable
from icemeta.errors import FormatError, InvalidArgument
from icemeta.expressions import AlwaysTrue, Bound, field_ids
from icemeta.expressions.rows import passes
from icemeta.expressions.tree import fold
from icemeta.runtime import CORES, run_tasks
from icemeta.scan.search import judge_files
from icemeta.scan.tasks import FileScanTask
from icemeta.spec import IdentityTransform, NestedField, Schema, TableMetadata
from icemeta.spec.arrow import schema_to_arrow
from icemeta.storage import Storage

# Twice this many row groups may be in memory. Arrow also decodes the columns of each in parallel.
_THREADS = min(4, max(2, CORES))


RowTest = Callable[[Mapping[int, pa.Array], int], np.ndarray]
"""Says which rows match, given columns by field id and their length."""


class RowFilter(Protocol):
    """A test of rows, for what a filter expression cannot say well."""

    @property
    def field_ids(self) -> Iterable[int]: ...

    def tests(self, task: FileScanTask, file: ParquetInput) -> dict[int, RowTest]:
        """A test for each row group that may hold a match."""


@dataclass(frozen=True, slots=True)
class _Residual:
    metadata: TableMetadata
    bound: Bound

    @property
    def field_ids(self) -> set[int]:
        return field_ids(self.bound)

    def tests(self, task: FileScanTask, file: ParquetInput) -> dict[int, RowTest]:
        groups = file.filled_groups()
        if len(groups) < 2:
            return dict.fromkeys(groups, self._passes)
        tested = leaves(file.sources, [lone_column(self.metadata, field_id) for field_id in self.field_ids])
        modes = dict.fromkeys(self.field_ids, FULL)
        as_files = [
            replace(
                task.file,
                record_count=group.num_rows,
                **statistics(((leaf, column_facts([group], leaf)) for leaf in tested), modes),
            )
            for group in (file.groups[index] for index in groups)
        ]
        may_match, _ = judge_files(self.metadata, as_files, self.bound)
        return {index: self._passes for index, may in zip(groups, may_match, strict=True) if may}

    def _passes(self, columns: Mapping[int, pa.Array], rows: int) -> np.ndarray:
        # By id, since the filter may have been bound to an older schema with other names.
        everything, nothing = np.ones(rows, bool), np.zeros(rows, bool)
        return fold(self.bound, lambda test: passes(test, columns[test.field_id]), everything, nothing)


@dataclass(frozen=True, slots=True)
class _Opened:
    """A data file, with all that is needed to read any of its row groups."""

    task: FileScanTask
    file: ParquetInput
    constants: Mapping[int, Any]
    tests: Sequence[Mapping[int, RowTest]]
    deleted_positions: np.ndarray
    deleted_keys: Sequence[DeletedKeys]
    deciding: Mapping[int, NestedField]


_Piece = tuple[_Opened, int, int]
"""A file, one of its row groups, and the position of that group's first row."""


class _Reader:
    def __init__(self, metadata: TableMetadata, storage: Storage, schema: Schema, row_filter: RowFilter | None) -> None:
        self._metadata = metadata
        self._storage = storage
        self._fields = schema.fields
        self._arrow_schema = schema_to_arrow(schema)
        self._filters = [row_filter] if row_filter else []
        self._mapping = cache(metadata.name_mapping)
        self._deletes = DeleteReader(metadata, storage)

    def open(self, task: FileScanTask) -> list[_Piece]:
        listed = task.file
        check_readable(listed)
        file = ParquetInput(self._storage, listed.file_path, self._mapping, listed.file_size_in_bytes)
        if not file.has_ids:
            raise FormatError(
                f"{listed.file_path} has no field ids, and the table has no name mapping to supply them. "
                "Set the table property schema.name-mapping.default."
            )
        filters = self._filters + ([] if task.residual == AlwaysTrue() else [_Residual(self._metadata, task.residual)])
        tests = [row_filter.tests(task, file) for row_filter in filters]
        groups = [group for group in file.filled_groups() if all(group in some for some in tests)]
        if not groups:
            return []
        keys = self._deletes.keys(task.deletes)
        needed = set[int]().union(*(each.field_ids for each in filters), *(each.field_ids for each in keys))
        deciding = {field_id: lone_column(self._metadata, field_id) for field_id in needed}
        positions = self._deletes.positions(listed, task.deletes)
        opened = _Opened(task, file, self._constants(task), tests, positions, keys, deciding)
        starts = np.cumsum([0, *(group.num_rows for group in file.groups)])
        return [(opened, group, int(starts[group])) for group in groups]

    def _constants(self, task: FileScanTask) -> dict[int, Any]:
        file = task.file
        spec = self._metadata.spec() if file.spec_id is None else self._metadata.spec_by_id(file.spec_id)
        constants = {FILE.field_id: file.file_path, SPEC_ID.field_id: spec.spec_id}
        for field, value in zip(spec.fields, file.partition, strict=True):
            if isinstance(field.transform, IdentityTransform):
                constants[field.source_id] = value
        return constants

    def read(self, piece: _Piece) -> list[pa.RecordBatch]:
        opened, group, _ = piece
        rows = opened.file.groups[group].num_rows
        deciding = opened.file.read_leaves(group, opened.deciding, opened.constants) if opened.deciding else {}
        live = _live_rows(piece, deciding, rows)
        if not live.any():
            return []
        columns = self._columns(piece, deciding, rows)
        # A table without columns keeps its length only if it had a column once.
        table = pa.Table.from_arrays(columns, schema=self._arrow_schema) if columns else pa.table({"": live}).select([])
        if not live.all():
            table = table.filter(live) if columns else table.slice(0, int(live.sum()))
        batches: list[pa.RecordBatch] = table.to_batches()
        return batches

    def _columns(self, piece: _Piece, deciding: Mapping[int, pa.Array], rows: int) -> list[Any]:
        opened, group, start = piece
        found: dict[int, Any] = {}
        for field in self._fields:
            if field.field_id == POSITION.field_id:
                found[field.field_id] = pa.array(np.arange(start, start + rows))
            elif field.field_id in deciding and opened.deciding[field.field_id].type == field.type:
                try:
                    found[field.field_id] = require(deciding[field.field_id], field, field.name)
                except InvalidArgument as error:
                    raise FormatError(f"{opened.file.location} does not fit the table. {error}") from error
        if rest := [field for field in self._fields if field.field_id not in found]:
            arrays = opened.file.read(group, rest, opened.constants)
            found.update(zip((field.field_id for field in rest), arrays, strict=True))
        # A row inherits what its file does not store, once the file has row ids (spec: Row lineage assignment).
        if (first_row_id := opened.task.file.first_row_id) is not None:
            if ROW_ID.field_id in found:
                inherited = pa.array(np.arange(start, start + rows) + first_row_id)
                found[ROW_ID.field_id] = pc.coalesce(found[ROW_ID.field_id], inherited)
            if LAST_UPDATED.field_id in found:
                inherited = pa.scalar(opened.task.sequence_number, pa.int64())
                found[LAST_UPDATED.field_id] = pc.coalesce(found[LAST_UPDATED.field_id], inherited)
        return [found[field.field_id] for field in self._fields]


def _live_rows(piece: _Piece, deciding: Mapping[int, pa.Array], rows: int) -> np.ndarray:
    opened, group, start = piece
    live = np.ones(rows, bool)
    first, end = np.searchsorted(opened.deleted_positions, [start, start + rows])
    live[opened.deleted_positions[first:end] - start] = False
    for tests in opened.tests:
        live &= tests[group](deciding, rows)
    for keys in opened.deleted_keys:
        if live.any():
            live &= keys.index.find([deciding[field_id] for field_id in keys.field_ids]) < 0
    return live


def read_batches(
    metadata: TableMetadata,
    storage: Storage,
    tasks: Iterable[FileScanTask],
    schema: Schema,
    *,
    row_filter: RowFilter | None = None,
) -> Iterator[pa.RecordBatch]:
    """The live rows of the tasks that pass each one's residual, in order, with the columns of `schema`."""
    reader = _Reader(metadata, storage, schema, row_filter)
    pieces = (piece for opened in run_tasks(reader.open, tasks, threads=_THREADS) for piece in opened)
    for batches in run_tasks(reader.read, pieces, threads=_THREADS):
        yield from batches


def read_table(metadata: TableMetadata, storage: Storage, tasks: Iterable[FileScanTask], schema: Schema) -> pa.Table:
    """All of `read_batches` as one table."""
    return pa.Table.from_batches(read_batches(metadata, storage, tasks, schema), schema_to_arrow(schema))
