"""What plugins see of the hosts: read-only columns, or one host at a time."""

from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from placement_sched.cluster.account import Account
from placement_sched.cluster.ledger import Ledger
from placement_sched.cluster.providers.views import ProviderTable, ProviderView
from placement_sched.framework.table import Floats, Mask, Rows, Table, read_only
from placement_sched.model import Host, Resource
from placement_sched.model.fields import Amounts
from placement_sched.support import specs

T = TypeVar("T")


class HostView:
    """One host. Amounts are cores and bytes by class, and a missing class is 0."""

    __slots__ = ("_account",)

    def __init__(self, account: Account) -> None:
        self._account = account

    def __repr__(self) -> str:
        return f"<host {self.name!r}>"

    @property
    def name(self) -> str:
        return self._account.host.name

    @property
    def row(self) -> int:
        """Its index in the table's columns."""
        return self._account.row

    @property
    def state(self) -> str:
        return self._account.host.state

    @property
    def labels(self) -> Mapping[str, str]:
        return self._account.host.labels

    @property
    def traits(self) -> frozenset[str]:
        return frozenset(self._account.host.traits)

    @property
    def taints(self) -> tuple[str, ...]:
        return self._account.host.taints

    @property
    def soft_taints(self) -> tuple[str, ...]:
        return self._account.host.soft_taints

    @property
    def capacity(self) -> Amounts:
        return self._account.host.capacity

    @property
    def usage(self) -> Amounts:
        """Measured use, as last reported."""
        return self._account.host.usage

    @property
    def used(self) -> Amounts:
        """The demand of everything that occupies it, and its untracked use."""
        return Amounts(dict.fromkeys(self._account.bounds, 0) | self._account.used)

    @property
    def limit(self) -> Amounts:
        return Amounts({cls: bounds[2] for cls, bounds in self._account.bounds.items()})

    @property
    def resources(self) -> tuple[Resource, ...]:
        """Everything on it or moving to it, stopped or not."""
        return tuple(self._account.residents.values())

    @property
    def providers(self) -> tuple[ProviderView, ...]:
        """Its own providers in their order, and then the shared ones that it reaches, by name."""
        accounts, name = self._account.providers, self.name
        return tuple(ProviderView(accounts, name, each) for each in accounts.of(name).values())


