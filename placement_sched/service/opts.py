"""The options of `[placement_sched_service]`."""

from oslo_config import cfg

from placement_sched.acting.opts import NOTIFY_OPT, SERVICE

__all__ = ["OPTS", "SERVICE"]

OPTS: list[cfg.Opt] = [
    cfg.StrOpt(
        "token",
        secret=True,
        mutable=True,
        help="What clients must send. PLACEMENT_SCHED_TOKEN in the environment takes its place.",
    ),
    NOTIFY_OPT,
    cfg.StrOpt("cert_file", help="A PEM certificate. With it, the service speaks only TLS."),
    cfg.StrOpt("key_file", help="The certificate's private key, if it is not in cert_file."),
    cfg.BoolOpt(
        "tls_proxy",
        default=False,
        help="A proxy in front does TLS. Only then does the service listen beyond loopback "
        "without cert_file.",
    ),
    cfg.FloatOpt(
        "interval",
        default=60.0,
        min=0.05,
        max=86400,
        mutable=True,
        help="Seconds from one round of the controller, which reads the cluster, to the next.",
    ),
    cfg.FloatOpt(
        "claim_time",
        default=900.0,
        min=0.05,
        max=1e8,
        mutable=True,
        help="Seconds after which a claim ends, if newer data still lacks its guest.",
    ),
    cfg.IntOpt(
        "max_claims", default=10_000, min=1, mutable=True, help="The most claims at one time."
    ),
    cfg.IntOpt(
        "max_body_bytes", default=1 << 20, min=1024, mutable=True, help="The largest request."
    ),
    cfg.FloatOpt(
        "max_time_limit",
        default=30.0,
        min=0.01,
        max=3600,
        mutable=True,
        help="The longest time_limit, in seconds, that a request for a plan may have.",
    ),
]
