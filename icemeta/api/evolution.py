"""Builders that collect changes to a schema, partition spec or sort order, and commit them."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any, Self, Unpack

from icemeta.commit import Attempt, Change, CommitOptions, CommitResult, Operation
from icemeta.errors import InvalidArgument, ValidationFailed
from icemeta.spec import (
    AssertCurrentSchemaId,
    AssertDefaultSortOrderId,
    AssertDefaultSpecId,
    TableMetadata,
    Update,
)
from icemeta.spec.evolution import SchemaUpdate, SortOrderUpdate, SpecUpdate
from icemeta.spec.properties import NAME_MAPPING

Run = Callable[[Operation, CommitOptions], CommitResult]


class Evolve(Operation):
    """Updates that were worked out for one layout. Other commits may come between, but not another evolution."""

    def __init__(self, seen: TableMetadata, updates: Sequence[Update]) -> None:
        self._layout = _layout(seen)
        self._updates = tuple(updates)

    def prepare(self, attempt: Attempt) -> Change:
        if not self._updates:
            return Change()
        if _layout(attempt.metadata) != self._layout:
            raise ValidationFailed(
                "The table's schema, partitioning or sort order has changed since this update was begun. "
                "Refresh, and repeat it if it is still wanted."
            )
        # The three refer to each other, but each update alone asserts only its own kind.
        base = attempt.base
        requires = (
            AssertCurrentSchemaId(base.current_schema_id),
            AssertDefaultSpecId(base.default_spec_id),
            AssertDefaultSortOrderId(base.default_sort_order_id),
        )
        return Change(self._updates, requires)


def _layout(metadata: TableMetadata) -> Hashable:
    return (
        (metadata.current_schema_id, metadata.last_column_id, max(each.schema_id for each in metadata.schemas)),
        (metadata.default_spec_id, metadata.last_partition_id, max(each.spec_id for each in metadata.partition_specs)),
        (metadata.default_sort_order_id, max(each.order_id for each in metadata.sort_orders)),
        metadata.properties.get(NAME_MAPPING),
    )


class _Committing:
    """Commits when `commit` is called, or when its `with` block ends without an error."""

    updates: Callable[[], list[Update]]

    def __init__(self, run: Run, metadata: TableMetadata, **settings: Any) -> None:
        super().__init__(metadata, **settings)  # type: ignore[call-arg]  # the builder is next in line
        self._run_on_table = run
        self._begun_on = metadata
        self._committed = False

    def commit(self, **options: Unpack[CommitOptions]) -> CommitResult:
        if self._committed:
            raise InvalidArgument("This update is already committed")
        result = self._run_on_table(Evolve(self._begun_on, self.updates()), options)
        self._committed = True
        return result

    def __enter__(self) -> Self:
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None and not self._committed:
            self.commit()


class UpdateSchema(_Committing, SchemaUpdate):
    pass


class UpdateSpec(_Committing, SpecUpdate):
    pass


class UpdateSortOrder(_Committing, SortOrderUpdate):
    pass
