"""Whether a cluster that needs a majority of votes keeps it when some hosts go down."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from placement_sched.cluster.ha_manager import HaManager, manager_class
from placement_sched.cluster.state import ClusterState
from placement_sched.model import Quorum
from placement_sched.support.wording import counted, listed


class QuorumAnswer(NamedTuple):
    """`holds` is None where the source does not show enough to tell."""

    holds: bool | None
    why: str = ""


class Votes:
    """The votes of a cluster. A host in maintenance votes, and one that is offline does not."""

    def __init__(self, state: ClusterState) -> None:
        setting = state.settings.get("quorum")
        self.matter = setting is not None
        self._quorum = quorum = setting.value if setting else Quorum()
        manager = manager_class(state) or HaManager
        self.arbiter, self._how_to_prove = manager.arbiter, manager.arbiter_proof
        hosts = [account.host for account in state.ledger.accounts.values() if self.matter]
        self._live = {host.name: host.votes for host in hosts if host.state != "offline"}
        self._unsure = [host.name for host in hosts if host.state == "unknown"]
        extra = quorum.extra_votes or 0
        self._total = sum(host.votes for host in hosts) + extra + quorum.absent_votes
        self._present = sum(self._live.values()) + extra
        self._unproved = min(quorum.unproved_votes, extra)

    def of(self, hosts: Iterable[str]) -> float:
        """The votes that the loss of these hosts would take away. Deciding a tie is half a one."""
        names = set(hosts)
        return sum(self._live.get(name, 0) for name in names) + (self._decider() in names) / 2

    def _decider(self, down: Collection[str] = ()) -> str | None:
        """The host whose side wins a tie."""
        live = (name for name in self._quorum.tie_breakers if name in self._live)
        return next((name for name in live if name not in down), None)

    def after(self, lost: Iterable[str]) -> QuorumAnswer:
        if not self.matter:
            return QuorumAnswer(True)
        if not self._quorum.quorate:
            return QuorumAnswer(False, "the cluster has no quorum now")
        answer = self._without(names := set(lost), ())
        unsure = [name for name in self._unsure if name not in names]
        if answer.holds and unsure and not (worst := self._without(names, unsure)).holds:
            return QuorumAnswer(None, f"unless {listed(unsure)} still votes, {worst.why}")
        if answer.holds and not (worst := self._without(names, unsure, self._unproved)).holds:
            return QuorumAnswer(
                None,
                f"{self.arbiter} is set up, and unless it is connected, {worst.why}: "
                f"{self._how_to_prove}",
            )
        return answer

    def _without(self, lost: set[str], down: Collection[str], uncast: int = 0) -> QuorumAnswer:
        """The answer if the hosts that are `down`, and `uncast` other votes, went before these."""
        left = self._present - uncast - sum(self._live.get(name, 0) for name in lost.union(down))
        needed, decider = self._total // 2 + 1, self._decider(down)
        is_tie = 2 * left == self._total
        if left >= needed or (is_tie and decider and decider not in lost):
            return QuorumAnswer(True)
        why = f"{left} of {self._total} votes would be left, and a quorum needs {needed}"
        if absent := self._quorum.absent_votes:
            why += f" ({self.arbiter} with {counted(absent, 'vote')} is not connected)"
        elif is_tie and decider:
            why += f", or half of them with {decider}"
        elif is_tie and self._quorum.extra_votes is None:
            return QuorumAnswer(
                None,
                f"{why}; {self.arbiter} would keep it, but the source does not show whether there "
                "is one: state 'quorum: {extra_votes: 1}', or 0, in the site file or the document",
            )
        return QuorumAnswer(False, why)


def quorum_after(state: ClusterState, lost: Iterable[str]) -> QuorumAnswer:
    """Whether the cluster has its quorum once these hosts are down too."""
    return Votes(state).after(lost)
