"""Warnings about what a reader could not know, or had to leave out."""

import logging

from placement_sched.support.wording import printable

LOG = logging.getLogger(__name__)


class Notes:
    """Says each thing once, however often the same cluster is read."""

    def __init__(self, level: int = logging.WARNING) -> None:
        self._level = level
        self._said: set[str] = set()

    def warn(self, message: str) -> None:
        if message not in self._said:
            self._said.add(message)
            LOG.log(self._level, "%s", printable(message))
