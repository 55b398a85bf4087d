"""The driver that serves `openstack://CLOUD`."""

import threading
from collections.abc import Sequence
from typing import NamedTuple

from oslo_config import cfg

from placement_sched.conf import option
from placement_sched.drivers.base import BaseDriver
from placement_sched.exceptions import InvalidInput
from placement_sched.model import Cluster, Resource
from placement_sched.platforms.openstack.api import Json, Nova
from placement_sched.platforms.openstack.moving import Move, set_power
from placement_sched.platforms.openstack.opts import GROUP, OPTS
from placement_sched.platforms.openstack.picture import Picture
from placement_sched.platforms.openstack.reading import Reader
from placement_sched.stores.placement.address import Address
from placement_sched.stores.placement.client import Client
from placement_sched.stores.placement.login import Login
from placement_sched.stores.settings import Settings
from placement_sched.support.wording import quoted, suggestion

# By this reason we know, from any machine, which services are ours to enable again.
REASON = "maintenance by placement-sched"


class _Link(NamedTuple):
    nova: Nova
    placement: Client
    reader: Reader


class OpenStackDriver(BaseDriver):
    """Moves servers through Nova's scheduler. Nova keeps Placement's books."""

    opts = OPTS
    opt_group = GROUP

    def __init__(self, conf: cfg.ConfigOpts | None = None) -> None:
        super().__init__(conf)
        self._address: Address | None = None
        self._link: _Link | None = None
        self._lock = threading.Lock()

    def use_cluster(self, source: str) -> None:
        self._address, self._link = Address.parse(source, "openstack", {"region"}), None

    def identity(self) -> str:
        return self._connect().nova.identity()

    def observe(self) -> Cluster:
        return Picture(self._connect().reader.read(), self.conf).cluster()

    def flavor(self, name: str) -> Resource:
        nova, _, reader = self._connect()
        known = list(nova.listed("flavors", "flavors", "detail", is_public="None"))
        for flavor in known:
            if name in (flavor["name"], flavor["id"]):
                return Picture(reader.read(), self.conf).template(flavor)
        hint = suggestion(name, [flavor["name"] for flavor in known])
        raise InvalidInput(f"{nova.name} has no flavor {quoted(name)}{hint}")

    def move(self, resource: Resource, source: str, target: str, mode: str) -> None:
        nova, placement, _ = self._connect()
        Move(nova, placement, resource, source, target).run(
            mode, self.move_timeout, self._pause, option(self.conf, "instance_sync_interval", GROUP)
        )

    def stop(self, resource: Resource) -> None:
        self._set_power(resource, on=False)

    def start(self, resource: Resource) -> None:
        self._set_power(resource, on=True)

    def close_host(self, name: str) -> None:
        if (service := self._service(name))["status"] == "enabled":
            self._update(service, {"status": "disabled", "disabled_reason": REASON})

    def reopen_host(self, name: str) -> None:
        if (service := self._service(name))["disabled_reason"] == REASON:
            self._update(service, {"status": "enabled"})

    @classmethod
    def closing_advice(cls, names: Sequence[str]) -> list[str]:
        return [f"openstack compute service set --disable {name} nova-compute" for name in names]

    def disconnect(self) -> None:
        if self._link:
            self._link.nova.login.close()

    @property
    def _pause(self) -> float:
        return float(option(self.conf, "poll_interval", GROUP))

    def _set_power(self, resource: Resource, *, on: bool) -> None:
        nova = self._connect().nova
        set_power(nova, resource.id, on=on, timeout=self.move_timeout, pause=self._pause)

    def _service(self, name: str) -> Json:
        nova = self._connect().nova
        for service in nova.services(host=name):
            if "id" in service:
                return service
        raise InvalidInput(f"{nova.name} shows no compute service on {quoted(name)}")

    def _update(self, service: Json, body: Json) -> None:
        nova = self._connect().nova
        if (reply := nova.send("PUT", "os-services", service["id"], body=body)).status >= 400:
            raise nova.login.failure(f"PUT /os-services of {service['host']}", reply)

    def _connect(self) -> _Link:
        if self._address is None:
            raise InvalidInput("the openstack driver needs the cluster as openstack://CLOUD")
        with self._lock:
            if self._link is None:
                settings = Settings.of(self.conf)
                login = Login(self._address, settings)
                nova, placement = Nova(login), Client(login)
                self._link = _Link(nova, placement, Reader(nova, placement, settings))
            return self._link
