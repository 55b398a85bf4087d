"""The manual's words on each kind of rule as plain Python, and the best plan by trying all."""

import heapq
import itertools
from collections import Counter

from hypothesis import strategies as st

from tests.planning.kit import GIB, cluster, host, vm

KINDS = ("gang", "partition", "spread", "taints", "budget")


def rule_of(kind, name="rule", members=("app", "x"), **fields):
    types = {"gang": "affinity", "partition": "anti-affinity", "budget": "disruption-budget"}
    across = {} if kind == "budget" else {"across": "rack"}
    between = {"between": "part"} if kind == "partition" else {}
    rule = {"name": name, "type": types.get(kind, kind), "match": dict([members])}
    return rule | across | between | fields


@st.composite
def clusters(draw, kind, *, calm=False, resources=(2, 5)):
    """Up to five hosts in racks. In a `calm` cluster all are online, and nothing is pinned."""
    names = [f"h{n}" for n in range(draw(st.integers(3, 5)))]
    items = []
    for name in names:
        rack = draw(st.sampled_from([*"aabbbcaabbc", None]))
        state = draw(st.sampled_from(["online"] * 8 + ([] if calm else ["offline", "maintenance"])))
        taints = draw(st.sampled_from([[], ["gpu"]] if kind == "taints" else [[]] * 9 + [["gpu"]]))
        labels = {"rack": rack} if rack else {}
        items.append(host(name, draw(st.integers(2, 5)), state=state, labels=labels, taints=taints))
    # Members that start in one rack are the usual case for a gang.
    near = [each["name"] for each in items if each["labels"] == items[0]["labels"]]
    homes = near if kind == "gang" and draw(st.integers(0, 3)) else names
    for n in range(draw(st.integers(*resources))):
        is_member = n < 2 or draw(st.booleans())
        labels = {"app": "x", "part": draw(st.sampled_from("ppqr"))} if is_member else {}
        where = draw(st.sampled_from(homes if is_member else names))
        items.append(vm(f"r{n}", where, draw(st.sampled_from([1, 1, 2, 3])), labels=labels))
        items[-1]["tolerates"] = draw(st.sampled_from([[], ["gpu"]]))
        items[-1]["live_migration"] = draw(st.integers(0, 2 if kind == "budget" else 9)) > 1
        if not calm and not draw(st.integers(0, 11)):
            items[-1]["mobility"] = "pinned"
    options = {
        "spread": {
            "max_skew": st.sampled_from([1, 1, 2]),
            "across": st.sampled_from(["rack", "rack", None]),
        },
        "partition": {"max_per_domain": st.sampled_from([1, 1, 2])},
        "budget": {"max_unavailable": st.sampled_from([1, 1, 2, 0])},
    }
    if kind != "taints":
        items.append(rule_of(kind, **draw(st.fixed_dictionaries(options.get(kind, {})))))
    if kind == "gang" and not draw(st.integers(0, 3)):
        items.append({"name": "apart", "type": "anti-affinity", "resources": ["r0", "r1"]})
    return cluster(*items)


