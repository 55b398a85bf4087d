"""State that changes one keyed value at a time, and can take changes back."""

import abc
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ClassVar, Generic, Self, TypeVar

T = TypeVar("T")
S = TypeVar("S", bound="State")

# (kind, key, value); a value of None removes the key.
Change = tuple[str, str, Any]

# After this many changes, moments that are still held get a copy of the state and stop growing.
_MAX_REMEMBERED = 50_000


class State(abc.ABC):
    """Every change goes through `put`, so undoing, rewinding and storing work for all of them."""

    # By kind, the class whose `_dump()` and `_load(data)` carry a value to a store and back.
    kinds: ClassVar[Mapping[str, Any]]

    def __init__(self) -> None:
        # (kind, key, old, new) for each change since the outermost `all_or_nothing` began.
        self.journal: list[tuple[str, str, Any, Any]] | None = None
        # Told of every change as (kind, key, old, new), to keep an index up to date. Not copied.
        self.watchers: list[Callable[[str, str, Any, Any], None]] = []
        self._latest: weakref.ref[Moment[Any]] | None = None
        self._remembered = 0

    @abc.abstractmethod
    def _put(self, kind: str, key: str, value: Any) -> Any:
        """Set or remove one value without checking it, and return the old one."""

    @abc.abstractmethod
    def items(self) -> Iterator[Change]:
        """Everything in the state."""

    @abc.abstractmethod
    def copy(self) -> Self:
        """An independent twin."""

    def put(self, kind: str, key: str, value: Any) -> None:
        old = self._put(kind, key, value)
        for watcher in self.watchers:
            watcher(kind, key, old, value)
        if self.journal is not None:
            self.journal.append((kind, key, old, value))
        if self._latest is not None:
            self._remember(kind, key, old)

    def apply(self, changes: Iterable[Change]) -> None:
        """Put changes that are only known to be consistent once all are in."""
        for change in changes:
            self.put(*change)

    def all_or_nothing(self, work: Callable[..., T], *args: Any) -> T:
        """Call `work`, and take its changes back if it raises. Calls may nest."""
        outer = self.journal
        journal = self.journal = [] if outer is None else outer
        mark = len(journal)
        try:
            return work(*args)
        except BaseException:
            self.journal = None
            while len(journal) > mark:
                self.put(*journal.pop()[:3])
            raise
        finally:
            self.journal = outer

    def moment(self) -> "Moment[Self]":
        """A handle on the state as it is now, which costs next to nothing until it is opened."""
        latest = None if self._latest is None else self._latest()
        if latest is not None and not latest.undo:
            return latest
        moment = Moment(self)
        if latest is not None:
            latest.later = moment
        self._latest = weakref.ref(moment)
        return moment

    def _remember(self, kind: str, key: str, old: Any) -> None:
        latest = None if self._latest is None else self._latest()
        if latest is None:
            self._latest, self._remembered = None, 0
            return
        latest.undo.setdefault((kind, key), old)
        self._remembered += 1
        if self._remembered >= _MAX_REMEMBERED:
            latest.end = self.copy()
            self._latest, self._remembered = None, 0


class Moment(Generic[S]):
    """Lets a refusal be explained later, against the state that caused it."""

    def __init__(self, state: S) -> None:
        self._state = state
        self._rewound: S | None = None
        self.undo: dict[tuple[str, str], Any] = {}
        self.later: Moment[S] | None = None
        # The state after its last change, if it was cut loose from the live one.
        self.end: S | None = None

    def open(self) -> S:
        """The state as it was, to read only. Hold the session's lock while using it."""
        if self._rewound is not None:
            return self._rewound
        if not self.undo:
            return self._state
        past: dict[tuple[str, str], Any] = {}
        moment: Moment[S] | None = self
        newest = self._state
        while moment is not None:
            for where, old in moment.undo.items():
                past.setdefault(where, old)
            newest, moment = moment.end or newest, moment.later
        self._rewound = newest.copy()
        self._rewound.apply((kind, key, old) for (kind, key), old in past.items())
        return self._rewound
