"""A driver for `cinder-scheduler`: name `Scheduler` in the `scheduler_driver` of cinder.conf."""

from placement_sched.openstack.versions import importing_for

with importing_for("cinder"):
    from cinder import objects

    objects.register_all()  # the service has done this, but a bare import of this package has not

    from placement_sched.openstack.cinder.scheduler import CinderScheduler as Scheduler

__all__ = ["Scheduler"]
