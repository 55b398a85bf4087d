"""Ceph on the nodes: where it runs, and whether it can spare some of them now."""

import contextlib
import re
from collections.abc import Iterator, Mapping, Set
from typing import Any, NamedTuple

from placement_sched.model import fields
from placement_sched.platforms.proxmox.api import Api, ApiError
from placement_sched.platforms.proxmox.inventory import RESOURCES, Inventory, parse_inventory
from placement_sched.platforms.proxmox.values import flag, optional, rows
from placement_sched.support.wording import listed

_METADATA = ("cluster", "ceph", "metadata")
_NOT_IMPLEMENTED = 501
_NOT_SET_UP = re.compile("not installed|not initialized")
# Other warnings, such as the flag `noout` or a skewed clock, cost no copy of any data.
_HARMFUL = re.compile(
    r"(OSD|MON)_(\w+_)?DOWN|PG_(AVAILABILITY|DEGRADED|DAMAGED)|OBJECT_UNFOUND"
    r"|FS_DEGRADED|MDS_(ALL_DOWN|INSUFFICIENT_STANDBY)"
)
_SHORT_OF_COPIES = re.compile("degraded|undersized|recover|stale")


class _Daemons(NamedTuple):
    """The nodes that have OSDs, and those that have monitors."""

    osds: Set[str]
    monitors: Set[str] = frozenset()


class _Pool(NamedTuple):
    name: str
    # How many copies it can lose and still serve its disks.
    spare: int
    rule: str


def obstacles(api: Api, names: Set[str]) -> list[str]:
    """Return why these nodes must not go down together now."""
    inventory = api.read(parse_inventory, *RESOURCES)
    if names >= inventory.nodes.keys():
        return []  # no guest is left that could miss its disks
    try:
        return list(_obstacles(api, inventory, names))
    except ApiError as error:
        unknown = _is_in_use(inventory) and error.status != _NOT_IMPLEMENTED
        return [f"the state of Ceph cannot be read: {error}"] if unknown else []


def layout(api: Api, inventory: Inventory) -> dict[str, str]:
    """Return the platform's facts on Ceph: each node's daemons, and its copies to spare."""
    found: dict[str, str] = {}
    with contextlib.suppress(ApiError):
        if _is_in_use(inventory) and (daemons := api.read(_parse_daemons, *_METADATA)):
            for node in {*daemons.osds, *daemons.monitors} & inventory.nodes.keys():
                kinds = (("osd", daemons.osds), ("mon", daemons.monitors))
                found[f"ceph.{node}"] = ",".join(kind for kind, nodes in kinds if node in nodes)
            # Only of this rule do we know that it keeps one copy on a node.
            plain = [
                p.spare for p in _pools(api, daemons, inventory) if p.rule == "replicated_rule"
            ]
            found |= {"ceph.spare": str(min(plain))} if plain else {}
    return found


def _is_in_use(inventory: Inventory) -> bool:
    return any(kind.plugin in ("rbd", "cephfs") for kind in inventory.storages.values())


def _pools(api: Api, daemons: _Daemons, inventory: Inventory) -> list[_Pool]:
    node = min(daemons.osds & inventory.reachable(), default=None)
    return (api.read_if_served(_parse_pools, "nodes", node, "ceph", "pool") or []) if node else []


def _obstacles(api: Api, inventory: Inventory, names: Set[str]) -> Iterator[str]:
    up = inventory.reachable()
    if (troubles := _troubles_at(api, "cluster")) is not None:
        daemons = api.read_if_served(_parse_daemons, *_METADATA) or _Daemons(inventory.nodes.keys())
    else:
        # The node that we talk to has no Ceph. Any other that has it installed may hold data.
        daemons = _Daemons(api.read(_parse_installed, *_METADATA, scope="versions"))
        asked = (_troubles_at(api, "nodes", node) for node in sorted(daemons.osds & up))
        if (troubles := next(asked, None)) is None:
            return
    if not (leaving := sorted(names & {*daemons.osds, *daemons.monitors})):
        return
    if troubles:
        yield f"Ceph has not recovered: {'; '.join(troubles)}"
    if len(leaving) > (most := api.option("ceph_nodes_at_once")):
        yield f"Ceph runs on {listed(leaving)}, and ceph_nodes_at_once is {most}"
    if daemons.monitors and 2 * len(daemons.monitors - names) <= len(daemons.monitors):
        yield f"Ceph's monitors have no majority without {listed(leaving)}"
    for pool in () if names.isdisjoint(daemons.osds) else _pools(api, daemons, inventory):
        if pool.spare < 1:
            yield f"the Ceph pool {pool.name!r} has no copy to spare: min_size equals its size"


def _troubles_at(api: Api, *place: str) -> list[str] | None:
    """Return None if Ceph is not set up there."""
    try:
        return api.read(_parse_troubles, *place, "ceph", "status")
    except ApiError as error:
        if not _NOT_SET_UP.search(str(error)):
            raise
        return None


def _parse_troubles(answer: Any) -> list[str]:
    health = _part(fields.mapping(answer), "health")
    checks, state = _part(health, "checks"), optional(health, "status", fields.text)
    found = [
        optional(_part(check, "summary"), "message", fields.text) or code
        for code in sorted(checks)
        if _HARMFUL.fullmatch(code) and not optional(check := _part(checks, code), "muted", flag)
    ]
    for row in rows(_part(answer, "pgmap").get("pgs_by_state")):
        name = fields.text(row.get("state_name"))
        if "active" not in name.split("+") or _SHORT_OF_COPIES.search(name):
            found.append(f"{row.get('count')} placement groups are {name}")
    only_warns = state == "HEALTH_OK" or (state == "HEALTH_WARN" and checks)
    return found or ([] if only_warns else [f"its health is {state or 'unknown'}"])


def _parse_daemons(answer: Any) -> _Daemons | None:
    osds = rows(fields.mapping(answer).get("osd"))
    hosts = {str(row["hostname"]).partition(".")[0] for row in osds if row.get("hostname")}
    monitors = {key.rpartition("@")[2] for key in _part(answer, "mon")}
    return _Daemons(hosts, monitors) if hosts else None


def _parse_installed(answer: Any) -> set[str]:
    return set(_part(fields.mapping(answer), "node"))


def _parse_pools(answer: Any) -> list[_Pool]:
    count = fields.integer(0)
    return [
        _Pool(
            str(row.get("pool_name")),
            count(row.get("size")) - count(row.get("min_size")),
            str(row.get("crush_rule_name")),
        )
        for row in rows(answer)
    ]


def _part(whole: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    return optional(whole, key, fields.mapping) or {}
