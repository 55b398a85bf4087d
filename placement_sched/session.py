"""One state shared by threads and, through a store, by processes."""

import contextlib
import threading
from collections.abc import Callable, Collection, Sequence
from contextlib import AbstractContextManager
from typing import Any, Generic, Protocol, TypeVar

from oslo_config import cfg

from placement_sched.exceptions import StoreConflict
from placement_sched.journal import Change, S
from placement_sched.loader import load_class

T = TypeVar("T")

ATTEMPTS = 8


class Store(Protocol):
    """A durable home for a state. Values cross this boundary as JSON-ready dicts."""

    def __init__(self, url: str, conf: cfg.ConfigOpts, kinds: Collection[str]) -> None: ...

    def pull(self) -> Sequence[Change]:
        """What others wrote since the last pull or push; the first time, everything."""

    def push(self, changes: Sequence[Change]) -> bool:
        """Write durably, unless someone else has written since the last pull."""

    def exclusive(self) -> AbstractContextManager[object]:
        """Keep other writers out, so that a writer that keeps losing gets its turn."""

    def close(self) -> None: ...


def open_store(url: str, conf: cfg.ConfigOpts, kinds: Collection[str]) -> Store:
    """The store that the URL's scheme names, as an entry point."""
    scheme = url.partition("://")[0].partition("+")[0]
    store: Store = load_class("placement_sched.stores", scheme, "store")(url, conf, kinds)
    return store


class Session(Generic[S]):
    """Runs reads and writes on a state, one at a time."""

    def __init__(self, state: S, store: Store | None = None) -> None:
        self.state = state
        self.store = store
        self.lock = threading.RLock()

    def read(self, work: Callable[..., T], *args: Any) -> T:
        """Call `work` on the newest state."""
        with self.lock:
            if self.store is not None and self.state.journal is None:
                self._catch_up(self.store)
            return work(*args)

    def write(self, work: Callable[..., T], *args: Any) -> T:
        """Call `work`, keeping all of its changes or none. Calls may nest.

        With a store, `work` runs again if another process wrote first, so it must have no
        effect but on the state.
        """
        with self.lock:
            store = self.store
            if store is None or self.state.journal is not None:
                return self.state.all_or_nothing(work, *args)
            for attempt in range(ATTEMPTS):
                turn = store.exclusive() if attempt else contextlib.nullcontext()
                with turn, contextlib.suppress(_Overtaken):
                    self._catch_up(store)
                    return self.state.all_or_nothing(lambda: self._commit(store, work, args))
            raise StoreConflict(f"other writers came first {ATTEMPTS} times in a row")

    def _commit(self, store: Store, work: Callable[..., T], args: tuple[Any, ...]) -> T:
        result = work(*args)
        final = {(kind, key): new for kind, key, _, new in self.state.journal or ()}
        changes = [(*where, None if new is None else new._dump()) for where, new in final.items()]
        if changes and not store.push(changes):
            raise _Overtaken
        return result

    def _catch_up(self, store: Store) -> None:
        kinds = self.state.kinds
        self.state.apply(
            (kind, key, None if data is None else kinds[kind]._load(data))
            for kind, key, data in store.pull()
        )

    def close(self) -> None:
        with self.lock:
            if self.store is not None:
                self.store.close()


class _Overtaken(Exception):
    """Another process wrote first."""
