"""The order in which Proxmox's HA manager chooses nodes, for many losses at once.

It takes the guests in plain string order of their ids and never goes back on a choice. Rules
narrow the nodes, and the best score wins. Free memory, storages and devices play no part.
"""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

import numpy as np

from placement_sched.framework.table import Floats, Mask
from placement_sched.model import AntiAffinity, HostAffinity, Resource, Rule
from placement_sched.platforms.proxmox.ignored import together_groups

# The root mean square of the nodes' cpu and memory shares, and then the largest of each.
_WEIGHTS = np.array([1.0, 5.0, 2.0, 10.0])[:, None]
# A difference as small as this is only rounding.
_TIE = 1e-13


class HaRules:
    """Proxmox's rules by guest, once it has extended them to guests that stay together."""

    def __init__(self, rules: Sequence[Rule], nodes: Sequence[str]) -> None:
        rules = [rule for rule in rules if rule.enabled]
        self.node_rules = {
            key: rule for rule in rules if isinstance(rule, HostAffinity) for key in rule.resources
        }
        self.apart: dict[str, set[str]] = defaultdict(set)
        for rule in rules:
            for key in rule.resources if isinstance(rule, AntiAffinity) else ():
                self.apart[key].update(each for each in rule.resources if each != key)
        self.together: dict[str, set[str]] = defaultdict(set)
        stated = {key: partners.copy() for key, partners in self.apart.items()}
        for group in together_groups(rules):
            ruled = sorted(group & self.node_rules.keys())
            avoided = {partner for key in group for partner in stated.get(key, ())}
            for key in group:
                self.together[key] |= group - {key}
                self.apart[key] |= avoided
                if ruled:
                    self.node_rules.setdefault(key, self.node_rules[ruled[0]])
            for partner in avoided:
                self.apart[partner] |= group
        self.bound = {*self.node_rules, *self.apart, *self.together}
        distinct = {rule.name: rule for rule in self.node_rules.values()}
        self._ranks = {name: _ranks(rule, nodes) for name, rule in distinct.items()}

    def candidates(self, guest: str, up: Mask, nodes: Mapping[str, int]) -> Mask:
        """The nodes that the rules leave a guest, while its partners run on these `nodes`."""
        left = up.copy()
        if rule := self.node_rules.get(guest):
            ranks = np.where(up, self._ranks[rule.name], -np.inf)
            left = (ranks == ranks.max()) & (ranks > -np.inf)
        # If this leaves nothing, Proxmox does not fall back on a lower priority.
        for partner in self.apart.get(guest, ()):
            if (node := nodes.get(partner)) is not None:
                left[node] = False
        mates = (nodes.get(mate) for mate in self.together.get(guest, ()))
        if votes := Counter(node for node in mates if node is not None and left[node]):
            left[:] = False
            left[max(sorted(votes), key=votes.__getitem__)] = True
        return left


def node_table(rule: HostAffinity, nodes: Iterable[str]) -> Mapping[str, int]:
    """The nodes that a rule asks for, with their priorities."""
    return {name: 0 for name in nodes if name not in rule.hosts} if rule.avoid else rule.hosts


def _ranks(rule: HostAffinity, nodes: Sequence[str]) -> Floats:
    table, unlisted = node_table(rule, nodes), -np.inf if rule.strict else -1
    return np.array([table.get(name, unlisted) for name in nodes], np.float64)


