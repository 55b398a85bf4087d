"""A driver for `cinder-scheduler`: name `Scheduler` in the `scheduler_driver` of cinder.conf."""

from placement_sched.openstack.versions import installed_version

# Before anything imports Cinder, so that its absence is a clear error.
installed_version("cinder")

from placement_sched.openstack.cinder.scheduler import Scheduler  # noqa: E402

__all__ = ["Scheduler"]
