"""Providers as the manual describes them, by trying every assignment; and small clusters to try.

It works on documents with whole numbers, and shares no code with the library. Ratios are 1 unless
a provider gives its own.
"""

import functools
import itertools
from collections import Counter

from hypothesis import strategies as st

GIB = 1 << 30


def reach(cluster, name):
    """By name, the providers that a host can use, each with its owner: the host, or None."""
    host = host_of(cluster, name)
    shared = [p for p in cluster.get("providers", ()) if name in p.get("hosts", ())]
    return {p["name"]: (name, p) for p in host.get("providers", ())} | {
        p["name"]: (None, p) for p in shared
    }


def host_of(cluster, name):
    return next(host for host in cluster["hosts"] if host["name"] == name)


def limit(owner, cls):
    usable = max(owner.get("capacity", {}).get(cls, 0) - owner.get("reserved", {}).get(cls, 0), 0)
    return usable * owner.get("overcommit", {}).get(cls, 1)


def host_bounds(host, cls):
    """Its capacity and its limit."""
    owners = [host] if cls in host.get("capacity", {}) else host.get("providers", ())
    return sum(o["capacity"].get(cls, 0) for o in owners), sum(limit(o, cls) for o in owners)


def demand_of(resource):
    total = Counter()
    for need in resource.get("needs", {}).values():
        total.update({cls: n * need.get("count", 1) for cls, n in need["demand"].items()})
    return dict(total) | resource.get("demand", {}), total


def needs_of(resource):
    demand, needed = demand_of(resource)
    plain = {c: {"demand": {c: n - needed[c]}} for c, n in demand.items() if n > needed[c]}
    return resource.get("needs", {}) | plain


def use(cluster, resources):
    """By (owner, provider, class), what is taken. The host as a whole is the provider None."""
    used = Counter()
    for resource in resources:
        taken, stopped = {}, resource.get("state") == "stopped"
        for end, key in (("host", "assignment"), ("target", "target_assignment")):
            if (host := resource.get(end)) is None:
                continue
            rests = stopped and (end == "host" or resource.get("planned"))
            on_host, providers = Counter(demand_of(resource)[0]), reach(cluster, host)
            for need, names in resource.get(key, {}).items():
                for name, (cls, n) in itertools.product(
                    names, needs_of(resource)[need]["demand"].items()
                ):
                    owner = providers[name][0]
                    on_host[cls] -= n * (owner is None)
                    if cls == "disk" or not rests:
                        taken[owner, name, cls, need] = n
            used.update({(host, None, cls): n for cls, n in on_host.items() if not rests})
        for (*where, _), n in taken.items():
            used[tuple(where)] += n
    return used


def overbooked(cluster, resources):
    limits = {}
    for host in cluster["hosts"]:
        for cls in ("cpu", "gpu", "disk"):
            limits[host["name"], None, cls] = host_bounds(host, cls)[1]
            for name, (owner, provider) in reach(cluster, host["name"]).items():
                limits[owner, name, cls] = limit(provider, cls)
    return {where for where, n in use(cluster, resources).items() if n > limits[where]}


def assignments(cluster, resource, host):
    """Every assignment that meets the resource's needs on a host, however full it is."""
    providers, stated = reach(cluster, host), host_of(cluster, host).get("capacity", {})
    options, needs = {}, needs_of(resource)
    for name, need in needs.items():
        before = reach(cluster, resource["host"]) if "host" in resource else {}
        held = resource.get("assignment", {}).get(name, ())
        kept = {p for p in held if before[p][0] is None and p in providers}
        offered = any(name in provider["capacity"] for _, provider in providers.values())
        own = host_of(cluster, host).get("providers", ())
        shared = any(name in provider["capacity"] for provider in cluster.get("providers", ()))
        if name == "cpu" and not shared and all(each.get("floats", True) for each in own):
            offered = False
        if name in resource.get("needs", {}) or kept or (offered and name not in stated):
            able = [
                key
                for key, (_, provider) in providers.items()
                if set(need.get("requires", ())) <= set(provider.get("traits", ()))
                and all(provider["capacity"].get(c, 0) >= n for c, n in need["demand"].items())
            ]
            every = itertools.combinations(able, need.get("count", 1))
            options[name] = [some for some in every if kept <= set(some)]

    def upwards(name):
        return set() if name is None else {name} | upwards(providers[name][1].get("parent"))

    shared = {cls for p in cluster.get("providers", ()) for cls in p["capacity"]}
    for choice in itertools.product(*options.values()):
        chosen = dict(zip(options, choice, strict=True))
        within = ((needs[need].get("within"), names) for need, names in chosen.items())
        # No single demand may exceed the host's capacity, unless providers may stand in for it.
        sizes = {c: n for c, n in demand_of(resource)[0].items() if c not in shared}
        sizes |= {c: needs[c]["demand"][c] for c in needs.keys() - chosen.keys() & shared}
        if all(
            upwards(name) & set(chosen[outer]) for outer, names in within if outer for name in names
        ) and all(n <= host_bounds(host_of(cluster, host), c)[0] for c, n in sizes.items()):
            yield chosen


