"""Conditions around an operation: a caller's check, a checkpoint, a pinned branch head.

A checkpoint's watermark is a table property, so that expiry and rollback leave it alone. A catalog cannot be asked to
assert a property, so the watermark only ever moves together with its branch: of two coordinators that read the same
watermark, the branch's assertion lets one through, and the other finds the new watermark when it reloads.
"""

import hashlib
from dataclasses import dataclass, replace
from urllib.parse import quote

from icemeta.commit.appends import Append
from icemeta.commit.batch import after
from icemeta.commit.operation import Attempt, Change, Operation
from icemeta.commit.options import MAIN, SnapshotOptions
from icemeta.commit.snapshots import Target
from icemeta.errors import InvalidArgument, ValidationFailed
from icemeta.spec import AssertRefSnapshotId, SetProperties, SetSnapshotRef, TableMetadata
from icemeta.spec.properties import int_property


def _watermark_key(writer: str, branch: str) -> str:
    return f"icemeta.checkpoint.v1.{quote(branch, safe='')}/{quote(writer, safe='')}"


def last_checkpoint(metadata: TableMetadata, writer: str, branch: str = MAIN) -> int | None:
    """The highest number that this writer has committed to this branch."""
    key = _watermark_key(writer, branch)
    return int_property(metadata.properties, key, 0) if key in metadata.properties else None


@dataclass(frozen=True, slots=True)
class Checkpoint:
    writer: str
    number: int
    branch: str

    @classmethod
    def of(cls, options: SnapshotOptions) -> "Checkpoint | None":
        given = options.get("checkpoint")
        if given is None:
            return None
        match given:
            case (str(writer), int(number)) if writer and 0 <= number < 1 << 63:
                target = Target.of(options)
                if target.stage:
                    raise InvalidArgument("A staged snapshot moves no branch, so it cannot hold a checkpoint")
                return cls(writer, int(number), target.branch)
        raise InvalidArgument(f"checkpoint is (writer's name, whole number of 0 or more), not {given!r}")

    def is_stored(self, metadata: TableMetadata) -> bool:
        last = last_checkpoint(metadata, self.writer, self.branch)
        return last is not None and last >= self.number

    def propose_id(self, attempt: Attempt) -> Attempt:
        """A rollback can make a late request's assertion true again. From v2 on its sequence number is then stale.

        In v1 all coordinators derive the same snapshot id instead, which the catalog refuses a second time.
        """
        if attempt.metadata.format_version > 1:
            return attempt
        text = f"{attempt.metadata.table_uuid} {_watermark_key(self.writer, self.branch)} {self.number}"
        return replace(attempt, proposed_snapshot_id=int.from_bytes(hashlib.sha256(text.encode()).digest()[:8]) >> 1)


class Guarded(Operation):
    """An operation with the keywords that concern it alone: `check`, `checkpoint`, `executor` and `progress`."""

    def __init__(self, operation: Operation, options: SnapshotOptions) -> None:
        self._operation = operation
        self._options = options
        self._check = options.get("check")
        self._checkpoint = Checkpoint.of(options)
        self._filler = Append(Target.of(options), merge=False) if self._checkpoint else None

    def is_blind(self, metadata: TableMetadata) -> bool:
        return self._check is None and self._checkpoint is None and self._operation.is_blind(metadata)

    def warm_up(self, attempt: Attempt) -> None:
        if not (self._checkpoint and self._checkpoint.is_stored(attempt.base)):
            self._operation.warm_up(self.equip(attempt))

    def prepare(self, attempt: Attempt) -> Change:
        checkpoint, attempt = self._checkpoint, self.equip(attempt)
        if checkpoint and checkpoint.is_stored(attempt.base):
            return Change()
        if self._check and self._check(attempt.metadata) is False:
            raise ValidationFailed("The caller's check refused the commit")
        change = self._operation.prepare(attempt)
        if checkpoint is None or self._filler is None:
            return change
        if not (change.snapshots and _moves(change, checkpoint.branch)):
            change += self._filler.prepare(after(attempt, change))
        key = _watermark_key(checkpoint.writer, checkpoint.branch)
        earlier = [each.updates.get(key, "0") for each in change.updates if isinstance(each, SetProperties)]
        highest = max(checkpoint.number, *map(int, (*earlier, attempt.metadata.properties.get(key, "0"))))
        return change + Change((SetProperties({key: str(highest)}),))

    def equip(self, attempt: Attempt) -> Attempt:
        executor, progress = self._options.get("executor"), self._options.get("progress")
        if executor or progress:
            attempt = replace(attempt, executor=executor or attempt.executor, progress=progress or attempt.progress)
        return self._checkpoint.propose_id(attempt) if self._checkpoint else attempt


def _moves(change: Change, branch: str) -> bool:
    return any(isinstance(update, SetSnapshotRef) and update.ref_name == branch for update in change.updates)


class HeadMoved(ValidationFailed):
    """The ref is no longer where the caller required it to be."""


class RequireHead(Operation):
    """Ends the commit, with no rebase, unless the catalog has the ref at this snapshot. None means absent."""

    def __init__(self, ref: str, snapshot_id: int | None) -> None:
        self._ref, self._snapshot_id = ref, snapshot_id

    def prepare(self, attempt: Attempt) -> Change:
        ref = attempt.base.refs.get(self._ref)
        if (found := ref.snapshot_id if ref else None) != self._snapshot_id:
            raise HeadMoved(
                f"{self._ref!r} has moved from snapshot {self._snapshot_id} to {found} since it was read. "
                "Refresh the table, and repeat the change if it is still wanted."
            )
        return Change(requires=(AssertRefSnapshotId(self._ref, self._snapshot_id),))
