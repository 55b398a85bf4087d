"""The calendar: book, change and run leases on a manager's hosts."""

import logging
import secrets
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from typing import Any

from placement_sched.cluster.clock import Clock
from placement_sched.cluster.host_manager import HostManager
from placement_sched.exceptions import InvalidInput
from placement_sched.framework.table import Mask
from placement_sched.model import fields
from placement_sched.model.fields import AmountsLike, FieldError
from placement_sched.model.lease import (
    Lease,
    Properties,
    Reservation,
    check_window,
    reservation_list,
)
from placement_sched.model.lease_fields import expression
from placement_sched.reservations import lifecycle, reallocation, terms
from placement_sched.reservations.allocation import Shortage, afresh, allocate
from placement_sched.reservations.offers import NotEnoughHosts, Offer, earliest, next_minute
from placement_sched.reservations.properties import check_known, matching
from placement_sched.reservations.records import members, record
from placement_sched.reservations.results import Event, LeaseChange, Window
from placement_sched.reservations.terms import LeaseTerms, Time, time_of
from placement_sched.reservations.vacancy import SearchContext, Vacancy
from placement_sched.support.callbacks import finished, plain_function
from placement_sched.support.wording import listed, quoted, suggestion

LOG = logging.getLogger(__name__)

Hook = Callable[[Event], object]
Requests = Iterable[Reservation | Mapping[str, Any]]


