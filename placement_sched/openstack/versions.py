"""Check that an OpenStack service is installed, in a release that we have tested."""

import importlib.metadata
import logging

from placement_sched.exceptions import MissingExtra

LOG = logging.getLogger(__name__)


def installed_version(service: str) -> str:
    """The version of the package `nova` or `cinder`, or an error that says what to install."""
    try:
        return importlib.metadata.version(service)
    except importlib.metadata.PackageNotFoundError:
        raise MissingExtra(
            f"{service.title()} is not installed in this Python environment: "
            f"install placement-sched into the one that {service}-scheduler runs from"
        ) from None


def warn_if_untested(service: str, tested_major: int) -> None:
    """Log a warning unless the installed service has this major version."""
    version = installed_version(service)
    if version.partition(".")[0] != str(tested_major):
        LOG.warning(
            "placement-sched was tested with %s %d, and this is version %s. It relies on the "
            "scheduler's internals, so compare its answers with the stock scheduler's first.",
            service.title(),
            tested_major,
            version,
        )
