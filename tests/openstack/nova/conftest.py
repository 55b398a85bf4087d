"""These tests need the real Nova, which has an environment of its own: .ci/nova runs them."""

import importlib.util

import pytest

from tests.services.placement import Placement

if importlib.util.find_spec("nova") is None:
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(scope="session")
def one_cloud(tmp_path_factory):
    from tests.openstack.nova.cloud import Cloud

    with Placement() as placement:
        yield Cloud(tmp_path_factory.mktemp("nova"), placement)


@pytest.fixture
def cloud(one_cloud, monkeypatch, caplog, request):
    """An empty cloud. However few hosts it gets, the manager asks Placement as in a large one."""
    monkeypatch.setattr("placement_sched.openstack.nova.offers.FEW_HOSTS", 0)
    one_cloud.clear()
    yield one_cloud
    # Falling back on Nova's way gives right answers, and so would hide a broken fast path.
    said = [record.getMessage() for record in caplog.get_records("call")]
    fell_back = [message for message in said if message.startswith("Asking Nova")]
    assert bool(fell_back) == ("falls_back" in request.fixturenames), fell_back


@pytest.fixture
def falls_back():
    """Marks a test in which a plugin raises an error."""


@pytest.fixture
def configure(one_cloud):
    """Set options of nova.conf for one test."""
    from placement_sched import conf
    from tests.openstack.nova.cloud import CONF

    conf.prepared(CONF)
    changed = []

    def set_options(group="filter_scheduler", **options):
        for name, value in options.items():
            CONF.set_override(name, value, group)
            changed.append((name, group))

    yield set_options
    for name, group in changed:
        CONF.clear_override(name, group)
        CONF._get_opt_info(name, group).pop("location", None)  # or it would still count as set
