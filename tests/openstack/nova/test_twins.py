"""Each twin beside Nova's real class, and whole rankings, on random hosts and requests."""

import datetime
import json
import uuid

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.openstack.nova.cloud import AVX, CONF, OURS, STOCK
from tests.openstack.nova.pair import Pair

# isort: split
from nova import objects
from nova.scheduler.filters import all_filters
from oslo_utils import timeutils

from placement_sched.framework.chain import Chain
from placement_sched.openstack.nova import filters, weighers

one_of = st.sampled_from
NAMES = [f"h{n}" for n in range(6)]
INSTANCES = [str(uuid.UUID(int=n + 1)) for n in range(5)]
MULTIPLIERS = [
    f"{name}_weight_multiplier"
    for name in (
        *("ram", "cpu", "disk", "io_ops", "pci", "num_instances", "build_failure"),
        *("hypervisor_version", "soft_affinity", "soft_anti_affinity", "cross_cell_move"),
    )
]


def some(**choices):
    return st.fixed_dictionaries({}, optional={k: one_of(v) for k, v in choices.items()})


HOSTS = st.fixed_dictionaries(
    {
        "used": st.tuples(one_of([0, 9, 250]), one_of([0, 4096, 200000, 262144]), one_of([0, 900])),
        "cell": one_of([0, 0, 1]),
        "numa": st.booleans(),
        "traits": one_of([[], [AVX]]),
        "service": one_of(
            [{}] * 6
            + [{"disabled": True}, {"forced_down": True}]
            + [{"last_seen_up": timeutils.utcnow() + datetime.timedelta(days=n)} for n in (-2, 2)]
        ),
        "hypervisor_version": one_of([6000000, 8002000]),
        "disk_available_least": one_of([None, 100, -5]),
        "cpu_info": one_of(['{"vendor": "AMD"}', '{"vendor": "Intel", "features": ["aes"]}']),
        "supported_instances": one_of(["x86_64", "x86_64", "aarch64"]).map(
            lambda architecture: json.dumps([[architecture, "kvm", "hvm"]])
        ),
        "stats": some(num_instances=[1, 3, 60], io_workload=[1, 9], failed_builds=[1, 2]).map(
            json.dumps
        ),
        "metrics": one_of([[], [5], [70]]).map(
            lambda values: json.dumps(
                [
                    {"name": "cpu.percent", "value": n / 100, "source": "x"}
                    | {"timestamp": "2026-01-01T00:00:00.0"}
                    for n in values
                ]
            )
        ),
        "pci_stats": one_of([None, 1, 4]).map(
            lambda n: n and json.dumps([{"vendor_id": "8086", "product_id": "1520", "count": n}])
        ),
    }
)
METADATA = st.one_of(
    some(
        tier=["gold", "gold,silver", "gold, bronze"],
        filter_tenant_id=["ours", "theirs", "theirs,ours"],
        filter_tenant_id2=["ours"],
        os_distro=["ubuntu", "fedora,ubuntu"],
        instance_type=["small", "large", "large, small"],
        max_instances_per_host=["2", "100", "many"],
        max_io_ops_per_host=["1", "20"],
    ),
    some(**{name: ["-2", "0", "3.5", "junk"] for name in MULTIPLIERS}),
)
UUIDS = st.lists(one_of(INSTANCES), max_size=3, unique=True)
CLOUDS = st.fixed_dictionaries(
    {
        "hosts": st.lists(HOSTS, min_size=6, max_size=6),
        "aggregates": st.lists(st.tuples(st.sets(one_of(NAMES), min_size=1), METADATA), max_size=4),
        "homes": st.lists(one_of(NAMES[:4]), min_size=5, max_size=5),
        "options": some(**{name: [0.0, 1.0, 2.5] for name in MULTIPLIERS}),
        "reports": st.booleans(),
    }
)
REQUESTS = st.fixed_dictionaries(
    {
        "memory": one_of([512, 100000]),
        "extra": st.lists(
            one_of(
                [
                    ("tier", "gold"),
                    ("aggregate_instance_extra_specs:tier", "silver"),
                    ("aggregate_instance_extra_specs:tier", "<or> bronze <or> tin"),
                    ("aggregate_instance_extra_specs:tier", "<all-in> go ld"),
                    ("capabilities:cpu_info:vendor", "Intel"),
                    ("capabilities:cpu_info:features", "<in> aes"),
                    ("capabilities:free_ram_mb", ">= 100000"),
                    (f"trait:{AVX}", "required"),
                    (f"trait:{AVX}", "forbidden"),
                    ("hw:numa_nodes", "2"),
                ]
            ),
            max_size=2,
        ).map(dict),
        "image": some(
            hw_architecture=["x86_64", "aarch64"],
            img_hv_requested_version=[">=7.0"],
            os_distro=["ubuntu", "fedora"],
        ),
        "hints": st.fixed_dictionaries({}, optional={"same_host": UUIDS, "different_host": UUIDS}),
        "group": st.none()
        | st.tuples(
            one_of(["affinity", "anti-affinity", "soft-affinity", "soft-anti-affinity"]),
            st.lists(one_of(NAMES), max_size=3),
            UUIDS,
            some(max_server_per_host=["2"]),
        ),
    }
)


