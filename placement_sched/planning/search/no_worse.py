"""Whether a change leaves a cluster any less able to survive a loss than it is now."""

import copy
import dataclasses
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property, partial

from placement_sched.cluster.state import ClusterState
from placement_sched.cluster.transitions import destination
from placement_sched.framework.table import Mask
from placement_sched.model import Resource
from placement_sched.model.cluster import Setting
from placement_sched.model.naming import captions
from placement_sched.planning.failures import Failure, Resilience
from placement_sched.planning.plan import FatalLoss
from placement_sched.planning.problem.advice import MOST_NOTES, failure_of
from placement_sched.planning.problem.loss import must_return
from placement_sched.planning.problem.reasons import clipped
from placement_sched.planning.problem.unit import Unit
from placement_sched.planning.search.survival import UNCHECKED, Survival
from placement_sched.support.wording import listed

# A loss, by the names of its hosts or else by their values of the label `by`.
_Domains = frozenset[str | None]
_FOR_WANT_OF_ROOM_OR_VOTES = ("capacity", "overload", "quorum")


def on_hosts_that_are_down(state: ClusterState) -> list[Resource]:
    """The resources on hosts that are offline or do not answer."""
    down = (a for a in state.ledger.accounts.values() if a.host.state in ("offline", "unknown"))
    return [each for account in down for each in account.residents.values() if not each.target]


class LostAnyway:
    """The resources that the loss of their host strands however much room the others have.

    One guest with a USB stick makes a loss fatal. That must not hide what happens to the rest, so
    they are judged as if it were expendable.
    """

    def __init__(self, survival: Survival, state: ClusterState) -> None:
        self._by, self._state = survival.by, state
        self.ids: set[str] = set()
        # The hosts, or values of `by`, whose loss strands them.
        self.domains: set[str | None] = set()
        self._layout = layout = survival.layout_of(state)
        # Units that suit the same hosts from the same place, under no rule, fare alike.
        verdicts: dict[tuple[int, int], bool] = {}
        for unit in layout.units:
            key = id(layout.suitable(unit)), unit.origin
            if unit.origin >= 0 and (unit.tallies or key not in verdicts):
                is_lost = not self._refuges(unit).any()
                if not unit.tallies:
                    verdicts[key] = is_lost
            else:
                is_lost = verdicts.get(key, False)
            if is_lost:
                self._add(unit)

    def _refuges(self, unit: Unit) -> Mask:
        layout = self._layout
        domains = layout.domains(self._by)
        hosts: Mask = layout.suitable(unit) & layout.open & (domains != domains[unit.origin])
        for tally in unit.tallies:
            hosts &= tally.allows(unit, unit.origin)
        return hosts

    def _add(self, unit: Unit) -> None:
        if self._layout.hosts[unit.origin].state in ("online", "maintenance"):
            for member in unit.members:
                if must_return(self._layout, member):
                    self.ids.add(member.id)
                    self.domains.add(self._domain(member))

    def learn_from(self, now: Resilience) -> bool:
        """Add what single losses strand for another cause than room. True if there is any.

        Only a check shows what an HA manager leaves down, or that no other host has a device.
        """
        layout, count = self._layout, len(self.ids)
        kinds = {key: cause.kind for cause in now.causes for key in cause.resources}
        for unit in layout.units if kinds else ():
            kind = next(filter(None, (kinds.get(member.id) for member in unit.members)), "capacity")
            if unit.origin < 0 or kind in _FOR_WANT_OF_ROOM_OR_VOTES:
                continue
            if kind != "filter" or not layout.unopposed(unit, self._refuges(unit)).any():
                self._add(unit)
        return len(self.ids) > count

    def _domain(self, resource: Resource) -> str | None:
        (domain,) = self.domains_of([destination(resource) or ""])
        return domain

    def domains_of(self, hosts: Iterable[str]) -> _Domains:
        by = self._by
        return (
            frozenset(self._state.host(h).labels.get(by) for h in hosts) if by else frozenset(hosts)
        )

    def excused(self, state: ClusterState) -> ClusterState:
        """A copy of a state, in which they are expendable unless they have taken the risk along."""
        state = state.copy()
        for resource in filter(None, map(state.resources.get, self.ids)):
            if resource.host and self._domain(resource) in self.domains:
                state.put("resource", resource.id, resource.replaced(expendable=True))
        return state

    def notes(self) -> list[str]:
        names = listed(map(captions(self._state.resources), sorted(self.ids)), 4)
        note = f"a loss would leave {names} down whatever is free, so no room is kept for that"
        return [note] if names else []


