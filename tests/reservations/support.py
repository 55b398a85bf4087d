"""A small cloud on a clock that tests move, and a brute-force model of what is held."""

from collections import Counter
from datetime import UTC, datetime, timedelta

from placement_sched import Cluster, Host, HostManager, Resource, Scheduler, load_config
from placement_sched.reservations import Calendar, HostReservation, InstanceReservation
from placement_sched.reservations.opts import GROUP, OPTS

ZERO = datetime(2030, 1, 1, tzinfo=UTC)


def at(hours):
    return ZERO + timedelta(hours=hours)


def on(*names):
    return ["or", *(["==", "$hypervisor_hostname", name] for name in names)]


def whole(least=1, most=None, where=None):
    return HostReservation(least, most, properties=on(*where) if where else None)


def slots(amount, cpu=1, affinity=None, where=None):
    properties = on(*where) if where else None
    return InstanceReservation(amount, {"cpu": cpu}, affinity=affinity, properties=properties)


def configuration(**options):
    conf = load_config()
    conf.register_opts(OPTS, group=GROUP)
    conf.set_override("overcommit", {"cpu": "1"}, "placement_sched")
    for name, value in options.items():
        conf.set_override(name, value, GROUP)
    return conf


class Cloud:
    """Hosts are one letter each, with 8 cores and 64 GiB, unless given as values."""

    def __init__(self, hosts="abc", *, rules=(), hooks=(), **options):
        size = {"cpu": 8, "memory": "64G"}
        hosts = [host if isinstance(host, Host) else Host(host, size) for host in hosts]
        self.now = ZERO
        self.manager = HostManager(Cluster(hosts, rules=rules), configuration(**options))
        self.scheduler = Scheduler(self.manager)
        self.calendar = Calendar(self.manager, clock=lambda: self.now, hooks=hooks)

    def book(self, start, end, *reservations, name="run", **more):
        return self.calendar.create_lease(name, at(start), at(end), reservations, **more)

    def change(self, lease, index=0, **changes):
        key = lease.reservations[index].id
        return self.calendar.update_lease(lease.id, reservations={key: changes})

    def tick(self, hours):
        self.now = at(hours)
        return self.calendar.tick()

    def held(self, lease):
        """Each reservation's hosts as they are now, as one word."""
        return ["".join(each.hosts) for each in self.calendar.lease(lease.id).reservations]

    def place(self, name, cpu=1, inside=None, **demand):
        key = inside.reservations[0].id if inside else None
        return self.scheduler.place(Resource(name, {"cpu": cpu, **demand}, reservation=key)).host


class Model:
    """What a snapshot holds on each host, worked out the slow way."""

    def __init__(self, cluster, now, cleaning=timedelta(0)):
        self.cluster, self.now, self.cleaning = cluster, now, cleaning

    def holds(self, host, time):
        """(reservation, slots) for all that hold the host at a time, cleaning included."""
        return [
            (reservation, reservation.hosts.count(host))
            for lease in self.cluster.leases
            for reservation in lease.reservations
            if host in reservation.hosts and lease.start <= time < lease.end + self.cleaning
        ]

    def occupants(self, host):
        return [r for r in self.cluster.resources if host in (r.host, r.target)]

    def outsiders(self, host):
        running = {
            reservation.id
            for lease in self.cluster.leases
            for reservation in lease.reservations
            if host in reservation.hosts and lease.start <= self.now < lease.end
        }
        return [r for r in self.occupants(host) if r.reservation not in running]

    def times(self, start, end):
        """Every time in a window at which what is held can rise."""
        starts = (lease.start for lease in self.cluster.leases)
        return {start, *(time for time in starts if start < time < end)}

    def spare(self, host, time):
        """The cores that neither outsiders nor slots take; None if the host is held whole."""
        holds = self.holds(host.name, time)
        if any(reservation.type == "hosts" for reservation, _ in holds):
            return None
        taken = sum(reservation.demand["cpu"] * count for reservation, count in holds)
        taken += sum(resource.demand["cpu"] for resource in self.outsiders(host.name))
        return host.capacity["cpu"] - taken

    def free_hosts(self, start, end):
        times = self.times(start, end + self.cleaning)
        return sorted(
            host.name
            for host in self.cluster.hosts
            if host.state == "online"
            and not self.outsiders(host.name)
            and not any(self.holds(host.name, time) for time in times)
        )

    def free_slots(self, start, end, cpu):
        times, found = self.times(start, end + self.cleaning), Counter()
        for host in self.cluster.hosts:
            if host.state == "online":
                found[host.name] = min(self.spare(host, time) or 0 for time in times) // cpu
        return dict(+found)
