"""Keep room for the requests that are likely to come."""

import weakref

import numpy as np
from oslo_config import cfg

from placement_sched.conf import parsed_option, prepared
from placement_sched.framework.table import Floats
from placement_sched.model import fields
from placement_sched.weighers import BaseWeigher, HostTable, HostView, Request
from placement_sched.weighers.usable_room import UsableRoom
from placement_sched.weighers.workload import Workload, shape_of

CLASSES_OPT = cfg.ListOpt(
    "fragmentation_classes",
    default=[],
    help="The scarce classes whose room the fragmentation weigher keeps usable. "
    "By default, every class but cpu, memory and disk; or those, if the hosts have no other.",
)

_USUAL = ("cpu", "memory", "disk")
# What a tighter fit is worth beside a whole device. It is small, so it only breaks ties.
_TIE_BREAK = 1e-4


class FragmentationWeigher(BaseWeigher):
    """Prefers the host, and the provider, that lose the least room for the requests to come.

    It expects those to be like the resources that the cluster holds. `fragmentation_classes`
    names the classes whose room counts.
    """

    opts = (CLASSES_OPT,)

    def __init__(self, conf: cfg.ConfigOpts | None = None) -> None:
        super().__init__(prepared(conf))
        self._classes = parsed_option(
            self.conf, CLASSES_OPT.dest, lambda given: fields.each(fields.class_name, given or ())
        )
        # One scheduler may serve several states, such as a planner's forks.
        self._learned = weakref.WeakKeyDictionary[HostTable, tuple[Workload, list[UsableRoom]]]()

    def weigh_hosts(self, hosts: HostTable, request: Request) -> Floats:
        loss = np.zeros(len(hosts))
        for room in self._rooms(hosts, request):
            loss += room.losses(hosts, shape_of(request.resource, room.cls)).min(axis=0)
        for cls, amount in request.resource.demand.items():
            if amount and (largest := hosts.limit(cls).max(initial=0)):
                loss += hosts.free(cls) * (_TIE_BREAK / largest)
        return -loss

    def weigh_providers(self, host: HostView, need: str, request: Request) -> Floats | None:
        for room in self._rooms(request.hosts, request):
            shape = shape_of(request.resource, room.cls)
            if shape.need == need and shape.count == 1:
                losses = room.losses(request.hosts, shape)[: len(host.providers), host.row]
                return -losses.astype(np.float64)
        return None

    def _rooms(self, hosts: HostTable, request: Request) -> list[UsableRoom]:
        workload, rooms = self._learned.get(hosts, (None, []))
        if (
            workload is None
            or workload.is_outdated(hosts)
            or not all(r.suits(hosts) for r in rooms)
        ):
            workload = Workload(hosts, request.resource)
            others = [cls for cls in workload.classes if cls not in _USUAL]
            classes = self._classes or others or workload.classes
            rooms = [UsableRoom(hosts, cls, workload.commonest(cls)) for cls in classes]
            self._learned[hosts] = workload, rooms
        return rooms
