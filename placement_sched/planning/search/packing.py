"""Vector bin packing on arrays: as many items as possible, on as few hosts as possible.

A greedy pass gives a first packing. The search then asks for one step more, by adding an item that
was left out or by closing a host, which overloads some hosts. It mends them with moves and swaps.
An overload weighs more the longer it lasts, and that drives the search out of dead ends.
"""

import random
from collections.abc import Callable, Iterable, Iterator

import numpy as np

from placement_sched.framework.table import Floats, Mask, Rows
from placement_sched.planning.search.packing_problem import LEFT_OUT, PackingProblem

# One try at mending ends after this many steps for each item, within these limits.
_STEPS_PER_ITEM, _FEWEST_STEPS, _MOST_STEPS = 25, 60, 3_000
# The search ends after this many tries in a row have failed.
_PATIENCE = 5
# One step weighs about this many of the host's own items against so many others.
_OWN_ITEMS, _OTHER_ITEMS = 12, 300
# For how many steps an item stays where it was sent.
_REST = 3


class PackingSearch:
    """Finds ever better packings. Each is an array of every item's host, or `LEFT_OUT`."""

    def __init__(self, problem: PackingProblem, must_stop: Callable[[], bool]) -> None:
        self._problem, self._must_stop = problem, must_stop
        self._chance = random.Random(0)
        self._sizes, self._room = problem.sizes, problem.room
        # Turns amounts into shares of the roomiest host, so that classes can be added up.
        self._scale = 1 / np.maximum(self._room.max(axis=0, initial=0), 1)
        scarcity = self._sizes.sum(axis=0) * self._scale
        self._worth = self._scale * scarcity / max(scarcity.sum(), 1e-12)
        self._bulk = self._sizes @ self._worth
        self._adopt(np.full(len(self._sizes), LEFT_OUT))

    def packings(self) -> Iterator[Rows]:
        """Each places more items than the one before, or as many on fewer hosts."""
        best = self._first_packing()
        yield best
        for change in (self._add_item, self._close_host):
            failures = 0
            while failures < _PATIENCE and not self._must_stop():
                self._adopt(best)
                hosts = change(failures)
                if hosts is not None and self._mend(hosts):
                    best, failures = self._where.copy(), 0
                    yield best
                else:
                    failures += 1

    def _adopt(self, where: Rows) -> None:
        self._where, self._free = where.copy(), self._room.copy()
        placed = np.flatnonzero(where != LEFT_OUT)
        np.subtract.at(self._free, where[placed], self._sizes[placed])
        self._spare = [cap.spare.copy() for cap in self._problem.caps]
        for item in self._problem.caps_of:
            self._count(item, where[item], 1)

    def _put(self, item: int, host: int) -> None:
        old, size = self._where.item(item), self._sizes[item]
        if old != LEFT_OUT:
            self._free[old] += size
        if host != LEFT_OUT:
            self._free[host] -= size
        self._count(item, old, -1)
        self._count(item, host, 1)
        self._where[item] = host

    def _count(self, item: int, host: int, sign: int) -> None:
        for number, weight in self._problem.caps_of.get(item, ()) if host != LEFT_OUT else ():
            self._spare[number][self._problem.caps[number].domains[host]] -= sign * weight

    def _permitted(self, item: int) -> Mask:
        """Where an item that is on no host may go, whether or not there is room."""
        problem = self._problem
        mask: Mask = problem.allowed[problem.kinds[item]]
        for number, weight in problem.caps_of.get(item, ()):
            mask = mask & (self._spare[number][problem.caps[number].domains] >= weight)
        return mask

    def _used(self) -> Mask:
        return np.bincount(self._where + 1, minlength=len(self._room) + 1)[1:] > 0

    def _first_packing(self) -> Rows:
        """Those with hardly a choice first, then the largest first."""
        problem = self._problem
        choices = problem.choices
        hardest_first = np.lexsort((-self._bulk, np.minimum(choices, 3)))
        packing = self._greedy(hardest_first)
        if (packing[choices > 0] == LEFT_OUT).any():
            # When not everything fits, leaving the largest out places the most.
            smallest_first = hardest_first[choices[hardest_first] > 0][::-1]
            totals = np.cumsum(self._sizes[smallest_first], axis=0)
            fitting = int((totals <= self._room.sum(axis=0)).all(axis=1).sum())
            other = self._greedy([*smallest_first[:fitting][::-1], *smallest_first[fitting:]])
            return min(packing, other, key=lambda where: np.count_nonzero(where == LEFT_OUT))
        return packing

    def _greedy(self, order: Iterable[int]) -> Rows:
        """Put each on the fullest used host that takes it, or else on the roomiest new one."""
        self._adopt(np.full(len(self._sizes), LEFT_OUT))
        free = self._room.T.copy()  # by class, which is quicker to compare
        roominess = self._room @ self._worth
        # A used host scores below zero, a new one above. Of like hosts, a busy one goes first.
        score = 2 * roominess.max(initial=0) + 1 - roominess - 1e-9 * self._problem.busy
        ceiling = roominess.max(initial=0) + 1
        for count, item in enumerate(order):
            if count % 256 == 255 and self._must_stop():
                break
            size = self._sizes[item]
            fits = self._permitted(item) & (free >= size[:, None]).all(axis=0)
            if fits.any():
                host = int(np.where(fits, score, np.inf).argmin())
                self._put(item, host)
                free[:, host] -= size
                score[host] = free[:, host] @ self._worth - ceiling
        return self._where

    def _add_item(self, failures: int) -> Mask | None:
        """Force in one of the smallest items that are left out. Returns the hosts to use."""
        problem = self._problem
        waiting = np.flatnonzero(self._where == LEFT_OUT)
        waiting = waiting[problem.choices[waiting] > 0]
        waiting = waiting[(self._sizes[waiting] <= self._free.sum(axis=0)).all(axis=1)]
        if not len(waiting) or np.count_nonzero(self._where != LEFT_OUT) == problem.most_items:
            return None
        item = waiting[np.argsort(self._bulk[waiting], kind="stable")[failures % len(waiting)]]
        everywhere = np.ones(len(self._room), np.bool_)
        return everywhere if self._force_in([item], everywhere) else None

    def _close_host(self, failures: int) -> Mask | None:
        """Force one of the lightest hosts' items onto the rest. Returns the hosts to use."""
        problem, hosts = self._problem, self._used()
        used = np.flatnonzero(hosts)
        if len(used) <= problem.fewest_hosts(self._where != LEFT_OUT):
            return None
        lightest = used[np.argsort((self._room - self._free)[used] @ self._worth, kind="stable")]
        closing = [lightest[failures % len(used)]]
        # A host of another shape may do the work of two.
        unlike = np.flatnonzero(~hosts & (self._room > self._room[lightest[0]]).any(axis=1))
        if failures % 2 and len(unlike):
            closing.append(lightest[0])
            hosts[self._chance.choice(unlike.tolist())] = True
        hosts[closing] = False
        items = np.flatnonzero(np.isin(self._where, closing))
        for item in items.tolist():
            self._put(item, LEFT_OUT)
        largest_first = items[np.argsort(-self._bulk[items], kind="stable")]
        return hosts if self._force_in(largest_first, hosts) else None

    def _force_in(self, items: Iterable[int], hosts: Mask) -> bool:
        """Put each where it overloads least. False if that could never be mended."""
        for item in items:
            permitted = self._permitted(item) & hosts
            if not permitted.any():
                return False
            added = np.maximum(self._sizes[item] - np.maximum(self._free, 0), 0) @ self._scale
            self._put(item, int(np.where(permitted, added, np.inf).argmin()))
        return bool((self._free[hosts].sum(axis=0) >= 0).all())

    def _mend(self, hosts: Mask) -> bool:
        """Move and swap items among these hosts until none is overloaded, or give up."""
        weights = np.tile(self._scale, (len(self._room), 1))
        resting_until = np.zeros(len(self._sizes) + 1, np.intp)
        placed, targets = np.flatnonzero(self._where != LEFT_OUT), np.flatnonzero(hosts)
        steps = np.clip(_STEPS_PER_ITEM * len(placed), _FEWEST_STEPS, _MOST_STEPS)
        neighbours = _Neighbours(self._problem, placed, targets)
        for step in range(steps):
            over = self._free < 0
            overloaded = np.flatnonzero(over.any(axis=1))
            if not len(overloaded):
                return True
            if self._must_stop():
                break
            host = overloaded.item(self._chance.randrange(len(overloaded)))
            options = neighbours.best(host, self._where, self._free, weights, resting_until > step)
            for item, other, target in options:
                if self._exchange(item, other, target):
                    resting_until[[item, other]] = step + _REST
                    resting_until[-1] = 0
                    break
            else:
                weights[host] += over[host] * self._scale
        return False

    def _exchange(self, item: int, other: int, target: int) -> bool:
        """Send `item` to the target and `other`, if any, back, unless that breaks a cap."""
        source, caps_of = self._where.item(item), self._problem.caps_of
        moves = [(item, source, target)]
        if other != _NO_ITEM:
            moves.append((other, target, source))
        for mover, _, to in moves:
            self._put(mover, to)
        if all(
            self._spare[number][self._problem.caps[number].domains[to]] >= 0
            for mover, _, to in moves
            for number, _ in caps_of.get(mover, ())
        ):
            return True
        for mover, back, _ in moves:
            self._put(mover, back)
        return False


