"""What our driver does beyond giving Cinder's answers."""

import importlib.metadata
import logging
import threading
import time
from datetime import timedelta
from typing import ClassVar
from unittest import mock

import oslo_messaging
import pytest
from cinder import context, exception, objects, rpc, service
from cinder.objects.base import CinderObjectSerializer
from cinder.scheduler import filter_scheduler, filters, host_manager, weights
from cinder.scheduler.filters import capacity_filter
from cinder.scheduler.rpcapi import SchedulerAPI
from cinder.volume.rpcapi import VolumeAPI
from oslo_db.exception import DBConnectionError
from oslo_messaging.notify import _impl_test as notifications
from oslo_utils import timeutils

from placement_sched.exceptions import InvalidInput
from placement_sched.openstack.cinder import Scheduler
from tests.openstack.cinder.cloud import OURS, STOCK, listing, space, spec

HERE = __name__
THREE = {"h": {"small": space(100), "large": space(300), "medium": space(200)}}


def free(scheduler):
    backends = scheduler.driver.host_manager.backend_state_map.values()
    return {name: pool.free_capacity_gb for each in backends for name, pool in each.pools.items()}


def snapshot(cloud, scheduler, place, size):
    return scheduler.validate_host_capacity(cloud.context, place, spec(size), {})


def create(cloud, scheduler, place, size):
    return bool(scheduler.driver._schedule(cloud.context, spec(size), {}))


@pytest.mark.parametrize("place", ["h@be#a", "h@be"])
@pytest.mark.parametrize("claim", [snapshot, create])
def test_sixteen_workers_overbook_nothing(cloud, claim, place):
    scheduler, results = cloud.scheduler(h={"a": space(100)}), []
    check = scheduler.driver.backend_passes_filters

    def slow_check(*args):
        found = check(*args)
        time.sleep(0.01)  # let the others check too, before this one claims
        return found

    def work():
        results.extend(claim(cloud, scheduler, place, 7) for _ in range(2))

    scheduler.driver.backend_passes_filters = slow_check
    workers = [threading.Thread(target=work) for _ in range(16)]
    for step in (threading.Thread.start, threading.Thread.join):
        for worker in workers:
            step(worker)
    assert (len(results), sum(results), free(scheduler)) == (32, 14, {"a": 2})


def test_a_claim_checks_again_if_the_pool_has_changed(cloud):
    scheduler = cloud.scheduler(h={"a": space(100), "b": space(90)})
    checked = [
        scheduler.driver.backend_passes_filters(cloud.context, "h@be", spec(60), {})
        for _ in range(3)
    ]
    checked[0].consume_from_volume({"size": 60})
    checked[1].consume_from_volume({"size": 60})
    with pytest.raises(exception.NoValidBackend):
        checked[2].consume_from_volume({"size": 60})
    assert (checked[1].host, free(scheduler)) == ("h@be#b", {"a": 40, "b": 30})


def test_a_retry_gives_the_claim_back_and_goes_elsewhere_until_the_limit(cloud):
    cloud.configure(
        scheduler_default_filters="CapacityFilter,IgnoreAttemptedHostsFilter",
        scheduler_max_attempts=2,
    )
    scheduler, properties, tried = cloud.scheduler(**THREE), {}, []
    for _ in range(3):
        tried.append(cloud.create(scheduler, 10, properties))
        properties = scheduler.driver.volume_rpcapi.create_volume.call_args.args[3]
    assert tried == ["h@be#large", "h@be#medium", None]
    assert free(scheduler) == {"small": 100, "large": 300, "medium": 190}


@pytest.mark.parametrize(("size", "fits"), [(60, True), (160, False)])
@pytest.mark.parametrize(
    ("call", "claims"),
    [
        ("extend_volume", True),
        ("create_snapshot", True),
        ("manage_existing_snapshot", True),
        ("retype", True),
        ("migrate_volume", False),
        ("manage_existing", False),
    ],
)
def test_the_manager_passes_on_what_fits_and_nothing_else(cloud, call, claims, size, fits):
    scheduler = cloud.scheduler(h={"a": space(100, tier="gold")})
    home = "h@be#gone" if call == "retype" else "h@be#a"
    volume = cloud.volume(size, host=home, status="available", previous_status="available")
    asked = spec(size, volume_id=volume.id, migration_policy="on-demand")
    asked["volume_type"]["id"], asked["volume_properties"]["host"] = "t", home
    arguments = {
        "extend_volume": (2 * size, []),
        "create_snapshot": (mock.Mock(), home),
        "manage_existing_snapshot": (mock.Mock(), "ref"),
        "migrate_volume": (home, False),
    }.get(call, ())
    with mock.patch.object(VolumeAPI, call) as sent, mock.patch.object(rpc, "get_notifier"):
        getattr(scheduler, call)(
            cloud.context, volume, *arguments, request_spec=asked, filter_properties={}
        )
    assert sent.called is fits
    assert free(scheduler) == {"a": 100 - size if fits and claims else 100}


