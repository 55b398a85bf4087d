"""A controller that makes only the moves that someone has approved."""

from datetime import timedelta

import pytest

from placement_sched.exceptions import Refused
from tests.acting.control.kit import World, broken, hot


def asking(world, conf=None, url=None):
    controller = world.controller(conf, url, execute=False, approve=True)
    controller.step()
    return controller


def advised(controller):
    return [
        " ".join(f"{move.resource}:{move.source}>{move.target}" for move in each.moves)
        for each in controller.advice
    ]


def draining(hosts="abc", rules=(), **guests):
    world = World(hosts, rules, **guests or {"p": ("a",), "q": ("a",), "r": ("a",)})
    world.hosts["a"]["state"] = "maintenance"
    return world


@pytest.mark.parametrize("order", [(0, 1, 2), (2, 1, 0), (1, 2, 0)])
def test_only_what_is_approved_moves_and_to_the_host_that_was_shown(order):
    controller = asking(world := draining())
    advice, shown = controller.advice, advised(controller)
    assert {each.status for each in world.run(controller, 180, every=20)} == {"advised"}
    assert (world.moves, [each.id for each in controller.advice]) == ([], [a.id for a in advice])
    for done, index in enumerate(order, 1):
        assert controller.approve(advice[index].id).status == "approved"
        assert controller.step().status == "acted"
        assert world.moves == [shown[n] for n in order[:done]]
    assert (controller.step().status, controller.advice) == ("idle", ())
    with pytest.raises(Refused, match="does not stand"):
        controller.approve(advice[0].id)


def test_a_move_for_balance_is_approved_too():
    controller = asking(world := hot())
    world.run(controller, 120)
    shown = advised(controller)[0]
    controller.approve(controller.advice[0].id)
    assert (controller.step().status, world.moves) == ("acted", [shown])


CHANGES = {
    "the rule is gone": lambda world, move: world.rest.update(rules=[]),
    "the other has left": lambda world, move: world.guests[
        "q" if move.resource == "p" else "p"
    ].update(host="d"),
    "the target is full": lambda world, move: world.add(
        "new", move.target, 0, {"demand": {"memory": "31G"}}
    ),
    "the target is closed": lambda world, move: world.hosts[move.target].update(
        state="maintenance"
    ),
    "it would now restart": lambda world, move: world.guests[move.resource].update(
        live_migration=False
    ),
    "the quorum is lost": lambda world, move: world.rest.update(quorum={"quorate": False}),
    "an hour has passed": lambda world, move: setattr(
        world, "time", world.time + timedelta(hours=1)
    ),
}


@pytest.mark.parametrize("change", CHANGES)
def test_an_approved_move_is_checked_again(change):
    world = broken()
    world.hosts["d"] = dict(world.hosts["c"])
    controller = asking(world)
    [advice] = controller.advice
    controller.approve(advice.id)
    CHANGES[change](world, advice.moves[0])
    world.run(controller, 15)
    assert world.moves == []
    assert advice.id not in [each.id for each in controller.advice]
    assert [a.status for a in controller.history if a.status != "advised"] == [
        "approved",
        "expired",
    ]


def test_advice_that_no_round_renews_expires():
    controller = asking(world := broken())
    [advice] = controller.advice
    world.time = advice.expires
    assert controller.advice == ()
    with pytest.raises(Refused, match="expired"):
        controller.approve(advice.id)


def test_a_rejection_brings_other_advice_and_lasts_for_the_cool_down():
    controller, seen = asking(world := broken()), set()
    for _ in "pq":
        [advice] = controller.advice
        controller.approve(advice.id)
        seen.add(controller.reject(advice.id).moves[0].resource)
        result = controller.step()
    assert (seen, world.moves, controller.advice) == ({"p", "q"}, [], ())
    assert "someone rejected its move" in result.reason
    world.time += timedelta(hours=12)
    assert controller.step().status == "advised"


def test_a_rejected_balance_does_not_hold_up_a_repair():
    controller = asking(world := hot())
    world.run(controller, 120)
    kept = controller.reject(controller.advice[0].id).moves[0].resource
    controller.step()
    assert kept not in " ".join(advised(controller))
    world.hosts["a"]["state"] = "maintenance"
    controller.step()
    assert kept in " ".join(advised(controller))


def test_resources_that_stay_together_share_one_answer():
    together = [{"name": "pair", "type": "affinity", "resources": ["p", "q"]}]
    controller = asking(world := draining(rules=together))
    assert [len(each.moves) for each in controller.advice] == [2, 1]
    controller.approve(controller.advice[0].id)
    controller.step()
    assert sorted(move[0] for move in world.moves) == ["p", "q"]


def test_a_move_that_needs_an_earlier_one_is_advised_after_it(configured):
    def guest(host, gib):
        return host, 0, {"demand": {"memory": f"{gib}G"}}

    world = draining(big=guest("a", 30), x=guest("b", 10), y=guest("c", 10))
    controller = asking(world, configured("placement_sched_control", survive=0))
    for _ in range(2):
        [advice] = controller.advice
        controller.approve(advice.id)
        assert controller.step().status == "acted"
        controller.step()
    assert (len(world.moves), world.moves[1][:5]) == (2, "big:a")


def test_a_pause_ends_approvals():
    controller = asking(world := broken())
    controller.approve(controller.advice[0].id)
    controller.pause()
    controller.resume()
    controller.step()
    assert ([each.status for each in controller.advice], world.moves) == (["awaiting"], [])


def test_a_standby_takes_an_approval_for_the_one_that_acts(tmp_path):
    world, url = broken(), f"sqlite:///{tmp_path}/state.db"
    with asking(world, url=url) as acting, asking(world, url=url) as standby:
        standby.approve(acting.advice[0].id)
        assert [each.step().status for each in (standby, acting)] == ["standby", "acted"]
        assert (len(world.moves), standby.advice) == (1, ())


@pytest.mark.parametrize("execute", [False, True])
def test_other_controllers_take_no_approval(execute):
    with pytest.raises(Refused, match="--approve"):
        broken().controller(execute=execute).approve("any")
