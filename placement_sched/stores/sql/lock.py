"""The acting lock of a store on a database server. It holds for every machine."""

import contextlib
import threading
import weakref

from oslo_config import cfg

from placement_sched.exceptions import ServiceError
from placement_sched.framework.store import TryAgain
from placement_sched.stores.settings import Settings
from placement_sched.stores.sql.store import server_at


class ServerLock:
    """Has a connection of its own, and while it is held, a thread that keeps it alive.

    Servers and proxies hang up on idle connections, and on Galera the lock is a row that expires.
    """

    def __init__(self, url: str, conf: cfg.ConfigOpts) -> None:
        self._database = server_at(url, Settings.of(conf))
        # Two locks with the same key would lock each other out.
        self.key: object = self._database.name, url.partition("?")[2]
        self._mutex, self._released = threading.Lock(), threading.Event()

    def acquire(self) -> bool:
        """Take the lock, or check that it is still ours, without waiting. Return whether it is."""
        with self._mutex:
            database = self._database
            was_held, database.holds_lock = database.holds_lock, False
            with contextlib.suppress(TryAgain):
                database.holds_lock = database.try_acting_lock(was_held)
            if database.holds_lock and not was_held:
                self._released.set()
                self._released = threading.Event()
                pause = database.settings.timeout / 3
                arguments = (weakref.ref(self), self._released, pause)
                threading.Thread(target=_keep_alive, args=arguments, daemon=True).start()
            return database.holds_lock

    def renew(self) -> None:
        """If the lock turns out to be lost, it is for the next `acquire` to say so."""
        with self._mutex, contextlib.suppress(TryAgain, ServiceError):
            if self._database.holds_lock:
                self._database.try_acting_lock(True)

    def release(self) -> None:
        with self._mutex:
            self._released.set()
            # Hanging up frees it too, but only once the server has noticed.
            if self._database.holds_lock:
                with contextlib.suppress(TryAgain, ServiceError):
                    self._database.free_acting_lock()
            self._database.holds_lock = False
            self._database.disconnect()


def _keep_alive(lock: "weakref.ref[ServerLock]", released: threading.Event, pause: float) -> None:
    while not released.wait(pause) and (alive := lock()):
        alive.renew()
        del alive  # a lock that its owner drops must end
