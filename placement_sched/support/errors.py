"""Put an error from outside code into words."""

from placement_sched.exceptions import PlacementError
from placement_sched.support.wording import redacted


def error_text(error: BaseException) -> str:
    """Return an error's message, and its type unless it is ours, without any URL's password."""
    text = redacted(str(error))
    if text and isinstance(error, PlacementError):
        return text
    return f"{type(error).__name__}: {text}" if text else type(error).__name__
