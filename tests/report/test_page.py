"""What the page says, and the command that writes it."""

import html
import os
import re
import shutil
import time
from pathlib import Path

import pytest

from placement_sched import Cluster, Host, HostManager, Resource, Scheduler, save_cluster
from placement_sched.control import ControlAction, Round
from placement_sched.planning import Headroom, Move, Plan, evacuate, save_plan
from placement_sched.report import render_report
from placement_sched.report.activity import Activity
from placement_sched.report.hosts import Meter
from placement_sched.report.page import render_page
from placement_sched.report.room import RoomLeft
from placement_sched.report.source import name_of
from placement_sched.report.survey import Survey
from tests.report.samples import NOW, large, lease, troubled, with_providers

EXAMPLES = Path(__file__).parents[2] / "examples"


def text_of(page, section=None):
    if section:
        page = re.search(f'<section id="{section}"[^>]*>(.*?)</section>', page, re.DOTALL)[1]
    return " ".join(html.unescape(re.sub("<[^>]*>", " ", page)).split())


def render(cluster, **options):
    return render_report(Scheduler(HostManager(cluster)), now=NOW, **options)


@pytest.fixture(scope="module")
def page():
    cluster, plan = troubled()
    return render(cluster, plan=plan)


SAYS = [
    (None, "3 hosts (2 online), 5 resources, 3 rules"),
    ("overview", "memory 56% 36 / 64 GiB"),
    ("overview", "Is it safe? At risk before the plan"),
    ("overview", "with no room kept for a loss"),
    ("overview", "Run 'repair' to plan"),
    ("overview", "1 of 2 possible losses would strand db. Remove what pins"),
    ("hosts", "cpu 25% 8 / 32 memory 112% 36 / 32 GiB"),
    ("hosts", "db 4 24 GiB HA home pinned (local disk) web1 front 2 4 GiB HA apart rack=r1"),
    ("hosts", "20 GiB memory measured"),
    ("hosts", "node10 maintenance"),
    ("hosts", "Not placed 1 resource"),
    ("rules", "error node1 is overloaded"),
    ("rules", "broken apart Keep apart web1 (front), web2 holds home Keep on node1 db disabled"),
    ("losses", "yes node2 pinned Remove what pins"),
    ("losses", "fatal Losing node1 strands"),
    ("plan", "Wave 1 · 1 move web2 node1 → node2 a reason restart Wave 2"),
    ("plan", "node1 1 leaves, 1 arrives cpu 25% → 19% memory 112% → 88%"),
    ("leases", "past ended 1 host (node10) 10 Mar 2030, 09:30 to 12 Mar 2030, 09:30"),
    ("leases", "course active 2 slots of 1 GiB memory (node2)"),
    ("leases", "next upcoming"),
]


@pytest.mark.parametrize(("section", "words"), SAYS)
def test_it_says(page, section, words):
    assert words in text_of(page, section)


def test_leases_lie_along_one_axis(page):
    assert re.findall(r"--from:([\d.]+);--to:([\d.]+)", page) == [
        ("0", "0.2"),
        ("0.3", "0.6"),
        ("0.7", "1"),
    ]
    assert "--now:0.4" in page


@pytest.mark.parametrize("days", [(0, 0.0001), (0, 0.5), (-900, -800), (1, 2_000_000)])
def test_the_axis_has_a_few_ticks_at_any_scale(days):
    leases = [lease("l", *days, type="hosts", hosts=["a"])]
    page = render(Cluster.from_dict({"hosts": [{"name": "a"}], "leases": leases}))
    assert 1 <= page.count('style="--at:') <= 8


@pytest.mark.parametrize(
    ("used", "limit", "percent", "level"),
    [(1000, 1000, "100%", "high"), (1001, 1000, "101%", "over"), (1, 0, "no room", "over")],
)
def test_an_overload_never_rounds_away(used, limit, percent, level):
    meter = Meter("cpu", used, limit, limit)
    assert (meter.percent, meter.level) == (percent, level)


def racks(**own):
    hosts = [Host(n, {"cpu": 1}, labels={"rack": f"r{ord(n) // 99}"}) for n in "abc"]
    return Cluster(hosts, [Resource(n * 2, {"cpu": 1}, host=n, **own) for n in "abc"])


