"""Entries as values, built from columns a field at a time rather than an entry at a time."""

from collections.abc import Iterable
from dataclasses import fields
from itertools import islice, repeat
from typing import Any

import numpy as np
import pyarrow as pa

from icemeta.avro.vectors import Ints, to_arrow
from icemeta.manifests.avro_schemas import BOUND_MAPS, COUNT_MAPS
from icemeta.manifests.building import build_all
from icemeta.manifests.entries import DataFile, EntryStatus, FileContent, ManifestEntry
from icemeta.manifests.layout import ManifestLayout
from icemeta.manifests.wire import ENTRY_HEADER
from icemeta.spec import StructType
from icemeta.spec.arrow import to_internal_list
from icemeta.spec.arrow.buffers import stored

_STATISTICS = (*COUNT_MAPS, *BOUND_MAPS)
_FILE_FIELDS = tuple(field.name for field in fields(DataFile) if field.name not in ("partition", "spec_id"))


def entry_column_names(layout: ManifestLayout, stats: bool) -> list[str]:
    return [
        *ENTRY_HEADER,
        *(name for name in _FILE_FIELDS if stats or name not in _STATISTICS),
        *(f"partition.{field.field_id}" for field in layout.partition_type.fields),
    ]


def entries_from_columns(table: pa.Table, layout: ManifestLayout) -> list[ManifestEntry]:
    """`table` has the columns of `entry_column_names`, with inheritance applied."""
    return build_all(ManifestEntry, len(table), entry_fields(table, layout))


def entry_fields(table: pa.Table, layout: ManifestLayout) -> dict[str, list[Any]]:
    """For each field of `ManifestEntry`, its values."""
    values = {name: _values(table, name) for name in _FILE_FIELDS}
    values["content"] = map(tuple(FileContent).__getitem__, values["content"])
    values["spec_id"] = repeat(layout.spec.spec_id)
    partitions, places = distinct_partitions(table, layout.partition_type)
    values["partition"] = map(partitions.__getitem__, places.tolist())
    header = {name: list(_values(table, name)) for name in ENTRY_HEADER}
    header["status"] = list(map(tuple(EntryStatus).__getitem__, header["status"]))
    return {**header, "data_file": build_all(DataFile, len(table), values)}


def distinct_partitions(table: pa.Table, kind: StructType) -> tuple[list[tuple[Any, ...]], Ints]:
    """The partitions in the `partition.<field id>` columns, and each row's place among them."""
    columns = [table[f"partition.{field.field_id}"].combine_chunks() for field in kind.fields]
    places, count = np.zeros(len(table), np.int64), min(1, len(table))
    for field, column in zip(kind.fields, columns, strict=True):
        if column.null_count < len(column):
            own, own_count = _numbered(stored(field.type, column))
            places, count = _numbered(to_arrow(places * own_count + own))
    examples = np.empty(count, np.int64)
    examples[places] = np.arange(len(table))
    rows = to_arrow(examples)
    values = [to_internal_list(f.type, column.take(rows)) for f, column in zip(kind.fields, columns, strict=True)]
    return list(zip(*values, strict=True)) if values else [()], places


def _numbered(array: pa.Array) -> tuple[Ints, int]:
    if pa.types.is_floating(array.type):  # by their bits, since the two zeros are different partitions
        array = array.view(pa.binary(array.type.byte_width))
    encoded = array.dictionary_encode("encode")
    return encoded.indices.to_numpy().astype(np.int64), len(encoded.dictionary)


def _values(table: pa.Table, name: str) -> Iterable[Any]:
    if name not in table.column_names or table[name].null_count == len(table):
        return repeat(None, len(table))
    array = table[name].combine_chunks()
    if name == "file_format":
        encoded = array.dictionary_encode()
        return map([text.upper() for text in encoded.dictionary.to_pylist()].__getitem__, _flat(encoded.indices))
    if not pa.types.is_nested(array.type):
        return _flat(array)
    sizes = np.diff(array.offsets.to_numpy()).tolist()
    collections: Iterable[Any]
    if pa.types.is_map(array.type):
        collections = map(dict, map(islice, repeat(zip(_flat(array.keys), _flat(array.items), strict=True)), sizes))
    else:
        collections = map(tuple, map(islice, repeat(iter(_flat(array.values))), sizes))
    if not array.null_count:
        return collections
    return [value if valid else None for value, valid in zip(collections, _flat(array.is_valid()), strict=True)]


def _flat(array: pa.Array) -> list[Any]:
    # NumPy makes Python values several times as fast, but turns integers with nulls into floats.
    by_numpy = pa.types.is_string(array.type) or (pa.types.is_integer(array.type) and not array.null_count)
    values: list[Any] = array.to_numpy(zero_copy_only=False).tolist() if by_numpy else array.to_pylist()
    return values
