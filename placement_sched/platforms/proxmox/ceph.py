"""Ceph on the nodes: where it runs, and whether it can spare some of them now."""

import contextlib
import re
from collections.abc import Iterable, Iterator, Mapping, Set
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
_CRUSH_RULE = re.compile(r"^rule (\S+) \{(.*?)^\}", re.MULTILINE | re.DOTALL)
_CRUSH_STEP = re.compile(r"step choose(?:leaf)? \w+ -?\d+ type (\S+)")
_SHORT_OF_COPIES = re.compile("degraded|undersized|recover|stale")


class Daemons(NamedTuple):
    """The nodes that have OSDs, and those that have monitors."""

    osds: Set[str]
    monitors: Set[str] = frozenset()


class Pool(NamedTuple):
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


def read_layout(api: Api, inventory: Inventory) -> dict[str, str]:
    """Return `layout` by the API's answers; nothing if Ceph is not on the nodes, or is silent."""
    if not _is_in_use(inventory):
        return {}
    with contextlib.suppress(ApiError):
        daemons = _daemons(api, inventory)
        if node := min(daemons.osds & inventory.reachable(), default=None):
            by_node = api.read_if_served(parse_crush, "nodes", node, "ceph", "crush")
            return layout(inventory, daemons, _pools(api, daemons, inventory), by_node)
    return {}


def layout(
    inventory: Inventory, daemons: Daemons, pools: Iterable[Pool], by_node: Set[str] | None
) -> dict[str, str]:
    """Return the platform's facts on Ceph: each node's daemons, and its copies to spare.

    `by_node` are the CRUSH rules under which any two nodes may hold copies of the same data.
    """
    kinds = (("osd", daemons.osds), ("mon", daemons.monitors))
    found = {
        f"ceph.{node}": ",".join(kind for kind, nodes in kinds if node in nodes)
        for node in {*daemons.osds, *daemons.monitors} & inventory.nodes.keys()
    }
    rules = {"replicated_rule"} if by_node is None else by_node
    spare = [pool.spare for pool in pools if pool.rule in rules or pool.spare < 1]
    return found | ({"ceph.spare": str(min(spare))} if spare else {})


def _is_in_use(inventory: Inventory) -> bool:
    return any(kind.plugin in ("rbd", "cephfs") for kind in inventory.storages.values())


def _pools(api: Api, daemons: Daemons, inventory: Inventory) -> list[Pool]:
    node = min(daemons.osds & inventory.reachable(), default=None)
    return (api.read_if_served(parse_pools, "nodes", node, "ceph", "pool") or []) if node else []


def _daemons(api: Api, inventory: Inventory) -> Daemons:
    """Where Ceph does not say which nodes hold data, any may."""
    if _troubles_at(api, "cluster") is None:
        # The node that we talk to has no Ceph, and can only say which others have it installed.
        return Daemons(api.read(_parse_installed, *_METADATA, scope="versions"))
    return api.read_if_served(parse_daemons, *_METADATA) or Daemons(inventory.nodes.keys())


def _obstacles(api: Api, inventory: Inventory, names: Set[str]) -> Iterator[str]:
    daemons, troubles = _daemons(api, inventory), _troubles_at(api, "cluster")
    if troubles is None and (node := min(daemons.osds & inventory.reachable(), default=None)):
        troubles = _troubles_at(api, "nodes", node)
    if troubles is None:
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


def parse_daemons(answer: Any) -> Daemons | None:
    osds = rows(fields.mapping(answer).get("osd"))
    hosts = {str(row["hostname"]).partition(".")[0] for row in osds if row.get("hostname")}
    monitors = {key.rpartition("@")[2] for key in _part(answer, "mon")}
    return Daemons(hosts, monitors) if hosts else None


def _parse_installed(answer: Any) -> set[str]:
    return set(_part(fields.mapping(answer), "node"))


def parse_pools(answer: Any) -> list[Pool]:
    count = fields.integer(0)
    return [
        Pool(
            str(row.get("pool_name")),
            count(row.get("size")) - count(row.get("min_size")),
            str(row.get("crush_rule_name")),
        )
        for row in rows(answer)
        if row.get("pool_name") not in (".mgr", "device_health_metrics")  # these hold no disks
    ]


def parse_crush(answer: Any) -> set[str]:
    """Return the rules of a CRUSH map that know of nothing larger than a host."""
    rules = _CRUSH_RULE.findall(str(answer))
    return {name for name, steps in rules if set(_CRUSH_STEP.findall(steps)) <= {"host", "osd"}}


def _part(whole: Mapping[str, Any], key: str) -> Mapping[str, Any]:
    return optional(whole, key, fields.mapping) or {}
