"""What a plugin declares is honoured, and checked."""

import contextlib

import pytest
from hypothesis import given, settings

from placement_sched import Cluster, HostManager, Resource, Scheduler, load_config
from placement_sched.exceptions import MoveBlocked, NoValidHost, PluginError
from placement_sched.filters import BaseFilter
from placement_sched.filters.affinity import AffinityFilter
from placement_sched.filters.anti_affinity import AntiAffinityFilter
from placement_sched.filters.capacity import CapacityFilter
from placement_sched.filters.host_affinity import HostAffinityFilter
from placement_sched.planning import evacuate, rebalance
from placement_sched.testing import check_plugin, make_host, make_resource, make_scheduler
from placement_sched.weighers import BaseWeigher
from placement_sched.weighers.soft_rules import SoftRulesWeigher
from placement_sched.weighers.topsis import StaticWeigher
from tests.strategies import clusters

BUILT_IN = {
    "affinity": AffinityFilter,
    "anti_affinity": AntiAffinityFilter,
    "capacity": CapacityFilter,
    "host_affinity": HostAffinityFilter,
}


def subclass(kind):
    return type(f"My{kind.__name__}", (kind,), {})


def everything_it_does(scheduler):
    first = scheduler.manager.snapshot().hosts[0].name
    plans = [evacuate(scheduler, [first]), rebalance(scheduler)]
    found = [(plan.status, [(m.resource, m.target) for m in plan.moves]) for plan in plans]
    found += [(c.allowed, c.comigrated, c.blocking) for c in scheduler.motion_info("r0").values()]
    found.append(scheduler.rank(Resource("new", {"memory": "3G"})))
    with contextlib.suppress(NoValidHost):
        found.append(scheduler.resize("r0", {"memory": "7G"}))
        found.append(scheduler.move("r0"))
    return found


@settings(max_examples=30)
@given(clusters(4))
def test_a_built_in_behaves_alike_by_name_as_a_class_and_as_a_subclass(cluster):
    expected = everything_it_does(Scheduler(HostManager(cluster)))
    conf = load_config()
    conf.set_override("disabled_filters", list(BUILT_IN), "placement_sched")
    for form in (lambda kind: kind, subclass):
        scheduler = Scheduler(
            HostManager(cluster, conf),
            filters=map(form, BUILT_IN.values()),
            weighers=map(form, (StaticWeigher, SoftRulesWeigher)),
        )
        assert everything_it_does(scheduler) == expected


class Never(BaseFilter):
    actions = ("move",)

    def host_passes(self, host, request):
        return False


def test_a_filter_runs_only_for_its_actions():
    scheduler = make_scheduler("ab", filters=[Never])
    host = scheduler.place(make_resource("vm")).host
    assert evacuate(scheduler, [host]).status == "complete"
    with pytest.raises(NoValidHost, match="refused by Never"):
        scheduler.move("vm")


class NoRestarts(BaseFilter):
    def host_passes(self, host, request):
        return request.mode != "relocate"


def test_every_path_asks_with_the_mode_that_would_really_apply():
    cold = make_resource("cold", "a", live_migration=False)
    scheduler = make_scheduler("ab", [cold, make_resource("live", "a")], filters=[NoRestarts])
    assert [stranded.resource for stranded in evacuate(scheduler, ["a"]).stranded] == ["cold"]
    with pytest.raises(MoveBlocked):
        scheduler.move("cold", "b")
    assert not scheduler.check_move("live", "b", mode="relocate").allowed
    assert scheduler.move("live").host == "b"


class ByName(BaseWeigher):
    def weigh_host(self, host, request):
        return ord(host.name)


def test_a_weigher_may_set_its_own_multiplier():
    reverse = type("Reverse", (ByName,), {"weight_multiplier": lambda self: -2.0})
    ranked = make_scheduler("ab", weighers=[reverse]).rank(make_resource("vm"))
    assert [(each.host, each.total) for each in ranked] == [("a", 0), ("b", -2)]


@pytest.mark.parametrize(
    ("base", "declared", "message"),
    [
        (ByName, {"scale": "reverse"}, "Odd.scale is 'reverse', not one of range, reversed"),
        (ByName, {"actions": ["evacuate"]}, "Odd.actions"),
        (Never, {"actions": "move"}, "Odd.actions is 'move', not a list"),
        (Never, {"depends_on": "hosts"}, "Odd.depends_on is 'hosts', not one of facts"),
    ],
)
def test_a_misspelt_declaration_is_an_error(base, declared, message):
    kind = "weighers" if base is ByName else "filters"
    with pytest.raises(PluginError, match=message):
        make_scheduler("a", **{kind: [type("Odd", (base,), declared)]})


ANSWERS = {
    "labels": (lambda hosts: hosts.label("hot") != "yes", "facts"),
    "its own count": (lambda hosts: hosts.count < 3, "host"),
    "its own free memory": (lambda hosts: hosts.free("memory") > 2**33, "host"),
    "the count of all": (lambda hosts: hosts.count <= hosts.count.mean(), "cluster"),
    "the size of the others": (
        lambda hosts: hosts.capacity("cpu") == hosts.capacity("cpu").max(),
        "cluster",
    ),
}
LEVELS = ["facts", "host", "cluster"]


@pytest.mark.parametrize("declared", LEVELS)
@pytest.mark.parametrize("case", ANSWERS)
def test_check_plugin_catches_a_false_declaration(case, declared):
    answer, truth = ANSWERS[case]
    body = {"depends_on": declared, "filter_hosts": lambda self, hosts, request: answer(hosts)}
    plugin = type("Declared", (BaseFilter,), body)()
    cluster = Cluster([make_host("a", labels={"hot": "yes"}), make_host("b", cpu=4)])
    if LEVELS.index(declared) >= LEVELS.index(truth):
        assert check_plugin(plugin, cluster) is None
    else:
        with pytest.raises(AssertionError, match=f"depends_on = '{declared}', but"):
            check_plugin(plugin, cluster)


@pytest.mark.parametrize(
    ("stated", "message"),
    [
        (2, None),
        (1, "constraints keep r0 off b"),
        (3, "refuses r. on ., but its constraints allow"),
    ],
)
def test_check_plugin_compares_constraints_with_answers(stated, message):
    class AtMostTwo(BaseFilter):
        def host_passes(self, host, request):
            return len({request.resource.id, *(each.id for each in host.resources)}) <= 2

        def constraints(self, plan):
            plan.room("guests", stated, lambda resource: 1, stopped=True)

    guests = [make_resource(f"r{n}", host) for n, host in enumerate("aab")]
    with pytest.raises(AssertionError, match=message) if message else contextlib.nullcontext():
        assert check_plugin(AtMostTwo(), Cluster([make_host("a"), make_host("b")], guests)) is None
