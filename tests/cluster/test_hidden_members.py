"""A rule that reaches past one host promises nothing that a hidden member could break."""

import pytest

from placement_sched import (
    Affinity,
    AntiAffinity,
    Cluster,
    DisruptionBudget,
    Host,
    HostManager,
    Quota,
    Resource,
    Scheduler,
    Spread,
    planning,
)
from placement_sched.exceptions import NoValidHost
from placement_sched.model import Gap

WEB = {"app": "web"}
ZONES = {"a": "east", "b": "east", "c": "west", "hidden": "west"}


def scheduler_with(rule, hidden_state="online"):
    states = {"hidden": hidden_state}
    hosts = [
        Host(name, {"memory": "8G"}, labels={"zone": zone}, state=states.get(name, "online"))
        for name, zone in ZONES.items()
    ]
    guests = [
        Resource("x", {"memory": "1G"}, host="a", labels=WEB, live_migration=False),
        Resource("waiting", {"memory": "1G"}),
    ]
    gaps = [Gap("grant the right to list guests", hosts=["hidden"])]
    return Scheduler(HostManager(Cluster(hosts, guests, [rule], gaps=gaps)))


def targets(scheduler):
    plans = {h: planning.evacuate(scheduler, {"a", "b", "c"} - {h}, survive=0) for h in "bc"}
    assert {plan.status for plan in plans.values()} <= {"complete", "unknown"}
    return "".join(host for host, plan in plans.items() if plan.status == "complete")


MOVES = {
    "apart by host": (AntiAffinity("r", match=WEB), "bc"),
    "apart by zone": (AntiAffinity("r", match=WEB, across="zone"), "b"),
    "only a preference": (AntiAffinity("r", match=WEB, across="zone", strict=False), "bc"),
    "all members are in sight": (AntiAffinity("r", ["x", "waiting"], across="zone"), "bc"),
    "a named member is not": (AntiAffinity("r", ["x", "other"], across="zone"), "b"),
    "spread": (Spread("r", match=WEB, across="zone"), "b"),
    "a gang": (Affinity("r", match=WEB, across="zone"), "b"),
    "together": (Affinity("r", match=WEB), ""),
    "a budget": (DisruptionBudget("r", match=WEB), ""),
    "a quota binds no move": (Quota("r", match=WEB, limit={"memory": "4G"}), "bc"),
}


@pytest.mark.parametrize("hidden_state", ["online", "unknown", "offline"])
@pytest.mark.parametrize(("rule", "allowed"), MOVES.values(), ids=MOVES)
def test_where_a_member_may_move(rule, allowed, hidden_state):
    expected = "bc" if hidden_state == "offline" else allowed
    assert targets(scheduler_with(rule, hidden_state)) == expected


def test_a_quota_that_may_be_spent_gives_nothing():
    scheduler = scheduler_with(Quota("r", match=WEB, limit={"memory": "4G"}))
    with pytest.raises(NoValidHost, match="grant the right"):
        scheduler.place(Resource("new", {"memory": "1G"}, labels=WEB))
    assert scheduler.place(Resource("another's", {"memory": "1G"})).host != "hidden"
