import copy
import json
import math
from decimal import Decimal

import numpy as np
import pytest

from placement_sched.exceptions import InvalidInput, NoValidHost
from placement_sched.storage import StorageScheduler
from tests.storage.helpers import (
    ONLY,
    THIN,
    at,
    names,
    passing,
    pools,
    reported,
    space,
    takes_exactly,
)

SHAPES = {
    "pools": (pools(a=space(), b=space()), ["h@a#a", "h@a#b"]),
    "no pools": ({"pools": []}, []),
    "one pool by the backend's name": (space(volume_backend_name="lvm"), ["h@a#lvm"]),
    "one pool without a name": (space(pools=None), [ONLY]),
}


@pytest.mark.parametrize(("report", "expected"), SHAPES.values(), ids=SHAPES)
def test_pool_names(report, expected):
    assert names(reported(report).get_pools()) == expected


def test_inheritance():
    own = {"vendor_name": "", "driver_version": "2", "filter_function": None}
    shared = {"vendor_name": "Acme", "driver_version": "1", "storage_protocol": "nfs", "tier": "x"}
    functions = {"filter_function": "0", "goodness_function": "5"}
    (pool,) = reported(pools(p=own) | shared | functions).get_pools()
    assert pool["capabilities"] == {
        "pool_name": "p",
        "vendor_name": "Acme",
        "driver_version": "2",
        "storage_protocol": ["NFS", "nfs"],
        "filter_function": None,
        "goodness_function": "5",
        "timestamp": "2025-01-01T00:00:10Z",
    }


def test_neither_the_report_nor_a_listing_shares_anything_with_the_state():
    report = pools(p=space(hw={"disks": ["ssd"]})) | {"storage_protocol": "FC"}
    original = copy.deepcopy(report)
    scheduler = reported(report)
    assert report == original
    report["pools"][0]["hw"]["disks"].clear()
    scheduler.get_pools()[0]["capabilities"]["hw"]["disks"].clear()
    assert scheduler.get_pools()[0]["capabilities"]["hw"] == {"disks": ["ssd"]}


def test_values_of_other_number_types_become_json():
    report = space(Decimal("100"), np.int64(40), ok=np.True_, load=math.nan, seen=at(0))
    scheduler = reported(report)
    assert takes_exactly(scheduler, 40)
    assert json.dumps(scheduler.get_pools(), allow_nan=False)


def test_an_older_report_is_ignored_and_an_equally_old_one_is_not():
    scheduler = reported(space(free=50))
    assert not scheduler.report("h@a", space(free=10), timestamp=at(9))
    assert takes_exactly(scheduler, 50)
    assert scheduler.report("h@a", space(free=20), timestamp="2025-01-01T01:00:10+01:00")
    assert takes_exactly(scheduler, 20)


def test_a_report_without_a_time_is_never_stale():
    scheduler = StorageScheduler()
    scheduler.report("h@a", space(free=50), timestamp="2999-01-01")
    assert scheduler.report("h@a", space(free=20))


def test_a_vanished_pool_takes_its_claim_along():
    scheduler = reported(pools(a=space(), b=space(free=5)))
    scheduler.place(60, now=at(99))
    scheduler.report("h@a", pools(b=space(free=5)), timestamp=at(11))
    assert passing(scheduler) == ["h@a#b"]
    scheduler.report("h@a", pools(a=space()), timestamp=at(12))
    assert takes_exactly(scheduler, 100)


def test_a_report_writes_only_what_it_changed():
    scheduler = reported(pools(a=space(), b=space()))
    scheduler.report("other@a", pools(a=space()))
    state = scheduler.session.state

    def work():
        scheduler.report("h@a", pools(a=space(), b=space(free=1)))
        return [key for _, key, _, _ in state.journal]

    assert state.all_or_nothing(work) == ["h@a", "h@a#b"]


def test_dotted_names_do_not_collide():
    scheduler = reported(pools(**{"b.c": space(10, 10)}))
    scheduler.report("h@a.b", pools(c=space()))
    assert passing(scheduler, 50) == ["h@a.b#c"]
    assert len(scheduler.get_pools()) == 2


def cyclic():
    loop = {}
    loop["again"] = loop
    return loop


