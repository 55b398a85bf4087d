"""The driver that serves `libvirt://NAME`."""

import importlib.util
import re
from typing import TYPE_CHECKING
from urllib.parse import urlsplit

from oslo_config import cfg

from placement_sched import Cluster, Resource
from placement_sched.conf import option
from placement_sched.drivers import BaseDriver
from placement_sched.exceptions import InvalidInput, MissingExtra, ServiceError
from placement_sched.platforms.libvirt.opts import GROUP, OPTS

# The other modules need the binding. This one must load without it, as every driver does.
if TYPE_CHECKING:
    from placement_sched.platforms.libvirt.power import Switch


class LibvirtDriver(BaseDriver):
    """Migrates running guests live, and moves the definitions of stopped ones."""

    opts = OPTS
    opt_group = GROUP

    def __init__(self, conf: cfg.ConfigOpts | None = None) -> None:
        super().__init__(conf)
        if importlib.util.find_spec("libvirt") is None:
            raise MissingExtra(
                "libvirt:// needs libvirt-python: pip install 'placement-sched[libvirt]'. "
                "It compiles against libvirt-dev"
            )
        from placement_sched.platforms.libvirt.reader import Reader

        self._name = "libvirt"
        self._reader = Reader(
            option(self.conf, "uris", GROUP, parse=_uris),
            option(self.conf, "timeout", GROUP),
            option(self.conf, "shared_paths", GROUP, parse=_paths),
        )

    def use_cluster(self, source: str) -> None:
        if source.lower().startswith("libvirt"):
            if found := re.fullmatch(r"libvirt://([\w.-]+)/?", source, re.IGNORECASE):
                self._name = found[1]
            elif "://" in source:
                raise InvalidInput(
                    "expected libvirt://NAME, with a name of your choice for the set of hosts; "
                    f"their addresses go in [{GROUP}] uris"
                )

    def identity(self) -> str:
        """The name that these hosts were first used under, so that another takes the same lock."""
        hosts = self._reader.hosts().values()
        uuids = sorted(host.labels["uuid"] for host in hosts if "uuid" in host.labels)
        return self._reader.memory.name_for(uuids, f"{self._name}-{uuids[0][-8:]}")

    def observe(self) -> Cluster:
        return self._reader.read()

    def check_move(self, resource: Resource, source: str, target: str, mode: str) -> None:
        if mode == "recover":
            raise InvalidInput(
                f"the definition of {resource.id} is on {source}, which is down: "
                f"define it on {target} from your own copy"
            )

    def move(self, resource: Resource, source: str, target: str, mode: str) -> None:
        from placement_sched.platforms.libvirt.migration import Migration

        self.check_move(resource, source, target, mode)
        Migration(self._reader, resource, source, target, self.move_timeout).run(
            mode,
            tunnelled=option(self.conf, "tunnelled", GROUP),
            patience=option(self.conf, "shutdown_timeout", GROUP),
        )

    def stop(self, resource: Resource) -> None:
        self._switch(resource).stop(option(self.conf, "shutdown_timeout", GROUP))

    def start(self, resource: Resource) -> None:
        self._switch(resource).start()

    def host_answers(self, name: str) -> bool:
        try:
            return self._reader.link(name).ask(lambda _: True)
        except ServiceError:
            return False

    def disconnect(self) -> None:
        for link in self._reader.links:
            link.close()

    def _switch(self, resource: Resource) -> "Switch":
        from placement_sched.platforms.libvirt.power import Switch

        host = resource.host or ""
        return Switch(self._reader.link(host), resource, host, self.move_timeout)


def _uris(given: list[str]) -> list[str]:
    # A list may also be written one to a line.
    uris = [uri for item in given for uri in item.split()]
    if not uris:
        raise InvalidInput("list the hosts, as in qemu+ssh://root@kvm1/system, qemu+ssh://...")
    for number, uri in enumerate(uris, 1):
        try:
            parts = urlsplit(uri)
        except ValueError:
            raise InvalidInput(f"entry {number} is not a URI") from None
        if parts.password is not None:
            raise InvalidInput(f"entry {number} has a password; use a key, or libvirt's auth.conf")
        if "://" not in uri:
            raise InvalidInput(f"{uri!r} is not a URI, such as qemu+ssh://root@kvm1/system")
        if uri in uris[: number - 1]:
            raise InvalidInput(f"{uri} is listed twice")
    return uris


def _paths(given: list[str]) -> list[str]:
    paths = [line.strip() for item in given for line in item.splitlines() if line.strip()]
    if relative := [path for path in paths if not path.startswith("/")]:
        raise InvalidInput(f"{relative[0]!r} is not an absolute path")
    return paths
