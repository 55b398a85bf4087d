"""A lease and its reservations, as they are asked for and as they are stored."""

from collections import Counter, defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence
from datetime import datetime
from functools import partial
from typing import Any, ClassVar, Self

from placement_sched.exceptions import InvalidInput
from placement_sched.model import fields
from placement_sched.model.fields import FieldError
from placement_sched.model.lease_fields import Expression, expression, instant, shown
from placement_sched.model.schema import Parsed, field
from placement_sched.model.value import (
    AmountsField,
    Value,
)
from placement_sched.support.wording import quoted, suggestion

MAX_SLOTS = 1_000_000
MAX_RESERVATIONS = 10_000

Properties = Sequence[Any] | str | None

_count = fields.integer(1, MAX_SLOTS)


class Reservation(Value, noun="reservation", key="id"):
    """Part of a lease. The calendar fills in `hosts`, and `id` unless one is given.

    `missing` counts the hosts or slots that it lost to a failure and has not got back.
    `resources_changed` says that one of its hosts was replaced while it ran.
    """

    properties: Parsed[Expression | None, Properties] = field(expression, default=None, last=True)
    id: str = field(fields.name, default="", last=True)
    hosts: tuple[str, ...] = field(partial(fields.each, fields.name), default=(), init=False)
    missing: int = field(fields.integer(0, MAX_SLOTS), default=0, init=False)
    resources_changed: bool = field(fields.boolean, default=False, init=False)

    type: ClassVar[str]

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        return cls._from_typed(data, _TYPES)

    def to_dict(self) -> dict[str, Any]:
        data = super().to_dict()
        first = ("id", "type", *self.schema.positional)
        data["type"] = self.type
        return {key: data[key] for key in first if key in data} | data


class HostReservation(Reservation):
    """Whole hosts: as many as are free, from `min` to `max`. `max` defaults to `min`."""

    min: int = field(_count, default=1, kw_only=False)
    max: Parsed[int, int | None] = field(_count, default=None, kw_only=False)

    type = "hosts"

    def __post_init__(self) -> None:
        own = self.__dict__
        own.setdefault("max", own.setdefault("min", 1))
        if self.min > self.max:
            raise FieldError(f"{self.min} is above max, which is {self.max}", ("min",))


class InstanceReservation(Reservation):
    """`amount` slots of one size: on one host (`affinity` true), on distinct ones, or anywhere."""

    amount: int = field(_count, kw_only=False)
    demand: AmountsField = field(fields.some_amounts, kw_only=False)
    affinity: bool | None = field(fields.boolean, default=None)

    type = "instances"


_TYPES: Mapping[str, type[Reservation]] = {
    kind.type: kind for kind in (HostReservation, InstanceReservation)
}


def reservation_list(value: object) -> tuple[Reservation, ...]:
    def parse(given: object) -> Reservation:
        if not isinstance(given, Reservation | Mapping):
            raise InvalidInput(f"expected a reservation, got {quoted(given)}")
        return given if isinstance(given, Reservation) else Reservation.from_dict(given)

    result = fields.each(parse, [value] if isinstance(value, Reservation) else value)
    if not 0 < len(result) <= MAX_RESERVATIONS:
        raise InvalidInput(f"a lease takes from 1 to {MAX_RESERVATIONS:,} reservations")
    return result


class Lease(Value, noun="lease", key="id"):
    """Reservations that hold from `start` up to, but not including, `end`.

    `status` says how far `Calendar.tick` has taken it. `updated_at` is its last update or healing.
    """

    id: str = field(fields.name, kw_only=False)
    name: Parsed[str, str | None] = field(fields.name, default=None)
    start: Parsed[datetime, datetime | str] = field(instant, kw_only=False)
    end: Parsed[datetime, datetime | str] = field(instant, kw_only=False)
    status: str = field(
        fields.choice("pending", "active", "terminated", "error"), default="pending"
    )
    before_end: Parsed[datetime | None, datetime | str | None] = field(instant, default=None)
    before_end_fired: bool = field(fields.boolean, default=False)
    updated_at: Parsed[datetime | None, datetime | str | None] = field(instant, default=None)
    reservations: Parsed[tuple[Reservation, ...], Iterable[Reservation | Mapping[str, Any]]] = (
        field(reservation_list, kw_only=False)
    )

    @property
    def degraded(self) -> bool:
        """Whether it lost a host or slot that could not be replaced."""
        return any(reservation.missing for reservation in self.reservations)

    def __post_init__(self) -> None:
        self.__dict__.setdefault("name", self.id)
        check_window(self.start, self.end)
        if self.before_end is not None and not self.start <= self.before_end < self.end:
            raise FieldError(f"{shown(self.before_end)} is not inside the lease", ("before_end",))
        for index, reservation in enumerate(self.reservations):
            if not reservation.id:
                raise FieldError("'id' is missing", ("reservations", index))
            try:
                _check_hosts(reservation)
            except InvalidInput as error:
                raise fields.located(error, "reservations", index, "hosts") from None


