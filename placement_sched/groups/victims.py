"""Who goes when a group shrinks and nobody is named."""

from collections.abc import Sequence

from placement_sched.exceptions import PluginError
from placement_sched.groups.errors import ActionRefused
from placement_sched.groups.member import Member
from placement_sched.groups.runtime import Runtime
from placement_sched.support.wording import counted


def choose_victims(runtime: Runtime, count: int) -> list[Member]:
    """Choose members to delete: the broken, then a policy's choice or else the youngest."""
    membership = runtime.membership
    membership.check_change(-count)
    broken, healthy = membership.broken_and_healthy()
    if (idle := len(broken) + len(healthy)) < count:
        raise ActionRefused(
            f"group {membership.name!r} has only {counted(idle, 'member')} not moving"
        )
    if count <= len(broken):
        return broken[:count]
    return [*broken, *_choose(runtime, healthy, count - len(broken))]


def _choose(runtime: Runtime, candidates: Sequence[Member], count: int) -> Sequence[Member]:
    for bound in runtime.bindings.enabled():
        chosen = bound.call(bound.policy.choose, candidates, count)
        if chosen is not None:
            valid = {member.id for member in chosen if member in candidates}
            if not len(valid) == len(chosen) == count:
                raise PluginError(
                    f"policy {bound.policy.type!r} did not choose {count} of its candidates"
                )
            return chosen
    return candidates[-count:][::-1]
