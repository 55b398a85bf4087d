"""Order, failures, repeats, and the way back."""

import contextlib
import os
import signal
import threading

import pytest
from hypothesis import given
from hypothesis import strategies as st

from placement_sched import HostManager, Resource, Scheduler
from placement_sched.acting.execution.apply import apply
from placement_sched.drivers import MoveFailed, MoveTimeout
from placement_sched.planning.plan import Stranded
from placement_sched.support import progress
from tests.acting.execution.kit import (
    Driver,
    cluster,
    meeting,
    places,
    plan,
    rule,
    scheduler_of,
    sized,
    statuses,
)

DRAIN = plan("x:a>b y:a>c", "z:a>b", emptied=["a"])
THREE = ("x@a", "y@a", "z@a")


@pytest.mark.parametrize("form", [DRAIN, DRAIN.to_dict()], ids=["plan", "dict"])
def test_an_evacuation_and_its_reverse(form):
    scheduler, driver = scheduler_of(*THREE), Driver()
    manager = scheduler.manager
    assert apply(form, scheduler, driver).status == "complete"
    assert places(scheduler) == {"x": "b", "y": "c", "z": "b"}
    assert manager.host("a").state == "maintenance"
    assert {r.maintenance_host for r in manager.snapshot().resources} == {"a"}
    assert statuses(apply(form, scheduler, driver)) == "skipped skipped skipped"
    assert apply(form, scheduler, driver, reverse=True).status == "complete"
    assert driver.calls[2:4] == ["z:a>b", "z:b>a"]
    assert manager.snapshot() == cluster(*THREE)


def test_a_dry_run_changes_nothing():
    scheduler, driver = scheduler_of(*THREE), Driver()
    result = apply(DRAIN, scheduler, driver, dry_run=True)
    assert (result.status, statuses(result)) == ("complete", "ready ready ready")
    assert (driver.calls, scheduler.manager.snapshot()) == ([], cluster(*THREE))


def test_a_wave_runs_at_once_with_both_ends_charged_and_the_manager_free():
    scheduler, meet, seen = scheduler_of(*THREE), meeting(2), []

    def look():
        meet()
        seen.append((places(scheduler), scheduler.select(Resource("new"), exclude="bc").host))
        meet()

    assert apply(DRAIN, scheduler, Driver(x=look, y=look)).status == "complete"
    assert seen == [({"x": "a>b", "y": "a>c", "z": "a"}, "d")] * 2


def test_no_more_than_max_parallel_run_at_once(configured):
    conf = configured("placement_sched_apply", max_parallel=2)
    scheduler = Scheduler(HostManager(cluster("w@a", *THREE), conf))
    meet, threads = meeting(2), set()
    driver = Driver(**dict.fromkeys("wxyz", lambda: threads.add(threading.get_ident()) or meet()))
    assert apply(plan("w:a>b x:a>b y:a>b z:a>b"), scheduler, driver).status == "complete"
    assert len(threads) == 2


FAILURES = {
    "sure": (MoveFailed("disk full"), "failed", "a"),
    "any error": (RuntimeError("disk full"), "failed", "a"),
    "time-out": (MoveTimeout("disk full"), "unknown", "a>b"),
    "builtin time-out": (TimeoutError("disk full"), "unknown", "a>b"),
}


@pytest.mark.parametrize(("error", "status", "where"), FAILURES.values(), ids=FAILURES)
def test_the_first_failure_stops_the_run_and_a_repeat_ends_it(error, status, where):
    scheduler = scheduler_of(*THREE)
    result = apply(DRAIN, scheduler, Driver(x=error), max_parallel=1)
    assert (result.status, statuses(result)) == ("failed", f"{status} pending pending")
    assert "x from a to b" in result.reason and "disk full" in result.reason
    assert places(scheduler) == {"x": where, "y": "a", "z": "a"}
    assert scheduler.manager.host("a").state == ("online" if where == "a" else "maintenance")
    assert statuses(apply(DRAIN, scheduler, Driver())) == "moved moved moved"


@pytest.mark.parametrize("error", [MoveFailed("VM is locked (migrate)"), OSError("busy")])
def test_a_refused_repeat_says_nothing_about_the_move_that_timed_out(error):
    scheduler = scheduler_of(("x@a", {"labels": {"name": "db"}}))
    apply(plan("x:a>b"), scheduler, Driver(x=MoveTimeout("no word")))
    result = apply(plan("x:a>b"), scheduler, Driver(x=error))
    assert (statuses(result), places(scheduler)) == ("unknown", {"x": "a>b"})
    assert result.reason.startswith("x (db) from a to b: unknown")


def test_moves_under_way_end_after_a_failure():
    scheduler, meet, failed = scheduler_of(*THREE), meeting(2), threading.Event()
    driver = Driver(x=lambda: (meet(), 1 / 0), y=lambda: (meet(), failed.wait(20)))
    result = apply(DRAIN, scheduler, driver, on_move=lambda o: o.detail and failed.set())
    assert statuses(result) == "failed moved pending"
    assert places(scheduler) == {"x": "a", "y": "c", "z": "a"}


