"""Run unattended: the controller, and rolling maintenance."""

from placement_sched.acting.controller.controller import Controller, Round
from placement_sched.acting.controller.history import Advice, ControlAction
from placement_sched.acting.lock import ActingLock
from placement_sched.acting.maintenance.result import HostBatch, MaintenanceResult
from placement_sched.acting.maintenance.run import maintain

__all__ = [
    "ActingLock",
    "Advice",
    "ControlAction",
    "Controller",
    "HostBatch",
    "MaintenanceResult",
    "Round",
    "maintain",
]
