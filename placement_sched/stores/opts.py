"""The options of the [placement_sched_store] section."""

from oslo_config import cfg

GROUP = "placement_sched_store"

OPTS: list[cfg.Opt] = [
    cfg.FloatOpt(
        "timeout",
        default=30.0,
        min=0.1,
        max=86400,
        help="Seconds to wait for a store's reply, or for a turn to write.",
    ),
    cfg.FloatOpt(
        "reconnect_timeout",
        default=10.0,
        min=0,
        max=86400,
        help="Seconds to wait for a database server to come back after the connection was lost.",
    ),
    cfg.IntOpt(
        "log_length",
        default=100_000,
        min=1,
        max=2**31 - 1,
        help="Writes that a database's change log keeps. A process that falls further behind "
        "reads the whole state again.",
    ),
    cfg.IntOpt(
        "parallel_requests",
        default=8,
        min=1,
        max=64,
        help="Requests that run at once while OpenStack Placement is read.",
    ),
    cfg.FloatOpt(
        "refresh_interval",
        default=60.0,
        min=0,
        help="Seconds after which all allocations are read from OpenStack Placement again. "
        "It gives no other sign that someone else has freed room.",
    ),
]
