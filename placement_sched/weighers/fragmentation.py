"""Keep room for the requests that are likely to come."""

import weakref
from typing import NamedTuple

import numpy as np
from oslo_config import cfg

from placement_sched.conf import option, prepared
from placement_sched.framework.table import Floats
from placement_sched.model import fields
from placement_sched.weighers import BaseWeigher, HostTable, HostView, Request
from placement_sched.weighers.gang_room import gang_costs, size_of
from placement_sched.weighers.usable_room import Singles, UsableRoom
from placement_sched.weighers.workload import Shape, Workload, shape_of

CLASSES_OPT = cfg.ListOpt(
    "fragmentation_classes",
    default=[],
    help="The scarce classes whose room the fragmentation weigher keeps usable. "
    "By default, every class but cpu, memory and disk; or those, if no resource asks for another.",
)

_USUAL = ("cpu", "memory", "disk")
# What a tighter fit is worth beside a whole device. It is small, so it only breaks ties.
_TIE_BREAK = 1e-4
# What it costs to start on an empty host, for each device that it has. Only a request for whole
# devices pays it: one for a share or for none would strand more elsewhere.
_WHOLE_HOST = 0.15

# The room of one class, a request's shape in it, and what each provider would lose.
_Loss = tuple[UsableRoom, Shape, Singles]


class _Learned(NamedTuple):
    """What the weigher knows of one table. `largest` is the largest capacity of each class."""

    workload: Workload
    rooms: list[UsableRoom]
    largest: dict[str, float]


class FragmentationWeigher(BaseWeigher):
    """Prefers the host, and the provider, that lose the least room for the requests to come.

    It expects those to be like the resources that the cluster holds. `fragmentation_classes`
    names the classes whose room counts. It also keeps whole hosts free, and room beside gangs.
    """

    opts = (CLASSES_OPT,)

    def __init__(self, conf: cfg.ConfigOpts | None = None) -> None:
        super().__init__(prepared(conf))
        self._classes = option(
            self.conf,
            CLASSES_OPT.dest,
            parse=lambda given: fields.each(fields.class_name, given or ()),
        )
        # One scheduler may serve several states, such as a planner's forks.
        self._learned = weakref.WeakKeyDictionary[HostTable, _Learned]()
        # The latest request with its losses, which `weigh_providers` is about to ask for again.
        self._latest: tuple[Request | None, list[_Loss]] = None, []
        self._gang_costs: Floats | None = None

    def weigh_hosts(self, hosts: HostTable, request: Request) -> Floats:
        score = np.zeros(len(hosts))
        for room, shape, losses in self._work_out(hosts, request):
            score -= np.minimum.reduce(losses, axis=0)
            # A host that only states how many devices it has counts them in ones.
            is_counted = not room.is_on_providers and room.cls not in _USUAL
            if shape.share >= (1 if is_counted else room.unit):
                score -= (hosts.count == 0) * room.size * _WHOLE_HOST
        if self._gang_costs is not None:
            score -= self._gang_costs.min(axis=0)
        largest = self._learned[hosts].largest
        for cls, amount in request.resource.demand.items():
            if amount and cls in largest:
                score -= hosts.free(cls) * (_TIE_BREAK / largest[cls])
        return score

    def weigh_providers(self, host: HostView, need: str, request: Request) -> Floats | None:
        asked, found = self._latest
        if asked is not request:
            found = self._work_out(request.hosts, request)
        lines, costs = len(host.providers), self._gang_costs
        parts = [
            losses[:lines, host.row].astype(np.float64)
            for _, shape, losses in found
            if shape.need == need and shape.providers == 1
        ]
        if costs is not None and len(costs) > 1 and need == size_of(request.resource).name:
            parts.append(costs[:lines, host.row])
        return -np.add.reduce(parts) if parts else None

    def _work_out(self, hosts: HostTable, request: Request) -> list[_Loss]:
        rooms = self._learned_from(hosts, request).rooms
        self._gang_costs = gang_costs(hosts, request)
        if self._gang_costs is not None and not self._classes:
            # The gangs' room already counts cpu and memory. Counting them twice refuses more.
            rooms = [room for room in rooms if room.cls not in _USUAL]
        shapes = [(room, shape_of(request.resource, room.cls)) for room in rooms]
        found = [(room, shape, room.losses(hosts, shape)) for room, shape in shapes]
        self._latest = request, found
        return found

    def _learned_from(self, hosts: HostTable, request: Request) -> _Learned:
        known = self._learned.get(hosts)
        if known is None or known.workload.is_outdated(hosts):
            workload = Workload(hosts, request.resource)
            unusual = [cls for cls in workload.classes if cls not in _USUAL]
            classes = self._classes or unusual or workload.classes
            known = self._learned[hosts] = _Learned(
                workload,
                [UsableRoom(hosts, cls, workload.commonest(cls)) for cls in classes],
                {cls: float(hosts.capacity(cls).max()) for cls in workload.classes},
            )
        return known
