"""The options of `[placement_sched_control]`."""

from oslo_config import cfg

GROUP = "placement_sched_control"

OPTS: list[cfg.Opt] = []
