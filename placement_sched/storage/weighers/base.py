"""The base class of pool weighers."""

from typing import ClassVar

from oslo_config import cfg

from placement_sched.conf import bad_option, option
from placement_sched.framework.catalog import Catalog
from placement_sched.framework.plugin import Weigher
from placement_sched.storage.opts import GROUP
from placement_sched.storage.request import VolumeRequest
from placement_sched.storage.table import PoolTable, PoolView

MAX_MULTIPLIER = 1e12


class PoolWeigher(Weigher[PoolTable, PoolView, VolumeRequest]):
    """Ranks pools. Implement `weigh_host` for one pool or, for speed, `weigh_hosts`."""

    opt_group: ClassVar[str | cfg.OptGroup] = GROUP
    # The one of `opts` that holds the multiplier, if any does.
    multiplier_option: ClassVar[str | None] = None

    def weight_multiplier(self) -> float:
        """Return the multiplier, once, when the chain is built. A negative one reverses it."""
        name, group = self.multiplier_option, getattr(self.opt_group, "name", self.opt_group)
        if name is None:
            return 1.0
        multiplier = option(self.conf, name, str(group))
        if multiplier is None or abs(multiplier) > MAX_MULTIPLIER:
            cause = f"expected a number within {MAX_MULTIPLIER:g} of 0"
            raise bad_option(self.conf, name, cause, str(group))
        return float(multiplier)


WEIGHERS = Catalog(
    "placement_sched.storage_weighers",
    "storage weigher",
    PoolWeigher,
    # Cinder's class names.
    {
        "CapacityWeigher": "capacity",
        "AllocatedCapacityWeigher": "allocated_capacity",
        "GoodnessWeigher": "goodness",
        "VolumeNumberWeigher": "volume_number",
        "ChanceWeigher": "chance",
    },
)
