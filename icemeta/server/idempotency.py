"""Idempotency keys: a change that is sent twice under one key is made once."""

import hashlib
import threading
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from uuid import UUID

import orjson

from icemeta.catalog.rest import wire
from icemeta.runtime import Runtime
from icemeta.server.messages import Answer, Question, problem

LIFETIME_S = 300

_GRACE_S = 60
_BYTES_PER_KEY = 1000


@dataclass(slots=True)
class _Entry:
    request: bytes
    serial: int
    first_seen: float
    weight: int = _BYTES_PER_KEY
    replay: Callable[[], Answer] | None = None
    running: threading.Lock = field(default_factory=threading.Lock)


class Replays:
    """Answers by key, in memory. A resend whose key may have been forgotten is answered "unknown" and not run."""

    def __init__(self, runtime: Runtime, max_bytes: int = 256 << 20) -> None:
        self._monotonic = runtime.monotonic
        self._room = max_bytes
        self._run = runtime.uuid().hex
        self._seen = 0
        self._forgotten = 0
        self._entries: OrderedDict[UUID, _Entry] = OrderedDict()
        self._lock = threading.Lock()

    def mark(self) -> str:
        """Any key that is first sent after a client has this mark gets a higher serial number, or another run."""
        return f"{self._run}:{self._seen}"

    def once(self, question: Question, work: Callable[[], Answer]) -> Answer:
        text = question.headers.get(wire.IDEMPOTENCY_KEY.lower())
        if text is None:
            return work()
        try:
            key = UUID(text)
        except ValueError:
            return problem(400, "BadRequestException", f"{wire.IDEMPOTENCY_KEY} must be a UUID")
        target = orjson.dumps([question.endpoint.value, dict(question.path), dict(question.query)])
        request = hashlib.sha256(target + question.body).digest()
        entry = self._entry(key, request, question.headers.get(wire.KEY_MARK.lower()))
        if entry is None:
            message = "The catalog no longer knows what became of this idempotency key. The request was not run again."
            return problem(500, "CommitStateUnknownException", message)
        if entry.request != request:
            return problem(400, "BadRequestException", f"{wire.IDEMPOTENCY_KEY} {key} was used for another request")
        with entry.running:  # a resend that overtakes the first send waits for its outcome
            if entry.replay:
                return entry.replay()
            answer = work()
            if answer.status < 500:
                entry.replay = answer.again or (lambda: answer)
                self._charge(key, entry, 0 if answer.again else len(answer.body))
            return answer

    def _entry(self, key: UUID, request: bytes, mark: str | None) -> _Entry | None:
        with self._lock:
            now = self._monotonic()
            while self._entries:
                oldest = next(iter(self._entries.values()))
                if self._room >= 0 and now - oldest.first_seen <= LIFETIME_S + _GRACE_S:
                    break
                self._entries.popitem(last=False)
                self._room += oldest.weight
                self._forgotten = oldest.serial
            if key not in self._entries:
                if mark is not None and not self._remembers_since(mark):
                    return None
                self._seen += 1
                self._entries[key] = _Entry(request, self._seen, now)
                self._room -= _BYTES_PER_KEY
            return self._entries[key]

    def _remembers_since(self, mark: str) -> bool:
        run, _, seen = mark.partition(":")
        return run == self._run and seen.isdecimal() and len(seen) < 20 and int(seen) >= self._forgotten

    def _charge(self, key: UUID, entry: _Entry, size: int) -> None:
        with self._lock:
            if self._entries.get(key) is entry:
                entry.weight += size
                self._room -= size
