"""Keep a group's members in an Octavia pool, on a balancer that is built or adopted."""

import functools
import ipaddress
import re
import secrets
import time
from collections.abc import Collection, Mapping
from typing import Any, ClassVar

from placement_sched import conf as options
from placement_sched.exceptions import InvalidInput
from placement_sched.groups.balancer import Balancer, Listed, Server, server_name
from placement_sched.groups.schema import Key, boolean, seconds
from placement_sched.load_balancers import opts as octavia_opts
from placement_sched.load_balancers.octavia_api import POLL, OctaviaApi, OctaviaError
from placement_sched.load_balancers.octavia_parts import ensure_parts
from placement_sched.model import fields
from placement_sched.model.fields import FieldError
from placement_sched.support.polling import polling
from placement_sched.support.wording import listed

_ACCESS = ("cloud", "region", "endpoint", "network_endpoint", "project_id")
_PLAIN_URL = re.compile(r"https?://[^@?#\s]+")


def _url(given: object) -> str:
    # A policy is saved, so its URLs may hold no secret. Nor is this one repeated in the error.
    if not _PLAIN_URL.fullmatch(url := fields.text(given)):
        raise InvalidInput("expected an http or https URL without a password or query")
    return url


def _bad(cause: str, *path: str) -> FieldError:
    return FieldError(cause, ("properties", *path))


