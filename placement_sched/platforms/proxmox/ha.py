"""Parse the HA manager's rules, resources, groups and status, and the `crs` setting."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from placement_sched.exceptions import InvalidInput
from placement_sched.model import Affinity, AntiAffinity, HostAffinity, Rule, fields
from placement_sched.platforms.proxmox import values
from placement_sched.platforms.proxmox.inventory import Guest
from placement_sched.platforms.proxmox.notes import Notes
from placement_sched.platforms.proxmox.sections import Schema, Section
from placement_sched.platforms.proxmox.values import node_name, optional, word
from placement_sched.support.specs import as_truth
from placement_sched.support.wording import printable

STATUS = ("cluster", "ha", "status", "manager_status")
MOVING = ("migrate", "relocate")
IN_ERROR = "HA has it in the error state"

_RULE = {
    "resources": values.guest_ids,
    "affinity": fields.choice("positive", "negative"),
    "disable": fields.boolean,
    **dict.fromkeys(("comment", "order", "errors"), lambda value: value),
}
RULES: Schema = {
    "node-affinity": {**_RULE, "nodes": values.priorities, "strict": fields.boolean},
    "resource-affinity": _RULE,
}
_RESOURCE = {
    "state": fields.choice("started", "enabled", "stopped", "disabled", "ignored"),
    "group": fields.name,
    "failback": fields.boolean,
    "auto-rebalance": fields.boolean,
    **dict.fromkeys(("comment", "max_restart", "max_relocate"), str),
}
RESOURCES: Schema = {"vm": _RESOURCE, "ct": _RESOURCE}
GROUPS: Schema = {
    "group": {
        "nodes": values.priorities,
        "restricted": fields.boolean,
        "nofailback": fields.boolean,
        "comment": str,
    }
}

# Where we choose, sizes count: that `basic` goes by the number of guests only foretells HA.
_WEIGHERS = {"basic": None, "static": "static", "dynamic": "dynamic"}


@dataclass(frozen=True, slots=True)
class HaService:
    """A guest as the HA manager sees it. `target` is that of a move, queued or under way."""

    node: str | None = None
    state: str | None = None
    target: str | None = None
    maintenance_node: str | None = None


_NO_SERVICE = HaService()


@dataclass(frozen=True)
class HaStatus:
    """What the HA manager last wrote about its nodes and guests."""

    nodes: Mapping[str, str] = field(default_factory=dict)
    services: Mapping[str, HaService] = field(default_factory=dict)
    # `freeze` or `ignore`, while HA is disarmed.
    disarmed: str | None = None
    quorate: bool = True
    # The node on which the manager runs.
    master: str | None = None

    def service(self, guest: Guest) -> HaService:
        """The guest's entry. Its state is None unless HA manages the guest."""
        service = self.services.get(guest.id, _NO_SERVICE)
        # `disarm-ha ignore` leaves the entries as they were, and finishes only moves under way.
        if self.disarmed == "ignore" and service.state not in MOVING:
            return _NO_SERVICE
        if service.state is None and guest.ha_state is not None:
            service = replace(service, state=guest.ha_state)
        return _NO_SERVICE if service.state == "ignored" else service


@dataclass(frozen=True, slots=True)
class Managed:
    """A guest's entry in `resources.cfg`."""

    # What HA is asked to do with it: started, stopped, disabled or ignored.
    state: str = "started"
    failback: bool = True
    auto_rebalance: bool = True


@dataclass(frozen=True)
class Crs:
    """The settings of Proxmox's own scheduler."""

    # As written, even if we do not know the word; None if the setting could not be read.
    mode: str | None = None
    auto_balance: bool = False

    @property
    def weigher(self) -> str | None:
        return _WEIGHERS.get(self.mode or "")


@dataclass
class HaSetup:
    """All that is known about HA. A part that the source did not give stays empty."""

    rules: list[Rule] = field(default_factory=list)
    # By rule name, why Proxmox itself reports the rule as infeasible.
    rule_errors: dict[str, str] = field(default_factory=dict)
    managed: dict[str, Managed] = field(default_factory=dict)
    status: HaStatus = field(default_factory=HaStatus)
    crs: Crs = field(default_factory=Crs)
    # Of the package pve-ha-manager.
    version: str | None = None
    # What would show the rules, if the source did not.
    rules_unknown: str | None = None
    # By group whose nodes are not known, the guests in it.
    unknown_groups: dict[str, list[str]] = field(default_factory=dict)

    def is_idle(self, guests: Iterable[Guest]) -> bool:
        """With nothing to manage the manager stops, and what it last said of the nodes stays."""
        return not (self.managed or self.status.services or any(g.ha_state for g in guests))

    def state_of(self, guest: Guest) -> str | None:
        """Return `started`, `stopped`, `disabled` or `error`; None if HA does not manage it."""
        seen, entry = self.status.service(guest).state, self.managed.get(guest.id)
        asked = entry.state if entry else guest.ha_state
        if self.status.disarmed or not (entry or seen) or "ignored" in (asked, guest.ha_state):
            return None
        if seen == "error":
            return seen
        return {"stopped": "stopped", "request_stop": "stopped", "disabled": "disabled"}.get(
            asked or seen or "", "started"
        )


