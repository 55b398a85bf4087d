"""What a query for allocation candidates asks of a host's providers."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl

from placement_sched.openstack.nova.providers import ProviderTree


@dataclass
class Terms:
    """A forbidden trait starts with `!`."""

    amounts: dict[str, int] = field(default_factory=dict)
    traits: set[str] = field(default_factory=set)
    root_traits: set[str] = field(default_factory=set)
    # A host must be in one aggregate of each list, or in none of them if the flag is false.
    aggregates: list[tuple[bool, list[str]]] = field(default_factory=list)
    limit: int | None = None
    # False if the query has more than the above, such as numbered groups or a named host.
    is_simple: bool = True

    @classmethod
    def of(cls, query: Any) -> "Terms":
        """The terms of Nova's `ResourceRequest`."""
        terms = cls()
        for key, value in parse_qsl(query.to_querystring()):
            if key == "resources":
                pairs = (item.rpartition(":") for item in value.split(","))
                terms.amounts = {name: int(amount) for name, _, amount in pairs}
            elif key in ("required", "root_required"):
                (terms.traits if key == "required" else terms.root_traits).update(value.split(","))
            elif key == "member_of":
                terms.aggregates.append((value[0] != "!", value.partition(":")[2].split(",")))
            elif key == "limit":
                terms.limit = int(value)
            elif key != "group_policy":
                terms.is_simple = False
        terms.is_simple &= "MEMORY_MB" in terms.amounts
        return terms

    @property
    def trait_names(self) -> set[str]:
        return {trait.removeprefix("!") for trait in self.traits | self.root_traits}

    def is_for_root(self, tree: ProviderTree) -> bool:
        """Whether no provider but the root could give any of the amounts."""
        return tree.child_classes.isdisjoint(self.amounts)

    def unmet_traits(self, tree: ProviderTree) -> set[str]:
        """The traits that rule a tree out."""
        below = frozenset() if self.is_for_root(tree) else tree.child_traits
        return {
            trait
            for trait in self.traits | self.root_traits
            if (trait.removeprefix("!") in tree.root_traits) == trait.startswith("!")
            and (trait in self.root_traits or trait not in below)
        }

    def unmet_aggregates(self, own: Collection[str]) -> list[tuple[bool, list[str]]]:
        return [
            (want, uuids) for want, uuids in self.aggregates if {*uuids}.isdisjoint(own) == want
        ]

    def fits_root(self, tree: ProviderTree, inventories: Mapping[str, Any]) -> bool:
        """Whether the root has the traits, and can give each amount in one piece."""
        return not self.unmet_traits(tree) and all(
            cls in inventories
            and inventories[cls]["min_unit"] <= amount <= inventories[cls]["max_unit"]
            and amount % inventories[cls]["step_size"] == 0
            and amount <= tree.least.get(cls, 0)
            for cls, amount in self.amounts.items()
        )
