"""Our driver beside Cinder's, on random pools, settings and histories."""

import copy
import random
from types import SimpleNamespace
from unittest import mock

import pytest
from cinder import exception
from cinder.scheduler import filters, weights
from cinder.scheduler.filter_scheduler import FilterScheduler
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from oslo_utils import timeutils

from placement_sched.openstack.cinder import Scheduler
from placement_sched.openstack.cinder.filters import FILTER_TWINS
from placement_sched.openstack.cinder.weighers import WEIGHER_TWINS
from tests.openstack.cinder.cloud import spec
from tests.openstack.cinder.release import api

seeded = settings(
    derandomize=True,
    database=None,
    deadline=None,
    suppress_health_check=list(HealthCheck),
)
one = st.sampled_from

# Name, zone, cluster.
SERVICES = [
    ("z@b", "az1", None),
    ("a@b", "az2", None),
    ("c1@b", "az1", "c@b"),
    ("c2@b", "az1", "c@b"),
]
BACKENDS = ["z@b", "a@b", "c@b"]
POOLS = [f"{backend}#{name}" for backend in BACKENDS for name in ("p2", "p10", "p1")]
VOLUMES = [f"00000000-0000-4000-8000-00000000000{n}" for n in range(6)]
FILTERS = [*(kind.__name__ for kind in FILTER_TWINS), "JsonFilter", "IgnoreAttemptedHostsFilter"]
WEIGHERS = [*(kind.__name__ for kind in WEIGHER_TWINS), "ChanceWeigher"]

FUNCTIONS = [
    None,
    "volume.size < 20",
    "stats.free_capacity_gb > 40 and volume.size > 0 and 0",  # Cinder drops the third operand
    "capabilities.load * 100",  # and cuts 0.75 down to 0
    "stats.allocated_capacity_gb / 2 + extra.bonus",
    "stats.storage_protocol == 'iscsi' ? 80 : 10",
    "capabilities.storage_protocol == 'fc'",
    "max(stats.free_capacity_gb, capabilities.iops) / 10",
    "'False'  == 1",
    "1 +",
]
pool = st.fixed_dictionaries(
    {
        "total_capacity_gb": one([100, 100, 100, 333.3, 1000, 0, "infinite"]),
        "free_capacity_gb": one([100, 100, 50, 49.996, 10, 333.3, 0, "unknown"]),
        "tier": one(["gold", "gold", "bulk", ["gold", "bulk"], None]),
        "filter_function": one(FUNCTIONS),
        "goodness_function": one(FUNCTIONS),
        "load": one([0.75, 1, "0.5"]),
        "iops": one([500, 500.0, "500", 900]),
    },
    optional={
        "allocated_capacity_gb": one([0, 10, 33.3, 90]),
        "provisioned_capacity_gb": one([0, 50, 50.004, 150]),
        "reserved_percentage": one([0, 5, 33, "10"]),
        "thin_provisioning_support": one([True, False, "False"]),
        "max_over_subscription_ratio": one([1, "1.5", "auto", 0.5, None]),
        "storage_protocol": one(["FC", "iscsi", "ceph"]),
        "online_extend_support": one([True, False, "False"]),
        "nested": one([{"a": 1}, {"a": "x"}, "a"]),
    },
)
listed = st.dictionaries(one(["p2", "p10", "p1"]), pool, min_size=1).map(
    lambda pools: {"pools": [{"pool_name": name, **pool} for name, pool in pools.items()]}
)
report = st.one_of(listed, listed, listed, pool).map(
    lambda given: {"volume_backend_name": "p1", "storage_protocol": "iSCSI", **given}
)
SPECS = [
    {},
    {"bonus:x": "1", "provisioning:type": "thick"},
    {"provisioning:type": "thick"},
    {"tier": "gold"},
    {"tier": "<or> bulk <or> x"},
    {"tier": None},
    {"iops": ">= 600"},
    {"iops": "500"},
    {"iops": "> 100"},
    {"storage_protocol": "s!= iSCSI"},
    {"capabilities:nested:a": "s== x"},
    {"thin_provisioning_support": "<is> False"},
]
ids = st.one_of(one(VOLUMES), st.lists(one(VOLUMES), max_size=3), one(["p1", ["p1"]]))
HINTS = {
    "same_host": ids,
    "different_host": ids,
    "local_to_instance": one(VOLUMES[:1]),
    "query": one(['["=", "$backend_id", "z@b#p2"]', '["not", ["=", "$capabilities.iops", 900]]']),
}
any_hint = st.one_of(
    st.just({}), one(list(HINTS)).flatmap(lambda k: HINTS[k].map(lambda v: {k: v}))
)


