"""What history ingestion reports, and how it fails."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from icemeta.errors import CommitUnknown, ValidationFailed


@dataclass(frozen=True, slots=True, kw_only=True)
class IngestResult:
    """Counts of incoming rows. `snapshot_id` is None where nothing was committed."""

    inserted: int
    skipped: int
    conflicting: int = 0
    snapshot_id: int | None = None
    attempts: int = 1


@dataclass(frozen=True, slots=True, kw_only=True)
class Reconciliation:
    """A batch held against one snapshot, counted in distinct (entity, version) pairs.

    The three counts add up to the batch's pairs. That a version is present does not say which writer stored it.
    """

    versions_present: int
    versions_missing: int
    versions_conflicting: int
    snapshot_id: int | None
    policy_bound: bool

    def __str__(self) -> str:
        where = "The table has no snapshot" if self.snapshot_id is None else f"At snapshot {self.snapshot_id}"
        return (
            f"{where}: of the batch's versions {self.versions_present} are present, {self.versions_missing} missing "
            f"and {self.versions_conflicting} conflicting, and the policy is {'' if self.policy_bound else 'not '}bound"
        )


class PolicyRefused(ValidationFailed):
    """The table is bound to another policy, or holds rows that no policy vouches for."""


class PayloadConflict(ValidationFailed):
    """A version came with two payloads. `examples` has the first few (entity, version) pairs."""

    def __init__(
        self, message: str, result: IngestResult | None = None, examples: Sequence[tuple[Any, Any]] = ()
    ) -> None:
        super().__init__(message)
        self.result = result
        self.examples = tuple(examples)


class IngestUnknown(CommitUnknown):
    """The batch may or may not be stored. `reconciliation` is None if the table could not be read afterwards."""

    def __init__(self, message: str, reconciliation: Reconciliation | None = None, *, token: str | None = None) -> None:
        super().__init__(message, token=token)
        self.reconciliation = reconciliation
