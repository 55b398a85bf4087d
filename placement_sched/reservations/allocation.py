"""Choose the hosts for a lease's reservations."""

from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from placement_sched.framework.table import Floats, Mask, Rows
from placement_sched.model.lease import InstanceReservation, Reservation, bounds_of
from placement_sched.reservations.vacancy import SearchContext, Vacancy
from placement_sched.support.units import describe
from placement_sched.support.wording import counted

# How many orders to try for reservations that compete with each other.
ORDERS = 4


class HostsWanted(NamedTuple):
    """A reservation with the hosts that it keeps, and how many it is to have in the end."""

    reservation: Reservation
    least: int
    most: int
    eligible: Mask


class Shortage(Exception):
    """A reservation cannot have what it needs. The calendar makes a `NotEnoughHosts` of it."""

    def __init__(self, cause: str, want: HostsWanted | None = None) -> None:
        self.cause, self.want = cause, want


def with_hosts(reservation: Reservation, hosts: Iterable[str]) -> Reservation:
    return reservation.replaced(hosts=tuple(sorted(hosts)) or None)


def afresh(context: SearchContext, reservations: Iterable[Reservation]) -> list[HostsWanted]:
    """What the reservations would want if they held nothing."""
    return [
        HostsWanted(
            each.replaced(hosts=None) if each.hosts else each,
            *bounds_of(each),
            context.eligible(each),
        )
        for each in reservations
    ]


def back_to_strays(vacancy: Vacancy, want: HostsWanted) -> HostsWanted:
    """Fill up first from hosts that the reservation lost with its resources still on them."""
    state, reservation = vacancy.context.state, want.reservation
    if len(reservation.hosts) == want.most:
        return want
    places = {state.resources[key].host for key in state.holds.members.get(reservation.id, ())}
    for name in sorted(filter(None, places - set(reservation.hosts))):
        if want.eligible[state.hosts.row(name)]:
            slots = vacancy.take_back(reservation, name, want.most - len(reservation.hosts))
            reservation = with_hosts(reservation, (*reservation.hosts, *[name] * slots))
    return want._replace(reservation=reservation)


def allocate(vacancy: Vacancy, wants: Sequence[HostsWanted]) -> list[Reservation]:
    """The reservations with their hosts, or `Shortage`. What they keep must be taken already."""
    if len(wants) == 1:
        (want,) = wants
        return [with_hosts(want.reservation, (*want.reservation.hosts, *_pick(vacancy, want)))]
    # Whoever has the least choice goes first, and avoids the hosts that the others could use.
    choices = [usable(vacancy, want) > 0 for want in wants]
    order = sorted(range(len(wants)), key=lambda n: np.count_nonzero(choices[n]) - wants[n].least)
    failed: list[int] = []
    while True:
        try:
            return _in_order(vacancy.copy(), wants, choices, order, failed)
        except Shortage:
            if len(failed) == ORDERS or failed[-1] == order[0]:
                raise
            order.remove(failed[-1])
            order.insert(0, failed[-1])


def _in_order(
    vacancy: Vacancy,
    wants: Sequence[HostsWanted],
    choices: Sequence[Mask],
    order: Sequence[int],
    failed: list[int],
) -> list[Reservation]:
    allocated = [want.reservation for want in wants]
    # Each gets its minimum before any gets more.
    for goals in ([want.least for want in wants], [want.most for want in wants]):
        rivals = np.sum(choices, axis=0)
        for n in order:
            rivals -= choices[n]
            try:
                new = _pick(
                    vacancy, wants[n]._replace(reservation=allocated[n], most=goals[n]), rivals
                )
            except Shortage as shortage:
                failed.append(n)
                raise Shortage(shortage.cause, wants[n]) from None
            vacancy.take(allocated[n], new)
            allocated[n] = with_hosts(allocated[n], (*allocated[n].hosts, *new))
    return allocated


def usable(vacancy: Vacancy, want: HostsWanted) -> Floats:
    """How many more entries each host could give the reservation, as its affinity allows."""
    reservation = want.reservation
    room = vacancy.room(reservation) * want.eligible
    affinity = getattr(reservation, "affinity", None)
    if affinity is None:
        return room
    held = vacancy.hosts.among(reservation.hosts)
    if not affinity:
        return np.minimum(room, ~held)
    return room * held if reservation.hosts else room


def _pick(vacancy: Vacancy, want: HostsWanted, rivals: NDArray[Any] | None = None) -> list[str]:
    """The hosts to add to those that the reservation keeps."""
    reservation, grid = want.reservation, vacancy.hosts.grid
    least, most = want.least - len(reservation.hosts), want.most - len(reservation.hosts)
    if most <= 0:
        return []
    rows = grid.by_name()
    if isinstance(reservation, InstanceReservation):
        room = np.minimum(usable(vacancy, want), most).astype(np.intp)
        found = int(room.max(initial=0) if reservation.affinity else room.sum())
        rows = rows[room[rows] >= (most if reservation.affinity else 1)]
        rows = _for_slots(vacancy, reservation, rows, rivals)[:most]
        rows = rows[: np.searchsorted(room[rows].cumsum(), most) + 1]
        rows = rows.repeat(room[rows])
    else:
        rows = rows[(vacancy.free_hosts() & want.eligible)[rows]]
        found = len(rows)
        rows = _for_hosts(vacancy, least, rows, rivals)
    if len(rows) < least:
        raise Shortage(_lack(want, found + len(reservation.hosts)), want)
    return [grid.names[row] for row in rows[:most].tolist()]


def _for_hosts(vacancy: Vacancy, least: int, rows: Rows, rivals: NDArray[Any] | None) -> Rows:
    """Hosts with no booking at all come first if they are enough, and last if they are not."""
    booked = vacancy.timetable.booked()[rows]
    later = booked if len(rows) - np.count_nonzero(booked) >= least else ~booked
    return rows[
        later.argsort(kind="stable") if rivals is None else np.lexsort((later, rivals[rows]))
    ]


def _for_slots(
    vacancy: Vacancy, reservation: Reservation, rows: Rows, rivals: NDArray[Any] | None
) -> Rows:
    """Hosts that could not be leased whole anyway come first."""
    keys = [
        ~vacancy.timetable.booked(),
        *(() if rivals is None else [rivals]),
        vacancy.outsiders == 0,
        ~vacancy.leased,
        ~vacancy.hosts.among(reservation.hosts),
    ]
    return rows[np.lexsort([key[rows] for key in keys])]


def _lack(want: HostsWanted, found: int) -> str:
    reservation = want.reservation
    if not isinstance(reservation, InstanceReservation):
        return f"needs {counted(want.least, 'whole host')} and can get {found:,}"
    size = " and ".join(describe(cls, n) for cls, n in reservation.demand.items() if n)
    where = {True: " on one host", False: " on distinct hosts", None: ""}[reservation.affinity]
    return f"needs {counted(want.least, 'slot')} of {size}{where} and can get {found:,}"
