"""Everything that a host manager knows."""

from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, Self

from placement_sched.cluster.holds.index import Holds
from placement_sched.cluster.host_table import HostTable
from placement_sched.cluster.ledger import Ledger
from placement_sched.cluster.overhead import with_overhead, without_evident_overhead
from placement_sched.cluster.rules.columns import RuleColumns
from placement_sched.cluster.rules.index import RuleIndex
from placement_sched.exceptions import InvalidInput
from placement_sched.framework.journal import Change, State
from placement_sched.model import Cluster, Gap, Host, Resource, Rule
from placement_sched.model.cluster import KINDS, SETTINGS, Setting
from placement_sched.model.fields import NOTHING
from placement_sched.model.group import Group
from placement_sched.support.wording import UnknownName, quoted


def changes_of(cluster: Cluster) -> Iterator[Change]:
    """The changes that build this cluster from nothing."""
    for key in SETTINGS:
        if value := getattr(cluster, key):
            yield "setting", key, Setting(value)
    for kind in KINDS:
        values = getattr(cluster, f"{kind}s")
        for value in with_overhead(values, cluster.resources) if kind == "host" else values:
            yield kind, value.key, value


def cluster_of(changes: Iterable[Change]) -> Cluster:
    """The reverse of `changes_of`."""
    sections: dict[str, Any] = {f"{kind}s": [] for kind in KINDS}
    for kind, key, value in changes:
        if kind == "setting":
            sections[key] = value.value
        else:
            sections[f"{kind}s"].append(value)
    sections["hosts"] = without_evident_overhead(sections["hosts"], sections["resources"])
    return Cluster(**sections)


class ClusterState(State):
    """Values by key, and the indexes and columns that follow from them. It takes no lock."""

    kinds: ClassVar[Mapping[str, Any]] = {"setting": Setting, **KINDS}

    def __init__(self, ledger: Ledger) -> None:
        super().__init__()
        self.clock = ledger.clock
        self._start_with(ledger)

    def _start_with(self, ledger: Ledger) -> None:
        self.ledger = ledger
        self.hosts = HostTable(ledger)
        self.resources: dict[str, Resource] = {}
        self.groups: dict[str, Group] = {}
        self.settings: dict[str, Setting] = {}
        self.providers = ledger.providers
        self.holds = Holds(ledger)
        self.index = RuleIndex(self.resources)
        self.rule_columns = RuleColumns(self.index, self.resources, self.hosts)

    def _clear(self) -> None:
        self._start_with(self.ledger.emptied())

    def copy(self) -> Self:
        other = type(self)(self.ledger.copy())
        other.resources = self.resources.copy()
        other.groups, other.settings = self.groups.copy(), self.settings.copy()
        other.holds = self.holds.copy(other.ledger)
        other.index = self.index.copy(other.resources)
        other.rule_columns = RuleColumns(other.index, other.resources, other.hosts)
        return other

    def get(self, kind: str, key: str) -> Any:
        if kind == "resource":
            return self.resources.get(key)
        if kind == "host":
            account = self.ledger.accounts.get(key)
            return None if account is None else account.host
        if kind == "lease":
            return self.holds.leases.get(key)
        return self._sections()[kind].get(key)

    def _sections(self) -> dict[str, dict[str, Any]]:
        return {
            "setting": self.settings,
            "resource": self.resources,
            "rule": self.index.rules,
            "lease": self.holds.leases,
            "group": self.groups,
            "provider": self.providers.shared,
        }

    def items(self) -> Iterator[Change]:
        hosts = {name: account.host for name, account in self.ledger.accounts.items()}
        sections = self._sections() | {"host": hosts}
        return ((kind, k, value) for kind in self.kinds for k, value in sections[kind].items())

    def host(self, name: str) -> Host:
        """The host, or `InvalidInput` that suggests the nearest name."""
        accounts = self.ledger.accounts
        if not isinstance(name, str) or name not in accounts:
            raise UnknownName("host", name, accounts)
        return accounts[name].host

    def resource(self, given: str | Resource) -> Resource:
        """The resource as it is recorded, or `InvalidInput` that suggests the nearest id."""
        key = given.id if isinstance(given, Resource) else given
        if not isinstance(key, str):
            raise InvalidInput(f"expected a Resource or an id, got {quoted(key)}")
        if key not in self.resources:
            raise UnknownName("resource", key, self.resources)
        return self.resources[key]

    def gaps(self, about: str, among: Iterable[str] | None = None) -> list[Gap]:
        """The gaps of one kind. With `among`, only those about any of these hosts or resources."""
        setting = self.settings.get("gaps")
        found = [gap for gap in setting.value if gap.about == about] if setting else []
        if among is None or not found:
            return found
        names = set(among)
        return [gap for gap in found if gap.concerns(names)]

    def in_order(self, changes: Iterable[Change]) -> Iterator[Change]:
        """A host comes before whatever is on it, and goes after."""
        middle, last = [], []
        for change in changes:
            if change[0] != "host":
                middle.append(change)
            elif change[2] is None:
                last.append(change)
            else:
                yield change
        yield from middle + last

    def _put(self, kind: str, key: str, value: Any) -> None:
        if kind == "resource":
            self._put_resource(key, value)
        elif kind == "host":
            self._put_host(key, value)
        elif kind == "rule":
            self._put_rule(key, value)
        elif kind == "lease":
            self.holds.put_lease(key, value)
        elif kind == "provider":
            self.providers.put_shared(key, value, self.ledger.ratios)
        elif value is None:
            self._sections()[kind].pop(key, None)
        else:
            self._sections()[kind][key] = value
        if kind == "setting" and key == "platform":
            self._follow_platform(counts_stopped=value is not None and value.value.counts_stopped)

    def _follow_platform(self, *, counts_stopped: bool) -> None:
        if counts_stopped == self.ledger.platform_counts_stopped:
            return
        placed = [resource for resource in self.resources.values() if resource.host is not None]
        for sign in (-1, 1):  # out of the books as they were counted, and in again
            for resource in placed:
                self.ledger.enter(resource, sign)
                if resource.reservation is not None:
                    self.holds.enter(resource, sign)
            self.ledger.platform_counts_stopped = counts_stopped

    def _put_host(self, name: str, host: Host | None) -> None:
        old = self.ledger.put_host(name, host)
        if old is None or host is None:
            self.rule_columns.rows_changed(renumbered=host is None)
        self.holds.host_changed(old, host)

    def _put_rule(self, name: str, rule: Rule | None) -> None:
        self.rule_columns.rule_changed(name)
        self.index.put_rule(name, rule)
        self.rule_columns.rule_changed(name)

    def _put_resource(self, key: str, new: Resource | None) -> None:
        old, ruled = self.resources.get(key), self.index.of
        if old is not None and old.host is not None:
            self.ledger.enter(old, -1)
            if old.reservation is not None:
                self.holds.enter(old, -1)
        if key in ruled:
            self.rule_columns.count(key, old, -1)
        if new is None:
            self.resources.pop(key, None)
        else:
            self.resources[key] = new
            if new.host is not None:
                self.ledger.enter(new, 1)
                if new.reservation is not None:
                    self.holds.enter(new, 1)
        before, after = old.labels if old else NOTHING, new.labels if new else NOTHING
        if before is not after and before != after:
            self.index.relabel(key, before, after)
        if key in ruled:
            self.rule_columns.count(key, new, 1)