def test_a_failure_elsewhere_does_not_split_a_group():
    scheduler = scheduler_of("w@a", *THREE, rules=[rule("affinity", "x", "y")])
    meet, failed = meeting(2), threading.Event()
    driver = Driver(w=lambda: (meet(), 1 / 0), x=lambda: (meet(), failed.wait(20)))
    wave = plan("w:a>c x:a>b z:a>d y:a>b")
    apply(wave, scheduler, driver, max_parallel=2, on_move=lambda o: o.detail and failed.set())
    assert places(scheduler) == {"w": "a", "x": "b", "y": "b", "z": "a"}


def test_a_move_from_an_earlier_run_stays_charged_until_the_driver_is_asked():
    scheduler = scheduler_of("x@a", ("y@a", {"target": "c"}), "z@a")
    apply(DRAIN, scheduler, Driver(x=MoveFailed("no")), max_parallel=1)
    assert places(scheduler)["y"] == "a>c"


def test_ctrl_c_waits_for_what_is_under_way(caplog, ctrl_c):
    scheduler, released = scheduler_of(*THREE), threading.Event()

    def interrupt():
        os.kill(os.getpid(), signal.SIGINT)
        while "waiting for 1 move" not in caplog.text:
            released.wait(0.01)

    with pytest.raises(KeyboardInterrupt):
        apply(DRAIN, scheduler, Driver(x=interrupt), max_parallel=1)
    assert places(scheduler) == {"x": "b", "y": "a", "z": "a"}


def test_an_exit_inside_the_driver_leaves_both_ends_charged():
    scheduler = scheduler_of(*THREE)
    with pytest.raises(SystemExit):
        apply(DRAIN, scheduler, Driver(x=SystemExit()), max_parallel=1)
    assert places(scheduler) == {"x": "a>b", "y": "a", "z": "a"}


# x steps aside and returns, so its place alone does not say how far the plan got.
DETOUR = ["x:b>d", "y:a>b", "y:b>c z:d>a", "x:d>b"]


@given(st.lists(st.tuples(st.integers(0, 4), st.sampled_from([MoveFailed, TimeoutError]))))
def test_however_often_it_stops_each_move_is_made_once(stops):
    scheduler, made = scheduler_of(sized("x@b", 6), sized("y@a", 6), "z@d"), []

    class Flaky:
        def __init__(self, left, error):
            self.left, self.error = left, error

        def move(self, resource, source, target, mode):
            if not self.left:
                raise self.error("stop")
            self.left -= 1
            made.append(f"{resource.id}:{source}>{target}")

    for stop in [*stops, (9, None), (9, None)]:
        result = apply(plan(*DETOUR), scheduler, Flaky(*stop), max_parallel=1)
    assert result.status == "complete"
    assert made == " ".join(DETOUR).split()


def test_a_host_that_is_not_empty_is_never_complete():
    assert apply(DRAIN, scheduler_of("new@a", *THREE), Driver()).stranded == ("new",)
    stuck = plan(status="impossible", stranded=[Stranded("x")])
    assert apply(stuck, scheduler_of("x@a"), Driver()).status == "partial"


def test_the_first_home_is_remembered_and_a_fenced_host_stays_offline():
    scheduler = scheduler_of(("x@a", {"maintenance_host": "d"}), "y@c", c={"state": "offline"})
    apply(plan("x:a>b y:c>b/recover", emptied=["a", "c"]), scheduler, Driver())
    after = scheduler.manager.snapshot()
    assert [r.maintenance_host for r in after.resources] == ["d", None]
    assert after.hosts[2].state == "offline"


def test_reverse_brings_back_half_a_drain_and_leaves_out_what_is_gone():
    scheduler, driver = scheduler_of(*THREE), Driver()
    apply(DRAIN, scheduler, Driver(z=MoveFailed("no")))
    scheduler.manager.release("y")
    assert apply(DRAIN, scheduler, driver, reverse=True).status == "complete"
    assert driver.calls == ["x:b>a"]
    assert scheduler.manager.snapshot() == cluster("x@a", "z@a")


def test_a_blocked_reverse_leaves_the_host_closed():
    scheduler = scheduler_of(*THREE)
    apply(DRAIN, scheduler, Driver())
    scheduler.manager.update_resource("z", requires=["SSD"])
    assert apply(DRAIN, scheduler, Driver(), reverse=True).status == "blocked"
    assert scheduler.manager.host("a").state == "maintenance"


def test_progress_and_outcomes_reach_the_calling_thread():
    heard, threads = [], set()

    def on_move(outcome):
        heard.append(outcome.status)
        threads.add(threading.get_ident())

    with progress.listening(lambda *args: heard.append(args)):
        apply(DRAIN, scheduler_of(*THREE), Driver(), on_move=on_move)
    assert heard.count("moving") == heard.count("moved") == 3
    assert ("Wave 2", 3, 3) in heard
    assert threads == {threading.get_ident()}


def test_a_broken_callback_leaves_the_state_true():
    scheduler, driver = scheduler_of(*THREE), Driver()
    with contextlib.suppress(ZeroDivisionError):
        apply(DRAIN, scheduler, driver, on_move=lambda _: 1 / 0)
    moved = {call[0]: call[-1] for call in driver.calls}
    assert places(scheduler) == dict.fromkeys("xyz", "a") | moved
    assert "z" not in moved
