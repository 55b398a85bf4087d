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


def exit_code(status: str) -> int:
    return {"complete": common.YES, "failed": common.FAILED}.get(status, common.NO)


def add_driver(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--driver", metavar="NAME", help="instead of the configured driver")


def driver_for(args: argparse.Namespace) -> object:
    """Build the driver for `args.cluster`. Without `args.execute` there need not be one.

    If another driver makes the moves, the one that serves the URL still does all else.
    """
    from placement_sched.conf import option
    from placement_sched.drivers import calls, routing
    from placement_sched.drivers.opts import APPLY

    def load(name: str) -> object:
        return routing.load_driver(name, args.conf, cluster=args.cluster)

    own = routing.driver_name_of(args.cluster)
    driver = args.reader = load(own) if own else None
    name = args.driver or option(args.conf, "driver", APPLY)
    if not name and not calls.implements(driver, "move"):
        name = "command"
    if name == "command" and not option(args.conf, "move_command", APPLY):
        driver = None if args.execute else driver
    elif name and name != own:
        driver = calls.combined(load(name), driver) if own else load(name)
    if args.execute and not calls.implements(driver, "move"):
        raise InvalidInput(
            f"--execute needs a driver: set move_command or driver under [{APPLY}] "
            "in the --config-file, or give a platform's URL as CLUSTER"
        )
    return driver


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
def open_to_act(
    args: argparse.Namespace, driver: object
) -> Iterator[tuple[HostManager, ActingLock | None]]:
    """Yield a manager, and with `--execute` the acting lock, which is taken before the read."""
    from placement_sched.acting.lock import ActingLock

    lock = ActingLock(args.cluster, conf=args.conf, driver=driver) if args.execute else None
    with (
        lock or contextlib.nullcontext(),
        common.open_manager(args, writes=args.execute, claims=False) as manager,
    ):
        yield manager, lock
