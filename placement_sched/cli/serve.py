"""The `serve` command."""

from __future__ import annotations

import argparse
import logging

from placement_sched.cli import acting, common


def register(commands: common.Commands) -> None:
    summary = "keep the cluster repaired and balanced, and answer over HTTP"
    parser = common.add_command(commands, "serve", summary, run, what_if=False)
    parser.add_argument(
        "--listen", metavar="HOST:PORT", default="127.0.0.1:8780", help="default: %(default)s"
    )
    parser.add_argument("--execute", action="store_true", help="make the moves, not only advise")
    parser.add_argument(
        "--approve", action="store_true", help="make only the moves that someone has approved"
    )
    parser.add_argument("--title", help="the page's heading (default: the cluster's name)")
    acting.add_driver(parser)


def run(args: argparse.Namespace) -> int:
    from placement_sched.support import extras

    for module in ("fastapi", "uvicorn", "prometheus_client", "sqlalchemy"):
        extras.require(module, "service", "serve")
    from placement_sched.service.server import serve

    if not args.debug:
        logging.getLogger("placement_sched.service").setLevel(logging.INFO)
    args.execute |= args.approve
    driver = acting.driver_for(args)
    serve(
        args.cluster,
        args.listen,
        driver,
        args.conf,
        execute=args.execute,
        approve=args.approve,
        title=args.title,
    )
    return common.YES
