"""Each need must be met by providers of the host."""

from collections import Counter
from functools import partial

import numpy as np

from placement_sched.cluster.providers.accounts import SHARED, STORAGE
from placement_sched.cluster.providers.reasons import why_not
from placement_sched.cluster.state import ClusterState
from placement_sched.filters import BaseFilter, Constraints, HostTable, HostView, Request
from placement_sched.framework.table import Mask
from placement_sched.model import Resource
from placement_sched.support.units import from_exact


class ProvidersFilter(BaseFilter):
    """Refuses hosts where no assignment fits the resource and all that would follow it.

    It also sees to a host's room for the classes that shared providers offer, since only the
    assignment says how much of those the host itself gives.
    """

    whole_group = True

    def filter_hosts(self, hosts: HostTable, request: Request) -> Mask | None:
        may_need = request.resource.needs or request.companions or hosts.providers.in_use
        if not may_need or (fit := request.provider_fit()) is None:
            return None
        if request.action == "resize":
            return fit.hosts({request.resource.host, request.resource.target})
        return fit.hosts(request.among and set(request.among))

    def constraints(self, plan: Constraints) -> None:
        assigns = plan.hosts.providers.in_use
        asking = (each for each in plan.resources if assigns or each.needs)
        fits = {each.id: fit for each in asking if (fit := plan.request(each).provider_fit())}
        if not fits:
            return
        _state_overloads(plan, next(iter(fits.values())).state)
        shapes = {key: fit.shape() for key, fit in fits.items()}
        plan.allow(_possible, alike=lambda resource: shapes.get(resource.id), fault=_unmet)
        samples = dict(zip(shapes.values(), fits.values(), strict=True))
        settled = {shape for shape, fit in samples.items() if fit.possible_hosts()[1]}
        if unsettled := {key for key, shape in shapes.items() if shape not in settled}:
            plan.ask(
                lambda resource: resource.id in unsettled,
                by_host=not plan.hosts.providers.shared_classes,
            )

    def reason(self, host: HostView, request: Request) -> str:
        fit = request.provider_fit()
        return why_not(fit, host.name) if fit else super().reason(host, request)


def _state_overloads(plan: Constraints, state: ClusterState) -> None:
    """Have `repair` take enough resources off each overbooked provider of a host."""
    ledger = state.ledger
    for key, _, limit in sorted(state.providers.overbooked()):
        host, name, cls = key
        if host == SHARED:  # moving its users would not relieve it
            continue
        held = Counter[str]()
        for resource in ledger.accounts[host].residents.values():
            for (where, _), amount in state.providers.charges(resource, ledger.occupies).items():
                held[resource.id] += amount * (where == key)
        plan.room(
            f"{cls} on {name}",
            np.where(plan.hosts.among([host]), from_exact(cls, limit), np.inf),
            partial(_held, held, cls),
            cls=cls,
            stopped=cls == STORAGE,
            mend=True,
        )


def _held(held: Counter[str], cls: str, resource: Resource) -> float:
    return from_exact(cls, held[resource.id])


def _possible(request: Request) -> Mask | None:
    fit = request.provider_fit()
    return fit.possible_hosts()[0] if fit else None


def _unmet(host: HostView, request: Request) -> str | None:
    resource = request.resource
    if resource.state == "stopped" or resource.needs.keys() <= resource.assignment.keys():
        return None
    return f"no provider of {host.name} can meet the needs of {resource.id}"
