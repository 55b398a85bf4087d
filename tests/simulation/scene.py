"""One seed: a world, everyone who acts on it at once, its faults, and the verdict at the end.

To replay a seed and print its history: python -m tests.simulation SEED
"""

import contextlib
import functools
import logging
import os
import random
import tempfile
import traceback
from pathlib import Path
from unittest import mock

from placement_sched import HostManager, Scheduler, load_config, planning
from placement_sched.acting.claims import is_claim
from placement_sched.acting.record import SharedRecord
from placement_sched.control import maintain
from placement_sched.exceptions import Refused, ServiceError
from placement_sched.service.placing import parse_request
from placement_sched.service.runtime import PlacementService
from tests.simulation.machine import Machine, Process
from tests.simulation.rules import RULES
from tests.simulation.world import (
    LAG,
    MOVE_TIMEOUT,
    NEVER,
    QUEUE,
    ClosingDriver,
    Driver,
    Guest,
    Node,
    World,
)

# Seconds: for how long things go wrong, and by when all must be over.
FAULTS, END = 40.0, 900.0
INTERVAL, MAX_AGE, CLAIM_TIME = 10.0, 15.0, 20.0
OPTIONS = f"""
[placement_sched_service]
interval = {INTERVAL}
claim_time = {CLAIM_TIME}
[placement_sched_control]
survive = {{}}
max_age = {MAX_AGE}
back_off = 5
health_timeout = 40
settle_time = 8
[placement_sched_apply]
move_timeout = {MOVE_TIMEOUT}
max_parallel = 2
"""
SIZES, APPS = (4, 8, 8, 12, 16), ("db", "web", "job", "batch")


@functools.cache
def _conf(survive):
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "options.conf").write_text(OPTIONS.format(survive))
        return load_config(Path(folder, "options.conf"))


def simulate(seed):
    """Run a seed. Its `violation` is None if all went well, and `history` says what happened."""
    memory = "/dev/shm" if os.access("/dev/shm", os.W_OK) else None
    with (
        tempfile.TemporaryDirectory(dir=memory) as folder,
        mock.patch.dict(os.environ, STATE_DIRECTORY=folder),
        mock.patch("tempfile.tempdir", folder),
    ):
        scene = Scene(seed, Path(folder))
        with scene.machine.installed(), _logged(scene):
            scene.play()
    return scene


@contextlib.contextmanager
def _logged(scene):
    """An error that the service only logs, to go on with its next round, is a violation too."""

    class Listener(logging.Handler):
        def handle(self, record):
            if record.exc_info:
                scene.world.fail("".join(traceback.format_exception(record.exc_info[1])))

    logger = logging.getLogger("placement_sched")
    with mock.patch.multiple(logger, handlers=[Listener()], propagate=False):
        yield


