"""Proxmox's HA manager, as planning asks about it. It follows pve-ha-manager 5.2.0."""

import copy
import re
from collections import defaultdict
from collections.abc import Collection, Iterator, Mapping, Sequence
from functools import cached_property
from operator import attrgetter
from typing import Self

import numpy as np

from placement_sched.cluster import facts
from placement_sched.cluster.ha_manager import Adjustment, Alternative, Choices, HaManager
from placement_sched.framework.table import Floats
from placement_sched.model import Cluster, Platform, Resource
from placement_sched.model.fields import FrozenMap
from placement_sched.platforms.proxmox.recovery import (
    WHOLE_NODE,
    HaRules,
    Round,
    size_of,
    up_without,
)
from placement_sched.platforms.proxmox.recovery_rules import rerouted
from placement_sched.support.wording import listed, quoted

MODES = ("basic", "static", "dynamic")
# The first versions with rules, that count guests outside HA, and that know the dynamic mode.
_RULES, _COUNTS_ALL, _DYNAMIC = (5,), (5, 1, 2), (5, 2)
_CLASSES = ("cpu", "memory")
_NO_VERSION = (
    "the version of pve-ha-manager is not known, and those before 5.1.2 do not count guests "
    "outside HA: use the API, or save the output of 'pveversion -v' in the folder as pveversion"
)
_NO_CRS = "the crs mode is not known: let the API show /cluster/options, or save datacenter.cfg"


