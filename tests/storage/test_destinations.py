"""Named pools, volumes that may stay, groups, and the filters that read hints."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from placement_sched import load_config
from placement_sched.exceptions import InvalidInput, NoValidHost
from placement_sched.storage import StorageScheduler
from tests.storage.helpers import SECTION, THIN, at, passing, pools, reported, space, takes_exactly

HINTED = ["same_backend", "different_backend", "instance_locality", "retry", "json"]
A1, A2, B1, B2 = "a@x#1", "a@x#2", "b@x#1", "b@x#2"


@pytest.fixture
def scheduler():
    made = StorageScheduler(filters=["capacity", "capabilities", *HINTED])
    a = {"1": space(500, 100, tier="gold"), "2": space(500, 200, tier="bulk", grouping=True)}
    b = {"1": space(500, 300, tier="gold"), "2": space(500, 400, tier="tape", iops=900)}
    made.report("a@x", pools(**a) | {"storage_protocol": "iSCSI"})
    made.report("b@x", pools(**b))
    return made


@pytest.mark.parametrize(("among", "pool"), [(A1, A1), ("a@x", A2), ([A1, B1, "gone@x"], B1)])
def test_among_names_pools_or_backends(scheduler, among, pool):
    assert scheduler.place(10, among=among).pool == pool


@pytest.mark.parametrize("among", [[], "", "gone@x"])
def test_among_nothing_known_places_nothing(scheduler, among):
    assert scheduler.rank(1, among=among) == []


def test_a_named_pool_leads_its_refusal_however_badly_it_misses(scheduler):
    with pytest.raises(NoValidHost) as refusal:
        scheduler.place(150, among=B2, extra_specs={"tier": "x"}, hints={"attempted": B2})
    assert str(refusal.value).splitlines()[1].startswith(f"  {B2}: tier is 'tape'")


def test_sixteen_workers_do_not_overbook_a_named_pool(scheduler):
    def claim(_):
        try:
            return scheduler.place(7, among=A1).size
        except NoValidHost:
            return 0

    with ThreadPoolExecutor(16) as workers:
        assert sum(workers.map(claim, range(64))) == 98


def test_a_volume_that_can_stay_needs_no_room_and_claims_none(scheduler):
    ask = {"already_on": A1, "extra_specs": {"tier": "gold"}}
    assert scheduler.place(250, **ask).to_dict() == {"pool": A1, "backend": "a@x", "size": 0}
    assert [pool for pool, _ in scheduler.rank(250, **ask)] == [A1, B1]
    assert scheduler.explain(250, **ask).host == A1
    assert takes_exactly(scheduler, 100, among=A1)


def test_a_volume_that_cannot_stay_moves_unless_it_is_held_there(scheduler):
    ask = {"already_on": A2, "extra_specs": {"tier": "gold"}}
    with pytest.raises(NoValidHost, match="tier is 'bulk'"):
        scheduler.place(50, among=A2, **ask)
    assert scheduler.place(50, **ask).pool == B1
    assert takes_exactly(scheduler, 250, among=B1)


def test_growth_cannot_skip_the_check_for_room(scheduler):
    with pytest.raises(InvalidInput, match="already_on"):
        scheduler.extend(A1, 1, 900, already_on=A1)


def types(*tiers):
    return [{"extra_specs": {"tier": tier}} for tier in tiers]


GROUPS = {
    "the first type's best pool": (types("gold"), {}, "b@x"),
    "a second type on another pool": (types("gold", "bulk"), {}, "a@x"),
    "the group's own specs": (types("gold"), {"group_specs": {"grouping": "<is> True"}}, "a@x"),
    "among": (types("gold"), {"among": [A1, B2]}, "a@x"),
    "no backend has both": (types("bulk", "tape"), {}, None),
    "the later types part ways": (types("gold", "bulk", "tape"), {}, None),
}


@pytest.mark.parametrize(("kinds", "ask", "backend"), GROUPS.values(), ids=GROUPS)
def test_a_group_gets_one_backend(scheduler, kinds, ask, backend):
    if backend:
        assert scheduler.backend_for_group(kinds, **ask) == backend
    else:
        with pytest.raises(NoValidHost, match="tier is"):
            scheduler.backend_for_group(kinds, **ask)


@pytest.mark.parametrize(
    ("kinds", "ask", "cause"),
    [([], {}, "at least one"), (["gold"], {}, "mapping"), ([{}], {"extra_specs": {}}, "in each")],
)
def test_a_malformed_group(scheduler, kinds, ask, cause):
    with pytest.raises(InvalidInput, match=cause):
        scheduler.backend_for_group(kinds, **ask)


@pytest.mark.parametrize(
    ("hints", "expected"),
    [
        ({}, [A1, A2, B1, B2]),
        ({"same_host": B1}, [B1]),
        ({"same_host": ["a@x", B1]}, [A1, A2, B1]),
        ({"different_host": ["a@x", B1]}, [B2]),
        ({"attempted": [A1, "gone@x#1"]}, [A2, B1, B2]),
        ({"local_to_instance": "b"}, [B1, B2]),
        ({"query": "[]"}, [A1, A2, B1, B2]),
        ({"query": f'["=", "$backend_id", "{A2}"]'}, [A2]),
        ({"query": [">", "$free_capacity_gb", 100, 250]}, [B1, B2]),
        ({"query": ["in", "$tier", "bulk", "tape"]}, [A2, B2]),
        ({"query": ["=", "$storage_protocol", "iscsi"]}, [A1, A2]),
        ({"query": ["or", [">=", "$capabilities.iops", 1], ["=", "$tier", "bulk"]]}, [A2, B2]),
        ({"query": ["and", ["not", ["=", "$tier", "gold"]], ["<", 1, 2]]}, [A2, B2]),
    ],
    ids=str,
)
def test_hints(scheduler, hints, expected):
    assert passing(scheduler, hints=hints) == expected
    refused = [verdict for verdict in scheduler.explain(1, hints=hints).hosts if verdict.reasons]
    assert len(refused) == 4 - len(expected)


@pytest.mark.parametrize(
    ("hints", "cause"),
    [
        ({"different_host": "0b1f6c52-3a7e-4d0e-9c55-7d1f0e2a9b34"}, "is an id"),
        ({"query": "[oops"}, "not valid JSON"),
        ({"query": "[" * 2000}, "not valid JSON"),
        ({"query": "[1" + ",1" * 3000 + "]"}, "over the limit"),
        ({"query": ["~", 1, 2]}, "starts with one of"),
        ({"query": ["=", "$tier"]}, "too few operands"),
        ({"query": ["=", "$tier", None]}, "cannot compare"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_hint_is_the_caller_s_error(scheduler, hints, cause):
    with pytest.raises(InvalidInput, match=cause):
        scheduler.place(1, hints=hints)


def test_every_filter_and_weigher_of_cinders_can_be_copied(configured, caplog):
    filters = "AvailabilityZone Capabilities Capacity DifferentBackend Driver InstanceLocality Json"
    filters += " Retry IgnoreAttemptedHosts SameBackend"
    weighers = "AllocatedCapacity Capacity Chance Goodness VolumeNumber"
    conf = configured(
        SECTION,
        scheduler_default_filters=",".join(f"{name}Filter" for name in filters.split()),
        scheduler_default_weighers=",".join(f"{name}Weigher" for name in weighers.split()),
        scheduler_weight_handler="cinder.scheduler.weights.OrderedHostWeightHandler",
        scheduler_max_attempts=3,
    )
    assert takes_exactly(reported(space(), conf, filters=None), 100)
    assert "scheduler_max_attempts is not read here" in caplog.text


def test_a_handler_from_another_module_is_not_taken_for_cinders(configured):
    with pytest.raises(InvalidInput, match="scheduler_weight_handler"):
        StorageScheduler(
            configured(SECTION, scheduler_weight_handler="acme.OrderedHostWeightHandler")
        )


def test_only_an_idle_multiplier_gets_a_warning(configured, caplog):
    StorageScheduler(configured(SECTION, volume_number_multiplier=2, capacity_weight_multiplier=2))
    assert [message.split()[1] for message in caplog.messages] == ["volume_number_multiplier"]


def test_reloaded_options_are_followed(tmp_path):
    path = tmp_path / "storage.conf"
    path.write_text(f"[{SECTION}]\n")
    report = pools(small=space(100, 100, **THIN), large=space(200, 200))
    scheduler = reported(report, load_config(path))
    assert scheduler.rank(1)[0][0] == "h@a#small"
    path.write_text(
        f"[{SECTION}]\ncapacity_weight_multiplier = -1\nmax_over_subscription_ratio = 3"
    )
    scheduler.conf.mutate_config_files()
    assert scheduler.rank(1)[0][0] == "h@a#large"
    scheduler.report("h@a", report)
    assert takes_exactly(scheduler, 300)


def test_reports_requests_and_backups_share_the_clock(configured):
    now = at(0)
    scheduler = StorageScheduler(configured(SECTION, service_down_time=60), clock=lambda: now)
    scheduler.report("h@a", space())
    scheduler.report_backup("b", {})
    now = at(59)
    assert (len(scheduler.rank(1)), scheduler.backup_host()) == (1, "b")
    now = at(61)
    assert scheduler.rank(1) == []
