"""The four commands, and plan files."""

import json
import signal
from pathlib import Path

import pytest

from placement_sched.exceptions import InvalidInput
from placement_sched.planning import load_plan
from placement_sched.planning.search import greedy
from tests.planning.kit import cluster, routes, scheduler, vm

MOVE = {"resource": "x", "source": "A", "target": "B", "wave": 1, "mode": "migrate", "reason": ""}
PLAN = {"version": 1, "status": "complete", "moves": [MOVE], "stranded": []}


@pytest.fixture
def source(tmp_path):
    path = tmp_path / "cluster.json"
    path.write_text(
        json.dumps(cluster("A", "B", vm("x", "A", 4, labels={"name": "db"}), vm("y\x1b", "A", 4)))
    )
    return path


@pytest.mark.parametrize(
    ("command", "code", "text"),
    [
        ("evacuate A", 0, "complete: 2 moves in 1 wave, 8 GiB to copy, 0 restarts"),
        ("evacuate A B", 1, "no other host is online"),
        ("repair", 0, "complete: no moves"),
        ("rebalance --classes memory --max-moves 1", 0, "imbalance 1.000 to 0.000"),
        ("resilience", 0, "safe: 2 of 2"),
        ("resilience --lose 2", 1, "unsafe: 0 of 1"),
        ("evacuate A --exclude B", 1, "impossible: 2 resources cannot be moved"),
        ("evacuate A --survive 1", 1, "only 1 host can be used"),
        ("evacuate A --no-restarts", 0, "x (db)"),
        ("rebalance --survive 1 --by rack", 2, "no host has the label 'rack'"),
        ("resilience --survive 2", 1, "unsafe: 0 of 1"),
        ("evacuate C", 2, "unknown host 'C'"),
        ("repair --time-limit -1", 2, "is negative"),
    ],
)
def test_commands(cli, source, command, code, text):
    name, *flags = command.split()
    outcome = cli(name, source, *flags)
    assert outcome.code == code
    assert text in (outcome.err if code == 2 else outcome.out)
    assert "\x1b" not in outcome.out


def test_a_plan_and_show_give_a_host_the_same_percentage(cli, tmp_path):
    path = tmp_path / "cluster.json"
    path.write_text(json.dumps(cluster("A", "B", vm("x", "A", 1, 12), vm("y", "A", 1, 12))))
    assert "38%" in cli("show", path).out
    assert "38%" in cli("evacuate", path, "A").out


def test_a_drain_that_strands_one_says_what_can_be_done_once(cli, tmp_path):
    path = tmp_path / "cluster.json"
    guests = [vm("x", "A"), vm("y", "A"), vm("stuck", "A", mobility="pinned")]
    path.write_text(json.dumps(cluster("A", "B", *guests)))
    lines = cli("evacuate", path, "A").out.splitlines()
    assert "impossible: 1 resource cannot be moved; the rest can, with 2 moves" in lines[-2]
    assert [line.count("stuck") for line in lines if line.startswith("stuck")] == [1]


def test_the_saved_plan_is_the_printed_one(cli, source, tmp_path):
    outcome = cli("evacuate", source, "A", "--format", "json", "--output", tmp_path / "saved.json")
    (tmp_path / "printed").write_text(outcome.out, encoding="utf-16")
    assert load_plan(tmp_path / "saved.json") == load_plan(tmp_path / "printed")
    assert load_plan(tmp_path / "printed").to_dict() == outcome.json


def test_ctrl_c_gives_the_plan_so_far(cli, source, monkeypatch):
    pick, handler = greedy.by_weighers, signal.getsignal(signal.SIGINT)

    def interrupted(*args):
        signal.raise_signal(signal.SIGINT)
        return pick(*args)

    monkeypatch.setattr(greedy, "by_weighers", interrupted)
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        plan = cli("evacuate", source, "A", "--format", "json").json
        assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    finally:
        signal.signal(signal.SIGINT, handler)
    assert (plan["status"], len(plan["moves"]), len(plan["stranded"])) == ("gave-up", 1, 1)
    assert "the search was cut short by an interrupt" in plan["notes"]


def test_a_plan_of_few_keys_loads(tmp_path):
    (tmp_path / "plan.json").write_text(json.dumps(PLAN))
    assert routes(load_plan(tmp_path / "plan.json")) == ["x>B"]


@pytest.mark.parametrize(
    ("damaged", "message"),
    [
        (json.dumps(PLAN)[:-9], "line 1"),
        ([], "expected a mapping"),
        (cluster("A"), "not a plan"),
        (PLAN | {"version": 2}, "reads version 1, not 2"),
        (PLAN | {"stauts": "complete"}, "did you mean 'status'"),
        (PLAN | {"moves": [MOVE | {"wave": 0}]}, r"moves\[0\].wave"),
        (PLAN | {"moves": [MOVE | {"target": "A"}]}, "also its source"),
        (PLAN | {"moves": [MOVE, MOVE]}, "twice in wave 1"),
        (PLAN | {"moves": [MOVE, MOVE | {"wave": 2}]}, "wave 1 leaves 'x' on 'B'"),
    ],
)
def test_damaged_plans(tmp_path, damaged, message):
    (tmp_path / "plan.json").write_text(
        damaged if isinstance(damaged, str) else json.dumps(damaged)
    )
    with pytest.raises(InvalidInput, match=f"plan.json: .*{message}"):
        load_plan(tmp_path / "plan.json")


def test_a_plan_of_the_second_release_opens_whole_and_its_moves_can_be_made():
    """That release wrote these files itself. They stand for users' data: never make them again."""
    folder = Path(__file__).with_name("released")
    plan, saved = load_plan(folder / "plan.json"), (folder / "plan.json").read_text()
    expected = json.loads(saved)
    expected["moves"] = [{"assignment": {}} | move for move in expected["moves"]]
    assert plan.to_dict() == expected | {"becomes_fatal": []}
    assert plan.disk_to_copy and plan.stranded and any(move.assignment for move in plan.moves)
    planner = scheduler(json.loads((folder / "cluster.json").read_text()))
    assert [planner.move(move.resource, move.target).host for move in plan.moves] == ["b", "b"]
