"""The `deletion` policy: who goes first, and how."""

import random
from collections.abc import Mapping, Sequence
from typing import ClassVar

from placement_sched.exceptions import InvalidInput
from placement_sched.groups.action import Action, Binding
from placement_sched.groups.member import Member
from placement_sched.groups.policy import Policy
from placement_sched.groups.schema import Key, boolean, choice, seconds

_CRITERIA = choice("RANDOM", "OLDEST_FIRST", "YOUNGEST_FIRST", "OLDEST_PROFILE_FIRST")


def _no_hooks(given: object) -> None:
    if given:
        raise InvalidInput("lifecycle hooks are not supported; use grace_period, or write a policy")


class DeletionPolicy(Policy):
    """Chooses which healthy members a scale-in deletes. Broken members always go first."""

    versions = ("1.0", "1.1")
    priority = 400
    targets = (("before", "scale_in"),)
    schema: ClassVar[Mapping[str, Key]] = {
        "criteria": Key(_CRITERIA, "RANDOM"),
        "destroy_after_deletion": Key(boolean, True),
        "grace_period": Key(seconds, 0),
        # For Senlin's files. A group here has no desired size apart from its members.
        "reduce_desired_capacity": Key(boolean, True),
        "hooks": Key(_no_hooks),
    }

    def choose(
        self, binding: Binding, candidates: Sequence[Member], count: int
    ) -> Sequence[Member]:
        match self.properties["criteria"]:
            case "OLDEST_FIRST":
                return candidates[:count]
            case "YOUNGEST_FIRST":
                return candidates[-count:][::-1]
            case "OLDEST_PROFILE_FIRST":
                current = binding.group.demand
                return sorted(candidates, key=lambda m: m.resource.demand == current)[:count]
        return random.sample(candidates, count)

    def before(self, binding: Binding, action: Action) -> None:
        if action.cause == "recover":
            return  # a broken member is neither waited for nor spared
        action.data["destroy"] = self.properties["destroy_after_deletion"]
        action.data["grace_period"] = self.properties["grace_period"]
