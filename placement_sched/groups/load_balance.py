"""The `load_balance` policy: a balancer's pool follows the group's members."""

import logging
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

from placement_sched.exceptions import InvalidInput, PlacementError, PluginError, ServiceError
from placement_sched.groups import load_balance_schema
from placement_sched.groups.action import Action, Binding
from placement_sched.groups.balancer import Balancer, Server, ip_address, server_name, split_port
from placement_sched.groups.errors import ActionRefused
from placement_sched.groups.member import Member
from placement_sched.groups.policy import Policy
from placement_sched.groups.result import FAILED, Outcome
from placement_sched.groups.schema import Key, section
from placement_sched.model import fields
from placement_sched.support import loader
from placement_sched.support.callbacks import finished
from placement_sched.support.wording import counted, listed

LOG = logging.getLogger(__name__)

DRIVERS = "placement_sched.lb_drivers"
_JOINING = ("scale_out", "add")
_LEAVING = ("scale_in", "remove", "discard")
# Seconds to wait for a member that is only being put back. One that is slower joins by itself.
_BRIEFLY = 5.0


class LoadBalancePolicy(Policy):
    """A member serves once it is healthy, and is drained before it is deleted or restarted."""

    versions = ("1.0", "1.1", "1.2", "1.3")
    priority = 500
    targets = (
        *(("before", name) for name in (*_JOINING, *_LEAVING, "move")),
        *(("after", name) for name in (*_JOINING, "move")),
    )
    schema = load_balance_schema.SCHEMA

    def from_senlin(self, properties: Mapping[str, Any]) -> Mapping[str, Any]:
        return load_balance_schema.with_time_units(properties)

    def parse(self, properties: Mapping[str, Any]) -> Mapping[str, Any]:
        name = properties.get("driver", "haproxy" if "haproxy" in properties else "octavia")
        self._driver = fields.argument("driver", _driver_class, name)
        keys = {**self.schema, name: Key(section(self._driver.schema), {})}
        parsed: Mapping[str, Any] = section(keys)({**properties, "driver": name})
        load_balance_schema.check(parsed)
        finished(self._driver.check(parsed, properties), "the balancer driver's check")
        return parsed

    def _balancer(self, binding: Binding) -> Balancer:
        if "balancer" not in binding.cache:
            made = self._driver(self.conf)
            made.properties, made.binding = self.properties, binding
            binding.cache["balancer"] = _Checked(made)
        balancer: Balancer = binding.cache["balancer"]
        return balancer

    def validate(self, binding: Binding) -> None:
        self._balancer(binding).validate()

    def attach(self, binding: Binding) -> None:
        balancer = self._balancer(binding)
        # From here on there may be something to clear up.
        binding.save(driver=self.properties["driver"])
        balancer.build()
        binding.cache["token"] = balancer.ping()
        if failures := self._admit(binding, binding.members()):
            reasons = listed((f"{member}: {why}" for member, why in failures.items()), 3)
            raise ServiceError(f"the balancer cannot serve group {binding.group.name!r}: {reasons}")

    def detach(self, binding: Binding) -> None:
        balancer = self._balancer(binding)
        if not balancer.destroy():
            ours = server_name(binding.group.name)
            balancer.remove([name for name in balancer.servers() if name.startswith(ours)])

    def enable(self, binding: Binding) -> None:
        for outcome in self.reconcile(binding):
            if outcome.status == FAILED:
                LOG.warning("%s is not serving: %s", outcome.member, outcome.reason)

    def before(self, binding: Binding, action: Action) -> None:
        if action.name == "move" and not action.data["restart"]:
            return  # connections survive a live migration
        balancer = self._balancer(binding)
        if action.name != "discard":
            self._notice_reload(binding, leaving=action.members)
        if action.name in _JOINING:
            return
        group = binding.group.name
        alive = [server_name(group, m.id) for m in action.members if not m.problem]
        dead = [server_name(group, m.id) for m in action.members if m.problem]
        if alive and action.cause not in ("delete", "recover"):
            self._check_enough_left(binding, alive)
        action.data["load_balance.drained"] = True
        # A discarded newcomer may be serving; connections to any other broken member only hang.
        balancer.remove(dead, drain=action.name == "discard")
        balancer.remove(alive)

    def _notice_reload(self, binding: Binding, leaving: Sequence[Member]) -> None:
        """Fail early if the balancer is unreachable, and restore its servers if it lost them."""
        balancer = self._balancer(binding)
        token = balancer.ping()
        if token != binding.cache.get("token"):
            group, found = binding.group.name, balancer.servers()
            skipped = {member.id for member in leaving}
            lost = [
                member
                for member in binding.members()
                if member.id not in skipped and server_name(group, member.id) not in found
            ]
            self._admit(binding, [m for m in lost if m.resource.target is None], briefly=True)
            # One that is moving may be out on purpose, so the next action has to look again.
            if not any(member.resource.target for member in lost):
                binding.cache["token"] = token

    def _check_enough_left(self, binding: Binding, leaving: Iterable[str]) -> None:
        if fewest := self.properties["min_serving"]:
            ours, found = server_name(binding.group.name), self._balancer(binding).servers()
            serving = {name for name, entry in found.items() if entry.open and not entry.failing}
            left = [name for name in serving.difference(leaving) if name.startswith(ours)]
            if len(left) < fewest and not serving.isdisjoint(leaving):
                raise ActionRefused(
                    f"group {binding.group.name!r} would have {counted(len(left), 'member')} "
                    f"serving, and min_serving is {fewest}"
                )

    def undo(self, binding: Binding, action: Action) -> None:
        if action.data.get("load_balance.drained"):
            for member, reason in self._admit(binding, action.members, briefly=True).items():
                LOG.warning("%s is not serving again: %s", member, reason)

    def after(self, binding: Binding, action: Action) -> None:
        if action.name == "move" and not action.data["restart"]:
            return
        try:
            failures = self._admit(binding, action.members)
        except Exception as error:
            # Whatever went wrong, nobody may take these members for serving.
            if not isinstance(error, PlacementError):
                error = loader.failure(f"balancer driver {self.properties['driver']!r}", error)
            failures = {member.id: str(error) for member in action.members}
        for member in action.members:
            if member.id in failures:
                action.fail(member, failures[member.id])

    def broken(self, binding: Binding) -> Mapping[str, str]:
        group, found = binding.group.name, self._balancer(binding).servers()
        return {
            member.id: "it fails the balancer's health check"
            for member in binding.members()
            if (entry := found.get(server_name(group, member.id))) and entry.failing
        }

    def reconcile(self, binding: Binding) -> list[Outcome]:
        balancer, group = self._balancer(binding), binding.group.name
        balancer.build()
        balancer.ping()
        found = balancer.servers()
        members = {server_name(group, member.id): member for member in binding.members()}
        # A member that is moving may be out of the pool on purpose, by another process's doing.
        kept = {n: m for n, m in members.items() if not m.problem or m.resource.target}
        wrong = [
            member
            for name, member in kept.items()
            if member.resource.target is None
            and not (name in found and found[name].open and self._is(found[name].server, member))
        ]
        strays = [n for n in found if n.startswith(server_name(group)) and n not in kept]
        # A stray's address may have passed to a member, and Octavia takes each address once.
        balancer.remove(strays)
        failures = self._admit(binding, wrong, briefly=True)
        return [
            Outcome(members[n].id if n in members else n, "removed", None, found[n].server.address)
            for n in strays
        ] + [
            Outcome(
                m.id,
                FAILED if m.id in failures else "restored",
                m.host,
                m.address,
                failures.get(m.id),
            )
            for m in wrong
        ]

    def _is(self, server: Server, member: Member) -> bool:
        try:
            return (server.address, server.port) == self._endpoint(member)
        except InvalidInput:
            return False

    def _endpoint(self, member: Member) -> tuple[str, int]:
        if member.address is None:
            raise InvalidInput("it has no address")
        address, port = split_port(member.address)
        return ip_address(address), port or self.properties["pool"]["protocol_port"]

    def _admit(
        self, binding: Binding, members: Iterable[Member], *, briefly: bool = False
    ) -> dict[str, str]:
        """Put these members in the pool, and return the reason for each that does not serve."""
        group, failures, servers = binding.group.name, {}, {}
        for member in members:
            try:
                if not member.problem:
                    name = server_name(group, member.id)
                    servers[member.id] = Server(name, *self._endpoint(member))
            except InvalidInput as error:
                failures[member.id] = str(error)
        if servers:
            wait = self.properties["lb_status_timeout"]
            wait = min(wait, _BRIEFLY) if briefly else wait
            refused = self._balancer(binding).add(servers.values(), wait)
            failures |= {m: refused[s.name] for m, s in servers.items() if s.name in refused}
        return failures


class _Checked:
    """Passes each call on to a balancer driver, and refuses a result that must be awaited."""

    def __init__(self, driver: Balancer) -> None:
        self._driver = driver

    def __getattr__(self, name: str) -> Callable[..., Any]:
        method, title = getattr(self._driver, name), f"the balancer driver's {name}"
        return lambda *args, **keywords: finished(method(*args, **keywords), title)


def _driver_class(name: object) -> type[Balancer]:
    found = loader.load_class(DRIVERS, fields.name(name), "balancer driver")
    if not (isinstance(found, type) and issubclass(found, Balancer)):
        raise PluginError(f"balancer driver {name!r} is not a subclass of Balancer")
    return found
