"""Whether a change leaves a cluster any less able to survive a loss than it is now."""

import dataclasses
from collections.abc import Collection, Iterable, Iterator
from functools import cached_property
from typing import NamedTuple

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
from placement_sched.planning.search.survival import Survival
from placement_sched.support.wording import listed

# A loss, by the names of its hosts or else by their values of the label `by`.
_Domains = frozenset[str | None]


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
        self._layout = layout = survival.layout_of(self.excused(state))
        # Units that suit the same hosts from the same place, under no rule, fare alike.
        verdicts: dict[tuple[int, int], bool] = {}
        for unit in layout.units:
            key = id(layout.suitable(unit)), unit.origin
            if unit.origin >= 0 and (unit.apart or key not in verdicts):
                is_lost = not self._refuges(unit).any()
                if not unit.apart:
                    verdicts[key] = is_lost
            else:
                is_lost = verdicts.get(key, False)
            if is_lost:
                self._add(unit)

    def _refuges(self, unit: Unit) -> Mask:
        layout = self._layout
        domains = layout.domains(self._by)
        hosts: Mask = layout.suitable(unit) & layout.open & (domains != domains[unit.origin])
        for tally in unit.apart:
            hosts &= tally.allows(unit, unit.origin)
        return hosts

    def _add(self, unit: Unit) -> None:
        if self._layout.hosts[unit.origin].state in ("online", "maintenance"):
            for member in unit.members:
                if must_return(self._layout, member):
                    self.ids.add(member.id)
                    self.domains.add(self._domain(member))

    def learn_from(self, result: Resilience) -> bool:
        """Add those of the stranded that need a device which no other host offers. True if any."""
        layout, count = self._layout, len(self.ids)
        stranded = {key for failure in result.failures for key in failure.stranded}
        for unit in map(layout.units.__getitem__, layout.assigned):
            suspect = unit.origin >= 0 and any(m.id in stranded for m in unit.members)
            if suspect and not layout.unopposed(unit, self._refuges(unit)).any():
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
        """A copy of a state, in which they are expendable unless they have taken the risk along.

        What the source cannot say about disks and rules is taken to allow a restart, so that room
        is kept for one.
        """
        state = state.copy()
        if "gaps" in state.settings:
            room = tuple(state.gaps("room"))
            state.put("setting", "gaps", Setting(room) if room else None)
        for resource in filter(None, map(state.resources.get, self.ids)):
            if resource.host and self._domain(resource) in self.domains:
                state.put("resource", resource.id, resource.replaced(expendable=True))
        return state

    def notes(self) -> list[str]:
        names = listed(map(captions(self._state.resources), sorted(self.ids)), 4)
        return [f"no other host could restart {names}, so no room is kept for that"] * bool(names)


class _Baseline(NamedTuple):
    fatal: set[_Domains]
    undecided: int


class NoWorse:
    """Stands in for a `Survival`, but finds fault only with what a change makes worse.

    That is a loss which `before` survives, or one that strands more than what is lost anyway.
    `before` must not change afterwards.
    """

    def __init__(self, survival: Survival, before: ClusterState) -> None:
        self.survival, self._before = survival, before
        # Fatal losses that the caller has come to accept.
        self._accepted: set[_Domains] = set()
        self._baseline: _Baseline | None = None

    @cached_property
    def lost_anyway(self) -> LostAnyway:
        return LostAnyway(self.survival, self._before)

    def _now(self) -> _Baseline:
        if self._baseline is None:
            lost, check = self.lost_anyway, self.survival.check
            now = check(lost.excused(self._before), first_only=False)
            if lost.learn_from(now):
                now = check(lost.excused(self._before), first_only=False)
            # A loss that there was no time to try is no excuse.
            undecided = 0 if now.cut_short else now.losses - now.decided
            self._baseline = _Baseline({lost.domains_of(f.lost) for f in now.failures}, undecided)
        return self._baseline

    @property
    def is_safe_now(self) -> bool:
        return not (self._now().fatal or self.lost_anyway.ids)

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
        lost = self.lost_anyway

        def judge() -> Resilience:
            stop = first_only and not (self._accepted or (self._baseline and self._baseline.fatal))
            excused = lost.excused(state)
            return self.survival.check(excused, closed, off, quick=quick, first_only=stop)

        result = judge()
        if not result.failures and result.decided == result.losses:
            return dataclasses.replace(result, status="safe")
        if self._baseline is None:
            excused = len(lost.ids)
            if self._now().fatal or len(lost.ids) > excused:
                result = judge()
        known = self._now().fatal | self._accepted
        worse = tuple(f for f in result.failures if lost.domains_of(f.lost) not in known)
        # A loss that was fatal can get no worse by being undecided.
        excusable = self._now().undecided + len(known) - len(result.failures) + len(worse)
        in_doubt = result.losses - result.decided > excusable
        status = "unsafe" if worse else "unknown" if in_doubt else "safe"
        return dataclasses.replace(result, status=status, failures=worse)

    def check_strictly(self, state: ClusterState, *, quick: bool = False) -> Resilience:
        """As `Survival.check`, which only what is lost anyway need not pass."""
        lost = self.lost_anyway
        result = self.survival.check(lost.excused(state), quick=quick)
        while lost.learn_from(result):
            result = self.survival.check(lost.excused(state), quick=quick)
        return result

    def accept(self, failures: Iterable[Failure]) -> None:
        """From now on, hold just these losses against no state."""
        self._accepted = {self.lost_anyway.domains_of(each.lost) for each in failures}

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