def test_a_claim_outlives_a_report_from_a_clock_that_runs_ahead(cloud):
    cloud.service("h@be")
    scheduler = cloud.scheduler()
    ahead = timeutils.utcnow() + timedelta(minutes=1)
    cloud.report(scheduler, "h@be", listing({"a": space(100)}), at=ahead)
    assert [cloud.create(scheduler, 60) for _ in range(2)] == ["h@be#a", None]


@pytest.mark.parametrize(
    "bad",
    [
        listing({"a": space(thin_provisioning_support=True, max_over_subscription_ratio="high")}),
        listing({"a": space(thin_provisioning_support=True, reserved_percentage=100)}),
        listing({"a": space("plenty")}),
        {"pools": [space()]},
    ],
    ids=["ratio", "all reserved", "free", "no name"],
)
def test_a_report_that_stops_cinder_costs_only_its_own_pool(cloud, bad):
    cloud.service("bad@be")
    scheduler = cloud.scheduler(good={"a": space(50)})
    cloud.report(scheduler, "bad@be", bad)
    assert cloud.create(scheduler) == "good@be#a"
    cloud.report(scheduler, "bad@be", listing({"a": space(900)}))
    assert cloud.create(scheduler) == "bad@be#a"


def test_a_refusal_is_explained_in_the_log_and_names_no_pool_to_the_tenant(cloud, caplog):
    scheduler = cloud.scheduler(**THREE)
    with pytest.raises(exception.NoValidBackend) as refusal:
        scheduler.driver.schedule_create_volume(cloud.context, spec(500), {})
    assert "h@be" not in str(refusal.value)
    assert "of 3 pools, CapacityFilter refused 3" in caplog.text
    assert "h@be#large: needs 500 GiB, has room for 300 GiB" in caplog.text


@pytest.mark.parametrize(
    ("place", "why"),
    [
        ("h@be#small", "h@be#small: tier is not reported, wanted 'gold'"),
        ("gone@be#a", "gone@be#a is unknown, down, disabled or frozen"),
    ],
)
def test_a_named_pool_s_refusal_is_about_that_pool(cloud, caplog, place, why):
    driver = cloud.scheduler(**THREE).driver
    with pytest.raises(exception.NoValidBackend):
        driver.backend_passes_filters(cloud.context, place, spec(1, {"tier": "gold"}), {})
    assert why in caplog.text


def test_a_database_that_is_down_fails_the_request_and_claims_nothing(cloud):
    scheduler = cloud.scheduler(**THREE)
    down = mock.patch.object(objects.ServiceList, "get_all", side_effect=DBConnectionError)
    with down, pytest.raises(DBConnectionError):
        cloud.create(scheduler, 10)
    assert cloud.create(scheduler, 10) == "h@be#large"
    assert free(scheduler)["large"] == 290


def test_a_tenant_s_request_may_read_the_services(cloud):
    tenant = context.RequestContext("u", "p", is_admin=False)
    assert cloud.scheduler(**THREE).driver._schedule(tenant, spec(), {}).obj.host == "h@be#large"


def test_a_service_s_new_zone_and_silence_count_at_once(cloud):
    row = cloud.service("h@be", zone="az2")
    scheduler, hosts = cloud.scheduler(**THREE), []
    for change in (
        {},
        {"availability_zone": "az1"},
        {"updated_at": timeutils.utcnow() - timedelta(9)},
    ):
        row.update(change)
        row.save()
        hosts.append(cloud.create(scheduler))
    assert hosts == [None, "h@be#large", None]


def test_pools_are_listed_as_cinder_lists_them_and_also_by_volume_type(cloud):
    pools = {"a": space(tier="gold"), "b": space(tier="bulk")}
    stock, ours = (cloud.scheduler(driver, h=pools) for driver in (STOCK, OURS))

    def names(scheduler, wanted):
        return [pool["name"] for pool in scheduler.get_pools(cloud.context, dict(wanted))]

    for wanted in ({}, {"tier": "bulk"}, {"name": "h@be#a"}):
        assert names(ours, wanted) == names(stock, wanted) != []
    cloud.volume_type("golden", tier="gold")
    assert names(ours, {"volume_type": "golden"}) == ["h@be#a"]


