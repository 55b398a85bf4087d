"""What `maintain` foresees, waits for and refuses, so that no guest is hurt."""

import copy
import json
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest

from placement_sched import save_cluster
from placement_sched.acting.lock import digest
from placement_sched.acting.maintenance.journal import Journal, default_path
from placement_sched.control import maintain
from placement_sched.drivers import TargetRefused
from placement_sched.exceptions import InvalidInput
from placement_sched.planning import apply
from tests.acting.control.kit import APART, World
from tests.acting.control.test_maintain import PINNED, Patcher, gib, patch
from tests.acting.execution.kit import plan
from tests.services.service import eventually


@pytest.fixture(autouse=True)
def quick_and_private(monkeypatch, tmp_path):
    monkeypatch.setattr("placement_sched.acting.maintenance.cluster_access._POLL", 0.02)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)


def shrink(world):
    return lambda host: world.hosts[host].update(capacity={"cpu": 10, "memory": "8G"})


def test_a_guest_stays_away_from_a_host_that_came_back_smaller():
    world = World(x=gib("a", 16))
    result = maintain(world.scheduler(), world, "a", shrink(world), execute=True)
    assert (result.status, result.away, len(world.moves)) == ("partial", ("x",), 1)


def test_a_stopped_guest_is_not_started_on_a_host_that_came_back_smaller():
    world = World(x=gib("a", 16, **PINNED), y=gib("a", 4, **PINNED))
    usual = {"execute": True, "stop_stranded": True, "journal": "j"}
    result = maintain(world.scheduler(), world, "a", shrink(world), **usual)
    assert (result.status, "x cannot start again" in result.reason) == ("failed", True)
    assert "state" not in world.guests["y"]
    result = maintain(world.scheduler(), world, "a", abort=True, **usual)
    assert (result.status, result.away, world.guests["x"]["state"]) == (
        "partial",
        ("x",),
        "stopped",
    )


def test_nothing_is_stopped_that_could_not_start_again():
    world = World(x=gib("a", 20, **PINNED), y=gib("a", 20, **PINNED))
    result = maintain(world.scheduler(), world, "a", print, execute=True, stop_stranded=True)
    assert (result.status, "could not start again: a: needs" in result.reason) == ("blocked", True)


def test_a_pin_holds_whatever_its_words():
    world = World(x=("a",))
    scheduler = world.scheduler()
    scheduler.manager.update_resource("x", mobility="pinned", pin_reason="locked by licence")
    result = maintain(scheduler, world, "a", Patcher(world), execute=True)
    assert (result.status, world.moves) == ("blocked", [])
    assert scheduler.manager.resource("x").mobility == "pinned"


def test_a_command_needs_a_health_check():
    world = World(x=("a",))
    with pytest.raises(InvalidInput, match="--health true"):
        maintain(world.scheduler(), world, "a", "true", execute=True)
    assert world.moves == []


@pytest.mark.parametrize("number", [signal.SIGHUP, signal.SIGKILL], ids=["SIGHUP", "SIGKILL"])
def test_a_rerun_waits_for_the_command_that_outlived_the_last_run(cli, monkeypatch, number):
    save_cluster(World(x=("a",)).cluster(), "c.json")
    Path("a.conf").write_text(
        "[placement_sched_apply]\nmove_command = sh -c 'echo {target} >> log'"
    )
    # Like ssh, it keeps nothing open that it has inherited.
    wait = "until [ -e go ]; do sleep 0.02; done"
    run = f"sh -c 'exec <&-; echo begun >> log; {wait}; echo ended >> log'"
    command = ["maintain", "c.json", "a", "--run", run, "--health", "true", "--execute"]
    command += ["--config-file", "a.conf"]
    before = signal.signal(signal.SIGHUP, signal.SIG_DFL)  # under nohup it would be ignored
    first = subprocess.Popen([sys.executable, "-m", "placement_sched", *command])
    signal.signal(signal.SIGHUP, before)
    with first:
        eventually(lambda: Path("log").exists() and "begun" in Path("log").read_text())
        first.send_signal(number)
    try:
        with monkeypatch.context() as impatient:
            impatient.setenv("OS_PLACEMENT_SCHED_CONTROL__RUN_TIMEOUT", "0.1")
            for flags in ([], ["--abort"]):
                assert "an earlier run is still running for a" in cli(*command, *flags).out
            assert "is unfinished" in cli(*command, "--journal", "another").err
    finally:
        Path("go").touch()
    assert cli(*command).code == 0
    assert Path("log").read_text().split()[1:] == ["begun", "ended", "a"]