class Scene:
    def __init__(self, seed, folder):
        self.seed, self._folder, self.history = seed, folder, []
        self.random = random.Random(seed)
        self.machine = Machine(self.random, self.note)
        self.world = self._draw_world()
        self._services, self._running = {}, 0
        self._quiet_until, self._has_been_served, self._evacuated = 0.0, False, set()
        self._driver = ClosingDriver if self.random.random() < 0.25 else Driver
        # Checking losses would be half of all the work, and has tests of its own.
        self._survive = None if self.random.random() < 0.15 else 0
        self._conf = _conf(int(self._survive is None))

    def note(self, what):
        what = what.replace(str(self._folder), "")
        self.history.append(f"{self.machine.now:7.2f} {what}")

    @property
    def violation(self):
        return self.world.violation

    def __str__(self):
        return "\n".join([f"seed {self.seed}", *self.history])

    def _draw_world(self):
        draw = self.random
        nodes = [
            Node(name, draw.choice((32, 32, 48)), f"z{number % 2}")
            for number, name in enumerate("abcd"[: draw.randint(3, 4)])
        ]
        nodes[2].tainted = draw.random() < 0.15
        guests = []
        for node in nodes:
            room = node.gib * draw.uniform(0.3, 0.8)
            while (gib := draw.choice(SIZES)) <= room:
                guest = Guest(f"g{len(guests)}", gib, draw.choice(APPS), node.name)
                guest.running, guest.pinned = draw.random() < 0.8, draw.random() < 0.06
                guests.append(guest)
                room -= gib
        rules = [rule for rule in RULES if draw.random() < 0.3]
        for node in nodes:
            own = ", ".join(str(guest) for guest in guests if guest.host == node.name)
            self.note(
                f"{node.name}, {node.gib} GiB in {node.zone}{', tainted' * node.tainted}: {own}"
            )
        self.note(f"rules: {[rule.stated.name for rule in rules]}")
        return World(self.machine, nodes, guests, rules)

    def play(self):
        self.machine.spawn(self._direct)
        try:
            if not self.machine.run(until=END) and not self.violation:
                self.world.violation = "a run never finished"
        except Exception:
            self.world.violation = traceback.format_exc()
            self.note(self.violation)

    def _direct(self):
        draw, machine = self.random, self.machine
        executes = draw.random() < 0.6
        for name in ["service", "standby"][: draw.choices((0, 1, 2), (1, 8, 1))[0]]:
            late = draw.uniform(0, 20) * (draw.random() < 0.15)
            machine.spawn(functools.partial(self._serve, name, executes), after=late)
        cast = [functools.partial(self._provision, f"new{n}") for n in range(draw.randint(1, 5))]
        cast += [self._disturb] * draw.randint(1, 5)
        cast += draw.choice([[self._maintain], [self._maintain], [self._apply], []])
        cast += [self._apply] * (draw.random() < 0.15)
        for actor in cast:
            self._begin(actor, after=draw.uniform(0, FAULTS * 0.6))
        machine.wait(FAULTS)
        self.world.faulty = machine.kills = False
        self.note("the faults end")
        while self._running or any(guest.target for guest in self.world.guests.values()):
            machine.wait(1)
        self._judge_the_end()

    def _begin(self, actor, after):
        def work():
            actor()
            self._running -= 1

        self._running += 1
        self.machine.spawn(work, after=after)

    def _process(self, name, steps):
        """A process that may be killed, at any of about so many steps."""
        return Process(name, self.random.randrange(steps) if self.world.chance(0.4) else None)

    def _call(self, process, work):
        """Have a process do something, and return the result; None if it dies first."""
        result, waiting = [], process.mourners

        def task():
            result.append(work())
            self.machine.notify(waiting)

        self.machine.spawn(task, process)
        while process.alive and not result:
            self.machine.wait(among=waiting)
        return result[0] if result else None

    # The service and its clients

    def _serve(self, name, executes):
        """As systemd does: start it again whenever it has ended."""

        def start():
            with contextlib.suppress(ServiceError):
                url = f"libvirt://{name}"  # only a name: all goes through our driver
                driver = self._driver(self.world)
                service = PlacementService(url, driver, self._conf, execute=executes)
                service.start()
                return service

        while True:
            # Before the cluster's first service there is no record, and so none of a queued move.
            while not self._has_been_served and any(g.queued for g in self.world.guests.values()):
                self.machine.wait(0.5)
            process = self._process(name, 50)
            if service := self._call(process, start):
                self.note(f"{name} is up, and {'acts' if executes else 'advises'}")
                self._services[name], self._has_been_served = (process, service), True
                while process.alive:
                    self.machine.wait(among=process.mourners)
                del self._services[name]
            self.machine.wait(self.random.uniform(0.5, 4))

    def _ask(self, question):
        """Put a question to any service. Return None if there is none, or if it dies."""
        if not self._services:
            return None
        process, service = self.random.choice(list(self._services.values()))
        return self._call(process, lambda: (question(service), process))

    def _provision(self, key):
        """Claim room, and then build the guest as `qm clone` does, or think better of it."""
        draw, world, machine = self.random, self.world, self.machine
        guest = Guest(key, draw.choice(SIZES), draw.choice(APPS))
        body = {"id": key, "demand": {"memory": f"{guest.gib}GiB"}}
        body["labels"] = {"app": guest.app, "shard": guest.shard}
        body |= {"tolerates": ["jobs"] * (guest.app == "job"), "live_migration": guest.app != "web"}
        body["survive"], asked_at = self._survive, machine.now
        known = min(
            (world.known_to(p, MAX_AGE + INTERVAL + LAG + 1) for p, _ in self._services.values()),
            default=-1,
        )
        # A client whose answer was lost asks again, and may get what was decided the first time.
        while not (reply := self._ask(lambda s: s.place_each([parse_request(body)])[0])):
            world.may_be_anywhere(guest)
            machine.wait(1)
            if machine.now > asked_at + 5:
                return
        answer = reply[0]
        if answer.status != 201:
            self.note(f"{key} gets {answer.status}: {answer.body['error'].splitlines()[0]}")
            if answer.status not in (409, 503):
                world.fail(f"{key} got {answer}")
            return
        guest.host = answer.body["host"]
        world.promise(guest, guest.host, known)
        left, fate = asked_at + CLAIM_TIME - machine.now, draw.random()
        if fate < 0.15:
            machine.wait(left)
            self.note(f"the promise to {key} lapses")
            del world.promised[key]
            return
        machine.wait(draw.uniform(0, left - LAG - 1))
        if fate < 0.3 or not world.nodes[guest.host].up:
            self.note(f"{key} is given back")
            del world.promised[key]
            self._ask(lambda service: service.claims.give_back(key))
            return
        world.guests[key] = guest
        world.changed(f"{key} is created, stopped")
        machine.wait(draw.choice((0.5, 3, 12, 25)))
        if draw.random() < 0.3:
            self._ask_again(guest, body)
        guest.running = True
        del world.promised[key]
        world.changed(f"{key} starts")
        if draw.random() < 0.3:
            self.note(f"{key} is confirmed")
            self._ask(lambda service: service.claims.confirm(key))
        if draw.random() < 0.3:
            self._ask_again(guest, body)

    def _ask_again(self, guest, body):
        """As Terraform does with every plan. Given a second host, it would build a double."""
        reply = self._ask(lambda service: service.place_each([parse_request(body)])[0])
        if reply and reply[0].status == 201 and reply[0].body["host"] != guest.host:
            self.world.fail(f"a double of {guest.id} is promised {reply[0].body['host']}")

    # The operator's commands

    def _command(self, name, work):
        """Run a command in a process of its own, with the controller paused if it is in the way."""

        def run():
            driver = self._driver(self.world)
            try:
                return work(Scheduler(HostManager(driver.observe(), self._conf)), driver)
            except (Refused, ServiceError) as error:
                return error

        for _ in range(int(END)):
            self.machine.wait(self._quiet_until - self.machine.now)
            result = self._call(self._process(name, 60), run)
            if not isinstance(result, Refused):
                break
            self._ask(lambda service: service.controller.pause())
            self.machine.wait(3)
        if result is None:
            self._quiet_until = self.machine.now + QUEUE  # no person is quicker
        elif isinstance(result, Exception):
            self.note(f"{name} fails: {result}")
            result = None
        else:
            self.note(f"{name} ends {result.status}: {getattr(result, 'reason', '')}")
        self._ask(lambda service: service.controller.resume())
        return result

    def _maintain(self):
        draw, world = self.random, self.world
        hosts, journal = (
            draw.sample(list(world.nodes), draw.randint(1, 2)),
            self._folder / "journal",
        )

        def run(abort, scheduler, driver):
            arguments = {"health": world.is_healthy, "journal": journal, "stop_stranded": True}
            arguments["survive"] = self._survive
            arguments["on_step"] = lambda line: self.note(f"  maintain says: {line}")
            return maintain(
                scheduler, driver, hosts, world.patch, execute=True, abort=abort, **arguments
            )

        failures = 0
        world.ever_out.update(hosts)
        while failures < 6:
            calm = not world.faulty and not world.promised
            abort = journal.exists() and (failures >= 2 or world.chance(0.1))
            result = self._command(f"maintain{' --abort' * abort}", functools.partial(run, abort))
            if not journal.exists() and (result is not None or calm):
                return
            failures += calm
            self.machine.wait(draw.uniform(0.5, 8))
        world.fail("a maintenance can neither go on nor be aborted")

    def _apply(self):
        """Plan, make coffee, and apply; and again, if that run was cut short."""
        draw, world = self.random, self.world
        host = draw.choice(list(world.nodes))

        def plan(scheduler, driver):
            with SharedRecord(scheduler.manager, driver=driver) as record:
                return planning.evacuate(record.view(scheduler), [host], survive=self._survive)

        def run(scheduler, driver):
            return planning.apply(planned, scheduler, driver)

        world.ever_out.add(host)
        self._evacuated.add(host)
        planned = self._command(f"evacuate {host}", plan)
        while planned and planned.moves:
            self.machine.wait(draw.uniform(0.5, 8))
            calm, result = not world.faulty, self._command("apply", run)
            if calm or (result is not None and result.status != "failed"):
                return

    # What happens behind everyone's back

    def _disturb(self):
        kinds = {self._start_or_stop: 6, self._hide: 2, self._crash: 1, self._shrink: 1}
        kinds |= {self._step_clock: 2, self._cut_off: 1}
        self.random.choices(list(kinds), list(kinds.values()))[0]()

    def _start_or_stop(self):
        world = self.world
        stopped = self.random.random() < 0.7
        guests = [
            each
            for each in world.guests.values()
            if each.running != stopped and not each.target and each.id not in world.promised
            if world.nodes[each.host].up and not world.owes_a_start(each.host)
        ]
        if guests:
            guest = self.random.choice(guests)
            guest.running, guest.touched = stopped, self.machine.now
            world.changed(f"an operator {'starts' if stopped else 'stops'} {guest.id}")

    def _hide(self):
        names = list(self.world.nodes)
        self.world.hidden = self.random.sample(names, self.random.choice((1, len(names))))
        self.note(f"the guests of {self.world.hidden} are hidden")
        self.machine.wait(self.random.uniform(3, 16))
        self.world.hidden = ()
        self.note("no guests are hidden")

    def _cut_off(self):
        self.world.answers = False
        self.note("the source goes silent")
        self.machine.wait(self.random.uniform(3, 16))
        self.world.answers = True
        self.note("the source answers")

    def _crash(self):
        node = self.random.choice(list(self.world.nodes.values()))
        if node.up and not node.patches:
            node.up = False
            self.world.ever_out.add(node.name)
            self.world.changed(f"{node.name} crashes")
            self.machine.wait(self.random.uniform(3, 16))
            node.up = node.up or not node.patches
            self.world.changed(f"{node.name} is up, with its guests")

    def _shrink(self):
        node = self.random.choice(list(self.world.nodes.values()))
        if node.shrunk[1] == 0:
            node.shrunk, node.gib = (self.machine.now, node.gib), node.gib // 2
            self.world.changed(f"{node.name} shrinks to {node.gib} GiB")

    def _step_clock(self):
        self.machine.clock_error += (step := self.random.choice((3600, 3600, -3600)))
        self.note(f"the wall clock steps by {step} s")

    # The end

    def _judge_the_end(self):
        world = self.world
        ours = (each for each in world.guests.values() if each.stopped_by_us)
        if stopped := [each.id for each in ours if not each.lost_its_room]:
            world.fail(f"{stopped} is left stopped")
        if closed := {n.name for n in world.nodes.values() if n.closed} - self._evacuated:
            world.fail(f"{sorted(closed)} is left closed")
        # A guest that ran only between two reads keeps its claim, until someone gives that back.
        for guest in world.guests.values():
            if guest.touched > NEVER and not guest.running:
                self._ask(lambda service, key=guest.id: service.claims.give_back(key))
        # A lost move is given up after twice the time-out, and a lagging one after a minute.
        deadline = self.machine.now + 2 * MOVE_TIMEOUT + 60 + 3 * INTERVAL
        while self._services and (wrong := self._ask(self._wrong_in_books)[0]):
            if self.machine.now > deadline:
                world.fail(f"the books never match the world: {wrong}")
            self.machine.wait(INTERVAL / 2)

    def _wrong_in_books(self, service):
        def facts(hosts, guests):
            return {(h.name, h.state, h.capacity["memory"]) for h in hosts} | {
                (r.id, r.host, r.target, r.state, is_claim(r)) for r in guests
            }

        books, (hosts, guests) = service.manager.snapshot(), self.world.truth()
        with SharedRecord(service.manager) as record:
            closed = {(name, "closed") for name in record.closed()}
        return sorted(facts(books.hosts, books.resources) ^ facts(hosts, guests) | closed, key=str)
