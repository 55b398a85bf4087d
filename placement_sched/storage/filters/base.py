"""The base class of pool filters."""

from typing import ClassVar

from oslo_config import cfg

from placement_sched.framework.catalog import Catalog
from placement_sched.framework.plugin import Filter
from placement_sched.storage.opts import GROUP
from placement_sched.storage.request import VolumeRequest
from placement_sched.storage.table import PoolTable, PoolView


class PoolFilter(Filter[PoolTable, PoolView, VolumeRequest]):
    """Refuses pools. Implement `host_passes` for one pool or, for speed, `filter_hosts`."""

    opt_group: ClassVar[str | cfg.OptGroup] = GROUP


FILTERS = Catalog(
    "placement_sched.storage_filters",
    "storage filter",
    PoolFilter,
    # Cinder's class names.
    {
        "AvailabilityZoneFilter": "zone",
        "CapacityFilter": "capacity",
        "CapabilitiesFilter": "capabilities",
        "DriverFilter": "driver",
        "SameBackendFilter": "same_backend",
        "DifferentBackendFilter": "different_backend",
        "InstanceLocalityFilter": "instance_locality",
        "JsonFilter": "json",
        "RetryFilter": "retry",
        "IgnoreAttemptedHostsFilter": "retry",
    },
)
