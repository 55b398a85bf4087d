"""What earlier moves forbid now: the back-off, the budget, cool-downs, and moves back."""

import itertools
from collections import Counter
from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta

from placement_sched.acting.controller.history import ControlAction
from placement_sched.acting.controller.policy import ControlPolicy
from placement_sched.model import Resource

# The longest back-off, as a multiple of the first.
_LONGEST = 32
# Load that swings with the day would otherwise send a resource to and fro for ever.
_NO_WAY_BACK = timedelta(days=7)
# How often a resource's move may go wrong within one cool-down.
_TRIES = 2
_FAILURES = ("failed", "unknown", "blocked")


class Restraint:
    """It is worked out from the history alone, so a restart or a takeover forgets none of it."""

    def __init__(
        self, actions: Sequence[ControlAction], now: datetime, policy: ControlPolicy
    ) -> None:
        self._actions, self._now, self._policy = actions, now, policy
        self._tried = [a for a in actions if a.status in ("moved", "moving", "refused", *_FAILURES)]

    def _last(self, seconds: float) -> list[ControlAction]:
        since = self._now - timedelta(seconds=seconds)
        return [action for action in self._tried if action.at > since]

    def back_off(self) -> str | None:
        """Say until when nothing may move because of failures, or return None."""
        failures = [
            a for a in self._last(self._policy.back_off * 4 * _LONGEST) if a.status in _FAILURES
        ]
        if not failures:
            return None
        last, seconds = failures[-1], self._policy.back_off
        for earlier, later in reversed(list(itertools.pairwise(failures))):
            if (later.at - earlier.at).total_seconds() < self._policy.back_off:
                continue  # they were of the same round
            between = (a for a in self._tried if earlier.at < a.at < later.at)
            if any(action.status == "moved" for action in between):
                break
            seconds = min(seconds * 2, self._policy.back_off * _LONGEST)
        until = last.at + timedelta(seconds=seconds)
        if until <= self._now:
            return None
        when = until.astimezone(self._policy.time_zone)
        cause = f"the move of {last.resource} went wrong: {last.detail}"
        return f"backing off until {when:%Y-%m-%d %H:%M %Z}, since {cause}"

    def budget(self) -> int:
        """Return how many moves may still be made in this hour."""
        return max(self._policy.max_moves_per_hour - len(self._last(3600)), 0)

    def resting(self) -> set[str]:
        """Return the resources that are in their cool-down."""
        return {a.resource for a in self._last(self._policy.cool_down) if a.status != "refused"}

    def refusing(self) -> list[str]:
        """Return the targets that have just refused a move."""
        return [
            a.target for a in self._last(max(self._policy.back_off, 60)) if a.status == "refused"
        ]

    def left(self) -> set[tuple[str, str]]:
        """Return the hosts that resources have lately left for balance, as (resource, host)."""
        recent = self._last(_NO_WAY_BACK.total_seconds())
        return {
            (a.resource, a.source) for a in recent if (a.kind, a.status) == ("balance", "moved")
        }

    def undone(self, resources: Mapping[str, Resource]) -> list[str]:
        """Return the resources that someone has moved back during their cool-down."""
        latest = {action.resource: action for action in self._last(self._policy.cool_down)}
        return [
            key
            for key, action in latest.items()
            if action.status == "moved"
            and key in resources
            and resources[key].host == action.source
        ]

    def failing(self) -> list[str]:
        """Return the resources whose moves keep failing, and would hold up all others."""
        recent = self._last(self._policy.cool_down)
        failures = Counter(action.resource for action in recent if action.status in _FAILURES)
        refusals = Counter((a.resource, a.target) for a in recent if a.status == "refused")
        refused = (key for (key, _), count in refusals.items() if count >= _TRIES)
        return [*(key for key, count in failures.items() if count >= _TRIES), *refused]

    def unsettled(self, resources: Mapping[str, Resource]) -> list[ControlAction]:
        """Return the moves whose outcome is unknown and that still hold both ends."""
        latest = {action.resource: action for action in self._actions}
        return [
            action
            for key, action in latest.items()
            if action.status in ("unknown", "pending") and key in resources
            if (resources[key].host, resources[key].target) == (action.source, action.target)
        ]

    def is_news(self, advice: ControlAction) -> bool:
        """Return whether this advice has not been given within the cool-down."""
        since = self._now - timedelta(seconds=self._policy.cool_down)
        recent = itertools.takewhile(lambda action: action.at > since, reversed(self._actions))
        return all((a.resource, a.source) != (advice.resource, advice.source) for a in recent)
