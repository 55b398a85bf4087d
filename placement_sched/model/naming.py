"""Resources by the names that people know them by. The label `name` holds that name."""

from collections.abc import Callable, Mapping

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
    """Return the id that a person means by an id, a Proxmox guest number or a unique name."""
    if given in resources:
        return given
    named = {key: name for key, each in resources.items() if (name := each.labels.get("name"))}
    found = [key for key in (f"vm:{given}", f"ct:{given}") if key in resources]
    found += [key for key, name in named.items() if name == given and key not in found]
    if len(found) > 1:
        raise InvalidInput(f"{quoted(given)} could mean {listed(found)}; give one of those ids")
    if not found:
        hint = suggestion(given, named.values(), 0.8) or suggestion(given, resources)
        raise InvalidInput(
            f"unknown resource {quoted(given)}{hint or '; show --resources lists them'}"
        )
    return found[0]
