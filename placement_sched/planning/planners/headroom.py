"""How many more resources of one size fit, and how many hosts it takes to fit more."""

import math
import threading
from collections import defaultdict
from collections.abc import Callable, Collection, Hashable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

from placement_sched.cluster.state import ClusterState
from placement_sched.cluster.transitions import arrive, nowhere
from placement_sched.exceptions import InvalidInput
from placement_sched.model import Resource, fields
from placement_sched.model.naming import caption
from placement_sched.model.value import Result
from placement_sched.planning.planners.plan_builder import warn_of
from placement_sched.planning.problem import reasons
from placement_sched.planning.problem.deadline import Deadline
from placement_sched.planning.problem.loss import Loss
from placement_sched.planning.problem.restrictions import Restrictions, host_label
from placement_sched.planning.search import greedy
from placement_sched.planning.search.headroom_search import HeadroomSearch
from placement_sched.planning.search.no_worse import on_hosts_that_are_down
from placement_sched.planning.search.survival import Survival
from placement_sched.scheduling.scheduler import Scheduler
from placement_sched.support import specs, units
from placement_sched.support.wording import listed


@dataclass(frozen=True)
class Headroom(Result):
    """`count` more fit, as `hosts` shows. It is proved that no more than `at_most` do.

    `limited_by` names what runs out first: a class, a filter, `survive` or `gaps`. `at_most` is
    None if no filter states a limit that it could rest on, or if a gap may hide more room.
    """

    count: int
    hosts: Mapping[str, int]
    at_most: int | None
    limited_by: str
    cut_short: bool
    notes: tuple[str, ...]


@dataclass(frozen=True)
class Purchase(Result):
    """How many hosts to buy, if a number was found, and the headroom then.

    `hosts_by_domain` says how many of them get each value of the label `by`.
    """

    hosts_to_buy: int | None
    then: Headroom
    hosts_by_domain: Mapping[str, int] = field(default_factory=dict)


def headroom(
    scheduler: Scheduler,
    resource: Resource | str,
    survive: int = 1,
    by: str | None = None,
    time_limit: float = 10,
    *,
    exclude: Iterable[str] = (),
    cancel: threading.Event | None = None,
) -> Headroom:
    """Count how many more like this resource fit, with nothing moved.

    With all of them placed, the cluster still survives the loss of any `survive` hosts, or values
    of the host label `by`. No room is kept for a resource that a loss would leave down anyway.
    """
    deadline = Deadline("Counting the room", time_limit, cancel)
    return _count(scheduler, resource, survive, by, exclude, deadline)


def _count(
    scheduler: Scheduler,
    resource: Resource | str,
    survive: int,
    by: str | None,
    exclude: Iterable[str],
    deadline: Deadline,
    enough: float = math.inf,
) -> Headroom:
    scheduler = fields.expect(scheduler, Scheduler).fork()
    state = scheduler.manager.session.state
    survive = fields.argument("survive", fields.integer(0), survive)
    restrictions = Restrictions.parse(state, exclude, survive=survive, by=by)
    size, recovery = _as_new(state, resource), _recover(scheduler, deadline) if survive else []
    search = HeadroomSearch(scheduler, size, restrictions, deadline, enough)
    search.run()
    warn_of(gaps := reasons.gaps_in(search.layout))
    notes = dict.fromkeys([*search.notes, *recovery, *deadline.finish(), *gaps])
    return Headroom(
        search.count,
        dict(sorted(search.by_host.items())),
        None if math.isinf(search.at_most) else max(int(search.at_most), search.count),
        search.limited_by,
        deadline.cut_short,
        tuple(map(reasons.clipped, notes)),
    )


def _recover(fork: Scheduler, deadline: Deadline) -> list[str]:
    """Take silent hosts for off, and give room to what a failover has yet to restart. Say so."""
    state, notes = fork.manager.session.state, []
    if silent := [host for host in fork.manager.hosts() if host.state == "unknown"]:
        for host in silent:
            state.put("host", host.name, host.replaced(state="offline"))
        notes.append(
            f"nothing is counted on {listed(h.name for h in silent)}, whose state is unknown"
        )
    down = on_hosts_that_are_down(state)
    for each in down:
        if not each.ha:  # nothing is about to restart it, so not even its size matters
            state.put("resource", each.id, None)
    if waiting := [
        each for each in down if each.ha and not each.expendable and each.state != "stopped"
    ]:
        layout = Survival(fork.selector, deadline, 1).layout_of(state)
        goal = Loss(layout, {each.host or "" for each in waiting})
        steps = greedy.Greedy(goal, deadline, greedy.roomiest).mend()
        hosts = {
            m.id: layout.names[host] for index, host in steps for m in layout.units[index].members
        }
        if all(each.id in hosts for each in waiting):
            for each in waiting:
                state.put("resource", each.id, arrive(state, each, hosts[each.id]))
            notes.append(
                f"room is kept for {listed(map(caption, waiting), 4)}, yet to be recovered"
            )
    return notes


