"""Resources that the cluster's own HA manager would leave down, or might send to the wrong host."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

import numpy as np

from placement_sched.audit.findings import Finding
from placement_sched.cluster.ha_manager import HaManager, manager_of
from placement_sched.cluster.request import Request
from placement_sched.cluster.state import ClusterState
from placement_sched.filters.inherent import InherentFilter
from placement_sched.filters.labels import LabelsFilter
from placement_sched.filters.traits import TraitsFilter
from placement_sched.framework.table import Mask
from placement_sched.model import AntiAffinity, HostAffinity, Resource
from placement_sched.model.naming import caption
from placement_sched.support.wording import listed


class Exposure(NamedTuple):
    """It can start on its `homes`. The manager may choose a `wrong` host, or else finds none."""

    homes: list[str]
    wrong: list[str]


def findings(state: ClusterState) -> Iterator[Finding]:
    if (manager := manager_of(state)) is None:
        return
    exposed = exposures(state, manager)
    # Resources with the same fault share one finding, and one rule.
    alike: dict[tuple[frozenset[str], bool], list[str]] = {}
    for key, (homes, wrong) in exposed.items():
        alike.setdefault((frozenset(homes), bool(wrong)), []).append(key)
    for (_, is_misdirected), keys in alike.items():
        names = listed(caption(state.resources[key]) for key in keys)
        hosts = sorted({name for key in keys for name in exposed[key].wrong})
        if is_misdirected:
            lack = "for want of disks, devices, networks or cores"
            message = f"HA may send {names} to {listed(hosts)}, where the start would fail {lack}"
        else:
            message = f"HA would find no host for {names} after a loss, though one would do"
        # Each later rule is made on top of this one, so that their names do not clash.
        if mend := manager.reroute({key: exposed[key].homes for key in keys}):
            message += f". To mend that, {mend.text}: {'; '.join(mend.commands)}".removesuffix(": ")
            manager = type(manager)(manager.cluster.replaced(platform=mend.platform))
        yield Finding("error", "failover", message, resources=tuple(keys), hosts=tuple(hosts))


def exposures(state: ClusterState, manager: HaManager) -> Mapping[str, Exposure]:
    """By id, what the manager may fail to restart although some host could start it."""
    table, found = state.hosts, dict[str, Exposure]()
    filters = (InherentFilter(), TraitsFilter(), LabelsFilter())
    names, online = table.names, table.online
    by_name = table.grid.by_name()
    roomiest = by_name[np.argsort(-table.free("memory")[by_name], kind="stable")]
    for key, resource in sorted(state.resources.items()):
        if not resource.host or resource.target or resource.state == "stopped":
            continue
        if resource.expendable or not manager.manages(resource):
            continue
        if (chosen := manager.candidates(resource)) is None:
            continue
        request = Request(state, resource, "plan")
        request.mode = "recover"
        suits = online & ~table.among([resource.host])
        for mask in (each.filter_hosts(table, request) for each in filters):
            suits = suits if mask is None else suits & mask
        if resource.needs and (fit := request.provider_fit()):
            suits &= fit.possible_hosts()[0]
        if not resource.cpu_unlimited:
            suits &= table.capacity("cpu") >= resource.demand["cpu"]
        wrong = sorted(names[table.among(chosen) & ~suits].tolist())
        if suits.any() and (wrong or (not chosen and _is_allowed(state, request, resource, suits))):
            homes = [resource.host, *names[roomiest[suits[roomiest]]].tolist()]
            found[key] = Exposure(homes, wrong)
    return found


def _is_allowed(state: ClusterState, request: Request, resource: Resource, hosts: Mask) -> bool:
    """Whether the strict rules leave any of these hosts. If not, staying down is what they ask."""
    left = hosts.copy()
    for key in request.ties.group or (resource.id,):
        for rule in state.index.of.get(key, ()):
            if rule.strict and isinstance(rule, HostAffinity):
                left &= request.permitted(rule)
            elif rule.strict and isinstance(rule, AntiAffinity):
                partners = map(state.resources.get, state.index.members[rule.name])
                left &= ~state.hosts.among([each.host for each in partners if each])
    return bool(left.any())
