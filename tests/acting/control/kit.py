"""A small cluster that does as it is told, with a clock."""

from datetime import UTC, datetime, timedelta

from placement_sched import Cluster, HostManager, Scheduler
from placement_sched.control import Controller


class World:
    """Hosts of 10 cores and 32 GiB. A guest is `id=("host", cores in use, other fields)`."""

    def __init__(self, hosts="abc", rules=(), **guests):
        self.time = datetime(2030, 1, 7, 12, tzinfo=UTC)  # a Monday
        self.hosts = {name: {"capacity": {"cpu": 10, "memory": "32G"}} for name in hosts}
        self.guests, self.rest = {}, {"rules": list(rules)}
        self.moves, self.blind_spots, self.error = [], [], None
        self.while_looking = self.while_moving = lambda: None
        for key, spec in guests.items():
            self.add(key, *spec)

    def add(self, key, host, cpu=0, own=()):
        sizes = {"demand": {"cpu": 4, "memory": "2G"}, "usage": {"cpu": cpu}}
        self.guests[key] = {"host": host, **sizes, **dict(own)}

    def cluster(self):
        hosts = [{"name": name, **own} for name, own in self.hosts.items()]
        guests = [{"id": key, **own} for key, own in self.guests.items()]
        return Cluster.from_dict({"hosts": hosts, "resources": guests, **self.rest})

    def observe(self):
        cluster = self.cluster()
        self.while_looking()
        return cluster

    def gaps(self):
        return self.blind_spots

    def move(self, resource, source, target, mode):
        self.while_moving()
        if self.error:
            raise self.error
        self.guests[resource.id]["host"] = target
        self.moves.append(f"{resource.id}:{source}>{target}")

    def stop(self, resource):
        self.guests[resource.id]["state"] = "stopped"

    def start(self, resource):
        self.guests[resource.id].pop("state", None)

    def scheduler(self, conf=None, url=None):
        if url is None:
            return Scheduler(HostManager(self.cluster(), conf, clock=lambda: self.time))
        return Scheduler(HostManager.open(url, conf, clock=lambda: self.time))

    def controller(self, conf=None, url=None, execute=True, **more):
        return Controller(self.scheduler(conf, url), self, execute, **more)

    def run(self, controller, minutes, every=5):
        """A round every few minutes, the first of them now. Return their results."""
        rounds = []
        for _ in range(0, minutes, every):
            rounds.append(controller.step())
            self.time += timedelta(minutes=every)
        return rounds


def hot(**more):
    """Host a uses 8 cores, and the others 2."""
    busy = {f"x{n}": ("a", 2) for n in range(4)}
    return World(**busy | {"y": ("b", 2), "z": ("c", 2)} | more)


APART = [{"name": "apart", "type": "anti-affinity", "resources": ["p", "q"]}]


def broken(**more):
    """Two guests that must be apart share host a."""
    return World(rules=APART, **{"p": ("a",), "q": ("a",)} | more)