MALFORMED = [
    ("max_over_subscription_ratio", "x"),
    ("total_capacity_gb", "lots"),
    ("total_capacity_gb", 1e300),
    ("total_capacity_gb", 10**5000),
    ("free_capacity_gb", math.nan),
    ("free_capacity_gb", True),
    ("free_capacity_gb", [1]),
    ("allocated_capacity_gb", "unknown"),
    ("provisioned_capacity_gb", math.inf),
    ("reserved_percentage", 101),
    ("reserved_percentage", -1),
    ("thin_provisioning_support", "perhaps"),
    ("storage_protocol", list(map(str, range(99)))),
    ("custom", object()),
    ("custom", cyclic()),
]


@pytest.mark.parametrize(("field", "value"), MALFORMED, ids=[field for field, _ in MALFORMED])
def test_a_malformed_pool_is_set_aside_and_keeps_its_claim(field, value, caplog):
    scheduler = reported(pools(bad=space(), good=space(free=30)))
    scheduler.place(60, now=at(20))
    broken = pools(bad=space(**THIN) | {field: value}, good=space(free=20))
    for second in (11, 12):
        assert scheduler.report("h@a", broken, timestamp=at(second))

    (warning,) = caplog.messages
    assert f"backend h@a: pool h@a#bad is set aside: {field}" in warning
    assert field in scheduler.backends()[0]["set_aside"]["h@a#bad"]
    assert passing(scheduler, filters=[]) == names(scheduler.get_pools()) == ["h@a#good"]
    assert takes_exactly(scheduler, 20)
    with pytest.raises(NoValidHost, match=f"h@a#bad: set aside for a malformed report: {field}"):
        scheduler.place(25)

    scheduler.report("h@a", pools(bad=space()), timestamp=at(13))
    assert takes_exactly(scheduler, 40)


def test_a_malformed_report_does_not_cover_a_claim():
    scheduler = reported(space())
    scheduler.place(60, now=at(20))
    scheduler.report("h@a", space(free="?"), timestamp=at(30))
    assert scheduler.revert(ONLY, 60)


def test_one_bad_ratio_leaves_other_backends_working():
    scheduler = reported(space(max_over_subscription_ratio="x", **THIN))
    scheduler.report("ok@a", space())
    assert scheduler.place(1).pool == "ok@a#_pool0"
    assert scheduler.explain(1).hosts[1].filters == ("available",)


def test_a_pool_listed_twice_is_set_aside():
    listed = [space(pool_name=name) for name in "aba"]
    assert passing(reported({"pools": listed})) == ["h@a#b"]


REFUSED = {
    "not a mapping": ({"capabilities": None}, "capabilities .*expected a mapping"),
    "pools as a mapping": ({"capabilities": {"pools": {}}}, "capabilities.pools .*a list"),
    "a pool as text": ({"capabilities": {"pools": ["p"]}}, r"pools\[0\] .*a mapping"),
    "a nameless pool": ({"capabilities": {"pools": [{}]}}, r"pools\[0\] .*'pool_name' is missing"),
    "a null name": ({"capabilities": {"pools": [{"pool_name": None}]}}, r"pools\[0\].pool_name"),
    "too many pools": ({"capabilities": {"pools": [{}] * 100_001}}, "limit of 100,000"),
    "a bad time": ({"timestamp": "noon"}, "timestamp .*ISO 8601"),
    "a time in milliseconds": ({"timestamp": 1.7e12}, "between the years"),
    "a pool's name as the cluster": ({"cluster": "c#p"}, "cluster .*'#'"),
    "a list as the zone": ({"zone": ["az1"]}, "zone .*expected text"),
}


@pytest.mark.parametrize(("arguments", "message"), REFUSED.values(), ids=REFUSED)
def test_a_refused_report_changes_nothing(arguments, message):
    scheduler = reported(space())
    scheduler.place(60)
    before = list(scheduler.session.state.items())
    with pytest.raises(InvalidInput, match=message) as caught:
        scheduler.report("h@a", **{"capabilities": space(), **arguments})
    assert "backend 'h@a'" in str(caught.value)
    assert list(scheduler.session.state.items()) == before
