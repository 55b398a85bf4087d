"""Check that an OpenStack service is installed, in a release that we can work with."""

import contextlib
import importlib.metadata
import logging
from collections.abc import Iterator

from placement_sched.exceptions import InvalidInput, MissingExtra

LOG = logging.getLogger(__name__)

# Major versions: OpenStack 2025.1 to 2026.2.
SUPPORTED = {"nova": range(31, 35), "cinder": range(26, 30)}


def _installed(service: str) -> tuple[int, str]:
    """The package's major version, and a sentence that sets it beside those that we support."""
    try:
        version = importlib.metadata.version(service)
    except importlib.metadata.PackageNotFoundError:
        raise MissingExtra(
            f"{service.title()} is not installed in this Python environment: "
            f"install placement-sched into the one that {service}-scheduler runs from"
        ) from None
    first, *_, last = SUPPORTED[service]
    words = f"placement-sched supports {service.title()} {first} to {last}, and this is {version}"
    major = version.partition(".")[0]
    return int(major) if major.isdecimal() else 0, words


@contextlib.contextmanager
def importing_for(service: str) -> Iterator[None]:
    """Refuse an older release, and any other unsupported one that lacks what we import."""
    major, words = _installed(service)
    # A build from a clone without its tags calls itself 0.0.0, and may be of any release.
    if 0 < major < SUPPORTED[service].start:
        raise InvalidInput(f"{words}: use the stock scheduler until you upgrade")
    try:
        yield
    except (ImportError, AttributeError) as error:
        if major in SUPPORTED[service]:
            raise
        raise InvalidInput(f"{words}, with which it cannot work: {error}") from None


def warn_if_untested(service: str) -> None:
    major, words = _installed(service)
    if major not in SUPPORTED[service]:
        LOG.warning(
            "%s. It relies on the scheduler's internals, so compare its answers with the stock "
            "scheduler's first.",
            words,
        )
