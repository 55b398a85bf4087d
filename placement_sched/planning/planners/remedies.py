"""Find what would mend a cluster's fatal losses. Every change is tried on a fork."""

import itertools
import threading
from collections.abc import Callable, Iterable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from placement_sched.audit.ha import exposures
from placement_sched.cluster.ha_manager import Adjustment, adjust, manager_of
from placement_sched.cluster.state import ClusterState
from placement_sched.model import Host
from placement_sched.model.cluster import Setting
from placement_sched.model.fields import Amounts
from placement_sched.model.naming import captions
from placement_sched.planning.failures import OBSTACLES, Cause, Remedy, Resilience
from placement_sched.planning.plan import Move, carry_out
from placement_sched.planning.planners.moves import repair
from placement_sched.planning.problem.deadline import Deadline
from placement_sched.planning.problem.quorum import Votes
from placement_sched.planning.search.failover_moves import BEYOND_MOVES
from placement_sched.planning.search.loss_trial import Effort
from placement_sched.planning.search.survival import Survival
from placement_sched.scheduling.scheduler import Scheduler
from placement_sched.support.units import describe, from_exact
from placement_sched.support.wording import counted, listed

Change = Callable[[ClusterState], None]
# How many new hosts to try, and how often to try one kind of change on top of itself.
_NEW_HOSTS, _REPEATS = (1, 2, 3, 5, 8), 4
# One search for moves takes at most `repair`'s own default, and this share of the time left.
_MOVE_SECONDS, _MOVE_SHARE = 10, 0.4
_ASTRAY = ("misdirected", "rule")


class _Attempt(NamedTuple):
    """A fork with some remedies applied, and how it fares."""

    scheduler: Scheduler
    steps: tuple[Remedy, ...]
    result: Resilience

    @property
    def state(self) -> ClusterState:
        return self.scheduler.manager.session.state

    @property
    def left(self) -> int:
        return len(self.result.failures) + self.result.losses - self.result.decided

    @property
    def harm(self) -> tuple[int, float]:
        return self.left, sum(len(each.stranded) + each.excess for each in self.result.failures)

    @property
    def astray(self) -> int:
        """How often a loss strands something for want of the right rule."""
        keys = {key for kind in _ASTRAY for key in self.cause(kind).resources}
        return sum(len(keys.intersection(each.stranded)) for each in self.result.failures)

    @property
    def tight_hosts(self) -> list[str]:
        """Those that some loss overloads, and the replicas on which a resource finds no room."""
        crowded_out = map(self.state.resources.__getitem__, self.cause("capacity").resources)
        overloaded = {name for each in self.result.failures for name in each.overloaded}
        return sorted(overloaded.union(*(each.replicas for each in crowded_out)))

    def cause(self, kind: str) -> Cause:
        return next((each for each in self.result.causes if each.kind == kind), Cause(kind, 0, ()))


