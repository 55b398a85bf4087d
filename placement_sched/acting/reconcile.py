"""Take what a driver observes into the state: for `apply`, `maintain`, controller and service.

There is one rule. What the driver reports wins. A fact that it leaves out stays if only the record
ever had it, such as a pin, a label or a rule that someone added, and goes if the driver has
reported it before. A class or trait counts as reported once the driver names it anywhere.

What takes up room is let go of more slowly, since one read may be partial or late.
"""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any, NamedTuple

from placement_sched.acting.claims import is_claim
from placement_sched.acting.controller.opts import CONTROL
from placement_sched.cluster import transitions
from placement_sched.cluster.changes import take_in
from placement_sched.cluster.host_manager import HostManager
from placement_sched.cluster.overhead import with_overhead
from placement_sched.cluster.sighting import (
    COLLECTIONS,
    Sighting,
    fresh_sighting,
    pin_name,
    sighting_of,
    with_sighting,
)
from placement_sched.cluster.site_overlay import with_site
from placement_sched.cluster.state import ClusterState
from placement_sched.conf import option
from placement_sched.drivers import calls
from placement_sched.drivers.opts import APPLY
from placement_sched.exceptions import ServiceError
from placement_sched.model import Cluster, Host, Quorum, Resource
from placement_sched.model.value import V, Value, plain
from placement_sched.support.wording import counted, listed, quoted

NO_QUORUM = "the cluster has no quorum"
# Seconds for which a source may still show a resource on the host that it has just left.
LONGEST_LAG = 60.0

# When more than this share of the resources vanish at once, they are more likely hidden than gone.
_SUSPICIOUS, _FEW = 0.25, 2
# Fields that are always the driver's to say, or that are merged by a step of their own.
_NEVER_KEPT = frozenset(
    {"state", "host", "target", "assignment", "target_assignment", "lock", "error"}
    | {"demand_unknown", "strict_failback", "mobility", "pin_reason"}
)
# Fields in which a name that the driver uses anywhere is its own everywhere.
_NAMED_ANYWHERE = {"hosts": ("capacity", "traits"), "resources": ("demand", "requires")}


class Reading(NamedTuple):
    """What the source showed, with the site file laid over it; None if it cannot tell.

    `doubts` say why nobody should begin anything of their own accord on it.
    """

    cluster: Cluster | None
    doubts: tuple[str, ...] = ()


def reconcile(
    manager: HostManager,
    driver: object,
    *,
    keep: Callable[[Resource], bool] | None = None,
    locate: Iterable[str] = (),
    mirror: bool = False,
) -> Reading:
    """Have the driver look, and bring the manager into line.

    `keep` holds on to a resource that the driver does not show. A driver that cannot observe is
    asked where the resources in `locate` are. With `mirror`, the manager has nothing but what came
    from this source, also where an older release did not note that.
    """
    if not calls.implements(driver, "observe") and not calls.implements(driver, "locate"):
        return Reading(None)
    session, state = manager.session, manager.session.state
    before, began = session.read(lambda: (state.resources.copy(), state.clock.seconds()))
    if (cluster := calls.observe(driver)) is None:
        _locate(manager, driver, [before[key] for key in dict.fromkeys(locate) if key in before])
        return Reading(None)
    cluster = with_site(cluster, manager.conf)
    # A host's measurement goes with the resources of the same read, not with those that we keep.
    cluster = cluster.replaced(hosts=with_overhead(cluster.hosts, cluster.resources))
    max_age = option(manager.conf, "max_age", CONTROL)

    def work() -> tuple[str, ...]:
        merger = _Merger(state, cluster, before, began, max_age, keep, mirror)
        merged = merger.cluster()
        take_in(state, merged)
        # That compares values, and so leaves out a change to their sightings alone.
        for kind in ("host", "resource", "rule", "provider"):
            for value in getattr(merged, f"{kind}s"):
                now = state.get(kind, value.key)
                if (noted := with_sighting(now, sighting_of(value))) is not now:
                    state.put(kind, value.key, noted)
        return tuple(merger.doubts)

    return Reading(cluster, session.write(work))


