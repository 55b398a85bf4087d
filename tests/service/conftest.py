import json

import pytest

from placement_sched import load_config
from placement_sched.service.runtime import PlacementService


@pytest.fixture
def start(tmp_path, monkeypatch):
    """Start services on one cluster file, or on another source, without their threads."""
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path))
    file, started = tmp_path / "c.json", []

    def start(document=None, driver=None, source=file, claim_time=900, **control):
        if document is not None or not file.exists():
            file.write_text(json.dumps(document or {"hosts": []}))
        lines = ["[placement_sched_control]", *map("{0[0]} = {0[1]}".format, control.items())]
        lines += ["survive = 0", "[placement_sched_service]", f"claim_time = {claim_time}"]
        (tmp_path / "service.conf").write_text("\n".join(lines))
        conf, execute = load_config(tmp_path / "service.conf"), hasattr(driver, "move")
        started.append(PlacementService(str(source), driver, conf, execute=execute))
        return started[-1]

    yield start
    for service in started:
        service.close()
