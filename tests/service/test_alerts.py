"""The real service's alerts, as a webhook and an SMTP server get them."""

import signal

import pytest

from placement_sched import AntiAffinity, Cluster, save_cluster
from placement_sched.testing import make_host, make_resource
from tests.services.receivers import SECRET
from tests.services.service import eventually

HOSTS = [make_host(name, memory="16G") for name in "ab"]
CALM = Cluster(HOSTS, [make_resource("x", "a", memory="10G")])
FULL = Cluster(HOSTS, [make_resource(key, host, memory="10G") for key, host in ("xa", "yb")])
CROWDED = Cluster(
    [*HOSTS, make_host("c", memory="16G")],
    [make_resource(name, "a") for name in "xy"],
    [AntiAffinity("apart", ["x", "y"])],
)


def ini(*receivers, move="true"):
    urls = ", ".join(each.url for each in receivers)
    return (
        f"[placement_sched_service]\ninterval = 0.1\nnotify = {urls}\n"
        f"[placement_sched_control]\nback_off = 0.1\n"
        f"[placement_sched_apply]\nmove_command = {move}\n"
    )


@pytest.fixture
def file(tmp_path):
    save_cluster(CALM, tmp_path / "c.json")
    return tmp_path / "c.json"


def write(file, cluster):
    save_cluster(cluster, file.with_name("next.json"))
    file.with_name("next.json").replace(file)


def hears(webhook, title):
    return eventually(lambda: webhook.heard(title))[0]


def test_danger_and_silence_are_said_once_and_cleared(serve, file, webhook, mailbox):
    first = serve(file, "--debug", ini=ini(webhook, mailbox))
    eventually(first.last_round)
    write(file, FULL)
    assert "2 of 2 losses would be fatal; losing a: " in hears(webhook, "the cluster is not safe")
    assert SECRET not in first.call("GET", "/").text
    assert first.stop() == 0

    second = serve(file, "--debug", ini=ini(webhook, mailbox))
    eventually(second.last_round)
    file.write_text("{")
    assert "c.json" in hears(webhook, "the source is silent")
    write(file, CALM)
    hears(webhook, "all clear: the source answers again")
    hears(webhook, "all clear: the cluster is safe again")
    assert second.stop() == 0
    assert len(webhook.titles) == 4
    assert len(mailbox.mails) == 8  # for two people
    assert SECRET not in first.log + second.log


def test_a_check_an_approval_and_a_failed_move_in_turn(serve, file, webhook):
    write(file, CROWDED)
    works = file.with_name("works")
    service = serve(file, "--approve", ini=ini(webhook, move=f"test -e {works}"))

    def approve():
        [advice] = eventually(lambda: service.call("GET", "/v1/controller").json()["advice"])
        path = f"/v1/controller/advice/{advice['id']}"
        assert service.call("PUT", path, {"approved": True}).ok

    assert "apart" in hears(webhook, "a check fails")
    assert " from a to " in hears(webhook, "a move awaits approval")
    approve()
    assert " from a to " in hears(webhook, "a move failed")
    works.touch()
    approve()
    hears(webhook, "all clear: no failed move is left")
    hears(webhook, "all clear: the check passes again")
    eventually(lambda: webhook.titles.count("all clear: no move awaits approval") >= 1)
    assert webhook.titles.count("a check fails") == webhook.titles.count("a move failed") == 1


def test_a_silent_receiver_delays_no_round_and_a_reload_replaces_it(serve, file, webhook, mailbox):
    write(file, FULL)
    webhook.awake.clear()
    service = serve(file, ini=ini(webhook))
    eventually(lambda: webhook.tries)
    for _ in range(3):
        before = service.last_round()["at"]
        eventually(lambda: service.last_round()["at"] != before)  # noqa: B023
    service.ini.write_text(ini(webhook).replace("json://", "nosuch://"))
    service.process.send_signal(signal.SIGHUP)
    eventually(lambda: "notify: URL 1 is not" in service.log)
    service.ini.write_text(ini(mailbox))
    service.process.send_signal(signal.SIGHUP)
    assert eventually(lambda: mailbox.mails)[0]["Subject"].endswith("the cluster is not safe")
    assert (webhook.tries, SECRET in service.log) == (1, False)


def test_the_service_speaks_for_a_maintain_that_has_no_receivers(
    serve, cli, file, webhook, tmp_path, monkeypatch
):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    eventually(serve(file, ini=ini(webhook)).last_round)
    (conf := tmp_path / "maintain.conf").write_text("[placement_sched_apply]\nmove_command = true")
    maintain = ("maintain", file, "b", "--config-file", conf, "--execute", "--health", "true")
    assert cli(*maintain, "--run", "false").code != 0
    assert hears(webhook, "maintain has halted").startswith("at b: ")
    assert cli(*maintain, "--run", "true").code == 0
    hears(webhook, "all clear: maintain is no longer halted")
