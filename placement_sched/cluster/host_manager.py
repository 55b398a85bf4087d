"""The host manager: each host's state, and every change to it."""

from collections.abc import Callable, Container, Iterable, Mapping, Sequence
from datetime import datetime
from operator import attrgetter
from typing import Any, Self

from oslo_config import cfg

from placement_sched import conf as options
from placement_sched.cluster import facts, transitions
from placement_sched.cluster.changes import (
    mend_assignments,
    put_host,
    put_resource,
    put_shared,
    take_in,
    unplaced,
)
from placement_sched.cluster.clock import Clock
from placement_sched.cluster.host_table import HostTable
from placement_sched.cluster.ledger import Ledger
from placement_sched.cluster.overhead import with_overhead
from placement_sched.cluster.providers import assigning
from placement_sched.cluster.site_store import StoreWithSite
from placement_sched.cluster.state import ClusterState, changes_of, cluster_of
from placement_sched.cluster.totals import LabelIndex
from placement_sched.exceptions import InvalidInput
from placement_sched.framework.session import StateOwner, with_store
from placement_sched.framework.subscribers import Update
from placement_sched.model import Cluster, Host, Provider, Resource, Rule, fields
from placement_sched.model.fields import Amounts, AmountsLike, stated
from placement_sched.support.reloading import on_reload, warn_once
from placement_sched.support.specs import match_spec
from placement_sched.support.wording import UnknownName, listed


