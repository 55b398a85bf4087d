"""A real MariaDB on loopback, alone or as a Galera cluster."""

import itertools
import os
import pwd
import shutil
import signal
import subprocess
import tempfile
import time
from pathlib import Path

import pytest

from tests.services import free_port, missing

PASSWORD = "my-s3cret-Zq7"
GALERA = Path("/usr/lib/galera/libgalera_smm.so")


def find_server():
    return shutil.which("mariadbd", path=f"{os.environ['PATH']}:/usr/sbin")


class Mariadb:
    """A server of its own, in a temporary folder. One that `joins` gets its data from a peer."""

    def __init__(self, *options, joins=False):
        self.port, self.process, self.options = free_port(), None, list(options)
        self.folder = Path(tempfile.mkdtemp(prefix="mariadb-"))
        self.names = (f"db{number}" for number in itertools.count())
        self.common = ["--no-defaults", f"--datadir={self.folder}/data", "--skip-name-resolve"]
        self.common += ["--innodb-log-file-size=8M", "--innodb-buffer-pool-size=32M"]
        self.common += ["--skip-ssl"]  # the relay reads requests
        self.joins, self.user = joins, {}
        (self.folder / "data").mkdir()
        # The rsync that fills a new node would drop root's rights, and then fail to write.
        if os.geteuid() == 0:
            nobody = pwd.getpwnam("nobody")
            self.user = {"user": nobody.pw_uid, "group": nobody.pw_gid, "extra_groups": []}
            for folder in (self.folder, self.folder / "data"):
                os.chown(folder, nobody.pw_uid, nobody.pw_gid)

    def __enter__(self):
        try:
            if not self.joins:
                command = ["mariadb-install-db", *self.common, "--skip-test-db"]
                command += ["--auth-root-authentication-method=normal"]
                subprocess.run(command, check=True, capture_output=True, cwd="/", **self.user)
            self.start()
            if not self.joins:
                self.run(f"GRANT ALL ON *.* TO sched IDENTIFIED BY '{PASSWORD}'")
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        self.stop(signal.SIGKILL)
        shutil.rmtree(self.folder)

    def start(self):
        import pymysql

        command = [find_server(), *self.common, "--bind-address=127.0.0.1", f"--port={self.port}"]
        command += [f"--socket={self.folder}/socket", *self.options]
        with open(self.folder / "log", "a") as log:
            self.process = subprocess.Popen(command, stdout=log, stderr=log, cwd="/", **self.user)
        deadline = time.monotonic() + 90
        while True:
            try:
                return self.run("SELECT count(*) FROM mysql.user")
            except pymysql.Error:
                if self.process.poll() is not None or time.monotonic() > deadline:
                    raise RuntimeError((self.folder / "log").read_text()) from None
                time.sleep(0.05)

    def stop(self, how=signal.SIGTERM):
        if self.process is not None and self.process.poll() is None:
            self.process.send_signal(how)
            self.process.wait()

    def url(self, database):
        return f"mysql+pymysql://sched:{PASSWORD}@127.0.0.1:{self.port}/{database}"

    def run(self, sql):
        import pymysql

        socket = f"{self.folder}/socket"
        with pymysql.connect(unix_socket=socket, user="root", ssl_disabled=True) as connection:
            (cursor := connection.cursor()).execute(sql)
            connection.commit()
            return cursor.fetchall()

    def new_url(self):
        """An empty database, in a character set and a collation that would not do for us."""
        name = next(self.names)
        self.run(f"CREATE DATABASE {name} CHARACTER SET latin1")
        return self.url(name)


def _node_options(port, peers):
    listening = f"gmcast.listen_addr=tcp://127.0.0.1:{port};ist.recv_addr=127.0.0.1:{free_port()}"
    return [
        *("--wsrep-on=ON", f"--wsrep-provider={GALERA}", "--binlog-format=ROW"),
        *("--innodb-autoinc-lock-mode=2", f"--wsrep-node-address=127.0.0.1:{port}"),
        f"--wsrep-sst-receive-address=127.0.0.1:{free_port()}",
        f"--wsrep-provider-options={listening};gcache.size=8M",
        f"--wsrep-cluster-address=gcomm://{peers}",
    ]


@pytest.fixture(scope="session")
def mariadb():
    if find_server() is None:
        missing("MariaDB's server is not installed")
    try:
        import pymysql  # noqa: F401
    except ImportError:
        missing("PyMySQL is not installed")
    with Mariadb() as server:
        yield server


@pytest.fixture(scope="session")
def galera(mariadb):
    """Two nodes that both take writes."""
    if not GALERA.exists():
        missing("Galera is not installed")
    port = free_port()
    with (
        Mariadb(*_node_options(port, "")) as first,
        Mariadb(*_node_options(free_port(), f"127.0.0.1:{port}"), joins=True) as second,
    ):
        yield first, second
