"""`placement-sched apply`, with a hypervisor made of files."""

import signal
import subprocess
import sys
import time
from pathlib import Path

import pytest

from placement_sched import load_cluster, save_cluster
from placement_sched.planning.plan import save_plan
from tests.acting.execution.kit import cluster, places, plan

START = cluster("x@a", "y@a", "z@a")
DONE = {"x": "b", "y": "c", "z": "b"}
EXECUTE = ("plan.json", "--config-file", "apply.conf", "--execute")
# A guest's file holds its host. It fails while NAME.fail exists, and hangs while NAME.hold does.
MOVE = """#!/bin/sh
[ -e "$1.fail" ] && { echo "no disk for $1" >&2; exit 1; }
echo "$1" >> log
for _ in $(seq 600); do [ -e "$1.hold" ] && sleep 0.1; done
echo "$2" > "$1"
"""


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    save_cluster(START, "cluster.yaml")
    save_plan(plan("x:a>b y:a>c", "z:a>b", emptied=["a"]), "plan.json")
    Path("move").write_text(MOVE)
    Path("move").chmod(0o755)
    Path("log").touch()
    for name in "xyz":
        Path(name).write_text("a")
    Path("apply.conf").write_text(
        "[placement_sched_apply]\nmax_parallel = 1\n"
        "move_command = ./move {resource} {target}\nlocate_command = cat {resource}\n"
    )


def log():
    return Path("log").read_text().split()


def until(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def test_a_dry_run_is_the_default(cli):
    done = cli("apply", "cluster.yaml", *EXECUTE[:-1], "--save", "after.yaml")
    assert (done.code, log(), load_cluster("cluster.yaml")) == (0, [], START)
    assert "3 ready" in done.out and "--execute" in done.out
    assert places(load_cluster("after.yaml")) == DONE


def test_a_repeat_skips_what_is_done_although_the_file_is_old(cli):
    first = cli("apply", "cluster.yaml", *EXECUTE)
    assert "x from a to b: moved" in first.err and "--save was not given" in first.out
    again = cli("apply", "cluster.yaml", *EXECUTE, "--format", "json")
    assert [move["status"] for move in again.json["moves"]] == ["skipped"] * 3
    assert (log(), load_cluster("cluster.yaml")) == (["x", "y", "z"], START)


@pytest.mark.parametrize("source", ["cluster.yaml", "sqlite:///state.db"])
def test_a_failure_a_repeat_and_the_way_back(cli, source):
    save_cluster(START, source)
    command = ("apply", source, *EXECUTE, *([] if "://" in source else ["--save", source]))
    assert (cli("apply", source, "plan.json").code, load_cluster(source)) == (0, START)
    Path("y.fail").touch()
    failed = cli(*command)
    assert (failed.code, places(load_cluster(source))) == (3, {"x": "b", "y": "a", "z": "a"})
    assert "no disk for y" in failed.out
    Path("y.fail").unlink()
    assert (cli(*command).code, places(load_cluster(source))) == (0, DONE)
    assert (cli(*command, "--reverse").code, load_cluster(source)) == (0, START)


def test_a_stale_plan_is_a_no(cli):
    Path("y").write_text("d")
    done = cli("apply", "cluster.yaml", *EXECUTE)
    assert (done.code, log()) == (1, [])
    assert "y from a to c: blocked: it is now on d" in done.out


@pytest.mark.parametrize(
    ("signals", "left"),
    [([signal.SIGINT], "c"), ([signal.SIGINT] * 2, "a>c"), ([signal.SIGKILL], "a>c")],
    ids=["ctrl-c", "ctrl-c twice", "crash"],
)
def test_a_run_that_was_cut_short_can_be_repeated(cli, ctrl_c, signals, left):
    command = ("apply", "cluster.yaml", *EXECUTE, "--save", "cluster.yaml")
    Path("y.hold").touch()
    with open("err", "w") as err:
        process = subprocess.Popen([sys.executable, "-m", "placement_sched", *command], stderr=err)
    try:
        until(lambda: "y" in log() and places(load_cluster("cluster.yaml"))["x"] == "b")
        for number in signals:
            process.send_signal(number)
            until(lambda: process.poll() or "waiting for 1 move" in Path("err").read_text())
        if left == "c":
            Path("y.hold").unlink()
        assert process.wait(60) in (130, -signal.SIGKILL), Path("err").read_text()
    finally:
        Path("y.hold").unlink(missing_ok=True)
        process.kill()
    assert places(load_cluster("cluster.yaml")) == {"x": "b", "y": left, "z": "a"}
    until(lambda: Path("y").read_text() == "c\n")
    assert cli(*command).code == 0
    assert (log(), places(load_cluster("cluster.yaml"))) == (["x", "y", "z"], DONE)


def test_a_file_that_someone_edits_during_the_run_is_not_overwritten(cli):
    Path("move").write_text(MOVE + "echo '# racks to follow' >> cluster.yaml\n")
    done = cli("apply", "cluster.yaml", *EXECUTE, "--save", "cluster.yaml")
    assert (done.code, "z" in log()) == (2, False)
    assert "changed" in done.err
    assert "# racks to follow" in Path("cluster.yaml").read_text()


def test_names_are_shown_and_an_open_move_can_be_released(cli):
    save_cluster(
        cluster(("x@a", {"target": "b", "labels": {"name": "db"}}), "y@a", "z@a"), "cluster.yaml"
    )
    Path("x.fail").touch()
    command = ("apply", "cluster.yaml", *EXECUTE, "--save", "cluster.yaml")
    assert "1 x (db) a b migrate unknown" in " ".join(cli(*command).out.split())
    assert "x (db) from a to b: failed" in cli(*command, "--release").err
    assert places(load_cluster("cluster.yaml"))["x"] == "a"


BAD = {
    "no driver": (["plan.json", "--execute"], "needs a driver"),
    "no command": (["plan.json", "--execute", "--driver", "command"], "needs a driver"),
    "unknown driver": ([*EXECUTE, "--driver", "comand"], "did you mean 'command'"),
    "not a plan": (["cluster.yaml"], "cluster.yaml: not a plan"),
    "no workers": ([*EXECUTE, "--max-parallel", "0"], "max_parallel"),
    "unwritable": ([*EXECUTE, "--save", "missing/c.yaml"], "cannot write"),
    "dry run over the source": (["plan.json", "--save", "./cluster.yaml"], "a dry run cannot"),
    "over the plan": ([*EXECUTE, "--save", "plan.json"], "overwrite the plan"),
    "to a store": (["plan.json", "--save", "sqlite:///s.db"], "takes a file"),
}


@pytest.mark.parametrize(("arguments", "why"), BAD.values(), ids=BAD)
def test_bad_input_moves_nothing(cli, arguments, why):
    done = cli("apply", "cluster.yaml", *arguments)
    assert (done.code, log(), load_cluster("cluster.yaml")) == (2, [], START)
    assert why in done.err