class HostManager(StateOwner[ClusterState]):
    """Tracks hosts, resources and rules. Threads may share one.

    A change costs in proportion to itself, and a call that raises has changed nothing.
    """

    def __init__(
        self,
        cluster: Cluster | None = None,
        conf: cfg.ConfigOpts | None = None,
        *,
        clock: Callable[[], datetime] | None = None,
    ) -> None:
        """`clock` gives the present as an aware datetime, to everything built on this manager."""
        self.conf = options.prepared(conf)
        state = build_state(Cluster() if cluster is None else cluster, self.conf, Clock(clock))
        state.index.check(state.index.of)
        super().__init__(state)
        on_reload(self.conf, self._reconfigured)

    @classmethod
    def open(
        cls,
        url: str,
        conf: cfg.ConfigOpts | None = None,
        *,
        clock: Callable[[], datetime] | None = None,
    ) -> Self:
        """A manager whose state is in a store, durable and shared with other processes."""
        return with_store(cls(conf=conf, clock=clock), url, StoreWithSite)

    def _reconfigured(self, conf: cfg.ConfigOpts) -> Callable[[], None]:
        accounting = _accounting(conf)

        def take_over() -> None:
            with self.session.lock:
                ledger = self._state.ledger
                if accounting != (ledger.ratios, ledger.option_counts_stopped):
                    ledger.ratios, ledger.option_counts_stopped = accounting
                    self._state.rebuild()

        return take_over

    def __contains__(self, resource: object) -> bool:
        """Whether a resource, or its id, is known."""
        key = resource.id if isinstance(resource, Resource) else resource
        return isinstance(key, str) and self.session.read(lambda: key in self._state.resources)

    def sync(self, cluster: Cluster) -> None:
        """Take over a whole cluster, dropping what it lacks. Only the differences are written."""
        self.session.write(take_in, self._state, fields.expect(cluster, Cluster))

    def snapshot(self) -> Cluster:
        """The whole state, as a value."""
        return cluster_of(self.session.read(lambda: list(self._state.items())))

    def host(self, name: str) -> Host:
        return self.session.read(self._state.host, name)

    def resource(self, resource_id: str) -> Resource:
        return self.session.read(self._state.resource, resource_id)

    def hosts(self) -> list[Host]:
        """Every host, by name."""
        return self.session.read(
            lambda: [self._state.host(name) for name in sorted(self._state.ledger.accounts)]
        )

    def resources(
        self, *, host: str | None = None, match: Mapping[str, object] | None = None
    ) -> list[Resource]:
        """The resources on a host or moving to it, and whose labels meet `match`, by id."""
        wanted = fields.argument("match", fields.wanted_labels, match or {})

        def work() -> list[Resource]:
            state = self._state
            if host is None:
                index = state.watcher(LabelIndex)
                return index.resources(wanted) if wanted else list(state.resources.values())
            residents = state.ledger.accounts[state.host(host).name].residents.values()
            return [
                each
                for each in residents
                if all(match_spec(each.labels.get(key), spec) for key, spec in wanted.items())
            ]

        return sorted(self.session.read(work), key=attrgetter("id"))

    def total(self, *, match: Mapping[str, object] | None = None) -> Amounts:
        """The demand of the placed resources whose labels meet `match`, stopped or not."""
        wanted = fields.argument("match", fields.wanted_labels, match or {})
        return self.session.read(lambda: self._state.watcher(LabelIndex).total(wanted))

    def subscribe(self, callback: Callable[[Sequence[Update]], object]) -> Callable[[], None]:
        """Call `callback(updates)` after each write, outside the lock. Return what ends that.

        It runs on the writer's thread, and an error in it is only logged. On a store, other
        processes' writes are told when this manager is next used.
        """
        return self.session.subscribers.add(callback)

    def consume(
        self,
        resource: Resource | str,
        host: str,
        *,
        assignment: Mapping[str, Iterable[str]] | None = None,
    ) -> None:
        """Record that a resource is on a host. No filter runs.

        Needs that `assignment` leaves out are assigned. It defaults to the resource's own, if
        that is for the same host.
        """

        def work() -> None:
            state = self._state
            state.host(host)
            given = unplaced(state, resource)
            chosen = given.assignment if assignment is None and given.host == host else assignment
            if not chosen:
                bare = given if given.host is None else transitions.nowhere(given)
                put_resource(state, transitions.arrive(state, bare, host))
                return
            placed = transitions.settled(state, given, host, None).edited({"assignment": chosen})
            assigning.check_assignments(state, [placed])
            put_resource(state, placed)
            assigning.complete(state, [host], only=placed.id)

        self.session.write(work)

    def release(self, resource_id: str) -> Resource:
        """Forget a resource, give back what it used, and return it."""

        def work() -> Resource:
            resource = self._state.resource(resource_id)
            self._state.put("resource", resource.id, None)
            return resource

        return self.session.write(work)

    def update_resource(self, resource_id: str, /, **changes: Any) -> None:
        """Set fields of a resource, each replaced whole. No filter runs."""

        def work() -> None:
            state, old = self._state, self._state.resource(resource_id)
            new = old.replaced(assignment=None, target_assignment=None).edited(changes)
            hosts = [state.host(name).name for name in (new.host, new.target) if name is not None]
            assigning.check_assignments(state, [new])
            given = [key for key in ("assignment", "target_assignment") if changes.get(key)]
            new = facts.updated(old, new, state.clock.stamp())
            put_resource(state, transitions.reassigned(state, old, new, given))
            assigning.complete(state, hosts if given else (), only=new.id)

        self.session.write(work)

    def finish_move(self, resource_id: str) -> None:
        """The resource is at its target: free its source."""

        def work() -> None:
            resource = self._moving(resource_id)
            arrived = transitions.arrive(self._state, resource, resource.target or "")
            self._state.put("resource", resource.id, arrived)

        self.session.write(work)

    def abort_move(self, resource_id: str) -> None:
        """The resource stays where it was: free its target."""

        def work() -> None:
            resource = self._moving(resource_id)
            self._state.put("resource", resource.id, transitions.abort(resource))

        self.session.write(work)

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
        untracked: AmountsLike | None = None,
    ) -> bool:
        """Take in what a host says of itself; return False if a newer report came first.

        Mappings merge over what is known, and a label of None goes. `traits` replaces.
        `untracked` is what is in use there but belongs to no resource that this manager knows.
        """
        sent = None
        if timestamp is not None:
            sent = fields.argument("timestamp", fields.epoch, timestamp)
        figures = {
            key: fields.argument(key, fields.amounts, given)
            for key, given in (
                ("capacity", capacity),
                ("usage", usage),
                ("reserved", reserved),
                ("untracked", untracked),
            )
            if given is not None
        }
        fixed = (
            {} if traits is None else {"traits": fields.argument("traits", fields.names, traits)}
        )

        def work() -> bool:
            host, received = self._state.host(name), self._state.clock.stamp()
            at, last = received if sent is None else sent, facts.reported_at(host)
            if last is not None and at < last:
                return False
            changes: dict[str, Any] = fixed | {
                k: stated(getattr(host, k)).merged(new) for k, new in figures.items()
            }
            if labels is not None:
                merged = {**host.labels, **fields.argument("labels", fields.mapping, labels)}
                changes["labels"] = {k: v for k, v in merged.items() if v is not None}
            host = facts.with_report(host.edited(changes), at, received, figures.get("usage", ()))
            put_host(self._state, self._measured(host, figures.get("usage", ())))
            return True

        return self.session.write(work)

    def update_host(self, name: str, /, **changes: Any) -> None:
        """Set fields of a host, each replaced whole. This does not count as a report."""

        def work() -> None:
            host = self._state.host(name).edited(changes)
            if "usage" in changes:
                host = facts.with_measurement(host, host.usage, self._state.clock.stamp())
                if "overhead" not in changes:
                    host = self._measured(host, ["memory"])
            put_host(self._state, host)

        self.session.write(work)

    def _measured(self, host: Host, classes: Container[str]) -> Host:
        """The host, after these classes were measured anew."""
        if "memory" not in classes:
            return host
        residents = self._state.ledger.accounts[host.name].residents.values()
        shown = [each for each in residents if facts.is_measured(each, host, "memory")]
        return with_overhead([host.replaced(overhead=None)], shown)[0]

    def set_host_state(self, name: str, state: str) -> None:
        """`online`, `maintenance`, `offline` (fenced: nothing runs there) or `unknown`."""
        self.update_host(name, state=fields.argument("state", Host.schema.parsers["state"], state))

    def add_host(self, host: Host) -> None:
        def work() -> None:
            if fields.expect(host, Host).name in self._state.hosts:
                raise InvalidInput(f"host {host.name!r} already exists")
            put_host(self._state, with_overhead([host], ())[0])

        self.session.write(work)

    def remove_host(self, name: str) -> None:
        """Remove a host that has nothing on it, stopped or not, and that no lease holds."""

        def work() -> None:
            self._state.host(name)
            if residents := self._state.ledger.accounts[name].residents:
                raise InvalidInput(f"host {name!r} still has {listed(residents)}")
            self._state.holds.check_removable(name)
            for shared in list(self._state.providers.shared.values()):
                if name in shared.hosts:
                    others = tuple(other for other in shared.hosts if other != name)
                    self._state.put("provider", shared.name, shared.replaced(hosts=others or None))
            self._state.put("host", name, None)

        self.session.write(work)

    def add_provider(self, provider: Provider) -> None:
        """Add a provider that hosts share. A host's own are set with `update_host`."""

        def work() -> None:
            if fields.expect(provider, Provider).name in self._state.providers.shared:
                raise InvalidInput(f"provider {provider.name!r} already exists")
            put_shared(self._state, provider.name, provider)

        self.session.write(work)

    def update_provider(self, name: str, /, **changes: Any) -> None:
        """Set fields of a shared provider, each replaced whole."""
        self.session.write(
            lambda: put_shared(self._state, name, self._shared(name).edited(changes))
        )

    def remove_provider(self, name: str) -> None:
        """Remove a shared provider that no resource is assigned to."""
        self.session.write(lambda: put_shared(self._state, self._shared(name).name, None))

    def _shared(self, name: str) -> Provider:
        shared = self._state.providers.shared
        if not isinstance(name, str) or name not in shared:
            raise UnknownName("provider", name, shared)
        return shared[name]

    def add_rule(self, rule: Rule) -> None:
        """Add a rule. It binds from now on; nothing is moved for it."""

        def work() -> None:
            index = self._state.index
            if fields.expect(rule, Rule).name in index.rules:
                raise InvalidInput(f"rule {rule.name!r} already exists")
            self._state.put("rule", rule.name, rule)
            index.check(index.members.get(rule.name, ()))

        self.session.write(work)

    def remove_rule(self, name: str) -> None:
        def work() -> None:
            rules = self._state.index.rules
            if not isinstance(name, str) or name not in rules:
                raise UnknownName("rule", name, rules)
            self._state.put("rule", name, None)

        self.session.write(work)


