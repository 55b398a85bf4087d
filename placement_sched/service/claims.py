"""Claims: placements that hold their room until the cluster's source shows them, or time runs out.

A claim is an ordinary placed resource with one more label. So filters, plans and other processes
on the store count it, and the source's own record of the resource replaces it.
"""

import contextlib
import heapq
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from placement_sched.cluster.site_overlay import overlay_of
from placement_sched.cluster.state import ClusterState
from placement_sched.conf import option
from placement_sched.exceptions import InvalidInput, NoValidHost, PlacementError
from placement_sched.model import Resource
from placement_sched.model.fields import FrozenMap
from placement_sched.scheduling.decisions import Decision
from placement_sched.scheduling.scheduler import Scheduler
from placement_sched.service.opts import SERVICE
from placement_sched.support.specs import as_number

# Its value is when the claim expires, in seconds since 1970.
LABEL = "placement_sched.claim"
_MOST_VERDICTS = 100


class Answer(NamedTuple):
    """An HTTP status, and the body that goes with it."""

    status: int
    body: dict[str, Any]


def is_claim(resource: Resource) -> bool:
    return LABEL in resource.labels


class _Expiries:
    """Watches a state, and knows each claim's expiry whichever process made it."""

    def __init__(self, state: ClusterState) -> None:
        self.of: dict[str, float] = {}
        # May hold entries that no longer apply; `of` is the truth.
        self._soonest: list[tuple[float, str]] = []
        for key, resource in state.resources.items():
            self("resource", key, None, resource)

    def __call__(self, kind: str, key: str, old: Any, new: Any) -> None:
        if kind != "resource":
            return
        if new is None or not is_claim(new):
            self.of.pop(key, None)
            return
        self.of[key] = as_number(new.labels[LABEL]) or 0.0
        heapq.heappush(self._soonest, (self.of[key], key))
        if len(self._soonest) > 2 * len(self.of) + 1000:
            self._soonest = sorted((at, each) for each, at in self.of.items())

    def first_due(self, now: float) -> str | None:
        while self._soonest and self._soonest[0][0] <= now:
            at, key = self._soonest[0]
            if self.of.get(key) == at:
                return key
            heapq.heappop(self._soonest)
        return None


class PlacementClaims:
    """Makes, repeats, gives back and expires claims. Threads may share one."""

    def __init__(self, scheduler: Scheduler) -> None:
        self._scheduler, self._conf = scheduler, scheduler.manager.conf
        self._session = scheduler.manager.session
        self._state = self._session.state
        # A claim ends only once the source is known not to have shown it in time. This is when
        # the last read began that was taken in; infinity if the store is its own source.
        self.seen_until = -math.inf
        self._overlay = overlay_of(self._conf)

    def count(self) -> int:
        return self._session.read(lambda: len(self._expiries().of))

    def place_each(self, resources: Sequence[Resource]) -> list[Answer]:
        """Answer these requests in turn. They share one commit, which is most of their cost."""
        # While the site file cannot be read the rounds say so, and the last good one applies.
        with contextlib.suppress(InvalidInput):
            self._overlay = overlay_of(self._conf)
        overlay = self._overlay
        most, seconds = (option(self._conf, key, SERVICE) for key in ("max_claims", "claim_time"))

        def work() -> list[Answer]:
            self._drop_expired()
            expiry = f"{self._state.clock.seconds() + seconds:.3f}"
            return [
                self._place(resource, overlay.over if overlay else None, expiry, most)
                for resource in resources
            ]

        return self._session.write(work)

    def _place(
        self,
        resource: Resource,
        with_site: Callable[[Resource], Resource] | None,
        expiry: str,
        most: int,
    ) -> Answer:
        try:
            resource = with_site(resource) if with_site else resource
            if (recorded := self._state.resources.get(resource.id)) and recorded.host:
                return _repeated(resource, recorded)
            if len(self._expiries().of) >= most:
                return Answer(429, {"error": f"max_claims is {most}, and that many are held"})
            labels = FrozenMap({**resource.labels, LABEL: expiry})
            return Answer(201, self._scheduler.place(resource.replaced(labels=labels)).to_dict())
        except NoValidHost as refusal:
            explanation = refusal.explanation.to_dict()
            del explanation["hosts"][_MOST_VERDICTS:]
            return Answer(409, {"error": str(refusal), "explanation": explanation})
        except PlacementError as error:
            return Answer(400 if isinstance(error, InvalidInput) else 500, {"error": str(error)})

    def give_back(self, resource_id: str) -> bool:
        """End a claim. Return False if there is none: a real resource is never released."""

        def work() -> bool:
            self._drop_expired()
            if found := resource_id in self._expiries().of:
                self._state.put("resource", resource_id, None)
            return found

        return self._session.write(work)

    def expire(self) -> bool:
        """Drop the claims that have expired. Return whether others only await a new read."""

        def work() -> bool:
            self._drop_expired()
            return self._expiries().first_due(self._state.clock.seconds()) is not None

        return self._session.write(work)

    def _drop_expired(self) -> None:
        expiries, now = self._expiries(), min(self._state.clock.seconds(), self.seen_until)
        while (key := expiries.first_due(now)) is not None:
            self._state.put("resource", key, None)

    def _expiries(self) -> _Expiries:
        return self._state.watcher(_Expiries)


def parse_request(data: Any) -> Resource:
    """Return the resource that a request for a placement describes."""
    resource = Resource.from_dict(data)
    for key in ("host", "target", "assignment"):
        if getattr(resource, key):
            raise InvalidInput(f"{key}: leave it out, as the service chooses it")
    if resource.demand_unknown or resource.state == "stopped" or not resource.demand:
        raise InvalidInput("a claim holds room, so it needs a demand, and cannot be stopped")
    if is_claim(resource):
        raise InvalidInput(f"labels: {LABEL} is set by the service")
    return resource


def _repeated(asked: Resource, recorded: Resource) -> Answer:
    decision = Decision(recorded.id, recorded.host or "", assignment=recorded.assignment)
    if is_claim(recorded):
        labels = {key: value for key, value in recorded.labels.items() if key != LABEL}
        first = recorded.replaced(host=None, assignment=None, labels=FrozenMap(labels) or None)
        if first == asked:
            return Answer(201, decision.to_dict())
        cause = "is claimed with other fields; give that claim back first"
    elif all(recorded.demand[cls] == amount for cls, amount in asked.demand.items()):
        return Answer(200, decision.to_dict())
    else:
        cause = f"exists already, on {recorded.host}, with another size"
    return Answer(409, {"error": f"{recorded.id} {cause}"})
