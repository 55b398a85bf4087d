"""The controller when a host falls silent, a target refuses, or a budget forbids a restart."""

from datetime import timedelta

import pytest

from placement_sched.drivers.base import TargetRefused
from tests.acting.control.kit import World, broken


def sized(gib, **more):
    return {"demand": {"cpu": 1, "memory": f"{gib}G"}, **more}


def overloaded(**lost):
    """Host a is at 125%, and d is silent. Only b has room for more than 10 GiB."""
    guests = {"large": ("a", 0, sized(32)), "small": ("a", 0, sized(8)), "old": ("c", 0, sized(22))}
    world = World("abcd", **guests, lost=("d", 0, lost))
    world.hosts["d"]["state"] = "unknown"
    return world


@pytest.mark.parametrize(
    ("lost", "moves"),
    [
        pytest.param(sized(30, ha=False), ["small:a>b"], id="outside HA"),
        pytest.param({"demand_unknown": True, "ha": False}, ["small:a>b"], id="of unknown size"),
        pytest.param(sized(30), ["small:a>c"], id="HA needs b"),
    ],
)
def test_beside_a_silent_host_it_repairs_and_keeps_room_for_ha(configured, lost, moves):
    world = overloaded(**lost)
    result = world.controller(configured("placement_sched_control", survive=0)).step()
    assert (result.status, world.moves) == ("acted", moves)
    assert "the state of d is unknown" in result.reason


def test_a_broken_rule_waits_for_ha_but_not_for_good():
    world = broken(z=("c",))
    world.hosts["c"]["state"] = "unknown"
    controller = world.controller()
    assert controller.step().status == "waiting"
    world.time += timedelta(minutes=6)
    assert (controller.step().status, len(world.moves)) == ("acted", 1)


@pytest.mark.parametrize(
    ("refusing", "status", "outcomes"),
    [("b", "acted", ["refused", "moved"]), ("bc", "failed", ["refused"] * 2)],
)
def test_a_target_that_refuses_is_left_out_of_the_next_plan(refusing, status, outcomes):
    world = broken()
    move = world.move

    def choosy(resource, source, target, mode):
        if target in refusing:
            raise TargetRefused(f"{target} lacks a CPU flag")
        move(resource, source, target, mode)

    world.move = choosy
    controller = world.controller()
    result = controller.step()
    assert (result.status, [action.status for action in result.actions]) == (status, outcomes)
    assert "lacks a CPU flag" in result.actions[0].detail
    later = [action for _ in "12" for action in controller.step().actions]
    tried = [(action.resource, action.target) for action in (*result.actions, *later)]
    assert len(tried) == len(set(tried))


@pytest.mark.parametrize(("state", "restarts"), [("running", 1), ("stopped", 0)])
def test_a_repair_restarts_nothing_past_a_disruption_budget(configured, state, restarts):
    budget = {"name": "web", "type": "disruption-budget", "resources": ["v", "w"]}
    world = World(
        rules=[budget], v=("a", 0, {"live_migration": False}), w=("b", 0, {"state": state})
    )
    world.hosts["a"]["state"] = "maintenance"
    world.controller(configured("placement_sched_control", restart_to_repair=True)).step()
    assert len(world.moves) == restarts


@pytest.mark.parametrize(("budget", "moves"), [(1, []), (2, ["v:a>b", "w:a>b"])])
def test_a_gang_changes_its_zone_whole_or_not_at_all(configured, budget, moves):
    gang = {"name": "job", "type": "affinity", "resources": ["v", "w"], "across": "zone"}
    world = World("ab", rules=[gang], v=("a",), w=("a",))
    world.hosts["a"] |= {"state": "maintenance", "labels": {"zone": "east"}}
    world.hosts["b"] |= {"labels": {"zone": "west"}}
    conf = configured("placement_sched_control", max_moves_per_hour=budget, survive=0)
    result = world.controller(conf).step()
    assert (sorted(world.moves), result.status == "failed") == (moves, False)
