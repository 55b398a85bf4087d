"""Evicting resources of lower priority, beside brute force."""

import itertools

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from placement_sched import (
    Affinity,
    AntiAffinity,
    Cluster,
    DisruptionBudget,
    Host,
    HostManager,
    Provider,
    Resource,
    Scheduler,
    save_cluster,
)
from placement_sched.exceptions import InvalidInput, NoValidHost
from placement_sched.filters import BaseFilter


def vm(key, size, host=None, priority=0, **fields):
    return Resource(key, {"memory": f"{size}G"}, host=host, priority=priority, **fields)


def scheduler(*resources, hosts="ab", rules=(), **plugins):
    cluster = Cluster([Host(name, {"memory": "8G"}) for name in hosts], resources, rules)
    return Scheduler(HostManager(cluster), **plugins)


URGENT = vm("new", 8, priority=9)


@pytest.mark.parametrize(
    ("resources", "host", "evicted"),
    [
        pytest.param([vm("x", 8, "a")], "b", (), id="nobody goes if it fits"),
        pytest.param(
            [vm("x", 8, "a", 2), vm("y", 4, "b", 1), vm("z", 4, "b", 1)],
            "b",
            ("y", "z"),
            id="the lowest priority comes before the fewest",
        ),
        pytest.param(
            [vm("y", 4, "a", 1), vm("z", 4, "a"), vm("x", 8, "b", 1)],
            "b",
            ("x",),
            id="then the fewest",
        ),
        pytest.param(
            [vm("x", 8, "a", mobility="pinned"), vm("y", 8, "b", 5)], "b", ("y",), id="no pin"
        ),
        pytest.param([vm("x", 8, "a", lock="backup"), vm("y", 8, "b", 5)], "b", ("y",), id="lock"),
        pytest.param([vm("x", 8, "a", 9), vm("y", 8, "b", 10)], None, (), id="no equal or higher"),
        pytest.param([vm("x", 4, "a", target="b")], None, (), id="none that is moving"),
    ],
)
def test_who_goes(resources, host, evicted):
    s = scheduler(*resources)
    before, explained = s.manager.snapshot(), s.explain(URGENT, preempt=True)
    assert (explained.host, explained.evicted) == (host, evicted)
    if host is None:
        with pytest.raises(NoValidHost, match="lower priority would not help"):
            s.place(URGENT, preempt=True)
        assert s.manager.snapshot() == before
        return
    foreseen = s.select(URGENT, preempt=True)
    assert s.manager.snapshot() == before
    assert s.place(URGENT, preempt=True) == foreseen
    assert (foreseen.host, foreseen.evicted) == (host, evicted)
    assert [each.id for each in s.manager.resources() if each.host is None] == list(evicted)


def test_without_preempt_a_refusal_says_who_could_go():
    s = scheduler(vm("spot", 8, "a", -1), hosts="a")
    with pytest.raises(NoValidHost, match="fit on a, by evicting spot of priority -1") as refusal:
        s.place(vm("new", 8))
    assert refusal.value.explanation.evicted == ("spot",)
    assert s.manager.resource("spot").host == "a"


def test_weighers_choose_among_equal_sets():
    resources = [vm("x", 6, "a"), vm("y", 5, "b")]
    for multiplier, host in ((1, "b"), (-1, "a")):
        s = scheduler(*resources)
        s.manager.conf.set_override(
            "weight_multipliers", {"free_memory": multiplier}, "placement_sched"
        )
        assert (
            Scheduler(s.manager, weighers=["free_memory"]).place(URGENT, preempt=True).host == host
        )


def test_the_victim_is_the_one_on_a_suitable_device():
    cards = [Provider("old", {"gpu": 1}), Provider("new", {"gpu": 1}, traits=["fast"])]
    jobs = [
        Resource(name, {"gpu": 1}, host="a", assignment={"gpu": [name]}, priority=priority)
        for name, priority in (("old", 0), ("new", 3))
    ]
    s = Scheduler(HostManager(Cluster([Host("a", providers=cards)], jobs)))
    need = {"card": {"demand": {"gpu": 1}, "requires": ["fast"]}}
    decision = s.place(Resource("train", needs=need, priority=5), preempt=True)
    assert (decision.evicted, decision.assignment) == (("new",), {"card": ("new",)})


def test_a_crowded_host_gives_up_only_the_partner_and_what_room_needs():
    small = [Resource(f"s{n:03}", {"memory": "32M"}, host="a") for n in range(255)]
    rival = Resource("rival", {"memory": "32M"}, host="a", priority=4)
    s = scheduler(*small, rival, hosts="a", rules=[AntiAffinity("apart", ["rival", "new"])])
    evicted = s.place(vm("new", 7, priority=9), preempt=True).evicted
    assert "rival" in evicted and len(evicted) == 7 * 32


def test_a_gang_evicts_for_all_of_it_or_for_none():
    held = [vm("x", 4, "a"), vm("y", 4, "a"), vm("z", 4, "b", 9), vm("w", 4, "b")]
    s = scheduler(*held, rules=[Affinity("gang", match={"job": "7"})])
    gang = [vm(f"g{n}", 4, priority=5, labels={"job": "7"}) for n in range(3)]
    before = s.manager.snapshot()
    with pytest.raises(NoValidHost):
        s.place_all(gang, preempt=True)
    assert s.manager.snapshot() == before
    decisions = s.place_all(gang[:2], preempt=True)
    assert [(each.host, each.evicted) for each in decisions] == [("a", ("x", "y")), ("a", ())]


