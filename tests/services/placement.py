"""A real OpenStack Placement on loopback, and a clouds.yaml that leads nowhere else."""

import contextlib
import http.server
import importlib.util
import json
import os
import re
import shutil
import sqlite3
import subprocess
import sys
import tempfile
import threading
import urllib.request
import uuid
from pathlib import Path

import pytest

from tests.services import missing

_SERVE = """
import wsgiref.simple_server as simple
from placement.wsgi.api import application

class Server(simple.WSGIServer):
    request_queue_size = 128

server = simple.make_server("127.0.0.1", 0, application, Server)
print(server.server_port, flush=True)
server.serve_forever()
"""
_CONF = """
[DEFAULT]
use_stderr = true
[api]
auth_strategy = noauth2
[placement_database]
connection = sqlite:///{folder}/placement.db
sync_on_startup = true
"""
# Without Keystone, a token is "user:project", and the user "admin" may do anything.
TOKEN = "admin:t0ken-s3cret"


def installed():
    return all(importlib.util.find_spec(name) for name in ("placement", "openstack"))


def environment(folder, port, **cloud):
    """Variables under which the SDK reads only our files, and knows only the cloud `test`."""
    auth = {"endpoint": f"http://127.0.0.1:{port}", "token": TOKEN}
    clouds = {"clouds": {"test": {"auth_type": "admin_token", "auth": auth, **cloud}}}
    Path(folder, "clouds.json").write_text(json.dumps(clouds))
    Path(folder, "secure.json").write_text('{"clouds": {}}')
    return {
        "OS_CLIENT_CONFIG_FILE": f"{folder}/clouds.json",
        "OS_CLIENT_SECURE_FILE": f"{folder}/secure.json",
        "no_proxy": "127.0.0.1",
    }


def ambient():
    return [name for name in os.environ if name.startswith("OS_")]


class Placement:
    def __enter__(self):
        self.folder = Path(tempfile.mkdtemp(prefix="placement-"))
        (self.folder / "placement.conf").write_text(_CONF.format(folder=self.folder))
        own = {name: os.environ[name] for name in os.environ.keys() - ambient()}
        with open(self.folder / "log", "w") as log:
            self.process = subprocess.Popen(
                [sys.executable, "-c", _SERVE],
                env=own | {"OS_PLACEMENT_CONFIG_DIR": str(self.folder)},
                cwd=self.folder,
                stdout=subprocess.PIPE,
                stderr=log,
            )
        try:
            self.port = int(self.process.stdout.readline())
        except ValueError:
            log = (self.folder / "log").read_text()
            self.__exit__()
            raise RuntimeError(log) from None
        self.opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        return self

    def __exit__(self, *_):
        self.process.kill()
        self.process.communicate()
        shutil.rmtree(self.folder)

    def call(self, method, path, body=None, version="1.39"):
        request = urllib.request.Request(
            f"http://127.0.0.1:{self.port}{path}",
            None if body is None else json.dumps(body).encode(),
            {
                "X-Auth-Token": TOKEN,
                "OpenStack-API-Version": f"placement {version}",
                "Content-Type": "application/json",
            },
            method=method,
        )
        with self.opener.open(request) as response:
            return json.loads(response.read() or "null")

    def provider(self, name, *, parent=None, traits=(), aggregates=(), **inventories):
        """Make one. An inventory is its total, or its fields."""
        made = self.call(
            "POST", "/resource_providers", {"name": name, "parent_provider_uuid": parent}
        )
        stock = {c: n if isinstance(n, dict) else {"total": n} for c, n in inventories.items()}
        for part, value in (("inventories", stock), ("traits", traits), ("aggregates", aggregates)):
            if value:
                self.set(made["uuid"], part, value)
        return made["uuid"]

    def set(self, provider, part, value):
        path = f"/resource_providers/{provider}"
        generation = self.call("GET", path)["generation"]
        self.call(
            "PUT", f"{path}/{part}", {part: value, "resource_provider_generation": generation}
        )

    def claim(self, allocations, consumer=None, *, typed=True):
        """Set a consumer's allocations, as Nova would."""
        now = self.call("GET", f"/allocations/{consumer}") if consumer else {}
        consumer = consumer or str(uuid.uuid4())
        body = {
            "allocations": {provider: {"resources": n} for provider, n in allocations.items()},
            "project_id": "tenant",
            "user_id": "someone",
            "consumer_generation": now.get("consumer_generation"),
        }
        body |= {"consumer_type": "INSTANCE"} if typed else {}
        self.call("PUT", f"/allocations/{consumer}", body, "1.39" if typed else "1.28")
        return consumer

    def allocations(self, consumer):
        found = self.call("GET", f"/allocations/{consumer}")["allocations"]
        return {provider: part["resources"] for provider, part in found.items()}

    def usage(self, provider):
        return self.call("GET", f"/resource_providers/{provider}/usages")["usages"]

    def requests(self):
        """The requests that it has answered, such as `GET /traits`, but for `GET /`."""
        self.call("GET", "/")  # it logs a request after answering, but before the next
        return re.findall(r'\] "(\w+ /\S+) HTTP', (self.folder / "log").read_text())

    def clear(self):
        database = sqlite3.connect(self.folder / "placement.db")
        with database:
            for table in ("aggregates", "traits"):
                database.execute(f"DELETE FROM resource_provider_{table}")
            for table in ("allocations", "consumers", "inventories", "resource_providers"):
                database.execute(f"DELETE FROM {table}")
        database.close()


