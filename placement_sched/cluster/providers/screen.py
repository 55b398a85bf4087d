"""Which hosts can meet some wants, worked out for all hosts at once.

Each want is first tried alone. That settles it unless wants compete for a class or lie within
several providers. Then a greedy choice proves most hosts fit, counting proves most others full,
and the few that are left are in doubt, for the exact search.
"""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from placement_sched.cluster.providers.matrices import ProviderMatrices
from placement_sched.cluster.providers.wants import Want
from placement_sched.framework.table import Floats, Mask


class Screened(NamedTuple):
    """A want, the number of the one that it lies within, and the hosts where it needs providers."""

    want: Want
    within: int | None
    applies: Mask | None


def suitable(matrices: ProviderMatrices, want: Want, room: str) -> Mask:
    """The providers that could each meet a want alone. `room` names the matrix of what is free."""
    able = np.zeros(matrices.shape, np.bool_)
    lines = matrices.lines(*want.size)
    for number, (cls, amount) in enumerate(want.size.items()):
        there = matrices.get(room if cls in want.takes else "capacity", cls)[lines]
        if number:
            able[lines] &= there >= amount
        else:
            np.greater_equal(there, amount, out=able[lines])
    for trait in want.need.requires:
        able[lines] &= matrices.get("trait", trait)[lines]
    return able


def _at_least(able: Mask, count: int) -> Mask:
    if count == 1:
        return np.logical_or.reduce(able, axis=0)  # type: ignore[no-any-return]
    kind = np.uint8 if len(able) < 256 else np.uint16
    return np.add.reduce(able.view(np.uint8), 0, kind) >= count  # type: ignore[no-any-return]


class Screen:
    """`host_free` is what each host as a whole has left of the shared classes."""

    def __init__(
        self,
        matrices: ProviderMatrices,
        wanted: Sequence[Screened],
        host_free: Mapping[str, Floats],
        room: str = "room",
    ) -> None:
        self._matrices, self._wanted, self._host_free = matrices, wanted, host_free
        self._able = [suitable(matrices, each.want, room) for each in wanted]
        self._exact = True
        # The hosts that may fit: all that do, and perhaps more.
        self.possible = np.ones(matrices.shape[1], np.bool_)
        for number in reversed(range(len(wanted))):
            self._try_alone(number)

    def _try_alone(self, number: int) -> None:
        (want, within, applies), able = self._wanted[number], self._able[number]
        for cls, amount in want.from_host.items() if self._host_free else ():
            able &= self._matrices.get("shared", None) | (self._host_free[cls] >= amount)
        if within is None or self._wanted[within].want.need.count > 1:
            enough = _at_least(able, want.need.count)
            self.possible &= enough if applies is None else enough | ~applies
            self._exact &= within is None
            return
        parents = self._able[within]
        for line in np.flatnonzero(parents.any(axis=1)).tolist():
            below = able & self._matrices.get("under", line)
            below[line] = able[line]
            parents[line] &= _at_least(below, want.need.count)

    def doubtful(self) -> list[int]:
        """Narrow `possible`, and return those of its rows that only the exact search can judge."""
        uses: dict[str, int] = {}
        for want, _, _ in self._wanted:
            for cls in want.takes:
                uses[cls] = uses.get(cls, 0) + (want.need.count if cls in want.from_host else 1)
        contested = [cls for cls, times in uses.items() if times > 1]
        if (self._exact and not contested) or not self.possible.any():
            return []
        rows = np.flatnonzero(self.possible & ~self._greedy(contested))
        for cls in contested if len(rows) else ():
            self.possible[rows[self._overfull(cls, rows)]] = False
        found: list[int] = rows[self.possible[rows]].tolist()
        return found

    def _greedy(self, contested: Sequence[str]) -> Mask:
        """The hosts on which each want, largest first, can take the first providers that fit."""
        matrices, fits = self._matrices, self.possible.copy()
        spans = {cls: matrices.lines(cls) for cls in contested}
        free = {cls: matrices.get("free", cls)[span].copy() for cls, span in spans.items()}
        host_free = {cls: column.copy() for cls, column in self._host_free.items()}
        taken: dict[int, Mask] = {}
        for number in sorted(range(len(self._wanted)), key=self._turn):
            want, within, applies = self._wanted[number]
            able = self._able[number] if within is None else self._below(taken[within], number)
            missing = np.full(len(fits), want.need.count, np.uint8)
            if applies is not None:
                missing *= applies
            chosen = taken[number] = np.zeros_like(able)
            for line in np.flatnonzero(able.any(axis=1)).tolist():
                lines = {c: free[c][line - spans[c].start] for c in want.takes if c in free}
                take = able[line] & (missing > 0)
                for cls, there in lines.items():
                    take &= there >= want.takes[cls]
                for cls, there in lines.items():
                    there -= take * float(want.takes[cls])
                for cls, amount in want.from_host.items():
                    host_free[cls] -= (take & ~matrices.get("shared", None)[line]) * float(amount)
                chosen[line] = take
                missing -= take
            fits &= missing == 0
        for column in host_free.values():
            fits &= column >= 0
        return fits

    def _turn(self, number: int | None) -> tuple[tuple[int, int], ...]:
        if number is None:
            return ()
        want, within, _ = self._wanted[number]
        return (*self._turn(within), (-max(want.size.values()), number))

    def _below(self, parents: Mask, number: int) -> Mask:
        below = parents.copy()
        for line in np.flatnonzero(parents.any(axis=1)).tolist():
            below |= self._matrices.get("under", line) & parents[line]
        return below & self._able[number]

    def _overfull(self, cls: str, rows: NDArray[Any]) -> Mask:
        """Where, for some size, the wants at least as large exceed the room in number or in sum."""
        free = self._matrices.get("free", cls)[self._matrices.lines(cls)][:, rows]
        wanted = [each for each in self._wanted if cls in each.want.takes]
        number, total, full = np.zeros(len(rows)), np.zeros(len(rows)), np.zeros(len(rows), bool)
        for want, _, applies in sorted(wanted, key=lambda each: -each.want.takes[cls]):
            size = want.takes[cls]
            picks = want.need.count * (1.0 if applies is None else applies[rows])
            number, total = number + picks, total + picks * float(size)
            full |= number > np.floor(free / size).sum(axis=0)
            full |= total > (free * (free >= size)).sum(axis=0)
        return full
