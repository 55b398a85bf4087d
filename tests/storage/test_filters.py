import pytest

from placement_sched.exceptions import InvalidInput
from placement_sched.storage import StorageScheduler
from tests.storage.helpers import (
    ONLY,
    SECTION,
    THIN,
    passing,
    pools,
    reported,
    space,
    takes_exactly,
)

THICK = {"provisioning:type": "thick"}


def thin(ratio, total=100, free=100, **more):
    return space(total, free, max_over_subscription_ratio=ratio, **THIN, **more)


ROOM = {
    "thick, by free space": (space(free=40), {}, 40),
    "thick, by provisioned space": (space(provisioned_capacity_gb=70), {}, 30),
    "provisioned defaults to allocated": (space(allocated_capacity_gb=75), {}, 25),
    "thick spares the reserve": (space(free=30, reserved_percentage=20), {}, 10),
    "the reserve is rounded down": (space(50, 50, reserved_percentage=5), {}, 48),
    "thin ignores free space": (thin(2, free=1, provisioned_capacity_gb=50), {}, 150),
    "thin spares the reserve": (thin("2.0", reserved_percentage=10), {}, 180),
    "thin, asked for thick": (thin(2, free=60), THICK, 60),
    "a ratio below 1, asked for thick": (thin(0.5), THICK, 100),
    "no ratio": (space(**THIN), {}, 2000),
    "a null ratio": (thin(None), {}, 2000),
    "a ratio of 0": (thin(0), {}, 2000),
    "auto": (thin("auto", free=81, provisioned_capacity_gb=60), {}, 340),
    "auto with nothing provisioned": (thin("auto"), {}, 2000),
    "auto with more free than total": (thin("auto", free=101, provisioned_capacity_gb=5), {}, 595),
    "the text False is not thin": (space(thin_provisioning_support="False"), {}, 100),
    "a pool that can do either": (space(thin_provisioning_support=[True, False]), {}, 2000),
    "figures as text": (space("100", "40.5"), {}, 40.5),
    "an unknown total leaves free space": (space("unknown", 5), {}, 5),
}


@pytest.mark.parametrize(("report", "specs", "room"), ROOM.values(), ids=ROOM)
def test_room(report, specs, room):
    assert takes_exactly(reported(report), room, extra_specs=specs)


NO_ROOM = {
    "null free": (space(free=None), "its driver reported no free capacity"),
    "no figures": ({}, "its total capacity is 0 GiB"),
    "a reserve of a vague total": (
        space("infinite", 50, reserved_percentage=5),
        "cannot reserve 5% of an infinite total capacity",
    ),
    "a ratio below 1": (thin(0.5), "its max_over_subscription_ratio of 0.5 is below 1"),
    "thin and fully reserved": (
        thin(2, reserved_percentage=100),
        "needs 1 GiB, has room for 0 GiB (thin, ratio 2, 100% reserved)",
    ),
    "free space inside the reserve": (
        space(free=10, reserved_percentage=20),
        "needs 1 GiB, has room for 0 GiB (thick, 20% reserved)",
    ),
}


@pytest.mark.parametrize(("report", "reason"), NO_ROOM.values(), ids=NO_ROOM)
def test_no_room_but_for_size_zero(report, reason):
    scheduler = reported(report)
    assert scheduler.explain(1).hosts[0].reasons == (reason,)
    assert scheduler.place(0).pool == ONLY


@pytest.mark.parametrize("free", ["infinite", "unknown", float("inf")])
def test_vague_free_space_takes_anything(free):
    scheduler = reported(space(10, free, reserved_percentage=50))
    assert [scheduler.place(10**6).pool for _ in range(2)] == [ONLY, ONLY]


@pytest.mark.parametrize(("ratio", "room"), [("1.5", 90), ("auto", 340)])
def test_the_configured_ratio(configured, ratio, room):
    conf = configured(SECTION, max_over_subscription_ratio=ratio)
    assert takes_exactly(reported(space(free=81, provisioned_capacity_gb=60, **THIN), conf), room)


