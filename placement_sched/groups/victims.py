"""Who goes when a group shrinks and nobody is named."""

import heapq
from collections.abc import Sequence
from operator import attrgetter

from placement_sched.exceptions import PluginError
from placement_sched.groups.errors import ActionRefused
from placement_sched.groups.member import Member
from placement_sched.groups.runtime import Runtime
from placement_sched.wording import counted

BY_AGE = attrgetter("number")


def choose_victims(runtime: Runtime, count: int) -> list[Member]:
    """Broken members first; then a policy's choice, or else the youngest. Never one that moves."""
    runtime.roster.check_change(-count)
    idle = [member for member in runtime.roster.members() if member.resource.target is None]
    if len(idle) < count:
        raise ActionRefused(
            f"group {runtime.roster.name!r} has only {counted(len(idle), 'member')} not moving"
        )
    broken = heapq.nsmallest(count, [member for member in idle if member.problem], BY_AGE)
    healthy = [member for member in idle if not member.problem] if broken else idle
    count -= len(broken)
    return [*broken, *(_choose(runtime, healthy, count) if count else ())]


def _choose(runtime: Runtime, candidates: Sequence[Member], count: int) -> Sequence[Member]:
    for bound in runtime.bindings.enabled():
        chosen = bound.call(bound.policy.choose, candidates, count)
        if chosen is not None:
            valid = set(map(id, candidates)).intersection(map(id, chosen))
            if not len(valid) == len(chosen) == count:
                raise PluginError(
                    f"policy {bound.policy.type!r} did not choose {count} of its candidates"
                )
            return chosen
    return heapq.nlargest(count, candidates, BY_AGE)
