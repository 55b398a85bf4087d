"""Small clusters, plans in shorthand, and a driver that does as it is told."""

import threading

from placement_sched import Cluster, HostManager, Scheduler
from placement_sched.planning.plan import Move, Plan


def cluster(*resources, rules=(), **hosts):
    """Hosts a to d of 8 GiB. A resource is `"id@host"` (2 GiB), or that and its other fields."""
    found = []
    for item in resources:
        text, own = (item, {}) if isinstance(item, str) else item
        key, _, host = text.rpartition("@")
        found.append({"id": key, "host": host, "demand": {"memory": "2G"}, **own})
    return Cluster.from_dict(
        {
            "hosts": [
                {"name": name, "capacity": {"memory": "8G"}, **hosts.get(name, {})}
                for name in "abcd"
            ],
            "resources": found,
            "rules": list(rules),
        }
    )


def scheduler_of(*resources, **rest):
    return Scheduler(HostManager(cluster(*resources, **rest)))


def sized(text, gib, **own):
    return text, {"demand": {"memory": f"{gib}G"}, **own}


def rule(kind, *resources, **own):
    return {"name": f"{kind}-{resources[0]}", "type": kind, "resources": list(resources), **own}


def plan(*waves, **rest):
    """Each wave is text such as `"x:a>b y:a>c/relocate"`."""
    moves = []
    for number, wave in enumerate(waves, 1):
        for text in wave.split():
            text, _, mode = text.partition("/")
            key, _, way = text.rpartition(":")
            moves.append(Move(key, *way.split(">"), number, mode or "migrate"))
    return Plan(rest.pop("status", "complete"), moves, **rest)


def places(source):
    """`{"x": "a", "y": "a>b"}`, for a scheduler or a cluster."""
    found = source if isinstance(source, Cluster) else source.manager.snapshot()
    return {r.id: f"{r.host}>{r.target}" if r.target else r.host for r in found.resources}


def statuses(result):
    return " ".join(outcome.status for outcome in result.moves)


class Driver:
    """Has only `move`. By resource, `acts` holds an error to raise or a function to call."""

    def __init__(self, **acts):
        self.acts, self.calls = acts, []

    def move(self, resource, source, target, mode):
        self.calls.append(f"{resource.id}:{source}>{target}")
        act = self.acts.get(resource.id, lambda: None)
        if isinstance(act, BaseException):
            raise act
        act()


def meeting(count):
    """A function that returns only once `count` threads are in it."""
    barrier = threading.Barrier(count)
    return lambda: barrier.wait(20)
