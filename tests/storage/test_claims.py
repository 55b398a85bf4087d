import pickle
from concurrent.futures import ThreadPoolExecutor

import pytest
from hypothesis import given
from hypothesis import strategies as st

from placement_sched.exceptions import InvalidInput, NoValidHost
from placement_sched.storage import NoBackendReported, StorageScheduler
from tests.storage.helpers import ONLY, THIN, at, passing, pools, reported, space, takes_exactly


def test_place_claims_and_the_questions_do_not():
    scheduler = reported(space())
    scheduler.rank(30), scheduler.explain(30)
    assert scheduler.place(30).to_dict() == {"pool": ONLY, "backend": "h@a", "size": 30}
    assert takes_exactly(scheduler, 70)


@pytest.mark.parametrize(("second", "room"), [(19, 70), (20, 1000), (21, 1000)])
def test_only_a_report_from_after_the_claim_replaces_the_figures(second, room):
    scheduler = reported(space())
    scheduler.place(30, now=at(20))
    scheduler.report("h@a", space(50, 50, tier="gold", **THIN), timestamp=at(second))
    assert takes_exactly(scheduler, room, extra_specs={"tier": "gold"})


def test_a_claim_outlives_a_backend_clock_that_runs_ahead():
    scheduler = reported(space())
    scheduler.place(100, now=at(5))
    assert not passing(scheduler)
    scheduler.report("h@a", space(), timestamp=at(10))
    assert not passing(scheduler)
    scheduler.report("h@a", space(), timestamp=at(11))
    assert passing(scheduler)


def test_a_late_claim_with_an_early_time_does_not_expose_the_others():
    scheduler = reported(space())
    scheduler.place(30, now=at(30))
    scheduler.place(30, now=at(15))
    scheduler.report("h@a", space(), timestamp=at(20))
    assert takes_exactly(scheduler, 40)


def test_revert_gives_back_no_more_than_was_claimed():
    scheduler = reported(space())
    assert not scheduler.revert(ONLY, 5)
    assert not scheduler.revert("gone#p", 5)
    scheduler.place(10)
    assert not scheduler.revert(ONLY, 50)
    assert takes_exactly(scheduler, 90)
    assert [scheduler.revert(ONLY, 10) for _ in range(2)] == [True, False]
    assert takes_exactly(scheduler, 100)
    with pytest.raises(InvalidInput, match="size"):
        scheduler.revert(ONLY, -5)


@pytest.mark.parametrize(
    ("first", "second", "reverted", "room"),
    [
        pytest.param(70, 70, 70, 30, id="either of two"),
        pytest.param(40, 70, 40, 30, id="the replaced one"),
        pytest.param(40, 70, 70, 100, id="the standing one"),
    ],
)
def test_a_revert_without_an_id_never_frees_a_later_claim(first, second, reverted, room):
    scheduler = reported(space())
    scheduler.place(first, now=at(11))
    scheduler.report("h@a", space(), timestamp=at(12))
    scheduler.place(second, now=at(13))
    assert scheduler.revert(ONLY, reverted) is (room == 100)
    assert takes_exactly(scheduler, room)


@pytest.mark.parametrize(
    "vanish",
    [lambda s: s.remove_backend("h@a"), lambda s: s.report("h@a", {"pools": []})],
    ids=["its backend is removed", "a report lacks it"],
)
def test_a_late_revert_frees_nothing_on_a_pool_that_went_and_came_back(vanish):
    scheduler = reported(pools(p=space()))
    scheduler.place(80)
    vanish(scheduler)
    scheduler.report("h@a", pools(p=space()))
    scheduler.place(80)
    assert not scheduler.revert("h@a#p", 80)
    assert takes_exactly(scheduler, 20)


def test_a_claim_that_a_report_covered_is_not_reverted():
    scheduler = reported(space())
    scheduler.place(10, now=at(11))
    scheduler.report("h@a", space(free=90), timestamp=at(12))
    assert not scheduler.revert(ONLY, 10)
    assert takes_exactly(scheduler, 90)


@given(st.lists(st.integers(1, 999).map(lambda n: n / 100), max_size=9), st.randoms())
def test_reverts_in_any_order_do_not_drift(sizes, random):
    scheduler = reported(space())
    for size in sizes:
        scheduler.place(size)
    random.shuffle(sizes)
    assert all(scheduler.revert(ONLY, size) for size in sizes)
    assert scheduler.session.state.table.free[0] == 100


def test_extend_claims_the_growth_on_its_own_pool():
    scheduler = reported(pools(home=space(free=30), roomy=space()))
    assert scheduler.extend("h@a#home", 500, 520).size == 20
    with pytest.raises(NoValidHost) as caught:
        scheduler.extend("h@a#home", 520, 540)
    assert str(caught.value) == (
        "cannot extend a volume from 520 GiB to 540 GiB on h@a#home: "
        "needs 20 GiB, has room for 10 GiB (thick)"
    )
    assert caught.value.explanation.refused == {"capacity": 1}
    assert scheduler.revert("h@a#home", 20, extension=True)
    assert takes_exactly(scheduler, 30, exclude="h@a#roomy")


def test_an_extension_is_no_new_volume():
    scheduler = reported(space())
    scheduler.place(5)
    scheduler.extend(ONLY, 5, 9)
    scheduler.revert(ONLY, 4, extension=True)
    assert scheduler.session.state.table.volumes[0] == 1


