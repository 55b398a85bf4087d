"""Open the store in which the service keeps its state, so that claims outlive the process."""

import contextlib
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any, ClassVar
from urllib.parse import urlsplit

from oslo_config import cfg

from placement_sched.acting import record
from placement_sched.acting.controller.history import KINDS
from placement_sched.acting.lock import digest, state_store
from placement_sched.cluster.host_manager import HostManager
from placement_sched.drivers import calls
from placement_sched.drivers.routing import is_store, load_cluster, scheme_of
from placement_sched.framework.session import Session
from placement_sched.framework.store import open_store
from placement_sched.stores.transfer import PlainState


def open_manager(cluster: str, driver: object, conf: cfg.ConfigOpts) -> HostManager:
    if not scheme_of(cluster) or is_store(cluster):
        load_cluster(cluster, conf)  # a mistake here must not leave a new store behind
    file = record.file_for(cluster, driver, conf)
    if is_store(cluster):
        if calls.implements(driver, "identity"):
            record.leave_address(file, cluster)
        return HostManager.open(cluster, conf)
    elsewhere = state_store(conf)
    record.create_privately(url := elsewhere or record.url_of(file))
    record.leave_address(file, elsewhere)
    if not elsewhere:
        _upgrade(cluster, file, conf)
    return record.open_state(url, conf)


class _Everything(PlainState):
    kinds: ClassVar[Mapping[str, Any]] = {**PlainState.kinds, **KINDS}


def _upgrade(cluster: str, file: Path, conf: cfg.ConfigOpts) -> None:
    """Take over the state of release 0.2, which anyone could read and which went by an address."""
    address = urlsplit(cluster).netloc.rpartition("@")[2].lower().removesuffix(":8006")
    old = file.with_stem(digest(address if scheme_of(cluster) else os.path.realpath(cluster)))
    for each in (file, old):
        for suffix in ("", "-wal", "-shm"):
            with contextlib.suppress(OSError):
                os.chmod(f"{each}{suffix}", 0o600)
    if old == file or not old.exists():
        return

    def opened(path: Path) -> contextlib.closing[Session[_Everything]]:
        store = open_store(record.url_of(path), conf, _Everything.kinds)
        return contextlib.closing(Session(_Everything(), store))

    with opened(old) as source, opened(file) as target:
        values = source.read(lambda: list(source.state.items()))
        target.write(
            lambda: target.state.apply([v for v in values if not target.state.get(*v[:2])])
        )
    old.replace(old.with_suffix(".upgraded"))
