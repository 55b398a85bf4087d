"""What `apply` and `save_cluster` refuse, so that no guest is hurt and no update is lost."""

import subprocess
import sys
from pathlib import Path

import pytest

from placement_sched import HostManager, Scheduler, load_cluster, save_cluster
from placement_sched.control import ActingLock, maintain
from placement_sched.drivers import load_driver
from placement_sched.exceptions import InvalidInput, PluginError, Refused
from placement_sched.planning import apply, save_plan
from tests.acting.control.kit import World
from tests.acting.execution.kit import Driver, cluster, places, plan, scheduler_of, statuses
from tests.services.service import eventually


def test_a_queued_move_is_blocked_by_a_guest_that_starts_on_its_target():
    world = World(x=("a",), y=("a",), big=("c", 0, {"demand": {"memory": "31G"}}))
    world.stop(world.cluster().resources[2])
    world.while_moving = lambda: world.guests["big"].pop("state", None)
    scheduler = world.scheduler()
    result = apply(plan("x:a>b y:a>c"), scheduler, world, max_parallel=1)
    assert (statuses(result), places(scheduler)["y"]) == ("moved blocked", "a")
    assert "1 GiB free" in result.reason


GAPS = {
    "the target's room": ({"hosts": ["b"]}, "blocked", []),
    "the mover's rules": ({"about": "rules", "resources": ["x"]}, "blocked", []),
    "the room of the host to empty": ({"hosts": ["a"]}, "blocked", ["x:a>b"]),
    "another host's room": ({"hosts": ["c"]}, "complete", ["x:a>b"]),
}


@pytest.mark.parametrize(("gap", "status", "moves"), GAPS.values(), ids=GAPS)
def test_a_gap_blocks_what_depends_on_it(gap, status, moves):
    world = World(x=("a",))
    scheduler = world.scheduler()
    world.rest["gaps"] = [{"text": "grant VM.Audit", **gap}]
    result = apply(plan("x:a>b", emptied=["a"]), scheduler, world)
    assert (result.status, world.moves) == (status, moves)
    assert ("grant VM.Audit" in result.reason) == (status == "blocked")


async def later(*arguments):
    pass


@pytest.mark.parametrize("method", ["move", "observe", "stop", "start", "close_host", "identity"])
def test_an_awaitable_from_a_driver_is_never_taken_for_success(method):
    world = World(x=("a",), gpu=("a", 0, {"mobility": "pinned"}))
    scheduler = world.scheduler()
    setattr(world, method, lambda *arguments: later())
    try:
        why = maintain(scheduler, world, "a", print, execute=True, stop_stranded=True).reason
    except PluginError as error:
        why = str(error)
    assert f"{method} returned an awaitable" in why


def test_an_awaitable_from_on_move_is_an_error():
    result = apply(plan("x:a>b"), scheduler_of("x@a"), Driver(), on_move=later)
    assert (result.status, "on_move returned an awaitable" in result.reason) == ("failed", True)


@pytest.mark.parametrize("on_a_store", [False, True], ids=["in memory", "on a store"])
def test_a_second_apply_is_refused_while_the_first_runs(tmp_path, on_a_store):
    save_cluster(cluster("x@a"), url := f"sqlite:///{tmp_path}/state.db")
    refused, second = [], Driver()
    with HostManager.open(url) if on_a_store else HostManager(cluster("x@a")) as manager:

        def again():
            with pytest.raises(Refused):
                apply(plan("x:a>b"), Scheduler(manager), second)
            refused.append(True)

        # A program that holds the lock itself lends it to one call at a time.
        with ActingLock(url):
            assert apply(plan("x:a>b"), Scheduler(manager), Driver(x=again)).status == "complete"
        assert apply(plan("x:b>a"), Scheduler(manager), Driver(x=again)).status == "complete"
    assert (refused, second.calls) == ([True, True], [])


def test_save_cluster_loses_no_update_of_another_process(tmp_path):
    save_cluster(cluster("x@a"), file := tmp_path / "c.json")
    ours = load_cluster(file)
    save_cluster(ours, file)
    theirs = file.read_text().replace('"host": "a"', '"host": "b"')
    subprocess.run(["tee", file], input=theirs, text=True, check=True, stdout=subprocess.DEVNULL)
    with pytest.raises(InvalidInput, match="has changed since it was read"):
        save_cluster(ours, file)
    assert file.read_text() == theirs
    save_cluster(ours, file, replace=True)
    assert load_cluster(file) == ours


@pytest.mark.parametrize("dry_run", [False, True])
def test_a_name_that_the_command_driver_refuses_stops_the_first_move_too(configured, dry_run):
    driver = load_driver(
        "command", configured("placement_sched_apply", move_command="true {resource}")
    )
    scheduler = scheduler_of("x@a", "y;z@a")
    result = apply(plan("x:a>b", "y;z:a>b"), scheduler, driver, dry_run)
    assert (statuses(result), "not a plain name" in result.reason) == ("pending blocked", True)
    schedule = maintain(scheduler, driver, "a")
    assert (schedule.status, "not a plain name" in schedule.reason) == ("blocked", True)


def test_a_move_command_that_outlives_its_apply_is_not_started_twice(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_cluster(cluster("x@a"), "c.json"), save_plan(plan("x:a>b"), "plan.json")
    Path("place").write_text("a")
    Path("move").write_text("echo >> begun; until [ -e go ]; do sleep 0.02; done; echo b > place")
    Path("a.conf").write_text(
        f"[placement_sched_apply]\nmove_command = sh {tmp_path}/move\nlocate_command = cat place"
    )
    command = ["apply", "c.json", "plan.json", "--execute", "--config-file", "a.conf"]
    with subprocess.Popen([sys.executable, "-m", "placement_sched", *command]) as first:
        eventually(Path("begun").exists)
        first.kill()
    monkeypatch.setattr(
        "placement_sched.drivers.command.LOG.warning", lambda *_: Path("go").touch()
    )
    assert (cli(*command).code, Path("begun").read_text()) == (0, "\n")


class Closing(World):
    def close_host(self, name):
        self.moves.append(f"close {name}")
        self.hosts[name]["state"] = "maintenance"

    def reopen_host(self, name):
        self.moves.append(f"reopen {name}")
        del self.hosts[name]["state"]


@pytest.mark.parametrize(
    ("ha", "steps"), [(False, ["close a", "x:a>b"]), (True, ["x:a>b", "close a"])]
)
def test_the_platform_closes_an_emptied_host_without_racing_the_plan(ha, steps):
    world, drain = Closing(x=("a", 0, {"ha": ha})), plan("x:a>b", emptied=["a"])
    assert apply(drain, world.scheduler(), world).status == "complete"
    assert apply(drain, world.scheduler(), world, reverse=True).status == "complete"
    assert world.moves == [*steps, "reopen a", "x:b>a"]


@pytest.mark.parametrize("method", ["move", "stop", "start"])
@pytest.mark.parametrize(("result", "word"), [(False, "False"), ((n for n in ()), "a generator")])
def test_an_action_that_did_nothing_is_never_taken_for_success(method, result, word):
    world = World(x=("a",), gpu=("a", 0, {"mobility": "pinned"}))
    scheduler = world.scheduler()
    setattr(world, method, lambda *arguments: result)
    why = maintain(scheduler, world, "a", print, execute=True, stop_stranded=True).reason
    assert f"{method} returned {word}" in why
