"""Find the driver, store or reader for a name, a file, a folder or a URL."""

import os
import re
from pathlib import Path
from typing import Any, NoReturn

from oslo_config import cfg

from placement_sched.cluster.sighting import as_reported
from placement_sched.cluster.site_overlay import overlay_of
from placement_sched.conf import prepared
from placement_sched.drivers import calls
from placement_sched.drivers.base import BaseDriver
from placement_sched.exceptions import InvalidInput, PluginError
from placement_sched.formats.data_file import DataFile, read_data
from placement_sched.formats.document import parse_document, write_document
from placement_sched.framework.plugin import register_opts
from placement_sched.model import Cluster, fields
from placement_sched.support import loader
from placement_sched.support.textfile import StrPath, forget_reading
from placement_sched.support.wording import quoted, redacted, suggestion

NAMESPACE = "placement_sched.drivers"

_URL = re.compile(r"([a-z][\w.-]+)(\+[\w+.-]*)?://", re.IGNORECASE)
_ACCEPTED = (
    "a cluster is a JSON or YAML document with 'hosts', a file or folder that was saved from a "
    "platform as its guide shows, or a URL"
)


def load_driver(
    name: str, conf: cfg.ConfigOpts | None = None, *, cluster: str | None = None
) -> BaseDriver:
    """Build the installed driver `name`, for the cluster at the path or URL `cluster`."""
    conf, title = prepared(conf), f"driver {name!r}"
    kind = loader.load_class(NAMESPACE, name, "driver")
    if not calls.implements(kind, "move") and not calls.implements(kind, "observe"):
        raise PluginError(f"{title} has no move method, and no observe method")
    with loader.blamed(title):
        if getattr(kind, "opts", None):
            register_opts(kind, conf)
        driver: BaseDriver = kind(conf)
    if cluster is not None:
        calls.call(driver, "use_cluster", cluster)
    return driver


def platform_words(platform: str, method: str, *arguments: object) -> list[str]:
    """Return what a class method of a platform's driver says; nothing if it is not installed."""
    if platform not in loader.installed(NAMESPACE):
        return []
    with loader.blamed(f"driver {platform!r}"):
        return list(
            calls.call(loader.load_class(NAMESPACE, platform, "driver"), method, *arguments)
        )


def scheme_of(source: StrPath) -> str | None:
    """Return a URL's scheme without any `+` part, such as `postgresql`, or None for a path."""
    if not isinstance(source, str | os.PathLike):
        raise InvalidInput(f"expected a path or a URL, got {quoted(source)}")
    found = _URL.match(source) if isinstance(source, str) else None
    return found[1].lower() if found else None


def driver_name_of(source: StrPath) -> str | None:
    """Return the name of the driver that serves a URL, or None for a path or a store."""
    if (scheme := scheme_of(source)) is None:
        return None
    if scheme in (drivers := loader.installed(NAMESPACE)):
        return scheme
    if scheme in (stores := loader.installed("placement_sched.stores")):
        return None
    valid = sorted({*drivers, *stores} - {"command"})
    raise InvalidInput(
        f"unknown store or platform {quoted(scheme)} (valid: {', '.join(valid)})"
        f"{suggestion(scheme, valid)}"
    )


def is_store(source: StrPath) -> bool:
    return scheme_of(source) is not None and driver_name_of(source) is None


def load_cluster(source: StrPath, conf: cfg.ConfigOpts | None = None) -> Cluster:
    """Read a cluster document, a platform's saved files, a driver's URL, or a store.

    If the option `site_file` is set, the result has that file's facts too.
    """
    overlay = overlay_of(conf)  # a mistake in it should not wait for a slow source
    cluster = read_source(source, conf)
    return cluster if overlay is None else overlay.over_cluster(cluster)


def read_source(source: StrPath, conf: cfg.ConfigOpts | None, driver: object = None) -> Cluster:
    """Read what the source itself says, without the site file.

    `driver` is the one that serves the URL, if the caller has built it already.
    """
    if (name := driver_name_of(source)) is not None:
        reader = load_driver(name, conf, cluster=str(source)) if driver is None else driver
        try:
            cluster = calls.observe(reader)
        finally:
            if driver is None:
                calls.call(reader, "disconnect")
        if cluster is None:
            raise InvalidInput(f"{redacted(str(source))}: driver {name!r} cannot read a cluster")
        return as_reported(cluster)
    if scheme_of(source):
        from placement_sched.stores.transfer import read_cluster

        return read_cluster(str(source), conf)
    if os.path.isdir(source):
        return _read_saved(Path(source), conf) or _refuse(source, "no driver reads this folder")
    file = read_data(source)
    keys = file.data.keys() if isinstance(file.data, dict) else set[Any]()
    if "hosts" not in keys and (cluster := _read_saved(file, conf)):
        return cluster
    # One misspelt key is better named than the whole file refused.
    if not any(key in Cluster.schema.parsers or suggestion(key, ["hosts"]) for key in keys):
        _refuse(source, "not a cluster document")
    return parse_document(file)


def _read_saved(saved: Path | DataFile, conf: cfg.ConfigOpts | None) -> Cluster | None:
    """Offer it to each driver. One that cannot be loaded matters only if no other reads it."""
    broken = None
    for name in loader.installed(NAMESPACE):
        try:
            kind = loader.load_class(NAMESPACE, name, "driver")
        except PluginError as error:
            broken = error
            continue
        with loader.blamed(f"driver {name!r}"):
            if (cluster := calls.call(kind, "read_saved", saved, prepared(conf))) is not None:
                found: Cluster = fields.expect(cluster, Cluster)
                return found
    if broken:
        raise broken
    return None


def _refuse(source: StrPath, cause: str) -> NoReturn:
    raise InvalidInput(f"{source}: {cause}; {_ACCEPTED}")


def save_cluster(
    cluster: Cluster,
    destination: StrPath,
    conf: cfg.ConfigOpts | None = None,
    *,
    replace: bool = False,
) -> None:
    """Write a cluster document atomically, or fill a store.

    Unless `replace` is true, it refuses a store that already holds data, and a file that someone
    else has changed since this program read it.
    """
    fields.expect(cluster, Cluster)
    if is_store(destination):
        from placement_sched.stores.transfer import write_cluster

        write_cluster(cluster, str(destination), conf, replace=replace)
    elif scheme_of(destination):
        raise InvalidInput("a cluster can be saved to a file or a database, not to a platform")
    else:
        if replace:
            forget_reading(destination)
        write_document(cluster, destination)
