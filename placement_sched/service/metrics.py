"""What Prometheus reads from the service."""

from collections.abc import Iterator

from prometheus_client import CollectorRegistry, Counter, Gauge, generate_latest
from prometheus_client.core import GaugeMetricFamily
from prometheus_client.registry import Collector

from placement_sched.acting.controller.controller import Round
from placement_sched.cluster.state import ClusterState
from placement_sched.framework.session import Session

_PREFIX = "placement_sched_"
_ROUNDS = ("idle", "waiting", "advised", "acted", "failed", "paused", "standby")
_VERDICTS = ("safe", "unsafe", "unknown")
_HOST_STATES = ("online", "maintenance", "offline", "unknown")


class Metrics:
    def __init__(self, session: Session[ClusterState]) -> None:
        self._registry = CollectorRegistry()
        self._registry.register(_HostCollector(session))
        self.placements = self._counter("placements", "Requests for a placement.", "code")
        self.reloads = self._counter("reloads", "Reloads of the configuration.", "outcome")
        self._rounds = self._counter("rounds", "Rounds of the controller.", "status")
        self._moves = self._counter("moves", "Moves that the controller tried.", "status")
        self._status = self._gauge("controller_status", "1 for the last round's status.", "status")
        self._verdict = self._gauge("resilience", "1 for the verdict on a loss.", "verdict")
        self.claims = self._gauge("claims", "Placements whose guests do not run yet.")
        self.errors = self._gauge("check_errors", "Errors that the check command would find.")
        self.read_at = self._gauge("last_read_timestamp_seconds", "When the data is from.")
        # An alert on an increase sees the first one only if the series was there before.
        for status in _ROUNDS:
            self._rounds.labels(status)
        for status in ("moved", "refused", "failed", "unknown"):
            self._moves.labels(status)
        self.reloads.labels("failed")

    def _counter(self, name: str, text: str, *labels: str) -> Counter:
        return Counter(_PREFIX + name, text, labels, registry=self._registry)

    def _gauge(self, name: str, text: str, *labels: str) -> Gauge:
        return Gauge(_PREFIX + name, text, labels, registry=self._registry)

    def count_round(self, result: Round) -> None:
        self._rounds.labels(result.status).inc()
        for status in _ROUNDS:
            self._status.labels(status).set(status == result.status)
        for action in result.actions:
            if action.status != "advised":
                self._moves.labels(action.status).inc()

    def set_verdict(self, found: str) -> None:
        for verdict in _VERDICTS:
            self._verdict.labels(verdict).set(verdict == found)

    def text(self) -> bytes:
        return generate_latest(self._registry)


class _HostCollector(Collector):
    """Reads the hosts at each scrape, so that one which has gone leaves no series behind."""

    def __init__(self, session: Session[ClusterState]) -> None:
        self._session = session

    def collect(self) -> Iterator[GaugeMetricFamily]:
        def read() -> list[tuple[str, str, dict[str, float]]]:
            hosts = self._session.state.hosts
            return [
                (host.name, host.state, {c: host.used[c] / n for c, n in host.limit.items() if n})
                for host in hosts.views(range(len(hosts)))
            ]

        rows = self._session.read(read)
        states = GaugeMetricFamily(f"{_PREFIX}hosts", "Hosts by state.", labels=["state"])
        for state in _HOST_STATES:
            states.add_metric([state], sum(found == state for _, found, _ in rows))
        shares = GaugeMetricFamily(
            f"{_PREFIX}host_assigned_ratio",
            "What is assigned on a host, as a share of its limit.",
            labels=["host", "class"],
        )
        for name, _, by_class in rows:
            for cls, share in by_class.items():
                shares.add_metric([name, cls], share)
        yield from (states, shares)
        yield from self._session.read(self._storage)

    def _storage(self) -> list[GaugeMetricFamily]:
        state = self._session.state
        full = GaugeMetricFamily(
            f"{_PREFIX}storage_used_ratio",
            "How full a storage is measured to be. A shared one has no host.",
            labels=["host", "storage"],
        )
        shares = {
            ("" if each.shared else host.name, each.name): each.usage["disk"] / size
            for host in state.hosts.views(range(len(state.hosts)))
            for each in host.providers
            if "disk" in each.usage and (size := each.capacity["disk"])
        }
        for labels, share in shares.items():
            full.add_metric(labels, share)
        stale = sum(len(resource.stale_replicas) for resource in state.resources.values())
        text = "Replicas that are old, since their replication fails."
        return [full, GaugeMetricFamily(f"{_PREFIX}stale_replicas", text, stale)]
