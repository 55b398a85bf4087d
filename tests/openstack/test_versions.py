import importlib.metadata

import pytest

from placement_sched.exceptions import MissingExtra
from placement_sched.openstack.versions import warn_if_untested


def test_the_cinder_driver_says_where_it_must_be_installed(monkeypatch):
    def absent(name):
        raise importlib.metadata.PackageNotFoundError(name)

    monkeypatch.setattr(importlib.metadata, "version", absent)
    with pytest.raises(MissingExtra, match="the one that cinder-scheduler runs from"):
        importlib.import_module("placement_sched.openstack.cinder")


@pytest.mark.parametrize(("version", "warns"), [("29.1.0", False), ("2.9", True), ("290.0", True)])
def test_only_another_major_version_gets_a_warning(monkeypatch, caplog, version, warns):
    monkeypatch.setattr(importlib.metadata, "version", lambda name: version)
    warn_if_untested("cinder", 29)
    assert (f"this is version {version}" in caplog.text) is warns
