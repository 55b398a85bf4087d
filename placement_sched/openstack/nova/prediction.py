"""Guess from the cache, column-wise, which hosts Placement would offer."""

from typing import Any

import numpy as np

from placement_sched.framework.table import Mask
from placement_sched.openstack.nova.columns import NovaColumns
from placement_sched.openstack.nova.host_cache import HostCache
from placement_sched.openstack.nova.providers import RECORDED_CLASSES
from placement_sched.openstack.nova.terms import Terms

# Placement learns of this some time after the service's own record, which every request reads.
_ENABLED = "!COMPUTE_STATUS_DISABLED"
_OUT, _UNSURE, _IN = range(3)


def predict(
    context: Any, terms: Terms, cache: HostCache, columns: NovaColumns
) -> tuple[Mask, Mask]:
    """The rows that Placement may offer, and those of them that it should."""

    def by_traits(row: int) -> int:
        tree = columns["record"][row].tree
        if (unmet := terms.unmet_traits(tree)) - {_ENABLED}:
            return _OUT
        return _IN if terms.is_for_root(tree) and not unmet else _UNSURE

    known = columns["tree known"] > 0
    verdicts = columns.per_kind(["tree"], known, by_traits, _UNSURE)
    possible, likely = verdicts != _OUT, verdicts == _IN
    for cls, amount in terms.amounts.items():
        drifted = (columns["tree drifted"] > 0) & (cls not in RECORDED_CLASSES)
        possible &= (columns["most", cls] >= amount) | drifted | ~known
        likely &= (columns["least", cls] >= amount) & ~drifted
    for wanted, uuids in terms.aggregates:
        members = [provider for uuid in uuids for provider in cache.members(context, uuid)]
        by_placement = columns.among("uuid", members) == wanted
        # Nova copies a change to Placement after it has told us, so it may be ahead.
        aggregates = list(cache.nova_hosts.aggs_by_id.values())
        hosts = [host for one in aggregates if one.uuid in uuids for host in one.hosts]
        by_nova = columns.among("host", hosts) == wanted
        possible &= by_placement | by_nova
        likely &= by_placement & by_nova
    return possible, likely


def shortages(terms: Terms, record: Any) -> list[str]:
    """Why Placement leaves a host out, as far as the last read of its providers shows."""
    tree = record.tree
    if tree is None:
        return []
    if not tree.most:
        return ["it had no MEMORY_MB free"]
    found = [
        f"needs {amount:,} {cls}, had {max(tree.most.get(cls, 0), 0):,} free"
        for cls, amount in terms.amounts.items()
        if tree.most.get(cls, 0) < amount and cls not in tree.child_classes
    ]
    for trait in sorted(terms.unmet_traits(tree)):
        found.append(f"has the trait {trait[1:]}" if trait[0] == "!" else f"lacks {trait}")
    for wanted, uuids in terms.unmet_aggregates([one.uuid for one in record.aggregates]):
        found.append(f"must {'' if wanted else 'not '}be in aggregate {' or '.join(uuids)}")
    return found


def shortfall(terms: Terms, columns: NovaColumns) -> Any:
    """For each row, the largest share of an amount that it lacks."""
    shares = [1 - columns["most", cls] / amount for cls, amount in terms.amounts.items()]
    return np.clip(np.max(shares, axis=0), 0, 1) if shares else None