class Calendar:
    """Leases live in the manager's state, so threads and processes may share them.

    It goes by the manager's clock. `clock` becomes that if the manager has none of its own. Each
    of `hooks` is called with each event, after the change is committed.
    """

    def __init__(
        self,
        manager: HostManager,
        *,
        clock: Callable[[], datetime] | None = None,
        hooks: Iterable[Hook] = (),
    ) -> None:
        fields.expect(manager, HostManager)
        self.manager = manager
        self._session, self._state = manager.session, manager.session.state
        self._terms = LeaseTerms.of(manager.conf)
        self._hooks = fields.argument(
            "hooks", lambda given: fields.each(plain_function, given), hooks
        )
        self._clock = self._state.clock.now
        if clock is not None:
            with self._session.lock:
                _take_clock(self._state.clock, Clock(clock))

    def _context(self) -> SearchContext:
        return SearchContext(self._state, self._clock(), self._terms.cleaning.total_seconds())

    def create_lease(
        self,
        name: str,
        start: Time,
        end: Time,
        reservations: Requests,
        *,
        before_end: Time | None = None,
        id: str | None = None,
    ) -> Lease:
        """Book every reservation for the window, or raise `NotEnoughHosts` and book none."""
        name = fields.argument("name", fields.name, name)
        key = _new_id("l") if id is None else fields.argument("id", fields.name, id)
        asked = tuple(
            each.replaced(
                id=each.id or _new_id("r"), hosts=None, missing=None, resources_changed=None
            )
            for each in fields.argument("reservations", reservation_list, reservations)
        )

        def work() -> Lease:
            context = self._context()
            first, last = time_of("start", start, context.now), time_of("end", end, context.now)
            check_window(first, last)
            terms.check_not_past(first, context.now)
            if last <= context.now:
                raise FieldError("is in the past", ("end",))
            self._terms.check_duration(last - first)
            terms.check_properties(self._state.hosts, asked)
            self._check_unused(key, asked)
            notice = self._terms.before_end(first, last, before_end)
            lease = _BLANK.replaced(
                id=key, name=name, start=first, end=last, before_end=notice, reservations=asked
            )
            try:
                # From its very start, even if that was some seconds ago.
                vacancy = Vacancy(context, first.timestamp(), last.timestamp())
                lease = lease.replaced(
                    reservations=tuple(allocate(vacancy, afresh(context, asked)))
                )
            except Shortage as shortage:
                raise self._refusal(context, lease, shortage) from None
            self._state.put("lease", key, lease)
            return lease

        return self._session.write(work)

    def _check_unused(self, key: str, reservations: Sequence[Reservation]) -> None:
        holds, seen = self._state.holds, set()
        if key in holds.leases:
            raise InvalidInput(f"lease {key!r} already exists")
        for reservation in reservations:
            if reservation.id in holds.reservations or reservation.id in seen:
                raise InvalidInput(f"reservation {reservation.id!r} already exists")
            seen.add(reservation.id)

    def _refusal(
        self, context: SearchContext, lease: Lease, shortage: Shortage, *barred: str
    ) -> Exception:
        return NotEnoughHosts(Offer(self._session.lock, context, lease, shortage, barred))

    def update_lease(
        self,
        lease_id: str,
        *,
        name: str | None = None,
        start: Time | None = None,
        end: Time | None = None,
        before_end: Time | None = None,
        reservations: Mapping[str, Mapping[str, Any]] | None = None,
        make_room: bool = False,
    ) -> LeaseChange:
        """Change a lease, all or nothing. `reservations` maps ids to the fields to replace.

        With `make_room`, pending leases that are in the way of new dates move to other hosts.
        """

        def work() -> LeaseChange:
            context, old = self._context(), self._find(lease_id)
            new = terms.redated(context, self._terms, old, start, end, before_end)
            if reservations is not None:
                new = new.replaced(reservations=terms.revised(context, old, reservations))
            if name is not None:
                if old.status == "error":
                    terms.check_open(old, context.now)
                new = new.replaced(name=fields.argument("name", fields.name, name))
            update = reallocation.update_making_room if make_room else reallocation.update
            try:
                return self._state.all_or_nothing(update, context, old, new)
            except Shortage as shortage:
                raise self._refusal(context, new, shortage) from None

        return self._session.write(work)

    def swap_host(self, lease_id: str, host: str, *, to: str | None = None) -> LeaseChange:
        """Move what a lease holds on one host to others, or to the one named."""

        def work() -> LeaseChange:
            context, lease = self._context(), self._find(lease_id)
            for each in (host,) if to is None else (host, to):
                self._state.host(each)
            terms.check_open(lease, context.now)
            try:
                return reallocation.swap(context, lease, host, to)
            except Shortage as shortage:
                raise self._refusal(context, lease, shortage, host) from None

        return self._session.write(work)

    def delete_lease(self, lease_id: str) -> tuple[str, ...]:
        """Forget a lease, and return the resources left in it. One that is running ends first."""

        def work() -> tuple[list[Event], tuple[str, ...]]:
            state, lease = self._state, self._find(lease_id)
            events = lifecycle.cut_short(state, lease, self._clock())
            record(state, lease.id, None)
            return events, members(state, lease)

        events, left = self._session.write(work)
        self._announce(events)
        return left

    def lease(self, lease_id: str) -> Lease:
        """A lease by its id, or by a name that no other has. All calls take either."""
        return self._session.read(self._find, lease_id)

    def leases(self) -> list[Lease]:
        """Every lease, ended ones too, by start."""
        found = self._session.read(lambda: list(self._state.holds.leases.values()))
        return sorted(found, key=lambda lease: (lease.start, lease.name, lease.id))

    def _find(self, given: object) -> Lease:
        leases = self._state.holds.leases
        key = given.id if isinstance(given, Lease) else given
        if isinstance(key, str) and key in leases:
            return leases[key]
        named = [lease for lease in leases.values() if lease.name == key]
        if len(named) > 1:
            ids = listed(lease.id for lease in named)
            raise InvalidInput(f"several leases are named {key!r}; give one of the ids {ids}")
        if not named:
            known = (word for lease in leases.values() for word in (lease.name, lease.id))
            raise InvalidInput(f"unknown lease {quoted(key)}{suggestion(key, known)}")
        return named[0]

    def free_hosts(self, start: Time, end: Time, properties: Properties = None) -> list[str]:
        """The hosts that could be leased whole throughout the window, by name."""

        def work() -> list[str]:
            vacancy, eligible = self._look(start, end, properties)
            grid = vacancy.hosts.grid
            rows = grid.by_name()
            return [
                grid.names[row] for row in rows[(vacancy.free_hosts() & eligible)[rows]].tolist()
            ]

        return self._session.read(work)

    def free_slots(
        self, start: Time, end: Time, demand: AmountsLike, properties: Properties = None
    ) -> dict[str, int]:
        """How many slots of `demand` each host has throughout the window, if it has any."""
        size = fields.argument("demand", fields.some_amounts, demand)

        def work() -> dict[str, int]:
            vacancy, eligible = self._look(start, end, properties)
            grid, room = vacancy.hosts.grid, vacancy.slots(size) * eligible
            rows = grid.by_name()
            rows = rows[room[rows] > 0]
            names = map(grid.names.__getitem__, rows.tolist())
            return dict(zip(names, map(int, room[rows].tolist()), strict=True))

        return self._session.read(work)

    def _look(self, start: Time, end: Time, properties: Properties) -> tuple[Vacancy, Mask]:
        context, hosts = self._context(), self._state.hosts
        first, last = time_of("start", start, context.now), time_of("end", end, context.now)
        check_window(first, last)
        wanted = fields.argument("properties", expression, properties)
        fields.argument("properties", lambda given: check_known(hosts, given), wanted)
        vacancy = Vacancy(context, first.timestamp(), last.timestamp())
        return vacancy, matching(hosts, wanted) & hosts.online

    def next_free(
        self, duration: timedelta, reservations: Requests, *, after: Time | None = None
    ) -> Window | None:
        """The earliest window of this length in which a lease would fit; None if none ever will."""
        asked = fields.argument("reservations", reservation_list, reservations)
        if not isinstance(duration, timedelta) or duration <= timedelta(0):
            raise FieldError(f"expected a timedelta above 0, got {quoted(duration)}", ("duration",))
        self._terms.check_duration(duration)

        def work() -> Window | None:
            context = self._context()
            terms.check_properties(self._state.hosts, asked)
            start = context.now if after is None else time_of("after", after, context.now)
            start = start if start > context.now else next_minute(context.now)
            return earliest(context, afresh(context, asked), start, duration)

        return self._session.read(work)

    def tick(self) -> list[Event]:
        """Heal, then fire every `start`, `before_end` and `end` that is due and has not fired."""

        def work() -> list[Event]:
            context = self._context()
            return lifecycle.heal(context, self._terms.healing) + lifecycle.advance(context)

        return self._announce(self._session.write(work))

    def heal(self, *, all_leases: bool = False) -> list[Event]:
        """Replace hosts that are not online, and refill degraded leases.

        Unless `all_leases`, a lease keeps a failed host until it is within `healing_interval`.
        """
        interval = timedelta(0) if all_leases else self._terms.healing
        return self._announce(
            self._session.write(lambda: lifecycle.heal(self._context(), interval))
        )

    def _announce(self, events: list[Event]) -> list[Event]:
        """Call the hooks. The events have happened, so a failure is reported and not raised."""
        for index, event in enumerate(events):
            for hook in self._hooks:
                try:
                    finished(hook(event), "a hook")
                except Exception as error:
                    LOG.exception("a hook failed on %s of lease %r", event.kind, event.lease.name)
                    events[index] = replace(event, error=events[index].error or error)
        failed = [e.lease.id for e in events if e.kind == "start" and e.error is not None]
        if failed:
            self._session.write(lifecycle.mark_failed, self._state, failed)
        return events


# A new lease is filled in field by field, each checked once.
_BLANK = object.__new__(Lease)


def _take_clock(own: Clock, given: Clock) -> None:
    if own.given is None and given.given is not None:
        own.follow(given.given)
    elif own.given != given.given and abs(own.seconds() - given.seconds()) > 1:
        raise InvalidInput("clock: the manager has another clock, which tells another time")


def _new_id(prefix: str) -> str:
    return f"{prefix}-{secrets.token_hex(6)}"
