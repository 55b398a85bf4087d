import signal

import pytest


@pytest.fixture
def ctrl_c():
    """Let SIGINT through, here and in children. A shell's background job starts out ignoring it."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)
