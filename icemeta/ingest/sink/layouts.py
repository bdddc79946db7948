"""Choosing, among a table's schemas and specs, those that a batch is written under. Nothing here does I/O."""

from collections.abc import Hashable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import pyarrow as pa

from icemeta.api.arguments import several
from icemeta.data.columns import prune, walk
from icemeta.data.conform import RowEvolver
from icemeta.data.deletes import equality_field_ids
from icemeta.data.partitions import check_writable
from icemeta.data.sources import describe, flatten, match_names
from icemeta.errors import InvalidArgument, Unsupported
from icemeta.ingest.sink.batches import SinkBatch
from icemeta.ingest.sink.routing import Distribution, require_keyed_partitions
from icemeta.ingest.sink.schemas import Fit, Matching, fit_of, reads_back, schema_changes, typed_fields
from icemeta.spec import PartitionSpec, Schema, SortOrder, TableMetadata, Transform, Update
from icemeta.spec.arrow import schema_from_arrow
from icemeta.spec.evolution import SpecUpdate
from icemeta.spec.terms import parse_term


@dataclass(frozen=True, slots=True)
class Layout:
    """How a batch is stored. `evolver` converts its rows to `schema`, which for mere deletes holds only the key."""

    schema: Schema
    spec: PartitionSpec
    sort_order: SortOrder
    equality_ids: tuple[int, ...]
    evolvers: tuple[RowEvolver, ...] = field(compare=False, repr=False)

    def evolver(self, rows: pa.Table) -> pa.Table:
        for evolve in self.evolvers:
            rows = evolve(rows)
        return rows


@dataclass(frozen=True, slots=True)
class Shape:
    """All about a batch that decides its layout. Equal shapes are equal values, whatever objects they came from."""

    columns: pa.Schema = field(compare=False)
    fingerprint: Hashable
    declared: Schema | None
    partition_by: PartitionSpec | tuple[str, ...] | None
    equality_fields: tuple[str, ...]
    deletes: bool
    hashed: bool
    matching: Matching

    @classmethod
    def of(cls, batch: SinkBatch, matching: Matching) -> "Shape":
        changes, partition_by = batch.changes, batch.partition_by
        deletes = bool(batch.upsert or (batch.kind_column is not None and changes.deletes.any()))
        # A batch of changes that happens to be empty must not drop the columns that it lacks either.
        keys_only = batch.kind_column is not None and not changes.stores.any()
        return cls(
            changes.rows.schema,
            changes.rows.schema.serialize().to_pybytes(),
            batch.schema,
            partition_by if isinstance(partition_by, PartitionSpec | None) else tuple(several(partition_by)),
            tuple(several(batch.equality_fields or ())),
            deletes,
            Distribution.of(batch.distribution) is Distribution.HASH,
            replace(matching, keys_only=True) if keys_only else matching,
        )

    def incoming(self, format_version: int) -> Schema:
        return self.declared or schema_from_arrow(self.columns, format_version=format_version)

    def terms(self) -> Sequence[str] | None:
        """The partitioning as text, which names columns and so means the same in every schema."""
        if not isinstance(self.partition_by, PartitionSpec):
            return self.partition_by
        own = self.incoming(2)
        return [_term(own, part.source_id, part.transform) for part in self.partition_by.fields if not part.is_void]

    def definition(self, format_version: int) -> tuple[Schema, PartitionSpec]:
        """The schema and spec for a new table."""
        incoming = self.incoming(format_version)
        schema = replace(incoming, fields=typed_fields(incoming.fields))
        terms = [parse_term(schema, term, self.matching.case_sensitive) for term in self.terms() or ()]
        return schema, PartitionSpec.of(schema, *(_term(schema, source.field_id, how) for source, how in terms))


def _term(schema: Schema, source_id: int, transform: Transform) -> str:
    quoted = (schema.column_name(schema.field(source_id).field_id) or "").replace('"', '""')
    return f'{transform}("{quoted}")'


def find_layout(metadata: TableMetadata, shape: Shape) -> Layout | None:
    """None if the table must change first. Rows of an earlier shape take earlier ids, and never evolve a table back."""
    for schema in _fitting_schemas(metadata, shape):
        if spec := _find_spec(metadata, schema, shape):
            return _layout(metadata, schema, spec, shape)
    return None


def schema_updates_for(metadata: TableMetadata, shape: Shape) -> list[Update]:
    if find_layout(metadata, shape):
        return []
    incoming, matching = shape.incoming(metadata.format_version), _matching_today(metadata, shape)
    if fit_of(incoming, metadata.schema(), matching) is not Fit.SCHEMA_UPDATE_NEEDED:
        return []
    return schema_changes(metadata, incoming, matching)


def spec_updates_for(metadata: TableMetadata, shape: Shape) -> list[Update]:
    terms = shape.terms()
    if terms is None or find_layout(metadata, shape):
        return []
    return SpecUpdate(metadata, case_sensitive=shape.matching.case_sensitive).set_fields(*terms).updates()


