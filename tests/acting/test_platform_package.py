"""A driver in a package of its own, with only an entry point, serves every command."""

import os
import shutil
import tomllib
from pathlib import Path

import pytest

from placement_sched.control import ActingLock
from placement_sched.drivers import load_driver
from placement_sched.testing import check_driver
from tests.services.service import eventually

EXAMPLE = Path(__file__).parents[2] / "examples" / "platform"


@pytest.fixture
def lab(tmp_path, monkeypatch):
    """Install the example as pip would, and return its cluster's URL."""
    site = shutil.copytree(EXAMPLE, tmp_path / "site")
    project = tomllib.loads((site / "pyproject.toml").read_text())["project"]
    (info := site / "placement_sched_folders-1.0.dist-info").mkdir()
    (info / "METADATA").write_text(f"Name: {project['name']}\nVersion: 1.0\n")
    [(group, points)] = project["entry-points"].items()
    lines = [f"[{group}]", *(f"{name} = {value}" for name, value in points.items())]
    (info / "entry_points.txt").write_text("\n".join(lines))
    monkeypatch.syspath_prepend(site)
    monkeypatch.setenv("PYTHONPATH", str(site), prepend=os.pathsep)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    monkeypatch.chdir(site)
    return f"folders://{site / 'lab'}"


def places():
    return {file.stem: file.parent.name for file in Path("lab").glob("*/*.guest")}


def test_it_serves_the_commands(lab, cli):
    start = places()
    check_driver(load_driver("folders", cluster=lab))
    assert "middle" in cli("show", lab).out
    assert cli("resilience", lab, "--format", "json").json["status"] == "safe"
    Path("plan.json").write_text(cli("evacuate", lab, "left", "--format", "json").out)
    assert cli("apply", lab, "plan.json", "--execute").code == 0
    assert "left" not in places().values()
    assert cli("apply", lab, "plan.json", "--execute", "--reverse").code == 0
    is_empty = "sh -c '! ls lab/{host}/*.guest && touch lab/{host}/patched'"
    done = cli("maintain", lab, "--all", "--run", is_empty, "--health", "true", "--execute")
    assert (done.code, places(), len(list(Path("lab").glob("*/patched")))) == (0, start, 3)


def test_two_addresses_of_one_cluster_share_a_lock_and_a_journal(lab, cli, tmp_path):
    flags = ["left", "--health", "true", "--execute"]
    with ActingLock("folders://lab"):
        assert "acting lock" in cli("maintain", lab, *flags, "--run", "true").out
    start = places()
    assert cli("maintain", lab, *flags, "--run", "false").code == 3
    [journal] = (tmp_path / "placement-sched").glob("maintain-*.json")
    assert [oct(path.stat().st_mode)[-3:] for path in (journal, journal.parent)] == ["600", "700"]
    again = cli("maintain", "folders://lab", *flags, "--run", "true")
    assert (again.code, "going on with" in again.err, places()) == (0, True, start)


def test_an_unknown_scheme_is_told_the_known_ones(lab, cli):
    assert "did you mean 'folders'" in cli("show", "folder://lab").err


@pytest.mark.slow
def test_it_serves_the_service(lab, serve):
    Path("lab/left/host.json").write_text('{"cpu": 16, "memory": "20G"}')
    service = serve(lab, "--execute")
    eventually(lambda: places()["web"] != "left" or places()["db"] != "left")
    assert service.place("new", "40G").status_code == 201
