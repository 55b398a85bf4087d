"""The service apart from HTTP: its state, its controller, and the threads that keep them fresh."""

import contextlib
import logging
import threading
import time
from collections.abc import Sequence
from datetime import timedelta
from typing import Any

from oslo_config import cfg

from placement_sched.acting.claims import Claims
from placement_sched.acting.controller.controller import Controller, Round
from placement_sched.acting.controller.history import Advice
from placement_sched.acting.controller.opts import CONTROL
from placement_sched.acting.reconcile import NO_QUORUM, has_quorum
from placement_sched.acting.record import SharedRecord
from placement_sched.audit import audit
from placement_sched.cluster.site_overlay import overlay_of
from placement_sched.conf import option
from placement_sched.drivers import calls
from placement_sched.exceptions import InvalidInput, PlacementError, ServiceError
from placement_sched.planning import resilience
from placement_sched.planning.problem.deadline import stopped_by
from placement_sched.report.source import name_of
from placement_sched.report.verdict import STALE_AFTER
from placement_sched.scheduling.scheduler import Scheduler
from placement_sched.service.alerts import ServiceAlerts
from placement_sched.service.caveats import Caveats
from placement_sched.service.metrics import Metrics
from placement_sched.service.opts import SERVICE
from placement_sched.service.placing import Answer, PlacementRequest, Placer
from placement_sched.service.questions import PLANNERS
from placement_sched.service.source import ServiceWatch
from placement_sched.service.state import open_manager

LOG = logging.getLogger(__name__)

RECENT_ACTIONS = 100
# Seconds between checks of the need for an early read.
_UPKEEP_PERIOD = 1.0
# The verdict on a loss gets this share of the time, but is never older than these seconds.
_VERDICT_SHARE, _OLDEST_VERDICT = 0.05, 300.0
# Seconds after a read before an expired claim may call for the next.
_EARLIEST_READ = 5.0
# Seconds that the page, and that verdict, may spend on losses.
_LOSS_TIME = 5.0


