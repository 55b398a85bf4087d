"""`--add-host` and `--without`: answer for a cluster that has other hosts than the real one."""

from __future__ import annotations

import functools
import itertools
import logging
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from oslo_config import cfg

from placement_sched.cli.common import pairs_and_list
from placement_sched.cluster.host_manager import HostManager
from placement_sched.exceptions import InvalidInput
from placement_sched.model import Cluster, Host, Resource, fields
from placement_sched.model.naming import caption
from placement_sched.support.wording import counted, listed, quoted, suggestion

if TYPE_CHECKING:
    from placement_sched.planning import Move

LOG = logging.getLogger(__name__)

MAX_NEW_HOSTS = 10_000
# The fields that a new host copies from its model. State and usage are not among them.
_COPIED = ("capacity", "reserved", "overcommit", "traits", "labels", "providers")


def with_hosts(cluster: Cluster, specs: Sequence[str], flag: str = "--add-host") -> Cluster:
    """Return the cluster with the empty hosts that the specs describe."""
    for spec in specs:
        hosts, models = fields.argument(flag, functools.partial(_parsed, cluster=cluster), spec)
        names = tuple(host.name for host in hosts)
        for cls in ("cpu", "memory"):
            if not hosts[0].capacity[cls] and any(host.capacity[cls] for host in cluster.hosts):
                LOG.warning("%s: the new hosts have no %s; add %s=AMOUNT", flag, cls, cls)
        shared = [
            each.edited({"hosts": each.hosts + names}) if models <= set(each.hosts) else each
            for each in cluster.providers
        ]
        cluster = cluster.edited({"hosts": (*cluster.hosts, *hosts), "providers": shared})
    return cluster


def new_hosts(spec: str, cluster: Cluster, flag: str = "--add-host") -> list[Host]:
    """Return the hosts of a spec such as `node1` or `cpu=64,memory=512G,count=2`."""
    return fields.argument(flag, lambda text: _parsed(text, cluster)[0], spec)


def _parsed(spec: str, cluster: Cluster) -> tuple[list[Host], set[str]]:
    """Return the new hosts, and the names of the hosts that they are modelled on."""
    known = {host.name: host for host in cluster.hosts}
    given, traits = ({"like": spec}, []) if spec in known else pairs_and_list(spec, "trait", "like")
    count = fields.argument("count", fields.integer(1, MAX_NEW_HOSTS), given.pop("count", 1))
    like, name = given.pop("like", None), given.pop("name", None)
    labels = {key[len("label.") :]: given.pop(key) for key in [*given] if key.startswith("label.")}
    size = _size(given, cluster)
    if like is None:
        if not size:
            raise InvalidInput("give a host to copy, or a size such as cpu=64,memory=512G")
        models = [host for host in cluster.hosts if host.state == "online"]
        build = _in_common(models)
    elif like in known:
        models = [known[like]]
        build = {key: getattr(known[like], key) for key in _COPIED}
        size = fields.stated(build["capacity"]).merged(size)
    else:
        raise InvalidInput(_unknown(like, known))
    build["capacity"] = size
    if models:  # where use is measured, an empty host measures nothing
        build["usage"] = dict.fromkeys(
            sorted(set(models[0].usage).intersection(*(h.usage for h in models))), 0
        )
    build["labels"] = {**build.get("labels", {}), **labels}
    build["traits"] = list(dict.fromkeys((*build.get("traits", ()), *traits)))
    if name is None:
        free = (each for n in itertools.count(1) if (each := f"new-host-{n}") not in known)
        names = list(itertools.islice(free, count))
    else:
        names = [name] if count == 1 else [f"{name}-{n + 1}" for n in range(count)]
    if taken := known.keys() & names:
        raise InvalidInput(f"host {min(taken)!r} already exists")
    return [Host(each, **build) for each in names], {host.name for host in models}


def _size(given: dict[str, str], cluster: Cluster) -> fields.Amounts:
    classes = {"cpu", "memory", "disk"}.union(
        *(host.capacity for host in cluster.hosts), *(each.demand for each in cluster.resources)
    )
    for key in given:
        # A class that nothing here has or needs is more likely a slip than a plan.
        if fields.class_name(key) not in classes and (
            hint := suggestion(key, [*classes, "name", "count", "like", "trait"])
            or (any(key in host.labels for host in cluster.hosts) and f"; write label.{key}=")
        ):
            raise InvalidInput(f"unknown class {quoted(key)}{hint}")
    return fields.amounts(given)


