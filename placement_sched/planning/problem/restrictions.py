"""What the caller forbids a plan to do."""

from collections.abc import Iterable, Mapping
from typing import NamedTuple, Self

from placement_sched.cluster.state import ClusterState
from placement_sched.exceptions import InvalidInput
from placement_sched.model import fields
from placement_sched.support.wording import suggestion


class Restrictions(NamedTuple):
    """The arguments that every planner which moves resources takes."""

    # These hosts take nothing.
    exclude: tuple[str, ...] = ()
    # Whether a move may restart a running resource.
    restarts: bool = True
    # The end state survives the loss of this many hosts, or values of the host label `by`.
    survive: int = 0
    by: str | None = None
    # If not `hard`, it need only survive those of these losses that the cluster survives now.
    hard: bool = True

    @classmethod
    def parse(
        cls,
        state: ClusterState,
        exclude: Iterable[str] = (),
        restarts: bool = True,
        survive: int | None = 0,
        by: str | None = None,
        lose: int = 1,
    ) -> Self:
        """Check a caller's arguments against the cluster.

        A `survive` of None asks for no worse than now, in the loss of `lose` hosts.
        """
        lose = fields.argument("lose", fields.integer(1), lose)
        if survive is not None and lose != 1:
            raise InvalidInput("lose: leave it out with survive, which says how many hosts fail")
        restrictions = cls(
            host_names(state, "exclude", exclude),
            fields.argument("restarts", fields.boolean, restarts),
            lose if survive is None else fields.argument("survive", fields.integer(0), survive),
            host_label(state, by),
            hard=survive is not None,
        )
        if restrictions.by is not None and not restrictions.survive:
            raise InvalidInput("by: it says what fails together, so survive must be at least 1")
        return restrictions


NO_RESTRICTIONS = Restrictions()


def hold_still(state: ClusterState, hold: Mapping[str, str] | None) -> None:
    """Pin resources on a planner's fork, each for its reason. A failover still restarts them."""
    reasons = fields.argument("hold", _reasons, {} if hold is None else hold)
    for key, why in reasons.items():
        if (resource := fields.argument("hold", state.resource, key)).mobility != "pinned":
            pinned = resource.replaced(mobility="pinned", pin_reason=why, recoverable=True)
            state.put("resource", key, pinned)


def _reasons(given: object) -> Mapping[str, str]:
    return fields.keyed(lambda _, why: fields.text(why), given)


def names(given: object) -> tuple[str, ...]:
    """Parse a list of names, or a single one."""
    return fields.each(fields.name, [given] if isinstance(given, str) else given)


def host_names(state: ClusterState, argument: str, given: object) -> tuple[str, ...]:
    """Parse an argument that lists hosts of the cluster. They come back sorted."""
    return tuple(
        sorted({state.host(name).name for name in fields.argument(argument, names, given)})
    )


def host_label(state: ClusterState, by: object, argument: str = "by") -> str | None:
    """Parse an argument that is None or a label that some host has."""
    if by is None:
        return None
    label: str = fields.argument(argument, fields.name, by)
    known = {key for account in state.ledger.accounts.values() for key in account.host.labels}
    if label not in known:
        hint = suggestion(label, sorted(known))
        raise InvalidInput(f"{argument}: no host has the label {label!r}{hint}")
    return label
