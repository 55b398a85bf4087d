"""Wanted host labels, read as Nova reads the metadata of aggregates."""

import numpy as np

from placement_sched.filters import BaseFilter, HostTable, HostView, Request
from placement_sched.filters.base import ALL_BUT_RESIZE
from placement_sched.framework.table import Mask
from placement_sched.support.specs import match_spec

_SCOPE = "aggregate_instance_extra_specs:"


class AggregateLabelsFilter(BaseFilter):
    """Replaces `labels`. A label may list values, as in `gold,silver`, and one must fit."""

    depends_on = "facts"
    actions = ALL_BUT_RESIZE

    def filter_hosts(self, hosts: HostTable, request: Request) -> Mask | None:
        fits = None
        for key, spec in request.resource.host_labels.items():
            key = key.removeprefix(_SCOPE)
            # Each distinct value is judged once, however many hosts have it.
            _, rows, kinds = np.unique(hosts.domains(key), return_index=True, return_inverse=True)
            passes = np.array([_fits(v, spec) for v in hosts.label(key)[rows]], np.bool_)[kinds]
            fits = passes if fits is None else fits & passes
        return fits

    def reason(self, host: HostView, request: Request) -> str:
        return " and ".join(
            f"needs label {key} {spec!r}, has {'none' if value is None else repr(value)}"
            for key, spec in request.resource.host_labels.items()
            if not _fits(value := host.labels.get(key.removeprefix(_SCOPE)), spec)
        )


def _fits(label: str | None, spec: str) -> bool:
    if label is None:
        return False
    return label == spec or any(match_spec(value.strip(), spec) for value in label.split(","))
