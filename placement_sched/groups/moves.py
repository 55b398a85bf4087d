"""A group's policies, run around the move of one of its members."""

import contextlib
from collections.abc import Iterator

from placement_sched.groups.action import Action
from placement_sched.groups.errors import ActionFailed
from placement_sched.groups.result import FAILED, ActionResult, Outcome
from placement_sched.groups.runtime import runtime_of
from placement_sched.model import Resource
from placement_sched.model.group import LABEL
from placement_sched.scheduling.scheduler import Scheduler


@contextlib.contextmanager
def around_move(
    scheduler: Scheduler, resource: Resource, source: str, target: str, mode: str
) -> Iterator[None]:
    """Run a group's policies around `driver.move`. Call it without the manager's lock.

    Entering may wait for the member's turn, and raises if a policy cancels the move. Leaving
    raises `ActionFailed` if the resource has arrived but a policy failed after that.
    """
    state, read = scheduler.manager.session.state, scheduler.manager.session.read
    recorded = read(state.resources.get, resource.id)
    name = recorded.labels.get(LABEL) if recorded else None
    if recorded is None or name is None or read(state.groups.get, name) is None:
        yield
        return
    runtime = runtime_of(name, scheduler.manager)
    member = read(runtime.membership.describe, recorded)
    restart = mode != "migrate" or not recorded.live_migration
    # A member that is down already takes nothing from the group by restarting.
    with runtime.moving(resource.id, restart and member.problem is None):
        facts = {"source": source, "target": target, "mode": mode, "restart": restart}
        action = Action("move", "move", 1, [member], facts)
        with runtime.bindings.before(action):
            yield
        arrived = read(state.resource, resource.id).replaced(host=target, target=None)
        action.members = [read(runtime.membership.describe, arrived)]
        errors = runtime.bindings.after(action)
        if errors or action.failures:
            outcomes = tuple(
                Outcome(member.id, FAILED, target, member.address, reason)
                for reason in action.failures.values()
            )
            raise ActionFailed(ActionResult(name, "move", outcomes, tuple(errors)))
