"""Decide where volumes go."""

import logging
from collections.abc import Callable, Iterable, Mapping
from typing import Any, Self, TypedDict, Unpack

import numpy as np
from oslo_config import cfg

from placement_sched.conf import option
from placement_sched.exceptions import InvalidInput, NoValidHost
from placement_sched.framework.chain import Chain
from placement_sched.framework.explanation import Explanation, Refusal
from placement_sched.framework.session import with_store
from placement_sched.model import fields
from placement_sched.model.fields import argument
from placement_sched.model.value import plain
from placement_sched.storage import backups, changes
from placement_sched.storage.capabilities import equals, frozen
from placement_sched.storage.exceptions import NoBackendReported
from placement_sched.storage.figures import gibibytes
from placement_sched.storage.filters.base import FILTERS
from placement_sched.storage.manager import (
    BackendManager,
    ClockReader,
    Time,
    UsageCallback,
    default_ratio,
    optional,
)
from placement_sched.storage.opts import GROUP
from placement_sched.storage.records import Pool, Receipt, iso_time
from placement_sched.storage.reports import moment
from placement_sched.storage.request import Names, PoolDecision, Specs, VolumeRequest, size_of
from placement_sched.storage.selector import Plugins, PoolSelector
from placement_sched.storage.weighers.base import WEIGHERS
from placement_sched.support.reloading import on_reload
from placement_sched.support.wording import printable, quoted, suggestion

LOG = logging.getLogger(__name__)


class Ask(TypedDict, total=False):
    """The keyword arguments of `rank`, `place`, `explain` and `extend`."""

    zone: Names | None
    extra_specs: Specs | None
    qos_specs: Specs | None
    volume: Specs | None
    exclude: Names
    among: Names | None
    already_on: str | None
    hints: Specs | None
    now: Time | None
    filters: Plugins
    weighers: Plugins


