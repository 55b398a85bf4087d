import importlib.metadata

import pytest

from placement_sched.exceptions import InvalidInput, MissingExtra
from placement_sched.openstack.versions import importing_for, warn_if_untested


def test_the_cinder_driver_says_where_it_must_be_installed(monkeypatch):
    def absent(name):
        raise importlib.metadata.PackageNotFoundError(name)

    monkeypatch.setattr(importlib.metadata, "version", absent)
    with pytest.raises(MissingExtra, match="the one that cinder-scheduler runs from"):
        importlib.import_module("placement_sched.openstack.cinder")


@pytest.mark.parametrize(
    ("service", "version", "warns"),
    [
        ("cinder", "26.0.0", False),
        ("cinder", "29.1.0", False),
        ("cinder", "290.0", True),
        ("nova", "31.0.1.dev7", False),
        ("nova", "35.0.0", True),
        ("nova", "0.0.0", True),
    ],
)
def test_only_an_unsupported_release_gets_a_warning(monkeypatch, caplog, service, version, warns):
    monkeypatch.setattr(importlib.metadata, "version", lambda name: version)
    with importing_for(service):
        warn_if_untested(service)
    assert (f"this is {version}" in caplog.text) is warns


@pytest.mark.parametrize(
    ("version", "told"),
    [
        ("30.3.0", "supports Nova 31 to 34, and this is 30.3.0: use the stock scheduler"),
        ("35.0.0", "this is 35.0.0, with which it cannot work: No module named 'nova_gone'"),
    ],
)
def test_a_release_that_cannot_work_is_refused_in_a_sentence(monkeypatch, version, told):
    monkeypatch.setattr(importlib.metadata, "version", lambda name: version)
    with pytest.raises(InvalidInput, match=told), importing_for("nova"):
        importlib.import_module("nova_gone")
