"""Read what cinder.conf asks of us, beyond Cinder's own options."""

from typing import Any, NamedTuple

from cinder.scheduler import host_manager
from oslo_config import cfg

from placement_sched.openstack.sections import OwnSections
from placement_sched.storage.filters.base import FILTERS
from placement_sched.storage.opts import GROUP, OPTS
from placement_sched.storage.weighers.base import WEIGHERS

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
    sections = OwnSections(conf, "Cinder", GROUP, OPTS)
    filters, weighers = (
        catalog.build(catalog.configured(conf, name, GROUP) if sections.is_set(name) else (), conf)
        for catalog, name in zip((FILTERS, WEIGHERS), _LISTS, strict=True)
    )
    sections.warn_of_unread(_LISTS, (*filters.values(), *weighers.values()))
    return OwnPlugins(filters, weighers)


def overridden_by(manager_class: type) -> list[str]:
    """What a site's host manager changes of the way that Cinder's decides."""
    stock = host_manager.HostManager
    return [name for name in _DECIDING if getattr(manager_class, name) is not getattr(stock, name)]
