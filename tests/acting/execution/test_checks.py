"""Each wave is checked again, against the state and against what the driver sees."""

import asyncio
from types import SimpleNamespace

import pytest

from placement_sched import HostManager, Resource, Scheduler
from placement_sched.audit import audit
from placement_sched.drivers import BaseDriver
from placement_sched.exceptions import InvalidInput, ServiceError
from placement_sched.filters import BaseFilter
from placement_sched.model import Quorum
from placement_sched.planning import Move, Plan, apply
from tests.acting.execution.kit import (
    Driver,
    cluster,
    places,
    plan,
    rule,
    scheduler_of,
    sized,
    statuses,
)

APART, TOGETHER = [rule("anti-affinity", "x", "y")], [rule("affinity", "x", "y")]
STOPPED = {"state": "stopped"}

STALE = {
    "gone": (cluster("y@a"), "x:a>b", "no such resource"),
    "elsewhere": (cluster("x@c"), "x:a>b", "now on c"),
    "on another way": (cluster(("x@a", {"target": "c"})), "x:a>b", "moving from a to c"),
    "leaving its target": (cluster(("x@b", {"target": "c"})), "x:a>b", "moving from b to c"),
    "no such target": (cluster("x@a"), "x:a>z", "no host z"),
    "target closed": (cluster("x@a", b={"state": "maintenance"}), "x:a>b", "in maintenance"),
    "target full": (cluster("x@a", sized("y@b", 7)), "x:a>b", "needs 2 GiB memory, 1 GiB free"),
    "fits only alone": (cluster(sized("x@a", 5), sized("y@c", 5)), "x:a>b y:c>b", "3 GiB free"),
    "a leaver still counts": (cluster("x@a", sized("y@b", 7)), "y:b>c x:a>b", "1 GiB free"),
    "partner there": (cluster("x@a", "y@b", rules=APART), "x:a>b", "apart from y"),
    "stopped partner": (cluster("x@a", ("y@b", STOPPED), rules=APART), "x:a>b", "apart from y"),
    "stopped partner leaving": (
        cluster("x@a", ("y@b", STOPPED), rules=APART),
        "y:b>c x:a>b",
        "apart from y",
    ),
    "partners meet": (cluster("x@a", "y@c", rules=APART), "x:a>b y:c>b", "apart from x"),
    "mate left behind": (cluster("x@a", "y@a", rules=TOGETHER), "x:a>b", "y, of the same group"),
    "group split": (cluster("x@a", "y@a", rules=TOGETHER), "x:a>b y:a>c", "would stay behind"),
    "pinned": (cluster(("x@a", {"mobility": "pinned"})), "x:a>b", "pinned"),
    "trait lost": (cluster(("x@a", {"requires": ["SSD"]})), "x:a>b", "SSD"),
    "source unknown": (cluster("x@a", a={"state": "unknown"}), "x:a>b", "may still be running"),
    "source died": (cluster("x@a", a={"state": "offline"}), "x:a>b", "recovered"),
    "source came back": (cluster("x@a"), "x:a>b/recover", "needs a to be offline"),
    "restart": (cluster(("x@a", {"live_migration": False})), "x:a>b", "no restart"),
}


@pytest.mark.parametrize("dry_run", [False, True])
@pytest.mark.parametrize(("start", "wave", "why"), STALE.values(), ids=STALE)
def test_a_stale_wave_changes_nothing(start, wave, why, dry_run):
    scheduler, driver = Scheduler(HostManager(start)), Driver()
    result = apply(plan(wave, emptied=["a"]), scheduler, driver, dry_run)
    assert result.status == "blocked"
    assert why in result.reason
    assert driver.calls == []
    assert scheduler.manager.snapshot() == start


SOUND = {
    "stopped needs no room": (cluster(sized("x@a", 8, **STOPPED), sized("y@b", 8)), ["x:a>b"]),
    "stopped takes no room": (cluster(sized("x@a", 8, **STOPPED), "y@a"), ["x:a>b y:a>b"]),
    "a group": (cluster("x@a", "y@a", rules=TOGETHER), ["x:a>b y:a>b"]),
    "a group gathers": (cluster("x@a", "y@c", rules=TOGETHER), ["x:a>b", "y:c>b"]),
    "room is made first": (cluster("x@a", sized("y@b", 7)), ["y:b>c", "x:a>b"]),
    "recovery": (cluster("x@a", a={"state": "offline"}), ["x:a>b/recover"]),
    "locked by its move": (cluster(("x@a", {"target": "b", "mobility": "pinned"})), ["x:a>b"]),
}


