"""The page that the service shows: the report, the controller, and what would happen if."""

import functools
import time
from datetime import UTC, datetime
from typing import Any

from placement_sched.exceptions import InvalidInput
from placement_sched.planning import evacuate, failover
from placement_sched.planning.problem.deadline import stopped_by
from placement_sched.report.activity import Activity
from placement_sched.report.page import render_page
from placement_sched.report.preview import preview
from placement_sched.report.survey import Survey
from placement_sched.service.runtime import RECENT_ACTIONS, PlacementService
from placement_sched.support.wording import quoted

# Seconds for which what was worked out serves, if the cluster has not changed.
_SURVEY_STANDS = 300
_ANSWERS_KEPT = 16


class ServedPage:
    """Open tabs ask every few seconds, so the searches are made once for each state of the cluster.

    Only one thread may use it.
    """

    def __init__(self, service: PlacementService) -> None:
        self._service = service
        self._last: tuple[object, float, Survey] | None = None
        self._suppose = functools.lru_cache(_ANSWERS_KEPT)(_suppose)

    def render(self, what: str = "", host: str = "") -> str:
        """`what` may be `loss` or `drain`, of this host."""
        service, controller = self._service, self._service.controller
        with stopped_by(service.stopping):
            survey = self._survey()
            answer = self._suppose(survey, what, host) if what or host else {}
            history = controller.history[-RECENT_ACTIONS:]
            return render_page(
                survey,
                service.name,
                notes=service.caveats(),
                now=datetime.now(UTC),
                data_time=datetime.fromtimestamp(service.data_time(), UTC),
                stale_after=service.stale_after(),
                activity=Activity(
                    service.mode, controller.paused, service.last_round, controller.advice, history
                ),
                banners=[*filter(None, [service.objection()])],
                **answer,
            )

    def _survey(self) -> Survey:
        scheduler, loss = self._service.view(), self._service.loss()
        subject, now = (scheduler.manager.snapshot(), loss), time.monotonic()
        if self._last is None or self._last[0] != subject or now - self._last[1] > _SURVEY_STANDS:
            self._last = subject, now, Survey(scheduler, **loss)
            self._suppose.cache_clear()
        return self._last[2]


def _suppose(survey: Survey, what: str, host: str) -> dict[str, Any]:
    """Return the answer to a question, as arguments of `render_page`."""
    scheduler, seconds = survey.scheduler, survey.time_limit
    try:
        survey.state.host(host)
        if what == "loss":
            return {"loss": failover(scheduler, [host], seconds)}
        if what == "drain":
            plan = evacuate(scheduler, [host], seconds, lose=survey.lose, by=survey.by)
            return {"plan": preview(plan, survey)}
    except InvalidInput as error:
        return {"problem": str(error)}
    return {"problem": f"the page can show a host's 'loss' or 'drain', not {quoted(what)}"}
