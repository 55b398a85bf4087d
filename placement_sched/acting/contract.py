"""Put a driver through its contract, on a cluster that may be played with."""

from typing import Any

from placement_sched.acting.execution import bookkeeping
from placement_sched.cluster import transitions
from placement_sched.cluster.host_manager import HostManager
from placement_sched.drivers import calls
from placement_sched.exceptions import InvalidInput, PluginError
from placement_sched.model import Cluster, Resource
from placement_sched.planning.plan import Move
from placement_sched.scheduling.scheduler import Scheduler
from placement_sched.support.errors import error_text
from placement_sched.support.polling import polling
from placement_sched.support.wording import listed, quoted

# Seconds for a cluster to show that a host was reopened.
_PATIENCE = 60.0


def check_driver(
    driver: object,
    cluster: Cluster | None = None,
    *,
    resource: str | None = None,
    target: str | None = None,
) -> None:
    """Raise `AssertionError` unless the driver keeps its contract. **It really acts.**

    It moves a resource to another host and back, stops and starts it, and closes and reopens that
    host, as far as the driver has these methods. Each call is made twice, as after a crash, and
    is followed by a look. `resource` and `target` choose the move. A driver that cannot observe
    needs `locate`, and the `cluster` as it is now.
    """
    _DriverCheck(driver, cluster).run(resource, target)


class _DriverCheck:
    def __init__(self, driver: object, cluster: Cluster | None) -> None:
        self._driver, self._title = driver, type(driver).__name__
        try:
            calls.expect_driver(driver, to_move=not self._has("observe"))
            seen = calls.observe(driver)
        except (InvalidInput, PluginError) as error:
            raise AssertionError(f"{self._title}: {error}") from error
        self._observes = seen is not None
        if (start := seen or cluster) is None or not (self._observes or self._has("locate")):
            raise InvalidInput("a driver that cannot observe needs locate, and a cluster to check")
        self._cluster = start

    def run(self, resource: str | None, target: str | None) -> None:
        for one, other in (("stop", "start"), ("close_host", "reopen_host")):
            self._expect(self._has(one) == self._has(other), f"has only one of {one} and {other}")
        self._check_answers()
        if not self._has("move"):
            return
        mover, move = self._choose(resource, target)
        self._expect_at(mover, move.source, "before any move")
        self._move(mover, move.source, move.target, move.mode)
        self._move(mover.replaced(host=move.target), move.target, move.source, move.mode)
        if self._has("stop") and mover.state == "running":
            for verb, state in (("stop", "stopped"), ("start", "running")):
                for _ in range(2):
                    self._call(verb, mover)
                    self._expect_at(mover.replaced(state=state), move.source, f"after {verb}")
        if self._has("close_host"):
            self._close_and_reopen(move.target)

    def _check_answers(self) -> None:
        name = self._call("identity")
        self._expect(name is None or (isinstance(name, str) and name), "gives no name as identity")
        self._expect(name == self._call("identity"), "changes its identity")
        for host in [host.name for host in self._cluster.hosts if host.state == "online"][:1]:
            self._expect(self._call("host_answers", host) is True, f"says that {host} is silent")
            for method, argument in (
                ("obstacles_to_downtime", [host]),
                ("drain_failures", host),
                ("closing_advice", [host]),
            ):
                answer = self._call(method, argument)
                is_text = isinstance(answer, list) and all(isinstance(x, str) for x in answer)
                self._expect(is_text, f"gives {quoted(answer)} for {method}, not a list of text")

    def _choose(self, resource: str | None, target: str | None) -> tuple[Resource, Move]:
        """Return a move that `apply` would make, if possible a live one."""
        scheduler = Scheduler(HostManager(self._cluster, getattr(self._driver, "conf", None)))
        state = scheduler.manager.session.state
        movers = [state.resource(resource)] if resource else list(state.resources.values())
        hosts = [state.host(target)] if target else self._cluster.hosts
        for mover in sorted(movers, key=lambda r: (r.state != "running", not r.live_migration)):
            mode = transitions.effective_mode(state, mover)
            if not mover.host or mover.target or mover.lock or mode == "recover":
                continue
            for host in (host.name for host in hosts if host.name != mover.host):
                move = Move(mover.id, mover.host, host, 1, mode)
                try:
                    state.all_or_nothing(bookkeeping.book, scheduler.selector, state, [move], ())
                except bookkeeping.Stale:
                    continue
                return mover, move
        raise InvalidInput("no resource in this cluster can move, so the driver cannot be checked")

    def _move(self, mover: Resource, source: str, target: str, mode: str) -> None:
        state = HostManager(self._look() or self._cluster).session.state
        on_source = transitions.settled(state, mover, source, state.resource(mover).assignment)
        moving = transitions.begin(state, on_source, target, planned=True)
        self._call("check_move", moving, source, target, mode)
        for when in ("after its move", "after the same move was asked for again"):
            self._call("move", moving, source, target, mode)
            self._expect_at(mover, target, when)

    def _expect_at(self, mover: Resource, host: str, when: str) -> None:
        if self._has("locate") and (found := self._call("locate", mover)) != host:
            self._expect(found is None and self._observes, f"locates {mover.id} on {found} {when}")
        if (cluster := self._look()) is None:
            return
        now = {each.id: each for each in cluster.resources}
        lost = [each.id for each in self._cluster.resources if each.id not in now]
        self._expect(not lost, f"no longer observes {listed(lost)} {when}")
        seen = now[mover.id]
        self._expect(seen.host == host, f"observes {seen.id} on {seen.host}, not {host}, {when}")
        self._expect(not seen.target, f"observes {seen.id} as still moving {when}")
        self._expect(seen.state == mover.state, f"observes {seen.id} as {seen.state} {when}")

    def _close_and_reopen(self, name: str) -> None:
        for method in ("close_host", "close_host", "reopen_host", "reopen_host"):
            self._call(method, name)
        is_back = any(
            cluster is None or any((h.name, h.state) == (name, "online") for h in cluster.hosts)
            for cluster in (self._look() for _ in polling(_PATIENCE, slowest=2))
        )
        self._expect(is_back, f"does not show {name} as online after reopen_host")

    def _look(self) -> Cluster | None:
        cluster: Cluster | None = self._call("observe")
        return cluster

    def _has(self, method: str) -> bool:
        return calls.implements(self._driver, method)

    def _call(self, method: str, *arguments: object) -> Any:
        try:
            return calls.call(self._driver, method, *arguments)
        except Exception as error:
            raise AssertionError(f"{self._title}.{method} failed: {error_text(error)}") from error

    def _expect(self, holds: object, otherwise: str) -> None:
        if not holds:
            raise AssertionError(f"{self._title} {otherwise}")
