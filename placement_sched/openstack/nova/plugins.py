"""Which plugins decide inside Nova: stand-ins for those in its options, and then our own."""

from collections.abc import Iterable
from typing import Any

from oslo_config import cfg
from oslo_log import log

from placement_sched import conf as options
from placement_sched.filters.base import FILTERS
from placement_sched.framework.chain import Chain
from placement_sched.openstack.nova import filters, weighers
from placement_sched.openstack.nova.request import NovaRequest
from placement_sched.openstack.sections import OwnSections
from placement_sched.scheduling.configured_chain import configured_multipliers
from placement_sched.weighers.base import WEIGHERS

LOG = log.getLogger(__name__)

DESTINATION, PLACEMENT = "request", "Placement"
# These go by what Nova does not tell us, such as rules, leases, other resources or measured use.
_BLIND_PLUGINS = {
    *("affinity", "anti_affinity", "host_affinity", "max_resources", "reservation"),
    *("disruption_budget", "gang", "partition", "quota", "spread"),
    *("aggregate_labels", "labels", "providers", "taints", "traits"),
    *("count", "dynamic", "fragmentation", "in_flight", "soft_rules"),
}
_USED_OPTIONS = ("enabled_filters", "disabled_filters", "enabled_weighers", "weight_multipliers")


class NovaPlugins:
    """Builds the chain for each request."""

    def __init__(self, conf: cfg.ConfigOpts, nova_hosts: Any) -> None:
        self._conf, self._nova_hosts = options.prepared(conf), nova_hosts
        self._weighers = _by_name((w, weighers.plugin_for(conf, w)) for w in nova_hosts.weighers)
        self.stored_weighers = [
            twin.real for twin in self._weighers.values() if isinstance(twin, weighers.StoredTwin)
        ]
        sections = OwnSections(conf, "Nova", options.GROUP, options.OPTS)
        disabled = FILTERS.configured(conf, "disabled_filters")
        wanted = [name for name in self._set(FILTERS, "enabled_filters") if name not in disabled]
        self.own_filters = FILTERS.build(wanted, conf)
        self.own_weighers = WEIGHERS.build(self._set(WEIGHERS, "enabled_weighers"), conf)
        self._multipliers = {
            name: configured_multipliers(conf).get(name, weigher.weight_multiplier())
            for name, weigher in self.own_weighers.items()
        }
        for real in filter(filters.needs_every_host, nova_hosts.enabled_filters):
            LOG.warning(
                "%s overrides filter_all, so each request shows every host to every filter",
                type(real).__name__,
            )
        for warning in self._idle_settings(disabled):
            LOG.warning("[%s] %s", options.GROUP, warning)
        own = (*self.own_filters.values(), *self.own_weighers.values())
        sections.warn_of_unread(_USED_OPTIONS, own)

    def _set(self, catalog: Any, option: str) -> list[str]:
        """The plugins that an option names. Our defaults would change Nova's answers."""
        return (
            [] if options.is_default(self._conf, option) else catalog.configured(self._conf, option)
        )

    def _idle_settings(self, disabled: Iterable[str]) -> Iterable[str]:
        for name in _BLIND_PLUGINS.intersection([*self.own_filters, *self.own_weighers]):
            yield f"{name} goes by facts that it is not given inside Nova: use Nova's own plugin"
        for name, plugin in (self.own_filters | self.own_weighers).items():
            if not _concerns_us(plugin):
                yield f"{name} never runs inside Nova, where the action is always 'place'"
        for name in set(disabled) - set(self._set(FILTERS, "enabled_filters")):
            yield f"disabled_filters: {name} is not enabled here; Nova's are in [filter_scheduler]"
        if not options.is_default(self._conf, "weight_multipliers"):
            for name in configured_multipliers(self._conf).keys() - self.own_weighers.keys():
                yield f"weight_multipliers: {name} is not in this section's enabled_weighers"

    def lazy_chain(self, request: NovaRequest) -> Chain | None:
        """The chain of twins and bridges, or None if some filter must see all hosts at once."""
        reals = [] if _skips_filters(request.spec) else self._nova_hosts.enabled_filters
        if any(map(filters.needs_every_host, reals)):
            return None
        stand_ins = _by_name((f, filters.plugin_for(self._conf, f, request)) for f in reals)
        return self._chain(request, stand_ins, self._weighers)

    def eager_chain(self, request: NovaRequest) -> Chain:
        """The chain that shows Nova's real filters and weighers every host, as Nova does."""
        reals = self._nova_hosts.weighers
        bridges = _by_name((real, weighers.BridgedWeigher(self._conf, real)) for real in reals)
        return self._chain(request, {"Nova's filters": filters.AllNovaFilters(self._conf)}, bridges)

    def _chain(self, request: NovaRequest, novas: dict[str, Any], scorers: dict[str, Any]) -> Chain:
        first = {
            DESTINATION: filters.DestinationFilter(self._conf),
            PLACEMENT: filters.OfferFilter(self._conf),
        }
        own = {} if request.is_rebuild or _skips_filters(request.spec) else self.own_filters
        chain = Chain(first | novas | own, scorers | self.own_weighers, self._multipliers)
        return chain.only(_concerns_us)


def _concerns_us(plugin: Any) -> bool:
    actions = getattr(plugin, "actions", None)
    return actions is None or "place" in actions


def _skips_filters(spec: Any) -> bool:
    """A forced host is not filtered, unless Nova itself forced it in order to check it."""
    checks = "scheduler_hints" in spec and spec.scheduler_hints.get("_nova_check_type")
    return bool(spec.force_hosts or spec.force_nodes) and not checks


def _by_name(pairs: Iterable[tuple[Any, Any]]) -> dict[str, Any]:
    """Plugins by the class name of what they stand in for. One that is listed twice runs twice."""
    named = {}
    for real, plugin in pairs:
        name = type(real).__name__
        while name in named:
            name += "'"
        if plugin is not None:
            named[name] = plugin
    return named
