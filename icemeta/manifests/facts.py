"""An Arrow table of file facts, brought to one column for each field of a data file and checked."""

from collections.abc import Callable, Iterable, Sequence
from itertools import chain
from operator import attrgetter
from types import NoneType
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from icemeta.avro.vectors import Ints, Mask, from_arrow, to_arrow
from icemeta.errors import IcemetaError, InvalidArgument
from icemeta.manifests.avro_schemas import BOUND_MAPS, COUNT_MAPS
from icemeta.manifests.encoding import EntryEncoder
from icemeta.manifests.entries import DataFile, EntryStatus, FileContent, ManifestEntry
from icemeta.manifests.layout import ManifestLayout
from icemeta.manifests.partitions import partition_encoder
from icemeta.manifests.writing import encode_checked
from icemeta.runtime import chunked
from icemeta.spec.arrow import arrow_to_bounds, from_internal_list, type_to_arrow
from icemeta.spec.arrow.buffers import storage_type

_PLAIN = {
    **dict.fromkeys(("file_path", "file_format", "referenced_data_file"), pa.string()),
    **dict.fromkeys(("record_count", "file_size_in_bytes", "content_offset", "content_size_in_bytes"), pa.int64()),
    **dict.fromkeys(("content", "spec_id", "sort_order_id"), pa.int32()),
    "key_metadata": pa.binary(),
    "split_offsets": pa.list_(pa.int64()),
    "equality_ids": pa.list_(pa.int32()),
}
_MAPS = {
    **dict.fromkeys(COUNT_MAPS, pa.map_(pa.int32(), pa.int64())),
    **dict.fromkeys(BOUND_MAPS, pa.map_(pa.int32(), pa.binary())),
}
_PYTHON_TYPES = {pa.string(): str, pa.binary(): bytes, pa.int32(): int, pa.int64(): int}
_FILES_PER_CHUNK = 10_000
_REQUIRED = ("file_path", "record_count", "file_size_in_bytes")
_DEFAULTS = {"file_format": "PARQUET", "content": 0}
# They tell how a file came into the table that it was read from. The commit that adds it assigns them anew.
_ASSIGNED = ("snapshot_id", "sequence_number", "file_sequence_number", "first_row_id")


def _any_of(*tests: Callable[[pa.DataType], bool]) -> Callable[[pa.DataType], bool]:
    return lambda kind: any(test(kind) for test in tests)


_types = pa.types
_is_binary = _any_of(_types.is_binary, _types.is_large_binary, _types.is_binary_view, _types.is_fixed_size_binary)
_is_list = _any_of(_types.is_list, _types.is_large_list)
_FAMILIES = (
    _any_of(_types.is_string, _types.is_large_string, _types.is_string_view),
    *(_is_binary, _types.is_integer, _types.is_floating, _types.is_decimal, _types.is_boolean),
    *(_types.is_date, _types.is_time, _types.is_timestamp),
)


def checked_columns(facts: pa.Table, layout: ManifestLayout) -> dict[str, pa.Array]:
    """Every field by name, each map whole, and partition fields as `partition.<field id>`."""
    if len(set(facts.column_names)) < facts.num_columns:
        raise InvalidArgument("Two columns of the file facts have the same name")
    given = {name: facts[name].combine_chunks() for name in facts.column_names if name not in _ASSIGNED}
    rows = facts.num_rows
    for name in _REQUIRED:
        if name not in given:
            raise InvalidArgument(f"The file facts have no column {name}")
    status = _cast("status", given.pop("status", pa.nulls(rows)), pa.int32())
    columns = {name: _cast(name, given.pop(name, pa.nulls(rows)), kind) for name, kind in _PLAIN.items()}
    for name, default in _DEFAULTS.items():
        columns[name] = columns[name].fill_null(default)
    columns["file_format"] = pc.ascii_upper(columns["file_format"])
    columns |= _partition_columns(given, layout)
    for name, kind in _MAPS.items():
        by_id = {key: given.pop(key) for key in list(given) if key.startswith(f"{name}.")}
        if by_id and name in given:
            raise InvalidArgument(f"The file facts give {name} both as a map and as {next(iter(by_id))}")
        columns[name] = _gather(name, by_id, layout) if by_id else _cast(name, given.pop(name, pa.nulls(rows)), kind)
    if given:
        raise InvalidArgument(f"The file facts have a column {next(iter(given))}, which is no field of a data file")

    _refuse(columns, from_arrow(status)[0] == EntryStatus.DELETED, "its status is DELETED")
    for name in (*_MAPS, "split_offsets", "equality_ids"):
        _check_items(columns, name)
    _check_rules(columns, layout)
    return columns