class World:
    """A `where` maps ids to hosts. `lost` hosts are offline, and `emptied` ones take nothing."""

    def __init__(self, document, emptied=(), lost=()):
        self.hosts = {each["name"]: each for each in document["hosts"]}
        self.resources = {each["id"]: each for each in document["resources"]}
        self.state = {n: "offline" if n in lost else h["state"] for n, h in self.hosts.items()}
        self.open = [n for n in self.hosts if self.state[n] == "online" and n not in emptied]
        self.start = {key: each.get("host") for key, each in self.resources.items()}
        self.members = [key for key, each in self.resources.items() if each["labels"]]
        rules = {rule["name"]: rule for rule in document["rules"]}
        self.rule, self.apart = rules.get("rule", {"type": None}), "apart" in rules

    def domain(self, name):
        return self.hosts[name]["labels"].get("rack") if self.rule.get("across") else name

    def size(self, keys):
        return sum(self.resources[key]["demand"]["memory"] for key in keys) // GIB

    def free(self, where, name):
        there = [key for key in where if where[key] == name]
        return self.hosts[name]["capacity"]["memory"] // GIB - self.size(there)

    def tolerates(self, key, name):
        return set(self.hosts[name]["taints"]) <= set(self.resources[key]["tolerates"])

    def is_up(self, name):
        return name is not None and self.state[name] != "offline"

    def homes(self, where, keys=None):
        keys = self.members if keys is None else keys
        return {self.domain(where[key]) for key in keys if self.is_up(where[key])} - {None}

    def counts(self, where):
        """Members by domain, for the domains that count towards the skew."""
        usable = [n for n in self.open if any(self.tolerates(key, n) for key in self.members)]
        held = Counter(self.domain(where[key]) for key in self.members if where[key])
        return {domain: held[domain] for domain in set(map(self.domain, usable)) - {None}}

    def skew(self, where):
        counts = self.counts(where).values()
        return max(counts, default=0) - min(counts, default=0)

    def parts(self, where, domain):
        inside = (key for key in self.members if where[key] and self.domain(where[key]) == domain)
        return {self.resources[key]["labels"]["part"] for key in inside}

    def restarts(self, where, going):
        """The members that these moves would take down."""
        still = (key for key in going if not self.resources[key]["live_migration"])
        return [key for key in still if key in self.members and self.is_up(where[key])]

    def down(self, where):
        return [key for key in self.members if not self.is_up(where[key])]

    def allows(self, where, going):
        """Whether one move is legal, or the moves of a gang as one."""
        after = where | going
        for key, name in going.items():
            coming = [other for other in going if going[other] == name]
            if name not in self.open or name == where[key] or not self.tolerates(key, name):
                return False
            if self.size(coming) > self.free(where, name):
                return False
            if where[key] and self.resources[key].get("mobility") == "pinned":
                return False
            partner = {"r0": "r1", "r1": "r0"}.get(key) if self.apart else None
            if partner and name in (where[partner], after[partner]):
                return False
            if key in self.members and not self._rule_allows(where, after, key, going):
                return False
        return True

    def _rule_allows(self, where, after, key, going):
        kind, domain = self.rule["type"], self.domain(after[key])
        if kind == "affinity":
            others = self.homes(after, set(self.members) - {key})
            return domain and (not others or domain in others | self.homes(where, [key]))
        if kind == "anti-affinity":
            return len(self.parts(after, domain)) <= self.rule["max_per_domain"]
        if kind == "disruption-budget":
            more = len(self.restarts(where, going))
            return not more or more + len(self.down(where)) <= self.rule["max_unavailable"]
        if kind == "spread" and domain:
            most, was, counts = self.rule["max_skew"], self.counts(where), self.counts(after)
            if where[key] and counts[domain] <= was.get(self.domain(where[key]), -1):
                return True
            is_no_worse = self.skew(after) <= max(most, self.skew(where))
            return is_no_worse and counts[domain] - min(counts.values()) <= most
        return kind is None

    def holds(self, where):
        """Whether the rule is unbroken."""
        kind = self.rule["type"]
        domains = {self.domain(where[key]) for key in self.members if where[key]}
        if kind == "affinity":
            return len(domains) <= 1 and None not in domains
        if kind == "anti-affinity":
            return all(len(self.parts(where, d)) <= self.rule["max_per_domain"] for d in domains)
        return kind != "spread" or (
            None not in domains and self.skew(where) <= self.rule["max_skew"]
        )

    def is_repaired(self, where):
        return (
            self.holds(where)
            and all(name in self.open and self.tolerates(key, name) for key, name in where.items())
            and all(self.free(where, name) >= 0 for name in self.open)
            and not (self.apart and where["r0"] == where["r1"])
        )

    def steps(self, where):
        yield from ({key: name} for key in where for name in self.open)
        gang = [
            k for k in self.members if self.rule["type"] == "affinity" and self.homes(where, [k])
        ]
        for domain in set(map(self.domain, self.open)) - self.homes(where) if len(gang) > 1 else ():
            inside = [name for name in self.open if self.domain(name) == domain]
            for hosts in itertools.product(inside, repeat=len(gang)):
                yield dict(zip(gang, hosts, strict=True))

    def reachable(self, movable=lambda where, key: True):
        """Each state that legal steps lead to, cheapest first by (gangs uprooted, moves)."""
        is_rooted = len(self.homes(self.start)) == 1
        queue, seen = [((0, 0), tuple(name or "" for name in self.start.values()))], set()
        while queue:
            (uprooted, moves), state = heapq.heappop(queue)
            if state in seen:
                continue
            seen.add(state)
            where = {key: name or None for key, name in zip(self.start, state, strict=True)}
            yield (uprooted, moves), where
            for going in self.steps(where):
                if all(movable(where, key) for key in going) and self.allows(where, going):
                    cost = uprooted + (is_rooted and len(going) > 1), moves + len(going)
                    after = tuple(name or "" for name in (where | going).values())
                    heapq.heappush(queue, (cost, after))

    def replay(self, plan):
        """Where a plan ends. Each wave must be legal in any order, or move a gang as one."""
        where = dict(self.start)
        for wave in plan.waves:
            going = {move.resource: move.target for move in wave}
            assert all(where[move.resource] == move.source for move in wave)
            if restarting := self.restarts(where, going):
                spare = self.rule.get("max_unavailable", len(where) * 2) - len(self.down(where))
                assert len(restarting) <= spare
            if going not in self.steps(where) or len(going) == 1:
                for order in itertools.permutations(going):
                    now = dict(where)
                    for key in order:
                        assert self.allows(now, {key: going[key]}), (order, key)
                        now[key] = going[key]
            else:
                assert self.allows(where, going)
            where |= going
        return where
