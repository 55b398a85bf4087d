import pytest

from placement_sched.exceptions import InvalidInput, NoValidHost
from placement_sched.storage import NoBackupHost, StorageScheduler
from placement_sched.storage.records import REPLACED, Replaced
from tests.storage.helpers import (
    ONLY,
    SECTION,
    at,
    names,
    passing,
    pools,
    reported,
    space,
    takes_exactly,
)


@pytest.mark.parametrize("state", ["down", "disabled"])
def test_a_backend_that_is_not_up_takes_nothing_and_keeps_its_claims(state):
    scheduler = reported(space())
    scheduler.place(30, now=at(20))
    scheduler.set_backend_state("h@a", state)
    scheduler.report("h@a", space(), timestamp=at(11))
    assert scheduler.get_pools() == []
    with pytest.raises(NoValidHost, match=f"backend h@a is {state}"):
        scheduler.place(1, filters=[])
    with pytest.raises(NoValidHost, match=f"backend h@a is {state}"):
        scheduler.extend(ONLY, 1, 2)
    scheduler.set_backend_state("h@a", "up")
    assert takes_exactly(scheduler, 70, zone="az1")


def test_a_silent_backend_counts_as_down(configured):
    scheduler = reported(space(), configured(SECTION, service_down_time=60))
    assert passing(scheduler, now=at(70))
    assert not scheduler.get_pools(now=at(71))
    assert "has not reported for 61 s" in str(scheduler.explain(1, now=at(71)))
    scheduler.report("h@a", space(), timestamp=at(71))
    assert passing(scheduler, now=at(71))


def test_a_cluster_serves_while_any_member_does():
    scheduler = StorageScheduler()
    scheduler.report("h1@a", pools(p=space()), cluster="c@a", timestamp=at(10))
    scheduler.report("h2@a", pools(p=space(free=50)), cluster="c@a", timestamp=at(11))
    assert not scheduler.report("h1@a", pools(p=space()), cluster="c@a", timestamp=at(10))
    assert scheduler.place(10).pool == "c@a#p"
    scheduler.remove_backend("h2@a")
    assert takes_exactly(scheduler, 40)
    scheduler.add_backend("h3@a", cluster="c@a")
    scheduler.set_backend_state("h1@a", "down")
    assert passing(scheduler)
    scheduler.set_backend_state("c@a", "disabled")
    assert not passing(scheduler)
    scheduler.remove_backend("c@a")
    # Only the size of its claim is left, for a late revert.
    assert list(scheduler.session.state.items()) == [(REPLACED, "c@a#p", Replaced((10,)))]


def test_a_backend_that_joins_or_leaves_a_cluster_is_not_counted_twice():
    scheduler = reported(pools(p=space()))
    scheduler.report("h@a", pools(p=space()), cluster="c@a")
    assert passing(scheduler, zone="az1") == ["c@a#p"]
    scheduler.report("h@a", pools(p=space()))
    assert passing(scheduler) == ["h@a#p"]


def test_a_zone_may_change():
    scheduler = reported(space())
    assert not passing(scheduler, zone="az2")
    scheduler.add_backend("h@a", zone="az2")
    assert passing(scheduler, zone="az2")


def test_the_first_round_of_reports():
    scheduler = StorageScheduler()

    def progress():
        return scheduler.has_all_capabilities(), scheduler.first_receive_capabilities()

    assert progress() == (True, False)
    for name, cluster in {"h1": "c", "h2": "c", "late": None}.items():
        scheduler.add_backend(name, cluster=cluster)
    scheduler.report("h1", space(), cluster="c", timestamp=at(0))
    assert progress() == (False, False)
    assert str(scheduler.explain(1)).endswith("still waiting for a report from late")
    scheduler.set_backend_state("late", "down")
    assert progress() == (True, True)
    assert [
        (b["name"], b["state"], b["reported_at"], b["pools"]) for b in scheduler.backends()
    ] == [
        ("h1", "up", "2025-01-01T00:00:00Z", ["c#_pool0"]),
        ("h2", "up", "2025-01-01T00:00:00Z", ["c#_pool0"]),
        ("late", "down", None, []),
    ]


