"""Run driver functions in Cinder's evaluator, once for all pools that give it the same input.

Our own evaluator mends several of Cinder's mistakes, so here it would change answers.
"""

import logging
import re
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from placement_sched.framework.table import Floats
from placement_sched.openstack.cinder import internals
from placement_sched.openstack.cinder.bridge import ask_once_per_kind
from placement_sched.openstack.cinder.mirror import PoolMirror, Reported
from placement_sched.openstack.cinder.request import CinderRequest
from placement_sched.storage.capabilities import MISSING
from placement_sched.storage.facets import Facet
from placement_sched.support.wording import printable

LOG = logging.getLogger(__name__)

_POOL_VARIABLE = re.compile(r"(stats|capabilities)\.([A-Za-z_]+)")


def results(request: CinderRequest, key: str, ask: Callable[[Any], float]) -> Floats:
    """`ask(pool)` for the pools left, where it runs the function under the capability `key`."""
    internals.remember_parsed_functions()

    def guarded(pool: Any) -> float:
        try:
            return ask(pool)
        except Exception as error:
            LOG.warning("%s", printable(f"the {key} of {pool.backend_id} failed: {error}"))
            return 0.0

    return ask_once_per_kind(request, _inputs(request, key), guarded)


def _inputs(request: CinderRequest, key: str) -> Iterator[Facet]:
    """The columns of the function itself, and of whatever the functions read of a pool."""
    functions = _column(request.mirror, "capabilities", key)
    read_by = functions.by_value("variables", _variables)
    in_use = np.unique(functions.codes[request.passing]).tolist()
    variables = {variable for code in in_use for variable in read_by[code]}
    yield functions
    for scope, name in sorted(variables | {("stats", "storage_protocol")}):
        yield _column(request.mirror, scope, name)


def _variables(function: object) -> list[tuple[str, str]]:
    return _POOL_VARIABLE.findall(str(function.value)) if isinstance(function, Reported) else []


def _column(mirror: PoolMirror, scope: str, name: str) -> Facet:
    if scope == "stats":
        return mirror.column((scope, name), lambda pool: getattr(pool, name, MISSING))
    return mirror.column((scope, name), lambda pool: pool.capabilities.get(name, MISSING))
