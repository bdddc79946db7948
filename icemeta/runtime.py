"""What the engine takes from its surroundings: time, randomness, workers and someone to tell about progress."""

import os
import time
from collections import deque
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass, field
from itertools import chain, islice
from random import Random, SystemRandom
from typing import TypeVar
from uuid import UUID

T = TypeVar("T")
R = TypeVar("R")

Progress = Callable[[str, int, int], None]
"""Called with a step's name, how many units are done, and how many there are."""

CORES = min(16, len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1)

_REMOTE_TASKS_IN_FLIGHT = 64


def _now_ms() -> int:
    return time.time_ns() // 1_000_000


@dataclass(frozen=True, slots=True)
class Runtime:
    """The clock, sleeping and the source of ids. Replace them, and one seed replays a whole run."""

    now_ms: Callable[[], int] = _now_ms
    monotonic: Callable[[], float] = time.monotonic
    sleep: Callable[[float], None] = time.sleep
    # The system's generator has no state, so forked writers never draw the same ids.
    random: Random = field(default_factory=SystemRandom)

    def uuid(self) -> UUID:
        return UUID(int=self.random.getrandbits(128), version=4)

    def snapshot_id(self) -> int:
        return self.random.randrange(1, 1 << 63)


SYSTEM = Runtime()


def chunked(items: Sequence[T], size: int) -> list[Sequence[T]]:
    return [items[start : start + size] for start in range(0, len(items), size)]


def run_tasks(
    work: Callable[[T], R], tasks: Iterable[T], executor: Executor | None = None, *, threads: int = CORES
) -> Iterator[R]:
    """Yield `work(task)` for each task in order, with few results waiting at a time so that memory stays flat.

    Without an executor the tasks run on `threads` local threads, and a lone task on the caller's. For an executor of
    other processes, `work` and the tasks must pickle. After a failure, tasks that have begun finish before it is
    raised, so that the caller can clean up behind all of them.
    """
    remaining = iter(tasks)
    first = list(islice(remaining, 2))
    if executor is None and (len(first) < 2 or threads < 2):
        yield from map(work, chain(first, remaining))
        return
    in_flight = 2 * threads if executor is None else _REMOTE_TASKS_IN_FLIGHT
    pending: deque[Future[R]] = deque()
    with ExitStack() as stack:
        pool = executor or stack.enter_context(ThreadPoolExecutor(threads, thread_name_prefix="icemeta"))
        try:
            for task in chain(first, remaining):
                pending.append(pool.submit(work, task) if executor else _submit_or_run(pool, work, task))
                if len(pending) >= in_flight:
                    yield pending.popleft().result()
            while pending:
                yield pending.popleft().result()
        finally:
            for begun in [future for future in pending if not future.cancel()]:
                begun.exception()


def _submit_or_run(pool: Executor, work: Callable[[T], R], task: T) -> Future[R]:
    """No pool takes work once the main thread has ended, yet a writer may flush in `atexit` or on another thread."""
    try:
        return pool.submit(work, task)
    except RuntimeError as error:
        if "cannot schedule" not in str(error):  # after any other failure the task may be queued
            raise
    done: Future[R] = Future()
    done.set_result(work(task))
    return done
