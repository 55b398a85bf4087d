"""Tell the log why a request found no host. The tenant hears only Nova's usual words."""

import math
from typing import Any

import numpy as np

from placement_sched.exceptions import PluginError
from placement_sched.framework.chain import Chain, Objection
from placement_sched.framework.explanation import explain
from placement_sched.framework.table import Floats
from placement_sched.openstack.nova.filters import NovaFilter
from placement_sched.openstack.nova.plugins import DESTINATION, PLACEMENT
from placement_sched.openstack.nova.request import NovaRequest
from placement_sched.support.wording import printable


class _TrueCauses(Chain):
    """Lets each filter object only to the hosts that it had the facts to judge."""

    def objections(self, table: Any, request: Any, *args: Any, **kwargs: Any) -> list[Objection]:
        found = []
        for objection in super().objections(table, request, *args, **kwargs):
            name = objection.filter
            if name == PLACEMENT or isinstance(self.filters[name], NovaFilter):
                objection = objection._replace(rows=objection.rows & request.allowed)
            elif name != DESTINATION:
                objection = objection._replace(rows=objection.rows & request.worth_judging)
            found.append(objection)
        return [objection for objection in found if objection.rows.any()]

    def shortfall(self, table: Any, objection: Objection) -> Floats | float:
        """A host that the request rules out is further from passing than any that it allows."""
        return math.inf if objection.filter == DESTINATION else super().shortfall(table, objection)


def story(chain: Chain, request: NovaRequest) -> list[str]:
    """Lines that count each filter's refusals, and give the causes on the nearest misses."""
    chain = _TrueCauses(chain.filters, chain.weighers, chain.multipliers)
    try:
        found = explain(chain, request.hosts, request, request.resource.id, brief=True)
    except PluginError as error:
        return [f"no valid host for {request.resource.id}, and no explanation, as {error}"]
    headline = found.summary.partition("\n")[0]
    if request.offers and request.offers.terms[0].in_tree:
        # No other host was read or asked about, so there is nothing to count.
        headline = f"no valid host for {request.resource.id}: the request names its host"
        if not request.columns.among("uuid", [request.offers.terms[0].in_tree]).any():
            return [f"{headline}, whose node or service could not be read from a usable cell"]
    if found.host is not None:
        return [f"no valid host for {request.resource.id}: no allocation candidate passed"]
    # Hosts that the request itself rules out are no near misses, unless there are no others.
    misses = found.hosts[: np.count_nonzero(request.allowed) or None]
    return [headline, *(printable(f"  {one.host}: {'; '.join(one.reasons)}") for one in misses)]
