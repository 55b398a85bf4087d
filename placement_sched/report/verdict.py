"""Whether the cluster is safe, as far as its data can be trusted."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

from placement_sched.report.survey import Survey
from placement_sched.support.wording import counted

# Data that is older than this says nothing of the present, unless a service expects newer.
STALE_AFTER = timedelta(days=1)


@dataclass(frozen=True)
class Trust:
    """How old the data is, and what its reader has warned of."""

    age: timedelta
    stale_after: timedelta
    caveats: Sequence[str]

    @property
    def is_stale(self) -> bool:
        return self.age > self.stale_after

    @property
    def age_in_words(self) -> str:
        seconds = max(int(self.age.total_seconds()), 0)
        for unit, length in (("day", 86400), ("hour", 3600), ("minute", 60)):
            if seconds >= 2 * length:
                return counted(seconds // length, unit)
        return counted(seconds, "second")


class Verdict(NamedTuple):
    tone: str
    word: str


def verdict(survey: Survey, trust: Trust) -> Verdict:
    """Return the first verdict that applies."""
    result = survey.losses.result
    errors = {finding.kind for finding in survey.findings if finding.severity == "error"}
    cases = (
        (result.status == "unsafe", "bad", "At risk"),
        (errors - {"gap"}, "bad", "Needs repair"),
        (trust.is_stale, "open", "Out of date"),
        (not survey.state.hosts.online.any(), "open", "No host is online"),
        (result.status == "unknown" or errors, "open", "Not proved"),
        (result.manual, "warn", "Partly"),
        (trust.caveats, "open", "Not certain"),
    )
    found = (Verdict(tone, word) for applies, tone, word in cases if applies)
    return next(found, Verdict("good", "Survives"))
