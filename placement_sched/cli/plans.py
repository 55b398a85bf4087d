"""`evacuate`, `repair` and `rebalance`."""

from __future__ import annotations

import argparse
import contextlib
import signal
import threading
from collections.abc import Iterator
from typing import TYPE_CHECKING, Any

from placement_sched.cli import common, plan_view

if TYPE_CHECKING:
    from placement_sched.planning import Plan
    from placement_sched.scheduling.scheduler import Scheduler


def register(commands: common.Commands) -> None:
    summary = "plan the fewest moves that empty hosts"
    parser = common.add_command(commands, "evacuate", summary, _evacuate)
    parser.add_argument("hosts", metavar="HOST", nargs="+")
    add_plan_flags(parser)

    summary = "plan the fewest moves that end broken rules and overload"
    add_plan_flags(common.add_command(commands, "repair", summary, _repair))

    parser = common.add_command(commands, "rebalance", "plan moves that even out load", _rebalance)
    parser.add_argument(
        "--threshold",
        type=float,
        default=0.1,
        help="the imbalance to stop at (default: %(default)s)",
    )
    parser.add_argument("--max-moves", type=int, metavar="N", help="move at most N resources")
    parser.add_argument(
        "--classes",
        type=lambda text: [cls.strip() for cls in text.split(",") if cls.strip()],
        default="cpu,memory",
        metavar="CLASS,...",
        help="what to balance (default: %(default)s)",
    )
    parser.add_argument(
        "--basis",
        type=str.lower,
        choices=("demand", "usage"),
        default="demand",
        help="configured size or measured use (default: %(default)s)",
    )
    add_plan_flags(parser)


def add_time_limit(parser: argparse.ArgumentParser, seconds: int) -> None:
    parser.add_argument(
        "--time-limit",
        type=float,
        default=seconds,
        metavar="SECONDS",
        help="when to settle for the best so far, as Ctrl-C does (default: %(default)s)",
    )


def add_survive_flags(
    parser: argparse.ArgumentParser,
    default: int | None = None,
    when: str = "end in a state that survives",
) -> None:
    usual = "no worse than now, if that can be had" if default is None else default
    parser.add_argument(
        "--survive",
        type=int,
        default=default,
        metavar="N",
        help=f"{when} the loss of any N hosts; 0 for no check (default: {usual})",
    )
    _add_by(parser)


def _add_by(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--by", metavar="LABEL", help="hosts that share a value of this label fail together"
    )


def add_plan_flags(parser: argparse.ArgumentParser) -> None:
    """Add the flags of every command that plans moves."""
    common.add_list(
        parser, "--exclude", "HOST", "a host that takes nothing and is left out of the balance"
    )
    parser.add_argument(
        "--no-restarts", action="store_true", help="make no move that restarts a running resource"
    )
    add_survive_flags(parser)
    add_time_limit(parser, 10)
    parser.add_argument("--output", metavar="FILE", help="also save the plan, for 'apply'")


def restrictions_of(args: argparse.Namespace) -> dict[str, Any]:
    """The planner's arguments for the flags of `add_plan_flags`."""
    return {
        "exclude": args.exclude,
        "restarts": not args.no_restarts,
        "survive": args.survive,
        "by": args.by,
    }


@contextlib.contextmanager
def planning(args: argparse.Namespace) -> Iterator[Scheduler]:
    """A scheduler for `args.cluster`. Meanwhile, a first Ctrl-C only ends the search."""
    from placement_sched.planning.problem.deadline import stopped_by
    from placement_sched.scheduling.scheduler import Scheduler

    stop, usual = threading.Event(), signal.getsignal(signal.SIGINT)

    def interrupt(*_: object) -> None:
        stop.set()
        signal.signal(signal.SIGINT, usual)

    with common.open_manager(args) as manager, stopped_by(stop), contextlib.ExitStack() as stack:
        scheduler = Scheduler(manager)
        if callable(usual) and threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, interrupt)
            stack.callback(signal.signal, signal.SIGINT, usual)
        yield scheduler


def _evacuate(args: argparse.Namespace) -> int:
    from placement_sched.planning import evacuate

    with planning(args) as scheduler:
        plan = evacuate(scheduler, args.hosts, args.time_limit, **restrictions_of(args))
    return answer(args, plan, scheduler)


def _repair(args: argparse.Namespace) -> int:
    from placement_sched.planning import repair

    with planning(args) as scheduler:
        plan = repair(scheduler, args.time_limit, **restrictions_of(args))
    return answer(args, plan, scheduler)


def _rebalance(args: argparse.Namespace) -> int:
    from placement_sched.planning import rebalance

    asked = args.threshold, args.max_moves, args.classes, args.basis, args.time_limit
    with planning(args) as scheduler:
        plan = rebalance(scheduler, *asked, **restrictions_of(args))
    return answer(args, plan, scheduler)


def answer(args: argparse.Namespace, plan: Plan, scheduler: Scheduler) -> int:
    """Save and print a plan, and return the exit code."""
    from placement_sched.planning import save_plan

    if args.output:
        save_plan(plan, args.output)
    if args.format == "json":
        common.emit_json(plan.to_dict())
    else:
        plan_view.show_plan(plan, scheduler.manager, measured=getattr(args, "basis", "") == "usage")
    return common.YES if plan.status == "complete" else common.NO
