import pytest

from placement_sched.exceptions import InvalidInput
from placement_sched.storage import StorageScheduler
from tests.storage.helpers import THIN, at, metered, pools, reported, space, takes_exactly


def ids(records):
    return [record["name_to_id"] for record in records]


def test_records_come_in_report_order_and_ignore_claims():
    used = {"allocated_capacity_gb": 30, "provisioned_capacity_gb": 50}
    thin = metered(100, 80, max_over_subscription_ratio=2, **used, **THIN)
    scheduler = StorageScheduler()
    scheduler.report("h", pools(z=metered(10, 10), a=metered()), cluster="c", timestamp=at(0))
    scheduler.place(5, now=at(9))
    scheduler.report("h", pools(z=metered(10, 4), a=thin), cluster="c", timestamp=at(1))
    keys = ("type", "name_to_id", "total", "free", "allocated", "provisioned", "virtual_free")
    rows = [
        ("pool", "c#z", 10, 4, 0, 0, 4),
        ("pool", "c#a", 100, 80, 30, 50, 150),
        ("backend", "c", 110, 84, 30, 50, 154),
    ]
    when = {"reported_at": "2025-01-01T00:00:01Z"}
    expected = [dict(zip(keys, row, strict=True)) | when for row in rows]
    assert scheduler.usage("c") == scheduler.usage("h") == expected
    assert scheduler.usage("other") == []


SHAPES = {
    "no pool list": (metered(pool_name="p"), []),
    "no pools": ({"pools": []}, []),
    "a pool lacks a key": (pools(a=metered(), b=space()), []),
    "a vague pool": (pools(a=metered(free="unknown"), b=metered()), ["h@a#b", "h@a"]),
    "null free space": (pools(a=metered(free=None)), ["h@a"]),
    "a malformed pool": (pools(a=metered(free="?"), b=metered()), ["h@a#b", "h@a"]),
}


@pytest.mark.parametrize(("report", "expected"), SHAPES.values(), ids=SHAPES)
def test_which_pools_have_a_record(report, expected):
    assert ids(reported(report).usage("h@a")) == expected


def test_the_callback_hears_only_of_changes():
    heard = []
    scheduler = StorageScheduler(on_usage=heard.append)
    for second, report, expected in (
        (1, pools(a=space(), b=metered()), None),
        (2, pools(a=metered(), b=metered()), ["h#a", "h#b", "h"]),  # `a` gained its keys
        (3, pools(a=metered(), b=metered(tier="gold")), None),
        (1, pools(a=metered(free=1), b=metered()), None),  # stale
        (4, pools(a=metered(), b=metered(free=7)), ["h#b", "h"]),
        (5, pools(b=metered(free=7)), ["h"]),
    ):
        scheduler.report("h", report, timestamp=at(second))
        assert list(map(ids, heard)) == ([expected] if expected else []), second
        assert not heard or heard.pop()[-1] == scheduler.usage("h")[-1]


def test_a_failing_callback_is_logged_and_the_report_stands(caplog):
    scheduler = reported(pools(p=metered(free=9)), on_usage=lambda records: 1 / 0)
    assert takes_exactly(scheduler, 9)
    assert "on_usage failed" in caplog.text


def test_a_callback_that_must_be_awaited_is_an_error(caplog):
    async def send(records): ...

    with pytest.raises(InvalidInput, match="on_usage: expected a function that is not async"):
        StorageScheduler(on_usage=send)
    StorageScheduler(on_usage=lambda records: send(records)).report("h", pools(a=metered()))
    assert "on_usage returned an awaitable" in caplog.text
