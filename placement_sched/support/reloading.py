"""Let objects follow a `ConfigOpts` when its files are read again, and warn about it only once."""

import logging
import weakref
from collections.abc import Callable
from typing import Any

from oslo_config import cfg

LOG = logging.getLogger(__name__)

# Given the new options, it checks them and returns the call that puts them to use.
Reloader = Callable[[cfg.ConfigOpts], Callable[[], None]]


class Followers:
    """What we keep beside one `ConfigOpts`: who follows its reloads, and the warnings given."""

    def __init__(self) -> None:
        self.reloaders: weakref.WeakKeyDictionary[Any, Any] = weakref.WeakKeyDictionary()
        self.warned: set[str] = set()

    def prepare(self, conf: cfg.ConfigOpts) -> list[Callable[[], None]]:
        return [method(owner, conf) for owner, method in list(self.reloaders.items())]

    def __call__(self, conf: cfg.ConfigOpts, changes: object) -> None:
        """oslo.config's hook. If one follower refuses the new options, none takes them."""
        for take_over in self.prepare(conf):
            take_over()


def followers_of(conf: cfg.ConfigOpts) -> Followers:
    found: Followers = vars(conf).setdefault("placement_sched_followers", Followers())
    return found


def on_reload(conf: cfg.ConfigOpts, method: Reloader) -> None:
    """Call a method after each `conf.mutate_config_files()`, for as long as its object lives."""
    bound: Any = method
    followers_of(conf).reloaders[bound.__self__] = bound.__func__
    conf.register_mutate_hook(followers_of(conf))


def warn_once(conf: cfg.ConfigOpts, message: str) -> None:
    if message not in followers_of(conf).warned:
        followers_of(conf).warned.add(message)
        LOG.warning("%s", message)
