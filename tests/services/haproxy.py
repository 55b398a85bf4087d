"""A real HAProxy with retries off, web servers for it to balance, and a bounded load."""

import collections
import contextlib
import csv
import errno
import http.client
import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest

from tests.services import free_port, missing

CONFIG = """\
global
    nbthread 1
    maxconn 200
    stats socket {folder}/admin level admin
    stats socket {folder}/operator level operator
    stats socket 127.0.0.1:{tcp_port} level admin
defaults
    mode http
    retries 0
    timeout connect 5s
    timeout client 30s
    timeout server 30s
frontend front
    bind 127.0.0.1:{port}
    default_backend web
backend web
    balance roundrobin
    option httpchk GET /health
backend mixed
    balance leastconn
    server static 127.0.0.1:{port}
backend fixed
    balance static-rr
backend hashed
    balance source
"""


def wait_for(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)


class HAProxy:
    def __init__(self, program, folder, more):
        self.folder, self.socket = folder, f"{folder}/admin"
        self.port, self.tcp_port = free_port(), free_port()
        config = Path(folder, "haproxy.cfg")
        config.write_text((CONFIG + more).format(**vars(self)))
        self._process = subprocess.Popen(
            [program, "-W", "-db", "-q", "-f", str(config)], start_new_session=True
        )

    def ask(self, command):
        with socket.socket(socket.AF_UNIX) as link:
            link.settimeout(10)
            link.connect(self.socket)
            link.sendall(f"{command}\n".encode())
            return b"".join(iter(lambda: link.recv(65536), b"")).decode().strip()

    def pid(self):
        with contextlib.suppress(OSError):
            return self.ask("show info").partition("\nPid: ")[2].partition("\n")[0]

    def rows(self, backend="web"):
        rows = csv.DictReader(self.ask(f"show stat {backend} 4 -1")[2:].splitlines())
        return {row["svname"]: row for row in rows}

    def states(self, backend="web"):
        """By the last part of each server's name, the first word of its status."""
        rows = self.rows(backend).items()
        return {name.rpartition(":")[2]: row["status"].split()[0] for name, row in rows}

    def reload(self):
        old = self.pid()
        self._process.send_signal(signal.SIGUSR2)
        wait_for(lambda: self.pid() not in (old, None, ""))

    def stop(self):
        if self._process.poll() is None:
            os.killpg(self._process.pid, signal.SIGKILL)
        self._process.wait()
        wait_for(self._is_gone)  # the worker may outlive its master by a moment

    def _is_gone(self):
        with socket.socket(socket.AF_UNIX) as link:
            link.setblocking(False)
            return link.connect_ex(self.socket) in (errno.ECONNREFUSED, errno.ENOENT)

    def get(self, path="/"):
        with contextlib.closing(http.client.HTTPConnection("127.0.0.1", self.port, 30)) as link:
            link.request("GET", path)
            reply = link.getresponse()
            return reply.status, reply.read().decode()

    @contextlib.contextmanager
    def load(self, clients=4, most=5000):
        """Count the answers: a member's id for each success, else what went wrong."""
        answers, stop = [], threading.Event()

        def client(keep_alive):
            link = http.client.HTTPConnection("127.0.0.1", self.port, 30)
            while len(answers) < most and not stop.wait(0.005):
                try:
                    link.request("GET", "/")
                    reply = link.getresponse()
                    body = reply.read().decode()
                    answers.append(body if reply.status == 200 else f"failed: {reply.status}")
                except (OSError, http.client.HTTPException) as error:
                    answers.append(f"failed: {error!r}")
                    link.close()
                if not keep_alive:
                    link.close()
            link.close()

        threads = [threading.Thread(target=client, args=[n % 2]) for n in range(clients)]
        counts = collections.Counter()
        for thread in threads:
            thread.start()
        try:
            wait_for(lambda: answers)
            yield counts
            seen = len(answers)
            wait_for(lambda: len(answers) >= min(most, seen + 20))
        finally:
            stop.set()
            for thread in threads:
                thread.join()
            counts.update(answers)


class _Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    wbufsize = -1

    def do_GET(self):
        server = self.server
        if self.path == "/hold":
            server.release.wait(30)
        elif self.path != "/health":
            time.sleep(0.02)  # so that every change finds requests under way
        body = server.member.encode()
        self.send_response(200 if time.monotonic() >= server.ready_at else 503)
        self.send_header("Content-Length", str(len(body)))
        self.end_headers()
        self.wfile.write(body)

    def log_message(self, *args):
        pass


class _WebServer(ThreadingHTTPServer):
    """Stops as a machine does: its connections are cut, answered or not."""

    def __init__(self, address, member, boot, release):
        super().__init__(address, _Handler)
        self.member, self.ready_at, self.release = member, time.monotonic() + boot, release
        self._links = set()
        threading.Thread(target=self.serve_forever, args=[0.02], daemon=True).start()

    def process_request(self, request, client_address):
        self._links.add(request)
        super().process_request(request, client_address)

    def handle_error(self, request, client_address):
        pass

    def power_off(self):
        self.shutdown()
        for link in self._links:
            with contextlib.suppress(OSError):
                link.shutdown(socket.SHUT_RDWR)
        self.server_close()


class WebDriver:
    """Each member is a web server on a loopback address of its own, all on one port."""

    def __init__(self):
        self.port, self.servers, self.release = free_port(), {}, threading.Event()
        # Seconds for which a new server answers 503.
        self.boot = 0.0
        self._numbers = itertools.count(2)

    def _start(self, member, address):
        self.servers[member] = _WebServer((address, self.port), member, self.boot, self.release)
        return address

    def create(self, resource, host):
        return self._start(resource.id, f"127.0.0.{next(self._numbers)}")

    def delete(self, resource):
        self.servers.pop(resource.id).power_off()

    def move(self, resource, source, target, mode):
        if mode != "migrate":
            address = self.servers[resource.id].server_address[0]
            self.delete(resource)
            time.sleep(0.1)
            self._start(resource.id, address)


@contextlib.contextmanager
def running_haproxy(more=""):
    """`more` is added to the configuration."""
    program = shutil.which("haproxy", path=f"{os.environ['PATH']}{os.pathsep}/usr/sbin")
    if program is None:
        missing("haproxy is not installed")
    # Not pytest's folder: a socket's path is limited to about 100 bytes.
    with tempfile.TemporaryDirectory(prefix="haproxy") as folder:
        proxy = HAProxy(program, folder, more)
        try:
            wait_for(proxy.pid)
            yield proxy
        finally:
            proxy.stop()


@pytest.fixture
def haproxy():
    with running_haproxy() as proxy:
        yield proxy


@pytest.fixture
def web_driver():
    driver = WebDriver()
    yield driver
    driver.release.set()
    for server in driver.servers.values():
        server.power_off()


@pytest.fixture
def haproxy_manual(haproxy):
    """For the manual, whose members' addresses are all 127.0.0.1."""
    server = _WebServer(("127.0.0.1", 0), "member", 0, None)
    yield {"/run/haproxy/admin.sock": haproxy.socket, "8080": str(server.server_address[1])}
    server.power_off()
