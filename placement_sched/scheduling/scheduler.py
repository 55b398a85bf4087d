"""The scheduler: pick hosts for placements and moves."""

import copy
import itertools
from collections.abc import Callable, Collection, Iterable, Mapping
from functools import partial
from typing import Any, NoReturn, Self

from oslo_config import cfg

from placement_sched.cluster import transitions
from placement_sched.cluster.changes import put_resource, unplaced
from placement_sched.cluster.host_manager import HostManager
from placement_sched.cluster.request import Request
from placement_sched.cluster.state import ClusterState
from placement_sched.exceptions import InvalidInput, MoveBlocked, NoValidHost
from placement_sched.filters.base import FILTERS
from placement_sched.framework.catalog import PluginSpec
from placement_sched.framework.explanation import Explanation, Refusal, verdict_on
from placement_sched.model import Resource, fields
from placement_sched.model.fields import NOTHING, AmountsLike
from placement_sched.model.provider import Assignment, Need
from placement_sched.scheduling import gangs, preemption
from placement_sched.scheduling.arguments import (
    Hints,
    Limits,
    Names,
    as_recorded,
    as_tuple,
    grows,
    limits_of,
    resized,
)
from placement_sched.scheduling.batch import Batch
from placement_sched.scheduling.configured_chain import build_chain, with_rule_filters
from placement_sched.scheduling.decisions import Candidate, Decision
from placement_sched.scheduling.idle_settings import warn_of_idle_settings
from placement_sched.scheduling.move_checks import MoveCheck, MoveScreening, following
from placement_sched.scheduling.selector import HostSelector
from placement_sched.support.reloading import on_reload
from placement_sched.weighers.base import WEIGHERS

