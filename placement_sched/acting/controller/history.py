"""What a controller has done and why, kept in a store so that it outlives the process."""

import dataclasses
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any, ClassVar, Self, TypeVar

from oslo_config import cfg

from placement_sched.framework.session import Session
from placement_sched.framework.store import open_store
from placement_sched.model.cluster import Setting
from placement_sched.model.value import Result
from placement_sched.stores.transfer import PlainState

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class ControlAction(Result):
    """A move that a controller made, tried or advised. `kind` is `repair` or `balance`.

    `status` is `advised`, `refused` if the platform would not have it on that target, or that of a
    `MoveOutcome`. Advice may also be `approved`, `rejected`, or `expired` after its approval.
    `detail` says what went wrong.
    """

    at: datetime
    kind: str
    resource: str
    name: str | None
    source: str
    target: str
    mode: str
    reason: str
    status: str
    detail: str = ""

    def __str__(self) -> str:
        who = f"{self.resource} ({self.name})" if self.name else self.resource
        detail = self.detail and f": {self.detail}"
        return f"{who} from {self.source} to {self.target}: {self.status}{detail} ({self.reason})"

    dump = Result.to_dict

    @classmethod
    def load(cls, data: Mapping[str, Any]) -> Self:
        own: dict[str, Any] = {**data, "at": datetime.fromisoformat(data["at"])}
        return cls(**own)


@dataclass(frozen=True, slots=True)
class Advice(Result):
    """A move that needs approval, or several that can only be made together.

    `status` is `awaiting`, `approved` or `rejected`. It was first given `at`.
    """

    id: str
    status: str
    at: datetime
    expires: datetime
    moves: tuple[ControlAction, ...]

    dump = Result.to_dict

    @classmethod
    def load(cls, data: Mapping[str, Any]) -> Self:
        at, expires = (datetime.fromisoformat(data[key]) for key in ("at", "expires"))
        moves = tuple(map(ControlAction.load, data["moves"]))
        return cls(data["id"], data["status"], at, expires, moves)


# A store hands each reader only the kinds that it asks for, so managers never see these.
KINDS = {"action": ControlAction, "advice": Advice, "control": Setting}


class _Records(PlainState):
    kinds: ClassVar[Mapping[str, Any]] = KINDS


class History:
    """Actions, advice, and a few notes such as `paused`. Controllers on one store share them."""

    def __init__(self, url: str | None, conf: cfg.ConfigOpts) -> None:
        self._records = _Records()
        store = None if url is None else open_store(url, conf, _Records.kinds)
        self._session = Session(self._records, store)

    def actions(self) -> tuple[ControlAction, ...]:
        """Return every action, the oldest first."""
        return self._session.read(
            lambda: tuple(self._records.get("action", k) for k in self._keys())
        )

    def _keys(self) -> list[str]:
        return sorted(key for kind, key, _ in self._records.items() if kind == "action")

    def add(self, actions: Sequence[ControlAction], most: int) -> list[str]:
        """Append actions, drop the oldest past `most`, and return the keys of the new ones."""

        def work() -> list[str]:
            old = self._keys()
            first = int(old[-1]) + 1 if old else 1
            new = [f"{first + n:012}" for n in range(len(actions))]
            self._put(zip(new, actions, strict=True))
            self._put((key, None) for key in (old + new)[:-most])
            return new

        return self._session.write(work)

    def update(self, key: str, action: ControlAction | None) -> None:
        self._session.write(self._put, [(key, action)])

    def _put(self, entries: Iterable[tuple[str, ControlAction | None]]) -> None:
        for key, action in entries:
            self._records.put("action", key, action)

    def close_open_actions(self) -> None:
        """Mark what a controller that died left open. Only the lock's holder may call this."""

        def work() -> None:
            for key in self._keys():
                action = self._records.get("action", key)
                if action.status == "moving":
                    detail = "the controller stopped while it was under way"
                    self._put([(key, dataclasses.replace(action, status="unknown", detail=detail))])

        self._session.write(work)

    def advice(self) -> list[Advice]:
        """Return the advice, the oldest first."""
        found = self._session.read(
            lambda: [each for kind, _, each in self._records.items() if kind == "advice"]
        )
        return sorted(found, key=lambda each: (each.at, each.moves[0].resource))

    def put_advice(self, key: str, advice: Advice | None) -> None:
        self._session.write(self._records.put, "advice", key, advice)

    def at_once(self, work: Callable[[], T]) -> T:
        """Make several changes in one commit. `work` runs again if another process came first."""
        return self._session.write(work)

    def note(self, name: str) -> Any:
        """Return a note's value, or None."""
        found = self._session.read(self._records.get, "control", name)
        return None if found is None else found.value

    def set_note(self, name: str, value: object) -> None:
        self._session.write(self._records.put, "control", name, Setting(value) if value else None)

    def close(self) -> None:
        self._session.close()
