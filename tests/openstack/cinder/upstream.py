"""Run Cinder's own scheduler tests with our driver: `python -m tests.openstack.cinder.upstream`.

Its other scheduler tests build no driver. They cover its host manager, which we use as it is,
and its plugins, which `test_twins` compares with ours.
"""

import sys
import unittest
import warnings

warnings.simplefilter("ignore")
# ruff: noqa: E402
from cinder.tests.unit.scheduler import fakes, test_filter_scheduler, test_scheduler

from placement_sched.openstack.cinder import Scheduler

# By reason, the tests that cannot apply. Each must still fail, so that the list stays true.
CANNOT_APPLY = {}


def main():
    fakes.FakeFilterScheduler = Scheduler
    driver_tests = test_filter_scheduler.FilterSchedulerTestCase
    manager_tests = test_scheduler.SchedulerManagerTestCase
    driver_tests.driver_cls = manager_tests.driver_cls = Scheduler
    manager_tests.driver_cls_name = "placement_sched.openstack.cinder.Scheduler"
    load = unittest.defaultTestLoader.loadTestsFromTestCase
    tests = [*load(driver_tests), *load(manager_tests)]
    result = unittest.TestResult()
    unittest.TestSuite(tests).run(result)
    failed = {test.id().rpartition(".")[2]: text for test, text in result.errors + result.failures}
    excused = {name: why for why, names in CANNOT_APPLY.items() for name in names}
    for name, why in excused.items():
        print(f"{'cannot apply' if name in failed else 'LISTED BUT DID NOT FAIL'}: {name}: {why}")
    for name in failed.keys() - excused.keys():
        print(f"FAILED: {name}\n{failed[name]}")
    passed = result.testsRun - len(failed) - len(result.skipped)
    print(f"Cinder's tests with our driver: {passed} of {result.testsRun} passed")
    return 0 if passed and failed.keys() == excused.keys() else 1


if __name__ == "__main__":
    sys.exit(main())
