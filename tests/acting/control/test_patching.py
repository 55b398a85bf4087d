"""`maintain` from the command line, against the Proxmox stand-in."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

from placement_sched import load_cluster, save_cluster
from tests.acting.control.kit import World
from tests.services import proxmox_routes


@pytest.fixture(autouse=True)
def state_home(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "state"))
    return tmp_path / "state" / "placement-sched"


ACCESS = "placement_sched.acting.maintenance.cluster_access"
# The command, in a process of its own that looks at the cluster more often.
QUICK = (
    f"import sys, {ACCESS} as a, placement_sched.cli.main as m; a._POLL = 0.5; sys.exit(m.main())"
)


@pytest.fixture(autouse=True)
def quick_looks(monkeypatch):
    monkeypatch.setattr(f"{ACCESS}._POLL", 0.02)


def picture(model):
    guests = {sid: (row["node"], row["status"]) for sid, row in model.guests.items()}
    return guests, set(model.maintenance), {node: model.is_up(node) for node in model.nodes}


def patching(proxmox, run="reboot"):
    hooks = [
        "--close",
        proxmox.command("maintenance-on"),
        "--reopen",
        proxmox.command("maintenance-off"),
    ]
    return [
        "maintain",
        proxmox.url,
        "--all",
        "--run",
        proxmox.command(run),
        "--health",
        "true",
        *hooks,
        "--execute",
    ]


@pytest.fixture
def reboots(proxmox, monkeypatch):
    """The nodes that went down, in order. No guest may be running on one."""
    model, nodes = proxmox.model, []
    power_off = model.power_off
    monkeypatch.setattr(model, "power_off", lambda node: (nodes.append(node), power_off(node)))
    yield nodes
    assert [sid for what, sid in model.history if what == "crashed"] == []


KILLED_AT = (
    "pve01: closing",
    "pve02: draining",
    "from pve03 to",
    "vm:900: stopped",
    "pve05: running the command",
    "pve06 is not back",
    "pve07: reopening",
    "vm:901: running",
    "to pve09: moving",
    "pve10: done",
)


@pytest.mark.slow
def test_twelve_nodes_are_patched_whole_though_killed_at_each_kind_of_step(
    proxmox, cli, reboots, state_home
):
    model = proxmox.model
    model.populate(nodes=12, guests=2)
    model.add_guest("vm:900", "pve04", config={"hostpci0": "0000:01:00.0"}, ha=True)
    model.add_guest("vm:901", "pve08", config={"hostpci0": "0000:01:00.0"})
    model.add_guest("ct:902", "pve11")
    before, command = picture(model), [*patching(proxmox), "--stop-stranded"]
    for moment in KILLED_AT:
        program = [sys.executable, "-c", QUICK, *command]
        with subprocess.Popen(program, stderr=subprocess.PIPE, text=True) as process:
            said = []
            for line in process.stderr:
                said.append(line)
                if moment in line:
                    process.kill()
        assert process.returncode == -9, "".join(said)
    done = cli(*command)
    assert (done.code, picture(model)) == (0, before), done.out
    assert "Maintenance complete: 12 of 12 hosts done." in done.out
    assert list(dict.fromkeys(reboots)) == list(model.nodes)
    assert list(state_home.glob("*maintain*")) == []


def test_a_node_that_does_not_come_back_halts_the_run_until_it_does(
    proxmox, cli, reboots, monkeypatch
):
    model = proxmox.model
    model.populate(nodes=3, guests=1)
    before = picture(model)
    with monkeypatch.context() as impatient:
        impatient.setenv("OS_PLACEMENT_SCHED_CONTROL__HEALTH_TIMEOUT", "0.1")
        for _ in range(2):
            halted = cli(*patching(proxmox, "power-off"))
            assert (halted.code, reboots) == (3, ["pve01"])
            assert "pve01 is not back" in halted.out
            assert "Next: run this again" in halted.out
    model.power_on("pve01")
    assert cli(*patching(proxmox)).code == 0
    assert (picture(model), reboots) == (before, list(model.nodes))


@pytest.mark.parametrize(
    "when", ["GET /cluster/resources", "POST .*/101/migrate"], ids=["before", "at the request"]
)
def test_a_backup_lock_is_waited_out(proxmox, cli, reboots, monkeypatch, caplog, when):
    model, locked = proxmox.model, []
    model.populate(nodes=3, guests=2)
    before, answer = picture(model), proxmox_routes.answer

    def lock_once(model, method, path, *rest):
        if not locked and re.match(when, f"{method} {path}"):
            locked.append(model.lock("vm:101", "backup"))
        if "waiting for that to end" in caplog.text:
            model.unlock("vm:101")
        return answer(model, method, path, *rest)

    monkeypatch.setattr(proxmox_routes, "answer", lock_once)
    monkeypatch.setattr("placement_sched.acting.execution.apply._LOCK_POLL", 0.01)
    done = cli(*patching(proxmox))
    assert (done.code, picture(model), reboots) == (0, before, list(model.nodes)), done.out
    assert "vm:101 is locked (backup); waiting" in done.err


def test_without_maintenance_mode_it_moves_the_ha_guests_itself(proxmox, cli, reboots):
    proxmox.model.populate(nodes=5, guests=1)
    before = picture(proxmox.model)
    done = cli(
        "maintain",
        proxmox.url,
        "--all",
        "--run",
        proxmox.command("reboot"),
        "--health",
        "true",
        "--batch",
        2,
        "--execute",
    )
    assert (done.code, picture(proxmox.model), len(reboots)) == (0, before, 5), done.out


def test_the_schedule_names_downtime_and_asks_for_nothing(proxmox, cli, state_home):
    proxmox.model.add_nodes("a", "b", "c")
    proxmox.model.add_guest("ct:1", "a", name="dns\x1b[2J")
    proxmox.model.add_guest("vm:2", "b", name="gpu", config={"hostpci0": "0000:01:00.0"})
    blocked = cli("maintain", proxmox.url, "a", "b")
    assert blocked.code == 1
    assert "vm:2 (gpu) cannot leave" in blocked.out
    assert "--stop-stranded" in blocked.out
    shown = cli("maintain", proxmox.url, "a", "b", "--stop-stranded")
    assert (shown.code, proxmox.posts, state_home.exists()) == (0, [], False)
    assert r"on the way home: ct:1 (dns\x1b[2J)" in shown.out
    assert "Downtime with b, stopped until it is back: vm:2 (gpu)" in shown.out


def test_a_file_with_the_command_driver(cli, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    start = World(
        ["a $(id)", "b"], x=("a $(id)",), y=("a $(id)", 0, {"mobility": "pinned"})
    ).cluster()
    save_cluster(start, "c.yaml")
    log = "sh -c 'echo \"$$*\" >> log' -"
    verbs = {"move": "{target:any}", "stop": "", "start": ""}
    lines = [f"{verb}_command = {log} {verb} {{resource}} {more}" for verb, more in verbs.items()]
    Path("a.conf").write_text("\n".join(["[placement_sched_apply]", *lines]))
    run = log.replace("$$", "$") + " patch {host:any}"
    flags = [
        "--health",
        "true",
        "--config-file",
        "a.conf",
        "--stop-stranded",
        "--execute",
        "--save",
        "c.yaml",
    ]
    assert cli("maintain", "c.yaml", "a $(id)", "--run", run, *flags).code == 0
    steps = ["move x b", "stop y", "patch a $(id)", "start y", "move x a $(id)"]
    assert (Path("log").read_text().splitlines(), load_cluster("c.yaml")) == (steps, start)
