"""Run each pool's `filter_function` or `goodness_function`, on columns."""

import functools
import logging
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

import numpy as np

from placement_sched.exceptions import InvalidInput
from placement_sched.framework.table import Floats, Mask, Rows
from placement_sched.storage.capabilities import MISSING, PROTOCOL, look_up
from placement_sched.storage.expression import columns
from placement_sched.storage.expression.columns import FAILED, TEXT, Values
from placement_sched.storage.expression.parser import Node, Program, Scalar, parse
from placement_sched.storage.facets import Facet, Reader
from placement_sched.storage.records import Pool
from placement_sched.storage.request import VolumeRequest
from placement_sched.storage.table import PoolTable, PoolView
from placement_sched.support.wording import quoted

LOG = logging.getLogger(__name__)

Path = tuple[str, ...]

_PROTOCOLS = {("stats", PROTOCOL), ("capabilities", PROTOCOL)}
# `stats.*` that claims change, by the name of their column and figure.
_FIGURES = {
    "total_capacity_gb": "total",
    "free_capacity_gb": "free",
    "allocated_capacity_gb": "allocated",
    "provisioned_capacity_gb": "provisioned",
    "reserved_percentage": "reserved_percentage",
}
_FACTS: dict[str, Reader] = {
    "host": lambda pool: pool.service + pool.name[len(pool.backend) :],
    "backend_id": lambda pool: pool.name,
    "cluster_name": lambda pool: None if pool.backend == pool.service else pool.name,
    "QoS_support": lambda pool: pool.capabilities.get("QoS_support", False),
    "volume_backend_name": lambda pool: pool.capabilities.get("volume_backend_name"),
    "vendor_name": lambda pool: pool.capabilities.get("vendor_name"),
    "driver_version": lambda pool: pool.capabilities.get("driver_version"),
}
STATS = frozenset({*_FIGURES, *_FACTS})


class Batch(NamedTuple):
    """Pools whose functions have one formula, perhaps with different constants."""

    tree: Node
    variables: frozenset[Path]
    rows: Rows | slice
    literals: list[Values]


def declared(pools: PoolTable, key: str) -> Mask:
    """The pools that have a function under the capability `key`."""
    facet = pools.index.capability((key,))
    return facet.answer("declared", facet.where, "declared", _is_function)


def _is_function(value: object) -> bool:
    return value is not None and value is not MISSING


def batches(pools: PoolTable, key: str) -> list[Batch]:
    """Group the pools by the formula under the capability `key`, leaving out invalid ones."""
    facet = pools.index.capability((key,))
    return facet.answer("batches", _batches, facet, key)


def _batches(facet: Facet, key: str) -> list[Batch]:
    programs = facet.by_value("program", functools.partial(_program, key))
    # Per value of the facet: its batch (0 for none), and its place among that batch's programs.
    batch_of, place_of = np.zeros((2, len(programs)), np.intp)
    shapes: dict[Node, tuple[int, list[Program]]] = {}
    for code in np.unique(facet.codes).tolist():
        if program := programs[code]:
            number, members = shapes.setdefault(program.tree, (len(shapes) + 1, []))
            batch_of[code], place_of[code] = number, len(members)
            members.append(program)
    by_row, places = batch_of[facet.codes], place_of[facet.codes]
    order = np.argsort(by_row, kind="stable")
    edges = np.searchsorted(by_row[order], np.arange(len(shapes) + 2))
    found = []
    for tree, (number, members) in shapes.items():
        rows = order[edges[number] : edges[number + 1]]
        slots = zip(*(member.literals for member in members), strict=True)
        literals = [_literal(choices, places[rows]) for choices in slots]
        everyone = len(rows) == len(order)
        found.append(Batch(tree, members[0].variables, slice(None) if everyone else rows, literals))
    return found


def _program(key: str, function: object) -> Program | None:
    if not _is_function(function):
        return None
    try:
        return parse(str(function))
    except InvalidInput as error:
        LOG.warning("%s %s is not valid: %s", key, quoted(function), error)
        return None


def _literal(choices: tuple[Scalar, ...], places: Rows) -> Values:
    truths = [isinstance(choice, bool) for choice in choices]
    if len(set(zip(choices, truths, strict=True))) == 1:
        return columns.constant(choices[0])._replace(truths=truths[0])
    return columns.picked(choices, places)._replace(truths=np.array(truths)[places])


def outcome(
    pools: PoolTable, batch: Batch, request: VolumeRequest, judge: Callable[[Values], Any]
) -> Any:
    """Run a batch, and `judge` its results. Of a protocol's spellings, the best counts."""
    known: dict[Path, Values] = {}

    def variable(path: Path) -> Values:
        if path not in known:
            known[path] = _variable(pools, request, batch.rows, path)
        return known[path]

    if not batch.variables & _PROTOCOLS:
        return judge(columns.run(batch.tree, batch.literals, variable))
    facet = pools.index.capability((PROTOCOL,))
    families, codes = [_family(value) for value in facet.values], facet.codes[batch.rows]
    results = []
    for index in range(max(map(len, families))):
        spelling = columns.picked([family[index % len(family)] for family in families], codes)
        known.update(dict.fromkeys(_PROTOCOLS, spelling))
        results.append(judge(columns.run(batch.tree, batch.literals, variable)))
    return functools.reduce(np.maximum, results)


def _family(protocol: Any) -> tuple[Any, ...]:
    return protocol if isinstance(protocol, tuple) and protocol else (protocol,)


def _variable(pools: PoolTable, request: VolumeRequest, rows: Rows | slice, path: Path) -> Values:
    scope, key = path[0], ".".join(path[1:])
    if scope == "capabilities":
        return pools.index.capability(path[1:]).operand(rows)
    if scope == "stats" and key in _FIGURES:
        return _figure(pools, _FIGURES[key], rows)
    if scope == "stats" and key in _FACTS:
        return pools.index.facets.get(f"stats.{key}", _FACTS[key]).operand(rows)
    return columns.constant(look_up(_asked(request), path))


def _figure(pools: PoolTable, name: str, rows: Rows | slice) -> Values:
    numbers: Floats = pools.index.grid.views[name][rows]
    known = np.isfinite(numbers)
    if known.all():
        return Values(numbers)
    words = pools.index.grid.views[f"{name}_word"][rows]
    return Values(np.where(known, numbers, np.where(words != "", TEXT, FAILED)), words)


def _asked(request: VolumeRequest) -> dict[str, Any]:
    return {"volume": request.volume, "extra": request.extra_specs, "qos": request.qos_specs}


def variables_of(view: PoolView, request: VolumeRequest) -> Iterator[dict[str, Any]]:
    """One pool's variables for `evaluate`, once for each spelling of its protocol."""
    pool: Pool = request.pools.index.pools[view.name]
    stats = {key: read(pool) for key, read in _FACTS.items()}
    stats |= {key: getattr(view.figures, figure) for key, figure in _FIGURES.items()}
    for spelling in _family(pool.capabilities.get(PROTOCOL)):
        spelt = {PROTOCOL: spelling}
        yield {"stats": stats | spelt, "capabilities": pool.capabilities | spelt, **_asked(request)}
