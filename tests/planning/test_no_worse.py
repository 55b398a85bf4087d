"""By default no planner makes a loss fatal in silence, nor if it need not. Brute force judges."""

import itertools
import random

import pytest

from placement_sched import planning
from placement_sched.planning.planners.place_surviving import place_surviving
from tests.planning.capacity.oracle import Guest, Node, World
from tests.planning.kit import apart, cluster, host, routes, scheduler, vm


def world_of(seed):
    """Four unlike nodes, about half full, with large guests among small ones."""
    chance = random.Random(seed)
    nodes = tuple(Node(f"h{n}", 32, chance.choice((12, 16, 24)), False, "a") for n in range(4))
    world = World(nodes, {}, False)
    for number in range(7):
        guest = Guest(f"vm{number}", chance.randint(1, 4), chance.choice((1, 2, 3, 4, 6, 10)))
        if takers := [node for node in nodes if world.takes(node, guest)]:
            world = world.put(guest, chance.choice(takers))
    return world


def outcome(world, plan):
    return world.after(plan).without(list(map(world.node, plan.emptied)))


def told(answer):
    return {name for loss in answer.becomes_fatal for name in loss.lost}


SEEDS = [pytest.param(range(24), id="few"), pytest.param(range(24, 400), marks=pytest.mark.slow)]


@pytest.mark.parametrize("seeds", SEEDS)
@pytest.mark.parametrize("job", [planning.rebalance, planning.consolidate])
def test_optional_moves_make_no_loss_fatal(job, seeds):
    moved = harmful_if_off = 0
    for world in map(world_of, seeds):
        plan = job(world.scheduler())
        assert outcome(world, plan).fatal() <= world.fatal()
        assert (plan.status, plan.becomes_fatal) == ("complete", ())
        moved += bool(plan.moves)
        if not harmful_if_off:
            unguarded = outcome(world, job(world.scheduler(), survive=0))
            harmful_if_off += not unguarded.fatal() <= world.fatal()
    assert moved and harmful_if_off


@pytest.mark.parametrize("seeds", SEEDS)
def test_an_evacuation_does_no_harm_that_other_targets_would_avoid_and_tells_of_the_rest(seeds):
    warned = spared = 0
    for world in map(world_of, seeds):
        plan, first = planning.evacuate(world.scheduler(), ["h0"]), world.nodes[0]
        leaving = [guest for guest, node in world.where.items() if node == first]
        if not leaving or plan.status != "complete":
            continue
        before = world.fatal()
        assert told(plan) == outcome(world, plan).fatal() - before
        if told(plan):
            warned += 1
            assert all(end.fatal() - before for end in world.without([first]).packings(leaving))
        elif not spared:
            unguarded = planning.evacuate(world.scheduler(), ["h0"], survive=0)
            spared += bool(outcome(world, unguarded).fatal() - before)
    assert warned and spared


@pytest.mark.parametrize("seeds", SEEDS)
def test_a_placement_does_no_harm_that_another_host_would_avoid_and_tells_of_the_rest(seeds):
    warned = 0
    for world, gib in zip(map(world_of, seeds), itertools.cycle((2, 4, 6, 8)), strict=False):
        guest, before = Guest("new", 1, gib), world.fatal()
        if harm := {end.where[guest].name: end.fatal() - before for end in world.packings([guest])}:
            placed = place_surviving(world.scheduler(), guest.resource())
            assert told(placed) == harm[placed.decision.host]
            assert not told(placed) or all(harm.values())
            warned += bool(told(placed))
    assert warned


def test_a_repair_leaves_the_only_refuge_free():
    hosts = [host("a", 8), host("big", 16), host("refuge", 14), host("small", 4)]
    guests = [vm("x", "a", 3), vm("y", "a", 3), vm("db", "big", 13), vm("z", "small", 1)]
    document = cluster(*hosts, *guests, apart("x", "y"))
    assert routes(planning.repair(scheduler(document), survive=0))[0].endswith(">refuge")
    plan = planning.repair(scheduler(document))
    assert (plan.status, len(plan.moves), plan.becomes_fatal) == ("complete", 1, ())
    assert plan.moves[0].target != "refuge"


def test_a_repair_that_must_make_a_loss_fatal_says_so():
    hosts = [host("a", 6), host("big", 13), host("refuge", 14)]
    guests = [vm("x", "a", 3), vm("y", "a", 3), vm("db", "big", 13)]
    plan = planning.repair(scheduler(cluster(*hosts, *guests, apart("x", "y"))))
    assert plan.status == "complete"
    assert "big" in told(plan)
    assert any("losing big becomes fatal" in note for note in plan.notes)
