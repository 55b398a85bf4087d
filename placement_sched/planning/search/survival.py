"""Whether a state survives the loss of any few hosts. `resilience` and `survive=` both ask here."""

from collections.abc import Collection

import numpy as np

from placement_sched.cluster import transitions
from placement_sched.cluster.ha_manager import HaManager, has_manager, manager_of
from placement_sched.cluster.state import ClusterState
from placement_sched.planning.failures import Resilience
from placement_sched.planning.problem.advice import failure_of
from placement_sched.planning.problem.deadline import Deadline
from placement_sched.planning.problem.goal import Goal
from placement_sched.planning.problem.layout import Layout
from placement_sched.planning.problem.loss import must_return
from placement_sched.planning.problem.loss_doubts import BlindSpots
from placement_sched.planning.search.loss_check import LossCheck
from placement_sched.planning.search.loss_trial import LossTrial
from placement_sched.scheduling.selector import HostSelector
from placement_sched.support.wording import counted

# The answer of a check that there was no time to begin.
UNCHECKED = Resilience("unknown", (), losses=1, decided=0, cut_short=True, notes=())


class Survival:
    """Checks states against the loss of any `lose` hosts, or values of the host label `by`."""

    def __init__(
        self, selector: HostSelector, deadline: Deadline, lose: int, by: str | None = None
    ) -> None:
        self._selector, self.deadline, self.lose, self.by = selector, deadline, lose, by
        # A loss that was fatal for one state is likely to be fatal for the next.
        self._suspect: tuple[str, ...] = ()
        self._noun = f"{by} value" if by else "host"

    def __str__(self) -> str:
        """`the loss of any 2 hosts`."""
        amount = f"one {self._noun}" if self.lose == 1 else counted(self.lose, self._noun)
        return f"the loss of any {amount}"

    def why_not_now(self, now: Resilience) -> str:
        """The words for a cluster whose check, before any change, did not come out safe."""
        verdict = "does not" if now.failures else "is not known to"
        return f"the cluster {verdict} survive {self} as it is: {failure_of(now)}"

    @staticmethod
    def is_ours(state: ClusterState) -> bool:
        """Whether the failover is our own recovery plan, and not that of an HA manager."""
        return not has_manager(state)

    def layout_of(
        self, state: ClusterState, closed: Collection[str] = (), off: Collection[str] = ()
    ) -> Layout:
        """The layout of a copy of the state, as a failover would find it."""
        return self._prepared(state, closed, off)[0]

    def trial_of(
        self,
        state: ClusterState,
        closed: Collection[str] = (),
        off: Collection[str] = (),
        *,
        assume: bool = False,
    ) -> LossTrial:
        """What tries single losses on a copy of the state. The arguments are those of `check`."""
        layout, manager = self._prepared(state, closed, off)
        gaps = setting.value if (setting := state.settings.get("gaps")) else ()
        blind = BlindSpots(layout, None if assume else gaps, manager)
        return LossTrial(layout, manager, blind, self.deadline, assume=assume)

    def _prepared(
        self, state: ClusterState, closed: Collection[str], off: Collection[str]
    ) -> tuple[Layout, HaManager | None]:
        state = with_moves_finished(state)
        for names, closure in ((closed, "maintenance"), (off, "offline")):
            for host in map(state.host, names):
                if host.state in ("online", "maintenance"):
                    state.put("host", host.name, host.replaced(state=closure))
        # The filters would refuse what they cannot see, and a doubt would pass for a proof.
        state.put("setting", "gaps", None)
        if manager := manager_of(state):
            _free_from_rules(state, manager)
        return Layout(self._selector, state, recovering=True), manager

    def check(
        self,
        state: ClusterState,
        closed: Collection[str] = (),
        off: Collection[str] = (),
        *,
        quick: bool = False,
        first_only: bool = True,
        assume: bool = False,
        skip: Collection[tuple[str, ...]] = (),
    ) -> Resilience:
        """Judge a state, without changing it. Moves under way count as finished.

        `closed` hosts take nothing in a failover, and hosts that are `off` do not vote either.
        A `quick` check does without the solver. With `assume` nothing is in doubt: what cannot
        be seen is taken to be harmless, but every HA manager that the cluster may have must do
        no harm. The losses in `skip` count as survived.
        """
        check = LossCheck(self.trial_of(state, closed, off, assume=assume), self.lose, self.by)
        check.run(solver=not quick, first_only=first_only, suspect=self._suspect, skip=skip)
        self._suspect = check.failures[0].lost if check.failures else self._suspect
        notes = check.notes
        if moving := sum(1 for resource in state.resources.values() if resource.target):
            notes.append(f"{counted(moving, 'move')} under way counted as finished")
        return Resilience(
            "unsafe" if check.failures else "safe" if check.decided == check.total else "unknown",
            tuple(sorted(check.failures, key=lambda failure: failure.lost)),
            check.total,
            check.decided,
            self.deadline.cut_short,
            tuple(notes),
            check.causes(),
            doubtful=tuple(sorted(check.doubtful)),
        )

    def why_never(self, goal: Goal) -> str | None:
        """A proof by counting that no end state of the goal survives, if there is one."""
        layout, lose, noun = goal.layout, self.lose, self._noun
        usable, domains = layout.online & ~goal.emptied, layout.domains(self.by)
        # What is on a host that is not online may stay there, unless that host is emptied.
        counted_hosts = layout.online | goal.emptied
        returning = [
            load
            for unit in layout.units
            for member, load in zip(unit.members, unit.loads, strict=True)
            if must_return(layout, member) and all(map(counted_hosts.item, unit.starts))
        ]
        if returning and (count := len(set(domains[usable].tolist()))) <= lose:
            return f"only {counted(count, noun)} can be used, so a loss would leave none"
        if not returning or layout.in_state("unknown").any():
            return None
        largest = noun if lose == 1 else counted(lose, noun)
        for dim, kind in enumerate(layout.dimensions):
            # A host that is over its limit may keep what it has.
            holds = np.maximum(layout.limit[dim], layout.limit[dim] - layout.free[dim]) * usable
            left = np.sort(np.bincount(domains, holds))[:-lose].sum()
            if (needed := sum(load.item(dim) for load in returning)) > left * (1 + 1e-12):
                return (
                    f"the resources need {kind.describe(needed)}, and without the largest "
                    f"{largest} there is room for {kind.amount(left)}"
                )
        return None


def with_moves_finished(state: ClusterState) -> ClusterState:
    """A copy of the state in which every move under way has ended."""
    state = state.copy()
    for resource in [each for each in state.resources.values() if each.target]:
        state.put(
            "resource", resource.id, transitions.arrive(state, resource, resource.target or "")
        )
    return state


def _free_from_rules(state: ClusterState, manager: HaManager) -> None:
    """Take what the manager restarts out of every rule. It keeps its own, and knows no others."""
    for name, rule in list(state.index.rules.items()):
        if rule.enabled:
            known = [key for key in state.index.members[name] if key in state.resources]
            others = tuple(key for key in known if not manager.manages(state.resources[key]))
            if len(others) < len(known):
                state.put(
                    "rule", name, rule.replaced(resources=others, match=None) if others else None
                )
