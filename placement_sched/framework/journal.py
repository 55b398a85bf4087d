"""State that changes one keyed value at a time, and can take changes back."""

import abc
import contextlib
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any, ClassVar, Generic, Self, TypeVar

T = TypeVar("T")
S = TypeVar("S", bound="State")

# (kind, key, value); a value of None removes the key.
Change = tuple[str, str, Any]
# (kind, key, old value, new value)
Entry = tuple[str, str, Any, Any]

# After this many changes, moments that are still held get a copy of the state and stop growing.
_MAX_REMEMBERED = 50_000


class _TakeBack(Exception):
    """Ends a trial."""


class State(abc.ABC):
    """Every change goes through `put`, so undoing, rewinding and storing work for all of them.

    The values are the truth. Indexes and columns follow from them, and are built again if an
    interrupt may have left them half updated.
    """

    # By kind, the class whose `dump()` and `load(data)` carry a value to a store and back.
    kinds: ClassVar[Mapping[str, Any]]

    def __init__(self) -> None:
        # Each change since the outermost `all_or_nothing` began.
        self.journal: list[Entry] | None = None
        self._watchers: dict[object, Any] = {}
        # While this is true the indexes cannot be trusted: call `rebuild` before reading them.
        self.damaged = False
        self._to_undo: list[Entry] = []
        self._rebuilding: dict[tuple[str, str], Any] | None = None
        self._latest: weakref.ref[Moment[Any]] | None = None
        self._remembered = 0

    @abc.abstractmethod
    def get(self, kind: str, key: str) -> Any:
        """One value, or None."""

    @abc.abstractmethod
    def _put(self, kind: str, key: str, value: Any) -> object:
        """Set or remove one value without checking it, and update what follows from it."""

    @abc.abstractmethod
    def _clear(self) -> None:
        """Start again with no values, and with new indexes."""

    @abc.abstractmethod
    def items(self) -> Iterator[Change]:
        """Everything in the state."""

    @abc.abstractmethod
    def copy(self) -> Self:
        """A copy that can be changed without touching this state."""

    def put(self, kind: str, key: str, value: Any) -> None:
        # The old value is written down first, so it is safe wherever an interrupt strikes.
        old = self.get(kind, key)
        if self._latest is not None:
            self._remember(kind, key, old)
        if self.journal is not None:
            self.journal.append((kind, key, old, value))
        self.damaged = True
        self._put(kind, key, value)
        for watcher in self._watchers.values():
            watcher(kind, key, old, value)
        self.damaged = False

    def watcher(self, kind: Callable[[Self], T]) -> T:
        """This state's index of a kind, made on first use. A copy has none; `rebuild` drops all.

        It is called with every change as (kind, key, old, new), to keep itself up to date.
        """
        if kind not in self._watchers:
            self._watchers[kind] = kind(self)
        found: T = self._watchers[kind]
        return found

    def in_order(self, changes: Iterable[Change]) -> Iterable[Change]:
        """These changes in an order in which they can be put one by one."""
        return changes

    def apply(self, changes: Iterable[Change]) -> None:
        """Put changes that are only known to be consistent once all are in."""
        for change in self.in_order(changes):
            self.put(*change)

    def all_or_nothing(self, work: Callable[..., T], *args: Any) -> T:
        """Call `work`, and take its changes back if it raises. Calls may nest."""
        outer = self.journal
        journal = [] if outer is None else outer
        mark, undone = len(journal), False
        try:
            try:
                self.journal = journal
                result = work(*args)
            except Exception:
                if not self.damaged:
                    self.journal = None
                    while len(journal) > mark:
                        self.put(*journal[-1][:3])
                        journal.pop()
                    self.journal, undone = outer, True
                raise
            self.journal = outer
            return result
        except BaseException:
            # An interrupt, or a failure in the middle of a put. Nothing is called before the
            # next line has run, so a second signal cannot come between.
            if not undone:
                self.journal, self.damaged, self._to_undo = (
                    outer,
                    True,
                    journal[mark:] + self._to_undo,
                )
                del journal[mark:]
                self.rebuild()
            raise

    def trial(self, work: Callable[..., T], *args: Any) -> T:
        """Call `work`, and take its changes back whatever comes of it."""
        answers: list[T] = []

        def attempt() -> None:
            answers.append(work(*args))
            raise _TakeBack

        with contextlib.suppress(_TakeBack):
            self.all_or_nothing(attempt)
        return answers[0]

    def rebuild(self) -> None:
        """Build every index again from the values. If this is interrupted, call it again."""
        self.damaged = True
        if self._rebuilding is None:
            self._rebuilding = {(kind, key): value for kind, key, value in self.items()}
        for kind, key, old, new in reversed(self._to_undo):
            if self._latest is not None and (latest := self._latest()):
                latest.undo.setdefault((kind, key), new)
            self._rebuilding[kind, key] = old
        self._watchers.clear()
        self._clear()
        kept = ((*where, value) for where, value in self._rebuilding.items() if value is not None)
        for change in self.in_order(kept):
            self._put(*change)
        self._rebuilding, self._to_undo, self.damaged = None, [], False

    def moment(self) -> "Moment[Self]":
        """A bookmark of the state as it is now. It copies nothing until it is opened."""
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
        # A copy of the state, made when this moment stopped collecting changes.
        self.end: S | None = None

    def open(self) -> S:
        """The state as it was, to read only. Hold the session's lock while using it."""
        if self._rewound is not None:
            return self._rewound
        if self._state.damaged:
            self._state.rebuild()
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
