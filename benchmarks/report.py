"""Results as a table, as JSON and as plots."""

import json
import platform
from contextlib import suppress
from dataclasses import asdict
from importlib import metadata
from pathlib import Path

from benchmarks.harness import MB, Outcome, Timing
from benchmarks.peers.programs import MissingPeer, iceberg_jar
from icemeta.cli.output import Column, print_rows, say
from icemeta.cli.units import show_size
from icemeta.runtime import CORES

OURS, OTHERS = "#1f6fb2", "#a9b1b8"


def show_seconds(seconds: float) -> str:
    return f"{seconds * 1000:.3g} ms" if seconds < 0.9995 else f"{seconds:,.2f} s"


def show_number(number: float) -> str:
    return f"{number:,.0f}" if number >= 99.5 else f"{number:.3g}"


def print_outcome(outcome: Outcome) -> None:
    columns = [
        Column("label", "engine"),
        Column("wall_s", "wall", show_seconds, right=True),
        Column("cpu_s", "CPU", show_seconds, right=True),
        Column("peak_bytes", "peak memory", lambda size: f"{size / MB:,.0f} MB", right=True),
        Column("output_bytes", "manifests written", show_size, right=True),
        *(Column(name, name, show_number, right=True) for name in _figure_names(outcome)),
    ]
    rows = [asdict(timing) | timing.figures for timing in outcome.timings]
    if rows:
        print_rows(rows, [column for column in columns if any(row.get(column.key) is not None for row in rows)])
    for target in outcome.targets:
        bound = f"{'at most' if target.at_most else 'at least'} {target.bound:g}"
        say(f"{'met   ' if target.met else 'MISSED'}  {show_number(target.value)} {target.what} ({bound})")
    for reason in outcome.skipped:
        say(f"skipped {reason}")
    for line in f"FAILED: {outcome.error}".splitlines() if outcome.error else ():
        say(line)


def _figure_names(outcome: Outcome) -> list[str]:
    return list(dict.fromkeys(name for timing in outcome.timings for name in timing.figures))


def write_json(outcomes: list[Outcome], path: Path) -> None:
    versions = {"python": platform.python_version()}
    for package in ("icemeta", "pyarrow", "numpy", "pyiceberg", "polars"):
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)
    with suppress(MissingPeer):
        versions["java"] = iceberg_jar().stem
    cases = [
        asdict(outcome) | {"targets": [asdict(target) | {"met": target.met} for target in outcome.targets]}
        for outcome in outcomes
    ]
    machine = {"system": platform.system(), "processor": platform.machine(), "cores": CORES}
    path.write_text(json.dumps({"machine": machine, "versions": versions, "cases": cases}, indent=1) + "\n")


def write_plot(outcome: Outcome, path: Path) -> None:
    """A panel of bars for each measure that the case has."""
    from matplotlib.figure import Figure

    def megabytes(size: int | None) -> float | None:
        return size and size / MB

    measures = {
        "seconds": lambda timing: timing.wall_s,
        "MB of memory at the peak": lambda timing: megabytes(timing.peak_bytes),
        "MB of manifests written": lambda timing: megabytes(timing.output_bytes),
        **{name: lambda timing, name=name: timing.figures.get(name) for name in _figure_names(outcome)},
    }
    timings: list[Timing] = outcome.timings[::-1]
    panels = {title: values for title, get in measures.items() if any(values := [get(each) for each in timings])}
    figure = Figure(figsize=(2 + 2.6 * len(panels), 1.2 + 0.36 * len(timings)), layout="constrained")
    figure.suptitle(outcome.title, parse_math=False)
    axes = figure.subplots(1, len(panels), sharey=True, squeeze=False)[0]
    colours = [OURS if timing.engine == "icemeta" else OTHERS for timing in timings]
    for panel, (title, values) in zip(axes, panels.items(), strict=True):
        bars = panel.barh(range(len(timings)), [value or 0 for value in values], color=colours)
        panel.bar_label(bars, [show_number(value) if value else "" for value in values], padding=3)
        panel.set(xlabel=title, xticks=[])
        panel.set_yticks(range(len(timings)), [timing.label for timing in timings], parse_math=False)
        panel.margins(x=0.25)
        panel.spines[["top", "right", "bottom"]].set_visible(False)
    figure.savefig(path, dpi=130)
