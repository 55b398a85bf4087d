"""Easy filters run lazily, and nobody can tell but by counting the calls."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from placement_sched import HostManager, Resource, Scheduler
from placement_sched.exceptions import NoValidHost, PluginError
from placement_sched.filters import BaseFilter
from placement_sched.testing import make_host, make_resource, make_scheduler
from placement_sched.weighers import BaseWeigher
from tests.strategies import clusters, demands

WEIGHERS = ["static", "soft_rules", "count", "free_memory", "free_cpu", "in_flight"]


class Cool(BaseFilter):
    def __init__(self, conf=None):
        super().__init__(conf)
        self.asked = []

    def host_passes(self, host, request):
        self.asked.append(host.name)
        return host.labels["hot"] != "yes"


class FastCool(BaseFilter):
    def filter_hosts(self, hosts, request):
        return hosts.label("hot") != "yes"


def answers(scheduler, resource, prefer, limit):
    try:
        host = scheduler.select(resource, prefer=prefer).host
    except NoValidHost:
        host = None
    return host, scheduler.rank(resource, limit, prefer=prefer)


@settings(max_examples=120)
@given(
    clusters(),
    st.lists(st.sampled_from(WEIGHERS), unique=True, max_size=3),
    st.just("r0") | st.builds(Resource, st.just("new"), demands()),
    st.sampled_from(["best", "stay"]),
    st.none() | st.integers(1, 5),
)
def test_lazy_and_eager_evaluation_agree(cluster, weighers, resource, prefer, limit):
    manager = HostManager(cluster)
    lazy, eager = (Scheduler(manager, filters=[f], weighers=weighers) for f in (Cool, FastCool))
    host, ranked = answers(lazy, resource, prefer, limit)
    assert (host, ranked) == answers(eager, resource, prefer, limit)
    assert [candidate.host for candidate in ranked[:1]] == ([host] if host else [])

    verdicts = eager.explain(resource, prefer=prefer).hosts
    passing = {verdict.host: verdict.total for verdict in verdicts if not verdict.filters}
    assert len(ranked) == min(len(passing), limit or len(passing))
    for candidate in ranked:
        assert passing[candidate.host] in (None, pytest.approx(candidate.total))


def many_hosts(hot):
    return [
        make_host(f"h{n:04}", memory=f"{2000 - n}G", labels={"hot": "yes" if hot(n) else "no"})
        for n in range(1000)
    ]


@pytest.mark.parametrize(
    ("hot", "winner", "most_calls"),
    [(lambda n: n % 10 == 0, "h0001", 3), (lambda n: n < 300, "h0300", 1000)],
    ids=["few refused", "the best 300 refused"],
)
def test_only_hosts_that_could_win_are_asked_about_and_each_once(hot, winner, most_calls):
    cool = Cool()
    scheduler = make_scheduler(many_hosts(hot), filters=[cool], weighers=["free_memory"])
    assert scheduler.select(make_resource("vm")).host == winner
    assert len(set(cool.asked)) == len(cool.asked) < most_calls


class Broken(BaseWeigher):
    def weigh_hosts(self, hosts, request):
        return hosts.label_number("score")


class EasyScore(BaseWeigher):
    def weigh_host(self, host, request):
        return float(host.labels["score"])


@pytest.mark.parametrize("weigher", [Broken, EasyScore])
def test_a_weigher_need_not_cope_with_hosts_that_are_refused(weigher):
    hosts = [make_host(f"h{n}", labels={"hot": "yes"}) for n in range(9)]
    hosts += [make_host(f"x{n}", labels={"hot": "no", "score": n}) for n in range(3)]
    scheduler = make_scheduler(hosts, filters=[Cool], weighers=[weigher])
    assert scheduler.select(make_resource("vm")).host == "x2"
    scheduler.manager.update_host("h7", labels={"hot": "no"})
    with pytest.raises(PluginError):
        scheduler.select(make_resource("vm"))
