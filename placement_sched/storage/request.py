"""What is asked of the storage scheduler, and what it answers."""

import re
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from placement_sched.exceptions import InvalidInput
from placement_sched.framework.table import Mask
from placement_sched.model import fields
from placement_sched.model.fields import NOTHING, FrozenMap, argument
from placement_sched.model.value import Result
from placement_sched.storage.capabilities import frozen
from placement_sched.storage.exceptions import InvalidHint
from placement_sched.storage.figures import gibibytes
from placement_sched.storage.table import PoolTable
from placement_sched.support.wording import quoted

MAX_SIZE = 1e15
Specs = Mapping[str, Any]
Names = str | Iterable[str]
_UUID = re.compile(r"[0-9a-f]{8}(-?[0-9a-f]{4}){3}-?[0-9a-f]{12}", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class PoolDecision(Result):
    """The chosen pool and its backend. `size` is the GiB that were claimed there."""

    pool: str
    backend: str
    size: float


class VolumeRequest:
    """One call to the scheduler, as plugins see it. They must not change it.

    `action` is "create", "extend" or "list". `size` is the GiB to claim: for "extend" the growth,
    and for "list" 0. `volume` holds the volume's properties, with its full `size`.
    `already_on` names the pool that holds the volume now, if it exists and may stay there.
    """

    # Set when the request is decided: the table, and for weighers the rows that passed.
    pools: PoolTable
    passing: Mask

    def __init__(
        self,
        action: str,
        size: float,
        *,
        zone: Names | None = None,
        extra_specs: Specs | None = None,
        qos_specs: Specs | None = None,
        volume: Specs | None = None,
        exclude: Names = (),
        among: Names | None = None,
        already_on: str | None = None,
        hints: Specs | None = None,
        now: float,
    ) -> None:
        self.action = action
        self.size = argument("size", size_of, size)
        self.zones = () if zone is None else argument("zone", _names, zone)
        self.extra_specs = _specs("extra_specs", extra_specs)
        self.qos_specs = _specs("qos_specs", qos_specs)
        self.volume: Specs = FrozenMap({"size": self.size, **_specs("volume", volume)})
        self.exclude = argument("exclude", _names, exclude) if exclude else ()
        self.among = None if among is None else argument("among", _names, among)
        self.already_on = argument("already_on", fields.text, already_on) if already_on else None
        self.hints: Specs = (
            FrozenMap(argument("hints", fields.mapping, hints)) if hints else NOTHING
        )
        self.now = now
        self.thick: bool = self.extra_specs.get("provisioning:type") == "thick"

    def __str__(self) -> str:
        return f"a volume of {gibibytes(self.size)}"


def read_hint(
    request: VolumeRequest, hint: str, parse: Callable[[Any], fields.T]
) -> fields.T | None:
    """Return what `parse` makes of a hint, or None if the request has no such hint."""
    if not (given := request.hints.get(hint)):
        return None
    try:
        return parse(given)
    except InvalidInput as error:
        raise InvalidHint(f"hint {hint}: {error}") from None


def hinted_places(request: VolumeRequest, hint: str) -> tuple[str, ...]:
    """Return the pools, backends or machines that a hint names."""
    return read_hint(request, hint, _places) or ()


def _places(value: object) -> tuple[str, ...]:
    places = _names(value)
    # Cinder's hints hold the ids of volumes and servers, which would match nothing in silence.
    if found := next(filter(_UUID.fullmatch, places), None):
        raise InvalidInput(f"{found} is an id; give the name of the place where it is")
    return places


def size_of(value: object) -> float:
    """Read a size in GiB. An integer stays an integer."""
    number = value if type(value) is int else fields.number(value)
    if not 0 <= number <= MAX_SIZE:
        raise InvalidInput(f"expected GiB from 0 to {MAX_SIZE:g}, got {quoted(value)}")
    return number


def _names(value: object) -> tuple[str, ...]:
    """One name or several. A pool's full name joins two names, so it may be longer than one."""
    if isinstance(value, str):
        return (fields.text(value),) if value else ()
    return fields.each(fields.text, value)


def _specs(label: str, value: Specs | None) -> Specs:
    if value is None:
        return NOTHING
    if type(value) is not dict:
        argument(label, fields.mapping, value)
    specs: Specs = argument(label, frozen, value)
    return specs
