"""Put the hosts' separate answers together as one cluster."""

import threading
import time
from collections import Counter, defaultdict
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, TypeVar
from urllib.parse import urlsplit

import libvirt

from placement_sched import Cluster, Gap, Host, Platform, Resource
from placement_sched.exceptions import InvalidInput, ServiceError
from placement_sched.platforms.libvirt.definition import Cpu
from placement_sched.platforms.libvirt.guests import Guest
from placement_sched.platforms.libvirt.link import Link, Silent, in_background
from placement_sched.platforms.libvirt.memory import Memory
from placement_sched.platforms.libvirt.opts import GROUP
from placement_sched.platforms.libvirt.survey import Survey, Surveyor, can_run

T = TypeVar("T")
V = TypeVar("V", Host, Resource)

_SHORTEST_SAMPLE = 0.2  # seconds between the two readings that give CPU use
_MOST_READINGS = 5
# Of a guest's copies, the one whose phase comes first is the guest. "Remembered" is a running
# one on a silent host.
_PRECEDENCE = ("leaving", "running", "remembered", "arriving", "stopped", "remembered stopped")

Copy = tuple[str, Resource]


def _edited(value: V, **fields: Any) -> V:
    return type(value).from_dict(value.to_dict() | fields)


class Reader:
    def __init__(self, uris: Sequence[str], timeout: float, shared_paths: Sequence[str]) -> None:
        self.links = [Link(uri, timeout) for uri in uris]
        self.shared_paths, self.memory = shared_paths, Memory()
        self._lock = threading.RLock()
        self._latest: dict[Link, Survey] = {}
        self._hosts: dict[Link, Host] = {}

    def hosts(self) -> dict[Link, Host]:
        """Return the hosts as they were last read."""
        with self._lock:
            if not self._hosts:
                self.read()
            return self._hosts

    def link(self, host: str) -> Link:
        for link, known in self.hosts().items():
            if known.name == host:
                return link
        raise InvalidInput(f"no host of [{GROUP}] uris is named {host!r}")

    def read(self) -> Cluster:
        with self._lock:
            silent: dict[Link, str] = {}
            before, surveys = self._survey_until_steady(silent)
            cpus = {c for s in surveys.values() for g in s.guests.values() for c in g.needs.cpus}
            runnable = self._ask_all(partial(_runnable, cpus), silent)
            if not runnable:
                raise ServiceError(f"no host answers: {'; '.join(silent.values())}")
            self._latest = surveys = {link: surveys[link] for link in runnable}
            known = {link: self.memory.recall(link.uri) for link in self.links}
            hosts = {
                link: _measured_host(surveys[link], before.get(link), runnable[link])
                if link in surveys
                else _silent_host(link, known[link])
                for link in self.links
            }
            _check_distinct(hosts)
            self._hosts = hosts
            guests, caveats = _merge(_copies(surveys, before, known), known)
            for link in surveys:
                own = [each for each in guests if hosts[link].name in (each.host, each.target)]
                self.memory.keep(link.uri, hosts[link], own)
            gaps = [_gap(hosts[link].name, why, known[link]) for link, why in silent.items()]
            return Cluster(
                hosts.values(), guests, gaps=gaps, caveats=caveats, platform=Platform("libvirt")
            )

    def _survey_until_steady(
        self, silent: dict[Link, str]
    ) -> tuple[dict[Link, Survey], dict[Link, Survey]]:
        """Return the last two readings.

        A guest that migrates between the reading of its target and that of its source is seen on
        neither. So one that has vanished is looked for again.
        """
        latest = self._latest
        for _ in range(_MOST_READINGS):
            newest = max((survey.at for survey in latest.values()), default=0.0)
            time.sleep(max(newest + _SHORTEST_SAMPLE - time.monotonic(), 0))
            before = latest
            latest = self._ask_all(lambda c: Surveyor(c, self.shared_paths).survey(), silent)
            seen = {uuid for survey in latest.values() for uuid in survey.guests}
            if all(link in before and before[link].guests.keys() <= seen for link in latest):
                break
        return before, latest

    def _ask_all(
        self, question: Callable[[libvirt.virConnect], T], silent: dict[Link, str]
    ) -> dict[Link, T]:
        asked = (link for link in self.links if link not in silent)
        calls = {link: in_background(partial(link.ask, question)) for link in asked}
        answers = {}
        for link, call in calls.items():
            try:
                answers[link] = call.result()
            except Silent as error:
                silent[link] = str(error)
            except libvirt.libvirtError as error:
                silent[link] = f"libvirt cannot be read at {link.uri}: {error}"
        return answers


def _runnable(cpus: set[Cpu], connection: libvirt.virConnect) -> set[str]:
    return {cpu.trait for cpu in cpus if can_run(connection, cpu)}


