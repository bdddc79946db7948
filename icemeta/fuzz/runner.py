"""A whole run: explore, shrink what was found, and clean up."""

import math
import os
import secrets
import time
from collections.abc import Callable, Iterable, Mapping
from collections.abc import Sequence as Levels
from dataclasses import dataclass, field, replace
from itertools import count

from icemeta.errors import CatalogError, IcemetaError, InvalidArgument
from icemeta.fuzz.connecting import open_target
from icemeta.fuzz.findings import Finding, read_known
from icemeta.fuzz.generating import stream
from icemeta.fuzz.racing import Race
from icemeta.fuzz.replays import read_replay
from icemeta.fuzz.report import FuzzReport
from icemeta.fuzz.sandbox import Sandbox
from icemeta.fuzz.sequential import Sequence
from icemeta.fuzz.shrinking import shrink
from icemeta.fuzz.vocabulary import MAX_CLIENTS, Node
from icemeta.runtime import Progress

DEFAULT_SECONDS = 30.0
DEFAULT_CLIENTS = 4

Known = str | os.PathLike[str] | Iterable[str]

# Once there is something to shrink, exploring ends after this share of the time.
_EXPLORING = 0.6
_RACE_EVERY = 3
_RACE_REPLAYS = 50


def fuzz_catalog(
    catalog: object = None,
    properties: Mapping[str, str] | None = None,
    *,
    seed: int | None = None,
    seconds: float | None = None,
    examples: int | None = None,
    namespace: str | Levels[str] | None = None,
    clients: int = DEFAULT_CLIENTS,
    rate: float | None = None,
    known: Known = (),
    max_findings: int | None = None,
    progress: Progress | None = None,
) -> FuzzReport:
    """Run random histories against a catalog: a URI, an object with the catalog protocol, or an embedded one.

    The run ends after `seconds` or `examples` histories, whichever comes first, or after 30 seconds if neither is
    given. `clients=1` runs no races. Raises `CatalogError` if nothing could be tested.
    """
    for name, value in {"seconds": seconds, "examples": examples, "max_findings": max_findings}.items():
        _require_positive(name, value)
    seconds = seconds or (math.inf if examples else DEFAULT_SECONDS)
    run = _Run(secrets.randbelow(1 << 32) if seed is None else seed, clients, read_known(known))

    def work() -> None:
        run.explore(seconds, examples, max_findings or math.inf, progress)
        run.shrink_all(max_findings or math.inf, progress)

    return run.against(catalog, properties, namespace, rate, work)


def replay(
    file: str | os.PathLike[str],
    catalog: object = None,
    properties: Mapping[str, str] | None = None,
    *,
    seconds: float | None = None,
    namespace: str | Levels[str] | None = None,
    clients: int = MAX_CLIENTS,
    rate: float | None = None,
    known: Known = (),
) -> FuzzReport:
    """Run the history in a replay file, in a fresh sandbox. A race is run until it fails, 50 times at most."""
    _require_positive("seconds", seconds)
    wanted, history = read_replay(file)
    run = _Run(None, clients, read_known(known))

    def work() -> None:
        run.sandbox.deadline = time.monotonic() + (seconds or DEFAULT_SECONDS)
        for _ in range(_RACE_REPLAYS if history["do"] == "race" else 1):
            run.note(run.play(history))
            run.histories += 1
            if wanted in run.found or run.sandbox.out_of_time():
                break

    return run.against(catalog, properties, namespace, rate, work)


def assert_no_findings(catalog: object, properties: Mapping[str, str] | None = None, **options: object) -> FuzzReport:
    """For a pytest test: `fuzz_catalog` with a fixed seed and 30 histories, which fails on any finding not known."""
    __tracebackhide__ = True
    bounded = options if "seconds" in options else {"examples": 30, **options}
    report = fuzz_catalog(catalog, properties, **{"seed": 0, **bounded})  # type: ignore[arg-type]
    if not report.ok:
        raise AssertionError("\n".join(report.lines()))
    return report


def _require_positive(name: str, value: float | None) -> None:
    if value is not None and not 0 < value < math.inf:
        raise InvalidArgument(f"{name} must be a number above 0, not {value}")


