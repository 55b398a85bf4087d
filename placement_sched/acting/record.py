"""The shared record, through which all who act on one cluster see each other's intentions.

It is the store in which the service keeps the cluster and its claims. Commands read the claims
from it, and write there the moves that they begin and the hosts that they close. Each side writes
before it reads, and the store takes writes one at a time, so of two rivals one always sees the
other.
"""

import contextlib
import importlib.util
import os
import sys
import tempfile
import threading
from collections.abc import Callable, Collection, Iterable, Mapping
from pathlib import Path
from typing import Any, ClassVar, Self
from urllib.parse import quote

from oslo_config import cfg

from placement_sched.acting.claims import as_claim, is_claim, pinned
from placement_sched.acting.lock import is_database, short_name, state_store
from placement_sched.cluster import transitions
from placement_sched.cluster.host_manager import HostManager
from placement_sched.cluster.state import ClusterState
from placement_sched.drivers import calls
from placement_sched.drivers.routing import driver_name_of, is_store, load_driver, scheme_of
from placement_sched.exceptions import InvalidInput
from placement_sched.framework.session import Session, with_store
from placement_sched.framework.store import open_store
from placement_sched.model import Cluster, Resource
from placement_sched.model.cluster import Setting
from placement_sched.scheduling.scheduler import Scheduler
from placement_sched.stores.transfer import PlainState
from placement_sched.support import extras
from placement_sched.support.file_lock import FileLock
from placement_sched.support.textfile import StrPath, read_text
from placement_sched.support.wording import redacted

# Where the packaged systemd unit keeps its state. Commands look there too.
_MACHINE_FOLDER = Path("/var/lib/placement-sched")
_ADDRESS = ".address"


def state_folder() -> Path:
    """Return systemd's state directory for this unit, or else the user's. It may not exist yet."""
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    return Path(os.environ.get("STATE_DIRECTORY") or Path(home, "placement-sched")).absolute()


def file_for(source: StrPath, driver: object, conf: cfg.ConfigOpts) -> Path:
    """Return the SQLite file of a cluster that has no other store. It may not exist yet."""
    with contextlib.ExitStack() as stack:
        if not calls.implements(driver, "identity") and (served := driver_name_of(source)):
            driver = load_driver(served, conf, cluster=str(source))
            stack.callback(calls.call, driver, "disconnect")
        name = short_name(source, driver)
    own, machine = state_folder() / f"{name}.db", _MACHINE_FOLDER / f"{name}.db"
    there = any(map(os.path.exists, (machine, machine.with_suffix(_ADDRESS))))
    return machine if there and not os.environ.get("STATE_DIRECTORY") else own


def leave_address(file: Path, url: str | None) -> None:
    """Tell commands that the record is at this URL, not in the file; or with None, that it is."""
    note = file.with_suffix(_ADDRESS)
    with contextlib.suppress(OSError):  # a machine with no state folder needs `state_store` anyway
        note.unlink(missing_ok=True)
        if url is not None and is_database(url):
            note.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
            note.touch(mode=0o600)
            path = _sqlite_file(url)
            note.write_text(url_of(path) if path else redacted(url), encoding="utf-8")


def _address_in(note: Path) -> str | None:
    if not os.path.exists(note):
        return None
    url = read_text(note)
    if "***" in url:
        raise InvalidInput(
            f"{note}: this cluster's service keeps its claims in {url}; set state_store to that, "
            "or remove this file if there is no such service any more"
        )
    return None if (path := _sqlite_file(url)) and not path.exists() else url


def _sign_for(name: str) -> Path:
    """Return the file that a cluster's service keeps locked, where every user can see it."""
    return Path(tempfile.gettempdir(), f"placement-sched-{name}.served")


def _is_another_users(sign: Path) -> bool:
    """Whether a service that another user has started is alive behind this sign."""
    lock = FileLock(sign, lock_file=False)
    try:
        return sys.platform != "win32" and sign.stat().st_uid != os.geteuid() and not lock.acquire()
    except FileNotFoundError:
        return False
    finally:
        lock.release()