def test_a_gang_takes_the_rack_where_evicting_costs_least():
    hosts = [
        Host(name, {"memory": "8G"}, labels={"rack": name[0]})
        for name in ("a1", "a2", "b1", "b2", "c1", "c2")
    ]
    ranks = {"a1": 0, "a2": 9, "b1": 1, "b2": 3, "c1": 2, "c2": 2}
    held = [vm(f"on-{host}", 8, host, priority) for host, priority in ranks.items()]
    rule = Affinity("gang", match={"job": "7"}, across="rack")
    s = Scheduler(HostManager(Cluster(hosts, held, [rule])))
    gang = [vm(f"g{n}", 8, priority=5, labels={"job": "7"}) for n in range(2)]
    assert [each.evicted for each in s.place_all(gang, preempt=True)] == [("on-c1",), ("on-c2",)]


def test_victims_stay_within_their_budget():
    web = [vm(f"web{n}", 4, host, labels={"app": "web"}) for n, host in enumerate("aab")]
    rule = DisruptionBudget("web", match={"app": "web"}, max_unavailable=1)
    s = scheduler(*web, vm("db", 4, "b", 5), rules=[rule])
    assert s.place(URGENT, preempt=True).evicted == ("db", "web2")
    with pytest.raises(NoValidHost):
        s.place(vm("next", 4, priority=9), preempt=True)


def test_a_batch_does_not_evict_its_own():
    with pytest.raises(NoValidHost, match="would not help"):
        scheduler(hosts="a").place_all([vm("low", 8), URGENT], preempt=True)


def test_only_a_newcomer_preempts_and_a_priority_is_whole():
    with pytest.raises(InvalidInput, match="'x' is placed already"):
        scheduler(vm("x", 1, "a")).select("x", preempt=True)
    with pytest.raises(InvalidInput, match=r"priority .*: expected a whole number"):
        vm("x", 1, priority=1.5)


def test_a_repeat_on_a_store_names_the_victims_again(tmp_path):
    url = f"sqlite:///{tmp_path}/state.db"
    save_cluster(scheduler(vm("x", 8, "a"), hosts="a").manager.snapshot(), url)
    for _ in range(2):
        with HostManager.open(url) as manager:
            assert Scheduler(manager).place(URGENT, preempt=True).evicted == ("x",)


class NoNoisyNeighbour(BaseFilter):
    def host_passes(self, host, request):
        return not any(each.labels.get("app") == "noisy" for each in host.resources)


class NeedsCache(BaseFilter):
    """An eviction can turn its yes into a no."""

    def host_passes(self, host, request):
        return any(each.labels.get("app") == "cache" for each in host.resources)


def sized(draw, key, **fields):
    demand = {"cpu": draw(st.integers(1, 6)), "memory": f"{draw(st.integers(1, 4))}G"}
    labels = {"app": draw(st.sampled_from(["web", "noisy", "cache"]))}
    return Resource(key, demand, labels=labels, **fields)


@st.composite
def full_clusters(draw):
    names = "abc"[: draw(st.integers(1, 3))]
    resources = [
        sized(
            draw,
            f"{host}{n}",
            host=host,
            priority=draw(st.integers(-1, 3)),
            mobility=draw(st.sampled_from(["free"] * 5 + ["pinned"])),
            state=draw(st.sampled_from(["running"] * 5 + ["stopped"])),
        )
        for host in names
        for n in range(draw(st.integers(2, 4)))
    ]
    hosts = [Host(name, {"cpu": 10, "memory": "7G"}, overcommit={"cpu": 1}) for name in names]
    rules = draw(st.sampled_from([[], [AntiAffinity("web", match={"app": "web"})]]))
    return Cluster(hosts, resources, rules), sized(draw, "new", priority=draw(st.integers(1, 4)))


def sets_that_do(cluster, new, filters):
    for host in cluster.hosts:
        own = [r for r in cluster.resources if r.host == host.name]
        lower = [r for r in own if r.priority < new.priority and r.mobility != "pinned"]
        for size in range(len(lower) + 1):
            for victims in itertools.combinations(lower, size):
                rest = [r.replaced(host=None) if r in victims else r for r in cluster.resources]
                manager = HostManager(Cluster(cluster.hosts, rest, cluster.rules))
                if Scheduler(manager, filters=filters).rank(new, among=[host.name]):
                    cost = max((r.priority for r in victims), default=-99), size
                    yield cost, host.name, tuple(sorted(r.id for r in victims))


@settings(max_examples=120)
@given(full_clusters(), st.sampled_from([[], [NoNoisyNeighbour], [NeedsCache]]))
def test_the_victims_are_those_that_brute_force_picks(case, filters):
    cluster, new = case
    s, possible = (
        Scheduler(HostManager(cluster), filters=filters),
        list(sets_that_do(*case, filters)),
    )
    if not possible:
        with pytest.raises(NoValidHost):
            s.place(new, preempt=True)
        assert s.manager.snapshot() == cluster
        return
    decision, least = s.place(new, preempt=True), min(possible)[0]
    assert (least, decision.host, decision.evicted) in possible
