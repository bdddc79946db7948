"""The command line: arguments and printing only."""

from icemeta.cli.app import main

__all__ = ["main"]
