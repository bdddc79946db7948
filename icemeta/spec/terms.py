"""What partition fields and sort fields share: a transform of source columns, as text and as JSON."""

import re

from icemeta.errors import InvalidArgument
from icemeta.spec.jsonio import Fields, Json, shown
from icemeta.spec.primitives import PrimitiveType
from icemeta.spec.schema import Schema
from icemeta.spec.transforms import IdentityTransform, Transform, UnknownTransform, VoidTransform, parse_transform
from icemeta.spec.types import NestedField

_FORMS = "a column, year(c), month(c), day(c), hour(c), bucket(16, c) or truncate(4, c)"


def parse_term(schema: Schema, text: str, case_sensitive: bool = True) -> tuple[NestedField, Transform]:
    """The column and transform of `region`, `day(ts)` or `bucket(16, id)`. Spark's plural names work too."""
    if column := schema.find_field(text, case_sensitive):
        return column, IdentityTransform()
    call = re.fullmatch(r"(\w+(?:\[[0-9]+\])?)\s*\((.*)\)", text.strip(), re.DOTALL)
    if not call:
        return _column(schema, text, case_sensitive), IdentityTransform()
    name, argument = call[1].lower().removesuffix("s"), call[2]
    if name in ("bucket", "truncate"):
        first, _, rest = argument.partition(",")
        if not first.strip().lstrip("-").isdigit():
            rest, _, first = argument.rpartition(",")
        name, argument = f"{name}[{first}]", rest
    transform = parse_transform(name)
    if isinstance(transform, UnknownTransform):
        raise InvalidArgument(f"{shown(text)} is not a transform: expected {_FORMS}")
    return _column(schema, argument, case_sensitive), transform


def _column(schema: Schema, text: str, case_sensitive: bool) -> NestedField:
    name = text.strip()
    if len(name) > 1 and name[0] == name[-1] and name[0] in '"`':
        name = name[1:-1].replace(name[0] * 2, name[0])
    return schema.field(name, case_sensitive)


def check_source(schema: Schema, source_id: int, transform: Transform, what: str) -> None:
    """Refuse a source column that is missing, or that the transform cannot take."""
    if isinstance(transform, VoidTransform):
        return
    source = schema.find_field(source_id)
    if source is None:
        raise InvalidArgument(f"{what} needs the column with id {source_id}, which the schema lacks")
    name = shown(schema.column_name(source_id))
    if schema.is_repeated(source_id):
        raise InvalidArgument(f"{what} cannot use the column {name}, which is inside a list or map")
    fits = isinstance(source.type, PrimitiveType) and transform.can_transform(source.type)
    if not fits and not isinstance(transform, UnknownTransform):
        raise InvalidArgument(f"{what} cannot apply {transform} to the column {name} of type {source.type}")


def term_from_json(read: Fields) -> tuple[int, tuple[int, ...], Transform]:
    """The first source id, all of them if there are several, and the transform."""
    several = read.optional("source-ids", read.int32s) or ()
    first = several[0] if several and not read.has("source-id") else read.int32("source-id")
    if len(several) > 1:
        # No transform that we know takes several arguments, whatever this one is called.
        return first, several, UnknownTransform(read.text("transform"))
    return first, (), read.build(parse_transform, read.text("transform"))


def term_to_json(source_id: int, source_ids: tuple[int, ...], transform: Transform) -> Json:
    sources: Json = {"source-ids": list(source_ids)} if source_ids else {"source-id": source_id}
    return {"transform": str(transform), **sources}
