"""Whether providers and assignments make sense, whatever else is on the hosts."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from placement_sched.exceptions import InvalidInput
from placement_sched.model.fields import FieldError, located
from placement_sched.model.host import Host
from placement_sched.model.provider import MAX_PROVIDERS, Assignment, Need, Provider
from placement_sched.model.resource import Resource
from placement_sched.support.units import describe, format_amount
from placement_sched.support.wording import counted, listed, suggestion


def ends(resource: Resource) -> Iterator[tuple[str, str, Assignment]]:
    """The resource's host and target, each with the name and the value of its assignment."""
    if resource.host is not None:
        yield resource.host, "assignment", resource.assignment
    if resource.target is not None:
        yield resource.target, "target_assignment", resource.target_assignment


def lineage(name: str | None, providers: Mapping[str, Provider]) -> Iterator[str]:
    """A provider, its parent, and so on up."""
    while name is not None:
        yield name
        name = providers[name].parent


def check_providers(
    hosts: Sequence[Host], shared: Sequence[Provider], resources: Iterable[Resource]
) -> None:
    """Raise if a cluster's shared providers or assignments name what is not there."""
    by_name = {host.name: host for host in hosts}
    reached = defaultdict(list)
    for index, provider in enumerate(shared):
        try:
            check_shared(provider, by_name)
        except InvalidInput as error:
            raise located(error, "providers", index, owner=f"provider {provider.name!r}") from None
        for name in provider.hosts:
            reached[name].append(provider)
    for index, host in enumerate(hosts if shared else ()):
        try:
            within_reach(host, reached[host.name])
        except InvalidInput as error:
            raise located(error, "hosts", index) from None
    for index, resource in enumerate(resources):
        if resource.assignment or resource.target_assignment:
            try:
                for name, key, _ in ends(resource):
                    check_assignment(resource, key, within_reach(by_name[name], reached[name]))
            except InvalidInput as error:
                raise located(error, "resources", index) from None


def check_shared(provider: Provider, hosts: Collection[str]) -> None:
    if provider.parent is not None:
        raise FieldError("a shared provider lies under no other", ("parent",))
    for index, name in enumerate(provider.hosts):
        if name not in hosts:
            cause = f"host {name!r} is not listed{suggestion(name, hosts)}"
            raise FieldError(cause, ("hosts", index))


def within_reach(host: Host, shared: Collection[Provider]) -> dict[str, Provider]:
    """A host's own providers and the shared ones that it reaches, whose names must differ."""
    providers = {provider.name: provider for provider in (*host.providers, *shared)}
    if len(providers) > MAX_PROVIDERS:
        cause = f"over the limit of {counted(MAX_PROVIDERS, 'provider')}, with the shared ones"
        raise FieldError(cause, ("providers",), f"host {host.name!r}")
    for index, own in enumerate(host.providers):
        if providers[own.name] is not own:
            cause = f"provider {own.name!r} is repeated: the host also shares one of that name"
            raise FieldError(cause, ("providers", index, "name"), f"host {host.name!r}")
    return providers


def check_assignment(resource: Resource, key: str, providers: Mapping[str, Provider]) -> None:
    """Raise unless `providers` make good the resource's `assignment` or `target_assignment`."""
    needs, assignment = resource.all_needs, getattr(resource, key)
    for name, chosen in assignment.items():
        for index, provider in enumerate(chosen):
            if provider not in providers:
                host = resource.host if key == "assignment" else resource.target
                cause = f"{host} has no provider {provider!r}{suggestion(provider, providers)}"
            elif not (cause := _unmet(needs[name], providers[provider])):
                within = needs[name].within
                above = lineage(provider, providers)
                if within is None or not set(assignment.get(within, ())).isdisjoint(above):
                    continue
                cause = f"{provider} does not lie under a provider of need {within!r}"
            raise FieldError(cause, (key, name, index), f"resource {resource.id!r}")


def _unmet(need: Need, provider: Provider) -> str:
    if missing := [trait for trait in need.requires if trait not in provider.traits]:
        return f"{provider.name} lacks {listed(missing)}"
    for cls, amount in need.demand.items():
        # A thin disk can be larger than its storage, and a running cluster has to load.
        stretch = provider.overcommit.get(cls, 1)
        if amount and not provider.capacity[cls]:
            return f"{provider.name} offers no {cls}"
        if cls != "disk" and amount > provider.capacity[cls] * max(stretch, 1):
            has = format_amount(cls, provider.capacity[cls])
            return f"needs {describe(cls, amount)}, and {provider.name} has {has} in all"
    return ""
