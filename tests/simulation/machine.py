"""A simulated machine: processes with threads, a clock, file locks and a database.

Threads are greenlets, and only one runs at a time. It goes on until it waits, or until it reaches
a step that others could notice. Which one runs next follows from the seed alone. While a machine
is installed, the package's modules get its `time` and `threading` in place of Python's.
"""

import contextlib
import fcntl
import heapq
import itertools
import os
import sys
import threading
import time
from types import SimpleNamespace
from unittest import mock

import greenlet

from placement_sched.framework.store import News, TryAgain

EPOCH = 1_800_000_000.0


class Process:
    def __init__(self, name, steps_left=None):
        self.name, self.alive, self.locks = name, True, set()
        # It is killed at this many steps from now.
        self.steps_left = steps_left
        # The tasks to wake when it dies.
        self.mourners = []


class Machine:
    def __init__(self, random, note):
        self.random, self.note = random, note
        self.now = self.clock_error = 0.0
        self.kills = True
        self.databases = {}
        self._queue, self._numbers, self._tasks = [], itertools.count(), []
        self._main, self._over = greenlet.getcurrent(), False
        self.outside = Process("world")

    @property
    def process(self):
        return getattr(greenlet.getcurrent(), "process", self.outside)

    def spawn(self, work, process=None, after=0.0):
        task = greenlet.greenlet(work, self._main)
        task.process, task.turn = process or self.outside, 0
        self._tasks.append(task)
        self._wake(task, after)
        return task

    def _wake(self, task, after=0.0):
        heapq.heappush(self._queue, (self.now + after, next(self._numbers), task, task.turn))

    def run(self, until):
        """Run until the first task ends, and return whether it did so by this time."""
        first = self._tasks[0]
        while self._queue and not first.dead and self.now <= until:
            at, _, task, turn = heapq.heappop(self._queue)
            if task.turn == turn and task.process.alive:
                self.now, task.turn = at, turn + 1
                task.switch()
        return first.dead

    def stop(self):
        """Let nothing run any more."""
        self._queue.clear()
        self.wait()

    def wait(self, seconds=None, among=None):
        """Wait for so long, or until `notify` is called with the list `among`."""
        task = greenlet.getcurrent()
        if self._over:
            raise greenlet.GreenletExit
        if seconds is not None:
            self._wake(task, max(seconds, 1e-6))
        if among is not None:
            among.append((task, task.turn))
        self._main.switch()

    def notify(self, waiting):
        for task, turn in waiting:
            if task.turn == turn:
                self._wake(task)
        waiting.clear()

    def step(self, what):
        """A moment at which the process may die, and at which others may come between."""
        process = self.process
        if process.steps_left is not None and self.kills:
            process.steps_left -= 1
            if process.steps_left < 0:
                self.kill(process, what)
                self.wait()
        self.wait(self.random.random() * (0.4 if self.random.random() < 0.1 else 0.002))

    def kill(self, process, what):
        """As SIGKILL: no handler runs, and only its locks go."""
        self.note(f"{process.name} is killed {what}")
        process.alive = False
        self.notify(process.mourners)
        for descriptor in process.locks:
            _FLOCK(descriptor, fcntl.LOCK_UN)

    @contextlib.contextmanager
    def installed(self):
        fakes = {"time": _time(self), "threading": _threading(self)}
        patches = [(vars(module), name) for module, name in _users()]
        descriptors = set()

        def flock(descriptor, operation):
            _FLOCK(descriptor, operation)
            descriptor = descriptor if isinstance(descriptor, int) else descriptor.fileno()
            self.process.locks.add(descriptor)
            descriptors.add(descriptor)

        def close(descriptor):
            self.process.locks.discard(descriptor)
            descriptors.discard(descriptor)
            _CLOSE(descriptor)

        with (
            mock.patch("fcntl.flock", flock),
            mock.patch("os.close", close),
            mock.patch("os.fsync", lambda _: self.step("at a write to a file")),
            mock.patch("placement_sched.framework.store.load_class", lambda *_: self._open_store),
            # The pause after a lost write is the one thing that the package leaves to chance.
            mock.patch("random.SystemRandom", lambda: self.random),
        ):
            try:
                for names, name in patches:
                    names[name] = fakes[name]
                yield
            finally:
                self._over = True
                for task in self._tasks:
                    with contextlib.suppress(Exception):  # from the handlers of the dead
                        task.throw()
                for descriptor in descriptors:
                    with contextlib.suppress(OSError):
                        _CLOSE(descriptor)
                for names, name in patches:
                    names[name] = sys.modules[name]

    def _open_store(self, url, conf, kinds):
        return _Store(self, self.databases.setdefault(url, _Database()), kinds)


