"""A controller's standing view of its source: what it fails to show, and for how long."""

from collections.abc import Callable, Iterator, Mapping

from placement_sched.acting.claims import is_claim
from placement_sched.acting.controller.opts import CONTROL
from placement_sched.acting.lookout import Lookout
from placement_sched.acting.reconcile import is_lagging
from placement_sched.acting.record import SharedRecord
from placement_sched.cluster import transitions
from placement_sched.cluster.facts import reported_at
from placement_sched.cluster.host_manager import HostManager
from placement_sched.conf import option
from placement_sched.drivers import calls
from placement_sched.model import Resource
from placement_sched.support.wording import listed


class Watch(Lookout):
    """A lookout that is asked round after round."""

    def __init__(
        self,
        manager: HostManager,
        driver: object,
        record: SharedRecord,
        *,
        keep: Callable[[Resource], bool] | None = None,
        mirror: bool = False,
    ) -> None:
        super().__init__(manager, driver, record, keep=keep, mirror=mirror)
        self._session, self._state = manager.session, manager.session.state
        # By (resource, target), the elapsed time since which the source has not shown that move.
        self._unshown: dict[tuple[str, str | None], float] = {}
        self._moving: set[str] = set()

    def is_live(self) -> bool:
        """Return whether the last look showed the cluster as it was at that moment."""
        return self.seen is not None

    def off_limits(self) -> list[str]:
        """Return the hosts that another run has emptied, and that are its own to fill again."""
        return self.record.closed()

    def data_elapsed(self) -> float:
        """Return the elapsed time that the last look's data is from."""
        return self._state.clock.elapsed()

    def survey(self, patience: float) -> list[str]:
        """Look, and return why the view is partial or stale, if it is.

        A recorded move that the source has not shown for `patience` seconds is given up.
        """
        cluster, doubts = self.look()
        if cluster is None:
            return [*calls.ask(self.driver, "gaps"), *self._session.read(self._silent_hosts)]
        at_rest = {each.id for each in cluster.resources if each.host and not each.target}
        self._unshown, self._moving = self._session.write(self._give_up, at_rest, patience)
        # A narrower gap is left to the planners, which keep clear of it.
        whole = (g for g in cluster.gaps if g.about != "data" and not (g.hosts or g.resources))
        return [*doubts, *(gap.text for gap in whole)]

    def _give_up(
        self, at_rest: set[str], patience: float
    ) -> tuple[dict[tuple[str, str | None], float], set[str]]:
        now, waiting = self._state.clock.elapsed(), {}
        moving = [each for each in self._state.resources.values() if each.target]
        # While other moves keep ending, this one may just be waiting for its turn.
        earlier = self._unshown if self._moving <= {each.id for each in moving} else {}
        for resource in moving:
            if resource.id in at_rest and not is_lagging(resource):
                since = earlier.get(move := (resource.id, resource.target), now)
                if self.data_elapsed() - since < patience:
                    waiting[move] = since
                else:
                    self._state.put("resource", resource.id, transitions.abort(resource))
        return waiting, {each.id for each in moving}

    def _silent_hosts(self) -> list[str]:
        max_age = option(self.manager.conf, "max_age", CONTROL)
        oldest = self._state.clock.seconds() - max_age
        online = (a.host for a in self._state.ledger.accounts.values() if a.host.state == "online")
        late = [host.name for host in online if (reported_at(host) or oldest) < oldest]
        return [f"{listed(late)} sent no report for {max_age:g} s"] if late else []

    def unbuilt(self, resources: Mapping[str, Resource]) -> Iterator[str]:
        """Yield the ids of those that are only recorded, so that no driver could move them."""
        seen, keep = self.seen, self._keep or (lambda _: False)
        for key, resource in resources.items():
            shown = not keep(resource) if seen is None else key in seen and seen[key].host
            if is_claim(resource) or not shown:
                yield key
