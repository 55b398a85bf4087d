"""A stand-in for the Proxmox API on loopback: TLS, tokens, tickets and injected faults."""

import contextlib
import json
import os
import re
import shlex
import shutil
import ssl
import subprocess
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest

from tests.services import missing

TOKEN_ID, TOKEN_SECRET = "ops@pve!sched", "5e1f0c1e-0000-4000-8000-made0up0here"
USER, PASSWORD = "ops@pve", "made up: pässword"
EXAMPLE = Path(__file__).parents[2] / "examples" / "proxmox"
_TICKET, _CSRF = "PVE:ops@pve:TICKET", "0:CSRF"


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def log_message(self, *args):
        pass

    def serve(self):
        server, model, url = self.server, self.server.model, urlsplit(self.path)
        body = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        path, params = (
            unquote(url.path).removeprefix("/api2/json"),
            dict(parse_qsl(body or url.query)),
        )
        with server.lock:
            server.obey_commands()
            server.requests.append((self.command, path, params))
            fault = server.take_fault(f"{self.command} {path}")
            reply = fault if isinstance(fault, tuple) else None
            if server.node and (not model.is_up(server.node) or server.node in model.booting):
                model.step()
                fault = "hang-up"
            if fault in (None, "lose-reply"):
                reply = self.reply_to(path, params)
        if fault == "hang":
            server.closing.wait()
        if isinstance(fault, str):
            self.close_connection = True
            return
        status, reason, content, *headers = reply
        self.send_response(status, reason)
        for header in [("Content-Length", len(content)), *headers]:
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(content)

    do_GET = do_POST = serve

    def reply_to(self, path, params):
        # Late, since pytest loads every module here as a plugin and must be the first to.
        from tests.services.proxmox_model import Refusal
        from tests.services.proxmox_routes import answer

        try:
            if path == "/access/ticket" and params == {"username": USER, "password": PASSWORD}:
                data = {"ticket": _TICKET, "CSRFPreventionToken": _CSRF}
            elif self.is_known():
                data = answer(self.server.model, self.command, path, params)
            else:
                raise Refusal(401, "authentication failure")
        except Refusal as refusal:
            content = {"data": None, "message": f"{refusal.message}\n"}
            content |= {"errors": refusal.errors} if refusal.errors else {}
            return refusal.status, refusal.message, json.dumps(content).encode()
        return 200, "OK", json.dumps({"data": data}).encode()

    def is_known(self):
        if f"PVEAuthCookie={_TICKET}" in self.headers.get("Cookie", "").split("; "):
            return self.command == "GET" or self.headers.get("CSRFPreventionToken") == _CSRF
        return self.headers.get("Authorization") == f"PVEAPIToken={TOKEN_ID}={TOKEN_SECRET}"