_preference = partial(fields.argument, "prefer", fields.choice("best", "stay"))
_LIMIT = fields.integer(1)
_MODE = fields.choice("migrate", "relocate")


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
        self._plugins = tuple(
            None if given is None else catalog.listed(given)
            for catalog, given in ((FILTERS, filters), (WEIGHERS, weighers))
        )
        self._reconfigured(manager.conf)()
        on_reload(manager.conf, self._reconfigured)

    def _reconfigured(self, conf: cfg.ConfigOpts) -> Callable[[], None]:
        """Build the chain that these options ask for, and return what switches to it."""
        setting = self.manager.session.state.settings.get("weigher")
        filters, weighers = self._plugins
        chain = build_chain(conf, filters, weighers, setting.value if setting else None)

        def take_over() -> None:
            with self.manager.session.lock:
                self._selector, self._built_for = HostSelector(chain), setting
                self._kinds_covered = frozenset[str]()
                warn_of_idle_settings(conf, chain, self.manager.session.state.hosts)

        return take_over

    @property
    def selector(self) -> HostSelector:
        """The selection rules, which planners also run on their own copies of the state.

        They follow the cluster's own choice of weigher, which `sync` or a store may change, and
        take in the filter of each kind of rule that it has.
        Every question begins with this, in `_ask`, and then uses `_selector`.
        """
        state = self.manager.session.state
        if state.settings.get("weigher") is not self._built_for:
            self._reconfigured(self.manager.conf)()
        if not self._kinds_covered.issuperset(state.index.kinds):
            self._cover_rules()
        return self._selector

    def _cover_rules(self) -> None:
        with self.manager.session.lock:
            index, before = self.manager.session.state.index, self._selector.chain
            chain = with_rule_filters(before, self.manager.conf, index.kinds)
            if chain is not before:
                self._selector = HostSelector(chain)
            self._kinds_covered = frozenset(index.kinds)

    def select(
        self,
        resource: Resource | str,
        *,
        prefer: str = "best",
        exclude: Iterable[str] = (),
        hints: Hints = None,
        among: Names = None,
        preempt: bool = False,
    ) -> Decision:
        """The best host for a new or known resource. Changes nothing.

        With `preempt`, a resource that is not placed gets the answer that `place` would give.
        """
        prefer, limits = _preference(prefer), limits_of(hints, exclude, among)

        def work() -> Decision:
            state = self.manager.session.state
            given = as_recorded(state, resource)
            if preempt:
                return state.trial(self._place, _newcomer(given), limits, NOTHING, True)
            request = self._ask(given, "select", limits)
            host = self._selector.choose(request, prefer) or self._refuse(request, prefer)
            return _decision(request, host, self._selector.assign(request, host))

        return self.manager.session.read(work)

    def rank(
        self,
        resource: Resource | str,
        limit: int | None = None,
        *,
        prefer: str = "best",
        exclude: Iterable[str] = (),
        hints: Hints = None,
        among: Names = None,
    ) -> list[Candidate]:
        """The hosts that pass, best first; empty if none does. The first is the one of `select`."""
        prefer, limits = _preference(prefer), limits_of(hints, exclude, among)
        most = None if limit is None else fields.argument("limit", _LIMIT, limit)

        def work() -> list[Candidate]:
            request = self._ask(as_recorded(self.manager.session.state, resource), "select", limits)
            return list(itertools.starmap(Candidate, self._selector.rank(request, prefer, most)))

        return self.manager.session.read(work)

    def explain(
        self,
        resource: Resource | str,
        *,
        prefer: str = "best",
        exclude: Iterable[str] = (),
        hints: Hints = None,
        among: Names = None,
        preempt: bool = False,
    ) -> Explanation:
        """For each host, the filters that refuse it and why, or its scores.

        It explains `select` for a placed resource, and `place` for any other.
        """
        prefer, limits = _preference(prefer), limits_of(hints, exclude, among)

        def work() -> Explanation:
            state = self.manager.session.state
            given = as_recorded(state, resource)
            if preempt:
                _newcomer(given)
            request = self._ask(given, "select" if given.host else "place", limits)
            found = self._selector.explain(request, prefer)
            if given.host or found.host:
                return found
            finish = preemption.explain if preempt else preemption.with_advice
            return finish(self._selector, state, request, found)

        return self.manager.session.read(work)

    def place(
        self,
        resource: Resource | str,
        *,
        exclude: Iterable[str] = (),
        hints: Hints = None,
        among: Names = None,
        preempt: bool = False,
    ) -> Decision:
        """Select and consume, atomically. Nothing else moves.

        With `preempt`, if no host has room, resources of lower priority are evicted from one.
        """
        return self.manager.session.write(
            self._place, resource, limits_of(hints, exclude, among), NOTHING, preempt
        )

    def place_all(
        self,
        resources: Iterable[Resource | str],
        *,
        exclude: Iterable[str] = (),
        hints: Hints = None,
        among: Names = None,
        preempt: bool = False,
    ) -> list[Decision]:
        """Place each in turn, or none. A group or a gang goes where all of it fits.

        With `preempt`, evictions begin only if they do not all fit as things are.
        """
        given = fields.argument("resources", as_tuple, resources)
        limits = limits_of(hints, exclude, among)

        def work() -> list[Decision]:
            state = self.manager.session.state
            batch: dict[str, Resource] = {}
            for item in given:
                resource = item if isinstance(item, Resource) else state.resource(item)
                if resource.id in batch:
                    raise InvalidInput(f"resource {resource.id!r} is repeated")
                batch[resource.id] = resource
            if gangs.may_have_gangs(self.selector, state):
                # Known but not placed, so that the first of a group sees the rest.
                for resource in batch.values():
                    if not self._placed_before(resource):
                        waiting = transitions.nowhere(unplaced(state, resource))
                        put_resource(state, waiting)
            return Batch(
                self.selector,
                state,
                batch,
                lambda within, each: self._ask(each, "place", within, batch=batch),
                lambda each, within, evicting: self._place(each, within, batch, evicting),
            ).run(limits, preempt)

        return self.manager.session.write(work)

    def _place(
        self, given: Resource | str, limits: Limits, batch: Mapping[str, Resource], preempt: bool
    ) -> Decision:
        state = self.manager.session.state
        if self.manager.session.store is not None and (earlier := self._placed_before(given)):
            return earlier
        resource = unplaced(state, given)
        if resource.host is not None:
            resource = transitions.nowhere(resource)
        request = self._ask(resource, "place", limits, None, batch)
        if (host := self._selector.choose(request)) is not None:
            return self._settle(resource, request, host)
        search = preemption.VictimSearch(self._selector, state, request, batch) if preempt else None
        if not search or (eviction := search.run()) is None:
            self._refuse(request, "best", batch)
        eviction.carry_out(state)
        request = self._selector.again(request, state)
        return self._settle(resource, request, eviction.host, eviction.ids)

    def _settle(
        self, resource: Resource, request: Request, host: str, evicted: tuple[str, ...] = ()
    ) -> Decision:
        """Choose providers on the host, and put the resource there."""
        state = self.manager.session.state
        assignment: Assignment = NOTHING
        if state.providers.concerns(resource):
            assignment = self._selector.assign(request, host).get(resource.id, NOTHING)
        placed = transitions.settled(state, resource, host, assignment)
        if evicted or "_evicted" in placed.__dict__:
            placed = placed.replaced(_evicted=list(evicted) or None)
        state.put("resource", resource.id, placed)
        return Decision(resource.id, host, (), assignment, evicted)

    def _placed_before(self, given: Resource | str) -> Decision | None:
        """A store outlives its callers, so there the same `place` may be repeated safely."""
        if self.manager.session.store is None:
            return None
        resource = (
            given if isinstance(given, Resource) else self.manager.session.state.resource(given)
        )
        recorded = self.manager.session.state.resources.get(resource.id)
        if recorded is None or not recorded.host:
            return None
        if recorded != transitions.settled(
            self.manager.session.state, resource, recorded.host, recorded.assignment
        ):
            return None
        known = self.manager.session.state.resources
        evicted = [key for key in vars(recorded).get("_evicted", ()) if key in known]
        waiting = tuple(key for key in evicted if known[key].host is None)
        return Decision(recorded.id, recorded.host, (), recorded.assignment, waiting)

    def start(
        self, resource_id: str, *, exclude: Iterable[str] = (), hints: Hints = None
    ) -> Decision:
        """Start a stopped resource: on its own host if the filters still allow that."""
        limits = limits_of(hints, exclude)

        def work() -> Decision:
            resource = self.manager.session.state.resource(resource_id)
            if resource.state != "stopped":
                raise InvalidInput(f"resource {resource.id!r} is {resource.state}, not stopped")
            if resource.target is not None:
                raise InvalidInput(f"resource {resource.id!r} is moving to {resource.target}")
            request = self._ask(resource, "start", limits)
            host = self._selector.choose(request, "stay") or self._refuse(request, "stay")
            return self._settle(resource.replaced(state=None), request, host)

        return self.manager.session.write(work)

    def resize(
        self,
        resource_id: str,
        demand: AmountsLike,
        *,
        hints: Hints = None,
        needs: Mapping[str, Need | Mapping[str, Any]] | None = None,
    ) -> Decision:
        """Change the named classes of a resource's demand and the named needs, on its host.

        Shrinking always works. It keeps its providers if they have the room.
        """
        change = fields.argument("demand", fields.amounts, demand)

        def work() -> Decision:
            state, old = self.manager.session.state, self._placed(resource_id)
            new = resized(old, change, needs)
            if grows(old, new):
                request = self._ask(new, "resize", limits_of(hints))
                passing = self._selector.passing(request)
                for host in filter(None, (new.host, new.target)):
                    if not passing[state.hosts.row(host)]:
                        raise self._no_room(request, host)
            new = transitions.reassigned(state, old, new)
            state.put("resource", new.id, new)
            return Decision(new.id, new.host or "", (), new.assignment)

        return self.manager.session.write(work)

    def _no_room(self, asked: Request, host: str) -> NoValidHost:
        selector = self._selector

        def build(state: ClusterState, brief: bool) -> Explanation:
            request = selector.again(asked, state)
            verdict = verdict_on(selector.chains["resize"], state.hosts, request, host)
            summary = f"{request.resource.id} cannot grow on {host}: {'; '.join(verdict.reasons)}"
            refused = dict.fromkeys(verdict.filters, 1)
            return Explanation(request.resource.id, None, summary, refused, (verdict,))

        return NoValidHost(
            Refusal(self.manager.session.lock, self.manager.session.state.moment(), build)
        )

    def check_move(
        self, resource_id: str, host: str, *, mode: str = "migrate", hints: Hints = None
    ) -> MoveCheck:
        """What would move along, and every obstacle. Changes nothing."""
        return self.manager.session.read(
            lambda: self._check(self._ask_move(resource_id, mode, limits_of(hints)), host, mode)
        )

    def _check(self, request: Request, host: str, mode: str) -> MoveCheck:
        state = self.manager.session.state
        row = state.hosts.row(state.host(host).name)
        screening = MoveScreening(
            self._selector,
            self.manager.session.lock,
            state,
            request,
            state.hosts.among([host]),
            mode,
        )
        return MoveCheck(screening, host, row, bool(screening.allowed[row]))

    def motion_info(
        self, resource_id: str, *, mode: str = "migrate", hints: Hints = None
    ) -> dict[str, MoveCheck]:
        """`check_move` for every other host, from one run of the filters."""

        def work() -> dict[str, MoveCheck]:
            state, request = (
                self.manager.session.state,
                self._ask_move(resource_id, mode, limits_of(hints)),
            )
            source, names = state.resource(resource_id).host, state.hosts.grid.names
            screening = MoveScreening(
                self._selector,
                self.manager.session.lock,
                state,
                request,
                ~state.hosts.among([source]),
                mode,
            )
            same, rows = itertools.repeat(screening), itertools.count()
            checks = map(MoveCheck, same, names, rows, screening.allowed.tolist())
            info = dict(zip(names, checks, strict=True))
            del info[source or ""]
            return info

        return self.manager.session.read(work)

    def move(
        self,
        resource_id: str,
        host: str | None = None,
        *,
        mode: str = "migrate",
        exclude: Iterable[str] = (),
        hints: Hints = None,
        among: Names = None,
    ) -> Decision:
        """Begin moving a resource and its group, to `host` or to the best other one.

        Each then holds both ends until its own `finish_move` or `abort_move`.
        """
        limits = limits_of(hints, exclude, among)

        def work() -> Decision:
            state, request = self.manager.session.state, self._ask_move(resource_id, mode, limits)
            if host is None:
                target = self._selector.choose(request) or self._refuse(request, "best")
            elif (check := self._check(request, host, mode)).allowed:
                target = host
            else:
                raise MoveBlocked(check)
            chosen = self._selector.assign(request, target)
            for mover in (request.resource, *following(request, target)):
                moving = transitions.begin(state, mover, target, assignment=chosen.get(mover.id))
                state.put("resource", mover.id, moving)
            return _decision(request, target, chosen)

        return self.manager.session.write(work)

    def _placed(self, resource_id: str) -> Resource:
        resource = self.manager.session.state.resource(resource_id)
        if resource.host is None:
            raise InvalidInput(f"resource {resource.id!r} is not placed yet")
        return resource

    def _ask(
        self,
        resource: Resource,
        action: str,
        limits: Limits,
        mode: str | None = None,
        batch: Mapping[str, Resource] = NOTHING,
    ) -> Request:
        hints, exclude, among = limits
        if among and not self.manager.session.state.ledger.accounts.keys() >= set(among):
            for name in among:
                self.manager.session.state.host(name)  # it raises for the first that is unknown
        selector = self.selector
        return selector.request(
            self.manager.session.state, resource, action, hints, exclude, mode, batch, among
        )

    def _ask_move(self, resource_id: str, mode: str, limits: Limits) -> Request:
        mode = fields.argument("mode", _MODE, mode)
        return self._ask(self._placed(resource_id), "move", limits, mode)

    def fork(self) -> Self:
        """A scheduler with the same plugins and clock, on a copy of the state in memory."""
        other = copy.copy(self)
        other.manager = self.manager.fork()
        return other

    def _refuse(self, request: Request, prefer: str, batch: Collection[str] = ()) -> NoReturn:
        selector = self._selector

        def build(state: ClusterState, brief: bool) -> Explanation:
            again = selector.again(request, state)
            found = selector.explain(again, prefer, brief=brief)
            is_new = request.action in ("place", "select") and request.source is None
            return preemption.with_advice(selector, state, again, found, batch) if is_new else found

        raise NoValidHost(
            Refusal(self.manager.session.lock, self.manager.session.state.moment(), build)
        )


def _newcomer(resource: Resource) -> Resource:
    if resource.host is not None:
        raise InvalidInput(f"only a placement can preempt, and {resource.id!r} is placed already")
    return resource


def _decision(request: Request, host: str, assignments: Mapping[str, Assignment]) -> Decision:
    key, followers = request.resource.id, following(request, host)
    return Decision(key, host, tuple(c.id for c in followers), assignments.get(key, NOTHING))
