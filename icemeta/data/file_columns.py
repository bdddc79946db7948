"""The columns of a Parquet file, and which of them to read for some fields.

A table's files have few distinct schemas, and for a wide one this costs more than decoding a small file. So it is
worked out once for each schema.
"""

from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import lru_cache

import pyarrow as pa

from icemeta.data.columns import walk
from icemeta.data.sources import Source, describe, flatten, keep, map_names
from icemeta.spec import NameMapping, NestedField, children
from icemeta.spec.arrow import type_to_arrow

_CACHED_SCHEMAS = 64


@dataclass(frozen=True, slots=True)
class _Keyed:
    """Arrow's own comparison of schemas ignores field ids."""

    key: bytes
    schema: pa.Schema = field(compare=False)


class FileColumns:
    """`has_ids` and `lacks_ids` say whether any top-level column has an id, and any column at any depth has none."""

    def __init__(self, sources: tuple[Source, ...]) -> None:
        self.sources = sources
        self.has_ids = any(source.field_id is not None for source in sources)
        self.lacks_ids = any(source.field_id is None for source in flatten(sources))


@dataclass(frozen=True, slots=True)
class Selection:
    """The Parquet columns to read, and the `sources` that they come back as.

    `places` has for each field its place among those if it needs no conversion, and else None.
    """

    leaves: list[int]
    sources: tuple[Source, ...]
    places: list[int | None]


def columns_of(schema: pa.Schema) -> FileColumns:
    return _described(_Keyed(schema.remove_metadata().serialize().to_pybytes(), schema))


@lru_cache(_CACHED_SCHEMAS)
def _described(keyed: _Keyed) -> FileColumns:
    return FileColumns(describe(keyed.schema))


@lru_cache(_CACHED_SCHEMAS)
def mapped(columns: FileColumns, mapping: NameMapping) -> FileColumns:
    return FileColumns(map_names(columns.sources, mapping))


@lru_cache(4 * _CACHED_SCHEMAS)
def select(columns: FileColumns, fields: Sequence[NestedField]) -> Selection:
    sources = keep(columns.sources, {inner.field_id for inner in walk(fields)})
    by_id = {source.field_id: place for place, source in reversed(list(enumerate(sources)))}

    def place_if_exact(wanted: NestedField) -> int | None:
        place = by_id.get(wanted.field_id)
        if place is None or children(wanted.type) or sources[place].children:
            return None
        return place if sources[place].declared == type_to_arrow(wanted.type) else None

    leaves = [source.leaf for source in flatten(sources) if not source.children]
    return Selection(leaves, sources, [place_if_exact(wanted) for wanted in fields])
