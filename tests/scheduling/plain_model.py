"""The rules of placement, written plainly and slowly, to compare the real thing with."""

import math
from collections import Counter
from fractions import Fraction

RATIOS = {"cpu": 4, "memory": 1}


def exact(amount):
    return Fraction(str(amount))


class PlainModel:
    """Works everything out afresh from a `Cluster`."""

    def __init__(self, cluster, newcomer=None):
        self.hosts = {host.name: host for host in cluster.hosts}
        self.resources = {resource.id: resource for resource in cluster.resources}
        if newcomer:
            self.resources[newcomer.id] = newcomer
        self.rules = [rule for rule in cluster.rules if rule.enabled]

    def members(self, rule):
        if rule.resources:
            return set(rule.resources)
        return {r.id for r in self.resources.values() if rule.match.items() <= r.labels.items()}

    def group(self, rid):
        group = {rid}
        for _ in self.rules:
            for rule in self.rules:
                if rule.type == "affinity" and rule.strict and self.members(rule) & group:
                    group |= self.members(rule)
        return frozenset(group)

    def rules_of(self, rid, kind):
        return [r for r in self.rules if r.type == kind and self.members(r) & self.group(rid)]

    def has_conflict(self):
        return any(
            len(self.members(rule) & self.group(member)) > rule.max_per_domain
            for rule in self.rules
            if rule.type == "anti-affinity" and rule.strict
            for member in self.members(rule)
        )

    def places(self, rid, stopped=False):
        resource = self.resources.get(rid)
        if resource is None:
            return set()
        there = resource.host if stopped or resource.state != "stopped" else None
        return {there, resource.target} - {None}

    def occupants(self, name):
        return [r for r in self.resources.values() if name in self.places(r.id)]

    def used(self, name, cls):
        return sum(exact(r.demand[cls]) for r in self.occupants(name))

    def limit(self, name, cls):
        host = self.hosts[name]
        usable = max(exact(host.capacity[cls]) - exact(host.reserved[cls]), 0)
        return usable * exact(host.overcommit.get(cls, RATIOS.get(cls, 1)))

    def mates(self, rid):
        others = (self.resources.get(other) for other in sorted(self.group(rid) - {rid}))
        return [other for other in others if other and other.host]

    def followers(self, rid, name):
        return [mate for mate in self.mates(rid) if (mate.target or mate.host) != name]

    def crowd(self, rid, rule, name, stopped):
        """The other groups in the host's domain, each with its number of members in the rule."""
        across = getattr(rule, "across", None)

        def domain(host):
            return self.hosts[host].labels.get(across) if across else host

        return {
            group: len(group & self.members(rule))
            for group in {self.group(member) for member in self.members(rule)} - {self.group(rid)}
            if any(domain(h) == domain(name) for m in group for h in self.places(m, stopped))
        }

    def excess(self, rid, rule, name, stopped=False):
        own = len(self.group(rid) & self.members(rule))
        room = max(rule.max_per_domain - own, 0)
        return max(sum(self.crowd(rid, rule, name, stopped).values()) - room, 0)

    def votes(self, rid):
        votes = Counter()
        for mate in self.mates(rid):
            for name in (mate.target, mate.host):
                if name in self.places(mate.id) and self.hosts[name].state == "online":
                    votes[name] += 1
                    break
        return votes

    def allows(self, rid, name, action):
        resource, host = self.resources[rid], self.hosts[name]
        following = self.followers(rid, name) if action in ("select", "move") else []
        movers = [resource, *following]
        arriving = [mover for mover in movers if name not in self.places(mover.id)]
        leaving = [m for m in movers if m.host and (m.target or m.host) != name]
        if action == "select":
            stuck = any(mover.mobility == "pinned" for mover in leaving)
        else:
            stuck = any(
                m.mobility == "pinned" or m.target or self.hosts[m.host].state == "unknown"
                for m in leaving
            )
        homes = set(self.votes(rid)) or {mate.target or mate.host for mate in self.mates(rid)}
        return (
            host.state == "online"
            and not stuck
            and not (action == "move" and (name == resource.host or resource.target))
            and not (action in ("place", "start") and homes and name not in homes)
            and all(
                (trait.lstrip("!") in host.traits) != trait.startswith("!")
                for mover in movers
                for trait in mover.requires
            )
            and all(mover.host_labels.items() <= host.labels.items() for mover in movers)
            and all(
                (name in rule.hosts) != rule.avoid
                for rule in self.rules_of(rid, "host-affinity")
                if rule.strict
            )
            and not any(
                self.excess(rid, rule, name, stopped=action == "move")
                for rule in self.rules_of(rid, "anti-affinity")
                if rule.strict
            )
            and all(
                mover.demand[cls] <= host.capacity[cls]
                and self.used(name, cls) + sum(exact(m.demand[cls]) for m in arriving)
                <= self.limit(name, cls)
                for mover in arriving
                for cls in mover.demand
                if mover.demand[cls]
            )
        )

    def priority(self, rid, name):
        return sum(
            -(name in rule.hosts) if rule.avoid else rule.hosts.get(name, -1)
            for rule in self.rules_of(rid, "host-affinity")
        )

    def winners(self, rid, action, prefer="best"):
        """The hosts that may win: more than one only if their totals are within rounding."""
        resource = self.resources[rid]
        left = [name for name in sorted(self.hosts) if self.allows(rid, name, action)]
        if not left:
            return set()
        stays = prefer == "stay" and resource.host in left
        holds_on = stays and (not resource.failback or action == "start")
        highest = max(self.priority(rid, name) for name in left)
        left = [
            name
            for name in left
            if self.priority(rid, name) == highest or (holds_on and name == resource.host)
        ]
        votes = self.votes(rid)
        for wish in (
            *sorted(votes, key=lambda name: (-votes[name], name)),
            resource.host if holds_on else None,
            resource.maintenance_host,
            resource.host if stays else None,
        ):
            if wish in left:
                return {wish}
        static = self.static(resource)
        soft = {name: self.soft(rid, name, stopped=action == "move") for name in left}
        span = max(soft.values()) - min(soft.values())
        totals = {name: static[name] + (10 * soft[name] / span if span else 0) for name in left}
        return {name for name in left if totals[name] >= max(totals.values()) - 1e-7}

    def soft(self, rid, name, stopped):
        near = [r for r in self.rules_of(rid, "affinity") if not r.strict]
        far = [r for r in self.rules_of(rid, "anti-affinity") if not r.strict]
        points = sum(sum(self.crowd(rid, rule, name, stopped).values()) for rule in near)
        return points - sum(self.excess(rid, rule, name, stopped=stopped) for rule in far)

    def static(self, resource):
        """TOPSIS by the book: one whole imagined cluster for each host."""
        online = [name for name, host in self.hosts.items() if host.state == "online"]

        def share(name, cls, chosen):
            guests = self.occupants(name) + [resource] * (name == chosen)
            whole = self.hosts[name].capacity[cls]
            sizes = (whole if cls == "cpu" and g.cpu_unlimited else g.demand[cls] for g in guests)
            return sum(map(exact, sizes)) / exact(whole)

        rows = {}
        for chosen in online:
            rows[chosen] = []
            for cls in ("cpu", "memory"):
                shares = [share(name, cls, chosen) for name in online]
                rms = math.sqrt(sum(s * s for s in shares) / len(shares))
                rows[chosen] += [1 + rms, 1 + float(max(shares))]
        lengths = [math.hypot(*column) for column in zip(*rows.values(), strict=True)]
        for row in rows.values():
            row[:] = [w * x / n for w, x, n in zip((1, 2, 5, 10), row, lengths, strict=True)]
        best, worst = ([f(c) for c in zip(*rows.values(), strict=True)] for f in (min, max))
        return {
            name: math.dist(row, worst) / ((math.dist(row, worst) + math.dist(row, best)) or 1)
            for name, row in rows.items()
        }
