"""A group of like resources that grows, shrinks and heals through the scheduler."""

import logging
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from placement_sched.exceptions import InvalidInput, PlacementError
from placement_sched.groups.errors import ActionFailed
from placement_sched.groups.member import ADDRESS, DELETING, STATUS, Member
from placement_sched.groups.policy import Policy
from placement_sched.groups.result import ActionResult
from placement_sched.groups.runtime import runtime_of
from placement_sched.groups.steps import MemberDriver, Steps
from placement_sched.groups.victims import choose_victims
from placement_sched.model import fields
from placement_sched.model.fields import FieldError
from placement_sched.model.group import Group
from placement_sched.scheduling.scheduler import Scheduler
from placement_sched.support.wording import quoted, suggestion

LOG = logging.getLogger(__name__)

MAX_CHANGE = 100_000
_COUNT = fields.integer(0, MAX_CHANGE)
Ids = str | Iterable[str]


class ScalingGroup:
    """Makes the group `name` in the scheduler's manager, or opens the one that is there.

    `settings` are `min_size`, `max_size`, `max_unavailable`, and what new members are like:
    `demand` (which a new group needs), `labels`, `requires` and other fields of a `Resource`.
    `parallel` is how many calls the driver may get at once.

    An action returns each member's outcome. It raises only if it succeeded for none of them.
    """

    def __init__(
        self,
        name: str,
        scheduler: Scheduler,
        *,
        driver: MemberDriver | None = None,
        parallel: int = 1,
        **settings: Any,
    ) -> None:
        fields.expect(scheduler, Scheduler)
        self.name = fields.argument("name", fields.name, name)
        self.scheduler, self.driver = scheduler, driver
        self._parallel = fields.argument("parallel", fields.integer(1, 256), parallel)
        self._runtime = runtime_of(self.name, scheduler.manager)
        self._membership, self._bindings = self._runtime.membership, self._runtime.bindings
        self._membership.write(self._open, settings)

    def _open(self, settings: Mapping[str, Any]) -> None:
        state = self.scheduler.manager.session.state
        if self.name not in state.groups:
            if settings.get("demand") is None:
                hint = suggestion(self.name, state.groups)
                raise InvalidInput(f"unknown group {self.name!r}; a new one needs a demand{hint}")
            state.put("group", self.name, Group.from_dict({"name": self.name}))
        if settings:
            self.update(**settings)

    def update(self, **settings: Any) -> None:
        """Change settings; None restores a default. Members stay as they are."""
        for key in settings.keys() & {"serial", "policies"}:
            raise FieldError("the group keeps this itself", (key,))
        self._membership.edit(lambda group: group.edited(settings))

    @property
    def members(self) -> list[str]:
        """Return the members' ids, oldest first."""
        return self._membership.ids()

    @property
    def size(self) -> int:
        """The number of members."""
        return self._membership.size()

    def member(self, member_id: str) -> Member:
        """One member's host, address and health."""
        return self._membership.named([fields.argument("member", fields.name, member_id)])[0]

    def set_address(self, member_id: str, address: str) -> None:
        """Record that a member's address has changed. `reconcile` tells the balancer."""
        address = fields.argument("address", fields.name, address)
        self._membership.relabel(self.member(member_id), {ADDRESS: address})

    @property
    def policies(self) -> dict[str, bool]:
        """Return whether each attached policy is enabled, by its type."""
        return {record.type: record.enabled for record in self._membership.record().policies}

    @property
    def vip_address(self) -> str | None:
        """The address that a load-balancing policy has published."""
        published = (
            record.data.get("vip_address") for record in self._membership.record().policies
        )
        return next(filter(None, published), None)

    def to_dict(self) -> dict[str, Any]:
        """Return the group's entry in the cluster document, with its members added."""
        return self._membership.record().to_dict() | {
            "members": [
                {"id": m.id, "host": m.host, "address": m.address, "problem": m.problem}
                for m in self._membership.members()
            ]
        }

    def validate(self, policy: Policy) -> None:
        """Check a policy against its services, without attaching it."""
        bound = self._bindings.bind(_loaded(policy))
        bound.call(bound.policy.validate)

    def attach(self, policy: Policy, *, enabled: bool = True) -> None:
        """Validate a policy and set it up. With `enabled=False`, both wait until `enable`."""
        enabled = fields.argument("enabled", fields.boolean, enabled)
        with self._runtime.acting():
            self._bindings.attach(_loaded(policy), enabled)

    def detach(self, policy: Policy | str, *, force: bool = False) -> None:
        """Take down what the policy set up. With `force`, drop it even if that fails."""
        with self._runtime.acting():
            self._bindings.detach(_type_of(policy), force)

    def enable(self, policy: Policy | str) -> None:
        """Let a disabled policy take part again, and have it catch up."""
        with self._runtime.acting():
            self._bindings.enable(_type_of(policy))

    def disable(self, policy: Policy | str) -> None:
        """Leave the policy out of actions. What it set up stays."""
        with self._runtime.acting():
            self._bindings.disable(_type_of(policy))

    def scale_out(self, count: int = 1) -> ActionResult:
        """Place all of the new members or none, and then create each."""
        count = fields.argument("count", _COUNT, count)
        return self._act("scale_out", lambda steps: self._change(steps, count))

    def scale_in(self, count: int = 1) -> ActionResult:
        """Delete broken members first, and then a policy's choice or else the youngest."""
        count = fields.argument("count", _COUNT, count)
        return self._act("scale_in", lambda steps: self._change(steps, -count))

    def resize(self, size: int) -> ActionResult:
        """Scale out or in to this number of members."""
        size = fields.argument("size", _COUNT, size)
        return self._act("resize", lambda steps: self._change(steps, size - self.size))

    def _change(self, steps: Steps, change: int) -> None:
        if change > 0:
            steps.grow(change)
        elif change < 0:
            steps.shrink(choose_victims(self._runtime, -change))

    def add(self, resources: Mapping[str, str | None] | Ids) -> ActionResult:
        """Take in resources that are placed already: ids, or a mapping of ids to addresses."""

        def parse(given: Any) -> Mapping[str, str | None]:
            if isinstance(given, Mapping):
                return fields.keyed(lambda _, at: None if at is None else fields.name(at), given)
            return dict.fromkeys(fields.names(given))

        addresses = fields.argument("resources", parse, resources)
        return self._act("add", lambda steps: steps.add(addresses) if addresses else None)

    def remove(self, members: Ids, *, destroy: bool = False) -> ActionResult:
        """Take members out of service and out of the group. With `destroy`, delete them too."""
        destroy = fields.argument("destroy", fields.boolean, destroy)
        return self._act_on("remove", members, lambda steps, m: steps.shrink(m, destroy=destroy))

    def replace(self, members: Ids) -> ActionResult:
        """Create a new member for each, and delete the old one once the new one serves."""
        return self._act_on("replace", members, lambda steps, m: steps.replace(m, "replace"))

    def recover(self, members: Ids | None = None) -> ActionResult:
        """Replace these members, or every broken one.

        With none named it also finishes failed deletions, and grows the group to `min_size`.
        """
        if members is not None:
            return self._act_on("recover", members, lambda steps, m: steps.replace(m, "recover"))
        return self._act("recover", self._recover_all)

    def _recover_all(self, steps: Steps) -> None:
        reported: dict[str, str] = {}
        for bound in self._bindings.enabled():
            reported |= bound.call(bound.policy.broken)
        doomed, broken = [], []
        for member in self._membership.members():
            if member.resource.target is not None:
                continue
            if member.resource.labels.get(STATUS) == DELETING:
                doomed.append(member)
            elif member.problem or member.id in reported:
                broken.append(member)
        steps.discard(doomed)
        if broken:
            steps.replace(broken, "recover")
        self._change(steps, max(0, self._membership.record().min_size - self.size))

    def reconcile(self) -> ActionResult:
        """Have each enabled policy repair what has drifted, such as a balancer's members."""

        def work(steps: Steps) -> None:
            for bound in self._bindings.enabled():
                repairs = bound.call(bound.policy.reconcile)
                with bound.blamed():  # it may be a generator
                    steps.outcomes |= {outcome.member: outcome for outcome in repairs}

        return self._act("reconcile", work)

    def delete(self) -> ActionResult:
        """Delete every member, detach every policy, and then forget the group."""

        def work(steps: Steps) -> None:
            if members := self._membership.members():
                steps.shrink(members, limited=False)
            if not self.size:
                for name in reversed(self.policies):
                    self._bindings.detach(name, force=False)
                self._membership.edit(lambda _: None)

        return self._act("delete", work)

    def _act_on(
        self, cause: str, members: Ids, work: Callable[[Steps, list[Member]], None]
    ) -> ActionResult:
        ids = fields.argument("members", fields.names, members)
        return self._act(
            cause, lambda steps: work(steps, self._membership.named(ids)) if ids else None
        )

    def _act(self, cause: str, work: Callable[[Steps], None]) -> ActionResult:
        steps = Steps(cause, self._runtime, self.scheduler, self.driver, self._parallel)
        with self._runtime.acting():
            try:
                work(steps)
            except PlacementError as error:
                if not steps.result().succeeded:
                    raise
                steps.errors.append(str(error))
        result = steps.result()
        if not result.ok:
            if not result.succeeded:
                raise ActionFailed(result)
            LOG.warning("%s", result)
        return result


def _loaded(policy: object) -> Policy:
    if not isinstance(policy, Policy) or not hasattr(policy, "loaded_from"):
        raise InvalidInput(f"expected a policy from load_policy, got {quoted(policy)}")
    return policy


def _type_of(policy: Policy | str) -> str:
    return policy if isinstance(policy, str) else _loaded(policy).type
