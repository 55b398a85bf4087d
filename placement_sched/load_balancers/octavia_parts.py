"""Build a balancer's listener, pool and monitor, or bring them back to the spec."""

import math
from collections.abc import Mapping
from typing import Any

from placement_sched.load_balancers.octavia_api import OctaviaApi, OctaviaError

Attributes = dict[str, Any]


def ensure_parts(api: OctaviaApi, balancer_id: str, name: str, spec: Mapping[str, Any]) -> str:
    """Create or correct the parts, which are all found by `name`, and return the pool's id."""

    def ensure(kind: str, fixed: Attributes, settings: Attributes) -> str:
        what = kind.replace("_", " ")
        found = api.read(f"list {what}s", lambda lb: list(getattr(lb, f"{kind}s")(name=name)))
        if not found:
            part = api.change(
                balancer_id,
                f"create the {what}",
                lambda lb: getattr(lb, f"create_{kind}")(name=name, **fixed, **_given(settings)),
            )
        else:
            part = found[0]
            drifted = {k: v for k, v in settings.items() if _differs(getattr(part, k), v)}
            if not drifted and part.provisioning_status == "ACTIVE":
                return str(part.id)
            api.change(
                balancer_id,
                f"update the {what}",
                lambda lb: getattr(lb, f"update_{kind}")(part.id, name=name, **drifted),
            )
        # A part can fail while its balancer goes back to ACTIVE.
        part = api.read(f"look up the {what}", lambda lb: getattr(lb, f"get_{kind}")(part.id))
        if part.provisioning_status == "ERROR":
            raise OctaviaError(f"{api}: {what} {part.id} has the status ERROR")
        return str(part.id)

    pool, vip, monitor = spec["pool"], spec["vip"], spec["health_monitor"]
    pool_id = ensure(
        "pool",
        {"loadbalancer_id": balancer_id, "protocol": pool["protocol"]},
        {
            "lb_algorithm": pool["lb_method"] or "ROUND_ROBIN",
            "session_persistence": _persistence(pool["session_persistence"]),
            "is_admin_state_up": pool["admin_state_up"],
        },
    )
    ensure(
        "listener",
        {
            "load_balancer_id": balancer_id,
            "protocol": vip["protocol"],
            "protocol_port": vip["protocol_port"],
        },
        {
            "default_pool_id": pool_id,
            "connection_limit": vip["connection_limit"],
            "is_admin_state_up": vip["admin_state_up"],
        },
    )
    if monitor:
        ensure("health_monitor", {"pool_id": pool_id, "type": monitor["type"]}, _monitor(monitor))
    return pool_id


def _persistence(given: Mapping[str, Any]) -> Attributes | None:
    if given["type"] == "NONE":
        return None
    return dict(given) if given["type"] == "APP_COOKIE" else {"type": given["type"]}


def _monitor(given: Mapping[str, Any]) -> Attributes:
    settings = {
        # Whole seconds. Rounding down could make it 0.
        "delay": math.ceil(given["delay"]),
        "timeout": math.ceil(given["timeout"]),
        # Octavia's max_retries counts successes; Senlin's, and ours, failures.
        "max_retries": given["rise"],
        "max_retries_down": given["max_retries"],
        "is_admin_state_up": given["admin_state_up"],
    }
    if given["type"] in ("HTTP", "HTTPS"):
        settings |= _given({k: given[k] for k in ("http_method", "url_path", "expected_codes")})
    return settings


def _given(attributes: Attributes) -> Attributes:
    return {key: value for key, value in attributes.items() if value is not None}


def _differs(found: Any, wanted: Any) -> bool:
    if isinstance(found, dict) and isinstance(wanted, dict):
        return any(found.get(key) != value for key, value in wanted.items())
    return bool(found != wanted)
