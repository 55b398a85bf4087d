"""Ask Placement which hosts can take a request, in the cheapest way that gives Nova's answer.

Nova asks for allocation candidates, which come with a summary of every provider and its traits.
Where a host's own provider must give everything, a filtered list of providers names the same hosts
at a fraction of the cost. Either is asked for each request, so no answer is ever stale.
"""

import collections
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from nova.scheduler.client import report
from oslo_log import log

from placement_sched.openstack.nova import providers
from placement_sched.openstack.nova.host_cache import HostCache
from placement_sched.openstack.nova.terms import Terms

LOG = log.getLogger(__name__)

# Up to this many hosts, their candidates cost no more than the lists that would replace them.
FEW_HOSTS = 40


class Recent:
    """A set that forgets each member after a minute. Threads share it."""

    def __init__(self) -> None:
        self._until: dict[str, float] = {}

    def add(self, key: str) -> None:
        now = time.monotonic()
        lasting = {other: until for other, until in self._until.items() if until > now}
        self._until = lasting | {key: now + 60}

    def __contains__(self, key: str) -> bool:
        return self._until.get(key, 0) > time.monotonic()


@dataclass
class Offers:
    """Placement's answer to the queries of one request."""

    terms: Sequence[Terms]
    lister: providers.ProviderLister
    # By provider: the allocation requests that name it, or the terms to make one from.
    found: dict[str, list[Any]] = field(default_factory=lambda: collections.defaultdict(list))
    # The generation of each provider that came in a list.
    generations: dict[str, int] = field(default_factory=dict)
    # Why a query got no answer.
    failure: str | None = None
    # Whether `max_placement_results` may have left out hosts that fit.
    is_cut_short: bool = False

    def on(self, uuid: str) -> list[Any]:
        """The allocation requests for one compute node."""
        found = self.found.get(uuid, ())
        return [one.candidate_on(uuid) if isinstance(one, Terms) else one for one in found]

    def note_claim(self, uuid: str) -> None:
        if uuid in self.generations:
            self.lister.note_claim(uuid, self.generations[uuid])


class OfferSource:
    """Puts each query to Placement. Threads share it."""

    def __init__(self, cache: HostCache) -> None:
        self._cache, self._lister = cache, providers.ProviderLister()
        # Only candidates show hosts' traits, and hosts that draw on more than their own provider.
        self._needs_candidates = cache.for_own_plugins
        # The queries for which the list was of no use, so that Placement had to be asked twice.
        self._unlisted = Recent()
        self._limit_noted = False

    def ask(self, context: Any, queries: Sequence[Any]) -> Offers:
        """The answer to Nova's `ResourceRequest` objects."""
        offers = Offers([Terms.of(query) for query in queries], self._lister)
        for query, terms in zip(queries, offers.terms, strict=True):
            if listed := self._is_worth_listing(terms) and self._list(context, terms):
                offers.generations.update(listed)
                for uuid in listed:
                    offers.found[uuid].append(terms)
            else:
                self._add_candidates(context, query, terms, offers)
        return offers

    def _is_worth_listing(self, terms: Terms) -> bool:
        if self._needs_candidates or not terms.is_for_root or terms.text in self._unlisted:
            return False
        return self._cache.count_with_room(terms.amounts) > FEW_HOSTS

    def _list(self, context: Any, terms: Terms) -> Mapping[str, int]:
        """The providers that meet the terms; none if only Nova's own query can tell."""
        try:
            found = self._lister.meeting(context, terms, self._cache.node_uuids())
        except providers.PlacementUnread as error:
            LOG.info("Asking Placement for candidates, as it gave no list of providers: %s", error)
            found = {}
        # Only Placement knows which hosts `max_placement_results` would keep.
        if terms.limit and len(found) > terms.limit:
            self._note_limit(terms.limit)
            found = {}
        if not found:
            self._unlisted.add(terms.text)
        return found

    def _add_candidates(self, context: Any, query: Any, terms: Terms, offers: Offers) -> None:
        answer = report.report_client_singleton().get_allocation_candidates(context, query)
        if answer is None or answer[0] is None:
            cause = "did not answer" if answer is None else "rejected the query, as logged above"
            offers.failure = offers.failure or f"Placement {cause}"
            return
        candidates, summaries, _ = answer
        offers.is_cut_short |= len(candidates) == terms.limit
        for candidate in candidates:
            for uuid in candidate["allocations"]:
                offers.found[uuid].append(candidate)
        if terms.is_for_root and any(len(each["allocations"]) > 1 for each in candidates):
            self._needs_candidates = True
        self._cache.take_in_traits(summaries)

    def _note_limit(self, limit: int) -> None:
        if not self._limit_noted:
            self._limit_noted = True
            LOG.warning(
                "More hosts fit than [scheduler] max_placement_results (%d), so Placement must "
                "list its candidates for each such request. Raise it to be several times faster.",
                limit,
            )
