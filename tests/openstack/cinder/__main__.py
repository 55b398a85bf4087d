"""Run pytest on this folder, once Cinder has set up eventlet or native threads."""

import sys
from pathlib import Path

from tests.openstack.cinder import release  # noqa: F401

# isort: split
import pytest

HERE = str(Path(__file__).parent)
sys.exit(pytest.main([HERE, f"--confcutdir={HERE}", "-qW", "ignore", *sys.argv[1:]]))
