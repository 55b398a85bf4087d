"""Tell people of trouble through Apprise: each thing once, and then its all-clear.

Callers report all that is wrong under a topic, as often as they like. Each receiver has a thread
that compares the reports with what that receiver has been told, so one that is down delays nobody.
What it has been told is kept in the cluster's record, and outlives the process.
"""

import collections
import contextlib
import json
import logging
import re
import threading
import time
from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any, NamedTuple

from oslo_config import cfg

from placement_sched.acting.controller.history import History
from placement_sched.acting.opts import SERVICE
from placement_sched.acting.record import SharedRecord
from placement_sched.conf import bad_option, option
from placement_sched.exceptions import PlacementError
from placement_sched.support import extras
from placement_sched.support.wording import listed, printable, redacted

LOG = logging.getLogger(__name__)

# Seconds before a receiver is tried again. The wait doubles up to the second figure.
_FIRST_WAIT, _LONGEST_WAIT = 1.0, 300.0
# Seconds that `close` waits for what is still unsent.
_LAST_CHANCE = 15.0
_MOST_WAITING, _MOST_LINES = 200, 20
# A URL may hold commas of its own, as in `?to=a,b`.
_BETWEEN_URLS = re.compile(r"[\s,]+(?=[\w+.-]+://)")
# At debug level these log a receiver's URL, in which any part may be the secret.
_TALKATIVE = ("apprise", "urllib3", "oauthlib", "requests_oauthlib")


class Topic(NamedTuple):
    """A kind of trouble, and the titles of its alert and its all-clear."""

    name: str
    trouble: str
    all_clear: str


HALTED = Topic("maintain", "maintain has halted", "maintain is no longer halted")


def halted(hosts: Iterable[str], reason: str) -> dict[str, str]:
    """Return the trouble of a maintenance that has halted at these hosts."""
    names = sorted(hosts)
    return {" ".join(names): f"at {listed(names)}: {reason}" if names else reason}


class _Report(NamedTuple):
    topic: Topic
    troubles: Mapping[str, str]
    at: datetime


def read_receivers(conf: cfg.ConfigOpts) -> dict[str, Any]:
    """Return an `Apprise` for each URL of `notify`, by a name that is safe to show."""
    if not (urls := option(conf, "notify", SERVICE)):
        return {}
    apprise = extras.require("apprise", "service", "notify")
    for logger in map(logging.getLogger, _TALKATIVE):
        logger.setLevel(logging.CRITICAL)
        logger.propagate = False  # for those below it that have a level of their own
    asset = apprise.AppriseAsset(app_id="placement-sched", image_url_mask="", image_url_logo="")
    found = {}
    for number, url in enumerate(_BETWEEN_URLS.split(",".join(urls).strip()), 1):
        receiver = apprise.Apprise(asset=asset)
        if not receiver.add([url]):
            raise bad_option(conf, "notify", f"URL {number} is not one that Apprise knows", SERVICE)
        found[f"URL {number} ({url.partition('://')[0]})"] = receiver
    return found


class Alerts:
    """The alerts about one cluster. Threads may share one."""

    def __init__(self, conf: cfg.ConfigOpts, cluster: str, record: SharedRecord) -> None:
        self._conf, self._record = conf, record
        self._cluster = redacted(cluster) or "placement-sched"
        self.notes: History | None = None
        self._couriers: dict[str, _Courier] = {}
        self.refresh()

    def refresh(self) -> None:
        """Take up the receivers that the options name now."""
        couriers = {}
        for name, receiver in read_receivers(self._conf).items():
            self.notes = self.notes or History(self._record.url(create=True), self._conf)
            couriers[name] = self._couriers.get(name) or _Courier(name, self._cluster, self.notes)
            couriers[name].receiver = receiver
        for name in self._couriers.keys() - couriers.keys():
            self._couriers[name].close(time.monotonic())
        self._couriers = couriers

    def report(self, topic: Topic, troubles: Mapping[str, str]) -> None:
        """Say all that is wrong under this topic now: for each trouble, a lasting key and words."""
        for courier in self._couriers.values():
            courier.take(_Report(topic, troubles, datetime.now(UTC)))

    def close(self) -> None:
        deadline = time.monotonic() + _LAST_CHANCE
        for courier in self._couriers.values():
            courier.close(deadline)
        if self.notes is not None:
            self.notes.close()