def facts_of(files: Sequence[DataFile], layout: ManifestLayout) -> pa.Table | None:
    """The files as a table, or None if a value is unusual or wrong, which is then for the plain writer to judge."""
    try:
        chunks = chunked(files, _FILES_PER_CHUNK)
        return pa.concat_tables([_table_of(chunk, layout) for chunk in chunks])
    except (pa.ArrowException, IcemetaError, TypeError, ValueError, OverflowError, AttributeError):
        return None


def _table_of(files: Sequence[DataFile], layout: ManifestLayout) -> pa.Table:
    def require(values: Iterable[Any], *kinds: type) -> None:
        # Arrow would take text for bytes and 1.0 for 1.
        if not set(map(type, values)).issubset(kinds):
            raise TypeError

    require(files, DataFile)
    columns = {}
    for name, kind in (_PLAIN | _MAPS).items():
        values = list(map(attrgetter(name), files))
        if name in _MAPS:
            require(chain.from_iterable(filter(None, values)), int)
            require(chain.from_iterable(map(dict.values, filter(None, values))), _PYTHON_TYPES[kind.item_type])
        elif _is_list(kind):
            require(chain.from_iterable(filter(None, values)), int)
        elif name == "content":
            require(values, FileContent)
        else:
            require(values, _PYTHON_TYPES[kind], *([] if name in _DEFAULTS else [NoneType]))
        columns[name] = pa.array(values, kind)
    partitions = [file.partition for file in files]
    require(partitions, tuple)
    for field, stored in zip(layout.partition_type.fields, zip(*partitions, strict=True), strict=True):
        encode = partition_encoder(field.type)
        for _, value in {(type(value), value) for value in stored if value is not None}:
            encode(value)
        columns[f"partition.{field.field_id}"] = from_internal_list(field.type, stored)
    return pa.table(columns)


def items_of(array: pa.Array) -> tuple[Ints, pa.Array]:
    """The items of a list or map array, and the offsets of its rows among them."""
    offsets = from_arrow(array.offsets)[0]
    return offsets - offsets[0], array.values.slice(offsets[0], offsets[-1] - offsets[0])


def valid_rows(array: pa.Array) -> Mask:
    return from_arrow(array.is_valid())[0].astype(np.bool_)


def _cast(name: str, array: pa.Array, wanted: pa.DataType) -> pa.Array:
    if array.null_count == len(array):
        return pa.nulls(len(array), wanted)
    array = array.dictionary_decode() if _types.is_dictionary(array.type) else array
    if not _castable(array.type, wanted):
        raise InvalidArgument(f"Column {name} of the file facts has the type {array.type}, and should have {wanted}")
    try:
        if _types.is_integer(array.type) and _types.is_temporal(wanted):
            array = array.cast(pa.int32() if wanted.bit_width == 32 else pa.int64())
        return array.cast(wanted)
    except pa.ArrowException as error:
        raise InvalidArgument(f"Column {name} of the file facts does not fit {wanted}: {error}") from error


def _castable(found: pa.DataType, wanted: pa.DataType) -> bool:
    """Arrow would also parse text and cut timestamps to dates, which here can only hide a mistake."""
    found, wanted = storage_type(found), storage_type(wanted)
    if _types.is_map(found) and _types.is_map(wanted):
        return _castable(found.key_type, wanted.key_type) and _castable(found.item_type, wanted.item_type)
    if _is_list(found) and _is_list(wanted):
        return _castable(found.value_type, wanted.value_type)
    if _types.is_null(found) or (_types.is_integer(found) and _types.is_temporal(wanted)):
        return True
    return any(family(found) and family(wanted) for family in _FAMILIES)


def _partition_columns(given: dict[str, pa.Array], layout: ManifestLayout) -> dict[str, pa.Array]:
    if "partition" in given:
        struct = given.pop("partition")
        if not _types.is_struct(struct.type):
            raise InvalidArgument(f"Column partition of the file facts has the type {struct.type}, and is not a struct")
        given |= {f"partition.{field.name}": child for field, child in zip(struct.type, struct.flatten(), strict=True)}
    columns = {}
    for field in layout.partition_type.fields:
        by_id, by_name = f"partition.{field.field_id}", f"partition.{field.name}"
        name = by_id if by_id in given else by_name
        if name not in given:
            raise InvalidArgument(f"The file facts have no column {by_name} (or {by_id})")
        columns[by_id] = _cast(name, given.pop(name), type_to_arrow(field.type))
    return columns


