"""Check what a user's function returns."""

import inspect
from typing import TypeVar

from placement_sched.exceptions import PluginError

T = TypeVar("T")


def finished(result: T, callback: str) -> T:
    """Return a callback's result, unless its work would be done only once that is awaited."""
    if inspect.isawaitable(result):
        if inspect.iscoroutine(result):
            result.close()  # or Python would add a warning of its own
        raise PluginError(
            f"{callback} returned an awaitable, which nothing would await; make it a plain "
            "function, such as one that calls asyncio.run_coroutine_threadsafe(...).result()"
        )
    return result
