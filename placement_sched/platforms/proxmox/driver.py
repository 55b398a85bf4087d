"""The door to a Proxmox cluster."""

import functools
import hashlib
import threading
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from oslo_config import cfg

from placement_sched.conf import option
from placement_sched.drivers.base import BaseDriver
from placement_sched.drivers.command_line import CommandLine
from placement_sched.exceptions import InvalidInput
from placement_sched.formats.data_file import DataFile
from placement_sched.model import Cluster, Resource, fields
from placement_sched.platforms.proxmox import ceph, tags
from placement_sched.platforms.proxmox.access import is_api_url
from placement_sched.platforms.proxmox.api import WITHHELD, Api, ApiError
from placement_sched.platforms.proxmox.dump import read_saved
from placement_sched.platforms.proxmox.inventory import RESOURCES, parse_inventory, parse_rows
from placement_sched.platforms.proxmox.live import LiveReader
from placement_sched.platforms.proxmox.migration import Link, Migration, set_running
from placement_sched.platforms.proxmox.notes import Notes
from placement_sched.platforms.proxmox.opts import GROUP, OPTS
from placement_sched.platforms.proxmox.tasks import FailureWatch
from placement_sched.platforms.proxmox.values import optional, rows
from placement_sched.platforms.proxmox.watch import GuestWatcher
from placement_sched.scheduling.scheduler import Scheduler

# Proxmox has no API for its maintenance mode.
_MAINTENANCE = "ha-manager crm-command node-maintenance {action} {host}"
_SECONDS_FOR_A_COMMAND = 120.0


class ProxmoxDriver(BaseDriver):
    """Migrates VMs live and restarts containers, through HA where it manages them."""

    opts = OPTS
    opt_group = GROUP

    def __init__(self, conf: cfg.ConfigOpts | None = None) -> None:
        super().__init__(conf)
        self._url: str | None = option(self.conf, "url", GROUP)
        self._lock = threading.Lock()
        self._link: Link | None = None
        self._gaps: list[str] = []
        self._drains: dict[str, FailureWatch] = defaultdict(FailureWatch)
        self._maintenance = option(self.conf, "node_shell", GROUP, parse=_maintenance_command)
        if self._maintenance is None:
            self.close_host = self.reopen_host = None  # type: ignore[assignment,method-assign]

    def use_cluster(self, source: str) -> None:
        if is_api_url(source):
            self._url, self._link = source, None
        self._require_url()

    def disconnect(self) -> None:
        if self._link:
            self._link.api.close()

    def identity(self) -> str:
        """Return its name and a digest of its CA, since many clusters are called `pve`."""
        api = self._connect().api
        inventory = api.read(parse_inventory, *RESOURCES)
        name = api.read_if_served(_cluster_name, "cluster", "status") or min(inventory.nodes)
        # Every node has the CA, and `localhost` is the one that we talk to.
        ca = api.read_if_served(_ca_fingerprint, "nodes", "localhost", "certificates", "info")
        return f"{name}-{hashlib.sha256(ca.encode()).hexdigest()[:8]}" if ca else name

    def observe(self) -> Cluster:
        cluster = self._connect().reader.read()
        self._gaps = list(dict.fromkeys(gap.text for gap in cluster.gaps))
        return cluster

    def gaps(self) -> list[str]:
        return list(self._gaps)

    def move(self, resource: Resource, source: str, target: str, mode: str) -> None:
        Migration(self._connect(), resource, source, target).run(mode, self.move_timeout)

    def stop(self, resource: Resource) -> None:
        set_running(self._connect(), resource.id, False, self.move_timeout)

    def start(self, resource: Resource) -> None:
        set_running(self._connect(), resource.id, True, self.move_timeout)

    def close_host(self, name: str) -> None:
        self._drains.pop(name, None)
        self._switch_maintenance("enable", name)

    def reopen_host(self, name: str) -> None:
        self._switch_maintenance("disable", name)

    def host_answers(self, name: str) -> bool:
        try:
            self._connect().api.get("nodes", name, "status")
        except ApiError as error:
            return error.status in WITHHELD  # then the cluster's list is all that we have
        return True

    def obstacles_to_downtime(self, names: Sequence[str]) -> list[str]:
        return ceph.obstacles(self._connect().api, set(names))

    def drain_failures(self, name: str) -> list[str]:
        api = self._connect().api
        guests = api.read(parse_rows, *RESOURCES, type="vm").guests.values()
        left = (guest for guest in guests if guest.node == name and guest.ha_state)
        return list(filter(None, map(functools.partial(self._drains[name].look, api), left)))

    @classmethod
    def read_saved(
        cls, saved: Path | DataFile, conf: cfg.ConfigOpts | None = None
    ) -> Cluster | None:
        return read_saved(saved, conf)

    @classmethod
    def closing_advice(cls, names: Sequence[str]) -> list[str]:
        commands = (repr(_MAINTENANCE.format(action="enable", host=name)) for name in names)
        return [f"on a node, run {' and '.join(commands)}"]

    @classmethod
    def cautions(cls, scheduler: Scheduler, resource: Resource, target: str) -> list[str]:
        return [
            f"{label} binds only guests that exist; keep a new one off hosts with --exclude"
            for label in (() if resource.host else tags.pin_labels(resource.labels))
        ]

    def _switch_maintenance(self, action: str, name: str) -> None:
        if self._maintenance is None:
            raise InvalidInput(f"maintenance mode needs node_shell in [{GROUP}]")
        self._maintenance.run(_SECONDS_FOR_A_COMMAND, action=action, host=name)

    def _require_url(self) -> str:
        if not self._url:
            raise InvalidInput(
                "the proxmox driver needs the API: give the cluster as proxmox://HOST, "
                f"or set url in [{GROUP}]"
            )
        return self._url

    def _connect(self) -> Link:
        with self._lock:
            if self._link is None:
                api = Api(self._require_url(), self.conf)
                self._link = Link(api, LiveReader(api, Notes()), GuestWatcher(api))
            return self._link


def _maintenance_command(shell: str | None) -> CommandLine | None:
    if not shell:
        return None
    return CommandLine("node_shell", f"{shell} {_MAINTENANCE}", ("host", "action"))


def _cluster_name(answer: Any) -> str | None:
    """A node that is in no cluster has no such row."""
    own = (row for row in rows(answer) if row.get("type") == "cluster")
    return optional(next(own, {}), "name", fields.name)


def _ca_fingerprint(answer: Any) -> str | None:
    own = (row for row in rows(answer) if row.get("filename") == "pve-root-ca.pem")
    return optional(next(own, {}), "fingerprint", fields.text)
