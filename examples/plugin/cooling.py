"""Keep work off hot hosts, which report their temperature as the label `celsius`."""

import math

import numpy as np
from numpy.typing import ArrayLike
from oslo_config import cfg

from placement_sched.filters import BaseFilter, HostTable, HostView, Request
from placement_sched.groups import Action, ActionRefused, Binding, Policy
from placement_sched.groups.schema import Key, integer
from placement_sched.weighers import BaseWeigher


def celsius(host: HostView) -> float:
    try:
        return float(host.labels.get("celsius", "nan"))
    except ValueError:
        return math.nan


class CoolFilter(BaseFilter):
    """Refuses hosts above `max_celsius`. A host without a reading passes."""

    opts = (
        cfg.FloatOpt("max_celsius", default=70.0, mutable=True, help="The hottest a host may be."),
    )
    opt_group = "cooling"

    # Either form is enough. With both, the fast one runs and the easy one checks it in tests.
    def filter_hosts(self, hosts: HostTable, request: Request) -> ArrayLike:
        return ~(hosts.label_number("celsius") > self.conf.cooling.max_celsius)

    def host_passes(self, host: HostView, request: Request) -> bool:
        return not celsius(host) > self.conf.cooling.max_celsius

    def reason(self, host: HostView, request: Request) -> str:
        return f"is at {celsius(host):g} C, above {self.conf.cooling.max_celsius:g} C"


class CoolestWeigher(BaseWeigher):
    """Prefers cooler hosts. One without a reading counts as 50 C."""

    scale = "reversed"

    def weigh_hosts(self, hosts: HostTable, request: Request) -> ArrayLike:
        return np.nan_to_num(hosts.label_number("celsius"), nan=50)


class StepLimitPolicy(Policy):
    """Refuses to start more than `most` members of a group at once."""

    priority = 100
    targets = (("before", "scale_out"),)
    schema = {"most": Key(integer(1), default=2)}  # noqa: RUF012

    def before(self, binding: Binding, action: Action) -> None:
        if action.count > self.properties["most"]:
            raise ActionRefused(f"at most {self.properties['most']} may start at once")
