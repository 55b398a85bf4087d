"""Let the controller see a cluster through its driver, or else through the file it is in."""

import os
import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from oslo_config import cfg

from placement_sched.acting.controller.opts import CONTROL
from placement_sched.conf import option
from placement_sched.drivers.routing import is_store, read_source, scheme_of
from placement_sched.model import Cluster, Resource


class WatchedSource:
    """Stands between the controller and the driver, if any, and notes when a look succeeded."""

    def __init__(self, cluster: str, driver: Any, conf: cfg.ConfigOpts) -> None:
        self._cluster, self._driver, self._conf = cluster, driver, conf
        # When the source last answered, in seconds since 1970.
        self.read_at = time.time()
        self.is_failing = False
        self._one_look_at_a_time, self._looked_at = threading.Lock(), self.read_at
        # When any service on this store last moved something.
        self.last_move: Callable[[], float] = lambda: 0.0
        # Whether the last look gave a cluster, and whether an old file counts as a gap.
        self.has_seen = self.minds_age = False
        self._file: tuple[float, Cluster] | None = None

    def __getattr__(self, name: str) -> Any:
        return getattr(self._driver, name)

    def move(self, resource: Resource, source: str, target: str, mode: str) -> None:
        self._driver.move(resource, source, target, mode)

    def locate(self, resource: Resource) -> str | None:
        return self._driver.locate(resource) if hasattr(self._driver, "locate") else None

    def observe(self) -> Cluster | None:
        with self._one_look_at_a_time:
            try:
                seen = self._look()
            except Exception:
                self.is_failing = True
                raise
            finally:
                self._looked_at = time.time()
            self.read_at, self.is_failing, self.has_seen = time.time(), False, seen is not None
        return seen

    def is_idle(self, seconds: float) -> bool:
        """Return whether nobody is looking, or has tried to for this long."""
        return not self._one_look_at_a_time.locked() and time.time() - self._looked_at >= seconds

    def _look(self) -> Cluster | None:
        seen = self._driver.observe() if hasattr(self._driver, "observe") else None
        if seen is None and not is_store(self._cluster):
            live = scheme_of(self._cluster) is not None
            seen = read_source(self._cluster, self._conf) if live else self._read_file()
        return seen

    def gaps(self) -> list[str]:
        found = list(self._driver.gaps()) if hasattr(self._driver, "gaps") else []
        age = time.time() - self._file[0] if self._file and self.minds_age else 0
        if age > option(self._conf, "max_age", CONTROL):
            found.append(f"{self._cluster} was last written longer than max_age ago")
        return found

    def _read_file(self) -> Cluster | None:
        """Return None while the file is older than our last move, which it would undo."""
        path = Path(self._cluster)
        files = [path, *path.rglob("*")] if path.is_dir() else [path]
        written = max((os.path.getmtime(file) for file in files if file.exists()), default=None)
        if self._file is None or written != self._file[0]:
            cluster = read_source(self._cluster, self._conf)
            self._file = written or 0.0, cluster
        return None if self._file[0] < self.last_move() else self._file[1]