def test_extend_runs_the_other_filters():
    scheduler = reported(space(online_extend_support=False, filter_function="volume.size <= 50"))
    with pytest.raises(NoValidHost, match="cannot extend an attached volume"):
        scheduler.extend(ONLY, 10, 20, attached=True)
    with pytest.raises(NoValidHost, match="filter_function"):
        scheduler.extend(ONLY, 50, 51)
    assert scheduler.extend(ONLY, 10, 50).size == 40


@pytest.mark.parametrize(
    ("arguments", "message"), [((ONLY, 10, 10), "not above"), (("h@a#pool0", 1, 2), "did you mean")]
)
def test_bad_extensions(arguments, message):
    with pytest.raises(InvalidInput, match=message):
        reported(space()).extend(*arguments)


def test_threads_fill_the_pools_exactly():
    scheduler = reported(pools(a=space(), b=space(free=60)))

    def fill(_):
        for count in range(999):
            try:
                scheduler.place(1)
            except NoValidHost:
                return count

    with ThreadPoolExecutor(4) as threads:
        assert sum(threads.map(fill, range(4))) == 160


def test_a_refusal_tells_how_things_stood_when_it_was_raised():
    scheduler = reported(pools(far=space(free=5, tier="gold"), near=space(free=45, tier="gold")))
    scheduler.report("h@b", space(multiattach=True), zone="az2")
    with pytest.raises(NoValidHost) as caught:
        scheduler.place(50, zone="az1", extra_specs={"tier": "gold"})
    scheduler.remove_backend("h@a")
    assert not isinstance(caught.value, NoBackendReported)
    assert str(pickle.loads(pickle.dumps(caught.value))).splitlines() == [
        "no valid pool for a volume of 50 GiB: "
        "of 3 pools, zone refused 1, capacity refused 2, capabilities refused 1",
        "  h@a#near: needs 50 GiB, has room for 45 GiB (thick)",
        "  h@a#far: needs 50 GiB, has room for 5 GiB (thick)",
        "  h@b#_pool0: is in zone az2; the request is for az1; tier is not reported, wanted 'gold'",
    ]
    assert "write '<is> True'" in str(scheduler.explain(1, extra_specs={"multiattach": "True"}))


def test_no_report_differs_from_no_pool():
    scheduler = StorageScheduler()
    scheduler.add_backend("h@a")
    with pytest.raises(NoBackendReported, match=r"no backend has reported\n.*report from h@a"):
        scheduler.place(1)
    assert scheduler.rank(1) == []
    scheduler.report("h@a", {"pools": []})
    with pytest.raises(NoValidHost, match="the backends report no pools") as caught:
        scheduler.place(1)
    assert not isinstance(caught.value, NoBackendReported)


def test_announcing_a_cluster_member_again_keeps_the_claims():
    scheduler = StorageScheduler()
    scheduler.report("h@a", space(), cluster="c")
    scheduler.place(30)
    scheduler.add_backend("h@a", zone="az2")
    assert takes_exactly(scheduler, 70, zone="az2")


@pytest.mark.parametrize("zero", [0, "0", "0.0"])
def test_a_ratio_of_zero_means_the_configured_one(zero):
    assert takes_exactly(reported(space(max_over_subscription_ratio=zero, **THIN)), 2000)


def test_a_call_with_a_claim_id_can_be_repeated():
    scheduler = reported(pools(a=space(), b=space(free=90)))
    first = scheduler.place(60, claim_id="v1")
    assert scheduler.place(60, claim_id="v1") == first
    for _ in range(2):
        assert scheduler.extend(first.pool, 60, 90.1, claim_id="v1-grow").pool == "h@a#a"
    assert takes_exactly(scheduler, 9.895, exclude="h@a#b")
    for expected in (True, False):
        assert scheduler.revert(first.pool, 30.1, extension=True, claim_id="v1-grow") is expected
    assert takes_exactly(scheduler, 40, exclude="h@a#b")


@pytest.mark.parametrize(
    "end",
    [
        pytest.param(lambda s: s.revert(ONLY, 30, claim_id="old"), id="reverted"),
        pytest.param(lambda s: s.report("h@a", space(), timestamp=at(30)), id="reported"),
        pytest.param(lambda s: (s.remove_backend("h@a"), s.report("h@a", space())), id="removed"),
    ],
)
def test_a_claim_that_has_ended_frees_no_other_and_gives_up_its_id(end):
    scheduler = reported(space())
    scheduler.place(30, claim_id="old", now=at(20))
    end(scheduler)
    scheduler.place(30)
    assert not scheduler.revert(ONLY, 30, claim_id="old")
    assert takes_exactly(scheduler, 70)
    scheduler.place(20, claim_id="old")
    assert takes_exactly(scheduler, 50)


def test_a_revert_without_an_id_leaves_claims_that_have_one():
    scheduler = reported(space())
    scheduler.place(30, claim_id="v1"), scheduler.place(10)
    assert not scheduler.revert(ONLY, 30)
    assert scheduler.revert(ONLY, 10)
    assert takes_exactly(scheduler, 70)


@pytest.mark.parametrize(
    "misuse",
    [
        pytest.param(lambda s: s.place(31, claim_id="v1"), id="another size"),
        pytest.param(lambda s: s.extend(ONLY, 30, 60, claim_id="v1"), id="an extension"),
        pytest.param(lambda s: s.revert("h@b#_pool0", 30, claim_id="v1"), id="another pool"),
    ],
)
def test_a_claim_id_stands_for_one_claim(misuse):
    scheduler = reported(space())
    scheduler.place(30, claim_id="v1")
    with pytest.raises(InvalidInput, match=f"'v1' stands for a volume of 30 GiB on {ONLY}"):
        misuse(scheduler)
    assert takes_exactly(scheduler, 70)
