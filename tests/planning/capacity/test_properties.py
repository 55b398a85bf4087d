"""The capacity planners against brute force."""

import itertools

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from placement_sched.exceptions import NoValidHost
from placement_sched.planning import consolidate, headroom, make_room, pack
from placement_sched.planning.planners.place_surviving import place_surviving
from tests.planning.capacity.oracle import guests, worlds

quick = settings(max_examples=20, deadline=None, derandomize=True, phases=[Phase.generate])
# How many fail at once, and whether they are racks.
LOSSES = st.sampled_from([(1, None), (0, None), (1, "rack"), (2, None)])
FOREVER = float("inf")


@quick
@given(worlds(residents=(0, 4), gib=(1, 4)), guests(gib=(3, 6)), LOSSES)
def test_headroom_is_the_most_that_fit_safely(world, guest, loss):
    answer = headroom(world.scheduler(), guest.resource(), *loss, time_limit=FOREVER)

    world = world.excused(loss[1])
    filled = world.with_copies(guest, answer.hosts)
    assert filled is not None
    assert sum(answer.hosts.values()) == answer.count
    assert filled.survives(*loss) or not answer.count
    assert answer.count == world.most_copies(guest, *loss) <= answer.at_most
    assert answer.count == answer.at_most or world.capped


@quick
@given(
    worlds(residents=(0, 3)),
    st.integers(1, 5).flatmap(lambda count: st.tuples(*(guests(f"new{n}") for n in range(count)))),
)
def test_pack_places_the_most_on_the_fewest_hosts(world, batch):
    packing = pack(world.scheduler(), [guest.resource() for guest in batch], FOREVER)

    end, by_id = world, {guest.id: guest for guest in batch}
    for key, name in packing.placements.items():
        end = end.put(by_id[key], world.node(name))
    assert sorted([*packing.placements, *packing.unplaced]) == sorted(by_id)
    best = min(
        (-size, len({each.where[guest] for guest in some}))
        for size in range(len(batch) + 1)
        for some in itertools.combinations(batch, size)
        for each in world.packings(some)
    )
    assert (-len(packing.placements), len(set(packing.placements.values()))) == best
    assert packing.at_least <= best[1]


@quick
@given(worlds(nodes=(3, 4), residents=(1, 5), gib=(1, 4)), LOSSES)
def test_consolidate_empties_the_most_hosts(world, loss):
    plan = consolidate(world.scheduler(), *loss, time_limit=FOREVER)

    if not world.survives(*loss):
        assert (plan.moves, plan.emptied) == ((), ())
        assert plan.status != "complete"
        return
    end, off = world.after(plan), list(map(world.node, plan.emptied))
    assert plan.status == "complete"
    assert not set(off) & set(end.where.values())
    assert end.without(off).survives(*loss)
    for each, _ in world.reachable():
        empty = set(world.nodes) - set(each.where.values())
        for more in itertools.combinations(empty, len(off) + 1):
            assert not each.without(more).survives(*loss)


@quick
@given(worlds(nodes=(2, 3), residents=(3, 5), gib=(1, 4)), guests(gib=(5, 9)), st.integers(0, 1))
def test_make_room_takes_the_fewest_moves(world, guest, lose):
    plan = make_room(world.scheduler(), guest.resource(), FOREVER, survive=lose)

    def has_room(each):
        return any(placed.survives(lose) for placed in each.packings([guest]))

    fewest = next((moves for each, moves in world.reachable() if has_room(each)), None)
    if fewest is None or not world.survives(lose):
        assert plan.status != "complete"
        assert not plan.moves
    else:
        assert (plan.status, len(plan.moves)) == ("complete", fewest)
        assert has_room(world.after(plan))


@quick
@given(worlds(nodes=(3, 4), gib=(1, 4)), guests(), LOSSES)
def test_place_surviving_finds_a_safe_host_if_there_is_one(world, guest, loss):
    scheduler = world.scheduler()
    before = scheduler.manager.snapshot()
    world = world.excused(loss[1])
    safe = {each.where[guest].name for each in world.packings([guest]) if each.survives(*loss)}

    if safe:
        assert place_surviving(scheduler, guest.resource(), *loss).decision.host in safe
        assert guest.id in scheduler.manager
    else:
        with pytest.raises(NoValidHost):
            place_surviving(scheduler, guest.resource(), *loss)
        assert scheduler.manager.snapshot() == before
