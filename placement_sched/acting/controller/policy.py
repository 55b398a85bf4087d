"""The controller's options, checked, as they are for one round."""

import dataclasses
from dataclasses import dataclass
from datetime import datetime, tzinfo
from functools import partial
from typing import Any, Self

from oslo_config import cfg

from placement_sched.acting.controller.opts import CONTROL
from placement_sched.acting.controller.quiet_hours import QuietWindow, parse_window, parse_zone
from placement_sched.conf import option
from placement_sched.model import fields

_PARSERS: dict[str, fields.Parser] = {
    "classes": lambda given: tuple(dict.fromkeys(map(fields.class_name, given))),
    "quiet_hours": partial(fields.each, parse_window),
    "time_zone": parse_zone,
    "exclude": fields.names,
}


@dataclass(frozen=True)
class ControlPolicy:
    """Each field is the option of that name."""

    classes: tuple[str, ...]
    margin: float
    average_time: float
    hold_time: float
    cool_down: float
    max_moves_per_hour: int
    quiet_hours: tuple[QuietWindow, ...]
    time_zone: tzinfo
    survive: int
    survive_by: str | None
    exclude: tuple[str, ...]
    restart_to_repair: bool
    advice_time: float
    back_off: float
    max_age: float
    time_limit: float
    history_length: int

    @classmethod
    def of(cls, conf: cfg.ConfigOpts) -> Self:

        def read(name: str) -> Any:
            if name in _PARSERS:
                return option(conf, name, CONTROL, parse=_PARSERS[name])
            return option(conf, name, CONTROL)

        return cls(*(read(field.name) for field in dataclasses.fields(cls)))

    def quiet_window(self, now: datetime) -> QuietWindow | None:
        """Return the quiet hours that this moment falls in, if any."""
        local = now.astimezone(self.time_zone)
        return next((window for window in self.quiet_hours if window.covers(local)), None)
