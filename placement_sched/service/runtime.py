"""The service apart from HTTP: its state, its controller, and the threads that keep them fresh."""

import contextlib
import logging
import math
import os
import threading
import time
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from urllib.parse import quote

from oslo_config import cfg

from placement_sched.acting.controller.history import History
from placement_sched.acting.controller.intake import Intake
from placement_sched.acting.controller.opts import CONTROL
from placement_sched.acting.controller.policy import ControlPolicy
from placement_sched.acting.execution.observing import NO_QUORUM, has_quorum
from placement_sched.acting.lock import short_name, state_store
from placement_sched.audit import audit
from placement_sched.cluster.host_manager import HostManager
from placement_sched.conf import option
from placement_sched.control import Controller, Round
from placement_sched.drivers.routing import is_store, load_cluster, scheme_of
from placement_sched.exceptions import InvalidInput, PlacementError
from placement_sched.framework.session import with_store
from placement_sched.model import Cluster
from placement_sched.planning import resilience
from placement_sched.planning.problem.deadline import stopped_by
from placement_sched.report.activity import Activity, RecentAction
from placement_sched.report.page import render_page
from placement_sched.scheduling.scheduler import Scheduler
from placement_sched.service.claims import PlacementClaims, is_claim
from placement_sched.service.metrics import Metrics
from placement_sched.service.opts import SERVICE
from placement_sched.service.questions import PLANNERS
from placement_sched.service.source import WatchedSource

LOG = logging.getLogger(__name__)

RECENT_ACTIONS = 100
# Seconds: how often claims are checked for expiry, and the verdict on a loss is worked out.
_UPKEEP_PERIOD, _VERDICT_PERIOD = 1.0, 300.0
# Seconds after a read before an expired claim may call for the next.
_EARLIEST_READ = 5.0
# Seconds that the page, and that verdict, may spend on losses.
_LOSS_TIME = 5.0


