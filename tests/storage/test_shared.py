"""Storage state in a SQL store, and the columns that are derived from it."""

import contextlib
import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from placement_sched import Cluster, Host, load_cluster, save_cluster
from placement_sched.exceptions import InvalidInput, NoValidHost
from placement_sched.storage import StorageScheduler
from tests.storage.helpers import (
    EVERY_FILTER,
    ONLY,
    THIN,
    at,
    metered,
    passing,
    pools,
    space,
    takes_exactly,
)


def test_everything_survives_a_reopen(store_url):
    save_cluster(Cluster([Host("node1")]), store_url)
    with StorageScheduler.open(store_url) as first:
        first.report(
            "h@a", space(hw={"disks": ["s\x00\ud800"]}, storage_protocol="FC"), timestamp=at(10)
        )
        first.place(30, now=at(20))
        first.report("h@a", space(free=90), timestamp=at(15), zone="az1")
        first.report("h@b", pools(bad=space(free="?"), vague=space("unknown", None)), cluster="c")
        first.add_backend("late")
        first.report_backup("b1", {"availability_zone": "az1"})
        before = sorted(first.session.state.items())
    with StorageScheduler.open(store_url) as second:
        assert sorted(second.session.state.items()) == before
        assert takes_exactly(second, 70, zone="az1")
        assert second.revert(ONLY, 30)
        assert takes_exactly(second, 100)
    assert [host.name for host in load_cluster(store_url).hosts] == ["node1"]


def test_two_schedulers_share_claims_and_states(store_url):
    with StorageScheduler.open(store_url) as one, StorageScheduler.open(store_url) as other:
        one.report("h@a", space())
        for scheduler in (other, one, other):
            scheduler.place(30)
        with pytest.raises(NoValidHost, match="room for 10 GiB"):
            one.place(30)
        other.set_backend_state("h@a", "disabled")
        assert not passing(one)


def overtake(scheduler, rival, monkeypatch):
    """Run `rival` just before the scheduler's next write, and record what that pushes."""
    store, pushed = scheduler.session.store, []
    push = store.push

    def late(changes, *args):
        pushed.append(changes)
        if len(pushed) == 1:
            rival()
        return push(changes, *args)

    monkeypatch.setattr(store, "push", late)
    return pushed


def test_a_claim_that_loses_the_race_is_decided_again_and_is_a_small_write(store_url, monkeypatch):
    with StorageScheduler.open(store_url) as one, StorageScheduler.open(store_url) as other:
        one.report("h@a", pools(a=space(), b=space(free=70)))
        pushed = overtake(one, lambda: other.place(60), monkeypatch)
        assert one.place(60).pool == "h@a#b"
        assert [change[:2] for change in pushed[1]] == [("storage_claim", "h@a#b")]
        assert len(json.dumps(pushed[1])) < 200
        assert takes_exactly(other, 40)


def test_the_callback_runs_once_and_after_the_commit(store_url, monkeypatch):
    seen = []
    with (
        StorageScheduler.open(store_url) as other,
        StorageScheduler.open(store_url, on_usage=lambda _: seen.append(other.usage("h@a"))) as one,
    ):
        overtake(one, lambda: other.add_backend("late"), monkeypatch)
        one.report("h@a", pools(p=metered()))
        assert seen == [one.usage("h@a")] != [[]]


backends, seconds = st.sampled_from(["h1", "h2", "h3"]), st.integers(0, 9).map(at)
claim_ids = st.sampled_from([None, "v1", "v2"])
offers = st.builds(
    lambda free, more: space(free=free, **more),
    st.sampled_from([0, 40, 100, "unknown", None, "?"]),
    st.sampled_from(
        [{}, THIN, {"tier": "gold"}, {"filter_function": "stats.free_capacity_gb > 30"}]
    ),
)
reports = st.dictionaries(st.sampled_from("abc"), offers).map(lambda by_name: pools(**by_name))
where = {"cluster": st.sampled_from([None, "c"]), "zone": st.sampled_from([None, "az1", "az2"])}


def call(method, *args, **keywords):
    return st.tuples(st.just(method), st.tuples(*args), st.fixed_dictionaries(keywords))


steps = st.one_of(
    call("report", backends, reports, timestamp=seconds, **where),
    call("report", backends, reports),
    call("place", st.just(20), now=seconds, claim_id=claim_ids),
    call("revert", st.sampled_from(["h1#a", "c#a"]), st.just(20), claim_id=claim_ids),
    call("add_backend", backends, **where),
    call("set_backend_state", backends, st.sampled_from(["up", "down"])),
    call("remove_backend", backends),
)


@given(st.lists(st.tuples(steps, st.booleans()), min_size=6, max_size=16), st.randoms())
def test_columns_kept_up_equal_columns_built_afresh(history, random):
    """Whatever was done or undone, and in whatever order a store hands the records over."""

    def answers(scheduler):
        asks = ({}, {"zone": "az1"}, {"extra_specs": {"tier": "gold"}})
        return [scheduler.explain(20, **ask) for ask in asks], scheduler.backends()

    def act(method, args, keywords, undone):
        getattr(kept, method)(*args, **keywords)
        answers(kept)
        if undone:
            raise InvalidInput("taken back")

    kept, fresh = StorageScheduler(filters=EVERY_FILTER), StorageScheduler(filters=EVERY_FILTER)
    for step, undone in history:
        with contextlib.suppress(InvalidInput, NoValidHost):
            kept.session.write(act, *step, undone)
    records = [
        (kind, key, type(value).load(json.loads(json.dumps(value.dump()))))
        for kind, key, value in kept.session.state.items()
    ]
    random.shuffle(records)
    fresh.session.state.apply(records)
    assert answers(fresh) == answers(kept)
    assert fresh.session.state.receipts_of == kept.session.state.receipts_of
    for pool, named in kept.session.state.receipts_of.items():
        assert kept.session.state.claims[pool].size >= 20 * len(named)
