"""Days and ticks since 1970 as ISO-8601 text and back, over the whole range of the types.

`datetime` stops at the years 1 and 9999. The calendar repeats every 400 years, so a date is moved into range first.
"""

import re
from datetime import date, time

from icemeta.errors import InvalidArgument

SECONDS_PER_DAY = 86_400
MICROS_PER_SECOND = 1_000_000
NANOS_PER_SECOND = 1_000_000_000
NANOS_PER_DAY = NANOS_PER_SECOND * SECONDS_PER_DAY
EPOCH_ORDINAL = date(1970, 1, 1).toordinal()

_DAYS_PER_ERA = 146_097
_DATE = r"([+-][0-9]{4,9}|[0-9]{4})-([0-9]{2})-([0-9]{2})"
_TIME = r"([0-9]{2}):([0-9]{2})(?::([0-9]{2})(?:[.,]([0-9]{1,9}))?)?"
_ZONE = r"(?:(Z|UTC)|([+-])([01][0-9]|2[0-3])(?::?([0-5][0-9]))?)"


def civil(days: int) -> tuple[int, int, int]:
    """The year, month and day."""
    eras, rest = divmod(days, _DAYS_PER_ERA)
    moved = date.fromordinal(EPOCH_ORDINAL + rest)
    return moved.year + 400 * eras, moved.month, moved.day


def format_date(days: int) -> str:
    year, month, day = civil(days)
    return (f"{year:04d}" if 0 <= year <= 9999 else f"{year:+05d}") + f"-{month:02d}-{day:02d}"


def format_time(ticks: int, per_second: int, *, shortest: bool = False) -> str:
    """A time of day. `shortest` leaves out the fraction's trailing zeros, as Java does."""
    seconds, fraction = divmod(ticks, per_second)
    digits = f".{fraction:0{len(str(per_second)) - 1}d}"
    clock = f"{seconds // 3600:02d}:{seconds // 60 % 60:02d}:{seconds % 60:02d}"
    return clock + (digits.rstrip("0").rstrip(".") if shortest else digits)


def format_timestamp(ticks: int, per_second: int, has_zone: bool, *, shortest: bool = False) -> str:
    days, rest = divmod(ticks, per_second * SECONDS_PER_DAY)
    return f"{format_date(days)}T{format_time(rest, per_second, shortest=shortest)}{'+00:00' if has_zone else ''}"


def parse_time(text: str) -> int:
    """Nanoseconds since midnight."""
    if not (found := re.fullmatch(_TIME, text.strip())):
        raise InvalidArgument("expected a time such as 17:05:30.123456")
    return _nanos_of_day(*found.groups())


def parse_timestamp(text: str) -> tuple[int, bool]:
    """Nanoseconds since 1970, and whether the text names a zone. A date alone means its midnight."""
    if not (found := re.fullmatch(f"{_DATE}(?:[T ]{_TIME} ?{_ZONE}?)?", text.strip(), re.IGNORECASE)):
        raise InvalidArgument("expected a form such as 2024-03-09 or 2024-03-09T17:05:30")
    year, month, day, hour, minute, second, fraction, utc, sign, zone_hours, zone_minutes = found.groups()
    eras, rest = divmod(int(year) - 2000, 400)
    days = date(2000 + rest, int(month), int(day)).toordinal() - EPOCH_ORDINAL + eras * _DAYS_PER_ERA
    seconds = days * SECONDS_PER_DAY
    if sign:
        seconds -= int(f"{sign}1") * (int(zone_hours) * 3600 + int(zone_minutes or 0) * 60)
    return seconds * NANOS_PER_SECOND + _nanos_of_day(hour, minute, second, fraction), bool(utc or sign)


def _nanos_of_day(hour: str | None, minute: str | None, second: str | None, fraction: str | None) -> int:
    clock = time(int(hour or 0), int(minute or 0), int(second or 0))
    seconds = clock.hour * 3600 + clock.minute * 60 + clock.second
    return seconds * NANOS_PER_SECOND + int((fraction or "").ljust(9, "0"))
