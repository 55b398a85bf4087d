"""What the row of a resource says."""

from collections.abc import Sequence
from datetime import UTC, datetime

from placement_sched.acting import claims
from placement_sched.model import Resource, naming
from placement_sched.support.specs import as_number
from placement_sched.support.units import in_order


def moment(time: datetime) -> str:
    return f"{time.astimezone(UTC):%d %b %Y, %H:%M}".lstrip("0")


def columns(resources: Sequence[Resource]) -> tuple[bool, list[str]]:
    """Return whether any of these has a `name` label, and the classes that they ask for."""
    named = any("name" in resource.labels for resource in resources)
    return named, in_order({cls for resource in resources for cls in resource.demand})


def ha_state(resource: Resource) -> str:
    return "HA error" if resource.ha and resource.error else "HA" if resource.ha else "no HA"


def remarks(resource: Resource, host: str | None) -> str:
    """Return what sets a resource apart from one that simply runs, and then its labels."""
    if claims.is_claim(resource):
        seconds = as_number(str(resource.labels[claims.LABEL])) or 0
        found = ["its guest does not run yet"]
        if 0 < seconds < 1e11:
            found.append(f"expires {moment(datetime.fromtimestamp(seconds, UTC))} UTC")
    else:
        found = [resource.state] * (resource.state != "running") + naming.remarks(resource, host)
    held = resource.target_assignment if host and resource.target == host else resource.assignment
    found.append(naming.assigned(held))
    found += [f"priority {resource.priority}"] * bool(resource.priority)
    found += (f"tolerates {taint}" for taint in resource.tolerates)
    found += (
        f"{key}={value}"
        for key, value in resource.labels.items()
        if key != "name" and key not in claims.LABELS
    )
    return ", ".join(filter(None, found))
