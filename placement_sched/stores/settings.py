"""The values of the store options."""

from dataclasses import dataclass
from typing import Self

from oslo_config import cfg

from placement_sched.conf import option
from placement_sched.stores.opts import GROUP, OPTS


@dataclass(frozen=True)
class Settings:
    timeout: float
    reconnect_timeout: float
    log_length: int
    parallel_requests: int
    refresh_interval: float

    @classmethod
    def of(cls, conf: cfg.ConfigOpts) -> Self:
        return cls(**{opt.dest: option(conf, opt.dest, GROUP) for opt in OPTS})
