"""One reading of the cluster, whoever looks."""

import contextlib
from datetime import timedelta

import pytest
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

from placement_sched import (
    AntiAffinity,
    Cluster,
    HostManager,
    Resource,
    Scheduler,
    load_config,
    save_cluster,
)
from placement_sched.acting.reconcile import reconcile
from placement_sched.control import Controller, maintain
from placement_sched.planning import Plan, apply
from placement_sched.service.runtime import PlacementService
from tests.acting.control.kit import APART, World
from tests.acting.execution.kit import places, plan

PIN = {"mobility": "pinned", "pin_reason": "locked by licence to this host"}


@pytest.fixture(params=["in memory", "on a store that is opened anew"])
def look(request, tmp_path):
    """Look at a world, and return the manager."""
    kept = {}

    def run(world):
        if request.param == "in memory":
            manager = kept.setdefault("manager", world.scheduler().manager)
        else:
            url = f"sqlite:///{tmp_path}/state.db"
            kept.get("manager") and kept["manager"].close()
            manager = kept["manager"] = world.scheduler(url=url).manager
        reconcile(manager, world)
        return manager

    yield run
    kept["manager"].close()


def test_what_only_the_record_had_stays_and_what_the_driver_took_back_goes(look):
    theirs = {"labels": {"tag": "1"}, "mobility": "pinned", "pin_reason": "an ISO"}
    world = World(rules=APART, p=("a", 0, theirs), q=("b", 0, theirs))
    world.hosts["a"]["traits"] = ["ssd"]
    manager = look(world)
    manager.update_resource("p", labels={"tag": "1", "team": "db"}, **PIN)
    manager.update_host("a", traits=["ssd", "blessed"], reserved={"memory": "1G"})
    manager.add_rule(AntiAffinity("ours", ["p", "q"]))
    look(world)
    world.add("p", "a"), world.add("q", "b"), world.hosts["a"].pop("traits")
    world.rest["rules"] = []
    after = look(world).snapshot()
    p, q = after.resources
    assert (dict(p.labels), p.mobility, p.pin_reason) == ({"team": "db"}, *PIN.values())
    assert (dict(q.labels), q.mobility) == ({}, "free")
    assert (after.hosts[0].traits, after.hosts[0].reserved["memory"]) == (("blessed",), 2**30)
    assert [rule.name for rule in after.rules] == ["ours"]


def test_a_resource_keeps_its_room_until_a_second_read_lacks_it(look):
    world = World(x=("a",), y=("b",))
    look(world)
    guests, world.guests = world.guests, {}
    assert places(look(world).snapshot()) == {"x": "a", "y": "b"}
    world.guests = {"x": guests["x"]}
    assert places(look(world).snapshot()) == {"x": "a"}
    world.guests = {}
    assert places(look(world).snapshot()) == {"x": "a"}


BLIND_SPOTS = {
    "a sentence": lambda world: world.blind_spots.append("guests are hidden"),
    "a gap": lambda world: world.rest.update(gaps=[{"text": "hidden", "hosts": ["a"]}]),
    "a silent host": lambda world: world.hosts["a"].update(state="unknown"),
}


@pytest.mark.parametrize("blind", BLIND_SPOTS.values(), ids=BLIND_SPOTS)
def test_a_blind_spot_is_no_sign_that_a_resource_has_gone(blind):
    world = World(x=("a",))
    manager = world.scheduler().manager
    world.guests.clear(), blind(world)
    for _ in range(3):
        reconcile(manager, world)
    assert "x" in manager


def test_a_resource_that_is_still_being_built_keeps_its_room_for_a_while():
    world = World()
    scheduler = world.scheduler()
    scheduler.place(Resource("new", {"memory": "2G"}))
    for minutes, is_kept in ((1, True), (1, True), (10, True), (1, False)):
        world.time += timedelta(minutes=minutes)
        reconcile(scheduler.manager, world)
        assert ("new" in scheduler.manager) == is_kept


def test_a_late_source_frees_neither_end_of_a_move(look):
    world = World(x=("a",))
    look(world).update_resource("x", host="b")
    assert places(look(world).snapshot()) == {"x": "a>b"}
    world.time += timedelta(minutes=2)
    assert places(look(world).snapshot()) == {"x": "a"}


