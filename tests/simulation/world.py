"""The truth about hosts and guests, the driver through which the package meets it, and the judge.

The judge knows nothing of the package's books. It blames us for a step only by what we did or
promised, and by what we could have read: an operator who starts a guest behind our back is
forgiven until a read has shown it, or should have.
"""

import dataclasses
import functools
import math
from dataclasses import dataclass

from placement_sched import Cluster, Host, Resource
from placement_sched.drivers.base import MoveFailed, MoveTimeout, TargetRefused
from placement_sched.exceptions import ServiceError
from placement_sched.model import Gap
from tests.simulation.rules import BUDGET

# Seconds. The source is up to LAG behind, and a move may wait for QUEUE before it shows at all.
LAG, QUEUE, MOVE_TIMEOUT = 2.0, 3.0, 15.0
# Seconds in which a read has been taken in, and that may lie between a move and its last check.
DIGESTED, FRESH = 3.0, 8.0
NEVER = -math.inf


@dataclass
class Node:
    name: str
    gib: int
    zone: str
    tainted: bool = False
    up: bool = True
    # Whether it is in the platform's maintenance mode.
    closed: bool = False
    # How many of our patch commands have yet to see it through its reboot.
    patches: int = 0
    # When it shrank by itself, and from what.
    shrunk: tuple[float, int] = (NEVER, 0)


@dataclass
class Guest:
    id: str
    gib: int
    app: str
    host: str | None = None
    running: bool = False
    pinned: bool = False
    target: str | None = None
    queued: bool = False
    # When an operator last started or stopped it.
    touched: float = NEVER
    stopped_by_us: bool = False
    # Whether its host has been too small for its guests since we stopped it.
    lost_its_room: bool = False

    @property
    def shard(self):
        return _shard(self.id)

    @property
    def takes_room(self):
        return self.running or (self.stopped_by_us and not self.lost_its_room)

    def __str__(self):
        flags = ", stopped" * (not self.running) + ", pinned" * self.pinned
        return f"{self.id} ({self.gib} GiB, {self.app}{flags})"

    def resource(self):
        target = None if self.queued else self.target
        return _resource(self.id, self.gib, self.app, self.host, self.running, self.pinned, target)


def _shard(key):
    return f"s{int(key[-1]) % 2}"


@functools.cache
def _resource(key, gib, app, host, running, pinned, target):
    return Resource(
        key,
        {"memory": f"{gib}GiB"},
        host=host,
        target=target,
        state="running" if running else "stopped",
        mobility="pinned" if pinned else "free",
        labels={"app": app, "shard": _shard(key)},
        tolerates=["jobs"] * (app == "job"),
        live_migration=app != "web",
    )


@functools.cache
def _host(name, gib, zone, tainted, up, closed):
    state = "unknown" if not up else "maintenance" if closed else "online"
    return Host(
        name, {"memory": f"{gib}GiB"}, state=state, labels={"zone": zone}, taints=["jobs"] * tainted
    )


