"""The hosts of one request from best to worst, each checked only when its turn comes."""

import itertools
import random
from collections.abc import Collection, Iterator
from typing import Any

import numpy as np
from oslo_log import log

from placement_sched.exceptions import PluginError
from placement_sched.framework.chain import Chain
from placement_sched.framework.explanation import explain
from placement_sched.framework.lazy import SlowFilters
from placement_sched.framework.table import Floats, Mask, Rows
from placement_sched.openstack.nova.filters import BridgedFilter, DestinationFilter, NovaFilter
from placement_sched.openstack.nova.plugins import NovaPlugins
from placement_sched.openstack.nova.request import NovaRequest
from placement_sched.openstack.nova.weighers import BridgedWeigher, WeigherTwin

LOG = log.getLogger(__name__)


class HostRanking:
    """Ranks again whenever an instance is placed, or Placement contradicts the prediction."""

    def __init__(self, conf: Any, plugins: NovaPlugins, request: NovaRequest) -> None:
        self._conf, self._plugins, self._request = conf, plugins, request
        self._ranked_for: tuple[int, int] | None = None
        self._order: Rows = np.zeros(0, np.intp)
        self._slow: SlowFilters | None = None
        self._left: Mask = request.reachable
        self.totals: Floats = np.zeros(0)
        self._is_eager = False
        self._chain = plugins.lazy_chain(request) or self._eager_chain()

    def best(self, without: Collection[int] = ()) -> int | None:
        """The host to claim next, or None. `without` are those where the claim has failed.

        As in Nova, the first try is a random one of the best `host_subset_size`.
        """
        size = 1 if without else self._conf.filter_scheduler.host_subset_size
        while True:
            rows = self._first(size, self._request.reachable, without, confirmed=False)
            if not rows:
                return None
            if self._is_offered(row := random.choice(rows)):
                return row
            if self._is_current():  # a filter passed it, but left it no allocation candidate
                without, size = {*without, row}, 1

    def alternates(self, chosen: int, count: int, without: Collection[int]) -> list[int]:
        """The best other hosts in the chosen one's cell."""
        cells = self._request.columns["cell"]
        return self._first(count, cells == cells[chosen], {chosen, *without}, confirmed=True)

    def explanation(self) -> str:
        """Why no host was found, with the nearest misses."""
        request = self._request
        return explain(self._chain, request.hosts, request, request.resource.id, brief=True).summary

    def _first(
        self, count: int, among: Mask, without: Collection[int], *, confirmed: bool
    ) -> list[int]:
        """Up to `count` hosts. If there are fewer, no prediction has kept one out."""
        while count:
            try:
                if not self._is_current():
                    self._rank()
                rows = (row for row in self._walk(among) if row not in without)
                found = list(
                    itertools.islice(filter(self._is_offered, rows) if confirmed else rows, count)
                )
                if self._is_current() and (len(found) == count or not self._doubt(among)):
                    return found
            except PluginError as error:
                if self._is_eager:
                    raise error.__cause__ or error from None
                # It may have been shown a host that Nova would have ruled out before.
                LOG.warning("Asking Nova's filters and weighers about every host, as %s", error)
                self._chain, self._ranked_for = self._eager_chain(), None
        return []

    def _eager_chain(self) -> Chain:
        self._is_eager = True
        if self._request.offers:
            self._request.offers.ask_about_all()
        return self._plugins.eager_chain(self._request)

    def _moment(self) -> tuple[int, int]:
        offers = self._request.offers
        return len(self._request.taken), offers.corrections if offers else 0

    def _is_current(self) -> bool:
        return self._ranked_for == self._moment()

    def _is_offered(self, row: int) -> bool:
        offers = self._request.offers
        if offers is None:
            return True
        return bool(offers.of(row) and self._request.nova_state(row).allocation_candidates)

    def _doubt(self, among: Mask) -> bool:
        """Put to Placement the hosts that only a prediction keeps out; false if there are none."""
        request = self._request
        if request.offers is None or request.offers.complete:
            return False
        twins = self._chain.only(
            lambda plugin: (
                isinstance(plugin, NovaFilter | DestinationFilter)
                and not isinstance(plugin, BridgedFilter)
            )
        )
        return request.offers.doubt(among & twins.passing(request.hosts, request))

    def _rank(self) -> None:
        request, hosts, moment = self._request, self._request.hosts, self._moment()
        multipliers = {
            name: twin.host_multipliers(request)
            for name, twin in self._chain.weighers.items()
            if isinstance(twin, WeigherTwin)
        }
        chain = self._chain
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
        self._order, self._left, self._slow, self.totals = rows, left, slow, totals
        self._ranked_for = moment

    def _walk(self, among: Mask) -> Iterator[int]:
        """The rows that pass, in order, for as long as that order holds."""
        for row in self._order[among[self._order]].tolist():
            if not self._is_current():
                return
            if self._slow is None or self._slow.first([row], self._left):
                yield row
