"""The benchmark's command line."""

import fcntl
import importlib
import os
import pkgutil
import sys
import traceback
from contextlib import ExitStack
from fnmatch import fnmatch
from pathlib import Path

import click

from benchmarks import cases, report
from benchmarks.cases import custom, policies
from benchmarks.engines import ENGINES
from benchmarks.harness import CASES, Bench, Case, Outcome, WrongAnswer
from benchmarks.peers.programs import CACHE, QUIET, MissingPeer
from icemeta.cli import units
from icemeta.cli.options import Target, catalog_options
from icemeta.cli.output import Column, print_rows, say
from icemeta.errors import IcemetaError

POSITIVE = click.IntRange(min=1)


def choose(patterns: tuple[str, ...], preset: str) -> list[Case]:
    for pattern in patterns:
        if not any(fnmatch(name, pattern) for name in CASES):
            raise click.UsageError(f"No case is named {pattern!r}: --list shows them.")
    if patterns:
        return [case for case in CASES.values() if any(fnmatch(case.name, pattern) for pattern in patterns)]
    return [case for case in CASES.values() if case.quick or preset == "full"]


def run_case(bench: Bench, case: Case) -> Outcome:
    bench.outcome = Outcome(case.name, case.title + " (shrunk)" * bench.tiny)
    try:
        case.run(bench)
    except MissingPeer as missing:
        bench.outcome.skipped.append(f"the case: {missing}")
    except (WrongAnswer, IcemetaError) as error:
        return Outcome(case.name, case.title, error=str(error))
    except Exception:
        return Outcome(case.name, case.title, error=traceback.format_exc())
    return bench.outcome


@click.command(context_settings={"help_option_names": ["-h", "--help"], "show_default": True})
@click.argument("patterns", metavar="[CASE]...", nargs=-1)
@click.option("--list", "list_cases", is_flag=True, help="List the cases.")
@click.option(
    "--preset", type=click.Choice(["quick", "full"]), default="quick", help="The cases to run if none is named."
)
@click.option("--engine", "engines", type=click.Choice(list(ENGINES)), multiple=True, help="Time only these engines.")
@click.option("--runs", type=POSITIVE, default=Bench.runs, help="Report the best of at most this many runs.")
@click.option("--seconds", type=click.FloatRange(min=0.001), default=Bench.seconds, help="Start no run after this.")
@click.option("--tiny", is_flag=True, help="Shrink every table, to see that the cases work.")
@click.option("--prepare", is_flag=True, help="Generate the tables, and time nothing.")
@click.option("--cache", type=click.Path(path_type=Path), default=CACHE / "tables", help="Where tables are kept.")
@click.option("--out", type=click.Path(path_type=Path), default="build/bench", help="Where JSON and plots go.")
@click.option("--manifests", "commits", type=POSITIVE, help="Your own shape: manifests in the table.")
@click.option("--entries", "files", type=POSITIVE, help="Your own shape: entries in each manifest.")
@click.option("--columns", type=click.IntRange(min=2), help="Your own shape: columns with statistics.")
@click.option("--partitions", type=POSITIVE, help="Your own shape: partitions that files fall into at random.")
@click.option("--writer", type=click.Choice(["java", "pyiceberg", "icemeta"]), help="Your own shape: who writes it.")
@click.option("--codec", type=click.Choice(["gzip", "zstd", "snappy", "uncompressed"]), help="Your own shape.")
@click.option("--format-version", "version", type=click.IntRange(1, 3), help="Your own shape.")
@click.option("--target-size", type=units.size, metavar="SIZE", help="Of merged manifests, in your shape or table.")
@click.option("--table", metavar="TABLE", help="Run on a copy of this table's metadata.")
@click.option("--policy", "own_policies", multiple=True, help="A merge policy to compare: see docs/benchmarks.md.")
@catalog_options
def main(
    patterns,
    list_cases,
    preset,
    engines,
    runs,
    seconds,
    tiny,
    prepare,
    cache,
    out,
    table,
    own_policies,
    connection,
    **shape,
):
    """Time icemeta beside its peers. CASE is a name, or a pattern such as 'merge-*'."""
    for module in pkgutil.iter_modules(cases.__path__):
        importlib.import_module(f"{cases.__name__}.{module.name}")
    if list_cases:
        rows = [{"name": case.name, "quick": case.quick, "title": case.title} for case in CASES.values()]
        print_rows(rows, [Column("name", "case"), Column("quick", "quick"), Column("title", "work")])
        return
    shape = {name: value for name, value in shape.items() if value is not None}
    for policy in own_policies:
        policies.parse(policy)
    if table and shape.keys() - {"target_size"}:
        raise click.UsageError("--table takes the table as it is: of the shape's options only --target-size applies.")
    own = custom.for_table(Target(table, connection), **shape) if table else custom.for_shape(**shape) if shape else []
    patterns += ("policies",) if own_policies else ()
    chosen = own + (choose(patterns, preset) if patterns or not own else [])

    if not table:  # a user's own table may need the credentials that a cloud machine hands out
        os.environ.update(QUIET)
    cache = cache.resolve()
    for folder in (cache, out):
        folder.mkdir(parents=True, exist_ok=True)
    outcomes = []
    with ExitStack() as resources:
        # Runs change the kept tables in place, and two at once would spoil each other's times as well.
        fcntl.flock(resources.enter_context(open(cache / "lock", "w")), fcntl.LOCK_EX)
        timed = [ENGINES[name] for name in engines or ENGINES]
        bench = Bench(cache, resources, timed, 1 if tiny else runs, seconds, tiny, prepare, own_policies)
        for case in chosen:
            say(f"{case.name}: {case.title}", bold=True)
            outcomes.append(run_case(bench, case))
            report.print_outcome(outcomes[-1])
            say()
            report.write_json(outcomes, out / "results.json")
            if outcomes[-1].timings:
                report.write_plot(outcomes[-1], out / f"{case.name}.png")
    say(f"JSON and plots are in {out}")
    sys.exit(any(outcome.error for outcome in outcomes))


if __name__ == "__main__":
    main(prog_name="python -m benchmarks")
