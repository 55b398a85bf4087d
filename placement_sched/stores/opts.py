"""The options of the [placement_sched_store] section."""

from oslo_config import cfg

GROUP = "placement_sched_store"

OPTS: list[cfg.Opt] = [
    cfg.FloatOpt(
        "timeout",
        default=30.0,
        min=0.1,
        max=86400,
        help="Seconds to wait for a store: for its reply, for a turn to write, or for it to come "
        "back after a restart.",
    ),
    cfg.IntOpt(
        "log_length",
        default=10_000,
        min=1,
        help="For how many writes a database remembers what was removed. A process that falls "
        "further behind compares its keys with the database's.",
    ),
    cfg.IntOpt(
        "parallel_requests",
        default=8,
        min=1,
        max=64,
        help="Requests that run at once while OpenStack Placement is read.",
    ),
]
