"""Slots of a class that hosts have only from their devices."""

from datetime import UTC, datetime, timedelta

import pytest

from placement_sched import Cluster, HostManager, Scheduler
from placement_sched.exceptions import InvalidInput, NoValidHost
from placement_sched.reservations import Calendar, InstanceReservation, NotEnoughHosts
from tests.cluster.providers.kit import gpu_host, job

START = datetime(2030, 1, 1, tzinfo=UTC)


class Lab:
    def __init__(self, gpus, *resources):
        self.now = START
        manager = HostManager(Cluster([gpu_host("g", gpus)], resources), clock=lambda: self.now)
        self.calendar, self.scheduler = Calendar(manager), Scheduler(manager)

    def book(self, name, slots, share, first=1, last=2):
        window = (START + timedelta(hours=hours) for hours in (first, last))
        wanted = InstanceReservation(slots, {"gpu": share}, id=name)
        return self.calendar.create_lease(name, *window, [wanted])


def test_a_slot_must_fit_on_one_device():
    lab = Lab(2, job("a", 0.6, on="g gpu0"), job("b", 0.6, on="g gpu1"))
    with pytest.raises(NotEnoughHosts):
        lab.book("large", 1, 0.5)
    lab.book("small", 2, 0.4)


def test_slots_of_leases_that_overlap_must_fit_together():
    lab = Lab(2)
    lab.book("first", 2, 0.6)
    with pytest.raises(NotEnoughHosts) as refusal:
        lab.book("second", 1, 0.6)
    assert refusal.value.earliest.start == START + timedelta(hours=2)
    lab.book("later", 2, 0.6, 2, 3)
    lab.book("beside", 2, 0.4, 1, 3)


def test_outsiders_leave_the_devices_that_slots_will_need():
    lab = Lab(3)
    lab.book("run", 1, 1)
    lab.book("next", 2, 0.5, 2, 3)
    lab.scheduler.place_all([job("a", 0.6), job("b", 0.6)])
    with pytest.raises(NoValidHost, match="must keep room for the slots of lease 'run'"):
        lab.scheduler.place(job("c", 0.6))
    lab.now += timedelta(hours=1)
    assert lab.scheduler.place(job("inside", reservation="run")).assignment == {"card": ("gpu2",)}
    lab.scheduler.place(job("c", 0.4))
    lab.book("after", 1, 1, 3, 4)  # the insider will have left by then


def test_an_outsider_gets_the_device_that_no_slot_needs():
    lab = Lab(2, job("a", 0.4, on="g gpu0"), job("b", 0.5, on="g gpu1"))
    lab.book("run", 1, 0.5)
    lab.book("too", 1, 0.3)
    assert lab.scheduler.place(job("c", 0.3)).assignment == {"card": ("gpu0",)}


def test_a_manager_has_one_clock():
    manager = Lab(1).scheduler.manager
    Calendar(manager, clock=lambda: START)
    with pytest.raises(InvalidInput, match="another clock"):
        Calendar(manager, clock=lambda: START + timedelta(days=1))
