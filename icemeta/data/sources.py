"""The columns of some Arrow data, each tied to the table's field id that it feeds."""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import count

import pyarrow as pa

from icemeta.errors import InvalidArgument
from icemeta.spec import NameMapping, NestedField, children
from icemeta.spec.arrow import FIELD_ID_KEY


class UnknownColumn(InvalidArgument):
    """The data has a column that the table lacks."""


@dataclass(frozen=True, slots=True)
class Source:
    """A field of the data. `leaf` is its column number in a Parquet file, where it holds no other fields."""

    name: str
    declared: pa.DataType
    type: pa.DataType
    """The `plain_type` of the declared one."""
    nullable: bool
    field_id: int | None
    children: tuple["Source", ...] = ()
    leaf: int = -1


def plain_type(type_: pa.DataType) -> pa.DataType:
    """The type of the values, whatever encoding or extension wraps them."""
    if isinstance(type_, pa.BaseExtensionType):
        return plain_type(type_.storage_type)
    if pa.types.is_dictionary(type_) or pa.types.is_run_end_encoded(type_):
        return plain_type(type_.value_type)
    return type_


def is_list(type_: pa.DataType) -> bool:
    return pa.types.is_nested(type_) and hasattr(type_, "value_field") and not pa.types.is_map(type_)


def _inner_fields(type_: pa.DataType) -> list[pa.Field]:
    """Writers name the parts of lists and maps as they like, so those get the spec's names."""
    if pa.types.is_struct(type_):
        return list(type_)
    if pa.types.is_map(type_):
        return [type_.key_field.with_name("key"), type_.item_field.with_name("value")]
    return [type_.value_field.with_name("element")] if is_list(type_) else []


def describe(fields: Iterable[pa.Field], leaves: Iterator[int] | None = None) -> tuple[Source, ...]:
    """Arrow fields as sources, with the field ids that they carry."""
    leaves = count() if leaves is None else leaves
    sources = []
    for field in fields:
        type_ = plain_type(field.type)
        inner = describe(_inner_fields(type_), leaves)
        stored_id = (field.metadata or {}).get(FIELD_ID_KEY, b"")
        field_id = int(stored_id) if stored_id.isdigit() else None
        sources.append(
            Source(field.name, field.type, type_, field.nullable, field_id, inner, -1 if inner else next(leaves))
        )
    return tuple(sources)


def flatten(sources: Iterable[Source]) -> Iterator[Source]:
    for source in sources:
        yield source
        yield from flatten(source.children)


def map_names(sources: Sequence[Source], mapping: NameMapping, path: tuple[str, ...] = ()) -> tuple[Source, ...]:
    """Give ids from a name mapping to the sources that have none."""
    mapped = []
    for source in sources:
        names = (*path, source.name)
        found = mapping.find(*names) if source.field_id is None else None
        field_id = found.field_id if found else source.field_id
        mapped.append(replace(source, field_id=field_id, children=map_names(source.children, mapping, names)))
    return tuple(mapped)


def match_names(
    sources: Sequence[Source], fields: Sequence[NestedField], case_sensitive: bool, drop_unknown: bool, parent: str = ""
) -> tuple[Source, ...]:
    """Give each source the id of the field of the same name, ignoring any id that it came with."""
    exact = {field.name: field for field in fields}
    taken: dict[int, str] = {}
    matched = []
    for source in sources:
        name = parent + source.name
        field = exact.get(source.name)
        if field is None and not case_sensitive:
            alike = [field for field in fields if field.name.lower() == source.name.lower()]
            if len(alike) > 1:
                raise InvalidArgument(f"Column {name!r} could be {alike[0].name!r} or {alike[1].name!r} of the table.")
            field = alike[0] if alike else None
        if field is None:
            if not drop_unknown:
                known = ", ".join(parent + known for known in exact)
                raise UnknownColumn(f"The table has no column {name!r}, only {known}. Add it, or leave it out.")
            matched.append(replace(source, field_id=None))
            continue
        if field.field_id in taken:
            raise InvalidArgument(f"Columns {taken[field.field_id]!r} and {name!r} would both fill {field.name!r}.")
        taken[field.field_id] = name
        # Where the two are of different kinds, conversion says so better than a complaint about a child would.
        inner = children(field.type)
        lenient = drop_unknown or not inner or not pa.types.is_struct(source.type)
        inside = match_names(source.children, inner, case_sensitive, lenient, f"{name}.")
        matched.append(replace(source, field_id=field.field_id, children=inside))
    return tuple(matched)


def keep(sources: Iterable[Source], ids: Collection[int]) -> tuple[Source, ...]:
    """The sources with these ids, as a Parquet reader returns them when asked for their leaves alone."""
    return tuple(_narrow(source, ids) for source in sources if source.field_id in ids)


def _narrow(source: Source, ids: Collection[int]) -> Source:
    if all(inner.field_id is None for inner in source.children):
        # A primitive, or a variant, whose parts have no ids and are all needed.
        return source
    if pa.types.is_map(source.type):
        return replace(source, children=(source.children[0], _narrow(source.children[1], ids)))
    # Only a leaf records whether its parent is null, so one is read even if none is wanted.
    return replace(source, children=keep(source.children, ids) or (_narrow(source.children[0], ids),))
