"""How the library talks to a driver: any object with some of `BaseDriver`'s methods."""

import inspect
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from placement_sched.drivers.base import BaseDriver
from placement_sched.exceptions import InvalidInput, PlacementError, PluginError, ServiceError
from placement_sched.model import Cluster, Gap
from placement_sched.support.callbacks import carried_out, finished
from placement_sched.support.errors import error_text
from placement_sched.support.wording import quoted

METHODS = tuple(
    name for name, value in vars(BaseDriver).items() if name[0] != "_" and inspect.isroutine(value)
)
# Those that change the cluster. A return from one counts as its success.
_ACTIONS = ("move", "stop", "start", "close_host", "reopen_host", "create", "delete")


def implements(driver: object, method: str) -> bool:
    """Return whether a driver, or a driver's class, has this method of its own."""
    # A mock makes up any attribute that it is asked for, and only `move` may be made up.
    lookup: Callable[..., object] = getattr if method == "move" else inspect.getattr_static
    found = lookup(driver, method, None)
    return found is not None and getattr(found, "__func__", found) is not _default(method)


def _default(method: str) -> Any:
    found = vars(BaseDriver)[method]
    return getattr(found, "__func__", found)


def call(driver: object, method: str, *arguments: object) -> Any:
    """Call a driver's method, or else `BaseDriver`'s. A result that must be awaited is an error."""
    if not implements(driver, method):
        return _default(method)(driver, *arguments)
    check = carried_out if method in _ACTIONS else finished
    return check(getattr(driver, method)(*arguments), f"the driver's {method}")


def ask(driver: object, method: str, *arguments: object) -> Any:
    """As `call`, but whatever goes wrong is one of our own errors."""
    try:
        return call(driver, method, *arguments)
    except PlacementError:
        raise
    except Exception as error:
        raise ServiceError(f"the driver's {method} failed: {error_text(error)}") from error


def observe(driver: object) -> Cluster | None:
    """Return what the driver sees, with all of its gaps; None if it cannot tell."""
    cluster = ask(driver, "observe")
    if cluster is None:
        return None
    if not isinstance(cluster, Cluster):
        raise PluginError(f"the driver observed {quoted(cluster)}, not a Cluster")
    known = {gap.text for gap in cluster.gaps}
    more = [Gap(text) for text in ask(driver, "gaps") if text not in known]
    return cluster.replaced(gaps=(*cluster.gaps, *more)) if more else cluster


def expect_driver(driver: object, *, to_move: bool) -> None:
    """Refuse what cannot serve as a driver. Unless it is `to_move`, it may be None or only look."""
    may_only_look = not to_move and (driver is None or implements(driver, "observe"))
    if not implements(driver, "move") and not may_only_look:
        raise InvalidInput(f"expected a driver with a move method, got {quoted(driver)}")
    for method in METHODS:
        if implements(driver, method) and inspect.iscoroutinefunction(getattr(driver, method)):
            raise InvalidInput(f"the driver's {method} must not be async: nothing would await it")


def combined(first: object, second: object) -> object:
    """Return a driver with the methods of `first`, and those of `second` that `first` lacks."""
    return SimpleNamespace(
        **{
            method: getattr(driver, method)
            for driver in (second, first)
            for method in METHODS
            if implements(driver, method)
        }
    )
