"""Any mix of calls leaves nothing overbooked, and a refused one changes nothing."""

import itertools
from collections import Counter
from datetime import timedelta

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from placement_sched import Cluster, HostManager, Resource, Scheduler
from placement_sched.exceptions import InvalidInput, Refused
from placement_sched.reservations import Calendar
from tests.reservations.support import Cloud, Model, slots, whole

HOSTS = "abcd"
HOUR = timedelta(hours=1)
HOST, PICK = st.sampled_from(HOSTS), st.integers(0, 50)
CORES, AFFINITY = st.integers(1, 5), st.sampled_from([None, True, False])
REQUESTS = st.one_of(
    st.builds(lambda least, more: whole(least, least + more), st.integers(1, 2), st.integers(0, 1)),
    st.builds(slots, st.integers(1, 4), CORES, AFFINITY),
)
with_leases = precondition(lambda machine: machine.live())
with_resources = precondition(lambda machine: machine.manager.snapshot().resources)


class Machine(RuleBasedStateMachine):
    @initialize(cleaning=st.sampled_from([0, 1]))
    def begin(self, cleaning):
        self.cloud = Cloud(HOSTS, cleaning_time=cleaning * 60, healing_interval=120)
        self.calendar, self.manager = self.cloud.calendar, self.cloud.manager
        self.cleaning, self.names, self.fired = cleaning * HOUR, itertools.count(), Counter()

    def live(self):
        return [lease for lease in self.calendar.leases() if lease.end > self.cloud.now]

    def lease(self, pick):
        return self.live()[pick % len(self.live())]

    def resource(self, pick):
        resources = self.manager.snapshot().resources
        return resources[pick % len(resources)]

    def attempt(self, call, *args, **kwargs):
        before = self.manager.snapshot()
        try:
            return call(*args, **kwargs)
        except (Refused, InvalidInput) as error:
            assert str(error)
            after = self.manager.snapshot()
            assert (set(after.leases), after.hosts) == (set(before.leases), before.hosts)
            assert set(after.resources) == set(before.resources)

    def model(self, cleaning=timedelta(0)):
        return Model(self.manager.snapshot(), self.cloud.now, cleaning)

    def clear_strays(self):
        """Do the operator's part: remove what is left outside its reservation."""
        model = self.model()
        for key in {r.id for host in HOSTS for r in model.outsiders(host) if r.reservation}:
            self.manager.release(key)

    @rule(
        wait=st.integers(0, 3),
        hours=st.integers(1, 5),
        asked=st.lists(REQUESTS, min_size=1, max_size=2),
    )
    def create(self, wait, hours, asked):
        start = self.cloud.now + wait * HOUR
        self.attempt(self.calendar.create_lease, "run", start, start + hours * HOUR, asked)

    def update(self, lease, **changes):
        running = {each.id: each for each in self.live() if each.start <= self.cloud.now}
        change = self.attempt(self.calendar.update_lease, lease.id, **changes)
        for each in (change, *change.reseated) if change else ():
            assert not (each.removed and each.lease.id in running)
        for each in change.reseated if change else ():
            assert sum(map(len, each.added.values())) == sum(map(len, each.removed.values()))

    @with_leases
    @rule(
        pick=PICK, start=st.sampled_from([0, 0, -1, 2]), end=st.integers(-1, 4), room=st.booleans()
    )
    def redate(self, pick, start, end, room):
        lease = self.lease(pick)
        dates = {"start": lease.start + start * HOUR, "end": lease.end + end * HOUR}
        self.update(lease, make_room=room, **dates)
        self.clear_strays()

    @with_leases
    @rule(pick=PICK, count=st.integers(1, 4), more=st.none() | st.tuples(CORES, AFFINITY))
    def resize(self, pick, count, more):
        lease = self.lease(pick)
        reservation = lease.reservations[pick % len(lease.reservations)]
        if reservation.type == "hosts":
            changes = {"min": count if more else 1, "max": count}
        else:
            changes = {"amount": count}
            changes |= {"demand": {"cpu": more[0]}, "affinity": more[1]} if more else {}
        self.update(lease, reservations={reservation.id: changes})

    @with_leases
    @rule(pick=PICK, host=HOST)
    def swap(self, pick, host):
        self.attempt(self.calendar.swap_host, self.lease(pick).id, host)
        self.clear_strays()

    @with_leases
    @rule(pick=PICK)
    def delete(self, pick):
        for key in self.calendar.delete_lease(self.lease(pick).id):
            self.manager.release(key)

    @rule(host=HOST, state=st.sampled_from(["offline", "online"]), heal=st.booleans())
    def fail_or_return(self, host, state, heal):
        self.manager.set_host_state(host, state)
        if heal:
            self.calendar.heal()
            self.clear_strays()
            down = {host.name for host in self.manager.snapshot().hosts if host.state != "online"}
            for lease in self.live():
                if lease.start < self.cloud.now + 2 * HOUR:
                    assert not any(down & set(each.hosts) for each in lease.reservations)

    @rule(cpu=CORES)
    def place_outside(self, cpu):
        model, name = self.model(), f"vm{next(self.names)}"
        room = model.free_slots(self.cloud.now, self.cloud.now + 999 * HOUR, cpu)
        host = self.attempt(self.cloud.place, name, cpu)
        assert host in room if room else host is None

    @with_leases
    @rule(pick=PICK, cpu=st.integers(1, 3))
    def place_inside(self, pick, cpu):
        lease, model = self.lease(pick), self.model()
        held = lease.reservations[0]

        def takes(host):
            mine = [r for r in model.occupants(host) if r.reservation == held.id]
            if held.type == "hosts":
                return sum(r.demand["cpu"] for r in mine) + cpu <= 8
            return len(mine) < held.hosts.count(host) and cpu <= held.demand["cpu"]

        online = [host for host in held.hosts if self.manager.host(host).state == "online"]
        room = list(filter(takes, online)) if lease.start <= self.cloud.now else []
        host = self.attempt(self.cloud.place, f"vm{next(self.names)}", cpu, inside=lease)
        assert host in room if room else host is None

    @with_resources
    @rule(pick=PICK)
    def move_on(self, pick):
        resource = self.resource(pick)
        self.attempt(
            self.manager.finish_move if resource.target else self.cloud.scheduler.move, resource.id
        )

    @with_resources
    @rule(pick=PICK)
    def release(self, pick):
        self.manager.release(self.resource(pick).id)

    @rule(hours=st.integers(0, 2), tick=st.booleans())
    def time_passes(self, hours, tick):
        self.cloud.now += hours * HOUR
        if tick:
            events = self.calendar.tick()
            self.fired.update((e.lease.id, e.kind) for e in events if e.kind in ("start", "end"))
            assert set(self.fired.values()) <= {1} and self.calendar.tick() == []
        self.clear_strays()

    @invariant()
    def nothing_is_overbooked(self):
        now = self.cloud.now
        model, cleaned = self.model(), self.model(self.cleaning)
        for host, time in itertools.product(model.cluster.hosts, model.times(now, now + 99 * HOUR)):
            spare = model.spare(host, time)
            assert not model.outsiders(host.name) if spare is None else spare >= 0
            holds = cleaned.holds(host.name, time)
            if any(reservation.type == "hosts" for reservation, _ in holds):
                assert len(holds) == 1
            else:
                assert sum(each.demand["cpu"] * count for each, count in holds) <= 8

    @invariant()
    def searches_agree_with_the_model(self):
        model = self.model(self.cleaning)
        for start, end in ((0, 1), (2, 5)):
            window = self.cloud.now + start * HOUR, self.cloud.now + end * HOUR
            assert self.calendar.free_hosts(*window) == model.free_hosts(*window)
            assert self.calendar.free_slots(*window, {"cpu": 1}) == model.free_slots(*window, 1)

    @invariant()
    def outsiders_get_just_what_no_lease_will_need(self):
        room = self.model().free_slots(self.cloud.now, self.cloud.now + 999 * HOUR, 1)
        for cpu in {1, *room.values(), *(cores + 1 for cores in room.values())}:
            verdicts = self.cloud.scheduler.explain(Resource("probe", {"cpu": cpu})).hosts
            passed = {verdict.host for verdict in verdicts if not verdict.filters}
            assert passed == {host for host, cores in room.items() if cores >= cpu}

    def teardown(self):
        """What was saved loads again, and binds in the same way."""
        twin = HostManager(Cluster.from_dict(self.manager.snapshot().to_dict()), self.manager.conf)
        calendar = Calendar(twin, clock=lambda: self.cloud.now)
        assert calendar.leases() == self.calendar.leases()
        probe = Resource("probe", {"cpu": 2})
        assert Scheduler(twin).explain(probe).refused == self.cloud.scheduler.explain(probe).refused


TestMachine = Machine.TestCase
TestMachine.settings = settings(max_examples=40, stateful_step_count=40)