class HostTable(Table):
    """Columns with one row per host, in cores and bytes. They are valid during the call."""

    providers: ProviderTable

    def __init__(self, ledger: Ledger) -> None:
        super().__init__(ledger.grid)
        self._ledger = ledger
        self._columns = ledger.grid.views
        self.providers = ProviderTable(ledger.providers, ledger.matrices)
        # By label key, the number that stands for each value; 0 stands for none.
        self._codes: dict[str, dict[str | None, int]] = {}
        self._taint_codes: dict[tuple[tuple[str, ...], ...], int] = {((), ()): 0}

    def views(self, rows: Iterable[int]) -> Iterator[HostView]:
        names = map(self.grid.names.__getitem__, rows)
        return map(HostView, map(self._ledger.accounts.__getitem__, names))

    @property
    def online(self) -> Mask:
        return self._columns["online"]

    @property
    def all_online(self) -> bool:
        return not self._ledger.not_online

    @property
    def count(self) -> Floats:
        """How many resources occupy each host."""
        return self._columns["count"]

    @property
    def in_flight(self) -> Floats:
        """How many starts, and moves in or out, are under way."""
        return self._columns["in_flight"]

    @property
    def reported_at(self) -> Floats:
        """When each host last reported, or else was added, in seconds since 1970."""
        return self._columns["reported_at"]

    def capacity(self, cls: str) -> Floats:
        return self._columns["capacity", cls]

    def reserved(self, cls: str) -> Floats:
        return self._columns["reserved", cls]

    def limit(self, cls: str) -> Floats:
        """(capacity - reserved) * ratio."""
        return self._columns["limit", cls]

    def used(self, cls: str) -> Floats:
        """The demand of everything that occupies each host."""
        return self._columns["used", cls]

    def free(self, cls: str) -> Floats:
        """limit - used, at least 0."""
        return self._columns["free", cls]

    def room(self, cls: str) -> Floats:
        """The largest single demand that fits: what is free, up to the physical capacity."""
        return self._columns["room", cls]

    def unused(self, cls: str) -> Floats:
        """capacity - reserved - used, at least 0."""
        return self._columns["unused", cls]

    def load(self, cls: str) -> Floats:
        """As `used`, but a resource with `cpu_unlimited` counts as all of the host's cores."""
        if cls == "cpu" and self._ledger.unlimited:
            extra: Floats = self._columns["cpu_load_extra"]
            return self.used(cls) + extra
        return self.used(cls)

    def measured(self, cls: str) -> Floats:
        """Reported use, plus the demand of what it cannot show yet; NaN if never reported."""
        return self._ledger.measured.column(cls)

    def has_trait(self, name: str) -> Mask:
        return self._ledger.derived.column(
            ("trait", name), lambda host: name in host.traits, np.bool_
        )

    @property
    def is_tainted(self) -> bool:
        """Whether any host has a taint, strict or soft."""
        return self._ledger.derived.remembered("taints", self._taints) is not None

    def untolerated(self, tolerates: Iterable[str], *, soft: bool = False) -> Rows | None:
        """How many of each host's taints, or soft taints, are not these; None for none at all."""
        if (column := self.remembered("taints", self._taints)) is None:
            return None
        counts = [len(set(both[soft]).difference(tolerates)) for both in self._taint_codes]
        return np.take(counts, column) if any(counts) else None

    def _taints(self) -> Rows | None:
        codes = self._taint_codes
        column = self._ledger.derived.column(
            "taints",
            lambda host: codes.setdefault((host.taints, host.soft_taints), len(codes)),
            np.intp,
        )
        return column if column.any() else None

    def remembered(self, key: Hashable, compute: Callable[[], T]) -> T:
        """What `compute` returns, kept until some host changes. It must not read what they hold."""
        return self._ledger.derived.remembered(key, compute)

    def label(self, key: str) -> NDArray[Any]:
        """Each host's value of a label, or None."""
        return self._ledger.derived.column(
            ("label", key), lambda host: host.labels.get(key), object
        )

    def label_number(self, key: str) -> Floats:
        """Each host's value of a label as a number, or NaN."""

        def number(host: Host) -> float:
            value = specs.as_number(host.labels.get(key))
            return np.nan if value is None else value

        return self._ledger.derived.column(("number", key), number, np.float64)

    def domains(self, key: str | None) -> Rows:
        """Equal numbers for hosts with equal values of a label; 0 for hosts without it.

        With None, each host is a domain of its own.
        """
        if key is None:
            return self.remembered("own domains", lambda: read_only(np.arange(1, len(self) + 1)))
        column: Hashable = ("domain", key)
        if column in self._ledger.derived.computed and len(self._codes[key]) > 2 * len(self) + 64:
            self._ledger.derived.discard(column)  # mostly values that no host has any more
        if column not in self._ledger.derived.computed:
            self._codes[key] = {None: 0}
        codes = self._codes[key]
        return self._ledger.derived.column(
            column, lambda host: codes.setdefault(host.labels.get(key), len(codes)), np.intp
        )

    def by_domain(self, key: str | None, amounts: Mapping[Any, float]) -> Floats:
        """Amounts by a label's value, or by host name, as an array that `domains(key)` indexes."""
        if key is None:
            found = np.zeros(len(self) + 1)
            found[[self.row(name or "") + 1 for name in amounts]] = list(amounts.values())
        else:
            self.domains(key)
            codes = self._codes[key]
            found = np.zeros(len(codes))
            found[[codes[value] for value in amounts]] = list(amounts.values())
        return found

    def label_matches(self, key: str, spec: str) -> Mask:
        """Where a label equals `spec`, or meets it if it has an operator such as `>= 2`."""
        if comparison := specs.numeric_bound(spec):
            (sign, bound), numbers = comparison, self.label_number(key)
            return np.logical_and(specs.NUMERIC[sign](numbers, bound), ~np.isnan(numbers))
        domains, codes = self.domains(key), self._codes[key]
        if specs.operator_of(spec) is None:
            return np.equal(domains, codes.get(spec, -1))
        return np.fromiter(map(specs.matcher(spec), codes), np.bool_, len(codes))[domains]
