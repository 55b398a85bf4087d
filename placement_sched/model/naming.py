"""Resources in words for people. The label `name` holds the name that they know one by."""

from collections.abc import Callable, Mapping, Sequence

from placement_sched.exceptions import InvalidInput
from placement_sched.model.resource import Resource
from placement_sched.support.wording import listed, quoted, suggestion


def caption(resource: Resource) -> str:
    """Return `vm:100 (db1)`, or the id alone if the resource has no other name."""
    name = resource.labels.get("name")
    return f"{resource.id} ({name})" if name and name != resource.id else resource.id


def captions(resources: Mapping[str, Resource]) -> Callable[[str], str]:
    """Return a function from an id to its caption. An unknown id stands for itself."""
    return lambda key: caption(resources[key]) if key in resources else key


def id_for(resources: Mapping[str, Resource], given: str) -> str:
    """Return the id that a person means by an id, a unique name, or `100` for `kind:100`."""
    if given in resources:
        return given
    named = {key: name for key, each in resources.items() if (name := each.labels.get("name"))}
    found = [key for key in resources if given.isdigit() and key.partition(":")[2] == given]
    found += [key for key, name in named.items() if name == given and key not in found]
    if len(found) > 1:
        raise InvalidInput(f"{quoted(given)} could mean {listed(found)}; give one of those ids")
    if not found:
        hint = suggestion(given, named.values(), 0.8) or suggestion(given, resources)
        raise InvalidInput(
            f"unknown resource {quoted(given)}{hint or '; show --resources lists them'}"
        )
    return found[0]


def assigned(assignment: Mapping[str, Sequence[str]]) -> str:
    """Return an assignment as `cell: numa0; card: gpu0, gpu1`."""
    return "; ".join(f"{need}: {', '.join(names)}" for need, names in assignment.items())


def remarks(resource: Resource, host: str | None = None) -> list[str]:
    """Return what sets a resource apart from one that simply runs, as seen from `host`."""
    reason = f" ({resource.pin_reason})" if resource.pin_reason else ""
    copies = f", copied to {listed(resource.replicas)}" if resource.replicas else ""
    arriving = host is not None and resource.target == host
    found = (
        (arriving, f"arriving from {resource.host}"),
        (resource.target and host and not arriving, f"leaving for {resource.target}"),
        (resource.mobility != "free", f"{resource.mobility}{reason}"),
        (resource.lock, f"locked ({resource.lock})"),
        (resource.error, f"in error ({resource.error})"),
        (resource.local_data, f"data on its host{copies}"),
        (resource.stale_replicas, f"copying to {listed(resource.stale_replicas)} fails"),
        (resource.expendable, "expendable"),
        (resource.demand_unknown, "size unknown"),
        (resource.maintenance_host, f"returns to {resource.maintenance_host}"),
        (resource.reservation, f"in reservation {resource.reservation}"),
    )
    return [text for applies, text in found if applies]
