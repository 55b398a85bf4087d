"""Find the most copies of one resource that fit, and prove a bound on them."""

import itertools
import math
from collections import Counter, defaultdict
from collections.abc import Iterator

import numpy as np

from placement_sched.exceptions import InvalidInput
from placement_sched.framework.table import Floats
from placement_sched.model import Resource
from placement_sched.planning.failures import Resilience
from placement_sched.planning.problem.advice import failure_of
from placement_sched.planning.problem.blind_spots import hiding_failovers, hiding_room
from placement_sched.planning.problem.crew import Crew
from placement_sched.planning.problem.deadline import Deadline
from placement_sched.planning.problem.layout import Layout
from placement_sched.planning.problem.quorum import Votes
from placement_sched.planning.problem.reasons import gaps_in
from placement_sched.planning.problem.restrictions import Restrictions
from placement_sched.planning.problem.unit import NOWHERE
from placement_sched.planning.search.copies import (
    CountedFilling,
    Filling,
    PlacedFilling,
    shares_of,
    slots_by_dimension,
    slots_of,
    tallies_of,
    unused_ids,
)
from placement_sched.planning.search.failover_room import FailoverRoom
from placement_sched.planning.search.no_worse import NoWorse
from placement_sched.planning.search.survival import Survival
from placement_sched.scheduling.gaps import GAPS
from placement_sched.scheduling.scheduler import Scheduler

# What `limited_by` says when the cluster would not survive even one copy.
SURVIVE = "survive"

# A count is good enough once it is within a share of one that failed. The share grows with the
# cost of a check, by so much for each resource, and has these limits.
_TOLERANCE_PER_RESOURCE, _TOLERANCES = 2e-6, (1e-4, 0.01)
# Up to this many resources a check may use the solver; past so many, a close call is slow.
_SMALL, _LARGE = 40, 8_000
# Every way to share one more copy among the hosts is checked, if there are no more than this.
_FEW_SHARES, _FEW_HOSTS = 100, 12
_MANY_COPIES = 2_000
# Past so many resources, even the first count takes too long for a caller who has cancelled.
_QUICKLY_COUNTED = 1_500


