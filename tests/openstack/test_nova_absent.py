"""What a user sees where Nova is not installed."""

import importlib.util

import pytest

from placement_sched.exceptions import MissingExtra
from placement_sched.openstack import nova
from placement_sched.openstack.nova import command

pytestmark = pytest.mark.skipif(bool(importlib.util.find_spec("nova")), reason="Nova is installed")


def test_the_command_says_what_is_missing():
    with pytest.raises(SystemExit, match="placement-sched-nova: Nova is not installed"):
        command.main()


def test_the_manager_says_what_is_missing():
    with pytest.raises(MissingExtra, match="Nova is not installed"):
        nova.SchedulerManager()
