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
        "instance_sync_interval",
        default=120.0,
        min=0,
        max=1e6,
        help="Nova's scheduler_instance_sync_interval, or 0 if track_instance_changes is off. "
        "A server waits this long for a host that another of its anti-affinity group has left.",
    ),
    cfg.FloatOpt(
        "poll_interval",
        default=2.0,
        min=0.001,
        max=1e6,
        help="Seconds between looks at a moving server.",
    ),
]