class StorageScheduler(BackendManager):
    """Tracks pools from their drivers' reports, and places volumes on them. Sizes are GiB."""

    def __init__(
        self,
        conf: cfg.ConfigOpts | None = None,
        *,
        filters: Plugins = None,
        weighers: Plugins = None,
        on_usage: UsageCallback | None = None,
        clock: ClockReader | None = None,
    ) -> None:
        """Make an empty scheduler. `filters` and `weighers` replace the configured ones.

        `on_usage(records)` is called after each report that changes some pool's usage.
        `clock()` gives the present as an aware datetime.
        """
        super().__init__(conf, on_usage, clock)
        self._plugins = (
            None if filters is None else FILTERS.listed(filters),
            None if weighers is None else WEIGHERS.listed(weighers),
        )
        self._reconfigured(self.conf)()
        on_reload(self.conf, self._reconfigured)

    def _reconfigured(self, conf: cfg.ConfigOpts) -> Callable[[], None]:
        """Check these options, and return the call that switches to them."""
        selector, ratio = PoolSelector(conf, *self._plugins), default_ratio(conf)

        def take_over() -> None:
            with self.session.lock:
                self._selector, self._ratio = selector, ratio
            selector.warn_of_idle_multipliers()

        return take_over

    @classmethod
    def open(
        cls,
        url: str,
        conf: cfg.ConfigOpts | None = None,
        *,
        filters: Plugins = None,
        weighers: Plugins = None,
        on_usage: UsageCallback | None = None,
        clock: ClockReader | None = None,
    ) -> Self:
        """A scheduler whose state is in a store, durable and shared with other processes."""
        made = cls(conf, filters=filters, weighers=weighers, on_usage=on_usage, clock=clock)
        return with_store(made, url)

    def _ask(self, action: str, size: float, ask: Ask) -> tuple[Chain, VolumeRequest]:
        rest: dict[str, Any] = dict(ask)
        chain = self._selector.chain(rest.pop("filters", None), rest.pop("weighers", None))
        rest["now"] = self._seconds(rest.get("now"))
        return chain, VolumeRequest(action, size, **rest)

    def _seconds(self, now: Time | None) -> float:
        return self._clock.seconds() if now is None else argument("now", moment, now)

    def rank(self, size: float, **ask: Unpack[Ask]) -> list[tuple[str, float]]:
        """The pools that pass and their weights, best first. Changes nothing."""
        return self.session.read(self._selector.rank, self._state, *self._ask("create", size, ask))

    def explain(self, size: float, **ask: Unpack[Ask]) -> Explanation:
        """For each pool, the filters that refuse it and why, or its scores. Changes nothing."""
        asked = self._ask("create", size, ask)
        return self.session.read(self._selector.explain, self._state, *asked)

    def place(
        self, size: float, *, claim_id: str | None = None, **ask: Unpack[Ask]
    ) -> PoolDecision:
        """Choose a pool and claim the room, atomically, or raise `NoValidHost`.

        With `among`, only those pools or backends are considered. A volume that is `already_on`
        a pool which passes stays there, and claims nothing. While a claim with this `claim_id`
        stands, repeating the call returns its decision.
        """
        claim_id = optional("claim_id", fields.name, claim_id)
        return self.session.write(self._place, *self._ask("create", size, ask), claim_id)

    def _place(self, chain: Chain, request: VolumeRequest, claim_id: str | None) -> PoolDecision:
        state, selector = self._state, self._selector
        held = state.receipts.get(claim_id) if claim_id else None
        if held and changes.is_claimed(state, claim_id, Receipt(held.pool, request.size, 1)):
            return PoolDecision(held.pool, state.pools[held.pool].backend, request.size)
        name = selector.choose(state, chain, request)
        if name is None:
            raise self._refusal(chain, request)
        pool = state.pools[name]
        if name == request.already_on:
            return PoolDecision(name, pool.backend, 0)
        changes.claim(state, pool, request.size, 1, request.now, claim_id)
        return PoolDecision(name, pool.backend, request.size)

    def _refusal(self, chain: Chain, request: VolumeRequest) -> NoValidHost:
        refusal = Refusal(
            self.session.lock,
            self._state.moment(),
            lambda then, brief: self._selector.explain(then, chain, request, brief),
        )
        return NoValidHost(refusal) if self._state.reports else NoBackendReported(refusal)

    def backend_for_group(
        self, volume_types: Iterable[Specs], *, group_specs: Specs | None = None, **ask: Unpack[Ask]
    ) -> str:
        """One backend with a pool for each volume type, or raise `NoValidHost`. Claims nothing.

        A type is a mapping with `extra_specs` and `qos_specs`. Some pool of the backend must also
        meet the `group_specs`. The backend with the best pool for the first type wins.
        """
        kinds = argument("volume_types", lambda v: fields.each(fields.mapping, v), volume_types)
        if not kinds:
            raise InvalidInput("volume_types: a group needs at least one")
        if misplaced := sorted(ask.keys() & {"extra_specs", "qos_specs"}):
            raise InvalidInput(f"{misplaced[0]}: give them in each of the volume_types")

        def work() -> str:
            state, among = self._state, ask.get("among")
            # Each need narrows the field to the backends that can meet it.
            for need in (*kinds[1:], {"extra_specs": group_specs}):
                chain, request = self._ask("create", 0, ask | _specs_of(need) | {"among": among})
                left = self._selector.passing(state, chain, request)
                if not left.any():
                    raise self._refusal(chain, request)
                among = set(state.pools_at(state.backends_of(left)))
                if request.among is not None:
                    among.intersection_update(state.pools_at(request.among))
            chain, request = self._ask("create", 0, ask | _specs_of(kinds[0]) | {"among": among})
            best = self._selector.choose(state, chain, request)
            if best is None:
                raise self._refusal(chain, request)
            return state.pools[best].backend

        return self.session.read(work)

    def extend(
        self,
        pool: str,
        size: float,
        new_size: float,
        *,
        attached: bool = False,
        claim_id: str | None = None,
        **ask: Unpack[Ask],
    ) -> PoolDecision:
        """Claim a volume's growth on its own pool, if the filters agree, or raise `NoValidHost`."""
        size, new_size = argument("size", size_of, size), argument("new_size", size_of, new_size)
        if new_size <= size:
            raise InvalidInput(f"new_size: {new_size:g} is not above the size, {size:g}")
        if ask.get("already_on"):
            raise InvalidInput("already_on: is not for extend, whose growth always needs room")
        claim_id = optional("claim_id", fields.name, claim_id)
        given = optional("volume", fields.mapping, ask.get("volume")) or {}
        status = "attached" if attached else "detached"
        ask["volume"] = {**given, "size": new_size, "attach_status": status}
        chain, request = self._ask("extend", new_size - size, ask)
        subject = f"a volume from {gibibytes(size)} to {gibibytes(new_size)}"

        def work() -> PoolDecision:
            state, home = self._state, self._pool(pool)
            decision = PoolDecision(home.name, home.backend, request.size)
            if changes.is_claimed(state, claim_id, Receipt(home.name, request.size, 0)):
                return decision
            verdict = self._selector.verdict(state, chain, request, home.name)
            if verdict.filters:
                summary = f"cannot extend {subject} on {home.name}: {'; '.join(verdict.reasons)}"
                refused = dict.fromkeys(verdict.filters, 1)
                found = Explanation(subject, None, summary, refused, (verdict,))
                raise NoValidHost(Refusal(self.session.lock, state.moment(), lambda *_: found))
            changes.claim(state, home, request.size, 0, request.now, claim_id)
            return decision

        return self.session.write(work)

    def _pool(self, given: object) -> Pool:
        name, pools = argument("pool", fields.text, given), self._state.pools
        if name not in pools:
            raise InvalidInput(f"unknown pool {quoted(name)}{suggestion(name, pools)}")
        return pools[name]

    def revert(
        self, pool: str, size: float, *, extension: bool = False, claim_id: str | None = None
    ) -> bool:
        """Give back the claim of a `place` or `extend` whose volume the driver failed to make.

        False, and no change, if there is no such claim: a report may have taken its place.
        """
        name, size = argument("pool", fields.text, pool), argument("size", size_of, size)
        claim_id = optional("claim_id", fields.name, claim_id)
        part = Receipt(name, size, 0 if extension else 1)
        done = self.session.write(changes.revert, self._state, part, claim_id)
        if not done:
            LOG.info("%s has no claim of %s to revert", printable(name), gibibytes(size))
        return done

    def get_pools(
        self, filters: Mapping[str, Any] | None = None, *, now: Time | None = None
    ) -> list[dict[str, Any]]:
        """The available pools by name, each with its capabilities as reported.

        `filters` may hold a `name`, capabilities, and a `volume_type` with `extra_specs` and
        `qos_specs`, which the configured filters judge.
        """
        given = optional("filters", fields.mapping, filters) or {}
        wanted = dict(argument("filters", frozen, given))
        name, kind = wanted.pop("name", None), wanted.pop("volume_type", None)
        specs = optional("volume_type", fields.mapping, kind)
        ask = Ask(filters=(), weighers=(), now=now)
        if specs is not None:
            ask = _specs_of(specs) | {"now": now}
        chain, request = self._ask("list", 0, ask)

        def work() -> list[tuple[Pool, float]]:
            state = self._state
            left = self._selector.passing(state, chain, request)
            if name:
                left &= state.table.among([name])
            names = sorted(map(state.grid.names.__getitem__, np.flatnonzero(left).tolist()))
            pools = map(state.pools.__getitem__, names)
            return [(pool, state.reports[pool.backend].at) for pool in pools]

        return [
            {
                "name": pool.name,
                "capabilities": plain(pool.capabilities) | {"timestamp": iso_time(at)},
            }
            for pool, at in self.session.read(work)
            if all(equals(pool.capabilities.get(key), value) for key, value in wanted.items())
        ]

    def backup_host(
        self,
        *,
        zone: str | None = None,
        pool: str | None = None,
        driver: str | None = None,
        now: Time | None = None,
    ) -> str:
        """Pick a working backup service at random, in `zone` or else in the zone of `pool`."""
        zone, driver = optional("zone", fields.name, zone), optional("driver", fields.name, driver)
        at = self._seconds(now)
        patience = option(self.conf, "service_down_time", GROUP)
        same_host = option(self.conf, "backup_use_same_host", GROUP)

        def work() -> str:
            state, home = self._state, None if pool is None else self._pool(pool)
            where = zone or (state.zone_of(home) if home else None)
            machines = backups.machines_of(state, home.backend) if home and same_host else None
            able = backups.candidates(
                state, where, driver, machines, at - patience if patience else 0
            )
            return able[self._selector.random.integers(len(able))]

        return self.session.read(work)


def _specs_of(volume_type: Specs) -> Ask:
    return Ask(extra_specs=volume_type.get("extra_specs"), qos_specs=volume_type.get("qos_specs"))