ZONES = {
    "none asked": ({}, "abc"),
    "one": ({"zone": "az1"}, "a"),
    "several": ({"zone": ["az1", "az2"]}, "ab"),
    "of the volume type": ({"extra_specs": {"RESKEY:availability_zones": "az2, az3"}}, "b"),
    "both must hold": ({"zone": "az1", "extra_specs": {"RESKEY:availability_zones": "az2"}}, ""),
}


@pytest.mark.parametrize(("ask", "expected"), ZONES.values(), ids=ZONES)
def test_zones(ask, expected):
    scheduler = StorageScheduler()
    for backend, zone in zip("abc", ("az1", "az2", None), strict=True):
        scheduler.report(backend, space(), zone=zone)
    assert "".join(name[0] for name in passing(scheduler, **ask)) == expected


FUNCTIONS = {
    "null": (None, None),
    "the size": ("volume.size <= 10", None),
    "too large": ("volume.size < 10", "is false"),
    "another property": ("volume.project == blue", None),
    "an extra spec": ("extra.tier == capabilities.tier", None),
    "QoS": ("qos.total_iops_sec <= capabilities.iops", None),
    "missing QoS": ("qos.read_iops_sec > 1", "qos.read_iops_sec is missing"),
    "stats include claims": ("stats.free_capacity_gb == 70", None),
    "capabilities do not": ("capabilities.free_capacity_gb == 70", "is false"),
    "names": ("stats.host == 'h@a#_pool0' and stats.vendor_name == Acme", None),
    "no cluster": ("stats.cluster_name", "not a number or text"),
    "any spelling": ("stats.storage_protocol == fc && capabilities.storage_protocol == fc", None),
    "no spelling": ("stats.storage_protocol == NFS", "is false"),
    "the text False": ("False", "is false"),
    "the flag False": (False, "is false"),
    "a capability that says False": ("capabilities.dedup", "is false"),
    "a number": (1, None),
    "bad syntax": ("volume.size <", "column 14: expected a value"),
    "division by zero": ("volume.size / 0", "division by zero"),
}


@pytest.mark.parametrize(("function", "reason"), FUNCTIONS.values(), ids=FUNCTIONS)
def test_driver_functions(function, reason):
    offer = {"tier": "gold", "iops": 900, "vendor_name": "Acme", "dedup": "False"}
    scheduler = reported(space(filter_function=function, storage_protocol="FC", **offer))
    scheduler.place(30, filters=[])
    (verdict,) = scheduler.explain(
        10,
        extra_specs={"tier": "gold"},
        qos_specs={"total_iops_sec": "500"},
        volume={"project": "blue"},
    ).hosts
    assert verdict.filters == (("driver",) if reason else ())
    assert reason is None or reason in verdict.reasons[0]


def test_functions_follow_reports():
    small, large = (
        space(filter_function="volume.size < 9"),
        space(filter_function="volume.size > 9"),
    )
    scheduler = reported(pools(a=small, b=large, c=space()))
    assert passing(scheduler, 5) == ["h@a#a", "h@a#c"]
    scheduler.report("h@a", pools(b=small, c=large))
    assert passing(scheduler, 5) == ["h@a#b"]


def test_exclude_takes_pools_and_backends():
    scheduler = reported(pools(a=space(), b=space()))
    scheduler.report("other", space())
    assert passing(scheduler, exclude=["h@a#a", "other", "gone"]) == ["h@a#b"]
    assert passing(scheduler, exclude="h@a", filters=[]) == ["other#_pool0"]


BAD_REQUESTS = {
    "size": [-1, float("nan"), True, "big", None, 1e300],
    "zone": [5.5j],
    "extra_specs": ["tier=gold", {"tier": object()}],
    "qos_specs": [["a"]],
    "now": ["soon"],
    "hints": ["a"],
}


@pytest.mark.parametrize(
    ("name", "value"), [(name, value) for name, values in BAD_REQUESTS.items() for value in values]
)
def test_bad_requests(name, value):
    scheduler = reported(space())
    with pytest.raises(InvalidInput, match=f"^{name}"):
        scheduler.place(**{"size": 1, name: value})
    assert takes_exactly(scheduler, 100)
