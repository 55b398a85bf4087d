"""Write out waves of steps as the moves of a plan."""

from collections import Counter
from collections.abc import Mapping

from placement_sched.cluster import transitions
from placement_sched.model import Resource
from placement_sched.model.naming import caption
from placement_sched.planning.plan import Move
from placement_sched.planning.problem.imbalance import ImbalanceMeter
from placement_sched.planning.problem.layout import Layout
from placement_sched.planning.problem.reasons import clipped
from placement_sched.planning.problem.unit import Step, Unit
from placement_sched.support.wording import listed


class MoveList:
    """The moves and what they cost. It takes the layout and the meter from start to end."""

    def __init__(
        self,
        layout: Layout,
        meter: ImbalanceMeter,
        reasons: Mapping[int, str],
        waves: list[list[Step]],
    ) -> None:
        self.moves: list[Move] = []
        self.memory_to_copy = self.disk_to_copy = self.restarts = 0
        self._layout, self._state = layout, layout.state
        remaining = Counter(index for wave in waves for index, _ in wave)
        for number, wave in enumerate(waves, 1):
            for (index, host), movers in zip(wave, self._begun(wave), strict=True):
                unit, place, score = layout.units[index], layout.places[index], meter.score
                layout.move(index, host)
                meter.move(index, place, host)
                remaining[index] -= 1
                reason = reasons.get(index) or _balancing(score, meter.score)
                if remaining[index]:
                    reason += f"; waits on {layout.names[host]} for a later move"
                for mover in movers:
                    self._add(unit, mover, number, reason)

    def _begun(self, wave: list[Step]) -> list[list[Resource]]:
        """For each step, the resources that it moves, as they are while the whole wave runs."""
        layout = self._layout
        steps = [(layout.units[index], host) for index, host in wave]
        if self._state.providers.in_use:
            forked = layout.forked
            resting = [value for unit, _ in steps for value in forked.values(unit)]
            begun = [forked.begin(unit, host) for unit, host in steps]
            forked.put(resting)
            return begun
        # With nothing to assign, the fork need not see it.
        return [
            [
                member.replaced(host=layout.names[spot], target=layout.names[host])
                for member, spot in zip(
                    unit.members, unit.spots(layout.places[unit.index]), strict=True
                )
                if spot != host
            ]
            for unit, host in steps
        ]

    def _add(self, unit: Unit, mover: Resource, wave: int, reason: str) -> None:
        mode = transitions.effective_mode(self._state, mover)
        if mode != "recover":
            self.disk_to_copy += transitions.disk_to_copy(self._state, mover)
        if transitions.restarts(self._state, mover):
            self.restarts += 1
        elif mover.state != "stopped":
            self.memory_to_copy += int(mover.demand["memory"])
        if len(unit.members) > 1:
            mates = listed(caption(mate) for mate in unit.members[:10] if mate.id != mover.id)
            reason = f"{reason} (with {mates})"
        source, target, assignment = mover.host or "", mover.target or "", mover.target_assignment
        move = Move(mover.id, source, target, wave, mode, clipped(reason), assignment=assignment)
        self.moves.append(move)


def _balancing(before: float, after: float) -> str:
    return f"evens out load: imbalance {before**0.5:.4f} to {after**0.5:.4f}"
