import gc
import json
import pkgutil
from dataclasses import dataclass
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings
from hypothesis.internal.conjecture import providers

from placement_sched import load_config
from placement_sched.cli.main import main

pytest_plugins = [
    f"tests.services.{module.name}"
    for module in pkgutil.iter_modules([str(Path(__file__).parent / "services")])
]

# Hypothesis also draws on the constants of whichever modules are imported, which would make the
# examples depend on the tests that a worker ran before.
if hasattr(providers, "_get_local_constants"):
    providers._get_local_constants = providers.Constants

settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.register_profile("thorough", settings.get_profile("seeded"), max_examples=2000)
settings.load_profile("seeded")


def pytest_collection_finish():
    gc.freeze()  # or each full collection would walk every module and test again


@dataclass
class Outcome:
    code: int
    out: str
    err: str

    @property
    def json(self):
        return json.loads(self.out)


@pytest.fixture
def cli(capsys):
    """Run `placement-sched` in this process."""

    def run(*args):
        capsys.readouterr()
        try:
            code = main([str(arg) for arg in args])
        except SystemExit as stop:
            code = stop.code
        return Outcome(code, *capsys.readouterr())

    return run


@pytest.fixture
def configured(tmp_path):
    """Load an ini file that sets these options."""

    def load(section="placement_sched", **options):
        path = tmp_path / "test.conf"
        lines = [f"[{section}]", *(f"{key} = {value}" for key, value in options.items())]
        path.write_text("\n".join(lines), encoding="utf-8")
        return load_config(path)

    return load
