"""Options for an OpenStack cloud. They say what is in nova.conf, which no API shows."""

from oslo_config import cfg

GROUP = "placement_sched_openstack"

OPTS: list[cfg.Opt] = [
    cfg.ListOpt(
        "shared_disk",
        default=["auto"],
        help="Where hosts keep their servers' disks in one pool, such as Ceph's, and each reports "
        "it as its own: all, none, or the names of aggregates, one for each pool. "
        "auto tells by the free space that they report.",
    ),
    cfg.ListOpt(
        "unenforced",
        default=[],
        help="What this cloud's Nova does not check in a move: hypervisor_version, cpu_features, "
        "or keys of aggregates' metadata. Everything else is taken to bind.",
    ),
    cfg.FloatOpt(
        "poll_interval",
        default=2.0,
        min=0.001,
        max=1e6,
        help="Seconds between looks at a moving server.",
    ),
]
