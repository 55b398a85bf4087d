"""Which hosts would take a unit if they were empty: the filters' answers that no move changes."""

from collections.abc import Hashable, Iterator

import numpy as np

from placement_sched.cluster import transitions
from placement_sched.cluster.request import Request
from placement_sched.framework.answers import BOOL, call, checked
from placement_sched.framework.table import Mask
from placement_sched.model import Resource
from placement_sched.model.value import replaced
from placement_sched.planning.problem.declarations import Declarations
from placement_sched.planning.problem.forked_chain import ForkedChain
from placement_sched.planning.problem.unit import SPLIT, Unit
from placement_sched.support.loader import failure


class Suitability:
    """Asks once and remembers. Equal masks are one shared array, so never change one.

    Without `restarts`, a resource that a move would restart suits only the host that it is on.
    """

    def __init__(self, forked: ForkedChain, declared: Declarations, *, restarts: bool) -> None:
        self._forked, self._restarts = forked, restarts
        self._allowances = declared.allowances
        self._keys = [allowance.alike for _, allowance, _ in declared.allowances]
        self._fixed = tuple(declared.fixed)
        self._hosts = np.arange(len(forked.names))
        self._online = forked.state.hosts.online[forked.rows]
        self._shared: dict[bytes, Mask] = {}
        self._answers: dict[tuple[int, Hashable], Mask | None] = {}
        self._by_keys: dict[Hashable, tuple[Mask, Mask | None]] = {}
        self._by_place: dict[tuple[int, int], Mask] = {}
        self._stated: dict[int, tuple[Mask, Mask | None]] = {}

    @property
    def depends_on_source(self) -> bool:
        """Whether a unit may be suited to other hosts once it has moved."""
        return bool(self._fixed)

    def of(self, unit: Unit, place: int) -> Mask:
        """Where the unit may go from a place."""
        if not self._fixed and (place == unit.origin or self._moves_alike(unit)):
            return self._statements(unit)[0]
        if (mask := self._by_place.get((unit.index, place))) is None:
            mask = self._by_place[unit.index, place] = self._worked_out(unit, place)
        return mask

    def stated(self, unit: Unit) -> Mask:
        """Where the stated constraints let the unit go, from wherever it may come to be."""
        return self._statements(unit)[0]

    def _worked_out(self, unit: Unit, place: int) -> Mask:
        mask = stated = self._statements(unit)[0]
        moved = place != unit.origin
        if moved and not self._moves_alike(unit):
            for member in unit.members:
                mask = mask & self._of_member(self._at(member, place))[0]
        if self._fixed:
            lead = self._at(unit.members[0], place) if moved else unit.members[0]
            mask = mask & self._fixed_answer(unit, lead, place)
        return mask if mask is stated else self._share(mask)

    def _fixed_answer(self, unit: Unit, lead: Resource, place: int) -> Mask:
        forked = self._forked
        if len(unit.members) == 1:
            return forked.passing(forked.lone_request(lead), self._fixed)
        # The rest of the group is read from the fork, so it must be there for the moment.
        values = forked.values(unit)
        forked.show(unit, place)
        mask = forked.passing(forked.request(lead), self._fixed)
        if place == SPLIT:  # on the first member's host, another one leads
            first = unit.starts[0]
            other = unit.members[unit.movers(place, first)[0]]
            mask[first] = forked.passing(forked.request(other), self._fixed)[first]
        forked.put(values)
        return mask

    def _at(self, member: Resource, place: int) -> Resource:
        return replaced(member, host=self._forked.names[place])

    def _moves_alike(self, unit: Unit) -> bool:
        """False if its first move is special: it gathers a group, or may be a recovery."""
        return unit.origin >= 0 and self._online.item(unit.origin)

    def _statements(self, unit: Unit) -> tuple[Mask, Mask | None]:
        """The hosts that the statements allow, and those on which none calls the unit a fault."""
        if (found := self._stated.get(unit.index)) is not None:
            return found
        answers = [self._of_member(member) for member in unit.members]
        if len(answers) > 1:
            masks = [mask for mask, _ in answers]
            if unit.origin == SPLIT:  # a member that is there already is not asked
                masks = [m | (self._hosts == at) for m, at in zip(masks, unit.starts, strict=True)]
            sound = [mask for _, mask in answers if mask is not None]
            allowed = self._share(np.logical_and.reduce(masks))
            answers = [(allowed, np.logical_and.reduce(sound) if sound else None)]
        self._stated[unit.index] = answers[0]
        return answers[0]

    def _of_member(self, member: Resource) -> tuple[Mask, Mask | None]:
        request = self._forked.lone_request(member)
        stays = None if self._restarts or not self.would_restart(member) else member.host
        try:
            keys = (stays, *[alike(request) for alike in self._keys])
            found = self._by_keys.get(keys)
        except Exception:
            for name, allowance, _ in self._allowances:  # to say whose key it was
                call(f"filter {name!r}", _hashed, allowance.alike, request)
            raise
        if found is None:
            allowed, sound = self._online, None
            for n, (_, allowance, binds) in enumerate(self._allowances):
                if (mask := self._answer(n, keys[n + 1], request)) is not None:
                    allowed = allowed & mask if binds else allowed
                    if allowance.fault:
                        sound = mask if sound is None else sound & mask
            if stays:
                allowed = allowed & self._forked.state.hosts.among([stays])[self._forked.rows]
            found = self._by_keys[keys] = self._share(allowed), sound
        return found

    def would_restart(self, member: Resource) -> bool:
        """Whether a move would interrupt it. One whose host is offline is down already."""
        state = self._forked.state
        return member.host is not None and transitions.effective_mode(state, member) == "relocate"

    def _answer(self, n: int, key: Hashable, request: Request) -> Mask | None:
        if (n, key) not in self._answers:
            (name, allowance, _), forked = self._allowances[n], self._forked
            mask: Mask | None = None
            if allowance.where is None:
                mask = forked.passing(request, (name,))
            else:
                try:
                    answer = allowance.where(request)
                except Exception as error:
                    raise failure(f"filter {name!r}", error) from error
                if answer is not None:
                    mask = checked(f"filter {name!r}", answer, self._hosts.shape, BOOL)[forked.rows]
            self._answers[n, key] = None if mask is None or mask.all() else mask
        return self._answers[n, key]

    def faults(self, unit: Unit) -> dict[int, str]:
        """The hosts that the unit starts on although a filter wants it off them, with why."""
        sound = self._statements(unit)[1]
        if sound is None or all(map(sound.item, unit.starts)):
            return {}
        reasons = {host: next(self._faults_on(unit, host), None) for host in unit.starts}
        return {host: why for host, why in reasons.items() if why}

    def _faults_on(self, unit: Unit, host: int) -> Iterator[str]:
        forked = self._forked
        (view,) = forked.state.hosts.views([forked.rows.item(host)])
        for request in map(forked.lone_request, unit.members):
            for n, (name, allowance, _) in enumerate(self._allowances):
                mask = allowance.fault and self._answer(n, allowance.alike(request), request)
                if allowance.fault and isinstance(mask, np.ndarray) and not mask[host]:
                    yield from filter(
                        None, [call(f"filter {name!r}", allowance.fault, view, request)]
                    )

    def _share(self, mask: Mask) -> Mask:
        return self._shared.setdefault(mask.tobytes(), mask)


def _hashed(alike: object, request: Request) -> int:
    assert callable(alike)
    return hash(alike(request))
