"""Policies around a member's move."""

import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from placement_sched import Resource
from placement_sched.groups import ActionFailed, ActionRefused
from tests.groups.support import Driver, make_group, move, spy
from tests.services.haproxy import wait_for


@pytest.mark.parametrize(
    ("options", "failing", "error", "last"),
    [
        ({}, (), None, ["move web-1", "Spy after move web-1"]),
        ({"refuse": "move"}, (), ActionRefused, ["Spy undo move web-1"]),
        ({}, ["move web-1"], RuntimeError, ["Spy undo move web-1"]),
        ({"crash": "after move"}, (), ActionFailed, ["move web-1", "Spy after move web-1"]),
    ],
)
def test_policies_run_around_a_move(options, failing, error, last):
    group = make_group(1)
    log = group.driver.log
    group.attach(spy(log, **options))
    group.driver.fail(*failing)
    log.clear()
    with ThreadPoolExecutor(1) as pool:
        raised = pool.submit(move, group, "web-1").exception()
    assert isinstance(raised, error or type(None))
    assert log == ["Spy before move web-1", *last]


@pytest.mark.parametrize("labels", [{}, {"scaling_group": "gone"}])
def test_nothing_runs_for_an_outsider(labels):
    group = make_group()
    group.attach(spy(group.driver.log))
    group.scheduler.place(Resource("vm", labels=labels))
    move(group, "vm")
    assert group.driver.log[2:] == ["move vm"]


class Crowd(Driver):
    """Each move waits for `size` to be under way, and the most at once is noted."""

    def __init__(self, size):
        super().__init__()
        self.meeting, self.moving, self.most = threading.Barrier(size, timeout=20), set(), 0

    def move(self, resource, *where):
        self.moving.add(resource.id)
        self.meeting.wait()
        time.sleep(0.05)
        self.most = max(self.most, len(self.moving))
        self.moving.remove(resource.id)


@pytest.mark.parametrize(
    ("size", "settings", "mode", "at_once"),
    [
        (4, {}, "relocate", 1),
        (4, {"max_unavailable": 2}, "relocate", 2),
        (2, {"max_unavailable": 9}, "relocate", 1),
        (4, {}, "migrate", 4),
    ],
)
def test_a_wave_restarts_only_a_few_members_at_once(size, settings, mode, at_once):
    group = make_group(size, driver=Crowd(at_once), **settings)
    with ThreadPoolExecutor(size) as wave:
        list(wave.map(lambda member: move(group, member, mode), group.members))
    assert group.driver.most == at_once


def test_a_failed_restart_stops_those_that_wait_and_actions_wait_for_moves():
    started, go = threading.Event(), threading.Event()

    class Failing(Driver):
        def move(self, *args):
            started.set()
            go.wait(20)
            self.log.append("move over")
            raise RuntimeError

    group = make_group(2, driver=Failing())
    with ThreadPoolExecutor(3) as pool:
        first = pool.submit(move, group, "web-1")
        started.wait(20)
        second, growth = pool.submit(move, group, "web-2"), pool.submit(group.scale_out)
        wait_for(lambda: len(group._runtime._changed._waiters) == 2)
        go.set()
    assert isinstance(first.exception(), RuntimeError)
    assert "has just failed to restart" in str(second.exception())
    assert growth.result().ok
    assert group.driver.log[2:] == ["move over", "create web-3"]
