"""INT96 timestamps. Hive and Spark store instants in them, and the type has no way to say so."""

from collections.abc import Iterator, Sequence

import pyarrow as pa
import pyarrow.parquet as pq

from icemeta.data.sources import is_list, plain_type
from icemeta.spec import NestedField, TimestampNanoType, TimestampType, children


def with_instants(schema: pa.Schema, footer: pq.FileMetaData, known: Sequence[NestedField] = ()) -> pa.Schema:
    """A file's schema with its INT96 columns in UTC, but for those that the table's `known` fields give no zone."""
    stored = footer.schema
    is_int96 = [stored.column(index).physical_type == "INT96" for index in range(len(stored))]
    return pa.schema(_by_name(list(schema), known, iter(is_int96))) if any(is_int96) else schema


def _by_name(fields: Sequence[pa.Field], known: Sequence[NestedField], is_int96: Iterator[bool]) -> list[pa.Field]:
    named = {field.name: field for field in known}
    return [_retyped(field, named.get(field.name), is_int96) for field in fields]


def _retyped(field: pa.Field, known: NestedField | None, is_int96: Iterator[bool]) -> pa.Field:
    type_, inside = plain_type(field.type), children(known.type) if known else ()
    first, last = (inside[0], inside[-1]) if inside else (None, None)
    if pa.types.is_struct(type_):
        return field.with_type(pa.struct(_by_name(list(type_), inside, is_int96)))
    if pa.types.is_map(type_):
        key = _retyped(type_.key_field, first, is_int96)
        return field.with_type(pa.map_(key, _retyped(type_.item_field, last, is_int96)))
    if is_list(type_):
        return field.with_type(pa.list_(_retyped(type_.value_field, first, is_int96)))
    if not next(is_int96):
        return field
    zoneless = known is not None and isinstance(known.type, TimestampType | TimestampNanoType)
    return field.with_type(pa.timestamp("us", None if zoneless else "UTC"))
