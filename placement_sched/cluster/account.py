"""What the ledger knows of one host."""

from placement_sched.cluster.providers.accounts import ProviderAccounts
from placement_sched.cluster.providers.limits import Bounds
from placement_sched.model import Host, Resource


class Account:
    """One host: its value, its row, and its exact use."""

    __slots__ = ("bounds", "host", "providers", "residents", "row", "unlimited", "used")

    def __init__(self, host: Host, row: int, providers: ProviderAccounts) -> None:
        self.host, self.row, self.providers = host, row, providers
        self.bounds: Bounds = {}
        self.used: dict[str, int] = {}
        # Everything whose host or target this is, stopped or not.
        self.residents: dict[str, Resource] = {}
        # How many occupants may use every core, and their cpu demand.
        self.unlimited = (0, 0)

    def copy(self, providers: ProviderAccounts) -> "Account":
        other = Account(self.host, self.row, providers)
        other.bounds, other.unlimited = self.bounds, self.unlimited
        other.used, other.residents = self.used.copy(), self.residents.copy()
        return other
