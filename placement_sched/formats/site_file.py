"""Read the site file, which holds facts that a cluster's source cannot know."""

import fnmatch
import functools
import re
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from placement_sched.exceptions import InvalidInput
from placement_sched.formats.data_file import DataFile, read_data
from placement_sched.model import Cluster, Host, Resource, Rule, fields
from placement_sched.model.fields import FieldError, Null
from placement_sched.support.specs import match_spec
from placement_sched.support.textfile import StrPath
from placement_sched.support.wording import counted, suggestion

# Each is tried on every host or resource in every read. Plain names cost nothing.
MAX_PATTERNS = 1000

_SECTIONS = ("version", "hosts", "resources", "rules", "weigher", "quorum")
_SELECTORS = {"hosts": ("name", "match"), "resources": ("id", "name", "match")}
_FACTS = {
    "hosts": (
        *("labels", "traits", "taints", "soft_taints"),
        *("capacity", "reserved", "overcommit", "votes", "state"),
    ),
    "resources": (
        *("labels", "requires", "host_labels", "tolerates", "demand", "priority"),
        *("mobility", "pin_reason", "live_migration", "ha", "failback"),
        *("expendable", "recoverable", "local_data", "replicas"),
    ),
}
_WILDCARD = re.compile(r"[*?\[]")


@dataclass(frozen=True)
class Patterns:
    """Names or shell patterns. A name with brackets in it also stands for itself."""

    given: tuple[str, ...]

    @functools.cached_property
    def wildcards(self) -> re.Pattern[str] | None:
        found = [fnmatch.translate(text) for text in self.given if _WILDCARD.search(text)]
        return re.compile("|".join(found)) if found else None

    def __contains__(self, name: str) -> bool:
        return name in self.given or bool(self.wildcards and self.wildcards.match(name))


@dataclass(frozen=True)
class SiteEntry:
    """Facts for each host or resource that meets all of the entry's selectors."""

    index: int
    # For a host's name or a resource's id, and for a resource's label `name`.
    keys: Patterns | None
    names: Patterns | None
    match: Mapping[str, str]
    facts: Mapping[str, Any]

    @property
    def plain_keys(self) -> tuple[str, ...]:
        """The only names or ids that it can select, or nothing if it must be tried on all."""
        return self.keys.given if self.keys and not self.keys.wildcards else ()

    def selects(self, key: str, labels: Mapping[str, str]) -> bool:
        if self.keys and key not in self.keys:
            return False
        if self.names and ("name" not in labels or labels["name"] not in self.names):
            return False
        return all(match_spec(labels.get(label), spec) for label, spec in self.match.items())


@dataclass(frozen=True)
class SiteFile:
    source: DataFile
    hosts: tuple[SiteEntry, ...]
    resources: tuple[SiteEntry, ...]
    rules: tuple[Rule, ...]
    weigher: str | None
    # The cluster's votes that belong to no host, if the file says that it needs a quorum.
    extra_votes: int | None


def read_site_file(path: StrPath) -> SiteFile:
    file = read_data(path)
    with file.blamed():
        if not isinstance(file.data, dict):
            raise InvalidInput("not a site file: expected 'hosts', 'resources' or 'rules'")
        _check_keys(file.data, _SECTIONS)
        data = _present(file.data)
        hosts, resources = (
            fields.argument(key, functools.partial(_entries, key), data.pop(key, ()))
            for key in ("hosts", "resources")
        )
        votes = (
            fields.argument("quorum", _extra_votes, data.pop("quorum"))
            if "quorum" in data
            else None
        )
        rest = Cluster.from_dict(data)
    return SiteFile(file, hosts, resources, rest.rules, rest.weigher, votes)


def _present(data: Mapping[str, Any]) -> dict[str, Any]:
    return {key: item for key, item in data.items() if not isinstance(item, Null | None)}


def _check_keys(data: object, known: tuple[str, ...]) -> None:
    for key in fields.mapping(data):
        if key not in known:
            hint = suggestion(key, known, 0.8) or f"; a site file takes {', '.join(known)} here"
            raise FieldError(f"unknown key{hint}", (key[: fields.MAX_NAME],))


def _extra_votes(given: Any) -> int:
    _check_keys(given, ("extra_votes",))
    return fields.argument("extra_votes", fields.integer(0), given.get("extra_votes"))


def _entries(section: str, given: object) -> tuple[SiteEntry, ...]:
    parsed = fields.each(functools.partial(_entry, section), given)
    entries = tuple(SiteEntry(index, *parts) for index, parts in enumerate(parsed))
    if sum(not entry.plain_keys for entry in entries) > MAX_PATTERNS:
        raise InvalidInput(f"over the limit of {counted(MAX_PATTERNS, 'pattern')}")
    return entries


def _entry(
    section: str, given: Any
) -> tuple[Patterns | None, Patterns | None, Mapping[str, str], dict[str, Any]]:
    selectors = _SELECTORS[section]
    _check_keys(given, selectors + _FACTS[section])
    data = _present(given)
    # An empty selector would select everything, which a half-written entry must not do.
    for key in selectors:
        if key in given and data.get(key, "") in ("", [], {}):
            raise FieldError("must not be empty", (key,))
    if not data.keys() & selectors:
        raise InvalidInput(f"say which {section} this is for, with {' or '.join(selectors)}")
    match = fields.argument("match", fields.wanted_labels, data.pop("match", {}))
    keys = _patterns(data, selectors[0])
    names = _patterns(data, "name")
    if not data:
        raise InvalidInput(f"this entry sets nothing; it takes {', '.join(_FACTS[section])}")
    try:
        sample = (Host("-") if section == "hosts" else Resource("-")).edited(data)
    except FieldError as error:
        raise FieldError(error.cause, error.path) from None  # without the sample's name
    if "state" in data and sample.state not in ("maintenance", "offline"):
        cause = "only 'maintenance' and 'offline' can be set; the source knows the rest"
        raise FieldError(cause, ("state",))
    return keys, names, match, {key: getattr(sample, key) for key in data}


def _patterns(data: dict[str, Any], key: str) -> Patterns | None:
    if key not in data:
        return None
    given = data.pop(key)
    return Patterns(
        fields.argument(key, fields.names, given if isinstance(given, list) else [given])
    )
