"""Both plugin forms, loading by name, and plugins that misbehave."""

import numpy as np
import pytest
from oslo_config import cfg

from placement_sched import Cluster
from placement_sched.exceptions import InvalidInput, PluginError
from placement_sched.filters import BaseFilter
from placement_sched.filters.base import FILTERS
from placement_sched.support import loader
from placement_sched.testing import check_plugin, make_scheduler
from placement_sched.testing import make_host as host
from placement_sched.testing import make_resource as guest
from placement_sched.weighers import BaseWeigher
from placement_sched.weighers.base import WEIGHERS

HOSTS = [host("a", labels={"hot": "yes"}), host("b"), host("c", state="offline")]


def plugin(base, **methods):
    return type("Mine", (base,), {k: staticmethod(v) for k, v in methods.items()})()


def scheduler_with(mine, **options):
    kind = "filters" if isinstance(mine, BaseFilter) else "weighers"
    return make_scheduler(HOSTS, **{kind: [mine]}, **options)


GOOD = {
    "easy filter": plugin(BaseFilter, host_passes=lambda h, r: h.labels.get("hot") != "yes"),
    "fast filter": plugin(BaseFilter, filter_hosts=lambda h, r: h.label("hot") != "yes"),
    "filter on names": plugin(BaseFilter, filter_hosts=lambda h, r: h.names == r.hints["to"]),
    "filter as a list": plugin(BaseFilter, filter_hosts=lambda h, r: [n > "a" for n in h.names]),
    "easy weigher": plugin(BaseWeigher, weigh_host=lambda h, r: h.name == r.hints["to"]),
    "integer weigher": plugin(BaseWeigher, weigh_hosts=lambda h, r: np.arange(len(h))),
    "huge close values": plugin(BaseWeigher, weigh_hosts=lambda h, r: 1e15 + np.arange(3)),
    "NaN on a refused host": plugin(BaseWeigher, weigh_hosts=lambda h, r: [0, 1, np.nan]),
}


@pytest.mark.parametrize("case", GOOD)
def test_plugins_decide(case):
    scheduler, hints = scheduler_with(GOOD[case]), {"to": "b"}
    assert scheduler.explain(guest("x"), hints=hints).host == "b"
    assert scheduler.place(guest("x"), hints=hints).host == "b"


BAD = {
    "filter raises": (plugin(BaseFilter, filter_hosts=lambda h, r: 1 / 0), "ZeroDivisionError"),
    "easy filter raises": (plugin(BaseFilter, host_passes=lambda h, r: h.nope), "AttributeError"),
    "short mask": (plugin(BaseFilter, filter_hosts=lambda h, r: [True]), "must return 3 booleans"),
    "one boolean": (plugin(BaseFilter, filter_hosts=lambda h, r: True), "must return 3 booleans"),
    "numbers as a mask": (plugin(BaseFilter, filter_hosts=lambda h, r: h.count), "3 booleans"),
    "NaN as a verdict": (plugin(BaseFilter, host_passes=lambda h, r: np.nan), "not true or false"),
    "a verdict with its reason": (plugin(BaseFilter, host_passes=lambda h, r: (0, "hot")), "tuple"),
    "no verdict": (plugin(BaseFilter, host_passes=lambda h, r: None), "not true or false"),
    "edits its rules": (
        plugin(BaseFilter, host_passes=lambda h, r: r.ties.members.clear()),
        "only",
    ),
    "weigher raises": (plugin(BaseWeigher, weigh_hosts=lambda h, r: {}["k"]), "KeyError"),
    "NaN": (plugin(BaseWeigher, weigh_hosts=lambda h, r: [1, np.nan, 0]), "NaN"),
    "infinity": (plugin(BaseWeigher, weigh_host=lambda h, r: -np.inf), "infinity"),
    "None as a weight": (plugin(BaseWeigher, weigh_host=lambda h, r: None), "numbers"),
    "text as a weight": (plugin(BaseWeigher, weigh_host=lambda h, r: "1"), "numbers"),
    "a matrix": (plugin(BaseWeigher, weigh_hosts=lambda h, r: np.ones((3, 1))), "3 numbers"),
    "writes a column": (plugin(BaseWeigher, weigh_hosts=lambda h, r: h.count.fill(1)), "read-only"),
    "writes a label": (plugin(BaseFilter, host_passes=lambda h, r: h.labels.clear()), "read-only"),
}


