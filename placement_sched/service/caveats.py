"""What the cluster's reader has warned of, for those who see the page and not the log."""

import logging
from typing import Self

_LOGGER = logging.getLogger("placement_sched")


class Caveats(logging.Handler):
    """Listens for records with `caveat`: a text, and whether it holds or has ended."""

    def __init__(self) -> None:
        super().__init__(logging.WARNING)
        self._holding: dict[str, float] = {}

    def __enter__(self) -> Self:
        _LOGGER.addHandler(self)
        return self

    def __exit__(self, *exception: object) -> None:
        _LOGGER.removeHandler(self)

    def emit(self, record: logging.LogRecord) -> None:
        text, holds = getattr(record, "caveat", ("", False))
        if holds:
            self._holding[text] = record.created
        else:
            self._holding.pop(text, None)

    def current(self, since: float) -> list[str]:
        """Return those that hold, and were given after this many seconds since 1970."""
        return [text for text, at in self._holding.copy().items() if at >= since]