def build_state(cluster: Cluster, conf: cfg.ConfigOpts, clock: Clock | None = None) -> ClusterState:
    """The cluster as a state, whether or not its rules agree."""
    room = len(fields.expect(cluster, Cluster).hosts)
    state = ClusterState(Ledger(*_accounting(conf), clock or Clock(), room))
    state.apply(changes_of(cluster))
    mend_assignments(state, ())
    warn_of_idle_ratios(conf, state.hosts)
    return state


def warn_of_idle_ratios(conf: cfg.ConfigOpts, hosts: HostTable) -> None:
    """Warn of an overcommit ratio for a class that no host has."""
    if len(hosts) and not options.is_default(conf, "overcommit"):
        for cls, ratio in options.option(conf, "overcommit", parse=_overcommit).items():
            if options.DEFAULT_OVERCOMMIT.get(cls) != ratio and not hosts.capacity(cls).any():
                cause = f"no host has any {cls}"
                warn_once(conf, str(options.bad_option(conf, "overcommit", cause)))


def _accounting(conf: cfg.ConfigOpts) -> tuple[dict[str, float], bool]:
    ratios = options.option(conf, "overcommit", parse=_overcommit)
    return ratios, options.option(conf, "count_stopped")


def _overcommit(given: object) -> dict[str, float]:
    return {**options.DEFAULT_OVERCOMMIT, **fields.ratios(given or {})}
