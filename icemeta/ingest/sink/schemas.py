"""Whether rows fit a table's schema, and how to change the schema so that they do. Fields match by name."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from enum import IntEnum

from icemeta.data.columns import walk
from icemeta.errors import InvalidArgument
from icemeta.spec import (
    IcebergType,
    ListType,
    MapType,
    NestedField,
    Schema,
    StructType,
    TableMetadata,
    TimestampNanoType,
    TimestampType,
    TimestamptzNanoType,
    TimestamptzType,
    UnknownType,
    Update,
    can_promote,
    children,
)
from icemeta.spec.evolution import SchemaUpdate
from icemeta.spec.types import NestedType

# The row evolver goes from either precision to the other, and refuses a value that would change.
_PRECISIONS = ({TimestampType, TimestampNanoType}, {TimestamptzType, TimestamptzNanoType})


class Fit(IntEnum):
    """In order of severity."""

    SAME = 0
    DATA_CONVERSION_NEEDED = 1
    SCHEMA_UPDATE_NEEDED = 2


@dataclass(frozen=True, slots=True)
class Matching:
    """`keys_only` is for rows that only delete: the columns that they lack say nothing about the table."""

    case_sensitive: bool = True
    drop_unused_columns: bool = False
    keys_only: bool = False

    def pairs(
        self, incoming: Sequence[NestedField], columns: Sequence[NestedField]
    ) -> tuple[list[tuple[NestedField, NestedField | None]], list[NestedField]]:
        """Each incoming field with the column that it feeds, if any, and the columns that nothing feeds."""
        fold = str if self.case_sensitive else str.lower
        seen: dict[str, NestedField] = {}
        for field in incoming:
            if (other := seen.setdefault(fold(field.name), field)) is not field:
                raise InvalidArgument(f"Columns {other.name!r} and {field.name!r} would both fill the same column.")
        exact = {column.name: column for column in columns}
        folded = {fold(column.name): column for column in columns}
        pairs = [(field, exact.get(field.name) or folded.get(fold(field.name))) for field in incoming]
        fed = {column.field_id for _, column in pairs if column}
        return pairs, [column for column in columns if column.field_id not in fed]


def compare_schemas(
    incoming: Schema, table: Schema, *, case_sensitive: bool = True, drop_unused_columns: bool = False
) -> Fit:
    """What it takes to store rows of one schema under another. Ids and comments do not count."""
    return fit_of(incoming, table, Matching(case_sensitive, drop_unused_columns))


def fit_of(incoming: Schema, table: Schema, matching: Matching) -> Fit:
    return max(_findings(incoming.fields, table.fields, matching, _identifying(table)), default=Fit.SAME)


def _findings(
    incoming: Sequence[NestedField], columns: Sequence[NestedField], matching: Matching, identifying: set[int]
) -> Iterator[Fit]:
    pairs, unfed = matching.pairs(incoming, columns)
    if [field.name for field in incoming] != [column.name for column in columns]:
        yield Fit.DATA_CONVERSION_NEEDED
    if not matching.keys_only and any(matching.drop_unused_columns or _needs_value(column) for column in unfed):
        yield Fit.SCHEMA_UPDATE_NEEDED
    for field, column in pairs:
        if column is None:
            if not _is_untyped(field):
                yield Fit.SCHEMA_UPDATE_NEEDED
            continue
        # Nullability and type are separate findings: an optional int does not fit a required long.
        if _must_allow_nulls(field, column, matching, identifying):
            yield Fit.SCHEMA_UPDATE_NEEDED
        if _nest_alike(field, column):
            yield from _findings(children(field.type), children(column.type), matching, identifying)
        elif field.type != column.type:
            yield Fit.DATA_CONVERSION_NEEDED if _converts(field.type, column.type) else Fit.SCHEMA_UPDATE_NEEDED


def schema_changes(metadata: TableMetadata, incoming: Schema, matching: Matching) -> list[Update]:
    """The updates after which the current schema takes these rows."""
    update, identifying = SchemaUpdate(metadata), _identifying(metadata.schema())

    def evolve(fields: Sequence[NestedField], columns: Sequence[NestedField], parent: tuple[str, ...]) -> None:
        pairs, unfed = matching.pairs(fields, columns)
        order = []
        for field, column in pairs:
            path = (*parent, (column or field).name)
            if column:
                change(field, column, path)
            elif _is_untyped(field):
                continue
            else:
                update.add_column(path, _typed(field.type, ".".join(path)), field.doc)
            order.append(path)
        if matching.keys_only:
            return
        for column in unfed:
            if matching.drop_unused_columns:
                update.delete_column((*parent, column.name))
            elif _needs_value(column):
                if column.field_id in identifying:
                    raise InvalidArgument(f"The rows lack the identifier field {'.'.join((*parent, column.name))!r}.")
                update.make_column_optional((*parent, column.name))
        if [path[-1] for path in order] != [column.name for column in columns]:
            for path in reversed(order):
                update.move_first(path)

    def change(field: NestedField, column: NestedField, path: tuple[str, ...]) -> None:
        if _must_allow_nulls(field, column, matching, identifying):
            update.make_column_optional(path)
        if field.doc is not None and field.doc != column.doc:
            update.update_column(path, doc=field.doc)
        if _nest_alike(field, column):
            evolve(children(field.type), children(column.type), path)
        elif not _converts(field.type, column.type):
            update.update_column(path, field.type)

    evolve(incoming.fields, metadata.schema().fields, ())
    return update.updates()


def typed_fields(fields: Sequence[NestedField], parent: str = "") -> tuple[NestedField, ...]:
    """Without the columns of nothing but nulls, which are added once a batch shows their type."""
    return tuple(
        replace(field, type=_typed(field.type, parent + field.name)) for field in fields if not _is_untyped(field)
    )


def _typed(type_: IcebergType, name: str) -> IcebergType:
    match type_:
        case StructType() if fields := typed_fields(type_.fields, f"{name}."):
            return StructType(fields)
        case ListType():
            return replace(type_, element=_typed(type_.element, f"{name}.element"))
        case MapType():
            return replace(type_, value=_typed(type_.value, f"{name}.value"))
        case StructType() | UnknownType():
            # No file can hold such a column, and leaving it out would turn an empty list or struct into null.
            raise InvalidArgument(f"The new column {name!r} holds nothing that shows its type. Cast it to one.")
    return type_


def reads_back(old: Schema, current: Schema, matching: Matching) -> bool:
    """Whether rows that are written under an earlier schema would read as meant under today's.

    Not so if a column was dropped and its name used again, as the values would go to the dropped one.
    """
    for field in walk(old.fields):
        namesake = current.find_field(old.column_name(field.field_id) or "", matching.case_sensitive)
        if namesake and namesake.field_id != field.field_id:
            return False
        now = current.by_id.get(field.field_id)
        if now and not (_nest_alike(field, now) or can_promote(field.type, now.type, 3)):
            return False
        if now and ((now.required and not field.required) or now.write_default != field.write_default):
            return False
    for now in walk(current.fields):
        parents = current.path_of(now.field_id)[:-1]
        is_new = now.field_id not in old.by_id and all(parent.field_id in old.by_id for parent in parents)
        if is_new and (_needs_value(now) or now.write_default != now.initial_default):
            return False
    return True


def _identifying(schema: Schema) -> set[int]:
    return {field.field_id for field_id in schema.identifier_field_ids for field in schema.path_of(field_id)}


def _must_allow_nulls(field: NestedField, column: NestedField, matching: Matching, identifying: set[int]) -> bool:
    # Arrow fields are nullable by habit, and an identifier field cannot be. The row evolver refuses a real null.
    return column.required and not (field.required or matching.keys_only or column.field_id in identifying)


def _needs_value(column: NestedField) -> bool:
    return column.required and column.write_default is None


def _is_untyped(field: NestedField) -> bool:
    return isinstance(field.type, UnknownType)


def _nest_alike(field: NestedField, column: NestedField) -> bool:
    return isinstance(column.type, NestedType) and type(field.type) is type(column.type)


def _converts(incoming: IcebergType, column: IcebergType) -> bool:
    return can_promote(incoming, column, 3) or {type(incoming), type(column)} in _PRECISIONS
