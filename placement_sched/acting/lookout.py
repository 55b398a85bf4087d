"""One actor's view of the cluster: what its driver sees, and what other actors have promised."""

import threading
from collections.abc import Callable, Collection, Iterable

from placement_sched.acting.execution import bookkeeping
from placement_sched.acting.reconcile import Reading, reconcile
from placement_sched.acting.record import SharedRecord
from placement_sched.cluster.host_manager import HostManager
from placement_sched.model import Resource
from placement_sched.planning.plan import Move


class Lookout:
    """Keeps a manager in step with a driver and the shared record. Threads may share one.

    `keep` and `mirror` are as for `reconcile`.
    """

    def __init__(
        self,
        manager: HostManager,
        driver: object,
        record: SharedRecord,
        *,
        keep: Callable[[Resource], bool] | None = None,
        mirror: bool = False,
    ) -> None:
        self.manager, self.driver, self.record = manager, driver, record
        self._keep, self._mirror = keep, mirror
        self._one_at_a_time = threading.Lock()
        # The hosts that this actor itself has closed in the record, and may still move things to.
        self.own_hosts: Collection[str] = ()
        # The hosts that a maintenance had closed at the last look, if this actor is not that run.
        self._closed: Collection[str] = ()
        self.maintains = False
        # What the driver last observed: resources by id, or None if it cannot; states by host.
        self.seen: dict[str, Resource] | None = None
        self.host_states: dict[str, str] = {}

    def look(self, locate: Iterable[str] = ()) -> Reading:
        """Look now. A driver that cannot observe is asked where these resources are."""
        with self._one_at_a_time:
            self.record.note_claims()
            reading = reconcile(
                self.manager, self.driver, keep=self._keep, locate=locate, mirror=self._mirror
            )
            if (cluster := reading.cluster) is None:
                self.seen, self.host_states = None, {}
            else:
                self.seen = {resource.id: resource for resource in cluster.resources}
                self.host_states = {host.name: host.state for host in cluster.hosts}
            self.take_record()
        return reading

    def take_record(self) -> None:
        self.record.take(but=self.own_hosts)
        self._closed = () if self.maintains else self.record.closed()

    def may_be_started_by_maintenance(self, resource: Resource) -> bool:
        """Whether it may have been stopped only for a maintenance, so that it needs its room."""
        is_gone = self.host_states.get(resource.host or "") == "offline"
        return resource.state == "stopped" and resource.host in self._closed and not is_gone

    def give_up(self, move: Move) -> None:
        """Free the target of a move that is not under way, here and in the record."""
        session = self.manager.session
        session.write(bookkeeping.release, session.state, [move])
        self.record.end(move.resource, session.read(bookkeeping.has_arrived, session.state, move))

    def has_lost(self, resource_id: str) -> bool:
        """Whether the driver observes, and did not see this resource in its last look."""
        return self.seen is not None and resource_id not in self.seen
