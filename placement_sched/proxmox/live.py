"""Read a cluster over the API, version 8 or 9."""

import contextlib
from collections.abc import Collection
from typing import Any

from oslo_config import cfg

from placement_sched.model import Cluster, fields
from placement_sched.proxmox import ha
from placement_sched.proxmox.api import FORBIDDEN, NO_SUCH_PATH, Api, ApiError
from placement_sched.proxmox.build import build_cluster
from placement_sched.proxmox.details import Details
from placement_sched.proxmox.inventory import parse_inventory
from placement_sched.proxmox.notes import Notes
from placement_sched.proxmox.sections import Schema, Section, sections_of
from placement_sched.proxmox.values import optional

RESOURCES = ("cluster", "resources")
STATUS = ("cluster", "ha", "status", "manager_status")
_OPTIONS = ("cluster", "options")
# A gateway may let only some paths through.
_UNKNOWN_WITHOUT: dict[tuple[str, ...], str] = {
    STATUS: "the targets of HA's moves are unknown",
    _OPTIONS: "the crs mode is unknown",
}


def read_live(url: str, conf: cfg.ConfigOpts | None = None) -> Cluster:
    with contextlib.closing(Api(url, conf)) as api:
        return LiveReader(api, Notes()).read()


class LiveReader:
    """Only reads. It tells the versions apart by the paths that they have."""

    def __init__(self, api: Api, notes: Notes) -> None:
        self._api, self._notes = api, notes
        self._details = Details(api, notes)

    def read(self) -> Cluster:
        if not self._api.option("verify_tls"):
            self._notes.warn(f"verify_tls is off, so anyone on the way can pose as {self._api.url}")
        with self._api.parsing(*RESOURCES):
            inventory = parse_inventory(self._api.get(*RESOURCES))
        setup = self._setup()
        with self._api.parsing(*STATUS):
            if (answer := self._get(STATUS)) is not None:
                setup.status = ha.parse_status(answer)
                quorum = optional(answer, "quorum", fields.mapping) or {}
                if optional(quorum, "quorate", fields.boolean) is False:
                    self._notes.warn(
                        "this node has no quorum: its view may be old; nothing can move"
                    )
        with self._api.parsing(*_OPTIONS):
            if (answer := self._get(_OPTIONS)) is not None:
                crs = fields.mapping(answer).get("crs")
                setup.weigher = ha.parse_crs(crs, "/cluster/options", self._notes)
        details = self._details.read(inventory)
        return build_cluster(inventory, setup, self._notes, details, self._details.traits)

    def _setup(self) -> ha.HaSetup:
        rules = self._sections("rules", "rule", ha.RULES, absent=NO_SUCH_PATH)
        resources = self._sections("resources", "sid", ha.RESOURCES) or []
        groups = []
        if any("group" in section.values for section in resources):
            # Version 9 answers 500 once it has turned the groups into rules.
            absent = [] if rules is None else [500]
            groups = self._sections("groups", "group", ha.GROUPS, absent) or []
        with self._api.parsing("cluster", "ha"):
            return ha.parse_setup(rules or [], resources, groups, self._notes)

    def _sections(
        self, name: str, id_key: str, schema: Schema, absent: Collection[int] = ()
    ) -> list[Section] | None:
        path = ("cluster", "ha", name)
        with self._api.parsing(*path):
            if (rows := self._get(path, absent)) is None:
                return None
            return list(sections_of(rows, f"/{'/'.join(path)}", id_key, schema, self._notes))

    def _get(self, path: tuple[str, ...], absent: Collection[int] = ()) -> Any:
        """None if we may not ask, or if the status is one that means `absent`."""
        try:
            return self._api.get(*path)
        except ApiError as error:
            if error.status == FORBIDDEN:
                self._notes.warn(
                    "HA's rules, state or settings are unknown, so a move may break a rule; "
                    "check the permissions (Sys.Audit on /)"
                )
            elif error.status in absent:
                pass
            elif error.status in NO_SUCH_PATH and path in _UNKNOWN_WITHOUT:
                self._notes.warn(f"{error}, so {_UNKNOWN_WITHOUT[path]}")
            else:
                raise
        return None