_FLOCK, _CLOSE = fcntl.flock, os.close
_found = {}


def _users():
    """The package's modules that use `time` or `threading`, each with that name."""
    if len(sys.modules) not in _found:
        _found[len(sys.modules)] = [
            (module, real.__name__)
            for name, module in sys.modules.items()
            if name.startswith("placement_sched")
            for real in (time, threading)
            if vars(module).get(real.__name__) is real
        ]
    return _found[len(sys.modules)]


def _time(machine):
    """Computing takes no time, so a planner's answer does not depend on the processor."""
    return SimpleNamespace(
        time=lambda: EPOCH + machine.now + machine.clock_error,
        monotonic=lambda: machine.now,
        perf_counter=lambda: machine.now,
        # To work that paces itself by its cost, all seems dear. That keeps a seed quick.
        thread_time=itertools.count(0, 100).__next__,
        sleep=machine.wait,
    )


def _threading(machine):
    class Lock:
        """Reentrant, which a correct program cannot tell from a plain lock by waiting."""

        def __init__(self):
            self.owner, self.depth, self.waiting = None, 0, []

        def acquire(self, blocking=True):
            task = greenlet.getcurrent()
            while self.depth and self.owner is not task:
                if not blocking:
                    return False
                machine.wait(among=self.waiting)
            self.owner, self.depth = task, self.depth + 1
            return True

        def release(self, *_):
            self.depth -= 1
            if self.waiting and not self.depth:
                machine.notify(self.waiting)

        def locked(self):
            return self.depth > 0

        __enter__, __exit__ = acquire, release

    class Condition(Lock):
        def __init__(self):
            super().__init__()
            self.sleepers = []

        def wait_for(self, predicate, timeout=None):
            end = None if timeout is None else machine.now + timeout
            while not predicate() and (end is None or machine.now < end):
                self.release()
                machine.wait(end and end - machine.now, self.sleepers)
                self.acquire()
            return predicate()

        def notify_all(self):
            machine.notify(self.sleepers)

    class Event:
        def __init__(self):
            self.flag, self.waiting = False, []

        def is_set(self):
            return self.flag

        def set(self):
            self.flag = True
            machine.notify(self.waiting)

        def clear(self):
            self.flag = False

        def wait(self, timeout=None):
            if not self.flag:
                machine.wait(timeout, self.waiting)
            return self.flag

    class Thread:
        def __init__(self, target, args=(), **_):
            self.target, self.args, self.started, self.ended = target, args, False, Event()

        def start(self):
            def work():
                self.target(*self.args)
                self.ended.set()

            self.started = True
            machine.spawn(work, machine.process)

        def is_alive(self):
            return self.started and not self.ended.is_set()

        def join(self):
            self.ended.wait()

    ours = {"Lock": Lock, "RLock": Lock, "Condition": Condition, "Event": Event, "Thread": Thread}
    return SimpleNamespace(**vars(threading) | ours)


class _Database:
    def __init__(self):
        self.log, self.values, self.turn_of = [], {}, None


class _Store:
    """Serial, as SQLite is: a write is refused if any other came after its author's last read."""

    name, serial = "the simulated store", True

    def __init__(self, machine, database, kinds):
        self._machine, self._database, self._kinds = machine, database, set(kinds)
        self._process = machine.process

    def pull(self, cursor):
        log = self._database.log
        if cursor == len(log):
            return News(cursor)
        if cursor is None:
            changes = [(*where, data) for where, data in self._database.values.items()]
        else:
            latest = {change[:2]: change for write in log[cursor:] for change in write}
            changes = list(latest.values())
        ours = [change for change in changes if change[0] in self._kinds]
        return News(len(log) or None, ours, whole=cursor is None)

    def push(self, changes, cursor):
        database = self._database
        self._machine.step("before a commit")
        self._await_turn()
        if (cursor or 0) != len(database.log):
            raise TryAgain("another process wrote first")
        database.log.append(changes)
        for kind, key, data in changes:
            if data is None:
                database.values.pop((kind, key), None)
            else:
                database.values[kind, key] = data
        cursor, database.turn_of = len(database.log), None
        self._machine.step("after a commit")
        return cursor

    def _await_turn(self):
        while (other := self._database.turn_of) not in (None, self) and other._process.alive:
            self._machine.wait(0.02)

    @contextlib.contextmanager
    def turn(self):
        self._await_turn()
        self._database.turn_of = self
        try:
            yield
        finally:
            if self._database.turn_of is self:
                self._database.turn_of = None

    def close(self):
        pass
