"""What a running controller advises and has done, for the page that a service shows."""

from collections.abc import Sequence
from dataclasses import dataclass

from placement_sched.acting.controller.controller import Round
from placement_sched.acting.controller.history import Advice, ControlAction


@dataclass(frozen=True)
class Activity:
    """`mode` is `advising`, `acting` or `acting on approval`. `history` has the oldest first."""

    mode: str
    paused: bool
    last_round: Round | None
    advice: Sequence[Advice]
    history: Sequence[ControlAction]

    @property
    def status(self) -> str:
        """That of the last round, unless something has overtaken it."""
        if self.paused:
            return "paused"
        if any(action.status == "moving" for action in self.history):
            return "moving"
        is_due = self.last_round is None or self.last_round.status == "paused"
        return "starting" if is_due or not self.last_round else self.last_round.status

    @property
    def awaiting(self) -> int:
        return sum(len(each.moves) for each in self.advice if each.status == "awaiting")

    @property
    def suggestions(self) -> Sequence[ControlAction]:
        """What a controller that only advises would do now."""
        advises = (self.mode, self.status) == ("advising", "advised")
        return self.last_round.actions if self.last_round and advises else ()

    @property
    def past(self) -> list[ControlAction]:
        """The newest first. Advice is left out while it stands, and once something came of it."""
        standing = (*self.suggestions, *(move for each in self.advice for move in each.moves))
        later, found = {(each.resource, each.source) for each in standing}, []
        for action in reversed(self.history):
            if action.status != "advised" or (action.resource, action.source) not in later:
                found.append(action)
            later.add((action.resource, action.source))
        return found
