"""What a lease may ask for, and how that may change. Nothing here looks for hosts."""

from collections.abc import Mapping, Sequence
from datetime import datetime, timedelta
from typing import Any, NamedTuple

from oslo_config import cfg

from placement_sched.cluster.host_table import HostTable
from placement_sched.conf import option
from placement_sched.exceptions import InvalidInput, Refused
from placement_sched.model import fields
from placement_sched.model.fields import FieldError
from placement_sched.model.lease import (
    InstanceReservation,
    Lease,
    Reservation,
    bounds_of,
    check_window,
    has_started,
    is_over,
)
from placement_sched.model.lease_fields import instant, shown
from placement_sched.reservations.opts import GROUP
from placement_sched.reservations.properties import check_known
from placement_sched.reservations.vacancy import SearchContext
from placement_sched.support.wording import counted, listed, quoted, suggestion

Time = datetime | str

_EDITABLE = {
    "hosts": ("min", "max", "properties"),
    "instances": ("amount", "demand", "affinity", "properties"),
}


class UpdateRefused(Refused):
    """The lease has started, ended or failed, and can no longer change in this way."""


class LeaseTerms(NamedTuple):
    """The operator's options. A span of zero turns its feature off."""

    cleaning: timedelta
    notice: timedelta
    healing: timedelta
    longest: timedelta

    @classmethod
    def of(cls, conf: cfg.ConfigOpts) -> "LeaseTerms":

        def span(name: str) -> timedelta:
            return timedelta(minutes=option(conf, name, GROUP) or 0)

        return cls(
            cleaning=span("cleaning_time"),
            notice=span("minutes_before_end_lease"),
            healing=span("healing_interval"),
            longest=span("max_lease_duration"),
        )

    def check_duration(self, duration: timedelta) -> None:
        if self.longest and duration > self.longest:
            asked, most = (-(-span // timedelta(minutes=1)) for span in (duration, self.longest))
            raise InvalidInput(
                f"a lease of {counted(asked, 'minute')} is over max_lease_duration, {most:,}"
            )

    def before_end(
        self, start: datetime, end: datetime, given: Time | None, notice: timedelta | None = None
    ) -> datetime | None:
        """When it fires: as given, or `notice` before the end, but never before the start."""
        if given is None:
            notice = self.notice if notice is None else notice
            return max(start, end - notice) if notice else None
        time = fields.argument("before_end", instant, given)
        if not start < time < end:
            raise FieldError(f"{shown(time)} is not strictly inside the lease", ("before_end",))
        return time


def time_of(label: str, given: Time, now: datetime) -> datetime:
    """An argument that is a time. As in Blazar, it may be `now`."""
    if isinstance(given, str) and given.strip().lower() == "now":
        return now
    return fields.argument(label, instant, given)


def check_not_past(start: datetime, now: datetime) -> None:
    """The current minute is not past, so a caller's own reading of the clock is a valid start."""
    if start < now and start < now.replace(second=0, microsecond=0):
        present = shown(now.replace(microsecond=0))
        raise FieldError(f"{shown(start)} is in the past; it is {present} UTC", ("start",))


def check_properties(hosts: HostTable, reservations: Sequence[Reservation]) -> None:
    for index, reservation in enumerate(reservations):
        try:
            check_known(hosts, reservation.properties)
        except InvalidInput as error:
            raise fields.located(error, "reservations", index, "properties") from None


def check_open(lease: Lease, now: datetime) -> None:
    if lease.status == "error":
        raise UpdateRefused(f"lease {lease.name!r} failed to start, and can only be deleted")
    if is_over(lease, now):
        raise UpdateRefused(f"lease {lease.name!r} has ended, and can only be renamed or deleted")


def redated(
    context: SearchContext,
    terms: LeaseTerms,
    old: Lease,
    start: Time | None,
    end: Time | None,
    notice: Time | None,
) -> Lease:
    """The lease with new dates. `before_end` keeps its distance from the end, and fires again."""
    now = context.now
    first = old.start if start is None else time_of("start", start, now)
    last = old.end if end is None else time_of("end", end, now)
    if (first, last) == (old.start, old.end) and notice is None:
        return old
    check_open(old, now)
    if first != old.start:
        if has_started(old, now):
            raise UpdateRefused(f"lease {old.name!r} has started, so it keeps its start")
        check_not_past(first, now)
    check_window(first, last)
    if last < now:
        raise FieldError(f"{shown(last)} is in the past; to end the lease, say 'now'", ("end",))
    if last - first > old.end - old.start:
        terms.check_duration(last - first)
    lead = timedelta(0) if old.before_end is None else old.end - old.before_end
    # At the very start it was cut short, by a lease shorter than the usual notice.
    before_end = terms.before_end(
        first, last, notice, None if old.before_end == old.start else lead
    )
    fired = old.before_end_fired and (before_end, last) == (old.before_end, old.end)
    return old.replaced(
        start=first, end=last, before_end=before_end, before_end_fired=fired or None
    )


def revised(context: SearchContext, old: Lease, given: object) -> tuple[Reservation, ...]:
    """The lease's reservations with their new requests, and still with their old hosts."""
    result = {reservation.id: reservation for reservation in old.reservations}

    def edit(key: str, changes: object) -> None:
        if key not in result:
            raise InvalidInput(
                f"not in lease {old.name!r}, whose reservations are {listed(result)}"
            )
        result[key] = _edited(context.state.hosts, result[key], fields.mapping(changes))

    fields.argument("reservations", lambda value: fields.keyed(edit, value), given)
    for before, after in zip(old.reservations, result.values(), strict=True):
        if after != before:
            check_open(old, context.now)
            if has_started(old, context.now):
                _check_grows(before, after)
    return tuple(result.values())


def _edited(hosts: HostTable, old: Reservation, changes: Mapping[str, Any]) -> Reservation:
    known = _EDITABLE[old.type]
    for key in changes:
        if key not in known:
            raise InvalidInput(
                f"{quoted(key)} is not one of {', '.join(known)}{suggestion(key, known)}"
            )
    new = old.edited(changes)
    if isinstance(old, InstanceReservation) and _size(new) == _size(old):
        new = new.replaced(demand=old.demand)  # naming a class with zero changes nothing
    if new.properties != old.properties:
        fields.argument("properties", lambda given: check_known(hosts, given), new.properties)
    return new


def _size(reservation: Reservation) -> dict[str, float]:
    return {cls: n for cls, n in getattr(reservation, "demand", {}).items() if n}


def _check_grows(old: Reservation, new: Reservation) -> None:
    who = f"reservation {old.id!r} has started"
    if isinstance(old, InstanceReservation) and new.replaced(amount=old.amount) != old:
        raise UpdateRefused(f"{who}, so only its amount can change")
    if bounds_of(new)[1] < len(old.hosts):
        noun = "host" if old.type == "hosts" else "slot"
        raise UpdateRefused(f"{who}, so it keeps its {counted(len(old.hosts), noun)}")
