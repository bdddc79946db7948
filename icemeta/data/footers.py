"""Describing Parquet files where they lie, so that a table can take them in.

The footer answers most questions. Where it cannot prove that a required column is free of nulls, or that all rows lie
in one partition, those columns are read: a guess would give wrong query results for as long as the file lives.
"""

from collections.abc import Iterable, Mapping, Sequence
from concurrent.futures import Executor
from dataclasses import dataclass
from functools import partial
from typing import Any

import pyarrow as pa

from icemeta.data.columns import LAST_UPDATED, ROW_ID, prune, walk
from icemeta.data.convert import Rules, pickers
from icemeta.data.int96 import with_instants
from icemeta.data.metrics import ColumnFacts, Leaf, Mode, column_facts, leaves, metrics_modes, split_offsets, statistics
from icemeta.data.parquet import ParquetInput
from icemeta.data.partitions import check_writable, split_rows
from icemeta.data.sources import Source, flatten
from icemeta.errors import InvalidArgument
from icemeta.manifests.avro_schemas import avro_name
from icemeta.manifests.entries import DataFile
from icemeta.runtime import Progress, run_tasks
from icemeta.scan.deletes import partition_key
from icemeta.spec import (
    DoubleType,
    FloatType,
    NameMapping,
    NestedField,
    PartitionField,
    PartitionSpec,
    Schema,
    TableMetadata,
    VariantType,
    VoidTransform,
    children,
)
from icemeta.spec.arrow import schema_from_arrow, type_to_arrow
from icemeta.storage import Storage
from icemeta.storage.locations import is_local

_CONCURRENT_REQUESTS = 16


@dataclass(frozen=True, slots=True)
class _Target:
    """What a worker needs to know of the table. `names` has every name that each field id ever had."""

    storage: Storage
    schema: Schema
    spec: PartitionSpec
    format_version: int
    mapping: NameMapping
    modes: Mapping[int, Mode]
    names: Mapping[int, set[str]]


def data_files_from_parquet(
    metadata: TableMetadata,
    storage: Storage,
    paths: Iterable[str],
    *,
    executor: Executor | None = None,
    progress: Progress | None = None,
) -> list[DataFile]:
    """A `DataFile` for each path, refusing by name a file that does not fit the schema or spans partitions.

    Columns without field ids are matched through the table's name mapping, or by the current names if it has none.
    In that case the commit that adds the files must store that mapping, or readers will not find the columns.
    """
    schema = metadata.schema()
    check_writable(metadata.spec())
    names = {field.field_id: {field.name} for field in (ROW_ID, LAST_UPDATED)}
    for field in walk(field for known in metadata.schemas for field in known.fields):
        names.setdefault(field.field_id, set()).add(field.name)
    mapping = metadata.name_mapping() or NameMapping.from_schema(schema)
    modes = metrics_modes(metadata, schema)
    target = _Target(storage, schema, metadata.spec(), metadata.format_version, mapping, modes, names)
    paths = list(paths)
    # Local footers cost only CPU, under the GIL, where more threads get in each other's way.
    remote = not all(map(is_local, paths))
    files: list[DataFile] = []
    for file in run_tasks(partial(_describe, target), paths, executor, threads=_CONCURRENT_REQUESTS if remote else 1):
        files.append(file)
        if progress:
            progress("Reading footers", len(files), len(paths))
    return files


def schema_of_parquet(storage: Storage, path: str) -> Schema:
    """The schema for a new table that is to hold this file."""
    file = ParquetInput(storage, path, lambda: None)
    return schema_from_arrow(with_instants(file.arrow_schema, file.footer))


def _describe(target: _Target, path: str) -> DataFile:
    size = target.storage.size(path)
    file = ParquetInput(target.storage, path, lambda: target.mapping)
    if any(group.num_columns and group.column(0).file_path for group in file.groups):
        raise InvalidArgument(f"{path} is a summary of other Parquet files, and holds no rows itself. Leave it out.")
    try:
        _check_columns(target, file, file.sources, target.schema.fields)
        if file.as_stored.lacks_ids:
            _refuse_partial_ids(file)
        pickers(file.sources, target.schema.fields, Rules(reading=True))
    except InvalidArgument as error:
        raise InvalidArgument(f"{path} does not fit the table. {error}") from error
    facts = {
        leaf.field_id: (leaf, column_facts(file.groups, leaf)) for leaf in leaves(file.sources, target.schema.fields)
    }
    _check_required(target.schema, file, facts)
    return DataFile(
        file_path=path,
        record_count=file.footer.num_rows,
        file_size_in_bytes=size,
        partition=tuple(_partition_value(target.schema, file, field, facts) for field in target.spec.fields),
        spec_id=target.spec.spec_id,
        split_offsets=split_offsets(file.groups),
        **statistics(facts.values(), target.modes),
    )


def _refuse_partial_ids(file: ParquetInput) -> None:
    """Java consults the name mapping only for a file without any id, and would read the other columns as null."""
    pairs = list(zip(flatten(file.as_stored.sources), flatten(file.sources), strict=True))
    named = [source.name for stored, source in pairs if stored.field_id is None and source.field_id is not None]
    if named and any(stored.field_id is not None for stored, _ in pairs):
        raise InvalidArgument(
            f"Some of its columns have field ids, but {named[0]!r} has none, and other engines would not find it. "
            "Append its rows instead, which matches columns by name."
        )


