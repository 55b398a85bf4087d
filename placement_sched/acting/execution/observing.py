"""What the controller's intake still asks of a driver by itself."""

from typing import Any

from oslo_config import cfg

from placement_sched.acting.reconcile import NO_QUORUM, has_quorum
from placement_sched.cluster.site_overlay import with_site
from placement_sched.drivers import calls
from placement_sched.model import Cluster

__all__ = ["NO_QUORUM", "gaps_of", "has_quorum", "host_state", "observe"]


def host_state(recorded: str, observed: str) -> str:
    decided = (recorded, observed) in {("maintenance", "online"), ("offline", "unknown")}
    return recorded if decided else observed


def observe(driver: Any, conf: cfg.ConfigOpts) -> Cluster | None:
    cluster = calls.observe(driver)
    return None if cluster is None else with_site(cluster, conf)


def gaps_of(driver: Any) -> list[str]:
    return list(calls.ask(driver, "gaps"))
