"""Which hosts Placement offers for one request, asked about as few hosts as will do."""

import collections
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl

import numpy as np
from nova.scheduler.client import report

from placement_sched.framework.table import Mask
from placement_sched.openstack.nova import providers
from placement_sched.openstack.nova.columns import NovaColumns
from placement_sched.openstack.nova.host_cache import HostCache

# Asking Placement about one host costs about as much as this many hosts in a whole answer.
HOSTS_PER_QUESTION = 40
# Placement gets it some time after the service's own record changes, which we read anyway.
_DISABLED = "COMPUTE_STATUS_DISABLED"


@dataclass
class Terms:
    """What a query for allocation candidates asks of the providers."""

    amounts: dict[str, int] = field(default_factory=dict)
    traits: set[str] = field(default_factory=set)
    root_traits: set[str] = field(default_factory=set)
    # A host must be in one aggregate of each list, or in none of them if the flag is false.
    aggregates: list[tuple[bool, list[str]]] = field(default_factory=list)
    limit: int | None = None
    # False if it has more than the above, such as numbered groups or a named host.
    predictable: bool = True

    @classmethod
    def of(cls, query: Any) -> "Terms":
        """The terms of Nova's `ResourceRequest`. A forbidden trait starts with `!`."""
        terms = cls()
        for key, value in parse_qsl(query.to_querystring()):
            if key == "resources":
                pairs = (item.split(":") for item in value.split(","))
                terms.amounts = {name: int(amount) for name, amount in pairs}
            elif key in ("required", "root_required"):
                (terms.traits if key == "required" else terms.root_traits).update(value.split(","))
            elif key == "member_of":
                terms.aggregates.append((value[0] != "!", value.partition(":")[2].split(",")))
            elif key == "limit":
                terms.limit = int(value)
            elif key != "group_policy":
                terms.predictable = False
        terms.predictable &= "MEMORY_MB" in terms.amounts
        return terms

    def unmet_traits(self, tree: providers.ProviderTree, *, surely: bool) -> list[str]:
        """The traits that rule a tree out, or with `surely` false, that might."""
        root, anywhere = tree.root_traits, tree.root_traits | tree.child_traits
        unmet = [t for t in self.root_traits | self.traits if t[0] == "!" and t[1:] in root]
        unmet += [t for t in self.root_traits if t[0] != "!" and t not in root]
        unmet += [t for t in self.traits if t[0] != "!" and t not in (anywhere if surely else root)]
        return sorted(set(unmet) - {f"!{_DISABLED}"} if surely else set(unmet))


