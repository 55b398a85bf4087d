"""Warnings about what a reader could not know, or had to leave out."""

import logging

from placement_sched.support.wording import printable

LOG = logging.getLogger(__name__)


class Notes:
    """Says each thing once for as long as it holds, however often the cluster is read.

    With `already_told`, the first read is silent, since another reader has just warned the user.
    """

    def __init__(self, *, already_told: bool = False) -> None:
        self._silent = already_told
        self._said: set[str] = set()
        self._said_last_time: set[str] = set()
        self._gaps: list[str] = []

    def end_read(self) -> list[str]:
        """Return the gaps of the read that has ended, and prepare for the next."""
        gaps, self._gaps = self._gaps, []
        self._said_last_time, self._said, self._silent = self._said, set(), False
        return gaps

    def warn(self, message: str) -> None:
        if message not in self._said and message not in self._said_last_time:
            LOG.log(logging.DEBUG if self._silent else logging.WARNING, "%s", printable(message))
        self._said.add(message)

    def gap(self, message: str) -> None:
        """Warn of something unseen that could make a move unsafe."""
        if message not in self._said:
            self._gaps.append(printable(message))
        self.warn(message)
