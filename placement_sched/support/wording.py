"""Small pieces of messages."""

import difflib
import itertools
import re
from collections.abc import Iterable
from typing import Any

from placement_sched.exceptions import InvalidInput

_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff]")
_URL_PASSWORD = re.compile(r"(://[^/:\s]*:).*@", re.DOTALL)
_URL_TOKEN = re.compile(r"(://[^/:@\s]*(?:@|%40)[^/:@\s]*=)[^/@]*@")
_URL_SECRET = re.compile(r"([?&;][\w.-]*(?:pass|pwd|secret|token|key)[\w.-]*=)[^&]*", re.IGNORECASE)


def quoted(value: object) -> str:
    """A user's value, short enough for one line of an error."""
    if isinstance(value, dict):
        return "a mapping"
    if isinstance(value, list | tuple):
        return "a list"
    if isinstance(value, int) and value.bit_length() > 200:
        return "a huge number"
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def listed(names: Iterable[str], most: int = 8) -> str:
    """`a, b and 3 more`."""
    every = list(names)
    if len(every) > most:
        return f"{', '.join(every[:most])} and {len(every) - most} more"
    return ", ".join(every)


def counted(number: int, noun: str) -> str:
    """`1 host`, `2 hosts`."""
    return f"{number:,} {noun}{'' if number == 1 else 's'}"


def suggestion(word: object, choices: Iterable[str], likeness: float = 0.6) -> str:
    """`; did you mean 'x'?`, or nothing if no choice comes close."""
    # Comparing with millions of ids would turn a typo into a long wait.
    some = {choice.lower(): choice for choice in list(itertools.islice(choices, 2000))}
    close = difflib.get_close_matches(str(word)[:100].lower(), some, 1, likeness)
    return f"; did you mean {some[close[0]]!r}?" if close else ""


class UnknownName(InvalidInput):
    """A name that is not among `known`. The slow search for a hint waits until it is read."""

    def __init__(self, noun: str, name: object, known: Iterable[str]) -> None:
        super().__init__(f"unknown {noun} {quoted(name)}")
        self._name, self._known = name, known

    def __str__(self) -> str:
        others = [each for each in list(itertools.islice(self._known, 2000)) if each != self._name]
        return f"{self.args[0]}{suggestion(self._name, others)}"

    def __reduce__(self) -> tuple[Any, ...]:
        return InvalidInput, (str(self),)


def printable(text: str) -> str:
    """The text with control characters spelled out, so that it cannot steer a terminal."""
    return _CONTROL.sub(lambda found: ascii(found[0])[1:-1], text)


def redacted(url: str) -> str:
    """The URL without its password, token or secret query values."""
    url = _URL_SECRET.sub(r"\1***", url)
    return _URL_TOKEN.sub(r"\1***@", _URL_PASSWORD.sub(r"\1***@", url))