class ProxmoxHaManager(HaManager):
    """Takes a version that is not known for the newest, and a `crs` for Proxmox's default."""

    arbiter = "a QDevice"
    arbiter_proof = "save the answer of /cluster/config/qdevice as qdevice.json, or use the API"

    def __init__(self, cluster: Cluster) -> None:
        super().__init__(cluster)
        self._platform = platform = cluster.platform or Platform("proxmox")
        numbers = re.match(r"\d{1,9}(\.\d{1,9})*", platform.facts.get("ha_version", ""))
        self._version = tuple(map(int, numbers[0].split("."))) if numbers else None
        self._crs = platform.facts.get("crs", "basic")
        if self._crs == "dynamic" and not self._has(_DYNAMIC):
            self._crs = "basic"  # as the manager does with a mode that is new to it
        self._counts_all = self._has(_COUNTS_ALL)

        self._hosts = sorted(cluster.hosts, key=attrgetter("name"))
        self._names = [host.name for host in self._hosts]
        self._numbers = {name: number for number, name in enumerate(self._names)}
        self._online = np.array([host.state == "online" for host in self._hosts], np.bool_)
        sizes = [[host.capacity.exact.get(cls, 0) for host in self._hosts] for cls in _CLASSES]
        self._capacity = np.maximum(np.array(sizes, np.float64), 1)
        self._rules = HaRules(platform.rules, self._names)

        placed = sorted((each for each in cluster.resources if each.host), key=attrgetter("id"))
        self._guests = {guest.id: guest for guest in placed}
        self._own = {g.id for g in placed if g.ha or f"ha.{g.id}" in platform.facts}
        # By node, the guests that it would take elsewhere.
        self._queues: dict[str | None, list[Resource]] = defaultdict(list)
        for guest in filter(self.manages, placed):
            self._queues[guest.host].append(guest)

    def _has(self, version: tuple[int, ...]) -> bool:
        return self._version is None or self._version >= version

    def __str__(self) -> str:
        age = "" if self._counts_all or self._version else ", before 5.1.2"
        return f"Proxmox's HA manager (crs {self._crs}{age})"

    def manages(self, resource: Resource) -> bool:
        wanted = self._platform.facts.get(f"ha.{resource.id}")
        if resource.error or wanted in ("disabled", "error"):
            return False
        return resource.ha or wanted is not None

    def recover(self, lost: Collection[str]) -> Choices:
        return self.recover_each([lost])[0]

    def recover_each(self, losses: Sequence[Collection[str]]) -> Sequence[Choices]:
        up = up_without(self._online, self._numbers, losses)
        return self._round().choose(list(map(self._queue, losses)), up)

    def drain(self, hosts: Collection[str]) -> Choices:
        """Maintenance mode moves only running guests, and they forget any earlier home."""
        running = (guest for guest in self._queue(hosts) if guest.state != "stopped")
        queue = [guest.replaced(maintenance_host=None) for guest in running]
        return self._round().choose([queue], up_without(self._online, self._numbers, [hosts]))[0]

    def fails_to_drain(self, resource: Resource) -> str | None:
        if resource.id.startswith("vm:") and not resource.live_migration:
            return "it cannot migrate live, which HA would try without end"
        return None

    def candidates(self, resource: Resource) -> Collection[str]:
        (up,) = up_without(self._online, self._numbers, [[resource.host or ""]])
        left = self._rules.candidates(resource.id, up, self._running)
        return [self._names[node] for node in np.flatnonzero(left)]

    def _queue(self, nodes: Collection[str]) -> list[Resource]:
        guests = (guest for node in nodes for guest in self._queues.get(node, ()))
        return sorted(guests, key=attrgetter("id"))

    def _round(self) -> Round:
        capacity = None if self._crs == "basic" else self._capacity
        return Round(self._names, capacity, self._load, self._rules, self._running)

    def _weighs(self, guest: Resource) -> bool:
        """Whether the manager counts a guest on its node. It does one that is in error."""
        if guest.id in self._own:
            return guest.state != "stopped" or bool(guest.error)
        return self._counts_all and guest.state != "stopped"

    @property
    def _running(self) -> dict[str, int]:
        partners = map(self._guests.__getitem__, self._rules.bound & self._own)
        return {each.id: self._numbers[each.host or ""] for each in partners if self._weighs(each)}

    @cached_property
    def _load(self) -> Floats:
        load = np.zeros((1 if self._crs == "basic" else 2, len(self._names)))
        guests = list(self._guests.values())
        if self._crs == "dynamic" and any(map(self._came_unmeasured, guests)):
            # The nodes' figures date from before some move, so they are put together anew.
            load[1] = [host.overhead.exact.get("memory", 0) for host in self._hosts]
        elif self._crs == "dynamic":
            load[:] = [[host.usage.exact.get(cls, 0) for host in self._hosts] for cls in _CLASSES]
            guests = [guest for guest in guests if guest.state == "starting"]
        self._add(load, guests, 1)
        return load

    def _came_unmeasured(self, guest: Resource) -> bool:
        host = self._hosts[self._numbers[guest.host or ""]]
        return guest.state == "running" and not facts.is_measured(guest, host, "memory")

    def _add(self, load: Floats, guests: Sequence[Resource], sign: int) -> None:
        guests = list(filter(self._weighs, guests))
        nodes = np.array([self._numbers[guest.host or ""] for guest in guests], np.intp)
        if self._crs == "basic":
            np.add.at(load[0], nodes, sign)
        elif guests:
            weight = _use_of if self._crs == "dynamic" else size_of
            sizes = np.array(list(map(weight, guests)), np.float64).T
            sizes = np.where(sizes == WHOLE_NODE, self._capacity[:, nodes], sizes)
            np.add.at(load.T, nodes, sign * sizes.T)

    def moved(self, hosts: Mapping[str, str]) -> Self:
        before = [self._guests[key] for key in hosts]
        after = [guest.replaced(host=hosts[guest.id]) for guest in before]
        load, queues = self._load.copy(), self._queues.copy()
        self._add(load, before, -1)
        self._add(load, after, 1)
        for node in {guest.host for guest in (*before, *after)}:
            staying = [guest for guest in self._queues.get(node, ()) if guest.id not in hosts]
            queues[node] = staying + [g for g in after if g.host == node and self.manages(g)]
        guests = self._guests | {guest.id: guest for guest in after}
        return self._with(_guests=guests, _queues=queues, _load=load)

    def _with(self, **changes: object) -> Self:
        other = copy.copy(self)
        vars(other).pop("_load", None)
        vars(other).update(changes)
        return other

    def storage_outage(self, lost: Collection[str]) -> str | None:
        known = self._platform.facts
        down = {*lost, *(host.name for host in self._hosts if host.state == "offline")}
        osds, monitors = (
            {name for name in self._names if role in known.get(f"ceph.{name}", "")}
            for role in ("osd", "mon")
        )
        if monitors and 2 * len(monitors - down) <= len(monitors):
            return f"Ceph's monitors have no majority without {listed(sorted(monitors & down))}"
        if (spare := known.get("ceph.spare", "")).isdecimal() and len(osds & down) > int(spare):
            return f"a Ceph pool falls below min_size without {listed(sorted(osds & down))}"
        return None

    def unforeseeable(self) -> str | None:
        if self._crs not in MODES:
            known = listed(MODES)
            return f"the crs mode {quoted(self._crs)} is none that this release knows ({known})"
        online = (host for host in self._hosts if host.state == "online")
        silent = [host.name for host in online if not all(cls in host.usage for cls in _CLASSES)]
        if self._crs == "dynamic" and silent:
            return f"the crs mode dynamic goes by measured use, which {listed(silent)} do not show"
        return None

    def alternatives(self) -> Sequence[Alternative]:
        modes = [self._crs]
        if "crs" not in self._platform.facts:
            modes = [mode for mode in MODES if mode != "dynamic" or self._has(_DYNAMIC)]
        found = [Alternative(self._with(_crs=mode), _NO_CRS, True) for mode in modes[1:]]
        outside = (guest for guest in self._guests.values() if guest.id not in self._own)
        if self._version is None and any(guest.state != "stopped" for guest in outside):
            old = (self._with(_crs=mode, _counts_all=False) for mode in modes if mode != "dynamic")
            found += [Alternative(manager, _NO_VERSION) for manager in old]
        return found

    def other_settings(self) -> Iterator[Adjustment]:
        # The dynamic mode is never advised: what it does today says little about tomorrow.
        for mode in ("static", "basic"):
            if mode != self._platform.facts.get("crs"):
                known = FrozenMap({**self._platform.facts, "crs": mode})
                yield Adjustment(
                    f"set ha={mode} in the crs line of datacenter.cfg (Datacenter > Options)",
                    (),
                    self._platform.replaced(facts=known),
                )

    def reroute(self, homes: Mapping[str, Sequence[str]]) -> Adjustment | None:
        change = rerouted(self._platform, self._names, homes, as_groups=not self._has(_RULES))
        if change and self._version is None:
            return change._replace(text=f"{change.text} (on Proxmox VE 8, with an HA group)")
        return change


def _use_of(guest: Resource) -> tuple[float, float]:
    """Its measured cpu and memory; or its size, if it is starting or has not been measured."""
    (cpu, memory), usage = size_of(guest), guest.usage.exact if guest.state == "running" else {}
    return usage.get("cpu", cpu), usage.get("memory", memory)