def _may_any_exist() -> bool:
    if state_folder().exists() or _MACHINE_FOLDER.exists():
        return True
    pattern = _sign_for("*")
    return any(map(_is_another_users, pattern.parent.glob(pattern.name)))


def _expect_no_other_user(file: Path) -> None:
    if file.parent != _MACHINE_FOLDER and _is_another_users(sign := _sign_for(file.stem)):
        raise InvalidInput(
            f"{sign}: another user runs this cluster's service, whose claims must be counted; "
            "run this as that user, or give both the same state_store"
        )


def _sqlite_file(url: str) -> Path | None:
    if scheme_of(url) != "sqlite":
        return None
    extras.require("sqlalchemy", "sql", "a SQLite store")
    from placement_sched.stores.sql.sqlite import path_of

    return path_of(url)


def url_of(file: Path) -> str:
    return f"sqlite:///{quote(str(file))}"


def create_privately(url: str) -> None:
    """Make a SQLite store's file, if there is none, so that only its owner can read it."""
    if (file := _sqlite_file(url)) is None:
        return
    try:
        if file.parent == state_folder():
            file.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        # A folder that is missing is the store's error to give.
        with contextlib.suppress(FileExistsError, FileNotFoundError):
            file.touch(mode=0o600, exist_ok=False)
    except OSError as error:
        raise InvalidInput(f"{error.filename}: {error.strerror}; set state_store") from None


class _Closures(PlainState):
    # See `closures`. A store hands each reader only the kinds that it asks for.
    kinds: ClassVar[Mapping[str, Any]] = {"closure": Setting}


