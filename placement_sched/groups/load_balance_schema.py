"""The properties of the `load_balance` policy: all of Senlin's, and a few more."""

import logging
import re
from collections.abc import Mapping
from typing import Any

from placement_sched.exceptions import InvalidInput
from placement_sched.groups.balancer import ip_address
from placement_sched.groups.schema import Key, boolean, choice, integer, seconds, section
from placement_sched.model import fields
from placement_sched.model.fields import FieldError, Parser
from placement_sched.support.specs import as_number
from placement_sched.support.wording import quoted

LOG = logging.getLogger(__name__)

# Senlin's manual gives probe times in milliseconds and its examples in seconds, so files have both.
_SURELY_MILLISECONDS = 1000


def matching(pattern: str, expected: str) -> Parser:
    def parse(value: object) -> str:
        if not re.fullmatch(pattern, given := fields.text(value)):
            raise InvalidInput(f"expected {expected}, got {quoted(value)}")
        return given

    return parse


def _time_limit(value: object) -> float:
    if (result := seconds(value)) < 0.001:
        raise InvalidInput("must be at least 1ms")
    return result


def _probe_time(value: object) -> float:
    if (as_number(value) or 0) >= _SURELY_MILLISECONDS:
        raise InvalidInput(f"is in seconds; write {value}ms, or {value}s if you mean that")
    return _time_limit(value)


_PROTOCOL = Key(choice("HTTP", "HTTPS", "TCP", "UDP", "SCTP"), "HTTP")
_PORT = Key(integer(1, 65535), 80)
_UP = Key(boolean, True)
_NAME = Key(fields.name)

_PERSISTENCE = {
    "type": Key(choice("SOURCE_IP", "HTTP_COOKIE", "APP_COOKIE", "NONE"), "NONE"),
    "cookie_name": _NAME,
}
_POOL = {
    "id": _NAME,
    "subnet": _NAME,
    "protocol": _PROTOCOL,
    "protocol_port": _PORT,
    "lb_method": Key(choice("ROUND_ROBIN", "LEAST_CONNECTIONS", "SOURCE_IP", "SOURCE_IP_PORT")),
    "admin_state_up": _UP,
    "session_persistence": Key(section(_PERSISTENCE), {}),
}
_VIP = {
    "subnet": _NAME,
    "network": _NAME,
    "address": Key(ip_address),
    "connection_limit": Key(integer(-1), -1),
    "protocol": _PROTOCOL,
    "protocol_port": _PORT,
    "admin_state_up": _UP,
}
_MONITOR = {
    "id": _NAME,
    "type": Key(choice("PING", "TCP", "HTTP", "HTTPS", "UDP-CONNECT", "SCTP"), "PING"),
    "delay": Key(_probe_time, 10),
    "timeout": Key(_probe_time, 5),
    "max_retries": Key(integer(1, 10), 3),
    "rise": Key(integer(1, 10), 2),
    "admin_state_up": _UP,
    "http_method": Key(choice("GET", "HEAD", "OPTIONS", "POST", "PUT", "DELETE")),
    "url_path": Key(matching(r"/[!-~]*", "a path such as /health")),
    "expected_codes": Key(matching(r"\d{3}(-\d{3}|( *, *\d{3})*)", "200, 200-204 or '200, 202'")),
}
SCHEMA = {
    "driver": _NAME,
    "pool": Key(section(_POOL), {}),
    "vip": Key(section(_VIP), {}),
    "health_monitor": Key(section(_MONITOR)),
    "lb_status_timeout": Key(_time_limit, 300),
    "min_serving": Key(integer(0), 0),
    "loadbalancer": _NAME,
    "availability_zone": _NAME,
    "flavor_id": _NAME,
    "provider": _NAME,
}


def check(properties: Mapping[str, Any]) -> None:
    persistence = properties["pool"]["session_persistence"]
    if persistence["type"] == "APP_COOKIE" and not persistence["cookie_name"]:
        raise FieldError("APP_COOKIE needs it", ("pool", "session_persistence", "cookie_name"))


def with_time_units(properties: Mapping[str, Any]) -> Mapping[str, Any]:
    """Add `ms` to the monitor's times in Senlin's properties, if they are too long for seconds."""
    monitor = properties.get("health_monitor")
    if not isinstance(monitor, Mapping):
        return properties
    times = {key: n for key in ("delay", "timeout") if (n := as_number(monitor.get(key)))}
    if max(times.values(), default=0) < _SURELY_MILLISECONDS:
        return properties
    # `delay: 10000` beside `timeout: 5` still means five seconds: no probe gives up in 5 ms.
    changes = {key: f"{monitor[key]}ms" for key, number in times.items() if number >= 100}
    LOG.info("reading health_monitor's times as %s", changes)
    return {**properties, "health_monitor": {**monitor, **changes}}
