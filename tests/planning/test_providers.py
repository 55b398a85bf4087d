"""Providers bind every planner, and plans carry the assignment."""

import itertools
from collections import Counter

from hypothesis import given, settings
from hypothesis import strategies as st

from placement_sched import planning
from tests.planning.kit import GIB, cluster, host, routes, scheduler, vm


def gpu_host(name, cards):
    return host(name, providers=[{"name": f"gpu{n}", "capacity": {"gpu": 1}} for n in range(cards)])


def job(name, on, tenths, card=0):
    needs = {"card": {"demand": {"gpu": tenths / 10}}}
    return vm(name, on, needs=needs, assignment={"card": [f"gpu{card}"]})


def replayed(document, plan):
    """Follow the plan by its own assignments. No card may ever be overbooked."""
    sizes = {
        r["id"]: round(r["needs"]["card"]["demand"]["gpu"] * 10) for r in document["resources"]
    }
    cards = {r["id"]: (r["host"], r["assignment"]["card"][0]) for r in document["resources"]}
    for wave in plan.waves:
        going = {move.resource: (move.target, move.assignment["card"][0]) for move in wave}
        used = Counter()
        for key, card in (*cards.items(), *going.items()):
            used[card] += sizes[key]
        assert max(used.values()) <= 10
        cards |= going
    return cards


def test_room_that_is_split_over_devices_is_no_room():
    document = cluster(
        gpu_host("A", 1), gpu_host("B", 2), job("x", "A", 8), job("p", "B", 6), job("q", "B", 6, 1)
    )
    plan = planning.evacuate(scheduler(document), ["A"])
    assert (plan.status, plan.moves) == ("impossible", ())
    assert "on one" in plan.stranded[0].reason
    assert planning.resilience(scheduler(document)).status == "unsafe"


def test_balancing_keeps_to_the_devices():
    jobs = [job(f"j{n}", "A", 6, n) for n in range(4)]
    document = cluster(gpu_host("A", 4), gpu_host("B", 2), job("p", "B", 5), *jobs)
    plan = planning.rebalance(scheduler(document), classes=["memory"])
    assert [dict(move.assignment) for move in plan.moves] == [{"card": ("gpu1",)}]


def test_a_plan_says_which_disks_it_copies(tmp_path):
    def disk(name, storage):
        return vm(name, "A", needs={"root": {"demand": {"disk": 50 * GIB}, "requires": [storage]}})

    local = [{"name": "lvm", "capacity": {"disk": 80 * GIB}, "traits": ["lvm"]}]
    ceph = {"name": "ceph", "capacity": {"disk": 60 * GIB}, "traits": ["ceph"], "hosts": ["A", "B"]}
    hosts = [host(name, providers=local) for name in "AB"]
    document = cluster(*hosts, disk("x", "lvm"), disk("y", "ceph")) | {"providers": [ceph]}
    plan = planning.evacuate(scheduler(document), ["A"])
    assert (routes(plan), plan.disk_to_copy) == (["x>B", "y>B"], 50 * GIB)
    assert [move.assignment["root"] for move in plan.moves] == [("lvm",), ("ceph",)]
    (cause,) = planning.resilience(scheduler(document)).causes
    assert (cause.kind, cause.resources) == ("data", ("x",))
    apart = [ceph | {"hosts": ["A"]}, ceph | {"name": "other", "hosts": ["B"]}]
    (cause,) = planning.resilience(scheduler(document | {"providers": apart})).causes
    assert (cause.kind, cause.resources) == ("data", ("x", "y"))
    planning.save_plan(plan, tmp_path / "plan.json")
    assert planning.load_plan(tmp_path / "plan.json") == plan


@st.composite
def gpu_clusters(draw):
    cards = {name: draw(st.integers(1, 2)) for name in "ABC"}
    free = {(name, n): 10 for name, count in cards.items() for n in range(count)}
    jobs = []
    for n, size in enumerate(draw(st.lists(st.sampled_from([3, 4, 6, 7]), min_size=3, max_size=5))):
        if fitting := [card for card, left in free.items() if left >= size]:
            card = draw(st.sampled_from(fitting))
            free[card] -= size
            jobs.append(job(f"j{n}", card[0], size, card[1]))
    return cluster(*itertools.starmap(gpu_host, cards.items()), *jobs)


def can_empty(document, *, bystanders):
    """Whether any sequence of moves, to any cards, empties A."""
    sizes = [round(r["needs"]["card"]["demand"]["gpu"] * 10) for r in document["resources"]]
    cards = [(h["name"], p["name"]) for h in document["hosts"][1:] for p in h["providers"]]
    start = tuple((r["host"], r["assignment"]["card"][0]) for r in document["resources"])
    seen, waiting = {start}, [start]
    for state in waiting:
        if all(name != "A" for name, _ in state):
            return True
        for (n, place), card in itertools.product(enumerate(state), cards):
            used = sum(size for size, other in zip(sizes, state, strict=True) if other == card)
            after = (*state[:n], card, *state[n + 1 :])
            movable = card[0] != place[0] and (bystanders or place[0] == "A")
            if movable and used + sizes[n] <= 10 and after not in seen:
                seen.add(after)
                waiting.append(after)
    return False


@settings(max_examples=settings().max_examples // 2)
@given(gpu_clusters())
def test_plans_over_devices_agree_with_brute_force(document):
    plan = planning.evacuate(scheduler(document), ["A"])
    replayed(document, plan)
    assert plan.status == ("complete" if can_empty(document, bystanders=True) else "impossible")
    fatal = [failure.lost for failure in planning.resilience(scheduler(document)).failures]
    assert (("A",) in fatal) != can_empty(document, bystanders=False)
