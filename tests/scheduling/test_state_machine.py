"""Random changes and questions, each answered by the real thing and by the plain model."""

import contextlib
import dataclasses
from unittest import mock

import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule

from placement_sched import Affinity, AntiAffinity, Host, HostAffinity, Resource
from placement_sched.cluster.rules import columns
from placement_sched.exceptions import InvalidInput, MoveBlocked, NoValidHost, RuleConflict
from placement_sched.testing import make_scheduler
from tests.scheduling.plain_model import PlainModel, exact

NAMES = ["n2", "n10", "a", "b", "c"]
names = st.sampled_from(NAMES)
ids = st.sampled_from([f"r{n}" for n in range(8)])
picks = st.integers(0, 99)


def mostly(usual, *rare):
    return st.sampled_from([usual] * 4 + list(rare))


apps = st.sampled_from([{"app": "web"}, {"app": "db"}, {}])
racks = st.sampled_from([{"rack": "x"}, {"rack": "y"}, {"rack": "z"}, {}])
capacities = st.fixed_dictionaries(
    {"cpu": st.sampled_from([4, 2, 1]), "memory": st.sampled_from(["16G", "8G", "5G"])}
)
demands = st.fixed_dictionaries(
    {"cpu": st.sampled_from([0.1, 0, 1, 3]), "memory": st.sampled_from(["1G", "2G", "5G"])}
)


def hosts(name=names):
    return st.builds(
        Host,
        name,
        capacities,
        reserved=mostly({}, {"memory": "1G"}),
        overcommit=mostly({}, {"cpu": 1.1}, {"memory": 1.5}),
        traits=mostly(["SSD"], []),
        labels=racks,
    )


def resources(rid=ids):
    return st.builds(
        Resource,
        rid,
        demands,
        state=mostly("running", "stopped", "starting"),
        cpu_unlimited=mostly(False, True),
        mobility=mostly("free", "pinned"),
        failback=st.booleans(),
        maintenance_host=mostly(None, "a"),
        requires=mostly([], ["SSD"], ["!SSD"]),
        host_labels=mostly({}, {"rack": "x"}),
        labels=apps,
    )


@st.composite
def rules(draw):
    members = draw(
        st.lists(ids, min_size=2, max_size=4, unique=True).map(lambda some: {"resources": some})
        | st.sampled_from([{"match": {"app": "web"}}, {"match": {"app": "db"}}])
    )
    kind = draw(st.sampled_from([AntiAffinity, Affinity, HostAffinity]))
    own = {}
    if kind is AntiAffinity:
        own = {
            "across": draw(mostly(None, "rack", "rack")),
            "max_per_domain": draw(mostly(1, 2, 2)),
        }
    if kind is HostAffinity:
        listed = draw(st.dictionaries(names, st.integers(0, 2), min_size=1))
        own = {"hosts": listed, "avoid": draw(mostly(False, True))}
    strict = draw(mostly(True, False, False))
    return kind(draw(st.sampled_from("pqrst")), **members, **own, strict=strict)


