"""Runs the command line in this process."""

import json
from dataclasses import dataclass

from click.testing import CliRunner

from icemeta.cli import main


@dataclass(frozen=True)
class Outcome:
    status: int
    stdout: str
    stderr: str

    @property
    def rows(self):
        """What `--json` printed."""
        return [json.loads(line) for line in self.stdout.splitlines()]


def icemeta_cli(*arguments, status=0, env=None):
    """Run `icemeta ARGUMENTS`, and hold it to its exit status."""
    with CliRunner().isolation(env=env) as (stdout, stderr, _):
        code = main([str(argument) for argument in arguments])
        outcome = Outcome(code, stdout.getvalue().decode(), stderr.getvalue().decode())
    assert outcome.status == status, outcome
    assert "error: unexpected" not in outcome.stderr, outcome.stderr
    return outcome