class World:
    def __init__(self, machine, nodes, guests, rules):
        self.machine, self.random, self.note = machine, machine.random, machine.note
        self.nodes = {node.name: node for node in nodes}
        self.guests = {guest.id: guest for guest in guests}
        self.rules = rules
        # By id, the guests that were promised a host and do not run yet.
        self.promised = {}
        self.faulty = True
        # The hosts whose guests the source hides, and says so; and whether it answers at all.
        self.hidden, self.answers = (), True
        self._states, self._shown = [], 0
        # By process, its reads: when each was answered, the time that it showed, and the guests.
        self._reads = {}
        # As (zone, app, id), where guests have ever been, or been headed.
        self._visits = set()
        # The hosts that have crashed, or that someone has set out to empty.
        self.ever_out = set()
        self.violation = None
        self.changed()

    def chance(self, probability):
        return self.faulty and self.random.random() < probability

    def changed(self, what=None):
        if what:
            self.note(what)
        nodes = self.nodes.values()
        hosts = tuple(_host(n.name, n.gib, n.zone, n.tainted, n.up, n.closed) for n in nodes)
        guests = tuple(guest.resource() for guest in self.guests.values())
        for guest in self.guests.values():
            self._visit(guest, filter(None, (guest.host, guest.target)))
            if guest.stopped_by_us and self.overfills(guest.host, math.inf):
                guest.lost_its_room = True
        self._states.append((self.machine.now, hosts, guests))

    def _visit(self, guest, names):
        self._visits.update((self.nodes[name].zone, guest.app, guest.id) for name in names)

    def may_be_anywhere(self, guest):
        """A request got no answer, so it may have left a claim on any host."""
        self._visit(guest, self.nodes)

    def ever_in(self, zone, app):
        return {key for *where, key in self._visits if where == [zone, app]}

    def stays_in_its_zone(self, guest, node):
        return guest.id in self.guests and self.nodes[guest.host].zone == node.zone

    def truth(self):
        return self._states[-1][1:]

    def publish(self):
        """Have the source catch up."""
        self._shown = len(self._states) - 1

    def fail(self, why):
        """End the run. Nothing is raised here, where the package could catch it."""
        self.violation = self.violation or why
        self.note(f"VIOLATION: {why}")
        self.machine.stop()

    # What the source shows

    def read(self):
        machine = self.machine
        machine.step("before a read")
        if not self.answers:
            raise ServiceError("the source does not answer")
        reads = self._reads.setdefault(machine.process, [])
        at = machine.now - (self.random.random() * LAG if reads and self.chance(0.5) else 0)
        while self._shown + 1 < len(self._states) and self._states[self._shown + 1][0] <= at:
            self._shown += 1
        since, hosts, guests = self._states[self._shown]
        gaps = ()
        if self.hidden:
            whole = len(self.hidden) == len(self.nodes)
            targets = [each.target for each in guests if each.host in self.hidden and each.target]
            named = list(dict.fromkeys([*self.hidden, *targets]))
            gaps = (Gap("guests are hidden", hosts=() if whole else named),)
            guests = [each for each in guests if each.host not in self.hidden]
        elif len(reads) > 1 and self.chance(0.15):
            # Nobody could notice the lack of a guest that they have not just seen.
            known = [each for each in guests if all(each in read[2] for read in reads[-2:])]
            dropped = self.random.sample(known, min(len(known), self.random.randint(1, 2)))
            guests = [each for each in guests if each not in dropped]
            self.note(f"a read of {machine.process.name} lacks {[each.id for each in dropped]}")
        machine.wait(self.random.random() * (1.5 if self.chance(0.2) else 0.05))
        reads.append((machine.now, max(at, since), guests))
        machine.step("after a read")
        return Cluster(hosts, guests, [rule.stated for rule in self.rules], gaps=gaps)

    def known_to(self, process, at_most):
        """The time up to which a process answers for what others did: `at_most` seconds ago."""
        now = self.machine.now
        shown = [
            at for answered, at, _ in self._reads.get(process, ()) if answered < now - DIGESTED
        ]
        return max([now - at_most, *shown])

    # The judge

    def occupants(self, known):
        """What takes room, and what we answer for, if we know what happened up to `known`."""
        ours = (each for each in self.guests.values() if each.takes_room and each.touched < known)
        return [*ours, *self.promised.values()]

    def size(self, name, known):
        node = self.nodes[name]
        return node.shrunk[1] if node.shrunk[0] >= known else node.gib

    def overfills(self, name, known, starting=None):
        """Whether a host's guests are too many: all of them, or those that run and one more."""
        there = [each for each in self.occupants(known) if each.host == name]
        if starting:
            there = [starting, *(each for each in there if each.running)]
        return sum(each.gib for each in there) > self.size(name, known)

    def judge_arrival(self, what, guest, name, known):
        node = self.nodes[name]
        if node.patches:
            self.fail(f"{what}, which is being patched")
        if guest.touched >= known or not guest.takes_room:
            return
        others = [each for each in self.occupants(known) if each.id != guest.id]
        there = [each for each in others if name in (each.host, each.target)]
        gib = self.size(name, known)
        if (load := guest.gib + sum(each.gib for each in there)) > gib:
            self.fail(f"{what}: {load} GiB on {gib}, with {[each.id for each in there]}")
        if node.tainted and guest.app != "job":
            self.fail(f"{what}, which is tainted")
        for rule in self.rules:
            if why := rule.broken_by(self, guest, node, others):
                self.fail(f"{what}, against the rule {rule.stated.name}: {why}")

    def judge_interruption(self, what, guest, known):
        if BUDGET in self.rules and guest.app == "web" and guest.running and guest.touched < known:
            peers = (e for e in self.guests.values() if e.app == "web" and e is not guest)
            ours = (e for e in peers if e.touched < known and e.id not in self.promised)
            if down := [each.id for each in ours if each.target or not each.running]:
                self.fail(f"{what}, past the budget: {down} is down")

    def judge_downtime(self, name, known):
        on_it = (each for each in self.occupants(known) if name in (each.host, each.target))
        if hurt := [each.id for each in on_it if each.running]:
            self.fail(f"{name} is taken down with {hurt}")

    def promise(self, guest, name, known):
        promised = dataclasses.replace(guest, host=name, running=True)
        self.note(f"{promised} is promised {name}")
        self.judge_arrival(f"{guest.id} is promised {name}", promised, name, known)
        self.promised[guest.id] = promised
        self._visit(promised, [name])

    # What takes time, and goes on whether or not the process that asked for it lives

    def migrate(self, guest, target):
        wait, fails = self.machine.wait, self.chance(0.1)
        guest.target, guest.queued = target, self.chance(0.2)

        def work():
            if guest.queued:
                wait(self.random.random() * QUEUE)
            guest.queued = False
            self.changed()
            wait(MOVE_TIMEOUT + 4 if self.chance(0.08) else self.random.choice((0.5, 2, 4, 10)))
            arrives = not fails and self.nodes[guest.host].up and self.nodes[target].up
            guest.host, guest.target = target if arrives else guest.host, None
            self.changed(f"{guest.id} {'arrives' if arrives else 'stays'} on {guest.host}")

        self.machine.spawn(work)

    def patch(self, name):
        """The `--run` command. It returns a little before the host goes down."""
        machine, node = self.machine, self.nodes[name]
        machine.step("before its command")
        known, seconds = self.known_to(machine.process, FRESH), self.random.uniform(1, 4)
        self.note(f"{machine.process.name} patches {name}")
        self.judge_downtime(name, known)
        node.patches += 1

        def work():
            machine.wait(seconds + self.random.random() * 3)
            self.judge_downtime(name, known)
            node.up = False
            self.changed(f"{name} reboots")
            machine.wait(self.random.uniform(1, 6))
            if self.chance(0.3):
                node.gib = max(node.gib // 2, 8)
            node.up, node.patches = True, node.patches - 1
            self.changed(f"{name} is back, with {node.gib} GiB")
            self.publish()

        machine.spawn(work)
        machine.step("during its command")
        machine.wait(seconds)
        return not self.chance(0.1)

    def is_healthy(self, name):
        self.machine.step("at a health check")
        return self.nodes[name].up and not self.nodes[name].patches

    def owes_a_start(self, name):
        return any(each.stopped_by_us and each.host == name for each in self.guests.values())


class Driver:
    """The world, behind the contract. Every process has one."""

    def __init__(self, world):
        self._world, self._machine = world, world.machine

    def identity(self):
        return "the simulated cluster"

    def observe(self):
        return self._world.read()

    def move(self, resource, source, target, mode):
        world, machine = self._world, self._machine
        machine.step("before a move")
        what = f"{machine.process.name} moves {resource.id} from {source} to {target}"
        world.note(what)
        guest = world.guests.get(resource.id)
        if resource.id in world.promised:
            world.fail(f"{what}, though it is only promised")
        if mode == "recover":
            world.fail(f"{what} by starting a double, though nobody has fenced {source}")
        fragile = guest and guest.app == "web" and guest.running and guest.touched == NEVER
        if fragile and mode == "migrate":
            world.fail(f"{what} live, which loses it")
        if (
            guest is None
            or guest.host not in (source, target)
            or guest.target not in (None, target)
        ):
            raise MoveFailed("it is not there")
        if guest.host == source and guest.target is None:
            self._begin(what, guest, target)
        machine.step("during a move")
        end = machine.now + MOVE_TIMEOUT
        while guest.target and machine.now < end:
            machine.wait(0.5)
        if guest.target or world.chance(0.05):
            raise MoveTimeout("it has not been seen to arrive")
        if guest.host != target:
            raise MoveFailed("the migration broke off")
        machine.step("after a move")

    def _begin(self, what, guest, target):
        world = self._world
        if guest.pinned:
            world.fail(f"{what}, though it is pinned")
        known = world.known_to(self._machine.process, FRESH)
        world.judge_arrival(what, guest, target, known)
        world.judge_interruption(what, guest, known)
        if world.chance(0.05):
            raise TargetRefused(f"{target} will not have it")
        if world.chance(0.05):
            world.note("the request is lost")
            self._machine.wait(MOVE_TIMEOUT)
            raise MoveTimeout("it has not been seen to arrive")
        world.migrate(guest, target)

    def stop(self, resource):
        self._switch(resource, running=False)

    def start(self, resource):
        self._switch(resource, running=True)

    def _switch(self, resource, *, running):
        world, verb = self._world, "start" if running else "stop"
        self._machine.step(f"before a {verb}")
        guest = world.guests[resource.id]
        if not world.nodes[guest.host].up or world.chance(0.05):
            raise ServiceError(f"{guest.id} would not {verb}")
        if running and (guest.target or resource.host != guest.host):
            world.fail(f"a double of {guest.id} is started on {resource.host}")
        if running and world.nodes[guest.host].patches:
            world.fail(f"{guest.id} is started on {guest.host}, which is being patched")
        known = world.known_to(self._machine.process, FRESH)
        if not running and guest.running:
            world.judge_interruption(f"{guest.id} is stopped", guest, known)
            if world.overfills(guest.host, known):
                world.fail(f"{guest.id} is stopped, though {guest.host} could not take it back")
        starts = running and not guest.running
        if starts and world.overfills(guest.host, known, starting=guest):
            world.fail(f"{guest.id} is started on {guest.host}, which has no room for it")
        if guest.running != running:
            guest.running, guest.stopped_by_us, guest.lost_its_room = running, not running, False
        world.changed(f"{self._machine.process.name} {verb}s {guest.id}")
        world.publish()
        self._machine.step(f"after a {verb}")


class ClosingDriver(Driver):
    """For a platform that has a maintenance mode."""

    def close_host(self, name):
        self._set_mode(name, closed=True)

    def reopen_host(self, name):
        self._set_mode(name, closed=False)

    def _set_mode(self, name, *, closed):
        world, verb = self._world, "close" if closed else "reopen"
        self._machine.step(f"before it can {verb} a host")
        if world.chance(0.05):
            raise ServiceError(f"{name} would not {verb}")
        world.nodes[name].closed = closed
        world.changed(f"{self._machine.process.name} {verb}s {name}")
        self._machine.step(f"after it could {verb} a host")
