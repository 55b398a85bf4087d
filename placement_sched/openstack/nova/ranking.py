"""The hosts of one request from best to worst, each checked only when its turn comes."""

import itertools
import random
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
from oslo_log import log

from placement_sched.exceptions import PluginError
from placement_sched.framework.chain import Chain
from placement_sched.framework.lazy import SlowFilters
from placement_sched.framework.table import Mask, Rows
from placement_sched.openstack.nova.plugins import NovaPlugins
from placement_sched.openstack.nova.request import NovaRequest
from placement_sched.openstack.nova.weighers import BridgedWeigher, WeigherTwin

LOG = log.getLogger(__name__)


class HostRanking:
    """Ranks again whenever an instance is placed."""

    def __init__(self, conf: Any, plugins: NovaPlugins, request: NovaRequest) -> None:
        self._conf, self._plugins, self._request = conf, plugins, request
        self._ranked_for: int | None = None
        self._order: Rows = np.zeros(0, np.intp)
        self._slow: SlowFilters | None = None
        self._left: Mask = request.reachable
        self._is_eager = False
        self.chain = plugins.lazy_chain(request) or self._eager_chain()

    def best(self, without: Collection[int] = ()) -> int | None:
        """The host to claim next, or None. `without` are those where the claim has failed.

        As in Nova, the first try is a random one of the best `host_subset_size`.
        """
        size = 1 if without else self._conf.filter_scheduler.host_subset_size
        rows = self._first(size, self._request.reachable, without, claimable=False)
        if rows and self._is_claimable(row := random.choice(rows)):
            return row
        return next(iter(self._first(1, self._request.reachable, without, claimable=True)), None)

    def alternates(self, chosen: int, count: int, without: Collection[int]) -> list[int]:
        """The best other hosts in the chosen one's cell."""
        cells = self._request.columns["cell"]
        return self._first(count, cells == cells[chosen], {chosen, *without}, claimable=True)

    def _first(
        self, count: int, among: Mask, without: Collection[int], *, claimable: bool
    ) -> list[int]:
        """Up to `count` hosts that pass."""
        while count:
            try:
                if self._ranked_for != len(self._request.taken):
                    self._rank()
                rows: Iterator[int] = (row for row in self._walk(among) if row not in without)
                rows = filter(self._is_claimable, rows) if claimable else rows
                return list(itertools.islice(rows, count))
            except PluginError as error:
                if self._is_eager:
                    raise error.__cause__ or error from None
                # It may have been shown a host that Nova would have ruled out before.
                LOG.warning("Asking Nova's filters and weighers about every host, as %s", error)
                self.chain, self._ranked_for = self._eager_chain(), None
        return []

    def _eager_chain(self) -> Chain:
        self._is_eager = True
        return self._plugins.eager_chain(self._request)

    def _is_claimable(self, row: int) -> bool:
        """A filter may pass a host, and yet leave it no allocation candidate."""
        request = self._request
        return request.offers is None or bool(request.nova_state(row).allocation_candidates)

    def _rank(self) -> None:
        request, hosts, chain = self._request, self._request.hosts, self.chain
        multipliers = {
            name: twin.host_multipliers(request)
            for name, twin in chain.weighers.items()
            if isinstance(twin, WeigherTwin)
        }
        if any(isinstance(weigher, BridgedWeigher) for weigher in chain.weighers.values()):
            request.passed = chain.passing(hosts, request)
            left, slow = request.passed.copy(), None
        else:
            screened, slow = chain.screen(hosts, request)
            left = request.reachable.copy() if screened is None else screened
        totals = np.zeros(len(hosts))
        if left.any() and (slow is None or slow.any_pass(left)):
            for name, values, low, factor in chain.weigh(hosts, request, left, slow):
                totals += (values - low) * factor * multipliers.get(name, 1.0)
        rows = hosts.grid.by_name()
        rows = rows[left[rows]]
        rows = rows[np.argsort(-totals[rows], kind="stable")]
        if self._conf.filter_scheduler.shuffle_best_same_weighed_hosts:
            best = rows[:1] if slow is None else slow.first(rows, left)
            tied = np.flatnonzero(np.isin(totals[rows], totals[best]))
            rows[tied] = rows[random.sample(tied.tolist(), len(tied))]
        self._order, self._left, self._slow = rows, left, slow
        self._ranked_for = len(request.taken)

    def _walk(self, among: Mask) -> Iterator[int]:
        """The rows that pass, in order."""
        for row in self._order[among[self._order]].tolist():
            if self._slow is None or self._slow.first([row], self._left):
                yield row