def arrangements(cluster, resources, movers, host, **more):
    """Every list of resources in which the movers fit on the host, or on their way to it."""
    others = [r for r in resources if r["id"] not in {mover["id"] for mover in movers}]
    for choice in itertools.product(*(assignments(cluster, mover, host) for mover in movers)):
        there = [
            mover | {"target": host, "target_assignment": chosen, **more}
            if "host" in mover
            else mover | {"host": host, "assignment": chosen}
            for mover, chosen in zip(movers, choice, strict=True)
        ]
        if not overbooked(cluster, others + there):
            yield others + there


def fits(cluster, movers, host, **more):
    found = arrangements(cluster, cluster["resources"], movers, host, **more)
    return next(found, None) is not None


@functools.cache
def amounts(classes, most):
    sizes = [{c: n * GIB if c == "disk" else n} for n in range(1, most + 1) for c in classes]
    one = st.sampled_from(sizes)
    return st.builds(
        lambda first, second: first | second, one, st.sampled_from([{}] * len(sizes) + sizes)
    )


_traits = st.sampled_from([[], ["A"], ["A", "B"], ["B"]])
_CLASSES = ("gpu", "gpu", "cpu", "disk")


@st.composite
def _provider(draw, name, parents=(), classes=_CLASSES):
    provider = {"name": name, "capacity": draw(amounts(classes, 6)), "traits": draw(_traits)}
    cls = next(iter(provider["capacity"]))
    extras = [{}, {}, {"overcommit": {cls: 2}}, {"reserved": {cls: GIB if cls == "disk" else 1}}]
    if parents and (parent := draw(st.sampled_from([None, *parents]))):
        provider["parent"] = parent
    return provider | draw(st.sampled_from(extras))


@st.composite
def clusters(draw, most_hosts=3, most_providers=4):
    hosts = []
    for number in range(draw(st.integers(2, most_hosts))):
        if hosts and draw(st.booleans()):
            hosts.append(hosts[-1] | {"name": f"h{number}"})
            continue
        names = [f"p{n}" for n in range(draw(st.integers(0, most_providers)))]
        providers = [draw(_provider(name, names[:n])) for n, name in enumerate(names)]
        capacity = draw(st.just({}) | amounts(("cpu", "disk"), 9))
        hosts.append(
            {"name": f"h{number}", "capacity": capacity | {"memory": GIB}, "providers": providers}
        )
    reaching = st.lists(st.sampled_from([host["name"] for host in hosts]), unique=True, min_size=1)
    shared = [
        draw(_provider(f"s{n}", classes=("disk", "disk", "disk", "gpu")))
        | {"hosts": draw(reaching)}
        for n in range(draw(st.integers(0, 2)))
    ]
    return {"hosts": hosts, "providers": shared, "resources": []}


@st.composite
def resources(draw, key, most_needs=3):
    needs = {}
    for number in range(draw(st.integers(0, most_needs))):
        cls = draw(st.sampled_from(_CLASSES))
        need = {"demand": draw(amounts((cls,), 3) | amounts(_CLASSES, 2))}
        extras = [{}, {}, {"count": 2}, {"requires": ["A"]}]
        extras += [{"within": name} for name in needs] + [{"within": n, "count": 2} for n in needs]
        needs[f"n{number}"] = need | draw(st.sampled_from(extras))
    needed = demand_of({"needs": needs})[1]
    more = draw(st.just({}) | amounts(_CLASSES, 2) if needs else amounts(_CLASSES, 3))
    return {"id": key, "needs": needs, "demand": {c: n + needed[c] for c, n in more.items()}}
