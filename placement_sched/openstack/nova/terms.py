"""What one of Nova's queries for allocation candidates asks of a host."""

from collections.abc import Collection
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl

# Nova's drivers keep these on the compute node's own provider, the root of its tree.
ROOT_CLASSES = frozenset({"VCPU", "PCPU", "MEMORY_MB", "DISK_GB"})


@dataclass
class Terms:
    """The amounts and traits are those outside any numbered group."""

    text: str
    amounts: dict[str, int] = field(default_factory=dict)
    # A forbidden trait starts with `!`.
    traits: set[str] = field(default_factory=set)
    # Each is `in:UUID,UUID`, or `!in:UUID,UUID` for aggregates that the host must stay out of.
    member_of: list[str] = field(default_factory=list)
    limit: int | None = None
    # The one compute node that is asked about, if the request names it.
    in_tree: str | None = None
    # Whether there is more than the above, such as a numbered group.
    has_more: bool = False

    @classmethod
    def of(cls, query: Any) -> "Terms":
        """The terms of Nova's `ResourceRequest`."""
        terms = cls(query.to_querystring())
        for key, value in parse_qsl(terms.text):
            if key == "resources":
                pairs = (item.rpartition(":") for item in value.split(","))
                terms.amounts = {name: int(amount) for name, _, amount in pairs}
            elif key in ("required", "root_required"):
                terms.traits.update(value.split(","))
            elif key == "member_of":
                terms.member_of.append(value)
            elif key == "limit":
                terms.limit = int(value)
            elif key == "in_tree":
                terms.in_tree = value
            elif key != "group_policy":
                terms.has_more = True
        return terms

    @property
    def is_for_root(self) -> bool:
        """Whether it searches for a compute node whose own provider can give everything."""
        is_plain = bool(self.amounts) and not (self.has_more or self.in_tree)
        return is_plain and self.amounts.keys() <= ROOT_CLASSES

    def unmet_traits(self, has: Collection[str]) -> list[str]:
        return sorted(t for t in self.traits if (t.removeprefix("!") in has) == t.startswith("!"))

    def candidate_on(self, uuid: str) -> dict[str, Any]:
        """The allocation request that takes everything from one provider."""
        return {"allocations": {uuid: {"resources": dict(self.amounts)}}, "mappings": {"": [uuid]}}
