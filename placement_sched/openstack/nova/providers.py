"""Read what Placement holds for each compute node.

A read of every provider is kept, to rank hosts before Placement is asked about any of them.
"""

import collections
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from typing import Any

from keystoneauth1.exceptions import ClientException
from nova.scheduler.client import report

VERSION = report.SAME_SUBTREE_VERSION
# The classes whose use a compute node's own record shows too.
RECORDED_CLASSES = ("VCPU", "MEMORY_MB", "DISK_GB")


@dataclass(frozen=True)
class ProviderTree:
    """A compute node's own provider, which is the root, and a summary of those below it.

    By class, the root has between `least` and `most` free. The two part when the node's use
    changes after the read; `drifted` then says that only the recorded classes can be trusted.
    While the root's `generation` stays the same, so do its traits, and its use can only fall.
    """

    least: Mapping[str, int] = field(default_factory=dict)
    most: Mapping[str, int] = field(default_factory=dict)
    root_traits: frozenset[str] = frozenset()
    child_classes: frozenset[str] = frozenset()
    child_traits: frozenset[str] = frozenset()
    generation: int | None = None
    drifted: bool = False

    def after(self, growth: Mapping[str, int]) -> "ProviderTree":
        """The bounds once use has grown or shrunk by amounts that the read may have seen."""
        least = {cls: free - max(growth.get(cls, 0), 0) for cls, free in self.least.items()}
        most = {cls: free - min(growth.get(cls, 0), 0) for cls, free in self.most.items()}
        return replace(self, least=least, most=most, drifted=True)


# A host that Placement leaves out because it has no memory to give.
FULL = ProviderTree()


class PlacementUnread(Exception):
    """Placement gave no answer to one of the reads below."""


def trees_in(summaries: Mapping[str, Any]) -> dict[str, ProviderTree]:
    """The trees in Placement's `provider_summaries`, by the UUID of their root."""
    children = collections.defaultdict(list)
    for summary in summaries.values():
        if summary["parent_provider_uuid"] is not None:
            children[summary["root_provider_uuid"]].append(summary)
    # Most hosts have the same few hundred traits, so they share one set.
    sets: dict[frozenset[str], frozenset[str]] = {}

    def names(part: str, *found: Any) -> frozenset[str]:
        made = frozenset(name for summary in found for name in summary[part])
        return sets.setdefault(made, made)

    trees = {}
    for uuid, root in summaries.items():
        if root["parent_provider_uuid"] is None:
            free = {cls: use["capacity"] - use["used"] for cls, use in root["resources"].items()}
            below = names("resources", *children[uuid]), names("traits", *children[uuid])
            trees[uuid] = ProviderTree(free, free, names("traits", root), *below)
    return trees


def read_trees(context: Any) -> dict[str, ProviderTree]:
    """Every tree that has any memory left."""
    # Generations come first: one that is too old costs a second look, and does no harm.
    generations = read_generations(context, "")
    found = _get(context, "/allocation_candidates?resources=MEMORY_MB:1")["provider_summaries"]
    return {
        uuid: replace(tree, generation=generations.get(uuid))
        for uuid, tree in trees_in(found).items()
    }


def read_generations(context: Any, query: str) -> dict[str, int]:
    """The generation of each provider that matches a query such as `member_of=...`."""
    # From 1.15 Placement dates the list, and fails if some providers' rows have no timestamp.
    found = _get(context, f"/resource_providers?{query}", "1.14")["resource_providers"]
    return {provider["uuid"]: provider["generation"] for provider in found}


def any_is_sharing(context: Any) -> bool:
    """Whether some provider, such as shared storage, serves hosts outside its own tree."""
    path = "/resource_providers?required=MISC_SHARES_VIA_AGGREGATE"
    return bool(_get(context, path)["resource_providers"])


def read_traits(context: Any) -> frozenset[str]:
    """Every trait that Placement knows."""
    return frozenset(_get(context, "/traits", "1.14")["traits"])


def read_part(context: Any, uuid: str, part: str) -> tuple[Any, int]:
    """A provider's `inventories`, `usages`, `traits` or `aggregates`, and its generation."""
    version = VERSION if part == "aggregates" else "1.14"  # for the same reason
    found = _get(context, f"/resource_providers/{uuid}/{part}", version)
    return found[part], found["resource_provider_generation"]


def _get(context: Any, path: str, version: str = VERSION) -> Any:
    try:
        client = report.report_client_singleton()
        response = client.get(path, version=version, global_request_id=context.global_id)
    except ClientException as error:
        raise PlacementUnread(f"{path}: {error}") from error
    if response.status_code != 200:
        raise PlacementUnread(f"{path}: status {response.status_code}")
    return response.json()
