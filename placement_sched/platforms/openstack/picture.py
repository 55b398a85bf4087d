"""Put what the services said together as one cluster."""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping

from oslo_config import cfg

from placement_sched.conf import option
from placement_sched.exceptions import Refused
from placement_sched.model import (
    Affinity,
    AntiAffinity,
    Cluster,
    Gap,
    HostAffinity,
    Platform,
    Provider,
    Resource,
    Rule,
)
from placement_sched.platforms.openstack import flavors
from placement_sched.platforms.openstack.aggregates import Aggregates, Applicant
from placement_sched.platforms.openstack.api import Json
from placement_sched.platforms.openstack.hosts import Kinds, any_of, host_of
from placement_sched.platforms.openstack.opts import GROUP
from placement_sched.platforms.openstack.reading import HOST, STATE, TASK, Facts, is_moving
from placement_sched.platforms.openstack.room import Room
from placement_sched.support.specs import as_truth
from placement_sched.support.wording import counted, listed

_MOVABLE = ("active", "paused", "stopped", "resized", "building")
_POWERED = (1, 3)  # the power states of a server that is running or paused
_HINTS = ("same_host", "different_host", "query", "build_near_host_ip")
_CELLS = (
    "the cloud has several cells, and Nova does not show which hosts are in which: "
    "put each cell's hosts in an aggregate with the property cell=NAME"
)


