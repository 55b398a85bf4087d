"""Nova's weighers as plugins of the chain: a column-wise twin where there is one, else a bridge."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from nova.scheduler.host_manager import HostState

from placement_sched.cluster.host_table import HostTable, HostView
from placement_sched.framework.plugin import Weigher
from placement_sched.framework.table import Floats
from placement_sched.openstack.nova import internals
from placement_sched.openstack.nova.request import NovaRequest

NovaWeigher = Weigher[HostTable, HostView, NovaRequest]


class WeigherTwin(NovaWeigher):
    """Stands in for `real`, one of the weighers that Nova has built from `weight_classes`."""

    def __init__(self, conf: Any, real: Any) -> None:
        super().__init__(conf)
        self.real = real
        self._in_no_aggregate = HostState("", "", None)
        # By the configured multiplier, and the number of a host's mix of aggregate metadata.
        self._multipliers: dict[tuple[float, int], float] = {}

    def host_multipliers(self, request: NovaRequest) -> Floats:
        """The multiplier for each host, which an aggregate's metadata may override."""
        configured = self.real.weight_multiplier(self._in_no_aggregate)
        kinds = request.columns["aggregates"]

        def ask(row: int) -> float:
            key = (configured, kinds.item(row))
            if key not in self._multipliers:
                self._multipliers[key] = self.real.weight_multiplier(request.nova_state(row))
            return self._multipliers[key]

        return request.columns.per_kind(["aggregates"], request.reachable, ask, 0.0)


class StoredTwin(WeigherTwin):
    """Reads the column in which the host cache keeps the real weigher's value for each host."""

    def weigh_hosts(self, hosts: HostTable, request: NovaRequest) -> Floats:
        return request.columns[type(self.real).__name__]


class StoredFromZeroTwin(StoredTwin):
    scale = "from-zero"


class SoftAffinityTwin(WeigherTwin):
    """The more of the group's members a host has the better, or for anti-affinity the worse."""

    def weigh_hosts(self, hosts: HostTable, request: NovaRequest) -> Floats | None:
        group = request.spec.instance_group
        if not group or group.policy != self.real.policy_name:
            return None
        members = request.count_instances(group.members)
        return members if group.policy == "soft-affinity" else -members


class CrossCellTwin(WeigherTwin):
    """A move that may leave its cell prefers to stay."""

    def weigh_hosts(self, hosts: HostTable, request: NovaRequest) -> Floats | None:
        asked = request.spec.requested_destination
        if not (asked and "cell" in asked and asked.cell and asked.allow_cross_cell_move):
            return None
        return request.columns.among("cell", [asked.cell.uuid]).astype(np.float64)


class BridgedWeigher(NovaWeigher):
    """Has Nova run the real weigher on all the hosts that passed, and scale and multiply it."""

    scale = "none"

    def __init__(self, conf: Any, real: Any) -> None:
        super().__init__(conf)
        self.real = real

    def weigh_hosts(self, hosts: HostTable, request: NovaRequest) -> Floats:
        row_of = {request.nova_state(row): row for row in np.flatnonzero(request.passed).tolist()}
        handler, values = request.cache.nova_hosts.weight_handler, np.zeros(len(hosts))
        for weighed in handler.get_weighed_objects([self.real], list(row_of), request.spec):
            values[row_of[weighed.obj]] = weighed.weight
        return values


_TWINS: Mapping[str, type[WeigherTwin]] = {
    "RAMWeigher": StoredFromZeroTwin,
    "CPUWeigher": StoredFromZeroTwin,
    "DiskWeigher": StoredFromZeroTwin,
    "IoOpsWeigher": StoredFromZeroTwin,
    "BuildFailureWeigher": StoredTwin,
    "HypervisorVersionWeigher": StoredTwin,
    "MetricsWeigher": StoredTwin,
    "NumInstancesWeigher": StoredTwin,
    "PCIWeigher": StoredTwin,
    "ServerGroupSoftAffinityWeigher": SoftAffinityTwin,
    "ServerGroupSoftAntiAffinityWeigher": SoftAffinityTwin,
    "CrossCellWeigher": CrossCellTwin,
}


def plugin_for(conf: Any, real: Any) -> NovaWeigher | None:
    """The quickest plugin that weighs as `real` does; None if that is switched off."""
    name = type(real).__name__ if internals.is_unchanged(real) else ""
    if name == "ImagePropertiesWeigher" and not conf.filter_scheduler.image_props_weight_multiplier:
        return None
    return _TWINS[name](conf, real) if name in _TWINS else BridgedWeigher(conf, real)
