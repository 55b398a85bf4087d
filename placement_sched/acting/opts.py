"""The option of `[placement_sched_service]` that `maintain` reads too."""

from oslo_config import cfg

SERVICE = "placement_sched_service"

NOTIFY_OPT = cfg.ListOpt(
    "notify",
    default=[],
    secret=True,
    mutable=True,
    help="Apprise URLs that hear of trouble and of its end, from the service and from maintain.",
)