@st.composite
def request(draw, hints=any_hint):
    asked = spec(draw(one([1, 10, 50, 50, 100, 0, 5000])), draw(one(SPECS[:1] * 4 + SPECS)))
    asked["availability_zones"] = draw(one([None, ["az1"], ["az2", "az3"]]))
    asked["volume_properties"]["attach_status"] = draw(one(["attached", "detached"]))
    properties = {"scheduler_hints": draw(hints)}
    if draw(st.booleans()):
        properties["retry"] = {
            "num_attempts": 1,
            "backends": draw(st.lists(one(POOLS), max_size=2)),
        }
    return asked, properties


@pytest.fixture
def world(cloud):
    """The services and volumes that the strategies name, and a Nova whose server is on `z`."""
    cloud.services = [cloud.service(*row) for row in SERVICES]
    homes = ["z@b#p2", "z@b#p2", "a@b#p1", "c1@b#p2", "c2@b#p2", "z@b#p10"]
    for volume_id, host in zip(VOLUMES, homes, strict=True):
        cluster = "c@b#p2" if host.startswith("c") else None
        owner = "someone else" if volume_id == VOLUMES[-1] else "p"
        row = {"id": volume_id, "host": host, "cluster_name": cluster, "project_id": owner}
        api.volume_create(cloud.context, row | {"volume_type_id": cloud.plain_type.id})
    server = SimpleNamespace(**{"OS-EXT-SRV-ATTR:host": "z"})
    # Cinder 29.0's VolumeNumberWeigher passes the context by keyword, which its database refuses.
    count = api.volume_data_get_for_host
    with (
        mock.patch("cinder.compute.nova.API.get_server", return_value=server),
        mock.patch.object(
            api, "volume_data_get_for_host", lambda context, *a, **k: count(context, *a, **k)
        ),
    ):
        yield cloud


def both(cloud, reports, **options):
    cloud.configure(**options)
    at = timeutils.utcnow()
    schedulers = [SimpleNamespace(driver=driver()) for driver in (FilterScheduler, Scheduler)]
    for scheduler in schedulers:
        for (host, _, cluster), sent in zip(SERVICES, reports, strict=False):
            cloud.report(scheduler, host, sent, cluster, at)
    return [scheduler.driver for scheduler in schedulers]


def rankings(cloud, drivers, asked):
    """Every pool that passes with its weight, from each driver; None if Cinder's crashes."""
    stock, ours = drivers
    random.seed(1)
    question = ours._volume_request(cloud.context, *copy.deepcopy(asked))
    ours._selector.refresh(cloud.context)
    ranking = ours._selector.rank(question)
    found = [(question.pools.names[row], ranking.weights[row]) for row in ranking.rows]
    random.seed(1)
    try:
        theirs = stock._get_weighted_candidates(cloud.context, *copy.deepcopy(asked))
    except (TypeError, ValueError, ZeroDivisionError):
        return None
    return found, [(each.obj.backend_id, each.weight) for each in theirs]


def test_every_plugin_of_cinders_is_compared():
    installed = filters.BackendFilterHandler("cinder.scheduler.filters").get_all_classes()
    assert {kind.__name__ for kind in installed} == set(FILTERS)
    installed = weights.OrderedHostWeightHandler("cinder.scheduler.weights").get_all_classes()
    assert {kind.__name__ for kind in installed} == set(WEIGHERS)


@pytest.mark.parametrize("name", FILTERS + WEIGHERS)
def test_a_twin_gives_the_real_class_s_pools_and_weights(world, name):
    compared = []
    hint = {"Same": "same_host", "Diff": "different_host", "Json": "query"}.get(name[:4])
    hints = st.fixed_dictionaries({hint: HINTS[hint]}) if hint else any_hint

    @settings(seeded, max_examples=7)
    @given(
        st.lists(report, min_size=3, max_size=3),
        st.lists(request(hints), min_size=4, max_size=4),
        one([1.0, -2.5]),
    )
    def compare(reports, requests, multiplier):
        drivers = both(
            world,
            reports,
            scheduler_default_filters=name if name in FILTERS else "AvailabilityZoneFilter",
            scheduler_default_weighers=name if name in WEIGHERS else "AllocatedCapacityWeigher",
            capacity_weight_multiplier=multiplier,
        )
        for asked in requests:
            if pair := rankings(world, drivers, asked):
                assert pair[0] == pair[1]
                compared.append(pair[0])

    compare()
    assert sum(map(bool, compared)) >= 7


