"""What a host would gain if some resources went there."""

from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from placement_sched.cluster.rules.columns import places
from placement_sched.cluster.state import ClusterState
from placement_sched.model import Resource
from placement_sched.model.fields import NO_AMOUNTS, Amounts


class Arrival(NamedTuple):
    """What a host would gain if it were chosen."""

    demand: Amounts
    # By class, the largest single demand, which must not exceed the physical capacity.
    largest: Amounts
    resources: int


_NONE = Arrival(NO_AMOUNTS, NO_AMOUNTS, 0)
# How many movers add each (class, size, amount of room); under None, how many add to the count.
_Gains = Counter[tuple[str, int, int] | None]


def arrivals(
    state: ClusterState, movers: Sequence[Resource], subject: Resource, stopped_rest: bool
) -> tuple[Arrival, Mapping[int, Arrival]]:
    """For most hosts; and by row, for those that hold some of the movers now.

    With `stopped_rest`, the action starts nothing, so a stopped mover needs no room.
    """
    ledger = state.ledger
    alone = len(movers) == 1 and movers[0] is subject is state.resources.get(subject.id)
    if alone and subject.host and not subject.target and subject.state != "stopped":
        # The usual move: it brings its whole demand to every host but its own.
        return Arrival(subject.demand, subject.demand, 1), {state.hosts.row(subject.host): _NONE}

    def gains(mover: Resource, host: str | None) -> list[tuple[str, int, int] | None]:
        there = host is not None and (mover.target or mover.host) == host
        if there and mover is not subject:
            return []
        recorded = state.resources.get(mover.id)
        charged = recorded is not None and host is not None and ledger.occupies(recorded, host)
        resting = stopped_rest and mover.state == "stopped"
        takes_room = charged or ledger.count_stopped or not resting
        before = recorded.demand.exact if recorded and (charged or (there and resting)) else {}
        grown = [
            (cls, size, size - before.get(cls, 0) if takes_room else 0)
            for cls, size in mover.demand.exact.items()
            if size > before.get(cls, 0)
        ]
        return [*grown, None] if takes_room and not charged else [*grown]

    usual: _Gains = Counter()
    held = defaultdict(list)
    for mover in movers:
        anywhere = gains(mover, None)
        usual.update(anywhere)
        for name in places(mover, stopped=True):
            held[name].append((mover, anywhere))
    special = {}
    for name, some in held.items():
        here = usual.copy()
        for mover, anywhere in some:
            here.subtract(anywhere)
            here.update(gains(mover, name))
        special[state.hosts.row(name)] = _summed(here)
    return _summed(usual), special


def _summed(gains: _Gains) -> Arrival:
    total: dict[str, int] = {}
    largest: dict[str, int] = {}
    for gain, times in gains.items():
        if gain is not None and times:
            cls, size, room = gain
            total[cls] = total.get(cls, 0) + room * times
            largest[cls] = max(largest.get(cls, 0), size)
    return Arrival(Amounts(total), Amounts(largest), gains[None])
