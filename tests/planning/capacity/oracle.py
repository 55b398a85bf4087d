"""Tiny clusters drawn by Hypothesis, and answers by brute force that share no code with ours."""

import itertools
from collections import Counter
from typing import NamedTuple

from hypothesis import strategies as st

from placement_sched import Resource
from tests.planning.capacity.kit import AtMostThree
from tests.planning.kit import GIB, scheduler


class Guest(NamedTuple):
    id: str
    cpu: int
    gib: int
    needs_ssd: bool = False
    apart: bool = False
    expendable: bool = False

    def resource(self, host=None):
        return Resource(
            self.id,
            {"cpu": self.cpu, "memory": self.gib * GIB},
            host=host,
            requires=["SSD"] * self.needs_ssd,
            labels={"tier": "db"} if self.apart else {},
            expendable=self.expendable,
        )


class Node(NamedTuple):
    name: str
    cpu: int
    gib: int
    has_ssd: bool
    rack: str


class World(NamedTuple):
    """`where` maps each guest to its node. With `capped`, `AtMostThree` is on."""

    nodes: tuple
    where: dict
    capped: bool

    def scheduler(self):
        hosts = [
            {
                "name": node.name,
                "capacity": {"cpu": node.cpu, "memory": node.gib * GIB},
                "overcommit": {"cpu": 1},
                "traits": ["SSD"] * node.has_ssd,
                "labels": {"rack": node.rack},
            }
            for node in self.nodes
        ]
        document = {
            "hosts": hosts,
            "resources": [g.resource(node.name).to_dict() for g, node in self.where.items()],
            "rules": [{"name": "dbs", "type": "anti-affinity", "match": {"tier": "db"}}],
        }
        return scheduler(document, filters=[AtMostThree] if self.capped else None)

    def node(self, name):
        return next(node for node in self.nodes if node.name == name)

    def takes(self, node, guest):
        there = [guest, *(g for g, at in self.where.items() if at == node and g != guest)]
        return (
            sum(g.cpu for g in there) <= node.cpu
            and sum(g.gib for g in there) <= node.gib
            and sum(g.apart for g in there) <= 1
            and node.has_ssd >= guest.needs_ssd
            and not (self.capped and len(there) > 3)
        )

    def put(self, guest, node):
        assert self.takes(node, guest), f"{guest} does not fit on {node}"
        return self._replace(where=self.where | {guest: node})

    def without(self, nodes):
        where = {guest: node for guest, node in self.where.items() if node not in nodes}
        return World(tuple(node for node in self.nodes if node not in nodes), where, self.capped)

    def packings(self, guests):
        """Every world in which all of these guests are placed too."""
        if not guests:
            yield self
        for node in self.nodes if guests else ():
            if self.takes(node, guests[0]):
                yield from self.put(guests[0], node).packings(guests[1:])

    def fatal(self):
        """The names of the nodes whose loss strands a guest."""
        return {node.name for node in self.nodes if not self.absorbs([node])}

    def absorbs(self, lost):
        homeless = [g for g, at in self.where.items() if at in lost and not g.expendable]
        return any(self.without(lost).packings(sorted(homeless, key=lambda g: -g.gib)))

    def excused(self, by=None):
        """The world in which a guest that no amount of free room would save is expendable."""

        def has_refuge(guest, home):
            partners = {g._replace(cpu=0, gib=0): at for g, at in self.where.items() if g.apart}
            bare = World(self.nodes, {g: at for g, at in partners.items() if at != home}, False)
            others = (n for n in self.nodes if (n.rack != home.rack if by else n != home))
            return any(bare.takes(node, guest) for node in others)

        where = {
            guest if has_refuge(guest, at) else guest._replace(expendable=True): at
            for guest, at in self.where.items()
        }
        return self._replace(where=where)

    def survives(self, lose, by=None):
        key = (lambda node: node.rack) if by else (lambda node: node.name)
        domains = sorted(set(map(key, self.nodes)))
        for loss in itertools.combinations(domains, min(lose, len(domains))):
            if not self.absorbs([node for node in self.nodes if key(node) in loss]):
                return False
        return True

    def with_copies(self, guest, counts):
        """The world with so many copies on each node, or None if they do not fit."""
        world = self
        for number, name in enumerate(Counter(counts).elements()):
            copy = guest._replace(id=f"copy{number}")
            if not world.takes(self.node(name), copy):
                return None
            world = world.put(copy, self.node(name))
        return world

    def most_copies(self, guest, lose, by=None):
        names = [node.name for node in self.nodes]
        for count in itertools.count(1):
            shares = map(Counter, itertools.combinations_with_replacement(names, count))
            worlds = filter(None, (self.with_copies(guest, share) for share in shares))
            if not any(world.survives(lose, by) for world in worlds):
                return count - 1

    def after(self, plan):
        """The world after a plan, each of whose moves must fit when it is made."""
        world = self
        for move in itertools.chain(*plan.waves):
            guest = next(guest for guest in world.where if guest.id == move.resource)
            assert world.where[guest].name == move.source
            world = world.put(guest, self.node(move.target))
        return world

    def reachable(self):
        """Every world that safe moves lead to, with the fewest moves, nearest first."""
        seen, queue = {tuple(self.where.values())}, [(self, 0)]
        for world, moves in queue:
            yield world, moves
            for guest, node in itertools.product(world.where, world.nodes):
                if world.takes(node, guest):
                    other = world.put(guest, node)
                    if (key := tuple(other.where.values())) not in seen:
                        seen.add(key)
                        queue.append((other, moves + 1))


_SELDOM = st.sampled_from([False, False, False, True])


def guests(key="new", gib=(1, 6)):
    return st.builds(
        Guest, st.just(key), st.integers(1, 3), st.integers(*gib), _SELDOM, _SELDOM, _SELDOM
    )


@st.composite
def worlds(draw, nodes=(2, 4), residents=(0, 5), gib=(1, 6)):
    sizes = st.tuples(st.integers(3, 8), st.integers(5, 12), st.booleans(), st.sampled_from("abc"))
    drawn = draw(st.lists(sizes, min_size=nodes[0], max_size=nodes[1]))
    world = World(tuple(Node(f"h{n}", *size) for n, size in enumerate(drawn)), {}, draw(_SELDOM))
    for number in range(draw(st.integers(*residents))):
        guest = draw(guests(f"vm{number}", gib))
        if takers := [node for node in world.nodes if world.takes(node, guest)]:
            world = world.put(guest, draw(st.sampled_from(takers)))
    return world
