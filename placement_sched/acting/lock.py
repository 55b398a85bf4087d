"""The acting lock: of all who could move a cluster's resources, one at a time does."""

import contextlib
import hashlib
import os
import tempfile
import threading
from collections.abc import Callable
from pathlib import Path
from typing import Protocol, Self

from oslo_config import cfg

from placement_sched.acting.controller.opts import CONTROL
from placement_sched.cluster.host_manager import HostManager
from placement_sched.conf import bad_option, option, prepared
from placement_sched.drivers import calls
from placement_sched.drivers.routing import driver_name_of, load_driver, scheme_of
from placement_sched.exceptions import Refused, ServiceError
from placement_sched.stores.sql.lock import ServerLock
from placement_sched.stores.sql.store import SERVER_SCHEMES
from placement_sched.support import extras
from placement_sched.support.file_lock import FileLock
from placement_sched.support.textfile import StrPath
from placement_sched.support.wording import redacted

HELD_ELSEWHERE = "another controller, apply or maintain holds the acting lock"


def is_database(source: StrPath | None) -> bool:
    return source is not None and scheme_of(source) in ("sqlite", *SERVER_SCHEMES)


def state_store(conf: cfg.ConfigOpts) -> str | None:
    """Return the option `state_store`, checked."""
    url: str | None = option(conf, "state_store", CONTROL) or None
    if url and not is_database(url):
        raise bad_option(conf, "state_store", "expected a URL such as sqlite:///state.db", CONTROL)
    return url


class ActingLock:
    """Keeps apart those who act on the cluster at these paths or URLs, or on `state_store`.

    A cluster is also locked by its `identity`, so that all of its addresses share one lock. That
    is asked of `driver`, or else of the driver that serves the URL.

    A store on a database server is locked for every machine, and all else for this one. The lock
    ends with its process, however that ends. As a context manager it raises `Refused` if another
    holds it. While a program holds it, one call of `apply` or `maintain` at a time may borrow it.
    """

    # Whether those calls may borrow it. One who acts under the lock itself turns this off.
    lends = True

    def __init__(
        self, *sources: StrPath, conf: cfg.ConfigOpts | None = None, driver: object = None
    ) -> None:
        conf = prepared(conf)
        self._mutex = threading.Lock()
        self._parts: dict[object, _Part] = {}
        for source in filter(None, (*sources, state_store(conf))):
            part = _part_for(source, conf)
            self._parts.setdefault(part.key, part)
        # The drivers that have yet to name their cluster, which may be away just now.
        self._unasked = [driver]
        if not calls.implements(driver, "identity"):
            served = ((driver_name_of(source), str(source)) for source in sources)
            self._unasked = [load_driver(name, conf, cluster=url) for name, url in served if name]

    def acquire(self) -> bool:
        """Take the lock, or check that it is still ours, without waiting. Return whether it is."""
        with self._mutex, contextlib.ExitStack() as on_failure:
            on_failure.callback(self._release)
            while self._unasked:
                if name := _identity(self._unasked[-1]):
                    part = _named_lock(name)
                    self._parts.setdefault(part.key, part)
                self._unasked.pop()
            if not all(map(self._take, self._parts.values())):
                return False
            on_failure.pop_all()
            return True

    def _take(self, part: "_Part") -> bool:
        if (held := part.acquire()) and self.lends:
            _lendable.setdefault(part.key, _Loan(part))
        return held

    def release(self) -> None:
        """Let go of the lock, if it is held."""
        with self._mutex:
            self._release()

    def _release(self) -> None:
        for key, part in self._parts.items():
            if (loan := _lendable.get(key)) and loan.part is part:
                del _lendable[key]
            part.release()

    def __enter__(self) -> Self:
        if not self.acquire():
            raise Refused(f"{HELD_ELSEWHERE}; wait for that run to end, or pause the controller")
        return self

    def __exit__(self, *exception: object) -> None:
        self.release()


class CallLock(ActingLock):
    """The lock for one call of the library. It borrows the parts that the program holds."""

    lends = False

    def __init__(self, manager: HostManager, driver: object) -> None:
        super().__init__(*filter(None, [manager.session.url]), conf=manager.conf, driver=driver)
        self._loans: dict[object, _Loan] = {}

    def _take(self, part: "_Part") -> bool:
        if part.key in self._loans:
            return _lendable.get(part.key) is self._loans[part.key]
        if (loan := _lendable.get(part.key)) is None:
            return part.acquire()
        if taken := loan.out.acquire(blocking=False):
            self._loans[part.key] = loan
        return taken

    def _release(self) -> None:
        while self._loans:
            self._loans.popitem()[1].out.release()
        super()._release()


class _Loan:
    def __init__(self, part: "_Part") -> None:
        self.part, self.out = part, threading.Lock()


# By key, the parts of the locks that this program holds. A forked child holds none of its own.
_lendable: dict[object, _Loan] = {}
if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_lendable.clear)


def objection_of(lock: ActingLock | None) -> Callable[[], str | None]:
    """Return a check to make before each move: a lock ends when its connection does."""
    return lambda: None if lock is None or lock.acquire() else "the acting lock was lost"


class _Part(Protocol):
    """The lock on one source. Two parts with the same key would lock each other out."""

    key: object

    def acquire(self) -> bool: ...

    def release(self) -> None: ...


def _part_for(source: StrPath, conf: cfg.ConfigOpts) -> _Part:
    scheme = scheme_of(source)
    if scheme in SERVER_SCHEMES:
        return ServerLock(str(source), conf)
    if scheme == "sqlite":
        return _FileLock(Path(f"{_database_file(source)}-acting"))
    return _named_lock(short_name(source))


def _named_lock(name: str) -> _Part:
    # A cluster file's folder may be read-only, and an API has none.
    return _FileLock(Path(tempfile.gettempdir(), f"placement-sched-{name}.lock"))


def _database_file(url: StrPath) -> Path:
    extras.require("sqlalchemy", "sql", "a SQLite store")
    from placement_sched.stores.sql.sqlite import path_of

    return path_of(str(url)).resolve()


def short_name(source: StrPath, driver: object = None) -> str:
    """Return a name for a cluster that is fit for a file and holds no secret.

    It goes by the driver's `identity` if there is one, and else by the path or URL.
    """
    if name := _identity(driver):
        return name
    if scheme_of(source) is None:
        return digest(os.path.realpath(source))
    if scheme_of(source) == "sqlite":
        return digest(str(_database_file(source)))
    return digest(redacted(str(source)).rstrip("/"))


def _identity(driver: object) -> str | None:
    name = calls.ask(driver, "identity")
    return digest(f"cluster {name}") if name else None


def digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


class _FileLock:
    def __init__(self, path: Path) -> None:
        self.key: object = path
        self._lock = FileLock(path)

    def acquire(self) -> bool:
        try:
            return self._lock.acquire()
        except OSError as error:
            raise ServiceError(f"{self.key}: cannot lock: {error.strerror}") from None

    def release(self) -> None:
        self._lock.release()
