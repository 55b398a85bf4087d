import pickle

import pytest

from placement_sched import Affinity, AntiAffinity, HostAffinity
from placement_sched.exceptions import InvalidInput, MoveBlocked, NoValidHost
from placement_sched.filters import BaseFilter
from placement_sched.testing import make_host as host
from placement_sched.testing import make_resource as guest
from placement_sched.testing import make_scheduler

APART, PAIR = AntiAffinity("apart", ["x", "y"]), Affinity("pair", ["x", "m"])
X = guest("x", "a")

# resources, rules -> the reason that x cannot move to b
BLOCKED = {
    "unchecked manual move": ([X, guest("y", "b")], [APART], "rule 'apart' keeps x apart from y"),
    "stopped partner": ([X, guest("y", "b", state="stopped")], [APART], "from y (stopped)"),
    "partner moving in": ([X, guest("y", "c", target="b")], [APART], "y (moving from c to b)"),
    "partner moving out": ([X, guest("y", "b", target="c")], [APART], "y (moving from b to c)"),
    "room for the group": (
        [X, guest("m", "a", memory="40G"), guest("z", "b", memory="24G")],
        [PAIR],
        "needs 41 GiB memory, 40 GiB free (with m)",
    ),
    "pinned": (
        [guest("x", "a", mobility="pinned", pin_reason="local disk")],
        [],
        "x is pinned to a (local disk)",
    ),
    "pinned mate": (
        [X, guest("m", "a", mobility="pinned")],
        [PAIR],
        "m, which would have to follow, is pinned",
    ),
    "mate's traits": (
        [X, guest("m", "a", requires=["SSD"])],
        [PAIR],
        "m would have to follow: lacks the trait SSD",
    ),
    "mate's host rule": (
        [X, guest("m", "a")],
        [PAIR, HostAffinity("home", ["m"], ["a"])],
        "'home' keeps m on a",
    ),
    "under way": ([guest("x", "a", target="c")], [], "x is already moving to c"),
    "already there": ([guest("x", "b")], [], "x is already there"),
    "unknown source": ([guest("x", "lost")], [], "may still be running on lost"),
}


@pytest.mark.parametrize("case", BLOCKED)
def test_blocked(case):
    resources, rules, reason = BLOCKED[case]
    scheduler = make_scheduler([*"abc", host("lost", state="unknown")], resources, rules)
    before = scheduler.manager.snapshot()
    with pytest.raises(MoveBlocked) as caught:
        scheduler.move("x", "b")
    assert caught.value.check == scheduler.check_move("x", "b")
    assert reason in str(caught.value)
    assert pickle.loads(pickle.dumps(caught.value)).check == caught.value.check
    assert scheduler.manager.snapshot() == before


def test_a_check_reports_every_obstacle_at_once():
    class Never(BaseFilter):
        def host_passes(self, host, request):
            return request.resource.id != "m"

    scheduler = make_scheduler(
        ["a", host("b", state="maintenance")],
        [X, guest("m", "a", mobility="pinned"), guest("y", "b", memory="64G"), guest("n", "b")],
        [APART, PAIR, Affinity("other", ["y", "n"]), HostAffinity("home", ["x"], ["a"])],
        filters=[Never()],
    )
    check = scheduler.check_move("x", "b")
    assert check.blocking == tuple((each, "resource-affinity", "apart") for each in "ny")
    assert check.to_dict() == {
        "resource": "x",
        "host": "b",
        "comigrated": ["m"],
        "blocking": [{"resource": r, "cause": "resource-affinity", "rule": "apart"} for r in "ny"],
        "allowed": False,
        "reasons": [
            "m, which would have to follow, is pinned to a",
            "is in maintenance",
            "needs 2 GiB memory, 0 B free (with m)",
            "rule 'home' keeps x on a",
            "rule 'apart' keeps x apart from n, y",
            "m would have to follow: refused by Never",
        ],
    }


def test_a_move_holds_both_ends_until_it_is_finished_or_aborted():
    scheduler = make_scheduler(
        "abc", [guest("x", "a", memory="40G"), guest("y", "c", memory="40G")]
    )
    scheduler.move("x", "b")
    with pytest.raises(NoValidHost):
        scheduler.move("y")
    scheduler.manager.abort_move("x")
    assert scheduler.move("y").host == "b"
    assert not scheduler.check_move("x", "c").allowed
    scheduler.manager.finish_move("y")
    assert scheduler.check_move("x", "c").allowed
    with pytest.raises(InvalidInput, match="'y' is not moving"):
        scheduler.manager.finish_move("y")


def test_a_check_that_is_read_late_describes_the_time_it_was_made():
    scheduler = make_scheduler(
        "abc", [X, guest("m", "a", requires=["SSD"]), guest("y", "c")], [APART, PAIR]
    )
    early, late = scheduler.check_move("x", "c").to_dict(), scheduler.motion_info("x")
    scheduler.manager.release("y")
    scheduler.manager.release("m")
    scheduler.manager.remove_host("b")
    assert list(late) == ["b", "c"]
    assert late["c"].to_dict() == early


@pytest.mark.parametrize(
    ("moved", "asked", "mode", "restarts"),
    [
        ("x", "migrate", "migrate", ("m",)),
        ("m", "migrate", "relocate", ("m",)),
        ("x", "relocate", "relocate", ("x", "m")),
    ],
)
def test_what_a_move_restarts(moved, asked, mode, restarts):
    scheduler = make_scheduler("ab", [X, guest("m", "a", live_migration=False)], [PAIR])
    check = scheduler.check_move(moved, "b", mode=asked)
    assert (check.allowed, check.mode, check.restarts) == (True, mode, restarts)


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("x", "node"), {}, "unknown host 'node'"),
        (("waiting", "b"), {}, "not placed yet"),
        (("x", "b"), {"mode": "teleport"}, "mode: 'teleport' is not one of migrate, relocate"),
    ],
)
def test_bad_arguments(arguments, options, message):
    scheduler = make_scheduler("ab", [X, guest("waiting")])
    for call in (scheduler.check_move, scheduler.move):
        with pytest.raises(InvalidInput, match=message):
            call(*arguments, **options)


def test_leaving_a_fenced_host_is_a_restart():
    scheduler = make_scheduler([host("a", state="offline"), "b"], [X])
    assert scheduler.check_move("x", "b").mode == "relocate"


def test_a_kept_check_stops_collecting_changes(monkeypatch):
    monkeypatch.setattr("placement_sched.framework.journal._MAX_REMEMBERED", 10)
    scheduler = make_scheduler("ab", [X, guest("y", "b")], [APART])
    kept = scheduler.check_move("x", "b")
    for n in range(30):
        scheduler.manager.consume(guest(f"r{n}"), "a")
    scheduler.manager.release("y")
    assert len(kept._screening._moment.undo) == 10
    assert kept.reasons == ("rule 'apart' keeps x apart from y",)
