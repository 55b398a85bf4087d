"""Run Nova's own functional tests with our manager in place of its scheduler's.

    python -m tests.openstack.nova.upstream [NAME...]

The names are under `nova.tests.functional`. Their clouds have a few hosts, for which the manager
would always ask Placement for the whole answer, so here it predicts as it does in a large cloud.
"""

import gc
import importlib
import logging
import os
import sys
import unittest

MODULES = ["test_scheduler", "test_server_group", "test_aggregates", "libvirt.test_numa_servers"]
# The end of a test's id, and why it cannot apply.
CANNOT_APPLY = {}


def each_test(suite):
    for item in suite:
        yield from each_test(item) if isinstance(item, unittest.TestSuite) else [item]


def main(names):
    os.environ["OS_NOVA_DISABLE_EVENTLET_PATCHING"] = "1"
    importlib.import_module("nova.tests.functional")
    from nova import service

    from placement_sched.openstack.nova import offers, selection

    service.SERVICE_MANAGERS["nova-scheduler"] = "placement_sched.openstack.nova.SchedulerManager"
    offers.HOSTS_PER_READ = 0.01
    calls, run = [], selection.DestinationSelection.run
    selection.DestinationSelection.run = lambda *given: calls.append(1) or run(*given)

    found = unittest.defaultTestLoader.loadTestsFromNames(
        [f"nova.tests.functional.{name}" for name in names]
    )
    suite = unittest.TestSuite()
    for test in each_test(found):
        if reasons := [why for end, why in CANNOT_APPLY.items() if test.id().endswith(end)]:
            print(f"cannot apply: {test.id()}: {reasons[0]}")
        else:
            suite.addTest(test)
    gc.freeze()  # each collection would otherwise walk all of Nova's modules
    logging.getLogger().handlers.clear()
    result = unittest.TextTestRunner(verbosity=2).run(suite)
    print(f"our manager answered {len(calls)} requests")
    return 0 if result.wasSuccessful() and calls else 1


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:] or MODULES))
