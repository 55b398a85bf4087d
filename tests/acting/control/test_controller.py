"""When the controller moves things, and when it must not."""

import json
import threading
from datetime import timedelta

import pytest

from benchmarks.simulation import Simulation
from placement_sched import HostManager, Resource, Scheduler, load_config
from placement_sched.control import Controller
from placement_sched.drivers import MoveFailed, MoveTimeout, load_driver
from placement_sched.exceptions import InvalidInput, ServiceError
from placement_sched.filters import BaseFilter
from placement_sched.planning import resilience
from tests.acting.control.kit import APART, World, broken, hot

SECTION = "placement_sched_control"


def statuses(rounds):
    return [each.status for each in rounds]


def test_a_hot_host_is_relieved_after_the_hold_time_and_then_left_alone():
    world = hot(x0=("a", 2, {"labels": {"name": "db"}}))
    controller = world.controller()
    rounds = world.run(controller, 120)
    assert statuses(rounds) == ["idle"] * 6 + ["acted"] + ["idle"] * 17
    assert "watching" in rounds[0].reason
    assert sorted(move[-3:] for move in world.moves) == ["a>b", "a>c"]
    first = controller.history[0]
    assert (first.kind, first.status, first.name) == ("balance", "moved", "db")
    assert first.reason == "a stays busy: 8 cpu measured of 10, where an even load would be 4"
    assert json.loads(json.dumps(rounds[6].to_dict()))["actions"][0]["at"] == "2030-01-07T12:30:00Z"


def test_by_default_it_only_advises_and_says_each_thing_once():
    world = hot()
    controller = Controller(world.scheduler(), world)
    assert statuses(world.run(controller, 120))[6:] == ["advised"] * 18
    assert world.moves == []
    assert [action.status for action in controller.history] == ["advised"] * 2


def test_a_burst_shorter_than_the_hold_time_moves_nothing():
    world = hot()
    controller = world.controller()
    world.run(controller, 20, every=1)
    for n in range(4):
        world.add(f"x{n}", "a", 0.5)
    world.run(controller, 60, every=1)
    assert world.moves == []