class HeadroomSearch:
    """`by_host` is the best placement so far. The scheduler must be a fork that nobody changes.

    The search ends early once `enough` copies fit.
    """

    def __init__(
        self,
        scheduler: Scheduler,
        size: Resource,
        restrictions: Restrictions,
        deadline: Deadline,
        enough: float = math.inf,
    ) -> None:
        self._scheduler, self._size, self._deadline = scheduler, size, deadline
        self._restrictions, self._enough = restrictions, enough
        self._state = state = scheduler.manager.session.state
        selector = scheduler.selector
        self._survival = Survival(selector, deadline, restrictions.survive, restrictions.by)
        self._judge = NoWorse(self._survival, state)
        # An HA manager does not look for room, so under one no host may be filled before the rest.
        self._is_ours = not restrictions.survive or self._survival.is_ours(state)
        probed, probe = state.copy(), size.replaced(id=next(unused_ids(state, size.id)))
        probed.put("resource", probe.id, probe)
        self.layout = layout = Layout(selector, probed, restrictions, newcomers=[probe.id])
        (self._unit,) = layout.newcomers
        slots = np.where(layout.open & layout.suitable(self._unit), slots_of(layout, self._unit), 0)
        self._slots = {n: s for n, s in zip(layout.names, slots.tolist(), strict=True) if s}
        # Whether a copy on one host can keep a copy off another.
        self._is_tied = bool(
            self._unit.tallies or self._unit.ties.apart or self._unit.ties.together
        )
        self._is_counted = not (layout.is_asked(self._unit) or self._is_tied)
        if self._is_counted and np.isinf(slots).any():
            raise InvalidInput("no enabled filter limits how many such resources a host takes")
        self._largest_block = 1
        self.by_host: dict[str, int] = {}
        self.at_most = self._bound(slots)
        self.limited_by = ""
        self.notes: list[str] = []

    @property
    def count(self) -> int:
        return sum(self.by_host.values())

    def run(self) -> None:
        if not self._restrictions.survive:
            filling = self._fill(self._slots, self._enough)
            self._learn_limit(filling)
            self.by_host = filling.by_host(filling.count)
        elif hiding_failovers(self.layout):
            self.limited_by = GAPS
        elif not self._must_stop():
            self._run_with_failovers()
        # What is hidden may be empty.
        if hidden := hiding_room(self.layout, self.layout.open) or (
            hiding_failovers(self.layout) if self._restrictions.survive else []
        ):
            self.at_most, self.notes = math.inf, [*(gap.text for gap in hidden), *self.notes]

    def _must_stop(self) -> bool:
        is_large = len(self._state.resources) > _QUICKLY_COUNTED
        return is_large and self._deadline.is_cancelled and self._deadline.is_up()

    def _run_with_failovers(self) -> None:
        lost = self._judge.lost_anyway
        if self._must_stop():
            return
        room = self._failover_room() if self._slots and self._is_ours else None
        if self._must_stop():
            return
        if not (room and self._begin_with_sums(room)):
            excused = len(lost.ids)
            if not self._survives_now():
                return
            room = room if len(lost.ids) == excused else None
        if not self._must_stop():
            self._search(room)
        self.notes += lost.notes()

    def _failover_room(self) -> FailoverRoom:
        state = self._judge.lost_anyway.excused(self._state)
        return FailoverRoom(self._survival, state, self._size, self._slots, self._deadline)

    def _begin_with_sums(self, room: FailoverRoom) -> bool:
        """Take a count that needs no search, so that there is one however soon time runs out.

        True if that also shows the cluster to survive as it is.
        """
        layout = self.layout
        if not self._is_counted or (counts := room.surely_safe(self._must_stop)) is None:
            return False
        is_plain = layout.online.all() and not (gaps_in(layout) or Votes(self._state).matter)
        if is_plain or self._survives_now():
            self.by_host = {n: int(c) for n, c in zip(layout.names, counts, strict=True) if c}
            return True
        return False

    def _search(self, room: FailoverRoom | None) -> None:
        filling = None
        # Placing many copies one by one is too slow to do twice.
        if self._is_counted or self.at_most <= _MANY_COPIES:
            with self._deadline.share(0.3):
                filling = self._fill(self._slots, self._enough)
            self._learn_limit(filling)
            if not filling.count:
                return
        room = room or self._failover_room()
        if self._is_ours:
            self._largest_block = room.largest_block
            with self._deadline.share(0.3):
                room.keep_for_likeliest()
        within_allowances = self._fill_around(room)
        if filling is None:
            self._learn_limit(within_allowances, room.allowances)
        fitting = (filling or within_allowances).count
        if room.at_most < self.at_most:
            self.at_most = room.at_most
            if room.at_most < fitting and room.scarcest:
                self.limited_by, self.notes = room.scarcest, []
        with self._deadline.share(0.85):  # a check that has begun takes a while to stop
            failed = self._narrow(room, within_allowances)
        self._try_every_share()
        if fitting and not self.count and (not self.at_most or (failed and failed.failures)):
            if room.at_most or not room.scarcest:
                self.limited_by = SURVIVE
            self.notes = [f"there is room for more, but not for {self._survival} as well"]
            if failed:
                self.notes.append(f"with one more, {failure_of(failed)}")

    def _fill_around(self, room: FailoverRoom) -> Filling:
        with self._deadline.share(0.55):
            return self._fill(room.allowances, min(room.estimate, self._enough))

    def _room_by_domain(self, crew: Crew) -> dict[int, float]:
        room = defaultdict[int, float](float)
        for name, slots in self._slots.items():
            room[crew.domains.item(self.layout.numbers[name])] += slots
        return room

    def _bound(self, slots: Floats) -> float:
        """The most copies that the stated constraints allow."""
        bounds = [float(slots.sum())]
        bounds += [max(self._room_by_domain(c).values(), default=0) for c in self._unit.crews]
        if self._unit.ties.together and self.layout.selector.moves_groups:
            # A group that is on no host yet ends up on one.
            return bounds[0] if len(self._unit.ties.group) > 1 else float(slots.max(initial=0))
        for tally in tallies_of(self._unit):
            domains, first = np.unique(tally.domains, return_index=True)
            spare = np.maximum(tally.most - tally.crowding(self._unit, NOWHERE)[first], 0)
            bounds.append(np.minimum(spare, np.bincount(tally.domains, slots)[domains]).sum())
        return min(bounds)

    def _survives_now(self) -> bool:
        now = self._judge.check_strictly(self._state)
        if now.status != "safe":
            self.limited_by, self.notes = SURVIVE, [self._survival.why_not_now(now)]
            self.at_most = 0 if now.failures else self.at_most
        return now.status == "safe"

    def _fill(self, allowances: dict[str, float], most: float) -> Filling:
        """The hosts with the most room come last, so the room that is left is in large pieces."""
        sign = -1 if self._unit.ties.together else 1  # but a group has to start on a large host
        order = sorted(self._slots, key=lambda name: sign * self._slots[name])
        for crew in self._unit.crews:  # and a gang in the domain that has the most room
            room = self._room_by_domain(crew)
            order.sort(key=lambda name: -room[crew.domains.item(self.layout.numbers[name])])
        allowances = {name: min(allowances[name], self._slots[name]) for name in order}
        size, evenly = self._size, not self._is_ours
        if self._is_counted:
            return CountedFilling(self._state, size, allowances, self._largest_block, evenly=evenly)
        return PlacedFilling(self._scheduler, size, allowances, most, self._deadline, evenly=evenly)

    def _learn_limit(self, filling: Filling, allowances: dict[str, float] | None = None) -> None:
        """Find what ends the filling: a filter that refuses hosts with room, or else the room."""
        layout, unit, scheduler = self.layout, self._unit, self._scheduler
        by_dimension = slots_by_dimension(layout.free, unit.load)
        taken, refused = filling.by_host(filling.count), list[str]()
        if isinstance(filling, PlacedFilling) and filling.is_whole:
            scheduler = filling.scheduler
            room = dict(zip(layout.names, by_dimension.min(axis=0, initial=np.inf), strict=True))
            room = {name: min(most, (allowances or room)[name]) for name, most in room.items()}
            refused = [name for name in self._slots if taken.get(name, 0) < room[name]]
            if (
                allowances is None
                and layout.opaque_by_host
                and not (layout.assigned or self._is_tied)
            ):
                # What one host takes changes nothing for another, so this is all there is.
                self._slots = dict(taken)
                self.at_most = filling.count
        suited = layout.open & layout.suitable(unit)
        if not self._slots and not refused:
            roomy = layout.open & (by_dimension.min(axis=0, initial=np.inf) > 0)
            if not suited.any() or (roomy & suited).any():
                refused = list(itertools.compress(layout.names, roomy))
        if len(by_dimension) and layout.open.any():
            first_out = by_dimension[:, suited if suited.any() else layout.open].argmin(axis=0)
            self.limited_by = layout.dimensions[np.bincount(first_out).argmax()].name
        if not filling.count or 2 * len(refused) > len(self._slots):
            self._name_refusal(scheduler, refused)
        if not filling.count:
            self.limited_by = next(self._classes_too_small(), self.limited_by)

    def _classes_too_small(self) -> Iterator[str]:
        """The classes of which the size asks more than any host has installed."""
        shared = self._state.providers.shared_classes
        for cls, amount in self._size.demand.items():
            if cls not in shared and all(h.capacity[cls] < amount for h in self.layout.hosts):
                yield cls

    def _name_refusal(self, scheduler: Scheduler, hosts: list[str]) -> None:
        """Take the limit from the filter that refuses the most of these hosts, or of all."""
        state = scheduler.manager.session.state
        fresh = self._size.replaced(id=next(unused_ids(state, self._size.id)))
        if self._size.id not in state.resources and self._size.id not in state.index.of:
            fresh = self._size
        verdicts = scheduler.explain(fresh, exclude=self._restrictions.exclude).hosts
        wanted = set(hosts)
        verdicts = tuple(v for v in verdicts if v.filters and (v.host in wanted or not wanted))
        if not verdicts:
            self.limited_by = self.limited_by or "hosts"
            return
        [(name, _)] = Counter(name for each in verdicts for name in each.filters).most_common(1)
        example = next(verdict for verdict in verdicts if name in verdict.filters)
        self.notes.append(f"{example.host} takes no more: {'; '.join(example.reasons)}")
        if hosts or not self.limited_by:
            self.limited_by = name

    def _check(self, filling: Filling, count: int) -> Resilience:
        """Judge the first copies of a filling, and keep them if they are safe."""
        state = filling.state_with(count)
        with self._deadline.share(0.8):
            result = self._judge.check_strictly(state, quick=len(state.resources) > _SMALL)
        if result.status == "safe" and count > self.count:
            self.by_host = filling.by_host(count)
        return result

    def _narrow(self, room: FailoverRoom, filling: Filling) -> Resilience | None:
        """Close in on the most that survive within the allowances. Returns the last that failed."""
        tolerance = np.clip(_TOLERANCE_PER_RESOURCE * len(self._state.resources), *_TOLERANCES)
        failed, too_many = None, math.inf
        while not self._deadline.is_up():
            top = int(min(filling.count, room.estimate, self._enough))
            too_many = min(too_many, top + 1)
            precision = max(1, top * tolerance)
            # The very top is always worth one try, unless a check is slow.
            may_settle = failed is not None or len(self._state.resources) > _LARGE
            if too_many - self.count <= (precision + (precision > 1) if may_settle else 1):
                break
            if not self._is_ours and too_many <= top:
                margin = math.inf
            elif too_many <= top:  # the answer is usually near the top: step down ever faster
                margin = max(4 * (top - too_many), precision)
            else:
                margin = self._margin(room, top, precision)
            count = max(top - int(min(margin, top)), (self.count + int(too_many)) // 2)
            count = min(count, int(too_many) - 1)
            if (result := self._check(filling, count)).status == "safe":
                continue
            failed = result
            if self._is_ours and result.failures and room.keep_for(result.failures[0].lost):
                filling = self._fill_around(room)
            else:
                too_many = count
        return failed

    def _margin(self, room: FailoverRoom, top: int, precision: float) -> float:
        """How far below the top to try while nothing has failed.

        Where a close call might use up all the time, a lower count is made sure of first.
        """
        resources = len(self._state.resources)
        if top >= self._enough:
            return 0
        if room.asks_filters and resources + top > _SMALL:
            return (top - self.count) // 4
        if resources + top * (not self._is_counted) > _LARGE:
            return precision if self.count else 4 * precision
        return 0

    def _try_every_share(self) -> None:
        """In a small cluster, look for one more in every way. If none survives, that is a proof."""
        if len(self._slots) > _FEW_HOSTS or len(self._state.resources) + self.count > _SMALL:
            return
        while self.count < min(self.at_most, self._enough):
            wanted = self.count + 1
            slots = [min(each, wanted) for each in self._slots.values()]
            shares = list(itertools.islice(shares_of(wanted, slots), _FEW_SHARES + 1))
            is_proof = len(shares) <= _FEW_SHARES and not self.layout.opaque
            if len(shares) > _FEW_SHARES:
                now = [self.by_host.get(name, 0) for name in self._slots]
                shares = list(map(tuple, now + np.eye(len(now), dtype=np.intp)))
            for share in shares:
                if self._deadline.is_up():
                    return
                filling = self._fill(dict(zip(self._slots, share, strict=True)), wanted)
                if filling.count == wanted:
                    status = self._check(filling, wanted).status
                    is_proof &= status == "unsafe"
                    if status == "safe":
                        break
            else:
                if is_proof and not self._deadline.cut_short:
                    self.at_most = self.count
                return
