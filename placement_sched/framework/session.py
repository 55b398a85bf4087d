"""One state shared by threads and, through a store, by processes."""

import contextlib
import copy
import math
import random
import threading
import time
from collections.abc import Callable, Iterable
from typing import Any, Generic, Self, TypeVar

from oslo_config import cfg

from placement_sched.exceptions import InvalidInput, PluginError, Refused, StoreConflict
from placement_sched.framework.journal import Change, Entry, S
from placement_sched.framework.store import Store, TryAgain, open_store
from placement_sched.framework.subscribers import Subscribers
from placement_sched.support.wording import quoted

T = TypeVar("T")
OwnerT = TypeVar("OwnerT", bound="StateOwner[Any]")

ATTEMPTS = 8
# A writer that loses again within `_CROWDED` seconds pauses at random: for up to `_YIELD` times
# what the lost attempt took, and for `_PAUSE` seconds at most.
_CROWDED, _YIELD, _PAUSE = 2.0, 50, 0.5
# Seconds. A write that follows our last one this closely does not ask for news first.
_BACK_TO_BACK = 0.001


class Session(Generic[S]):
    """The one way to a state: it runs reads and writes one at a time, and makes forks."""

    def __init__(self, state: S, store: Store | None = None) -> None:
        self.state = state
        self.store = store
        # The store's URL. It may hold a password, so messages use `store.name`.
        self.url: str | None = None
        self.lock = threading.RLock()
        # It moves only after the state has, so an interrupt costs no more than a repeated pull.
        self._cursor: Any = None
        self._lost_at = self._wrote_at = -math.inf
        self._closed = False
        self.subscribers = Subscribers()

    @property
    def found(self) -> bool:
        """Whether the store exists. One that does not reads as empty, until it is written to."""
        return self._cursor is not None

    def read(self, work: Callable[..., T], *args: Any) -> T:
        """Call `work` on the newest state."""
        with self.lock:
            if self.state.damaged:
                self.state.rebuild()
            if self.store is None or self.state.journal is not None:
                return self._guarded(work, args)
        result: T = self._retrying(self.store, self._read, work, args)
        return result

    def write(self, work: Callable[..., T], *args: Any) -> T:
        """Call `work`, keeping all of its changes or none. Calls may nest.

        With a store, `work` runs again if another process wrote first, so it must have no
        effect but on the state.
        """
        with self.lock:
            if self.state.damaged:
                self.state.rebuild()
            if self.state.journal is not None or (
                self.store is None and not self.subscribers.callbacks
            ):
                return self.state.all_or_nothing(work, *args)
            if self.store is None:
                result = self._noted(work, *args)
        if self.store is not None:
            result = self._retrying(self.store, self._write, work, args)
        self.subscribers.tell()
        return result

    def _noted(self, work: Callable[..., T], *args: Any) -> T:
        """As `all_or_nothing`, and keep the changes for subscribers once they stand."""
        result, journal = self.state.all_or_nothing(lambda: (work(*args), self.state.journal))
        self.subscribers.note(journal or ())
        return result

    def fork(self) -> S:
        """A copy of the newest state, to change freely."""
        return self.read(self.state.copy)

    def close(self) -> None:
        with self.lock:
            self._closed = True
            if self.store is not None:
                self.store.close()

    def _guarded(self, work: Callable[..., T], args: Any) -> T:
        try:
            return work(*args)
        except Exception:
            raise
        except BaseException:
            self.state.damaged = True  # even a read fills caches, and this one was cut off
            raise

    def _retrying(self, store: Store, attempt: Callable[..., T], *args: Any) -> T:
        try:
            return self._attempts(store, attempt, args)
        finally:
            self.subscribers.tell()  # even a refused write may have pulled others' changes

    def _attempts(self, store: Store, attempt: Callable[..., T], args: Any) -> T:
        """Make attempts under the lock. Between them it is free, so that others can go on."""
        for failures in range(ATTEMPTS):
            with self.lock:
                if self._closed:
                    raise InvalidInput(f"{store.name}: the store has been closed")
                if self.state.damaged:
                    self.state.rebuild()
                started = time.monotonic()
                try:
                    return attempt(store, failures, *args)
                except TryAgain as error:
                    cause = str(error)
            # Taking strict turns wastes a decision on each write. With the losers out of the
            # way, the winner gets a run of them.
            if failures or started - self._lost_at < _CROWDED:
                longest = min(_YIELD * (time.monotonic() - started), _PAUSE)
                time.sleep(random.SystemRandom().uniform(0, longest))
            self._lost_at = time.monotonic()
        raise StoreConflict(f"{store.name}: gave up after {ATTEMPTS} attempts: {cause}")

    def _read(self, store: Store, failures: int, work: Callable[..., T], args: Any) -> T:
        self._catch_up(store)
        return self._guarded(work, args)

    def _write(self, store: Store, failures: int, work: Callable[..., T], args: Any) -> T:
        def commit() -> tuple[T, Any]:
            result = work(*args)
            changes = _net_changes(self.state.journal or ())
            if not changes:
                return result, self._cursor
            cursor = store.push(changes, self._cursor)
            self._wrote_at = time.monotonic()
            return result, cursor

        if not failures and store.serial and time.monotonic() - self._wrote_at < _BACK_TO_BACK:
            # The push proves that nobody wrote meanwhile. Any answer without one is only a guess.
            with contextlib.suppress(Refused, InvalidInput, PluginError):
                result, cursor = self._noted(commit)
                if cursor is not self._cursor:
                    self._cursor = cursor
                    return result
        self._catch_up(store)
        # The first decision holds nobody up. One that lost is made again where it cannot lose.
        with store.turn() if failures else contextlib.nullcontext():
            if failures:
                self._catch_up(store)
            result, self._cursor = self._noted(commit)
        return result

    def _catch_up(self, store: Store) -> None:
        news = store.pull(self._cursor)
        changes = [self._loaded(store, *change) for change in news.changes]
        if news.whole:
            kept = {change[:2] for change in changes}
            changes += [(*old[:2], None) for old in self.state.items() if old[:2] not in kept]
        if changes:
            try:
                self._noted(self.state.apply, changes)
            except KeyError as error:
                raise InvalidInput(f"{store.name}: is damaged: it lacks {error}") from None
        self._cursor = news.cursor

    def _loaded(self, store: Store, kind: str, key: str, data: Any) -> Change:
        try:
            load = self.state.kinds[kind].load
            return kind, key, None if data is None else load(data)
        except (ValueError, LookupError, TypeError, AttributeError) as error:
            raise InvalidInput(f"{store.name}: cannot read {kind} {quoted(key)}: {error}") from None