class SharedRecord:
    """One actor's access to the record of the cluster at `source`. Threads may share one.

    Nothing is opened before it is needed, and only `close_hosts` creates a record. Call no
    method inside a write to `manager`.
    """

    def __init__(
        self, manager: HostManager, source: StrPath | None = None, driver: object = None
    ) -> None:
        self._manager, self._source, self._driver = manager, source, driver
        self._mutex = threading.RLock()
        self._file: Path | None = None
        self._closures: Session[_Closures] | None = None
        self._service: HostManager | None = None
        # What `take` has put a claim in place of, by id; and the hosts that it has marked.
        self._covered: dict[str, Resource | None] = {}
        self._marked: set[str] = set()
        # The claims that there have been since `note_claims`.
        self._noted: dict[str, Resource] = {}
        self._sign: FileLock | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def close(self) -> None:
        with self._mutex:
            for opened in (self._closures, self._service):
                if opened is not None:
                    opened.close()
            self._closures = self._service = None
            if self._sign is not None:
                self._sign.release()

    def announce_service(self, source: StrPath, driver: object) -> None:
        """Until `close`, stop other users' commands from acting as if there were no claims."""
        file = file_for(source, driver, self._manager.conf)
        if not (is_store(source) or state_store(self._manager.conf)):
            _expect_no_other_user(file)
        self._sign = FileLock(_sign_for(file.stem))
        with contextlib.suppress(OSError):  # a service that only advises needs no other file there
            self._sign.acquire()

    def url(self, *, create: bool = False) -> str | None:
        """Return where the record is, or None while there is none."""
        stores = (self._manager.session.url, self._source, state_store(self._manager.conf))
        if url := next((str(each) for each in stores if is_database(each)), None):
            if create:
                create_privately(url)
            return url
        if self._file is None:
            source = self._source or self._manager.session.url
            if not (source or calls.implements(self._driver, "identity")):
                return None
            if not create and not _may_any_exist():
                return None  # without asking the cluster for its name
            if not (source or calls.ask(self._driver, "identity")):
                return None
            self._file = file_for(source or "", self._driver, self._manager.conf)
        _expect_no_other_user(self._file)
        if address := _address_in(self._file.with_suffix(_ADDRESS)):
            return address
        # No service can run without SQLAlchemy, so there is nobody to tell.
        if create and importlib.util.find_spec("sqlalchemy"):
            create_privately(url_of(self._file))
        return url_of(self._file) if os.path.exists(self._file) else None

    def closed(self) -> list[str]:
        """Return the hosts that a maintenance has closed, and not reopened."""
        return [name for name, value in self.closures().items() if value == "closed"]

    def closures(self) -> dict[str, str]:
        """By host, why the service gives out no room there.

        It is `closed` by a maintenance, `emptied` by `apply`, or `reopened` and not yet read anew.
        """
        if (session := self._open_closures()) is None:
            return {}
        return session.read(lambda: {name: each.value for _, name, each in session.state.items()})

    def close_hosts(self, names: Iterable[str]) -> None:
        """Have these hosts take no claims, also after this process has ended."""
        self._switch(names, (None, "emptied", "reopened"), "closed")

    def mark_emptied(self, names: Iterable[str]) -> None:
        """Have a service leave these hosts alone, until it sees them go down or be filled again."""
        self._switch(names, (None, "reopened"), "emptied")

    def unmark_emptied(self, names: Iterable[str]) -> None:
        self._switch(names, ("emptied",), "reopened")

    def reopen_hosts(self, names: Iterable[str]) -> None:
        self._switch(names, ("closed",), "reopened")

    def forget_reopened(self, names: Iterable[str]) -> None:
        self._switch(names, ("reopened",), None)

    def _switch(self, names: Iterable[str], old: Collection[str | None], new: str | None) -> None:
        def work(state: _Closures, hosts: list[str]) -> None:
            for name in hosts:
                found = state.get("closure", name)
                if (found and found.value) in old:
                    state.put("closure", name, Setting(new) if new else None)

        if (hosts := list(names)) and (session := self._open_closures(create=new == "closed")):
            session.write(work, session.state, hosts)

    def _open_closures(self, *, create: bool = False) -> Session[_Closures] | None:
        with self._mutex:
            if self._closures is None and (url := self.url(create=create)):
                store = open_store(url, self._manager.conf, _Closures.kinds)
                self._closures = Session(_Closures(), store)
            return self._closures

    def _open_service(self) -> HostManager | None:
        """Return the service's state, unless that is the very store which our manager is on."""
        with self._mutex:
            if self._service is None and self._manager.session.store is None:
                own = self._source is not None and is_store(self._source)
                if url := str(self._source) if own else self.url():
                    self._service = open_state(url, self._manager.conf)
            return self._service

    def note_claims(self) -> None:
        """Call this before reading the cluster, and `take` after it.

        The service ends a claim when it sees the guest run, which our read may be too early for.
        """
        if self._manager.session.store is None:
            with self._mutex:
                self._noted = {key: r for key, r in self._recorded().items() if is_claim(r)}

    def _recorded(self) -> Mapping[str, Resource]:
        if (service := self._open_service()) is None:
            return {}
        return service.session.read(lambda: service.session.state.resources.copy())

    def _claims(self) -> dict[str, Resource]:
        """Return the claims, and as claims those guests that our source cannot show yet."""
        recorded = self._recorded()
        self._noted |= {key: each for key, each in recorded.items() if is_claim(each)}
        claims = {key: each for key, each in self._noted.items() if key in recorded}
        if self._source is not None and not scheme_of(self._source):
            written = last_written(self._source)
            claims |= {
                key: as_claim(each)
                for key, each in recorded.items()
                if key not in claims and _runs(each) and arrived_after(each, written)
            }
        return claims

    def take(self, but: Collection[str] = ()) -> None:
        """Bring the claims into the manager, and mark the closed hosts, all `but` these.

        A manager on a store has the claims already, and is left as it is.
        """
        if self._manager.session.store is not None:
            return
        with self._mutex:
            closed, claims = set(self.closed()).difference(but), self._claims()
            self._manager.session.write(self._lay, self._manager.session.state, claims, closed)

    def _lay(self, state: ClusterState, claims: Mapping[str, Resource], closed: set[str]) -> None:
        for key in [key for key in self._covered if key not in claims]:
            covered = self._covered.pop(key)
            if key in state.resources and is_claim(state.resources[key]):
                state.put("resource", key, covered)
        for key, claim in claims.items():
            known = state.resources.get(key)
            if claim.host not in state.hosts or (known and not is_claim(known) and _runs(known)):
                continue
            if known is None or not is_claim(known):
                self._covered[key] = known
            elif (known.host, known.labels, known.lock) == (claim.host, claim.labels, "claim"):
                continue
            held = pinned(transitions.nowhere(claim))
            there = transitions.arrive(state, held, claim.host or "", assignment=claim.assignment)
            state.put("resource", key, there)
        for name in sorted(closed | self._marked):
            old, new = ("online", "maintenance") if name in closed else ("maintenance", "online")
            if name in state.hosts and state.host(name).state == old:
                state.put("host", name, state.host(name).edited({"state": new}))
                self._marked.add(name)
        self._marked &= closed

    def view(self, scheduler: Scheduler) -> Scheduler:
        """Return a fork to plan on, in which claims cannot move and closed hosts take nothing."""
        self.take()
        closed, fork = self.closed(), scheduler.fork()
        state = fork.manager.session.state
        for claim in [each for each in state.resources.values() if is_claim(each)]:
            state.put("resource", claim.id, pinned(claim))
        for name in closed:
            if name in state.hosts and state.host(name).state == "online":
                fork.manager.set_host_state(name, "maintenance")
        return fork

    def without_claims(self, cluster: Cluster) -> Cluster:
        """Return a snapshot of the manager without what `take` has brought in, to be saved."""
        with self._mutex:
            resources = (
                self._covered.get(each.id, each) if is_claim(each) else each
                for each in cluster.resources
            )
            hosts = (
                each.replaced(state=None)
                if each.name in self._marked and each.state == "maintenance"
                else each
                for each in cluster.hosts
            )
            return cluster.replaced(resources=tuple(filter(None, resources)), hosts=tuple(hosts))

    def begin(self, resource_id: str, target: str) -> None:
        """Have the service hold room for a move. Call `take`, and check the move, after this."""

        def work(state: ClusterState, ours: Resource) -> None:
            if ours.host in state.hosts and target in state.hosts and ours.host != target:
                there = transitions.arrive(state, transitions.nowhere(ours), ours.host or "")
                moving = transitions.begin(state, there, target, planned=True)
                state.put("resource", ours.id, moving)

        self._tell(resource_id, work)

    def end(self, resource_id: str, arrived: bool) -> None:
        """Tell the service how a move has ended. Do not call it while that is unknown."""

        def work(state: ClusterState, ours: Resource) -> None:
            if (theirs := state.resources.get(ours.id)) is None:
                return
            host = transitions.destination(ours)
            if not arrived:
                state.put("resource", ours.id, transitions.abort(theirs))
            elif host in state.hosts and host != theirs.host:
                state.put("resource", ours.id, transitions.arrive(state, theirs, host or ""))

        self._tell(resource_id, work)

    def _tell(self, resource_id: str, work: Callable[[ClusterState, Resource], None]) -> None:
        own = self._manager.session
        ours = own.read(lambda: own.state.resources.get(resource_id))
        if ours is not None and not is_claim(ours) and (service := self._open_service()):
            service.session.write(work, service.session.state, ours)


def open_state(url: str, conf: cfg.ConfigOpts) -> HostManager:
    """Return a manager on the service's state. That has the site file's facts already."""
    return with_store(HostManager(conf=conf), url)


def last_written(source: StrPath) -> float:
    """Return when a file, or anything in a folder, last changed, in seconds since 1970."""
    files = [Path(source), *Path(source).rglob("*")] if os.path.isdir(source) else [Path(source)]
    return max((os.path.getmtime(file) for file in files if file.exists()), default=0.0)


def arrived_after(resource: Resource, moment: float) -> bool:
    """Whether it was moved or confirmed after this moment, so that older data cannot show that."""
    return bool(vars(resource).get("_arrived_at", 0) > moment)


def _runs(resource: Resource) -> bool:
    return resource.host is not None and resource.state != "stopped"