class Round:
    """One round of the manager for each of several cases, all stepping in time.

    `capacity` and `load` are cpu and memory by node; without `capacity`, the one line of `load`
    counts guests. `running` has the node of each guest that rules bind, unless it is stopped.
    """

    def __init__(
        self,
        nodes: Sequence[str],
        capacity: Floats | None,
        load: Floats,
        rules: HaRules,
        running: Mapping[str, int],
    ) -> None:
        self._nodes, self._capacity, self._load = nodes, capacity, load
        self._rules, self._running = rules, running
        self._numbers = {name: number for number, name in enumerate(nodes)}

    def choose(self, queues: Sequence[Sequence[Resource]], up: Mask) -> list[dict[str, str | None]]:
        """For each case, the node of every guest of its queue. `up` is case by node."""
        chosen: list[dict[str, str | None]] = [{} for _ in queues]
        # With the longest queue first, the cases that are still busy are always the first few.
        cases = [n for n, queue in enumerate(queues) if queue]
        cases.sort(key=lambda n: -len(queues[n]))
        if not cases:
            return chosen
        queues, up = [queues[n] for n in cases], up[cases]
        load = np.tile(self._load, (len(cases), 1, 1))
        running = [dict(self._running) for _ in cases]
        self._run(queues, up, load, running, [chosen[n] for n in cases])
        for n, case in enumerate(cases):
            self._retry(queues[n], up[n : n + 1], load[n : n + 1], running[n], chosen[case])
        return chosen

    def _retry(
        self,
        queue: Sequence[Resource],
        up: Mask,
        load: Floats,
        running: dict[str, int],
        chosen: dict[str, str | None],
    ) -> None:
        """A stopped guest holds its new node for one round. After it, a stuck one may get in."""
        if None not in chosen.values():
            return
        stopped = [each for each in queue if each.state == "stopped" and chosen[each.id]]
        for guest in stopped:
            node = self._numbers[chosen[guest.id] or ""]
            load[0, :, node] -= self._sizes([[guest]])[0, 0, :, node]
            running.pop(guest.id, None)
        if stopped:
            stuck = [guest for guest in queue if chosen[guest.id] is None]
            self._run([stuck], up, load, [running], [chosen])

    def _sizes(self, queues: Sequence[Sequence[Resource]]) -> Floats:
        """Step by case by line of `load` by node, what each guest would add."""
        shape = len(queues[0]), len(queues), *self._load.shape
        if self._capacity is None:
            return np.broadcast_to(1.0, shape)
        sizes = np.zeros((*shape[:3], 1))
        for case, queue in enumerate(queues):
            sizes[: len(queue), case, :, 0] = [size_of(guest) for guest in queue]
        if (sizes == WHOLE_NODE).any():
            return np.where(sizes == WHOLE_NODE, self._capacity, sizes)
        return np.broadcast_to(sizes, shape)

    def _run(
        self,
        queues: Sequence[Sequence[Resource]],
        up: Mask,
        load: Floats,
        running: Sequence[dict[str, int]],
        chosen: Sequence[dict[str, str | None]],
    ) -> None:
        busy, bound = len(queues), self._rules.bound
        for step, sizes in enumerate(self._sizes(queues)):
            while len(queues[busy - 1]) <= step:
                busy -= 1
            guests, open_to = [queue[step] for queue in queues[:busy]], up[:busy].copy()
            for case, guest in enumerate(guests):
                if guest.id in bound or guest.maintenance_host:
                    open_to[case] = self._candidates(guest, up[case], running[case])
            if self._capacity is None:
                scores = -load[:busy, 0]
            else:
                scores = _topsis(load[:busy], sizes[:busy], self._capacity, up[:busy])
            scores = np.where(open_to, scores, -np.inf)
            # The nodes are in order of name, and the first of equals wins.
            best = (scores >= scores.max(axis=1, keepdims=True) - _TIE).argmax(axis=1)
            found = np.flatnonzero(open_to.any(axis=1))
            load[found, :, best[found]] += sizes[found, :, best[found]]
            for case, guest in enumerate(guests):
                chosen[case][guest.id] = None
            for case, node in zip(found.tolist(), best[found].tolist(), strict=True):
                key = guests[case].id
                chosen[case][key] = self._nodes[node]
                if key in bound:
                    running[case][key] = node

    def _candidates(self, guest: Resource, up: Mask, running: Mapping[str, int]) -> Mask:
        left = self._rules.candidates(guest.id, up, running)
        home = self._numbers.get(guest.maintenance_host or "")
        if home is not None and left[home]:
            left[:] = False
            left[home] = True
        return left


# The cpu of a container without a limit: all the cores of whichever node it is on.
WHOLE_NODE = -1.0


def size_of(guest: Resource) -> tuple[float, float]:
    """Its configured cpu and memory, in exact units."""
    demand = guest.demand.exact
    return WHOLE_NODE if guest.cpu_unlimited else demand.get("cpu", 0), demand.get("memory", 0)


def up_without(online: Mask, numbers: Mapping[str, int], losses: Sequence[Collection[str]]) -> Mask:
    """Loss by node, whether the node is left."""
    up = np.tile(online, (len(losses), 1))
    for case, lost in enumerate(losses):
        up[case, [numbers[name] for name in lost]] = False
    return up


def _topsis(load: Floats, size: Floats, capacity: Floats, up: Mask) -> Floats:
    """Case by node, how good the cluster would be with the guest there: from 0 to 1, the best.

    Every node that is up takes part, even one that the guest's rules forbid.
    """
    counts = up[:, None, :]
    share, step = load / capacity * counts, size / capacity
    after = share + step
    squares = (share * share).sum(axis=2, keepdims=True) + step * (after + share)
    squares /= np.maximum(counts.sum(axis=2, keepdims=True), 1)
    peaks = np.maximum(after, share.max(axis=2, keepdims=True))
    criteria = (1 + np.concatenate((np.sqrt(squares), peaks), axis=1)) * counts
    worst = criteria.max(axis=2, keepdims=True)
    best = np.where(counts, criteria, worst).min(axis=2, keepdims=True)
    length = np.sqrt((criteria * criteria).sum(axis=2, keepdims=True))
    factor = _WEIGHTS * (worst - best > _TIE) / np.maximum(length, 1)
    to_best = np.sqrt(np.square((criteria - best) * factor).sum(axis=1))
    to_worst = np.sqrt(np.square((criteria - worst) * factor).sum(axis=1))
    closeness: Floats = to_worst / np.maximum(to_best + to_worst, 1e-300)
    return closeness
