"""The served page in Chromium, against the real server."""

import json
import os
import time

import pytest

from placement_sched.platforms.proxmox.notes import Notes
from placement_sched.service.page import ServedPage
from tests.report.test_page import text_of
from tests.service.kit import Live, guest, host
from tests.services.service import TOKEN, eventually

pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("chromium")]

ODD = 'c "<i>&#/\u202e'
GUESTS = [guest("p", 1, host="a"), guest("q", 1, host="a"), guest("r", 2, host=ODD)]
DRAINING = {"hosts": [host("a", state="maintenance"), *map(host, ("b", ODD, "d"))]}
# It waits until the page takes a mouse's click as meant for the advice that is there now.
SETTLED = "Date.now() - adviceChangedAt > SETTLE_MS"


def signed_in(service):
    return service.url.replace("://", f"://me:{TOKEN}@") + "/"


@pytest.fixture
def service(serve, tmp_path, browser):
    (file := tmp_path / "lab.json").write_text(json.dumps(DRAINING | {"resources": GUESTS}))
    ini = f"[placement_sched_apply]\nmove_command = touch {tmp_path}/moved-{{resource}}"
    served = serve(file, "--approve", ini=ini)
    served.moved = lambda: sorted(path.name[6:] for path in tmp_path.glob("moved-*"))
    served.file = file
    eventually(served.last_round)
    yield served
    assert browser.heard("Runtime.exceptionThrown") == []
    browser.open("about:blank")


@pytest.mark.parametrize(
    ("width", "by_keyboard"),
    [(1280, False), (380, False), (1280, True)],
    ids=["desktop", "phone", "keyboard"],
)
def test_each_action(service, browser, width, by_keyboard):
    def use(selector):
        browser.wait_for(f"document.querySelector({selector!r}) && {SETTLED}")
        assert browser.evaluate("document.documentElement.scrollWidth") == width
        if by_keyboard:
            browser.tab_to(selector)
            browser.press("Enter")
        else:
            browser.click(selector)

    browser.open(signed_in(service), width=width)
    assert browser.evaluate("document.title") == "(2) lab.json: placement report"

    use("#pause")
    browser.wait_for_text("#status", "paused")
    assert service.call("GET", "/v1/controller").json()["paused"] and not browser.text("#advice")
    use("#pause")

    use("[aria-label^='Reject: q']")
    browser.wait_for_text("#history", "rejected")
    assert service.moved() == []
    use("[aria-label^='Approve: p']")
    browser.wait_for_text("#history", "moved")
    browser.wait_for_text("#status", "someone rejected its move")
    assert service.moved() == ["p"]

    before = service.hosts_of()
    browser.tab_to("#host")
    for _ in "bc":
        browser.press("ArrowDown")
    use("#ask-loss")
    browser.wait_for_text("#loss", 'If c "<i>&#/\\u202e is lost. Everything restarts')
    assert " r → " in browser.text("#loss-moves")
    assert 0 <= browser.evaluate("document.getElementById('loss').getBoundingClientRect().y") < 400
    use("#ask-drain")
    browser.wait_for_text("#plan", "After the plan")
    assert "Plan: empty c" in browser.text("#plan") and "complete" in browser.text("#plan")
    assert (service.hosts_of(), service.moved()) == (before, ["p"])
    asked = [each["request"]["url"] for each in browser.heard("Network.requestWillBeSent")]
    assert all(service.url[7:] in url or url == "data:," for url in asked)


