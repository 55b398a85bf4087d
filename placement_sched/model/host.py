"""A machine that runs resources."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from placement_sched.model import fields
from placement_sched.model.fields import NO_AMOUNTS, NOTHING, Amounts, AmountsLike, Parser
from placement_sched.model.provider import Provider, own_providers, total
from placement_sched.model.value import Value


@dataclass(frozen=True, init=False, repr=False)
class Host(Value):
    """A host. Amounts are cores and bytes; only an `online` host takes work."""

    name: str
    capacity: Amounts = NO_AMOUNTS
    state: str = "online"
    reserved: Amounts = NO_AMOUNTS
    overcommit: Mapping[str, float] = NOTHING
    usage: Amounts = NO_AMOUNTS
    traits: tuple[str, ...] = ()
    labels: Mapping[str, str] = NOTHING
    votes: int = 1
    untracked: Amounts = NO_AMOUNTS
    providers: tuple[Provider, ...] = ()

    _NOUN = "host"
    _PARSERS: ClassVar[Mapping[str, Parser]] = {
        "name": fields.name,
        "state": fields.choice("online", "maintenance", "offline", "unknown"),
        "capacity": fields.amounts,
        "reserved": fields.amounts,
        "overcommit": fields.ratios,
        "usage": fields.amounts,
        "traits": fields.names,
        "labels": fields.labels,
        "votes": fields.integer(0),
        "untracked": fields.amounts,
        "providers": own_providers,
    }
    # Its last report's timestamp; how far its clock is ahead of ours; and by class, when its
    # usage was last measured, on our clock.
    _UNLISTED = ("_reported_at", "_clock_offset", "_measured_at")
    _reported_at: ClassVar[float | None] = None
    _clock_offset: ClassVar[float | None] = None
    _measured_at: ClassVar[Mapping[str, float]] = NOTHING

    def __init__(
        self,
        name: str,
        capacity: AmountsLike = NO_AMOUNTS,
        *,
        state: str = "online",
        reserved: AmountsLike = NO_AMOUNTS,
        overcommit: Mapping[str, float] = NOTHING,
        usage: AmountsLike | None = NO_AMOUNTS,
        traits: Iterable[str] = (),
        labels: Mapping[str, object] = NOTHING,
        votes: int = 1,
        untracked: AmountsLike = NO_AMOUNTS,
        providers: Iterable[Provider | Mapping[str, Any]] = (),
    ) -> None:
        self._init(locals())

    def _check(self) -> None:
        if self.providers or type(self.capacity) is fields.Totals:
            self._sum_up("capacity", total((provider.capacity, 1) for provider in self.providers))
