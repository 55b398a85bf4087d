"""What filters state to the planners: built-in ones, and third parties through the same door."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from benchmarks import clusters
from placement_sched import Resource, planning
from placement_sched.exceptions import NoValidHost, PluginError
from placement_sched.filters import BaseFilter
from placement_sched.filters.affinity import AffinityFilter
from placement_sched.filters.anti_affinity import AntiAffinityFilter
from placement_sched.filters.capacity import CapacityFilter
from placement_sched.filters.host_affinity import HostAffinityFilter
from placement_sched.filters.reservation import ReservationFilter
from placement_sched.filters.traits import TraitsFilter
from placement_sched.reservations import Calendar, InstanceReservation, NotEnoughHosts
from placement_sched.scheduling.scheduler import Scheduler
from placement_sched.weighers.soft_rules import SoftRulesWeigher
from tests.planning import brute_force
from tests.planning.brute_force import small_clusters
from tests.planning.kit import (
    GIB,
    apart,
    checked,
    cluster,
    host,
    keep,
    routes,
    scheduler,
    together,
    vm,
)

BUILT_IN = {
    "capacity": CapacityFilter,
    "traits": TraitsFilter,
    "host_affinity": HostAffinityFilter,
    "anti_affinity": AntiAffinityFilter,
    "affinity": AffinityFilter,
}


def number(name):
    return int(name[1:])


class OnlyToANeighbour(BaseFilter):
    """It goes by the source, so a resource may need a detour."""

    depends_on = "facts"

    def host_passes(self, host, request):
        return abs(number(host.name) - number(request.source)) <= 1

    @staticmethod
    def allows(replay, going):
        return all(abs(number(to) - number(replay.where[key])) <= 1 for key, to in going.items())


class EvenAvoidsH1(BaseFilter):
    def host_passes(self, host, request):
        return host.name != "h1" or number(request.resource.id) % 2 == 1

    def constraints(self, plan):
        plan.allow(alike=lambda resource: number(resource.id) % 2)

    @staticmethod
    def allows(replay, going):
        return all(to != "h1" or number(key) % 2 for key, to in going.items())


class TwoToAHost(BaseFilter):
    depends_on = "host"

    def host_passes(self, host, request):
        movers = (request.resource, *request.companions)
        return len({resource.id for resource in (*movers, *host.resources)}) <= 2

    @staticmethod
    def allows(replay, going):
        held = {(key, to) for places in (replay.where, going) for key, to in places.items()}
        held |= {(key, r["host"]) for key, r in replay.resources.items() if "target" in r}
        return all(sum(to == target for _, to in held) <= 2 for target in going.values())


class TwoSeats(TwoToAHost):
    def constraints(self, plan):
        plan.room("seats", 2, stopped=True)


class FirstTwoApart(BaseFilter):
    whole_group = True

    def host_passes(self, host, request):
        own = {r.id for r in (request.resource, *request.companions)}
        return len({"r0", "r1"} & (own | {r.id for r in host.resources})) < 2 or not own & {
            "r0",
            "r1",
        }

    def constraints(self, plan):
        plan.spread("the first two", ["r0", "r1"])

    @staticmethod
    def allows(replay, going):
        other = {"r0": "r1", "r1": "r0"}
        return all(to != replay.where[other[key]] for key, to in going.items() if key in other)


@pytest.mark.parametrize(
    "kind", [OnlyToANeighbour, EvenAvoidsH1, TwoToAHost, TwoSeats, FirstTwoApart]
)
@settings(max_examples=settings().max_examples // 4)
@given(document=small_clusters(hosts=(3, 4), resources=(3, 5)))
def test_a_declared_filter_changes_no_verdict_that_brute_force_gives(kind, document):
    if kind is FirstTwoApart:  # its own answer knows nothing of groups, or of moves under way
        rules = [rule for rule in document["rules"] if rule["type"] != "affinity"]
        resources = [{k: v for k, v in r.items() if k != "target"} for r in document["resources"]]
        document = document | {"rules": rules, "resources": resources}
    plan, _ = checked("evacuate", document, ["h0"], filters=[kind])
    left, moves = brute_force.best_evacuation(document, ["h0"], allows=kind.allows)
    assert (plan.status, len(plan.stranded)) == ("impossible" if left else "complete", left)
    assert left or len(plan.moves) == moves


def test_a_detour_that_a_fixed_filter_forces_is_found():
    document = cluster("h0", host("h1", 4), "h2", vm("r0", "h0", 4), vm("r1", "h0", 4))
    plan, _ = checked("evacuate", document, ["h0"], filters=[OnlyToANeighbour])
    assert (plan.status, len(plan.moves)) == ("complete", 3)


@settings(max_examples=settings().max_examples // 6)
@given(document=small_clusters(hosts=(3, 4), resources=(4, 7), wishes=True))
def test_a_built_in_behaves_alike_by_name_as_a_class_and_as_a_subclass(configured, document):
    conf = configured(disabled_filters=",".join(BUILT_IN))

    def answers(dress):
        planner = scheduler(
            document,
            conf,
            filters=[dress(name, kind) for name, kind in BUILT_IN.items()],
            weighers=["static", dress("soft_rules", SoftRulesWeigher)],
        )
        plans = planning.evacuate(planner, ["h0"]), planning.rebalance(planner)
        return [(plan.status, routes(plan)) for plan in plans], planning.resilience(
            planner
        ).failures

    by_name = answers(lambda name, kind: name)
    assert answers(lambda name, kind: kind) == by_name
    assert answers(lambda name, kind: type(f"My{kind.__name__}", (kind,), {})) == by_name


def overriding(kind, answer=None):
    """A subclass with an answer of its own: by default, the same one."""
    return type(f"Own{kind.__name__}", (kind,), {"filter_hosts": answer or kind.filter_hosts})


def test_a_subclass_that_allows_more_is_not_held_to_what_it_inherits(configured):
    document = cluster("A", "B", vm("x", "A", 12), vm("y", "B", 12))
    lenient = overriding(CapacityFilter, lambda self, hosts, request: None)
    planner = scheduler(document, configured(disabled_filters="capacity"), filters=[lenient])
    assert routes(planning.evacuate(planner, ["A"])) == ["x>B"]
    assert planning.resilience(planner).status == "safe"


def test_a_subclass_that_allows_less_binds_plans():
    class NotB(EvenAvoidsH1):
        def host_passes(self, host, request):
            return host.name != "B"

    document = cluster(*"ABC", vm("r1", "A"), vm("r3", "C", 8))
    assert routes(checked("evacuate", document, ["A"], filters=[NotB])[0]) == ["r1>C"]


FAULTS = {
    "capacity": [vm("x", "A", 12), vm("y", "A", 6)],
    "anti_affinity": [vm("x", "A", 2), vm("y", "A"), apart("x", "y")],
    "host_affinity": [vm("y", "A"), keep("y", ["B"])],
    "affinity": [vm("x", "B", 2), vm("y", "A"), together("x", "y")],
}


@pytest.mark.parametrize("name", FAULTS)
def test_a_subclass_with_its_own_answer_still_has_its_faults_repaired(configured, name):
    conf, own = configured(disabled_filters=name), overriding(BUILT_IN[name])
    plan, _ = checked("repair", cluster("A", "B", *FAULTS[name]), conf=conf, filters=[own])
    assert plan.status == "complete"
    assert len(plan.moves) == 1


def test_repair_mends_what_a_third_party_calls_a_fault():
    class Mending(TwoToAHost):
        def constraints(self, plan):
            plan.room("seats", 2, mend=True)

    document = cluster("A", "B", *(vm(key, "A") for key in "xyz"))
    assert checked("repair", document, filters=[TwoSeats])[0].moves == ()
    (move,) = checked("repair", document, filters=[Mending])[0].moves
    assert move.reason == "A is over its limit by 1 seats"


def test_a_crowd_that_repair_need_not_mend_proves_nothing():
    class Apart(BaseFilter):
        def host_passes(self, host, request):
            return request.resource.id[0] != "r" or all(r.id[0] != "r" for r in host.resources)

        def constraints(self, plan):
            plan.spread("apart", ["r0", "r1", "r2"])

    guests = [vm(f"r{n}", "A", 4) for n in range(3)]
    document = cluster(host("A", 8), host("B", 4), host("C", 1), *guests, vm("y", "B"))
    plan, _ = checked("repair", document, filters=[Apart])
    assert (plan.status, routes(plan)) == ("complete", ["y>C", "r0>B"])


def test_a_stated_limit_gives_a_proof_where_asking_gives_none():
    names = [f"h{n}" for n in range(40)]
    guests = [vm(f"r{n}", names[n % 40]) for n in range(79)]
    asked, stated = (
        planning.evacuate(scheduler(cluster(*names, *guests), filters=[kind]), ["h0"], 2)
        for kind in (TwoToAHost, TwoSeats)
    )
    assert (asked.status, stated.status) == ("gave-up", "impossible")
    assert "needs 2 seats, 1 free" in stated.notes[0]


class NotHot(BaseFilter):
    depends_on = "facts"

    def filter_hosts(self, hosts, request):
        return hosts.label("hot") != "yes"


class NotCrowded(BaseFilter):
    depends_on = "host"

    def filter_hosts(self, hosts, request):
        return hosts.count < 100


class OnlyForStarts(BaseFilter):
    actions = ("start",)

    def host_passes(self, host, request):
        return False


@pytest.mark.parametrize("extra", [NotHot, NotCrowded, OnlyForStarts, "a lease"])
def test_a_harmless_plugin_keeps_the_proof_that_settles_all_losses(extra):
    names = [f"h{n}" for n in range(100)]
    document = cluster(*names, *(vm(f"r{n}", names[n % 100], cpu=1) for n in range(200)))
    planner = scheduler(document, filters=[] if extra == "a lease" else [extra])
    if extra == "a lease":
        start = datetime.now(UTC) + timedelta(hours=1)
        slots = [InstanceReservation(1, {"cpu": 1})]
        Calendar(planner.manager).create_lease("l", start, start + timedelta(hours=1), slots)
    result = planning.resilience(planner, lose=5, time_limit=20)
    assert (result.status, result.decided) == ("safe", 75_287_520)


@settings(max_examples=settings().max_examples // 4)
@given(
    document=small_clusters(hosts=(3, 4), resources=(2, 4), calm=True),
    slots=st.integers(1, 3),
    inside=st.integers(0, 2),
)
def test_the_stated_slots_of_a_lease_are_what_its_filter_answers(
    configured, document, slots, inside
):
    stated = scheduler(document)
    calendar, now = Calendar(stated.manager), datetime.now(UTC)
    try:
        wanted = [InstanceReservation(slots, {"memory": 2 * GIB})]
        lease = calendar.create_lease("l", "now", now + timedelta(days=1), wanted)
        calendar.tick()
        for n in range(inside):
            stated.place(
                Resource(f"in{n}", {"memory": GIB, "cpu": 1}, reservation=lease.reservations[0].id)
            )
    except (NoValidHost, NotEnoughHosts):
        pass  # what there was room for is enough
    asked = Scheduler(stated.manager, filters=[overriding(ReservationFilter)])
    only_asked = scheduler(
        stated.manager.snapshot().to_dict(),
        configured(disabled_filters="reservation"),
        filters=[overriding(ReservationFilter)],
    )
    plans = [planning.evacuate(each, ["h0"]) for each in (stated, asked, only_asked)]
    assert len({(plan.status, len(plan.stranded)) for plan in plans}) == 1
    assert not any("refused a move" in note for plan in plans for note in plan.notes)


def test_plans_ask_with_the_mode_that_would_apply():
    class NoRestarts(BaseFilter):
        depends_on = "facts"

        def host_passes(self, host, request):
            return request.mode != "relocate"

    document = cluster("A", "B", vm("ct", "A", live_migration=False), vm("vm", "A"))
    plan, _ = checked("evacuate", document, ["A"], filters=[NoRestarts])
    assert (plan.status, routes(plan)) == ("impossible", ["vm>B"])
    # A failover is a recovery, which this filter allows.
    assert planning.resilience(scheduler(document, filters=[NoRestarts])).status == "safe"


def test_an_easy_filter_is_not_asked_about_everything_once_time_is_up():
    calls = []

    class Counting(BaseFilter):
        def host_passes(self, host, request):
            calls.append(host.name)
            return True

    document = clusters.skewed(20, 2000, 1)
    hosts = [each["name"] for each in document["hosts"][:10]]
    plan = planning.evacuate(scheduler(document, filters=[Counting]), hosts, time_limit=0)
    assert len(plan.stranded) > 500
    assert len(calls) < 2 * 50 * 10


BROKEN = {
    "raises": lambda plan: 1 / 0,
    "a column of the wrong length": lambda plan: plan.room("x", np.ones(7)),
    "NaN": lambda plan: plan.room("x", plan.hosts.label_number("missing")),
    "a negative amount": lambda plan: plan.room("x", 5, lambda resource: -1),
    "a mask of numbers": lambda plan: plan.allow(lambda request: [1, 2], alike=lambda r: None),
    "a key that raises": lambda plan: plan.allow(alike=lambda resource: resource.labels["x"]),
    "a key that is a list": lambda plan: plan.allow(alike=lambda resource: []),
    "a question that raises": lambda plan: plan.ask(lambda resource: resource.labels["x"]),
    "a limit of none": lambda plan: plan.spread("x", ["x"], 0),
}


@pytest.mark.parametrize("statement", BROKEN.values(), ids=BROKEN)
def test_a_bad_statement_names_its_filter(statement):
    class Broken(NotHot):
        def constraints(self, plan):
            statement(plan)

    with pytest.raises(PluginError, match="Broken"):
        planning.evacuate(scheduler(cluster("A", "B", vm("x", "A")), filters=[Broken]), ["A"])
