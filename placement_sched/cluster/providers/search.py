"""The exact search for an assignment on one host. It knows only numbers.

Providers are lines, numbered as on their host. The search takes the picks in order and tries each
one's lines in order, so its first try is the greedy choice. Only after a dead end does it begin to
prune: by counting, by skipping providers that are alike, and by remembering states that failed.
"""

from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from typing import NamedTuple

# A search gives up after this much work, which takes about half a second.
MAX_WORK = 1_000_000

# By class, what is free on each line.
Free = dict[str, list[int]]


class Pick(NamedTuple):
    """One provider to choose. A need with a count of n makes n picks in a row."""

    need: int
    lines: Sequence[int]
    takes: Mapping[str, int]
    # What it takes from the host as a whole, unless its provider is shared.
    from_host: Mapping[str, int]
    # The need under one of whose providers it must lie.
    within: int | None


class GaveUp(Exception):
    """The search reached its limit before it found an assignment or proved that there is none."""


class AssignmentSearch:
    """`above` gives each line's ancestors, and lines from `shared_from` on are shared.

    `accept` has the last word on what an assignment leaves free.
    """

    def __init__(
        self,
        picks: Sequence[Pick],
        free: Free,
        host_free: Mapping[str, int],
        above: Sequence[Sequence[int]],
        shared_from: int,
        accept: Callable[[Free], bool] | None = None,
    ) -> None:
        self._picks, self._above, self._shared_from = picks, above, shared_from
        self._free = {cls: amounts.copy() for cls, amounts in free.items()}
        self._host_free, self._accept = dict(host_free), accept
        self._chosen: list[int] = []
        self._of_need: dict[int, list[int]] = {pick.need: [] for pick in picks}
        self._failed: set[Hashable] = set()
        self._kinds: list[int] = []
        self._work = 0

    def run(self, limit: int = MAX_WORK) -> list[int] | None:
        """The line of each pick, or None if there is no assignment."""
        picks, chosen = self._picks, self._chosen
        if not picks:
            return [] if self._accept is None or self._accept(self._free) else None
        stack = [self._options()]
        while stack:
            if len(chosen) == len(stack):
                self._book(chosen[-1], -1)
            line = next(stack[-1], None)
            if line is None:
                stack.pop()
                if stack and not self._kinds:
                    self._kinds = self._find_kinds()
                    while chosen:
                        self._book(chosen[-1], -1)
                    stack = [self._options()]
                continue
            self._book(line, 1)
            if len(chosen) < len(picks):
                stack.append(self._options())
            elif self._accept is None or self._accept(self._free):
                return chosen
            if self._kinds:
                self._work += len(self._above) * (len(picks) - len(chosen) + 4)
                if self._work > limit:
                    raise GaveUp
        return None

    def _book(self, line: int, sign: int) -> None:
        if sign < 0:
            self._chosen.pop()
        pick = self._picks[len(self._chosen)]
        if sign > 0:
            self._chosen.append(line)
            self._of_need[pick.need].append(line)
        else:
            self._of_need[pick.need].pop()
        for cls, amount in pick.takes.items():
            self._free[cls][line] -= sign * amount
        for cls, amount in pick.from_host.items() if line < self._shared_from else ():
            self._host_free[cls] -= sign * amount

    def _options(self) -> Iterator[int]:
        """The lines that the next pick can take."""
        index = len(self._chosen)
        pick, lines = self._picks[index], self._picks[index].lines
        taken = self._of_need[pick.need]
        if taken and self._picks[index - 1] is pick:  # the order within a need does not matter
            lines = lines[lines.index(taken[-1]) + 1 :]
        options = (line for line in lines if line not in taken and self._fits(pick, line))
        if not self._kinds:
            yield from options
            return
        states = self._states(index)
        key = None if taken else (index, *sorted(states), *self._host_free.values())
        if key in self._failed or self._is_hopeless(index):
            return
        tried = set()
        for line in options:
            if states[line] not in tried:
                tried.add(states[line])
                yield line
        if key is not None:
            self._failed.add(key)

    def _fits(self, pick: Pick, line: int) -> bool:
        if not self._has_room(pick, line):
            return False
        if pick.within is None:
            return True
        parents = self._of_need[pick.within]
        return line in parents or any(other in parents for other in self._above[line])

    def _has_room(self, pick: Pick, line: int) -> bool:
        for cls, amount in pick.takes.items():
            if self._free[cls][line] < amount:
                return False
        return line >= self._shared_from or all(
            self._host_free[cls] >= amount for cls, amount in pick.from_host.items()
        )

    def _find_kinds(self) -> list[int]:
        """The same number for lines that no pick can tell apart but by what is free on them."""
        nested = any(pick.within is not None for pick in self._picks)
        parents = {line for lines in self._above for line in lines} if nested else set()
        allowed = [set(lines) for lines in {tuple(pick.lines) for pick in self._picks}]
        kinds: dict[Hashable, int] = {}
        return [
            kinds.setdefault(
                (
                    line >= self._shared_from,
                    line if line in parents else tuple(above) if nested else None,
                    *(line in lines for lines in allowed),
                ),
                len(kinds),
            )
            for line, above in enumerate(self._above)
        ]

    def _states(self, index: int) -> list[tuple[int, ...]]:
        """For each line, all that matters to the picks from `index` on."""
        rest = self._picks[index:]
        columns: list[Sequence[int]] = [self._kinds]
        for cls, free in self._free.items():
            sizes = [pick.takes[cls] for pick in rest if cls in pick.takes]
            if self._accept is not None:
                columns.append(free)
            elif sizes:
                least, total = min(sizes), sum(sizes)
                columns.append([0 if amount < least else min(amount, total) for amount in free])
        for need in sorted({pick.within for pick in rest if pick.within is not None}):
            columns.append([line in self._of_need[need] for line in range(len(self._kinds))])
        return list(zip(*columns, strict=True))

    def _is_hopeless(self, index: int) -> bool:
        """Whether counting alone shows that the picks from `index` on cannot all be met."""
        by_class: dict[str, list[tuple[int, set[int]]]] = {}
        previous, usable, wanted = None, set[int](), 0
        for pick in self._picks[index:]:
            if pick is not previous:
                taken = self._of_need[pick.need]
                usable = {n for n in pick.lines if n not in taken and self._has_room(pick, n)}
                previous, wanted = pick, 0
            if (wanted := wanted + 1) > len(usable):
                return True
            for cls, amount in pick.takes.items():
                by_class.setdefault(cls, []).append((amount, usable))
        return any(_overfull(self._free[cls], sizes) for cls, sizes in by_class.items())


def _overfull(free: Sequence[int], sizes: list[tuple[int, set[int]]]) -> bool:
    """Whether, for some size, those at least as large exceed their lines in number or in sum."""
    sizes.sort(key=lambda size: -size[0])
    lines: set[int] = set()
    total = 0
    for number, (amount, usable) in enumerate(sizes, 1):
        lines |= usable
        total += amount
        if number < len(sizes) and sizes[number][0] == amount:
            continue
        rooms = [free[line] for line in lines]
        if total > sum(rooms) or number > sum(room // amount for room in rooms):
            return True
    return False
