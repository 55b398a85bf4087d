"""For the tests of plugins and drivers: small builders, and checks of their good behaviour."""

import itertools
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

import numpy as np
from oslo_config import cfg

from placement_sched.acting.contract import check_driver
from placement_sched.cluster.host_manager import HostManager
from placement_sched.cluster.request import Request
from placement_sched.cluster.state import ClusterState
from placement_sched.filters import BaseFilter
from placement_sched.filters.base import dependence_of
from placement_sched.framework.catalog import PluginSpec
from placement_sched.framework.chain import Chain
from placement_sched.framework.plugin import Filter, Weigher
from placement_sched.model import Cluster, Host, Resource, Rule
from placement_sched.model.fields import Amounts
from placement_sched.planning.problem.layout import Layout
from placement_sched.scheduling.arguments import as_recorded
from placement_sched.scheduling.scheduler import Scheduler
from placement_sched.scheduling.selector import HostSelector
from placement_sched.weighers import BaseWeigher

__all__ = ["check_driver", "check_plugin", "make_host", "make_resource", "make_scheduler"]

# `check_plugin` tests a declaration on this many hosts, and crowds a host with this many guests.
_HOSTS_TRIED, _CROWD = 4, 32


def make_host(name: str, *, cpu: float = 16, memory: float | str = "64GiB", **fields: Any) -> Host:
    """A host of a handy size. `capacity` adds classes; other fields are as in `Host`."""
    return Host(name, {"cpu": cpu, "memory": memory, **fields.pop("capacity", {})}, **fields)


def make_resource(
    id: str, host: str | None = None, *, cpu: float = 1, memory: float | str = "1GiB", **fields: Any
) -> Resource:
    """A small resource. `demand` adds classes; other fields are as in `Resource`."""
    demand = {"cpu": cpu, "memory": memory, **fields.pop("demand", {})}
    return Resource(id, demand, host=host, **fields)


def make_scheduler(
    hosts: Iterable[Host | str],
    resources: Iterable[Resource] = (),
    rules: Iterable[Rule] = (),
    *,
    conf: cfg.ConfigOpts | None = None,
    filters: Iterable[PluginSpec] | None = None,
    weighers: Iterable[PluginSpec] | None = None,
) -> Scheduler:
    """A real scheduler on a new manager. A name stands for `make_host(name)`."""
    built = [make_host(host) if isinstance(host, str) else host for host in hosts]
    manager = HostManager(Cluster(built, resources, rules), conf)
    return Scheduler(manager, filters=filters, weighers=weighers)


def check_plugin(
    plugin: BaseFilter | BaseWeigher,
    cluster: Cluster,
    resources: Iterable[Resource] | None = None,
    *,
    hints: Mapping[str, Any] | None = None,
) -> None:
    """Raise `AssertionError` unless the plugin's two forms agree and it changes no state.

    It is asked about each of `resources`, by default the cluster's and one new one, on every
    host. A filter must also word each refusal, and its answers must not change with anything
    that its `depends_on` leaves out. Its `constraints` must say what it refuses.
    A plugin that fails raises `PluginError`.
    """
    manager = HostManager(cluster, plugin.conf)
    scheduler = Scheduler(manager)
    state, before = manager.session.state, manager.snapshot().to_dict()
    columns = {key: column.copy() for key, column in state.ledger.grid.data.items()}
    for resource in [*cluster.resources, make_resource("new")] if resources is None else resources:
        given = as_recorded(state, resource)
        action = "select" if given.host else "place"
        request = scheduler.selector.request(state, given, action, hints or {})
        _compare_forms(plugin, state, request)
        if isinstance(plugin, BaseFilter) and dependence_of(plugin) != "cluster":
            _check_dependence(plugin, scheduler, request)
    if isinstance(plugin, BaseFilter) and type(plugin).constraints is not BaseFilter.constraints:
        _check_constraints(plugin, manager.session.fork())
    changed = [
        key
        for key, column in columns.items()
        if column[: len(state.hosts)].tobytes() != state.ledger.grid.views[key].tobytes()
    ]
    if changed or manager.snapshot().to_dict() != before:
        raise AssertionError(f"{type(plugin).__name__} changed the state: {changed or 'a value'}")


class _EasyFilter(Filter[Any, Any, Any]):
    def __init__(self, plugin: BaseFilter) -> None:
        self._plugin = plugin

    def host_passes(self, host: Any, request: Any) -> bool:
        return self._plugin.host_passes(host, request)


class _FastFilter(_EasyFilter):
    def filter_hosts(self, hosts: Any, request: Any) -> Any:
        return self._plugin.filter_hosts(hosts, request)


class _EasyWeigher(Weigher[Any, Any, Any]):
    scale = "none"

    def __init__(self, plugin: BaseWeigher) -> None:
        self._plugin = plugin

    def weigh_host(self, host: Any, request: Any) -> float:
        return self._plugin.weigh_host(host, request)


class _FastWeigher(_EasyWeigher):
    def weigh_hosts(self, hosts: Any, request: Any) -> Any:
        return self._plugin.weigh_hosts(hosts, request)