class PlacementService:
    """Reads the cluster when it is made. `start` begins the rounds, and `close` ends them."""

    def __init__(
        self,
        cluster: str,
        driver: Any,
        conf: cfg.ConfigOpts,
        *,
        execute: bool,
        approve: bool = False,
        title: str | None = None,
    ) -> None:
        self.conf, self.execute, self.approve = conf, execute or approve, approve
        self.mode = "acting on approval" if approve else "acting" if execute else "advising"
        self.last_round: Round | None = None
        self.stopping, self._wake = threading.Event(), threading.Event()
        self._verdict_due, self._in_round = 0.0, False
        self.max_body_bytes: int = option(conf, "max_body_bytes", SERVICE)
        with contextlib.ExitStack() as stack:
            self._caveats = stack.enter_context(Caveats())
            self.name: str = title or calls.ask(driver, "identity") or name_of(cluster)
            self.manager = stack.enter_context(open_manager(cluster, driver, conf))
            self.scheduler = Scheduler(self.manager)
            self.claims = Claims(self.manager, option(conf, "claim_time", SERVICE))
            self._record = record = stack.enter_context(SharedRecord(self.manager))
            self._watch = watch = ServiceWatch(cluster, driver, self.manager, self.claims, record)
            self.controller = stack.enter_context(
                Controller(
                    self.scheduler, driver, execute, approve=approve, source=cluster, watch=watch
                )
            )
            self._alerts = ServiceAlerts(
                self.name, cluster, watch, self.controller, acts=self.execute
            )
            stack.callback(self._alerts.close)
            self._placer = Placer(self.scheduler, self.claims, watch, record)
            self.metrics = Metrics(self.manager.session)
            # The first request must not be answered from the state of an earlier run.
            watch.look()
            watch.data_time()  # from now on it notes the news in a store
            self._resources = stack.pop_all()
        self.metrics.claims.set_function(self.claims.count)
        self.metrics.read_at.set_function(watch.data_time)
        self._threads = [threading.Thread(target=job) for job in (self._rounds, self._upkeep)]

    def start(self) -> None:
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        """Begin no more moves, and return once those under way have ended."""
        self.stopping.set()
        self._wake.set()
        self.controller.close()
        for thread in filter(threading.Thread.is_alive, self._threads):
            thread.join()
        self._resources.close()

    def refresh(self) -> None:
        """Take up new options, and have the next round begin at once."""
        self.max_body_bytes = option(self.conf, "max_body_bytes", SERVICE)
        self.claims.seconds = option(self.conf, "claim_time", SERVICE)
        self._alerts.refresh()
        self._verdict_due = 0.0
        self._wake.set()

    def objection(self) -> str | None:
        """Return why no placement can be trusted now, if that is so."""
        age = time.monotonic() - self._watch.read_at
        if age > self._watch.oldest_usable():
            return f"the cluster could not be read for {age:,.0f} s"
        return None if has_quorum(self.manager.session.state) else NO_QUORUM

    def place_each(self, requests: Sequence[PlacementRequest]) -> list[Answer]:
        """Answer these requests in turn, in one commit."""
        if not requests:
            return []
        with contextlib.suppress(PlacementError):
            if self._is_any_reopened():
                self._watch.look()
        try:
            if objection := self.objection():
                raise ServiceError(objection)
            return self._placer.place_each(requests)
        except PlacementError as error:
            return [Answer(503, {"error": str(error)})] * len(requests)

    def _is_any_reopened(self) -> bool:
        """A host that is back from maintenance may have changed, so it must be read first."""
        return not self._watch.is_failing and "reopened" in self._record.closures().values()

    def answer(self, kind: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """Run a planner. It works on a copy, so placements go on meanwhile."""
        with stopped_by(self.stopping):
            result = PLANNERS[kind](self.view(), **arguments)
        found: dict[str, Any] = result.to_dict()
        return found

    def set_paused(self, paused: bool) -> None:
        (self.controller.pause if paused else self.controller.resume)()
        self._wake.set()

    def answer_advice(self, advice_id: str, approved: bool) -> Advice:
        """Approve or reject, and have the next round begin at once."""
        advice = (self.controller.approve if approved else self.controller.reject)(advice_id)
        self._wake.set()
        return advice

    def status(self) -> dict[str, Any]:
        recent = self.controller.history[-RECENT_ACTIONS:]
        return {
            "execute": self.execute,
            "approve": self.approve,
            "advice": [advice.to_dict() for advice in self.controller.advice],
            "paused": self.controller.paused,
            "last_round": self.last_round and self.last_round.to_dict(),
            "actions": [action.to_dict() for action in recent],
        }

    def view(self) -> Scheduler:
        """Return a fork to plan on."""
        return self._record.view(self.scheduler)

    def data_time(self) -> float:
        """Return when the data is from, in seconds since 1970."""
        return self._watch.data_time()

    def stale_after(self) -> timedelta:
        """Return the age at which the data is stale. A store that nothing observes may be quiet."""
        watch = self._watch
        return STALE_AFTER if watch.seen is None else timedelta(seconds=watch.oldest_usable())

    def caveats(self) -> list[str]:
        """Return the reader's warnings and the site file's. A file's end when it is rewritten."""
        found = self._caveats.current(0 if self._watch.is_live() else self.data_time())
        try:
            overlay = overlay_of(self.conf)
        except InvalidInput as error:
            return [*found, str(error)]
        return [*found, *overlay.warnings] if overlay else found

    def loss(self) -> dict[str, Any]:
        """Return the loss that the controller guards against, as arguments of `resilience`."""
        lose, by = (option(self.conf, key, CONTROL) for key in ("survive", "survive_by"))
        return {"lose": max(lose, 1), "by": by or None, "time_limit": _LOSS_TIME}

    def _rounds(self) -> None:
        while not self.stopping.is_set():
            self._wake.clear()
            try:
                with stopped_by(self.stopping):
                    self._round()
            except Exception:
                # Nobody is watching, so one bad round must not be the last.
                if not self.stopping.is_set():
                    LOG.exception("A round of the controller failed")
            if not self.stopping.is_set():
                self._wake.wait(option(self.conf, "interval", SERVICE))

    def _round(self) -> None:
        self._in_round = True
        try:
            result, before = self.controller.step(), self.last_round
        finally:
            self._in_round = False
        self.last_round = result
        self.metrics.count_round(result)
        if self.approve and result.status == "acted":
            self._wake.set()  # the rest of the advice was given before these moves
        if before is None or (before.status, before.reason) != (result.status, result.reason):
            level = logging.WARNING if result.status == "failed" else logging.INFO
            LOG.log(level, "%s: %s", result.status, result.reason)
        for action in result.actions if before is None or before.actions != result.actions else ():
            LOG.info("%s", action)
        self._alerts.of_the_rest(result)
        if result.status == "acted" or time.monotonic() >= self._verdict_due:
            self._judge()

    def _judge(self) -> None:
        began, scheduler = time.thread_time(), self.view()
        findings, verdict = audit(scheduler), resilience(scheduler, **self.loss())
        rest = min((time.thread_time() - began) / _VERDICT_SHARE, _OLDEST_VERDICT)
        self._verdict_due = time.monotonic() + rest
        self.metrics.errors.set(sum(each.severity == "error" for each in findings))
        self.metrics.set_verdict(verdict.status)
        self._alerts.of_findings(findings)
        self._alerts.of_verdict(verdict)

    def _upkeep(self) -> None:
        """Read the source between rounds, and while a round waits for long moves."""
        while not self.stopping.wait(_UPKEEP_PERIOD):
            # If the store or the source is down, the rounds and the placements say so.
            with contextlib.suppress(PlacementError):
                if not self._watch.looking.locked() and self._needs_read():
                    self._watch.look()
            if self._in_round:
                self._alerts.of_the_rest()

    def _needs_read(self) -> bool:
        watch = self._watch
        waited = time.monotonic() - watch.tried_at
        if self._in_round and waited >= option(self.conf, "interval", SERVICE):
            return True
        # Not so often that a stream of claims becomes a burden to the source.
        may = waited >= _EARLIEST_READ and watch.is_live() and not watch.is_failing
        return may and self.claims.is_any_due(since=watch.read_at)
