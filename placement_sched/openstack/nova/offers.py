"""Which hosts Placement offers for one request, found with as little of its time as will do."""

import collections
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
from nova.scheduler.client import report

from placement_sched.framework.table import Mask
from placement_sched.openstack.nova import prediction, providers
from placement_sched.openstack.nova.columns import NovaColumns
from placement_sched.openstack.nova.host_cache import HostCache
from placement_sched.openstack.nova.terms import Terms

# Costs are counted in plain reads of one provider. The whole answer costs one for this many hosts.
HOSTS_PER_READ = 30
# A query for one host's candidates still makes Placement sum up the use of all hosts.
_HOSTS_PER_READ_IN_TREE = 200


class Offers:
    """Placement's allocation requests by row, and a prediction for the rows not asked about.

    `possible` are the rows worth ranking. Those that are also `likely` may set a weigher's scale
    without a question. No host is returned before `of` has shown that Placement offers it. Once
    questions about single hosts have cost as much as the whole answer, that is asked for.
    """

    def __init__(
        self, context: Any, queries: Sequence[Any], cache: HostCache, columns: NovaColumns
    ) -> None:
        self._context, self._queries, self._cache, self._columns = context, queries, cache, columns
        self.terms = [Terms.of(query) for query in queries]
        size = len(columns["record"])
        self.possible, self.likely = np.ones(size, np.bool_), np.zeros(size, np.bool_)
        self._answers: dict[int, list[Any]] = {}
        # The rows whose root has been read, and those on which Placement itself has ruled.
        self._read, self._queried = np.zeros(size, np.bool_), np.zeros(size, np.bool_)
        self._budget = size / HOSTS_PER_READ
        self._query_cost = len(queries) * (1 + size / _HOSTS_PER_READ_IN_TREE)
        # Whether the whole answer was asked for, and whether that failed.
        self.complete = self.unanswered = False
        # Whether Placement has any candidate, be it on a host that we cannot reach.
        self.any = False
        # Goes up when an answer outdates a ranking that was made before it.
        self.corrections = 0

    def predict(self, hosts_needed: int, online: Mask) -> None:
        """Predict from the cache, or ask for the whole answer where that is cheaper or safer."""
        cache, context = self._cache, self._context
        # Placement refuses a query that names an unknown trait, even to forbid it.
        simple = all(t.is_simple and t.trait_names <= cache.known_traits for t in self.terms)
        if not simple or cache.has_sharing_providers or hosts_needed > self._budget:
            return self.ask_about_all()
        try:
            guesses = [prediction.predict(context, t, cache, self._columns) for t in self.terms]
        except providers.PlacementUnread:
            return self.ask_about_all()
        for terms, (possible, _) in zip(self.terms, guesses, strict=True):
            # Only Placement knows which hosts `max_placement_results` would keep.
            if terms.limit and np.count_nonzero(possible) > terms.limit:
                cache.note_limit(terms.limit)
                return self.ask_about_all()
        self.possible, self.likely = np.any(guesses, axis=0)
        self.likely &= online
        return None

    def of(self, row: int) -> list[Any]:
        """The allocation requests that Placement has for one host."""
        if row not in self._answers and not self.complete:
            try:
                self._ask_about(row)
            except providers.PlacementUnread:
                self.ask_about_all()
        return self._answers.get(row, [])

    def doubt(self, rows: Mask) -> bool:
        """Let Placement rule on those of these rows that we left out. Return whether any is."""
        doubted = rows & ~self.possible & ~self._queried
        if self.complete or not doubted.any():
            return False
        if np.count_nonzero(doubted) * self._query_cost > self._budget:
            self.ask_about_all()
            return True
        for row in np.flatnonzero(doubted).tolist():
            self._answers.pop(row, None)
        self.possible |= doubted
        self._read |= doubted
        self.corrections += 1
        return True

    def ask_about_all(self) -> None:
        """Put Nova's own query. Earlier offers stand, as our claims may have used them up."""
        if self.complete:
            return
        by_uuid, answered = self._query(None)
        self._answers = {row: answer for row, answer in self._answers.items() if answer}
        for row in np.flatnonzero(self._columns.among("uuid", by_uuid)).tolist():
            self._answers.setdefault(row, by_uuid[self._columns["record"][row].node.state.uuid])
        self.possible = np.zeros_like(self.possible)
        self.possible[list(self._answers)] = True
        self.likely, self.complete, self.unanswered = self.possible, True, not answered
        self.corrections += 1

    def _ask_about(self, row: int) -> None:
        if self._budget <= 0:
            return self.ask_about_all()
        record = self._columns["record"][row]
        uuid, tree = record.node.state.uuid, record.tree
        if (
            tree
            and tree.most
            and not self._read[row]
            and all(t.is_for_root(tree) for t in self.terms)
        ):
            self._read[row], answer = True, self._read_root(uuid, tree)
        else:
            self._budget -= self._query_cost
            by_uuid, answered = self._query(uuid)
            if not answered:
                return self.ask_about_all()
            self._queried[row], answer = True, by_uuid[uuid]
        self.corrections += bool(self.likely[row] and not answer)
        self._answers[row] = answer
        self.possible[row] = self.likely[row] = bool(answer)
        self.any |= bool(answer)
        return None

    def _read_root(self, uuid: str, tree: providers.ProviderTree) -> list[Any]:
        """The candidates of a host that gives all from its root, by reading that provider."""

        def read(part: str) -> tuple[Any, int]:
            self._budget -= 1
            return providers.read_part(self._context, uuid, part)

        inventories, generation = read("inventories")
        if generation != tree.generation or not self.terms[0].fits_root(tree, inventories):
            (used, _), (traits, _) = read("usages"), read("traits")
            free = {
                cls: int((has["total"] - has["reserved"]) * has["allocation_ratio"])
                - used.get(cls, 0)
                for cls, has in inventories.items()
            }
            tree = replace(tree, least=free, most=free, root_traits=frozenset(traits))
            self._cache.take_in_trees({uuid: replace(tree, generation=generation, drifted=False)})
        fitting = [terms for terms in self.terms if terms.fits_root(tree, inventories)]
        if fitting and fitting[0].aggregates and fitting[0].unmet_aggregates(read("aggregates")[0]):
            return []
        return [
            {"allocations": {uuid: {"resources": dict(terms.amounts)}}, "mappings": {"": [uuid]}}
            for terms in fitting
        ]

    def _query(self, in_tree: str | None) -> tuple[Mapping[str, list[Any]], bool]:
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
            candidates, summaries, _ = found
            self.any |= bool(candidates)
            self._cache.take_in_trees(providers.trees_in(summaries))
            for candidate in candidates:
                for uuid in candidate["allocations"]:
                    by_uuid[uuid].append(candidate)
        return by_uuid, answered
