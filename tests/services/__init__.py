"""Fixtures that start real servers, or stand-ins, on loopback. Each module is a pytest plugin."""

import os
import socket
import time

import pytest


def missing(reason):
    """Skip a test whose service is not installed; in CI, where it must be, fail."""
    if os.environ.get("CI"):
        pytest.fail(reason)
    pytest.skip(reason)


def eventually(check, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := check()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.05)
    return found


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]
