"""A toy platform, served as `folders://PATH`.

Each folder in PATH is a host, with its size in `host.json`. Each `NAME.guest` in it is a guest.
"""

import json
import threading
from pathlib import Path

from placement_sched import Cluster, Host, Resource
from placement_sched.drivers import BaseDriver, MoveFailed
from placement_sched.exceptions import InvalidInput

# A look that crossed a move would see its guest twice, or not at all.
_LOOKING_OR_MOVING = threading.Lock()


class FoldersDriver(BaseDriver):
    """Moves a guest by moving its file."""

    def use_cluster(self, source: str) -> None:
        self._root = Path(source.partition("://")[2]).resolve()
        if not source.startswith("folders://") or not self._root.is_dir():
            raise InvalidInput(f"{source}: expected folders://PATH, where PATH is a folder")

    def identity(self) -> str:
        return f"folders:{self._root}"

    def observe(self) -> Cluster:
        with _LOOKING_OR_MOVING:
            hosts = [
                Host(file.parent.name, json.loads(file.read_bytes()))
                for file in sorted(self._root.glob("*/host.json"))
            ]
            guests = [
                Resource(file.stem, json.loads(file.read_bytes()), host=file.parent.name)
                for file in sorted(self._root.glob("*/*.guest"))
            ]
        return Cluster(hosts, guests)

    def move(self, resource: Resource, source: str, target: str, mode: str) -> None:
        old, new = (self._root / host / f"{resource.id}.guest" for host in (source, target))
        with _LOOKING_OR_MOVING:
            if old.exists():
                old.rename(new)
            elif not new.exists():  # after a crash, it may have arrived already
                raise MoveFailed(f"{resource.id} is not on {source}")
