"""Take what a driver observes into the manager, and judge whether it can be acted on."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping

from placement_sched.acting.controller.history import History
from placement_sched.acting.controller.policy import ControlPolicy
from placement_sched.acting.execution.observing import (
    NO_QUORUM,
    gaps_of,
    has_quorum,
    host_state,
    observe,
)
from placement_sched.cluster.account import Account
from placement_sched.cluster.facts import reported_at
from placement_sched.cluster.host_manager import HostManager
from placement_sched.cluster.state import ClusterState
from placement_sched.model import Cluster, Host, Resource
from placement_sched.support.wording import counted, listed

# When more than this share of the resources vanish at once, they are more likely hidden than gone.
_SUSPICIOUS, _FEW = 0.25, 2


class Intake:
    """Makes the manager follow the source, but for what only the manager can know.

    That is: leases, scaling groups, a host's maintenance and the way back from it, moves that
    were asked for and do not show yet, and the resources that `keep` holds on to.
    """

    def __init__(
        self,
        manager: HostManager,
        driver: object,
        history: History,
        keep: Callable[[Resource], bool] | None,
    ) -> None:
        self._manager, self._driver, self._history, self._keep = manager, driver, history, keep
        self._session = manager.session
        # The ids that the driver last observed on a host; None if it cannot observe.
        self.observed: Collection[str] | None = None
        # The hosts that the source itself last had in maintenance. Only those may it reopen.
        self._closed_there: set[str] = set()
        self._shrunk_at: float | None = None
        # By resource, since when it has had a target that the source does not show.
        self._unseen_since: dict[str, float] = {}
        self._shown_moving: set[str] = set()

    def run(self, policy: ControlPolicy, patience: float) -> list[str]:
        """Observe and take in. Return why the observation is partial or stale, if it is.

        A recorded move that the source has not shown for `patience` seconds is given up.
        """
        session, state = self._session, self._session.state
        began, before = state.clock.seconds(), session.read(lambda: state.resources.copy())
        cluster = observe(self._driver, self._manager.conf)
        if cluster is None:
            self.observed = None
            return gaps_of(self._driver) + session.read(lambda: list(_silent_hosts(state, policy)))
        now, doubts = state.clock.seconds(), gaps_of(self._driver)
        if now - began > policy.max_age:
            doubts.append(f"reading the cluster took {now - began:,.0f} s, longer than max_age")
        seen = {resource.id: resource for resource in cluster.resources}
        self.observed = {key for key, resource in seen.items() if resource.host}
        # A maintenance may end while no controller runs, so the history keeps these names too.
        noted = set(self._history.note("closed") or ())
        self._closed_there |= noted
        self._unseen_since = {
            key: self._unseen_since.get(key, now)
            for key, resource in before.items()
            if resource.target and key in seen and not seen[key].target
        }
        lapsed = {key for key, since in self._unseen_since.items() if now - since >= patience}
        # A move that the source has shown, and shows no more, is over.
        lapsed |= self._shown_moving
        self._shown_moving = {key for key, resource in seen.items() if resource.target}
        gone = [r for key, r in before.items() if key not in seen and r.host and not self._kept(r)]
        if len(gone) <= max(_FEW, _SUSPICIOUS * len(before)):
            self._shrunk_at = None
        elif self._shrunk_at is None:
            self._shrunk_at = now
        if self._shrunk_at is not None and now - self._shrunk_at < policy.max_age:
            doubts.append(f"{counted(len(gone), 'resource')} vanished at once, and may be hidden")

        def work() -> None:
            self._manager.sync(self._merged(cluster, seen, before, lapsed, partial=bool(doubts)))

        session.write(work)
        self._closed_there = {
            host.name
            for host in cluster.hosts
            if host.state == "maintenance"
            or (host.state != "online" and host.name in self._closed_there)
        }
        if self._closed_there != noted:
            self._history.set_note("closed", sorted(self._closed_there))
        return doubts

    def unbuilt(self, resources: Iterable[Resource]) -> list[str]:
        """Return the ids of those that are only recorded, so that no driver could move them."""
        if self.observed is None:
            return [resource.id for resource in resources if self._kept(resource)]
        return [resource.id for resource in resources if resource.id not in self.observed]

    def _kept(self, resource: Resource) -> bool:
        return self._keep is not None and self._keep(resource)

    def _merged(
        self,
        cluster: Cluster,
        seen: Mapping[str, Resource],
        before: Mapping[str, Resource],
        lapsed: Collection[str],
        *,
        partial: bool,
    ) -> Cluster:
        """Return what the manager is to hold. After a `partial` view it forgets nothing."""
        state = self._session.state
        hosts, rules = {}, {}
        if partial:
            hosts = {name: state.host(name) for name in state.ledger.accounts}
            rules = dict(state.index.rules)
        hosts |= {host.name: self._merged_host(host) for host in cluster.hosts}
        rules |= {rule.key: rule for rule in cluster.rules}
        resources = dict(seen)
        for key, recorded in state.resources.items():
            # What someone recorded while the driver was looking is newer than what it saw.
            is_newer = recorded is not before.get(key) and recorded != before.get(key)
            shown = key in seen and (seen[key].host or not self._kept(recorded))
            if shown and not is_newer:
                resources[key] = _merged_resource(recorded, seen[key], hosts, key in lapsed)
            elif is_newer or partial or recorded.host is None or self._kept(recorded):
                resources[key] = recorded
                for name in filter(None, (recorded.host, recorded.target)):
                    if name not in hosts:
                        hosts[name] = state.host(name).replaced(state="offline")
        return cluster.replaced(
            hosts=tuple(hosts.values()),
            resources=tuple(resources.values()),
            rules=tuple(rules.values()),
            leases=cluster.leases or tuple(state.holds.leases.values()),
            groups=cluster.groups or tuple(state.groups.values()),
        )

    def _merged_host(self, seen: Host) -> Host:
        account = self._session.state.ledger.accounts.get(seen.name)
        if account is None or seen.name in self._closed_there:
            return seen
        wanted = host_state(account.host.state, seen.state)
        # A host that was closed and emptied here stays closed through its reboot.
        if (account.host.state, wanted) == ("maintenance", "unknown") and not _runs_any(account):
            wanted = "maintenance"
        return seen if wanted == seen.state else seen.replaced(state=wanted)


def _runs_any(account: Account) -> bool:
    return any(resource.state != "stopped" for resource in account.residents.values())


def _merged_resource(
    recorded: Resource, seen: Resource, hosts: Collection[str], lapsed: bool
) -> Resource:
    if recorded.maintenance_host not in (None, seen.host) and not seen.maintenance_host:
        seen = seen.replaced(maintenance_host=recorded.maintenance_host)
    # The request for a move may be waiting in a queue.
    if recorded.target in hosts and seen.host == recorded.host and not (seen.target or lapsed):
        return seen.replaced(
            target=recorded.target, target_assignment=recorded.target_assignment or None
        )
    return seen


def _silent_hosts(state: ClusterState, policy: ControlPolicy) -> Iterator[str]:
    oldest = state.clock.seconds() - policy.max_age
    hosts = (account.host for account in state.ledger.accounts.values())
    names = [h.name for h in hosts if h.state == "online" and (reported_at(h) or oldest) < oldest]
    if names:
        yield f"{listed(names)} sent no report for {policy.max_age:g} s"


def doubts_about(state: ClusterState) -> Iterator[str]:
    """Say why nothing should move on this picture of the cluster."""
    if not has_quorum(state):
        yield NO_QUORUM
    unknown = [
        name
        for name, account in state.ledger.accounts.items()
        if account.host.state == "unknown" and _runs_any(account)
    ]
    if unknown:
        yield f"the state of {listed(unknown)} is unknown"
    sizeless = [r.id for r in state.resources.values() if r.demand_unknown and r.state != "stopped"]
    if sizeless:
        yield f"the size of {listed(sizeless)} is unknown"
