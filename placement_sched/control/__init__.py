"""Run unattended: the controller, and rolling maintenance."""

from placement_sched.control.controller import Controller, Round
from placement_sched.control.history import ControlAction
from placement_sched.control.lock import ActingLock
from placement_sched.control.maintenance.result import HostBatch, MaintenanceResult
from placement_sched.control.maintenance.run import maintain

__all__ = [
    "ActingLock",
    "ControlAction",
    "Controller",
    "HostBatch",
    "MaintenanceResult",
    "Round",
    "maintain",
]