def test_a_refresh_keeps_the_readers_place_and_says_when_it_fails(service, browser):
    browser.open(signed_in(service), height=400)
    browser.evaluate("document.getElementById('order').value = 'count'")
    browser.click("#h-a summary")
    browser.tab_to("#h-a a")
    place = "[document.activeElement.href, document.activeElement.getBoundingClientRect().y | 0]"
    before = browser.evaluate(place)

    changed = {"hosts": [host("0"), *DRAINING["hosts"]], "resources": GUESTS[1:]}
    service.file.write_text(json.dumps(changed))
    for _ in "12":  # each has a round begin, and a guest is gone once two reads lack it
        last = service.last_round()["at"]
        service.call("PUT", "/v1/controller", {"paused": False})
        eventually(lambda last=last: service.last_round()["at"] != last)
    browser.evaluate("document.dispatchEvent(new Event('visibilitychange'))")
    browser.wait_for_text("header", "5 hosts (4 online), 2 resources")
    assert browser.evaluate(place) == [before[0], pytest.approx(before[1], abs=2)]
    assert browser.text("#host-list b") == "a" and service.moved() == []

    # With no more refreshes, the advice will go stale. Until then, it has only just changed.
    browser.evaluate("clearTimeout(timer); adviceChangedAt = Infinity")
    browser.click("#advice .main")
    browser.wait_for_text("#said", "look again")
    browser.evaluate("adviceChangedAt = 0")
    service.call("PUT", "/v1/controller", {"paused": True})
    browser.click("#advice .main")
    browser.wait_for_text("#said", "does not stand")

    service.stop()
    browser.wait_for_text("#silence", "The service does not answer")
    age = browser.text("#age")
    eventually(lambda: browser.text("#age") != age)


def test_another_page_can_neither_write_nor_frame(service, browser, tmp_path):
    browser.open(signed_in(service))
    advice = service.call("GET", "/v1/controller").json()["advice"][0]
    (other := tmp_path / "other.html").write_text(f"""
        <iframe src="{signed_in(service)}"></iframe>
        <form method="post" enctype="text/plain" action="{service.url}/v1/placements">
          <input name='{{"demand": {{"memory": 1}}, "id": "x' value='"}}'>
        </form>
        <script>
          fetch("{service.url}/v1/controller/advice/{advice["id"]}", {{
            method: "PUT", credentials: "include", body: '{{"approved": true}}'
          }}).catch(() => window.refused = true)
        </script>""")
    browser.open(other)
    browser.wait_for("window.refused")
    browser.evaluate("document.forms[0].submit()")
    browser.wait_for_text("body", "good only for reading")
    assert service.call("GET", "/v1/controller").json()["advice"][0] == advice
    assert service.hosts_of().keys() == {"p", "q", "r"}
    headers = service.call("GET", "/").headers
    assert headers["Content-Security-Policy"] == "frame-ancestors 'none'"
    assert headers["X-Frame-Options"] == "DENY"


def test_the_page_has_the_clusters_name_and_its_readers_warnings_while_they_hold(start):
    page, reader = ServedPage(start(driver=Live("ab"))), Notes()
    for holds, verdict in ((True, "Not certain"), (True, "Not certain"), (False, "Survives")):
        if holds:
            reader.warn("pools are unseen")
        reader.end_read()
        text = page.render()
        assert ("pools are unseen" in text, verdict in text_of(text, "overview")) == (holds, True)
    assert "<h1>the one cluster</h1>" in text


def test_a_file_that_nobody_rewrites_is_out_of_date(start, tmp_path):
    service = start({"hosts": [host("a"), host("b")]})
    os.utime(tmp_path / "c.json", (time.time() - 7300,) * 2)
    service.controller.step()
    said = text_of(ServedPage(service).render(), "overview")
    assert "Out of date" in said and "The data is 2 hours old" in said


def test_the_page_has_the_site_files_warnings_while_they_hold(start, tmp_path, monkeypatch):
    (site := tmp_path / "site.yaml").write_text("hosts: [{name: c, labels: {rack: r1}}]")
    monkeypatch.setenv("OS_PLACEMENT_SCHED__SITE_FILE", str(site))
    service = start({"hosts": [host("a"), host("b")]})
    assert "matches no host" in ServedPage(service).render()
    (tmp_path / "c.json").write_text(json.dumps({"hosts": list(map(host, "abc"))}))
    service.controller.step()
    assert "matches no host" not in ServedPage(service).render()

    site.write_text("hosts: [{name: c, reserved: {memory: 16X}}]")
    service.set_paused(True)
    (tmp_path / "c.json").write_text(json.dumps({"hosts": [host("a")]}))
    assert "16X" in service.controller.step().reason
    assert "16X" in ServedPage(service).render()