def _is_named(target: _Target, source: Source, field_id: int, parent: tuple[str, ...]) -> bool:
    """Whether the field ever went by the column's name. Java escapes in Parquet the names that Avro forbids."""
    names = target.names[field_id]
    if source.name in names or source.name in map(avro_name, names):
        return True
    mapped = target.mapping.find(*parent, source.name)
    return mapped is not None and mapped.field_id == field_id


def _check_columns(
    target: _Target,
    file: ParquetInput,
    sources: Sequence[Source],
    fields: Sequence[NestedField],
    parent: tuple[str, ...] = (),
) -> None:
    by_id = {field.field_id: field for field in fields}
    seen = set()
    for source in sources:
        name = ".".join((*parent, source.name))
        if source.field_id not in target.names and any(field.name == source.name for field in fields):
            cause = (
                "the table's name mapping lacks it" if source.field_id is None else "it has another table's field id"
            )
            raise InvalidArgument(
                f"Its column {name!r} cannot be matched, since {cause}. Append its rows instead, which goes by name."
            )
        if source.field_id is None or source.field_id not in target.names:
            raise InvalidArgument(f"The table has no column {name!r}. Add the column first.")
        if source.field_id in seen:
            raise InvalidArgument(f"It has column {name!r} twice.")
        seen.add(source.field_id)
        field = by_id.get(source.field_id)
        misplaced = field is None and source.field_id in target.schema.by_id
        if misplaced or not _is_named(target, source, source.field_id, parent):
            raise InvalidArgument(
                f"Its column {name!r} has field id {source.field_id}, which the table gave to another column. "
                "Append its rows instead, which matches columns by name."
            )
        if field is None or isinstance(field.type, VariantType):
            continue
        if inside := children(field.type):
            _check_columns(target, file, source.children, inside, (*parent, source.name))
        elif not source.children and not _others_read(target, file, source, type_to_arrow(field.type)):
            raise InvalidArgument(
                f"Column {name!r} is {source.type} in the file and {field.type} in the table, and Iceberg readers "
                "do not convert between those. Append its rows instead, which converts them."
            )


def _others_read(target: _Target, file: ParquetInput, source: Source, wanted: pa.DataType) -> bool:
    """False for conversions that icemeta could make on reading, but that the spec asks of no reader."""
    stored, is_ = source.type, pa.types
    if stored in (pa.uint32(), pa.uint64(), pa.float16(), pa.time64("ns")):
        return False
    if is_.is_decimal(stored) and is_.is_decimal(wanted):
        return bool(stored.scale == wanted.scale)
    if is_.is_date(stored) and is_.is_timestamp(wanted):
        return target.format_version >= 3
    if is_.is_timestamp(stored) and is_.is_timestamp(wanted):
        if file.footer.schema.column(source.leaf).physical_type == "INT96":
            return bool(wanted.unit == "us")
        return (stored.tz is None) == (wanted.tz is None) and (stored.unit == "ns") == (wanted.unit == "ns")
    return not is_.is_fixed_size_binary(wanted) or stored == wanted


def _check_required(schema: Schema, file: ParquetInput, facts: Mapping[int, tuple[Leaf, ColumnFacts]]) -> None:
    nullable = {source.field_id for source in flatten(file.sources) if source.nullable}
    proven = {field_id for field_id, (_, column) in facts.items() if column.nulls == 0}
    doubtful = {
        field_id for field_id, field in schema.by_id.items() if field.required and field_id in nullable
    } - proven
    if fields := prune(schema.fields, doubtful):
        for group in file.filled_groups():
            file.read(group, fields)


def _partition_value(
    schema: Schema, file: ParquetInput, field: PartitionField, facts: Mapping[int, tuple[Leaf, ColumnFacts]]
) -> Any:
    if isinstance(field.transform, VoidTransform):
        return None
    if any(s.field_id == field.source_id and pa.types.is_null(s.type) for s in flatten(file.sources)):
        return None
    if field.source_id not in facts:
        raise InvalidArgument(
            f"{file.location} has no column {schema.column_name(field.source_id)!r}, by which the table is partitioned."
        )
    leaf, column = facts[field.source_id]
    if column.nulls == column.values or not file.footer.num_rows:
        return None
    # Bounds leave NaN out, so they never prove that a column of floats holds one value.
    if column.nulls == 0 and column.lower is not None and not isinstance(leaf.type, FloatType | DoubleType):
        lowest, highest = (field.transform.apply(leaf.type, bound) for bound in (column.lower, column.upper))
        if column.lower == column.upper or (field.transform.preserves_order and lowest == highest):
            return lowest
    (top,) = prune(schema.fields, {field.source_id})
    found = {}
    for group in file.filled_groups():
        source = file.read_leaves(group, {field.source_id: top})[field.source_id]
        for values, _ in split_rows([field], [leaf.type], [source]):
            found[partition_key(0, values)] = values[0]
            if len(found) > 1:
                one, other = (field.transform.to_human(leaf.type, value) for value in found.values())
                raise InvalidArgument(
                    f"{file.location} spans partitions: it has rows with {field.name}={one} and with "
                    f"{field.name}={other}. Append its rows instead, which splits them."
                )
    return next(iter(found.values()))
