"""Keep room for gangs to grow. A gang cannot leave its rack, so the rack must not fill up.

Room is counted in slots: how often a host could still take the commonest member of a gang. A slot
is dear in a domain that has many gangs and few slots. A new gang starts where each would have most.
"""

from collections import Counter, defaultdict
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from placement_sched.cluster.state import ClusterState
from placement_sched.framework.table import Floats
from placement_sched.model import Affinity, Need, Resource
from placement_sched.model.fields import Amounts
from placement_sched.weighers import HostTable, Request

# What a slot costs where no gang lives; what each gang adds to that, divided by its domain's slots;
# and what a slot for each gang is worth to a new one. All are in slots.
_BASE, _CROWDING, _ROOMY = 1.0, 10.0, 10.0
# Sizes are compared a little generously, so that three shares of 0.1 fit in 0.3.
_SLACK = 1 + 1e-9


class Size(NamedTuple):
    """A resource's whole demand, and the largest of its needs."""

    demand: Amounts
    name: str | None
    need: Need | None


def size_of(resource: Resource) -> Size:
    needs = resource.needs
    name = max(needs, key=lambda each: max(needs[each].demand.values()), default=None)
    return Size(resource.demand, name, None if name is None else needs[name])


class GangHomes:
    """A watcher of the state: the domains in which gangs live, and the sizes of their members."""

    def __init__(self, state: ClusterState) -> None:
        self._state = state
        # By label and then by its value, how many members each gang has there.
        self.members: dict[str, dict[str, Counter[str]]] = defaultdict(dict)
        self.sizes = Counter[Size]()
        self._noted: dict[str, tuple[Size, list[tuple[str, str, str]]]] = {}
        self._enter(list(state.index.of))

    def __call__(self, kind: str, key: str, old: Any, new: Any) -> None:
        if kind == "resource":
            self._enter([key])
        elif kind == "rule":
            self._enter([*(self._noted if old else ()), *self._state.index.members.get(key, ())])
        elif kind == "host" and old and new and old.labels != new.labels:
            self._enter(self._state.ledger.accounts[key].residents)

    def _enter(self, ids: Iterable[str]) -> None:
        state = self._state
        for key in ids:
            if key in self._noted:
                self._count(*self._noted.pop(key), -1)
            resource = state.resources.get(key)
            if resource is None or resource.host is None:
                continue
            labels = state.host(resource.target or resource.host).labels
            homes = [
                (rule.across, labels[rule.across], rule.name)
                for rule in state.index.of.get(key, ())
                if isinstance(rule, Affinity) and rule.across is not None and rule.across in labels
            ]
            if homes:
                self._noted[key] = size_of(resource), homes
                self._count(*self._noted[key], 1)

    def _count(self, size: Size, homes: list[tuple[str, str, str]], sign: int) -> None:
        self.sizes += Counter({size: sign})
        for label, domain, gang in homes:
            gangs = self.members[label].setdefault(domain, Counter())
            gangs += Counter({gang: sign})
            if not gangs:
                del self.members[label][domain]


def gang_costs(hosts: HostTable, request: Request) -> Floats | None:
    """By provider and host, what a placement costs the gangs; None if there are none.

    There is one line for all providers, unless the request's largest need takes just one.
    """
    if not request.state.index.rules:
        return None
    homes, asked = request.state.watcher(GangHomes), size_of(request.resource)
    own = [rule for rule in request.ties.strict.get("gang", ()) if isinstance(rule, Affinity)]
    if not homes.sizes and not own:
        return None
    usual = homes.sizes.most_common(1)[0][0] if homes.sizes else asked
    room = _Room(hosts, usual)
    slots = room.slots({}, {}) * hosts.online
    price, bonus = np.full(len(hosts), _BASE), np.zeros(len(hosts))
    for label in {*homes.members, *(rule.across or "" for rule in own)}:
        domains = hosts.domains(label)
        gangs = hosts.by_domain(label, {d: len(g) for d, g in homes.members[label].items()})
        left = np.bincount(domains, slots, len(gangs))
        price += (_CROWDING * gangs / (left + 1)).take(domains)
        if any(rule.across == label for rule in own):
            bonus += (_ROOMY * left / (gangs + 1)).take(domains)
    costs: Floats = (slots - room.slots_after(asked)) * price - bonus
    return costs


class _Room:
    """The slots of each host for one size."""

    def __init__(self, hosts: HostTable, size: Size) -> None:
        self._hosts, self._size = hosts, size
        self._free: dict[str, Floats] = {}

    def _on_providers(self, cls: str) -> Floats:
        if cls not in self._free:
            self._free[cls] = self._hosts.providers.free(cls)
        return self._free[cls]

    def slots(self, from_host: Mapping[str, float], from_providers: Mapping[str, Floats]) -> Floats:
        """The slots once these amounts are taken. The second may have a line for each choice."""
        hosts, (demand, _, need) = self._hosts, self._size
        times: Any = np.full(len(hosts), 1e6)
        for cls, amount in demand.items():
            if amount and cls not in hosts.providers.shared_classes:
                times = np.minimum(times, (hosts.free(cls) - from_host.get(cls, 0)) / amount)
        if need is not None:
            shares: Any = 1e6
            for cls, amount in need.demand.items():
                if amount:
                    free = self._on_providers(cls) - from_providers.get(cls, 0)
                    shares = np.minimum(shares, free * (_SLACK / amount))
            shares = np.floor(shares)
            total = shares.sum(axis=-2)
            times = np.minimum(times, total / need.count)
            if need.count > 1:  # one provider can give each slot only one of its shares
                times = np.minimum(
                    times, (total - shares.max(axis=-2, initial=0)) / (need.count - 1)
                )
        slots: Floats = np.floor(times * _SLACK).clip(0)
        return slots

    def slots_after(self, asked: Size) -> Floats:
        """By provider and host, the slots that are left if a request takes that provider."""
        need = asked.need
        if need is None or not self._hosts.providers.in_use:
            return self.slots(asked.demand, {})[None]
        able = np.all([self._on_providers(c) >= n for c, n in need.demand.items()], axis=0)
        if need.count == 1:
            taken = np.eye(len(able))[:, :, None]
        else:
            taken = (able & (able.cumsum(axis=0) <= need.count))[None].astype(np.float64)
        after = self.slots(asked.demand, {c: taken * n for c, n in need.demand.items()})
        return np.where(able, after, 0) if need.count == 1 else np.atleast_2d(after)
