"""Compute services as hosts, with the labels by which a server says where Nova would take it."""

import hashlib
from collections.abc import Collection, Iterable, Mapping
from functools import cache

from placement_sched.model import Host
from placement_sched.model.fields import MAX_TEXT
from placement_sched.platforms.openstack.aggregates import Aggregates
from placement_sched.platforms.openstack.api import Json
from placement_sched.stores.placement.cloud import DISABLED

_MUST_BE_EQUAL = ("hypervisor", "cell")


def any_of(values: Iterable[str]) -> str:
    """A label's spec. If the values are too many for one, the last are left out."""
    spec = " ".join(f"<or> {value}" for value in values) or "<or> nothing"
    return spec if len(spec) <= MAX_TEXT else spec[:MAX_TEXT].rpartition(" <or>")[0]


def state_of(service: Json, traits: Collection[str]) -> str:
    """Only an operator's `forced_down` says that a host is off. A silent one may still run."""
    if service["forced_down"]:
        return "offline"
    if service["state"] != "up":
        return "unknown"
    return "maintenance" if service["status"] != "enabled" or DISABLED in traits else "online"


def host_of(service: Json, booked: Json, labels: Mapping[str, str]) -> Host:
    """`booked` is the host as Placement has it."""
    traits = booked.get("traits", ())
    reach = {k: v for k, v in booked.get("labels", {}).items() if not k.startswith("aggregate/")}
    return Host.from_dict(
        booked
        | {
            "name": service["host"],
            "state": state_of(service, traits),
            "traits": [trait for trait in traits if trait != DISABLED],
            "labels": reach | {"zone": service["zone"]} | dict(labels),
        }
    )


class Kinds:
    """How hosts differ in what Nova compares between a move's two ends."""

    def __init__(
        self, nodes: Mapping[str, Json], aggregates: Aggregates, unenforced: Collection[str]
    ) -> None:
        self._unenforced = unenforced
        self._features: dict[str, frozenset[str]] = {}
        self.labels = {host: self._labels(host, node, aggregates) for host, node in nodes.items()}
        self.wanted_from = cache(self._wanted_from)

    def _labels(self, host: str, node: Json, aggregates: Aggregates) -> dict[str, str]:
        cpu = node.get("cpu_info") or {}
        features = frozenset(cpu.get("features") or ())
        mark = hashlib.sha256(" ".join(sorted(features)).encode()).hexdigest()[:8]
        self._features[model := f"{cpu.get('model')}-{mark}"] = features
        return {
            "aggregates": aggregates.membership[host],
            "hypervisor": f"{node['hypervisor_type']}/{cpu.get('arch')}",
            "hypervisor_version": str(node["hypervisor_version"]),
            "cpu_features": model,
        } | ({"cell": aggregates.cells[host]} if host in aggregates.cells else {})

    def _wanted_from(self, host: str, live: bool) -> dict[str, str]:
        """The labels that a server on this host needs at its target, where hosts differ in them."""
        own = self.labels.get(host, {})
        wanted = {key: any_of([value]) for key, value in own.items() if key in _MUST_BE_EQUAL}
        if live and own:
            needed = self._features[own["cpu_features"]]
            able = (model for model, features in self._features.items() if features >= needed)
            wanted["cpu_features"] = any_of(dict.fromkeys([own["cpu_features"], *sorted(able)]))
            wanted["hypervisor_version"] = f">= {own['hypervisor_version']}"
        return {
            key: spec
            for key, spec in wanted.items()
            if key not in self._unenforced
            and any(other.get(key) != own[key] for other in self.labels.values())
        }
