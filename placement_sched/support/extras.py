"""Late import of optional dependencies."""

import importlib
from types import ModuleType

from placement_sched.exceptions import MissingExtra


def require(module: str, extra: str, purpose: str) -> ModuleType:
    """Import `module`, or say which extra brings it."""
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise MissingExtra(
            f"{purpose} needs the '{extra}' extra: install placement-sched[{extra}] ({error})"
        ) from None
