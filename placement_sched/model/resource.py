"""Something that runs on a host: a VM, a container, a job."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

from placement_sched.model import fields, provider
from placement_sched.model.fields import (
    NO_AMOUNTS,
    NOTHING,
    Amounts,
    AmountsLike,
    FieldError,
    Parser,
)
from placement_sched.model.provider import Assignment, Need
from placement_sched.model.value import Value


@dataclass(frozen=True, init=False, repr=False)
class Resource(Value):
    """A resource. Without a `host` it is not placed yet; with a `target` it is moving."""

    id: str
    demand: Amounts = NO_AMOUNTS
    host: str | None = None
    state: str = "running"
    target: str | None = None
    usage: Amounts = NO_AMOUNTS
    cpu_unlimited: bool = False
    demand_unknown: bool = False
    ha: bool = True
    mobility: str = "free"
    pin_reason: str | None = None
    live_migration: bool = True
    failback: bool = True
    maintenance_host: str | None = None
    requires: tuple[str, ...] = ()
    host_labels: Mapping[str, str] = NOTHING
    labels: Mapping[str, str] = NOTHING
    reservation: str | None = None
    expendable: bool = False
    recoverable: bool = False
    local_data: bool = False
    replicas: tuple[str, ...] = ()
    error: str | None = None
    needs: Mapping[str, Need] = NOTHING
    assignment: Assignment = NOTHING
    target_assignment: Assignment = NOTHING

    _NOUN = "resource"
    _KEY = "id"
    _REQUIRED = ("id",)
    _PARSERS: ClassVar[Mapping[str, Parser]] = {
        "id": fields.name,
        "demand": fields.amounts,
        "host": fields.name,
        "state": fields.choice("running", "starting", "stopped"),
        "target": fields.name,
        "usage": fields.amounts,
        "cpu_unlimited": fields.boolean,
        "demand_unknown": fields.boolean,
        "ha": fields.boolean,
        "mobility": fields.choice("free", "evacuate-only", "pinned"),
        "pin_reason": fields.text,
        "live_migration": fields.boolean,
        "failback": fields.boolean,
        "maintenance_host": fields.name,
        "requires": fields.names,
        "host_labels": fields.wanted_labels,
        "labels": fields.labels,
        "reservation": fields.name,
        "expendable": fields.boolean,
        "recoverable": fields.boolean,
        "local_data": fields.boolean,
        "replicas": fields.names,
        "error": fields.text,
        "needs": provider.needs,
        "assignment": provider.assignment,
        "target_assignment": provider.assignment,
    }
    # When it began to run on its host. Usage measured before then leaves it out.
    _UNLISTED = ("_arrived_at",)
    _arrived_at: ClassVar[float] = 0.0

    def __init__(
        self,
        id: str,
        demand: AmountsLike = NO_AMOUNTS,
        *,
        host: str | None = None,
        state: str = "running",
        target: str | None = None,
        usage: AmountsLike | None = NO_AMOUNTS,
        cpu_unlimited: bool = False,
        demand_unknown: bool = False,
        ha: bool = True,
        mobility: str = "free",
        pin_reason: str | None = None,
        live_migration: bool = True,
        failback: bool = True,
        maintenance_host: str | None = None,
        requires: Iterable[str] = (),
        host_labels: Mapping[str, object] = NOTHING,
        labels: Mapping[str, object] = NOTHING,
        reservation: str | None = None,
        expendable: bool = False,
        recoverable: bool = False,
        local_data: bool = False,
        replicas: Iterable[str] = (),
        error: str | None = None,
        needs: Mapping[str, Need | Mapping[str, Any]] = NOTHING,
        assignment: Mapping[str, Iterable[str]] = NOTHING,
        target_assignment: Mapping[str, Iterable[str]] = NOTHING,
    ) -> None:
        self._init(locals())

    def _check(self) -> None:
        if self.target is not None and self.host is None:
            raise FieldError("only a resource with a host can have a target", ("target",))
        if self.target is not None and self.target == self.host:
            raise FieldError(f"it is already on {self.host!r}", ("target",))
        if self.needs or type(self.demand) is fields.Totals:
            self._sum_up("demand", provider.total((n.demand, n.count) for n in self.needs.values()))
