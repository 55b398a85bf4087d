"""A site's own Nova plugins through the bridge, and this package's own plugins inside Nova."""

import logging
import re

import pytest

from tests.openstack.nova.cloud import AVX, CONF, FILTERS, OURS, STOCK, numa_topology
from tests.openstack.nova.pair import Pair, add_hosts, hosts_in

# isort: split
from nova.scheduler import filters, weights
from nova.scheduler.filters.compute_filter import ComputeFilter
from nova.scheduler.host_manager import HostState

from placement_sched.exceptions import InvalidInput
from placement_sched.openstack import versions

SEEN = []


class OddFilter(filters.BaseHostFilter):
    def host_passes(self, host_state, spec_obj):
        SEEN.append(host_state.host)
        return int(host_state.host[1:]) % 2


class OnceFilter(filters.BaseHostFilter):
    run_filter_once_per_request = True

    def host_passes(self, host_state, spec_obj):
        return host_state.num_instances == 0 and not spec_obj.instance_group.hosts


class WorseHalfFilter(filters.BaseHostFilter):
    def filter_all(self, hosts, spec_obj):
        return sorted(hosts, key=lambda host: host.free_ram_mb)[: -(-len(hosts) // 2)]


class NoCandidateFilter(filters.BaseHostFilter, filters.CandidateFilterMixin):
    def host_passes(self, host_state, spec_obj):
        self.filter_candidates(host_state, lambda _: host_state.host not in ("h0", "h2"))
        return True


class DisabledOnlyFilter(ComputeFilter):
    def host_passes(self, host_state, spec_obj):
        return not super().host_passes(host_state, spec_obj)


class SnapshotFilter(filters.BaseHostFilter):
    def host_passes(self, host, spec_obj):
        names = [
            n for n in vars(HostState("", "", None)) if n not in ("numa_topology", "pci_stats")
        ]
        facts = {name: getattr(host, name) for name in names if name != "metrics"}
        facts["instances"], facts["service"] = sorted(host.instances), dict(host.service)
        facts["aggregates"] = [one.metadata for one in host.aggregates]
        facts["limits"] = dict(host.limits)
        SEEN.append((facts, host.stats, repr(host.numa_topology.cells), host.pci_stats.pools))
        return True


class NearFiveWeigher(weights.BaseHostWeigher):
    minval = -3

    def weight_multiplier(self, host_state):
        return 50.0

    def _weigh_object(self, host_state, spec):
        return -abs(int(host_state.host[1:]) - 4.9)


@pytest.fixture
def enable(configure):
    def enable(name):
        SEEN.clear()
        available = ["nova.scheduler.filters.all_filters", f"{__name__}.{name}"]
        configure(available_filters=available, enabled_filters=[*FILTERS[1:], name])

    return enable


@pytest.mark.parametrize(
    ("name", "count", "asked", "expected"),
    [
        ("OddFilter", 2, {}, ["h1", "h3"]),
        ("OnceFilter", 5, {"group": ("soft-affinity", [], [])}, None),
        ("WorseHalfFilter", 2, {}, ["h4", "h7"]),
        ("NoCandidateFilter", 1, {}, ["h1"]),
        ("DisabledOnlyFilter", 1, {}, []),
    ],
)
def test_a_sites_filter(cloud, enable, name, count, asked, expected):
    add_hosts(cloud)
    enable(name)
    hosts = Pair(cloud).agree(count, **asked)
    assert hosts == expected or (expected is None and len(hosts) == count)


def test_a_sites_filter_is_asked_about_few_hosts(cloud, enable):
    add_hosts(cloud, 40)
    enable("OddFilter")
    assert hosts_in(cloud.select(cloud.start(OURS), cloud.spec())) == ["h1"]
    assert len(SEEN) == len(set(SEEN)) < 12


def test_a_sites_filter_sees_the_host_state_that_nova_shows(cloud, enable):
    cloud.add_host("h0", used=(3, 512, 7))
    cloud.add_aggregate(["h0"], tier="gold")
    enable("SnapshotFilter")
    managers = [cloud.start(path) for path in (STOCK, OURS)]
    for least in (None, 77, 9999):  # after the first round, only the node's use is taken in
        cloud.boot("h0", cloud.spec())
        node = cloud.node("h0")
        node.disk_available_least = least
        node.stats = node.stats | {"io_workload": least or 0, "failed_builds": 2, "odd": None}
        node.numa_topology = numa_topology(64, 262144, used=least or 0)
        node.save()
        for manager in managers:
            cloud.select(manager, spec := cloud.spec())
            cloud.release(spec.instance_uuid)
    assert len(SEEN) == 6
    assert SEEN[1::2] == SEEN[::2]


def test_a_sites_weigher(cloud, configure, enable):
    add_hosts(cloud)
    enable("OddFilter")
    configure(weight_classes=["nova.scheduler.weights.all_weighers", f"{__name__}.NearFiveWeigher"])
    assert Pair(cloud).agree(2) == ["h5", "h5"]


def test_image_properties_weigher(cloud, configure):
    add_hosts(cloud)
    configure(image_props_weight_multiplier=9.0)
    cloud.boot("h6", cloud.spec(), image_os_distro="fedora")
    pair = Pair(cloud, reports=False)
    assert pair.agree(image={"os_distro": "fedora"}) == ["h6"]


def test_our_own_plugins_see_hosts_and_earlier_instances(cloud, configure):
    for n in range(4):
        cloud.add_host(f"h{n}", memory=8192, used=(0, 1024 * n, 0), traits=[AVX])
    configure("placement_sched", enabled_filters=["capacity"], enabled_weighers=["free_memory"])
    configure("placement_sched", weight_multipliers={"free_memory": "-10"})
    pair = Pair(cloud)
    assert hosts_in(pair.ask(pair.ours, 3, memory=2500)) == ["h3", "h3", "h2"]
    cloud.add_aggregate(["h1"], tier="gold,silver")
    host = pair.ours._parts.cache.fork().host("h1")
    assert (host.labels["tier"], host.untracked["memory"]) == ("gold,silver", 1 << 30)
    assert AVX in host.traits


@pytest.mark.parametrize(
    ("options", "warning"),
    [
        ({"overcommit": {"cpu": "2"}}, "overcommit is not read inside Nova"),
        ({"metric_label": "heat"}, "metric_label is not read inside Nova"),
        ({"enabled_filters": ["anti_affinity"]}, "anti_affinity goes by facts that it is not"),
        ({"enabled_filters": ["quota"]}, "quota goes by facts that it is not"),
        ({"disabled_filters": ["ComputeFilter"]}, "online is not enabled here"),
        ({"weight_multipliers": {"RAMWeigher": "2"}}, "is not in this section's enabled_weighers"),
    ],
)
def test_a_setting_of_ours_that_does_nothing_is_named(cloud, configure, caplog, options, warning):
    configure("placement_sched", **options)
    cloud.start(OURS)
    assert warning in caplog.text


@pytest.fixture
def add_to_nova_conf(cloud):
    text = cloud.conf_file.read_text()

    def add(more):
        cloud.conf_file.write_text(f"{text}{more}\n")
        CONF.reload_config_files()

    yield add
    add("")


def test_a_misspelt_option_of_ours_stops_the_start(cloud, add_to_nova_conf):
    add_to_nova_conf("[placement_sched]\nenabled_filterss = x")
    with pytest.raises(InvalidInput, match=r"nova.conf: line \d+: .*enabled_filters"):
        cloud.start(OURS)


@pytest.mark.parametrize(
    ("lines", "unread"),
    [
        ("[placement_sched_nova]\nrefresh_interval = 0", ["refresh_interval"]),
        ("[placement_sched_store]\ntimeout = 5", ["timeout"]),
        ("[placement_sched]\nEnabled-Weighers = free_memory", ["enabled_weighers"]),
        ("[placement_sched]\nchance_seed = 1", ["chance_seed"]),
        ("[placement_sched]\nchance_seed = 1\nenabled_weighers = chance", []),
    ],
)
def test_it_starts_with_lines_that_nothing_reads_and_names_them(
    cloud, add_to_nova_conf, caplog, lines, unread
):
    cloud.add_host("h0")
    add_to_nova_conf(lines)
    assert hosts_in(cloud.select(cloud.start(OURS), cloud.spec())) == ["h0"]
    assert re.findall(r"(\w+) is not read inside Nova", caplog.text) == unread


def test_an_untested_release_is_warned_of(cloud, monkeypatch, caplog):
    monkeypatch.setitem(versions.SUPPORTED, "nova", range(1, 3))
    caplog.set_level(logging.WARNING)
    cloud.start(OURS)
    assert "supports Nova 1 to 2" in caplog.text
