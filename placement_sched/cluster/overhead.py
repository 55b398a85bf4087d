"""The memory that a host uses beyond its resources, as for ZFS or Ceph. It is not free.

It is worked out when a measurement arrives and then kept with the host, since the measurement
goes on including a resource that has moved away.
"""

from collections import Counter
from collections.abc import Iterable, Sequence

from placement_sched.model import Host, Resource
from placement_sched.model.fields import Amounts


def with_overhead(hosts: Sequence[Host], resources: Iterable[Resource]) -> tuple[Host, ...]:
    """These hosts, where each that has measured memory states its `overhead`."""
    if not any("memory" in host.usage and not host.overhead for host in hosts):
        return tuple(hosts)
    measured = _measured_by_host(resources)
    return tuple(
        host if host.overhead else host.replaced(overhead=_overhead(host, measured))
        for host in hosts
    )


def without_evident_overhead(hosts: Sequence[Host], resources: Iterable[Resource]) -> list[Host]:
    """The reverse of `with_overhead`: leave it out wherever it would be worked out the same."""
    if not any(host.overhead for host in hosts):
        return list(hosts)
    measured = _measured_by_host(resources)
    return [
        host.replaced(overhead=None) if host.overhead == _overhead(host, measured) else host
        for host in hosts
    ]


def _overhead(host: Host, measured: Counter[str]) -> Amounts | None:
    if "memory" not in host.usage:
        return None
    known = measured[host.name] + host.untracked.exact.get("memory", 0)
    return Amounts({"memory": max(host.usage.exact["memory"] - known, 0)})


def _measured_by_host(resources: Iterable[Resource]) -> Counter[str]:
    """What resources add to each host's measurement. One without figures may use all it has."""
    totals: Counter[str] = Counter()
    for resource in resources:
        if resource.host is not None and resource.state == "running":
            figures = resource.usage if "memory" in resource.usage else resource.demand
            # A live migration fills the target's memory before it leaves the source.
            for name in filter(None, (resource.host, resource.target)):
                totals[name] += figures.exact.get("memory", 0)
    return totals
