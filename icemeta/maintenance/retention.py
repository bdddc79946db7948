"""Which snapshots and refs have outlived their retention (spec: Snapshot Retention Policy)."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from icemeta.errors import InvalidArgument, ValidationFailed
from icemeta.spec import SnapshotRef, TableMetadata
from icemeta.spec import properties as props
from icemeta.spec.snapshots import MAIN_BRANCH

_MILLISECOND = timedelta(milliseconds=1)


@dataclass(frozen=True, slots=True)
class ExpiryPlan:
    snapshot_ids: tuple[int, ...] = ()
    refs: tuple[str, ...] = ()


def cutoff_ms(older_than: timedelta | datetime, now_ms: int) -> int:
    """A bare number or a time without a zone is refused, since a wrong guess at its meaning deletes files."""
    if isinstance(older_than, timedelta) and older_than >= timedelta(0):
        return now_ms - older_than // _MILLISECOND
    if isinstance(older_than, datetime) and older_than.utcoffset() is not None:
        return (older_than - datetime(1970, 1, 1, tzinfo=UTC)) // _MILLISECOND
    raise InvalidArgument(f"older_than is a timedelta of 0 or more, or a datetime with a time zone, not {older_than!r}")


def plan_expiry(
    metadata: TableMetadata,
    *,
    now_ms: int,
    older_than: timedelta | datetime | None = None,
    retain_last: int | None = None,
    snapshot_ids: Collection[int] = (),
) -> ExpiryPlan:
    """A ref's own settings beat the arguments, which beat the table's properties.

    The snapshots in `snapshot_ids` go whatever their age. Given alone, they are all that goes.
    """
    if retain_last is not None and (type(retain_last) is not int or retain_last < 1):
        raise InvalidArgument(f"retain_last must be a whole number of 1 or more, not {retain_last!r}")

    def setting(key: str, default: int) -> int:
        return props.int_property(metadata.properties, key, default)

    refs = metadata.refs
    if snapshot_ids and older_than is None and retain_last is None:
        kept = {snapshot.snapshot_id for snapshot in metadata.snapshots}
    else:
        max_ref_age = setting(props.MAX_REF_AGE_MS, props.MAX_REF_AGE_MS_DEFAULT)
        refs = {
            name: ref
            for name, ref in refs.items()
            if name == MAIN_BRANCH or now_ms - _time_of(metadata, ref) <= (ref.max_ref_age_ms or max_ref_age)
        }
        if older_than is None:
            cutoff = now_ms - setting(props.MAX_SNAPSHOT_AGE_MS, props.MAX_SNAPSHOT_AGE_MS_DEFAULT)
        else:
            cutoff = cutoff_ms(older_than, now_ms)
        fewest = retain_last or setting(props.MIN_SNAPSHOTS_TO_KEEP, props.MIN_SNAPSHOTS_TO_KEEP_DEFAULT)
        kept = _retained(metadata, refs.values(), now_ms, cutoff, fewest)
    for name, ref in refs.items():
        if ref.snapshot_id in snapshot_ids:
            raise ValidationFailed(f"Snapshot {ref.snapshot_id} cannot be expired: the {ref.type} {name!r} is at it")
    kept.difference_update(snapshot_ids)
    return ExpiryPlan(
        tuple(snapshot.snapshot_id for snapshot in metadata.snapshots if snapshot.snapshot_id not in kept),
        tuple(name for name in metadata.refs if name not in refs),
    )


def _time_of(metadata: TableMetadata, ref: SnapshotRef) -> int:
    snapshot = metadata.snapshot_by_id(ref.snapshot_id)
    assert snapshot is not None, "metadata whose refs do not resolve is refused on loading"
    return snapshot.timestamp_ms


def _retained(
    metadata: TableMetadata, refs: Collection[SnapshotRef], now_ms: int, cutoff: int, fewest: int
) -> set[int]:
    kept = {ref.snapshot_id for ref in refs}
    on_branches: set[int] = set()
    for ref in refs:
        if not ref.is_branch:
            continue
        own_cutoff = cutoff if ref.max_snapshot_age_ms is None else now_ms - ref.max_snapshot_age_ms
        keeping = True
        for newer, snapshot in enumerate(metadata.ancestors(ref.snapshot_id)):
            keeping = keeping and (newer < (ref.min_snapshots_to_keep or fewest) or snapshot.timestamp_ms >= own_cutoff)
            if keeping:
                kept.add(snapshot.snapshot_id)
            elif snapshot.snapshot_id in on_branches:
                break
            on_branches.add(snapshot.snapshot_id)
    # Staged and rolled-back snapshots, and those behind a tag, go by their age alone.
    recent = {snapshot.snapshot_id for snapshot in metadata.snapshots if snapshot.timestamp_ms >= cutoff}
    return kept | (recent - on_branches)
