"""What all users of one group in this process share: its loaded policies, and turn-taking."""

import contextlib
import threading
import weakref
from collections.abc import Iterator

from placement_sched.cluster.host_manager import HostManager
from placement_sched.cluster.rules.budgets import objection
from placement_sched.groups.bindings import Bindings
from placement_sched.groups.errors import ActionRefused
from placement_sched.groups.membership import Membership
from placement_sched.model import DisruptionBudget


class Runtime:
    """Makes a group's actions take turns, and limits how many of its members restart at once."""

    def __init__(self, name: str, manager: HostManager) -> None:
        # Nothing here may refer to the manager itself, or it would never be freed.
        self.membership = Membership(name, manager.session)
        self.bindings = Bindings(self.membership, manager.conf)
        self._changed = threading.Condition()
        self._acting = False
        self._moves = self._failed_restarts = 0
        self._restarting: list[str] = []

    @contextlib.contextmanager
    def acting(self) -> Iterator[None]:
        with self._changed:
            self._changed.wait_for(lambda: not self._acting and not self._moves)
            self._acting = True
        try:
            yield
        finally:
            with self._changed:
                self._acting = False
                self._changed.notify_all()

    @contextlib.contextmanager
    def moving(self, member: str, restarts: bool) -> Iterator[None]:
        # Whatever the setting, never all of the group, unless it has only one member.
        most = max(1, min(self.membership.record().max_unavailable, self.membership.size() - 1))
        name, going = self.membership.name, [member] * restarts
        budget = DisruptionBudget(name, [member], max_unavailable=most)
        with self._changed:
            failures = self._failed_restarts
            self._changed.wait_for(
                lambda: not self._acting and not objection(budget, going, self._restarting)
            )
            if restarts and self._failed_restarts > failures:
                raise ActionRefused(
                    f"another member of group {self.membership.name!r} has just failed to restart"
                )
            self._moves += 1
            self._restarting += going
        failed = restarts
        try:
            yield
            failed = False
        finally:
            with self._changed:
                self._moves -= 1
                self._restarting = [key for key in self._restarting if key not in going]
                self._failed_restarts += failed
                self._changed.notify_all()


_runtimes: weakref.WeakKeyDictionary[HostManager, dict[str, Runtime]] = weakref.WeakKeyDictionary()
_lock = threading.Lock()


def runtime_of(name: str, manager: HostManager) -> Runtime:
    with _lock:
        known = _runtimes.setdefault(manager, {})
        if name not in known:
            known[name] = Runtime(name, manager)
        return known[name]
