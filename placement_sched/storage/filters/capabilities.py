"""The pool must offer what the volume type asks for."""

from placement_sched.framework.table import Mask
from placement_sched.storage.capabilities import MISSING, look_up, meets, path_of, shown
from placement_sched.storage.filters import PoolFilter, PoolTable, PoolView, VolumeRequest
from placement_sched.support.wording import quoted

# Pools can extend an attached volume unless they say otherwise.
_OFFLINE_ONLY = ("online_extend_support", "<is> False")


class CapabilitiesFilter(PoolFilter):
    """Refuses pools that miss an extra spec. Keys scoped for others (`vendor:x`) are skipped."""

    def filter_hosts(self, hosts: PoolTable, request: VolumeRequest) -> Mask | None:
        passes = None
        if _extends_online(request) and (unable := hosts.matching(*_OFFLINE_ONLY)) is not None:
            passes = ~unable
        for key, spec in request.extra_specs.items():
            if (matches := hosts.matching(key, spec)) is not None:
                passes = matches if passes is None else passes & matches
        return passes

    def reason(self, host: PoolView, request: VolumeRequest) -> str:
        misses = []
        for key, spec in request.extra_specs.items():
            path = path_of(key)
            if path and not meets(path, value := look_up(host.capabilities, path), spec):
                has = "is not reported" if value is MISSING else f"is {shown(value)}"
                hint = "" if value is MISSING or isinstance(value, str) else _hint(value, spec)
                misses.append(f"{':'.join(path)} {has}, wanted {quoted(spec)}{hint}")
        return " and ".join(misses) or "cannot extend an attached volume (online_extend_support)"


def _extends_online(request: VolumeRequest) -> bool:
    return request.action == "extend" and request.volume.get("attach_status") == "attached"


def _hint(value: object, spec: object) -> str:
    """Suggest an operator if the spec fails only because it is text and the value is not."""
    if str(value).lower() != str(spec).lower() or not isinstance(value, int | float):
        return ""
    return f" (that is text; write '{'<is>' if isinstance(value, bool) else '=='} {spec}')"
