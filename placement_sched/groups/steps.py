"""The steps that a group's actions are made of, each with its policies around it."""

import inspect
import itertools
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any, Protocol

from placement_sched.exceptions import InvalidInput, NoValidHost, OutcomeUnknown, PlacementError
from placement_sched.groups.action import Action
from placement_sched.groups.errors import ActionRefused
from placement_sched.groups.member import ADDRESS, DELETING, STATUS, Member
from placement_sched.groups.result import FAILED, ActionResult, Outcome
from placement_sched.groups.runtime import Runtime
from placement_sched.model import Resource, fields
from placement_sched.scheduling.scheduler import Scheduler
from placement_sched.support import progress
from placement_sched.support.callbacks import carried_out
from placement_sched.support.errors import error_text
from placement_sched.support.wording import printable


class MemberDriver(Protocol):
    """Makes and destroys the real thing. A `create` that raises must leave nothing behind."""

    def create(self, resource: Resource, host: str, /) -> object: ...

    def delete(self, resource: Resource, /) -> object: ...


class Steps:
    """Carries out one call on a group, and collects each member's outcome."""

    def __init__(
        self, cause: str, runtime: Runtime, scheduler: Scheduler, driver: Any, parallel: int
    ) -> None:
        self._cause, self._scheduler = cause, scheduler
        self._membership, self._bindings = runtime.membership, runtime.bindings
        self._driver, self._parallel = driver, parallel
        self.outcomes: dict[str, Outcome] = {}
        self.errors: list[str] = []

    def result(self) -> ActionResult:
        outcomes = tuple(self.outcomes.values())
        return ActionResult(self._membership.name, self._cause, outcomes, tuple(self.errors))

    def _note(self, member: Member, status: str, reason: str | None = None) -> None:
        self.outcomes[member.id] = Outcome(member.id, status, member.host, member.address, reason)

    def _action(self, name: str, members: Sequence[Member]) -> Action:
        return Action(name, self._cause, len(members), list(members))

    def grow(self, count: int, *, limited: bool = True) -> list[Member]:
        """Place, create and admit new members; return those that made it."""
        self._need_driver("create", "delete")
        change = count if limited else 0
        self._membership.check_change(change)
        action = Action("scale_out", self._cause, count)

        def book() -> list[Member]:
            self._membership.check_change(change)  # again: another process may share the store
            placing = {key: action.data[key] for key in ("hints", "exclude") if key in action.data}
            return self._membership.book(self._scheduler, count, **placing)

        with self._bindings.before(action):
            booked = self._membership.write(book)
        untouched = {member.id: member for member in booked}
        try:
            action.members = self._each(lambda m: self._create(untouched.pop(m.id)), booked)
        finally:
            for member in untouched.values():  # after Ctrl-C
                self._membership.release(member)
        self.discard(self._finish(action, "created"))
        return action.members

    def _create(self, member: Member) -> Member | None:
        answer = None
        try:
            answer = self._driver.create(member.resource, member.host)
            address = carried_out(answer, "create")
        except Exception as error:
            is_under_way = inspect.isawaitable(answer) and not inspect.iscoroutine(answer)
            # If it may exist after all, it keeps its room and its mark, for `recover` to see.
            if not isinstance(error, OutcomeUnknown) and not is_under_way:
                self._membership.release(member)
            self._note(
                member, FAILED, f"the driver could not create it: {printable(error_text(error))}"
            )
            return None
        try:
            address = None if address is None else fields.name(str(address))
        except InvalidInput as error:
            self._note(member, FAILED, f"the driver gave a bad address: {error}")
            self._delete(self._membership.relabel(member, {STATUS: DELETING}))
            return None
        return self._membership.relabel(member, {STATUS: None, ADDRESS: address})

    def add(self, addresses: Mapping[str, str | None]) -> None:
        action = self._action("add", self._membership.outsiders(addresses))
        self._membership.check_change(action.count)

        def enrol() -> list[Member]:
            self._membership.check_change(action.count)
            return self._membership.enrol(addresses)

        with self._bindings.before(action):
            action.members = self._membership.write(enrol)
        if rejected := self._finish(action, "added"):
            try:
                self._leave(self._action("discard", rejected), destroy=False)
            except PlacementError as error:
                self.errors.append(str(error))
                for member in rejected:
                    self._membership.dismiss(member)

    def shrink(
        self, members: Sequence[Member], *, destroy: bool = True, limited: bool = True
    ) -> None:
        """Take members out of service, and then delete them or only let them go."""
        action = self._action("scale_in" if destroy else "remove", members)
        self._leave(action, destroy=destroy, limited=limited)

    def discard(self, members: Sequence[Member]) -> None:
        """Delete members that are of no use. Those that cannot go yet stay marked."""
        if members:
            marked = [self._membership.relabel(member, {STATUS: DELETING}) for member in members]
            try:
                self._leave(self._action("discard", marked), destroy=True)
            except PlacementError as error:
                self.errors.append(str(error))

    def _leave(self, action: Action, *, destroy: bool, limited: bool = False) -> None:
        if destroy:
            self._need_driver("delete")
        membership, ids = self._membership, [member.id for member in action.members]

        def check() -> list[Member]:
            membership.check_change(-len(ids) if limited else 0)
            return settled(membership.named(ids))

        def mark() -> list[Member]:
            members = check()
            if destroy:
                return [membership.relabel(member, {STATUS: DELETING}) for member in members]
            for member in members:
                membership.dismiss(member)
            return members

        membership.read(check)
        with self._bindings.before(action):
            destroy = destroy and action.data.get("destroy", True)
            if grace := action.data.get("grace_period"):
                time.sleep(grace)
            action.members = membership.write(mark)
        if destroy:
            action.members = self._each(self._delete, action.members)
        # No undo even if every deletion failed: what is half deleted must not serve again.
        self.errors += self._bindings.after(action) if action.members else []
        self.errors += [f"{member}: {reason}" for member, reason in action.failures.items()]
        for member in action.members:
            if member.id not in self.outcomes:  # a discarded newcomer keeps its failure
                self._note(member, "deleted" if destroy else "removed")

    def _delete(self, member: Member) -> Member | None:
        try:
            if member.host is not None:
                carried_out(self._driver.delete(member.resource), "delete")
        except Exception as error:
            reasons = [f"the driver could not delete it: {printable(error_text(error))}"]
            if earlier := self.outcomes.get(member.id):
                reasons.insert(0, earlier.reason or "")
            self._note(member, FAILED, "; then ".join(reasons))
            return None
        self._membership.release(member)
        return member

    def replace(self, old: Sequence[Member], name: str) -> None:
        """Swap members for new ones, inside the policies of the action `replace` or `recover`."""
        action = self._action(name, settled(old))
        with self._bindings.before(action):
            try:
                action.members = self._swap(old)
            except NoValidHost:
                if name != "recover":
                    raise
                action.members = [new for member in old for new in self._swap_tightly(member)]
        if action.members:
            self.errors += self._bindings.after(action)
            self.errors += [f"{member}: {reason}" for member, reason in action.failures.items()]
        else:
            self.errors += self._bindings.undo(action)

    def _swap(self, old: Sequence[Member]) -> list[Member]:
        """Create replacements, and delete one old member for each that is serving."""
        new = self.grow(len(old), limited=False)
        for member in old[len(new) :]:
            self._note(member, FAILED, "its replacement failed, so it stays")
        try:
            if new:
                self.shrink(old[: len(new)], limited=False)
        except PlacementError as error:
            for member in new:
                self._note(member, FAILED, f"the member that it was to replace stays: {error}")
            self.discard(new)
            raise
        return new

    def _swap_tightly(self, member: Member) -> list[Member]:
        """Replace a broken member, deleting it first if its replacement needs the room."""
        try:
            return self._swap([member])
        except NoValidHost as error:
            if not self._membership.has_room_without(self._scheduler, member):
                self._note(member, FAILED, f"there is no room for its replacement: {error}")
                return []
        self.shrink([member], limited=False)
        return self.grow(1, limited=False) if self.outcomes[member.id].status == "deleted" else []

    def _finish(self, action: Action, status: str) -> list[Member]:
        """Run the after-policies on newcomers, and return those that a policy gave up on."""
        arrived = action.members
        self.errors += self._bindings.after(action) if arrived else self._bindings.undo(action)
        for member in arrived:
            reason = action.failures.get(member.id)
            self._note(member, status if reason is None else FAILED, reason)
        return [member for member in arrived if member.id in action.failures]

    def _each(
        self, work: Callable[[Member], Member | None], members: Sequence[Member]
    ) -> list[Member]:
        """Call `work` on each member, and return the results that are not None, in order."""

        def collect(results: Iterator[Member | None]) -> list[Member]:
            done = []
            for count, member in zip(itertools.count(1), results):
                progress.report(f"{self._cause} {self._membership.name}", count, len(members))
                done.append(member)
            return [member for member in done if member is not None]

        if self._parallel == 1 or len(members) < 2:
            return collect(map(work, members))
        pool = ThreadPoolExecutor(self._parallel)
        try:
            return collect(pool.map(work, members))
        finally:
            pool.shutdown(cancel_futures=True)

    def _need_driver(self, *methods: str) -> None:
        for method in methods:
            found = getattr(self._driver, method, None)
            if not callable(found) or inspect.iscoroutinefunction(found):
                raise InvalidInput(
                    f"{self._cause} of group {self._membership.name!r} "
                    f"needs a driver with {method}(), which must not be async"
                )


def settled(members: Sequence[Member]) -> list[Member]:
    """Return the members, or refuse the action if one of them is moving."""
    for member in members:
        if member.resource.target is not None:
            raise ActionRefused(f"member {member.id!r} is moving to {member.resource.target}")
    return list(members)
