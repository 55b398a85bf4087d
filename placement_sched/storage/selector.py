"""Choose, rank and explain pools with the one chain. Callers see to locking."""

import dataclasses
import functools
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from oslo_config import cfg

from placement_sched.conf import option, set_by_user
from placement_sched.framework.catalog import PluginSpec
from placement_sched.framework.chain import TIE, Chain, Objection
from placement_sched.framework.explanation import (
    Explanation,
    Narrowing,
    Verdict,
    explain,
    verdict_on,
)
from placement_sched.framework.table import Floats, Mask
from placement_sched.model import fields
from placement_sched.storage.filters.available import AvailableFilter
from placement_sched.storage.filters.base import FILTERS
from placement_sched.storage.opts import GROUP
from placement_sched.storage.request import VolumeRequest
from placement_sched.storage.state import StorageState
from placement_sched.storage.weighers.base import WEIGHERS
from placement_sched.support.loader import blamed
from placement_sched.support.reloading import warn_once
from placement_sched.support.wording import listed

Plugins = Iterable[PluginSpec] | None

AVAILABLE = "available"
_HANDLERS = {"orderedhostweighthandler": "ordered", "stochastichostweighthandler": "stochastic"}


class PoolChain(Chain):
    """A chain whose first filter is `available`."""

    def objections(self, *args: Any, **kwargs: Any) -> list[Objection]:
        """Show only `available`'s objection to an unavailable pool, whose figures are stale."""
        found = super().objections(*args, **kwargs)
        if not found or found[0].filter != AVAILABLE:
            return found
        rest = (objection._replace(rows=objection.rows & ~found[0].rows) for objection in found[1:])
        return [found[0], *(objection for objection in rest if objection.rows.any())]


