"""The driver: each of Cinder's scheduling calls, decided on our chain."""

import logging
import threading
from collections.abc import Callable
from typing import Any

from cinder import exception
from cinder.scheduler import filter_scheduler
from cinder.volume import volume_types
from oslo_config import cfg
from oslo_serialization import jsonutils
from oslo_utils import importutils

from placement_sched.exceptions import InvalidInput
from placement_sched.openstack.cinder import internals, settings
from placement_sched.openstack.cinder.request import CinderRequest
from placement_sched.openstack.cinder.selector import CinderSelector
from placement_sched.openstack.garbage import exempt_loaded_modules
from placement_sched.openstack.versions import warn_if_untested
from placement_sched.support.wording import printable

LOG = logging.getLogger(__name__)


class CinderScheduler(internals.StockScheduler):
    """Gives the answers of Cinder's `FilterScheduler`, and checks and claims in one step.

    Cinder's own code still takes the reports, sends usage notifications, picks backup hosts,
    saves each result and passes it on.
    """

    def __new__(cls, *args: Any, **kwargs: Any) -> Any:
        """Stand back for the stock driver if the site's host manager makes its own decisions."""
        manager = cfg.CONF.scheduler_host_manager
        overridden = settings.overridden_by(importutils.import_class(manager))
        if not overridden:
            return super().__new__(cls)
        cause = f"scheduler_host_manager {manager} overrides {', '.join(overridden)}"
        if any(settings.own_plugins(cfg.CONF)):
            raise InvalidInput(f"{cause}, so the plugins in [placement_sched_storage] cannot run")
        LOG.warning("%s, so Cinder's own FilterScheduler runs in place of placement-sched", cause)
        return filter_scheduler.FilterScheduler(*args, **kwargs)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        warn_if_untested("cinder")
        # Guards the host manager's pools and our mirror of them.
        self._lock = threading.RLock()
        self._own_plugins = settings.own_plugins(cfg.CONF)
        super().__init__(*args, **kwargs)
        exempt_loaded_modules()
        LOG.info("placement-sched is scheduling volumes")

    @property
    def host_manager(self) -> Any:
        """Cinder's record of reports and claims, of the class in `scheduler_host_manager`."""
        return self._host_manager

    @host_manager.setter
    def host_manager(self, manager: Any) -> None:
        self._host_manager, self._selector = manager, CinderSelector(manager, self._own_plugins)

    def update_service_capabilities(
        self,
        service_name: str,
        host: str,
        capabilities: Any,
        cluster_name: Any,
        *rest: Any,
        **more: Any,
    ) -> None:
        """Take a service's report."""
        with self._lock:
            super().update_service_capabilities(
                service_name, host, capabilities, cluster_name, *rest, **more
            )
            self._selector.read_early(cluster_name or host)

    def choose_for_volume(self, context: Any, spec: Any, properties: Any) -> Any:
        request = self._volume_request(context, spec, properties)
        # A clone, a volume from a snapshot and a group's volume must stay with their source.
        source = spec.get("resource_backend")
        with self._lock:
            self._selector.refresh(context)
            ranking = self._selector.rank(request)
            best = ranking.best_at(source) if source else ranking.best()
            if best is None:
                self._log_refusal(request, source)
            else:
                best.obj.consume_from_volume(spec["volume_properties"])
            return best

    def choose_for_group(
        self, context: Any, group_spec: Any, specs: Any, group_properties: Any, properties: Any
    ) -> Any:
        """The first type's best pool, among the backends that suit every type and the group."""
        group = self._group_request(context, group_spec, group_properties, "group_type", False)
        members = [
            self._group_request(context, spec, properties and properties[n], "volume_type", n == 0)
            for n, spec in enumerate(specs)
        ]
        if not members:
            return None
        selector, mirror = self._selector, self._selector.mirror
        with self._lock:
            selector.refresh(context)
            ranking = selector.rank(members[0])
            for request in (group, *members[1:]):
                selector.passing(request)
            for request in (group, *members):
                if not request.passing.any():
                    self._log_refusal(request)
                    return None
            suited = (set(mirror.backends_of(request.passing)) for request in (group, *members))
            best = ranking.best(mirror.table.at(set.intersection(*suited)))
        if best is None:
            LOG.warning("no one backend suits the group type and all of the group's volume types")
        return best

    def backend_passes_filters(
        self, context: Any, backend: str, request_spec: Any, filter_properties: Any
    ) -> Any:
        """The named pool, or the named backend's best, if it passes. Else `NoValidBackend`."""
        request = self._volume_request(context, request_spec, filter_properties)

        def check() -> Any:
            pool = self._selector.best_at(request, backend)
            if pool is None:
                self._log_refusal(request, backend)
                raise exception.NoValidBackend(reason=f"{backend} cannot take {request}.")
            return pool

        with self._lock:
            self._selector.refresh(context)
            return CheckedPool(check, self._lock)

    def find_retype_backend(
        self,
        context: Any,
        request_spec: Any,
        filter_properties: Any = None,
        migration_policy: str = "never",
    ) -> Any:
        """The volume's own pool if it suits the new type; else, if it may move, the best one."""
        volume, properties = request_spec["volume_properties"], filter_properties or {}
        home = properties["vol_exists_on"] = volume.get("cluster_name") or volume["host"]
        request = self._volume_request(context, request_spec, properties)
        with self._lock:
            self._selector.refresh(context)
            ranking = self._selector.rank(request)
            if stays := ranking.best_at(home):
                return stays.obj
            may_move = migration_policy != "never"
            if may_move and (best := ranking.best()):
                best.obj.consume_from_volume(volume)
                return best.obj
            self._log_refusal(request, None if may_move else home)
        cause = "No backend suits" if may_move else "Without migration, no backend suits"
        raise exception.NoValidBackend(reason=f"{cause} the new type of {request}.")

    def get_pools(self, context: Any, filters: Any) -> Any:
        """The pools with these capabilities, that suit the `volume_type` if one is named."""
        wanted = dict(filters or {})
        type_name = wanted.pop("volume_type", None)
        with self._lock:
            pools = self.host_manager.get_pools(context, wanted)
        if not type_name:
            return pools
        kind = volume_types.get_by_name_or_id(context, type_name)
        properties = {"context": context, "qos_specs": kind.get("qos_specs")}
        properties |= {"volume_type": kind, "resource_type": kind}
        request = self._selector.request(properties, weighed=False)
        with self._lock:
            passing = self._selector.passing(request)
            suited = set(request.pools.names[passing].tolist())
        return [pool for pool in pools if pool["name"] in suited]

    def _volume_request(self, context: Any, spec: Any, given: Any) -> CinderRequest:
        """Count the attempt and fill in the filter properties, which Cinder passes on."""
        properties = {} if given is None else given
        self.count_attempt(properties, spec)
        kind = spec.get("volume_type")
        properties["volume_type"] = properties["resource_type"] = {} if kind is None else kind
        properties["request_spec"] = jsonutils.to_primitive(spec)
        self._fill(context, spec, properties)
        if tried := properties.get("retry", {}).get("backends"):
            with self._lock:
                self.host_manager.revert_volume_consumed_capacity(tried[-1], properties["size"])
        return self._selector.request(properties)

    def _group_request(
        self, context: Any, spec: Any, given: Any, type_key: str, weighed: bool
    ) -> CinderRequest:
        properties = given or {}
        self.count_attempt(properties, spec)
        spec.update({"resource_properties": spec["volume_properties"].copy()})
        properties[type_key] = properties["resource_type"] = spec.get(type_key)
        properties["request_spec"] = spec
        self._fill(context, spec, properties)
        return self._selector.request(dict(properties), weighed)

    def _fill(self, context: Any, spec: Any, properties: dict[str, Any]) -> None:
        properties.update(context=context, config_options=self.json_options())
        self.populate_filter_properties(spec, properties)

    def _log_refusal(self, request: CinderRequest, place: str | None = None) -> None:
        """The reasons name pools, so they go to the log and not to the caller."""
        lines = self._selector.why_refused(request, place).split("\n")
        LOG.warning("%s", "\n".join(map(printable, lines)))


class CheckedPool:
    """Stands for a pool that passed the filters, until Cinder claims room on it.

    Cinder checks in one call and claims in the next. If the pool changes between them, the claim
    checks again, and may raise the `NoValidBackend` that Cinder expects from the check.
    """

    def __init__(self, check: Callable[[], Any], lock: Any) -> None:
        self._check, self._lock = check, lock
        self._pool = check()
        self._revision = self._pool.revision

    def __getattr__(self, name: str) -> Any:
        return getattr(self._pool, name)

    def consume_from_volume(self, volume: Any, update_time: bool = True) -> None:
        """Claim the volume's size."""
        with self._lock:
            if self._pool.revision != self._revision:
                self._pool = self._check()
            self._pool.consume_from_volume(volume, update_time)
            self._revision = self._pool.revision
