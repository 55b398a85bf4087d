"""The scheduler: pick hosts for placements and moves."""

import itertools
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from types import MappingProxyType
from typing import Any

from placement_sched.cluster.host_manager import HostManager, arrived, unplaced
from placement_sched.cluster.request import Request
from placement_sched.cluster.state import ClusterState
from placement_sched.exceptions import InvalidInput, MoveBlocked, NoValidHost
from placement_sched.framework.catalog import PluginSpec
from placement_sched.framework.chain import Chain
from placement_sched.framework.explanation import Explanation, Refusal, verdict_on
from placement_sched.framework.session import session_of
from placement_sched.framework.table import grid_of
from placement_sched.model import Resource, fields
from placement_sched.model.fields import NOTHING, AmountsLike
from placement_sched.model.value import replaced
from placement_sched.scheduling.configured_chain import build_chain
from placement_sched.scheduling.move_checks import MoveCheck, MoveScreening, following
from placement_sched.scheduling.selector import HostSelector

Hints = Mapping[str, Any] | None
Ask = Callable[[ClusterState], Request]

_PREFER = fields.choice("best", "stay")
_MODE = fields.choice("migrate", "relocate")
# These judge where a resource is, which a resize does not change.
_NOT_FOR_RESIZE = ("traits", "labels", "host_affinity", "anti_affinity", "affinity")


@dataclass(frozen=True, slots=True)
class Decision:
    """The host chosen for a resource, and the group members that must follow it there."""

    resource: str
    host: str
    comigrated: tuple[str, ...] = ()

    def to_dict(self) -> dict[str, Any]:
        return {"resource": self.resource, "host": self.host, "comigrated": list(self.comigrated)}


