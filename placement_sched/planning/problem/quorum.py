"""Whether a cluster that needs a majority of votes keeps it when some hosts go down."""

from collections.abc import Iterable
from typing import NamedTuple

from placement_sched.cluster.state import ClusterState
from placement_sched.model import Quorum


class QuorumAnswer(NamedTuple):
    """`holds` is None where the source does not show enough to tell."""

    holds: bool | None
    why: str = ""


class Votes:
    """The votes of a cluster. A host in maintenance votes, and one that is offline does not."""

    def __init__(self, state: ClusterState) -> None:
        setting = state.settings.get("quorum")
        self._quorum: Quorum | None = setting.value if setting else None
        hosts = [account.host for account in state.ledger.accounts.values() if self._quorum]
        self._live = {host.name: host.votes for host in hosts if host.state != "offline"}
        extra = (self._quorum and self._quorum.extra_votes) or 0
        self._total = sum(host.votes for host in hosts) + extra
        self._present = sum(self._live.values()) + extra

    @property
    def matter(self) -> bool:
        return self._quorum is not None

    def of(self, hosts: Iterable[str]) -> int:
        """The votes that the loss of these hosts would take away."""
        return sum(self._live.get(name, 0) for name in hosts)

    def after(self, lost: Iterable[str]) -> QuorumAnswer:
        if self._quorum is None:
            return QuorumAnswer(True)
        if not self._quorum.quorate:
            return QuorumAnswer(False, "the cluster has no quorum now")
        left, needed = self._present - self.of(lost), self._total // 2 + 1
        if left >= needed:
            return QuorumAnswer(True)
        why = f"{left} of {self._total} votes would be left, and a quorum needs {needed}"
        if 2 * left == self._total and self._quorum.extra_votes is None:
            return QuorumAnswer(
                None,
                f"{why}. A QDevice would keep it, but the source does not show whether there is "
                "one: state 'quorum: {extra_votes: 1}', or 0, in the site file or the document",
            )
        return QuorumAnswer(False, why)


def quorum_after(state: ClusterState, lost: Iterable[str]) -> QuorumAnswer:
    """Whether the cluster has its quorum once these hosts are down too."""
    return Votes(state).after(set(lost))
