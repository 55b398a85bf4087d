"""Say what is wrong below a host that no assignment fits."""

from collections.abc import Iterator

from placement_sched.cluster.providers.accounts import STORAGE
from placement_sched.cluster.providers.fit import ProviderFit
from placement_sched.cluster.providers.host_fit import Entry, HostFit
from placement_sched.cluster.providers.limits import NO_BOUNDS
from placement_sched.cluster.providers.search import MAX_WORK, GaveUp
from placement_sched.cluster.providers.slots import leases_holding
from placement_sched.cluster.state import ClusterState
from placement_sched.support.units import describe, describe_lack, format_amount, from_exact
from placement_sched.support.wording import counted, listed

_GAVE_UP = "its providers allow too many combinations: the search for one that fits gave up"


def why_not(providers: ProviderFit, host: str) -> str:
    """The simplest cause first: one need alone, then needs within others, then all together."""
    state, fit = providers.state, providers.on(host)
    try:
        faults = [*_on_host(state, fit), *filter(None, (_alone(fit, e) for e in fit.entries))]
        return " and ".join(faults or _nested(fit)) or _together(state, fit)
    except GaveUp:
        return _GAVE_UP


def _on_host(state: ClusterState, fit: HostFit) -> Iterator[str]:
    for want in fit.lacking_on_host():
        cls, capacity = want.name, state.host(fit.host).capacity[want.name]
        if want.need.demand[cls] > capacity > 0:
            yield describe_lack(cls, want.need.demand[cls], capacity, "installed")
        else:
            free = fit.host_free.get(cls, 0)
            asked = max(free - fit.left_on_host().get(cls, 0), want.size[cls])
            yield describe_lack(cls, from_exact(cls, asked), from_exact(cls, free))


def _noun(entry: Entry) -> str:
    classes = entry.want.size.keys()
    return (
        "storage" if STORAGE in classes else "provider" if classes & {"cpu", "memory"} else "device"
    )


def _title(fit: HostFit, entry: Entry) -> str:
    name = entry.want.name if entry.want.plain else f"need {entry.want.name!r}"
    several = any(other.resource is not entry.resource for other in fit.entries)
    return f"{name} of {entry.resource.id}" if several else name


def _alone(fit: HostFit, entry: Entry) -> str | None:
    """Why the host could not meet this need even if there were no other."""
    want, noun = entry.want, _noun(entry)
    size = " and ".join(describe(cls, want.need.demand[cls]) for cls in want.size)
    each = f"each of {counted(want.need.count, noun)}" if want.need.count > 1 else f"one {noun}"
    start = f"needs {size} on {each}"
    if _title(fit, entry) not in want.size:
        start += f" ({_title(fit, entry)})"
    offering = [
        line
        for line, supplier in enumerate(fit.suppliers)
        if all(supplier.bounds.get(cls, NO_BOUNDS)[0] for cls in want.size)
    ]
    if not offering:
        return f"{start}: no {noun} offers that"
    lines = [n for n in offering if fit.suppliers[n].traits.issuperset(want.need.requires)]
    if not lines:
        return f"{start}: no {noun} has the traits {listed(want.need.requires)}"
    able = [line for line in fit.suitable(entry) if _has_room(fit, entry, line)]
    for line in entry.held:
        if line not in able and (STORAGE in want.size or line >= fit.shared_from):
            lack = _lack(fit, entry, [line], noun)
            return f"{start}: it stays on {fit.suppliers[line].provider.name}, with {lack}"
    if not able:
        return f"{start}: {_lack(fit, entry, lines, noun)}"
    return f"{start}: only {len(able)} can give that" if len(able) < want.need.count else None


def _has_room(fit: HostFit, entry: Entry, line: int) -> bool:
    return all(fit.free[cls][line] >= amount for cls, amount in entry.want.takes.items())


def _lack(fit: HostFit, entry: Entry, lines: list[int], noun: str) -> str:
    for cls, amount in entry.want.size.items():
        largest = max(fit.suppliers[line].bounds.get(cls, NO_BOUNDS)[0] for line in lines)
        free = [fit.free[cls][line] for line in lines]
        total = describe(cls, from_exact(cls, sum(free)))
        if cls in entry.want.takes and max(free) < amount:
            if max(free) == sum(free):
                return f"{total} free"
            most = format_amount(cls, from_exact(cls, max(free)))
            return f"{total} free, but at most {most} on one {noun}"
        if largest < amount:
            return f"the largest {noun} has {describe(cls, from_exact(cls, largest))} installed"
    return f"no one {noun} has all of that free"


def _nested(fit: HostFit) -> Iterator[str]:
    for family in fit.families():
        if len(family) > 1 and fit.solve(only=family, limit=MAX_WORK // 10) is None:
            outer, *inner = (fit.entries[number] for number in family)
            names = listed(_title(fit, entry) for entry in inner)
            roomy = f"{_noun(outer)} with room for {_title(fit, outer)}"
            yield f"no {roomy} has room within it for {names}"


def _together(state: ClusterState, fit: HostFit) -> str:
    classes = {cls for entry in fit.entries for cls in entry.want.takes}
    if fit.solve(limit=MAX_WORK // 10) is not None:
        if leases := leases_holding(state, fit.host, classes):
            names = listed(repr(lease.name) for lease in leases)
            return f"its providers must keep room for the slots of lease {names}"
        return _GAVE_UP
    for cls, left in fit.left_on_host().items():
        asked = sum(e.want.from_host.get(cls, 0) * e.want.need.count for e in fit.entries)
        if asked > left and not any(fit.free_of(cls)[fit.shared_from :]):
            return describe_lack(cls, from_exact(cls, asked), from_exact(cls, left))
    names = listed(_title(fit, entry) for entry in fit.entries)
    if len(fit.entries) == 1:
        return f"its providers have room for {names}, but the host as a whole has not"
    return f"its providers have room for each of {names}, but not for all together"
