"""The manager of the scheduler service: Nova's own, but for how it selects destinations."""

from typing import Any

import nova.conf
import oslo_messaging
from nova import exception
from nova.scheduler import manager, request_filter
from nova.scheduler import utils as nova_utils
from oslo_log import log
from oslo_service import periodic_task

from placement_sched import conf as options
from placement_sched.openstack.nova import opts
from placement_sched.openstack.nova.claims import Claims
from placement_sched.openstack.nova.host_cache import HostCache
from placement_sched.openstack.nova.plugins import NovaPlugins
from placement_sched.openstack.nova.ranking import HostRanking
from placement_sched.openstack.nova.request import NovaRequest
from placement_sched.openstack.nova.selection import DestinationSelection
from placement_sched.openstack.versions import warn_if_untested

CONF = nova.conf.CONF
LOG = log.getLogger(__name__)

_TESTED_RELEASE = 34
# After this many intervals without a refresh, a request makes it.
_OVERDUE = 5


class SchedulerManager(manager.SchedulerManager):  # type: ignore[misc]
    """Nova's scheduler manager, deciding on host state that it keeps between requests."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        warn_if_untested("nova", _TESTED_RELEASE)
        CONF.register_opts(opts.OPTS, opts.GROUP)
        super().__init__(*args, **kwargs)
        self._claims = Claims()
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._interval = options.option(CONF, "refresh_interval", opts.GROUP)
        plugins = NovaPlugins(CONF, self.host_manager)
        # One attribute, so that a request never gets a cache that was made for other plugins.
        self._parts = plugins, HostCache(CONF, self.host_manager, plugins.stored_weighers)
        self._parts[1].take_in_aggregates()  # one may have been announced just now

    def reset(self) -> None:
        """On SIGHUP, read the list of cells again as Nova does, and forget every host."""
        super().reset()
        self._start_afresh()

    def update_aggregates(self, ctxt: Any, aggregates: Any) -> None:
        super().update_aggregates(ctxt, aggregates)
        self._parts[1].take_in_aggregates()

    def delete_aggregate(self, ctxt: Any, aggregate: Any) -> None:
        super().delete_aggregate(ctxt, aggregate)
        self._parts[1].take_in_aggregates()

    @periodic_task.periodic_task(spacing=10, run_immediately=True)  # type: ignore[untyped-decorator]
    def _refresh_hosts(self, context: Any) -> None:
        """Do between requests what a request would otherwise have to do."""
        self._claims.retry_releases(context)
        cache = self._parts[1]
        if self._interval and cache.providers_age >= self._interval:
            cache.read_cells(context, self.host_manager.enabled_cells, whole=True)
            cache.read_providers(context)

    @oslo_messaging.expected_exceptions(exception.NoValidHost)  # type: ignore[untyped-decorator]
    def select_destinations(
        self,
        context: Any,
        request_spec: Any = None,
        filter_properties: Any = None,
        spec_obj: Any = None,
        instance_uuids: list[str] | None = None,
        return_objects: bool = False,
        return_alternates: bool = False,
    ) -> Any:
        """For each instance, the host that was claimed for it and then its alternates."""
        if spec_obj is None or not instance_uuids or not return_objects:
            LOG.info("Nova's own scheduler takes a request in the form of RPC API 4.4 or older")
            given = {} if spec_obj is None else {"spec_obj": spec_obj}
            return super().select_destinations(
                context,
                request_spec,
                filter_properties,
                instance_uuids=instance_uuids,
                return_objects=return_objects,
                **given,
            )
        LOG.debug("Starting to schedule for instances: %s", instance_uuids)
        alternates = CONF.scheduler.max_attempts - 1 if return_alternates else 0
        plugins, cache = self._parts
        request = self._request(context, spec_obj, cache, len(instance_uuids) + alternates)
        ranking = HostRanking(CONF, plugins, request)
        selection = DestinationSelection(self, context, request, ranking, self._claims)
        return selection.run(instance_uuids, alternates)

    def _request(self, context: Any, spec: Any, cache: HostCache, hosts_needed: int) -> NovaRequest:
        """Bring the cache up to date, and put the request to a fork of it."""
        queries = [] if nova_utils.request_is_rebuild(spec) else self._queries(context, spec)
        elevated = context.elevated()
        # The periodic task should have done this, but it may be switched off or held up.
        overdue = bool(self._interval) and cache.providers_age >= _OVERDUE * self._interval
        cells = cache.read_cells(elevated, self._cells_for(spec), whole=overdue)
        if overdue:
            cache.read_providers(elevated)
        request = NovaRequest(elevated, spec, queries, cache, cells)
        if request.offers and cache.providers_age < _OVERDUE * self._interval:
            request.offers.predict(hosts_needed, request.hosts.online)
        elif request.offers:
            request.offers.ask_about_all()
        return request

    def _queries(self, context: Any, spec: Any) -> list[Any]:
        """What Nova would ask Placement, once its request filters have had their say."""
        try:
            request_filter.process_reqspec(context, spec)
        except exception.RequestFilterFailed as error:
            raise exception.NoValidHost(reason=error.message) from error
        build = nova_utils.resources_from_request_spec
        queries = [build(context, spec, self.host_manager, enable_pinning_translate=True)]
        if queries[0].cpu_pinning_requested and not CONF.workarounds.disable_fallback_pcpu_query:
            queries.append(build(context, spec, self.host_manager, enable_pinning_translate=False))
        return queries

    def _cells_for(self, spec: Any) -> list[Any]:
        """A move stays in its cell, even a disabled one, unless it is allowed to leave."""
        asked = spec.requested_destination if "requested_destination" in spec else None
        if asked and "cell" in asked and asked.cell and not asked.allow_cross_cell_move:
            return [asked.cell]
        return list(self.host_manager.enabled_cells)