def has_quorum(state: ClusterState) -> bool:
    quorum = state.settings.get("quorum")
    return quorum is None or bool(quorum.value.quorate)


def is_lagging(resource: Resource) -> bool:
    """Whether it has arrived on its `target`, though the source still shows it on its `host`."""
    return resource.target is not None and sighting_of(resource).lags_since is not None


def doubts_about(state: ClusterState) -> Iterator[str]:
    """Say why nothing should move on this picture of the cluster."""
    if not has_quorum(state):
        yield NO_QUORUM
    unknown, sizeless = [], []
    for name, account in state.ledger.accounts.items():
        running = [r for r in account.residents.values() if r.state != "stopped" and r.host == name]
        if account.host.state in ("unknown", "offline"):
            # Nothing outside HA will turn up on another host by itself.
            running = [resource for resource in running if resource.ha]
        if running and account.host.state == "unknown":
            unknown.append(name)
        sizeless += [resource.id for resource in running if resource.demand_unknown]
    if unknown:
        yield f"the state of {listed(unknown)} is unknown"
    if sizeless:
        yield f"the size of {listed(sizeless)} is unknown"


def _locate(manager: HostManager, driver: object, wanted: list[Resource]) -> None:
    if not wanted or not calls.implements(driver, "locate"):
        return
    state = manager.session.state
    with ThreadPoolExecutor(option(manager.conf, "max_parallel", APPLY)) as pool:
        hosts = list(pool.map(partial(calls.ask, driver, "locate"), wanted))

    def work() -> None:
        for resource, host in zip(wanted, hosts, strict=True):
            if host in (None, resource.host) or state.resources.get(resource.id) != resource:
                continue
            if host not in state.hosts:
                raise ServiceError(f"{resource.id} is on {quoted(host)}, which is not a known host")
            state.put("resource", resource.id, transitions.arrive(state, resource, host))

    manager.session.write(work)


