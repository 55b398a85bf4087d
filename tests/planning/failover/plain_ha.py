"""Proxmox's recovery written out plainly, on a cluster document. It shares no code with ours."""

import math
import random
import shlex

from tests.planning.kit import apart, cluster, host, together, vm


def proxmox(*items, crs="basic", version="5.2.0", **fields):
    """A Proxmox cluster, all of whose rules are HA's own. None leaves a fact out."""
    document, facts = cluster(*items), {"crs": crs, "ha_version": version}
    facts = {key: value for key, value in facts.items() if value}
    platform = {"name": "proxmox", "facts": facts, "rules": document["rules"]}
    return document | {"platform": platform} | fields


def nodes_rule(name, members, hosts, strict=False):
    rule = {"name": name, "type": "host-affinity", "resources": list(members)}
    return rule | {"hosts": hosts, "strict": strict}


def random_cluster(seed, crs, version="5.2.0"):
    """Three to six unlike nodes, about two thirds full, with every kind of guest and rule."""
    pick = random.Random(seed)
    names = pick.sample(["n1", "n2", "n10", "n11", "m", "o"], pick.randint(3, 6))
    hosts = [host(name, pick.choice([32, 64, 64, 128]), pick.choice([16, 32])) for name in names]
    numbers, guests = pick.sample(range(90, 1200), 200), []
    for each in hosts:
        room = each["capacity"]["memory"] / 2**30 * pick.uniform(0.45, 0.85)
        while (room := room - (gib := pick.choice([1, 2, 4, 8, 8, 16]))) > 0:
            key = f"{pick.choice(['vm', 'vm', 'ct'])}:{numbers.pop()}"
            guest = vm(key, each["name"], gib, pick.randint(1, 4), ha=pick.random() < 0.8)
            guest["usage"] = {"cpu": pick.randint(1, 9) / 10, "memory": gib << 29}
            if key.startswith("ct") and pick.random() < 0.3:
                guest |= {"cpu_unlimited": True, "demand": {"memory": gib << 30}}
            if pick.random() < 0.1:
                guest |= {"state": "stopped", "usage": {}}
            guests.append(guest)
    _measure(hosts, guests)
    rules = list(_random_rules(pick, names, [guest for guest in guests if guest["ha"]]))
    return proxmox(*hosts, *guests, *rules, crs=crs, version=version)


def _measure(hosts, guests):
    for each in hosts:
        held = [guest.get("usage", {}) for guest in guests if guest["host"] == each["name"]]
        each["usage"] = {cls: sum(use.get(cls, 0) for use in held) for cls in ("cpu", "memory")}


def _random_rules(pick, names, free):
    """Rules that hold now, and that Proxmox would keep."""

    def take(wanted):
        found = [guest for guest in free if wanted(guest["host"])]
        return [free.pop(free.index(pick.choice(found)))["id"]] if found else []

    for number in range(3):
        here, there = pick.sample(names, 2)
        group = [key for _ in range(pick.randint(1, 3)) for key in take(here.__eq__)]
        others = take(there.__eq__) if pick.random() < 0.6 else []
        if len(group) > 1:
            yield together(*group, name=f"with{number}")
        if group and others:
            yield apart(group[-1], *others, name=f"apart{number}")
        if group and pick.random() < 0.6:
            hosts = dict.fromkeys([here, there, *pick.sample(names, pick.randint(0, 1))], 0)
            if len(group) == 1 and not others:
                hosts |= {here: 2, there: 1}
            yield nodes_rule(f"nodes{number}", group[:1], hosts, pick.random() < 0.5)


def recover(document, lost):
    """By id, the node that HA gives each of its guests on the lost nodes, or None."""
    nodes = {each["name"]: each for each in document["hosts"] if each["name"] not in lost}
    guests = {each["id"]: each for each in document["resources"]}
    facts, rules = document["platform"]["facts"], document["platform"]["rules"]
    counts_all = facts.get("ha_version", "5.2.0") >= "5.1.2"
    where = {
        key: guest["host"]
        for key, guest in guests.items()
        if guest["host"] in nodes and _runs(guest) and (guest.get("ha", True) or counts_all)
    }

    def members(kind, keys):
        named = (set(rule["resources"]) for rule in rules if rule["type"] == kind)
        return set().union(*(each for each in named if each & keys))

    def choose(key):
        group = members("affinity", {key}) | {key}
        ranks = dict.fromkeys(nodes, 0)
        for rule in rules:
            if rule["type"] == "host-affinity" and group & set(rule["resources"]):
                listed = {name: rank for name, rank in rule["hosts"].items() if name in nodes}
                ranks = listed if rule["strict"] else dict.fromkeys(nodes, -1) | listed
        avoided = members("anti-affinity", group) - group
        taken = {where.get(each) for each in avoided | members("affinity", avoided)}
        left = sorted(
            n for n, rank in ranks.items() if rank == max(ranks.values()) and n not in taken
        )
        mates = [where[mate] for mate in group if where.get(mate) in left]
        if mates:
            return max(left, key=mates.count)
        scores = _scores(facts["crs"], nodes, guests, where, guests[key])
        return max(left, key=scores.get, default=None)

    chosen = {}
    waiting = sorted(k for k, g in guests.items() if g["host"] in lost and g.get("ha", True))
    for _ in range(2):
        for key in waiting:
            chosen[key] = choose(key)
            where |= {key: chosen[key]} if chosen[key] else {}
        where = {key: node for key, node in where.items() if _runs(guests[key])}
        waiting = [key for key in waiting if not chosen[key]]
    return chosen


