"""What the builders share."""

from typing import Self

from icemeta.errors import InvalidArgument, InvalidUpdate
from icemeta.spec.applying import apply
from icemeta.spec.metadata import TableMetadata
from icemeta.spec.terms import parse_term
from icemeta.spec.transforms import Transform, UnknownTransform, parse_transform
from icemeta.spec.types import NestedField
from icemeta.spec.updates import Update


class Builder:
    def __init__(self, metadata: TableMetadata, *, case_sensitive: bool = True) -> None:
        self._base = metadata
        self._case_sensitive = case_sensitive

    def case_sensitive(self, case_sensitive: bool) -> Self:
        self._case_sensitive = case_sensitive
        return self

    def updates(self) -> list[Update]:
        """The updates that make the change. They have been tried on the metadata, so they are valid."""
        updates = self._updates()
        try:
            apply(self._base, [], updates, now_ms=self._base.last_updated_ms)
        except InvalidUpdate as error:
            raise InvalidArgument(str(error)) from None
        return updates

    def _updates(self) -> list[Update]:
        raise NotImplementedError

    def _term(self, column: str, transform: Transform | str | None) -> tuple[NestedField, Transform]:
        """A column and a transform or, without the transform, a whole term such as `day(ts)`."""
        if transform is None:
            return parse_term(self._base.schema(), column, self._case_sensitive)
        parsed = parse_transform(transform) if isinstance(transform, str) else transform
        if isinstance(parsed, UnknownTransform):
            raise InvalidArgument(
                f"{parsed.name!r} is not a transform: expected one such as identity, day or bucket[16]"
            )
        return self._base.schema().field(column, self._case_sensitive), parsed
