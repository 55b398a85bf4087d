"""The page in Chromium."""

import re

import pytest

from placement_sched import Cluster, Host, HostManager, Resource, Scheduler
from placement_sched.report import render_report
from tests.report.samples import NOW, large, troubled

pytestmark = pytest.mark.xdist_group("chromium")

MARK = "\"'></style></script></title><img src=x onerror=alert(1)>{{7*7}}&amp;\u202e"
SHOWN = "[...document.querySelectorAll('#host-list > :not([hidden])')]"
NAMES = f"{SHOWN}.map(host => host.querySelector('b').textContent)"


@pytest.fixture
def show(browser, tmp_path):
    def open_page(sample, title="Cluster", seconds=20, **how):
        cluster, plan = sample
        scheduler = Scheduler(HostManager(cluster))
        page = render_report(
            scheduler, plan=plan, title=title, notes=[title], time_limit=seconds, now=NOW
        )
        (tmp_path / "page.html").write_text(page, encoding="utf-8")
        browser.open(tmp_path / "page.html", **how)
        return browser.evaluate

    yield open_page
    browser.evaluate("localStorage.clear()")


def test_names_stay_text_and_nothing_is_fetched(show, browser):
    tags = "[...document.querySelectorAll('*')].map(e => e.tagName + e.getAttributeNames())"
    plain = show(troubled())(tags)
    ask = show(troubled(MARK), MARK)
    assert ask(tags) == plain
    spelled = MARK.replace("\u202e", "\\u202e")
    assert ask(NAMES) == [f"node{n}{spelled}" for n in (1, 2, 10)]
    assert ask("document.title").startswith(spelled)
    urls = [sent["request"]["url"] for sent in browser.heard("Network.requestWillBeSent")]
    assert [url.rpartition("/")[2] for url in urls if url != "data:,"] == ["page.html"]
    assert browser.heard("Log.entryAdded") == browser.heard("Runtime.exceptionThrown") == []


def luminance(colour):
    channels = [int(part) / 255 for part in re.findall(r"\d+", colour)[:3]]
    linear = [c / 12.92 if c <= 0.04045 else ((c + 0.055) / 1.055) ** 2.4 for c in channels]
    return 0.2126 * linear[0] + 0.7152 * linear[1] + 0.0722 * linear[2] + 0.05


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_all_text_has_contrast_and_the_switch_works(show, scheme):
    ask = show(troubled(), scheme=scheme)
    background = "getComputedStyle(document.body).backgroundColor"
    ground = luminance(ask(background))
    assert (ground < 0.5) == (scheme == "dark")
    colours = ask("[...document.querySelectorAll('main *')].map(e => getComputedStyle(e).color)")
    for ink in map(luminance, set(colours)):
        assert max(ink / ground, ground / ink) >= 4.5
    ask("document.getElementById('theme').click()")
    assert (luminance(ask(background)) < 0.5) == (scheme == "light")


def test_an_overload_shows_without_colour(show):
    ask = show(large(20), seconds=0)
    after = "getComputedStyle(document.querySelector('{}'), '{}').content".format
    assert ask(after(".meter.over b", "::after")) == '" over"'
    assert ask(after(".map .over", "::before")) == '"!"'


def test_the_theme_outlasts_a_reload(show, browser):
    show(troubled())
    browser.click("#theme")
    assert show(troubled())("getComputedStyle(document.documentElement).colorScheme") == "dark"


def test_sort_and_links(show, browser):
    ask = show(large(20), seconds=0)
    browser.click(".map a")
    assert ask("document.getElementById('h-compute-0000').open")
    browser.tab_to("#h-compute-0000 a")
    browser.press("Enter")
    assert browser.text(".hit").startswith("holds pair-0")
    ask("document.getElementById('order').focus()")
    browser.press("ArrowDown")
    assert ask(NAMES)[:2] == ["compute-0011", "compute-0003"]


def crowd():
    guests = [
        Resource(f"vm:{n}", host=f"h{n % 20}", labels={"name": f"web{n}", "team": f"t{n}"})
        for n in reversed(range(200))
    ]
    rule = {"name": "webs", "type": "spread", "resources": [each.id for each in guests]}
    hosts = [Host(f"h{n}", labels={"rack": f"r{n}"}) for n in range(20)]
    return Cluster(hosts, [*guests, Resource("homeless", ha=False)], [rule]), None


SEARCHES = {
    "WEB1": "resource web1 on h1 vm:1 · HA · team=t1 webs: Keep even by host, within 1 holds",
    "team=t7": "resource web7 on h7",
    "t19": "resource web19 on h19",
    "homeless": "resource homeless · Not placed no HA",
    "h1": "host h1 10 resources",
    "r3": "host h3",
    "no such thing": "Nothing matches.",
}


@pytest.mark.parametrize("width", [1280, 380])
def test_the_exact_match_comes_first_and_in_sight(show, browser, width):
    ask = show(crowd(), seconds=0, width=width)
    for wanted, first in SEARCHES.items():
        browser.type("#search", wanted)
        assert browser.text("#results li").startswith(first)
        assert 0 < ask("document.querySelector('#results li').getBoundingClientRect().bottom") < 500
    browser.type("#search", "web")
    browser.click("#results button")
    assert ask("document.querySelectorAll('#results b').length") == 100
    browser.type("#search", "web177")
    browser.click("#results a")
    browser.wait_for_text("[open] .hit", "web177")
    assert "web199" not in browser.text("#r-webs")
    browser.click("#r-webs summary")
    assert "web199" in browser.text("#r-webs")


def test_it_reads_on_a_phone_without_scripts(show):
    ask = show(troubled("-with-a-rather-long-name" * 3), width=380, scripts=False)
    assert ask("document.documentElement.scrollWidth") == 380
    cells = "[...document.querySelectorAll('#rules td')].map(e => e.getBoundingClientRect().right)"
    assert max(ask(cells)) <= 380
    assert not ask("document.getElementById('search').checkVisibility()")
    assert "112%" in ask("document.getElementById('plan').innerText")


def test_no_box_clips_what_is_in_it(show):
    ask = show(large(40, 2), seconds=0, height=2400)
    clipped = (
        "e => getComputedStyle(e).overflowY != 'visible' && e.scrollHeight > e.clientHeight + 1"
    )
    assert ask(f"[...document.querySelectorAll('main *')].filter({clipped}).length") == 0
