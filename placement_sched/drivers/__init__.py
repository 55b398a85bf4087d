"""Drivers are the door to a real cluster: they read it, and do the work that is decided on."""

from placement_sched.drivers.base import BaseDriver, MoveFailed, MoveTimeout, TargetRefused
from placement_sched.drivers.routing import load_driver

__all__ = ["BaseDriver", "MoveFailed", "MoveTimeout", "TargetRefused", "load_driver"]
