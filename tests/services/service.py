"""Our own service, as a real process on loopback."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
import requests

from tests.services import eventually

TOKEN = "s3cret-t0ken-for-the-tests"


class Served:
    def __init__(self, folder, cluster, *flags, ini="", token=TOKEN):
        folder.mkdir(exist_ok=True)
        self.ini, self._log, self.verify = folder / "serve.conf", folder / "serve.log", True
        self.ini.write_text(ini)
        program = Path(sys.executable).with_name("placement-sched")
        command = [program, "serve", cluster, "--listen", "127.0.0.1:0", "--config-file", self.ini]
        environment = {"XDG_STATE_HOME": str(folder.parent), "PLACEMENT_SCHED_TOKEN": token}
        with self._log.open("w") as log:
            self.process = subprocess.Popen(
                [*command, *flags], env=os.environ | environment, stdout=log, stderr=log
            )

    @property
    def log(self):
        return self._log.read_text()

    @property
    def url(self):
        def address():
            assert self.process.poll() is None, self.log
            return re.search(r"listening on (\S+),", self.log)

        return eventually(address)[1]

    def call(self, method, path, body=None, token=TOKEN, **more):
        headers = {"Authorization": f"Bearer {token}"} if token else {}
        more = {"json": body, "headers": headers, "verify": self.verify, "timeout": 60} | more
        return requests.request(method, self.url + path, **more)

    def place(self, name, memory="1G", **fields):
        return self.call(
            "POST", "/v1/placements", {"id": name, "demand": {"memory": memory}} | fields
        )

    def hosts_of(self):
        resources = self.call("GET", "/v1/cluster").json()["resources"]
        return {resource["id"]: resource["host"] for resource in resources}

    def last_round(self):
        return self.call("GET", "/v1/controller").json()["last_round"] or {}

    def stop(self):
        self.process.terminate()
        return self.process.wait(60)


@pytest.fixture
def serve(tmp_path):
    started = []

    def start(*args, **options):
        started.append(Served(tmp_path / f"service{len(started)}", *args, **options))
        return started[-1]

    yield start
    for each in started:
        each.process.kill()
        each.process.wait()
        assert TOKEN not in each.log
        assert "Traceback" not in each.log, each.log


@pytest.fixture
def service_docs(serve, monkeypatch):
    """The example cluster behind a service, for the manual's snippets."""
    monkeypatch.setenv("PLACEMENT_SCHED_TOKEN", TOKEN)
    return {"http://127.0.0.1:8780": serve(Path("examples/cluster.yaml").resolve()).url}