class StateOwner(Generic[S]):
    """A public object with a state: a host manager or a storage scheduler."""

    conf: cfg.ConfigOpts

    def __init__(self, state: S) -> None:
        self.session = Session(state)

    @property
    def _state(self) -> S:
        return self.session.state

    def fork(self) -> Self:
        """A copy in memory, with the same options and clock. Its changes reach nobody else."""
        other = copy.copy(self)
        other.session = Session(self.session.fork())
        return other

    def close(self) -> None:
        """Let go of the store, if there is one."""
        self.session.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()


def with_store(
    owner: OwnerT, url: str, wrap: Callable[[Store, cfg.ConfigOpts], Store] | None = None
) -> OwnerT:
    """Put a store behind an owner's state, which must still be empty, and read it."""
    session = owner.session
    session.store, session.url = open_store(url, owner.conf, session.state.kinds), url
    try:
        if wrap is not None:
            session.store = wrap(session.store, owner.conf)
        session.read(lambda: None)
    except BaseException:
        owner.close()
        raise
    return owner


def _net_changes(journal: Iterable[Entry]) -> list[Change]:
    """What a journal comes to: the removals, then each key's last value.

    A key that was removed and put again appears in both, so that it moves to the end in the store.
    """
    removed: dict[tuple[str, str], Change] = {}
    final: dict[tuple[str, str], Any] = {}
    for kind, key, _, new in journal:
        if new is None:
            removed[kind, key] = (kind, key, None)
            final.pop((kind, key), None)
        else:
            final[kind, key] = new
    return [*removed.values(), *((*where, new.dump()) for where, new in final.items())]
