"""Where a resource's disks are, which decides where it can restart once its host is gone."""

from placement_sched.cluster.host_table import HostTable
from placement_sched.cluster.providers.accounts import STORAGE
from placement_sched.model import Resource


def storages_of(resource: Resource) -> frozenset[str]:
    """The providers that hold its disks; none if it says that it can start with empty ones."""
    if not resource.assignment or resource.local_data is False:
        return frozenset()
    disks = (name for name, need in resource.all_needs.items() if need.demand[STORAGE])
    return frozenset(each for name in disks for each in resource.assignment.get(name, ()))


def reaches(hosts: HostTable, host: str, storages: frozenset[str]) -> bool:
    """Whether all of these are shared providers that the host reaches."""
    (view,) = hosts.views([hosts.row(host)])
    return storages <= {provider.name for provider in view.providers if provider.shared}


def dies_with_host(hosts: HostTable, resource: Resource) -> bool:
    """Whether it says that its data is local, or has a disk on a provider of its own host."""
    if resource.local_data or resource.host is None:
        return bool(resource.local_data)
    storages = storages_of(resource)
    return bool(storages) and not reaches(hosts, resource.host, storages)
