from placement_sched import HostManager, Scheduler
from tests.services.proxmox_model import GIB, guest_row, node_row, storage_row

__all__ = ["GIB", "NODES", "by_key", "guest_row", "node_row", "storage_row", "targets", "without"]

NODES = [node_row(name) for name in "abc"]


def by_key(values):
    return {getattr(value, "id", None) or value.name: value for value in values}


def targets(cluster, sid):
    """The nodes that a guest may migrate to, as one string."""
    checks = Scheduler(HostManager(cluster)).motion_info(sid)
    return "".join(host for host, check in checks.items() if check.allowed)


def without(row, *keys):
    return {key: value for key, value in row.items() if key not in keys}
