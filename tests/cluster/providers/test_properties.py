"""Decisions with providers, against trying every assignment."""

import contextlib
import itertools

from hypothesis import given
from hypothesis import strategies as st

from placement_sched import Affinity, Host, Resource
from placement_sched.cluster.providers.search import AssignmentSearch, Pick
from placement_sched.exceptions import NoValidHost
from tests.cluster.providers import brute_force
from tests.cluster.providers.kit import scheduler_for


def document(scheduler):
    """The state, once it is clear that nothing is overbooked and every assignment is valid."""
    cluster = scheduler.manager.snapshot().to_dict()
    assert not brute_force.overbooked(cluster, cluster["resources"])
    return cluster


def passing(scheduler, resource):
    return {candidate.host for candidate in scheduler.rank(Resource.from_dict(resource))}


def names(cluster):
    return [host["name"] for host in cluster["hosts"]]


def check_place(scheduler, resource):
    cluster = document(scheduler)
    expected = {host for host in names(cluster) if brute_force.fits(cluster, [resource], host)}
    assert passing(scheduler, resource) == expected
    try:
        decision = scheduler.place(Resource.from_dict(resource))
    except NoValidHost as refusal:
        assert not expected
        assert "gave up" not in str(refusal.explanation.to_dict())
    else:
        valid = brute_force.assignments(cluster, resource, decision.host)
        assert {need: set(some) for need, some in decision.assignment.items()} in [
            {need: set(some) for need, some in each.items()} for each in valid
        ]


def check_move(scheduler, data, key):
    cluster = document(scheduler)
    mover = next(r for r in cluster["resources"] if r["id"] == key)
    if "target" in mover:
        data.draw(st.sampled_from([scheduler.manager.finish_move, scheduler.manager.abort_move]))(
            key
        )
        return
    allowed = {host for host, check in scheduler.motion_info(key).items() if check.allowed}
    others = set(names(cluster)) - {mover["host"]}
    assert allowed == {host for host in others if brute_force.fits(cluster, [mover], host)}
    if allowed:
        decision = scheduler.move(key, data.draw(st.sampled_from(sorted(allowed))))
        assert decision.assignment == scheduler.manager.resource(key).target_assignment


@given(cluster=brute_force.clusters(), data=st.data())
def test_a_host_passes_exactly_if_some_assignment_fits(cluster, data):
    scheduler = scheduler_for(cluster)
    manager = scheduler.manager
    for number in range(8):
        placed = [resource.id for resource in manager.snapshot().resources]
        steps = ["place", "place", "move", "move", "stop", "resize", "release", "host"]
        step = data.draw(st.sampled_from(steps)) if placed else "place"
        key = data.draw(st.sampled_from(placed)) if placed else None
        if step == "place":
            check_place(scheduler, data.draw(brute_force.resources(f"r{number}")))
        elif step == "move":
            check_move(scheduler, data, key)
        elif step == "release":
            manager.release(key)
        elif step == "host":
            empty = set(names(document(scheduler))).difference(
                *((r.host, r.target) for r in manager.snapshot().resources)
            )
            manager.add_host(Host.from_dict(cluster["hosts"][0] | {"name": f"new{number}"}))
            for name in sorted(empty)[:1]:
                manager.remove_host(name)
        elif manager.resource(key).target is None:
            with contextlib.suppress(NoValidHost):
                if manager.resource(key).state == "stopped":
                    scheduler.start(key)
                elif step == "stop":
                    manager.update_resource(key, state="stopped")
                else:
                    scheduler.resize(key, {"gpu": manager.resource(key).demand["gpu"] + 1})
    document(scheduler)


@given(cluster=brute_force.clusters(), data=st.data())
def test_a_group_goes_where_all_of_it_fits_together(cluster, data):
    group = [data.draw(brute_force.resources(key, most_needs=1)) for key in "ab"]
    scheduler = scheduler_for(cluster)
    scheduler.manager.add_rule(Affinity("together", ["a", "b"]))
    expected = {host for host in names(cluster) if brute_force.fits(cluster, group, host)}
    try:
        first, second = scheduler.place_all(map(Resource.from_dict, group))
    except NoValidHost:
        assert not expected
        return
    assert first.host == second.host in expected
    now = document(scheduler)
    allowed = {host for host, check in scheduler.motion_info("a").items() if check.allowed}
    others = set(names(now)) - {first.host}
    assert allowed == {host for host in others if brute_force.fits(now, now["resources"], host)}
    if allowed:
        scheduler.move("a")
        document(scheduler)


@given(
    free=st.lists(st.integers(3, 9), min_size=2, max_size=4),
    wanted=st.lists(
        st.tuples(st.integers(1, 5), st.integers(1, 2), st.sets(st.integers(0, 3), max_size=1)),
        min_size=2,
        max_size=5,
    ),
)
def test_the_search_solves_tight_packings(free, wanted):
    lines = [[n for n in range(len(free)) if n not in barred] for _, _, barred in wanted]
    picks = [
        pick
        for need, (size, count, _) in enumerate(wanted)
        for pick in [Pick(need, lines[need], {"gpu": size}, {}, None)] * count
    ]

    def fits(chosen):
        taken = list(zip(picks, chosen, strict=True))
        return all(
            sum(pick.takes["gpu"] for pick, there in taken if there == line) <= room
            for line, room in enumerate(free)
        )

    every = (itertools.combinations(lines[n], count) for n, (_, count, _) in enumerate(wanted))
    exists = any(fits(sum(choice, ())) for choice in itertools.product(*every))
    found = AssignmentSearch(picks, {"gpu": free}, {}, [()] * len(free), len(free)).run()
    assert (found is not None) == exists
    assert found is None or fits(found)
