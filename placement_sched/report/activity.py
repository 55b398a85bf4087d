"""What a running controller has been doing, for the page that a service shows."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime


@dataclass(frozen=True)
class RecentAction:
    """`outcome` is one word, such as `moved`, `advised` or `failed`."""

    at: datetime
    outcome: str
    what: str
    why: str = ""


@dataclass(frozen=True)
class Activity:
    """`status` says what the controller does now, such as `advising` or `paused`."""

    status: str
    actions: Sequence[RecentAction] = ()