class StandIn(ThreadingHTTPServer):
    request_queue_size = 64

    def __init__(self, model, certificate=None, commands=None):
        super().__init__(("127.0.0.1", 0), Handler)
        self.model, self.requests, self._faults = model, [], []
        self._certificate, self._commands, self._obeyed = certificate, commands, 0
        # The node whose API this is, and with which it goes down. With None it is always up.
        self.node = None
        self.lock, self.closing = threading.Lock(), threading.Event()
        self.url = f"{'proxmox' if certificate else 'http'}://127.0.0.1:{self.server_port}"
        if certificate:
            context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
            context.load_cert_chain(certificate.with_name("node.pem"))
            self.socket = context.wrap_socket(
                self.socket, server_side=True, do_handshake_on_connect=False
            )

    def on_node(self, node):
        """The same cluster's API on another node, to use with `running`."""
        other = StandIn(self.model, self._certificate)
        other.node, other.lock, other.obey_commands = node, self.lock, self.obey_commands
        return other

    def handle_error(self, request, client_address):
        """Clients hang up, and refuse the certificate, on purpose."""

    def fail(self, pattern, fault, times=10**9, after=0):
        """Meet matching requests with "hang", "hang-up", "lose-reply" or (status, reason, body)."""
        self._faults.append([pattern, fault, times, after])

    def take_fault(self, request):
        for entry in self._faults:
            if re.search(entry[0], request) and entry[2]:
                entry[3] -= 1
                if entry[3] < 0:
                    entry[2] -= 1
                    return entry[1]
        return None

    def command(self, action):
        """A command line with `{host}`, for what only a shell on the node could do.

        It is "maintenance-on", "maintenance-off", "reboot", "power-off" or "power-on", and takes
        effect before the next request is answered.
        """
        script = f'echo {action} "$0" >> {shlex.quote(str(self._commands))}'
        return f"sh -c {shlex.quote(script)} {{host}}"

    @property
    def shell(self):
        """For the option `node_shell`. It knows the one command that switches maintenance mode."""
        script = self._commands.with_name("shell")
        script.write_text(
            '[ "$1 $2 $3" = "ha-manager crm-command node-maintenance" ] || exit 127\n'
            '[ "$4" = enable ] && state=on || state=off\n'
            f'echo "maintenance-$state $5" >> {shlex.quote(str(self._commands))}\n'
        )
        return f"sh {shlex.quote(str(script))}"

    def obey_commands(self):
        if self._commands is None or not self._commands.exists():
            return
        for line in self._commands.read_text().splitlines()[self._obeyed :]:
            action, node = line.split()
            self._obeyed += 1
            if action.startswith("maintenance"):
                self.model.set_maintenance(node, action == "maintenance-on")
            else:
                getattr(self.model, action.replace("-", "_"))(node)

    @property
    def posts(self):
        return [(path, params) for method, path, params in self.requests if method == "POST"]

    @contextlib.contextmanager
    def running(self):
        threading.Thread(target=self.serve_forever, args=[0.01], daemon=True).start()
        try:
            yield self
        finally:
            self.closing.set()
            self.shutdown()
            self.server_close()


@pytest.fixture(scope="session")
def proxmox_certificate(tmp_path_factory):
    """A root CA without `keyUsage`, as older clusters have. `node.pem` lies beside it."""
    if not shutil.which("openssl"):
        missing("openssl is not installed")
    folder = tmp_path_factory.mktemp("proxmox")
    common = "openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2"
    for own in (
        "-subj /CN=pve-root -out ca.pem -keyout ca.key",
        "-subj /CN=pve -out node.crt -keyout node.key -CA ca.pem -CAkey ca.key "
        "-addext subjectAltName=IP:127.0.0.1 -addext basicConstraints=CA:FALSE",
    ):
        subprocess.run(f"{common} {own}".split(), cwd=folder, check=True, capture_output=True)
    parts = [(folder / name).read_text() for name in ("node.key", "node.crt")]
    (folder / "node.pem").write_text("".join(parts))
    return folder / "ca.pem"


@pytest.fixture
def proxmox(proxmox_certificate, monkeypatch, tmp_path_factory):
    """An empty version 9, with a token, its CA and quick polling set in the environment."""
    from tests.services.proxmox_model import Model

    for name in [name for name in os.environ if name.startswith("PROXMOX_")]:
        monkeypatch.delenv(name)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.setenv("PROXMOX_TOKEN_ID", TOKEN_ID)
    monkeypatch.setenv("PROXMOX_TOKEN_SECRET", TOKEN_SECRET)
    monkeypatch.setenv("OS_PLACEMENT_SCHED_PROXMOX__CA_FILE", str(proxmox_certificate))
    monkeypatch.setenv("OS_PLACEMENT_SCHED_PROXMOX__POLL_INTERVAL", "0.005")
    commands = tmp_path_factory.mktemp("node") / "commands"
    with StandIn(Model(), proxmox_certificate, commands).running() as server:
        yield server


@pytest.fixture
def proxmox_example(proxmox):
    """For the manual: the example cluster, live."""
    proxmox.model.load(EXAMPLE)
    proxmox.model.configs["vm:170"]["scsi1"] = "nvme:vm-170-disk-0,size=200G"
    return {"proxmox://pve1.example.com": proxmox.url}
