"""The times of the week at which a controller moves nothing."""

import re
from datetime import datetime
from typing import NamedTuple
from zoneinfo import ZoneInfo

from placement_sched.exceptions import InvalidInput
from placement_sched.support.wording import quoted

_DAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_TIME = r"([01]?\d|2[0-3]|24(?=:00)):([0-5]\d)"
_DASH = r"\s*[-\u2013]\s*"
_WINDOW = re.compile(rf"(?:([a-z]{{3,}})(?:{_DASH}([a-z]{{3,}}))?)?\s*(?:{_TIME}{_DASH}{_TIME})?")
_DAY = 24 * 60


class QuietWindow(NamedTuple):
    """A stretch of time that begins on each of some weekdays, and may run past midnight."""

    text: str
    days: tuple[int, ...]
    # In minutes.
    start: int
    length: int

    def covers(self, local: datetime) -> bool:
        minute = local.weekday() * _DAY + local.hour * 60 + local.minute
        since = ((minute - day * _DAY - self.start) % (7 * _DAY) for day in self.days)
        return any(minutes < self.length for minutes in since)


def parse_window(text: str) -> QuietWindow:
    """Read `22:00-06:00`, `Mon-Fri 08:00-18:00` or `Sun`."""
    found = _WINDOW.fullmatch(text.strip().lower())
    if found is None or not found[0]:
        raise InvalidInput(
            f"expected times such as 22:00-06:00 or Mon-Fri 08:00-18:00, got {quoted(text)}"
        )
    first, last = (_day(found[1]), _day(found[2] or found[1])) if found[1] else (0, 6)
    start, end = 0, _DAY
    if found[3]:
        start, end = (int(found[n]) * 60 + int(found[n + 1]) for n in (3, 5))
    if start == end:
        raise InvalidInput(f"{quoted(text)} ends when it begins; a whole day is 00:00-24:00")
    days = tuple((first + n) % 7 for n in range((last - first) % 7 + 1))
    return QuietWindow(text, days, start, end - start if end > start else end + _DAY - start)


def _day(word: str) -> int:
    for number, name in enumerate(_DAYS):
        if name.startswith(word):
            return number
    raise InvalidInput(f"{quoted(word)} is not a day of the week")


def parse_zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        raise InvalidInput(f"expected a zone such as Europe/Berlin, got {quoted(name)}") from None
