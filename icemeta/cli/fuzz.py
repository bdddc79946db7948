"""`icemeta fuzz`."""

import tempfile
from pathlib import Path
from typing import Any

import click

from icemeta.cli.options import Connection, catalog_options, json_option
from icemeta.cli.output import FAILED, FAULT_FOUND, print_json, progress_bar, say

_OUTPUT = click.Path(dir_okay=False, writable=True, path_type=Path)


@click.command()
@click.option("--seed", type=int, metavar="N", help="Generate the histories of an earlier run again.")
@click.option("--seconds", type=float, metavar="N", help="Stop after this long.  [default: 30]")
@click.option("--examples", type=int, metavar="N", help="Stop after this many histories.")
@click.option("--max-findings", type=int, metavar="N", help="Stop after this many new findings.")
@click.option("--replay", "replay_file", metavar="FILE", help="Run the history in this replay file instead.")
@click.option("--namespace", metavar="NAME", help="Work in this existing namespace, on new tables only.")
@click.option("--clients", type=int, metavar="N", help="Clients in a race; 1 runs no races.  [default: 4]")
@click.option("--rate", type=float, metavar="N", help="Requests a second.  [default: 50, or 5000 on this machine]")
@click.option("--known", metavar="FILE", help="Findings that do not fail the run, one id on each line.")
@click.option(
    "--out",
    type=click.Path(file_okay=False, writable=True, path_type=Path),
    default="fuzz-findings",
    show_default=True,
    metavar="FOLDER",
    help="Where replay files go.",
)
@click.option("--junit", type=_OUTPUT, metavar="FILE", help="Also write JUnit XML.")
@click.option("--html", type=_OUTPUT, metavar="FILE", help="Also write a page with each finding's timeline.")
@json_option
@catalog_options
def fuzz(
    connection: Connection,
    replay_file: str | None,
    out: Path,
    junit: Path | None,
    html: Path | None,
    as_json: bool,
    **settings: Any,
) -> None:
    """Test a catalog with random histories, or an embedded one if none is named.

    It works only on namespaces and tables that it creates, and removes them. The exit status is 1 if it finds a fault.
    """
    from icemeta.fuzz import fuzz_catalog, replay, write_replay
    from icemeta.fuzz.report import finding_lines

    given = {name: value for name, value in settings.items() if value is not None}
    if replay_file and (unused := sorted(given.keys() & {"seed", "examples", "max_findings"})):
        raise click.UsageError(f"--{unused[0].replace('_', '-')} has no meaning with --replay.")
    _keep_hypothesis_out_of_the_working_folder()
    if replay_file:
        report = replay(replay_file, connection.uri, connection.properties, **given)
    else:
        with progress_bar() as progress:
            report = fuzz_catalog(connection.uri, connection.properties, progress=progress, **given)
    # A replay has its file already, and must not overwrite it.
    replays = {} if replay_file else {finding.id: write_replay(finding, out) for finding in report.new_findings}
    if as_json:
        print_json(report.to_json() | {"replays": replays})
    else:
        for finding in report.new_findings:
            for number, line in enumerate(finding_lines(finding)):
                say(line, bold=number == 0)
            if finding.id in replays:
                say(f"  replay file: {replays[finding.id]}")
            say()
        for line in report.closing_lines():
            say(line)
    for path, render in ((junit, report.to_junit), (html, report.to_html)):
        if path:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(render(), encoding="utf-8")
    if not report.ok:
        click.get_current_context().exit(FAULT_FOUND if report.new_findings else FAILED)


def _keep_hypothesis_out_of_the_working_folder() -> None:
    from hypothesis.configuration import set_hypothesis_home_dir

    context = click.get_current_context()
    set_hypothesis_home_dir(context.with_resource(tempfile.TemporaryDirectory(prefix="icemeta-fuzz-")))
    context.call_on_close(lambda: set_hypothesis_home_dir(None))
