"""What leases hold on each host, and when."""

from placement_sched.ledger import Ledger
from placement_sched.model import Host, Resource
from placement_sched.model.lease import Lease


class Holds:
    def __init__(self, ledger: Ledger) -> None:
        self.leases: dict[str, Lease] = {}

    def copy(self, ledger: Ledger) -> "Holds":
        other = Holds(ledger)
        other.leases = self.leases.copy()
        return other

    def put_lease(self, key: str, lease: Lease | None) -> Lease | None:
        old = self.leases.pop(key, None)
        if lease is not None:
            self.leases[key] = lease
        return old

    def enter(self, resource: Resource, sign: int) -> None:
        """A placed resource that names a reservation was booked (1) or taken out (-1)."""

    def host_changed(self, old: Host | None, new: Host | None) -> None:
        """Called after the ledger took the change."""

    def check(self) -> None:
        """Raise `InvalidInput` if the leases that were just loaded do not fit the cluster."""

    def check_removable(self, host: str) -> None:
        """Raise `InvalidInput` if a lease still holds this host."""