def require_layout(metadata: TableMetadata, shape: Shape) -> Layout:
    if layout := find_layout(metadata, shape):
        return layout
    raise InvalidArgument(
        f"No schema and spec can be made for rows of\n{shape.incoming(metadata.format_version)}\n"
        f"in a table of\n{metadata.schema()}"
    )


def _matching_today(metadata: TableMetadata, shape: Shape) -> Matching:
    """Only a new shape drops columns. An old one, as in a replay, would drop those that came after it."""
    if shape.matching.drop_unused_columns:
        incoming = shape.incoming(metadata.format_version)
        if any(fit_of(incoming, old, shape.matching) is not Fit.SCHEMA_UPDATE_NEEDED for old in metadata.schemas):
            return replace(shape.matching, drop_unused_columns=False)
    return shape.matching


def _fitting_schemas(metadata: TableMetadata, shape: Shape) -> Iterator[Schema]:
    """Those that need no conversion first, and among equals the current one, then the newest."""
    incoming, current = shape.incoming(metadata.format_version), metadata.schema()
    convertible = []
    for schema in (current, *(old for old in reversed(metadata.schemas) if old.schema_id != current.schema_id)):
        fit = fit_of(incoming, schema, _matching_today(metadata, shape) if schema is current else shape.matching)
        if fit is not Fit.SCHEMA_UPDATE_NEEDED and (schema is current or reads_back(schema, current, shape.matching)):
            if fit is Fit.SAME:
                yield schema
            else:
                convertible.append(schema)
    yield from convertible


def _find_spec(metadata: TableMetadata, schema: Schema, shape: Shape) -> PartitionSpec | None:
    terms, default = shape.terms(), metadata.spec()
    if terms is None:
        return default if all(part.is_void or part.source_id in schema.by_id for part in default.fields) else None
    try:
        parsed = [parse_term(schema, term, shape.matching.case_sensitive) for term in terms]
    except InvalidArgument:
        # This schema lacks the column. A term that is wrong for every schema is refused by the spec's update.
        return None
    wanted = [(source.field_id, transform) for source, transform in parsed]
    for spec in (default, *reversed(metadata.partition_specs)):
        found = [(part.source_id, part.transform) for part in spec.fields if not part.is_void]
        # Format v1 cannot put a new field before one that stays, so there the order cannot be asked for.
        if found == wanted or (metadata.format_version == 1 and set(found) == set(wanted)):
            return spec
    return None


def _layout(metadata: TableMetadata, schema: Schema, spec: PartitionSpec, shape: Shape) -> Layout:
    check_writable(spec)
    case_sensitive, ids = shape.matching.case_sensitive, _equality_ids(metadata, schema, shape)
    if shape.deletes and metadata.format_version < 2:
        raise Unsupported("Format version 1 has no delete files, so it takes no upserts or deletes. Upgrade the table.")
    if shape.deletes and not ids:
        raise InvalidArgument("Upserts and deletes need equality_fields, or a schema with identifier fields.")
    if shape.deletes or shape.hashed:
        require_keyed_partitions(schema, spec, ids)
    # Filled with nulls, a forgotten key column would delete other rows than were meant.
    sources = match_names(describe(shape.columns), schema.fields, case_sensitive, drop_unknown=True)
    given = {source.field_id for source in flatten(sources)}
    if missing := [field_id for field_id in ids if field_id not in given]:
        raise InvalidArgument(f"The rows lack the equality field {schema.column_name(missing[0])!r}.")
    columns, evolvers = shape.columns, []
    if shape.matching.keys_only and ids:
        schema = key_schema(schema, ids)
    elif shape.declared:
        evolvers.append(RowEvolver(columns, shape.declared, case_sensitive=case_sensitive))
        columns = evolvers[0].arrow_schema
    # The comparison has shown that all the columns which the schema lacks hold nothing, or belong to mere deletes.
    evolvers.append(RowEvolver(columns, schema, case_sensitive=case_sensitive, drop_unknown=True))
    return Layout(schema, spec, metadata.sort_order(), ids, tuple(evolvers))


def _equality_ids(metadata: TableMetadata, schema: Schema, shape: Shape) -> tuple[int, ...]:
    columns: Sequence[str | int] = shape.equality_fields
    if not columns and shape.declared:
        columns = [shape.declared.column_name(field_id) or "" for field_id in shape.declared.identifier_field_ids]
    columns = columns or metadata.schema().identifier_field_ids
    if not columns:
        return ()
    ids = equality_field_ids(schema, columns, shape.matching.case_sensitive)
    for each in walk(prune(schema.fields, ids)):
        if shape.deletes and each.field_id not in metadata.schema().by_id:
            raise InvalidArgument(f"The equality field {schema.column_name(each.field_id)!r} was dropped.")
    return tuple(sorted(ids))


def key_schema(schema: Schema, equality_ids: Sequence[int]) -> Schema:
    return Schema(prune(schema.fields, equality_ids), schema.schema_id)
