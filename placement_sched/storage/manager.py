"""The half of the storage scheduler that keeps track of backends and backup services."""

import logging
from collections.abc import Callable, Mapping
from datetime import datetime
from typing import Any, TypeVar

from oslo_config import cfg

from placement_sched.cluster.clock import Clock
from placement_sched.conf import bad_option, option, prepared
from placement_sched.exceptions import InvalidInput
from placement_sched.framework.session import StateOwner
from placement_sched.model import fields
from placement_sched.model.fields import argument
from placement_sched.storage import changes, reports, usage
from placement_sched.storage.backups import read_backup
from placement_sched.storage.opts import GROUP
from placement_sched.storage.records import BACKUP, BackendService, Pool, Report, iso_time
from placement_sched.storage.state import StorageState
from placement_sched.support.callbacks import finished, plain_function
from placement_sched.support.wording import printable, quoted, suggestion

LOG = logging.getLogger(__name__)

T = TypeVar("T")
Time = datetime | float | str
ClockReader = Callable[[], datetime]
UsageCallback = Callable[[list[dict[str, Any]]], object]

_STATE = fields.choice("up", "down", "disabled")


class BackendManager(StateOwner[StorageState]):
    """Tracks backends and their reports. It is thread-safe, and a failed call changes nothing."""

    def __init__(
        self, conf: cfg.ConfigOpts | None, on_usage: UsageCallback | None, clock: ClockReader | None
    ) -> None:
        self.conf = prepared(conf)
        self._ratio = default_ratio(self.conf)
        self._on_usage = optional("on_usage", plain_function, on_usage)
        self._clock = Clock(clock)
        super().__init__(StorageState())

    def report(
        self,
        backend: str,
        capabilities: Mapping[str, Any],
        *,
        timestamp: Time | None = None,
        cluster: str | None = None,
        zone: str | None = None,
    ) -> bool:
        """Take a driver's report. False if it is older than the last one, and so ignored.

        A malformed pool is set aside, with a warning, until a later report mends it.
        """
        name = argument("backend", reports.backend_name, backend)
        try:
            cluster = optional("cluster", reports.backend_name, cluster)
            zone = optional("zone", fields.name, zone)
            given = optional("timestamp", reports.moment, timestamp)
            key = cluster or name
            pools = argument("capabilities", lambda c: self._pools(c, key, name), capabilities)
        except InvalidInput as error:
            raise fields.located(error, owner=f"backend {name!r}") from None
        state, lists_pools = self._state, capabilities.get("pools") is not None
        faulty = [pool for pool in pools.values() if pool.fault]

        def work() -> tuple[list[Pool], list[usage.Record]] | None:
            last = state.reports.get(key)
            at = changes.report_time(last.at if last else None, given, self._clock.seconds())
            if at is None:
                return None
            news = [p for p in faulty if getattr(state.pools.get(p.name), "fault", None) != p.fault]
            before = usage.metered(state, key) if self._on_usage else None
            known = state.services.get(name) or BackendService()
            changes.set_service(
                state, name, BackendService(cluster, zone or known.zone, known.state)
            )
            changes.take_report(state, key, Report(at, tuple(pools), lists_pools), pools)
            return news, usage.changed_records(state, key, before) if self._on_usage else []

        outcome = self.session.write(work)
        if outcome is None:
            LOG.info("ignored a report from %s that is older than the last", printable(name))
            return False
        self._announce(*outcome)
        return True

    def _pools(self, capabilities: object, backend: str, service: str) -> dict[str, Pool]:
        return reports.read_pools(fields.mapping(capabilities), backend, service, self._ratio)

    def _announce(self, newly_faulty: list[Pool], records: list[usage.Record]) -> None:
        for pool in newly_faulty:
            what = f"backend {pool.service}: pool {pool.name} is set aside: {pool.fault}"
            LOG.warning("%s", printable(what))
        if records and self._on_usage:
            try:
                finished(self._on_usage(records), "on_usage")
            except Exception:
                # The report is committed, so raising would tell the caller the opposite.
                LOG.exception("on_usage failed; %d usage records are lost", len(records))

    def add_backend(
        self, backend: str, *, cluster: str | None = None, zone: str | None = None
    ) -> None:
        """Announce a backend before its first report, or give a known one a cluster or zone."""
        name = argument("backend", reports.backend_name, backend)
        cluster = optional("cluster", reports.backend_name, cluster)
        zone = optional("zone", fields.name, zone)

        def work() -> None:
            known = self._state.services.get(name) or BackendService()
            service = BackendService(cluster or known.cluster, zone or known.zone, known.state)
            changes.set_service(self._state, name, service)

        self.session.write(work)

    def set_backend_state(self, backend: str, state: str) -> None:
        """Mark a backend, or all of a cluster, `up`, `down` or `disabled`. Its claims stay."""
        wanted = argument("state", _STATE, state)

        def work() -> None:
            for name in self._services(backend):
                service = self._state.services[name]
                changes.set_service(self._state, name, service._replace(state=wanted))

        self.session.write(work)

    def remove_backend(self, backend: str) -> None:
        """Forget a backend, or all of a cluster. Pools and claims go with the last member."""

        def work() -> None:
            for name in self._services(backend):
                changes.set_service(self._state, name, None)

        self.session.write(work)

    def _services(self, backend: object) -> list[str]:
        name, state = argument("backend", fields.name, backend), self._state
        if name in state.services:
            return [name]
        if name in state.members:
            return sorted(state.members[name])
        known = [*state.services, *state.members]
        raise InvalidInput(f"unknown backend {quoted(name)}{suggestion(name, known)}")

    def backends(self) -> list[dict[str, Any]]:
        """Every known backend by name, with the pools that are set aside and why."""

        def describe(name: str, service: BackendService) -> dict[str, Any]:
            report = self._state.reports.get(service.cluster or name)
            pools = [self._state.pools[pool] for pool in (report.pools if report else ())]
            return {
                "name": name,
                **service._asdict(),
                "reported_at": iso_time(report.at) if report else None,
                "pools": [pool.name for pool in pools],
                "set_aside": {pool.name: pool.fault for pool in pools if pool.fault},
            }

        return self.session.read(
            lambda: [describe(*item) for item in sorted(self._state.services.items())]
        )

    def has_all_capabilities(self) -> bool:
        """Whether every known backend that is up has reported."""
        return not self.session.read(self._state.awaited)

    def first_receive_capabilities(self) -> bool:
        """Whether at least one backend has reported, and so has every other that is up."""
        state = self._state
        return self.session.read(lambda: bool(state.reports) and not state.awaited())

    def usage(self, backend: str) -> list[dict[str, Any]]:
        """Return a usage record for each pool of a backend or cluster, and one of their sums."""
        name, state = argument("backend", fields.name, backend), self._state

        def work() -> list[dict[str, Any]]:
            cluster = (
                None
                if name in state.reports
                else state.services.get(name, BackendService()).cluster
            )
            return usage.records(state, cluster or name)

        return self.session.read(work)

    def report_backup(
        self, host: str, capabilities: Mapping[str, Any], *, timestamp: Time | None = None
    ) -> bool:
        """Take a backup service's `backend_state`, `availability_zone` and `driver_name`."""
        name = argument("host", fields.name, host)
        try:
            given = optional("timestamp", reports.moment, timestamp)
            service = argument(
                "capabilities", lambda c: read_backup(fields.mapping(c)), capabilities
            )
        except InvalidInput as error:
            raise fields.located(error, owner=f"backup service {name!r}") from None

        def work() -> bool:
            last = self._state.backups.get(name)
            at = changes.report_time(last.at if last else None, given, self._clock.seconds())
            if at is not None:
                self._state.put(BACKUP, name, service._replace(at=at))
            return at is not None

        return self.session.write(work)

    def remove_backup(self, host: str) -> None:
        """Forget a backup service."""
        name, known = argument("host", fields.name, host), self._state.backups

        def work() -> None:
            if name not in known:
                raise InvalidInput(f"unknown backup service {name!r}{suggestion(name, known)}")
            self._state.put(BACKUP, name, None)

        self.session.write(work)


def optional(label: str, parse: Callable[[Any], T], value: object) -> T | None:
    """Parse an argument that None or empty text leaves out."""
    absent = value is None or (isinstance(value, str) and not value)
    return None if absent else argument(label, parse, value)


def default_ratio(conf: cfg.ConfigOpts) -> float | str:
    """Return the configured ratio for thin pools that report none."""
    name = "max_over_subscription_ratio"
    given = option(conf, name, GROUP)
    try:
        ratio = reports.ratio(given)
        if isinstance(ratio, str) or ratio >= 1:
            return ratio
    except InvalidInput:
        pass
    raise bad_option(conf, name, f"expected auto or a number from 1, got {quoted(given)}", GROUP)
