"""`placement-sched-nova`: Nova's own `nova-scheduler` command, with our manager."""

import importlib
import sys

from placement_sched.exceptions import PlacementError
from placement_sched.openstack.garbage import exempt_loaded_modules
from placement_sched.openstack.versions import importing_for

_MANAGER = "placement_sched.openstack.nova.SchedulerManager"


def main() -> None:
    # oslo.config goes by this name to find nova-scheduler.conf and nova-scheduler.conf.d.
    sys.argv[0] = "nova-scheduler"
    try:
        with importing_for("nova"):
            # This import chooses between threads and eventlet, so it comes before Nova's others.
            command = importlib.import_module("nova.cmd.scheduler")
        command.service.SERVICE_MANAGERS["nova-scheduler"] = _MANAGER
        exempt_loaded_modules()
        command.main()
    except PlacementError as error:
        sys.exit(f"placement-sched-nova: {error}")
