"""Pick the reader or writer for a file, a folder or a URL."""

import os
import re

from oslo_config import cfg

from placement_sched.cluster.site_overlay import overlay_of
from placement_sched.exceptions import InvalidInput
from placement_sched.formats.data_file import read_data
from placement_sched.formats.document import parse_document, write_document
from placement_sched.model import Cluster, fields
from placement_sched.support.textfile import StrPath
from placement_sched.support.wording import quoted

_URL = re.compile(r"([a-z][a-z0-9]+)[\w+.-]*://", re.IGNORECASE)
_PROXMOX = ("proxmox", "https", "http")


def scheme_of(source: StrPath) -> str | None:
    """Return a URL's scheme without its driver, such as `postgresql`, or None for a path."""
    if not isinstance(source, str | os.PathLike):
        raise InvalidInput(f"expected a path or a URL, got {quoted(source)}")
    found = _URL.match(source) if isinstance(source, str) else None
    return found[1].lower() if found else None


def is_store(source: StrPath) -> bool:
    return scheme_of(source) not in (None, *_PROXMOX)


def load_cluster(source: StrPath, conf: cfg.ConfigOpts | None = None) -> Cluster:
    """Read a cluster document, a Proxmox dump or folder, a live Proxmox API, or a store.

    If the option `site_file` is set, the result has that file's facts too.
    """
    overlay = overlay_of(conf)  # a mistake in it should not wait for a slow source
    cluster = read_source(source, conf)
    return cluster if overlay is None else overlay.over_cluster(cluster)


def read_source(source: StrPath, conf: cfg.ConfigOpts | None) -> Cluster:
    """Read what the source itself says, without the site file."""
    if is_store(source):
        from placement_sched.stores.transfer import read_cluster

        return read_cluster(str(source), conf)
    if scheme_of(source):
        from placement_sched.platforms.proxmox.live import read_live

        return read_live(str(source), conf)
    if os.path.isdir(source):
        from placement_sched.platforms.proxmox.dump import read_folder

        return read_folder(source)
    try:
        return _read_file(source)
    except InvalidInput:
        from placement_sched.drivers.advice import advice_on

        if os.path.isfile(source) and (advice := advice_on(source)):
            raise InvalidInput(f"{source}: this looks like {advice}") from None
        raise


def _read_file(path: StrPath) -> Cluster:
    file = read_data(path)
    if isinstance(file.data, list) or (isinstance(file.data, dict) and "data" in file.data):
        from placement_sched.platforms.proxmox.dump import read_dump

        return read_dump(file)
    return parse_document(file)


def save_cluster(
    cluster: Cluster,
    destination: StrPath,
    conf: cfg.ConfigOpts | None = None,
    *,
    replace: bool = False,
) -> None:
    """Write a cluster document atomically, or fill a store.

    A store that already holds data is refused, unless `replace` is true.
    """
    fields.expect(cluster, Cluster)
    if is_store(destination):
        from placement_sched.stores.transfer import write_cluster

        write_cluster(cluster, str(destination), conf, replace=replace)
    elif scheme_of(destination):
        raise InvalidInput("a cluster can be saved to a file or a database, not to a Proxmox API")
    else:
        write_document(cluster, destination)