def test_usage_notifications_and_backup_hosts_are_cinders(cloud):
    full = space(
        allocated_capacity_gb=900,
        provisioned_capacity_gb=900,
        thin_provisioning_support=False,
        thick_provisioning_support=True,
        max_over_subscription_ratio=1,
        reserved_percentage=0,
    )
    scheduler = cloud.scheduler()
    notifications.reset()
    scheduler.notify_service_capabilities(cloud.context, "volume", listing({"a": full}), "h@be")
    sent = [(m["event_type"], m["payload"]["free"]) for _, m, *_ in notifications.NOTIFICATIONS]
    assert sent == [("capacity.pool", 100), ("capacity.backend", 100)]
    for host, zone in (("b1", "az1"), ("b2", "az2")):
        report = {"backend_state": True, "availability_zone": zone, "driver_name": "swift"}
        scheduler.update_service_capabilities(cloud.context, "backup", host, report)
    assert scheduler.driver.get_backup_host(None, "az2") == "b2"


class NotLarge(filters.BaseBackendFilter):
    seen: ClassVar[list] = []

    def host_passes(self, backend_state, filter_properties):  # the older name still works
        self.seen.append(backend_state.pool_name)
        return backend_state.pool_name != "large"


class FirstOnly(filters.BaseBackendFilter):
    def filter_all(self, backends, filter_properties):
        return backends[:1]


class HalfCapacity(capacity_filter.CapacityFilter):
    def backend_passes(self, backend_state, filter_properties):
        return backend_state.free_capacity_gb >= 2 * filter_properties["size"]


class Forbidding(filters.BaseBackendFilter):
    def backend_passes(self, backend_state, filter_properties):
        raise exception.NotAuthorized


class Smallest(weights.BaseHostWeigher):
    minval, maxval = -10_000, 0

    def weight_multiplier(self):
        return 80.0

    def _weigh_object(self, host_state, weight_properties):
        return -host_state.free_capacity_gb


class WorstFirst(weights.OrderedHostWeightHandler):
    def get_weighed_objects(self, *args):
        return super().get_weighed_objects(*args)[::-1]


class SiteManager(host_manager.HostManager):
    """Stands for entry points: it offers the classes above beside Cinder's."""

    def _choose_backend_filters(self, names):
        self.filter_classes += [NotLarge, FirstOnly, HalfCapacity, Forbidding]
        return super()._choose_backend_filters(names)

    def _choose_backend_weighers(self, names):
        self.weight_classes.append(Smallest)
        return super()._choose_backend_weighers(names)


class DecidingManager(host_manager.HostManager):
    def get_filtered_backends(self, backends, *args):
        return [pool for pool in backends if pool.pool_name == "small"]


def at_site(cloud, **options):
    cloud.configure(scheduler_host_manager=f"{HERE}.SiteManager", **options)
    return [cloud.scheduler(driver, **THREE) for driver in (STOCK, OURS)]


@pytest.mark.parametrize(
    ("options", "pool"),
    [
        ({"scheduler_default_filters": "CapacityFilter,NotLarge"}, "h@be#medium"),
        ({"scheduler_default_filters": "CapacityFilter,FirstOnly"}, "h@be#large"),
        ({"scheduler_default_filters": "FirstOnly,CapacityFilter"}, None),
        ({"scheduler_default_filters": "NotLarge,HalfCapacity"}, None),
        ({"scheduler_default_weighers": "CapacityWeigher,Smallest"}, "h@be#large"),
        ({"scheduler_default_weighers": "CapacityWeigher,Smallest,Smallest"}, "h@be#medium"),
        ({"scheduler_weight_handler": f"{HERE}.WorstFirst"}, "h@be#medium"),
    ],
    ids=str,
)
def test_a_site_s_own_classes_run_as_in_cinder(cloud, options, pool):
    assert [cloud.create(scheduler, 150) for scheduler in at_site(cloud, **options)] == [pool] * 2


def test_a_site_s_filter_is_asked_once_and_only_about_the_pools_left(cloud):
    _, ours = at_site(cloud, scheduler_default_filters="CapacityFilter,NotLarge")
    NotLarge.seen.clear()
    assert cloud.create(ours, 250) is None
    assert NotLarge.seen == ["large"]


def test_a_filter_that_compares_pools_sees_them_all_when_one_is_named(cloud):
    for scheduler in at_site(cloud, scheduler_default_filters="FirstOnly"):
        assert not snapshot(cloud, scheduler, "h@be#medium", 1)


def test_what_a_site_s_filter_raises_reaches_cinder_unchanged(cloud):
    with pytest.raises(exception.NotAuthorized):
        cloud.create(at_site(cloud, scheduler_default_filters="Forbidding")[1])