class Machine(RuleBasedStateMachine):
    @initialize(
        first=st.tuples(*(hosts(st.just(name)) for name in NAMES[:4])),
        some=st.lists(rules(), min_size=2, max_size=4),
        guests=st.tuples(*(st.tuples(resources(st.just(f"r{n}")), picks) for n in range(5))),
    )
    def begin(self, first, some, guests):
        self.scheduler = make_scheduler(first)
        self.manager = self.scheduler.manager
        self.unread = []
        for each in some:
            self.add_rule(each)
        for guest, pick in guests:
            self.consume(guest, pick)

    def model(self, newcomer=None):
        return PlainModel(self.manager.snapshot(), newcomer)

    def pick(self, kind, pick):
        known = sorted(getattr(self.model(), kind))
        return known[pick % len(known)] if known else "nobody"

    @contextlib.contextmanager
    def refused(self, error):
        before = self.manager.snapshot().to_dict()
        with pytest.raises(error) as caught:
            yield caught
        after = self.manager.snapshot().to_dict()
        for section in ("hosts", "resources", "rules"):
            assert sorted(map(str, after[section])) == sorted(map(str, before[section]))

    def decide(self, winners, call):
        if not winners:
            with self.refused(NoValidHost) as caught:
                call()
            with self.refused(NoValidHost) as twin:
                call()
            # One is read now, and the other only after everything else has happened.
            self.unread.append((caught.value, twin.value.explanation))
            return None
        decision = call()
        assert decision.host in winners
        return decision

    @rule(resource=resources())
    def place(self, resource):
        model = self.model(resource)
        if resource.id in self.model().resources or model.has_conflict():
            with self.refused(InvalidInput):
                self.scheduler.place(resource)
            return
        winners = model.winners(resource.id, "place")
        assert self.scheduler.explain(resource).host in (winners or {None})
        if decision := self.decide(winners, lambda: self.scheduler.place(resource)):
            after = self.model()
            for cls, amount in resource.demand.items():
                if amount and resource.state != "stopped":
                    assert after.used(decision.host, cls) <= after.limit(decision.host, cls)

    @rule(resource=resources(st.just("passing")))
    def place_then_release(self, resource):
        before, columns_before = self.manager.snapshot(), self.columns()
        with contextlib.suppress(NoValidHost, RuleConflict):
            self.scheduler.place(resource)
            self.manager.release(resource.id)
        assert (self.manager.snapshot(), self.columns()) == (before, columns_before)

    @rule(resource=resources(), pick=picks)
    def consume(self, resource, pick):
        host = self.pick("hosts", pick)
        model = self.model(resource)
        if resource.id in self.model().resources or model.has_conflict() or not model.hosts:
            with self.refused(InvalidInput):
                self.manager.consume(resource, host)
        else:
            self.manager.consume(resource, host)
            assert self.manager.resource(resource.id).host == host

    @rule(pick=picks, prefer=st.sampled_from(["best", "stay"]))
    def select(self, pick, prefer):
        model, rid = self.model(), self.pick("resources", pick)
        if rid in model.resources:
            winners = model.winners(rid, "select", prefer)
            if chosen := self.decide(winners, lambda: self.scheduler.select(rid, prefer=prefer)):
                assert list(chosen.comigrated) == [m.id for m in model.followers(rid, chosen.host)]
                assert self.scheduler.explain(rid, prefer=prefer).host == chosen.host

    @rule(pick=picks)
    def start(self, pick):
        model, rid = self.model(), self.pick("resources", pick)
        resource = model.resources.get(rid)
        if resource and resource.state == "stopped" and not resource.target:
            self.decide(model.winners(rid, "start", "stay"), lambda: self.scheduler.start(rid))

    @rule(pick=picks, to=st.none() | picks)
    def move(self, pick, to):
        model, rid = self.model(), self.pick("resources", pick)
        if rid not in model.resources:
            return
        for name, check in self.scheduler.motion_info(rid).items():
            assert check.allowed == model.allows(rid, name, "move") == (not check.reasons)
            assert all(check.reasons)
            assert check == self.scheduler.check_move(rid, name)
        host = None if to is None else self.pick("hosts", to)
        if host is None or model.allows(rid, host, "move"):
            winners = {host} if host else model.winners(rid, "move")
            if moved := self.decide(winners, lambda: self.scheduler.move(rid, host)):
                for mover in [model.resources[rid], *model.followers(rid, moved.host)]:
                    assert self.manager.resource(mover.id).target == moved.host
        else:
            with self.refused(MoveBlocked):
                self.scheduler.move(rid, host)

    @rule(finish=st.booleans())
    def end_a_move(self, finish):
        for resource in [r for r in self.model().resources.values() if r.target][:1]:
            (self.manager.finish_move if finish else self.manager.abort_move)(resource.id)
            after = self.manager.resource(resource.id)
            assert (after.host, after.target) == (
                resource.target if finish else resource.host,
                None,
            )

    @rule(pick=picks, demand=demands)
    def resize(self, pick, demand):
        model, rid = self.model(), self.pick("resources", pick)
        if old := model.resources.get(rid):
            new = dataclasses.replace(old, demand=demand)
            after = self.model(new)
            fits = all(
                model.hosts[name].state == "online"
                and new.demand[cls] <= model.hosts[name].capacity[cls]
                and (
                    name not in model.places(rid) or after.used(name, cls) <= after.limit(name, cls)
                )
                for name in model.places(rid, stopped=True)
                for cls in demand
                if new.demand[cls] > old.demand[cls]
            )
            if self.decide(
                {old.host} if fits else set(), lambda: self.scheduler.resize(rid, demand)
            ):
                assert self.manager.resource(rid) == new

    @rule(pick=picks, labels=apps, state=st.sampled_from(["running", "stopped"]))
    def update(self, pick, labels, state):
        rid = self.pick("resources", pick)
        if old := self.model().resources.get(rid):
            conflict = self.model(dataclasses.replace(old, labels=labels)).has_conflict()
            with self.refused(RuleConflict) if conflict else contextlib.nullcontext():
                self.manager.update_resource(rid, labels=labels, state=state)

    @rule(rid=ids)
    def release(self, rid):
        known = rid in self.model().resources
        with contextlib.nullcontext() if known else self.refused(InvalidInput):
            self.manager.release(rid)

    @rule(host=hosts())
    def add_or_remove_host(self, host):
        model = self.model()
        if host.name not in model.hosts:
            self.manager.add_host(host)
            return
        busy = any(host.name in model.places(rid, stopped=True) for rid in model.resources)
        with self.refused(InvalidInput) if busy else contextlib.nullcontext():
            self.manager.remove_host(host.name)

    @rule(pick=picks, state=mostly("online", "maintenance", "offline", "unknown"))
    def set_host_state(self, pick, state):
        if self.model().hosts:
            self.manager.set_host_state(self.pick("hosts", pick), state)

    @rule(pick=picks, capacity=capacities, labels=racks)
    def report(self, pick, capacity, labels):
        if self.model().hosts:
            self.manager.report_host(self.pick("hosts", pick), capacity=capacity, labels=labels)

    @rule(new=rules())
    def add_rule(self, new):
        if any(old.name == new.name for old in self.manager.snapshot().rules):
            self.manager.remove_rule(new.name)
        model = self.model()
        model.rules.append(new)
        with self.refused(RuleConflict) if model.has_conflict() else contextlib.nullcontext():
            self.manager.add_rule(new)

    def columns(self):
        table = self.manager.session.state.hosts
        return {
            name: [table.count[row]]
            + [read(cls)[row] for cls in ("cpu", "memory") for read in (table.used, table.free)]
            for row, name in enumerate(table.names)
        }

    @invariant()
    def columns_are_exact(self):
        model = self.model()
        for name, found in self.columns().items():
            expected = [len(model.occupants(name))]
            for cls in ("cpu", "memory"):
                used = model.used(name, cls)
                expected += [used, max(model.limit(name, cls) - used, 0)]
            assert list(map(exact, found)) == expected

    def teardown(self):
        for error, explanation in getattr(self, "unread", ()):
            assert error.explanation == explanation


@pytest.mark.parametrize("small", [0, 100], ids=["tallied", "one-by-one"])
def test_the_scheduler_agrees_with_a_plain_model(small):
    with mock.patch.object(columns, "_SMALL", small):
        Machine.TestCase.settings = settings(stateful_step_count=40)
        Machine.TestCase().runTest()
