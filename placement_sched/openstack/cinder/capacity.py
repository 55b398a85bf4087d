"""One pool's room, by Cinder's own arithmetic."""

import math
from typing import Any, NamedTuple

from placement_sched.openstack.cinder.internals import VAGUE_CAPACITIES, capacity_factors


class PoolRoom(NamedTuple):
    """What a pool offers to thin volumes, or to thick ones. Amounts are GiB."""

    # What CapacityWeigher weighs; NaN if the driver does not tell.
    room: float = math.nan
    # The largest volume that CapacityFilter admits, and why if that is none at all.
    largest: float = -math.inf
    obstacle: str | None = None
    # CapacityFilter also holds a thin pool to `provisioned / available <= ratio`.
    available: float = 1.0
    ratio: float = math.inf


def room_of(pool: Any, thin: bool) -> PoolRoom:
    """Figures that Cinder cannot compute with refuse this pool, and fail no request."""
    try:
        return _room(pool, thin and pool.thin_provisioning_support)
    except (TypeError, ValueError, ArithmeticError) as error:
        return PoolRoom(obstacle=f"its capacity figures are malformed: {error}")


def _room(pool: Any, thin: bool) -> PoolRoom:
    total, free, reserved = pool.total_capacity_gb, pool.free_capacity_gb, pool.reserved_percentage
    if free is None:
        return PoolRoom(obstacle="its driver reported no free capacity")
    if free in VAGUE_CAPACITIES or (total in VAGUE_CAPACITIES and not float(reserved)):
        return PoolRoom(largest=math.inf)
    if total in VAGUE_CAPACITIES:
        return PoolRoom(obstacle=f"cannot reserve {reserved}% of an {total} total capacity")
    ratio = pool.max_over_subscription_ratio
    factors = capacity_factors(
        total, free, pool.provisioned_capacity_gb, thin, ratio, reserved, thin
    )
    room, available = factors["virtual_free_capacity"], factors["total_available_capacity"]
    if float(total) <= 0:
        return PoolRoom(room, obstacle=f"its total capacity is {total} GiB")
    if not thin:
        return PoolRoom(room, room)
    if ratio < 1:
        return PoolRoom(room, obstacle=f"its max_over_subscription_ratio of {ratio:g} is below 1")
    if not available:
        return PoolRoom(room, obstacle="all of it is reserved")
    return PoolRoom(room, room, None, available, ratio)
