"""What a store must do to keep a state durable and share it between processes."""

import re
from collections.abc import Collection, Sequence
from contextlib import AbstractContextManager
from typing import Any, NamedTuple, Protocol

from oslo_config import cfg

from placement_sched.exceptions import InvalidInput
from placement_sched.framework.journal import Change
from placement_sched.support.loader import load_class

_SCHEME = re.compile(r"([a-z][a-z0-9]*)(\+\w+)?://", re.IGNORECASE)


class News(NamedTuple):
    """What happened in a store after some point in its history."""

    # The point that these changes lead to. Only the store knows what is inside; None means
    # that it has not been created yet.
    cursor: Any
    changes: Sequence[Change] = ()
    # The changes are all that the store holds, so whatever they leave out is gone.
    whole: bool = False


class TryAgain(Exception):
    """Nothing was written, for a cause that passes: another writer, or a lost connection."""


class Store(Protocol):
    """A durable home for a state. Values cross this boundary as JSON-ready dicts."""

    # For messages: the URL without its secrets.
    name: str
    # Whether `push` notices every write since the cursor, and not only those in its way.
    serial: bool

    def __init__(self, url: str, conf: cfg.ConfigOpts, kinds: Collection[str]) -> None: ...

    def pull(self, cursor: Any) -> News:
        """What was written after `cursor`, oldest key first. After None: everything."""

    def push(self, changes: Sequence[Change], cursor: Any) -> Any:
        """Write durably and return the new cursor; `TryAgain` if `cursor` is out of date."""

    def turn(self) -> AbstractContextManager[object]:
        """Keep other writers out until the next push, so that one that lost can win."""

    def close(self) -> None: ...


def open_store(url: str, conf: cfg.ConfigOpts, kinds: Collection[str]) -> Store:
    """The store that the URL's scheme names, as an entry point."""
    found = _SCHEME.match(url) if isinstance(url, str) else None
    if found is None:
        # Not repeated here: a password in a malformed URL cannot be found and hidden.
        raise InvalidInput("a store is named by a URL, such as sqlite:///state.db")
    store: Store = load_class("placement_sched.stores", found[1].lower(), "store")(url, conf, kinds)
    return store