@pytest.mark.parametrize(("start", "waves"), SOUND.values(), ids=SOUND)
def test_a_sound_plan_passes_and_changes_only_places(start, waves):
    scheduler, wanted = Scheduler(HostManager(start)), plan(*waves)
    assert apply(wanted, scheduler, Driver()).status == "complete"
    ends = {move.resource: move.target for move in wanted.moves}
    assert scheduler.manager.snapshot().resources == tuple(
        r.replaced(host=ends.get(r.id, r.host), target=None) for r in start.resources
    )


def test_a_change_during_one_wave_stops_the_next():
    scheduler = scheduler_of("x@a", "y@a")
    big = Resource("big", {"memory": "7G"})
    driver = Driver(x=lambda: scheduler.manager.consume(big, "c"))
    result = apply(plan("x:a>b", "y:a>c"), scheduler, driver)
    assert (result.status, statuses(result)) == ("blocked", "moved blocked")
    assert places(scheduler) == {"x": "b", "y": "a", "big": "c"}


def test_third_party_filters_bind():
    class NotB(BaseFilter):
        def host_passes(self, host, request):
            return host.name != "b"

    scheduler = Scheduler(HostManager(cluster("x@a")), filters=[NotB])
    assert "NotB" in apply(plan("x:a>b"), scheduler, Driver()).reason


class Watching(Driver, BaseDriver):
    def __init__(self, *sights):
        super().__init__()
        self.sights = list(sights)

    def observe(self):
        sight = self.sights.pop(0) if len(self.sights) > 1 else self.sights[0]
        if isinstance(sight, Exception):
            raise sight
        return sight


SEEN = {
    "newcomer": (cluster("x@a", "y@b", sized("z@b", 5)), "1 GiB free"),
    "grown": (cluster("x@a", sized("y@b", 7)), "1 GiB free"),
    "new rule": (cluster("x@a", "y@b", rules=APART), "apart from y"),
    "dead target": (cluster("x@a", "y@b", b={"state": "unknown"}), "state is unknown"),
    "moved by hand": (cluster("x@d", "y@b"), "now on d"),
    "deleted": (cluster("y@b"), "no longer sees it"),
    "no quorum": (cluster("x@a", "y@b").replaced(quorum=Quorum(quorate=False)), "no quorum"),
    "newly matched": (
        cluster(
            *((text, {"labels": {"db": "1"}}) for text in ("x@a", "y@b")),
            rules=[{"name": "db", "type": "anti-affinity", "match": {"db": "1"}}],
        ),
        "apart from y",
    ),
    "pinned": (cluster(("x@a", {"mobility": "pinned", "pin_reason": "backup"}), "y@b"), "backup"),
}


@pytest.mark.parametrize(("sight", "why"), SEEN.values(), ids=SEEN)
def test_what_the_driver_sees_can_stop_a_wave(sight, why):
    driver = Watching(sight)
    result = apply(plan("x:a>b"), scheduler_of("x@a", "y@b"), driver)
    assert (result.status, driver.calls) == ("blocked", [])
    assert why in result.reason


def test_the_driver_looks_before_each_wave_and_cannot_reopen_a_drained_host():
    scheduler = scheduler_of("x@a", "y@a")
    driver = Watching(cluster("x@a", "y@a"), cluster("x@b", "y@c"))
    result = apply(plan("x:a>b", "y:a>c", emptied=["a"]), scheduler, driver)
    assert (statuses(result), driver.calls) == ("moved skipped", ["x:a>b"])
    assert scheduler.manager.host("a").state == "maintenance"
    assert scheduler.manager.resource("y").maintenance_host == "a"


BACKUP = {"lock": "backup"}


@pytest.mark.parametrize("recorded", [{}, BACKUP], ids=["locked later", "locked when read"])
@pytest.mark.parametrize("rules", [[], TOGETHER], ids=["alone", "with its group"])
def test_a_locked_resource_is_awaited_while_the_others_go(recorded, rules):
    scheduler = scheduler_of(("x@a", recorded), "y@a", "z@a", rules=rules)
    y = "y@a" if rules else "y@b"
    locked, free = (cluster(("x@a", own), y, "z@b") for own in (BACKUP, {}))
    start = cluster(("x@a", BACKUP), "y@a", "z@a")
    before_z = [] if rules else [cluster(("x@a", BACKUP), "y@b", "z@a")]
    driver = Watching(start, *before_z, locked, locked, free)
    result = apply(plan("x:a>b y:a>b z:a>b"), scheduler, driver, max_parallel=1)
    assert result.status == "complete"
    assert "".join(call[0] for call in driver.calls) == ("zxy" if rules else "yzx")