class Scheduler:
    """Runs the filter and weigher chain on a manager's hosts.

    `filters` and `weighers` take the place of `enabled_filters` and `enabled_weighers`. Each item
    is a name, an instance or a class. As in the ini, filters add to the default ones.
    """

    def __init__(
        self,
        manager: HostManager,
        *,
        filters: Iterable[PluginSpec] | None = None,
        weighers: Iterable[PluginSpec] | None = None,
    ) -> None:
        fields.expect(manager, HostManager)
        self.manager = manager
        self._session, self._state = session_of(manager), session_of(manager).state
        own = self._state.settings.get("weigher")
        chain = build_chain(manager.conf, filters, weighers, own.value if own else None)
        self._selector = HostSelector(chain)
        kept = {name: f for name, f in chain.filters.items() if name not in _NOT_FOR_RESIZE}
        self._resizer = HostSelector(Chain(kept, {}, {}))

    def select(
        self,
        resource: Resource | str,
        *,
        prefer: str = "best",
        exclude: Iterable[str] = (),
        hints: Hints = None,
    ) -> Decision:
        """The best host for a new or known resource. Changes nothing."""
        prefer, excluded = fields.argument("prefer", _PREFER, prefer), _names(exclude)

        def work() -> Decision:
            ask = self._ask(self._given(resource), "select", hints, excluded)
            request = ask(self._state)
            return _decision(request, self._choose(request, ask, prefer))

        return self._session.read(work)

    def explain(
        self,
        resource: Resource | str,
        *,
        prefer: str = "best",
        exclude: Iterable[str] = (),
        hints: Hints = None,
    ) -> Explanation:
        """For each host, the filters that refuse it and why, or its scores.

        It explains `select` for a placed resource, and `place` for any other.
        """
        prefer, excluded = fields.argument("prefer", _PREFER, prefer), _names(exclude)

        def work() -> Explanation:
            given = self._given(resource)
            ask = self._ask(given, "select" if given.host else "place", hints, excluded)
            return self._selector.explain(ask(self._state), prefer)

        return self._session.read(work)

    def place(
        self, resource: Resource | str, *, exclude: Iterable[str] = (), hints: Hints = None
    ) -> Decision:
        """Select and consume, atomically. Nothing else moves."""
        return self._session.write(self._place, resource, hints, _names(exclude), NOTHING)

    def place_all(
        self,
        resources: Iterable[Resource | str],
        *,
        exclude: Iterable[str] = (),
        hints: Hints = None,
    ) -> list[Decision]:
        """Place each in turn, or none. A group goes where all of it fits."""
        given, excluded = fields.argument("resources", _items, resources), _names(exclude)

        def work() -> list[Decision]:
            state = self._state
            batch: dict[str, Resource] = {}
            for item in given:
                resource = item if isinstance(item, Resource) else state.resource(item)
                if resource.id in batch:
                    raise InvalidInput(f"resource {resource.id!r} is repeated")
                batch[resource.id] = resource
            if state.index.rules:
                # Known but not placed, so that the first of a group sees the rest.
                for resource in batch.values():
                    if not self._placed_before(resource):
                        waiting = replaced(unplaced(state, resource), host=None, target=None)
                        self.manager._put_resource(waiting)
            return [self._place(each, hints, excluded, batch) for each in batch.values()]

        return self._session.write(work)

    def _place(
        self,
        given: Resource | str,
        hints: Hints,
        exclude: tuple[str, ...],
        batch: Mapping[str, Resource],
    ) -> Decision:
        state = self._state
        if self._session.store is not None and (earlier := self._placed_before(given)):
            return earlier
        resource = unplaced(state, given)
        if resource.host is not None:
            resource = replaced(resource, host=None, target=None)
        ask = self._ask(resource, "place", hints, exclude, None, batch)
        host = self._choose(ask(state), ask, "best")
        state.put("resource", resource.id, arrived(resource, host))
        return Decision(resource.id, host)

    def _placed_before(self, given: Resource | str) -> Decision | None:
        """A store outlives its callers, so there the same `place` may be repeated safely."""
        if self._session.store is None:
            return None
        resource = given if isinstance(given, Resource) else self._state.resource(given)
        recorded = self._state.resources.get(resource.id)
        if recorded is None or not recorded.host or recorded != arrived(resource, recorded.host):
            return None
        return Decision(recorded.id, recorded.host)

    def start(
        self, resource_id: str, *, exclude: Iterable[str] = (), hints: Hints = None
    ) -> Decision:
        """Start a stopped resource: on its own host if the filters still allow that."""
        excluded = _names(exclude)

        def work() -> Decision:
            resource = self._state.resource(resource_id)
            if resource.state != "stopped":
                raise InvalidInput(f"resource {resource.id!r} is {resource.state}, not stopped")
            if resource.target is not None:
                raise InvalidInput(f"resource {resource.id!r} is moving to {resource.target}")
            ask = self._ask(resource, "start", hints, excluded)
            host = self._choose(ask(self._state), ask, "stay")
            self._state.put("resource", resource.id, replaced(arrived(resource, host), state=None))
            return Decision(resource.id, host)

        return self._session.write(work)

    def resize(self, resource_id: str, demand: AmountsLike, *, hints: Hints = None) -> Decision:
        """Change the named classes of a resource's demand, in place. Shrinking always works."""
        change = fields.argument("demand", fields.amounts, demand)

        def work() -> Decision:
            state, old = self._state, self._placed(resource_id)
            new = replaced(old, demand=old.demand.merged(change) or None, demand_unknown=None)
            if any(amount > old.demand.exact.get(cls, 0) for cls, amount in change.exact.items()):
                ask = self._ask(new, "resize", hints)
                passing = self._resizer.passing(ask(state))
                for host in filter(None, (new.host, new.target)):
                    if not passing[state.hosts.row(host)]:
                        raise self._no_room(ask, host)
            state.put("resource", new.id, new)
            return Decision(new.id, new.host or "")

        return self._session.write(work)

    def _no_room(self, ask: Ask, host: str) -> NoValidHost:
        def build(state: ClusterState, brief: bool) -> Explanation:
            request = ask(state)
            verdict = verdict_on(self._resizer.chain, state.hosts, request, host)
            summary = f"{request.resource.id} cannot grow on {host}: {'; '.join(verdict.reasons)}"
            refused = dict.fromkeys(verdict.filters, 1)
            return Explanation(request.resource.id, None, summary, refused, (verdict,))

        return NoValidHost(Refusal(self._session.lock, self._state.moment(), build))

    def check_move(
        self, resource_id: str, host: str, *, mode: str = "migrate", hints: Hints = None
    ) -> MoveCheck:
        """What would move along, and every obstacle. Changes nothing."""
        return self._session.read(
            lambda: self._check(self._ask_move(resource_id, mode, hints), host)
        )

    def _check(self, ask: Ask, host: str) -> MoveCheck:
        state = self._state
        row = state.hosts.row(state.host(host).name)
        screening = MoveScreening(
            self._selector, self._session.lock, state, ask, state.hosts.among([host])
        )
        return MoveCheck(screening, host, row, bool(screening.allowed[row]))

    def motion_info(
        self, resource_id: str, *, mode: str = "migrate", hints: Hints = None
    ) -> dict[str, MoveCheck]:
        """`check_move` for every other host, from one run of the filters."""

        def work() -> dict[str, MoveCheck]:
            state, ask = self._state, self._ask_move(resource_id, mode, hints)
            source, names = state.resource(resource_id).host, grid_of(state.hosts).names
            screening = MoveScreening(
                self._selector, self._session.lock, state, ask, ~state.hosts.among([source])
            )
            same, rows = itertools.repeat(screening), itertools.count()
            checks = map(MoveCheck, same, names, rows, screening.allowed.tolist())
            info = dict(zip(names, checks, strict=True))
            del info[source or ""]
            return info

        return self._session.read(work)

    def move(
        self,
        resource_id: str,
        host: str | None = None,
        *,
        mode: str = "migrate",
        exclude: Iterable[str] = (),
        hints: Hints = None,
    ) -> Decision:
        """Begin moving a resource and its group, to `host` or to the best other one.

        Each then holds both ends until its own `finish_move` or `abort_move`.
        """
        excluded = _names(exclude)

        def work() -> Decision:
            state, ask = self._state, self._ask_move(resource_id, mode, hints, excluded)
            request = ask(state)
            if host is None:
                target = self._choose(request, ask, "best")
            elif (check := self._check(ask, host)).allowed:
                target = host
            else:
                raise MoveBlocked(check)
            for mover in (request.resource, *following(request, target)):
                state.put("resource", mover.id, replaced(mover, target=target))
            return _decision(request, target)

        return self._session.write(work)

    def _given(self, given: Resource | str) -> Resource:
        """The resource as the caller describes it, at the place where it is recorded."""
        if not isinstance(given, Resource):
            return self._state.resource(given)
        recorded = self._state.resources.get(given.id)
        host, target = (recorded.host, recorded.target) if recorded else (None, None)
        if (given.host, given.target) == (host, target):
            return given
        return replaced(given, host=host, target=target)

    def _placed(self, resource_id: str) -> Resource:
        resource = self._state.resource(resource_id)
        if resource.host is None:
            raise InvalidInput(f"resource {resource.id!r} is not placed yet")
        return resource

    def _ask(
        self,
        resource: Resource,
        action: str,
        hints: Hints,
        exclude: tuple[str, ...] = (),
        mode: str | None = None,
        batch: Mapping[str, Resource] = NOTHING,
    ) -> Ask:
        """The question, in a form that can be put again to the state as it was."""
        fixed: Mapping[str, Any] = NOTHING
        if hints is not None:
            fixed = MappingProxyType(dict(fields.argument("hints", fields.mapping, hints)))
        request = self._selector.request
        return lambda state: request(state, resource, action, fixed, exclude, mode, batch)

    def _ask_move(
        self, resource_id: str, mode: str, hints: Hints, exclude: tuple[str, ...] = ()
    ) -> Ask:
        mode = fields.argument("mode", _MODE, mode)
        return self._ask(self._placed(resource_id), "move", hints, exclude, mode)

    def _choose(self, request: Request, ask: Ask, prefer: str) -> str:
        selector = self._selector
        host = selector.choose(request, prefer)
        if host is None:
            raise NoValidHost(
                Refusal(
                    self._session.lock,
                    self._state.moment(),
                    lambda state, brief: selector.explain(ask(state), prefer, brief=brief),
                )
            )
        return host


def _decision(request: Request, host: str) -> Decision:
    return Decision(request.resource.id, host, tuple(c.id for c in following(request, host)))


def _names(exclude: Iterable[str]) -> tuple[str, ...]:
    if type(exclude) is tuple and not exclude:
        return ()
    given = [exclude] if isinstance(exclude, str) else exclude
    return fields.argument("exclude", lambda names: fields.each(fields.name, names), given)


def _items(given: object) -> tuple[Any, ...]:
    return fields.each(lambda item: item, given)


def selector_of(scheduler: Scheduler) -> HostSelector:
    """The scheduler's selection rules, which planners run on their own copies of the state."""
    return scheduler._selector
