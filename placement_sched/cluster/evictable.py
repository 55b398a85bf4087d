"""What evictions could free on each host, as columns. It tells preemption where to look first."""

import itertools
from collections.abc import Mapping
from operator import attrgetter
from typing import Any

import numpy as np

from placement_sched.cluster.account import Account
from placement_sched.cluster.state import ClusterState
from placement_sched.framework.table import Floats
from placement_sched.model import Resource
from placement_sched.support.units import scale_of

# A host's resources fill so many slots, by rising priority. The last stands for all the rest.
_SLOTS = 32
# Rounding must never raise a lower bound.
_MARGIN = 1 - 1e-9


def evictable_on(account: Account) -> list[Resource]:
    """What may be evicted from a host at all, by rising priority."""
    found = [
        resource
        for resource in account.residents.values()
        if resource.target is None and resource.mobility != "pinned" and resource.lock is None
    ]
    return sorted(found, key=attrgetter("priority"))


class EvictableColumns:
    """A watcher of a state. Its arrays are slot by host, and only changed hosts are redone."""

    def __init__(self, state: ClusterState) -> None:
        self._ledger = state.ledger
        self._forget()

    def _forget(self) -> None:
        self._stale: set[str] | None = None  # None stands for every host
        self._priority: Floats = np.empty((_SLOTS, 0))
        # By class: what the slots up to each one free together; and the most that any one
        # resource frees whose priority is no higher than the slot's.
        self._freed: dict[str, tuple[Floats, Floats]] = {}

    def __call__(self, kind: str, key: str, old: Any, new: Any) -> None:
        if kind == "host" and (old is None or new is None):
            self._forget()
        elif kind == "resource" and self._stale is not None:
            self._stale.update(each.host for each in (old, new) if each and each.host)

    def least(self, lacking: Mapping[str, Floats]) -> tuple[Floats, Floats]:
        """Lower bounds, for each host, on evictions that free what it lacks of each class.

        The first is on the victims' highest priority, and is infinite where no evictions would
        do. The second is on their number, if that priority turns out to be enough.
        """
        self._catch_up([cls for cls in lacking if cls not in self._freed])
        rows = np.arange(self._priority.shape[1])
        slot = np.zeros(len(rows), np.uint8)
        for cls, lack in lacking.items():
            too_few = self._freed[cls][0] < lack * _MARGIN
            np.maximum(slot, np.add.reduce(too_few, axis=0, dtype=np.uint8), out=slot)
        last = np.minimum(slot, _SLOTS - 1)
        priority = np.where(slot < _SLOTS, self._priority[last, rows], np.inf)
        number = np.ones(len(rows))
        for cls, lack in lacking.items():
            largest = np.maximum(self._freed[cls][1][last, rows], 1e-9)
            np.maximum(number, np.ceil(lack * _MARGIN / largest), out=number)
        return priority, number

    def _catch_up(self, new_classes: list[str]) -> None:
        accounts = self._ledger.accounts
        shape = _SLOTS, len(accounts)
        if self._stale is None:
            self._priority = np.empty(shape)
        for cls in new_classes:
            self._freed[cls] = np.empty(shape), np.empty(shape)
        for name in accounts if self._stale is None or new_classes else self._stale:
            self._write(accounts[name])
        self._stale = set()

    def _write(self, account: Account) -> None:
        found, row, name = evictable_on(account), account.row, account.host.name
        slots = min(len(found), _SLOTS)
        self._priority[:slots, row] = [resource.priority for resource in found[:slots]]
        self._priority[slots:, row] = np.inf
        # For each priority, the position of its last resource.
        ends = {resource.priority: n for n, resource in enumerate(found)}
        for cls, (freed, largest) in self._freed.items():
            scale = scale_of(cls)
            sizes = [
                each.demand.exact.get(cls, 0) / scale if self._ledger.occupies(each, name) else 0
                for each in found
            ]
            most = list(itertools.accumulate(sizes, max))
            freed[:slots, row] = list(itertools.accumulate(sizes[:slots]))
            largest[:slots, row] = [most[ends[each.priority]] for each in found[:slots]]
            rest = min(slots, _SLOTS - 1)
            freed[rest:, row], largest[rest:, row] = sum(sizes), max(sizes, default=0)
