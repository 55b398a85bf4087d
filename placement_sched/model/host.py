"""A machine that runs resources."""

from collections.abc import Iterable, Mapping
from typing import Any

from placement_sched.model import fields
from placement_sched.model.fields import NO_AMOUNTS, NOTHING
from placement_sched.model.provider import Provider, own_providers, total
from placement_sched.model.schema import Parsed, field
from placement_sched.model.value import AmountsField, LabelsField, NamesField, Value


class Host(Value, noun="host"):
    """A host. Amounts are cores and bytes; only an `online` host takes work.

    For a class that `capacity` leaves out, it has the sum of its `providers`. `overhead` is what
    it uses beyond its resources; unless that is given, it follows from `usage`.

    It takes only resources that tolerate all of its `taints`. Those that do not tolerate its
    `soft_taints` go elsewhere if they can.
    """

    name: str = field(fields.name, kw_only=False)
    state: str = field(
        fields.choice("online", "maintenance", "offline", "unknown"), default="online"
    )
    capacity: AmountsField = field(fields.amounts, default=NO_AMOUNTS, kw_only=False)
    reserved: AmountsField = field(fields.amounts, default=NO_AMOUNTS)
    overcommit: Mapping[str, float] = field(fields.ratios, default=NOTHING)
    usage: AmountsField = field(fields.amounts, default=NO_AMOUNTS)
    traits: NamesField = field(fields.names, default=())
    taints: NamesField = field(fields.names, default=())
    soft_taints: NamesField = field(fields.names, default=())
    labels: LabelsField = field(fields.labels, default=NOTHING)
    votes: int = field(fields.integer(0), default=1)
    untracked: AmountsField = field(fields.amounts, default=NO_AMOUNTS)
    overhead: AmountsField = field(fields.amounts, default=NO_AMOUNTS)
    providers: Parsed[tuple[Provider, ...], Iterable[Provider | Mapping[str, Any]]] = field(
        own_providers, default=()
    )

    # Its last report's timestamp; how far its clock is ahead of ours; and by class, when its
    # usage was last measured, on our clock.
    _UNLISTED = ("_reported_at", "_clock_offset", "_measured_at")

    def __post_init__(self) -> None:
        if self.providers or type(self.capacity) is fields.Totals:
            self._sum_up("capacity", total((provider.capacity, 1) for provider in self.providers))