def test_a_host_manager_that_decides_for_itself_gets_the_stock_driver(cloud, caplog):
    cloud.configure(scheduler_host_manager=f"{HERE}.DecidingManager")
    scheduler = cloud.scheduler(**THREE)
    assert type(scheduler.driver) is filter_scheduler.FilterScheduler
    assert cloud.create(scheduler) == "h@be#small"
    assert "overrides get_filtered_backends" in caplog.text


def test_our_own_plugins_run_after_cinders_and_see_claims(cloud):
    cloud.configure(
        """[placement_sched_storage]
scheduler_default_filters = driver
scheduler_default_weighers = capacity
capacity_weight_multiplier = -5
"""
    )
    picky = space(100, filter_function="stats.free_capacity_gb - volume.size >= capabilities.keep")
    scheduler = cloud.scheduler(h={"large": space(300), "small": picky | {"keep": 70.5}})
    assert [cloud.create(scheduler, 15) for _ in range(2)] == ["h@be#small", "h@be#large"]


@pytest.mark.parametrize(
    ("sections", "options", "cause"),
    [
        (
            "scheduler_default_filter = zone",
            {},
            "cinder.conf: line \\d+: unknown option 'scheduler_default_filter'",
        ),
        ("scheduler_default_filters = nonesuch", {}, "unknown storage filter 'nonesuch'"),
        (
            "scheduler_default_weighers = chance",
            {"scheduler_weight_handler": f"{HERE}.WorstFirst"},
            "runs only Cinder's weighers",
        ),
        (
            "scheduler_default_filters = zone",
            {"scheduler_host_manager": f"{HERE}.DecidingManager"},
            "cannot run",
        ),
    ],
)
def test_a_plugin_of_ours_that_cannot_run_stops_the_start(cloud, sections, options, cause):
    cloud.configure(f"[placement_sched_storage]\n{sections}", **options)
    with pytest.raises(InvalidInput, match=cause):
        Scheduler()


@pytest.mark.parametrize(
    "setting",
    ["service_down_time = 5", "volume_number_multiplier = 2", "backup_use_same_host = on"],
)
def test_an_option_of_ours_that_is_not_read_gets_a_warning(cloud, caplog, setting):
    cloud.configure(f"[placement_sched_storage]\n{setting}")
    Scheduler()
    assert f"{setting.split()[0]} is not read inside Cinder" in caplog.text


def test_the_section_for_hosts_gets_a_warning(cloud, caplog):
    cloud.configure("[placement_sched]\nenabled_weighers = count")
    Scheduler()
    assert "[placement_sched] enabled_weighers is not read inside Cinder" in caplog.text


@pytest.mark.parametrize(("version", "warns"), [("29.1.0", False), ("30.0.0", True)])
def test_an_untested_release_gets_a_warning(cloud, caplog, version, warns):
    with mock.patch.object(importlib.metadata, "version", return_value=version):
        Scheduler()
    assert ("supports Cinder 26 to 29" in caplog.text) is warns


def test_the_service_answers_over_rpc(cloud, caplog):
    """From the API's client, through `cinder-scheduler`, to a stand-in for `cinder-volume`."""
    cloud.configure(scheduler_driver=OURS, scheduler_driver_init_wait_time=20)
    cloud.service("h@be")
    arrived, done, client = [], threading.Event(), SchedulerAPI()

    class VolumeService:
        target = oslo_messaging.Target(version=VolumeAPI.RPC_API_VERSION)

        def publish_service_capabilities(self, ctxt):
            for _ in range(2):
                client.update_service_capabilities(
                    ctxt, "volume", "h@be", listing(THREE["h"]), None
                )

        def create_volume(self, ctxt, volume, **details):
            arrived.append(volume.host)
            done.set()

    servers = [
        rpc.get_server(
            oslo_messaging.Target(topic=topic, server=name),
            [VolumeService()],
            CinderObjectSerializer(),
        )
        for topic, name in (("cinder-volume", "h@be"), ("cinder-volume.h@be", "h"))
    ]
    caplog.set_level(logging.INFO, "placement_sched")
    scheduler = service.Service.create(
        binary="cinder-scheduler", report_interval=0, periodic_interval=0
    )
    try:
        for server in servers:
            server.start()
        scheduler.start()
        volume = cloud.volume(10)
        client.create_volume(
            cloud.context, volume, request_spec=cloud.spec_of(volume), filter_properties={}
        )
        assert done.wait(60)
        assert len(client.get_pools(cloud.context)) == 3
    finally:
        for server in (scheduler, *servers):
            server.stop()
            server.wait()
    assert arrived == [objects.Volume.get_by_id(cloud.context, volume.id).host] == ["h@be#large"]
    assert "placement-sched is scheduling volumes" in caplog.text
