from collections import Counter

import pytest
from oslo_config import cfg

from placement_sched.exceptions import InvalidInput, PluginError
from placement_sched.storage import StorageScheduler, filters, weighers
from tests.storage.helpers import SECTION, THIN, at, passing, pools, reported, space

FREE = {"a": space(free=20), "b": space(free=40), "c": space(free=100)}
USED = {name: space(allocated_capacity_gb=n) for name, n in {"a": 0, "b": 10, "c": 40}.items()}
VAGUE = {"v": space("unknown", "unknown")}
STACK = {"capacity_weight_multiplier": -1}


def rated(**functions):
    return {name: space(goodness_function=function) for name, function in functions.items()}


CASES = {
    "capacity": ("CapacityWeigher", {}, FREE, {"c": 1, "b": 0.25, "a": 0}),
    "capacity, stacking": ("capacity", STACK, FREE, {"a": 0, "b": -0.25, "c": -1}),
    "thin room counts": (
        "capacity",
        {},
        {"a": space(), "b": space(9, 9, **THIN)},
        {"b": 1, "a": 0},
    ),
    "equals go by name": ("capacity", {}, {"b": space(), "a": space()}, {"a": 0, "b": 0}),
    "vague is last": ("capacity", {}, VAGUE | {"a": space(free=9)}, {"a": 1, "v": 0}),
    "vague is last when stacking, scaled by the pools that pass": (
        "capacity",
        STACK,
        VAGUE | FREE | {"c": space(free=0)},
        {"a": 0, "b": -1 / 101, "v": -1},
    ),
    "all vague, stacking": ("capacity", STACK, VAGUE | {"w": VAGUE["v"]}, {"v": 0, "w": 0}),
    "allocated": ("AllocatedCapacityWeigher", {}, USED, {"a": 0, "b": -0.25, "c": -1}),
    "allocated, stacking": (
        "allocated_capacity",
        {"allocated_capacity_weight_multiplier": 2},
        USED,
        {"c": 2, "b": 0.5, "a": 0},
    ),
    "volume number": (
        "VolumeNumberWeigher",
        {"volume_number_multiplier": -3},
        {"a": space(total_volumes=9), "b": space(total_volumes="unknown")},
        {"b": 0, "a": -3},
    ),
    "goodness": (
        "GoodnessWeigher",
        {},
        rated(a="volume.size < 5", b="25 * volume.size", c=None, d=50),
        {"a": 1, "d": 0.5, "b": 0.25, "c": 0},
    ),
    "goodness that makes no sense": (
        "goodness",
        {},
        rated(a="10", b="101", c="-1", d='"high"', e="1 +", f="1 / 0", g="1 > 2"),
        {"a": 1} | dict.fromkeys("bcdefg", 0),
    ),
    "goodness takes the best spelling": (
        "goodness",
        {},
        rated(b="50")
        | {"a": space(storage_protocol="FC", goodness_function="stats.storage_protocol == fc")},
        {"a": 1, "b": 0},
    ),
    "a sum": (
        "capacity, cinder.scheduler.weights.goodness.GoodnessWeigher",
        {},
        FREE | {"b": space(free=40, goodness_function=1)},
        {"b": 1.25, "c": 1, "a": 0},
    ),
    "none": ("", {}, FREE, {"a": 0, "b": 0, "c": 0}),
}


@pytest.mark.parametrize(("names", "options", "offers", "expected"), CASES.values(), ids=CASES)
def test_weights(configured, names, options, offers, expected):
    conf = configured(SECTION, scheduler_default_weighers=names, **options)
    scheduler = reported(pools(**offers), conf)
    wanted = [(f"h@a#{name}", pytest.approx(weight)) for name, weight in expected.items()]
    assert scheduler.rank(1) == wanted
    assert [(v.host, v.total) for v in scheduler.explain(1).hosts if not v.filters] == wanted
    assert scheduler.place(1).pool == wanted[0][0]


def test_null_free_space_is_weighed_last():
    scheduler = reported(pools(a=space(free=None), b=space(free=1)), filters=[])
    assert scheduler.rank(1) == [("h@a#b", 1), ("h@a#a", 0)]
    assert scheduler.place(1, exclude="h@a#b").pool == "h@a#a"


