"""`check_driver` passes a driver that keeps the contract, and names what another one breaks."""

import copy
import secrets

import pytest

from placement_sched.drivers import MoveFailed, load_driver
from placement_sched.exceptions import InvalidInput
from placement_sched.testing import check_driver
from tests.acting.control.kit import World


def test_a_sound_driver_passes_and_leaves_the_cluster_as_it_was():
    world = World(pinned=("a", 0, {"mobility": "pinned"}), x=("b",))
    before = copy.deepcopy(world.guests)
    check_driver(world)
    assert (world.moves[0], world.guests) == ("x:b>a", before)


def refuse_a_repeat(self, resource, source, target, mode):
    if self.guests[resource.id]["host"] != source:
        raise MoveFailed("it is not there")
    World.move(self, resource, source, target, mode)


def moving_with(**changes):
    return lambda self, r, source, target, mode: self.guests[r.id].update(
        {key: target if value is ... else value for key, value in changes.items()}
    )


async def later(*arguments):
    pass


BROKEN = {
    "it lies about an arrival": ({"move": moving_with()}, "x on a, not b, after its move"),
    "it returns early": ({"move": moving_with(target=...)}, "x on a, not b"),
    "the guest ends up off": ({"move": moving_with(host=..., state="stopped")}, "x as stopped"),
    "it loses the guest": ({"move": lambda self, *_: self.guests.clear()}, "no longer observes x"),
    "it bears no repeat": ({"move": refuse_a_repeat}, "move failed: it is not there"),
    "it only makes a coroutine": ({"move": lambda self, *_: later()}, "returned an awaitable"),
    "it is async": ({"stop": later}, "stop must not be async"),
    "it does not stop": ({"stop": lambda self, resource: None}, "x as running after stop"),
    "it cannot start": ({"start": None}, "only one of stop and start"),
    "it locates wrongly": ({"locate": lambda self, resource: "a"}, "locates x on a after its move"),
    "its identity changes": ({"identity": lambda self: secrets.token_hex()}, "changes its"),
    "it observes no cluster": ({"observe": lambda self: {}}, "not a Cluster"),
    "an obstacle is no list": ({"obstacles_to_downtime": lambda self, _: "ceph"}, "not a list"),
}


@pytest.mark.parametrize(("methods", "why"), BROKEN.values(), ids=BROKEN)
def test_a_driver_that_breaks_the_contract_fails(methods, why):
    with pytest.raises(AssertionError, match=why):
        check_driver(type("Broken", (World,), methods)(x=("a",)))


def test_a_check_that_could_not_fail_is_refused():
    with pytest.raises(InvalidInput, match="no resource in this cluster can move"):
        check_driver(World("a", x=("a",)))


def test_the_command_driver_passes(configured, tmp_path):
    (place := tmp_path / "x").write_text("a")
    conf = configured(
        "placement_sched_apply",
        move_command=f"sh -c 'echo {{target}} > {place}'",
        locate_command=f"cat {place}",
    )
    check_driver(load_driver("command", conf), World(x=("a",)).cluster())
