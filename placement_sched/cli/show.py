"""`show`: use per host."""

from __future__ import annotations

import argparse
from collections import Counter
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

from placement_sched.cli import common, terminal
from placement_sched.support.shares import share_of
from placement_sched.support.units import format_amount, in_order
from placement_sched.support.wording import counted

if TYPE_CHECKING:
    from placement_sched.cluster.host_table import HostView
    from placement_sched.cluster.providers.views import ProviderView
    from placement_sched.model import Resource

_FEW_PROVIDERS = 48
_IF_ANY = ("MEASURED", "PINNED")


def register(commands: common.Commands) -> None:
    parser = common.add_command(commands, "show", "show each host's use against its limits", run)
    parser.add_argument("--resources", action="store_true", help="list the resources too")
    text = f"list every provider, even if there are over {_FEW_PROVIDERS}"
    parser.add_argument("--providers", action="store_true", help=text)


def run(args: argparse.Namespace) -> int:

    with common.open_manager(args) as manager:
        state = manager.session.state
        hosts = list(state.hosts.views(state.hosts.grid.by_name().tolist()))
        resources = list(state.resources.values())
        shared = list({p.name: p for host in hosts for p in host.providers if p.shared}.values())
    if args.format == "json":
        extra = {"resources": [r.to_dict() for r in resources]} if args.resources else {}
        if shared:
            extra["providers"] = list(map(_provider_as_data, shared))
        common.emit_json({"hosts": [_as_data(host) for host in hosts], **extra})
        return common.YES
    classes = in_order(state.ledger.classes)
    if not state.hosts.used("disk").any() and any(host.providers for host in hosts):
        classes = [cls for cls in classes if cls != "disk"]  # each storage has a row of its own
    header = ["HOST", "STATE", "RESOURCES"]
    header += [title for cls in classes for title in (cls.upper(), "USED/LIMIT")]
    rows = (_as_row(host, classes) for host in hosts)
    terminal.table([*header, *_IF_ANY], rows, right=["RESOURCES", "PINNED"], optional=_IF_ANY)
    terminal.say("USED is what is allocated; LIMIT is capacity, less reserves, times overcommit.")
    _print_providers(hosts, shared, every=args.providers)
    if args.resources:
        terminal.say("")
        _print_resources(resources, in_order({cls for r in resources for cls in r.demand}))
    stopped = sum(resource.state == "stopped" for resource in resources)
    guests = counted(len(resources), "resource") + (f" ({stopped:,} stopped)" if stopped else "")
    rules = counted(len(state.index.rules), "rule")
    terminal.say("", f"{counted(len(hosts), 'host')}, {guests}, {rules}")
    return common.YES


def _as_data(host: HostView) -> dict[str, Any]:
    return {
        "name": host.name,
        "state": host.state,
        "resources": len(host.resources),
        "capacity": host.capacity,
        "limit": host.limit,
        "used": host.used,
        "usage": host.usage,
        "pinned": sum(resource.mobility == "pinned" for resource in host.resources),
        "providers": [_provider_as_data(each) for each in host.providers if not each.shared],
    }


def _provider_as_data(provider: ProviderView) -> dict[str, Any]:
    return {
        "name": provider.name,
        "parent": provider.parent,
        "traits": sorted(provider.traits),
        "capacity": provider.capacity,
        "limit": provider.limit,
        "used": provider.used,
        "usage": provider.usage,
    }


def _as_row(host: HostView, classes: list[str]) -> list[object]:
    row: list[object] = [host.name, host.state, len(host.resources)]
    used, limit = host.used, host.limit
    for cls in classes:
        row += _bar_and_figures(cls, used[cls], limit[cls])
        if host.state != "online" and not host.capacity and used[cls]:
            row[-1] = f"{format_amount(cls, used[cls], 1)} / ?"  # a dead host reports no size
    pinned = sum(resource.mobility == "pinned" for resource in host.resources)
    return [*row, _measured(host.usage), pinned or ""]


def _bar_and_figures(cls: str, used: float, limit: float) -> list[str]:
    figures = f"{format_amount(cls, used, 1)} / {format_amount(cls, limit, 1)}"
    return [terminal.bar(share_of(used, limit)), figures if used or limit else ""]


def _measured(usage: Mapping[str, float]) -> str:
    amounts = ((cls, format_amount(cls, round(usage[cls], 1), 1)) for cls in in_order(usage))
    return ", ".join(f"{amount} {cls}" for cls, amount in amounts)


def _print_providers(hosts: list[HostView], shared: list[ProviderView], *, every: bool) -> None:
    reach = Counter(each.name for host in hosts for each in host.providers if each.shared)
    own = [(host.name, each) for host in hosts for each in host.providers if not each.shared]
    found = [(f"shared by {reach[each.name]:,}", each) for each in shared]
    every = every or len(found) + len(own) <= _FEW_PROVIDERS
    found += [(host, each) for host, each in own if every or each.nearly_full]
    own = [(host, each) for host, each in own if not (every or each.nearly_full)]
    rows = []
    for place, each in found:
        names, traits = [place, each.name, each.parent or ""], ", ".join(sorted(each.traits))
        for cls in in_order(each.limit) or ["-"]:
            use = _bar_and_figures(cls, each.used[cls], each.limit[cls])
            if cls in each.usage:  # what fills a storage is mostly not in our books
                use = _bar_and_figures(cls, each.usage[cls], each.capacity[cls])
            rows.append([*names, cls, *use, format_amount(cls, each.capacity[cls], 1), traits])
            names, traits = ["", "", ""], ""  # only a provider's first row shows these
    if found:
        terminal.say("")
        header = ["HOST", "PROVIDER", "UNDER", "CLASS", "USE", "USED/LIMIT", "CAPACITY", "TRAITS"]
        terminal.table(header, rows, optional=["UNDER", "TRAITS"])
    if own:
        terminal.say(f"--providers lists the hosts' own {counted(len(own), 'provider')}.")


def _print_resources(resources: list[Resource], classes: list[str]) -> None:
    from placement_sched.model.naming import assigned, remarks

    optional = ["MEASURED", "PROVIDERS", "NOTES"]
    rows = (
        [
            r.id,
            r.labels.get("name", "-"),
            f"{r.host} -> {r.target}" if r.target else r.host or "-",
            r.state,
            *(format_amount(c, r.demand[c]) if c in r.demand else "-" for c in classes),
            _measured(r.usage),
            assigned(r.assignment),
            ", ".join(remarks(r)),
        ]
        for r in resources
    )
    header = ["RESOURCE", "NAME", "HOST", "STATE", *(cls.upper() for cls in classes), *optional]
    terminal.table(header, rows, optional=optional)
