"""Which hosts would take a unit if they were empty: the filters' answers that no move changes."""

from collections.abc import Hashable, Iterator

import numpy as np

from placement_sched.cluster.rules.ties import Ties
from placement_sched.framework.answers import BOOL, call, checked
from placement_sched.framework.table import Mask
from placement_sched.model import Resource
from placement_sched.planning.problem.declarations import Declarations
from placement_sched.planning.problem.forked_chain import ForkedChain
from placement_sched.planning.problem.unit import SPLIT, Unit
from placement_sched.support.loader import blamed

# Resources that agree in all of this suit the same hosts: their mode, their host rules, the host
# that one must stay on so as not to restart, and then what each allowance's `alike` returns.
_Keys = tuple[Hashable, ...]
_FIRST_LIKENESS = 3


class Suitability:
    """Asks once and remembers. Equal masks are one shared array, so never change one.

    Without `restarts`, a resource that a move would restart suits only the host that it is on.
    """

    def __init__(self, forked: ForkedChain, declared: Declarations, *, restarts: bool) -> None:
        self._forked, self._restarts = forked, restarts
        self._allowances = declared.allowances
        self._alike = [allowance.alike for _, allowance, _ in declared.allowances]
        self._fixed = tuple(declared.fixed)
        self._hosts = np.arange(len(forked.names))
        self._online = forked.state.hosts.online[forked.rows]
        self._shared: dict[bytes, Mask] = {}
        self._answers: dict[Hashable, Mask | None] = {}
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
                mask = mask & self._of_member(self._at(member, place), unit.ties)[0]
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
        return member.replaced(host=self._forked.names[place])

    def _moves_alike(self, unit: Unit) -> bool:
        """False if its first move is special: it gathers a group, or may be a recovery."""
        return unit.origin >= 0 and self._online.item(unit.origin)

    def _statements(self, unit: Unit) -> tuple[Mask, Mask | None]:
        """The hosts that the statements allow, and those on which none calls the unit a fault."""
        if (found := self._stated.get(unit.index)) is not None:
            return found
        if len(unit.members) == 1:
            found = self._of_member(unit.members[0], unit.ties)
        else:
            answers = [self._of_member(member, unit.ties) for member in unit.members]
            masks = [mask for mask, _ in answers]
            if unit.origin == SPLIT:  # a member that is there already is not asked
                masks = [m | (self._hosts == at) for m, at in zip(masks, unit.starts, strict=True)]
            sound = [mask for _, mask in answers if mask is not None]
            allowed = self._share(np.logical_and.reduce(masks))
            found = allowed, np.logical_and.reduce(sound) if sound else None
        self._stated[unit.index] = found
        return found

    def _of_member(self, member: Resource, ties: Ties) -> tuple[Mask, Mask | None]:
        try:
            keys = self._keys_of(member, ties)
            found = self._by_keys.get(keys)
        except Exception:
            for name, allowance, _ in self._allowances:  # again, to say whose key it was
                with blamed(f"filter {name!r}"):
                    hash(allowance.alike(member))
            raise
        if found is not None:
            return found
        allowed, sound = self._online, None
        for n, (_, allowance, binds) in enumerate(self._allowances):
            if (mask := self._answer(n, keys, member)) is not None:
                allowed = allowed & mask if binds else allowed
                if allowance.fault:
                    sound = mask if sound is None else sound & mask
        if keys[_FIRST_LIKENESS - 1]:
            allowed = allowed & self._forked.state.hosts.among([member.host])[self._forked.rows]
        found = self._by_keys[keys] = self._share(allowed), sound
        return found

    def _keys_of(self, member: Resource, ties: Ties) -> _Keys:
        mode = self._forked.mode_of(member)
        stays_on = member.host if mode == "relocate" and not self._restarts else None
        rules = tuple(rule.name for rule in ties.host_rules) if ties.host_rules else ()
        return (mode, rules, stays_on, *[alike(member) for alike in self._alike])

    def _answer(self, n: int, keys: _Keys, member: Resource) -> Mask | None:
        """What one allowance says of a resource; None if it refuses no host."""
        key = n, *keys[:2], keys[_FIRST_LIKENESS + n]
        if key not in self._answers:
            (name, allowance, _), forked = self._allowances[n], self._forked
            request, mask = forked.lone_request(member), None
            if allowance.where is None:
                mask = forked.passing(request, (name,))
            else:
                with blamed(f"filter {name!r}"):
                    answer = allowance.where(request)
                if answer is not None:
                    mask = checked(f"filter {name!r}", answer, self._hosts.shape, BOOL)[forked.rows]
            self._answers[key] = None if mask is None or mask.all() else mask
        return self._answers[key]

    def is_sound(self, unit: Unit) -> bool:
        """A quick test that `faults` would find none."""
        sound = self._statements(unit)[1]
        return sound is None or all(map(sound.item, unit.starts))

    def faults(self, unit: Unit) -> dict[int, str]:
        """The hosts that the unit starts on although a filter wants it off them, with why."""
        if self.is_sound(unit):
            return {}
        reasons = {
            host: next(filter(None, self._faults_on(unit, host)), None) for host in unit.starts
        }
        return {host: why for host, why in reasons.items() if why}

    def _faults_on(self, unit: Unit, host: int) -> Iterator[str]:
        forked = self._forked
        (view,) = forked.state.hosts.views([forked.rows.item(host)])
        for member in unit.members:
            keys, request = self._keys_of(member, unit.ties), forked.lone_request(member)
            for n, (name, allowance, _) in enumerate(self._allowances):
                mask = self._answer(n, keys, member)
                refused = mask is not None and not mask[host]
                if refused and allowance.fault:
                    yield call(f"filter {name!r}", allowance.fault, view, request) or ""

    def _share(self, mask: Mask) -> Mask:
        return self._shared.setdefault(mask.tobytes(), mask)