LOSSES = {
    "safe": (racks(), {}, "yes a, b, c"),
    "by rack": (racks(), {"by": "rack"}, "yes rack=r0, rack=r1"),
    "two at once": (racks(), {"lose": 2}, "yes 3 of 3 cases"),
    "all racks": (racks(), {"lose": 2, "by": "rack"}, "fatal Losing rack=r0, rack=r1 strands"),
    "no time": (racks(), {"time_limit": 0}, "not proved a, b, c"),
    "sizes unknown": (racks(demand_unknown=True), {}, "not proved a, b, c"),
    "one in doubt": (
        racks().edited({"gaps": [{"text": "unseen", "about": "data", "resources": ["aa"]}]}),
        {},
        "yes b, c not proved a",
    ),
    "only the quorum": (
        Cluster([Host("a"), Host("b")], quorum={"extra_votes": 0}),
        {},
        "Losing b stops the cluster",
    ),
    "no hosts": (Cluster(), {}, "no host to lose"),
}


@pytest.mark.parametrize(("cluster", "options", "words"), LOSSES.values(), ids=LOSSES)
def test_losses(cluster, options, words):
    assert words in text_of(render(cluster, **options), "losses")


def pair(size="2G", quorum=None, **own):
    hosts = [Host(name, {"memory": "8G"}) for name in "ab"]
    resources = [Resource("x", {"memory": size}, host="a", labels={"name": "db"}, **own)]
    return Cluster(hosts, resources, quorum=quorum)


OPENINGS = {
    "safe": (pair(), ["Survives", "3 more of 2 GiB memory", "room kept for the", "Nothing needs"]),
    "nothing restarts it": (
        pair(ha=False),
        ["Partly", "Nothing restarts 1 resource: x (db)", "Put them under HA"],
    ),
    "no quorum after a loss": (pair(quorum={"extra_votes": 0}), ["At risk", "7 more", "arbiter"]),
    "its data dies": (pair(local_data=True), ["At risk", "replicate it"]),
    "sizes unknown": (pair(demand_unknown=True), ["Not proved"]),
    "full": (pair("7G"), ["Survives", "0 more of 7 GiB", "Add hosts", "a is nearly full"]),
    "no hosts": (Cluster(), ["No host is online", "The cluster has no hosts"]),
    "a caveat": (pair().replaced(caveats=["pools are unseen"]), ["Not certain", "1 caveat"]),
    "a gap": (pair().edited({"gaps": [{"text": "hidden"}]}), ["Not proved", "1 gap"]),
    "in trouble now": (pair(error="HA error"), ["Needs repair", "1 error"]),
}


@pytest.mark.parametrize(("cluster", "words"), OPENINGS.values(), ids=OPENINGS)
def test_it_opens_with_safety_room_and_what_to_do(cluster, words):
    said = text_of(render(cluster), "overview")
    assert [word for word in words if word not in said] == [], said
    assert ("Survives" in said) == ("Survives" in words)
    assert ("Nothing needs" in said) == ("Nothing needs" in words)


@pytest.mark.parametrize("source", ["c.yaml", "proxmox"])
def test_an_old_source_is_called_old(cli, tmp_path, source):
    save_cluster(pair(), tmp_path / "c.yaml")
    shutil.copytree(EXAMPLES / "proxmox", tmp_path / "proxmox", copy_function=shutil.copy)
    then = time.time() - 30.5 * 86400
    for file in (tmp_path / "c.yaml", *tmp_path.glob("proxmox/*.json")):
        os.utime(file, (then, then))
    cli("report", tmp_path / source, "--output", tmp_path / "p.html", "--time-limit", 1)
    said = text_of((tmp_path / "p.html").read_text(encoding="utf-8").partition("<script>")[0])
    assert "The data is 30 days old" in said and "Is it safe? Out of date" in said
    assert "Nothing needs doing" not in said


def test_the_verdict_after_a_drain_stands_beside_the_present_one():
    scheduler = Scheduler(HostManager(pair()))
    page = render_report(scheduler, plan=evacuate(scheduler, ["a"]))
    assert "Survives before the plan At risk after the plan" in text_of(page, "overview")
    assert "The plan makes 1 loss fatal" in text_of(page, "overview")
    assert "fatal Losing b strands x (db)" in text_of(page, "plan")
    assert 'good">complete' not in page


@pytest.mark.parametrize(
    ("count", "at_most", "words"),
    [(0, 900, "? more of 1 cpu the time ran out; at most 900"), (7, None, "7+ more of 1 cpu the")],
)
def test_a_count_that_ran_out_of_time_says_so(count, at_most, words):
    survey = Survey(Scheduler(HostManager(pair())), 1, None, 1)
    survey.room = RoomLeft([("1 cpu", Headroom(count, {}, at_most, "memory", True, ()))], 1)
    said = text_of(render_page(survey, "Lab"), "overview")
    assert words in said and "limited by" not in said


