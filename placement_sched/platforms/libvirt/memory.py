"""What each host held when it last answered. libvirt has no cluster that would remember."""

import contextlib
import hashlib
import json
import logging
import os
import tempfile
from collections.abc import Sequence
from pathlib import Path

from placement_sched import Cluster, Host, Resource
from placement_sched.exceptions import InvalidInput

LOG = logging.getLogger(__name__)


class Memory:
    """One small file for each host, so that the next command knows it too."""

    def __init__(self) -> None:
        home = os.environ.get("XDG_STATE_HOME") or Path.home() / ".local/state"
        self._folder = Path(home, "placement-sched", "libvirt")
        self._unsaved: dict[str, str] = {}

    def recall(self, uri: str) -> Cluster | None:
        """Return a cluster of that one host, or None if it has never been seen from here."""
        with contextlib.suppress(ValueError, InvalidInput):
            cluster = Cluster.from_dict(json.loads(self._read(uri)))
            return cluster if len(cluster.hosts) == 1 else None
        return None

    def keep(self, uri: str, host: Host, guests: Sequence[Resource]) -> None:
        passing = ("usage", "target", "lock")
        document = {
            "hosts": [{k: v for k, v in host.to_dict().items() if k not in passing}],
            "resources": [
                {k: v for k, v in guest.to_dict().items() if k not in passing} | {"host": host.name}
                for guest in guests
            ],
        }
        self._write(uri, json.dumps(document))

    def expect(self, uri: str, guest: Resource) -> None:
        """Note a guest on its way to a host, which may fall silent before it is read again."""
        if known := self.recall(uri):
            others = [each for each in known.resources if each.id != guest.id]
            self.keep(uri, known.hosts[0], [*others, guest])

    def name_for(self, uuids: Sequence[str], proposal: str) -> str:
        """Return the name that any of these hosts was first given, and give it to them all."""
        name = min(filter(None, map(self._read, uuids)), default=proposal)
        for uuid in uuids:
            self._write(uuid, name)
        return name

    def _path(self, key: str) -> Path:
        return self._folder / hashlib.sha256(key.encode()).hexdigest()[:32]

    def _read(self, key: str) -> str:
        with contextlib.suppress(OSError, ValueError):
            return self._unsaved.get(key) or self._path(key).read_text(encoding="utf-8")
        return ""

    def _write(self, key: str, text: str) -> None:
        if text == self._read(key):
            return
        try:
            for folder in (self._folder.parent, self._folder):
                folder.mkdir(0o700, parents=True, exist_ok=True)
            descriptor, draft = tempfile.mkstemp(dir=self._folder)
            with open(descriptor, "w", encoding="utf-8") as file:
                file.write(text)
            os.replace(draft, self._path(key))
            self._unsaved.pop(key, None)
        except OSError as error:
            if not self._unsaved:
                LOG.warning("cannot keep the hosts' guests for the next command: %s", error)
            self._unsaved[key] = text
