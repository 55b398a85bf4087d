"""Keep a command from overwriting its own inputs, or the work of another command."""

import argparse
import contextlib
import os
from collections.abc import Iterator

from placement_sched.cli.common import same_place
from placement_sched.cluster.site_overlay import site_path
from placement_sched.drivers.routing import scheme_of
from placement_sched.exceptions import InvalidInput
from placement_sched.support.textfile import check_writable, guarding_files
from placement_sched.support.wording import redacted

# The arguments that name a file to write.
_OUTPUTS = {"output": "--output", "save": "--save", "destination": "DEST"}


@contextlib.contextmanager
def protected(args: argparse.Namespace) -> Iterator[None]:
    """Check the command's outputs before it starts, and guard them while it runs."""
    with guarding_files() as guard, contextlib.ExitStack() as stack:
        for key, flag in _OUTPUTS.items():
            path = getattr(args, key, None)
            if path and (flag == "--output" or not scheme_of(path)):  # the others may be stores
                # Once a store has changed or a search has run, it is too late to find out.
                _check(args, flag, path)
                if os.path.isfile(path) and not same_place(path, getattr(args, "cluster", "")):
                    guard.outputs[os.path.realpath(path)] = flag  # such as a file in a folder
                if flag != "--output":
                    # From before the read, so that two commands on one file take turns.
                    stack.enter_context(guard.holding(os.path.realpath(path)))
        yield


def _check(args: argparse.Namespace, flag: str, path: str) -> None:
    inputs = [(each, "the configuration") for each in args.config_paths]
    if path.endswith(".conf"):
        inputs += [(os.path.join(each, os.path.basename(path)), what) for each, what in inputs]
    inputs += [(site_path(args.conf), "the site file"), (getattr(args, "plan", None), "the plan")]
    if flag == "--output":
        inputs.append((getattr(args, "save", None), "what --save writes"))
        inputs.append((getattr(args, "cluster", None), "the cluster"))
    elif args.add_host or args.without:
        inputs.append((args.cluster, "the real cluster with a supposed one"))
    for source, what in inputs:
        if source and same_place(source, path):
            raise InvalidInput(
                f"{flag} would overwrite {what}, {redacted(source)}; name another file"
            )
    check_writable(path)
