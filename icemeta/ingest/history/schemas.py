"""The columns that a batch brings: for a new table, or as additions to one."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from icemeta.data.sources import Source, describe, is_list
from icemeta.errors import InvalidArgument
from icemeta.ingest.history.batch import Batch, Part, about, collect
from icemeta.ingest.history.policy import Binding, HistoryPolicy
from icemeta.spec import NestedField, Schema, TableMetadata, Update, children
from icemeta.spec.arrow import schema_from_arrow
from icemeta.spec.evolution import SchemaUpdate


def new_columns(metadata: TableMetadata, parts: Sequence[Part]) -> list[Update]:
    """The updates that add, as optional, each field that the table lacks. No existing field changes."""
    evolution = SchemaUpdate(metadata)
    schema = metadata.schema()
    wanted: dict[tuple[str, ...], pa.DataType] = {}
    for part in parts:
        for path, type_ in _unknown(describe(part.rows.schema), schema.fields):
            with about(part):
                wanted[path] = _unify(path[-1], wanted.get(path, type_), type_)
    for path, type_ in wanted.items():
        added = _table_schema(pa.schema([(path[-1], type_)]), metadata.format_version).fields[0]
        evolution.add_column(path, added.type)
    return evolution.updates() if wanted else []


def _unknown(
    sources: Sequence[Source], fields: Sequence[NestedField], parent: tuple[str, ...] = ()
) -> Iterator[tuple[tuple[str, ...], pa.DataType]]:
    known = {field.name: field for field in fields}
    for source in sources:
        path = (*parent, source.name)
        if source.name not in known:
            yield path, source.declared
        elif inner := children(known[source.name].type):
            yield from _unknown(source.children, inner, path)


def _unify(name: str, one: pa.DataType, other: pa.DataType) -> pa.DataType:
    try:
        both = [pa.schema([(name, type_)]) for type_ in (one, other)]
        return pa.unify_schemas(both, promote_options="permissive").types[0]
    except pa.ArrowException as error:
        raise InvalidArgument(f"Column {name!r} is {other} here, and {one} earlier in the batch.") from error


def _table_schema(arrow_schema: pa.Schema, format_version: int = 2) -> Schema:
    return schema_from_arrow(pa.schema([_for_table(field) for field in arrow_schema]), format_version=format_version)


def _for_table(field: pa.Field) -> pa.Field:
    """Optional, without another table's field id, and text where no value says what it is."""
    type_ = field.type
    if pa.types.is_null(type_):
        type_ = pa.string()
    elif pa.types.is_struct(type_):
        type_ = pa.struct([_for_table(inner) for inner in type_])
    elif pa.types.is_map(type_):
        type_ = pa.map_(_for_table(type_.key_field).with_nullable(False), _for_table(type_.item_field))
    elif is_list(type_):
        type_ = pa.list_(_for_table(type_.value_field))
    return pa.field(field.name, type_)


def history_schema(data: Any, policy: HistoryPolicy) -> Schema:
    """The schema for a new table that is to take this batch. It raises whatever ingesting the batch there would."""
    parts = collect(data, policy)
    if not parts:
        raise InvalidArgument("The batch has no columns to make a schema from.")
    types: dict[str, pa.DataType] = {}
    for part in parts:
        for field in part.rows.schema:
            with about(part):
                types[field.name] = _unify(field.name, types.get(field.name, field.type), field.type)
    schema = _table_schema(pa.schema(types.items()))
    batch = Batch(parts, schema, Binding.of(policy, schema))
    nothing = np.zeros(len(batch.identities), bool)
    batch.refuse_conflicts(stored=nothing, differs=nothing)
    return schema
