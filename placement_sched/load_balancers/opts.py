"""The `[placement_sched_octavia]` section."""

from oslo_config import cfg

GROUP = "placement_sched_octavia"

OPTS: list[cfg.Opt] = [
    cfg.StrOpt(
        "cloud",
        help="The entry of clouds.yaml to log in with, or 'envvars' for the OS_* variables. "
        "For policies that name neither a cloud nor an endpoint.",
    ),
    cfg.StrOpt("region", help="The cloud's region, if it has several."),
    cfg.StrOpt(
        "endpoint", help="The URL of an Octavia that takes no credentials, in place of a cloud."
    ),
    cfg.StrOpt(
        "network_endpoint",
        help="With endpoint: the URL of a Neutron that takes no credentials, to look up subnets.",
    ),
    cfg.StrOpt("project_id", help="The project that owns new balancers. Needed with endpoint."),
]
