"""Answer requests for a placement, with claims."""

import contextlib
import json
from collections.abc import Callable, Collection, Mapping, Sequence
from typing import Any, NamedTuple

from placement_sched.acting import claims
from placement_sched.acting.claims import Claims, is_claim
from placement_sched.acting.controller.opts import CONTROL
from placement_sched.acting.controller.watch import Watch
from placement_sched.acting.record import SharedRecord
from placement_sched.cluster import transitions
from placement_sched.cluster.site_overlay import overlay_of
from placement_sched.conf import option
from placement_sched.exceptions import InvalidInput, NoValidHost, PlacementError
from placement_sched.model import Resource, fields
from placement_sched.model.fields import FrozenMap
from placement_sched.planning.planners.place_surviving import Placed, place_surviving
from placement_sched.scheduling.decisions import Decision
from placement_sched.scheduling.gaps import blind_spots
from placement_sched.scheduling.scheduler import Scheduler
from placement_sched.service.opts import SERVICE
from placement_sched.support.wording import listed, quoted

_MOST_VERDICTS = 100
# Seconds that one placement may spend on losses. All others wait meanwhile.
_LOSS_TIME = 2.0
# The kinds of rule that count a moving member only at its target.
_COUNT_AT_TARGET = ("gang", "spread")
_COUNT = fields.integer(0)


class Answer(NamedTuple):
    """An HTTP status, and the body that goes with it."""

    status: int
    body: dict[str, Any]


class PlacementRequest(NamedTuple):
    """A resource, and the loss that the cluster must survive with it."""

    resource: Resource
    survive: int | None = None
    by: str | None = None


def parse_request(data: Any) -> PlacementRequest:
    survive = by = None
    if isinstance(data, dict) and ("survive" in data or "by" in data):
        data = dict(data)
        if (survive := data.pop("survive", None)) is not None:
            survive = fields.argument("survive", _COUNT, survive)
        if (by := data.pop("by", None)) is not None:
            by = fields.argument("by", fields.name, by)
    resource = Resource.from_dict(data)
    if not resource.id.isprintable() or not {".", ".."}.isdisjoint(resource.id.split("/")):
        raise InvalidInput(f"id: {quoted(resource.id)} cannot stand in a URL, to be given back")
    for key in ("host", "target", "assignment"):
        if getattr(resource, key):
            raise InvalidInput(f"{key}: leave it out, as the service chooses it")
    if resource.demand_unknown or resource.state == "stopped" or not resource.demand:
        raise InvalidInput("a claim holds room, so it needs a demand, and cannot be stopped")
    for label in filter(claims.LABELS.__contains__, resource.labels):
        raise InvalidInput(f"labels: {label} is set by the service")
    return PlacementRequest(resource, survive, by)


