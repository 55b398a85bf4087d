"""Scaling groups, and the policies that take part in their actions."""

from placement_sched.groups.action import Action, Binding
from placement_sched.groups.errors import ActionFailed, ActionRefused
from placement_sched.groups.member import Member
from placement_sched.groups.policy import Policy, load_policy
from placement_sched.groups.result import ActionResult, Outcome
from placement_sched.groups.scaling_group import ScalingGroup

__all__ = [
    "Action",
    "ActionFailed",
    "ActionRefused",
    "ActionResult",
    "Binding",
    "Member",
    "Outcome",
    "Policy",
    "ScalingGroup",
    "load_policy",
]
