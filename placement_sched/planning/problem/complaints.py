"""What the filters say is wrong, where the layout is."""

from collections.abc import Collection

from placement_sched.filters import Violation
from placement_sched.planning.problem.layout import Layout
from placement_sched.scheduling.violations import violations_of


class Complaints:
    """Asks only the filters that complained at the start, or whose refusals are not all stated.

    `misplaced` are the units that have to move in any case. With None, no filter is ever asked.
    """

    def __init__(self, layout: Layout, misplaced: Collection[int] | None) -> None:
        self._layout = layout
        self._filters = {}
        self._rules: set[str] = set()
        # The units that some violation named at the start.
        self.first_suspects: set[int] = set()
        for name, plugin in layout.selector.chain.filters.items() if misplaced is not None else ():
            found = [v for v in violations_of({name: plugin}, layout.forked.state) if v.strict]
            suspects = {index for violation in found for index in self.suspects(violation)}
            if name in layout.opaque or suspects.difference(misplaced or ()):
                self._filters[name] = plugin
                self._rules.update(violation.rule for violation in found if violation.rule)
                self.first_suspects |= suspects

    def now(self) -> list[Violation]:
        """Every strict violation. A rule that held at first is judged only if members moved."""
        if not self._filters:
            return []
        layout = self._layout
        touched = (name for index in layout.moved for name in layout.units[index].ties.members)
        found = violations_of(self._filters, layout.forked.state, self._rules.union(touched))
        return [violation for violation in found if violation.strict]

    def under(self, rule: str | None) -> list[Violation]:
        """Those of one rule, or of none."""
        found = violations_of(self._filters, self._layout.forked.state, filter(None, [rule]))
        return [violation for violation in found if violation.strict and violation.rule == rule]

    def suspects(self, violation: Violation) -> list[int]:
        return list(dict.fromkeys(self._layout.unit_of[key].index for key in violation.resources))