@contextlib.contextmanager
def keystone_for(port, password):
    """A stand-in for Keystone, whose catalogue has Placement in region `here`. Gives its URL."""
    endpoint = {"interface": "public", "region_id": "here", "url": f"http://127.0.0.1:{port}"}
    token = {
        "expires_at": "2999-01-01T00:00:00Z",
        "user": {"id": "logged-in"},
        "project": {"id": "their-project"},
        "catalog": [{"type": "placement", "endpoints": [endpoint]}],
    }

    class Handler(http.server.BaseHTTPRequestHandler):
        def do_POST(self):
            known = password.encode() in self.rfile.read(int(self.headers["Content-Length"]))
            self.send_response(201 if known else 401)
            self.send_header("X-Subject-Token", TOKEN)
            self.end_headers()
            self.wfile.write(json.dumps({"token": token} if known else {}).encode())

        def log_message(self, *_):
            pass

    with http.server.HTTPServer(("127.0.0.1", 0), Handler) as server:
        threading.Thread(target=server.serve_forever, args=(0.02,), daemon=True).start()
        try:
            yield f"http://127.0.0.1:{server.server_port}/v3"
        finally:
            server.shutdown()


@pytest.fixture(scope="session")
def placement_server():
    """Mark its users `xdist_group("placement")`, or each worker starts a server."""
    if not installed():
        missing("openstack-placement or openstacksdk is not installed")
    with Placement() as server:
        yield server


@pytest.fixture
def point_sdk_at(tmp_path, monkeypatch):
    """Make the cloud `test` a local port, and hide every other cloud from the SDK."""

    def point(port, **cloud):
        for name in ambient():
            monkeypatch.delenv(name)
        for files in ("CONFIG_FILES", "SECURE_FILES", "VENDOR_FILES"):
            monkeypatch.setattr(f"openstack.config.loader.{files}", [])
        for name, value in environment(tmp_path, port, **cloud).items():
            monkeypatch.setenv(name, value)

    return point


@pytest.fixture
def placement(placement_server, point_sdk_at):
    """An empty Placement, at `placement://test`."""
    placement_server.clear()
    point_sdk_at(placement_server.port)
    return placement_server


@pytest.fixture
def placement_docs(placement):
    for name in ("compute1", "compute2", "compute3"):
        provider = placement.provider(name, VCPU=16, MEMORY_MB=65536)
        placement.claim({provider: {"VCPU": 4, "MEMORY_MB": 8192}})
    return {"placement://mycloud": "placement://test"}
