"""Options for libvirt hosts."""

from oslo_config import cfg

GROUP = "placement_sched_libvirt"

OPTS: list[cfg.Opt] = [
    cfg.ListOpt(
        "uris",
        default=[],
        help="One URI for each host, such as qemu+ssh://root@kvm1/system. "
        "The hosts reach each other through the same URIs.",
    ),
    cfg.BoolOpt(
        "tunnelled",
        default=False,
        help="Send a migrating guest's memory through the libvirt connection between the hosts. "
        "Otherwise QEMU sends it, unencrypted, to a port from 49152 to 49215.",
    ),
    cfg.ListOpt(
        "shared_paths",
        default=[],
        help="Folders and devices that are the same on every host, such as an NFS mount that is "
        "no libvirt pool. A disk under one of these pins no guest.",
    ),
    cfg.FloatOpt(
        "timeout", default=30.0, min=0.01, max=1e6, help="Seconds to wait for a host's answer."
    ),
    cfg.FloatOpt(
        "shutdown_timeout",
        default=300.0,
        min=0.01,
        max=1e6,
        help="Seconds that a guest gets to shut down. After that its memory is saved to disk.",
    ),
]
