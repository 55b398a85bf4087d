"""What the filters of a chain say is wrong now. `check` reports it, and `repair` mends it."""

from collections import Counter
from collections.abc import Iterable, Iterator, Mapping
from typing import Any

from placement_sched.cluster.rules.totals import Member
from placement_sched.cluster.state import ClusterState
from placement_sched.exceptions import PluginError
from placement_sched.filters import BaseFilter, ClusterView, Gang, Violation
from placement_sched.filters.domains import whereabouts
from placement_sched.framework.answers import BOOL, checked
from placement_sched.scheduling.gangs import gangs_of
from placement_sched.support.loader import blamed
from placement_sched.support.wording import quoted


def violations_of(
    filters: Mapping[str, Any], state: ClusterState, rules: Iterable[str] | None = None
) -> Iterator[Violation]:
    """The filters' violations, and their gangs that are split. `rules` narrows the question."""
    rules = None if rules is None else list(rules)
    cluster = ClusterView(state, rules)
    for name, plugin in filters.items():
        if type(plugin).violations is not BaseFilter.violations:
            with blamed(f"filter {name!r}"):
                found = list(plugin.violations(cluster))
            yield from (_checked(f"filter {name!r}", state, each) for each in found)
    for _, gang in gangs_of(filters, state, rules):
        yield from _split(state, gang)


def _checked(title: str, state: ClusterState, given: object) -> Violation:
    if not isinstance(given, Violation):
        raise PluginError(f"{title} named {quoted(given)}, which is not a Violation")
    ids = list(dict.fromkeys(given.resources))
    for key in ids:
        if key not in state.resources or state.resources[key].host is None:
            raise PluginError(f"{title} blames {quoted(key)}, which is not a placed resource's id")
    if not 1 <= given.moves <= len(ids):
        raise PluginError(f"{title} says that {given.moves} of {len(ids)} resources must move")
    if given.towards is not None:
        given = given._replace(towards=checked(title, given.towards, (len(state.hosts),), BOOL))
    return given._replace(resources=ids)


def _split(state: ClusterState, gang: Gang) -> Iterator[Violation]:
    known = (state.resources[key] for key in sorted(gang.members) if key in state.resources)
    members = [Member(state, resource) for resource in known if resource.host is not None]
    sizes = Counter(member.domain(gang.across) for member in members)
    labelled = Counter({value: count for value, count in sizes.items() if value is not None})
    if not (astray := len(members) - max(labelled.values(), default=0)):
        return
    members.sort(key=lambda member: labelled[member.domain(gang.across) or ""])
    wish = ", on hosts with that label" if None in sizes else ""
    towards = None
    if labelled:
        towards = state.hosts.label(gang.across) == labelled.most_common(1)[0][0]
    yield Violation(
        f"{gang.name} wants these in one {gang.across}{wish}: {whereabouts(members)}",
        [member.resource.id for member in members],
        astray,
        towards,
        gang.rule,
        gang.strict,
    )
