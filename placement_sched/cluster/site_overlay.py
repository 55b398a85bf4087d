"""Lay the site file's facts over what a source gives, and lift them off before it is written."""

import logging
import os
import weakref
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeVar

from oslo_config import cfg

from placement_sched import conf as options
from placement_sched.cluster.rules.index import fits
from placement_sched.exceptions import InvalidInput
from placement_sched.formats.site_file import SiteEntry, SiteFile, read_site_file
from placement_sched.model import Cluster, Gap, Host, Quorum, Resource, Rule, fields
from placement_sched.model.fields import Amounts, FieldError, FrozenMap
from placement_sched.support.wording import listed, printable, quoted

LOG = logging.getLogger(__name__)
Item = TypeVar("Item", Host, Resource)

_MOBILITY = ("free", "evacuate-only", "pinned")
# By the state that the file gives a host, the only state of the source's that it replaces.
_STATE_OVER = {"maintenance": "online", "offline": "unknown"}
_MOST_WARNINGS = 20
# By the id of each live `ConfigOpts`: the version of its site file, and what that holds.
_loaded: dict[int, tuple[object, "SiteOverlay"]] = {}


def with_site(cluster: Cluster, conf: cfg.ConfigOpts | None) -> Cluster:
    """Return the cluster with the facts of the option `site_file`, if that is set."""
    overlay = overlay_of(conf)
    return cluster if overlay is None else overlay.over_cluster(cluster)


def overlay_of(conf: cfg.ConfigOpts | None) -> "SiteOverlay | None":
    """Return the configured site file, which is read again only when it has changed."""
    if conf is None or not (path := site_path(options.prepared(conf))):
        return None
    version: object = path  # a pipe can be read only once
    if os.path.isfile(path):
        status = os.stat(path)
        version = (path, status.st_ino, status.st_size, status.st_mtime_ns)
    known = _loaded.get(id(conf))
    if known is None or known[0] != version:
        overlay = SiteOverlay(read_site_file(path))
        if known is None:
            weakref.finalize(conf, _loaded.pop, id(conf), None)
        known = _loaded[id(conf)] = version, overlay
    return known[1]


def site_path(conf: cfg.ConfigOpts) -> str | None:
    """Return the option `site_file`. A relative path counts from the ini file that gives it."""
    path: str | None = options.option(conf, "site_file")
    if not path or os.path.isabs(path):
        return path
    place = conf.get_location("site_file", options.GROUP)
    if place is None or place.location is not cfg.Locations.user:
        return path
    return os.path.join(os.path.dirname(place.detail), path)


class _Entries:
    """One section of the file, indexed so that plain names are looked up and not tried."""

    def __init__(self, entries: Sequence[SiteEntry]) -> None:
        self.every = entries
        self._tried = [entry for entry in entries if not entry.plain_keys]
        self._by_key: dict[str, list[SiteEntry]] = defaultdict(list)
        for entry in entries:
            for key in entry.plain_keys:
                self._by_key[key].append(entry)
        # For each item of the last whole read: its labels then, and its entries.
        self._last: dict[str, tuple[Mapping[str, str], list[SiteEntry]]] = {}

    def selecting_each(self, items: Iterable[Host | Resource]) -> list[list[SiteEntry]]:
        """Return each item's entries. A cluster that is read every minute hardly changes."""
        found = {}
        for item in items:
            key = item.key
            last = self._last.get(key)
            if last is None or last[0] != item.labels:
                last = item.labels, self.selecting(key, item.labels)
            found[key] = last
        self._last = found
        return [entries for _, entries in found.values()]

    def selecting(self, key: str, labels: Mapping[str, str]) -> list[SiteEntry]:
        """Return the entries for one item, in order. Each sees the labels that earlier ones set."""
        candidates = self._tried
        if key in self._by_key:
            candidates = sorted(candidates + self._by_key[key], key=lambda entry: entry.index)
        found = []
        for entry in candidates:
            if entry.selects(key, labels):
                found.append(entry)
                if "labels" in entry.facts:
                    labels = {**labels, **entry.facts["labels"]}
        return found


