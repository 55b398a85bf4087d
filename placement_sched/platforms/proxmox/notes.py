"""Warnings and gaps: what a reader could not know, or had to leave out."""

import logging
from collections.abc import Iterable

from placement_sched.model import fields
from placement_sched.model.source import Gap
from placement_sched.support.wording import printable

LOG = logging.getLogger(__name__)


class Notes:
    """Says each thing once for as long as it holds, however often the cluster is read."""

    def __init__(self) -> None:
        self._said: set[str] = set()
        self._said_last_time: set[str] = set()
        # Those of the read that is under way.
        self.gaps: list[Gap] = []

    def begin_read(self) -> None:
        self.gaps = []
        # A read that failed half way has not shown that anything is over.
        self._said_last_time, self._said = self._said_last_time | self._said, set()

    def end_read(self) -> None:
        for message in sorted(self._said_last_time - self._said):
            text = printable(message)
            LOG.warning("this no longer holds: %s", text, extra={"caveat": (text, False)})
        self._said_last_time, self._said = self._said, set()

    def warn(self, message: str) -> None:
        if message not in self._said and message not in self._said_last_time:
            # The service's page lists each `caveat` for as long as it holds.
            LOG.warning("%s", text := printable(message), extra={"caveat": (text, True)})
        self._said.add(message)

    def gap(self, message: str, about: str, names: Iterable[str] | None = None) -> None:
        """Record something unseen about the nodes or guests `names`, or with None about all."""
        named = sorted(set(names or ()))
        if names is not None and not named:
            return
        key = "hosts" if about == "room" else "resources"
        gap = Gap(printable(message)[: fields.MAX_TEXT], about).edited({key: named})
        if gap not in self.gaps:
            self.gaps.append(gap)
        self.warn(message)
