"""The examples and benchmarks, each run as a user would."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
BENCHMARKS = [
    p for p in sorted((ROOT / "benchmarks").glob("*.py")) if "Run(__doc__" in p.read_text()
]


def python(*arguments, code=0, **options):
    done = subprocess.run(
        [sys.executable, *map(str, arguments)], capture_output=True, text=True, **options
    )
    assert done.returncode == code, done.stdout + done.stderr
    return done.stdout


@pytest.mark.slow
def test_the_plugin_package_installs_and_works(tmp_path):
    source = shutil.copytree(ROOT / "examples" / "plugin", tmp_path / "source")
    offline = ["--no-deps", "--no-index", "--no-build-isolation"]
    python("-m", "pip", "install", *offline, "--target", tmp_path / "site", source)
    shutil.copy(source / "test_cooling.py", tmp_path)
    where = {"cwd": tmp_path, "env": os.environ | {"PYTHONPATH": str(tmp_path / "site")}}
    assert " passed" in python("-m", "pytest", "-q", "test_cooling.py", **where)
    assert "Prefers cooler hosts" in python("-m", "placement_sched", "plugins", **where)


@pytest.mark.slow
def test_a_user_s_ordinary_calls_type_check():
    pytest.importorskip("mypy")
    assert "Success" in python("-m", "mypy", "examples/orchestrator.py", cwd=ROOT)


@pytest.mark.slow
@pytest.mark.parametrize("script", BENCHMARKS, ids=lambda script: script.stem)
def test_benchmarks_run(script):
    assert any(character.isdigit() for character in python(script, "--quick"))