@pytest.mark.parametrize("case", BAD)
def test_a_bad_plugin_is_an_error_and_changes_nothing(case):
    mine, message = BAD[case]
    scheduler = scheduler_with(mine)
    before = scheduler.manager.snapshot()
    for call in (scheduler.place, scheduler.explain):
        with pytest.raises(PluginError, match=f"'Mine'.*{message}"):
            call(guest("x"))
    assert scheduler.manager.snapshot() == before


def test_easy_filters_see_only_the_hosts_left():
    seen = []
    mine = plugin(BaseFilter, host_passes=lambda h, r: not seen.append(h.name))
    scheduler_with(mine).select(guest("x"), exclude=["a"])
    assert seen == ["b"]


def test_a_plugins_options_are_registered_before_it_is_built(configured):
    class Avoid(BaseFilter):
        opts = [cfg.IntOpt("row", default=1)]
        opt_group = "avoid"

        def __init__(self, conf):
            self.row = conf.avoid.row

        def host_passes(self, host, request):
            return host.row != self.row

    scheduler = make_scheduler(HOSTS, conf=configured("avoid", row=0), filters=[Avoid])
    assert scheduler.select(guest("x")).host == "b"
    with pytest.raises(InvalidInput, match=r"test.conf: line 2: \[avoid\] row: .*'many'"):
        make_scheduler(HOSTS, conf=configured("avoid", row="many"), filters=[Avoid])
    with pytest.raises(InvalidInput, match="rows: unknown option; did you mean 'row'"):
        make_scheduler(HOSTS, conf=configured("avoid", rows=0), filters=[Avoid])


@pytest.mark.parametrize(
    ("given", "error", "message"),
    [
        (["capasity"], InvalidInput, r"valid: affinity, .*traits\); did you mean 'capacity'"),
        ("online", InvalidInput, "expected a list of filters"),
        ([GOOD["easy weigher"]], InvalidInput, "neither a name nor a BaseFilter"),
        ([BaseFilter], PluginError, "neither filter_hosts nor host_passes"),
    ],
)
def test_bad_filter_lists(given, error, message):
    with pytest.raises(error, match=message):
        make_scheduler(HOSTS, filters=given)


@pytest.mark.parametrize("catalog", [FILTERS, WEIGHERS], ids=["filters", "weighers"])
def test_built_in_plugins_behave_and_aliases_name_them(catalog):
    names = list(loader.installed(catalog.namespace))
    assert set(catalog.aliases.values()) <= set(names)
    cluster = Cluster(HOSTS, [guest("x", "a", requires=["SSD"], host_labels={"hot": "no"})])
    for built in catalog.build(names, make_scheduler([]).manager.conf).values():
        check_plugin(built, cluster)


def scribble(hosts, request):
    hosts.count.flags.writeable = True
    hosts.count[0] += 1


FAULTY = {
    "filter forms differ": (
        plugin(BaseFilter, filter_hosts=lambda h, r: None, host_passes=lambda h, r: h.name != "b"),
        "about new on b: filter_hosts gives True, host_passes gives False",
    ),
    "weigher forms differ": (
        plugin(BaseWeigher, weigh_hosts=lambda h, r: h.count, weigh_host=lambda h, r: h.row),
        "about new on b: weigh_hosts gives 0.0, weigh_host gives 1.0",
    ),
    "no reason": (
        plugin(BaseFilter, host_passes=lambda h, r: False, reason=lambda h, r: None),
        "no reason",
    ),
    "changes state": (plugin(BaseFilter, filter_hosts=scribble), "changed the state"),
}


@pytest.mark.parametrize("case", FAULTY)
def test_check_plugin_catches(case):
    mine, message = FAULTY[case]
    with pytest.raises(AssertionError, match=message):
        check_plugin(mine, Cluster(HOSTS))