class Offers:
    """Placement's allocation requests by row, and a prediction for the rows not asked about.

    `possible` are the rows worth ranking. Those that are also `likely` may set a weigher's scale
    without a question. No host is returned before `of` has shown that Placement offers it.
    """

    def __init__(
        self, context: Any, queries: Sequence[Any], cache: HostCache, columns: NovaColumns
    ) -> None:
        self._context, self._queries, self._cache, self._columns = context, queries, cache, columns
        self._terms = [Terms.of(query) for query in queries]
        self._answers: dict[int, list[Any]] = {}
        size = len(columns["record"])
        self._questions_left = size // HOSTS_PER_QUESTION // len(queries)
        self.possible, self.likely = np.ones(size, np.bool_), np.zeros(size, np.bool_)
        self._asked = np.zeros(size, np.bool_)
        self.complete = False
        # Whether Placement has any candidate, be it on a host that we cannot reach.
        self.any = False
        self.unanswered = False
        self.version: str | None = None
        # Goes up when an answer outdates a ranking that was made before it.
        self.corrections = 0

    def predict(self, hosts_needed: int, online: Mask) -> None:
        """Predict from the cache, or ask for the whole answer where that is cheaper or safer."""
        predictable = all(terms.predictable for terms in self._terms)
        # A question about one host leaves out the providers that share with it.
        if not predictable or self._cache.has_sharing_providers:
            return self.ask_about_all()
        if hosts_needed > self._questions_left:
            return self.ask_about_all()
        try:
            guesses = [self._guess(terms) for terms in self._terms]
        except providers.PlacementUnread:
            return self.ask_about_all()
        for terms, (possible, _) in zip(self._terms, guesses, strict=True):
            # Only Placement knows which hosts `max_placement_results` would keep.
            if terms.limit and np.count_nonzero(possible) > terms.limit:
                return self.ask_about_all()
        self.possible, self.likely = np.any(guesses, axis=0)
        self.likely &= online
        return None

    def _guess(self, terms: Terms) -> tuple[Mask, Mask]:
        """The rows that Placement may offer, and those that it should."""
        columns, known = self._columns, self._columns["tree known"].astype(np.bool_)

        def has_traits(surely: bool) -> Mask:
            def ask(row: int) -> bool:
                return not terms.unmet_traits(columns["record"][row].tree, surely=surely)

            return columns.per_kind(["traits"], known, ask, False)

        possible, likely = has_traits(surely=True), has_traits(surely=False)
        for cls, amount in terms.amounts.items():
            unsure = columns["tree drifted"] & (cls not in providers.RECORDED_CLASSES)
            possible &= (columns["most", cls] >= amount) | unsure
            likely &= (columns["least", cls] >= amount) & ~unsure
        possible |= ~known
        for wanted, uuids in terms.aggregates:
            members = (self._cache.members(self._context, uuid) for uuid in uuids)
            in_placement = columns.among("uuid", frozenset().union(*members)) == wanted
            # Nova copies a change to Placement after it has told us, so it may be ahead.
            aggregates = list(self._cache.nova_hosts.aggs_by_id.values())
            hosts = [host for one in aggregates if one.uuid in uuids for host in one.hosts]
            in_nova = columns.among("host", hosts) == wanted
            possible &= in_placement | in_nova
            likely &= in_placement & in_nova
        return possible, likely

    def of(self, row: int) -> list[Any]:
        """The allocation requests that Placement has for one host, asked for once."""
        if not self._asked[row]:
            if self._questions_left:
                self._ask_about(row)
            else:
                self.ask_about_all()
        return self._answers.get(row, [])

    def doubt(self, rows: Mask) -> bool:
        """Stop trusting the prediction that these rows are out. Return whether any was."""
        doubted = rows & ~self.possible & ~self._asked
        if not doubted.any():
            return False
        if np.count_nonzero(doubted) > self._questions_left:
            self.ask_about_all()
        else:
            self.possible |= doubted
            self.corrections += 1
        return True

    def ask_about_all(self) -> None:
        """Put Nova's own query. Earlier answers stand, as our claims may have changed them."""
        if self.complete:
            return
        by_uuid, answered = self._ask(None)
        self.unanswered = not answered
        offered = self._columns.among("uuid", by_uuid) & ~self._asked
        for row in np.flatnonzero(offered).tolist():
            self._answers[row] = by_uuid[self._uuid(row)]
        self.possible = offered | (self.possible & self._asked)
        self.likely, self._asked[:], self.complete = self.possible.copy(), True, True
        self.corrections += 1

    def _ask_about(self, row: int) -> None:
        uuid = self._uuid(row)
        by_uuid, answered = self._ask(uuid)
        if not answered:
            return self.ask_about_all()
        self._questions_left -= 1
        self._answers[row], self._asked[row] = by_uuid[uuid], True
        if self.likely[row] and not by_uuid[uuid]:
            self._cache.take_in_trees({uuid: None})
            self.corrections += 1
        self.possible[row] = self.likely[row] = bool(by_uuid[uuid])
        return None

    def _ask(self, in_tree: str | None) -> tuple[Mapping[str, list[Any]], bool]:
        """Allocation requests by provider, and whether Placement answered every query."""
        by_uuid, answered = collections.defaultdict(list), True
        for query in self._queries:
            if in_tree:
                query.get_request_group(None).in_tree = in_tree
            found = report.report_client_singleton().get_allocation_candidates(self._context, query)
            if in_tree:
                query.get_request_group(None).in_tree = None
            if found is None or found[0] is None:
                answered = False
                continue
            candidates, summaries, self.version = found
            self.any |= bool(candidates)
            self._cache.take_in_trees(providers.trees_in(summaries))
            for candidate in candidates:
                for uuid in candidate["allocations"]:
                    by_uuid[uuid].append(candidate)
        return by_uuid, answered

    def _uuid(self, row: int) -> str:
        return str(self._columns["record"][row].node.state.uuid)

    def shortages(self, row: int) -> list[str]:
        """Why Placement leaves a host out, as far as the last read of its providers shows."""
        terms, tree = self._terms[0], self._columns["record"][row].tree
        if tree is None:
            return []
        if tree is providers.FULL:
            return ["it had no MEMORY_MB free"]
        found = [
            f"needs {amount:,} {cls}, had at most {max(tree.most.get(cls, 0), 0):,} free"
            for cls, amount in terms.amounts.items()
            if tree.most.get(cls, 0) < amount
        ]
        for trait in terms.unmet_traits(tree, surely=False):
            found.append(f"has the trait {trait[1:]}" if trait[0] == "!" else f"lacks {trait}")
        own = {aggregate.uuid for aggregate in self._columns["record"][row].aggregates}
        for wanted, uuids in terms.aggregates:
            if own.isdisjoint(uuids) == wanted:
                found.append(f"must {'' if wanted else 'not '}be in aggregate {' or '.join(uuids)}")
        return found

    def shortfall(self) -> Any:
        """For each row, the largest share of an amount that it lacks."""
        lacking = np.zeros(len(self.possible))
        for cls, amount in self._terms[0].amounts.items():
            lacking = np.maximum(lacking, 1 - self._columns["most", cls] / amount)
        return np.minimum(lacking, 1)