def _gather(name: str, by_id: dict[str, pa.Array], layout: ManifestLayout) -> pa.Array:
    """One map from a column for each field id. A row with no value at all gets null."""
    ids, arrays = [], []
    for column, array in by_id.items():
        suffix = column.partition(".")[2]
        if not (suffix.isdecimal() and len(suffix) <= 10 and int(suffix) < 1 << 31):
            raise InvalidArgument(f"Column {column} of the file facts should end in a field id, as {name}.1 does")
        ids.append(int(suffix))
        field = layout.schema.find_field(ids[-1])
        if name in BOUND_MAPS and field and array.null_count < len(array) and not _is_binary(array.type):
            array = arrow_to_bounds(field.type, _cast(column, array, type_to_arrow(field.type)))
        arrays.append(_cast(column, array, _MAPS[name].item_type))
    rows = len(arrays[0])
    values = pa.concat_arrays(arrays)
    present = valid_rows(values).reshape(len(ids), rows).T
    row, position = np.nonzero(present)
    counts = present.sum(axis=1)
    offsets = to_arrow(np.concatenate(([0], counts.cumsum())).astype(np.int32), np.append(counts > 0, True))
    keys = to_arrow(np.array(ids, np.int32)[position])
    return pa.MapArray.from_arrays(offsets, keys, values.take(to_arrow(position * rows + row)))


def _refuse(columns: dict[str, pa.Array], faulty: Mask, fault: str) -> None:
    if faulty.any():
        raise InvalidArgument(f"{columns['file_path'][int(faulty.argmax())].as_py()!r}: {fault}")


def _rows_with(offsets: Ints, items: Mask) -> Mask:
    """Which rows have one of these items."""
    rows = np.zeros(len(offsets) - 1, np.bool_)
    rows[offsets.searchsorted(np.flatnonzero(items), "right") - 1] = True
    return rows


def _steps(offsets: Ints, values: Ints) -> Ints:
    """Whether each item is below (-1), at (0) or above (1) the one before it. The first of a row counts as above."""
    steps = np.ones(len(values) + 1, np.int64)
    steps[1:-1] = (values[1:] > values[:-1]).astype(np.int64) - (values[1:] < values[:-1])
    steps[offsets] = 1
    return steps[:-1]


def _check_items(columns: dict[str, pa.Array], name: str) -> None:
    offsets, items = items_of(columns[name])
    present = valid_rows(columns[name])
    values = items.field(1) if name in _MAPS else items
    if values.null_count:
        _refuse(columns, _rows_with(offsets, ~valid_rows(values)) & present, f"invalid {name}: it holds a null")
    if name in _MAPS and (_steps(offsets, keys := from_arrow(items.field(0))[0]) <= 0).any():
        in_order = np.sort((np.repeat(np.arange(len(present)), np.diff(offsets)) << 33) + keys)
        repeated = _rows_with(offsets, _steps(offsets, in_order) == 0)
        _refuse(columns, repeated & present, f"invalid {name}: it holds a field id twice")


def _check_rules(columns: dict[str, pa.Array], layout: ManifestLayout) -> None:
    """Put one file of each kind through the plain writer's checks, so that the rules are written only once.

    Files are of one kind if they agree in all that those rules look at.
    """
    traits: list[Any] = [valid_rows(columns[name]) for name in _PLAIN]
    traits += [from_arrow(columns[name])[0] < 0 for name, kind in _PLAIN.items() if kind == pa.int64()]
    traits += [from_arrow(columns[name])[0] for name in ("content", "spec_id")]
    traits.append(from_arrow(columns["file_format"].dictionary_encode().indices)[0])
    traits.append(from_arrow(pc.binary_length(columns["file_path"]))[0] == 0)
    traits.append(np.diff(items_of(columns["equality_ids"])[0]) > 0)
    offsets, splits = items_of(columns["split_offsets"])
    traits.append(_rows_with(offsets, _steps(offsets, from_arrow(splits)[0]) < 0))
    varying = [trait for trait in traits if (trait != trait[0]).any()]
    examples = np.unique(np.column_stack(varying), axis=0, return_index=True)[1] if varying else [0]

    encoder, partition = EntryEncoder(layout), (None,) * len(layout.partition_type.fields)
    for row in sorted(examples):
        file = DataFile(partition=partition, **{name: columns[name][row].as_py() for name in _PLAIN})
        encode_checked(encoder, ManifestEntry(EntryStatus.ADDED, file))