class PoolSelector:
    """Builds the chains of filters and weighers, and runs them on a state that it is given."""

    def __init__(self, conf: cfg.ConfigOpts, filters: Plugins, weighers: Plugins) -> None:
        self._conf = conf
        if filters is None:
            filters = FILTERS.configured(conf, "scheduler_default_filters", GROUP)
        if weighers is None:
            weighers = WEIGHERS.configured(conf, "scheduler_default_weighers", GROUP)
        self._filters, self._weighers = FILTERS.listed(filters), WEIGHERS.listed(weighers)
        handler = option(conf, "scheduler_weight_handler", GROUP, parse=_handler)
        self._stochastic = handler == "stochastic"
        # A stream of its own: the chance weigher has the same seed.
        self.random = np.random.default_rng(option(conf, "chance_seed", GROUP)).spawn(1)[0]
        self._chain_of: Callable[..., Chain] = functools.lru_cache(maxsize=64)(self._build)
        self._default = self._build(self._filters, self._weighers)

    def warn_of_idle_multipliers(self) -> None:
        """Name each multiplier that is set for a weigher which the default chain lacks."""
        read = {opt.dest for weigher in self._default.weighers.values() for opt in weigher.opts}
        for section, name in sorted(set_by_user(self._conf)):
            if section == GROUP and name.endswith("_multiplier") and name not in read:
                cause = "its weigher is not in use, unless a request names it"
                warn_once(self._conf, f"[{GROUP}] {name} has no effect: {cause}")

    def chain(self, filters: Plugins = None, weighers: Plugins = None) -> Chain:
        """The default chain, with a request's own filters or weighers in place of its own."""
        if filters is None and weighers is None:
            return self._default
        wanted = (
            self._filters if filters is None else FILTERS.listed(filters),
            self._weighers if weighers is None else WEIGHERS.listed(weighers),
        )
        by_name = all(isinstance(spec, str) for specs in wanted for spec in specs)
        return self._chain_of(*wanted) if by_name else self._build(*wanted)

    def _build(self, filters: tuple[PluginSpec, ...], weighers: tuple[PluginSpec, ...]) -> Chain:
        checks = {AVAILABLE: AvailableFilter(self._conf)} | FILTERS.build(filters, self._conf)
        scorers, multipliers = WEIGHERS.build(weighers, self._conf), {}
        for name, weigher in scorers.items():
            with blamed(f"weigher {name!r}"):
                multipliers[name] = fields.argument(
                    name, fields.number, weigher.weight_multiplier()
                )
        return PoolChain(checks, scorers, multipliers)

    def passing(self, state: StorageState, chain: Chain, request: VolumeRequest) -> Mask:
        """The pools that the filters let through."""
        request.pools = state.table
        request.passing = chain.passing(state.table, request)
        return request.passing

    def choose(self, state: StorageState, chain: Chain, request: VolumeRequest) -> str | None:
        """The name of the winning pool, or None if no pool passes."""
        left = self.passing(state, chain, request)
        if _can_stay(request, left):
            return request.already_on
        count = np.count_nonzero(left)
        if not count:
            return None
        if not self._stochastic:
            row = chain.best(state.table, request, None if count == len(left) else left)
            return state.grid.names[row]
        # By name, so that a seed gives the same draws whatever order the reports came in.
        rows = state.grid.by_name()
        rows = rows[left[rows]]
        lots = np.cumsum(_lots(chain, request)[rows])
        if lots[-1] > 0:
            drawn = np.searchsorted(lots, (1 - self.random.random()) * lots[-1])
        else:
            drawn = self.random.integers(len(rows))
        return state.grid.names[int(rows[drawn])]

    def rank(
        self, state: StorageState, chain: Chain, request: VolumeRequest
    ) -> list[tuple[str, float]]:
        left = self.passing(state, chain, request)
        rows = state.grid.by_name()
        rows = rows[left[rows]]
        if not rows.size:
            return []
        if self._stochastic:
            weights = _lots(chain, request)[rows]
        else:
            scores = chain.scores(state.table, request, left).values()
            weights = sum((values[rows] for values in scores), np.zeros(len(rows)))
        # Those that tie for the lead go by name, as they do in `choose`.
        order = np.argsort(-np.minimum(weights, weights.max() - TIE), kind="stable")
        if _can_stay(request, left):
            stays = state.table.among([request.already_on])[rows]
            order = order[np.argsort(~stays[order], kind="stable")]
        names = map(state.grid.names.__getitem__, rows[order].tolist())
        return list(zip(names, weights[order].tolist(), strict=True))

    def explain(
        self, state: StorageState, chain: Chain, request: VolumeRequest, brief: bool = False
    ) -> Explanation:
        def before_weighing(left: Mask) -> Narrowing:
            if not _can_stay(request, left):
                request.passing = left
                return ()
            request.passing = state.table.among([request.already_on])
            return [(request.passing, f"the volume can stay on {request.already_on}")]

        request.pools = state.table
        found = explain(
            chain,
            state.table,
            request,
            str(request),
            narrow=before_weighing,
            noun="pool",
            brief=brief,
        )
        lines = [found.summary]
        if not state.pools:
            why = "the backends report no pools" if state.reports else "no backend has reported"
            lines = [f"no valid pool for {request}: {why}"]
        elif found.host and self._stochastic:
            lines.append("  the stochastic handler may draw any pool that passed")
        if awaited := state.awaited():
            lines.append(f"  still waiting for a report from {listed(awaited)}")
        return dataclasses.replace(found, summary="\n".join(lines))

    def verdict(
        self, state: StorageState, chain: Chain, request: VolumeRequest, pool: str
    ) -> Verdict:
        """What the filters have against one pool."""
        request.pools = state.table
        return verdict_on(chain, state.table, request, pool)


def _can_stay(request: VolumeRequest, left: Mask) -> bool:
    """Whether the volume is already on a pool that passes."""
    home = request.already_on
    return home is not None and home in request.pools and bool(left[request.pools.row(home)])


def _lots(chain: Chain, request: VolumeRequest) -> Floats:
    """Each pool's share of the draw. Unscaled, so that twice the room is twice the chance."""
    left = request.passing
    lots = np.zeros(len(left))
    for name, values, _, _ in chain.weigh(request.pools, request, left):
        multiplier, own = chain.multipliers[name], values[left]
        if chain.weighers[name].scale == "reversed":
            multiplier = -multiplier
        # Where less is better, the share is the distance from the worst pool.
        lots[left] += abs(multiplier) * (np.maximum(own, 0) if multiplier > 0 else own.max() - own)
    return lots


def _handler(given: object) -> str:
    name = str(given)
    if name.startswith("cinder.scheduler."):
        name = name.rpartition(".")[2]
    return fields.choice(*_HANDLERS.values())(_HANDLERS.get(name.lower(), name))
