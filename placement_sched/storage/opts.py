"""The options of the storage scheduler, under Cinder's names."""

from oslo_config import cfg

GROUP = "placement_sched_storage"

OPTS: list[cfg.Opt] = [
    cfg.ListOpt(
        "scheduler_default_filters",
        default=["zone", "capacity", "capabilities"],
        mutable=True,
        help="The filters to run, unless a request names its own. As in Cinder, the list is "
        "complete: it replaces the default. Cinder's class names work too.",
    ),
    cfg.ListOpt(
        "scheduler_default_weighers",
        default=["capacity"],
        mutable=True,
        help="The weighers that rank the pools left, unless a request names its own.",
    ),
    cfg.StrOpt(
        "scheduler_weight_handler",
        default="ordered",
        mutable=True,
        help="ordered takes the best pool; stochastic draws one, in proportion to its weight. "
        "Cinder's class names work too.",
    ),
    cfg.FloatOpt(
        "capacity_weight_multiplier",
        default=1.0,
        mutable=True,
        help="Multiplier of the capacity weigher. Positive spreads volumes; negative stacks them.",
    ),
    cfg.FloatOpt(
        "allocated_capacity_weight_multiplier",
        default=-1.0,
        mutable=True,
        help="Multiplier of the allocated_capacity weigher. Negative spreads; positive stacks.",
    ),
    cfg.FloatOpt(
        "volume_number_multiplier",
        default=-1.0,
        mutable=True,
        help="Multiplier of the volume_number weigher. Negative spreads; positive stacks.",
    ),
    cfg.StrOpt(
        "max_over_subscription_ratio",
        default="20.0",
        mutable=True,
        help="The ratio of thin pools that report none: a number from 1, or auto.",
    ),
    cfg.FloatOpt(
        "service_down_time",
        default=0.0,
        min=0,
        mutable=True,
        help="Seconds without a report after which a backend counts as down; 0 turns this off.",
    ),
    cfg.BoolOpt(
        "backup_use_same_host",
        default=False,
        mutable=True,
        help="Back a volume up only through the backup service on its own host.",
    ),
    cfg.IntOpt(
        "chance_seed",
        min=0,
        mutable=True,
        help="Makes the chance weigher, the stochastic handler and backup hosts repeatable.",
    ),
]


def named(*names: str) -> list[cfg.Opt]:
    """Return the options with these names, for a plugin that reads them."""
    return [opt for opt in OPTS if opt.dest in names]
