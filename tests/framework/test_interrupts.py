"""An exception at any line of a call leaves it whole or undone, and the accounts true."""

import contextlib
import itertools
import sys
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import placement_sched
from placement_sched import (
    AntiAffinity,
    Cluster,
    Host,
    HostManager,
    Resource,
    Scheduler,
    save_cluster,
)
from placement_sched.exceptions import NoValidHost, PlacementError
from tests.strategies import clusters

SOURCE = str(Path(placement_sched.__file__).parent)
NEW = Resource("new", {"cpu": 1, "memory": "2G", "odd": 0}, labels={"app": "web"})
CLUSTER = Cluster(
    [
        Host(name, {"cpu": 4, "memory": "8G"}, usage={"cpu": 1, "memory": "1G"})
        for name in ("h1", "h0", "h2")
    ],
    [Resource(f"r{n}", {"memory": "3G"}, host=f"h{n}", labels={"app": "web"}) for n in range(2)],
    [AntiAffinity("web", match={"app": "web"}, max_per_domain=2)],
)
CALLS = {
    "place": lambda s: s.place(NEW),
    "refused batch": lambda s: s.place_all([NEW, Resource("huge", {"memory": "99G"})]),
    "release": lambda s: s.manager.release("r0"),
    "move": lambda s: s.move("r0"),
    "resize": lambda s: s.resize("r0", {"memory": "4G"}),
    "add_host": lambda s: s.manager.add_host(Host("z", {"memory": "8G", "gpu": 1})),
    "remove_host": lambda s: s.manager.remove_host("h2"),
    "report_host": lambda s: s.manager.report_host(
        "h0", capacity={"memory": "5G"}, untracked={"cpu": 1}
    ),
    "add_rule": lambda s: s.manager.add_rule(AntiAffinity("late", ["r0", "r1", "new"])),
    "sync": lambda s: s.manager.sync(Cluster(CLUSTER.hosts[:2], CLUSTER.resources[:1])),
    "select": lambda s: s.select("r0"),
}


def cut_off(call, line, error=KeyboardInterrupt):
    """Raise at the given line of our source that the call runs. False if it ended before that."""
    lines = itertools.count()

    def trace(frame, event, _):
        if not frame.f_code.co_filename.startswith(SOURCE):
            return None
        if event == "line" and next(lines) == line:
            raise error
        return trace

    tracer = sys.gettrace()
    sys.settrace(trace)
    try:
        # Raising inside an `except` leaves Python handling that error. A generator has its own.
        with contextlib.suppress(error, PlacementError):
            next(call() for _ in "1")
    finally:
        sys.settrace(tracer)
    return next(lines) > line


def contents(manager):
    document = manager.snapshot().to_dict()
    return [sorted(map(str, document[part])) for part in ("hosts", "resources", "rules")]


def behaviour(scheduler):
    """What the accounts say, and what the indexes make of them."""
    explanation = scheduler.explain(NEW if "new" not in scheduler.manager else "new")
    hosts = scheduler.manager.session.state.hosts
    columns = [hosts.count, hosts.in_flight, hosts.free("memory"), hosts.used("cpu")]
    accounts = {name: [column[hosts.row(name)] for column in columns] for name in hosts.names}
    return accounts, {v.host: (v.reasons, round(v.total or 0, 6)) for v in explanation.hosts}


def check(scheduler, allowed):
    assert contents(scheduler.manager) in allowed
    assert behaviour(scheduler) == behaviour(Scheduler(HostManager(scheduler.manager.snapshot())))


def outcomes(cluster, call):
    scheduler = Scheduler(HostManager(cluster))
    before = contents(scheduler.manager)
    with contextlib.suppress(PlacementError):
        call(scheduler)
    return before, contents(scheduler.manager)


@pytest.mark.slow
@pytest.mark.parametrize("error", [KeyboardInterrupt, MemoryError])
@pytest.mark.parametrize("name", CALLS)
def test_an_exception_at_any_line_leaves_true_accounts(name, error):
    call, scheduler = CALLS[name], Scheduler(HostManager(CLUSTER))
    allowed = outcomes(CLUSTER, call)
    truths = [behaviour(Scheduler(HostManager(CLUSTER)))]
    for line in itertools.count():
        reached = cut_off(lambda: call(scheduler), line, error)
        if contents(scheduler.manager) != allowed[0]:
            check(scheduler, allowed)
            scheduler.manager.sync(CLUSTER)
        assert behaviour(scheduler) in truths, f"line {line}"
        if not reached:
            break
    assert line > 20


@settings(max_examples=100)
@given(clusters(5), st.sampled_from(sorted(CALLS)), st.integers(0, 400), st.integers(0, 200))
def test_a_second_interrupt_during_the_recovery_does_no_harm(cluster, name, line, again):
    scheduler = Scheduler(HostManager(cluster))
    cut_off(lambda: CALLS[name](scheduler), line)
    scheduler.manager.session.state.damaged = True
    cut_off(scheduler.manager.snapshot, again)
    check(scheduler, outcomes(cluster, CALLS[name]))


def test_an_interrupted_write_agrees_with_its_store(tmp_path):
    url = f"sqlite:///{tmp_path}/state.db"
    save_cluster(CLUSTER, url)
    allowed = outcomes(CLUSTER, CALLS["place"])
    with HostManager.open(url) as manager, HostManager.open(url) as other:
        scheduler = Scheduler(manager)
        for line in itertools.count(0, 3):
            reached = cut_off(lambda: scheduler.place(NEW), line)
            assert contents(manager) == contents(other), f"line {line}"
            check(scheduler, allowed)
            if "new" in other:
                other.release("new")
            if not reached:
                break


def test_an_earlier_refusal_keeps_its_reasons():
    scheduler = Scheduler(HostManager(CLUSTER))
    with pytest.raises(NoValidHost) as refusal:
        scheduler.place(Resource("big", {"memory": "6G"}), among=["h0"])
    lines = itertools.count(0, 3)
    while "r0" in scheduler.manager:
        cut_off(lambda: scheduler.manager.release("r0"), next(lines))
    assert "h0: needs 6 GiB memory, 5 GiB free" in str(refusal.value)
