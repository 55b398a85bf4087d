"""The options of `[placement_sched_reservations]`. Times are in minutes, as in Blazar."""

from oslo_config import cfg

GROUP = "placement_sched_reservations"

# A century. Much more, added to a date, would leave the calendar.
_MOST = 100 * 366 * 24 * 60

OPTS: list[cfg.Opt] = [
    cfg.IntOpt(
        "cleaning_time",
        default=0,
        min=0,
        max=_MOST,
        help="Minutes that a host or slot stays unused between two leases.",
    ),
    cfg.IntOpt(
        "minutes_before_end_lease",
        default=60,
        min=0,
        max=_MOST,
        help="How long before its end a lease's before_end event fires, unless the lease names "
        "a time; 0 turns this off.",
    ),
    cfg.IntOpt(
        "healing_interval",
        default=60,
        min=0,
        max=_MOST,
        help="A failed host is replaced in the leases that run within this many minutes; "
        "0 means in all of them.",
    ),
    cfg.IntOpt(
        "max_lease_duration",
        default=0,
        min=0,
        max=_MOST,
        help="The longest lease, in minutes; 0 means no limit.",
    ),
]