@pytest.mark.parametrize(
    ("own", "mode", "word"),
    [
        ({}, "migrate", "live"),
        ({"state": "stopped"}, "migrate", "stopped"),
        ({}, "relocate", "restart"),
    ],
)
def test_a_move_is_shown_as_it_would_be_made(own, mode, word):
    page = render(pair(**own), plan=Plan("complete", [Move("x", "a", "b", 1, mode)]))
    assert f"db x a → b {word}" in text_of(page, "plan")


def zoned(rule, **more):
    """Three members in zone z1, of which one is stopped, and an empty zone z2."""
    hosts = [Host(n, {"cpu": 8}, labels={"zone": f"z{1 + (n == 'c')}"}) for n in "abc"]
    members = [
        Resource(f"w{n}", {"cpu": 2}, host=host, state=state, labels={"app": "web", "shard": n})
        for n, host, state in (("1", "a", "running"), ("2", "b", "running"), ("3", "b", "stopped"))
    ]
    return Cluster(hosts, members, [{"name": "r", "match": {"app": "web"}} | rule], **more)


KINDS = {
    "spread": ({"type": "spread", "across": "zone"}, "broken r Keep even by zone, within 1"),
    "across": ({"type": "affinity", "across": "zone"}, "holds r Keep together, in one zone"),
    "between": (
        {"type": "anti-affinity", "across": "zone", "between": "shard"},
        "broken r Keep at most 1 shard value per zone",
    ),
    "quota": ({"type": "quota", "limit": {"cpu": 8}}, "holds r Keep within 8 cpu · 6 cpu in use"),
    "over quota": ({"type": "quota", "limit": {"cpu": 4}}, "over quota r"),
    "budget": (
        {"type": "disruption-budget", "max_unavailable": 1},
        "used up r Keep at most 1 unavailable · 1 unavailable now app=web: w1, w2, w3",
    ),
}


@pytest.mark.parametrize(("rule", "words"), KINDS.values(), ids=KINDS)
def test_each_kind_of_rule(rule, words):
    assert words in text_of(render(zoned(rule), time_limit=0), "rules")


def test_what_a_gap_hides_is_not_vouched_for():
    gaps = [{"text": "guests are hidden", "hosts": ["c"]}]
    page = render(zoned(KINDS["quota"][0], gaps=gaps), time_limit=0)
    assert "gap guests are hidden" in text_of(page) and "in doubt r" in text_of(page, "rules")
    assert "c may hold more" in text_of(page, "hosts") and "Nothing is on" not in page


def test_taints_and_claims_are_marked():
    claim = {"placement_sched.claim": str(NOW.timestamp() + 900)}
    guest = Resource("new", {"cpu": 1}, host="g", tolerates=["gpu"], labels=claim)
    page = render(Cluster([Host("g", {"cpu": 2}, taints=["gpu"])], [guest]))
    assert "0 resources, 1 claim" in text_of(page) and "taint gpu" in text_of(page, "hosts")
    said = "claim its guest does not run yet, expires 14 Mar 2030, 09:45 UTC, tolerates gpu"
    assert said in text_of(page, "hosts")


def test_a_cluster_that_nothing_limits_still_gets_its_page(configured):
    scheduler = Scheduler(HostManager(pair(), configured(disabled_filters="capacity")))
    assert "How much room is left? Not worked out" in text_of(render_report(scheduler), "overview")


def test_providers_are_shown_under_their_host_or_as_shared():
    said = text_of(render(with_providers()), "hosts")
    assert "gpu0 under numa0 · A100 gpu 60% 0.6 / 1" in said and "card: gpu0; root: ceph" in said
    assert "Shared providers ceph 1 TiB free of 4 TiB · all hosts disk 50% 1 / 2 TiB" in said


def action(status, mode="migrate", resource="x"):
    return ControlAction(NOW, "repair", resource, None, "a", "b", mode, "a is hot", status)


RESTART = action("advised", "relocate")
ACTIVITIES = {
    "the newest first": (
        Round(NOW, "idle", "all is well"),
        [action("advised"), action("moved"), action("failed", resource="<i>y</i>")],
        "Recent actions failed <i>y</i> a → b 14 Mar 2030, 09:30 UTC · a is hot "
        "moved x a → b 14 Mar 2030, 09:30 UTC · a is hot The buttons",
    ),
    "advice that no longer applies": (
        Round(NOW, "idle", "all is well"),
        [action("advised")],
        "withdrawn x a → b 14 Mar 2030, 09:30 UTC · no longer advised",
    ),
    "a restart": (
        Round(NOW, "advised", "1 move", (RESTART,)),
        [RESTART],
        "advised x a → b restart a is hot The buttons",
    ),
    "held back": (
        Round(NOW, "waiting", "x should move, but the cluster would not survive"),
        [],
        "holding back x should move, but the cluster would not survive.",
    ),
}