def _compare_forms(plugin: BaseFilter | BaseWeigher, state: ClusterState, request: Request) -> None:
    hosts, title = state.hosts, type(plugin).__name__
    answers: dict[str, Any] = {}
    if isinstance(plugin, BaseFilter):
        for form, wrapper in (("filter_hosts", _FastFilter), ("host_passes", _EasyFilter)):
            if getattr(type(plugin), form) is not getattr(BaseFilter, form):
                answers[form] = Chain({title: wrapper(plugin)}, {}, {}).passing(hosts, request)
                for host in hosts.views(np.flatnonzero(~answers[form]).tolist()):
                    reason = plugin.reason(host, request)
                    if not isinstance(reason, str) or not reason:
                        raise AssertionError(f"{title} gives no reason for refusing {host.name}")
    else:
        for form, scorer in (("weigh_hosts", _FastWeigher), ("weigh_host", _EasyWeigher)):
            if getattr(type(plugin), form) is not getattr(BaseWeigher, form):
                scores = Chain({}, {title: scorer(plugin)}, {}).scores(hosts, request, None)
                answers[form] = scores.get(title)
    if not answers:
        raise AssertionError(f"{title} implements neither form")
    if len(answers) == 2 and len(hosts):
        (fast_name, fast), (easy_name, easy) = answers.items()
        if fast is None:  # "not my concern" means that every host weighs the same
            fast = np.full(len(hosts), easy[0])
        for row in np.flatnonzero(~np.isclose(fast, easy, rtol=1e-9, atol=0)):
            raise AssertionError(
                f"{title} disagrees with itself about {request.resource.id} on {hosts.names[row]}: "
                f"{fast_name} gives {fast[row]}, {easy_name} gives {easy[row]}"
            )


def _check_dependence(plugin: BaseFilter, scheduler: Scheduler, request: Request) -> None:
    """Change what the filter says that it does not depend on, and ask it again."""
    title, selector = type(plugin).__name__, scheduler.selector
    chain = Chain({title: plugin}, {}, {})

    def passes(state: ClusterState, name: str) -> bool:
        again = selector.request(state, request.resource, request.action, request.hints)
        return bool(chain.passing(state.hosts, again)[state.hosts.row(name)])

    for name, full in itertools.product(request.hosts.names[:_HOSTS_TRIED].tolist(), (False, True)):
        state = scheduler.manager.session.fork()
        if full:
            _fill(state, name, request)
        before = passes(state, name)
        for change in _irrelevant_changes(state, plugin.depends_on, name, request):
            if passes(state, name) != before:
                raise AssertionError(
                    f"{title} declares depends_on = {plugin.depends_on!r}, but its answer about "
                    f"{request.resource.id} on {name} changes when {change}"
                )


def _irrelevant_changes(
    state: ClusterState, depends_on: str, name: str, request: Request
) -> Iterator[str]:
    """Change the state step by step, saying how. The request's own resources stay as they are."""
    own = {request.resource.id, *request.ties.group}
    others = [other for other in state.hosts.names.tolist() if other != name]
    for other in others[:_HOSTS_TRIED]:
        _fill(state, other, request)
    yield "other hosts are full"
    for resource in list(state.resources.values()):
        if resource.id not in own and name not in (resource.host, resource.target):
            state.put("resource", resource.id, None)
    yield "the other hosts are empty"
    if depends_on == "facts":
        for key in state.ledger.accounts[name].residents.keys() - own:
            state.put("resource", key, None)
        yield "that host is empty"
    for other in others:
        if not state.ledger.accounts[other].residents:
            state.put("host", other, None)
    yield "the other hosts are gone"


def _fill(state: ClusterState, name: str, request: Request) -> None:
    """Fill a host with guests. They have the request's labels, unless that joins its group."""
    share = Amounts({cls: size // _CROWD for cls, size in state.host(name).capacity.exact.items()})
    labels = {} if request.ties.together else request.resource.labels
    for n in range(_CROWD):
        guest = Resource(f"crowd-{name}-{n}", share, host=name, labels=labels)
        state.put("resource", guest.id, guest)


def _check_constraints(plugin: BaseFilter, state: ClusterState) -> None:
    """Compare what a filter tells planners with its own answers, while resources move about."""
    title = type(plugin).__name__
    layout = Layout(HostSelector(Chain({title: plugin}, {}, {})), state)
    singles = [unit for unit in layout.units if len(unit.members) == 1 and not unit.trail]
    for unit in singles * 2:
        key, others = unit.members[0].id, layout.in_state("online")
        others[layout.places[unit.index]] = False
        real, stated = layout.forked.unopposed(key, others), layout.fits(unit) & others
        for host in np.flatnonzero(real & ~stated):
            raise AssertionError(
                f"{title}'s constraints keep {key} off {layout.names[host]}, but it lets it pass"
            )
        for host in () if layout.is_asked(unit) else np.flatnonzero(stated & ~real):
            raise AssertionError(
                f"{title} refuses {key} on {layout.names[host]}, but its constraints allow that; "
                "state it, or call plan.ask()"
            )
        if real.any():
            layout.move(unit.index, int(real.argmax()))
