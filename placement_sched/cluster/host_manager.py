"""The host manager: each host's state, and every change to it."""

import time
from collections.abc import Iterable, Mapping
from datetime import datetime
from typing import Any, Self

from oslo_config import cfg

from placement_sched import conf as options
from placement_sched.cluster.ledger import Ledger
from placement_sched.cluster.state import ClusterState, changes_of, cluster_of
from placement_sched.exceptions import InvalidInput
from placement_sched.framework.session import StateOwner, with_store
from placement_sched.model import Cluster, Host, Resource, Rule, fields
from placement_sched.model.fields import AmountsLike
from placement_sched.model.value import edited, replaced
from placement_sched.support.wording import listed, quoted, suggestion

# Seconds. A first report that seems older than this comes from another clock, not a slow queue.
_LONGEST_DELAY = 600


class HostManager(StateOwner[ClusterState]):
    """Tracks hosts, resources and rules. Threads may share one.

    A change costs in proportion to itself, and a call that raises has changed nothing.
    """

    def __init__(self, cluster: Cluster | None = None, conf: cfg.ConfigOpts | None = None) -> None:
        self.conf = options.prepared(conf)
        state = build_state(Cluster() if cluster is None else cluster, self.conf)
        state.index.check(state.index.of)
        super().__init__(state)

    @classmethod
    def open(cls, url: str, conf: cfg.ConfigOpts | None = None) -> Self:
        """A manager whose state is in a store, durable and shared with other processes."""
        return with_store(cls(conf=conf), url)

    def snapshot(self) -> Cluster:
        """The whole state, as a value."""
        return cluster_of(self._session.read(lambda: list(self._state.items())))

    def host(self, name: str) -> Host:
        return self._session.read(self._state.host, name)

    def resource(self, resource_id: str) -> Resource:
        return self._session.read(self._state.resource, resource_id)

    def consume(self, resource: Resource | str, host: str) -> None:
        """Record that a resource is on a host. No filter runs."""

        def work() -> None:
            self._state.host(host)
            self._put_resource(arrived(unplaced(self._state, resource), host))

        self._session.write(work)

    def release(self, resource_id: str) -> Resource:
        """Forget a resource, give back what it used, and return it."""

        def work() -> Resource:
            resource = self._state.resource(resource_id)
            self._state.put("resource", resource.id, None)
            return resource

        return self._session.write(work)

    def update_resource(self, resource_id: str, /, **changes: Any) -> None:
        """Set fields of a resource, each replaced whole. No filter runs."""

        def work() -> None:
            old = self._state.resource(resource_id)
            new = edited(old, changes)
            for name in (new.host, new.target):
                if name is not None:
                    self._state.host(name)
            if new.host != old.host or (new.state == "running" and old.state != "running"):
                new = replaced(new, _arrived_at=time.time())
            self._put_resource(new)

        self._session.write(work)

    def _put_resource(self, resource: Resource) -> None:
        self._state.put("resource", resource.id, resource)
        if resource.labels:
            self._state.index.check_newcomer(resource.id)

    def finish_move(self, resource_id: str) -> None:
        """The resource is at its target: free its source."""

        def work() -> None:
            resource = self._moving(resource_id)
            self._state.put("resource", resource.id, arrived(resource, resource.target or ""))

        self._session.write(work)

    def abort_move(self, resource_id: str) -> None:
        """The resource stays where it was: free its target."""

        def work() -> None:
            resource = self._moving(resource_id)
            self._state.put("resource", resource.id, replaced(resource, target=None))

        self._session.write(work)

    def _moving(self, resource_id: str) -> Resource:
        resource = self._state.resource(resource_id)
        if resource.target is None:
            raise InvalidInput(f"resource {resource.id!r} is not moving")
        return resource

    def report_host(
        self,
        name: str,
        *,
        timestamp: datetime | float | None = None,
        capacity: AmountsLike | None = None,
        usage: AmountsLike | None = None,
        reserved: AmountsLike | None = None,
        traits: Iterable[str] | None = None,
        labels: Mapping[str, object] | None = None,
    ) -> bool:
        """Take in what a host says of itself; return False if a newer report came first.

        Mappings merge over what is known, and a label of None goes. `traits` replaces.
        """
        at = received = time.time()
        if timestamp is not None:
            at = fields.argument("timestamp", fields.epoch, timestamp)
        figures = {
            key: fields.argument(key, fields.amounts, given)
            for key, given in (("capacity", capacity), ("usage", usage), ("reserved", reserved))
            if given is not None
        }
        fixed = (
            {} if traits is None else {"traits": fields.argument("traits", fields.names, traits)}
        )

        def work() -> bool:
            host = self._state.host(name)
            if host._reported_at is not None and at < host._reported_at:
                return False
            changes = fixed | {key: getattr(host, key).merged(new) for key, new in figures.items()}
            if labels is not None:
                merged = {**host.labels, **fields.argument("labels", fields.mapping, labels)}
                changes["labels"] = {k: v for k, v in merged.items() if v is not None}
            offset = _clock_offset(host, at - received)
            measured = dict.fromkeys(figures.get("usage", ()), min(at - offset, received))
            host = replaced(
                edited(host, changes),
                _reported_at=at,
                _clock_offset=offset,
                _measured_at={**host._measured_at, **measured},
            )
            self._state.put("host", name, host)
            return True

        return self._session.write(work)

    def set_host_state(self, name: str, state: str) -> None:
        """`online`, `maintenance`, `offline` (fenced: nothing runs there) or `unknown`."""
        changes = {"state": fields.argument("state", Host._PARSERS["state"], state)}
        self._session.write(
            lambda: self._state.put("host", name, edited(self._state.host(name), changes))
        )

    def add_host(self, host: Host) -> None:
        def work() -> None:
            if fields.expect(host, Host).name in self._state.hosts:
                raise InvalidInput(f"host {host.name!r} already exists")
            self._state.put("host", host.name, host)

        self._session.write(work)

    def remove_host(self, name: str) -> None:
        """Remove a host that has nothing on it, stopped or not, and that no lease holds."""

        def work() -> None:
            self._state.host(name)
            if residents := self._state.ledger.accounts[name].residents:
                raise InvalidInput(f"host {name!r} still has {listed(residents)}")
            self._state.holds.check_removable(name)
            self._state.put("host", name, None)

        self._session.write(work)

    def add_rule(self, rule: Rule) -> None:
        """Add a rule. It binds from now on; nothing is moved for it."""

        def work() -> None:
            index = self._state.index
            if fields.expect(rule, Rule).name in index.rules:
                raise InvalidInput(f"rule {rule.name!r} already exists")
            self._state.put("rule", rule.name, rule)
            index.check(index.members.get(rule.name, ()))

        self._session.write(work)

    def remove_rule(self, name: str) -> None:
        def work() -> None:
            rules = self._state.index.rules
            if not isinstance(name, str) or name not in rules:
                raise InvalidInput(f"unknown rule {quoted(name)}{suggestion(name, rules)}")
            self._state.put("rule", name, None)

        self._session.write(work)


