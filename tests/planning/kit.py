"""Small clusters in a few words, and plans checked by the independent replay."""

from benchmarks.plans_replay import Replay
from placement_sched import Cluster, HostManager, Scheduler, planning

GIB = 1 << 30


def host(name, gib=16, cpu=16, **fields):
    return {"name": name, "capacity": {"cpu": cpu, "memory": gib * GIB}, **fields}


def vm(name, on, gib=1, cpu=0, **fields):
    return {"id": name, "host": on, "demand": {"cpu": cpu, "memory": gib * GIB}, **fields}


def apart(*members, name="apart", **fields):
    return {"name": name, "type": "anti-affinity", "resources": list(members), **fields}


def together(*members, name="together", **fields):
    return {"name": name, "type": "affinity", "resources": list(members), **fields}


def keep(member, hosts, **fields):
    rule = {"name": f"keep-{member}", "type": "host-affinity", "resources": [member]}
    return rule | {"hosts": hosts, **fields}


def cluster(*items):
    """A document from hosts, resources and rules in any order. A bare name is a host."""
    items = [host(item) if isinstance(item, str) else item for item in items]
    return {
        "hosts": [item for item in items if "capacity" in item],
        "resources": [item for item in items if "id" in item],
        "rules": [item for item in items if "type" in item],
    }


def scheduler(document, conf=None, **plugins):
    return Scheduler(HostManager(Cluster.from_dict(document), conf), **plugins)


def checked(job, document, *args, conf=None, filters=None, **options):
    """The plan, and the replay at its end. Fails if a move is unsafe or the manager changed."""
    planner = scheduler(document, conf, filters=filters)
    before = planner.manager.snapshot()
    plan = getattr(planning, job)(planner, *args, **options)
    assert planner.manager.snapshot() == before
    replay = Replay(document, plan.emptied)
    assert replay.run(plan.to_dict()["moves"]) == []
    assert all(entry.reason for entry in plan.stranded)
    if job == "evacuate":
        assert stranded(plan) == replay.left_behind()
    if plan.status == "complete":
        assert not plan.stranded
        assert job == "evacuate" or replay.unrepaired() == []
    return plan, replay


def routes(plan):
    return [f"{move.resource}>{move.target}" for move in plan.moves]


def stranded(plan):
    return [entry.resource for entry in plan.stranded]
