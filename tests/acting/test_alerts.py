"""Delivery of alerts, to a real SMTP server and a webhook."""

import contextlib
import logging

import pytest

from placement_sched import HostManager
from placement_sched.acting.alerts import Alerts, Topic
from placement_sched.acting.controller.history import History
from placement_sched.acting.record import SharedRecord
from placement_sched.control import maintain
from placement_sched.exceptions import InvalidInput, ServiceError
from tests.acting.control.kit import World
from tests.services.receivers import SECRET
from tests.services.service import eventually

FIRE = Topic("fire", "fire", "no fire")


@pytest.fixture
def notifying(configured, tmp_path, monkeypatch):
    monkeypatch.setenv("STATE_DIRECTORY", str(tmp_path))
    return lambda urls: configured("placement_sched_service", notify=urls)


@pytest.fixture
def alerts(notifying):
    def start(urls, cluster="rack1"):
        conf = notifying(urls)
        record = SharedRecord(HostManager(conf=conf), "cluster.json")
        return contextlib.closing(Alerts(conf, cluster, record))

    return start


HISTORIES = {
    "nothing is wrong": (["", ""], []),
    "said once": (["a", "a", "a"], ["fire"]),
    "then its all-clear": (["a", "", ""], ["fire", "all clear: no fire"]),
    "it comes back": (["a", "", "a"], ["fire", "all clear: no fire", "fire"]),
    "many are one message": (["abc"], ["fire"]),
    "one of two ends": (["ab", "a"], ["fire", "partly clear: fire"]),
    "one ends as another begins": (["a", "b"], ["fire", "partly clear: fire", "fire"]),
}


@pytest.mark.parametrize("restarts", [False, True], ids=["one process", "a restart each time"])
@pytest.mark.parametrize(("reports", "titles"), HISTORIES.values(), ids=HISTORIES)
def test_each_trouble_is_said_once_and_then_cleared(alerts, webhook, reports, titles, restarts):
    for run in [[each] for each in reports] if restarts else [reports]:
        with alerts(webhook.url) as told:
            for keys in run:
                told.report(FIRE, {key: f"{key} burns" for key in keys})
    assert webhook.titles == titles


@pytest.mark.parametrize("between", [",", ", ", " ", "\n  ", ",\n  "])
def test_mail_and_webhook_both_hear_what_and_where(alerts, webhook, mailbox, between):
    with alerts(mailbox.url + between + webhook.url) as told:
        told.report(FIRE, {"a": "in the cellar"})
    assert [(mail["To"], mail["Subject"]) for mail in mailbox.mails] in (
        [(f"{who}@example.org", "rack1: fire") for who in order]
        for order in (("ops", "oncall"), ("oncall", "ops"))
    )
    assert webhook.heard("fire")[0].startswith("in the cellar\nrack1, 20")


def test_users_text_stays_text(alerts, mailbox):
    with alerts(mailbox.url + "&format=html", "https://me:pw0rd@pve\nBcc: x@example.org") as told:
        told.report(FIRE, {"a": "<b>vm</b>\x1b[2J"})
    mail = mailbox.mails[0]
    html = mail.get_body(["html"]).get_content()
    assert ("&lt;b&gt;" in html, "\x1b" in html, mail["Bcc"]) == (True, False, None)
    assert "pw0rd" not in mail["Subject"] + html


def test_a_receiver_that_is_down_delays_nobody_and_catches_up(
    alerts, webhook, mailbox, caplog, tmp_path
):
    caplog.set_level(logging.DEBUG)
    webhook.awake.clear()
    webhook.broken = True
    with alerts(f"{webhook.url}, {mailbox.url}") as told:
        told.report(FIRE, {"a": "burns"})
        told.report(FIRE, {})
        eventually(lambda: len(mailbox.mails) == 4)
        webhook.awake.set()
        eventually(lambda: "URL 1 (json) did not take an alert" in caplog.text)
        webhook.broken = False
        eventually(lambda: webhook.titles == ["fire", "all clear: no fire"])
    saved = b"".join(file.read_bytes() for file in tmp_path.glob("*.db*"))
    assert b"told URL 1" in saved
    assert SECRET.encode() not in saved + caplog.text.encode()


def test_alerts_go_out_once_while_the_record_is_down(alerts, webhook, monkeypatch):
    def down(*_):
        raise ServiceError("the database is away")

    with alerts(webhook.url) as told:
        with monkeypatch.context() as outage:
            outage.setattr(History, "note", down)
            outage.setattr(History, "set_note", down)
            told.report(FIRE, {"a": "burns"})
            told.report(Topic("flood", "flood", "dry"), {"b": "drips"})
            eventually(lambda: "flood" in webhook.titles)
        told.report(FIRE, {"a": "burns"})
    assert webhook.titles == ["fire", "flood"]


@pytest.mark.parametrize("url", [SECRET, f"nosuch://{SECRET}", f"json://:{SECRET}@"])
def test_a_bad_url_is_named_by_its_place_alone(alerts, url, caplog):
    caplog.set_level(logging.DEBUG)
    with pytest.raises(InvalidInput, match=r"test.conf: line 2: .* notify: URL 1 is not") as error:
        alerts(url)
    assert SECRET not in str(error.value) + caplog.text


def test_maintain_says_where_it_halts_and_when_it_has_gone_on(notifying, webhook, tmp_path):
    world, failing = World("abc", x=("a",)), {"a", "b"}

    def patch(host):
        if host in failing:
            raise RuntimeError("dpkg is locked")

    def run(**more):
        scheduler = world.scheduler(notifying(webhook.url))
        return maintain(scheduler, world, list("abc"), patch, **more).status

    real = {"execute": True, "journal": tmp_path / "journal"}
    world.identity = lambda: "one"
    assert [run(), run(**real), run(**real)] == ["complete", "failed", "failed"]
    failing.remove("a")
    assert run(**real) == "failed"
    failing.clear()
    assert run(**real) == "complete"
    first, second = webhook.heard("maintain has halted")
    assert first.startswith("at a: ")
    assert second.startswith("at b: ")
    assert "dpkg is locked" in second
    assert webhook.titles[-1] == "all clear: maintain is no longer halted"
