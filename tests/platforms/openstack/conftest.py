"""The real cloud needs Nova and Keystone, in an environment of their own: see .ci/openstack."""

import importlib.util
import os
from pathlib import Path

import pytest

from tests.services.placement import ambient

if not all(map(importlib.util.find_spec, ("nova", "keystone"))):
    collect_ignore = ["test_real_cloud.py"]


@pytest.fixture(scope="session")
def one_cloud(tmp_path_factory):
    """Six hosts, and lists of at most five. CLOUD_FOLDER names one that is running already."""
    from tests.platforms.openstack.cloud import Cloud, running

    if folder := os.environ.get("CLOUD_FOLDER"):
        yield Cloud(Path(folder))
        return
    folder = tmp_path_factory.mktemp("openstack") / "cloud"
    with running(folder, "--computes", "6", "--page", "5") as cloud:
        yield cloud


@pytest.fixture
def cloud(one_cloud, tmp_path, monkeypatch):
    """An empty cloud at `openstack://test`. The SDK knows no other."""
    for name in ambient():
        monkeypatch.delenv(name)
    for files in ("CONFIG_FILES", "SECURE_FILES", "VENDOR_FILES"):
        monkeypatch.setattr(f"openstack.config.loader.{files}", [])
    for name, value in one_cloud.environment(tmp_path).items():
        monkeypatch.setenv(name, value)
    one_cloud.clear()
    one_cloud.flavor("small")
    return one_cloud