def build(cloud, configure, drawn):
    cloud.clear()
    configure(**dict.fromkeys(MULTIPLIERS, 1.0) | drawn["options"])
    configure("metrics", weight_setting=["cpu.percent=-1.0"], required=False)
    for name, host in zip(NAMES, drawn["hosts"], strict=True):
        cloud.add_host(name, **host)
    for hosts, metadata in drawn["aggregates"]:
        cloud.add_aggregate(hosts, **metadata)
    for instance, home in zip(INSTANCES, drawn["homes"], strict=True):
        cloud.boot(home, cloud.spec(cpu=0, memory=0, disk=0, instance_uuid=instance))


@settings(max_examples=20)
@given(drawn=CLOUDS, requests=st.lists(REQUESTS, min_size=8, max_size=8))
def test_each_twin_answers_as_the_real_class(cloud, configure, drawn, requests):
    build(cloud, configure, drawn)
    configure(enabled_filters=[kind.__name__ for kind in all_filters()])
    stock, ours = (cloud.start(path, reports=drawn["reports"]) for path in (STOCK, OURS))
    reals, twins = stock.host_manager, set()
    states = list(reals.get_host_states_by_uuids(cloud.context, None, None))
    for turn, asked in enumerate(requests):
        spec = cloud.spec(**asked)
        if turn % 2:  # the move of an instance that exists, which may leave its cell
            spec.instance_uuid = INSTANCES[0]
            spec.requested_destination = objects.Destination(
                cell=cloud.cells[0], allow_cross_cell_move=True
            )
        request = ours._request(cloud.context, spec, None, ours._parts.cache)
        rows = [request.hosts.row(state.host) for state in states]
        for real in reals.enabled_filters:
            twin = filters.plugin_for(CONF, real, request)
            if not isinstance(twin, filters.BridgedFilter):
                passing = Chain({"twin": twin} if twin else {}, {}, {}).passing(
                    request.hosts, request
                )
                expected = [real.host_passes(state, spec) for state in states]
                assert passing[rows].tolist() == expected, real
                twins.add(real)
        for real in reals.weighers:
            weighed = reals.weight_handler.get_weighed_objects([real], states, spec)
            scores = np.zeros(len(states))
            if twin := weighers.plugin_for(CONF, real):
                for each in (
                    Chain({}, {"twin": twin}, {}).scores(request.hosts, request, None).values()
                ):
                    scores = each * twin.host_multipliers(request)
            expected = {each.obj.host: each.weight for each in weighed}
            assert scores[rows] == pytest.approx([expected[state.host] for state in states]), real
    assert len(twins) >= 16


@settings(max_examples=5)
@given(drawn=CLOUDS, requests=st.lists(REQUESTS, min_size=4, max_size=4))
def test_the_host_and_alternates_are_the_best_by_novas_weights(cloud, configure, drawn, requests):
    build(cloud, configure, drawn)
    pair = Pair(cloud, reports=drawn["reports"]).warm()
    for asked in [{}, *({key: one[key]} for one in requests for key in ("extra", "group"))]:
        theirs, ours = pair.ask(pair.stock, **asked), pair.ask(pair.ours, **asked)
        if isinstance(theirs, Exception):
            assert str(ours) == str(theirs)
            continue
        weights, (first, *others) = pair.weights[-1], (one.service_host for one in ours[0])
        assert weights[first] == pytest.approx(max(weights.values()))
        mates = [h for h in weights if h != first and cloud.cell_of[h] is cloud.cell_of[first]]
        assert set(others) <= set(mates)
        best = sorted((weights[host] for host in mates), reverse=True)[:2]
        assert [weights[host] for host in others] == pytest.approx(best)