class Placer:
    """Makes claims, and repeats their answers. Threads may share one."""

    def __init__(
        self, scheduler: Scheduler, held: Claims, watch: Watch, record: SharedRecord
    ) -> None:
        self._scheduler, self._claims, self._watch, self._record = scheduler, held, watch, record
        self._conf, self._session = scheduler.manager.conf, scheduler.manager.session
        self._state = self._session.state
        self._overlay = overlay_of(self._conf)

    def place_each(self, requests: Sequence[PlacementRequest]) -> list[Answer]:
        """Answer these requests in turn. They share one commit, which is most of their cost."""
        # While the site file cannot be read the rounds say so, and the last good one applies.
        with contextlib.suppress(InvalidInput):
            self._overlay = overlay_of(self._conf)
        with_site = self._overlay.over if self._overlay else None
        most, seconds = (option(self._conf, key, SERVICE) for key in ("max_claims", "claim_time"))
        excluded = option(self._conf, "exclude", CONTROL)

        def work() -> list[Answer]:
            # Read within the write, which is made again if a maintenance closes a host meanwhile.
            closed = [h for h in (*excluded, *self._record.closures()) if h in self._state.hosts]
            closed = list(dict.fromkeys(closed))
            labels, room = (
                claims.labels_for(self._state.clock, seconds),
                most - self._claims.count(),
            )
            answers = []
            for request in requests:
                known = len(self._state.resources)
                answers.append(self._answer(request, with_site, labels if room > 0 else {}, closed))
                room -= len(self._state.resources) - known
            return answers

        return self._session.write(work)

    def _answer(
        self,
        request: PlacementRequest,
        with_site: Callable[[Resource], Resource] | None,
        labels: Mapping[str, str],
        closed: Collection[str],
    ) -> Answer:
        """Without `labels`, no more claims may be made."""
        unsure: Collection[str] = ()
        try:
            resource = with_site(request.resource) if with_site else request.resource
            if (recorded := self._state.resources.get(resource.id)) and recorded.host:
                return self._repeated(resource, recorded)
            if not labels:
                most = option(self._conf, "max_claims", SERVICE)
                return Answer(429, {"error": f"max_claims is {most}, and that many are held"})
            unsure = self._resting_on_moves(resource, closed)
            claim = resource.replaced(labels=FrozenMap({**resource.labels, **labels}))
            placed = place_surviving(
                self._scheduler,
                claim,
                *request[1:],
                time_limit=_LOSS_TIME,
                exclude=(*closed, *unsure),
            )
            return Answer(201, self._noted(placed))
        except NoValidHost as refusal:
            if unsure:
                cause = f"a rule allows {listed(sorted(unsure))} only if moves under way succeed"
                return Answer(503, {"error": f"{cause}; ask again"})
            if hidden := blind_spots(self._state, refusal.explanation):
                return Answer(503, {"error": "; ".join(hidden)})
            explanation = refusal.explanation.to_dict()
            del explanation["hosts"][_MOST_VERDICTS:]
            return Answer(409, {"error": str(refusal), "explanation": explanation})
        except PlacementError as error:
            return Answer(400 if isinstance(error, InvalidInput) else 500, {"error": str(error)})

    def _resting_on_moves(self, newcomer: Resource, closed: Collection[str]) -> set[str]:
        """Return the hosts that would take a newcomer now, but not if moves under way failed."""
        state = self._state
        strict = state.index.ties_for(newcomer).strict if state.index.rules else {}
        rules = (rule for kind in _COUNT_AT_TARGET for rule in strict.get(kind, ()))
        members = (state.resources.get(k) for rule in rules for k in state.index.members[rule.name])
        if not (moving := [each for each in members if each and each.target]):
            return set()

        def takers(failing: Sequence[Resource]) -> set[str]:
            for each in failing:
                state.put("resource", each.id, transitions.abort(each))
            verdicts = self._scheduler.explain(newcomer, exclude=closed).hosts
            return {verdict.host for verdict in verdicts if not verdict.filters}

        outcomes = (moving, *([each] for each in moving))
        return takers(()) - set.intersection(*(state.trial(takers, some) for some in outcomes))

    def _noted(self, placed: Placed) -> dict[str, Any]:
        """Return the answer's body. Its warnings stay with the claim, for a repeated request."""
        body = placed.to_dict()
        if placed.becomes_fatal or placed.notes:
            warnings = {key: body[key] for key in ("becomes_fatal", "notes")}
            while len(text := json.dumps(warnings)) > fields.MAX_TEXT:
                warnings = {key: some[: len(some) // 2] for key, some in warnings.items()}
                warnings["notes"] = warnings["notes"] or ["it makes the cluster less safe"]
            claim = self._state.resources[placed.decision.resource]
            labels = FrozenMap({**claim.labels, claims.WARNINGS: text})
            self._state.put("resource", claim.id, claim.replaced(labels=labels))
        return body

    def _repeated(self, asked: Resource, recorded: Resource) -> Answer:
        # A guest that has been created, and does not run yet, is still recorded as its claim.
        real = (self._watch.seen or {}).get(asked.id) if is_claim(recorded) else recorded
        if real is None or real.host is None:
            first = claims.unclaimed(recorded).replaced(host=None, assignment=None)
            if first != asked:
                cause = "is claimed with other fields; give that claim back first"
                return Answer(409, {"error": f"{asked.id} {cause}"})
            warnings = json.loads(str(recorded.labels.get(claims.WARNINGS, "{}")))
            return Answer(201, Placed(decision_on(recorded)).to_dict() | warnings)
        if all(real.demand[cls] == amount for cls, amount in asked.demand.items()):
            return Answer(200, decision_on(real).to_dict())
        cause = f"exists already, on {real.host}, with another size"
        return Answer(409, {"error": f"{real.id} {cause}", "host": real.host})


def decision_on(resource: Resource) -> Decision:
    return Decision(resource.id, resource.host or "", assignment=resource.assignment)
