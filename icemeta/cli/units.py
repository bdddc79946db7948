"""Durations, sizes and times, as people type them and as they read them."""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal

import click

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_MILLISECOND = timedelta(milliseconds=1)
_AMOUNT = re.compile(r"\s*(\d{1,20}(?:\.\d{1,20})?)\s*([a-z]*)\s*")
_MILLISECONDS = {
    name: milliseconds
    for names, milliseconds in [
        ("ms", 1),
        ("s sec second seconds", 1000),
        ("m min minute minutes", 60_000),
        ("h hour hours", 3_600_000),
        ("d day days", 86_400_000),
        ("w week weeks", 604_800_000),
    ]
    for name in names.split()
}
_BYTES = {"": 1, "b": 1} | {
    prefix + suffix: 1024**power for power, prefix in enumerate("kmgt", 1) for suffix in ("", "b", "ib")
}


def _amount(text: str, units: dict[str, int]) -> int | None:
    match = _AMOUNT.fullmatch(text.lower())
    return int(Decimal(match[1]) * units[match[2]]) if match and match[2] in units else None


def duration(text: str) -> int:
    """Milliseconds from `90s`, `12h` or `5d`. A bare number is refused: a wrong guess at its unit deletes files."""
    milliseconds = _amount(text, _MILLISECONDS)
    if milliseconds is None:
        raise click.BadParameter(f"{text!r} is not a duration such as 90s, 30m, 12h, 5d or 2w.")
    return milliseconds


def size(text: str) -> int:
    """Bytes from `8388608` or `8MB`. Units are powers of 1024, as in Iceberg's own settings."""
    count = _amount(text, _BYTES)
    if not count:
        raise click.BadParameter(f"{text!r} is not a size such as 8388608, 512KB or 8MB.")
    return count


def time(text: str) -> int:
    """Milliseconds since 1970 from an ISO 8601 time, in UTC unless it has an offset, or from that number itself."""
    text = text.strip()
    # Eight digits are a date, and ten would be seconds.
    if re.fullmatch(r"\d{12,15}", text):
        return int(text)
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        raise click.BadParameter(
            f"{text!r} is not a time such as 2025-03-01, 2025-03-01T12:00:00+01:00 or milliseconds since 1970."
        ) from None
    return (moment.replace(tzinfo=moment.tzinfo or UTC) - _EPOCH) // _MILLISECOND


def show_count(count: int) -> str:
    return f"{count:,}"


def counted(count: int, noun: str) -> str:
    """`1 file`, `2,000 files`."""
    plural = re.sub(r"(?<![aeiou])y$", "ie", noun) + "s"
    return f"{count:,} {noun if count == 1 else plural}"


def show_size(count: int) -> str:
    for power, unit in ((5, "PiB"), (4, "TiB"), (3, "GiB"), (2, "MiB"), (1, "KiB")):
        if count >= 1024**power:
            return f"{count / 1024**power:.1f} {unit}"
    return f"{count} B"


def show_duration(milliseconds: int) -> str:
    unit = next(unit for unit in ("d", "h", "m", "s", "ms") if milliseconds % _MILLISECONDS[unit] == 0)
    return f"{milliseconds // _MILLISECONDS[unit]}{unit}"


def show_time(milliseconds: int) -> str:
    """A form that `time` reads back exactly."""
    try:
        return (_EPOCH + milliseconds * _MILLISECOND).isoformat(timespec="milliseconds").replace("+00:00", "Z")
    except OverflowError:
        return str(milliseconds)