@pytest.mark.parametrize(("last", "history", "words"), ACTIVITIES.values(), ids=ACTIVITIES)
def test_what_the_controller_does_is_told_as_it_is(last, history, words):
    survey = Survey(Scheduler(HostManager(pair(), clock=lambda: NOW)), 1, None, 1)
    page = render_page(survey, "Lab", activity=Activity("advising", False, last, (), history))
    assert "0 rules · data from 14 Mar 2030, 09:30 UTC" in text_of(page)
    assert words in text_of(page, "activity")
    assert ("Nothing needs doing" in page) == (last.status == "idle")


def test_a_stale_plan_is_called_so():
    plan = Plan("complete", [Move("aa", "b", "c"), Move("gone", "x", "y")]).to_dict()
    said = text_of(render(racks(), plan=plan), "plan")
    assert (
        said.startswith("Plan stale")
        and "no longer fits" in said
        and "it is now on a blocked" in said
    )


def test_a_drain_that_would_leave_a_newcomer_behind_is_stale():
    page = render(pair(), plan=Plan("complete", emptied=["a"]))
    assert text_of(page, "plan").startswith("Plan: empty a stale")


def test_what_a_plan_strands_is_listed_and_the_manager_is_untouched():
    cluster = racks(mobility="pinned")
    scheduler = Scheduler(HostManager(cluster))
    said = text_of(render_report(scheduler, plan=evacuate(scheduler, ["a"])), "plan")
    assert "Plan: empty a impossible" in said and "stranded aa" in said
    assert scheduler.manager.snapshot() == cluster


def test_a_dead_host_has_no_figures_rather_than_an_overload():
    cluster = Cluster([Host("a", state="unknown")], [Resource("x", {"cpu": 1}, host="a")])
    assert "a unknown 1 resource No figures" in text_of(render(cluster), "hosts")


@pytest.mark.slow
def test_thirty_thousand_resources_fit_in_five_mib():
    cluster, plan = large(1000)
    page = render(cluster, plan=plan, time_limit=0)
    assert len(page.encode()) < 5 << 20
    assert set(re.findall(r"<tr><td>([\w-]+)<td>", page)) == {r.id for r in cluster.resources}
    assert page.count('<tr id="r-') == len(cluster.rules)


def test_the_command(cli, tmp_path):
    output, plan = tmp_path / "page.html", tmp_path / "plan.json"
    save_plan(Plan("complete", [Move("vm:110", "pve1", "pve8")]), plan)
    done = cli(
        "report",
        EXAMPLES / "proxmox",
        "--output",
        output,
        "--plan",
        plan,
        "--format=json",
        "--add-host",
        "pve8",
        "--time-limit",
        1,
    )
    assert (done.code, done.json["bytes"]) == (0, output.stat().st_size)
    said = text_of(output.read_text(encoding="utf-8"))
    assert (
        "proxmox 9 hosts" in said
        and "What if: this is the cluster" in said
        and "web1 vm:110 pve1 → pve8" in said
    )


def test_the_readers_warnings_are_on_the_page(cli, tmp_path):
    save_cluster(pair(), file := tmp_path / "c.yaml")
    (site := tmp_path / "site.yaml").write_text("resources: [{id: gone, expendable: true}]")
    done = cli("report", file, "--site", site, "--output", tmp_path / "page.html")
    said = text_of((tmp_path / "page.html").read_text(encoding="utf-8"))
    assert done.err.partition("warning: ")[2].splitlines()[0] in said and "Not certain" in said


@pytest.mark.parametrize(
    ("arguments", "why"),
    [
        (["--output", "c.yaml"], "would overwrite"),
        (["--output", "no/page.html"], "cannot write"),
        (["--output", "page.html", "--plan", "c.yaml"], "not a plan"),
        (["--output", "page.html", "--by", "rak"], "did you mean 'rack'"),
    ],
)
def test_bad_input_writes_nothing(cli, tmp_path, monkeypatch, arguments, why):
    monkeypatch.chdir(tmp_path)
    save_cluster(racks(), "c.yaml")
    before = Path("c.yaml").read_text()
    done = cli("report", "c.yaml", *arguments)
    assert (done.code, [path.read_text() for path in tmp_path.iterdir()]) == (2, [before])
    assert why in done.err


@pytest.mark.parametrize(
    ("source", "title"),
    [
        ("/home/ann/prod.yaml", "prod.yaml"),
        ("postgresql+psycopg://ann:p@ss/w?@db:5432/state?password=x", "db:5432/state"),
        ("https://root@pam!t=secret@pve:8006/", "pve:8006"),
        ("sqlite:////home/ann/state.db", "state.db"),
    ],
)
def test_the_title_gives_nothing_away(source, title):
    assert name_of(source) == title
