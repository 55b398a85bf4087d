"""Cinder's states of backends and pools, made to read each report once and to note changes.

Stock Cinder copies every report into every pool again for each request.
"""

import logging
from typing import Any

from cinder.scheduler import host_manager

from placement_sched.support.wording import printable

LOG = logging.getLogger(__name__)


class TrackedPool(host_manager.PoolState):  # type: ignore[misc]
    """A pool that counts its changes, and survives a malformed report."""

    # Goes up with each report and each claim.
    revision = 0
    # Why the last report could not be read.
    fault: str | None = None
    # Its backend's set of pools that the mirror has yet to copy.
    changed: set["TrackedPool"]

    def update_from_volume_capability(self, capability: Any, service: Any = None) -> None:
        self.revision += 1
        try:
            super().update_from_volume_capability(capability, service)
        except Exception as error:
            self.fault = _set_aside(f"pool {self.backend_id}", error)
        else:
            self.fault = None

    def consume_from_volume(self, volume: Any, update_time: bool = True) -> None:
        # A retry gives its claim back. If a report has replaced the claim, nothing is owed.
        if not update_time and not self.updated > self.capabilities["timestamp"]:
            return
        self.revision += 1
        self.changed.add(self)
        super().consume_from_volume(volume, update_time)


class TrackedBackend(host_manager.BackendState):  # type: ignore[misc]
    """A backend that leaves its pools alone until there is a new report."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.pool_state_cls = TrackedPool
        self.changed: set[TrackedPool] = set()
        # Whether a report has come since the mirror last looked.
        self.has_news = True
        self._report: Any = None

    def update_from_volume_capability(self, capability: Any, service: Any = None) -> None:
        if capability is self._report:
            self.service.data = dict(service or {})  # the pools share this object
            return
        try:
            super().update_from_volume_capability(capability, service)
        except Exception as error:
            _set_aside(f"backend {self.backend_id}", error)
            self.pools.clear()
        for pool in self.pools.values():
            pool.service, pool.changed = self.service, self.changed
        self._report, self.has_news = capability, True

    def lists_the_same_pools(self, report: Any) -> bool:
        """Whether a report adds and drops no pool."""
        listed, known = report.get("pools"), set(self.pools)
        try:
            if listed is None:
                return known == {report.get("volume_backend_name") or "_pool0"}
            return known == {pool["pool_name"] for pool in listed}
        except (TypeError, KeyError):
            return False


def _set_aside(what: str, error: Exception) -> str:
    fault = f"{type(error).__name__}: {error}"
    LOG.warning("%s", printable(f"{what} is set aside for a malformed report: {fault}"))
    return fault