def create(driver, context, asked, properties, place):
    best = driver._schedule(context, asked, properties)
    return best and best.obj


def clone(driver, context, asked, properties, place):
    return create(driver, context, asked | {"resource_backend": place}, properties, place)


def migrate(driver, context, asked, properties, place):
    return driver.backend_passes_filters(context, place, asked, properties)


def extend(driver, context, asked, properties, place):
    asked["operation"], properties["new_size"] = (
        "extend_volume",
        asked["volume_properties"]["size"] + 45,
    )
    found = migrate(driver, context, asked, properties, place)
    found.consume_from_volume({"size": 45})
    return found


def retype(driver, context, asked, properties, place, policy="never"):
    asked["volume_properties"]["host"] = place
    return driver.find_retype_backend(context, asked, properties, policy)


def retype_or_move(*args):
    return retype(*args, "on-demand")


def group(driver, context, asked, properties, place):
    kinds = [spec(0, SPECS[len(place) % 4]), asked]
    kinds[0]["volume_properties"]["availability_zone"] = "az1" if "p1" in place else None
    whole = {"group_type": {"name": "g"}, "volume_properties": {"size": 0}}
    best = driver._schedule_generic_group(context, whole, kinds, {}, [{}, properties])
    return best and best.obj


CALLS = [create, clone, migrate, extend, retype, retype_or_move, group]
calls = [st.tuples(st.just(call), request(), one(BACKENDS + POOLS)) for call in (create, *CALLS)]
new_report = st.tuples(st.just("report"), one(SERVICES), report, one([0, 0, 2]))
toggle = st.tuples(st.just("toggle"), one(range(len(SERVICES))), one(["disabled", "frozen"]))


def outcome(driver, context, action, asked, place):
    """The pool chosen, the properties that Cinder passes on, and every pool's figures after."""
    random.seed(2)
    asked, properties = copy.deepcopy(asked)
    try:
        found = action(driver, context, asked, properties, place)
    except exception.NoValidBackend:
        found = None
    driver.host_manager.get_all_backend_states(context)
    figures = [
        (pool.backend_id, pool.free_capacity_gb, pool.provisioned_capacity_gb)
        for backend in driver.host_manager.backend_state_map.values()
        for pool in backend.pools.values()
    ]
    chosen = found and (
        found.host,
        found.cluster_name,
        dict(found.capabilities),
        dict(found.service),
    )
    return chosen, None if action is group else properties, figures


def test_histories_of_every_call_end_alike(world):
    placed = set()

    @settings(seeded, max_examples=35)
    @given(
        reports=st.lists(report, min_size=3, max_size=3),
        extra_filters=st.lists(one(FILTERS), max_size=4),
        weighers=st.lists(one(WEIGHERS[:-1]), min_size=1, max_size=3),
        stochastic=one([False, False, True]),
        steps=st.tuples(*calls, new_report, new_report, toggle).flatmap(st.permutations),
    )
    def compare(reports, extra_filters, weighers, stochastic, steps):
        for row in world.services:
            row.update({"disabled": False, "frozen": False})
            row.save()
        handler = "stochastic.Stochastic" if stochastic else "Ordered"
        drivers = both(
            world,
            reports,
            scheduler_default_filters=",".join(["CapacityFilter", *extra_filters]),
            scheduler_default_weighers=",".join(weighers),
            scheduler_weight_handler=f"cinder.scheduler.weights.{handler}HostWeightHandler",
        )
        times = [timeutils.utcnow()] * 2
        for action, *details in steps:
            times.append(timeutils.utcnow())
            if action == "report":
                (host, _, cluster), sent, age = details
                at = times[-1 - age]  # a report may have been on its way for some steps
                for driver in drivers:
                    world.report(SimpleNamespace(driver=driver), host, sent, cluster, at)
            elif action == "toggle":
                row = world.services[details[0]]
                row[details[1]] = not row[details[1]]
                row.save()
            else:
                ours = outcome(drivers[1], world.context, action, *details)
                try:
                    theirs = outcome(drivers[0], world.context, action, *details)
                except (TypeError, ValueError, ZeroDivisionError):
                    return
                assert ours == theirs
                placed.add((action, bool(ours[0])))

    compare()
    assert placed == {(call, succeeds) for call in CALLS for succeeds in (True, False)}