class SiteOverlay:
    """One version of a site file. It gives each of its warnings once."""

    def __init__(self, file: SiteFile) -> None:
        self.file = file
        self.rules = {rule.name: rule for rule in file.rules}
        self._entries = {Host: _Entries(file.hosts), Resource: _Entries(file.resources)}
        # By place in the file: each warning that was given, and whether the last read repeated it.
        self._warned: dict[tuple[str | int, ...], str] = {}
        self._repeated: set[tuple[str | int, ...]] = set()
        # Those that held for the last whole cluster.
        self.warnings: list[str] = []

    def over_cluster(self, cluster: Cluster) -> Cluster:
        self._repeated = set()
        hosts = self._over_all(Host, cluster.hosts)
        resources = self._over_all(Resource, cluster.resources)
        self._check_rules(cluster.rules, resources)
        given = self._warned.copy().items()
        self.warnings = [text for path, text in given if text and path in self._repeated]
        rules = {rule.name: rule for rule in cluster.rules} | self.rules
        return cluster.replaced(
            hosts=hosts or None,
            resources=resources or None,
            rules=tuple(rules.values()) or None,
            weigher=self.file.weigher or cluster.weigher,
            quorum=self.over_quorum(cluster.quorum),
            gaps=self.over_gaps(cluster.gaps, cluster.resources) or None,
        )

    def over_gaps(self, gaps: Sequence[Gap], resources: Iterable[Resource]) -> tuple[Gap, ...]:
        """Return the gaps, less the resources of which the file says where their data is."""
        if not any(gap.about == "data" for gap in gaps):
            return tuple(gaps)
        told = {r.id: any("local_data" in e.facts for e in self._selecting(r)) for r in resources}
        kept = []
        for gap in gaps:
            if gap.about != "data" or not any(told.values()):
                kept.append(gap)
            elif left := tuple(key for key in gap.resources or told if not told.get(key)):
                kept.append(gap.replaced(resources=left))
        return tuple(kept)

    def over_quorum(self, quorum: Quorum | None) -> Quorum | None:
        if self.file.extra_votes is None:
            return quorum
        # Votes that the source sees to be absent are not cast, whatever the file expects.
        quorum = quorum or Quorum()
        present = max(self.file.extra_votes - quorum.absent_votes, 0)
        return quorum.replaced(extra_votes=present, unproved_votes=None)

    def over(self, item: Item) -> Item:
        """Return one host or resource with the facts that are meant for it."""
        return self._merged(item, self._selecting(item))

    def lifted(self, item: Item, source: Item | None) -> Item:
        """Return `item` as its source should hold it, keeping all that changed since the read.

        `source` is what was read, or None if the item is new.
        """
        entries = self._selecting(source or item)
        if not entries:
            return item
        bare = source or type(item)(item.key)
        merged = self._merged(bare, entries)
        lifted = type(item).from_dict(_undone(item.to_dict(), merged.to_dict(), bare.to_dict()))
        # A new item keeps a fact that the site file would not give back.
        return lifted if source or self.over(lifted) == item else item

    def lifted_cluster(self, cluster: Cluster, source: Cluster) -> Cluster:
        """Return `cluster` without the facts that this overlay added to `source`."""
        hosts = {host.name: host for host in source.hosts}
        resources = {resource.id: resource for resource in source.resources}
        own = {rule.name: rule for rule in source.rules}
        rules = (own.get(r.name) if r.name in self.rules else r for r in cluster.rules)
        untouched = cluster.gaps == self.over_gaps(source.gaps, source.resources)
        changes = {
            "hosts": [self.lifted(host, hosts.get(host.name)) for host in cluster.hosts],
            "resources": [self.lifted(r, resources.get(r.id)) for r in cluster.resources],
            "rules": list(filter(None, rules)),
            "weigher": source.weigher if self.file.weigher else cluster.weigher,
            "quorum": cluster.quorum if self.file.extra_votes is None else source.quorum,
            "gaps": source.gaps if untouched else cluster.gaps,
        }
        return cluster.edited(changes)

    def _selecting(self, item: Item) -> list[SiteEntry]:
        return self._entries[type(item)].selecting(item.key, item.labels)

    def _over_all(self, kind: type[Item], items: tuple[Item, ...]) -> tuple[Item, ...]:
        every, noun = self._entries[kind].every, kind.__name__.lower()
        if not every:
            return items
        selected = self._entries[kind].selecting_each(items)
        used = {entry.index for entries in selected for entry in entries}
        for entry in every:
            if entry.index not in used:
                self._warn(f"matches no {noun}", f"{noun}s", entry.index)
        return tuple(map(self._merged, items, selected))

    def _merged(self, item: Item, entries: Sequence[SiteEntry]) -> Item:
        if not entries:
            return item
        changes: dict[str, Any] = {}
        for entry in entries:
            for key, fact in entry.facts.items():
                changes[key] = _combined(changes.get(key, getattr(item, key)), fact)
        if "state" in changes and item.state != _STATE_OVER[changes["state"]]:
            given = changes.pop("state")
            if given == "offline" and item.state != "offline":
                index = max(entry.index for entry in entries if "state" in entry.facts)
                self._warn(f"{item.key} is up, so it is not offline", "hosts", index, "state")
        if isinstance(item, Resource) and "mobility" in changes:
            self._keep_pin(item, changes, entries)
        try:
            return item.edited(changes)
        except InvalidInput as error:
            section = f"{type(item).__name__.lower()}s"
            raise self._located(str(error), section, entries[-1].index) from None

    def _keep_pin(
        self, resource: Resource, changes: dict[str, Any], entries: Sequence[SiteEntry]
    ) -> None:
        """Drop a `mobility` that is looser than the source's, which no file can overrule."""
        if _MOBILITY.index(changes["mobility"]) >= _MOBILITY.index(resource.mobility):
            return
        if changes.pop("mobility") == "free":
            index = max(entry.index for entry in entries if "mobility" in entry.facts)
            cause = f"cannot free {resource.id}, which its source gives as {resource.mobility}"
            self._warn(cause, "resources", index, "mobility")
        changes.pop("pin_reason", None)

    def _check_rules(self, theirs: Iterable[Rule], resources: Sequence[Resource]) -> None:
        if not self.rules:
            return
        own, ids = {rule.name: rule for rule in theirs}, {resource.id for resource in resources}
        for index, rule in enumerate(self.rules.values()):
            if own.get(rule.name, rule) != rule:
                cause = f"takes the place of the source's rule {quoted(rule.name)}"
                self._warn(cause, "rules", index, "name")
            if not ids.isdisjoint(rule.resources):
                if unknown := [each for each in rule.resources if each not in ids]:
                    self._warn(
                        f"there is no resource {listed(unknown)}", "rules", index, "resources"
                    )
                continue
            if not rule.match or not any(fits(each.labels, rule.match) for each in resources):
                self._warn("matches no resource", "rules", index)

    def _warn(self, cause: str, *path: str | int) -> None:
        self._repeated.add(path)
        if path in self._warned:
            return
        text = ""
        if len(self._warned) < _MOST_WARNINGS:
            text = printable(str(self._located(cause, *path)))
        elif len(self._warned) == _MOST_WARNINGS:
            text = f"{printable(self.file.source.name)}: further warnings are left out"
        self._warned[path] = text
        if text:
            LOG.warning("%s", text)

    def _located(self, cause: str, *path: str | int) -> InvalidInput:
        """Return an error that starts with the file's name and the line of `path`."""
        try:
            with self.file.source.blamed():
                raise FieldError(cause, path)
        except InvalidInput as error:
            return error


def _combined(old: Any, fact: Any) -> Any:
    """Mappings merge by key and lists are joined. Any other fact takes the old one's place."""
    if isinstance(fact, Amounts):
        return fields.stated(old).merged(fact)
    if isinstance(fact, Mapping):
        return FrozenMap({**old, **fact})
    if isinstance(fact, tuple):
        return tuple(dict.fromkeys(old + fact))
    return fact


def _undone(now: dict[str, Any], merged: dict[str, Any], source: dict[str, Any]) -> dict[str, Any]:
    """Take back each difference between `source` and `merged` that `now` still has."""
    result = dict(now)
    for key in merged.keys() | source.keys():
        current, laid, own = now.get(key), merged.get(key), source.get(key)
        if laid == own:
            continue
        if isinstance(laid, dict) and isinstance(current, dict):
            result[key] = _undone(current, laid, own or {})
        elif isinstance(laid, list) and isinstance(current, list):
            result[key] = [each for each in current if each in (own or ()) or each not in laid]
        elif current == laid:
            result[key] = own
    return {key: item for key, item in result.items() if item is not None}