def parse_setup(
    rules: Iterable[Section], resources: Iterable[Section], groups: Iterable[Section], notes: Notes
) -> HaSetup:
    setup = HaSetup()
    named: dict[str, Rule] = {}
    for section in rules:
        if section.name in named:
            raise InvalidInput(f"{section.place}: rule {section.name!r} is repeated")
        if rule := _rule(section, notes):
            named[rule.name] = rule
            if errors := section.values.get("errors"):
                causes = errors.values() if isinstance(errors, dict) else [errors]
                setup.rule_errors[rule.name] = "; ".join(str(cause).strip() for cause in causes)
    known = {group.name: group for group in groups}
    members: dict[str, list[str]] = {}
    for section in resources:
        sid, given = _sid(section), section.values
        group = known.get(given.get("group", ""))
        if group is not None:
            members.setdefault(group.name, []).append(sid)
        elif "group" in given and f"ha-group-{given['group']}" not in named:
            setup.unknown_groups.setdefault(given["group"], []).append(sid)
            notes.warn(
                f"HA group {given['group']!r} is in use but its nodes are not known, "
                "so it binds nothing; is groups.cfg missing?"
            )
        setup.managed[sid] = Managed(
            state=given.get("state", "started").replace("enabled", "started"),
            failback=given.get("failback", True) and not (group and group.values.get("nofailback")),
            auto_rebalance=given.get("auto-rebalance", True),
        )
    for name, sids in members.items():
        # Version 9 makes the same rules of groups, and may have listed them already.
        if rule := _group_rule(known[name], sids, notes):
            named.setdefault(rule.name, rule)
    setup.rules = list(named.values())
    return setup


def _sid(section: Section) -> str:
    try:
        return values.guest_id(f"{section.kind}:{section.name.rpartition(':')[2]}")
    except InvalidInput as error:
        raise InvalidInput(f"{section.place}: {error}") from None


def _is_whole(section: Section, keys: Iterable[str], notes: Notes) -> bool:
    lacking = [key for key in keys if not section.values.get(key)]
    if lacking:
        notes.warn(f"{section.place}: skipping {section.name!r}, which lacks {lacking[0]!r}")
    return not lacking


def _rule(section: Section, notes: Notes) -> Rule | None:
    given, on_nodes = section.values, section.kind == "node-affinity"
    if not _is_whole(section, ("resources", "nodes" if on_nodes else "affinity"), notes):
        return None
    enabled, negative = not given.get("disable"), given.get("affinity") == "negative"
    if not on_nodes:
        kind = AntiAffinity if negative else Affinity
        return kind(section.name, given["resources"], enabled=enabled)
    return HostAffinity(
        section.name,
        given["resources"],
        list(given["nodes"]) if negative else given["nodes"],
        avoid=negative,
        strict=given.get("strict", False),
        enabled=enabled,
    )


def _group_rule(group: Section, members: list[str], notes: Notes) -> Rule | None:
    if not _is_whole(group, ["nodes"], notes):
        return None
    return HostAffinity(
        f"ha-group-{group.name}"[: fields.MAX_NAME],
        dict.fromkeys(members).keys(),
        group.values["nodes"],
        strict=group.values.get("restricted", False),
    )


def parse_status(answer: Any) -> HaStatus:
    """Parse the `manager_status` file, or the API's answer that nests it."""
    data, path = values.unwrapped(answer)
    try:
        quorum = optional(fields.mapping(data), "quorum", fields.mapping) or {}
        # Without quorum the answer is Perl's false, the empty string.
        quorate = "quorate" not in quorum or bool(optional(quorum, "quorate", values.flag))
        if "manager_status" in data:
            data, path = data["manager_status"] or {}, (*path, "manager_status")
        data = fields.mapping(data)
        nodes = optional(data, "node_status", lambda v: fields.keyed(lambda _, s: word(s), v))
        asked = optional(data, "node_request", lambda v: fields.keyed(_wants_maintenance, v))
        services = optional(data, "service_status", lambda v: fields.keyed(_service, v, word))
        master = optional(data, "master_node", node_name)
        disarm = optional(data, "disarm", fields.mapping)
        disarmed = (optional(disarm, "mode", word) or "freeze") if disarm else None
    except InvalidInput as error:
        raise fields.located(error, *path) from None
    states = dict(nodes or {})
    for name, wanted in (asked or {}).items():
        if wanted and states.get(name, "online") == "online":
            states[name] = "maintenance"
    return HaStatus(states, services or {}, disarmed, quorate, master)


def _wants_maintenance(_: str, request: object) -> bool:
    return bool(optional(fields.mapping(request), "maintenance", fields.boolean))


def _service(_: str, given: object) -> HaService:
    entry = fields.mapping(given)
    state = optional(entry, "state", word)
    command = optional(entry, "cmd", lambda value: fields.each(fields.text, value)) or ()
    target = None
    if state in (*MOVING, "request_start_balance"):
        target = optional(entry, "target", node_name)
    elif len(command) > 1 and command[0].lower() in MOVING:
        target = command[1]
    return HaService(
        optional(entry, "node", node_name),
        state,
        target,
        optional(entry, "maintenance_node", node_name),
    )


def parse_crs(crs: object, place: str, notes: Notes) -> Crs:
    """Parse a `crs` setting; None gives Proxmox's defaults."""
    given = values.properties(crs or "", "ha")
    mode = printable(given.get("ha", "basic").lower()[:80]) or "basic"
    if mode not in _WEIGHERS:
        notes.warn(f"{place}: the crs mode {mode!r} is not one that we know")
    if balances := bool(as_truth(given.get("ha-auto-rebalance"))):
        notes.warn("Proxmox's automatic rebalancing is on, and may undo moves of HA guests")
    return Crs(mode, balances)