class PlacementService:
    """Reads the cluster when it is made. `start` begins the rounds, and `close` ends them."""

    def __init__(self, cluster: str, driver: Any, conf: cfg.ConfigOpts, *, execute: bool) -> None:
        self.conf, self.execute = conf, execute
        self.last_round: Round | None = None
        self.stopping, self._wake = threading.Event(), threading.Event()
        self._verdict_at, self._in_round = -_VERDICT_PERIOD, False
        self.max_body_bytes: int = option(conf, "max_body_bytes", SERVICE)
        with contextlib.ExitStack() as stack:
            self.manager = stack.enter_context(_open_state(cluster, conf))
            self.scheduler = Scheduler(self.manager)
            self._source = WatchedSource(cluster, driver, conf)
            self.controller = stack.enter_context(
                Controller(self.scheduler, self._source, execute, keep=is_claim, source=cluster)
            )
            self.claims, self.metrics = (
                PlacementClaims(self.scheduler),
                Metrics(self.manager.session),
            )
            self._source.last_move, self._is_own_source = self._last_move, is_store(cluster)
            # The first request must not be answered from the state of an earlier run.
            self._read()
            self._source.minds_age = True
            self._resources = stack.pop_all()
        self.metrics.claims.set_function(self.claims.count)
        self.metrics.read_at.set_function(lambda: self._source.read_at)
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
        self._verdict_at = -_VERDICT_PERIOD
        self._wake.set()

    def objection(self) -> str | None:
        """Return why no placement can be trusted now, if that is so."""
        age = time.time() - self._source.read_at
        patience = option(self.conf, "max_age", CONTROL) + option(self.conf, "interval", SERVICE)
        if age > patience:
            return f"the cluster could not be read for {age:,.0f} s"
        return None if has_quorum(self.manager.session.state) else NO_QUORUM

    def answer(self, kind: str, arguments: dict[str, Any]) -> dict[str, Any]:
        """Run a planner. It works on a copy, so placements go on meanwhile."""
        with stopped_by(self.stopping):
            found: dict[str, Any] = PLANNERS[kind](self.scheduler.fork(), **arguments).to_dict()
        return found

    def snapshot(self) -> Cluster:
        self.claims.expire()
        return self.manager.snapshot()

    def status(self) -> dict[str, Any]:
        recent = self.controller.history[-RECENT_ACTIONS:]
        return {
            "execute": self.execute,
            "paused": self.controller.paused,
            "last_round": self.last_round and self.last_round.to_dict(),
            "actions": [action.to_dict() for action in recent],
        }

    def page(self) -> str:
        mode = "paused" if self.controller.paused else "acting" if self.execute else "advising"
        actions = [
            RecentAction(
                action.at,
                action.status,
                f"{action.resource}{f' ({action.name})' if action.name else ''} "
                f"from {action.source} to {action.target}",
                "; ".join(filter(None, (action.detail, action.reason))),
            )
            for action in self.controller.history[-RECENT_ACTIONS:]
        ]
        status = f"{mode}: {self.last_round.reason}" if self.last_round else mode
        with stopped_by(self.stopping):
            return render_page(
                self.scheduler,
                **self._loss(),
                activity=Activity(status, actions),
                banners=[*filter(None, [self.objection()])],
            )

    def _loss(self) -> dict[str, Any]:
        """Return the loss that the controller guards against, as arguments of `resilience`."""
        lose, by = (option(self.conf, key, CONTROL) for key in ("survive", "survive_by"))
        return {"lose": max(lose, 1), "by": by or None, "time_limit": _LOSS_TIME}

    def _last_move(self) -> float:
        made = (a.at for a in self.controller.history if a.status in ("moved", "unknown"))
        return max((at.timestamp() for at in made), default=0.0)

    def _read(self) -> None:
        """Read the source outside a round. That ends no move and no maintenance."""
        intake = Intake(self.manager, self._source, History(None, self.conf), is_claim)
        with self._reading():
            intake.run(ControlPolicy.of(self.conf), patience=math.inf)

    @contextlib.contextmanager
    def _reading(self) -> Iterator[None]:
        """Around a read of the source: claims that it did not show in time may then expire."""
        began = time.time()
        yield
        if self._source.read_at >= began and self._source.has_seen:
            self.claims.seen_until = began
        elif self._source.read_at >= began and self._is_own_source:
            self.claims.seen_until = math.inf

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
            with self._reading():
                result, before = self.controller.step(), self.last_round
        finally:
            self._in_round = False
        self.last_round = result
        self.metrics.count_round(result)
        if before is None or (before.status, before.reason) != (result.status, result.reason):
            level = logging.WARNING if result.status == "failed" else logging.INFO
            LOG.log(level, "%s: %s", result.status, result.reason)
        for action in result.actions if before is None or before.actions != result.actions else ():
            LOG.info("%s", action)
        if result.status == "acted" or time.monotonic() - self._verdict_at >= _VERDICT_PERIOD:
            self._verdict_at, scheduler = time.monotonic(), self.scheduler.fork()
            self.metrics.errors.set(sum(f.severity == "error" for f in audit(scheduler.manager)))
            self.metrics.set_verdict(resilience(scheduler, **self._loss()).status)

    def _upkeep(self) -> None:
        """Expire claims, and keep reading the cluster while a round waits for long moves."""
        while not self.stopping.wait(_UPKEEP_PERIOD):
            # If the store or the source is down, the rounds and the placements say so.
            with contextlib.suppress(PlacementError):
                if self._in_round and self._source.is_idle(option(self.conf, "interval", SERVICE)):
                    self._read()
            with contextlib.suppress(PlacementError):
                if self.claims.expire() and self._source.has_seen and not self._source.is_failing:
                    self._wake_for_expiry()

    def _wake_for_expiry(self) -> None:
        """Read the source early, but not so often that a stream of claims makes it a burden."""
        if time.time() - self._source.read_at >= _EARLIEST_READ:
            self._wake.set()


def _open_state(cluster: str, conf: cfg.ConfigOpts) -> HostManager:
    """Return a manager on a store, so that claims outlive the process."""
    if not scheme_of(cluster) or is_store(cluster):
        load_cluster(cluster, conf)  # a mistake here must not leave a new store behind
    if is_store(cluster):
        return HostManager.open(cluster, conf)
    # What the controller observes has the site file's facts already, so this store gets no overlay.
    return with_store(HostManager(conf=conf), state_store(conf) or _default_store(cluster))


def _default_store(cluster: str) -> str:
    """Return a SQLite file in systemd's state directory for the unit, or else in the user's."""
    home = os.environ.get("XDG_STATE_HOME") or os.path.expanduser("~/.local/state")
    folder = Path(os.environ.get("STATE_DIRECTORY") or Path(home, "placement-sched")).absolute()
    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise InvalidInput(f"{folder}: {error.strerror}; set state_store") from None
    return f"sqlite:///{quote(str(folder / short_name(cluster)))}.db"
