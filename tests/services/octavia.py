"""A real Octavia API and worker on loopback, shared by a session's tests."""

import contextlib
import http.client
import importlib.util
import json
import os
import sqlite3
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace

import pytest

from tests.services import free_port, missing

PROJECT = "0123456789abcdef0123456789abcdef"


class Octavia:
    """Looks at the service through plain HTTP, apart from the code under test."""

    def __init__(self, folder, port):
        self.folder, self.port = folder, port
        self.url = f"http://127.0.0.1:{port}"
        self.access = {
            "endpoint": self.url,
            "network_endpoint": f"{self.url}/network",
            "project_id": PROJECT,
        }

    def request(self, method, path, body=None, tries=20):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, 60)) as link:
            data = None if body is None else json.dumps(body)
            link.request(method, path, data, {"Content-Type": "application/json"})
            reply = link.getresponse()
            text = reply.read()
        # Octavia's API and worker share one SQLite file here. The loser's change is rolled back.
        if reply.status == 500 and b"database is locked" in text and tries > 1:
            time.sleep(0.1)
            return self.request(method, path, body, tries - 1)
        assert reply.status < 300, f"{method} {path}: {text}"
        return json.loads(text) if text else None

    def list(self, path):
        key, items, query = path.rpartition("/")[2], [], ""
        while page := self.request("GET", f"/v2/lbaas/{path}{query}")[key]:
            items += page
            query = f"?marker={page[-1]['id']}"
            if len(page) < 3:
                break
        return items

    def change(self, method, path, **attributes):
        """Make a change behind the group's back, and wait for it."""
        kind = path.rpartition("s/" if method == "PUT" else "s")[0].rpartition("/")[2]
        body = {kind: attributes} if attributes else None
        reply = self.request(method, f"/v2/lbaas/{path}", body)
        self.settle()
        return reply and reply[kind]

    def _is_pending(self):
        return self.sql("SELECT 1 FROM load_balancer WHERE provisioning_status LIKE 'PENDING%'")

    def pause(self, seconds):
        """Sleep, but only for as long as a balancer is pending."""
        deadline = time.monotonic() + seconds
        time.sleep(0.03)
        while self._is_pending() and time.monotonic() < deadline:
            time.sleep(0.03)

    def settle(self):
        self.pause(60)
        assert not self._is_pending(), "a balancer is still pending"

    def sql(self, statement, *values):
        """For what only a real amphora's heartbeats would set, and quick looks."""
        with contextlib.closing(sqlite3.connect(self.folder / "octavia.db", 30)) as db, db:
            return db.execute(statement, values).fetchall()

    def members(self):
        """Addresses by the last part of each member's name, over all pools."""
        rows = self.sql("SELECT coalesce(name, ''), ip_address FROM member")
        return {name.rpartition(":")[2]: address for name, address in rows}

    def leftovers(self):
        tables = ("load_balancer", "listener", "pool", "member", "health_monitor")
        query = "SELECT name FROM {} WHERE provisioning_status != 'DELETED'"
        return [(table, *row) for table in tables for row in self.sql(query.format(table))]

    @contextlib.contextmanager
    def failing(self, on, do, *, skip=0, times=1):
        """Inject a fault, which must have struck by the end."""
        self.request("POST", "/faults", [{"on": on, "do": do, "skip": skip, "times": times}])
        try:
            yield
        finally:
            unused = self.request("POST", "/faults", [])
        assert not unused or (isinstance(unused[0], dict) and unused[0]["times"] < times), unused

    def clear(self):
        self.settle()
        for balancer in self.list("loadbalancers"):
            self.change("DELETE", f"loadbalancers/{balancer['id']}?cascade=true")


def _is_ambient(variable):
    return variable.startswith("OS_") or variable.lower().endswith("_proxy")


@pytest.fixture(scope="session")
def octavia_service(tmp_path_factory):
    if not all(map(importlib.util.find_spec, ("octavia", "openstack"))):
        missing("octavia and openstacksdk are not installed")
    service = Octavia(tmp_path_factory.mktemp("octavia"), free_port())
    script, log = Path(__file__).with_name("octavia_server.py"), service.folder / "output"
    with log.open("w") as output:
        # -P: this folder has an octavia.py of its own.
        process = subprocess.Popen(
            [sys.executable, "-P", script, service.folder, str(service.port)],
            env={key: value for key, value in os.environ.items() if not _is_ambient(key)},
            stdout=output,
            stderr=output,
        )
    try:
        deadline = time.monotonic() + 240
        while True:
            with contextlib.suppress(ConnectionError):
                service.request("GET", "/")
                break
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()
            time.sleep(0.2)
        yield service
    finally:
        process.kill()
        process.wait()


@pytest.fixture
def no_ambient_cloud(tmp_path, monkeypatch):
    """Hide the developer's own clouds and proxies. Returns the only clouds.yaml there is."""
    for variable in filter(_is_ambient, list(os.environ)):
        monkeypatch.delenv(variable)
    for variable, name in (("CONFIG", "clouds.yaml"), ("SECURE", "secure.yaml")):
        (tmp_path / name).write_text("clouds: {}")
        monkeypatch.setenv(f"OS_CLIENT_{variable}_FILE", str(tmp_path / name))
    return tmp_path / "clouds.yaml"


@pytest.fixture
def octavia(octavia_service, no_ambient_cloud, monkeypatch):
    """Mark its users `xdist_group("octavia")`, or each worker starts a server."""
    # The driver looks at once, and then when the worker is done: every look slows the worker.
    clock = SimpleNamespace(monotonic=time.monotonic, sleep=octavia_service.pause)
    monkeypatch.setattr("placement_sched.support.polling.time", clock)
    monkeypatch.setattr("placement_sched.load_balancers.octavia_api.POLL", 20)
    yield octavia_service
    octavia_service.clear()
