"""`convert`: any source to a document or a store."""

from __future__ import annotations

import argparse
from typing import TYPE_CHECKING

from placement_sched.cli import terminal
from placement_sched.cli.common import YES, add_command, emit_json
from placement_sched.support.wording import counted, redacted

if TYPE_CHECKING:
    from placement_sched.cli.common import Commands


def register(commands: Commands) -> None:
    summary = "save any source as a cluster document, or into a store (writes to it)"
    parser = add_command(commands, "convert", summary, run)
    parser.add_argument(
        "destination", metavar="DEST", help="a .yaml or .json file, or a store's URL"
    )
    parser.add_argument("--replace", action="store_true", help="overwrite a store that holds data")


def run(args: argparse.Namespace) -> int:
    from placement_sched.sources.routing import load_cluster, save_cluster

    cluster = load_cluster(args.cluster, args.conf)
    save_cluster(cluster, args.destination, args.conf, replace=args.replace)
    sizes = {kind: len(getattr(cluster, f"{kind}s")) for kind in ("host", "resource", "rule")}
    destination = redacted(args.destination)
    if args.format == "json":
        emit_json({"destination": destination, **{f"{kind}s": n for kind, n in sizes.items()}})
    else:
        saved = ", ".join(counted(n, kind) for kind, n in sizes.items())
        terminal.say(f"Saved {saved} to {destination}.")
    return YES