# A move is a swap with this item, which has no size and is on every host.
_NO_ITEM = -1


class _Neighbours:
    """Rates the swaps between one host's items and those elsewhere."""

    def __init__(self, problem: PackingProblem, placed: Rows, hosts: Rows) -> None:
        self._placed, self._hosts = placed, hosts
        self._sizes = np.vstack([problem.sizes, np.zeros(problem.sizes.shape[1])])
        self._allowed = np.vstack([problem.allowed, np.ones(len(problem.room), np.bool_)])
        self._kinds = np.append(problem.kinds, _NO_ITEM)
        self._is_restricted = not problem.allowed[:, hosts].all()
        self._no_items = np.full(len(hosts), _NO_ITEM)
        self._chance = np.random.default_rng(0)

    def _some(self, items: Rows, most: int) -> Rows:
        return items if len(items) <= most else items[self._chance.integers(len(items), size=most)]

    def best(
        self, host: int, where: Rows, free: Floats, weights: Floats, resting: Mask
    ) -> Iterator[tuple[int, int, int]]:
        """The few swaps that most lower the weighted overload, as (item, other, its host)."""
        own = self._some((where == host).nonzero()[0], _OWN_ITEMS)
        others, targets = self._some(self._placed, _OTHER_ITEMS), self._hosts
        targets = np.concatenate([where[others], targets])
        others = np.concatenate([others, self._no_items])
        # By own item, other item and class: how much lighter the host gets.
        shed = self._sizes[own][:, None] - self._sizes[others]
        there, their_weights = free[targets], weights[targets]
        change = np.maximum(-free[host] - shed, 0) @ weights[host]
        change += np.einsum(
            "ijk,jk->ij", np.maximum(shed - there, 0) + np.minimum(there, 0), their_weights
        )
        change[:, resting[others] | (targets == host)] = np.inf
        if self._is_restricted:
            allowed, kinds = self._allowed, self._kinds
            change[~(allowed[kinds[own]][:, targets] & allowed[kinds[others], host])] = np.inf
        now = np.maximum(-free[host], 0) @ weights[host]
        for _ in range(8):
            mine, theirs = divmod(int(change.argmin()), len(others))
            if change[mine, theirs] >= now - 1e-12:
                return
            yield own.item(mine), others.item(theirs), targets.item(theirs)
            change[mine, theirs] = np.inf
