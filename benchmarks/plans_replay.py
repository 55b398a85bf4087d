"""Check a plan against a cluster document, wave by wave, without the library.

It is written from the manual, not from the planner, so that the two can disagree. Amounts must be
plain numbers, and labels are compared only for equality.
"""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any

Document = Mapping[str, Any]
# By resource, the host that it is going to in this wave.
Going = Mapping[str, str]

RATIOS = {"cpu": 4.0}


class Replay:
    def __init__(self, cluster: Document, emptied: Iterable[str] = ()) -> None:
        self.cluster = cluster
        self.hosts = {host["name"]: host for host in cluster["hosts"]}
        self.resources = {r["id"]: r for r in cluster["resources"] if "host" in r}
        # A resource that is moving already counts as arrived, but goes on holding its source.
        self.where = {key: r.get("target", r["host"]) for key, r in self.resources.items()}
        self.emptied = set(emptied)
        self.open = {name for name in self.hosts if self.state(name) == "online"} - self.emptied
        self.used: dict[tuple[str, str], float] = defaultdict(float)
        self.passing: dict[tuple[str, str], float] = defaultdict(float)
        for key, resource in self.resources.items():
            self._charge(self.used, key, self.where[key], self.runs(key))
            if "target" in resource:
                self._charge(self.passing, key, resource["host"], self.runs(key))
                self._charge(self.passing, key, resource["target"], not self.runs(key))
        self._read_rules()

    def _read_rules(self) -> None:
        self.group = {key: frozenset([key]) for key in self.resources}
        self.members: dict[str, set[str]] = {}
        self.rules_of: dict[str, list[Document]] = defaultdict(list)
        rules = [rule for rule in self.cluster.get("rules", ()) if rule.get("enabled", True)]
        for rule in sorted(rules, key=lambda rule: rule["type"] != "affinity"):
            members = self.members[rule["name"]] = set(rule.get("resources") or self._matched(rule))
            whole = frozenset[str]().union(*(self.group[member] for member in members))
            if rule["type"] == "affinity" and rule.get("strict", True):
                self.group.update(dict.fromkeys(whole, whole))
            elif rule.get("strict", True):
                for member in whole:
                    self.rules_of[member].append(rule)

    def _matched(self, rule: Document) -> Iterator[str]:
        wanted = rule["match"].items()
        return (key for key, r in self.resources.items() if wanted <= r.get("labels", {}).items())

    def state(self, host: str) -> str:
        return str(self.hosts[host].get("state", "online"))

    def runs(self, key: str) -> bool:
        return bool(self.resources[key].get("state") != "stopped")

    def demand(self, key: str) -> Mapping[str, float]:
        return {cls: n for cls, n in self.resources[key].get("demand", {}).items() if n}

    def _charge(
        self, account: dict[tuple[str, str], float], key: str, host: str, sign: int
    ) -> None:
        for cls, amount in self.demand(key).items():
            account[host, cls] += sign * amount

    def limit(self, name: str, cls: str) -> float:
        host = self.hosts[name]
        usable = host["capacity"].get(cls, 0) - host.get("reserved", {}).get(cls, 0)
        return float(usable * host.get("overcommit", {}).get(cls, RATIOS.get(cls, 1)))

    def shift(self, going: Going) -> None:
        for key, target in going.items():
            self._charge(self.used, key, self.where[key], -self.runs(key))
            self._charge(self.used, key, target, self.runs(key))
            self.where[key] = target

    def run(self, moves: Iterable[Document]) -> list[str]:
        """Make the moves, and return what was wrong on the way."""
        faults = []
        for number, moved in itertools.groupby(moves, lambda move: move["wave"]):
            wave = list(moved)
            going = {move["resource"]: move["target"] for move in wave}
            found = [*self.refusals(going), *(f for move in wave for f in self._misstated(move))]
            found += ["a resource moves twice"] * (len(going) < len(wave))
            faults += [f"wave {number}: {fault}" for fault in found]
            self.shift(going)
        return faults

    def _misstated(self, move: Document) -> Iterator[str]:
        key, source = move["resource"], self.where[move["resource"]]
        restarts = self.runs(key) and not self.resources[key].get("live_migration", True)
        mode = (
            "recover" if self.state(source) == "offline" else "relocate" if restarts else "migrate"
        )
        if (move["source"], move["mode"]) != (source, mode) or not move["reason"]:
            yield f"{move} should be a {mode} from {source}, with a reason"

    def refusals(self, going: Going) -> Iterator[str]:
        """What is wrong with making these moves at once."""
        arriving: dict[tuple[str, str], float] = defaultdict(float)
        for key, target in going.items():
            self._charge(arriving, key, target, self.runs(key))
        for (host, cls), amount in arriving.items():
            taken = self.used[host, cls] + self.passing[host, cls]
            if amount and taken + amount > self.limit(host, cls):
                yield f"{host} is over its {cls} limit"
        for key, target in going.items():
            yield from (f"{key} {fault}" for fault in self._refusals(key, target, going))

    def _refusals(self, key: str, target: str, going: Going) -> Iterator[str]:
        resource, source, host = self.resources[key], self.where[key], self.hosts[target]
        mobility = resource.get("mobility")
        if mobility == "pinned" or "target" in resource or self.state(source) == "unknown":
            yield "may not move"
        if mobility == "evacuate-only" and source in self.open and not self.breaks_rule(key):
            yield "moves without cause"
        if target not in self.open or target == source:
            yield f"may not go to {target}"
        if any(amount > host["capacity"].get(cls, 0) for cls, amount in self.demand(key).items()):
            yield f"is larger than {target}"
        if not set(resource.get("requires", ())) <= set(host.get("traits", ())):
            yield f"lacks a trait on {target}"
        if any(going.get(mate, self.where[mate]) != target for mate in self.group[key]):
            yield "leaves its group"
        for rule in self.rules_of[key]:
            if self._breaks(rule, key, target, going):
                yield f"breaks {rule['name']} on {target}"

    def _breaks(self, rule: Document, key: str, host: str, going: Going | None) -> bool:
        """With `going`, while moves are under way; without, once all have ended."""
        if rule["type"] == "host-affinity":
            return bool((host in rule["hosts"]) == rule.get("avoid", False))

        def domain(name: str) -> str | None:
            return (
                self.hosts[name].get("labels", {}).get(rule["across"]) if "across" in rule else name
            )

        def hosts_of(other: str) -> Iterator[str]:
            yield self.where[other]
            if going is not None and other in going:
                yield going[other]
            if going is not None and "target" in self.resources[other]:
                yield self.resources[other]["host"]

        count = sum(
            member in self.group[key]
            or domain(host) in {domain(h) for mate in self.group[member] for h in hosts_of(mate)}
            for member in self.members[rule["name"]]
        )
        return bool(count > rule.get("max_per_domain", 1))

    def breaks_rule(self, key: str) -> bool:
        host = self.where[key]
        split = any(self.where[mate] != host for mate in self.group[key])
        sizes = self.hosts[host]["capacity"]
        too_large = any(
            amount > sizes.get(cls, 0) > 0
            for mate in self.group[key]
            for cls, amount in self.demand(mate).items()
            if self.runs(mate)
        )
        return (
            split
            or too_large
            or any(self._breaks(rule, key, host, None) for rule in self.rules_of[key])
        )

    def left_behind(self) -> list[str]:
        return sorted(key for key, host in self.where.items() if host in self.emptied)

    def unrepaired(self) -> list[str]:
        """The hosts and resources that `repair` would have to attend to."""
        over = [h for (h, cls), n in self.used.items() if h in self.open and n > self.limit(h, cls)]
        down = ("offline", "maintenance")
        return over + [
            k for k, h in self.where.items() if self.state(h) in down or self.breaks_rule(k)
        ]

    def busiest(self, moves: Sequence[Document], end: str) -> int:
        """The most moves that one host is the `source`, or the `target`, of in one wave."""
        return max(Counter((move["wave"], move[end]) for move in moves).values(), default=0)

    def imbalance(self, classes: Sequence[str] = ("cpu", "memory")) -> float:
        total = 0.0
        for cls in classes:
            sizes = {name: self.hosts[name]["capacity"].get(cls, 0) for name in self.open}
            shares = [self.used[name, cls] / size for name, size in sizes.items() if size]
            if any(shares):
                mean = sum(shares) / len(shares)
                total += sum((share - mean) ** 2 for share in shares) / len(shares) / mean**2
        return math.sqrt(total / len(classes))

    def document(self) -> Document:
        """The cluster as it is now."""
        resources = [
            r if "target" in r else {**r, "host": self.where[k]} for k, r in self.resources.items()
        ]
        return {**self.cluster, "resources": resources}