class _Courier:
    """Brings one receiver up to date with the reports, in their order."""

    receiver: Any

    def __init__(self, name: str, cluster: str, notes: History) -> None:
        self._name, self._cluster, self._notes = name, cluster, notes
        self._waiting: collections.deque[_Report] = collections.deque(maxlen=_MOST_WAITING)
        self._changed, self._closing = threading.Condition(), threading.Event()
        # By topic, what the receiver has been told; and the topics that the record lags on.
        self._told: dict[str, dict[str, str]] = {}
        self._unsaved: set[str] = set()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def take(self, report: _Report) -> None:
        with self._changed:
            earlier = [each for each in self._waiting if each.topic == report.topic]
            if not earlier or earlier[-1].troubles.keys() != report.troubles.keys():
                self._waiting.append(report)
                self._changed.notify()

    def close(self, deadline: float) -> None:
        with self._changed:
            self._closing.set()
            self._changed.notify()
        self._thread.join(max(deadline - time.monotonic(), 0))

    def _run(self) -> None:
        while True:
            with self._changed:
                self._changed.wait_for(lambda: self._waiting or self._closing.is_set())
                if not self._waiting:
                    return
                report = self._waiting.popleft()
            wait = _FIRST_WAIT
            while not self._deliver(report):
                if wait == _FIRST_WAIT:
                    LOG.warning("notify: %s did not take an alert", self._name)
                if self._closing.is_set():
                    return
                self._closing.wait(wait)
                wait = min(wait * 2, _LONGEST_WAIT)

    def _deliver(self, report: _Report) -> bool:
        topic, troubles = report.topic, report.troubles
        told = self._recall(topic)
        if over := [text for key, text in told.items() if key not in troubles]:
            title = (
                f"partly clear: {topic.trouble}" if troubles else f"all clear: {topic.all_clear}"
            )
            if not self._send(title, [f"Over: {text}" for text in over], report.at, "success"):
                return False
            told = {key: text for key, text in told.items() if key in troubles}
            self._remember(topic, told)
        if new := {key: text for key, text in troubles.items() if key not in told}:
            if not self._send(topic.trouble, list(new.values()), report.at, "warning"):
                return False
            self._remember(topic, told | new)
        return True

    def _send(self, title: str, lines: list[str], at: datetime, kind: str) -> bool:
        if (more := len(lines) - _MOST_LINES) > 0:
            lines = [*lines[:_MOST_LINES], f"and {more} more"]
        body = "\n".join(map(printable, [*lines, f"{self._cluster}, {at:%Y-%m-%d %H:%M:%S} UTC"]))
        title = printable(f"{self._cluster}: {title}")
        return bool(self.receiver.notify(body, title, notify_type=kind, body_format="text"))

    def _recall(self, topic: Topic) -> dict[str, str]:
        """The record knows best, since other processes tell too. But it may be what is down."""
        if topic.name in self._unsaved:
            self._remember(topic, self._told[topic.name])
        else:
            with contextlib.suppress(PlacementError):
                self._told[topic.name] = json.loads(self._notes.note(self._key(topic)) or "{}")
        return self._told.get(topic.name, {})

    def _remember(self, topic: Topic, told: dict[str, str]) -> None:
        self._told[topic.name] = told
        self._unsaved.add(topic.name)
        with contextlib.suppress(PlacementError):
            self._notes.set_note(self._key(topic), told and json.dumps(told))
            self._unsaved.remove(topic.name)

    def _key(self, topic: Topic) -> str:
        return f"told {self._name} of {topic.name}"
