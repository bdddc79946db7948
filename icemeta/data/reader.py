"""Reading the rows of planned files.

Work goes a row group at a time. The columns that decide which rows count (the filter's, and the keys of equality
deletes) are read first, and the others only if some row is left.
"""

from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from itertools import accumulate, chain, compress, islice
from typing import Any, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from icemeta.data.columns import FILE, LAST_UPDATED, POSITION, ROW_ID, SPEC_ID, lone_column
from icemeta.data.convert import require
from icemeta.data.deleted import DeletedKeys, DeleteReader
from icemeta.data.metrics import FULL, column_facts, leaves, statistics
from icemeta.data.parquet import THREADED_WORK, ParquetInput, check_readable
from icemeta.errors import FormatError, InvalidArgument
from icemeta.expressions import AlwaysTrue, field_ids
from icemeta.expressions.rows import passes
from icemeta.expressions.tree import fold
from icemeta.runtime import CORES, run_tasks
from icemeta.scan.search import judge_files
from icemeta.scan.tasks import FileScanTask
from icemeta.spec import IdentityTransform, NestedField, Schema, TableMetadata
from icemeta.spec.arrow import schema_to_arrow
from icemeta.storage import Storage, is_local

T = TypeVar("T")

# Twice this many row groups may be in memory. Arrow also decodes the columns of each in parallel.
_THREADS = min(4, max(2, CORES))


@dataclass(frozen=True, slots=True)
class _Opened:
    """A data file, with all that is needed to read any of its row groups."""

    task: FileScanTask
    file: ParquetInput
    constants: Mapping[int, Any]
    deleted_positions: np.ndarray
    deleted_keys: Sequence[DeletedKeys]
    deciding: Mapping[int, NestedField]


@dataclass(frozen=True, slots=True)
class RowGroup:
    """One row group of a planned file. `start` is the position of its first row."""

    _opened: _Opened
    index: int
    start: int

    @property
    def file(self) -> ParquetInput:
        return self._opened.file

    @property
    def rows(self) -> int:
        return int(self.file.groups[self.index].num_rows)

    def read(self, fields: Sequence[NestedField], encoded: bool = False) -> list[pa.ChunkedArray]:
        """Every row's values, deleted or not (see `ParquetInput.read`)."""
        return self.file.read(self.index, fields, self._opened.constants, encoded)

    def live_rows(self) -> np.ndarray:
        """Which rows pass the task's residual and are not deleted."""
        return self._live(self._deciding())

    def batches(self, fields: Sequence[NestedField], arrow_schema: pa.Schema) -> list[pa.RecordBatch]:
        """The live rows."""
        deciding = self._deciding()
        live = self._live(deciding)
        if not live.any():
            return []
        columns = self._columns(fields, deciding)
        # A table without columns keeps its length only if it had a column once.
        table = pa.Table.from_arrays(columns, schema=arrow_schema) if columns else pa.table({"": live}).select([])
        if not live.all():
            table = table.filter(live) if columns else table.slice(0, int(live.sum()))
        batches: list[pa.RecordBatch] = table.to_batches()
        return batches

    def _deciding(self) -> dict[int, pa.Array]:
        opened = self._opened
        return self.file.read_leaves(self.index, opened.deciding, opened.constants) if opened.deciding else {}

    def _live(self, deciding: Mapping[int, pa.Array]) -> np.ndarray:
        opened, start, rows = self._opened, self.start, self.rows
        live = np.ones(rows, bool)
        first, end = opened.deleted_positions.searchsorted([start, start + rows])
        live[opened.deleted_positions[first:end] - start] = False
        if opened.task.residual != AlwaysTrue():
            # By id, since the filter may have been bound to an older schema with other names.
            everything, nothing = np.ones(rows, bool), np.zeros(rows, bool)
            live &= fold(opened.task.residual, lambda test: passes(test, deciding[test.field_id]), everything, nothing)
        for keys in opened.deleted_keys:
            if live.any():
                live &= keys.index.find([deciding[field_id] for field_id in keys.field_ids]) < 0
        return live

    def _columns(self, fields: Sequence[NestedField], deciding: Mapping[int, pa.Array]) -> list[Any]:
        opened, start, rows = self._opened, self.start, self.rows
        found: dict[int, Any] = {}
        for field in fields:
            if field.field_id == POSITION.field_id:
                found[field.field_id] = pa.array(np.arange(start, start + rows))
            elif field.field_id in deciding and opened.deciding[field.field_id].type == field.type:
                try:
                    found[field.field_id] = require(deciding[field.field_id], field, field.name)
                except InvalidArgument as error:
                    raise FormatError(f"{opened.file.location} does not fit the table. {error}") from error
        if rest := [field for field in fields if field.field_id not in found]:
            found.update(zip((field.field_id for field in rest), self.read(rest), strict=True))
        # A row inherits what its file does not store, once the file has row ids (spec: Row lineage assignment).
        if (first_row_id := opened.task.file.first_row_id) is not None:
            if ROW_ID.field_id in found:
                inherited = pa.array(np.arange(start, start + rows) + first_row_id)
                found[ROW_ID.field_id] = pc.coalesce(found[ROW_ID.field_id], inherited)
            if LAST_UPDATED.field_id in found:
                inherited = pa.scalar(opened.task.sequence_number, pa.int64())
                found[LAST_UPDATED.field_id] = pc.coalesce(found[LAST_UPDATED.field_id], inherited)
        return [found[field.field_id] for field in fields]


