"""What a way of merging costs the writer, and saves the reader, over a long run of appends."""

from dataclasses import replace

import click

from benchmarks.cases.merging import REHEARSAL
from benchmarks.engines import ICEMETA, run_in_python
from benchmarks.harness import Bench, case, expect
from benchmarks.tables import Shape

POLICIES = (
    "commit.manifest-merge.enabled=false",
    "commit.manifest.min-count-to-merge=100",
    "commit.manifest.min-count-to-merge=10",
    "commit.manifest.min-count-to-merge=10,commit.manifest.target-size-bytes=262144",
    "commit.manifest-merge.enabled=false,rewrite-every=50",
)


def parse(policy: str) -> dict:
    """Table properties, with `rewrite-every=N` or `after-commit=module:function` among them."""
    pairs = [pair.strip().partition("=") for pair in policy.split(",")]
    properties = {key: value for key, _, value in pairs}
    every = properties.pop("rewrite-every", "0")
    if not all(key and value for key, _, value in pairs) or not every.isdecimal():
        raise click.UsageError(f"The policy {policy!r} is not a list such as KEY=VALUE,rewrite-every=50.")
    return {"after_commit": properties.pop("after-commit", None), "rewrite_every": int(every), "properties": properties}


@case("policies", "One commit in a run of 490 appends of 10 files, under each merge policy", quick=True)
def compare_policies(bench: Bench) -> None:
    # Just short of a round number, where every policy would have merged a moment ago.
    commits, files = bench.size(490, 12), 10
    table, rehearsal = bench.table(Shape(0, 0, merging=True)), bench.table(replace(REHEARSAL, columns=20))
    warm_up = {"table": rehearsal, "commits": 2, "rewrite_every": 2, "after_commit": None}
    for policy in (*POLICIES, *bench.policies):
        planning = []

        def check(result: str, planning: list[float] = planning) -> None:
            expect(commits * files, "files")(bench.digest(result)[0])
            arguments = {"table": result, "wanted": 1500}
            runs = [
                run_in_python(ICEMETA, "plan", arguments, arguments | {"table": str(rehearsal.folder)}) for _ in "12"
            ]
            planning.append(min(run.laps[0][0] for run in runs))

        label = policy.replace("commit.manifest-", "").replace("commit.manifest.", "")
        how = {"commits": commits, "files": files, "label": label, "check": check, "runs": 1, "rehearsal": warm_up}
        if timing := bench.time(ICEMETA, "follow_policy", table, **how, **parse(policy)):
            timing.figures["ms to plan"] = planning[0] * 1000
