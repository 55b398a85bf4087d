"""A real RabbitMQ on loopback, with its files in a folder of the test's."""

import contextlib
import os
import socket
import subprocess
import time
from pathlib import Path

from tests.services import free_port, missing

# The script on the PATH would switch to the user `rabbitmq` and to the system's files.
_SERVER = Path("/usr/lib/rabbitmq/bin/rabbitmq-server")


def wait_until(condition, process, log):
    deadline = time.monotonic() + 280
    while not condition():
        assert process.poll() is None and time.monotonic() < deadline, log.read_text()
        time.sleep(0.1)


def _listens(port):
    with socket.socket() as probe:
        return probe.connect_ex(("127.0.0.1", port)) == 0


@contextlib.contextmanager
def running(command, log, **environment):
    with log.open("w") as out:
        process = subprocess.Popen(command, env=os.environ | environment, stdout=out, stderr=out)
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


@contextlib.contextmanager
def broker(folder):
    """Gives its transport URL."""
    if not _SERVER.exists():
        missing("rabbitmq-server is not installed")
    port, names_port, log = free_port(), free_port(), folder / "rabbitmq.log"
    (folder / "rabbitmq.conf").write_text(f"listeners.tcp.1 = 127.0.0.1:{port}\n")
    environment = {
        "HOME": str(folder),
        "ERL_EPMD_ADDRESS": "127.0.0.1",
        "ERL_EPMD_PORT": str(names_port),
        "RABBITMQ_NODENAME": "test@localhost",
        "RABBITMQ_DIST_PORT": str(free_port()),
        "RABBITMQ_CONF_ENV_FILE": str(folder / "none"),
        "RABBITMQ_CONFIG_FILE": str(folder / "rabbitmq.conf"),
        "RABBITMQ_ENABLED_PLUGINS_FILE": str(folder / "plugins"),
        "RABBITMQ_MNESIA_BASE": str(folder / "data"),
        "RABBITMQ_LOG_BASE": str(folder),
        "RABBITMQ_SERVER_ADDITIONAL_ERL_ARGS": "-kernel inet_dist_use_interface {127,0,0,1}"
        " +S 1 +sbwt none +sbwtdcpu none +sbwtdio none",
    }
    # Erlang would otherwise start a name server of its own, and leave it running.
    with running(["epmd"], folder / "epmd.log", **environment) as names:
        wait_until(lambda: _listens(names_port), names, folder / "epmd.log")
        with running([_SERVER], log, **environment) as server:
            wait_until(lambda: _listens(port), server, log)
            yield f"rabbit://guest:guest@127.0.0.1:{port}/"
