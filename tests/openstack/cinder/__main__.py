"""Run pytest on this folder, once Cinder has set up eventlet or native threads."""

import sys
import warnings
from pathlib import Path

warnings.simplefilter("ignore")
from cinder import monkey_patch  # noqa: E402

monkey_patch.patch()

import pytest  # noqa: E402
from cinder import objects  # noqa: E402

objects.register_all()

HERE = str(Path(__file__).parent)
sys.exit(pytest.main([HERE, f"--confcutdir={HERE}", "-qW", "ignore", *sys.argv[1:]]))
