"""Claims: placements that hold their room until their guest runs.

A claim is an ordinary placed resource with two more labels. So filters, plans and other processes
on the store count it, and the source's own record of the running guest replaces it.
"""

import functools
import heapq
import math
import secrets
from pathlib import Path
from typing import Any

from placement_sched.cluster.clock import Clock
from placement_sched.cluster.host_manager import HostManager
from placement_sched.cluster.state import ClusterState
from placement_sched.model import Resource
from placement_sched.model.fields import FrozenMap
from placement_sched.support.specs import as_number

# When the claim's time is up, in seconds since 1970. It is for people: that clock may step.
LABEL = "placement_sched.claim"
# The same moment in elapsed time, after the id of the boot from which that time is counted.
_TIMER = "placement_sched.claim_timer"
LABELS = (LABEL, _TIMER)


def is_claim(resource: Resource) -> bool:
    return LABEL in resource.labels


def labels_for(clock: Clock, seconds: float) -> dict[str, str]:
    """Return the labels that make a resource a claim for this long."""
    return {
        LABEL: f"{clock.seconds() + seconds:.3f}",
        _TIMER: f"{_boot()} {clock.elapsed() + seconds:.3f}",
    }


def unclaimed(resource: Resource) -> Resource:
    """Return a claim as an ordinary resource."""
    labels = {key: value for key, value in resource.labels.items() if key not in LABELS}
    return resource.replaced(labels=FrozenMap(labels) or None)


def deadline_of(claim: Resource) -> float | None:
    """Return the elapsed time at which a claim's time is up; None if it is from another boot."""
    boot, _, deadline = str(claim.labels.get(_TIMER, "")).partition(" ")
    return as_number(deadline) if boot == _boot() else None


@functools.cache
def _boot() -> str:
    try:
        return Path("/proc/sys/kernel/random/boot_id").read_text(encoding="ascii")[:8]
    except OSError:  # not Linux: only this process can vouch for its timers
        return secrets.token_hex(4)


class _Deadlines:
    """Watches a state, and knows each claim's deadline whichever process made it."""

    def __init__(self, state: ClusterState) -> None:
        self._clock = state.clock
        # A claim from another boot or machine is entered with the time at which it was first seen.
        self.of: dict[str, float] = {}
        self.foreign: dict[str, float] = {}
        # May hold entries that no longer apply; `of` is the truth.
        self._soonest: list[tuple[float, str]] = []
        for key, resource in state.resources.items():
            self("resource", key, None, resource)

    def __call__(self, kind: str, key: str, old: Any, new: Any) -> None:
        if kind != "resource":
            return
        if old is not None and new is not None and old.labels == new.labels:
            return
        self.of.pop(key, None)
        self.foreign.pop(key, None)
        if new is None or not is_claim(new):
            return
        if (deadline := deadline_of(new)) is None:
            self.foreign[key] = self._clock.elapsed()
        else:
            self.set(key, deadline)

    def set(self, key: str, deadline: float) -> None:
        self.of[key] = deadline
        heapq.heappush(self._soonest, (deadline, key))
        if len(self._soonest) > 2 * len(self.of) + 1000:
            self._soonest = sorted((at, each) for each, at in self.of.items())

    def first_due(self, now: float) -> str | None:
        while self._soonest and self._soonest[0][0] <= now:
            at, key = self._soonest[0]
            if self.of.get(key) == at:
                return key
            heapq.heappop(self._soonest)
        return None


class Claims:
    """Counts and ends the claims in a manager. Threads may share one.

    `seconds` is how long a claim from another boot or machine lasts, from when it is first seen.
    """

    def __init__(self, manager: HostManager, seconds: float) -> None:
        self.seconds = seconds
        self._session, self._state = manager.session, manager.session.state

    def count(self) -> int:
        return self._session.read(lambda: len(self._deadlines().of))

    def give_back(self, resource_id: str) -> bool:
        """End a claim. Return False if there is none: a real resource is never released."""

        def work() -> bool:
            if found := resource_id in self._deadlines().of:
                self._state.put("resource", resource_id, None)
            return found

        return self._session.write(work)

    def confirm(self, resource_id: str) -> Resource | None:
        """Record that a claim's guest runs, and return it; None if no such resource is placed."""

        def work() -> Resource | None:
            resource = self._state.resources.get(resource_id)
            if resource is not None and is_claim(resource):
                self._state.put("resource", resource_id, resource := unclaimed(resource))
            return resource if resource and resource.host else None

        return self._session.write(work)

    def is_any_due(self, since: float = -math.inf) -> bool:
        """Return whether the time of some claim has run out after the elapsed time `since`."""
        now = self._state.clock.elapsed()

        def work() -> bool:
            deadlines = self._deadlines()
            if deadlines.first_due(now) is None:
                return False
            return any(since < at <= now for at in deadlines.of.values())

        return self._session.read(work)

    def expire(self, data_time: float, shown: set[str]) -> None:
        """Drop the claims that data from the elapsed time `data_time` should show, and lacks."""

        def work() -> None:
            deadlines = self._deadlines()
            if deadlines.first_due(data_time) is not None:
                for key in [k for k, at in deadlines.of.items() if at <= data_time]:
                    if key not in shown:
                        self._state.put("resource", key, None)

        self._session.write(work)

    def _deadlines(self) -> _Deadlines:
        deadlines = self._state.watcher(_Deadlines)
        while deadlines.foreign:
            key, first_seen = deadlines.foreign.popitem()
            deadlines.set(key, first_seen + self.seconds)
        return deadlines