RUNS = {"it succeeded": "true", "ssh lost it": "sh -c 'exit 255'", "a function": lambda _: False}


@pytest.mark.parametrize("run", RUNS.values(), ids=RUNS)
def test_an_abort_waits_for_a_reboot_that_the_command_left_pending(configured, run):
    world, answers = World(x=("a",)), iter([False, False, True])
    usual = {"run": run, "execute": True, "journal": "j"}
    conf = configured("placement_sched_control", health_timeout=0.01)
    assert maintain(world.scheduler(conf), world, "a", health="false", **usual).status == "failed"

    def health(host):
        assert len(world.moves) == 1
        return next(answers)

    result = maintain(world.scheduler(), world, "a", health=health, abort=True, **usual)
    assert (result.status, list(answers)) == ("complete", [])


def test_a_refused_target_is_planned_around():
    class Choosy(World):
        def move(self, resource, source, target, mode):
            if target not in "ah":
                raise TargetRefused(f"not on {target}")
            super().move(resource, source, target, mode)

    world = Choosy("abcdefgh", x=("a",), y=("h",))
    result, patched = patch(world, "a")
    assert (result.status, patched, world.moves) == ("complete", ["a"], ["x:a>h", "x:h>a"])


class Platform(World):
    """It takes two looks to answer after a reboot, and its storage three more to recover."""

    def __init__(self, *args, **guests):
        super().__init__(*args, **guests)
        self.steps, self.silent, self.recovering = [], 0, 0

    def reboot(self, host):
        assert (self.recovering, self.hosts[host]["state"]) == (0, "maintenance")
        self.silent, self.recovering = 2, 3

    def host_answers(self, name):
        self.silent = max(self.silent - 1, 0)
        return not self.silent

    def obstacles_to_downtime(self, names):
        self.recovering = max(self.recovering - 1, 0)
        if len({"a", "b"}.intersection(names)) > 1:
            return ["one storage node at a time"]
        return ["the storage is recovering"] if self.recovering else []

    def close_host(self, name):
        self.hosts[name]["state"] = "maintenance"

    def reopen_host(self, name):
        assert not self.silent
        del self.hosts[name]["state"]


def test_the_platform_closes_hosts_shrinks_batches_and_is_waited_for():
    world = Platform("abcd", x=("a",))
    before = copy.deepcopy((world.hosts, world.guests))
    result = maintain(world.scheduler(), world, list("ab"), world.reboot, execute=True, batch=2)
    assert (result.status, [b.hosts for b in result.batches]) == ("complete", [("a",), ("b",)])
    assert (world.hosts, world.guests) == before


def test_nothing_begins_while_the_platform_objects():
    world = Platform(x=("a",))
    world.recovering = 100
    result, _ = patch(world, "a")
    assert (result.status, result.reason) == ("blocked", "a: the storage is recovering")


class SlowManager(World):
    """Once a host is closed, its manager moves one guest in every 15 looks."""

    looks, failures = None, ()

    def observe(self):
        left = [guest for guest in self.guests.values() if guest["host"] == "a"]
        if self.looks is not None and left:
            self.looks += 1
            left[0]["target"] = "b"
            if self.looks % 15 == 0 and not self.failures:
                left[0]["host"] = left[0].pop("target")
        return self.cluster()

    def drain_failures(self, name):
        return self.failures

    def patch(self, conf):
        def switch(host):
            self.looks = 0 if self.looks is None else None
            self.hosts[host]["state"] = "online" if self.looks is None else "maintenance"

        return patch(self, "a", conf, close=switch, reopen=switch)[0]


def test_the_managers_time_runs_from_its_last_arrival(configured, monkeypatch):
    now = [0.0]
    monkeypatch.setattr("time.monotonic", lambda: now[0])
    monkeypatch.setattr("time.sleep", lambda seconds: now.append(now.pop() + 10))
    world = SlowManager(**dict.fromkeys("wxyz", ("a",)))
    result = world.patch(configured("placement_sched_apply", move_timeout=200))
    assert (result.status, now[0] > 400) == ("complete", True)


