"""A driver for `cinder-scheduler`: name `Scheduler` in the `scheduler_driver` of cinder.conf."""

# ruff: noqa: E402 - each step must come before the import below it

from placement_sched.openstack.versions import installed_version

installed_version("cinder")  # a clear error if it is absent

from cinder import objects

objects.register_all()  # the service has done this, but a bare import of this package has not

from placement_sched.openstack.cinder.scheduler import CinderScheduler as Scheduler

__all__ = ["Scheduler"]
