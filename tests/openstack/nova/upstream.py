"""Run Nova's own functional tests with our manager in place of its scheduler's.

    python -m tests.openstack.nova.upstream [--every N] [--repeats] [NAME...]

The names are under `nova.tests.functional`. Their clouds have a few hosts, for which the manager
would always put Nova's own query, so here it lists providers as it does in a large cloud.
"""

import argparse
import gc
import importlib
import logging
import os
import sys
import time
import unittest

MODULES = ["libvirt.test_numa_servers", "test_aggregates", "test_server_group", "test_scheduler"]
# A part of a test's id, and why the test cannot apply.
CANNOT_APPLY = {
    ".AggregatesTest.": "it tests the API, and nothing is scheduled",
    ".AggregatesV281Test.": "it tests the API, and nothing is scheduled",
    ".TestAggregateMultiTenancyIsolationFilter.": (
        "it spies on HostManager.get_filtered_hosts, which our manager does not call"
    ),
}
# These run the tests that they inherit once more, under another version of Nova's API.
REPEATING = {
    "ServerGroupTestV215",
    "ServerGroupTestV264",
    "ServerGroupTestV295",
    "AggregatePutTest",
}


def each_test(suite):
    for item in suite:
        yield from each_test(item) if isinstance(item, unittest.TestSuite) else [item]


def is_repeat(test):
    kind = type(test)
    return kind.__name__ in REPEATING and test._testMethodName not in vars(kind)


def wait_longer():
    """The tests look ten times in five seconds for a change, too soon on a busy machine."""
    helpers = importlib.import_module("nova.tests.functional.integrated_helpers")

    class PatientClock:
        """Stands in for the module `time`, and sleeps longer in proportion to the load."""

        def __getattr__(self, name):
            return getattr(time, name)

        def sleep(self, seconds):
            time.sleep(seconds * max(2, os.getloadavg()[0] / os.cpu_count()))

    helpers.time = PatientClock()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--repeats", action="store_true", help="under every version of the API")
    parser.add_argument("--every", type=int, default=1, help="of all but test_scheduler, each Nth")
    parser.add_argument("names", nargs="*", default=MODULES)
    arguments = parser.parse_args()
    os.environ["OS_NOVA_DISABLE_EVENTLET_PATCHING"] = "1"
    importlib.import_module("nova.tests.functional")
    from nova import service

    from placement_sched.openstack.nova import offers, selection

    service.SERVICE_MANAGERS["nova-scheduler"] = "placement_sched.openstack.nova.SchedulerManager"
    offers.FEW_HOSTS = 0
    calls, run = [], selection.DestinationSelection.run
    selection.DestinationSelection.run = lambda *given: calls.append(1) or run(*given)
    wait_longer()

    names = [f"nova.tests.functional.{name}" for name in arguments.names]
    tests = []
    for test in each_test(unittest.defaultTestLoader.loadTestsFromNames(names)):
        if reasons := [why for part, why in CANNOT_APPLY.items() if part in test.id()]:
            print(f"cannot apply: {test.id()}: {reasons[0]}")
        elif arguments.repeats or not is_repeat(test):
            tests.append(test)
    suite = unittest.TestSuite(
        test
        for number, test in enumerate(tests)
        if number % arguments.every == 0 or ".test_scheduler." in test.id()
    )
    gc.freeze()  # each collection would otherwise walk all of Nova's modules
    logging.getLogger().handlers.clear()
    print(f"running {suite.countTestCases()} of {len(tests)} tests", flush=True)
    result = unittest.TextTestRunner(verbosity=2, descriptions=False).run(suite)
    print(f"our manager answered {len(calls)} requests; {time.process_time():.0f} s of CPU")
    return 0 if result.wasSuccessful() and calls else 1


if __name__ == "__main__":
    sys.exit(main())
