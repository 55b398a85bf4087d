"""Put a lease into the state, with the labels that go with it."""

from collections.abc import Iterable

from placement_sched.cluster.state import ClusterState
from placement_sched.model.lease import Lease, Reservation
from placement_sched.reservations.properties import LABEL
from placement_sched.reservations.results import LeaseChange, gained
from placement_sched.reservations.vacancy import SearchContext


def record(state: ClusterState, key: str, lease: Lease | None) -> None:
    """Set or remove a lease. The hosts of an active host reservation carry its id as a label."""
    versions = (state.holds.leases.get(key), lease)
    state.put("lease", key, lease)
    for version in versions:
        if version is not None and version.status == "active":
            for reservation in version.reservations:
                for name in reservation.hosts if reservation.type == "hosts" else ():
                    _relabel(state, name)


def _relabel(state: ClusterState, name: str) -> None:
    active = [
        (hold.lease.end, hold.reservation.id)
        for hold in state.holds.on.get(name, ())
        if hold.lease.status == "active" and hold.reservation.type == "hosts"
    ]
    host, label = state.host(name), max(active)[1] if active else None
    if host.labels.get(LABEL) != label:
        labels = {key: value for key, value in host.labels.items() if key != LABEL}
        labels |= {LABEL: label} if label else {}
        state.put("host", name, host.edited({"labels": labels}))


def record_hosts(
    context: SearchContext, lease: Lease, reservations: Iterable[Reservation]
) -> LeaseChange:
    """Record a lease with these reservations, and say how it differs from the one it replaces."""
    state, old = context.state, context.state.holds.leases[lease.id]
    new = lease.replaced(reservations=tuple(reservations))
    added, removed = gained(old, new), gained(new, old)
    if new != old:
        new = new.replaced(updated_at=max(context.now, old.updated_at or context.now))
        record(state, new.id, new)
    left = {
        resource.id
        for key, hosts in removed.items()
        for name in set(hosts)
        for resource in state.ledger.accounts[name].residents.values()
        if resource.reservation == key
    }
    return LeaseChange(new, added, removed, tuple(sorted(left)))


def members(state: ClusterState, lease: Lease) -> tuple[str, ...]:
    """The placed resources that name one of the lease's reservations."""
    named = state.holds.members
    if not named:
        return ()
    return tuple(sorted(key for each in lease.reservations for key in named.get(each.id, ())))
