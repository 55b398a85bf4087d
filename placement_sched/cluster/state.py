"""Everything that a host manager knows."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar, Self

from placement_sched.cluster.holds.index import Holds
from placement_sched.cluster.host_table import HostTable
from placement_sched.cluster.ledger import Ledger
from placement_sched.cluster.rules.columns import RuleColumns
from placement_sched.cluster.rules.index import RuleIndex
from placement_sched.exceptions import InvalidInput
from placement_sched.framework.journal import Change, State
from placement_sched.model import Cluster, Host, Resource, Rule
from placement_sched.model.cluster import KINDS
from placement_sched.model.fields import NOTHING
from placement_sched.model.group import Group
from placement_sched.model.value import key_of
from placement_sched.support.wording import quoted, suggestion


@dataclass(frozen=True)
class Setting:
    """A field of the cluster itself, as a keyed value."""

    value: str

    def _dump(self) -> dict[str, Any]:
        return {"value": self.value}

    @classmethod
    def _load(cls, data: Mapping[str, Any]) -> Self:
        return cls(data["value"])


def changes_of(cluster: Cluster) -> Iterator[Change]:
    """The changes that build this cluster from nothing."""
    if cluster.weigher is not None:
        yield "setting", "weigher", Setting(cluster.weigher)
    for kind in KINDS:
        for value in getattr(cluster, f"{kind}s"):
            yield kind, key_of(value), value


def cluster_of(changes: Iterable[Change]) -> Cluster:
    """The reverse of `changes_of`."""
    sections: dict[str, Any] = {f"{kind}s": [] for kind in KINDS}
    for kind, key, value in changes:
        if kind == "setting":
            sections[key] = value.value
        else:
            sections[f"{kind}s"].append(value)
    return Cluster(**sections)


class ClusterState(State):
    """Values by key, and the indexes and columns that follow from them. It takes no lock."""

    kinds: ClassVar[Mapping[str, Any]] = {"setting": Setting, **KINDS}

    def __init__(self, ledger: Ledger) -> None:
        super().__init__()
        self.ledger = ledger
        self.hosts = HostTable(ledger)
        self.resources: dict[str, Resource] = {}
        self.groups: dict[str, Group] = {}
        self.settings: dict[str, Setting] = {}
        self.holds = Holds(ledger)
        self._use_index(RuleIndex(self.resources))

    def _use_index(self, index: RuleIndex) -> None:
        self.index = index
        self.rule_columns = RuleColumns(index, self.resources, self.hosts)

    def copy(self) -> Self:
        other = type(self)(self.ledger.copy())
        other.resources = self.resources.copy()
        other.groups, other.settings = self.groups.copy(), self.settings.copy()
        other.holds = self.holds.copy(other.ledger)
        other._use_index(self.index.copy(other.resources))
        return other

    def items(self) -> Iterator[Change]:
        sections: dict[str, Mapping[str, Any]] = {
            "setting": self.settings,
            "host": {name: account.host for name, account in self.ledger.accounts.items()},
            "resource": self.resources,
            "rule": self.index.rules,
            "lease": self.holds.leases,
            "group": self.groups,
        }
        return ((kind, *item) for kind, values in sections.items() for item in values.items())

    def host(self, name: str) -> Host:
        """The host, or `InvalidInput` that suggests the nearest name."""
        accounts = self.ledger.accounts
        if not isinstance(name, str) or name not in accounts:
            raise InvalidInput(f"unknown host {quoted(name)}{suggestion(name, accounts)}")
        return accounts[name].host

    def resource(self, given: str | Resource) -> Resource:
        """The resource as it is recorded, or `InvalidInput` that suggests the nearest id."""
        key = given.id if isinstance(given, Resource) else given
        if not isinstance(key, str) or key not in self.resources:
            raise InvalidInput(f"unknown resource {quoted(key)}{suggestion(key, self.resources)}")
        return self.resources[key]

    def apply(self, changes: Iterable[Change]) -> None:
        # A host comes before whatever is on it, and goes after.
        middle, last = [], []
        for change in changes:
            if change[0] != "host":
                middle.append(change)
            elif change[2] is None:
                last.append(change)
            else:
                self.put(*change)
        super().apply(middle + last)

    def _put(self, kind: str, key: str, value: Any) -> Any:
        if kind == "resource":
            return self._put_resource(key, value)
        if kind == "host":
            return self._put_host(key, value)
        if kind == "rule":
            return self._put_rule(key, value)
        if kind == "lease":
            return self.holds.put_lease(key, value)
        values: dict[str, Any] = self.groups if kind == "group" else self.settings
        old = values.get(key)
        if value is None:
            values.pop(key, None)
        else:
            values[key] = value
        return old

    def _put_host(self, name: str, host: Host | None) -> Host | None:
        old = self.ledger.put_host(name, host)
        if old is None or host is None:
            self.rule_columns.rows_changed(renumbered=host is None)
        self.holds.host_changed(old, host)
        return old

    def _put_rule(self, name: str, rule: Rule | None) -> Rule | None:
        self.rule_columns.rule_changed(name)
        old = self.index.put_rule(name, rule)
        self.rule_columns.rule_changed(name)
        return old

    def _put_resource(self, key: str, new: Resource | None) -> Resource | None:
        old, ruled = self.resources.get(key), self.index.of
        if old is not None:
            self._enter(old, -1)
        if key in ruled:
            self.rule_columns.count(key, old, -1)
        if new is None:
            self.resources.pop(key, None)
        else:
            self.resources[key] = new
            self._enter(new, 1)
        before, after = old.labels if old else NOTHING, new.labels if new else NOTHING
        if before is not after and before != after:
            self.index.relabel(key, before, after)
        if key in ruled:
            self.rule_columns.count(key, new, 1)
        return old

    def _enter(self, resource: Resource, sign: int) -> None:
        if resource.host is not None:
            self.ledger.enter(resource, sign)
            if resource.reservation is not None:
                self.holds.enter(resource, sign)
