"""`plugins`: what is installed, and what the configuration turns on."""

import argparse
from typing import Any

from placement_sched.cli import common, terminal
from placement_sched.exceptions import PlacementError

KINDS = (
    "filters",
    "weighers",
    "storage_filters",
    "storage_weighers",
    "policies",
    "lb_drivers",
    "drivers",
    "stores",
)


def register(commands: common.Commands) -> None:
    common.add_command(commands, "plugins", "list the installed plugins", run, cluster=False)


def run(args: argparse.Namespace) -> int:
    from placement_sched.filters.base import FILTERS
    from placement_sched.filters.rule_filter import is_rule_filter
    from placement_sched.scheduling.configured_chain import build_chain
    from placement_sched.support import loader

    chain = build_chain(args.conf, None, None, None)
    disabled = FILTERS.configured(args.conf, "disabled_filters")
    enabled = {"filters": set(chain.filters), "weighers": set(chain.weighers)}
    found: dict[str, list[dict[str, Any]]] = {kind: [] for kind in KINDS}
    for kind, plugins in found.items():
        namespace = f"placement_sched.{kind}"
        for name, point in loader.installed(namespace).items():
            try:
                plugin = loader.load_class(namespace, name, "plugin")
                summary = plugin.__doc__ or ""
                if kind == "filters" and is_rule_filter(plugin) and name not in disabled:
                    enabled["filters"].add(name)  # it runs wherever its kind of rule is
            except PlacementError as error:
                summary = f"unavailable: {error}"
            plugins.append(
                {
                    "name": name,
                    "enabled": name in enabled[kind] if kind in enabled else None,
                    "target": point.value,
                    "summary": summary.strip().partition("\n")[0],
                }
            )
    if args.format == "json":
        common.emit_json(found)
    else:
        marks = {True: "yes", False: "no", None: ""}
        terminal.table(
            ["KIND", "NAME", "ON", "WHAT IT DOES"],
            (
                [kind, plugin["name"], marks[plugin["enabled"]], plugin["summary"]]
                for kind, plugins in found.items()
                for plugin in plugins
            ),
        )
    return common.YES
