"""These tests need Cinder, and run only through `.ci/cinder`."""

import sys

import pytest

# `python -m tests.openstack.cinder` has imported Cinder by now.
if "cinder" not in sys.modules:
    collect_ignore_glob = ["test_*.py"]


@pytest.fixture(scope="session")
def deployment(tmp_path_factory):
    from tests.openstack.cinder.cloud import Cloud

    return Cloud(tmp_path_factory.mktemp("cinder"))


@pytest.fixture
def cloud(deployment):
    """A Cinder database and configuration with no services or volumes."""
    deployment.reset()
    return deployment
