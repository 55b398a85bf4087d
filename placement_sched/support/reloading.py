"""Let objects follow a `ConfigOpts` when its files are read again, and warn about it only once."""

import logging
import weakref
from collections.abc import Callable
from typing import Any

from oslo_config import cfg

LOG = logging.getLogger(__name__)

# Given the new options, it checks them and returns the call that puts them to use.
Reloader = Callable[[cfg.ConfigOpts], Callable[[], None]]


class ConfNotes:
    """What we keep beside one `ConfigOpts`: its options, who follows reloads, and warnings."""

    def __init__(self) -> None:
        self.reloaders: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self.warned: set[str] = set()
        self.declared: dict[tuple[str, str], cfg.Opt] = {}

    def prepare(self, conf: cfg.ConfigOpts) -> list[Callable[[], None]]:
        return [method(owner, conf) for owner, method in list(self.reloaders.items())]

    def __call__(self, conf: cfg.ConfigOpts, changes: object) -> None:
        """oslo.config's hook. If one follower refuses the new options, none takes them."""
        for take_over in self.prepare(conf):
            take_over()


def notes_on(conf: cfg.ConfigOpts) -> ConfNotes:
    if "placement_sched_notes" not in vars(conf):
        vars(conf)["placement_sched_notes"] = ConfNotes()
    found: ConfNotes = vars(conf)["placement_sched_notes"]
    return found


def on_reload(conf: cfg.ConfigOpts, method: Reloader) -> None:
    """Call a method after each `conf.mutate_config_files()`, for as long as its object lives."""
    bound: Any = method
    notes_on(conf).reloaders[bound.__self__] = bound.__func__
    conf.register_mutate_hook(notes_on(conf))


def warn_once(conf: cfg.ConfigOpts, message: str) -> None:
    if message not in notes_on(conf).warned:
        notes_on(conf).warned.add(message)
        LOG.warning("%s", message)
