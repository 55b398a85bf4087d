"""A real PostgreSQL on loopback, and a relay that cuts connections to it."""

import contextlib
import glob
import itertools
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import threading
import time
from pathlib import Path

import pytest

from tests.services import free_port, missing

PASSWORD = "pg-s3cret-Zq7"


def find_programs():
    """The folder with `initdb` and `postgres`, or None."""
    found = shutil.which("initdb") or max(glob.glob("/usr/lib/postgresql/*/bin/initdb"), default="")
    return Path(found).resolve().parent if found else None


class Postgres:
    """A server of its own, in a temporary folder. `prefix` is a command that it is run under."""

    def __init__(self, prefix=()):
        self.programs, self.port, self.process = find_programs(), free_port(), None
        self.folder = Path(tempfile.mkdtemp(prefix="postgres-"))
        self.prefix = list(prefix)
        self.names = (f"db{number}" for number in itertools.count())
        # PostgreSQL refuses to run as root.
        self.user = {}
        if os.geteuid() == 0:
            import pwd

            nobody = pwd.getpwnam("nobody")
            self.user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            os.chown(self.folder, nobody.pw_uid, nobody.pw_gid)

    def __enter__(self):
        (self.folder / "password").write_text(PASSWORD)
        (self.folder / "password").chmod(0o644)
        command = [self.programs / "initdb", "-D", "data", "-U", "sched", "-A", "password"]
        command += ["--pwfile=password", "-E", "UTF8", "--no-locale", "--no-sync"]
        try:
            subprocess.run(command, check=True, capture_output=True, cwd=self.folder, **self.user)
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop(signal.SIGQUIT)
        shutil.rmtree(self.folder)

    def start(self):
        import psycopg

        command = [*self.prefix, self.programs / "postgres", "-D", "data", "-h", "127.0.0.1"]
        command += ["-p", str(self.port), "-k", "", "-c", "shared_buffers=32MB"]
        with open(self.folder / "log", "a") as log:
            self.process = subprocess.Popen(
                command, cwd=self.folder, stdout=log, stderr=log, **self.user
            )
        deadline = time.monotonic() + 120
        while True:
            try:
                return self.run("SELECT 1")
            except psycopg.OperationalError:
                if self.process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError((self.folder / "log").read_text()) from None
                time.sleep(0.05)

    def stop(self, how=signal.SIGINT):
        """SIGINT shuts it down cleanly; SIGQUIT is as good as a crash."""
        if self.process is not None and self.process.poll() is None:
            self.process.send_signal(how)
            self.process.wait()

    def url(self, database="postgres"):
        return f"postgresql://sched:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def run(self, sql):
        import psycopg

        with psycopg.connect(self.url(), autocommit=True) as connection:
            connection.execute(sql)

    def new_url(self):
        """An empty schema, which is much quicker to make than a database."""
        name = next(self.names)
        self.run(f"CREATE SCHEMA {name}")
        return f"{self.url()}?options=-csearch_path%3D{name}"


def require_postgres():
    if find_programs() is None:
        missing("PostgreSQL's server is not installed")
    try:
        import psycopg  # noqa: F401
    except ImportError:
        missing("psycopg is not installed")


@pytest.fixture(scope="session")
def postgres():
    require_postgres()
    with Postgres() as server:
        yield server


@pytest.fixture
def postgres_docs(postgres):
    return {"postgresql://sched@db.example.org/sched": postgres.new_url()}


@pytest.fixture(params=["sqlite", "postgresql", pytest.param("mariadb", marks=pytest.mark.slow)])
def store_url(request, tmp_path):
    """Where a store may be made, in each kind of database."""
    if request.param == "sqlite":
        return f"sqlite:///{tmp_path}/state.db"
    return request.getfixturevalue(
        "mariadb" if request.param == "mariadb" else "postgres"
    ).new_url()


class Relay:
    """Passes bytes to a local port, and can fail once, at a request that holds given bytes."""

    def __init__(self, port):
        self.target, self.trap, self.refusing, self.sprung = port, None, False, 0
        self.listener = socket.create_server(("127.0.0.1", 0))
        self.port = self.listener.getsockname()[1]
        self.sockets = []
        threading.Thread(target=self._accept, daemon=True).start()

    def fail(self, at, how, *, stay_down=False):
        """`how`: drop the `request`, drop its `reply`, or keep the line open but `silent`."""
        self.trap = at, how, stay_down

    def __enter__(self):
        return self

    def __exit__(self, *_):
        _cut(self.listener, *self.sockets)
        for each in (self.listener, *self.sockets):
            each.close()

    def _accept(self):
        with contextlib.suppress(OSError):
            while True:
                client, _ = self.listener.accept()
                if self.refusing:
                    client.close()
                    continue
                server = socket.create_connection(("127.0.0.1", self.target))
                self.sockets += [client, server]
                doomed = threading.Event()
                for pump in (self._requests, self._replies):
                    arguments = (client, server, doomed)
                    threading.Thread(target=pump, args=arguments, daemon=True).start()

    def _requests(self, client, server, doomed):
        with contextlib.suppress(OSError):
            while data := client.recv(65536):
                if self.trap and self.trap[0] in data:
                    (_, how, self.refusing), self.trap = self.trap, None
                    self.sprung += 1
                    if how == "silent":
                        return
                    if how == "request":
                        break
                    doomed.set()
                server.sendall(data)
        _cut(client, server)

    def _replies(self, client, server, doomed):
        with contextlib.suppress(OSError):
            while data := server.recv(65536):
                if doomed.is_set():
                    break
                client.sendall(data)
        _cut(client, server)


def _cut(*sockets):
    for each in sockets:
        with contextlib.suppress(OSError):
            each.shutdown(socket.SHUT_RDWR)
