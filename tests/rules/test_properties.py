"""Random clusters under each kind of rule: every answer agrees with brute force."""

import pytest
from hypothesis import Phase, assume, given, settings
from hypothesis import strategies as st

from placement_sched import planning
from placement_sched.audit import audit
from placement_sched.exceptions import NoValidHost
from placement_sched.planning.search import strategy
from tests.planning.kit import cluster, scheduler, vm
from tests.rules.oracle import KINDS, World, clusters, rule_of

# Shrinking a failure would run a planner and a brute force for many minutes.
FEWER = settings(max_examples=settings().max_examples // 4, phases=[Phase.generate])
each_kind = pytest.mark.parametrize("kind", KINDS)


def unplace(document, *ids):
    resources = [r | {"host": None} if r["id"] in ids else r for r in document["resources"]]
    return document | {"resources": resources}


@each_kind
@FEWER
@given(data=st.data())
def test_a_placement_may_go_just_where_the_rule_allows(kind, data):
    document = unplace(data.draw(clusters(kind, calm=kind == "gang")), "r0")
    world, explanation = World(document), scheduler(document).explain("r0")
    allowed = {name for name in world.hosts if world.allows(world.start, {"r0": name})}
    assert {each.host for each in explanation.hosts if not each.filters} == allowed
    assert all(all(each.reasons) for each in explanation.hosts)


@each_kind
@FEWER
@given(data=st.data())
def test_moves_and_check_follow_the_state_through_any_history(kind, data):
    document = data.draw(clusters(kind))
    world, s = World(document), scheduler(document)
    where = dict(world.start)
    for key in data.draw(st.lists(st.sampled_from(sorted(where)), min_size=1, max_size=4)):
        allowed = [name for name in world.hosts if world.allows(where, {key: name})]
        assert [name for name, check in s.motion_info(key).items() if check.allowed] == allowed
        if allowed:
            where[key] = s.move(key, data.draw(st.sampled_from(allowed))).host
            s.manager.finish_move(key)
        broken = [f for f in audit(s) if f.kind == "violation" and f.rules == ("rule",)]
        assert bool(broken) != world.holds(where)


def check_evacuation(document):
    world, plan = World(document, ["h0"]), planning.evacuate(scheduler(document), ["h0"], survive=0)
    left, (_, moves) = min((list(w.values()).count("h0"), cost) for cost, w in world.reachable())
    assert list(world.replay(plan).values()).count("h0") == len(plan.stranded) == left
    assert plan.status == ("impossible" if left else "complete")
    assert left or len(plan.moves) == moves


def check_repair(document):
    world, plan = World(document), planning.repair(scheduler(document), survive=0)
    best = next((cost for cost, where in world.reachable() if world.is_repaired(where)), None)
    assert world.is_repaired(world.replay(plan)) == (best is not None)
    assert plan.status == ("impossible" if best is None else "complete")
    assert plan.stranded if best is None else len(plan.moves) == best[1]


@each_kind
@FEWER
@given(data=st.data())
def test_evacuation_is_the_best_possible(kind, data):
    check_evacuation(data.draw(clusters(kind, resources=(2, 4))))


@each_kind
@FEWER
@given(data=st.data())
def test_repair_is_the_shortest_possible(kind, data):
    check_repair(data.draw(clusters(kind, resources=(2, 4))))


@pytest.mark.parametrize("kind", ["gang", "spread"])
@FEWER
@given(data=st.data())
def test_the_solver_agrees_when_it_goes_first(kind, data):
    document = data.draw(clusters(kind, resources=(2, 4)))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(strategy, "_FEW_STATES", 0.5)
        check_evacuation(document)
        check_repair(document)


@each_kind
@FEWER
@given(data=st.data(), by=st.sampled_from([None, "rack"]))
def test_resilience_finds_exactly_the_fatal_losses(kind, data, by):
    document = data.draw(clusters(kind, calm=True))
    assume(any(each["labels"] for each in document["hosts"]))
    losses, fatal = {}, set()
    for each in document["hosts"]:
        losses.setdefault(each["labels"].get(by) if by else each["name"], []).append(each["name"])
    for lost in map(tuple, losses.values()):
        states = World(document, lost=lost).reachable(lambda w, key, lost=lost: w[key] in lost)
        if all(set(where.values()) & set(lost) for _, where in states):
            fatal.add(lost)
    result = planning.resilience(scheduler(document), by=by)
    assert {failure.lost for failure in result.failures} == fatal
    assert result.decided == result.losses


@FEWER
@given(clusters("gang", calm=True, resources=(3, 6)))
def test_a_batch_finds_the_rack_where_its_whole_gang_fits(document):
    members = World(document).members
    document = unplace(document, *members)
    world, s = World(document), scheduler(document)
    states = world.reachable(lambda where, key: where[key] is None)
    ends = [where for _, where in states if None not in where.values()]
    packing = planning.pack(s, members)
    assert world.start | packing.placements in (ends or [world.start])
    try:
        assert world.start | {d.resource: d.host for d in s.place_all(members)} in ends
    except NoValidHost:
        assert not ends
        assert not any(s.manager.resource(key).host for key in members)


@FEWER
@given(st.integers(1, 3), st.integers(0, 2), st.lists(st.booleans(), min_size=3, max_size=8))
def test_no_wave_exceeds_a_budget(most, stopped, live):
    labels, old = {"app": "x"}, [f"old{n}" for n in range(len(live))]
    members = [vm(f"r{n}", old[n], labels=labels, live_migration=x) for n, x in enumerate(live)]
    resting = [vm(f"s{n}", "new0", labels=labels, state="stopped") for n in range(stopped)]
    budget = rule_of("budget", max_unavailable=most)
    document = cluster(*old, *(f"new{n}" for n in range(8)), *members, *resting, budget)
    plan = planning.evacuate(scheduler(document), old, survive=0)
    restarts = [sum(move.mode == "relocate" for move in wave) for wave in plan.waves]
    assert max(restarts, default=0) == max(min(most - stopped, live.count(False)), 0)
    assert len(plan.stranded) == (0 if most > stopped else live.count(False))
    assert plan.status == ("impossible" if plan.stranded else "complete")