def test_unknown_names_and_states():
    scheduler = reported(space())
    with pytest.raises(InvalidInput, match="unknown backend 'h@aa'; did you mean 'h@a'"):
        scheduler.remove_backend("h@aa")
    with pytest.raises(InvalidInput, match="not one of up, down, disabled"):
        scheduler.set_backend_state("h@a", "asleep")
    with pytest.raises(InvalidInput, match="unknown backup service"):
        scheduler.remove_backup("h")


QUERIES = {
    "all": (None, "ab"),
    "name": ({"name": "h@a#b"}, "b"),
    "a name matches exactly": ({"name": "h@a"}, ""),
    "text": ({"tier": "gold"}, "a"),
    "name and capability": ({"name": "h@a#b", "tier": "gold"}, ""),
    "a flag by truth": ({"dedup": "yes"}, "a"),
    "nonsense is not false": ({"dedup": "banana"}, ""),
    "a number as text": ({"total_capacity_gb": "100"}, "a"),
    "text as a number": ({"iops": 900}, "b"),
    "a protocol": ({"storage_protocol": "iSCSI"}, "ab"),
    "any volume type": ({"volume_type": {"extra_specs": {}}}, "a"),
    "a type's specs": ({"volume_type": {"extra_specs": {"tier": "s!= gold"}}}, ""),
    "a type's QoS": ({"volume_type": {"qos_specs": {"iops": "800"}}}, "ab"),
}


@pytest.mark.parametrize(("query", "expected"), QUERIES.values(), ids=QUERIES)
def test_get_pools(query, expected):
    full = space(100.0, 0, tier="gold", dedup=True, filter_function="volume.size > 5")
    other = space(50, iops="900", dedup=False, filter_function="qos.iops < capabilities.iops")
    scheduler = reported(pools(b=other, a=full) | {"storage_protocol": "iscsi"})
    asked = query and dict(query)
    assert names(scheduler.get_pools(asked)) == [f"h@a#{name}" for name in expected]
    assert asked == query


@pytest.mark.parametrize("query", ["name", {"volume_type": "gold"}])
def test_bad_queries(query):
    with pytest.raises(InvalidInput, match="expected a mapping"):
        reported(space()).get_pools(query)


def with_backups(conf=None):
    scheduler = reported(space(), conf)
    for host, zone, driver, working in (
        ("h", "az1", "swift", True),
        ("b1", "az1", "ceph", True),
        ("b2", "az2", "ceph", True),
        ("b3", "az3", "ceph", False),
    ):
        report = {"availability_zone": zone, "driver_name": driver, "backend_state": working}
        scheduler.report_backup(host, report, timestamp=at(10))
    return scheduler


BACKUPS = {
    "anywhere": ({}, {"h", "b1", "b2"}),
    "by zone": ({"zone": "az2"}, {"b2"}),
    "in the volume's zone": ({"pool": ONLY}, {"h", "b1"}),
    "a given zone wins": ({"pool": ONLY, "zone": "az2"}, {"b2"}),
    "by driver": ({"driver": "ceph"}, {"b1", "b2"}),
}


@pytest.mark.parametrize(("ask", "expected"), BACKUPS.values(), ids=BACKUPS)
def test_backup_hosts(configured, ask, expected):
    scheduler = with_backups(configured(SECTION, chance_seed=1))
    assert {scheduler.backup_host(**ask) for _ in range(40)} == expected


def test_backup_refusals(configured):
    with pytest.raises(NoBackupHost, match="no backup service has reported"):
        StorageScheduler().backup_host()
    scheduler = with_backups()
    assert not scheduler.report_backup("b3", {"availability_zone": "az3"}, timestamp=at(9))
    with pytest.raises(NoBackupHost, match="of 4 services, 3 not in zone az3, 1 not working"):
        scheduler.backup_host(zone="az3")
    with pytest.raises(InvalidInput, match=r"backend_state \(backup service 'b3'\)"):
        scheduler.report_backup("b3", {"backend_state": "so-so"})
    scheduler = with_backups(configured(SECTION, service_down_time=60))
    with pytest.raises(NoBackupHost, match="3 silent"):
        scheduler.backup_host(now=at(71))


def test_backup_on_the_same_host(configured):
    scheduler = with_backups(configured(SECTION, backup_use_same_host=True))
    assert {scheduler.backup_host(pool=ONLY) for _ in range(20)} == {"h"}
    scheduler.remove_backup("h")
    with pytest.raises(NoBackupHost, match="3 not on h"):
        scheduler.backup_host(pool=ONLY)