def _check_hosts(reservation: Reservation) -> None:
    """Raise unless a reservation's `hosts` are an answer to what it asks for."""
    hosts, missing = reservation.hosts, reservation.missing
    least, most = bounds_of(reservation)
    if not least <= len(hosts) + missing <= most:
        wanted = least if least == most else f"{least} to {most}"
        raise InvalidInput(f"{len(hosts)} listed and {missing} missing, not {wanted}")
    affinity = getattr(reservation, "affinity", False)
    if affinity is False:
        fields.names(hosts)
    elif affinity and len(set(hosts)) > 1:
        raise InvalidInput("with affinity, every slot is on one host")


def bounds_of(reservation: Reservation) -> tuple[int, int]:
    """The fewest and the most entries that a reservation asks for in `hosts`."""
    if isinstance(reservation, HostReservation):
        return reservation.min, reservation.max
    assert isinstance(reservation, InstanceReservation)
    return reservation.amount, reservation.amount


def slots_of(reservation: Reservation) -> Mapping[str, int]:
    """How many times a reservation's `hosts` names each host."""
    hosts = reservation.hosts
    return dict.fromkeys(hosts, 1) if reservation.type == "hosts" else Counter(hosts)


def has_started(lease: Lease, now: datetime) -> bool:
    return lease.start <= now or lease.status != "pending"


def is_over(lease: Lease, now: datetime) -> bool:
    return lease.end <= now or lease.status == "terminated"


def agenda_of(lease: Lease) -> list[tuple[datetime, str]]:
    """The lease's events that have yet to fire, in order."""
    if lease.status == "terminated":
        return []
    agenda = [(lease.start, "start")] if lease.status == "pending" else []
    if lease.before_end is not None and not lease.before_end_fired and lease.status != "error":
        agenda.append((lease.before_end, "before_end"))
    return [*agenda, (lease.end, "end")]


def check_window(start: datetime, end: datetime) -> None:
    if end <= start:
        raise FieldError(f"{shown(end)} is not after the start, {shown(start)}", ("end",))


def check_leases(leases: Iterable[Lease], hosts: Collection[str]) -> None:
    """Raise if reservations share an id, name an unknown host, or share one that is held whole."""
    ids: set[str] = set()
    claims = defaultdict(list)
    for number, lease in enumerate(leases):
        # A host that joined a running lease may have been another's until then.
        since = max(lease.start, lease.updated_at or lease.start)
        for index, reservation in enumerate(lease.reservations):
            path = ("leases", number, "reservations", index)
            if reservation.id in ids:
                raise FieldError(f"reservation {reservation.id!r} is repeated", (*path, "id"))
            ids.add(reservation.id)
            for host in dict.fromkeys(reservation.hosts if lease.status != "terminated" else ()):
                if host not in hosts:
                    cause = f"host {host!r} is not listed{suggestion(host, hosts)}"
                    raise FieldError(cause, (*path, "hosts"), f"lease {lease.name!r}")
                if since < lease.end:
                    claims[host].append((since, path, reservation.type == "hosts", lease))
    for host, on_host in claims.items():
        # Of the leases so far, the last to end that holds it whole (True) and in part (False).
        last: dict[bool, Lease] = {}
        for since, path, whole, lease in sorted(on_host, key=lambda claim: claim[:2]):
            for rival in (last.get(True), last.get(False) if whole else None):
                if rival is not None and since < rival.end:
                    cause = f"lease {rival.name!r} holds host {host!r} at {shown(since)} too"
                    raise FieldError(cause, (*path, "hosts"), f"lease {lease.name!r}")
            if whole not in last or last[whole].end < lease.end:
                last[whole] = lease
