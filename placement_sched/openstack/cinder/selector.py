"""Filter and rank the host manager's pools on our chain. Callers see to locking."""

import functools
import random
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple, TypeVar

import numpy as np
from cinder.scheduler import weights
from cinder.scheduler.weights import stochastic
from oslo_config import cfg

from placement_sched.conf import load_config
from placement_sched.exceptions import InvalidInput, PluginError
from placement_sched.framework.explanation import explain
from placement_sched.framework.table import Floats, Mask, Rows
from placement_sched.openstack.cinder import internals
from placement_sched.openstack.cinder.bridge import BridgedPoolFilter, BridgedPoolWeigher
from placement_sched.openstack.cinder.filters import FILTER_TWINS
from placement_sched.openstack.cinder.mirror import PoolMirror
from placement_sched.openstack.cinder.request import CinderRequest
from placement_sched.openstack.cinder.settings import OwnPlugins
from placement_sched.openstack.cinder.weighers import WEIGHER_TWINS
from placement_sched.storage.filters.available import AvailableFilter
from placement_sched.storage.selector import AVAILABLE, PoolChain

T = TypeVar("T")

_ORDERED, _STOCHASTIC = weights.OrderedHostWeightHandler, stochastic.StochasticHostWeightHandler


class PoolRanking(NamedTuple):
    """The rows that passed, best first, and every row's weight."""

    mirror: PoolMirror
    rows: Rows
    weights: Floats

    def best(self, within: Mask | None = None) -> Any:
        """The first pool, or the first in `within`, as a `WeighedHost`. None if there is none."""
        rows = self.rows if within is None else self.rows[within[self.rows]]
        if not rows.size:
            return None
        (pool,) = self.mirror.originals_at(rows[:1])
        return weights.WeighedHost(pool, float(self.weights[rows[0]]))

    def best_at(self, place: str) -> Any:
        """As `best`, for one pool or for the pools of one backend."""
        return self.best(self.mirror.table.at([place]))