class RemedySearch:
    """Tries settings, rules, moves and hardware, in that order, until no loss is fatal."""

    def __init__(
        self, lose: int, by: str | None, time_limit: float, cancel: threading.Event | None
    ) -> None:
        self._lose, self._by, self._cancel = lose, by, cancel
        self._deadline = Deadline("Looking for remedies", time_limit, cancel)

    def find(self, scheduler: Scheduler) -> tuple[Remedy, ...]:
        """The steps that mend every loss; or if none were found, those that mend the most."""
        self._survival = Survival(scheduler.selector, self._deadline, self._lose, self._by)
        best = start = self._judged(scheduler, ())
        for attempt in self._attempts(self._without_obstacles(start)):
            if attempt.left < best.left:
                best = attempt
            if not best.left:
                break
        self._deadline.finish()
        return best.steps

    def _attempts(self, start: _Attempt) -> Iterator[_Attempt]:
        """The cheapest first."""
        yield start
        manager = manager_of(start.state)
        settings = manager.other_settings() if manager else ()
        bases = [start, *(self._adjusted(start, "setting", each) for each in settings)]
        # A setting that happens to avoid the wrong host today is no substitute for a rule.
        if not start.cause("misdirected").losses:
            yield from bases
        options = list(map(self._rerouted, bases))
        yield from options
        options.sort(key=lambda attempt: attempt.harm)
        # New hosts are quick to try, so that is done first, in case time runs out.
        best, larger = options[0], list[_Attempt]()
        for count in _NEW_HOSTS:
            larger.append(self._rerouted(self._with_hosts(best, count)))
            if not larger[-1].left or (count > 2 and larger[-1].harm >= best.harm):
                break
        yield from map(self._moved, options)
        for each in larger:
            yield each
            yield self._moved(each)
        yield self._grown(best)
        for concede in (self._relaxed, self._given_up):
            if (modest := concede(best)) is not best and modest.harm < best.harm:
                yield from self._attempts(modest)
                return

    def _judged(self, scheduler: Scheduler, steps: tuple[Remedy, ...]) -> _Attempt:
        check = partial(
            self._survival.check, scheduler.manager.session.state, first_only=False, assume=True
        )
        if (result := check(quick=True)).decided < result.losses:
            with self._deadline.share(_MOVE_SHARE):
                result = check()
        return _Attempt(scheduler, steps, result)

    def _then(
        self,
        attempt: _Attempt,
        kind: str,
        text: str,
        change: Change,
        commands: tuple[str, ...] = (),
        moves: Sequence[Move] = (),
    ) -> _Attempt:
        if self._deadline.is_up():
            return attempt
        fork = attempt.scheduler.fork()
        change(fork.manager.session.state)
        after = self._judged(fork, ())
        causes = tuple(cause.kind for cause in after.result.causes)
        step = Remedy(kind, text, after.left, commands, tuple(moves), causes)
        return after._replace(steps=(*attempt.steps, step))

    def _without_obstacles(self, attempt: _Attempt) -> _Attempt:
        """Remove the causes on which no choice of host has any bearing."""
        for kind in OBSTACLES:
            cause = attempt.cause(kind)
            for text, change in _ways_to_remove(cause, attempt.state) if cause.losses else ():
                after = self._then(attempt, kind, text, change)
                if not self._deadline.is_up() and after.cause(kind).losses < cause.losses:
                    attempt = after
                    break
        return attempt

    def _adjusted(self, attempt: _Attempt, kind: str, change: Adjustment) -> _Attempt:
        apply = partial(adjust, adjustment=change)
        return self._then(attempt, kind, change.text, apply, change.commands)

    def _rerouted(self, attempt: _Attempt) -> _Attempt:
        """With rules for what the manager leaves without a host, or sends to the wrong one."""
        for _ in range(_REPEATS):
            if not attempt.astray or (manager := manager_of(attempt.state)) is None:
                break
            homes = {key: each.homes for key, each in exposures(attempt.state, manager).items()}
            stuck = [k for kind in _ASTRAY for k in attempt.cause(kind).resources if k not in homes]
            if (change := manager.reroute(homes | self._homes(attempt, stuck))) is None:
                break
            after = self._adjusted(attempt, "rule", change)
            if self._deadline.is_up() or after.astray >= attempt.astray:
                break
            attempt = after
        return attempt

    def _homes(self, attempt: _Attempt, keys: Sequence[str]) -> dict[str, list[str]]:
        trial, homes = self._survival.trial_of(attempt.state), dict[str, list[str]]()
        layout, table = trial.layout, trial.layout.state.hosts
        roomiest = np.argsort(-table.free("memory")[layout.forked.rows], kind="stable")
        for key in filter(trial.managed.__contains__, keys):
            unit = trial.unit_of[key]
            others = layout.unopposed(unit, layout.suitable(unit) & ~layout.only(unit.origin))
            homes[key] = [*layout.names_of([unit.origin, *roomiest[others[roomiest]]])]
        return homes

    def _moved(self, attempt: _Attempt) -> _Attempt:
        if self._deadline.is_up() or any(attempt.cause(kind).losses for kind in BEYOND_MOVES):
            return attempt
        seconds = min(_MOVE_SECONDS, _MOVE_SHARE * self._deadline.seconds_left)
        fork = attempt.scheduler.fork()
        plan = repair(fork, seconds, survive=self._lose, by=self._by, cancel=self._cancel)
        if not plan.moves:
            return attempt
        named, tight = captions(attempt.state.resources), listed(attempt.tight_hosts, 4)
        moves = listed((f"{named(move.resource)} to {move.target}" for move in plan.moves), 4)
        flags = f"--survive {self._lose}" + f" --by {self._by}" * bool(self._by)
        text = f"move {moves}, as 'repair {flags}' plans it"
        text += f", with {counted(plan.restarts, 'restart')}" * bool(plan.restarts)
        text += f", so that free room no longer runs out on {tight}" * bool(tight)
        return self._then(
            attempt, "moves", text, partial(carry_out, moves=plan.moves), moves=plan.moves
        )

    def _with_hosts(self, attempt: _Attempt, count: int) -> _Attempt:
        models = list(itertools.islice(itertools.cycle(_models(attempt, self._by)), count))
        if not models:
            return attempt
        names = [host.name for host in models]
        kinds = (
            f"{counted(names.count(name), 'host')} like {name}" for name in dict.fromkeys(names)
        )
        return self._then(attempt, "hosts", f"add {listed(kinds)}", partial(_add_hosts, models))

    def _grown(self, attempt: _Attempt) -> _Attempt:
        """With the hosts that lack room made larger. That may draw more to them, so it repeats."""
        grown, added = attempt, dict[tuple[str, str], int]()
        for _ in range(_REPEATS):
            if self._deadline.is_up() or not (lacking := self._lacking(grown)):
                break
            added |= {key: added.get(key, 0) + amount for key, amount in lacking.items()}
            parts = (
                f"{describe(cls, from_exact(cls, amount))} to {name}"
                for (name, cls), amount in sorted(added.items())
            )
            grown = self._then(attempt, "hosts", f"add {listed(parts, 32)}", partial(_grow, added))
        return grown

    def _lacking(self, attempt: _Attempt) -> dict[tuple[str, str], int]:
        """By host and class, the most capacity that any loss lacks, in whole cores or GiB."""
        trial = self._survival.trial_of(attempt.state, assume=True)
        layout = trial.layout
        most = np.zeros_like(layout.free)
        for failure in attempt.result.failures[:100]:
            lost = tuple(layout.numbers[name] for name in failure.lost)
            outcome = trial.outcome(
                lost, trial.foresee([lost])[0], Effort(exact=True, explain=True)
            )
            lack = np.zeros_like(most)
            for host, room in (*outcome.overloaded.items(), *outcome.lacking.items()):
                lack[:, host] += room
            most = np.maximum(most, lack)
        steps = {"cpu": 1000, "memory": 2**30}
        return {
            (layout.names[host], kind.name): int(-(-most[dim, host] // step) * step)
            for dim, kind in enumerate(layout.dimensions)
            if (step := steps.get(kind.name))
            for host in np.flatnonzero(most[dim]).tolist()
        }

    def _relaxed(self, attempt: _Attempt) -> _Attempt:
        """Without the strict rules that leave a resource no host, whatever is added."""
        index, stuck = attempt.state.index, attempt.cause("rule").resources
        names = sorted({rule.name for key in stuck for rule in index.ties(key).apart})
        if not names:
            return attempt

        def relax(state: ClusterState) -> None:
            if setting := state.settings.get("platform"):
                kept = tuple(rule for rule in setting.value.rules if rule.name not in names)
                state.put("setting", "platform", Setting(setting.value.replaced(rules=kept)))
            for name in names:
                state.put("rule", name, None)

        return self._then(attempt, "rule", f"disable rule {listed(map(repr, names))}", relax)

    def _given_up(self, attempt: _Attempt) -> _Attempt:
        """Without what stays down for another reason than room."""
        kinds = ("data", "pinned", "unsuitable", "misdirected", "rule", "filter")
        if not (keys := sorted({key for kind in kinds for key in attempt.cause(kind).resources})):
            return attempt
        names = listed(map(captions(attempt.state.resources), keys), 4)
        text = f"mark {names} expendable, if staying down is acceptable"
        return self._then(attempt, "expendable", text, partial(_edit, keys, expendable=True))


def _edit(keys: Iterable[str], state: ClusterState, **changes: object) -> None:
    for key in keys:
        state.put("resource", key, state.resources[key].replaced(**changes))


def _ways_to_remove(cause: Cause, state: ClusterState) -> Iterator[tuple[str, Change]]:
    """Changes that might remove one of the `OBSTACLES`, the mildest first."""
    names = listed(map(captions(state.resources), cause.resources), 4)
    if cause.kind == "quorum":
        yield from _more_votes(state)
    elif cause.kind == "data":
        shared = partial(_edit, cause.resources, local_data=False, replicas=None)
        yield f"move the data of {names} to shared storage, or replicate it to every host", shared
    elif cause.kind == "pinned":
        pins = sorted({state.resources[key].pin_reason or "" for key in cause.resources} - {""})
        text = f"remove what pins {names}" + (f": {listed(pins, 4)}" if pins else "")
        yield text, partial(_edit, cause.resources, recoverable=True)
    else:
        anywhere = partial(_edit, cause.resources, requires=None, host_labels=None)
        yield f"give the other hosts the traits and labels that are required by {names}", anywhere
        ties = (state.index.ties(key) for key in cause.resources)
        rules = {rule.name: rule for each in ties for rule in each.host_rules if rule.strict}

        def soften(fork: ClusterState) -> None:
            for name, rule in rules.items():
                fork.put("rule", name, rule.replaced(strict=False))

        if rules:
            yield f"make rule {listed(map(repr, sorted(rules)))} a preference (not strict)", soften


def _more_votes(state: ClusterState) -> Iterator[tuple[str, Change]]:
    quorum, arbiter = state.settings["quorum"].value, Votes(state).arbiter
    extra = quorum.extra_votes or 0

    def setting(**changes: object) -> Change:
        return lambda fork: fork.put("setting", "quorum", Setting(quorum.replaced(**changes)))

    if not quorum.quorate:
        yield "restore the quorum", setting(quorate=True)
    elif quorum.absent_votes:
        connected = setting(extra_votes=extra + quorum.absent_votes, absent_votes=0)
        yield f"reconnect what is set up as {arbiter}", connected
    hosts = (account.host for account in state.ledger.accounts.values())
    if off := [host for host in hosts if host.state == "offline"]:

        def switch_on(fork: ClusterState) -> None:
            for host in off:
                fork.put("host", host.name, host.replaced(state="maintenance"))

        yield f"switch {listed(host.name for host in off)} on again", switch_on
    if quorum.quorate and not (extra or quorum.absent_votes):
        text = f"add {arbiter}" + ", in the place of the tie-breaker" * bool(quorum.tie_breakers)
        yield text, setting(extra_votes=1, tie_breakers=None)


def _models(attempt: _Attempt, by: str | None) -> list[Host]:
    """Hosts to copy: the largest whose loss is fatal; or of each domain, the smallest first."""
    hosts = [each.host for each in attempt.state.ledger.accounts.values()]
    hosts = [host for host in hosts if host.state in ("online", "maintenance")]
    hosts.sort(key=lambda host: (-host.capacity["memory"], -host.capacity["cpu"], host.name))
    if by is None:
        fatal = {name for failure in attempt.result.failures for name in failure.lost}
        return [host for host in hosts if host.name in fatal][:1]
    domains: dict[str | None, list[Host]] = {}
    for host in hosts:
        domains.setdefault(host.labels.get(by), []).append(host)
    ranked = sorted(domains.values(), key=lambda each: sum(h.capacity["memory"] for h in each))
    return [each[0] for each in ranked]


def _add_hosts(models: Sequence[Host], state: ClusterState) -> None:
    """Add empty hosts, named as `--add-host` names them."""
    names = (f"new-host-{n}" for n in itertools.count(1))
    unused = (name for name in names if name not in state.ledger.accounts)
    for model, name in zip(models, unused, strict=False):
        idle = Amounts(dict.fromkeys(model.usage, 0))
        new = model.replaced(
            name=name, state=None, usage=idle, untracked=None, overhead=None, votes=None
        )
        state.put("host", name, new)
        for key, shared in list(state.providers.shared.items()):
            if model.name in shared.hosts:
                state.put("provider", key, shared.replaced(hosts=(*shared.hosts, name)))


def _grow(added: dict[tuple[str, str], int], state: ClusterState) -> None:
    for (name, cls), amount in added.items():
        host = state.host(name)
        capacity = {**host.capacity.exact, cls: host.capacity.exact.get(cls, 0) + amount}
        state.put("host", name, host.replaced(capacity=Amounts(capacity)))
