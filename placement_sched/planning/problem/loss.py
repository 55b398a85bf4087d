"""The goal of a failover: restart what ran on the lost hosts, and move nothing else."""

from collections.abc import Container, Iterable, Iterator

import numpy as np

from placement_sched.framework.table import Floats, Mask
from placement_sched.model import Resource
from placement_sched.planning.problem.goal import Goal
from placement_sched.planning.problem.layout import Layout
from placement_sched.planning.problem.unit import SPLIT, Unit


def must_return(layout: Layout, resource: Resource) -> bool:
    """Whether a resource needs a new host when its own is lost."""
    return not resource.expendable and (layout.count_stopped or resource.state != "stopped")


def displaced(layout: Layout, host: int) -> Iterator[tuple[Resource, Floats]]:
    """What must return if the host is lost, with its load. The layout must be at its start."""
    for unit in map(layout.units.__getitem__, layout.residents[host]):
        for member, start, load in zip(unit.members, unit.starts, unit.loads, strict=True):
            if start == host and must_return(layout, member):
                yield member, load


def displaced_room(layout: Layout) -> Floats:
    """Dimension by host, the room that what is `displaced` takes."""
    room = np.zeros_like(layout.free)
    for host in range(len(layout.names)):
        room[:, host] = sum(load for _, load in displaced(layout, host))
    return room


def fullness(layout: Layout) -> Floats:
    """For each host, its shares of all that is used, added up over the dimensions."""
    used = layout.limit - layout.free
    shares: Floats = (used / np.maximum(used.sum(axis=1, keepdims=True), 1)).sum(axis=0)
    return shares


class Loss(Goal):
    """The `emptied` hosts are lost. The layout should be one that is `recovering`.

    The resources that are `seen_to` are left to the cluster's own manager.
    """

    moves_bystanders = False

    def __init__(self, layout: Layout, lost: Iterable[str], seen_to: Container[str] = ()) -> None:
        self._seen_to = seen_to
        super().__init__(layout, lost)

    def misplaced(self, unit: Unit) -> list[int]:
        if unit.members[0].id in self._seen_to:
            return []
        return [n for n in super().misplaced(unit) if must_return(self.layout, unit.members[n])]

    def open_to(self, unit: Unit) -> Mask:
        mask = self.open
        for host in unit.starts if unit.origin == SPLIT else ():
            if not self.emptied[host]:  # a surviving member stays, so the rest must join it
                mask = mask & self.layout.only(host)
        return mask


def failure_domains(
    layout: Layout, label: str | None, *, idle_too: bool = False
) -> list[list[int]]:
    """The sets of hosts that fail together.

    A host in maintenance counts for as long as it holds anything, or always with `idle_too`.
    """
    found: dict[int, list[int]] = {}
    for number, (host, domain) in enumerate(zip(layout.hosts, layout.domains(label), strict=True)):
        counts = idle_too or layout.residents[number]
        if host.state == "online" or (host.state == "maintenance" and counts):
            found.setdefault(domain, []).append(number)
    return list(found.values())