class NoWorse:
    """Stands in for a `Survival`, but finds fault only with what a change makes worse.

    That is a loss which `before` survives, or one that strands more than what is lost anyway.
    Both are judged on what can be seen. `before` must not change afterwards.
    """

    def __init__(self, survival: Survival, before: ClusterState) -> None:
        self.survival, self._before = survival, before
        # Fatal losses that the caller has come to accept.
        self._accepted: list[Failure] = []
        self._baseline: Resilience | None = None
        resources = before.resources.values()
        self._may_be_plain = not any(r.local_data or r.mobility == "pinned" for r in resources)

    @cached_property
    def lost_anyway(self) -> LostAnyway:
        return LostAnyway(self.survival, self._before)

    def _now(self) -> Resilience:
        """How the cluster fares before the change. A change that is plainly safe never asks."""
        if self._baseline is None:
            lost, single = self.lost_anyway, copy.copy(self.survival)
            single.lose = 1
            now = single.check(lost.excused(self._before), first_only=False, assume=True)
            if lost.learn_from(now) or self.survival.lose > 1:
                now = self.survival.check(lost.excused(self._before), first_only=False, assume=True)
            self._baseline = now
        return self._baseline

    @property
    def is_safe_now(self) -> bool:
        return not (self._now().failures or self.lost_anyway.ids)

    def check(
        self,
        state: ClusterState,
        closed: Collection[str] = (),
        off: Collection[str] = (),
        *,
        quick: bool = False,
        first_only: bool = True,
    ) -> Resilience:
        """As `Survival.check`. It is `safe` if nothing is worse."""
        check = partial(self.survival.check, quick=quick, assume=True)
        # Most changes are plainly safe, and then nothing need be known of `before`.
        if self._may_be_plain:
            if (result := check(state, closed, off)).status == "safe":
                return result
            self._may_be_plain = False
        if self.survival.deadline.is_up():
            return UNCHECKED
        lost = self.lost_anyway
        if self._baseline is None:
            result, excused = check(lost.excused(state), closed, off), len(lost.ids)
            if result.status == "safe":
                return result
            if self.survival.deadline.is_up():
                return UNCHECKED
            is_final = first_only and not (self._now().failures or len(lost.ids) > excused)
            if is_final and result.failures and not self._accepted:
                return result
        now = self._now()
        known = {each.lost for each in (*now.failures, *self._accepted)}
        # A rack that has lost a host is still the same rack, which only its label tells.
        stop = first_only and not (known and self.survival.by)
        result = check(lost.excused(state), closed, off, first_only=stop, skip=known)
        same = set(map(lost.domains_of, known))
        worse = tuple(each for each in result.failures if lost.domains_of(each.lost) not in same)
        # A loss that there was no time to try is no excuse.
        in_doubt = result.losses - result.decided > (now.losses - now.decided) * (not now.cut_short)
        status = "unsafe" if worse else "unknown" if in_doubt else "safe"
        return dataclasses.replace(result, status=status, failures=worse)

    def check_strictly(self, state: ClusterState, *, quick: bool = False) -> Resilience:
        """As `Survival.check`, which only what is lost anyway need not pass.

        What the source cannot say about disks and rules is taken to allow a restart, so that room
        is kept for one.
        """
        lost, excused = self.lost_anyway, -1
        while excused < len(lost.ids):
            judged, excused = lost.excused(state), len(lost.ids)
            judged.put("setting", "gaps", Setting(tuple(state.gaps("room"))))
            for resource in on_hosts_that_are_down(state):
                if not resource.ha:  # nothing is about to restart it
                    judged.put("resource", resource.id, None)
            result = self.survival.check(judged, quick=quick)
            if any(cause.kind not in _FOR_WANT_OF_ROOM_OR_VOTES for cause in result.causes):
                self._now()
        return result

    def accept(self, failures: Iterable[Failure]) -> None:
        """From now on, hold just these losses against no state."""
        self._accepted = list(failures)

    def fatal_losses(self, result: Resilience) -> list[FatalLoss]:
        """Of the failures of a check, those of losses that the cluster survives now."""
        return [
            FatalLoss(each.lost, each.stranded, clipped(each.reason))
            for each in result.failures
            if not self._was_fatal(each)
        ]

    def _was_fatal(self, failure: Failure) -> bool:
        lost = self.lost_anyway
        return not lost.domains.isdisjoint(lost.domains_of(failure.lost))

    def warnings(self, result: Resilience) -> Iterator[str]:
        """The outcome of a check in words, if anything is worse or may be."""
        for failure in result.failures[:MOST_NOTES]:
            change = "strands more" if self._was_fatal(failure) else "becomes fatal"
            yield f"warning: losing {listed(failure.lost)} {change} ({failure.reason})"
        if more := len(result.failures[MOST_NOTES:]):
            yield f"warning: so it goes for {more:,} more of the {result.losses:,} possible losses"
        if result.status == "unknown":
            loss = self.survival
            yield f"warning: the cluster may no longer survive {loss}: {failure_of(result)}"
