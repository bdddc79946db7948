"""What a case is written with: tables, timed runs whose answers are checked, and targets."""

import sys
import tempfile
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from statistics import median
from typing import Any

from benchmarks.engines import ENGINES, ICEMETA, JAVA, Engine, Run, run_in_java, run_in_python
from benchmarks.peers.java import Java, java
from benchmarks.peers.programs import MissingPeer
from benchmarks.tables import Shape, StoredTable

Check = Callable[[Any], None]
Rehearsal = StoredTable | dict[str, Any] | Callable[[], dict[str, Any]] | None
MB = 1_000_000


class WrongAnswer(Exception):
    """An engine's result differs, so no time of the case is reported."""


@dataclass(frozen=True)
class Timing:
    engine: str
    label: str
    wall_s: float
    cpu_s: float
    peak_bytes: int | None
    output_bytes: int | None
    figures: dict[str, float]
    all_wall_s: list[float]


@dataclass(frozen=True)
class Target:
    what: str
    value: float
    bound: float
    at_most: bool

    @property
    def met(self) -> bool:
        return self.value <= self.bound if self.at_most else self.value >= self.bound


@dataclass
class Outcome:
    case: str
    title: str
    timings: list[Timing] = field(default_factory=list)
    targets: list[Target] = field(default_factory=list)
    skipped: list[str] = field(default_factory=list)
    error: str | None = None


@dataclass(frozen=True)
class Case:
    name: str
    title: str
    run: Callable[["Bench"], None]
    quick: bool


CASES: dict[str, Case] = {}


def case(name: str, title: str, *, quick: bool = False):
    """Register a function of a `Bench`. Every module in `cases/` is loaded."""

    def register(run: Callable[["Bench"], None]):
        CASES[name] = Case(name, title, run, quick)
        return run

    return register


def expect(expected: Any, what: str, measure: Callable[[Any], Any] = lambda answer: answer) -> Check:
    def check(answer: Any) -> None:
        if (found := measure(answer)) != expected:
            raise WrongAnswer(f"{what}: expected {str(expected)[:300]}, found {str(found)[:300]}")

    return check


def agreement(what: str, measure: Callable[[Any], Any] = lambda answer: answer, count: int | None = None) -> Check:
    """Holds every engine to the first one's answer, and that to `count` items."""
    first = []

    def check(answer: Any) -> None:
        found = measure(answer)
        if count is not None:
            expect(count, f"number of {what}")(len(found))
        first[:] = first or [found]
        expect(first[0], what)(found)

    return check


