"""Which of a host's files other hosts see too."""

import hashlib
from collections.abc import Sequence
from pathlib import PurePosixPath
from xml.etree.ElementTree import Element

_SHARED_POOLS = ("netfs", "rbd", "iscsi", "iscsi-direct", "gluster", "vstorage")


def digest(*parts: object) -> str:
    """A short mark that tells apart things with the same name."""
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:8]


class Storage:
    """One host's active pools, and the paths that the operator says are shared.

    A shared pool is a trait, which two hosts have in common only if they mount the same source at
    the same place.
    """

    def __init__(self, pools: Sequence[Element], shared_paths: Sequence[str]) -> None:
        self._shared_paths = shared_paths
        self._pools = {pool.findtext("name"): pool for pool in pools}
        self.traits = {trait for pool in pools if (trait := _trait(pool))}

    def needs(self, source: Element) -> set[str] | None:
        """The traits of a host that reaches this disk, or None if it is on this host alone."""
        if source.get("protocol"):
            local = source.find("host[@transport='unix']") is not None
            return None if local else set()
        if (pool := self._pools.get(source.get("pool"))) is not None:
            if trait := _trait(pool):
                return {trait}
            return self.needs_for_path(f"{pool.findtext('target/path')}/{source.get('volume')}")
        return self.needs_for_path(source.get("file") or source.get("dev") or source.get("dir"))

    def needs_for_path(self, path: str | None) -> set[str] | None:
        file = PurePosixPath(path or "")
        if ".." in file.parts:
            return None
        if any(file.is_relative_to(shared) for shared in self._shared_paths):
            return set()
        for pool in self._pools.values():
            if (trait := _trait(pool)) and _holds(pool, file):
                return {trait}
        return None


def _holds(pool: Element, file: PurePosixPath) -> bool:
    if not (folder := pool.findtext("target/path")) or not file.is_relative_to(folder):
        return False
    if pool.get("type") != "iscsi":
        return True
    # Its folder is /dev/disk/by-path, which has the local disks too.
    return any(f"-{device.get('path')}-" in file.name for device in pool.iterfind("source/device"))


def _trait(pool: Element) -> str | None:
    if pool.get("type") not in _SHARED_POOLS:
        return None
    source = sorted(
        (part.tag, part.get("name") or part.get("path") or part.text or "")
        for part in pool.iterfind("source/*")
        if part.tag in ("host", "dir", "device", "name")
    )
    return f"pool:{pool.findtext('name')}-{digest(source, pool.findtext('target/path'))}"