def _as_new(state: ClusterState, given: Resource | str) -> Resource:
    """A running resource like this one, without its history."""
    resource = given if isinstance(given, Resource) else state.resource(given)
    if not any(resource.demand.values()):
        raise InvalidInput(f"the size of {resource.id!r} is zero, so any number of them would fit")
    return nowhere(resource).replaced(state=None, usage=None, error=None, maintenance_host=None)


def commonest_sizes(scheduler: Scheduler, most: int = 5) -> list[Resource]:
    """New resources of the sizes that the cluster holds most often, the commonest first.

    Disks vary too much to tell sizes apart, so each size gets the median disk of its kind.
    """
    session, kinds = scheduler.manager.session, defaultdict[Hashable, list[Resource]](list)
    for resource in session.read(lambda: list(session.state.resources.values())):
        amounts = sorted((cls, n) for cls, n in resource.demand.items() if n and cls != "disk")
        if amounts and not resource.demand_unknown:
            kinds[tuple(amounts)].append(resource)
    sizes = []
    for _, members in sorted(kinds.items(), key=lambda kind: (-len(kind[1]), kind[0]))[:most]:
        members.sort(key=lambda member: (member.demand["disk"], member.id))
        median = members[len(members) // 2]
        sizes.append(Resource("new", median.demand, needs=median.needs))
    return sizes


def headroom_by_size(
    scheduler: Scheduler,
    sizes: Sequence[Resource],
    survive: int = 1,
    by: str | None = None,
    time_limit: float = 10,
    *,
    exclude: Collection[str] = (),
) -> list[Headroom]:
    """The headroom for each size alone, all within one time limit."""
    deadline, answers = Deadline("Counting the room", time_limit), []
    for done, size in enumerate(sizes):
        deadline.cut_short = False
        with deadline.share(1 / (len(sizes) - done)):
            answers.append(_count(scheduler, size, survive, by, exclude, deadline))
    return answers


def headroom_per(
    scheduler: Scheduler,
    size: Resource,
    label: str,
    survive: int = 1,
    by: str | None = None,
    time_limit: float = 10,
    *,
    exclude: Collection[str] = (),
) -> dict[str, Headroom]:
    """For each value of a host label, the headroom for copies that must stay with that value."""
    session = scheduler.manager.session
    session.read(host_label, session.state, label, "per")
    wanted = specs.matcher(size.host_labels[label]) if label in size.host_labels else bool
    hosts = scheduler.manager.hosts()
    values = sorted(filter(wanted, {h.labels[label] for h in hosts if label in h.labels}))
    sizes = [size.edited({"host_labels": {**size.host_labels, label: value}}) for value in values]
    answers = headroom_by_size(scheduler, sizes, survive, by, time_limit, exclude=exclude)
    return dict(zip(values, answers, strict=True))


def size_in_words(resource: Resource) -> str:
    """`2 cpu, 4 GiB memory`."""
    demand = resource.demand
    return ", ".join(units.describe(c, demand[c]) for c in units.in_order(demand) if demand[c])


def hosts_to_add(
    with_hosts: Callable[[int], Scheduler],
    resource: Resource | str,
    want: int,
    most: int,
    survive: int = 1,
    by: str | None = None,
    time_limit: float = 10,
    *,
    exclude: Iterable[str] = (),
) -> tuple[int | None, Headroom]:
    """The fewest new hosts with which `want` more were found to fit, and the headroom then.

    `with_hosts(n)` gives the cluster with n new hosts. The number is None if `most` of them are
    not enough, or if time ran out first.
    """
    deadline = Deadline("Counting hosts", time_limit)
    too_few, enough, found = 0, None, None
    while True:
        number = min(2 * too_few or 1, most) if enough is None else (too_few + enough) // 2
        with deadline.share(0.5):
            answer = _count(with_hosts(number), resource, survive, by, exclude, deadline, want)
        if answer.count >= want:
            enough, found = number, answer
        else:
            too_few = number
        if too_few + 1 == enough or too_few == most or deadline.is_up():
            return enough, replace(found or answer, cut_short=deadline.cut_short)