def _cores(now: float | None, earlier: float | None, seconds: float, most: float) -> dict[str, Any]:
    """The cores in use between two readings. A counter that has begun again gives nothing."""
    if now is None or earlier is None or now < earlier:
        return {}
    return {"cpu": round(min((now - earlier) / seconds, most), 3)}


def _measured_host(survey: Survey, before: Survey | None, cpu_traits: set[str]) -> Host:
    host = survey.host
    usage: dict[str, Any] = {"memory": f"{host.usage['memory']:.0f}B"}
    if before:
        seconds = survey.at - before.at
        usage |= _cores(survey.cpu_seconds, before.cpu_seconds, seconds, host.capacity["cpu"])
    return _edited(host, usage=usage, traits=sorted(cpu_traits.union(host.traits)))


def _measured_guest(uuid: str, guest: Guest, survey: Survey, before: Survey | None) -> Resource:
    usage: dict[str, Any] = {}
    if uuid in survey.memory_used:
        usage["memory"] = f"{survey.memory_used[uuid]}B"
    if before and (earlier := before.guests.get(uuid)):
        seconds, most = survey.at - before.at, guest.resource.demand["cpu"]
        usage |= _cores(guest.cpu_seconds, earlier.cpu_seconds, seconds, most)
    return _edited(guest.resource, usage=usage)


def _silent_host(link: Link, known: Cluster | None) -> Host:
    if known:
        return _edited(known.hosts[0], state="unknown")
    name = urlsplit(link.uri).hostname
    return Host(link.uri[-250:] if name in (None, "localhost") else name or "", state="unknown")


def _gap(host: str, cause: str, known: Cluster | None) -> Gap:
    guests = "are as last seen" if known else "have never been seen from here"
    return Gap(f"{host} is unknown, and its guests {guests}: {cause}"[:1000], hosts=[host])


def _check_distinct(hosts: Mapping[Link, Host]) -> None:
    first: dict[tuple[str, str], Link] = {}
    for link, host in hosts.items():
        for key in (("name", host.name), ("UUID", host.labels.get("uuid", link.uri))):
            if (other := first.setdefault(key, link)) is not link:
                raise InvalidInput(
                    f"[{GROUP}] uris: {other.uri} and {link.uri} have the same host {key[0]}, "
                    f"{key[1]}. List each host once: libvirt will not migrate between such hosts"
                )


def _copies(
    surveys: Mapping[Link, Survey],
    before: Mapping[Link, Survey],
    known: Mapping[Link, Cluster | None],
) -> dict[str, list[Copy]]:
    """By UUID, each host's copy of a guest, with its phase."""
    copies: dict[str, list[Copy]] = defaultdict(list)
    for link, cluster in known.items():
        if survey := surveys.get(link):
            for uuid, guest in survey.guests.items():
                measured = _measured_guest(uuid, guest, survey, before.get(link))
                copies[uuid].append((guest.phase, measured))
        elif cluster:
            for each in cluster.resources:
                phase = "remembered stopped" if each.state == "stopped" else "remembered"
                copies[each.labels.get("uuid", each.id)].append((phase, each))
    return copies


def _merge(
    copies: Mapping[str, list[Copy]], known: Mapping[Link, Cluster | None]
) -> tuple[list[Resource], list[str]]:
    """Return one resource for each guest, and remarks on definitions that are left over."""
    homes = {(r.labels.get("uuid"), r.host) for c in known.values() if c for r in c.resources}
    names = Counter(found[0][1].labels.get("name") for found in copies.values())
    guests, caveats = [], []
    for uuid, found in copies.items():
        found.sort(key=lambda c: (_PRECEDENCE.index(c[0]), (uuid, c[1].host) not in homes))
        (phase, guest), *others = found
        name = guest.labels.get("name", guest.id)
        elsewhere = defaultdict(list)
        for other_phase, other in others:
            elsewhere[other_phase].append(other.host or "")
        # Near the end of a migration the target runs the guest, before the source lets go of it.
        targets = elsewhere["arriving"] + (elsewhere["running"] if phase == "leaving" else [])
        if targets and phase != "stopped":
            guest = _edited(guest, target=targets[0], lock=None)
        elif elsewhere["running"]:
            guest = _pinned(guest, f"it also runs on {', '.join(elsewhere['running'])}")
            guest = _edited(guest, error=guest.pin_reason)
        elif spare := ", ".join(elsewhere["stopped"]):
            caveats.append(f"{name} is on {guest.host}, but is also defined on {spare}")
            if phase == "stopped":
                guest = _pinned(guest, f"it is also defined on {spare}: undefine one of them")
        if names[name] > 1:
            guest = _pinned(guest, "another guest has the same name: rename one of them")
            guest = _edited(guest, id=f"{name}@{uuid[:8]}")
        guests.append(guest)
    return sorted(guests, key=lambda guest: guest.id), caveats


def _pinned(guest: Resource, reason: str) -> Resource:
    return _edited(guest, mobility="pinned", pin_reason=reason)
