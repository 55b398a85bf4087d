"""Corosync's votes, from the API or from `corosync.conf`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from placement_sched.exceptions import InvalidInput
from placement_sched.model import Quorum, fields
from placement_sched.platforms.proxmox.notes import Notes
from placement_sched.platforms.proxmox.values import node_name, optional, rows
from placement_sched.support.wording import quoted

_NUMBERS = ("votes", "two_node", "nodeid", "auto_tie_breaker")
_count = fields.integer(0)


@dataclass(frozen=True)
class CorosyncVotes:
    """A node that is not listed has one vote. `extra` are a QDevice's, or None if unknown."""

    nodes: Mapping[str, int] = field(default_factory=dict)
    extra: int | None = None
    # Those of a QDevice that is not connected. Corosync still expects them.
    absent: int = 0
    # With `auto_tie_breaker`, the nodes in the order in which they decide a tie.
    tie_breakers: tuple[str, ...] = ()
    # Whether `corosync.conf` sets up a QDevice. The API does not say.
    has_device: bool = False
    # Whether the QDevice has said that it is connected.
    is_connected: bool = False

    def quorum(self, quorate: bool) -> Quorum:
        unproved = self.extra if self.has_device and not self.is_connected else 0
        return Quorum(
            self.extra,
            quorate,
            absent_votes=self.absent,
            unproved_votes=unproved or 0,
            tie_breakers=self.tie_breakers,
        )


def parse_node_votes(answer: Any) -> dict[str, int]:
    """Parse the answer of `/cluster/config/nodes`."""
    votes = {}
    for row in rows(answer):
        name = optional(row, "name", node_name) or node_name(row.get("node"))
        count = optional(row, "quorum_votes", _count)
        votes[name] = 1 if count is None else count
    return votes


def with_qdevice(
    votes: CorosyncVotes, status: Mapping[str, Any], nodes: int, notes: Notes
) -> CorosyncVotes:
    """Return the votes by the answer of `/cluster/config/qdevice`."""
    # The answer is also empty while the QDevice's daemon does not run on the node.
    if not (status or votes.has_device):
        return replace(votes, extra=votes.extra or 0)
    count = votes.extra or _by_algorithm(str(status.get("Algorithm")), nodes)
    if (state := str(status.get("State", "not running"))) == "Connected":
        return replace(votes, extra=count, is_connected=True)
    notes.warn(f"the QDevice's state is {quoted(state)}: its votes are expected, but not cast")
    return replace(votes, extra=0, absent=count)


def _by_algorithm(algorithm: str, nodes: int) -> int:
    """With "last man standing" a QDevice lets a single node carry on; otherwise it breaks ties."""
    return max(nodes - 1, 0) if algorithm.lower() == "lms" else 1


def parse_corosync(text: str, source: str) -> CorosyncVotes:
    """Parse `corosync.conf`."""
    nodes: list[dict[str, Any]] = []
    quorum: dict[str, Any] = {}
    for place, path, value in _entries(text, source):
        try:
            parsed = _count(value) if path.endswith(_NUMBERS) else value
        except InvalidInput as error:
            raise InvalidInput(f"{place}: {path}: {error}") from None
        if path == "nodelist.node":
            nodes.append({})
        elif path.startswith("nodelist.node.") and nodes:
            nodes[-1][path.removeprefix("nodelist.node.")] = parsed
        elif path.startswith("quorum."):
            quorum[path.removeprefix("quorum.")] = parsed
    if not nodes or not all(node.get("name") for node in nodes):
        raise InvalidInput(
            f"{source}: expected a nodelist in which each node has a name; "
            "copy /etc/pve/corosync.conf from a node"
        )
    ties = () if "device" in quorum else _tie_breakers(quorum, nodes, source)
    if "device" in quorum:
        usual = _by_algorithm(quorum.get("device.net.algorithm", ""), len(nodes))
        extra = quorum.get("device.votes", usual)
    else:
        # With `two_node`, either of two nodes carries on alone, as it would with a QDevice.
        extra = int(len(nodes) == 2 and bool(quorum.get("two_node")) and not ties)
    votes = {node["name"]: node.get("quorum_votes", 1) for node in nodes}
    return CorosyncVotes(votes, extra, tie_breakers=ties, has_device="device" in quorum)


def _tie_breakers(
    quorum: Mapping[str, Any], nodes: list[dict[str, Any]], source: str
) -> tuple[str, ...]:
    if not quorum.get("auto_tie_breaker"):
        return ()
    by_id = {str(node.get("nodeid")): node["name"] for node in nodes}
    choice = quorum.get("auto_tie_breaker_node", "lowest").lower()
    if "None" in by_id:
        raise InvalidInput(f"{source}: auto_tie_breaker needs a nodeid for each node")
    if choice in ("lowest", "highest"):
        return tuple(by_id[key] for key in sorted(by_id, key=int, reverse=choice == "highest"))
    if not by_id.keys() >= set(choice.split()):
        raise InvalidInput(
            f"{source}: auto_tie_breaker_node: expected lowest, highest or the ids of nodes, "
            f"got {quoted(choice)}"
        )
    return tuple(by_id[key] for key in dict.fromkeys(choice.split()))


def _entries(text: str, source: str) -> Iterator[tuple[str, str, str]]:
    """Each section and key, as its place in the file, its dotted path and its value."""
    sections: list[str] = []
    for number, raw in enumerate(text.split("\n"), 1):
        line, place = raw.strip(), f"{source}: line {number}"
        key, colon, value = line.partition(":")
        if not line or line.startswith("#"):
            continue
        if line.endswith("{"):
            sections.append(line[:-1].strip().lower())
            yield place, ".".join(sections), ""
        elif line == "}" and sections:
            sections.pop()
        elif colon:
            yield place, ".".join([*sections, key.strip().lower()]), value.strip()
        else:
            raise InvalidInput(
                f"{place}: expected 'key: value', 'name {{' or '}}', got {quoted(line)}"
            )
    if sections:
        raise InvalidInput(f"{source}: the file ends inside the section {quoted(sections[-1])}")
