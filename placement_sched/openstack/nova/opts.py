"""The options of the scheduler that runs inside Nova. All its other options are Nova's own."""

from oslo_config import cfg

GROUP = "placement_sched_nova"

OPTS: list[cfg.Opt] = [
    cfg.IntOpt(
        "refresh_interval",
        default=60,
        min=0,
        help="Seconds between reads of every provider in Placement, from which hosts are ranked. "
        "With 0, each request asks Placement for all of its candidates, as Nova does.",
    ),
]
