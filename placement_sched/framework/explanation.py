"""Why each host won or lost, as data and in words."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import AbstractContextManager
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np

from placement_sched.framework.chain import TIE, Chain, Follower, Objection
from placement_sched.framework.journal import Moment
from placement_sched.framework.table import Mask, Table
from placement_sched.model.value import Result
from placement_sched.support.wording import counted

NEAREST = 3


@dataclass(frozen=True, slots=True)
class Verdict(Result):
    """What became of one host: refused by `filters`, set aside for `reasons`, or scored."""

    host: str
    filters: tuple[str, ...] = ()
    reasons: tuple[str, ...] = ()
    scores: Mapping[str, float] = field(default_factory=dict)
    total: float | None = None


@dataclass(frozen=True, slots=True)
class Explanation(Result):
    """Why each host won or lost.

    `host` is the winner, if any. `hosts` has the best first, and the furthest miss last.
    `refused` says how many hosts each filter refused; a host may count for several. `evicted` are
    the resources that preemption would take off their host, where that would help.
    """

    resource: str
    host: str | None
    summary: str
    refused: Mapping[str, int]
    hosts: tuple[Verdict, ...]
    evicted: tuple[str, ...] = ()

    def __str__(self) -> str:
        return self.summary


# Steps between filtering and weighing: each gives the rows it keeps, and why the rest went.
Narrowing = Sequence[tuple[Mask, str]]


def explain(
    chain: Chain,
    table: Table,
    request: Any,
    subject: str,
    *,
    followers: Sequence[Follower] = (),
    narrow: Callable[[Mask], Narrowing] = lambda _: (),
    noun: str = "host",
    brief: bool = False,
) -> Explanation:
    """Run the chain and keep every verdict; if `brief`, only those that the summary names."""
    objections = chain.objections(table, request, followers)
    by_filter: dict[str, Mask] = {}
    distance, left = np.zeros(len(table)), np.ones(len(table), np.bool_)
    for objection in objections:
        by_filter[objection.filter] = by_filter.get(objection.filter, False) | objection.rows
        distance += np.where(objection.rows, 1 + chain.shortfall(table, objection), 0)
        left &= ~objection.rows
    refused = {name: int(np.count_nonzero(rows)) for name, rows in by_filter.items()}
    order = table.grid.by_name()
    order = order[np.argsort(distance[order], kind="stable")]
    misses = [
        _refusal(chain, table, objections, row)
        for row in order[~left[order]][: NEAREST if brief else None].tolist()
    ]
    if left.any():
        passed = _ranked(chain, table, request, left, narrow(left))
        share = f"{len(passed):,} of {counted(len(table), noun)} passed"
        summary = f"{subject}: {passed[0].host} wins; {share}"
        return Explanation(subject, passed[0].host, summary, refused, (*passed, *misses))
    summary = f"no valid {noun} for {subject}: there are no {noun}s"
    if misses:
        counts = ", ".join(f"{name} refused {count:,}" for name, count in refused.items())
        lines = [f"no valid {noun} for {subject}: of {counted(len(table), noun)}, {counts}"]
        lines += [f"  {miss.host}: {'; '.join(miss.reasons)}" for miss in misses[:NEAREST]]
        summary = "\n".join(lines)
    return Explanation(subject, None, summary, refused, tuple(misses))


def verdict_on(
    chain: Chain, table: Table, request: Any, name: str, followers: Sequence[Follower] = ()
) -> Verdict:
    """All that the filters have against one row."""
    objections = chain.objections(table, request, followers, ask_about=table.among([name]))
    return _refusal(chain, table, objections, table.row(name))


def _refusal(chain: Chain, table: Table, objections: list[Objection], row: int) -> Verdict:
    own = [objection for objection in objections if objection.rows[row]]
    return Verdict(
        table.grid.names[row],
        tuple(dict.fromkeys(objection.filter for objection in own)),
        tuple(chain.reason(table, objection, row) for objection in own),
    )


def _ranked(
    chain: Chain, table: Table, request: Any, left: Mask, steps: Narrowing
) -> list[Verdict]:
    names, order = table.grid.names, table.grid.by_name()
    aside: list[Verdict] = []
    for kept, why in steps:
        gone = order[(left & ~kept)[order]].tolist()
        aside[:0] = [Verdict(names[row], reasons=(why,)) for row in gone]
        left = kept
    scores = {name: values.tolist() for name, values in chain.scores(table, request, left).items()}
    totals = {
        row: sum(v[row] for v in scores.values()) + 0.0 for row in order[left[order]].tolist()
    }
    highest = max(totals.values())
    best = next(row for row, total in totals.items() if total >= highest - TIE)
    return [
        Verdict(names[row], scores={k: v[row] + 0.0 for k, v in scores.items()}, total=totals[row])
        for row in sorted(totals, key=lambda row: (row != best, -totals[row]))
    ] + aside


class Refusal:
    """The reasons behind a `NoValidHost`, worked out on demand from the state as it was."""

    def __init__(
        self,
        lock: AbstractContextManager[Any],
        moment: Moment[Any],
        build: Callable[[Any, bool], Explanation],
    ) -> None:
        """`build(state, brief)` explains the same request again."""
        self._lock, self._moment, self._build = lock, moment, build
        self._built: dict[bool, Explanation] = {}

    def _get(self, brief: bool) -> Explanation:
        if brief not in self._built:
            with self._lock:
                found = self._build(self._moment.open(), brief)
            if found.host is not None:
                summary = f"{found.resource} was refused by a filter that now answers otherwise"
                found = replace(found, host=None, summary=summary)
            self._built[brief] = found
        return self._built[brief]

    def explanation(self) -> Explanation:
        return self._get(brief=False)

    def summary(self) -> str:
        return self._get(brief=False not in self._built).summary

    def __getstate__(self) -> dict[str, Any]:
        return {"_built": {False: self.explanation()}}
