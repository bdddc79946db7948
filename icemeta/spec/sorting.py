"""Sort orders (spec: Sorting)."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

from icemeta.errors import InvalidArgument
from icemeta.spec.jsonio import Fields, Json, shown, unknown_keys
from icemeta.spec.schema import Schema
from icemeta.spec.terms import check_source, parse_term, term_from_json, term_to_json
from icemeta.spec.transforms import IdentityTransform, Transform


@dataclass(frozen=True, slots=True)
class SortField:
    source_id: int
    transform: Transform = field(default_factory=IdentityTransform)
    direction: str = "asc"
    null_order: str = "nulls-first"
    source_ids: tuple[int, ...] = field(default=(), kw_only=True)
    extra: Mapping[str, Any] = unknown_keys()

    def __post_init__(self) -> None:
        if self.direction not in ("asc", "desc"):
            raise InvalidArgument(f"'direction' must be asc or desc, not {shown(self.direction)}")
        if self.null_order not in ("nulls-first", "nulls-last"):
            raise InvalidArgument(f"'null-order' must be nulls-first or nulls-last, not {shown(self.null_order)}")

    @classmethod
    def parse(cls, schema: Schema, text: str, case_sensitive: bool = True) -> "SortField":
        """From `term [asc | desc] [nulls first | nulls last]`. Unless told, nulls sort as the smallest values."""
        direction, nulls = "asc", None
        if not schema.find_field(text, case_sensitive):
            words = text.rsplit(None, 2)
            if len(words) == 3 and words[1].lower() == "nulls":
                text, nulls = words[0], f"nulls-{words[2].lower()}"
            words = text.rsplit(None, 1)
            if len(words) == 2 and words[1].lower() in ("asc", "desc"):
                text, direction = words[0], words[1].lower()
        source, transform = parse_term(schema, text, case_sensitive)
        return cls(source.field_id, transform, direction, nulls or default_null_order(direction))

    def to_json(self) -> Json:
        term = term_to_json(self.source_id, self.source_ids, self.transform)
        return {**term, "direction": self.direction, "null-order": self.null_order, **self.extra}

    @classmethod
    def from_json(cls, obj: Any) -> "SortField":
        read = Fields(obj, "sort field")
        source_id, source_ids, transform = term_from_json(read)
        direction, null_order = read.text("direction").lower(), read.text("null-order").lower()
        return read.build(cls, source_id, transform, direction, null_order, source_ids=source_ids, extra=read.unknown())


def default_null_order(direction: str) -> str:
    return "nulls-first" if direction == "asc" else "nulls-last"


@dataclass(frozen=True, slots=True)
class SortOrder:
    """The id 0 is reserved for the order without fields."""

    fields: tuple[SortField, ...] = ()
    order_id: int = 0
    extra: Mapping[str, Any] = unknown_keys()

    def __post_init__(self) -> None:
        object.__setattr__(self, "fields", tuple(self.fields))

    @classmethod
    def of(cls, schema: Schema, *terms: str) -> "SortOrder":
        """From terms such as `"id desc nulls last"` and `"day(ts)"`."""
        order = cls(tuple(SortField.parse(schema, text) for text in terms), 1 if terms else 0)
        order.check(schema)
        return order

    def __str__(self) -> str:
        return "[" + ", ".join(f"{f.transform}({f.source_id}) {f.direction} {f.null_order}" for f in self.fields) + "]"

    @property
    def is_unsorted(self) -> bool:
        return not self.fields

    def check(self, schema: Schema) -> None:
        """Raise InvalidArgument unless data of that schema can be sorted this way."""
        for child in self.fields:
            if schema.find_field(child.source_id) is None:
                raise InvalidArgument(
                    f"the sort order needs the column with id {child.source_id}, which the schema lacks"
                )
            check_source(schema, child.source_id, child.transform, "the sort order")

    def to_json(self) -> Json:
        return {"order-id": self.order_id, "fields": [child.to_json() for child in self.fields], **self.extra}

    @classmethod
    def from_json(cls, obj: Any) -> "SortOrder":
        read = Fields(obj, "sort order")
        fields = tuple(map(SortField.from_json, read.array("fields")))
        return cls(fields, read.int32("order-id"), extra=read.unknown())