@dataclass
class _Run:
    seed: int | None
    clients: int
    known: list[str]
    sandbox: Sandbox = field(init=False)
    found: dict[str, Finding] = field(default_factory=dict)
    histories: int = 0

    def against(
        self,
        catalog: object,
        properties: Mapping[str, str] | None,
        namespace: str | Levels[str] | None,
        rate: float | None,
        work: Callable[[], None],
    ) -> FuzzReport:
        _require_positive("rate", rate)
        if not 1 <= self.clients <= MAX_CLIENTS:
            raise InvalidArgument(f"clients must be between 1 and {MAX_CLIENTS}, not {self.clients}")
        levels = None if namespace is None else tuple(namespace.split(".") if isinstance(namespace, str) else namespace)
        if levels is not None and not (levels and all(levels)):
            raise InvalidArgument(f"{namespace!r} is not a namespace")
        started, stopped = time.monotonic(), None
        target, description, local = open_target(catalog, properties or {}, rate)
        self.sandbox = sandbox = Sandbox(target, levels, shared=not local)
        try:
            sandbox.open()
            work()
        except (IcemetaError, KeyboardInterrupt) as error:
            # What was found before the catalog went away, perhaps because of it, is still worth having.
            if not self.histories:
                raise
            stopped = str(error) or "interrupted"
        finally:
            left = sandbox.close()
            target.close()
        findings = sorted(self.found.values(), key=lambda finding: (finding.known, finding.kind, finding.id))
        report = FuzzReport.of(sandbox.tally, description, self.seed, tuple(findings), self.histories, left, stopped)
        if report.ok and (reason := self._why_untested(report)):
            raise CatalogError(f"Nothing was tested on {description}: {reason}")
        return replace(report, seconds=time.monotonic() - started)

    def _why_untested(self, report: FuzzReport) -> str | None:
        if "create-table" in report.skipped:
            return f"it creates no tables ({report.skipped['create-table']})"
        # A replay may be about namespaces alone. Any other run that never had a table proves nothing.
        if self.seed is not None and not self.sandbox.tally.accepted["create-table"]:
            return "no table was created"
        return "every history was undecided" if report.undecided >= report.histories else None

    def play(self, history: Node) -> list[Finding]:
        sandbox = self.sandbox
        self.note(self._vanishing({"do": "sequence"}))
        racing = history["do"] == "race"
        findings = (Race(sandbox, history, self.clients) if racing else Sequence(sandbox, history)).run()
        try:
            # With the sandbox gone everything fails, and that is one fault.
            findings = findings and (self._vanishing(history) or findings)
            sandbox.clear()
        except IcemetaError:
            self.note(findings)
            raise
        return findings

    def _vanishing(self, history: Node) -> list[Finding]:
        load = self.sandbox.revive()
        text = "The fuzzer's own namespace has vanished, and the fuzzer did not drop it."
        return [Finding("wrong-read", "vanished-namespace", text, history, (load,), (load,))] if load else []

    def note(self, findings: Iterable[Finding]) -> None:
        """Keep the shortest witness of each fault."""
        for finding in findings:
            same = self.found.get(finding.id)
            if same is None and any(finding.matches(other) for other in self.found):
                continue
            if same is None or len(finding.events) < len(same.events):
                self.found = {key: other for key, other in self.found.items() if not other.matches(finding.id)}
                self.found[finding.id] = replace(finding, known=any(map(finding.matches, self.known)))

    @property
    def news(self) -> list[Finding]:
        return [finding for finding in self.found.values() if not finding.known]

    def explore(self, seconds: float, examples: int | None, enough: float, progress: Progress | None) -> None:
        assert self.seed is not None
        sequences, races = stream("sequence", self.seed), stream("race", self.seed)
        started = time.monotonic()
        self.sandbox.deadline = started + seconds
        for number in range(examples) if examples else count():
            racing = self.clients > 1 and number % _RACE_EVERY == _RACE_EVERY - 1
            self.note(self.play(next(races if racing else sequences)))
            self.histories += 1
            elapsed = time.monotonic() - started
            if progress:
                progress(
                    *(("histories", self.histories, examples) if examples else ("seconds", int(elapsed), int(seconds)))
                )
            if len(self.news) >= enough or elapsed >= seconds * (_EXPLORING if self.news else 1):
                break

    def shrink_all(self, enough: float, progress: Progress | None) -> None:
        for surplus in self.news[int(min(enough, len(self.news))) :]:
            del self.found[surplus.id]
        # Sequences first: they shrink in few runs, and leave their unused time to the races.
        waiting = sorted(self.news, key=lambda finding: (finding.history["do"] == "race", len(finding.parts)))
        for done, finding in enumerate(waiting):
            if progress:
                progress("shrinking", done, len(waiting))
            if finding.id in self.found:
                now = time.monotonic()
                share_s = (self.sandbox.deadline - now) * min(1, 2 / (len(waiting) - done))
                short = shrink(finding, self.play, lambda until=now + share_s: time.monotonic() >= until)  # type: ignore[misc]
                del self.found[finding.id]
                self.note([short])
