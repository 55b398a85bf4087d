"""What an embedder passes to the planners: `cancel`, `hold`, `movable` and `loads`."""

import threading

import pytest

from benchmarks import clusters
from benchmarks.plans_replay import Replay
from placement_sched import Resource, planning
from placement_sched.exceptions import InvalidInput
from placement_sched.planning.problem import deadline
from tests.planning.kit import GIB, cluster, host, routes, scheduler, stranded, vm

DOCUMENT = clusters.skewed(8, 80, 1)
NEW = Resource("new", {"memory": "4G"})
BATCH = [NEW.replaced(id=f"new{n}") for n in range(20)]
JOBS = {
    "evacuate": (["node1", "node2"],),
    "repair": (),
    "rebalance": (),
    "consolidate": (),
    "make_room": (Resource("new", {"memory": "240G"}),),
    "headroom": (NEW,),
    "pack": (BATCH,),
    "resilience": (),
    "failover": (["node1"],),
}


class SetAfter(threading.Event):
    """Becomes set once it has been asked so many times."""

    def __init__(self, questions):
        super().__init__()
        self.left = questions

    def is_set(self):
        self.left -= 1
        return self.left < 0


def asked(job, cancel):
    document = DOCUMENT
    if job == "repair":
        closed = [each | {"state": "maintenance"} for each in DOCUMENT["hosts"][:2]]
        document = DOCUMENT | {"hosts": closed + DOCUMENT["hosts"][2:]}
    answer = getattr(planning, job)(scheduler(document), *JOBS[job], cancel=cancel)
    if isinstance(answer, planning.Plan):
        assert Replay(document, answer.emptied).run(answer.to_dict()["moves"]) == []
    return answer


@pytest.mark.parametrize("job", JOBS)
def test_a_planner_that_is_cancelled_at_once_claims_nothing(job):
    answer = asked(job, SetAfter(0))
    assert answer.cut_short
    assert "the search was cut short by the caller" in answer.notes
    assert getattr(answer, "status", "unknown") in ("gave-up", "unknown")


@pytest.mark.parametrize("job", ["evacuate", "repair", "rebalance"])
def test_a_cancelled_planner_keeps_the_moves_that_it_has(job, monkeypatch):
    monkeypatch.setattr(deadline, "_GRACE_AFTER_CANCEL", 60)  # so that a busy machine will do
    whole = asked(job, None)
    found = (len(asked(job, SetAfter(2**n)).moves) for n in range(2, 8))
    assert any(0 < count < len(whole.moves) for count in found)


@pytest.mark.parametrize("job", JOBS)
def test_cancel_must_be_an_event(job):
    with pytest.raises(InvalidInput, match="cancel"):
        asked(job, True)


CROWDED = cluster("A", "B", *(vm(key, "A", 2, 2) for key in "wxyz"))


def test_what_is_held_stays_for_the_reason_given():
    plan = planning.evacuate(scheduler(CROWDED), ["A"], hold={"x": "it is cooling down"})
    assert stranded(plan) == ["x"]
    assert "it is cooling down" in plan.stranded[0].reason


def test_only_what_is_movable_moves():
    assert routes(planning.rebalance(scheduler(CROWDED), movable=["y"])) == ["y>B"]


def test_loads_and_overhead_replace_what_was_measured():
    loads = {key: {"cpu": 1} for key in "wxyz"} | {"y": {"cpu": 3}}
    ask = {"classes": ["cpu"], "basis": "usage", "loads": loads}
    assert routes(planning.rebalance(scheduler(CROWDED), **ask)) == ["y>B"]
    assert not planning.rebalance(scheduler(CROWDED), **ask, overhead={"B": {"cpu": 6}}).moves


@pytest.mark.parametrize("given", [{"hold": {"v": "?"}}, {"movable": ["v"]}, {"loads": {"v": {}}}])
def test_an_unknown_resource_is_refused(given):
    with pytest.raises(InvalidInput, match="'v'"):
        planning.rebalance(scheduler(CROWDED), **given)


IN_THE_WAY = {
    "expendable": ({"expendable": True}, {}, "x would fit on B if you stopped y (expendable)"),
    "lower priority": ({}, {"priority": 5}, "x would fit on B if you stopped y (priority 0)"),
    "the same priority": ({}, {}, None),
    "pinned": ({"mobility": "pinned"}, {"priority": 5}, None),
}


@pytest.mark.parametrize(("theirs", "ours", "advice"), IN_THE_WAY.values(), ids=IN_THE_WAY)
def test_a_plan_evicts_nobody_and_names_whom_to_stop(theirs, ours, advice):
    guests = vm("x", "A", 10, **ours), vm("y", "B", 10, **theirs), vm("z", "B", 4)
    plan = planning.evacuate(scheduler(cluster("A", "B", *guests)), ["A"])
    assert (plan.moves, stranded(plan)) == ((), ["x"])
    assert [note for note in plan.notes if "if you stopped" in note] == [advice] * bool(advice)


def test_headroom_that_is_cut_short_has_a_sound_count():
    hosts = [host(f"h{n}", 64) for n in range(20)]
    planner = scheduler(cluster(*hosts, *(vm(f"v{n}", f"h{n}", 8) for n in range(20))))
    answer = planning.headroom(planner, NEW, cancel=SetAfter(0))
    assert answer.cut_short
    assert 200 < answer.count <= (19 * 64 - 20 * 8) * GIB // NEW.demand["memory"]
    for name, count in answer.hosts.items():
        planner.place_all([NEW.replaced(id=f"{name}-{n}") for n in range(count)], among=[name])
    assert planning.resilience(planner).status == "safe"
