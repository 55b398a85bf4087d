"""A limit on how many members may be down at once."""

from collections import Counter
from collections.abc import Iterator

from placement_sched.cluster.rule_view import MOVES
from placement_sched.cluster.rules import budgets
from placement_sched.filters import ClusterView, Constraints, HostView, Request, RuleFilter
from placement_sched.framework.table import Mask
from placement_sched.model import DisruptionBudget
from placement_sched.support.wording import listed


class DisruptionBudgetFilter(RuleFilter[DisruptionBudget]):
    """Refuses a move that would restart more members than a budget allows, and paces the others.

    A budget that is not strict only paces them.
    """

    kind = "disruption_budget"
    actions = MOVES

    def allowed(self, rule: DisruptionBudget, request: Request) -> Mask | None:
        restarting, down = _outage(rule, request)
        if not budgets.objection(rule, list(restarting), down):
            return None
        # The members that are on a host already need not restart to gather there.
        spared = Counter(restarting.values())
        fewest = len(restarting) - max(rule.max_unavailable - len(down), 0)
        return request.hosts.among(host for host, count in spared.items() if count >= fewest)

    def refusal(self, rule: DisruptionBudget, host: HostView, request: Request) -> str:
        restarting, down = _outage(rule, request)
        going = [key for key, where in restarting.items() if where != host.name]
        return budgets.objection(rule, going, down) or ""

    def constraints(self, plan: Constraints) -> None:
        for rule, ids in self.rules_in(plan):
            members = plan.members(rule)
            if all(member.resource.live_migration for member in members):
                continue
            spare = rule.max_unavailable - sum(map(budgets.is_unavailable, members))
            plan.pace(ids, max(spare, 1), budgets.interrupts)
            # Only a recovery or a placement brings a member back up during a plan.
            may_return = any(not m.host or m.host.state == "offline" for m in members)
            if rule.strict and may_return:
                plan.ask_among(ids)
            for member in members if rule.strict and not may_return else ():
                if not member.resource.live_migration:
                    plan.ask_among([member.resource.id])

    def flaws(self, rule: DisruptionBudget, cluster: ClusterView) -> Iterator[tuple[str, str]]:
        title, most, members = f"rule {rule.name!r}", rule.max_unavailable, cluster.members(rule)
        restarting: dict[tuple[str, ...], list[str]] = {}
        for member in members:
            if not member.resource.live_migration:
                restarting.setdefault(member.ties.group, []).append(member.resource.id)
        if stuck := [key for keys in restarting.values() if len(keys) > most for key in keys]:
            how = "only by restarting together" if most else "only by restarting"
            message = (
                f"{title} can never be met: it allows {most} unavailable, and {listed(stuck)} "
                f"can move {how}, so their hosts cannot be emptied"
            )
            yield "never-holds", message
        down = [member.resource.id for member in members if budgets.is_unavailable(member)]
        if len(down) > most:
            yield "outage", f"{title} allows {most} unavailable, and these are: {listed(down)}"
        elif 0 < len(members) <= most:
            yield "no-effect", f"{title} has no effect: it lets all of its members be unavailable"


def _outage(rule: DisruptionBudget, request: Request) -> tuple[dict[str, str | None], list[str]]:
    """The members that the move would take down, with their hosts; and those that are down."""
    moving = {each.id for each in (request.resource, *request.companions)}
    restarting, down = {}, [str(key) for key in request.totals(rule, budgets.unavailable)]
    for member in request.own_members(rule) if request.mode != "recover" else ():
        resource = member.resource
        if budgets.is_unavailable(member):
            down.append(resource.id)
        elif resource.id in moving and (
            request.asked_mode == "relocate" or not resource.live_migration
        ):
            restarting[resource.id] = resource.host
    return restarting, sorted(down)
