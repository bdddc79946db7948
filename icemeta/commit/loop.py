"""The one retry loop.

An attempt reloads the tables, looks there for the earlier attempts, has each operation build its change, and sends the
request. No refusal is believed until a reload confirms it, since a request that was sent twice is refused by its own
first copy. Files are deleted only after that confirmation, and never once an outcome has been in doubt.
"""

import math
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from datetime import timedelta
from itertools import count
from typing import Unpack, cast

from icemeta.catalog.protocol import CatalogBackend
from icemeta.commit.operation import Change, log
from icemeta.commit.options import Backoff, CommitOptions, CommitResult
from icemeta.commit.outcomes import Verdict, encode_token
from icemeta.commit.requests import Part, Participant, Request
from icemeta.errors import (
    CommitConflict,
    CommitFailed,
    CommitUnknown,
    IcemetaError,
    InvalidArgument,
    NoSuchTable,
    TableExists,
)
from icemeta.spec import (
    apply,
)

# A version that this commit loaded is built on for so long. After that a reload is cheaper than the likely conflict.
_FRESH_S = 0.05


def run_commit(participants: Sequence[Participant], **options: Unpack[CommitOptions]) -> list[CommitResult]:
    """Commit to one table, or atomically to several of one catalog. Returns a result for each."""
    return _Commit(participants, options).run()


