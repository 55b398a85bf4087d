"""The rule index and its tallies are caches. Ask them after every change, so none stays stale."""

import contextlib
import random

import pytest

from placement_sched import Affinity, AntiAffinity
from placement_sched.cluster.request import Request
from placement_sched.cluster.rules import columns
from placement_sched.exceptions import InvalidInput
from placement_sched.testing import make_host, make_resource, make_scheduler
from tests.scheduling.plain_model import PlainModel

IDS = [f"r{n}" for n in range(7)]


def change(manager, rng):
    rid, name, rule = rng.choice(IDS), rng.choice("abcde"), rng.choice("pqrs")
    labels, rack = {"app": rng.choice("uvw")}, {"rack": rng.choice("xy")}
    members = rng.choice([{"match": labels}, {"resources": rng.sample(IDS, rng.randint(2, 4))}])
    across, strict = rng.choice([None, "rack"]), rng.random() < 0.3
    return rng.choice(
        [
            lambda: manager.consume(make_resource(rid, labels=labels), name),
            lambda: manager.consume(make_resource(rid, labels=labels), name),
            lambda: manager.release(rid),
            lambda: manager.update_resource(rid, labels=labels),
            lambda: manager.update_resource(rid, state=rng.choice(["running", "stopped"])),
            lambda: manager.update_resource(rid, target=rng.choice([name, None, None])),
            lambda: manager.add_host(make_host(name, labels=rack)),
            lambda: manager.remove_host(name),
            lambda: manager.report_host(name, labels=rack),
            lambda: manager.add_rule(Affinity(rule, **members)),
            lambda: manager.add_rule(AntiAffinity(rule, **members, across=across, strict=strict)),
            lambda: manager.remove_rule(rule),
        ]
    )()


@pytest.mark.parametrize("small", [0, 100], ids=["tallied", "one-by-one"])
@pytest.mark.parametrize("seed", range(3))
def test_groups_and_crowding_follow_every_change(monkeypatch, seed, small):
    monkeypatch.setattr(columns, "_SMALL", small)
    rng, manager = random.Random(seed), make_scheduler("abc").manager
    for _ in range(400):
        with contextlib.suppress(InvalidInput):
            change(manager, rng)
        model = PlainModel(manager.snapshot())
        state = manager.session.state if rng.random() < 0.9 else manager.session.state.copy()
        for rid, resource in model.resources.items():
            request = Request(state, resource, rng.choice(["select", "move"]))
            assert {rid, *request.ties.group} == model.group(rid)
            for rule in (*request.ties.apart, *request.ties.soft):
                assert request.crowding(rule).tolist() == [
                    sum(model.crowd(rid, rule, name, request.action == "move").values())
                    for name in state.hosts.names
                ]


def test_a_group_hears_of_a_member_that_joins_by_label():
    scheduler = make_scheduler("ab", rules=[Affinity("t", match={"pod": "1"})])
    scheduler.place(make_resource("x", labels={"pod": 1}))
    assert scheduler.check_move("x", "b").comigrated == ()
    scheduler.place(make_resource("y", labels={"pod": 1}))
    assert scheduler.check_move("x", "b").comigrated == ("y",)
