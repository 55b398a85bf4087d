"""Read what cinder.conf asks of us, beyond Cinder's own options."""

import logging
import os
from typing import Any, NamedTuple

from cinder.scheduler import host_manager
from oslo_config import cfg

from placement_sched.conf import check_sections, register
from placement_sched.exceptions import InvalidInput
from placement_sched.storage.filters.base import FILTERS
from placement_sched.storage.opts import GROUP, OPTS
from placement_sched.storage.weighers.base import WEIGHERS
from placement_sched.support import ini

LOG = logging.getLogger(__name__)

_LISTS = ("scheduler_default_filters", "scheduler_default_weighers")
# A host manager that changes one of these decides in a way that we cannot follow.
_DECIDING = (
    "backend_state_cls",
    "get_all_backend_states",
    "get_filtered_backends",
    "get_weighed_backends",
)


class OwnPlugins(NamedTuple):
    """Our filters and weighers that run after Cinder's, by name."""

    filters: dict[str, Any]
    weighers: dict[str, Any]


def own_plugins(conf: cfg.ConfigOpts) -> OwnPlugins:
    """The plugins listed under our section. Its other options get a warning if none reads them."""
    _check_our_sections(conf)
    register(conf, OPTS, GROUP)
    given = {
        opt.dest
        for opt in OPTS
        if (set_at := conf.get_location(opt.dest, GROUP))
        and set_at.location is not cfg.Locations.opt_default
    }
    filters, weighers = (
        catalog.build(catalog.configured(conf, name, GROUP) if name in given else (), conf)
        for catalog, name in zip((FILTERS, WEIGHERS), _LISTS, strict=True)
    )
    read = {opt.dest for plugin in (*filters.values(), *weighers.values()) for opt in plugin.opts}
    for name in sorted(given - read - set(_LISTS)):
        LOG.warning("[%s] %s is not read inside Cinder, whose own options apply", GROUP, name)
    return OwnPlugins(filters, weighers)


def _check_our_sections(conf: cfg.ConfigOpts) -> None:
    """Refuse a misspelt option, which oslo.config would pass over, and name those for hosts."""
    paths = [*getattr(conf, "config_file", ()), *conf.config_dirs]
    try:
        sections = ini.read_all(tuple(map(os.path.expanduser, paths)))
    except InvalidInput as error:
        # Cinder has read these files, so a line that only we stumble on must not stop it.
        LOG.warning("could not look for misspelt placement-sched options: %s", error)
        return
    check_sections(conf, sections)
    for name, options in sections.items():
        if name.startswith("placement_sched") and name != GROUP and options:
            LOG.warning("[%s] is not read inside Cinder; plugins go under [%s]", name, GROUP)


def overridden_by(manager_class: type) -> list[str]:
    """What a site's host manager changes of the way that Cinder's decides."""
    stock = host_manager.HostManager
    return [name for name in _DECIDING if getattr(manager_class, name) is not getattr(stock, name)]
