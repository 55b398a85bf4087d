"""The base class of a filter that enforces one kind of rule."""

from collections.abc import Collection, Iterable, Iterator
from typing import Any, ClassVar, Generic

from placement_sched.cluster.host_table import HostTable, HostView
from placement_sched.cluster.request import Request
from placement_sched.cluster.rules.kinds import FILTER_CLASSES
from placement_sched.cluster.rules.totals import R
from placement_sched.filters.base import ALL_BUT_RESIZE, BaseFilter
from placement_sched.filters.cluster_view import ClusterView, Violation
from placement_sched.filters.constraints import Constraints
from placement_sched.framework.table import Floats, Mask
from placement_sched.model.naming import caption
from placement_sched.support.wording import listed


class RuleFilter(BaseFilter, Generic[R]):
    """Set `kind` and implement `allowed`. Each method is about one rule of that kind.

    That is enough for placements, plans and `check`. `broken` can tell `repair` more.
    """

    # The `Rule.kind` that it enforces, which is also the name to install it under.
    kind: ClassVar[str]
    actions: ClassVar[Collection[str] | None] = ALL_BUT_RESIZE
    whole_group = True
    rules_only = True

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "kind" in vars(cls):
            FILTER_CLASSES[cls.kind] = cls

    def allowed(self, rule: R, request: Request) -> Mask | None:
        """The hosts that a strict rule lets the request's group go to, or None for all."""
        raise NotImplementedError

    def refusal(self, rule: R, host: HostView, request: Request) -> str:
        """Why the rule refuses a host."""
        return f"rule {rule.name!r} keeps its members {rule.in_words()}"

    @classmethod
    def points(cls, rule: R, request: Request) -> Floats | None:
        """How well each host suits a rule that is not strict. A point is worth one member."""
        return None

    def sparing(self, rule: R, request: Request) -> Mask | None:
        """The hosts on which the request would close no others to the members still to come.

        `place_all` and `pack` try these first when a batch does not fit otherwise.
        """
        return None

    def broken(self, rule: R, cluster: ClusterView) -> Iterable[Violation]:
        """Where the rule does not hold now. Each violation's `rule` and `strict` are filled in.

        By default that is the members which a strict rule would not allow where they are, if it
        binds both placements and plans.
        """
        binds_both = self.actions is None or {"place", "plan"} <= set(self.actions)
        astray = {}
        for member in cluster.members(rule) if rule.strict and binds_both else ():
            if member.host is not None:
                passes = self.allowed(rule, cluster.request(member.resource))
                if passes is not None and not passes[cluster.hosts.row(member.host.name)]:
                    astray[member.resource.id] = f"{caption(member.resource)} on {member.host.name}"
        if astray:
            message = f"rule {rule.name!r} keeps its members {rule.in_words()}"
            yield Violation(f"{message}: {listed(astray.values())}", list(astray))

    def flaws(self, rule: R, cluster: ClusterView) -> Iterable[tuple[str, str]]:
        """What is wrong with the rule itself, as the kind and the message of a `Finding`."""
        return ()

    def rules_in(self, cluster: ClusterView) -> Iterator[tuple[R, Collection[str]]]:
        """The enabled rules of this kind, strict or not, with the ids of their members."""
        found: Iterator[Any] = (entry for entry in cluster.rules if entry[0].kind == self.kind)
        return found

    def _binding(self, request: Request) -> tuple[R, ...]:
        rules: Any = request.ties.strict.get(self.kind, ())
        return tuple(rules)

    def filter_hosts(self, hosts: HostTable, request: Request) -> Mask | None:
        fits = None
        for rule in self._binding(request):
            if (passes := self.allowed(rule, request)) is not None:
                fits = passes if fits is None else fits & passes
        return fits

    def reason(self, host: HostView, request: Request) -> str:
        return " and ".join(
            self.refusal(rule, host, request)
            for rule in self._binding(request)
            if (passes := self.allowed(rule, request)) is not None and not passes[host.row]
        )

    def constraints(self, plan: Constraints) -> None:
        if bound := {key for rule, ids in self.rules_in(plan) if rule.strict for key in ids}:
            plan.ask(lambda resource: resource.id in bound)

    def violations(self, cluster: ClusterView) -> Iterator[Violation]:
        for rule, _ in self.rules_in(cluster):
            for violation in self.broken(rule, cluster):
                yield violation._replace(rule=rule.name, strict=rule.strict and violation.strict)


def is_rule_filter(loaded: object) -> bool:
    """Whether an entry point gave a filter that runs wherever a cluster has its kind of rule."""
    return isinstance(loaded, type) and issubclass(loaded, RuleFilter)
