"""What Placement last said of each compute node's providers.

It predicts which hosts Placement will offer, so that they can be ranked before it is asked.
"""

import collections
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from keystoneauth1.exceptions import ClientException
from nova.scheduler.client import report

# The classes whose use a compute node's own record shows too.
RECORDED_CLASSES = ("VCPU", "MEMORY_MB", "DISK_GB")
# Without `limit`, this has the summary of every tree that has any memory left.
_EVERY_TREE = "/allocation_candidates?resources=MEMORY_MB:1"


@dataclass(frozen=True)
class ProviderTree:
    """By class, the root has at least `least` free, and no provider has more than `most`.

    The two part when the host's use changes after the read. `drifted` says that it has, so that
    the figures for classes other than the recorded ones cannot be trusted.
    """

    least: Mapping[str, int] = field(default_factory=dict)
    most: Mapping[str, int] = field(default_factory=dict)
    root_traits: frozenset[str] = frozenset()
    child_traits: frozenset[str] = frozenset()
    drifted: bool = False

    def after(self, growth: Mapping[str, int]) -> "ProviderTree":
        """The bounds once use has grown or shrunk by amounts that the read may have seen."""
        least = {cls: free - max(growth.get(cls, 0), 0) for cls, free in self.least.items()}
        most = {cls: free - min(growth.get(cls, 0), 0) for cls, free in self.most.items()}
        return replace(self, least=least, most=most, drifted=True)


# A host that Placement leaves out because it has no memory to give.
FULL = ProviderTree()


def trees_in(summaries: Mapping[str, Any]) -> dict[str, ProviderTree]:
    """The trees in Placement's `provider_summaries`, by the UUID of their root."""
    children = collections.defaultdict(list)
    for summary in summaries.values():
        if summary["parent_provider_uuid"] is not None:
            children[summary["root_provider_uuid"]].append(summary)
    trees = {}
    for uuid, root in summaries.items():
        if root["parent_provider_uuid"] is None:
            most = dict(least := _free(root))
            for child in children[uuid]:
                most |= {cls: max(free, most.get(cls, 0)) for cls, free in _free(child).items()}
            below = frozenset(trait for child in children[uuid] for trait in child["traits"])
            trees[uuid] = ProviderTree(least, most, frozenset(root["traits"]), below)
    return trees


def _free(summary: Mapping[str, Any]) -> dict[str, int]:
    return {cls: use["capacity"] - use["used"] for cls, use in summary["resources"].items()}


class PlacementUnread(Exception):
    """Placement gave no answer to one of the reads below."""


def read_trees(context: Any) -> dict[str, ProviderTree]:
    return trees_in(_get(context, _EVERY_TREE)["provider_summaries"])


def read_uuids(context: Any, query: str) -> frozenset[str]:
    """The providers that match a query such as `member_of=...`."""
    found = _get(context, f"/resource_providers?{query}")["resource_providers"]
    return frozenset(provider["uuid"] for provider in found)


def _get(context: Any, path: str) -> Any:
    try:
        response = report.report_client_singleton().get(
            path, version=report.SAME_SUBTREE_VERSION, global_request_id=context.global_id
        )
    except ClientException as error:
        raise PlacementUnread(f"{path}: {error}") from error
    if response.status_code != 200:
        raise PlacementUnread(f"{path}: status {response.status_code}")
    return response.json()