@pytest.mark.parametrize(
    ("dry_run", "ends"), [(False, "blocked moved pending"), (True, "ready ready ready")]
)
def test_a_lock_that_stays_blocks_only_a_real_run(configured, caplog, dry_run, ends):
    start, conf = (
        cluster(("x@a", BACKUP), "y@a", "z@a"),
        configured("placement_sched_apply", move_timeout=0.02),
    )
    driver = Watching(start, cluster(("x@a", BACKUP), "y@b", "z@a"))
    result = apply(
        plan("x:a>b y:a>b", "z:a>b"), Scheduler(HostManager(start, conf)), driver, dry_run
    )
    assert statuses(result) == ends
    assert "x is locked (backup)" in caplog.text


@pytest.mark.parametrize(
    ("own", "wave"), [({"live_migration": False}, "x:a>b/relocate"), ({}, "x:a>b/relocate")]
)
def test_filters_are_asked_with_the_mode_that_the_move_will_have(own, wave):
    class LiveOnly(BaseFilter):
        def host_passes(self, host, request):
            return request.mode != "relocate"

    scheduler = Scheduler(HostManager(cluster(("x@a", own), "y@a")), filters=[LiveOnly])
    assert statuses(apply(plan("y:a>b", wave), scheduler, Driver())) == "moved blocked"


def test_a_stopped_resource_takes_no_room_while_it_moves():
    scheduler, during = scheduler_of(sized("x@a", 7, **STOPPED), sized("y@b", 4)), []

    def look():
        during.append(
            (
                audit(scheduler.manager),
                scheduler.select(Resource("new", {"memory": "4G"}), exclude=list("acd")).host,
            )
        )

    assert apply(plan("x:a>b"), scheduler, Driver(x=look)).status == "complete"
    assert during == [([], "b")]


@pytest.mark.parametrize(("taken", "given"), [((), "gpu1"), (("gpu1",), "gpu0")])
def test_the_driver_gets_the_planned_assignment_if_it_still_fits(taken, given):
    cards = {"providers": [{"name": f"gpu{n}", "capacity": {"gpu": 1}} for n in range(2)]}
    needs = {"needs": {"card": {"demand": {"gpu": 1}}}}
    others = [("y@b", needs | {"assignment": {"card": [name]}}) for name in taken]
    scheduler, seen = scheduler_of(("x@a", needs), *others, a=cards, b=cards), []

    class Reading:
        def move(self, resource, *rest):
            seen.append(resource.target_assignment)

    wanted = Plan("complete", [Move("x", "a", "b", assignment={"card": ["gpu1"]})])
    assert apply(wanted, scheduler, Reading()).status == "complete"
    assert seen == [scheduler.manager.resource("x").assignment] == [{"card": (given,)}]


def test_a_record_made_while_the_driver_looks_is_kept():
    scheduler = scheduler_of("x@a", "y@c")

    class Slow(Driver):
        def observe(self):
            scheduler.manager.update_resource("y", host="d")
            return cluster("x@a", "y@c")

    apply(plan("x:a>b"), scheduler, Slow())
    assert places(scheduler) == {"x": "b", "y": "d"}


@pytest.mark.parametrize("sight", [ServiceError("no answer"), KeyError("no answer"), "no answer"])
def test_a_driver_that_cannot_look_moves_nothing(sight):
    scheduler, driver = scheduler_of("x@a"), Watching(sight)
    result = apply(plan("x:a>b", emptied=["a"]), scheduler, driver)
    assert (result.status, driver.calls) == ("failed", [])
    assert "no answer" in result.reason
    assert scheduler.manager.snapshot() == cluster("x@a")


@pytest.mark.parametrize(
    ("change", "why"),
    [
        ({"plan": {"hosts": []}}, "not a plan"),
        ({"plan": "plan.json"}, "plan: expected"),
        ({"scheduler": HostManager()}, "expected a Scheduler"),
        ({"driver": None}, "move method"),
        ({"driver": SimpleNamespace(move=asyncio.sleep)}, "must not be async"),
        ({"max_parallel": 0}, "max_parallel"),
    ],
)
def test_bad_arguments(change, why):
    good = {"plan": plan("x:a>b"), "scheduler": scheduler_of("x@a"), "driver": Driver()}
    with pytest.raises(InvalidInput, match=why):
        apply(**good | change)
