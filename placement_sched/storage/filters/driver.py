"""The pool's own `filter_function` must agree."""

from typing import Any

import numpy as np

from placement_sched.exceptions import InvalidInput
from placement_sched.framework.table import Mask
from placement_sched.storage import functions
from placement_sched.storage.expression.columns import TEXT, Values, truthy
from placement_sched.storage.expression.scalar import evaluate
from placement_sched.storage.filters import PoolFilter, PoolTable, PoolView, VolumeRequest
from placement_sched.support.wording import quoted

KEY = "filter_function"


class DriverFilter(PoolFilter):
    """Refuses pools whose function is false or fails. Pools without one pass."""

    def filter_hosts(self, hosts: PoolTable, request: VolumeRequest) -> Mask:
        passes = ~functions.declared(hosts, KEY)
        for batch in functions.batches(hosts, KEY):
            # A listing by volume type has no volume for the function to judge.
            if request.action == "list" and any(path[0] == "volume" for path in batch.variables):
                passes[batch.rows] = True
            else:
                passes[batch.rows] = functions.outcome(hosts, batch, request, _agrees)
        return passes

    def reason(self, host: PoolView, request: VolumeRequest) -> str:
        function = str(host.capabilities[KEY])
        try:
            evaluate(function, next(functions.variables_of(host, request)))
        except InvalidInput as error:
            return f"{KEY} failed: {error}"
        return f"{KEY} {quoted(function)} is false"


def _agrees(results: Values) -> Any:
    agrees = truthy(results) & ~np.isnan(results.numbers)
    if results.texts is not None:
        for word in ("False", "false", "FALSE"):
            agrees = agrees & ((results.numbers != TEXT) | (results.texts != word))
    return agrees
