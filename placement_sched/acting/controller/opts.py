"""The options of `[placement_sched_control]`. A controller reads them afresh in each round."""

from oslo_config import cfg

CONTROL = "placement_sched_control"


def _seconds(name: str, default: float, text: str, least: float = 0) -> cfg.Opt:
    return cfg.FloatOpt(name, default=default, min=least, max=1e8, mutable=True, help=text)


OPTS: list[cfg.Opt] = [
    cfg.ListOpt(
        "classes",
        default=["cpu", "memory"],
        mutable=True,
        help="The classes whose measured use is balanced. With none, the controller only repairs.",
    ),
    cfg.FloatOpt(
        "margin",
        default=0.15,
        min=0.01,
        max=1,
        mutable=True,
        help="How far a host's use may lie from the cluster's mean, as a share of its capacity.",
    ),
    _seconds("average_time", 900.0, "Seconds over which measured use is averaged."),
    _seconds("hold_time", 1800.0, "Seconds that a host must stay past the margin before a move."),
    _seconds("cool_down", 43200.0, "Seconds after a move in which a resource is not balanced."),
    cfg.IntOpt(
        "max_moves_per_hour",
        default=20,
        min=0,
        mutable=True,
        help="The most moves in any hour, repairs included.",
    ),
    cfg.ListOpt(
        "quiet_hours",
        default=[],
        mutable=True,
        help="Times at which nothing moves, such as: 01:00-04:00, Mon-Fri 08:00-18:00",
    ),
    cfg.StrOpt(
        "time_zone",
        default="UTC",
        mutable=True,
        help="The zone of quiet_hours, such as Europe/Berlin.",
    ),
    cfg.IntOpt(
        "survive",
        default=1,
        min=0,
        mutable=True,
        help="A cluster that survives the loss of this many hosts still does after each round.",
    ),
    cfg.StrOpt(
        "survive_by", mutable=True, help="A host label, such as rack: count losses of its values."
    ),
    cfg.ListOpt(
        "exclude",
        default=[],
        mutable=True,
        help="Hosts that take no move of the controller and no claim, and are not balanced.",
    ),
    cfg.BoolOpt(
        "restart_to_repair",
        default=False,
        mutable=True,
        help="A repair may restart a resource that cannot move live. Balancing never does.",
    ),
    _seconds(
        "advice_time",
        3600.0,
        "Seconds for which an approval holds, and advice that no round has given again.",
        1,
    ),
    _seconds(
        "back_off",
        600.0,
        "Seconds without moves after a failed one. It doubles with each failure in a row, "
        "up to 32 times this.",
    ),
    _seconds("max_age", 300.0, "Seconds after which what is known of a host is stale.", 1),
    _seconds("time_limit", 10.0, "Seconds for each search for moves, or check of losses.", 0.01),
    cfg.IntOpt(
        "history_length",
        default=10_000,
        min=1000,
        mutable=True,
        help="How many actions are kept. The oldest go first.",
    ),
    cfg.StrOpt(
        "state_store",
        secret=True,
        help="A database URL for the controller's history, the acting lock and the claims. "
        "By default the cluster's own store, if it is a database.",
    ),
    _seconds("run_timeout", 3600.0, "Seconds that each command of 'maintain' may take.", 0.001),
    _seconds(
        "health_timeout",
        1800.0,
        "Seconds that 'maintain' waits for a host to be back and healthy.",
        0.001,
    ),
    _seconds(
        "settle_time",
        45.0,
        "Seconds that 'maintain' gives the cluster's own manager to react to --close or --reopen.",
    ),
]
