"""Clusters that put something in every part of the page."""

from datetime import UTC, datetime, timedelta

from placement_sched import Cluster
from placement_sched.planning import Move, Plan

NOW = datetime(2030, 3, 14, 9, 30, tzinfo=UTC)


def lease(name, first_day, last_day, **reservation):
    start, end = (NOW + timedelta(days=day) for day in (first_day, last_day))
    return {
        "id": name,
        "start": start.isoformat(),
        "end": end.isoformat(),
        "reservations": [{"id": f"{name}-r", **reservation}],
    }


def troubled(mark=""):
    """Three hosts, an overload and a broken rule. `mark` ends every name."""
    a, b, c = (f"node{n}{mark}" for n in (1, 2, 10))
    web1, web2, db, old = (f"{name}{mark}" for name in ("web1", "web2", "db", "old"))
    size = {"cpu": 8, "memory": "32G"}
    labels = {f"rack{mark}": f"r1{mark}", "name": f"front{mark}"}
    slots = {"type": "instances", "amount": 2, "demand": {"memory": "1G"}}
    cluster = {
        "hosts": [
            {"name": a, "capacity": size, "usage": {"memory": "20G"}, "labels": labels},
            {"name": c, "capacity": size, "state": "maintenance"},
            {"name": b, "capacity": {**size, f"gpu{mark}": 2}, "traits": [f"SSD{mark}"]},
        ],
        "resources": [
            {"id": web1, "host": a, "demand": {"cpu": 2, "memory": "4G"}, "labels": labels},
            {"id": web2, "host": a, "demand": {"cpu": 2, "memory": "8G"}},
            {
                "id": db,
                "host": a,
                "demand": {"cpu": 4, "memory": "24G"},
                "mobility": "pinned",
                "pin_reason": f"local disk{mark}",
            },
            {"id": old, "host": b, "demand": {"memory": "2G"}, "state": "stopped"},
            {"id": f"waiting{mark}", "demand": {f"gpu{mark}": 1}},
        ],
        "rules": [
            {"name": f"apart{mark}", "type": "anti-affinity", "resources": [web1, web2]},
            {"name": f"home{mark}", "type": "host-affinity", "resources": [db], "hosts": [a]},
            {"name": f"off{mark}", "type": "affinity", "resources": [db, old], "enabled": False},
        ],
        "leases": [
            lease(f"past{mark}", -4, -2, type="hosts", hosts=[c]),
            lease(f"course{mark}", -1, 2, **slots, hosts=[b, b]),
            lease(f"next{mark}", 3, 6, type="hosts", hosts=[c]),
        ],
    }
    moves = [Move(web2, a, b, 1, "relocate", f"a reason{mark}"), Move(old, b, a, 2)]
    plan = Plan("complete", moves, imbalance={"before": 1, "after": 0.5}, notes=[f"a note{mark}"])
    return Cluster.from_dict(cluster), plan


def with_providers():
    """A host with two devices under one cell, and a storage that is half full of other data."""
    cell = {"name": "numa0", "capacity": {"cpu": 8}}
    card = {"parent": "numa0", "capacity": {"gpu": 1}, "traits": ["A100"]}
    needs = {"card": {"demand": {"gpu": 0.6}}, "root": {"demand": {"disk": "1T"}}}
    ceph = {"name": "ceph", "capacity": {"disk": "4T"}, "reserved": {"disk": "2T"}, "hosts": ["g1"]}
    cluster = {
        "hosts": [{"name": "g1", "providers": [cell, *({"name": f"gpu{n}"} | card for n in "01")]}],
        "providers": [ceph],
        "resources": [{"id": "train", "host": "g1", "needs": needs}],
    }
    return Cluster.from_dict(cluster)


def large(hosts, per_host=30):
    """Unevenly filled hosts in racks, with a rule for every tenth resource, and a plan."""
    count = hosts * per_host
    names = [f"compute-{n:04}" for n in range(hosts)]
    cluster = {
        "hosts": [
            {
                "name": name,
                "capacity": {"cpu": 64, "memory": "512G"},
                "usage": {"cpu": 20, "memory": "100G"},
                "labels": {"rack": f"r{n // 20}"},
                "state": "maintenance" if n % 151 == 150 else "online",
            }
            for n, name in enumerate(names)
        ],
        "resources": [
            {
                "id": f"{n:08x}-0000-4000-8000-000000000000",
                "host": names[n % hosts],
                "demand": {"cpu": 1 + n % 4, "memory": f"{_gib(n % hosts)}G"},
                "labels": {"name": f"customer-app-{n}"},
            }
            for n in range(count)
        ],
    }
    ids = [resource["id"] for resource in cluster["resources"]]
    cluster["rules"] = [
        {"name": f"pair-{n}", "type": "anti-affinity", "resources": ids[n : n + 2]}
        for n in range(0, count - 1, 10)
    ]
    moves = [Move(ids[n], names[n], names[n + 5], 1 + n % 3) for n in range(0, hosts - 5, 7)]
    return Cluster.from_dict(cluster), Plan("complete", moves)


def _gib(host):
    return 18 if host % 197 == 11 else 15 if host % 23 == 3 else 4 + host * host % 9