class Picture:
    def __init__(self, facts: Facts, conf: cfg.ConfigOpts) -> None:
        self._facts, unenforced = facts, option(conf, "unenforced", GROUP)
        # A service with bare-metal nodes is no host that servers move between.
        self._bare = {
            host
            for host, nodes in facts.nodes.items()
            if len(nodes) > 1 or nodes[0]["hypervisor_type"] == "ironic"
        }
        services = {s["host"]: s for s in facts.services if s["host"] not in self._bare}
        nodes = {host: facts.nodes[host][0] for host in services if host in facts.nodes}
        self._room = option(conf, "shared_disk", GROUP, parse=lambda how: Room(facts, nodes, how))
        self._booked = self._room.cloud.records
        self._shared = {
            name: Provider.from_dict(record)
            for (kind, name), record in self._booked.items()
            if kind == "provider"
        }
        self._aggregates = Aggregates(facts.aggregates, services, unenforced)
        self._kinds = Kinds(nodes, self._aggregates, unenforced)
        self._hosts = {
            name: host_of(
                services[name],
                self._booked.get(("host", name), {}),
                self._kinds.labels.get(name, {}),
            )
            for name in sorted(services)
        }
        self._zones = {each["availability_zone"] for each in facts.aggregates}
        self._together = {
            member: group["name"]
            for group in facts.groups
            if group["policy"] == "affinity"
            for member in group["members"]
        }
        self._image_traits = {
            trait
            for image in facts.images.values()
            for trait in flavors.traits_of(flavors.specs_of({}, image))
        }
        # By what is hidden, and by the hosts that are open to them: the servers concerned.
        self._hidden: dict[str, list[str]] = defaultdict(list)
        self._misplaced: dict[tuple[str, ...], list[str]] = defaultdict(list)

    def cluster(self) -> Cluster:
        servers = sorted(self._facts.servers.items())
        resources = [self._resource(server) for _, server in servers if self._counts(server)]
        return Cluster(
            self._hosts.values(),
            resources,
            [*self._group_rules({each.id for each in resources}), *self._host_rules()],
            providers=self._shared.values(),
            gaps=list(self._gaps()),
            caveats=list(self._caveats()),
            platform=Platform("openstack", counts_stopped=True),
        )

    def template(self, flavor: Json) -> Resource:
        """A server of this flavor, of a project that has no aggregates of its own."""
        name, specs = flavor["name"], flavor["extra_specs"]
        if hidden := sorted(set(flavors.hidden_by(specs))):
            raise Refused(f"cannot tell where {name} fits: Nova does not show {'; '.join(hidden)}")
        traits = flavors.traits_of(specs)
        allowed = self._aggregates.open_to(Applicant(None, name, specs, {}, traits), None)
        return Resource(
            name,
            flavors.demand_of(flavor, on_volume=False),
            ha=False,
            requires=sorted(traits),
            host_labels={} if allowed is None else {"aggregates": any_of(allowed)},
        )

    def _counts(self, server: Json) -> bool:
        """Of those on no host, one in ERROR is kept, so that `explain` can be asked about it."""
        return server[HOST] not in self._bare if server[HOST] else server[STATE] == "error"

    def _resource(self, server: Json) -> Resource:
        key, flavor = server["id"], server["flavor"]
        booked = self._booked.get(("resource", key))
        record = dict(booked or self._unbooked(server))
        host, image = record.get("host"), self._image(server)
        specs = flavors.specs_of(flavor["extra_specs"], image)
        runs = server["OS-EXT-STS:power_state"] in _POWERED or not host
        live = not as_truth(specs.get("hw:mem_encryption"))
        record |= {
            "state": "starting"
            if server[STATE] == "building"
            else "running"
            if runs
            else "stopped",
            "ha": False,
            "live_migration": live,
            "labels": {"project": server["tenant_id"], "flavor": flavor["original_name"]}
            | ({"name": server["name"]} if server["name"].strip() else {}),
            **self._holds(server, record, is_booked=booked is not None),
        }
        if server[STATE] == "error":
            record["error"] = " ".join(server.get("fault", {}).get("message", "ERROR").split())
        if host:
            record["local_data"] = self._has_local_disk(server, record)
            self._note_hidden(server, specs, record["demand"])
        record["requires"] = sorted(traits := self._traits(server, specs, host))
        applicant = Applicant(
            server["tenant_id"], flavor["original_name"], flavor["extra_specs"], image, traits
        )
        record["host_labels"] = (
            record.get("host_labels", {})
            | self._kinds.wanted_from(host or "", runs and live)
            | self._zone(server, host)
            | self._open_aggregates(key, applicant, host)
        )
        return Resource.from_dict(record)

    def _unbooked(self, server: Json) -> Json:
        demand = flavors.demand_of(server["flavor"], on_volume=not server["image"])
        host = {"host": server[HOST]} if server[HOST] in self._hosts else {}
        return {"id": server["id"], "demand": demand, **host}

    def _image(self, server: Json) -> Mapping[str, str]:
        """What it was booted with, as far as Nova shows that, and the rest as Glance has it now."""
        image = server["image"] or {}
        return {**self._facts.images.get(image.get("id", ""), {}), **image.get("properties", {})}

    def _traits(self, server: Json, specs: flavors.Specs, host: str | None) -> set[str]:
        """What it surely needs, and those of its host's traits that it may need."""
        perhaps = flavors.optional_traits_of(self._image(server))
        if (server["image"] or {}).get("id") not in self._facts.images:
            # Booted from a volume, or from an image that is gone: it may need what any image does.
            perhaps |= self._image_traits
        own = self._hosts[host].traits if host else ()
        return flavors.traits_of(specs) | perhaps.intersection(own)

    def _holds(self, server: Json, record: Json, *, is_booked: bool) -> Json:
        """What keeps it where it is, for good or for a while."""
        held: Json = {"mobility": "evacuate-only"} if server.get("locked") else {}
        if (server[TASK] or is_moving(server)) and "target" not in record:
            task = server[TASK] or "a resize that is not confirmed"
            held["lock"] = "migrate" if task in ("migrating", "resize_prep") else task
        pin = None
        if server[STATE] == "building":
            held["lock"] = "building"
        elif not record.get("host") or "target" in record:
            pass
        elif server[STATE] not in _MOVABLE:
            pin = f"Nova moves no server in the state {server[STATE]}"
        elif group := self._together.get(server["id"]):
            pin = f"Nova moves no member of the affinity group {group!r}, and we never force it"
        elif not is_booked and "lock" not in held:
            pin = "it has no allocation on its host: see nova-manage placement heal_allocations"
        return held | ({"mobility": "pinned", "pin_reason": pin} if pin else {})

    def _has_local_disk(self, server: Json, record: Json) -> bool:
        """Nova's recovery would give such a server a fresh disk."""
        if record["demand"].get("disk"):
            return self._shared.keys().isdisjoint(record.get("assignment", {}).get("disk", ()))
        # With a flavor of no disk size, the image is still copied to a disk that is never booked.
        pools = (each for each in self._shared.values() if each.capacity["disk"])
        return bool(server["image"]) and not any(record["host"] in pool.hosts for pool in pools)

    def _zone(self, server: Json, host: str | None) -> dict[str, str]:
        """Before 2.96 Nova does not show whether a server is pinned to its zone, so it may be."""
        own = self._hosts[host].labels["zone"] if host else None
        zone = server.get("pinned_availability_zone", own)
        return {"zone": any_of([zone])} if zone and zone in (own, *self._zones) else {}

    def _open_aggregates(self, key: str, applicant: Applicant, host: str | None) -> dict[str, str]:
        if (allowed := self._aggregates.open_to(applicant, host)) is None:
            return {}
        membership = self._aggregates.membership
        if host and membership[host] not in allowed:
            # That filter may be off, so staying is no fault. But Nova may refuse a move.
            hosts = (name for name in self._hosts if name == host or membership[name] in allowed)
            self._misplaced[tuple(hosts)].append(key)
            return {}
        own_first = sorted(allowed, key=lambda name: name != membership.get(host or ""))
        return {"aggregates": any_of(own_first)}

    def _note_hidden(self, server: Json, specs: flavors.Specs, demand: Mapping[str, int]) -> None:
        hidden = set(flavors.hidden_by({**specs, "resources:PCPU": str(demand.get("PCPU", 0))}))
        hints = server.get("scheduler_hints") or {}
        hidden.update(f"whether it enforces the hint {hint}" for hint in _HINTS if hint in hints)
        for what in hidden:
            self._hidden[what].append(server["id"])

    def _group_rules(self, known: set[str]) -> Iterator[Rule]:
        names = Counter(group["name"] for group in self._facts.groups)
        for group in sorted(self._facts.groups, key=lambda group: group["id"]):
            name, policy = group["name"], group["policy"]
            name = name if names[name] == 1 and name.strip() else f"{name[:200]} ({group['id']})"
            members, strict = sorted(known.intersection(group["members"])), "soft" not in policy
            if members and "anti" in policy:
                most = int((group["rules"] or {}).get("max_server_per_host", 1))
                yield AntiAffinity(name, members, max_per_domain=most, strict=strict)
            elif members:
                yield Affinity(name, members, strict=strict)

    def _host_rules(self) -> Iterator[Rule]:
        for host, members in self._room.wrong_units():
            yield HostAffinity(f"the units of {host}'s inventories", members, [host], avoid=True)
        for hosts, members in self._misplaced.items():
            yield HostAffinity(f"aggregates' metadata, for {members[0]}", members, hosts)

    def _gaps(self) -> Iterator[Gap]:
        for what, members in sorted(self._hidden.items()):
            yield Gap(
                f"Nova does not show {what}; let it choose a host", "rules", resources=members
            )
        if self._facts.several_cells and self._hosts.keys() - self._aggregates.cells.keys():
            yield Gap(_CELLS, "rules")
        if unbooked := [name for name in self._hosts if ("host", name) not in self._booked]:
            yield Gap(f"Placement has no provider for {listed(unbooked)}", hosts=unbooked)

    def _caveats(self) -> Iterator[str]:
        if self._bare:
            yield f"the bare-metal nodes of {listed(sorted(self._bare))} are left out"
        if strays := sorted(self._room.strays):
            yield (
                f"Placement has {counted(len(strays), 'consumer')} that Nova does not know, "
                f"counted as reserved: {listed(strays)}. See nova-manage placement audit"
            )