def _runs(guest):
    return guest.get("state") != "stopped"


def _scores(crs, nodes, guests, where, newcomer):
    """Higher is better."""
    if crs == "basic":
        return {name: -list(where.values()).count(name) for name in nodes}

    def size(guest, name, cls):
        if crs == "dynamic" and guest["host"] == name:
            return guest["usage"][cls]
        whole = cls == "cpu" and guest.get("cpu_unlimited")
        return (nodes[name]["capacity"] if whole else guest["demand"])[cls]

    def outcome(target):
        for cls in ("cpu", "memory"):
            shares = []
            for name, node in nodes.items():
                held = [guests[key] for key in where if where[key] == name]
                held += [newcomer] * (name == target)
                shares.append(sum(size(guest, name, cls) for guest in held) / node["capacity"][cls])
            yield 1 + math.sqrt(sum(share * share for share in shares) / len(shares))
            yield 1 + max(shares)

    table = {name: list(outcome(name)) for name in nodes}
    for column, weight in enumerate((1, 2, 5, 10)):
        length = math.hypot(*(row[column] for row in table.values()))
        for row in table.values():
            row[column] *= weight / length
    best, worst = ([end(c) for c in zip(*table.values(), strict=True)] for end in (min, max))
    gaps = {name: (math.dist(row, best), math.dist(row, worst)) for name, row in table.items()}
    return {
        n: round(far / (near + far), 9) if far > 1e-12 else 0 for n, (near, far) in gaps.items()
    }


def harm(document, lost):
    """The running guests that HA leaves down, and the nodes that it puts past their memory."""
    chosen = recover(document, lost)
    running = [guest for guest in document["resources"] if _runs(guest)]
    full = []
    for node in document["hosts"]:
        held = [g for g in running if chosen.get(g["id"], g["host"]) == node["name"]]
        if any(g["id"] in chosen for g in held):
            used = sum(guest["demand"]["memory"] for guest in held)
            full += [node["name"]] * (used > node["capacity"]["memory"])
    return sorted(g["id"] for g in running if chosen.get(g["id"], "") is None), sorted(full)


def follow(document, remedy):
    """Do to the document what an operator would do on reading the remedy."""
    words = remedy.text.split()
    if remedy.kind == "setting":
        document["platform"]["facts"]["crs"] = words[1].removeprefix("ha=")
    elif remedy.kind == "hosts":
        assert words[2:4] in (["host", "like"], ["hosts", "like"]), remedy.text
        (model,) = (each for each in document["hosts"] if each["name"] == words[4])
        new = (f"new-host-{n + 1}" for n in range(int(words[1])))
        document["hosts"] += [{"name": name, "capacity": model["capacity"]} for name in new]
    for move in remedy.moves:
        (guest,) = (each for each in document["resources"] if each["id"] == move.resource)
        guest["host"] = move.target
    _measure(document["hosts"], document["resources"])
    for command in remedy.commands:
        _run(document["rules"], shlex.split(command))


def _run(rules, words):
    assert (words[:2], words[3]) == (["ha-manager", "rules"], "node-affinity")
    options = dict(zip(words[5::2], words[6::2], strict=True))
    assert (words[2] == "add") == all(rule["name"] != words[4] for rule in rules)
    if words[2] == "add":
        rules.append({"name": words[4], "type": "host-affinity"})
    (rule,) = (rule for rule in rules if rule["name"] == words[4])
    if "--resources" in options:
        rule["resources"] = options["--resources"].split(",")
    if "--nodes" in options:
        entries = (f"{entry}:0".split(":") for entry in options["--nodes"].split(","))
        rule["hosts"] = {entry[0]: int(entry[1]) for entry in entries}
        rule["strict"] = options["--strict"] == "1"
