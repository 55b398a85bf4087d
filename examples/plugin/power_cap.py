"""A kind of rule of our own: no rack draws more than so many watts.

    rules:
      - {name: gpus, type: power-cap, match: {kind: gpu}, across: rack, watts: 2000}

A member says what it draws in its label `watts`.
"""

from collections import defaultdict
from collections.abc import Hashable, Iterator

import numpy as np
from numpy.typing import NDArray

from placement_sched.filters import ClusterView, HostView, Member, Request, RuleFilter, Violation
from placement_sched.model import Rule, field, fields


class PowerCap(Rule):
    """The members on hosts that share the label `across` draw at most `watts` together."""

    across: str = field(fields.name)
    watts: int = field(fields.integer(0))

    type = "power-cap"

    def in_words(self) -> str:
        return f"within {self.watts} W per {self.across}"


def draw(member: Member) -> int:
    return int(member.resource.labels.get("watts", 0))


def draw_by_domain(rule: PowerCap, member: Member) -> Iterator[tuple[Hashable, int]]:
    """One that is moving draws at both ends."""
    for host in filter(None, (member.host, member.leaving)):
        yield host.labels.get(rule.across), draw(member)


class PowerCapFilter(RuleFilter[PowerCap]):
    """Refuses hosts whose domain would draw too much."""

    kind = "power_cap"

    def allowed(self, rule: PowerCap, request: Request) -> NDArray[np.bool_]:
        hosts, own = request.hosts, sum(map(draw, request.own_members(rule)))
        others = hosts.by_domain(rule.across, request.totals(rule, draw_by_domain))
        return others[hosts.domains(rule.across)] + own <= rule.watts

    def refusal(self, rule: PowerCap, host: HostView, request: Request) -> str:
        return f"its {rule.across} would draw more than {rule.watts} W, under rule {rule.name!r}"

    def broken(self, rule: PowerCap, cluster: ClusterView) -> Iterator[Violation]:
        domains = defaultdict(list)
        for member in sorted(cluster.members(rule), key=draw, reverse=True):
            if member.host is not None:
                domains[member.domain(rule.across)].append(member)
        for name, members in domains.items():
            # What the domain draws now, then without its hungriest member, and so on.
            left = np.cumsum([draw(member) for member in reversed(members)])[::-1]
            if left[0] > rule.watts:
                yield Violation(
                    f"{rule.across} {name} draws {left[0]} W, and may draw {rule.watts} W",
                    [member.resource.id for member in members],
                    moves=int((left > rule.watts).sum()),
                )
