"""A cluster's own HA manager: the program that restarts resources when a host is lost."""

import abc
import functools
from collections.abc import Collection, Iterable, Mapping, Sequence
from typing import ClassVar, NamedTuple, Self

from placement_sched.cluster.state import ClusterState
from placement_sched.exceptions import PluginError
from placement_sched.model import Cluster, Platform, Resource
from placement_sched.model.cluster import Setting
from placement_sched.support.loader import blamed, installed, load_class

NAMESPACE = "placement_sched.ha_managers"

# By id and in the manager's order, where each resource goes. None is for one that finds no host.
Choices = Mapping[str, str | None]


class Adjustment(NamedTuple):
    """A change to the manager's settings or rules: in words, as commands, and its result."""

    text: str
    commands: tuple[str, ...]
    platform: Platform


class HaManager(abc.ABC):
    """Foresees what a platform's HA manager would do. Only `recover` must be written.

    Its entry point in `placement_sched.ha_managers` has the name of `Cluster.platform`. It says
    only which hosts the manager would choose; planning judges whether that ends well.
    """

    # The platform's word for a voter that is not a host.
    arbiter: ClassVar[str] = "an arbiter"
    # What would show that a quorum's `unproved_votes` are cast.
    arbiter_proof: ClassVar[str] = "state 'quorum: {extra_votes: N}' in the site file if it is"

    def __init__(self, cluster: Cluster) -> None:
        self.cluster = cluster

    def __str__(self) -> str:
        """Its name for people, with the settings that it is taken to have."""
        return "the HA manager"

    @abc.abstractmethod
    def recover(self, lost: Collection[str]) -> Choices:
        """Where it would send each resource that it `manages` on these hosts, if they died."""

    def recover_each(self, losses: Sequence[Collection[str]]) -> Sequence[Choices]:
        """`recover` for several separate losses. Override it if that is quicker done together."""
        return [self.recover(lost) for lost in losses]

    def drain(self, hosts: Collection[str]) -> Choices:
        """As `recover`, for hosts that enter maintenance mode."""
        return self.recover(hosts)

    def fails_to_drain(self, resource: Resource) -> str | None:
        """Why maintenance mode would never get this resource off its host, if it would not."""
        return None

    def manages(self, resource: Resource) -> bool:
        """Whether it restarts this resource. Someone has to start the others by hand."""
        return resource.ha and not resource.error

    def candidates(self, resource: Resource) -> Collection[str] | None:
        """The hosts that it might choose for a resource, whatever their load; None if unknown."""
        return None

    def storage_outage(self, lost: Collection[str]) -> str | None:
        """Why shared storage that lives on the hosts would stop with these, if it would."""
        return None

    def unforeseeable(self) -> str | None:
        """Why nothing can be said of its choices, such as a setting that is not understood."""
        return None

    def alternatives(self) -> Sequence["Alternative"]:
        """Other ways in which it may be set up, where the source does not say."""
        return ()

    def other_settings(self) -> Iterable[Adjustment]:
        """Changes of its settings that are worth trying if a failover ends badly."""
        return ()

    def reroute(self, homes: Mapping[str, Sequence[str]]) -> Adjustment | None:
        """Rules under which each of these resources finds a host, and only among its `homes`.

        A resource's homes are the hosts on which it can start: its own, and then the roomiest.
        """
        return None

    def moved(self, hosts: Mapping[str, str]) -> Self:
        """The same manager, with these resources on other hosts."""
        resources = tuple(
            each.replaced(host=hosts[each.id]) if each.id in hosts else each
            for each in self.cluster.resources
        )
        return type(self)(self.cluster.replaced(resources=resources))


class Alternative(NamedTuple):
    """Another manager that the cluster may really have. `safe` needs every one to do no harm.

    `doubt` says what would settle it. If it is `as_likely`, then `unsafe` too needs it to agree.
    """

    manager: HaManager
    doubt: str
    as_likely: bool = False


@functools.cache
def _class_for(platform: str) -> type[HaManager] | None:
    if platform not in installed(NAMESPACE):
        return None
    found = load_class(NAMESPACE, platform, "HA manager")
    if not (isinstance(found, type) and issubclass(found, HaManager)):
        raise PluginError(f"HA manager {platform!r} is not a subclass of planning.HaManager")
    return found


def manager_class(state: ClusterState) -> type[HaManager] | None:
    """The model of the cluster's own HA manager, if it has one."""
    setting = state.settings.get("platform")
    return _class_for(setting.value.name) if setting else None


def has_manager(state: ClusterState) -> bool:
    return manager_class(state) is not None


def manager_of(state: ClusterState) -> HaManager | None:
    """The cluster's own HA manager, for the state as it is now."""
    if (kind := manager_class(state)) is None:
        return None
    platform = state.settings["platform"].value
    cluster = Cluster().replaced(
        hosts=tuple(account.host for account in state.ledger.accounts.values()),
        resources=tuple(state.resources.values()),
        platform=platform,
    )
    with blamed(f"HA manager {platform.name!r}"):
        return kind(cluster)


def adjust(state: ClusterState, adjustment: Adjustment) -> None:
    """Change a state as the adjustment would change the real cluster."""
    setting = state.settings["platform"]
    before = {rule.name: rule for rule in setting.value.rules}
    after = {rule.name: rule for rule in adjustment.platform.rules}
    state.put("setting", "platform", Setting(adjustment.platform))
    for name in sorted(before.keys() | after.keys()):
        if before.get(name) != after.get(name):
            state.put("rule", name, after.get(name))
