"""The options of plans."""

from oslo_config import cfg

GROUP = "placement_sched_planning"

OPTS: list[cfg.Opt] = [
    cfg.IntOpt(
        "max_outgoing_per_host",
        default=4,
        min=0,
        help="The most moves that leave one host in one wave; 0 for no limit. "
        "A larger group still leaves together.",
    ),
    cfg.IntOpt(
        "max_incoming_per_host",
        default=4,
        min=0,
        help="The most moves that reach one host in one wave; 0 for no limit. "
        "A larger group still arrives together.",
    ),
]
