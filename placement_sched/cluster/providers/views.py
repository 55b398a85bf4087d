"""What plugins see of providers: one at a time, or those of all hosts as arrays."""

from placement_sched.cluster.providers.accounts import ProviderAccounts
from placement_sched.cluster.providers.limits import Supplier
from placement_sched.cluster.providers.matrices import ProviderMatrices
from placement_sched.framework.table import Floats, Mask, read_only
from placement_sched.model.fields import Amounts
from placement_sched.support.units import scale_of


class ProviderView:
    """One provider. Amounts are by class, and a missing class is 0."""

    __slots__ = ("_accounts", "_host", "_supplier")

    def __init__(self, accounts: ProviderAccounts, host: str, supplier: Supplier) -> None:
        self._accounts, self._host, self._supplier = accounts, host, supplier

    def __repr__(self) -> str:
        return f"<provider {self.name!r}>"

    @property
    def name(self) -> str:
        return self._supplier.provider.name

    @property
    def parent(self) -> str | None:
        """The name of the provider that it lies under."""
        return self._supplier.provider.parent

    @property
    def traits(self) -> frozenset[str]:
        return self._supplier.traits

    @property
    def shared(self) -> bool:
        """Whether it belongs to the cluster, and not to one host."""
        return self._supplier.shared

    @property
    def capacity(self) -> Amounts:
        return self._supplier.provider.capacity

    @property
    def usage(self) -> Amounts:
        """What was measured on it."""
        return self._supplier.provider.usage

    @property
    def nearly_full(self) -> list[str]:
        """The classes of which 95% or more is measured to be in use."""
        return [cls for cls, used in self.usage.items() if used >= 0.95 * self.capacity[cls] > 0]

    @property
    def limit(self) -> Amounts:
        """(capacity - reserved) * ratio."""
        return Amounts({cls: bounds[2] for cls, bounds in self._supplier.bounds.items()})

    @property
    def used(self) -> Amounts:
        """What is assigned to it, from all hosts if it is shared."""
        supplier = self._supplier
        return Amounts({c: self._accounts.use(self._host, supplier, c) for c in supplier.bounds})

    @property
    def free(self) -> Amounts:
        """limit - used, at least 0."""
        supplier = self._supplier
        return Amounts({c: self._accounts.free(self._host, supplier, c) for c in supplier.bounds})


class ProviderTable:
    """Arrays in which `[n, row]` is about `host.providers[n]` of the host in that row.

    Where a host has fewer providers, the rest of its column is 0 or false.
    """

    def __init__(self, accounts: ProviderAccounts, matrices: ProviderMatrices) -> None:
        self._accounts, self._matrices = accounts, matrices

    @property
    def in_use(self) -> bool:
        """Whether the cluster has any provider."""
        return self._accounts.in_use

    @property
    def shared_classes(self) -> frozenset[str]:
        """The classes that a shared provider offers. A host may have none and still take some."""
        return self._accounts.shared_classes

    @property
    def shared(self) -> Mask:
        """Where a provider belongs to the cluster, and not to the host."""
        return read_only(self._matrices.get("shared", None))

    def has_trait(self, name: str) -> Mask:
        """Where a provider has this trait."""
        return read_only(self._matrices.get("trait", name))

    def capacity(self, cls: str) -> Floats:
        """What each provider has installed."""
        return self._amounts("capacity", cls)

    def limit(self, cls: str) -> Floats:
        """(capacity - reserved) * ratio."""
        return self._amounts("limit", cls)

    def free(self, cls: str) -> Floats:
        """limit - used, at least 0."""
        return self._amounts("free", cls)

    def _amounts(self, kind: str, cls: str) -> Floats:
        amounts: Floats = self._matrices.get(kind, cls) / scale_of(cls)
        return amounts