def test_our_maintenance_outlasts_a_reboot_and_the_sources_own_ends_with_it(look):
    world = World()
    world.hosts["b"]["state"] = "maintenance"
    look(world).set_host_state("a", "maintenance")
    size = world.hosts["a"]
    world.hosts["a"] = {"state": "unknown"}
    assert look(world).host("a").state == "unknown"
    world.hosts["a"] = world.hosts["b"] = size
    assert [host.state for host in look(world).snapshot().hosts] == ["maintenance", *["online"] * 2]


WORSE = {
    "it has shrunk": ({"capacity": {"cpu": 10, "memory": "1G"}}, "1 GiB free"),
    "it has lost a trait": ({"traits": []}, "ssd"),
    "it has lost a class": ({"capacity": {"cpu": 10}}, "memory"),
}


@pytest.mark.parametrize(("change", "why"), WORSE.values(), ids=WORSE)
def test_apply_refuses_a_target_that_is_no_longer_what_it_was(change, why):
    world = World(x=("a", 0, {"requires": ["ssd"]}))
    for host in world.hosts.values():
        host["traits"] = ["ssd"]
    scheduler = world.scheduler()
    world.hosts["b"] |= change
    result = apply(plan("x:a>b"), scheduler, world)
    assert (result.status, world.moves, why in result.reason) == ("blocked", [], True)


class SecondLook(BaseException):
    pass


class Once:
    """Shows a cluster once, and ends whoever looks again."""

    def __init__(self, cluster):
        self._sights = [cluster]

    def observe(self):
        if not self._sights:
            raise SecondLook
        return self._sights.pop()

    def move(self, resource, source, target, mode):
        raise SecondLook


def some(**fields):
    return st.fixed_dictionaries({}, optional={k: st.sampled_from(v) for k, v in fields.items()})


HOST = some(
    state=["maintenance", "unknown", "offline"],
    capacity=[{"memory": "8G"}, {"memory": "16G", "gpu": 1}],
    traits=[["ssd"], ["ssd", "fast"]],
    labels=[{"rack": "1"}],
    usage=[{"memory": "6G"}],
)
GUEST = some(
    host=["b", "c"],
    demand=[{"memory": "1G"}, {"memory": "4G", "gpu": 1}],
    state=["stopped"],
    mobility=["pinned", "evacuate-only"],
    pin_reason=["locked for backup", "a dongle"],
    lock=["backup"],
    requires=[["ssd"]],
    labels=[{"app": "web"}],
)
CLUSTER = st.builds(
    lambda hosts, guests, rules, gaps: Cluster.from_dict(
        {
            "hosts": [{"name": n, **own} for n, own in zip("abc", hosts, strict=True)],
            "resources": [{"id": key, "host": "a", **own} for key, own in guests.items()],
            "rules": rules,
            "gaps": gaps,
        }
    ),
    st.tuples(HOST, HOST, HOST),
    st.dictionaries(st.sampled_from("pqr"), GUEST),
    st.sampled_from([[], APART]),
    st.sampled_from([[], [], [{"text": "hidden", "hosts": ["b"]}]]),
)


@settings(max_examples=25, phases=[Phase.generate])
@given(CLUSTER, CLUSTER)
def test_apply_maintain_the_controller_and_the_service_read_alike(tmp_path_factory, known, seen):
    def advise(scheduler, driver):
        with Controller(scheduler, driver) as controller:
            controller.step()

    readings = []
    for act in (
        lambda scheduler, driver: apply(Plan("complete"), scheduler, driver),
        lambda scheduler, driver: maintain(scheduler, driver, ["c"], print, execute=True),
        advise,
    ):
        scheduler = Scheduler(HostManager(known))
        with contextlib.suppress(SecondLook):
            act(scheduler, Once(seen))
        readings.append(scheduler.manager.snapshot())
    save_cluster(known, url := f"sqlite:///{tmp_path_factory.mktemp('reading')}/state.db")
    with contextlib.closing(PlacementService(url, Once(seen), load_config(), execute=False)) as up:
        readings.append(up.manager.snapshot())
    first, *others = ({*each.hosts, *each.resources, *each.rules, *each.gaps} for each in readings)
    assert others == [first] * 3

    now = {each.id: each for each in readings[0].resources}
    assert now.keys() == {each.id for each in (*known.resources, *seen.resources)}
    for shown in seen.resources:
        assert (now[shown.id].host, now[shown.id].lock) == (shown.host, shown.lock)
    for host, shown in zip(readings[0].hosts, seen.hosts, strict=True):
        assert shown.capacity.items() <= host.capacity.items()
    pinned = (each.id for each in (*known.resources, *seen.resources) if each.mobility == "pinned")
    assert all(now[key].mobility == "pinned" for key in pinned)
