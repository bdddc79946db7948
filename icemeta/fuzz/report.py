"""What a run found and covered, as text, JSON, JUnit XML and a web page."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from importlib.resources import files
from typing import Any
from xml.etree import ElementTree

import orjson

from icemeta.fuzz.findings import Finding
from icemeta.fuzz.model.tables import escaped
from icemeta.fuzz.replays import replay_json
from icemeta.fuzz.sandbox import Tally
from icemeta.fuzz.sequential import CHECK

_REQUESTS_SHOWN = 12
_NAMES_SHOWN = 3


@dataclass(frozen=True, slots=True)
class FuzzReport:
    catalog: str
    seed: int | None
    """None for a replay."""
    findings: tuple[Finding, ...]
    histories: int
    requests: int
    tested: Mapping[str, int]
    """How many requests of each operation, and with each requirement and update, got an answer."""
    skipped: Mapping[str, str]
    """What the catalog does not offer or never accepted, and why."""
    undecided: int
    """Histories that prove nothing: a reply never came, a race could not be set up, or the search was too large."""
    left_behind: tuple[str, ...]
    stopped: str | None
    """Why the run ended early, if it did."""
    seconds: float = 0

    @classmethod
    def of(
        cls,
        tally: Tally,
        catalog: str,
        seed: int | None,
        findings: tuple[Finding, ...],
        histories: int,
        left_behind: list[str],
        stopped: str | None,
    ) -> "FuzzReport":
        skipped = {what: why for what, why in sorted(tally.declined.items()) if not tally.accepted[what]}
        tested = {what: count for what, count in sorted(tally.tested.items()) if what not in skipped}
        counts = (histories, tally.requests, tested, skipped, tally.undecided)
        return cls(catalog, seed, findings, *counts, tuple(left_behind), stopped)

    @property
    def new_findings(self) -> list[Finding]:
        return [finding for finding in self.findings if not finding.known]

    @property
    def ok(self) -> bool:
        """The run reached its end, and found nothing that was not known."""
        return not self.new_findings and self.stopped is None

    @property
    def summary(self) -> str:
        data = sum(finding.kind == "data" for finding in self.new_findings)
        status, known = len(self.new_findings) - data, len(self.findings) - len(self.new_findings)
        found = f"{data} about data, {status} about a status" if self.new_findings else "none"
        return (
            f"Findings: {found}{f', {known} known' if known else ''}. Histories: {self.histories:,}, "
            f"with {self.requests:,} requests in {self.seconds:.1f} s on {self.catalog}"
            + ("." if self.seed is None else f", seed {self.seed}.")
        )

    @property
    def remarks(self) -> list[str]:
        more = len(self.left_behind) - _NAMES_SHOWN
        left = ", ".join(self.left_behind[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")
        return [
            *(f"skipped {what}: {why}" for what, why in self.skipped.items()),
            *([f"undecided: {self.undecided} of the histories"] if self.undecided else []),
            *([f"left behind: {left}"] if left else []),
            *([f"stopped early: {self.stopped}"] if self.stopped else []),
        ]

    def lines(self) -> Iterator[str]:
        for finding in self.new_findings:
            yield from (*finding_lines(finding), "")
        yield from self.closing_lines()

    def closing_lines(self) -> Iterator[str]:
        yield from (f"known: {finding.id}" for finding in self.findings if finding.known)
        yield from (*self.remarks, self.summary)

    def to_json(self) -> dict[str, Any]:
        counts = ("catalog", "seed", "histories", "requests", "undecided", "stopped")
        return {
            "ok": self.ok,
            **{name: getattr(self, name) for name in counts},
            "seconds": round(self.seconds, 3),
            "findings": [replay_json(finding) | {"known": finding.known} for finding in self.findings],
            "tested": dict(self.tested),
            "skipped": dict(self.skipped),
            "left_behind": list(self.left_behind),
        }

    def to_junit(self) -> str:
        """A case that fails for each new finding, and one for the run. XML cannot hold control characters."""
        suite = ElementTree.Element("testsuite", name="icemeta fuzz", time=f"{self.seconds:.3f}")

        def add(group: str, name: str, outcome: str | None, message: str = "", lines: tuple[str, ...] = ()) -> None:
            case = ElementTree.SubElement(suite, "testcase", classname=f"icemeta.fuzz.{group}", name=escaped(name))
            if outcome:
                ElementTree.SubElement(case, outcome, message=escaped(message)).text = "\n".join(map(escaped, lines))

        add("run", "the run reached its end", "error" if self.stopped else None, self.stopped or "")
        for finding in self.findings:
            outcome, message = ("skipped", "known") if finding.known else ("failure", finding.title)
            add(finding.kind, finding.id, outcome, message, tuple(finding_lines(finding)))
        for what, why in self.skipped.items():
            add("skipped", what, "skipped", why)
        for key, tag in {"tests": "testcase", "failures": "failure", "errors": "error", "skipped": "skipped"}.items():
            suite.set(key, str(len(suite.findall(f".//{tag}"))))
        ElementTree.SubElement(suite, "system-out").text = escaped(self.summary)
        root = ElementTree.Element("testsuites")
        root.append(suite)
        ElementTree.indent(root)
        return f'<?xml version="1.0" encoding="UTF-8"?>\n{ElementTree.tostring(root, encoding="unicode")}\n'

    def to_html(self) -> str:
        """One page that loads nothing and runs no script."""
        from jinja2 import Environment, StrictUndefined

        environment = Environment(autoescape=True, undefined=StrictUndefined, trim_blocks=True, lstrip_blocks=True)
        environment.filters["pretty"] = lambda value: orjson.dumps(value, option=orjson.OPT_INDENT_2).decode()
        page = environment.from_string(files(__package__).joinpath("report.html").read_text(encoding="utf-8"))
        return page.render(report=self, findings=self.to_json()["findings"])


def finding_lines(finding: Finding) -> Iterator[str]:
    yield f"{finding.kind}: {finding.title} [{finding.id}]"
    yield f"  {finding.explanation}"
    racing = finding.history["do"] == "race"
    telling = [
        (number, event)
        for number, event in enumerate(finding.events, 1)
        if event in finding.culprits or (event.request.writes if racing else event.note != CHECK)
    ]
    if len(telling) > _REQUESTS_SHOWN:
        yield f"       ({len(telling) - _REQUESTS_SHOWN} earlier requests are in the replay file)"
    for number, event in telling[-_REQUESTS_SHOWN:]:
        client = f"client {event.client}: " if event.client else ""
        note = f" ({event.note})" if event.note and event.note != CHECK else ""
        yield f"  {'>' if event in finding.culprits else ' '}{number:3} {client}{event.request} -> {event.reply}{note}"
