"""What the service alerts of."""

import contextlib
import time
from collections.abc import Iterable

from placement_sched.acting.alerts import HALTED, Alerts, Topic, halted
from placement_sched.acting.controller.controller import Controller, Round
from placement_sched.acting.controller.history import History
from placement_sched.acting.lock import ActingLock
from placement_sched.acting.opts import SERVICE
from placement_sched.audit import Finding
from placement_sched.conf import option
from placement_sched.exceptions import PlacementError
from placement_sched.planning import Resilience
from placement_sched.service.source import ServiceWatch
from placement_sched.support.wording import listed

_UNSAFE = Topic("safety", "the cluster is not safe", "the cluster is safe again")
_FAILED_CHECK = Topic("check", "a check fails", "the check passes again")
_FAILED_MOVE = Topic("move", "a move failed", "no failed move is left")
_SILENT = Topic("source", "the source is silent", "the source answers again")
_AWAITING = Topic("approval", "a move awaits approval", "no move awaits approval")

_WENT_WRONG = ("failed", "unknown", "blocked", "refused")
_LOSSES_NAMED = 3


class ServiceAlerts(Alerts):
    """Finds the troubles. Each has a key that stays the same for as long as it lasts."""

    def __init__(
        self, name: str, cluster: str, watch: ServiceWatch, controller: Controller, *, acts: bool
    ) -> None:
        super().__init__(watch.manager.conf, name, watch.record)
        self._source, self._watch, self._controller, self._acts = cluster, watch, controller, acts

    def of_verdict(self, verdict: Resilience) -> None:
        if failures := verdict.failures:
            count = f"{len(failures):,} of {verdict.losses:,} losses would be fatal"
            named = (f"losing {listed(f.lost)}: {f.reason}" for f in failures[:_LOSSES_NAMED])
            self.report(_UNSAFE, {"unsafe": "; ".join([count, *named])})
        elif verdict.status == "safe":
            self.report(_UNSAFE, {})
        elif verdict.doubtful or not verdict.cut_short:  # a lack of time is no news either way
            hosts = listed(map(listed, verdict.doubtful)) or "a host"
            doubt = f"it is unknown what losing {hosts} would do"
            self.report(_UNSAFE, {"unsafe": "; ".join([doubt, *verdict.notes])})

    def of_findings(self, findings: Iterable[Finding]) -> None:
        errors = {}
        for each in findings:
            if each.severity == "error":
                about = each.rules or each.hosts or each.resources or (each.message,)
                errors[" ".join([each.kind, *about])] = each.message
        self.report(_FAILED_CHECK, errors)

    def of_the_rest(self, ended: Round | None = None) -> None:
        """Report what is cheap to find, after a round has `ended` or while a long one goes on."""
        if self.notes is None:
            return
        self._of_silence(ended)
        # If the store is down, that is the source's silence.
        with contextlib.suppress(PlacementError):
            self._of_moves(self.notes, is_calm=ended is not None and ended.status == "idle")
            awaiting = (each for each in self._controller.advice if each.status == "awaiting")
            self.report(_AWAITING, {a.id: "; ".join(map(str, a.moves)) for a in awaiting})
            if ended is not None:
                self._of_maintenance(self.notes, ended)

    def _of_silence(self, ended: Round | None) -> None:
        watch, now = self._watch, time.monotonic()
        interval, oldest = option(self._conf, "interval", SERVICE), watch.oldest_usable()
        unread, age = now - watch.read_at, now - watch.data_elapsed()
        if watch.is_failing or unread > oldest:
            if unread > 2 * interval:
                cause = f": {ended.reason}" if ended else ""
                self.report(_SILENT, {"silent": f"it could not be read for {unread:,.0f} s{cause}"})
        elif age > oldest:
            self.report(_SILENT, {"silent": f"it was last written {age:,.0f} s ago"})
        else:
            self.report(_SILENT, {})

    def _of_moves(self, notes: History, *, is_calm: bool) -> None:
        """A failed move is over once its resource has moved, or nothing needs doing any more."""
        tried = (a for a in self._controller.history if a.status in ("moved", *_WENT_WRONG))
        last, over_until = {action.resource: action for action in tried}, notes.note("calm") or 0
        failed = [a for a in last.values() if a.status != "moved" and a.at.timestamp() > over_until]
        if failed and is_calm:
            notes.set_note("calm", max(action.at.timestamp() for action in failed))
            failed = []
        self.report(_FAILED_MOVE, {action.resource: str(action) for action in failed})

    def _of_maintenance(self, notes: History, ended: Round) -> None:
        """Speak for a `maintain` that was killed, or that has no receivers of its own."""
        closed, before = sorted(self._record.closed()), list(notes.note("halted at") or ())
        is_halted = closed and (closed == before or self._is_nobody_acting(ended))
        # Read again, since one that has just finished has let go of the lock too.
        stuck = sorted(self._record.closed()) if is_halted else []
        if stuck or before:
            reason = "still closed, and no maintain is running"
            self.report(HALTED, halted(stuck, reason) if stuck else {})
        if stuck != before:
            notes.set_note("halted at", tuple(stuck))

    def _is_nobody_acting(self, ended: Round) -> bool:
        if self._acts and ended.status != "paused":
            return ended.status not in ("standby", "failed")
        lock = ActingLock(self._source, conf=self._conf, driver=self._watch.driver)
        try:
            return lock.acquire()
        finally:
            lock.release()
