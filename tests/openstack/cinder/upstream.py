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
CANNOT_APPLY = {
    "mocks get_all_backend_states, a list of all pools that we do not build": [
        "test_create_volume_non_admin",
    ],
    # Any real driver overrides these methods, so the mock is never reached.
    "mocks schedule_create_volume on the abstract driver": [
        "test_create_volume_delay_scheduled_after_3_tries",
        "test_create_volume_delay_scheduled_in_1_try",
        "test_create_volume_exception_puts_volume_in_error_state",
        "test_create_volume_no_delay",
        "test_create_volume_set_worker",
    ],
    "mocks backend_passes_filters on the abstract driver": [
        "test_extend_volume",
        "test_extend_volume_no_valid_host_1_available",
        "test_extend_volume_no_valid_host_2_in_use",
        "test_manage_existing_snapshot",
        "test_migrate_volume_exception_returns_volume_state",
        "test_migrate_volume_exception_returns_volume_state_maintenance",
    ],
    "mocks get_backup_host on the abstract driver": [
        "test_create_backup",
        "test_create_backup_no_service",
    ],
}


def main():
    fakes.FakeFilterScheduler = Scheduler
    driver_tests = test_filter_scheduler.FilterSchedulerTestCase
    manager_tests = test_scheduler.SchedulerManagerTestCase
    driver_tests.driver_cls = manager_tests.driver_cls = Scheduler
    manager_tests.driver_cls_name = "placement_sched.openstack.cinder.Scheduler"
    load = unittest.defaultTestLoader.loadTestsFromTestCase
    tests = [*load(driver_tests), *load(manager_tests)]
    result = unittest.TestResult()
    warnings.showwarning = lambda *args, **kwargs: None  # each test turns them on again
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
