"""`convert`: any source to a document or a store."""

import argparse

from placement_sched.cli import common, terminal
from placement_sched.support.wording import counted, redacted


def register(commands: common.Commands) -> None:
    summary = "save any source as a cluster document, or into a store"
    parser = common.add_command(commands, "convert", summary, run, what_if=False)
    parser.add_argument(
        "destination", metavar="DEST", help="a .yaml or .json file, or a store's URL"
    )
    parser.add_argument("--replace", action="store_true", help="overwrite a store that holds data")


def run(args: argparse.Namespace) -> int:
    cluster = common.read_cluster(args)
    common.save_as(args, cluster, args.destination)
    sizes = {kind: len(getattr(cluster, f"{kind}s")) for kind in ("host", "resource", "rule")}
    destination = redacted(args.destination)
    if args.format == "json":
        common.emit_json(
            {"destination": destination, **{f"{kind}s": n for kind, n in sizes.items()}}
        )
    else:
        saved = ", ".join(counted(n, kind) for kind, n in sizes.items())
        terminal.say(f"Saved {saved} to {destination}.")
    return common.YES
