"""Printing. Everything passes through `printable`, so that a table's text can never drive the terminal."""

import re
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import click
import orjson

from icemeta.runtime import Progress

FAULT_FOUND = 1
FAILED = 2

_ROWS_THAT_SET_WIDTHS = 1000
# JSON escapes the controls below 0x20. These are the others, and the marks that reorder text.
_UNSAFE_IN_JSON = re.compile("[\x7f-\x9f\u2028-\u202e\u2066-\u2069]")


def printable(text: str) -> str:
    """The text with control characters spelled out as Python escapes."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else repr(char)[1:-1] for char in text)


def say(text: str = "", *, bold: bool = False) -> None:
    """Print one line."""
    click.secho(printable(text), bold=bold or None)


def warn(text: str) -> None:
    """Print to standard error. Line breaks stay, since an error in a filter points at its place from below."""
    click.echo("\n".join(map(printable, text.split("\n"))), err=True)


def print_json(value: object) -> None:
    """Print one line of JSON. Dataclasses become objects, bytes hexadecimal and decimals strings."""
    line = orjson.dumps(value, default=_plain, option=orjson.OPT_NON_STR_KEYS | orjson.OPT_APPEND_NEWLINE)
    if not line.isascii() or b"\x7f" in line:
        line = _UNSAFE_IN_JSON.sub(lambda match: f"\\u{ord(match[0]):04x}", line.decode()).encode()
    sys.stdout.buffer.write(line)


def print_outcome(as_json: bool, text: str, facts: object) -> None:
    """Say what a command did, in a sentence or as JSON."""
    if as_json:
        print_json(facts)
    else:
        say(text)


def _plain(value: object) -> object:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, set | frozenset):
        return sorted(value)
    if isinstance(value, tuple):
        return list(value)
    return value.hex() if isinstance(value, bytes) else str(value)


def as_text(value: object) -> str:
    """A value as a person reads it in a cell."""
    if value is None:
        return "-"
    if isinstance(value, bool):
        return "yes" if value else "no"
    if isinstance(value, Mapping):
        return ", ".join(f"{key}={'null' if item is None else item}" for key, item in value.items()) or "-"
    if isinstance(value, list | tuple):
        return ", ".join(map(as_text, value)) or "-"
    return str(value)


@dataclass(frozen=True, slots=True)
class Column:
    """Shows `row[key]` under `title`."""

    key: str
    title: str
    show: Callable[[Any], str] = as_text
    right: bool = False

    def cell(self, row: Mapping[str, Any]) -> str:
        value = row.get(self.key)
        return "-" if value is None else printable(self.show(value))


def print_rows(rows: Iterable[Mapping[str, Any]], columns: Sequence[Column], *, as_json: bool = False) -> None:
    """Print a line of JSON with every key for each row, or a table of the columns.

    Rows stream, and cells are never wrapped or cut: a path can be copied or searched for, also among a million.
    """
    if as_json:
        for row in rows:
            print_json(row)
        return
    lines = ([column.cell(row) for column in columns] for row in rows)
    titles = [printable(column.title) for column in columns]
    first = list(islice(lines, _ROWS_THAT_SET_WIDTHS))
    widths = [max(map(_width, cells)) for cells in zip(titles, *first, strict=True)]

    def aligned(cells: Sequence[str]) -> str:
        gaps = [" " * (width - _width(cell)) for width, cell in zip(widths, cells, strict=True)]
        padded = (gap + cell if c.right else cell + gap for c, cell, gap in zip(columns, cells, gaps, strict=True))
        return "  ".join(padded).rstrip()

    say(aligned(titles), bold=True)
    sys.stdout.writelines(aligned(cells) + "\n" for cells in chain(first, lines))


def print_facts(facts: Mapping[str, object]) -> None:
    """Print a label and its value on each line."""
    width = max((_width(printable(label)) for label in facts), default=0)
    for label, value in facts.items():
        name = printable(label)
        click.echo(f"{click.style(name, bold=True)}{' ' * (width - _width(name))}  {printable(as_text(value))}")


def _width(text: str) -> int:
    if text.isascii():
        return len(text)
    from rich.cells import cell_len

    return cell_len(text)


@contextmanager
def progress_bar() -> Iterator[Progress | None]:
    """A `progress=` callback that draws on standard error while the block runs, or None if that is no terminal."""
    if not sys.stderr.isatty():
        yield None
        return
    from rich import console, progress

    bars = progress.Progress(
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.MofNCompleteColumn(),
        progress.TimeElapsedColumn(),
        console=console.Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    steps: dict[str, progress.TaskID] = {}

    def report(step: str, done: int, total: int) -> None:
        if step not in steps:
            steps[step] = bars.add_task(printable(step))
        bars.update(steps[step], completed=done, total=total or None)

    with bars:
        yield report
