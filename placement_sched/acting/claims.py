"""Claims: placements that hold their room until their guest runs.

A claim is an ordinary placed resource with a few more labels. So filters, plans and other processes
on the store count it, and the source's own record of the running guest replaces it.
"""

import functools
import secrets
from collections.abc import Container
from pathlib import Path
from typing import Any

from placement_sched.cluster.clock import Clock
from placement_sched.cluster.host_manager import HostManager
from placement_sched.cluster.state import ClusterState
from placement_sched.model import Resource
from placement_sched.model.fields import FrozenMap
from placement_sched.model.resource import CLAIM_LABEL
from placement_sched.support.specs import as_number

# When the claim's time is up, in seconds since 1970. It is for people: that clock may step.
LABEL = CLAIM_LABEL
# The same moment in elapsed time, after the id of the boot from which that time is counted.
_TIMER = "placement_sched.claim_timer"
# What its answer warned of, as JSON.
WARNINGS = "placement_sched.claim_warnings"
LABELS = (LABEL, _TIMER, WARNINGS)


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


def as_claim(resource: Resource) -> Resource:
    """Return a guest as a claim without a time, for one who cannot see it and must count it."""
    return resource.replaced(labels=FrozenMap({**resource.labels, LABEL: "confirmed"}))


def pinned(claim: Resource) -> Resource:
    """Return a claim as planners must see it: there is nothing to move yet."""
    reason = "it is a claim, for a guest that does not run yet"
    return claim.replaced(mobility="pinned", pin_reason=reason, lock="claim", recoverable=True)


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
        self.of: dict[str, float] = {}
        # When each claim from another boot or machine was first seen, until it has a deadline.
        self.foreign: dict[str, float] = {}
        for key, resource in state.resources.items():
            self("resource", key, None, resource)

    def __call__(self, kind: str, key: str, old: Any, new: Any) -> None:
        if kind != "resource":
            return
        if old and new and (old.labels, old.host) == (new.labels, new.host):
            return
        self.of.pop(key, None)
        self.foreign.pop(key, None)
        if new is None or new.host is None or not is_claim(new):
            return
        if (deadline := deadline_of(new)) is None:
            self.foreign[key] = self._clock.elapsed()
        else:
            self.of[key] = deadline


class Claims:
    """Counts and ends the claims in a manager. Threads may share one.

    `seconds` is how long a claim from another boot or machine lasts, from when it is first seen.
    """

    def __init__(self, manager: HostManager, seconds: float) -> None:
        self.seconds = seconds
        # Whether the source will show by itself that a guest runs.
        self.is_observed = False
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
        """Record that a claim's guest runs, and return it; None if no such resource is placed.

        An observed source may be late, and would undo that. There the claim's time begins anew.
        """

        def work() -> Resource | None:
            resource = self._state.resources.get(resource_id)
            if resource is not None and is_claim(resource):
                clock = self._state.clock
                if self.is_observed:
                    labels = {**resource.labels, **labels_for(clock, self.seconds)}
                    resource = resource.replaced(labels=FrozenMap(labels))
                else:
                    resource = unclaimed(resource).replaced(_arrived_at=clock.stamp())
                self._state.put("resource", resource_id, resource)
            return resource if resource and resource.host else None

        return self._session.write(work)

    def is_any_due(self, since: float) -> bool:
        """Return whether the time of some claim has run out after the elapsed time `since`."""
        now = self._state.clock.elapsed()

        def work() -> bool:
            return any(since < at <= now for at in self._deadlines().of.values())

        return self._session.read(work)

    def expire(self, data_time: float, shown: Container[str]) -> None:
        """Drop the claims that data from the elapsed time `data_time` should show, and lacks."""

        def work() -> None:
            state, deadlines = self._state, self._deadlines()
            for key in [k for k, at in deadlines.of.items() if at <= data_time and k not in shown]:
                host = state.host(state.resources[key].host or "")
                if host.state != "unknown" and not state.gaps("room", [host.name]):
                    state.put("resource", key, None)

        self._session.write(work)

    def _deadlines(self) -> _Deadlines:
        deadlines = self._state.watcher(_Deadlines)
        while deadlines.foreign:
            key, first_seen = deadlines.foreign.popitem()
            deadlines.of[key] = first_seen + self.seconds
        return deadlines