def _in_common(hosts: Sequence[Host]) -> dict[str, Any]:
    """Return the traits, labels, reserves and ratios that all of these hosts have."""
    if not hosts:
        return {}
    traits = set(hosts[0].traits).intersection(*(host.traits for host in hosts))
    common: dict[str, Any] = {"traits": sorted(traits)}
    for key in ("labels", "reserved", "overcommit"):
        items = [getattr(host, key).items() for host in hosts]
        common[key] = dict(sorted(set(items[0]).intersection(*items)))
    common["reserved"] = fields.Amounts(iter(common["reserved"].items()))
    return common


def _unknown(name: str, known: dict[str, Host]) -> str:
    return f"unknown host {quoted(name)}{suggestion(name, known) or '; show lists them'}"


def without_hosts(
    cluster: Cluster, names: Sequence[str], conf: cfg.ConfigOpts
) -> tuple[Cluster, str, str | None]:
    """Return the cluster once these hosts are drained and gone, and a line that says so.

    A host that cannot be emptied stays, offline. The last item then says why.
    """
    from placement_sched.planning import evacuate
    from placement_sched.scheduling.scheduler import Scheduler

    known = {host.name: host for host in cluster.hosts}
    if unknown := [name for name in names if name not in known]:
        raise InvalidInput(f"--without: {_unknown(unknown[0], known)}")
    gone, resources = set(names), {each.id: each for each in cluster.resources}
    moved, problem = 0, None
    if any(each.host in gone or each.target in gone for each in cluster.resources):
        manager = HostManager(cluster, conf)
        for name in gone:
            if known[name].state == "unknown":  # retiring it settles that nothing runs there
                manager.set_host_state(name, "offline")
        plan = evacuate(Scheduler(manager), sorted(gone))
        for move in (move for wave in plan.waves for move in wave):
            resource = resources[move.resource]
            resources[move.resource] = _moved(resource, move)
            for name, sign in ((move.source, -1), (move.target, 1)):
                known[name] = _with_usage(known[name], resource, sign)
        moved = len({move.resource for move in plan.moves})
        if left := [each for each in resources.values() if gone & {each.host, each.target}]:
            why = f" ({plan.stranded[0].reason})" if plan.stranded else ""
            verb = "no place was found for" if plan.status == "gave-up" else "there is no place for"
            problem = f"without {listed(sorted(gone))}, {verb} {listed(map(caption, left), 4)}{why}"
    needed = {name for each in resources.values() for name in (each.host, each.target)}
    leased = {n for lease in cluster.leases for each in lease.reservations for n in each.hosts}
    if problem is None and gone & leased:
        problem = f"a lease holds {listed(sorted(gone & leased))}"
    removed = gone - needed - leased
    changes = {
        "hosts": [
            host.edited({"state": "offline"}) if host.name in gone else host
            for host in known.values()
            if host.name not in removed
        ],
        "providers": [
            each.edited({"hosts": reach})
            for each in cluster.providers
            if (reach := [name for name in each.hosts if name not in removed])
        ],
        "resources": list(resources.values()),
    }
    told = f"without {listed(sorted(gone))}"
    if moved:
        told += f", after {counted(moved, 'resource')} had moved"
    return cluster.edited(changes), told, problem


def _moved(resource: Resource, move: Move) -> Resource:
    there = {"host": move.target, "assignment": move.assignment}
    return resource.edited(there | {"target": None, "target_assignment": None})


def _with_usage(host: Host, resource: Resource, sign: int) -> Host:
    """Return the host with a resource's use added or taken off; its demand if none is measured."""
    if resource.state == "stopped":
        return host
    use = {**resource.demand.exact, **resource.usage.exact}
    usage = {cls: max(now + sign * use.get(cls, 0), 0) for cls, now in host.usage.exact.items()}
    return host.edited({"usage": fields.Amounts(usage)})