class OctaviaDriver(Balancer):
    """Builds a balancer, or adopts the pool `pool.id` and changes only the group's members."""

    opts = octavia_opts.OPTS
    opt_group = octavia_opts.GROUP
    schema: ClassVar[Mapping[str, Key]] = {
        **{key: Key(_url if key.endswith("endpoint") else fields.name) for key in _ACCESS},
        "drain_period": Key(seconds, 10),
        "wait_online": Key(boolean, True),
    }

    @classmethod
    def check(cls, properties: Mapping[str, Any], given: Mapping[str, Any]) -> None:
        pool, vip, own = properties["pool"], properties["vip"], properties["octavia"]
        if not pool["subnet"]:
            raise FieldError("Octavia needs the members' subnet", ("pool", "subnet"))
        if properties["loadbalancer"] and not pool["id"]:
            raise FieldError("to adopt a loadbalancer, name one of its pools", ("pool", "id"))
        if not (pool["id"] or vip["subnet"] or vip["network"]):
            raise FieldError("Octavia needs a subnet or a network for the VIP", ("vip", "subnet"))
        if own["cloud"] and own["endpoint"]:
            raise FieldError("give a cloud or an endpoint, not both", ("octavia", "endpoint"))

    @functools.cached_property
    def _access(self) -> Mapping[str, str | None]:
        """Take the access settings from the policy or from the ini file, never from both.

        Otherwise a policy's endpoint could be sent the login that the ini file names.
        """
        access = {key: self.properties["octavia"][key] for key in _ACCESS}
        if not (access["cloud"] or access["endpoint"]):
            ini = {key: options.option(self.conf, key, octavia_opts.GROUP) for key in _ACCESS}
            access = ini | {key: access[key] for key in ("region", "project_id") if access[key]}
        if bool(access["cloud"]) == bool(access["endpoint"]):
            raise _bad(
                f"set either cloud or endpoint, here or under [{octavia_opts.GROUP}]", "octavia"
            )
        return access

    @functools.cached_property
    def _api(self) -> OctaviaApi:
        return OctaviaApi(self._access, self.properties["lb_status_timeout"])

    def _network_object(self, part: str, kind: str) -> tuple[str | None, str | None]:
        given = self.properties[part][kind]
        api = self._api
        try:
            return api.network_object(kind, given) if given else (None, None)
        except InvalidInput as error:
            raise _bad(str(error), part, kind) from None

    @functools.cached_property
    def _subnet(self) -> tuple[str | None, str | None]:
        return self._network_object("pool", "subnet")

    def _saved(self, key: str) -> str:
        if key not in self.binding.data:
            raise InvalidInput(
                f"group {self.binding.group.name!r} has no saved {key}; reconcile it"
            )
        return self.binding.data[key]

    def validate(self) -> None:
        # A cheap request, so that an Octavia that is away is noticed before anything is saved.
        self._api.read("list balancers", lambda lb: list(lb.load_balancers(name="placement-sched")))
        _ = self._subnet
        if self.properties["pool"]["id"]:
            self._adopted()
        else:
            self._placement()

    def _adopted(self) -> tuple[Any, Any]:
        """The balancer and pool that the properties name."""
        api, spec = self._api, self.properties
        given, named = spec["pool"]["id"], spec["loadbalancer"]
        pool = api.find("the pool", lambda lb: lb.find_pool(given, ignore_missing=False))
        if pool is None:
            raise _bad(f"there is no pool {given!r}", "pool", "id")
        owner = pool.loadbalancers[0]["id"]
        balancer = api.read("look up the balancer", lambda lb: lb.get_load_balancer(owner))
        if named and named not in (balancer.id, balancer.name):
            raise _bad(f"pool {given!r} is on balancer {owner}, not {named!r}", "loadbalancer")
        if spec["provider"] and spec["provider"] != balancer.provider:
            raise _bad(f"balancer {owner} has the provider {balancer.provider!r}", "provider")
        monitor = (spec["health_monitor"] or {}).get("id")
        if monitor and monitor != pool.health_monitor_id:
            raise _bad(f"pool {given!r} has no monitor {monitor!r}", "health_monitor", "id")
        return balancer, pool

    def _placement(self) -> dict[str, Any]:
        """A new balancer's attributes, with names looked up."""
        api, spec = self._api, self.properties
        subnet_id, cidr = self._network_object("vip", "subnet")
        address, zone, flavor = spec["vip"]["address"], spec["availability_zone"], spec["flavor_id"]
        if address and not _within(address, cidr):
            raise _bad(f"{address} is outside the subnet, {cidr}", "vip", "address")
        if flavor:
            found = api.find("the flavor", lambda lb: lb.find_flavor(flavor, ignore_missing=False))
            if found is None:
                raise _bad(f"there is no flavor {flavor!r}", "flavor_id")
            flavor = found.id
        if zone and api.find("the zone", lambda lb: lb.get_availability_zone(zone)) is None:
            raise _bad(f"there is no availability zone {zone!r}", "availability_zone")
        if provider := spec["provider"]:
            offered = api.read("list providers", lambda lb: [each.name for each in lb.providers()])
            if provider not in offered:
                raise _bad(f"there is no provider {provider!r}, only {listed(offered)}", "provider")
        attributes = {
            "provider": provider,
            "vip_subnet_id": subnet_id,
            "vip_network_id": self._network_object("vip", "network")[0],
            "vip_address": address,
            "flavor_id": flavor,
            "availability_zone": zone,
            "project_id": self._access["project_id"],
        }
        return {key: value for key, value in attributes.items() if value}

    def build(self) -> None:
        api, binding = self._api, self.binding
        if self.properties["pool"]["id"]:
            balancer, pool = self._adopted()
            binding.save(loadbalancer=balancer.id, pool=pool.id, vip_address=balancer.vip_address)
            return
        if "name" not in binding.data:
            # Saved first and unique, so the balancer is found even if the reply to this is lost.
            binding.save(name=server_name(binding.group.name) + secrets.token_hex(6))
        name = binding.data["name"]
        balancer_id = (self._built() or [self._create(name)])[0].id
        binding.save(loadbalancer=balancer_id)
        api.wait_active(balancer_id)
        pool_id = ensure_parts(api, balancer_id, name, self.properties)
        balancer = api.read("look up the balancer", lambda lb: lb.get_load_balancer(balancer_id))
        binding.save(pool=pool_id, vip_address=balancer.vip_address)

    def _create(self, name: str) -> Any:
        up = self.properties["vip"]["admin_state_up"]
        attributes = self._placement() | {"name": name, "is_admin_state_up": up}
        try:
            return self._api.read(
                "create a balancer", lambda lb: lb.create_load_balancer(**attributes)
            )
        except OctaviaError as error:
            if error.status in (None, 502, 504):
                # It may be at work on the request still. Let it show, so that it can be deleted.
                any(self._built() for _ in polling(min(self._api.timeout, 10), slowest=POLL))
            raise

    def _built(self) -> list[Any]:
        """The balancer that we made, if it is there: by its id, or else by its name."""
        api, data = self._api, self.binding.data
        known = data.get("loadbalancer")
        found = [api.find("the balancer", lambda lb: lb.get_load_balancer(known))] if known else []
        if not any(found) and "name" in data:
            found = api.read(
                "list balancers", lambda lb: list(lb.load_balancers(name=data["name"]))
            )
        return [each for each in found if each and each.provisioning_status != "DELETED"]

    def destroy(self) -> bool:
        api, data = self._api, self.binding.data
        if self.properties["pool"]["id"]:
            # With the pool gone, or never reached, there are no members to remove either.
            return "pool" not in data or not api.find(
                "the pool", lambda lb: lb.get_pool(data["pool"])
            )
        for balancer in self._built():
            self._delete_balancer(balancer.id)
        return True

    def _delete_balancer(self, balancer_id: str) -> None:
        api = self._api
        if api.status(balancer_id) != "DELETED":
            api.read(
                "delete the balancer", lambda lb: lb.delete_load_balancer(balancer_id, cascade=True)
            )
        if (status := api.status(balancer_id)) != "DELETED":
            raise OctaviaError(f"{api} did not delete balancer {balancer_id}: it is {status}")

    def ping(self) -> None:
        self._api.wait_active(self._saved("loadbalancer"))

    def _members(self, **query: str) -> list[Any]:
        pool = self._saved("pool")
        return self._api.read("list members", lambda lb: list(lb.members(pool, **query)))

    def _member(self, name: str) -> Any:
        return next(iter(self._members(name=name)), None)

    def _change(self, verb: str, name: str, *args: Any, **attributes: Any) -> None:
        """Create, update or delete a member."""
        pool = self._saved("pool")
        if verb != "delete":
            attributes["name"] = name
        self._api.change(
            self._saved("loadbalancer"),
            f"{verb} member {name}",
            lambda lb: getattr(lb, f"{verb}_member")(*args, pool, **attributes),
        )

    def servers(self) -> dict[str, Listed]:
        return {
            member.name: Listed(
                _server(member), _is_open(member), member.operating_status == "ERROR"
            )
            for member in self._members()
        }

    def add(self, servers: Collection[Server], wait: float) -> dict[str, str]:
        refused, waiting = {}, {}
        for server in servers:
            try:
                self._put(server)
                waiting[server.name] = ""
            except InvalidInput as error:
                refused[server.name] = str(error)
            except OctaviaError as error:
                refused[server.name] = str(error)
                self.ping()  # if it is the balancer that failed, do not try the rest
        for _ in polling(wait, slowest=POLL):
            for name in list(waiting):
                member = self._member(name)
                if member is None or member.provisioning_status == "ERROR":
                    refused[name] = f"{self._api} failed to provision member {name}"
                elif not self._serves(member):
                    waiting[name] = member.operating_status
                    continue
                del waiting[name]
            if not waiting:
                break
        return refused | {
            name: f"timed out after {wait:g} s: Octavia has it as {status}, not ONLINE"
            for name, status in waiting.items()
        }

    def _put(self, server: Server) -> None:
        subnet_id, cidr = self._subnet
        if not _within(server.address, cidr):
            raise InvalidInput(f"{server.address} is outside the pool's subnet, {cidr}")
        member = self._member(server.name)
        if member and _server(member) == server and member.provisioning_status != "ERROR":
            if not _is_open(member):
                weight = member.weight or 1
                self._change(
                    "update", server.name, member.id, weight=weight, is_admin_state_up=True
                )
            return
        if member:
            self.remove([server.name])
        where = {"address": server.address, "protocol_port": server.port, "subnet_id": subnet_id}
        self._change("create", server.name, **where)

    def _serves(self, member: Any) -> bool:
        spec = self.properties
        parts = (spec["pool"], spec["vip"], spec["health_monitor"])
        # Behind a part that is switched off, no member ever comes online.
        expected = all(part["admin_state_up"] for part in parts if part)
        if not expected or not spec["octavia"]["wait_online"]:
            return True
        return member.operating_status in ("ONLINE", "NO_MONITOR")

    def remove(self, names: Collection[str], *, drain: bool = True) -> None:
        present = [member for member in map(self._member, names) if member]
        period = self.properties["octavia"]["drain_period"]
        serving = [member for member in present if member.provisioning_status != "ERROR"]
        if drain and period and serving:
            for member in serving:
                self._change("update", member.name, member.id, weight=0)
            # Octavia does not count a member's connections, so there is nothing to watch.
            time.sleep(period)
        for member in present:
            self._change("delete", member.name, member.id)
            if self._member(member.name):
                raise OctaviaError(f"{self._api} failed to delete member {member.name}")


def _server(member: Any) -> Server:
    return Server(member.name, member.address, member.protocol_port)


def _is_open(member: Any) -> bool:
    usable = member.is_admin_state_up and member.provisioning_status != "ERROR"
    return bool(usable and member.weight)


def _within(address: str, cidr: str | None) -> bool:
    return not cidr or ipaddress.ip_address(address) in ipaddress.ip_network(cidr, strict=False)
