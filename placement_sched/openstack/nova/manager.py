"""The manager of the scheduler service: Nova's own, but for how it selects destinations."""

import logging
from typing import Any, NamedTuple
from urllib.parse import unquote

import nova.conf
import oslo_messaging
from nova import exception
from nova.scheduler import manager, request_filter
from nova.scheduler import utils as nova_utils
from oslo_log import log
from oslo_service import periodic_task

from placement_sched.openstack.nova import refusals
from placement_sched.openstack.nova.claims import Claims
from placement_sched.openstack.nova.host_cache import HostCache
from placement_sched.openstack.nova.offers import Offers, OfferSource, Recent
from placement_sched.openstack.nova.plugins import NovaPlugins
from placement_sched.openstack.nova.ranking import HostRanking
from placement_sched.openstack.nova.request import NovaRequest
from placement_sched.openstack.nova.selection import DestinationSelection
from placement_sched.openstack.versions import warn_if_untested

CONF = nova.conf.CONF
LOG = log.getLogger(__name__)


class _Parts(NamedTuple):
    """What is made anew on SIGHUP. A request must not mix the old ones with the new."""

    plugins: NovaPlugins
    cache: HostCache
    placement: OfferSource


class SchedulerManager(manager.SchedulerManager):  # type: ignore[misc]
    """Nova's scheduler manager, deciding on host state that it keeps between requests."""

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        warn_if_untested("nova")
        super().__init__(*args, **kwargs)
        self._claims, self._explained = Claims(), Recent()
        self._start_afresh()

    def _start_afresh(self) -> None:
        plugins = NovaPlugins(CONF, self.host_manager)
        has_own = bool(plugins.own_filters or plugins.own_weighers)
        cache = HostCache(CONF, self.host_manager, plugins.stored_weighers, has_own)
        self._parts = _Parts(plugins, cache, OfferSource(cache))
        cache.take_in_aggregates()  # one may have been announced just now

    def reset(self) -> None:
        """On SIGHUP, read the list of cells again as Nova does, and forget every host."""
        super().reset()
        self._start_afresh()

    def update_aggregates(self, ctxt: Any, aggregates: Any) -> None:
        super().update_aggregates(ctxt, aggregates)
        self._parts.cache.take_in_aggregates()

    def delete_aggregate(self, ctxt: Any, aggregate: Any) -> None:
        super().delete_aggregate(ctxt, aggregate)
        self._parts.cache.take_in_aggregates()

    @periodic_task.periodic_task(run_immediately=True)  # type: ignore[untyped-decorator]
    def _retry_releases(self, context: Any) -> None:
        self._claims.retry_releases(context)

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
        parts, offers = self._parts, None
        if not nova_utils.request_is_rebuild(spec_obj):
            queries = self._queries(context, spec_obj)
            if parts.cache.is_empty():  # the cheapest way to ask depends on the hosts
                parts.cache.read_cells(context.elevated(), self._cells_for(spec_obj))
            offers = parts.placement.ask(context, queries)
            if not offers.found:
                if LOG.isEnabledFor(logging.INFO):
                    story = self._why_no_offer(context, spec_obj, instance_uuids[0], offers)
                    LOG.info("%s", "\n".join(story), instance_uuid=instance_uuids[0])
                raise exception.NoValidHost(reason="")
        request = self._request(context, spec_obj, offers, parts.cache)
        ranking = HostRanking(CONF, parts.plugins, request)
        selection = DestinationSelection(self, context, request, ranking, self._claims)
        return selection.run(instance_uuids, alternates)

    def _request(
        self, context: Any, spec: Any, offers: Offers | None, cache: HostCache
    ) -> NovaRequest:
        """Bring the cache up to date, and put the request to a fork of it."""
        elevated = context.elevated()
        named = offers.terms[0].in_tree if offers else None
        cells = cache.read_cells(elevated, self._cells_for(spec), named)
        return NovaRequest(elevated, spec, offers, cache, cells)

    def _why_no_offer(self, context: Any, spec: Any, uuid: str, offers: Offers) -> list[str]:
        """The nearest misses cost more than the refusal, so a query's repeats go without them."""
        subject, query = f"no valid host for {uuid}", offers.terms[0].text
        if offers.failure:
            return [f"{subject}: {offers.failure}"]
        if query in self._explained:
            return [f"{subject}: Placement again has no candidate for {unquote(query)}"]
        self._explained.add(query)
        parts = self._parts
        request = self._request(context, spec, offers, parts.cache)
        request.begin(0, uuid)
        lines = refusals.story(HostRanking(CONF, parts.plugins, request).chain, request)
        return [*lines, f"  Placement was asked for {unquote(query)}"]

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