@dataclass(eq=False)
class Bench:
    cache: Path
    resources: ExitStack
    engines: Iterable[Engine] = tuple(ENGINES.values())
    runs: int = 3
    seconds: float = 4.0
    """No further run of an engine starts once its runs have taken this long."""
    tiny: bool = False
    prepare_only: bool = False
    policies: tuple[str, ...] = ()
    outcome: Outcome = field(init=False)
    _warm: set[str] = field(init=False, default_factory=set)

    def size(self, usual: int, tiny: int) -> int:
        return tiny if self.tiny else usual

    def scratch(self) -> Path:
        """An empty folder on the tables' disk, removed at the end."""
        return Path(self.resources.enter_context(tempfile.TemporaryDirectory(dir=self.cache, prefix="scratch-")))

    @cached_property
    def java(self) -> Java | None:
        try:
            return self.resources.enter_context(java())
        except MissingPeer:
            return None

    def shape(self, shape: Shape) -> Shape:
        """The shape as this run can have it."""
        if self.tiny:
            shape = replace(shape, commits=min(shape.commits, 6), files=min(shape.files, 5))
        # The Java library that is timed writes manifests in no codec but deflate.
        if shape.writer == "java" and (shape.codec != "gzip" or self.java is None):
            shape = replace(shape, writer="icemeta")
        return shape

    def write(self, shape: Shape, folder: Path) -> None:
        """Create the table, or add the shape's commits to the one that is there."""
        if shape.writer != "java":
            ENGINES[shape.writer].require()
            run_in_python(ENGINES[shape.writer], "generate", {"table": str(folder), "shape": shape}, None)
        elif folder.exists():
            self.java.grow(folder, shape.commits, shape.files)
        else:
            sizes = (shape.commits, shape.files, shape.columns, shape.version)
            self.java.generate(folder, *sizes, shape.properties, shape.partitions, shape.merging)

    def table(self, shape: Shape) -> StoredTable:
        shape = self.shape(shape)
        return self.cached(shape.name, lambda folder: self.write(shape, folder))

    def cached(self, name: str, build: Callable[[Path], object]) -> StoredTable:
        """The table of that name, which `build(folder)` writes if no earlier run has."""

        def announced(folder: Path) -> None:
            print(f"  generating {name}", file=sys.stderr)
            build(folder)

        return StoredTable(self.cache / name, announced)

    def digest(self, table: Path | str, *, lineage: bool = True) -> list[int]:
        """The live entries' count and hash. Java reads them where it is installed, and shares no bug with us."""
        if self.java:
            return self.java.call("digest", table=table, lineage=lineage)
        return run_in_python(ICEMETA, "digest", {"table": str(table), "lineage": lineage}, None).answer

    def same_entries(self, table: StoredTable, *, lineage: bool = True) -> Check:
        """A check that the metadata file which a run returns holds exactly the entries that `table` has now."""
        key = f"digest by {'Java' if self.java else 'icemeta'}, lineage {lineage}"
        expected = table.remember(key, lambda: self.digest(table.folder, lineage=lineage))
        return expect(expected, "count and hash of the entries", lambda result: self.digest(result, lineage=lineage))

    def time(
        self,
        engine: Engine,
        work: str,
        table: StoredTable | None = None,
        *,
        check: Check,
        label: str | None = None,
        rehearsal: Rehearsal = None,
        runs: int | None = None,
        fresh: Callable[[], dict[str, Any]] = dict,
        **arguments: Any,
    ) -> Timing | None:
        """The best of several runs of `work(clock, table=folder, **fresh(), **arguments)`; None without the engine.

        `check` gets the last run's answer while the table is as that run left it. `rehearsal` is a tiny table for the
        same work, or the arguments that differ for it, or a function that makes them.
        """
        if not self.has(engine):
            return None
        if table:
            arguments["table"] = str(table.folder)
        if engine is JAVA:
            self._warm_up(work, arguments, rehearsal)
        # The JVM gets more tries, since it goes on getting faster.
        most = runs or self.runs * (self.size(2, 1) if engine is JAVA else 1)
        done: list[Run] = []
        try:
            while len(done) < most and sum(wall for run in done for wall, _ in run.laps) < self.seconds:
                if table and done:
                    table.restore()
                if table:
                    table.read_into_cache()
                done.append(self._run(engine, work, arguments | fresh(), rehearsal))
            check(done[-1].answer)
            output_bytes = table.new_manifest_bytes() // len(done[-1].laps) if table else None
        except WrongAnswer as wrong:
            raise WrongAnswer(f"{engine.name} ({label or work}): {wrong}") from None
        finally:
            if table:
                table.restore()
        walls = [median(wall for wall, _ in run.laps) for run in done]
        best = done[walls.index(min(walls))]
        cpu = sum(cpu for _, cpu in best.laps) / len(best.laps)  # the JVM's CPU clock is too coarse for one short lap
        peak = max((run.peak_bytes for run in done if run.peak_bytes), default=None)
        name = f"{engine.name}, {label}" if label else engine.name
        timing = Timing(engine.name, name, min(walls), cpu, peak, output_bytes or None, best.figures, walls)
        self.outcome.timings.append(timing)
        return timing

    def has(self, engine: Engine) -> bool:
        if engine not in self.engines or self.prepare_only:
            return False
        try:
            engine.require()
            if engine is JAVA and self.java is None:
                raise MissingPeer("java")
        except MissingPeer as missing:
            self.outcome.skipped = sorted({*self.outcome.skipped, f"{engine.name}: {missing}"})
            return False
        return True

    def _run(self, engine: Engine, work: str, arguments: dict[str, Any], rehearsal: Rehearsal) -> Run:
        if engine is JAVA:
            return run_in_java(self.java, work, arguments)
        with _rehearsing(rehearsal, arguments) as changed:
            return run_in_python(engine, work, arguments, changed)

    def _warm_up(self, work: str, arguments: dict[str, Any], rehearsal: Rehearsal) -> None:
        """Give the JIT compiler this work for a few seconds, since a long case is run only once."""
        deadline = time.monotonic() + self.size(3, 0)
        while rehearsal and work not in self._warm and time.monotonic() < deadline:
            with _rehearsing(rehearsal, arguments) as changed:
                run_in_java(self.java, work, changed)
        self._warm.add(work)

    def faster(self, ours: Timing | None, peers: Iterable[Timing | None], times: float | None = None) -> None:
        """Record how many times faster we are than the fastest of the peers. Without a target, we must be no slower."""
        if ours and (peer := fastest(peers)):
            self.target(f"times faster than {peer.label}", peer.wall_s / ours.wall_s, times or 1, at_most=False)

    def memory(self, ours: Timing | None, megabytes: int) -> None:
        if ours and ours.peak_bytes:
            self.target(f"MB at the peak for {ours.label}", ours.peak_bytes / MB, megabytes)

    def linear(self, small: Timing | None, large: Timing | None, factor: float) -> None:
        """Record how the time for each unit of work changes when there is `factor` times as much."""
        if small and large:
            self.target(f"time per unit at {factor:g} times the size", large.wall_s / small.wall_s / factor, 1.5)

    def target(self, what: str, value: float, bound: float, *, at_most: bool = True) -> None:
        if not self.tiny:
            self.outcome.targets.append(Target(what, value, bound, at_most))


def fastest(timings: Iterable[Timing | None]) -> Timing | None:
    return min(filter(None, timings), key=lambda timing: timing.wall_s, default=None)


@contextmanager
def _rehearsing(rehearsal: Rehearsal, arguments: dict[str, Any]) -> Iterator[dict[str, Any] | None]:
    changes = rehearsal() if callable(rehearsal) else rehearsal
    if isinstance(changes, StoredTable):
        changes = {"table": changes}
    tables = {name: value for name, value in (changes or {}).items() if isinstance(value, StoredTable)}
    try:
        yield changes and arguments | changes | {name: str(table.folder) for name, table in tables.items()}
    finally:
        for table in tables.values():
            table.restore()
