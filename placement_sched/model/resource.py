"""Something that runs on a host: a VM, a container, a job."""

from collections.abc import Iterable, Mapping
from typing import Any

from placement_sched.model import fields, provider
from placement_sched.model.fields import NO_AMOUNTS, NOTHING, FieldError
from placement_sched.model.provider import Assignment, Need
from placement_sched.model.schema import Parsed, field
from placement_sched.model.value import AmountsField, LabelsField, NamesField, Value
from placement_sched.support.units import describe, format_amount, from_exact
from placement_sched.support.wording import counted, suggestion

NeedsField = Parsed[Mapping[str, Need], Mapping[str, Need | Mapping[str, Any]]]
AssignmentField = Parsed[Assignment, Mapping[str, Iterable[str]]]

# The label of a claim: a resource that holds room for a guest which does not run yet.
CLAIM_LABEL = "placement_sched.claim"


class Resource(Value, noun="resource", key="id"):
    """A resource. Without a `host` it is not placed yet; with a `target` it is moving.

    For a class that `demand` leaves out, it has the sum of its `needs`. `assignment` names the
    providers that meet them on its host, and `target_assignment` those on its target.

    `lock` names what holds it for a while, such as `backup`: a move waits for that to end.
    `pin_reason` is only for people to read. `live_within` names a host label, such as the CPU's
    model, whose value a live move must not change. `stale_replicas` are hosts to which the copying
    of its data fails. Preemption evicts only a lower `priority`.
    """

    id: str = field(fields.name, kw_only=False)
    demand: AmountsField = field(fields.amounts, default=NO_AMOUNTS, kw_only=False)
    host: str | None = field(fields.name, default=None)
    state: str = field(fields.choice("running", "starting", "stopped"), default="running")
    target: str | None = field(fields.name, default=None)
    usage: AmountsField = field(fields.amounts, default=NO_AMOUNTS)
    cpu_unlimited: bool = field(fields.boolean, default=False)
    demand_unknown: bool = field(fields.boolean, default=False)
    ha: bool = field(fields.boolean, default=True)
    mobility: str = field(fields.choice("free", "evacuate-only", "pinned"), default="free")
    pin_reason: str | None = field(fields.text, default=None)
    lock: str | None = field(fields.text, default=None)
    live_migration: bool = field(fields.boolean, default=True)
    live_within: str | None = field(fields.name, default=None)
    failback: bool = field(fields.boolean, default=True)
    maintenance_host: str | None = field(fields.name, default=None)
    requires: NamesField = field(fields.names, default=())
    host_labels: LabelsField = field(fields.wanted_labels, default=NOTHING)
    labels: LabelsField = field(fields.labels, default=NOTHING)
    reservation: str | None = field(fields.name, default=None)
    strict_failback: bool = field(fields.boolean, default=False)
    expendable: bool = field(fields.boolean, default=False)
    recoverable: bool = field(fields.boolean, default=False)
    local_data: bool | None = field(fields.boolean, default=None)
    replicas: NamesField = field(fields.names, default=())
    stale_replicas: NamesField = field(fields.names, default=())
    error: str | None = field(fields.text, default=None)
    priority: int = field(fields.integer(-(2**31), 2**31 - 1), default=0)
    tolerates: NamesField = field(fields.names, default=())
    needs: NeedsField = field(provider.needs, default=NOTHING)
    assignment: AssignmentField = field(provider.assignment, default=NOTHING)
    target_assignment: AssignmentField = field(provider.assignment, default=NOTHING)

    # When it began to run on its host, since usage measured before then leaves it out; and
    # whether it stays stopped throughout its move, and so takes no room at its target; and
    # whom its placement evicted, for a caller that has to ask again.
    _UNLISTED = ("_arrived_at", "_moves_at_rest", "_evicted")

    def __post_init__(self) -> None:
        if self.target is not None and self.host is None:
            raise FieldError("only a resource with a host can have a target", ("target",))
        if self.target is not None and self.target == self.host:
            raise FieldError(f"it is already on {self.host!r}", ("target",))
        if self.needs or type(self.demand) is fields.Totals:
            self._add_needs()
        if self.assignment:
            self._check_assignment("assignment", "host")
        if self.target_assignment:
            self._check_assignment("target_assignment", "target")

    @property
    def all_needs(self) -> Mapping[str, Need]:
        """Its needs, and under the name of each class, what it demands of that beyond them."""
        return provider.with_plain_needs(self.needs, self.demand)

    def _add_needs(self) -> None:
        sums = provider.total((need.demand, need.count) for need in self.needs.values())
        self._sum_up("demand", sums)
        for cls, amount in self.demand.exact.items():
            if amount < sums.get(cls, 0):
                needed = describe(cls, from_exact(cls, sums[cls]))
                cause = f"its needs add up to {needed}, not {format_amount(cls, self.demand[cls])}"
                raise FieldError(cause, ("demand", cls))
            if amount > sums.get(cls, 0) and cls in self.needs:
                cause = f"this name is taken by the {cls} that it demands beyond its needs"
                raise FieldError(cause, ("needs", cls))

    def _check_assignment(self, key: str, place: str) -> None:
        """Check what can be checked without knowing the providers."""
        if getattr(self, place) is None:
            raise FieldError(f"only a resource with a {place} can have one", (key,))
        known = self.all_needs
        for name, providers in getattr(self, key).items():
            if name not in known:
                raise FieldError(f"it has no such need{suggestion(name, known)}", (key, name))
            if len(providers) != known[name].count:
                cause = f"needs {counted(known[name].count, 'provider')}, not {len(providers)}"
                raise FieldError(cause, (key, name))
