"""Wait for something, asking less and less often."""

import time
from collections.abc import Iterator


def polling(seconds: float, *, slowest: float) -> Iterator[None]:
    """Yield at once, then after pauses that grow up to `slowest`.

    It ends once `seconds` have passed, after one last turn.
    """
    deadline, pause = time.monotonic() + seconds, slowest / 10
    yield
    while (left := deadline - time.monotonic()) > 0:
        time.sleep(min(pause, left))
        pause = min(pause * 1.5, slowest)
        yield