def test_volumes_are_counted_here_when_the_driver_does_not():
    report = pools(a=space(), b=space(total_volumes=2))
    scheduler = reported(report, weighers=["volume_number"])
    assert [scheduler.place(1, now=at(11)).pool[-1] for _ in range(4)] == list("aaab")
    scheduler.report("h@a", report, timestamp=at(12))
    scheduler.report("h@a", report, timestamp=at(13))
    assert [scheduler.place(1).pool[-1] for _ in range(2)] == list("ba")


def draws(conf, offers, count=600):
    scheduler = reported(pools(**offers), conf)
    return [scheduler.place(0, exclude="h@a#x").pool[-1] for _ in range(count)]


STOCHASTIC = "cinder.scheduler.weights.stochastic.StochasticHostWeightHandler"
LOTTERIES = {
    "by room": ({}, {"a": space(free=25), "b": space(free=75)} | VAGUE, {"a": 0.25, "b": 0.75}),
    "stacking": (STACK, FREE, {"a": 4 / 7, "b": 3 / 7}),
    "nothing to go by": ({}, VAGUE | {"w": VAGUE["v"]}, {"v": 0.5, "w": 0.5}),
    "chance": (
        {"scheduler_weight_handler": "ordered", "scheduler_default_weighers": "ChanceWeigher"},
        FREE,
        dict.fromkeys("abc", 1 / 3),
    ),
}


@pytest.mark.parametrize(("options", "offers", "shares"), LOTTERIES.values(), ids=LOTTERIES)
def test_random_choices(configured, options, offers, shares):
    conf = configured(
        SECTION, **{"scheduler_weight_handler": STOCHASTIC, "chance_seed": 7} | options
    )
    offers = offers | {"x": space(900, 900)}
    drawn = draws(conf, offers)
    assert {name: n / 600 for name, n in Counter(drawn).items()} == pytest.approx(shares, abs=0.06)
    assert draws(conf, offers, 30) == drawn[:30]


def test_a_stochastic_ranking_shows_the_lots(configured):
    scheduler = reported(pools(**FREE), configured(SECTION, scheduler_weight_handler="stochastic"))
    assert scheduler.rank(30) == [("h@a#c", 100), ("h@a#b", 40)]
    assert "may draw any pool" in scheduler.explain(30).summary


def test_a_request_may_name_its_own_chain():
    scheduler = reported(pools(a=space(free=5, goodness_function=9), b=space()))
    assert (
        scheduler.place(10, filters=["AvailabilityZoneFilter"], weighers=["goodness"]).pool[-1]
        == "a"
    )
    assert passing(scheduler, 10) == ["h@a#b"]
    with pytest.raises(InvalidInput, match="did you mean 'capacity'"):
        scheduler.rank(1, filters=["capacty"])
    with pytest.raises(InvalidInput, match="expected a list of storage weighers"):
        scheduler.rank(1, weighers="capacity")


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("scheduler_default_filters", "NoSuchFilter"),
        ("scheduler_default_weighers", "ram"),
        ("scheduler_weight_handler", "lottery"),
        ("max_over_subscription_ratio", "0.5"),
        ("max_over_subscription_ratio", "high"),
        ("capacity_weight_multiplier", "inf"),
    ],
)
def test_bad_options_name_their_line(configured, name, value):
    with pytest.raises(InvalidInput, match=rf"test.conf: line 2: \[{SECTION}\] {name}"):
        StorageScheduler(configured(SECTION, **{name: value}))


class Cool(filters.PoolFilter):
    def host_passes(self, pool, request):
        return pool.capabilities["heat"] <= request.hints["most"] and pool.figures.free > 50


class Hot(weighers.PoolWeigher):
    opts = [cfg.FloatOpt("heat_multiplier", default=2.0)]
    multiplier_option = "heat_multiplier"

    def weigh_hosts(self, pools, request):
        return pools.number("heat")


class Vandal(filters.PoolFilter):
    def filter_hosts(self, pools, request):
        pools.matching("heat", ">= 0")[:] = False


def test_third_party_plugins_on_the_callers_own_conf():
    offers = {name: space(heat=heat) for name, heat in {"a": 1, "b": 5, "c": 9}.items()}
    scheduler = reported(pools(**offers), cfg.ConfigOpts(), filters=[Cool], weighers=[Hot])
    assert scheduler.rank(1, hints={"most": 5}) == [("h@a#b", 2), ("h@a#a", 0)]
    assert [scheduler.place(60, hints={"most": 5}).pool for _ in "ba"] == ["h@a#b", "h@a#a"]
    with pytest.raises(PluginError, match="read-only"):
        scheduler.rank(1, filters=[Vandal()])
