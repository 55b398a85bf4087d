"""Refuse a user's function whose work would be done only once it is awaited."""

import inspect
from typing import TypeVar

from placement_sched.exceptions import InvalidInput, PluginError
from placement_sched.support.wording import quoted

T = TypeVar("T")


def plain_function(given: T) -> T:
    """Return what was given as a callback, if it can be called and is not async."""
    if not callable(given) or inspect.iscoroutinefunction(given):
        raise InvalidInput(f"expected a function that is not async, got {quoted(given)}")
    return given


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


def carried_out(result: T, callback: str) -> T:
    """As `finished`, for a callback whose return is taken to say that it has acted."""
    if result is False:
        raise PluginError(f"{callback} returned False")
    if inspect.isgenerator(result) or inspect.isasyncgen(result):
        raise PluginError(f"{callback} returned a generator, which nothing would run")
    return finished(result, callback)