class _Merger:
    """Works out what the state is to hold. `before` has its resources as the read `began`."""

    def __init__(
        self,
        state: ClusterState,
        seen: Cluster,
        before: Mapping[str, Resource],
        began: float,
        max_age: float,
        keep: Callable[[Resource], bool] | None,
        mirror: bool,
    ) -> None:
        self._state, self._seen, self._before, self._began = state, seen, before, began
        self._max_age, self._keep, self._mirror = max_age, keep, mirror
        self._now = state.clock.seconds()
        self._host_states = {host.name: host.state for host in seen.hosts}
        self._named = {
            name
            for section, keys in _NAMED_ANYWHERE.items()
            for value in getattr(seen, section)
            for key in keys
            for name in getattr(value, key)
        }
        self._knows_providers = bool(seen.providers) or any(h.providers for h in seen.hosts)
        self.doubts: list[str] = []
        if (took := self._now - began) > max_age:
            self.doubts.append(f"reading the cluster took {took:,.0f} s, longer than max_age")

    def cluster(self) -> Cluster:
        state, seen = self._state, self._seen
        resources = self._resources()
        hosts = self._hosts({name for r in resources for name in (r.host, r.target)})
        names = {host.name for host in hosts}
        providers = [
            each.replaced(hosts=tuple(filter(names.__contains__, each.hosts)) or None)
            for each in self._whole(state.providers.shared, seen.providers)
        ]
        merged = seen.replaced(
            hosts=tuple(hosts),
            resources=tuple(resources),
            rules=self._whole(state.index.rules, seen.rules),
            providers=tuple(providers),
            leases=seen.leases or tuple(state.holds.leases.values()),
            groups=seen.groups or tuple(state.groups.values()),
        )
        if self._mirror:
            return merged
        known = {key: setting.value for key, setting in state.settings.items()}
        return merged.replaced(
            weigher=seen.weigher or known.get("weigher"),
            platform=seen.platform or known.get("platform"),
            quorum=_merged_quorum(known.get("quorum"), seen.quorum),
        )

    def _reported(self, recorded: Value) -> Collection[str] | None:
        """Return the facts that the source has reported of a value; None if it never showed it."""
        facts = sighting_of(recorded).facts
        return fresh_sighting(recorded).facts if facts is None and self._mirror else facts

    def _whole(self, recorded: Mapping[str, V], seen: Iterable[V]) -> tuple[V, ...]:
        """Merge values that are each one fact. A partial read is no sign that one has gone."""
        partial = any(gap.about != "data" for gap in self._seen.gaps)
        kept = {k: each for k, each in recorded.items() if partial or self._reported(each) is None}
        return tuple((kept | {v.key: with_sighting(v, Sighting(())) for v in seen}).values())

    def _with_own_facts(self, recorded: V, seen: V, *, forget: bool = True) -> V:
        """Return `seen` with the facts that only the record has, or else with all that it lacks."""
        sighting, reported = fresh_sighting(seen), self._reported(recorded) or ()
        if not forget:
            sighting = sighting._replace(facts=tuple(sorted({*reported, *(sighting.facts or ())})))
            reported = ()
        if recorded == seen:
            return with_sighting(recorded, sighting)
        own, theirs, kept = vars(recorded), vars(seen), dict[str, Any]()
        for key, item in own.items():
            if key in COLLECTIONS:
                named = forget and any(key in keys for keys in _NAMED_ANYWHERE.values())
                shown, taken = theirs.get(key, ()), self._named if named else ()
                names = [
                    name
                    for name in item
                    if name not in shown and name not in taken and f"{key}.{name}" not in reported
                ]
                if names and isinstance(item, Mapping):
                    stated = plain(item)  # without the sums of providers or needs
                    kept[key] = {n: stated[n] for n in names if n in stated} | plain(shown or {})
                elif names:
                    kept[key] = [*shown, *names]
            elif key[0] == "_" or key in _NEVER_KEPT or key in theirs or key in reported:
                continue
            elif not (forget and self._speaks_of(key, seen)):
                kept[key] = item
        # A resource of unknown size was pinned for that, and for nothing of the record's own.
        pinned = "mobility" in own and not (own.get("demand_unknown") and forget)
        stricter = own.get("mobility") == "pinned" or "mobility" not in theirs
        if pinned and stricter and pin_name(own) not in reported:
            kept |= {key: own.get(key) for key in ("mobility", "pin_reason")}
        return with_sighting(seen.edited(kept) if kept else seen, sighting)

    def _speaks_of(self, key: str, seen: Value) -> bool:
        """Whether the driver's leaving out a field means that there is none."""
        if key == "providers":
            return self._knows_providers
        return key == "replicas" and "stale_replicas" in vars(seen)

    def _hosts(self, in_use: Collection[str | None]) -> list[Host]:
        accounts = self._state.ledger.accounts
        hosts = [
            self._host(account.host, seen)
            if (account := accounts.get(seen.name))
            else with_sighting(seen, fresh_sighting(seen))
            for seen in self._seen.hosts
        ]
        leases = self._state.holds.leases.values()
        leased = {name for lease in leases for each in lease.reservations for name in each.hosts}
        for name in accounts.keys() - self._host_states.keys():
            recorded = accounts[name].host
            missing = self._missing(self._host(recorded, Host(name, state="unknown")), recorded)
            needed = name in in_use or name in leased or sighting_of(missing).closed
            if needed or not self._missed_before(recorded) or self._reported(recorded) is None:
                hosts.append(missing)
        return hosts

    def _host(self, recorded: Host, seen: Host) -> Host:
        is_down = seen.state in ("unknown", "offline")
        # A host that is down shows too little to tell what it has lost.
        merged = self._with_own_facts(recorded, seen, forget=not is_down)
        by_us = recorded.state == "maintenance" and "maintenance" not in (
            self._reported(recorded) or ()
        )
        was_down = recorded.state in ("unknown", "offline")
        if by_us or (was_down and sighting_of(recorded).closed):
            # No driver can see that decision. It holds through a reboot.
            merged = with_sighting(merged, sighting_of(merged)._replace(closed=is_down))
            if seen.state == "online":
                return merged.replaced(state="maintenance")
        # Nor can a driver see that someone has made sure that a silent host is off.
        if (recorded.state, seen.state) == ("offline", "unknown"):
            return merged.replaced(state="offline")
        return merged

    def _resources(self) -> list[Resource]:
        merged = {r.id: with_sighting(r, fresh_sighting(r)) for r in self._seen.resources}
        absent = []
        for key, recorded in self._state.resources.items():
            seen, earlier = merged.get(key), self._before.get(key)
            runs = seen is not None and seen.host is not None and seen.state != "stopped"
            if recorded is not earlier and recorded != earlier:
                merged[key] = recorded  # recorded while the driver looked, so it is newer
            elif is_claim(recorded):
                if not runs:
                    merged[key] = recorded
            elif seen is not None and (seen.host or not recorded.host):
                merged[key] = self._resource(recorded, seen)
            elif recorded.host is None or self._may_exist(recorded):
                merged[key] = recorded
            else:
                absent.append(recorded)
        many = len(absent) > max(_FEW, _SUSPICIOUS * len(self._before))
        first_missed = min((sighting_of(r).missed_at or self._now for r in absent), default=0)
        if suspicious := many and self._now - first_missed < self._max_age:
            self.doubts.append(
                f"{counted(len(absent), 'resource')} vanished at once, and may be hidden"
            )
        for recorded in absent:
            if suspicious or not self._missed_before(recorded):
                merged[recorded.id] = self._missing(recorded, recorded)
        return list(merged.values())

    def _may_exist(self, recorded: Resource) -> bool:
        """Whether the driver's not showing a placed resource is no sign that it has gone."""
        ends = set(filter(None, (recorded.host, recorded.target)))
        if any(gap.about == "room" and gap.concerns(ends) for gap in self._seen.gaps):
            return True
        if any(self._host_states.get(name) == "unknown" for name in ends):
            return True
        placed_at = vars(recorded).get("_arrived_at")
        is_new = placed_at is not None and self._now - placed_at < self._max_age
        if is_new and sighting_of(recorded).facts is None:
            return True  # it may still be being built
        return self._keep is not None and self._keep(recorded)

    def _missed_before(self, recorded: Value) -> bool:
        missed_at = sighting_of(recorded).missed_at
        return missed_at is not None and missed_at <= self._began

    def _missing(self, value: V, recorded: V) -> V:
        """Return a value that this read lacks, with the time at which a read first did."""
        last = sighting_of(recorded)
        missed_at = self._now if last.missed_at is None else min(last.missed_at, self._now)
        return with_sighting(
            value, last._replace(missed_at=missed_at, closed=sighting_of(value).closed)
        )

    def _resource(self, recorded: Resource, seen: Resource) -> Resource:
        in_the_dark = seen.demand_unknown or self._host_states.get(seen.host or "") == "unknown"
        merged = self._with_own_facts(recorded, seen, forget=not in_the_dark)
        if merged.maintenance_host == merged.host and not seen.maintenance_host:
            merged = merged.replaced(maintenance_host=None)
        last = sighting_of(recorded)
        if seen.target or seen.host is None:
            return merged
        lags_since = last.lags_since if recorded.target else None
        target, there = recorded.target, recorded.target_assignment
        if recorded.host != seen.host:
            # It has moved since the source showed it here. The source may just be late.
            lags_since = vars(recorded).get("_arrived_at") if last.host == seen.host else None
            target, there = lags_since and recorded.host, recorded.assignment
        elif target == last.target:
            target = None  # a move that the source has shown, and shows no more, is over
        if lags_since is not None and not -LONGEST_LAG < self._now - lags_since < LONGEST_LAG:
            target = None
        if not target or target not in self._state.hosts:
            return merged
        # Otherwise the request for the move may be waiting in a queue.
        merged = merged.replaced(target=target, target_assignment=there or None)
        return with_sighting(merged, sighting_of(merged)._replace(lags_since=lags_since))


def _merged_quorum(recorded: Quorum | None, seen: Quorum | None) -> Quorum | None:
    if recorded is None or seen is None:
        return seen or (recorded and recorded.replaced(quorate=None))
    return seen if seen.extra_votes is not None else seen.replaced(extra_votes=recorded.extra_votes)
