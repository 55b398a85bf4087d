"""A store as it looks with the site file's facts, which are never written to it."""

from collections.abc import Sequence
from contextlib import AbstractContextManager
from typing import Any

from oslo_config import cfg

from placement_sched.cluster.site_overlay import SiteOverlay, overlay_of
from placement_sched.exceptions import InvalidInput
from placement_sched.framework.journal import Change
from placement_sched.framework.store import News, Store
from placement_sched.model import Cluster, Host, Quorum, Resource, Rule
from placement_sched.model.cluster import Setting

Record = dict[str, Any]

_ITEMS: dict[str, Any] = {"host": Host, "resource": Resource}

# The fields of a quorum that the site file's `extra_votes` changes.
_STATED_VOTES = ("extra_votes", "unproved_votes")


class StoreWithSite:
    """Wraps a store. Its cursor is the store's own, and the overlay that the reader has seen.

    Without the option `site_file` it changes nothing, but a reload may set that.
    """

    def __init__(self, store: Store, conf: cfg.ConfigOpts) -> None:
        self._store, self._conf = store, conf
        self.name, self.serial = store.name, store.serial
        # Each host and resource that the overlay changed, as the store holds it.
        self._sources: dict[tuple[str, str], Any] = {}
        self._own_votes: dict[str, int | None] = {}

    def pull(self, cursor: Any) -> News:
        overlay = overlay_of(self._conf)
        # Another version of the file may change any record, so all of them are read again.
        inner = cursor[0] if cursor and cursor[1] is overlay else None
        news = self._store.pull(inner)
        if news.cursor is None:
            return news
        changes, whole = list(news.changes), news.whole or inner is None
        if whole:
            self._sources.clear()
        if overlay is not None:
            if whole:
                changes += _missing(overlay, changes)
                _give_warnings(overlay, changes)
            # The gaps come last, since they depend on what the resources were given.
            changes.sort(key=lambda change: change[:2] == ("setting", "gaps"))
            changes = [(*change[:2], self._laid_over(overlay, *change)) for change in changes]
        return News((news.cursor, overlay), changes, whole)

    def push(self, changes: Sequence[Change], cursor: Any) -> Any:
        inner, overlay = cursor or (None, None)
        if overlay is None:
            return self._store.push(changes, inner), None
        sources, lifted = {}, []
        for kind, key, data in changes:
            if kind in _ITEMS and data is not None:
                source = self._sources.get((kind, key))
                item = sources[kind, key] = overlay.lifted(_item(kind, data), source)
                data = _record(item, data)
            elif kind == "rule" and key in overlay.rules:
                raise InvalidInput(
                    f"rule {key!r} is in {overlay.file.source.name}; change it there"
                )
            elif (
                (kind, key) == ("setting", "quorum")
                and data
                and overlay.file.extra_votes is not None
            ):
                data = {"value": data["value"] | {"extra_votes": None} | self._own_votes}
            lifted.append((kind, key, data))
        inner = self._store.push(lifted, inner)
        for kind, key, _ in lifted:
            self._sources.pop((kind, key), None)
        self._sources |= {at: item for at, item in sources.items() if overlay.over(item) != item}
        return inner, overlay

    def turn(self) -> AbstractContextManager[object]:
        return self._store.turn()

    def close(self) -> None:
        self._store.close()

    def _laid_over(self, overlay: SiteOverlay, kind: str, key: str, data: Any) -> Record | None:
        if kind == "rule" and key in overlay.rules:
            return overlay.rules[key].to_dict()
        if (kind, key) == ("setting", "weigher") and overlay.file.weigher:
            return {"value": overlay.file.weigher}
        if (kind, key) == ("setting", "quorum"):
            own = Quorum.from_dict(data["value"]) if data else None
            stored = own.to_dict() if own else {}
            self._own_votes = {k: stored[k] for k in stored.keys() & _STATED_VOTES}
            quorum = overlay.over_quorum(own)
            return None if quorum is None else {"value": quorum.to_dict()}
        if (kind, key) == ("setting", "gaps") and data:
            changed = (item for at, item in self._sources.items() if at[0] == "resource")
            gaps = Setting.load(data).value
            # A gap about every resource stays whole: only the changed ones are at hand.
            named = overlay.over_gaps([gap for gap in gaps if gap.resources], changed)
            gaps = (*named, *(gap for gap in gaps if not gap.resources))
            return Setting(gaps).dump() if gaps else None
        self._sources.pop((kind, key), None)
        if kind in _ITEMS and data is not None:
            source = _item(kind, data)
            if (merged := overlay.over(source)) != source:
                self._sources[kind, key] = source
                return _record(merged, data)
        unchanged: Record | None = data
        return unchanged


def _item(kind: str, data: Record) -> Any:
    return _ITEMS[kind].from_dict({key: item for key, item in data.items() if key[0] != "_"})


def _record(item: Host | Resource, old: Record) -> Record:
    """Return the item's record, with the run-time facts that `old` has under an underscore."""
    return item.to_dict() | {key: fact for key, fact in old.items() if key[0] == "_"}


def _missing(overlay: SiteOverlay, changes: Sequence[Change]) -> list[Change]:
    """Return an empty record for each rule and setting that only the site file may have."""
    keys = [("setting", "weigher"), ("setting", "quorum"), *(("rule", n) for n in overlay.rules)]
    stored = {change[:2] for change in changes}
    return [(*key, None) for key in keys if key not in stored]


def _give_warnings(overlay: SiteOverlay, changes: Sequence[Change]) -> None:
    """Only the whole cluster shows which entries match nothing."""
    hosts, resources = (
        [_item(kind, data) for each, _, data in changes if each == kind and data] for kind in _ITEMS
    )
    rules = [Rule.from_dict(data) for kind, _, data in changes if kind == "rule" and data]
    overlay.over_cluster(Cluster(hosts, resources, rules))
