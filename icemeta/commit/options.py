"""What a caller can ask of a commit, and what it is told afterwards."""

from collections.abc import Callable, Mapping
from concurrent.futures import Executor
from dataclasses import dataclass, field, fields
from datetime import timedelta
from random import Random
from typing import Any, TypedDict

from icemeta.errors import InvalidArgument
from icemeta.runtime import Progress
from icemeta.spec import MAIN_BRANCH, Snapshot, TableMetadata
from icemeta.spec import properties as known
from icemeta.spec.properties import int_property

MAIN = MAIN_BRANCH


@dataclass(frozen=True, slots=True)
class Retry:
    """The four `commit.retry.*` settings. One that is None comes from the table's properties."""

    num_retries: int | None = None
    min_wait_ms: int | None = None
    max_wait_ms: int | None = None
    total_timeout_ms: int | None = None

    def __post_init__(self) -> None:
        for setting in fields(self):
            value = getattr(self, setting.name)
            if value is not None and (not isinstance(value, int) or value < 0):
                raise InvalidArgument(f"retry: {setting.name} must be a whole number of 0 or more, not {value!r}")


@dataclass(frozen=True, slots=True)
class Backoff:
    num_retries: int
    min_wait_ms: int
    max_wait_ms: int
    total_timeout_ms: int

    @classmethod
    def for_commits(cls, properties: Mapping[str, str], retry: Retry | int | None) -> "Backoff":
        asked = retry if isinstance(retry, Retry) else Retry(num_retries=retry)
        defaults = cls(
            known.COMMIT_NUM_RETRIES_DEFAULT,
            known.COMMIT_MIN_WAIT_MS_DEFAULT,
            known.COMMIT_MAX_WAIT_MS_DEFAULT,
            known.COMMIT_TOTAL_TIMEOUT_MS_DEFAULT,
        )
        return cls._read(properties, "commit.retry", asked, defaults)

    @classmethod
    def for_status_checks(cls, properties: Mapping[str, str]) -> "Backoff":
        return cls._read(properties, "commit.status-check", Retry(), cls(3, 1000, 60_000, 1_800_000))

    @classmethod
    def _read(cls, properties: Mapping[str, str], prefix: str, asked: Retry, defaults: "Backoff") -> "Backoff":
        def setting(name: str) -> int:
            value: int | None = getattr(asked, name)
            if value is None:
                value = int_property(properties, f"{prefix}.{name.replace('_', '-')}", getattr(defaults, name))
            return max(0, value)

        return cls(*(setting(each.name) for each in fields(cls)))

    def wait_s(self, failures: int, random: Random) -> float:
        """Anywhere in a window that doubles with each failure, so that writers who collided drift apart."""
        longest = min(self.min_wait_ms << min(failures, 40), self.max_wait_ms)
        shortest = min(max(longest / 2, self.min_wait_ms), longest)
        return random.uniform(shortest, longest) / 1000


@dataclass(frozen=True, slots=True, kw_only=True)
class CommitResult:
    """What a commit did. `committed` is False when there was nothing to do, or its checkpoint was already stored."""

    table: str
    committed: bool
    snapshot_id: int | None = None
    sequence_number: int | None = None
    summary: Mapping[str, str] = field(default_factory=dict)
    attempts: int = 0
    seconds: float = 0.0
    seconds_in_catalog: float = 0.0
    seconds_waiting: float = 0.0
    bytes_written: int = 0
    """Of manifests and manifest lists, over all attempts."""
    paths: Mapping[str, int] = field(default_factory=dict)
    """How many entries a merge `copied`, `spliced` and `converted`."""
    error: Exception | None = None
    """Why the commit failed. Only `on_report` sees one: the caller gets the exception itself."""

    @classmethod
    def of(cls, table: str, snapshot: Snapshot | None, **facts: Any) -> "CommitResult":
        if snapshot is None:
            return cls(table=table, **facts)
        return cls(
            table=table,
            snapshot_id=snapshot.snapshot_id,
            sequence_number=snapshot.sequence_number,
            summary=snapshot.summary,
            **facts,
        )


class CommitOptions(TypedDict, total=False):
    """The keywords of every commit."""

    retry: Retry | int | None
    deadline: float | timedelta | None
    check: Callable[[TableMetadata], object] | None
    on_report: Callable[[CommitResult], object] | None
    executor: Executor | None
    progress: Progress | None


class SnapshotOptions(CommitOptions, total=False):
    """The keywords of every commit that adds a snapshot."""

    branch: str | None
    summary: Mapping[str, str] | None
    checkpoint: tuple[str, int] | None
    stage: bool
    wap_id: str | None


def refuse_unknown(options: Mapping[str, Any], allowed: Any) -> None:
    """`**options` would otherwise swallow a misspelt `chekpoint=`, and with it the guarantee that was asked for."""
    if unknown := options.keys() - allowed.__optional_keys__:
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
