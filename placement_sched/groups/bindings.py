"""The policies attached to one group: their life cycle, and running them in order."""

import contextlib
import logging
import threading
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

from oslo_config import cfg

from placement_sched.exceptions import InvalidInput, PlacementError
from placement_sched.framework.plugin import register_opts
from placement_sched.groups.action import Action, Binding
from placement_sched.groups.membership import Membership
from placement_sched.groups.policy import Policy, load_policy
from placement_sched.model import fields
from placement_sched.model.group import PolicyRecord
from placement_sched.support import loader
from placement_sched.support.callbacks import finished
from placement_sched.support.wording import quoted, suggestion

LOG = logging.getLogger(__name__)


class Bound(NamedTuple):
    """A loaded policy, with its binding to one group."""

    policy: Policy
    binding: Binding

    def call(self, hook: Callable[..., fields.T], *args: Any) -> fields.T:
        """Run one of the policy's hooks."""
        with self.blamed():
            return finished(hook(self.binding, *args), f"a hook of policy {self.policy.type!r}")

    @contextlib.contextmanager
    def blamed(self) -> Iterator[None]:
        """Blame the policy for any error that is not one of ours."""
        try:
            yield
        except PlacementError:
            raise
        except Exception as error:
            raise loader.failure(f"policy {self.policy.type!r}", error) from error


class Bindings:
    """Keeps a loaded policy for each one that the group's record lists as attached."""

    def __init__(self, membership: Membership, conf: cfg.ConfigOpts) -> None:
        self._membership, self._conf = membership, conf
        self._loaded: dict[str, Bound] = {}
        # Moves run side by side, and each may be the first to need a policy.
        self._loading = threading.Lock()

    def attach(self, policy: Policy, enabled: bool) -> None:
        if existing := self._membership.policy(policy.type):
            if not _same_spec(existing, policy):
                raise InvalidInput(
                    f"group {self._membership.name!r} has another {policy.type} policy; "
                    "detach it first"
                )
            self._loaded.setdefault(policy.type, self.bind(policy))
            if enabled and not existing.set_up:  # an earlier attach did not get to the end
                self.enable(policy.type)
            return
        self._loaded[policy.type] = self.bind(policy)
        record = policy.loaded_from.replaced(enabled=False)
        self._membership.edit(lambda group: group.replaced(policies=(*group.policies, record)))
        try:
            if enabled:
                self.enable(policy.type)
        except BaseException:
            # Data is left only if clearing up failed too. Then `detach` must be able to finish it.
            if not self._record(policy.type).data:
                self._drop(policy.type)
            raise

    def bind(self, policy: Policy) -> Bound:
        if not policy.has_own_conf:
            policy.conf = self._conf
            register_opts(type(policy), self._conf)
        return Bound(policy, Binding(self._membership, policy.type))

    def detach(self, name: str, force: bool) -> None:
        record = self._record(name)
        try:
            if record.set_up or record.data:
                bound = self._bound(record)
                bound.call(bound.policy.detach)
        except PlacementError as error:
            if not force:
                raise
            LOG.warning("dropping policy %r with %s: %s", name, dict(record.data), error)
        self._drop(name)

    def enable(self, name: str) -> None:
        record = self._record(name)
        bound = self._bound(record)
        if not record.set_up:
            self._set_up(bound)
        elif not record.enabled:
            bound.call(bound.policy.enable)
        self._update(name, enabled=None)

    def disable(self, name: str) -> None:
        record = self._record(name)
        if record.enabled and record.set_up:
            bound = self._bound(record)
            bound.call(bound.policy.disable)
        self._update(name, enabled=False)

    def _set_up(self, bound: Bound) -> None:
        policy = bound.policy
        bound.call(policy.validate)
        try:
            bound.call(policy.attach)
        except BaseException as error:
            try:
                if bound.binding.data:
                    bound.call(policy.detach)
                    self._update(policy.type, data=None)
            except PlacementError as second:
                note = f"clearing up failed too, so detach {policy.type!r} later: {second}"
                LOG.error("group %r: %s", self._membership.name, note)
                error.add_note(note)
            raise
        self._update(policy.type, set_up=True)

    def enabled(self) -> list[Bound]:
        """Return the enabled policies in running order, setting up any that are not yet."""
        with self._loading:
            records = [record for record in self._membership.record().policies if record.enabled]
            chain = [self._bound(record) for record in records]
            for record, bound in zip(records, chain, strict=True):
                if not record.set_up:
                    self._set_up(bound)
        return sorted(chain, key=lambda bound: bound.policy.priority)

    def _targeting(self, when: str, action: Action) -> list[Bound]:
        return [bound for bound in self.enabled() if (when, action.name) in bound.policy.targets]

    @contextlib.contextmanager
    def before(self, action: Action) -> Iterator[None]:
        """Run the before-policies. If one of them or the body raises, undo them in reverse."""
        begun: list[Bound] = []
        try:
            for bound in self._targeting("before", action):
                begun.append(bound)
                bound.call(bound.policy.before, action)
            yield
        except BaseException as error:
            for note in self._undo(begun, action):
                error.add_note(note)
            raise

    def undo(self, action: Action) -> list[str]:
        """Undo the before-policies of an action that then did nothing, and return their errors."""
        return self._undo(self._targeting("before", action), action)

    def _undo(self, begun: list[Bound], action: Action) -> list[str]:
        errors = []
        for bound in reversed(begun):
            try:
                bound.call(bound.policy.undo, action)
            except PlacementError as error:
                errors.append(f"policy {bound.policy.type!r} could not undo {action.name}: {error}")
                LOG.error("group %r: %s", self._membership.name, errors[-1])
        return errors

    def after(self, action: Action) -> list[str]:
        """Run the after-policies, and return their errors.

        One's error does not stop the rest: they may have a drained member to put back.
        """
        errors = []
        for bound in self._targeting("after", action):
            try:
                bound.call(bound.policy.after, action)
            except PlacementError as error:
                errors.append(f"policy {bound.policy.type!r}, after {action.name}: {error}")
            action.members = [m for m in action.members if m.id not in action.failures]
        return errors

    def _bound(self, record: PolicyRecord) -> Bound:
        bound = self._loaded.get(record.type)
        if bound is None or not _same_spec(record, bound.policy):
            spec = {"type": record.type, "version": record.version, "properties": record.properties}
            try:
                policy = load_policy(spec, self._conf)
            except InvalidInput as error:
                owner = f"policy {record.type!r} of group {self._membership.name!r}"
                raise fields.located(error, owner=owner) from None
            policy.type, policy.loaded_from = record.type, record
            bound = self._loaded[record.type] = self.bind(policy)
        return bound

    def _record(self, name: str) -> PolicyRecord:
        if record := self._membership.policy(name):
            return record
        hint = suggestion(name, [p.type for p in self._membership.record().policies])
        raise InvalidInput(f"group {self._membership.name!r} has no policy {quoted(name)}{hint}")

    def _update(self, name: str, **changes: Any) -> None:
        self._membership.edit_policy(name, lambda record: record.replaced(**changes))

    def _drop(self, name: str) -> None:
        self._membership.edit_policy(name, lambda _: None)
        self._loaded.pop(name, None)


def _same_spec(record: PolicyRecord, policy: Policy) -> bool:
    spec = policy.loaded_from
    return (record.version, record.properties) == (spec.version, spec.properties)
