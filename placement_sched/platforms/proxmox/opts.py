"""Options for the Proxmox API, shared by the live reader and the driver."""

from oslo_config import cfg

GROUP = "placement_sched_proxmox"

OPTS: list[cfg.Opt] = [
    cfg.StrOpt(
        "url",
        help="The API that the proxmox driver moves guests through, such as "
        "proxmox://pve1.example.com. Not needed when the cluster itself is given as a URL.",
    ),
    cfg.StrOpt("token_id", help="An API token's id: USER@REALM!NAME. Or set PROXMOX_TOKEN_ID."),
    cfg.StrOpt("token_secret", secret=True, help="Its secret. Or set PROXMOX_TOKEN_SECRET."),
    cfg.StrOpt("user", help="USER@REALM, to log in without a token. Or set PROXMOX_USER."),
    cfg.StrOpt("password", secret=True, help="That user's password. Or set PROXMOX_PASSWORD."),
    cfg.BoolOpt("verify_tls", default=True, help="Check the server's certificate."),
    cfg.StrOpt("ca_file", help="The CA to trust, such as a copy of /etc/pve/pve-root-ca.pem."),
    cfg.FloatOpt(
        "timeout", default=30.0, min=0.01, max=1e6, help="Seconds to wait for one API answer."
    ),
    cfg.BoolOpt(
        "read_pins",
        default=True,
        help="Ask about each guest's disks and devices, at up to three requests a guest.",
    ),
    cfg.BoolOpt(
        "copy_local_disks",
        default=False,
        help="Guests with local disks may move to nodes with the same storage, copying the disks. "
        "Otherwise they are pinned.",
    ),
    cfg.ListOpt(
        "interchangeable_storages",
        default=[],
        help="Local storages, such as local-lvm,ssd-lvm. With copy_local_disks, a disk on one "
        "of them may go to any other that takes its format, unless HA, a snapshot or replication "
        "ties it.",
    ),
    cfg.ListOpt(
        "on_every_node",
        default=[],
        help="Snippets and host paths that you keep alike on every node, such as "
        "local:snippets/,/dev/dri. What starts with one of these pins no guest.",
    ),
    cfg.StrOpt(
        "node_shell",
        help="What runs a command as root on a node, such as: ssh root@{host}. With it, maintain "
        "switches Proxmox's maintenance mode, for which there is no API.",
    ),
    cfg.IntOpt(
        "ceph_nodes_at_once",
        default=1,
        min=1,
        help="How many nodes that run Ceph may be down together in a batch of maintain.",
    ),
    cfg.FloatOpt(
        "poll_interval",
        default=2.0,
        min=0.001,
        max=1e6,
        help="Seconds between looks at a moving guest.",
    ),
]
