"""Leases: hosts and instance slots, held for a window of time."""

from placement_sched.model.lease import HostReservation, InstanceReservation, Lease
from placement_sched.reservations.calendar import Calendar
from placement_sched.reservations.offers import NotEnoughHosts
from placement_sched.reservations.results import Event, LeaseChange, Window
from placement_sched.reservations.terms import UpdateRefused

__all__ = [
    "Calendar",
    "Event",
    "HostReservation",
    "InstanceReservation",
    "Lease",
    "LeaseChange",
    "NotEnoughHosts",
    "UpdateRefused",
    "Window",
]
