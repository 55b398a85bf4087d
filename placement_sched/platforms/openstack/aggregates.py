"""Which hosts the aggregates' metadata leaves open to a server.

No API shows which of Nova's filters are on, so each one that reads metadata is taken to be.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Set
from typing import NamedTuple

from placement_sched.platforms.openstack.api import Json
from placement_sched.support.specs import match_spec

_TENANTS, _SCOPE = "filter_tenant_id", "aggregate_instance_extra_specs:"
_IMAGE_PROPERTIES = ("hw_", "os_", "img_")
_NO_FILTER_READS = ("availability_zone", "cell")

Metadata = Mapping[str, Set[str]]


class Applicant(NamedTuple):
    """A server, as Nova's aggregate filters see it. `project` is None for anybody's."""

    project: str | None
    flavor: str
    extra_specs: Mapping[str, str]
    image: Mapping[str, str]
    traits: Set[str]


class Aggregates:
    """Hosts in the same aggregates, of those with metadata, have the same `membership`."""

    def __init__(
        self, aggregates: Iterable[Json], hosts: Iterable[str], unenforced: Collection[str]
    ) -> None:
        inside: dict[str, dict[str, Mapping[str, str]]] = defaultdict(dict)
        self.cells: dict[str, str] = {}
        for each in sorted(aggregates, key=lambda aggregate: aggregate["name"]):
            given = each["metadata"] or {}
            binding = {k: v for k, v in given.items() if k not in (*_NO_FILTER_READS, *unenforced)}
            for host in each["hosts"] or ():
                inside[host] |= {each["name"]: binding} if binding else {}
                self.cells |= {host: given["cell"]} if "cell" in given else {}
        # A name is free text, and `<` would be read as a spec's operator.
        self.membership = {h: f"[{', '.join(inside[h])}]".replace("<", "(") for h in hosts}
        self._metadata = {name: _merged(inside[h].values()) for h, name in self.membership.items()}
        self._keys = {key for metadata in self._metadata.values() for key in metadata}

    def open_to(self, applicant: Applicant, home: str | None) -> list[str] | None:
        """The memberships of the hosts that would take it, or None if all would."""
        found = [name for name, data in self._metadata.items() if self._admits(data, applicant)]
        # Nova can also keep a tenant inside its own aggregates. One that is outside is not kept.
        if home and applicant.project in _tenants(self._metadata[self.membership[home]]):
            found = [name for name in found if _tenants(self._metadata[name])]
        return None if len(found) == len(self._metadata) else sorted(found)

    def _admits(self, metadata: Metadata, applicant: Applicant) -> bool:
        if (tenants := _tenants(metadata)) and applicant.project not in tenants:
            return False
        if applicant.flavor not in metadata.get("instance_type", (applicant.flavor,)):
            return False
        for key, values in metadata.items():
            isolates = key.startswith("trait:") and "required" in values
            if isolates and key.removeprefix("trait:") not in applicant.traits:
                return False
            wanted = applicant.image.get(key) if key.startswith(_IMAGE_PROPERTIES) else None
            if wanted and str(wanted) not in values:
                return False
        for key, spec in applicant.extra_specs.items():
            # An unscoped key that no aggregate has is meant for something else.
            if key.startswith(_SCOPE) or (":" not in key and key in self._keys):
                values = metadata.get(key.removeprefix(_SCOPE), set())
                if not any(match_spec(value, spec) for value in values):
                    return False
        return True


def _merged(several: Iterable[Mapping[str, str]]) -> Metadata:
    merged: dict[str, set[str]] = defaultdict(set)
    for metadata in several:
        for key, text in metadata.items():
            merged[key].update(value.strip() for value in (text or "").split(","))
    return dict(merged)


def _tenants(metadata: Metadata) -> set[str]:
    return {each for key, values in metadata.items() if key.startswith(_TENANTS) for each in values}