def test_a_manager_that_keeps_failing_halts_the_run_with_its_cause():
    world = SlowManager(x=("a",))
    world.failures = ["x has a device that cannot migrate"]
    assert "cannot empty a: x has a device" in world.patch(None).reason


BUDGET = [{"name": "b", "type": "disruption-budget", "resources": ["p", "q"], "max_unavailable": 1}]


def test_a_budget_keeps_stopped_members_in_different_batches_or_blocks():
    world = World("abcd", rules=BUDGET, p=("a", 0, PINNED), q=("b", 0, PINNED))
    result, _ = patch(world, "ab", batch=2, stop_stranded=True)
    assert (result.status, len(result.batches)) == ("complete", 2)
    world.guests["q"]["host"] = "a"
    result, _ = patch(world, "a", stop_stranded=True)
    assert (result.status, "allows 1 unavailable" in result.reason) == ("blocked", True)


def test_the_schedule_says_which_loss_becomes_fatal():
    world = World(x=gib("a", 20), y=gib("b", 20))
    [batch] = patch(world, "a", execute=False)[0].batches
    assert (batch.status, {loss.lost for loss in batch.becomes_fatal}) == (
        "ready",
        {("b",), ("c",)},
    )
    assert patch(world, "a", execute=False, survive=0)[0].batches[0].becomes_fatal == ()


def test_a_gap_blocks_only_the_hosts_that_it_is_about():
    world = World(x=("a",))
    world.rest["gaps"] = [{"text": "guests may be hidden", "hosts": ["b"]}]
    assert patch(world, "b")[0].reason == "b: guests may be hidden"
    assert (patch(world, "a")[0].status, world.moves) == ("complete", ["x:a>c", "x:c>a"])


def test_all_leaves_out_a_host_that_is_off(cli):
    world = World("abcd", x=("a",))
    world.hosts["d"] = {"state": "unknown"}
    save_cluster(world.cluster(), "c.json")
    answer = cli("maintain", "c.json", "--all", "--format", "json").json
    assert (answer["status"], answer["left_out"], len(answer["batches"])) == ("complete", ["d"], 3)
    assert cli("maintain", "c.json", "d").code == 1


@pytest.mark.parametrize("stop_stranded", [False, True])
def test_a_large_clusters_sketch_agrees_with_a_plan(monkeypatch, stop_stranded):
    together = [{"name": "t", "type": "affinity", "resources": ["m", "n"]}]
    guests = {"p": ("a",), "q": ("b",), "m": ("a",), "n": ("a",), "gpu": ("c", 0, PINNED)}
    guests |= {"ct": ("b", 0, {"live_migration": False}), "big": gib("d", 29)}
    world = World("abcd", rules=APART + together, **guests)

    def summary():
        result, _ = patch(world, "abcd", execute=False, batch=2, stop_stranded=stop_stranded)
        return [(b.hosts, b.status, b.restarted, b.stopped) for b in result.batches]

    planned = summary()
    monkeypatch.setattr("placement_sched.acting.maintenance.schedule._LARGE", 0)
    assert summary() == planned


@pytest.mark.parametrize("url", ["proxmox://PVE1", "https://root@pam@pve1:8006/"])
def test_a_journal_of_the_last_release_is_found_and_read(url, tmp_path):
    lists = dict.fromkeys(("done", "away", "was_closed", "ran", "stopped", "route"), ())
    old = {"version": 1, "began": "2030-01-07T12:00:00Z", "hosts": ["a"], "batch": ["a"], **lists}
    (folder := tmp_path / "placement-sched").mkdir()
    file = folder / f"maintain-{digest('pve1')}.json"
    file.write_text(json.dumps(old | {"homes": {"x": "a"}, "places": {"x": ["b"]}}))
    assert Journal.read(default_path(url, None, create=False)).homes == {"x": "a"}


