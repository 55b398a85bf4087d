"""The real Nova scheduler code, from PyPI, set up in memory.

Database and service lookups are left out of its work, which favours it.
"""

import logging
import uuid
import warnings
from collections.abc import Callable, Sequence
from datetime import UTC, datetime

from placement_sched import Cluster, Resource


def placer(cluster: Cluster, resources: Sequence[Resource]) -> Callable[[int], str]:
    """Place the nth resource: three filters, the RAM, CPU and count weighers, then consume."""
    warnings.simplefilter("ignore")
    logging.disable(logging.CRITICAL)
    from nova import objects

    objects.register_all()
    from nova.scheduler import filters, host_manager, weights
    from nova.scheduler.filters import affinity_filter, compute_filter
    from nova.scheduler.weights import cpu, num_instances, ram
    from oslo_config import cfg

    cfg.CONF([], project="nova", default_config_files=[], default_config_dirs=[])
    cfg.CONF.set_override("num_instances_weight_multiplier", -1.0, "filter_scheduler")
    cfg.CONF.set_override("service_down_time", 10**9)
    now, states = datetime.now(UTC).replace(tzinfo=None), {}
    for host in cluster.hosts:
        state = states[host.name] = host_manager.HostState(host.name, host.name, None)
        state.vcpus_total, state.cpu_allocation_ratio = host.capacity["cpu"], 4.0
        state.free_ram_mb = host.capacity["memory"] >> 20
        state.service = {"disabled": False, "last_seen_up": now, "created_at": now}
    for resource in cluster.resources:
        state = states[resource.host]
        state.vcpus_used += resource.demand["cpu"]
        state.free_ram_mb -= resource.demand["memory"] >> 20
        state.num_instances += 1
    chain = [
        compute_filter.ComputeFilter(),
        affinity_filter.ServerGroupAntiAffinityFilter(),
        affinity_filter.ServerGroupAffinityFilter(),
    ]
    weighers = [ram.RAMWeigher(), cpu.CPUWeigher(), num_instances.NumInstancesWeigher()]
    filtering, weighing = filters.HostFilterHandler(), weights.HostWeightHandler()
    hosts = list(states.values())
    specs = [
        objects.RequestSpec(
            instance_uuid=str(uuid.uuid4()),
            instance_group=None,
            pci_requests=None,
            numa_topology=None,
            flavor=objects.Flavor(
                vcpus=r.demand["cpu"], memory_mb=r.demand["memory"] >> 20, root_gb=0, ephemeral_gb=0
            ),
        )
        for r in resources
    ]

    def place(n: int) -> str:
        passed = filtering.get_filtered_objects(chain, hosts, specs[n])
        best = weighing.get_weighed_objects(weighers, passed, specs[n])[0].obj
        best.consume_from_request(specs[n])
        return str(best.host)

    return place
