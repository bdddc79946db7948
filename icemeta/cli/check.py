"""`icemeta check`."""

from collections import Counter
from concurrent.futures import ProcessPoolExecutor
from contextlib import nullcontext
from multiprocessing import get_context

import click

from icemeta.check import CheckReport, Rule
from icemeta.cli.options import Target, json_option, table_argument
from icemeta.cli.output import FAULT_FOUND, print_json, progress_bar, say
from icemeta.cli.units import counted
from icemeta.errors import FormatError, LimitExceeded
from icemeta.runtime import CORES

_SHOWN_FOR_EACH_RULE = 10
_FILES_WORTH_PROCESSES = 20_000


@click.command()
@click.option("--all-snapshots", is_flag=True, help="Check every snapshot, not only the current one.")
@click.option("--data-files", is_flag=True, help="Also check that each live data and delete file exists.")
@json_option
@table_argument
def check(target: Target, all_snapshots: bool, data_files: bool, as_json: bool) -> None:
    """Verify a table against the spec. The exit status is 1 if it has a fault."""
    report = _report(target, all_snapshots, data_files)
    if as_json:
        print_json(report.to_json())
    else:
        _print(report)
    if not report.ok:
        click.get_current_context().exit(FAULT_FOUND)


def _report(target: Target, all_snapshots: bool, data_files: bool) -> CheckReport:
    try:
        table = target.open()
    except LimitExceeded:
        raise
    except FormatError as error:
        return CheckReport((Rule.METADATA_READABLE.broken(str(error)),))
    current = table.current_snapshot()
    files = current.summary_count("total-data-files") if current else 0
    # fastavro holds the GIL, so only processes can share this work.
    large = CORES > 1 and (files or 0) >= _FILES_WORTH_PROCESSES
    with (
        ProcessPoolExecutor(CORES, get_context("spawn")) if large else nullcontext() as pool,
        progress_bar() as progress,
    ):
        return table.check(all_snapshots=all_snapshots, data_files=data_files, executor=pool, progress=progress)


def _print(report: CheckReport) -> None:
    counts = Counter(finding.rule for finding in report.findings)
    for rule in sorted(counts, key=lambda rule: rule.severity):
        say(f"{rule.severity}: {rule.code}. {rule.statement} (spec: {rule.section})", bold=True)
        for finding in [finding for finding in report.findings if finding.rule is rule][:_SHOWN_FOR_EACH_RULE]:
            say(f"  {finding.message}")
        if counts[rule] > _SHOWN_FOR_EACH_RULE:
            say(f"  and {counts[rule] - _SHOWN_FOR_EACH_RULE:,} more, which --json lists")
    for advice in report.advice:
        say(f"advice: {advice}")
    oddities = len(report.findings) - len(report.faults)
    say(
        f"{counted(len(report.faults), 'fault')} and {counted(oddities, 'oddity')} in "
        f"{counted(report.snapshots, 'snapshot')}, {counted(report.manifests, 'manifest')} and "
        f"{counted(report.entries, 'entry')}."
    )
