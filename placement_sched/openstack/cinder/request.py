"""One of Cinder's requests, as our chain sees it."""

from typing import Any

from oslo_serialization import jsonutils
from oslo_utils import timeutils

from placement_sched.framework.chain import Chain
from placement_sched.framework.table import Mask
from placement_sched.openstack.cinder.mirror import PoolMirror
from placement_sched.storage.request import VolumeRequest


class CinderRequest(VolumeRequest):
    """Cinder's plugins and their twins read `properties`; our own read the usual fields."""

    def __init__(
        self, properties: dict[str, Any], chain: Chain, mirror: PoolMirror, for_own_plugins: bool
    ) -> None:
        """`properties` are Cinder's `filter_properties`, filled in."""
        self.properties, self.chain, self.mirror = properties, chain, mirror
        self.spec = properties.get("request_spec") or {}
        self.cinder_hints = properties.get("scheduler_hints") or {}
        # Without a default, `get` would have a volume type load its specs from the database.
        extra_specs = (properties.get("volume_type") or {}).get("extra_specs", {}) or {}
        size, new_size = int(properties.get("size") or 0), properties.get("new_size")
        action = "extend" if new_size else "create" if "size" in properties else "list"
        details = {}
        if for_own_plugins:
            given = {
                "extra_specs": extra_specs,
                "qos_specs": properties.get("qos_specs"),
                "volume": self.spec.get("volume_properties"),
                "hints": self.cinder_hints,
            }
            details = jsonutils.to_primitive(given)
            details["volume"] = {**(details["volume"] or {}), "size": new_size or size}
        size = max(int(new_size) - size, 0) if new_size else size
        super().__init__(action, size, now=timeutils.utcnow_ts(microsecond=True), **details)
        self.thick = extra_specs.get("provisioning:type") == "thick"
        self.already_on = properties.get("vol_exists_on")
        zone = (self.spec.get("resource_properties") or {}).get("availability_zone")
        self.zones = tuple(self.spec.get("availability_zones") or ([zone] if zone else ()))
        # By plugin: what it fetched before the decision, and each filter's answer in it.
        self.fetched: dict[object, Any] = {}
        self.answers: dict[object, Mask | None] = {}
        # False under the stochastic handler, which draws on the weights as they are.
        self.normalised = True

    def __str__(self) -> str:
        for kind in ("volume", "group", "snapshot"):
            if found := self.spec.get(f"{kind}_id"):
                return f"{kind} {found}"
        return super().__str__()
