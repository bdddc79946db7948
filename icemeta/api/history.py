"""Changes to a table's branches and tags."""

from datetime import timedelta
from functools import partial
from typing import TYPE_CHECKING, Unpack

from icemeta.api.editor import Editor
from icemeta.commit import (
    Batch,
    CommitOptions,
    CommitResult,
    Operation,
    RequireHead,
    SnapshotOptions,
    UpdateMetadata,
    refs,
)
from icemeta.commit.options import MAIN
from icemeta.errors import InvalidArgument
from icemeta.spec import SnapshotRef

if TYPE_CHECKING:
    from icemeta.scan.travel import Moment


class RefChanges(Editor):
    """A snapshot is given by its id, or by the name of a branch or tag.

    A change that could drop commits from a branch fails if the branch has moved since the caller saw it.
    """

    def create_branch(
        self,
        name: str,
        snapshot: int | str | None = None,
        *,
        min_snapshots_to_keep: int | None = None,
        max_snapshot_age_ms: int | timedelta | None = None,
        max_ref_age_ms: int | timedelta | None = None,
        exist_ok: bool = False,
        replace: bool = False,
        **options: Unpack[CommitOptions],
    ) -> CommitResult:
        """Start a branch at a snapshot, by default main's head. `replace` also resets an existing one's retention."""
        ref = SnapshotRef(0, "branch", min_snapshots_to_keep, _ms(max_snapshot_age_ms), _ms(max_ref_age_ms))
        operation = refs.CreateRef(name, snapshot, ref, exist_ok=exist_ok, overwrite=replace)
        return self._run_plain(self._if_unmoved(name, operation) if replace else operation, options)

    def create_tag(
        self,
        name: str,
        snapshot: int | str | None = None,
        *,
        max_ref_age_ms: int | timedelta | None = None,
        exist_ok: bool = False,
        replace: bool = False,
        **options: Unpack[CommitOptions],
    ) -> CommitResult:
        """Name a snapshot, by default main's head, and keep it from expiry."""
        ref = SnapshotRef(0, "tag", max_ref_age_ms=_ms(max_ref_age_ms))
        return self._run_plain(refs.CreateRef(name, snapshot, ref, exist_ok=exist_ok, overwrite=replace), options)

    def set_retention(
        self,
        name: str,
        *,
        min_snapshots_to_keep: int | None = None,
        max_snapshot_age_ms: int | timedelta | None = None,
        max_ref_age_ms: int | timedelta | None = None,
        **options: Unpack[CommitOptions],
    ) -> CommitResult:
        """Change the given settings of a branch or tag, and keep its others."""
        settings = {
            "min_snapshots_to_keep": min_snapshots_to_keep,
            "max_snapshot_age_ms": _ms(max_snapshot_age_ms),
            "max_ref_age_ms": _ms(max_ref_age_ms),
        }
        given = {key: value for key, value in settings.items() if value is not None}
        return self._run_plain(UpdateMetadata(partial(refs.set_retention, name=name, settings=given)), options)

    def move_branch(self, name: str, to: int | str, **options: Unpack[CommitOptions]) -> CommitResult:
        """Point a branch at any snapshot."""
        operation = UpdateMetadata(partial(refs.set_branch, name=name, to=to))
        return self._run_plain(self._if_unmoved(name, operation), options)

    def fast_forward(self, name: str, to: int | str, **options: Unpack[CommitOptions]) -> CommitResult:
        """Move a branch to a descendant of its head."""
        return self._run_plain(UpdateMetadata(partial(refs.fast_forward, name=name, to=to)), options)

    def rollback(
        self,
        snapshot: int | str | None = None,
        *,
        as_of: "Moment | None" = None,
        branch: str = MAIN,
        **options: Unpack[CommitOptions],
    ) -> CommitResult:
        """Move a branch back to an ancestor: the one given, or the newest that is not later than `as_of`."""
        from icemeta.scan.travel import moment_ms

        if (snapshot is None) == (as_of is None):
            raise InvalidArgument("rollback() needs either a snapshot or as_of")
        as_of_ms = None if as_of is None else moment_ms(as_of)
        operation = UpdateMetadata(partial(refs.roll_back, name=branch, to=snapshot, as_of_ms=as_of_ms))
        return self._run_plain(self._if_unmoved(branch, operation), options)

    def remove_branch(self, name: str, **options: Unpack[CommitOptions]) -> CommitResult:
        operation = UpdateMetadata(partial(refs.remove_ref, name=name, kind="branch"))
        return self._run_plain(self._if_unmoved(name, operation), options)

    def remove_tag(self, name: str, **options: Unpack[CommitOptions]) -> CommitResult:
        return self._run_plain(UpdateMetadata(partial(refs.remove_ref, name=name, kind="tag")), options)

    def cherry_pick(self, snapshot_id: int, **options: Unpack[SnapshotOptions]) -> CommitResult:
        """Publish a staged snapshot, or one of another branch, at most once."""
        return self._run(refs.CherryPick(self._target(options), snapshot_id), options)

    def publish(self, wap_id: str, /, **options: Unpack[SnapshotOptions]) -> CommitResult:
        """Cherry-pick the snapshot that was staged with this `wap_id`."""
        return self._run(refs.CherryPick(self._target(options), None, wap_id), options)

    def _if_unmoved(self, name: str, operation: Operation) -> Operation:
        ref = self._seen().refs.get(name)
        return Batch(RequireHead(name, ref.snapshot_id if ref else None), operation)


def _ms(age: int | timedelta | None) -> int | None:
    return age // timedelta(milliseconds=1) if isinstance(age, timedelta) else age
