"""With the planners, and with a group behind a real HAProxy."""

from hypothesis import given
from hypothesis import strategies as st

from placement_sched import HostManager, Scheduler
from placement_sched.groups import ScalingGroup, load_policy
from placement_sched.planning import apply, evacuate, rebalance, repair
from tests.acting.execution.kit import Driver, cluster, places, rule, scheduler_of, sized

PLANNERS = [
    lambda scheduler: evacuate(scheduler, ["a"], time_limit=1),
    lambda scheduler: repair(scheduler, time_limit=1),
    lambda scheduler: rebalance(scheduler, classes=["memory"], time_limit=1),
]
TRAITS = [{}, {}, {}, {"state": "stopped"}, {"live_migration": False}, {"mobility": "pinned"}]


@st.composite
def clusters(draw):
    guest = st.tuples(st.sampled_from("aabcd"), st.integers(1, 5), st.sampled_from(TRAITS))
    guests = draw(st.lists(guest, min_size=5, max_size=9))
    rules = [
        rule("affinity", "r0", "r1"),
        rule("anti-affinity", "r1", "r2", "r3"),
        rule("host-affinity", "r4", hosts=["a", "c"]),
    ]
    return cluster(
        *(sized(f"r{n}@{host}", gib, **own) for n, (host, gib, own) in enumerate(guests)),
        rules=[each for each in rules if draw(st.booleans())],
        d={"state": draw(st.sampled_from(["online", "online", "maintenance", "offline"]))},
    )


@given(clusters(), st.sampled_from(PLANNERS))
def test_whatever_is_planned_can_be_applied_once(start, planner):
    scheduler, driver = Scheduler(HostManager(start)), Driver()
    plan = planner(scheduler)
    for _ in range(2):
        result = apply(plan, scheduler, driver)
        assert result.status == ("partial" if plan.stranded else "complete"), result.reason
    assert len(driver.calls) == len(plan.moves)
    ends = {move.resource: move.target for wave in plan.waves for move in wave}
    assert places(scheduler) == places(start) | ends


def test_relocating_a_balanced_group_loses_no_request(haproxy, web_driver):
    scheduler = scheduler_of()
    size = {"memory": "1G"}
    group = ScalingGroup("web", scheduler, demand=size, live_migration=False, driver=web_driver)
    properties = {
        "haproxy": {"socket": haproxy.socket, "backend": "web"},
        "pool": {"protocol_port": web_driver.port},
    }
    group.attach(load_policy({"type": "load_balance", "properties": properties}))
    group.scale_out(3)
    before = places(scheduler)
    plan = evacuate(scheduler, sorted(set(before.values()))[:2])
    assert [(move.wave, move.mode) for move in plan.moves] == [(1, "relocate")] * 2
    with haproxy.load() as answers:
        assert apply(plan, scheduler, web_driver).status == "complete"
        assert apply(plan, scheduler, web_driver, reverse=True).status == "complete"
    assert sorted(answers) == sorted(group.members)
    assert haproxy.states() == dict.fromkeys(group.members, "UP")
    assert places(scheduler) == before

    # A member whose move fails goes back into the balancer; without one, nothing restarts.
    assert apply(plan, scheduler, Driver(**dict.fromkeys(before, OSError()))).status == "failed"
    assert haproxy.states() == dict.fromkeys(group.members, "UP")
    haproxy.stop()
    driver = Driver()
    assert apply(plan, scheduler, driver).status in ("failed", "blocked")
    assert (driver.calls, places(scheduler)) == ([], before)