class _Commit:
    def __init__(self, participants: Sequence[Participant], options: CommitOptions) -> None:
        self.participants = participants
        self.name = ", ".join(str(each.handle.name) for each in participants)
        self.runtime = participants[0].handle.runtime
        self.on_report = options.get("on_report")
        self.backoff = Backoff.for_commits(participants[0].view.metadata.properties, options.get("retry"))
        self.started = self.retrying_since = self.runtime.monotonic()
        self.deadline = self.started + _seconds(options.get("deadline"))
        self.requests: list[Request] = []
        self.loaded_at = -math.inf
        self.blind = False
        self.failures = 0
        self.seconds_in_catalog = 0.0
        self.seconds_waiting = 0.0

    def run(self) -> list[CommitResult]:
        try:
            self._warm_up()
            # Hours of merging must not use up the time that is allowed for retries.
            self.retrying_since = self.runtime.monotonic()
            landed = self._retry()
        except Exception as error:
            failure = self._give_up(error)
            self._report([self._result(each, None, failure) for each in self.participants])
            if failure is error:
                raise
            raise failure from error
        changes = {id(part.participant): part.change for part in landed.parts} if landed else {}
        if self._may_clean_up(landed):
            for each in self.participants:
                each.workspace.clean_up(each.view.storage, keep=changes.get(id(each), Change()).files)
        results = [self._result(each, changes.get(id(each)), None) for each in self.participants]
        self._report(results)
        return results

    def _warm_up(self) -> None:
        first = self.participants[0]
        self.blind = (
            len(self.participants) == 1
            and self.backoff.num_retries > 0
            and first.handle.quiet
            and not first.creates
            and first.operation.is_blind(first.view.metadata)
        )
        if not self.blind:
            self._reload()
        for each in self.participants:
            each.workspace.last_list = each.workspace.last_list or each.handle.last_list
            each.operation.warm_up(each.attempt())

    def _retry(self) -> Request | None:
        """The request that landed, or None if there was nothing to commit."""
        while True:
            with self._turn():
                if landed := self._catch_up():
                    return landed
                if any(request.verdict is Verdict.UNDECIDED for request in self._doubts()):
                    failure: Exception = CommitUnknown("the table does not show what became of it")
                elif (request := self._prepare()) is None:
                    if self._doubts():
                        raise CommitUnknown("an earlier attempt may still land")
                    return None
                elif (refusal := self._send(request)) is None:
                    return request
                else:
                    failure = refusal
            if landed := self._recover(failure):
                return landed

    def _catch_up(self) -> Request | None:
        if self.failures or not (self.blind or self.runtime.monotonic() - self.loaded_at < _FRESH_S):
            return self._reload()
        for each in self.participants:
            if not each.creates:
                each.view = each.handle.current
                each.workspace.last_list = each.handle.last_list if self.blind else each.workspace.last_list
        return None

    def _prepare(self) -> Request | None:
        for each in self.participants:
            if each.creates and each.view.metadata_location is not None:
                raise TableExists(f"{each.handle.name} already exists")
        try:
            parts = [Part(each, each.view, each.operation.prepare(each.attempt())) for each in self.participants]
        except IcemetaError:
            if not self.blind:
                raise
            # The version that we remembered may be so old that its files are gone.
            self._reload()
            return self._prepare()
        changing = [self._changes_table(part) for part in parts]
        if not any(changing):
            return None
        return Request([part for part, changes in zip(parts, changing, strict=True) if changes or part.change.requires])

    def _changes_table(self, part: Part) -> bool:
        base, updates = part.base.metadata, part.change.updates
        if part.participant.creates or part.change.snapshots:
            return True
        return apply(base, [], updates, now_ms=self.runtime.now_ms()) is not base

    def _send(self, request: Request) -> Exception | None:
        changes = [part.request(blind=self.blind) for part in request.parts]
        if self.runtime.monotonic() > self.deadline:
            raise self._too_late()
        self.requests.append(request)
        handle = request.parts[0].participant.handle
        before = handle.current
        try:
            with self._in_catalog():
                if len(changes) == 1:
                    handle.advance(before, handle.store.commit(handle.name, changes[0].requires, changes[0].updates))
                else:
                    cast(CatalogBackend, handle.store).commit_many(changes)
        except Exception as error:
            request.error = error
            return error
        request.verdict = Verdict.LANDED
        for part in request.parts:
            part.participant.handle.last_list = part.participant.workspace.last_list
            if len(changes) > 1:
                # The reply has no metadata. The commit is stored whether or not this load succeeds.
                with suppress(IcemetaError):
                    part.participant.handle.refresh()
        return None

    def _recover(self, failure: Exception) -> Request | None:
        """Wait for the next attempt, find that an earlier one landed, or raise `failure`."""
        self.failures += 1
        log.info("%s: attempt %d did not succeed: %s", self.name, self.failures, failure)
        asked_s = getattr(failure, "retry_after_s", None) or 0.0
        conflict = isinstance(failure, CommitConflict)
        # A blind attempt that lost met no crowd, only a change that it had not looked for.
        wait_s = 0.0 if self.blind and conflict else self.backoff.wait_s(self.failures, self.runtime.random)
        may_retry = self.failures <= self.backoff.num_retries and self._has_time(max(wait_s, asked_s))
        if conflict and may_retry:
            self._sleep(max(wait_s, asked_s))
            return None
        if may_retry:
            self._sleep(asked_s)
        try:
            if landed := self._reload():
                return landed
        except IcemetaError as unreadable:
            raise failure from unreadable
        last = self.requests[-1]
        if not conflict and not last.in_doubt and not isinstance(failure, CommitUnknown):
            if not any(part.is_outdated() for part in last.parts):
                raise failure
            if not may_retry:
                raise CommitConflict(f"{self.name}: another commit came first ({failure})") from failure
        if not may_retry:
            raise failure
        self._sleep(wait_s - asked_s)
        return None

    def _reload(self) -> Request | None:
        """Load every table, and return the earlier request that landed, if one did."""
        self.blind = False
        self._load_patiently()
        self.loaded_at = self.runtime.monotonic()
        for request in self.requests:
            if request.verdict is None or request.in_doubt:
                request.judge()
        landed = next((request for request in self.requests if request.verdict is Verdict.LANDED), None)
        for each in self.participants:
            if landed and each.creates:
                each.handle.advance(each.handle.current, each.view)
        return landed

    def _load_patiently(self) -> None:
        for failures in count(1):
            try:
                with self._in_catalog():
                    for each in self.participants:
                        each.reload()
                return
            except IcemetaError as error:
                if not self._doubts() or isinstance(error, NoSuchTable):
                    raise
                patience = Backoff.for_status_checks(self.participants[0].view.metadata.properties)
                wait_s = patience.wait_s(failures, self.runtime.random)
                if failures > patience.num_retries or not self._has_time(wait_s, patience):
                    raise
                self._sleep(wait_s)

    def _doubts(self) -> list[Request]:
        return [request for request in self.requests if request.may_have_landed]

    def _may_clean_up(self, landed: Request | None) -> bool:
        if any(request.in_doubt or request.verdict is None for request in self.requests):
            return False
        # A conflict can be the answer to a second copy, whose first was stored and has been expired since.
        if any(request.verdict is Verdict.UNDECIDED and request.adds_snapshots for request in self.requests):
            return False
        # A snapshot that was seen only through its traces could be that of any attempt.
        return landed is None or self.failures < len(self.requests) or landed.is_stored

    def _give_up(self, error: Exception) -> Exception:
        doubts = self._doubts()
        if doubts and (any(request.in_doubt for request in doubts) or not isinstance(error, NoSuchTable)):
            return CommitUnknown(
                f"{self.name}: the commit may or may not have happened ({error}). Its files were kept. Repeating it "
                "now could store it twice: pass this error's token to Table.settle() first.",
                token=encode_token(part.evidence for request in doubts for part in request.parts),
            )
        if self._may_clean_up(None):
            for each in self.participants:
                each.workspace.clean_up(each.view.storage)
        if any(request.in_doubt and request.error is error for request in self.requests):
            return CommitConflict(f"{self.name}: the commit was not stored, as another came first ({error})")
        if isinstance(error, CommitConflict) and any(
            each.creates and each.view.metadata_location for each in self.participants
        ):
            return TableExists(f"{self.name} already exists")
        return error

    def _result(self, participant: Participant, change: Change | None, error: Exception | None) -> CommitResult:
        snapshot = change.snapshots[-1] if change and change.snapshots else None
        return CommitResult.of(
            str(participant.handle.name),
            snapshot,
            committed=change is not None and (bool(change.updates) or participant.creates),
            attempts=len(self.requests),
            seconds=self.runtime.monotonic() - self.started,
            seconds_in_catalog=self.seconds_in_catalog,
            seconds_waiting=self.seconds_waiting,
            bytes_written=participant.workspace.bytes_written,
            paths=dict(change.paths) if change else {},
            error=error,
        )

    def _report(self, results: list[CommitResult]) -> None:
        for result in results:
            outcome = result.error or (f"committed, snapshot {result.snapshot_id}" if result.committed else "no change")
            log.info("%s: %s (%d attempts, %.3f s)", result.table, outcome, result.attempts, result.seconds)
            try:
                if self.on_report:
                    self.on_report(result)
            except Exception:
                # Raising would make a stored commit look failed, and the caller would repeat it.
                log.exception("%s: the on_report callback failed", result.table)

    def _has_time(self, wait_s: float, backoff: Backoff | None = None) -> bool:
        timeout = self.retrying_since + (backoff or self.backoff).total_timeout_ms / 1000
        return self.runtime.monotonic() + wait_s <= min(self.deadline, timeout)

    def _too_late(self) -> CommitFailed:
        return CommitFailed(f"{self.name}: the commit's deadline passed")

    def _sleep(self, seconds: float) -> None:
        if seconds > 0:
            self.runtime.sleep(seconds)
            self.seconds_waiting += seconds

    @contextmanager
    def _turn(self) -> Iterator[None]:
        with ExitStack() as stack:
            # One order for all threads, so that two commits to the same tables cannot wait for each other.
            for handle in sorted((each.handle for each in self.participants), key=id):
                left_s = max(0.0, self.deadline - self.runtime.monotonic())
                # A refused request may have landed, so the deadline must not cut off the reload that would show it.
                if not handle.turn.acquire(timeout=-1 if left_s == math.inf or self.requests else left_s):
                    raise self._too_late()
                stack.callback(handle.turn.release)
            yield

    @contextmanager
    def _in_catalog(self) -> Iterator[None]:
        began = self.runtime.monotonic()
        try:
            yield
        finally:
            self.seconds_in_catalog += self.runtime.monotonic() - began


def _seconds(deadline: float | timedelta | None) -> float:
    if deadline is None:
        return math.inf
    if isinstance(deadline, timedelta):
        return deadline.total_seconds()
    if not isinstance(deadline, int | float) or math.isnan(deadline):
        raise InvalidArgument(f"deadline is the number of seconds that a commit may take, not {deadline!r}")
    return deadline
