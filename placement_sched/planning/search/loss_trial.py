"""Try one loss: follow the cluster's own HA manager, and find places for what it leaves."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from placement_sched.cluster.ha_manager import Alternative, Choices, HaManager
from placement_sched.exceptions import PluginError
from placement_sched.framework.table import Floats
from placement_sched.model.naming import caption
from placement_sched.planning.problem import reasons
from placement_sched.planning.problem.causes import cause_of
from placement_sched.planning.problem.deadline import Deadline
from placement_sched.planning.problem.forked_chain import ForkedChain
from placement_sched.planning.problem.layout import Layout
from placement_sched.planning.problem.loss import Loss, displaced, must_return
from placement_sched.planning.problem.loss_doubts import BlindSpots
from placement_sched.planning.problem.quorum import Votes
from placement_sched.planning.problem.unit import Unit
from placement_sched.planning.search import greedy
from placement_sched.planning.search.strategy import NO_ORDER, Strategy
from placement_sched.support.loader import blamed
from placement_sched.support.shares import percent
from placement_sched.support.wording import listed

# The numbers of the hosts that are lost together.
Hosts = tuple[int, ...]
# The solver is asked to shorten a list of stranded resources only if it has so few to place.
_POLISHED_UNITS = 40


class Effort(NamedTuple):
    """How hard to look for places, and whether to explain every resource that has none."""

    exact: bool = False
    patient: bool = False
    polish: bool = False
    explain: bool = False
    pickers: Sequence[greedy.Picker] = (greedy.roomiest, greedy.tightest)


@dataclass
class Outcome:
    """How a loss ends. It is fatal if there is a `reason`."""

    reason: str = ""
    placements: dict[str, str] = field(default_factory=dict)
    # By id, the kind of cause that keeps a resource down; and in words, for at least one.
    stranded: dict[str, str] = field(default_factory=dict)
    reasons: dict[str, str] = field(default_factory=dict)
    # By host, how far it ends past its limit in each dimension.
    overloaded: dict[int, Floats] = field(default_factory=dict)
    # By host, the room that would let the stranded in, if they are explained.
    lacking: dict[int, Floats] = field(default_factory=dict)
    # The kind of cause, if one stops the whole cluster.
    halted_by: str | None = None
    # Whether the placements are the choices of the cluster's own manager.
    is_foreseen: bool = False
    # What would have to be known to call it harmless.
    doubts: list[str] = field(default_factory=list)
    # Whether the search found neither places nor a proof that there are none.
    is_open: bool = False


class LossTrial:
    """Tries losses on a `recovering` layout, in which no rule binds what the manager restarts.

    With `assume`, it goes by what can be seen, and harm under any possible manager is fatal.
    """

    def __init__(
        self,
        layout: Layout,
        manager: HaManager | None,
        blind: BlindSpots,
        deadline: Deadline,
        *,
        assume: bool = False,
    ) -> None:
        self.layout, self.manager, self.blind, self.deadline = layout, manager, blind, deadline
        self.votes, self._assume = Votes(layout.state), assume
        # What to install, if the solver was needed and is missing.
        self.missing_extra: str | None = None
        self._devices = [
            dim
            for dim, kind in enumerate(layout.dimensions)
            if kind.name == kind.cls and kind.cls not in ("cpu", "memory", "disk")
        ]
        self.managers: list[Alternative] = []
        self.managed: set[str] = set()
        self._unforeseeable: list[str] = []
        if manager is not None:
            with self._blamed():
                every = [Alternative(manager, ""), *manager.alternatives()]
                self.managed = {r.id for r in layout.state.resources.values() if manager.manages(r)}
                for each in every:
                    if why := each.manager.unforeseeable():
                        self._unforeseeable.append(each.doubt or why)
                    else:
                        self.managers.append(each)

    def _blamed(self) -> contextlib.AbstractContextManager[None]:
        return blamed(f"HA manager {self.layout.state.settings['platform'].value.name!r}")

    @property
    def unit_of(self) -> dict[str, Unit]:
        return self.layout.unit_of

    def foresee(self, losses: Sequence[Hosts]) -> Sequence[Sequence[Choices]]:
        """For each loss, the choices of each possible manager."""
        if not self.managers:
            return [() for _ in losses]
        names = list(map(self.layout.names_of, losses))
        with self._blamed():
            answers = [each.manager.recover_each(names) for each in self.managers]
            return [each[1:] for each in zip(losses, *answers, strict=True)]

    def outcome(
        self, lost: Hosts, foreseen: Sequence[Choices], effort: Effort, *, fits: bool = False
    ) -> Outcome:
        """How the loss ends. It `fits` if it is proved that everything finds a place."""
        layout = self.layout
        layout.replay(())
        ids = {member.id for host in lost for member, _ in displaced(layout, host)}
        quorum = self.votes.after(layout.names_of(lost))
        if quorum.holds is False:
            return _halted("quorum", f"{quorum.why}; without a quorum nothing is restarted", ids)
        if self.manager:
            with self._blamed():
                if why := self.manager.storage_outage(layout.names_of(lost)):
                    return _halted("storage", why, ids)
        held = (layout.units[index].members[0] for host in lost for index in layout.residents[host])
        managed = {each.id for each in held if each.id in self.managed and each.state != "stopped"}
        hidden = [*self._unforeseeable, *self.blind.of_choices(managed)] if managed else []
        doubts = self.blind.of_loss(lost, ids) + [quorum.why] * (quorum.holds is None)
        if fits and (doubts or not self.blind.hosts.any()):
            outcome = Outcome()
        elif foreseen and (self._assume or not hidden):
            with self._offline(lost, effort):
                outcome = self._under_each_manager(lost, foreseen, effort)
        else:
            # If not even the best choices would do, it does not matter that they are hidden.
            with self._offline(lost, effort):
                outcome = self._pack(Loss(layout, layout.names_of(lost)), effort)
            outcome.doubts += hidden
        stranded = [layout.state.resources[key] for key in outcome.stranded]
        if doubts and stranded and not (outcome.overloaded or self._assume):
            # One of unknown size is held where it is, but that proves nothing about a failover.
            outcome = Outcome() if all(each.demand_unknown for each in stranded) else outcome
        outcome.doubts = [] if outcome.reason or self._assume else outcome.doubts + doubts
        return outcome

    def _under_each_manager(
        self, lost: Hosts, foreseen: Sequence[Choices], effort: Effort
    ) -> Outcome:
        first = self.follow(lost, foreseen[0], effort)
        for other, choices in zip(self.managers[1:], foreseen[1:], strict=True):
            if choices == foreseen[0] or (first.reason and (self._assume or not other.as_likely)):
                continue
            outcome = self.follow(lost, choices, effort)
            if first.reason and not outcome.reason:
                doubt = f"{other.doubt}; under {self.manager}, {first.reason}"
                return dataclasses.replace(first, reason="", doubts=[doubt])
            if outcome.reason and not first.reason:
                if self._assume:
                    return outcome
                first.doubts.append(f"{other.doubt}; under {other.manager}, {outcome.reason}")
            first.is_open |= outcome.is_open and not first.reason
        return first

    def follow(self, lost: Hosts, choices: Choices, effort: Effort) -> Outcome:
        """Make the manager's choices, and then look for places for the other resources."""
        layout, outcome = self.layout, Outcome(is_foreseen=True)
        layout.replay(())
        goal, free = Loss(layout, layout.names_of(lost), self.managed), layout.free.copy()
        moved: list[Unit] = []
        try:
            for unit, host in self._steps(goal, choices):
                if self._lands(goal, unit, host, outcome, effort) and host is not None:
                    layout.free[:, host] -= unit.load
                    if layout.opaque:
                        layout.forked.move(unit, host)
                        moved.append(unit)
            excess = np.maximum(-layout.free, 0) * (layout.free < free)
            for host in np.flatnonzero(excess.any(axis=0)).tolist():
                outcome.overloaded[host] = excess[:, host]
            if outcome.stranded or outcome.overloaded:
                outcome.reason = self._first_harm(outcome)
            faults = goal.faults()
            if faults and (effort.explain or not outcome.reason):
                return self._joined(outcome, self._pack(goal, effort))
            # The loss is fatal already, so only what could never return is worth naming.
            for unit in (layout.units[fault.suspects[0]] for fault in faults):
                if not goal.suitable(unit).any():
                    ids = (unit.members[n].id for n in goal.misplaced(unit))
                    outcome.stranded |= dict.fromkeys(ids, cause_of(goal, unit))
            return outcome
        finally:
            layout.replay(())
            layout.free[:] = free
            for unit in moved:
                layout.forked.put(unit.members)

    @staticmethod
    def _joined(managed: Outcome, rest: Outcome) -> Outcome:
        by_hand = rest.reason and f"what is outside HA would not fit afterwards: {rest.reason}"
        return dataclasses.replace(
            managed,
            reason=managed.reason or by_hand,
            stranded=managed.stranded | rest.stranded,
            reasons=managed.reasons | rest.reasons,
            lacking=rest.lacking,
            doubts=rest.doubts,
            is_open=rest.is_open and not managed.reason,
        )

    def _steps(self, goal: Loss, choices: Choices) -> Iterator[tuple[Unit, int | None]]:
        """The manager's choices, checked, and then what it should have had a word for."""
        layout = self.layout
        held = (layout.units[i] for h in np.flatnonzero(goal.emptied) for i in layout.residents[h])
        waiting = {unit.members[0].id: unit for unit in held if unit.members[0].id in self.managed}
        for key, name in choices.items():
            unit, host = waiting.pop(key, None), layout.numbers.get(name or "")
            if unit is None or (name and (host is None or goal.emptied[host])):
                raise PluginError(
                    f"{self.manager} sent {key!r} to {name!r}, which is not a resource that it "
                    "manages on a lost host going to a host that is left"
                )
            yield unit, host
        yield from ((waiting[key], None) for key in sorted(waiting))

    def _lands(
        self, goal: Loss, unit: Unit, host: int | None, outcome: Outcome, effort: Effort
    ) -> bool:
        """Note one choice of the manager. True if the resource takes up room on that host."""
        layout, member = self.layout, unit.members[0]
        if host is not None:
            outcome.placements[member.id] = layout.names[host]
            if self._can_start(unit, host):
                return True
        if must_return(layout, member):
            kind = "rule" if host is None else "misdirected"
            has_refuge = (layout.suitable(unit) & goal.open).any()
            outcome.stranded[member.id] = kind if has_refuge else cause_of(goal, unit)
        is_first = member.id in outcome.stranded and not outcome.reasons
        if is_first or (
            effort.explain and (member.id in outcome.stranded or member.state != "stopped")
        ):
            outcome.reasons[member.id] = self._why_down(goal, unit, host)
        return False

    def _can_start(self, unit: Unit, host: int) -> bool:
        layout = self.layout
        if self._devices_lacking(unit, host):
            return False
        if layout.suitable(unit)[host] and layout.is_unopposed(unit, host):
            return True
        # One that is larger than the host's memory does start, and overloads it.
        return unit.members[0].demand["memory"] > layout.hosts[host].capacity["memory"] > 0

    def _devices_lacking(self, unit: Unit, host: int) -> list[str]:
        """Unlike memory, a device cannot be overbooked: the start fails."""
        layout = self.layout
        short = (d for d in self._devices if unit.load[d] > max(layout.free[d, host], 0))
        return [layout.dimensions[dim].name for dim in short]

    def _why_down(self, goal: Loss, unit: Unit, host: int | None) -> str:
        layout, member = self.layout, unit.members[0]
        if host is not None:
            why = refusal(layout.forked, member.id, host)
            why = why or f"no {listed(self._devices_lacking(unit, host))} is left there"
            return f"HA sends it to {layout.names[host]}, where it cannot start: {why}"
        if not goal.open.any():
            return "no other host is online"
        rules = layout.state.settings["platform"].value.rules
        own = [rule for rule in rules if member.id in rule.resources]
        return "HA finds no host for it" + f" under {reasons.rule_names(own)}" * bool(own)

    def _first_harm(self, outcome: Outcome) -> str:
        layout = self.layout
        for key in outcome.stranded:
            return f"{caption(self.unit_of[key].members[0])}: {outcome.reasons[key]}"
        limits = np.maximum(layout.limit, 1)
        shares = {host: over / limits[:, host] for host, over in outcome.overloaded.items()}
        host = max(shares, key=lambda each: shares[each].max())
        name, dim = layout.names[host], int(shares[host].argmax())
        sent = (self.unit_of[key] for key, to in outcome.placements.items() if to == name)
        names = listed((caption(unit.members[0]) for unit in sent if unit.load[dim]), 3)
        full = f"{percent(1 + shares[host][dim])} of its {layout.dimensions[dim].name} limit"
        return f"HA sends {names} to {name}, which ends at {full}"

    def _pack(self, goal: Loss, effort: Effort) -> Outcome:
        """Look for places: first on the hosts whose room is known, and then on all."""
        if not (self.blind.hosts & goal.open).any():
            return self._search(goal, effort)
        every = goal.open
        goal.open = every & ~self.blind.hosts
        seen = self._search(goal, effort._replace(polish=False))
        if not (seen.reason or seen.is_open):
            return seen
        goal.open, goal.frozen = every, set()
        return dataclasses.replace(self._search(goal, effort), doubts=self.blind.of_room())

    def _search(self, goal: Loss, effort: Effort) -> Outcome:
        layout, outcome = self.layout, Outcome()
        strategy = Strategy(goal, self.deadline)
        strategy.try_quickly(effort.pickers)
        failed = strategy.proof is not None or bool(goal.hopeless())
        if effort.exact or (failed and effort.polish and len(strategy.reach) <= _POLISHED_UNITS):
            strategy.try_exactly(patient=effort.patient)
        self.missing_extra = self.missing_extra or strategy.missing_extra
        layout.replay(strategy.steps)
        for index, host in strategy.steps if effort.explain else ():
            unit = layout.units[index]
            for member, start in zip(unit.members, unit.starts, strict=True):
                if goal.emptied[start]:
                    outcome.placements[member.id] = layout.names[host]
        if strategy.proof is None and not goal.hopeless():
            outcome.is_open = bool(strategy.stranded)
            return outcome
        stranded = [each for fault in goal.remaining() for each in goal.stranded(fault)]
        for unit, n in stranded:
            outcome.stranded[unit.members[n].id] = cause_of(goal, unit)
            if effort.explain:
                outcome.reasons[unit.members[n].id] = reasons.obstacle(goal, unit)
        if effort.explain:
            outcome.lacking = _lacking(goal, dict.fromkeys(unit for unit, _ in stranded))
        # A proof seldom says what to change; what keeps one resource out does.
        example = reasons.named_obstacle(goal, stranded[0][0])
        if (proof := strategy.proof) == NO_ORDER:
            proof = "every way to place them was tried"
        outcome.reason = f"{proof}; {example}" if proof else example
        return outcome

    @contextlib.contextmanager
    def _offline(self, lost: Hosts, effort: Effort) -> Iterator[None]:
        """Show the loss to opaque filters, and to the weighers."""
        layout = self.layout
        hosts = [layout.hosts[n] for n in lost] if layout.opaque or effort.explain else []
        for index in {i for number in lost if hosts for i in layout.residents[number]}:
            # These answers are kept for other losses, so they must not see this one.
            layout.suitable(layout.units[index])
        for host in hosts:
            layout.state.put("host", host.name, host.replaced(state="offline"))
        yield
        for host in hosts:
            layout.state.put("host", host.name, host)


def _halted(kind: str, why: str, ids: set[str]) -> Outcome:
    words = dict.fromkeys(ids, f"the cluster loses its {kind}")
    return Outcome(why, {}, dict.fromkeys(ids, kind), words, halted_by=kind)


def _lacking(goal: Loss, units: Iterable[Unit]) -> dict[int, Floats]:
    """By host, the room to add so that each unit fits where it lacks the least."""
    free, chosen = np.maximum(goal.layout.free, 0), set[int]()
    for unit in units:
        if (suitable := goal.layout.suitable(unit) & goal.open).any():
            chosen.add(host := greedy.roomiest(goal.layout, unit, suitable))
            free[:, host] -= unit.load
    return {host: np.maximum(-free[:, host], 0) for host in sorted(chosen)}


def refusal(forked: ForkedChain, key: str, host: int) -> str:
    """What the filters have against a resource's going to a host; nothing if they allow it."""
    request, row = forked.request_for(key), forked.rows.item(host)
    chain = forked.selector.chains[request.action]
    objections = forked.objections(request, np.arange(len(forked.names)) == host)
    return " and ".join(chain.reason(request.hosts, o, row) for o in objections if o.rows[row])
