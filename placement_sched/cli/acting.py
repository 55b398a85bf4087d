"""What the commands that act on a real cluster share: their driver, their lock and `--save`."""

from __future__ import annotations

import argparse
import contextlib
from collections.abc import Iterator
from typing import TYPE_CHECKING

from placement_sched.cli import common
from placement_sched.exceptions import InvalidInput

if TYPE_CHECKING:
    from placement_sched.acting.lock import ActingLock
    from placement_sched.cluster.host_manager import HostManager
    from placement_sched.drivers import BaseDriver


def exit_code(status: str) -> int:
    return {"complete": common.YES, "failed": common.FAILED}.get(status, common.NO)


def add_driver(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--driver", metavar="NAME", help="instead of the configured driver")


def driver_for(args: argparse.Namespace) -> BaseDriver | None:
    """Build the driver for `args.cluster`. Without `args.execute` there need not be one."""
    from placement_sched.conf import option
    from placement_sched.drivers import load_driver
    from placement_sched.drivers.opts import APPLY
    from placement_sched.platforms.proxmox.access import is_api_url

    name = args.driver or option(args.conf, "driver", APPLY)
    if not name and is_api_url(args.cluster):
        name = "proxmox"
    if option(args.conf, "move_command", APPLY) or (name and name != "command"):
        return load_driver(name or "command", args.conf, cluster=args.cluster)
    if args.execute:
        raise InvalidInput(
            f"--execute needs a driver: set move_command or driver under [{APPLY}] "
            "in the --config-file, or give a Proxmox URL as CLUSTER"
        )
    return None


def check_save(args: argparse.Namespace) -> None:
    from placement_sched.drivers.routing import scheme_of

    if args.save and scheme_of(args.save):
        raise InvalidInput("--save takes a file; to record moves in a store, give it as CLUSTER")
    if args.save and not args.execute and common.same_place(args.cluster, args.save):
        # The real run would then find every move made, and make none.
        raise InvalidInput(
            f"a dry run cannot --save over {args.cluster}; add --execute, or name another file"
        )


@contextlib.contextmanager
def open_to_act(args: argparse.Namespace) -> Iterator[tuple[HostManager, ActingLock | None]]:
    """Yield a manager, and with `--execute` the acting lock, which is taken before the read."""
    from placement_sched.acting.lock import ActingLock
    from placement_sched.conf import option
    from placement_sched.platforms.proxmox.access import is_api_url
    from placement_sched.platforms.proxmox.opts import GROUP

    lock = None
    if args.execute:
        # Two saved dumps of one cluster are different files, but they lead to the same API.
        api = None if is_api_url(args.cluster) else option(args.conf, "url", GROUP)
        lock = ActingLock(*filter(None, (args.cluster, api)), conf=args.conf)
    with (
        lock or contextlib.nullcontext(),
        common.open_manager(args, writes=args.execute) as manager,
    ):
        yield manager, lock