def test_a_maintenance_that_the_last_release_left_halted_is_finished(cli, tmp_path):
    """That release had patched a, moved y and z off b, and stopped gpu, when `--run` failed."""
    released = Path(__file__).with_name("released")
    shutil.copy(released / "cluster.json", "c.json")
    (folder := tmp_path / "placement-sched").mkdir()
    name = f"maintain-{digest(str(Path('c.json').resolve()))}.json"
    shutil.copy(released / "journal.json", folder / name)
    said = {"move": "{resource}:{target}", "stop": "stop:{resource}", "start": "start:{resource}"}
    lines = [f"{verb}_command = sh -c 'echo {words} >> log'" for verb, words in said.items()]
    Path("a.conf").write_text("\n".join(["[placement_sched_apply]", *lines]))
    flags = ["--all", "--stop-stranded", "--execute", "--config-file", "a.conf", "--health", "true"]
    assert cli("maintain", "c.json", *flags, "--run", "sh -c 'echo run:{host} >> log'").code == 0
    log = Path("log").read_text().split()
    assert (log[:3], sorted(log[3:5])) == (["stop:gpu", "run:b", "start:gpu"], ["y:b", "z:b"])
    assert (log[5:], (folder / name).exists()) == (["run:c"], False)


class Closing(World):
    """A platform with a maintenance mode, and no HA manager."""

    def identity(self):
        return str(Path.cwd())

    def close_host(self, name):
        self.hosts[name]["state"] = "maintenance"

    def reopen_host(self, name):
        self.hosts[name]["state"] = "online"


def test_what_cannot_leave_runs_on_until_the_rest_has_left():
    world, states = Closing(x=("a",), gpu=("a", 0, PINNED)), []
    world.while_moving = lambda: states.append(world.guests["gpu"].get("state"))
    result = maintain(world.scheduler(), world, "a", print, execute=True, stop_stranded=True)
    assert (result.status, states) == ("complete", [None, None])


def test_nobody_else_moves_what_a_halted_maintenance_has_stopped():
    world = Closing("ab", x=gib("a", 20), y=gib("b", 20))
    halted = maintain(
        world.scheduler(), world, "a", lambda _: False, execute=True, stop_stranded=True
    )
    assert (halted.status, world.guests["x"]["state"]) == ("failed", "stopped")
    assert "may start it again" in apply(plan("x:a>b"), world.scheduler(), world).reason
    with world.controller() as controller:
        controller.step()
    assert world.moves == []


OWN, OTHER = ["--journal", "own.json"], ["--journal", "other.json"]


@pytest.mark.parametrize(("first", "second"), [([], OWN), (OWN, []), (OWN, OTHER)])
def test_another_journal_does_not_hide_a_halted_run(cli, first, second):
    save_cluster(World(x=("a",)).cluster(), "c.json")
    Path("a.conf").write_text("[placement_sched_apply]\nmove_command = true")
    command = ["maintain", "c.json", "--execute", "--config-file", "a.conf"]
    patch = [*command[:2], "a", *command[2:], "--health", "true", "--run"]
    assert cli(*patch, "false", *first).code == 3
    refused = cli(*patch, "true", *second)
    assert (refused.code, refused.out, "is unfinished" in refused.err) == (2, "", True)
    assert "Abort complete" in cli(*command, "--abort", *first).out
    assert cli(*patch, "true", *second).code == 0


@pytest.mark.parametrize("key", ["gpu", "x"], ids=["stopped", "moved away"])
def test_a_rerun_does_not_take_a_hidden_guest_for_deleted(configured, key):
    world = World(x=("a",), gpu=("a", 0, PINNED))
    before = copy.deepcopy(world.guests)
    conf = configured("placement_sched_control", health_timeout=0.01, settle_time=0.01)

    def run(is_healthy):
        usual = {"execute": True, "stop_stranded": True, "journal": "j"}
        scheduler = world.scheduler(conf)
        return maintain(scheduler, world, "a", print, health=lambda _: is_healthy, **usual)

    assert run(False).status == "failed"
    hidden = world.guests.pop(key)
    world.rest["gaps"] = [{"text": "grant VM.Audit", "hosts": [hidden["host"]]}]
    assert f"{key} is to be put back, and may be hidden: grant VM.Audit" in run(True).reason
    world.guests[key], world.rest["gaps"] = hidden, []
    assert (run(True).status, world.guests) == ("complete", before)
