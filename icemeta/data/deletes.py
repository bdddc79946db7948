"""Writing delete files, without committing them (spec: Delete Formats)."""

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from pyroaring import BitMap64

from icemeta.data.columns import DELETE_PATH, DELETE_POSITION, prune
from icemeta.data.conform import conform, record_batches
from icemeta.data.deleted import DeleteReader, sorted_distinct
from icemeta.data.locations import data_location
from icemeta.data.metrics import FULL
from icemeta.data.output import FileFormat, ParquetOutput
from icemeta.data.sources import describe, flatten, match_names
from icemeta.data.writer import DataWriter, check_unencrypted, discard_files
from icemeta.errors import InvalidArgument, Unsupported
from icemeta.manifests.entries import DataFile, FileContent
from icemeta.manifests.puffin import write_deletion_vectors
from icemeta.runtime import SYSTEM, Runtime
from icemeta.scan.deletes import referenced_path
from icemeta.scan.tasks import FileScanTask
from icemeta.spec import DoubleType, FloatType, Schema, StructType, TableMetadata, VariantType, VoidTransform, children
from icemeta.storage import Storage


@dataclass(frozen=True, slots=True)
class PositionDeletes:
    """The new delete files, and the earlier ones that they take in. One commit must add and remove them."""

    added: tuple[DataFile, ...]
    replaced: tuple[DataFile, ...] = ()


def _check_deletable(metadata: TableMetadata) -> None:
    if metadata.format_version < 2:
        raise Unsupported("Format version 1 has no delete files. Upgrade the table first.")
    check_unencrypted(metadata)


def write_position_deletes(
    metadata: TableMetadata,
    storage: Storage,
    deletes: Iterable[tuple[FileScanTask | DataFile, Any]],
    *,
    runtime: Runtime = SYSTEM,
) -> PositionDeletes:
    """Write the deletion of rows, given pairs of a planned task and positions in its file (the `_pos` column).

    Format v2 gets a Parquet file for each data file. In v3 one Puffin file holds a vector for each, which takes in the
    positions that the task's delete files hold already. A bare `DataFile` stands for a file that has no deletes yet.
    """
    _check_deletable(metadata)
    files: dict[str, DataFile] = {}
    earlier: dict[str, dict[DataFile, None]] = defaultdict(dict)
    parts = defaultdict(list)
    for target, positions in deletes:
        file, applied = (target, ()) if isinstance(target, DataFile) else (target.file, target.deletes)
        if len(checked := _checked_positions(file, positions)):
            files[file.file_path] = file
            earlier[file.file_path].update(dict.fromkeys(applied))
            parts[file.file_path].append(checked)
    if not files:
        return PositionDeletes(())
    name = f"{runtime.uuid()}-deletes"
    if metadata.format_version == 2:
        merged = [(file, sorted_distinct(np.concatenate(parts[path]))) for path, file in files.items()]
        return PositionDeletes(_write_parquet(metadata, storage, merged, name))
    reader = DeleteReader(metadata, storage)
    vectors = {
        path: BitMap64(np.concatenate([*parts[path], reader.positions(file, earlier[path])]).tolist())
        for path, file in files.items()
    }
    data, stored = write_deletion_vectors(vectors)
    location = data_location(metadata, "", f"{name}.puffin")
    storage.write(location, data)
    added = tuple(
        DataFile(
            file_path=location,
            file_format="PUFFIN",
            record_count=vector.cardinality,
            file_size_in_bytes=len(data),
            content_offset=vector.offset,
            content_size_in_bytes=vector.length,
            **_scope(metadata, files[vector.referenced_data_file]),
        )
        for vector in stored
    )
    # A position delete file that covers other data files too has to stay.
    replaced = tuple(
        delete
        for path in files
        for delete in earlier[path]
        if delete.content == FileContent.POSITION_DELETES and referenced_path(delete) == path
    )
    return PositionDeletes(added, replaced)


def _checked_positions(file: DataFile, positions: Any) -> np.ndarray:
    array_like = isinstance(positions, np.ndarray | pa.Array | pa.ChunkedArray)
    numbers = np.asarray(positions if array_like else list(positions))
    if not numbers.size:
        return np.empty(0, np.int64)
    if numbers.dtype.kind not in "iu" or numbers.ndim != 1:
        raise InvalidArgument(f"The positions to delete from {file.file_path} must be whole numbers, without nulls.")
    for extreme in (numbers.min(), numbers.max()):
        if not 0 <= extreme < file.record_count:
            raise InvalidArgument(f"{file.file_path} has {file.record_count} rows, so none at position {extreme}.")
    return numbers.astype(np.int64)


