"""Find in Placement's list of providers those that can meet a query by themselves."""

from collections.abc import Mapping, Set
from typing import Any
from urllib.parse import urlencode

from keystoneauth1.exceptions import ClientException
from nova.scheduler.client import report
from oslo_log import log

from placement_sched.openstack.nova.terms import Terms

LOG = log.getLogger(__name__)

VERSION = report.SAME_SUBTREE_VERSION
# Reading one provider costs Placement about as much as summing up this many.
_SUMMARIES_PER_READ = 40


class PlacementUnread(Exception):
    """Placement gave no answer to a read. `status` is that of its error, if it sent one."""

    def __init__(self, message: str, status: int | None = None) -> None:
        super().__init__(message)
        self.status = status


class ProviderLister:
    """Asks for one list, filtered by room, aggregates and traits. Threads share it.

    Placement fails to make that list if only some of the providers have a timestamp. The list of
    version 1.4 still works then, but knows no traits. So those are kept here, each provider's for
    as long as the list shows the generation at which they were read: a change of traits moves it.
    """

    def __init__(self) -> None:
        self._lists_by_trait = True
        self._traits: dict[str, tuple[int, frozenset[str]]] = {}

    def meeting(self, context: Any, terms: Terms, nodes: Set[str]) -> Mapping[str, int]:
        """The providers that meet the terms now, with their generations; none if in doubt."""
        listed, found = self._list(context, terms)
        # One of the `nodes` that is left out might get what it lacks from a sharing provider.
        return {} if found and not nodes <= listed.keys() and _any_is_sharing(context) else found

    def _list(self, context: Any, terms: Terms) -> tuple[dict[str, int], dict[str, int]]:
        """Placement's list, and those in it that have the right traits."""
        query = [("resources", ",".join(f"{cls}:{n}" for cls, n in terms.amounts.items()))]
        query += [("member_of", aggregates) for aggregates in terms.member_of]
        if self._lists_by_trait:
            traits = [("required", ",".join(sorted(terms.traits)))] if terms.traits else []
            try:
                listed = _generations(context, [*query, *traits], VERSION)
                return listed, listed
            except PlacementUnread as error:
                if error.status != 500:
                    raise
                LOG.info("Placement failed to list providers by trait, so its older list is used")
                self._lists_by_trait = False
        if len(terms.member_of) > 1 or any(each.startswith("!") for each in terms.member_of):
            return {}, {}  # which the older list cannot say
        listed = _generations(context, query, "1.4")
        found = self._traits_at(context, listed, urlencode(query))
        fitting = {traits for traits in set(found.values()) if not terms.unmet_traits(traits)}
        return listed, {uuid: listed[uuid] for uuid, traits in found.items() if traits in fitting}

    def note_claim(self, uuid: str, generation: int) -> None:
        """Our own claim has moved a provider's generation on by one, and left its traits alone."""
        at, traits = self._traits.get(uuid, (None, frozenset()))
        if at == generation:
            self._traits[uuid] = generation + 1, traits

    def _traits_at(
        self, context: Any, generations: Mapping[str, int], query: str
    ) -> dict[str, frozenset[str]]:
        """Each provider's traits, as they were at this generation or later."""
        known = self._traits
        stale = [uuid for uuid, at in generations.items() if known.get(uuid, (None,))[0] != at]
        if len(stale) > 1 + len(generations) / _SUMMARIES_PER_READ:
            found = _read(context, f"/allocation_candidates?{query}", VERSION)["provider_summaries"]
            read = {uuid: frozenset(found[uuid]["traits"]) for uuid in stale if uuid in found}
        else:
            read = {uuid: traits_of(context, uuid) for uuid in stale}
        # Most hosts have the same few hundred traits, so they share one set.
        sets = {traits: traits for _, traits in known.values()} if read else {}
        self._traits = known = known | {
            uuid: (generations[uuid], sets.setdefault(traits, traits))
            for uuid, traits in read.items()
        }
        gone = set(stale) - read.keys()
        return {uuid: known[uuid][1] for uuid in generations if uuid not in gone}


def _any_is_sharing(context: Any) -> bool:
    """Whether some provider, such as shared storage, serves hosts outside its own tree."""
    return bool(_generations(context, [("required", "MISC_SHARES_VIA_AGGREGATE")], VERSION))


def traits_of(context: Any, uuid: str) -> frozenset[str]:
    return frozenset(_read(context, f"/resource_providers/{uuid}/traits", "1.6")["traits"])


def _generations(context: Any, query: list[tuple[str, str]], version: str) -> dict[str, int]:
    path = f"/resource_providers?{urlencode(query)}"
    return dict(_read(context, path, version, _without_links)["resource_providers"])


def _without_links(found: dict[str, Any]) -> Any:
    """Keeping each provider's half-dozen links, even briefly, sets off garbage collections."""
    if "href" in found:
        return None
    return (found["uuid"], found["generation"]) if "uuid" in found else found


def _read(context: Any, path: str, version: str, object_hook: Any = None) -> Any:
    try:
        client = report.report_client_singleton()
        response = client.get(path, version=version, global_request_id=context.global_id)
    except ClientException as error:
        raise PlacementUnread(f"{path}: {error}") from error
    if response.status_code != 200:
        raise PlacementUnread(f"{path}: status {response.status_code}", response.status_code)
    return response.json(object_hook=object_hook)
