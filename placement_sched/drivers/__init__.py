"""Drivers do the real work that the scheduler decides on."""

from placement_sched.drivers.base import (
    BaseDriver,
    MoveFailed,
    MoveTimeout,
    TargetRefused,
    load_driver,
)

__all__ = ["BaseDriver", "MoveFailed", "MoveTimeout", "TargetRefused", "load_driver"]