class _Opener:
    def __init__(self, metadata: TableMetadata, storage: Storage) -> None:
        self._metadata = metadata
        self._storage = storage
        self._mapping = cache(metadata.name_mapping)
        self._deletes = DeleteReader(metadata, storage)

    def open(self, task: FileScanTask) -> list[RowGroup]:
        listed = task.file
        check_readable(listed)
        file = ParquetInput(self._storage, listed.file_path, self._mapping, listed.file_size_in_bytes)
        if not file.has_ids:
            raise FormatError(
                f"{listed.file_path} has no field ids, and the table has no name mapping to supply them. "
                "Set the table property schema.name-mapping.default."
            )
        groups = self._groups_that_may_match(task, file)
        if not groups:
            return []
        keys = self._deletes.keys(task.deletes)
        needed = field_ids(task.residual).union(*(each.field_ids for each in keys))
        deciding = {field_id: lone_column(self._metadata, field_id) for field_id in needed}
        positions = self._deletes.positions(listed, task.deletes)
        opened = _Opened(task, file, self._constants(task), positions, keys, deciding)
        starts = [0, *accumulate(group.num_rows for group in file.groups)]
        return [RowGroup(opened, group, starts[group]) for group in groups]

    def _groups_that_may_match(self, task: FileScanTask, file: ParquetInput) -> list[int]:
        groups = file.filled_groups()
        if len(groups) < 2 or task.residual == AlwaysTrue():
            return groups
        modes = dict.fromkeys(field_ids(task.residual), FULL)
        tested = leaves(file.sources, [lone_column(self._metadata, field_id) for field_id in modes])
        as_files = [
            replace(
                task.file,
                record_count=group.num_rows,
                **statistics(((leaf, column_facts([group], leaf)) for leaf in tested), modes),
            )
            for group in (file.groups[index] for index in groups)
        ]
        may_match, _ = judge_files(self._metadata, as_files, task.residual)
        return list(compress(groups, may_match))

    def _constants(self, task: FileScanTask) -> dict[int, Any]:
        file = task.file
        spec = self._metadata.spec_by_id(file.spec_id_in(self._metadata))
        constants = {FILE.field_id: file.file_path, SPEC_ID.field_id: spec.spec_id}
        for field, value in zip(spec.fields, file.partition, strict=True):
            if isinstance(field.transform, IdentityTransform):
                constants[field.source_id] = value
        return constants


def map_row_groups(
    work: Callable[[RowGroup], T], metadata: TableMetadata, storage: Storage, tasks: Iterable[FileScanTask]
) -> Iterator[T]:
    """`work` on each row group that may hold a row of its task, in order, and on threads where those pay."""
    remaining = iter(tasks)
    first = list(islice(remaining, 1))
    local = all(is_local(task.file.file_path) for task in first)
    opened = run_tasks(_Opener(metadata, storage).open, chain(first, remaining), threads=1 if local else _THREADS)
    groups, size = chain.from_iterable(opened), 0
    for group in groups:
        size += group.file.work(group.index)
        if local and size <= THREADED_WORK:
            yield work(group)
        else:
            yield from run_tasks(work, chain([group], groups), threads=_THREADS)


def read_batches(
    metadata: TableMetadata, storage: Storage, tasks: Iterable[FileScanTask], schema: Schema
) -> Iterator[pa.RecordBatch]:
    """The live rows of the tasks that pass each one's residual, in order, with the columns of `schema`."""
    return _read(metadata, storage, tasks, schema, schema_to_arrow(schema))


def read_table(metadata: TableMetadata, storage: Storage, tasks: Iterable[FileScanTask], schema: Schema) -> pa.Table:
    """All of `read_batches` as one table."""
    arrow_schema = schema_to_arrow(schema)
    return pa.Table.from_batches(_read(metadata, storage, tasks, schema, arrow_schema), arrow_schema)


def _read(
    metadata: TableMetadata, storage: Storage, tasks: Iterable[FileScanTask], schema: Schema, arrow_schema: pa.Schema
) -> Iterator[pa.RecordBatch]:
    for batches in map_row_groups(lambda group: group.batches(schema.fields, arrow_schema), metadata, storage, tasks):
        yield from batches