@pytest.mark.parametrize(("swing", "least", "most"), [(0, 30, 30), (2, 45, 125)])
def test_just_past_the_margin_noisy_load_is_watched_for_longer(swing, least, most):
    world = World("abcd", **{f"{h}{n}": (h, 0) for h in "abcd" for n in range(4)})
    controller, minutes = world.controller(), 0
    while not world.moves and minutes <= most:
        # Every host swings alike, so a stays 18 points above the mean.
        wave = swing * (1 if minutes // 10 % 2 else -1)
        for key, guest in world.guests.items():
            guest["usage"] = {"cpu": ((5.4 if key[0] == "a" else 3) + wave) / 4}
        world.run(controller, 1, every=1)
        minutes += 1
    assert world.moves
    assert least <= minutes - 1 <= most


def test_a_hot_host_is_relieved_though_its_memory_is_then_little_used():
    def guest(host):
        usage = {"cpu": 1.3 if host == "a" else 0.5, "memory": "3G"}
        return host, 0, {"demand": {"cpu": 2, "memory": "3G"}, "usage": usage}

    world = World("abcdefgh", **{f"{h}{n}": guest(h) for h in "abcdefgh" for n in range(6)})
    world.run(world.controller(), 240)
    assert sum(g["usage"]["cpu"] for g in world.guests.values() if g["host"] == "a") < 4.5


def test_one_look_after_a_long_gap_is_not_a_hold():
    world = hot()
    assert statuses(world.run(world.controller(), 240, every=60)) == ["idle"] * 3 + ["acted"]


def test_an_empty_host_is_filled_though_no_other_is_hot():
    world = World("abcdef", **{f"{h}{n}": (h, 1) for h in "abcde" for n in range(5)})
    world.run(world.controller(), 60)
    assert [move[-1] for move in world.moves] == ["f"] * 4


def test_what_a_host_uses_by_itself_counts():
    world = World(**{f"{h}{n}": (h, 1) for h in "abc" for n in range(3)})
    world.hosts["a"]["usage"] = {"cpu": 7}
    world.run(world.controller(), 35)
    assert sorted(move[-3:] for move in world.moves) == ["a>b", "a>c"]


def test_guests_without_figures_share_what_their_host_measures():
    world = World(**{f"{h}{n}": (h, 0, {"usage": {}}) for h in "abc" for n in range(4)})
    for name, cpu in zip("abc", (8, 2, 2), strict=True):
        world.hosts[name]["usage"] = {"cpu": cpu}
    world.run(world.controller(), 35)
    assert sorted(move[-3:] for move in world.moves) == ["a>b", "a>c"]


HELD = {
    "containers": {"live_migration": False},
    "pinned": {"mobility": "pinned"},
    "evacuate-only": {"mobility": "evacuate-only"},
}


@pytest.mark.parametrize("own", HELD.values(), ids=HELD)
def test_balance_never_restarts_or_breaks_a_pin(own):
    world = hot(**{f"x{n}": ("a", 2, own) for n in range(4)})
    last = world.run(world.controller(), 60)[-1]
    assert (world.moves, last.status) == ([], "waiting")
    assert "a stays busy" in last.reason


def test_one_large_guest_does_not_wander():
    world = World(big=("a", 8), y=("b", 1), z=("c", 1))
    world.run(world.controller(), 120)
    assert world.moves == []


def test_a_group_moves_whole():
    pairs = [
        {"name": f"t{n}", "type": "affinity", "resources": [f"x{n}", f"x{n + 2}"]} for n in (0, 1)
    ]
    world = hot(hosts="ab", rules=pairs, y=("b", 0), z=("b", 0))
    world.run(world.controller(), 60)
    assert sorted(world.moves) in (["x0:a>b", "x2:a>b"], ["x1:a>b", "x3:a>b"])


def test_load_that_swings_sends_no_guest_back(configured):
    world = World("ab", m=("a", 3), u=("a", 5, HELD["pinned"]), v=("b", 1, HELD["pinned"]))
    controller = world.controller(configured(SECTION, cool_down=600))
    world.run(controller, 60)
    world.guests["u"]["usage"], world.guests["v"]["usage"] = {"cpu": 1}, {"cpu": 5}
    assert world.run(controller, 180)[-1].status == "waiting"
    assert world.moves == ["m:a>b"]


def test_a_guest_that_someone_else_moved_rests_too():
    world = World("ab", m=("b", 3), u=("a", 5, HELD["pinned"]), v=("b", 1, HELD["pinned"]))
    controller = world.controller()
    world.run(controller, 10)
    world.guests["m"]["host"] = "a"
    world.run(controller, 660, every=30)
    assert world.moves == []
    world.run(controller, 120, every=30)
    assert world.moves == ["m:a>b"]


def sized(host, cpu, gib, **own):
    return host, cpu, {"demand": {"cpu": 1, "memory": f"{gib}G"}, **own}


def tight(**more):
    """If `big` loses its host it needs all of c, where a move for balance would put `m`."""
    stays = {"mobility": "evacuate-only"}
    guests = {
        "big": sized("a", 5, 30, **stays),
        "m": sized("b", 3, 4),
        "u": sized("b", 5, 20, **stays),
    }
    return World(**guests | more)


@pytest.mark.parametrize(("survive", "moves"), [(1, []), (0, ["m:b>c"])])
def test_balance_does_not_give_up_surviving_a_loss(configured, survive, moves):
    world = tight()
    assert resilience(world.scheduler()).status == "safe"
    world.run(world.controller(configured(SECTION, survive=survive)), 60)
    assert world.moves == moves


def test_nor_does_a_repair():
    world = tight(
        rules=[{"name": "r", "type": "host-affinity", "resources": ["m"], "hosts": ["a", "c"]}]
    )
    world.guests["m"]["expendable"] = True
    result = world.controller().step()
    assert (result.status, world.moves) == ("waiting", [])
    assert "would no longer survive the loss of 1 host" in result.reason


def test_repair_comes_first_and_at_once():
    world = hot(rules=APART, p=("b",), q=("b",))
    controller = world.controller()
    world.run(controller, 60)
    assert [action.kind for action in controller.history] == ["repair", "balance", "balance"]
    assert "apart" in controller.history[0].reason


@pytest.mark.parametrize("allowed", [False, True])
def test_a_repair_restarts_only_when_asked(configured, allowed):
    world = broken(**dict.fromkeys("pq", ("a", 0, HELD["containers"])))
    result = world.controller(configured(SECTION, restart_to_repair=allowed)).step()
    assert (result.status, len(world.moves)) == (("acted", 1) if allowed else ("waiting", 0))


def test_it_does_not_fight_whoever_undoes_a_repair():
    world = broken(q=("a", 0, HELD["pinned"]))
    controller = world.controller()
    world.run(controller, 5)
    world.guests["p"]["host"] = "a"
    assert statuses(world.run(controller, 30)) == ["waiting"] * 6
    assert len(world.moves) == 1


def test_the_budget_binds_repairs_too(configured):
    world = World(**{f"x{n}": ("a",) for n in range(5)})
    world.hosts["a"]["state"] = "maintenance"
    controller = world.controller(configured(SECTION, max_moves_per_hour=2))
    rounds = world.run(controller, 150, every=30)
    assert [len(each.actions) for each in rounds] == [2, 0, 2, 0, 1]
    assert "budget of 2 moves" in rounds[1].reason


def fail():
    raise ServiceError("no route to the API")


def slow(world):
    world.time += timedelta(minutes=6)


DOUBTS = {
    "no quorum": (lambda w: w.rest.update(quorum={"quorate": False}), "no quorum"),
    "own balancer": (lambda w: w.rest.update(auto_balance=True), "own balancer"),
    "host unknown": (lambda w: w.hosts["c"].update(state="unknown"), "state of c is unknown"),
    "size unknown": (lambda w: w.guests["z0"].update(demand_unknown=True), "size of z0"),
    "being emptied": (
        lambda w: (w.hosts["c"].update(state="maintenance"), w.guests["z0"].update(target="b")),
        "on their way off c",
    ),
    "gaps": (lambda w: w.blind_spots.append("HA's rules are hidden"), "rules are hidden"),
    "gaps and no view": (
        lambda w: (w.blind_spots.append("the file is old"), setattr(w, "observe", lambda: None)),
        "file is old",
    ),
    "outage": (lambda w: setattr(w, "while_looking", fail), "no route"),
    "slow look": (lambda w: setattr(w, "while_looking", lambda: slow(w)), "longer than max_age"),
    "half gone": (lambda w: [w.guests.pop(f"z{n}") for n in range(3)], "vanished at once"),
}


@pytest.mark.parametrize(("spoil", "why"), DOUBTS.values(), ids=DOUBTS)
def test_in_doubt_it_does_nothing(spoil, why):
    world = broken(**{f"z{n}": ("c",) for n in range(4)})
    controller = world.controller()
    spoil(world)
    result = controller.step()
    assert (result.status, world.moves) == ("waiting", [])
    assert why in result.reason


def test_a_partial_view_forgets_nothing():
    world = broken(z=("c",))
    scheduler = world.scheduler()
    world.guests.pop("z"), world.rest.clear(), world.blind_spots.append("hidden")
    Controller(scheduler, world).step()
    assert "z" in scheduler.manager
    assert len(scheduler.manager.snapshot().rules) == 1


QUIET = {
    "inside": ({"quiet_hours": "11:00-13:00"}, True),
    "its end is free": ({"quiet_hours": "11:00-12:00"}, False),
    "past midnight": ({"quiet_hours": "22:00-12:30"}, True),
    "from the day before": ({"quiet_hours": "Sun 22:00 – 12:30"}, True),
    "other days": ({"quiet_hours": "Tue-Sun 08:00-18:00"}, False),
    "whole days, wrapping": ({"quiet_hours": "01:00-02:00, saturday-MON"}, True),
    "local time": ({"quiet_hours": "20:30-21:30", "time_zone": "Asia/Tokyo"}, True),
}


@pytest.mark.parametrize(("options", "quiet"), QUIET.values(), ids=QUIET)
def test_quiet_hours(configured, options, quiet):
    result = broken().controller(configured(SECTION, **options)).step()
    assert result.status == ("waiting" if quiet else "acted")


BAD = {
    "quiet_hours": ["22-6", "25:00-03:00", "Mond-Frei", "08:00-08:00"],
    "time_zone": ["Mars/Olympus", "../etc"],
    "margin": ["15"],
    "state_store": ["state.db"],
}


@pytest.mark.parametrize(("name", "value"), [(k, v) for k in BAD for v in BAD[k]])
def test_a_bad_option_is_located(configured, name, value):
    with pytest.raises(InvalidInput, match=f"line 2: .*{name}"):
        hot().controller(configured(SECTION, **{name: value}))


def test_excluded_hosts_take_nothing_and_a_typo_is_told(configured):
    world = hot()
    world.run(world.controller(configured(SECTION, exclude="c")), 60)
    assert [move[-1] for move in world.moves] == ["b"]
    assert "unknown host 'cc'" in world.controller(configured(SECTION, exclude="cc")).step().reason


def test_new_options_count_from_the_next_round(tmp_path):
    path, world = tmp_path / "a.conf", broken()
    path.write_text(f"[{SECTION}]\nquiet_hours = Mon\n")
    controller = world.controller(conf := load_config(path))
    assert controller.step().status == "waiting"
    path.write_text(f"[{SECTION}]\nquiet_hours = Tue\n")
    conf.mutate_config_files()
    assert controller.step().status == "acted"


def test_the_site_file_binds(tmp_path, configured):
    (tmp_path / "site.yaml").write_text(json.dumps({"rules": APART}))
    world = World(p=("a",), q=("a",))
    assert world.controller(configured(site_file=tmp_path / "site.yaml")).step().status == "acted"


def test_failures_in_a_row_double_the_back_off():
    world = broken()
    world.error, controller = MoveFailed("disk full"), world.controller()
    rounds = world.run(controller, 75)
    assert [n * 5 for n, each in enumerate(rounds) if each.status == "failed"] == [0, 10, 30, 70]
    assert "backing off until 2030-01-07 12:10 UTC" in rounds[1].reason
    assert "disk full" in rounds[1].reason


def test_a_move_that_never_shows_is_given_up_after_the_move_timeout():
    world = broken()
    scheduler, world.error = world.scheduler(), MoveTimeout("no word")
    controller = Controller(scheduler, world, True)
    [action] = controller.step().actions
    world.error = None
    world.run(controller, 30)
    assert scheduler.manager.resource(action.resource).target == action.target
    assert statuses(world.run(controller, 5)) == ["acted"]


class Blind:
    def __init__(self, world):
        self.move = world.move


def test_without_observe_the_manager_is_the_truth_and_an_open_move_is_repeated():
    world = broken()
    scheduler, world.error = world.scheduler(), MoveTimeout("no word")
    controller = Controller(scheduler, Blind(world), True)
    [action] = controller.step().actions
    world.error = None
    assert statuses(world.run(controller, 20)) == ["waiting", "waiting", "acted", "idle"]
    assert world.moves == [f"{action.resource}:a>{action.target}"]
    scheduler.manager.report_host("b", usage={"cpu": 1})
    assert "b sent no report" in world.run(controller, 15)[-1].reason


def test_claims_and_decisions_outlast_a_take_in():
    world = World(y=("a",), gone=("a",))
    scheduler = world.scheduler()
    manager, controller = (
        scheduler.manager,
        Controller(scheduler, world, keep=lambda r: "claim" in r.labels),
    )
    scheduler.place(Resource("kept", labels={"claim": "1"}))
    manager.set_host_state("c", "maintenance")
    world.guests.pop("gone")
    world.while_looking = lambda: scheduler.place(Resource("racing"))
    controller.step()
    assert {r.id for r in manager.snapshot().resources} == {"y", "gone", "kept", "racing"}
    assert manager.host("c").state == "maintenance"
    world.while_looking = lambda: None
    world.add("kept", "b")
    world.run(controller, 20)
    assert {r.id: r.host for r in manager.snapshot().resources} == {"y": "a", "kept": "b"}


def test_a_move_by_someone_else_that_fails_frees_its_target():
    world = World(x=("a", 0, {"target": "b"}))
    scheduler = world.scheduler()
    controller = Controller(scheduler, world)
    controller.step()
    del world.guests["x"]["target"]
    controller.step()
    assert scheduler.manager.resource("x").target is None


@pytest.mark.parametrize("source", ["lacks it", "lists it without a host", "cannot observe"])
def test_a_claim_stays_and_is_never_moved(source):
    world = World(rules=APART, p=("a", 0, HELD["pinned"]))
    scheduler = world.scheduler()
    scheduler.manager.consume(Resource("q"), "a")
    if source == "lists it without a host":
        world.add("q", None)
    driver = Blind(world) if source == "cannot observe" else world
    result = Controller(scheduler, driver, True, keep=lambda resource: resource.id == "q").step()
    assert (result.status, result.actions) == ("waiting", ())
    assert scheduler.manager.resource("q").host == "a"


@pytest.mark.parametrize("restart", [False, True])
def test_maintenance_that_the_source_began_ends_with_it_and_guests_go_home(tmp_path, restart):
    world, url = World(x=("a",)), f"sqlite:///{tmp_path}/s.db"
    controller = world.controller(url=url)
    for state in ("maintenance", "unknown", "online"):
        world.hosts["a"]["state"] = state
        if restart:
            controller.close()
            controller = world.controller(url=url)
        world.run(controller, 5)
    controller.close()
    assert world.moves == ["x:a>b", "x:b>a"]


def test_a_host_that_was_closed_here_stays_closed_through_a_reboot():
    world = World()
    scheduler = world.scheduler()
    scheduler.manager.set_host_state("a", "maintenance")
    controller = Controller(scheduler, world)
    for state in ("online", "unknown", "online"):
        world.hosts["a"]["state"] = state
        controller.step()
    assert scheduler.manager.host("a").state == "maintenance"


def test_a_repair_that_keeps_failing_makes_way_for_the_rest():
    world = hot(rules=APART, p=("b",), q=("b", 0, HELD["pinned"]))
    world.error, controller = MoveFailed("disk full"), world.controller()
    world.run(controller, 15)
    world.error = None
    world.run(controller, 30)
    done = [(action.kind, action.status) for action in controller.history]
    assert done == [("repair", "failed")] * 2 + [("balance", "moved")] * 2


def test_planning_leaves_the_manager_free():
    world, answers = broken(), []
    manager = HostManager(world.cluster())

    class Asking(BaseFilter):
        def host_passes(self, host, request):
            if not answers:
                other = threading.Thread(target=lambda: answers.append("p" in manager))
                other.start()
                other.join(20)
                answers.append("planning")
            return True

    assert Controller(Scheduler(manager, filters=[Asking]), world).step().status == "advised"
    assert answers == [True, "planning"]


@pytest.mark.parametrize("how", ["pause", "close"])
def test_a_stop_lets_the_move_under_way_end_and_begins_no_other(configured, how):
    world = World(**{f"x{n}": ("a",) for n in range(3)})
    world.hosts["a"]["state"] = "maintenance"
    controller = world.controller(configured("placement_sched_apply", max_parallel=1))
    stopper = threading.Thread(target=getattr(controller, how))

    def stop():
        stopper.start()
        stopper.join(0.2)
        assert stopper.is_alive() == (how == "close")

    world.while_moving = stop
    result = controller.step()
    stopper.join()
    assert [action.status for action in result.actions] == ["moved"]
    assert f"was {how}d" in result.reason


def test_on_proxmox_it_balances_and_does_not_read_every_configuration_again(proxmox):
    model, world = proxmox.model, World()
    model.populate(nodes=4, guests=10)
    for sid, row in model.guests.items():
        row["cpu"] = 0.7 if model.where(sid) == "pve01" else 0.2
    for row in model.nodes.values():
        row["cpu"] = 0.0
    scheduler = Scheduler(HostManager(clock=lambda: world.time))
    controller = Controller(scheduler, load_driver("proxmox", cluster=proxmox.url), execute=True)
    world.run(controller, 30, every=10)
    proxmox.requests.clear()
    model.quorate = False
    assert "no quorum" in controller.step().reason
    assert sum(path.endswith("/config") for _, path, _ in proxmox.requests) < len(model.guests) / 2
    model.quorate = True
    result = controller.step()
    assert result.status == "acted", result.reason
    assert {(a.source, a.resource[:2]) for a in result.actions} == {("pve01", "vm")}
    assert all(model.where(action.resource) == action.target for action in result.actions)


def test_noise_moves_nothing_and_a_real_shift_is_met_within_the_hour():
    world = Simulation(6, fill=0.75)
    scheduler = Scheduler(HostManager(world.observe(), clock=world.now))
    controller = Controller(scheduler, world, execute=True)
    for minute in range(240):
        if minute == 180:
            assert world.made == []
            world.heat(2)
        world.tick()
        controller.step()
    assert world.shares()[2] < world.shares().mean() + 0.15
    assert {(move.source, move.mode) for move in world.made} == {("h002", "migrate")}
    assert resilience(scheduler).status == "safe"
