"""Choosing the snapshot to read, and the schema to read it with."""

from datetime import datetime
from difflib import get_close_matches

from icemeta.errors import InvalidArgument
from icemeta.expressions.literals import neighbours
from icemeta.spec import MAIN_BRANCH, Schema, Snapshot, TableMetadata, TimestamptzType

Moment = int | datetime | str
"""Milliseconds since 1970, a datetime or ISO 8601 text. Without a time zone it is UTC."""


def choose_snapshot(
    metadata: TableMetadata, *, ref: str | None = None, snapshot_id: int | None = None, as_of: Moment | None = None
) -> tuple[Snapshot | None, Schema]:
    """A branch is read with the table's current schema; a tag, an id or a time with the snapshot's own."""
    if sum(choice is not None for choice in (ref, snapshot_id, as_of)) > 1:
        raise InvalidArgument("Choose the snapshot in one way only: by ref, by snapshot id or by time.")
    if as_of is not None:
        snapshot = metadata.snapshot_as_of(moment_ms(as_of))
        if snapshot is None:
            raise InvalidArgument(f"The table's history has no snapshot at or before {as_of}.")
    elif snapshot_id is not None:
        snapshot = metadata.snapshot_by_id(snapshot_id)
        if snapshot is None:
            raise InvalidArgument(f"The table has no snapshot {snapshot_id!r}. It may have expired.")
    elif ref is None or ref == MAIN_BRANCH:
        return metadata.current_snapshot(), metadata.schema()
    else:
        snapshot = metadata.snapshot_by_ref(ref)
        if snapshot is None:
            close = get_close_matches(str(ref), list(metadata.refs), n=1)
            hint = f" Did you mean {close[0]!r}?" if close else ""
            raise InvalidArgument(f"The table has no branch or tag {ref!r}.{hint}")
        if metadata.refs[ref].is_branch:
            return snapshot, metadata.schema()
    own = (schema for schema in metadata.schemas if schema.schema_id == snapshot.schema_id)
    return snapshot, next(own, metadata.schema())


def moment_ms(moment: Moment) -> int:
    if type(moment) is int:
        return moment
    try:
        microseconds: int = neighbours(TimestamptzType(), moment)[0]
    except ValueError as error:
        raise InvalidArgument(f"Cannot read {moment!r} as a time: {error}.") from None
    return microseconds // 1000
