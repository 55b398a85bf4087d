"""Find plugins through stevedore. A missing or broken one is an error, never skipped."""

import contextlib
import functools
import logging
import os
import sys
from collections.abc import Iterator
from importlib.metadata import EntryPoint, entry_points
from typing import Any, NoReturn

from stevedore import named

from placement_sched.exceptions import InvalidInput, PlacementError, PluginError
from placement_sched.support.wording import quoted, suggestion

# stevedore logs the failures that we raise; without a handler Python would print them.
logging.getLogger("stevedore").addHandler(logging.NullHandler())


def installed(namespace: str) -> dict[str, EntryPoint]:
    """The plugins in a namespace by name, none of them imported."""
    folders = tuple((path, os.stat(path).st_mtime_ns) for path in sys.path if os.path.exists(path))
    return dict(_installed(namespace, folders))


@functools.lru_cache(maxsize=64)
def _installed(namespace: str, folders: object) -> dict[str, EntryPoint]:
    """This reads every package's metadata, so it is done again only once `folders` has changed."""
    return {point.name: point for point in sorted(entry_points(group=namespace))}


def load_class(namespace: str, name: str, noun: str) -> Any:
    """What the entry point `name` points at."""

    def broken(_: object, point: EntryPoint, error: BaseException) -> NoReturn:
        if isinstance(error, PlacementError):
            raise error
        raise PluginError(
            f"{noun} {name!r} ({point.value}) failed to load: {type(error).__name__}: {error}"
        ) from error

    found: list[Any] = named.NamedExtensionManager(
        namespace, [name], on_load_failure_callback=broken, on_missing_entrypoints_callback=None
    ).extensions
    if len({extension.entry_point.value for extension in found}) > 1:
        rivals = " and ".join(sorted(extension.entry_point.value for extension in found))
        raise PluginError(f"two installed {noun}s are named {name!r}: {rivals}")
    if found:
        return found[0].plugin
    valid = installed(namespace)
    if name in valid:  # installed since stevedore last looked
        with blamed(f"{noun} {name!r}"):
            return valid[name].load()
    raise InvalidInput(
        f"unknown {noun} {quoted(name)} (valid: {', '.join(valid)}){suggestion(name, valid)}"
    )


def failure(plugin: str, error: Exception) -> PluginError:
    if isinstance(error, PluginError):
        return error
    return PluginError(f"{plugin} failed: {type(error).__name__}: {error}")


@contextlib.contextmanager
def blamed(plugin: str) -> Iterator[None]:
    """Turn whatever a plugin raises into `PluginError`, except a complaint about its input."""
    try:
        yield
    except (InvalidInput, PluginError):
        raise
    except Exception as error:
        raise failure(plugin, error) from error