def build_state(cluster: Cluster, conf: cfg.ConfigOpts) -> ClusterState:
    """The cluster as a state, whether or not its rules agree."""
    room = len(fields.expect(cluster, Cluster).hosts)
    count_stopped = options.option(conf, "count_stopped")
    ratios = options.parsed_option(conf, "overcommit", _overcommit)
    state = ClusterState(Ledger(ratios, count_stopped, room))
    for change in changes_of(cluster):
        state.put(*change)
    return state


def unplaced(state: ClusterState, given: Resource | str) -> Resource:
    """The resource to place, unless its id is placed already."""
    resource = given if isinstance(given, Resource) else state.resource(given)
    recorded = state.resources.get(resource.id)
    if recorded is not None and recorded.host is not None:
        raise InvalidInput(f"resource {resource.id!r} is already placed, on {recorded.host}")
    return resource


def arrived(resource: Resource, host: str) -> Resource:
    """The resource once it is on `host`."""
    if resource.target is None and resource.maintenance_host is None:
        return replaced(resource, host=host, _arrived_at=time.time())
    away_from = None if resource.maintenance_host == host else resource.maintenance_host
    return replaced(
        resource, host=host, target=None, maintenance_host=away_from, _arrived_at=time.time()
    )


def _clock_offset(host: Host, seen: float) -> float:
    """How far the host's clock is ahead of ours, judged by its quickest report so far."""
    if host._clock_offset is not None:
        return max(host._clock_offset, seen)
    return 0.0 if -_LONGEST_DELAY < seen < 0 else seen


def _overcommit(given: object) -> dict[str, float]:
    return {**options.DEFAULT_OVERCOMMIT, **fields.ratios(given or {})}
