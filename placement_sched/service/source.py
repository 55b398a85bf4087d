"""The service's view of its cluster: how old the data is, and which claims it lets expire."""

import math
import threading
import time
from collections.abc import Iterable, Mapping
from typing import Any, cast

from placement_sched.acting.claims import Claims, is_claim
from placement_sched.acting.controller.opts import CONTROL
from placement_sched.acting.controller.watch import Watch
from placement_sched.acting.reconcile import Reading
from placement_sched.acting.record import SharedRecord, arrived_after, last_written
from placement_sched.cluster import transitions
from placement_sched.cluster.facts import reported_at
from placement_sched.cluster.host_manager import HostManager
from placement_sched.cluster.state import ClusterState
from placement_sched.conf import option
from placement_sched.drivers import calls
from placement_sched.drivers.routing import is_store, read_source, scheme_of
from placement_sched.model import Cluster, Resource
from placement_sched.service.opts import SERVICE


class _FileOrUrl:
    """What the driver observes, or else what is at the cluster's path or URL."""

    def __init__(self, cluster: str, driver: object, manager: HostManager) -> None:
        self._cluster, self._driver, self._manager = cluster, driver, manager
        # When the file was written, if the last look was at one; and the same in elapsed time.
        self.written: float | None = None
        self.written_elapsed = self._looked_at = -math.inf
        self._content = Cluster()

    def observe(self) -> Cluster | None:
        if (seen := calls.ask(self._driver, "observe")) is not None or is_store(self._cluster):
            self.written = None
            return cast(Cluster | None, seen)
        if scheme_of(self._cluster):
            return read_source(self._cluster, self._manager.conf)
        now, written = time.monotonic(), last_written(self._cluster)
        if written != self.written:
            self._content, self.written = read_source(self._cluster, self._manager.conf), written
            # Whatever the wall clock has done, it was written between our last two looks.
            self.written_elapsed = max(now - max(time.time() - written, 0), self._looked_at)
        self._looked_at = now
        return self._manager.session.read(self._with_later_arrivals, written)

    def _with_later_arrivals(self, written: float) -> Cluster:
        """A file cannot show what was moved or confirmed after it was written."""
        content, hosts = self._content, {host.name for host in self._content.hosts}
        resources = {resource.id: resource for resource in content.resources}
        for key, recorded in self._manager.session.state.resources.items():
            later = arrived_after(recorded, written)
            if later and recorded.host in hosts and not is_claim(recorded):
                shown = resources.get(key)
                if shown is None or shown.host is None or shown.state != recorded.state:
                    resources[key] = transitions.abort(recorded)
                elif shown.host != recorded.host:
                    resources[key] = transitions.nowhere(shown).replaced(host=recorded.host)
        return content.replaced(resources=tuple(resources.values()))


class ServiceWatch(Watch):
    """After each look it ends the claims and the closures that the data has overtaken."""

    def __init__(
        self,
        cluster: str,
        driver: object,
        manager: HostManager,
        claims: Claims,
        record: SharedRecord,
    ) -> None:
        self._cluster, self._claims = cluster, claims
        self._source = _FileOrUrl(cluster, driver, manager)
        observer = calls.combined(self._source, driver)
        super().__init__(manager, observer, record, mirror=not is_store(cluster))
        record.announce_service(cluster, driver)
        self.looking = threading.Lock()
        # In elapsed time: when the last look began, and when the last one that succeeded did.
        self.tried_at = self.read_at = time.monotonic()
        self.is_failing = False

    def look(self, locate: Iterable[str] = ()) -> Reading:
        with self.looking:
            self.tried_at, earlier = time.monotonic(), self.seen
            closures = self.record.closures()
            try:
                cluster, doubts = super().look(locate)
            except Exception:
                self.is_failing = True
                raise
            self.read_at, self.is_failing = self.tried_at, False
            self._claims.is_observed = self.is_live()
            if self.seen is not None and earlier is not None:
                # One read may leave a guest out.
                shown = {key for seen in (earlier, self.seen) for key in seen if seen[key].host}
                self._claims.expire(self.data_elapsed(), shown)
            emptied = (host for host, why in closures.items() if why == "emptied")
            self.record.unmark_emptied(h for h in emptied if self._is_in_other_hands(h, earlier))
            self.record.forget_reopened(h for h, why in closures.items() if why == "reopened")
        return Reading(cluster, doubts)

    def _is_in_other_hands(self, host: str, earlier: Mapping[str, Resource] | None) -> bool:
        """Whether an emptied host has gone down or into maintenance, or is being filled again."""
        there = [key for key, each in (self.seen or {}).items() if each.host == host]
        if earlier is not None:
            there = [key for key in there if key in earlier and earlier[key].host != host]
        return self.host_states.get(host) != "online" or bool(there)

    def off_limits(self) -> list[str]:
        return [host for host, why in self.record.closures().items() if why != "reopened"]

    def survey(self, patience: float) -> list[str]:
        doubts, written = super().survey(patience), self._source.written
        age = 0 if written is None else time.time() - written
        if age > option(self.manager.conf, "max_age", CONTROL):
            doubts.append(f"{self._cluster} was last written longer than max_age ago")
        return doubts

    def oldest_usable(self) -> float:
        """Return the age, in seconds, past which the data is too old to go by."""
        conf = self.manager.conf
        return float(option(conf, "max_age", CONTROL) + option(conf, "interval", SERVICE))

    def is_live(self) -> bool:
        return self.seen is not None and self._source.written is None

    def data_elapsed(self) -> float:
        return self.read_at if self._source.written is None else self._source.written_elapsed

    def data_time(self) -> float:
        """Return when the data is from, in seconds since 1970."""
        if self.seen is None:
            return self._session.read(lambda: self._state.watcher(_LastNews).at)
        written = self._source.written
        return time.time() - (time.monotonic() - self.read_at) if written is None else written


class _LastNews:
    """Watches a store that nothing observes, for when someone last told it of the cluster."""

    def __init__(self, state: ClusterState) -> None:
        reports = (reported_at(account.host) for account in state.ledger.accounts.values())
        self.at = max(filter(None, reports), default=time.time())

    def __call__(self, kind: str, key: str, old: Any, new: Any) -> None:
        if kind == "host" or (kind == "resource" and not is_claim(new or old)):
            self.at = time.time()