class CinderSelector:
    """Runs the host manager's configured plugins, as twins or bridged, and then our own."""

    def __init__(self, host_manager: Any, own: OwnPlugins) -> None:
        self._manager, self._own = host_manager, own
        self._steps = internals.HostManagerSteps(host_manager)
        self._has_own = bool(own.filters or own.weighers)
        self.mirror = PoolMirror(host_manager, self._has_own)
        # With our defaults: whether a service is up is for Cinder to say.
        self._available = AvailableFilter(load_config())
        self._chain_of = functools.lru_cache(maxsize=4)(self._build)
        handler = type(host_manager.weight_handler)
        if own.weighers and handler not in (_ORDERED, _STOCHASTIC):
            raise InvalidInput(
                f"scheduler_weight_handler {handler.__name__} runs only Cinder's weighers; "
                f"remove {', '.join(own.weighers)} from [placement_sched_storage]"
            )

    def _build(self, filters: tuple[Any, ...], weighers: tuple[Any, ...]) -> PoolChain:
        checks = [FILTER_TWINS.get(kind, BridgedPoolFilter)(kind, cfg.CONF) for kind in filters]
        scorers = [WEIGHER_TWINS.get(kind, BridgedPoolWeigher)(kind, cfg.CONF) for kind in weighers]
        return PoolChain(
            {AVAILABLE: self._available} | _by_name(checks) | self._own.filters,
            _by_name(scorers) | self._own.weighers,
            {name: weigher.weight_multiplier() for name, weigher in self._own.weighers.items()},
        )

    def request(self, properties: dict[str, Any], weighed: bool = True) -> CinderRequest:
        """A request, with what its plugins need from the database. Call this without the lock."""
        weighers = self._steps.weigher_classes() if weighed else ()
        chain = self._chain_of(tuple(self._manager.enabled_filters), weighers)
        request = CinderRequest(properties, chain, self.mirror, self._has_own)
        for plugin in (*chain.filters.values(), *chain.weighers.values()):
            if isinstance(plugin, BridgedPoolFilter | BridgedPoolWeigher):
                request.fetched[plugin] = plugin.fetch(request)
        return request

    def refresh(self, context: Any) -> None:
        """Have Cinder read which services are up, as it does for each request."""
        self._steps.update_backends(context.elevated())

    def read_early(self, key: str) -> None:
        """Read a known backend's newest report now, so that the next request need not."""
        backend = self._manager.backend_state_map.get(key)
        report = self._manager.service_states.get(key)
        # Pools come and go only at a request, as in Cinder: their order breaks ties.
        if backend and report and backend.lists_the_same_pools(report):
            backend.update_from_volume_capability(report, backend.service.data)
            self.mirror.catch_up()

    def passing(self, request: CinderRequest, only: str | None = None) -> Mask:
        """The pools that every filter passes. With `only`, no other pool need be judged."""
        self.mirror.catch_up()
        request.pools = table = self.mirror.table
        filters = request.chain.filters.values()
        alone = only and not any(getattr(plugin, "compares_pools", False) for plugin in filters)
        request.among = (only,) if only and alone else None
        request.answers.clear()
        request.passing = self._available.filter_hosts(table, request)
        request.passing = _unwrapped(request.chain.passing, table, request)
        return request.passing

    def rank(self, request: CinderRequest) -> PoolRanking:
        """Filter, and then order the pools as the configured weight handler would."""
        rows = self.mirror.in_cinders_order(self.passing(request))
        handler, totals = type(self._manager.weight_handler), np.zeros(len(request.pools))
        if not rows.size:
            return PoolRanking(self.mirror, rows, totals)
        if handler not in (_ORDERED, _STOCHASTIC):
            pools = self.mirror.originals_at(rows.tolist())
            weighed = self._manager.get_weighed_backends(pools, request.properties)
            rows = np.array([request.pools.row(each.obj.backend_id) for each in weighed], np.intp)
            totals[rows] = [each.weight for each in weighed]
            return PoolRanking(self.mirror, rows, totals)
        request.normalised = handler is _ORDERED
        scores = _unwrapped(request.chain.scores, request.pools, request, request.passing)
        totals = sum(scores.values(), totals)
        if handler is _ORDERED:
            return PoolRanking(self.mirror, rows[np.argsort(-totals[rows], kind="stable")], totals)
        lots = np.cumsum(totals[rows])
        drawn = np.argmax(lots > random.random() * lots[-1])
        return PoolRanking(self.mirror, np.roll(rows, -drawn), totals)

    def best_at(self, request: CinderRequest, place: str) -> Any:
        """Cinder's object for the pool `place`, or for the best of that backend, if it passes."""
        self.mirror.catch_up()
        if place in self.mirror.originals:
            passes = self.passing(request, only=place)[self.mirror.table.row(place)]
            return self.mirror.originals[place] if passes else None
        best = self.rank(request).best_at(place)
        return best and best.obj

    def why_refused(self, request: CinderRequest, place: str | None = None) -> str:
        """Why the last decision on this request found no pool, or none at `place`."""
        table = request.pools
        if place and not table.at([place]).any():
            return f"no valid pool for {request}: {place} is unknown, down, disabled or frozen"
        request.among = (place,) if place else None
        return explain(request.chain, table, request, str(request), noun="pool", brief=True).summary


def _by_name(plugins: Iterable[Any]) -> dict[str, Any]:
    """Cinder runs a class twice if it is listed twice."""
    named: dict[str, Any] = {}
    for plugin in plugins:
        name = plugin.original.__name__
        while name in named:
            name += "'"
        named[name] = plugin
    return named


def _unwrapped(run: Callable[..., T], *args: Any) -> T:
    """Run the chain. What a plugin raises reaches Cinder as it is, for Cinder goes by its type."""
    try:
        return run(*args)
    except PluginError as error:
        cause = error.__cause__ or error
    raise cause