def _scope(metadata: TableMetadata, file: DataFile) -> dict[str, Any]:
    return {
        "content": FileContent.POSITION_DELETES,
        "spec_id": file.spec_id_in(metadata),
        "partition": file.partition,
        "referenced_data_file": file.file_path,
    }


def _write_parquet(
    metadata: TableMetadata, storage: Storage, deletes: Sequence[tuple[DataFile, np.ndarray]], name: str
) -> tuple[DataFile, ...]:
    # Readers from before `referenced_data_file` tell a file's scope by its whole path in both bounds.
    modes = {DELETE_PATH.field_id: FULL, DELETE_POSITION.field_id: FULL}
    file_format = FileFormat(Schema((DELETE_PATH, DELETE_POSITION)), metadata.properties, modes, deletes=True)
    written: list[DataFile] = []
    output = None
    try:
        for number, (file, positions) in enumerate(deletes):
            output = ParquetOutput(storage, data_location(metadata, "", f"{number:05d}-{name}.parquet"), file_format)
            for start in range(0, len(positions), file_format.row_group_rows):
                some = positions[start : start + file_format.row_group_rows]
                paths = pa.repeat(pa.scalar(file.file_path, file_format.arrow_schema.types[0]), len(some))
                output.write(pa.table([paths, some], schema=file_format.arrow_schema))
            written.append(output.close(**_scope(metadata, file)))
    except BaseException:
        if output:
            output.discard()
        discard_files(storage, written)
        raise
    return tuple(written)


def equality_field_ids(schema: Schema, columns: Iterable[str | int], case_sensitive: bool = True) -> tuple[int, ...]:
    """The ids of these columns, which must be fit to match rows by (spec: Equality Delete Files)."""
    found = {}
    for column in [columns] if isinstance(columns, str) else columns:
        field = schema.find_field(column, case_sensitive)
        if field is None:
            raise InvalidArgument(f"There is no column {column!r} to match rows by.")
        in_structs = all(isinstance(parent.type, StructType) for parent in schema.path_of(field.field_id)[:-1])
        if not in_structs or children(field.type) or isinstance(field.type, FloatType | DoubleType | VariantType):
            raise InvalidArgument(
                f"Rows cannot be matched by {schema.column_name(field.field_id)!r}. "
                "An equality column is a primitive other than float or double, and lies in no list or map."
            )
        found[field.field_id] = field
    if not found:
        raise InvalidArgument("An equality delete needs at least one column.")
    return tuple(found)


def write_equality_deletes(
    metadata: TableMetadata,
    storage: Storage,
    rows: Any,
    columns: Iterable[str | int],
    *,
    spec_id: int | None = None,
    runtime: Runtime = SYSTEM,
) -> list[DataFile]:
    """Write the deletion of every earlier row that equals one of `rows` in these columns.

    A delete reaches only its own partition of its own spec, so `rows` must hold the partition's source columns too.
    With the id of an unpartitioned spec, it reaches the whole table. Other columns of `rows` are ignored.
    """
    _check_deletable(metadata)
    schema = metadata.schema()
    ids = equality_field_ids(schema, columns)
    spec = metadata.spec() if spec_id is None else metadata.spec_by_id(spec_id)
    needed = {*ids, *(field.source_id for field in spec.fields if not isinstance(field.transform, VoidTransform))}
    stored = Schema(prune(schema.fields, needed), schema.schema_id)
    writer = DataWriter(metadata, storage, schema=stored, spec_id=spec.spec_id, equality_ids=ids, runtime=runtime)
    writer.write(_complete(batch, stored) for batch in record_batches(rows))
    return writer.close()


def _complete(batch: pa.RecordBatch, stored: Schema) -> pa.RecordBatch:
    # Filled with nulls, a forgotten column would delete other rows than were meant.
    given = {source.field_id for source in flatten(match_names(describe(batch.schema), stored.fields, True, True))}
    if missing := stored.by_id.keys() - given:
        raise InvalidArgument(f"The rows to delete lack the column {stored.column_name(min(missing))!r}.")
    return conform(batch, stored, drop_unknown=True)
