"""The acting lock and the history, on real stores and across processes."""

import subprocess
import sys

import pytest

from placement_sched import load_cluster, save_cluster
from placement_sched.control import ActingLock
from placement_sched.drivers import MoveFailed
from placement_sched.exceptions import Refused
from placement_sched.planning import save_plan
from tests.acting.control.kit import World, broken, hot
from tests.acting.execution.kit import plan


def test_of_two_controllers_one_acts_and_the_other_takes_over(store_url):
    world = broken()
    with world.controller(url=store_url) as first, world.controller(url=store_url) as second:
        assert (first.step().status, second.step().status) == ("acted", "standby")
        assert len(second.history) == 1
        first.close()
        assert second.step().status == "idle"
    assert len(world.moves) == 1


def test_a_pause_binds_both_outlasts_a_restart_and_frees_the_lock(store_url):
    world = World()
    with world.controller(url=store_url) as first, world.controller(url=store_url) as second:
        first.step()
        second.pause()
        assert (first.step().status, second.step().status) == ("paused", "paused")
        with ActingLock(store_url):
            pass
    with world.controller(url=store_url) as third:
        assert third.paused
        third.resume()
        assert third.step().status == "idle"


@pytest.mark.parametrize("own_store", [True, False], ids=["the cluster's store", "state_store"])
def test_a_restart_forgets_neither_actions_nor_the_back_off(store_url, configured, own_store):
    world, where = broken(), {"url": store_url}
    if not own_store:
        where = {"conf": configured("placement_sched_control", state_store=store_url)}
    world.error = MoveFailed("disk full")
    with world.controller(**where) as controller:
        actions = controller.step().actions
    with world.controller(**where) as controller:
        assert controller.history == actions != ()
        assert "backing off" in controller.step().reason
    if own_store:
        assert load_cluster(store_url) == world.cluster()


def test_a_move_that_a_dead_controller_left_is_marked_unknown(tmp_path):
    world, url = broken(), f"sqlite:///{tmp_path}/s.db"
    code = (
        "import os, sys, time; from tests.acting.control.kit import broken\n"
        "world = broken(); controller = world.controller(url=sys.argv[1])\n"
        "def die():\n"
        "    while controller.history[0].status != 'moving': time.sleep(0.01)\n"
        "    os._exit(9)\n"
        "world.while_moving = die; controller.step()"
    )
    assert subprocess.run([sys.executable, "-c", code, url]).returncode == 9
    with world.controller(url=url) as controller:
        assert controller.step().status == "waiting"
        assert [action.status for action in controller.history] == ["unknown"]


def test_a_controller_that_loses_its_connection_stops_between_moves(postgres):
    world, url = hot(), postgres.new_url()
    rival = ActingLock(url)

    def cut():
        postgres.run(
            "SELECT pg_terminate_backend(pid, 5000) FROM pg_locks WHERE classid = 1886151012"
        )
        assert rival.acquire()

    world.while_moving = cut
    with world.controller(url=url) as controller:
        rounds = world.run(controller, 40)
    rival.release()
    assert "lock was lost" in rounds[6].reason
    assert (len(world.moves), rounds[7].status) == (1, "standby")


SAME = {
    "a file by a link": ("{0}/c.yaml", "{0}/link/c.yaml"),
    "a database by a link": ("sqlite:///{0}/s.db", "sqlite:///{0}/link/s.db"),
}


@pytest.mark.parametrize("sources", SAME.values(), ids=SAME)
def test_two_spellings_of_a_source_share_a_lock(tmp_path, monkeypatch, sources):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path))
    (tmp_path / "link").symlink_to(tmp_path)
    one, other = (source.format(tmp_path) for source in sources)
    with ActingLock(one, other), ActingLock(tmp_path / "another.yaml"):
        assert not ActingLock(other).acquire()
        with pytest.raises(Refused, match="acting lock"), ActingLock(one):
            pass
    assert [path.name for path in tmp_path.iterdir()] == ["link"]


@pytest.mark.parametrize(
    "command", [["apply", "plan.json"], ["maintain", "a", "--run", "true", "--health", "true"]]
)
def test_the_lock_keeps_commands_out_but_not_their_dry_runs(
    cli, store_url, tmp_path, monkeypatch, command
):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.setenv("OS_PLACEMENT_SCHED_APPLY__MOVE_COMMAND", "true")
    save_cluster(start := World(x=("a",)).cluster(), store_url)
    save_plan(plan("x:a>b"), "plan.json")
    command = [command[0], store_url, *command[1:]]
    with ActingLock(store_url):
        refused = cli(*command, "--execute")
        assert (refused.code, cli(*command).code) == (1, 0)
    assert "acting lock" in refused.out
    assert load_cluster(store_url) == start
    assert cli(*command, "--execute").code == 0
