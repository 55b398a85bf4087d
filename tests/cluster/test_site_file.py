"""The site file: what it adds, what it refuses, and that none of it reaches the source."""

import json
import logging
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from placement_sched import (
    AntiAffinity,
    Cluster,
    Host,
    HostManager,
    Resource,
    Scheduler,
    load_cluster,
    save_cluster,
)
from placement_sched.cluster.site_overlay import SiteOverlay, with_site
from placement_sched.exceptions import InvalidInput
from placement_sched.formats.site_file import read_site_file
from placement_sched.model import Quorum

SIZE = {"cpu": 8, "memory": "64G"}
SOURCE = Cluster(
    [
        Host("n1", SIZE, labels={"room": "a"}, traits=["SSD"]),
        Host("n2", SIZE, reserved={"cpu": 1}),
        Host("n[3]", SIZE, state="offline"),
    ],
    [
        Resource("vm:90", {"memory": "4G"}, host="n1", labels={"name": "dns1", "pool": "dns"}),
        Resource("vm:91", {"memory": "4G"}, host="n2", labels={"name": "dns2", "pool": "dns"}),
        Resource("vm:10", host="n1", labels={"tag.db": "true"}),
        Resource(
            "vm:11", host="n2", labels={"tag.db": "true"}, mobility="pinned", pin_reason="usb"
        ),
    ],
    quorum=Quorum(quorate=False),
)
SITE = """\
hosts:
  - {name: "n[12]", labels: {rack: r1}, reserved: {memory: 32G}, traits: [UPS]}
  - {name: n2, labels: {rack: r2}}
resources:
  - {match: {tag.db: "true"}, mobility: evacuate-only, pin_reason: a database}
  - {id: "vm:9*", expendable: true}
rules:
  - {name: dns, type: anti-affinity, match: {pool: dns}, across: rack}
quorum: {extra_votes: 1}
weigher: count
"""


@pytest.fixture
def site(tmp_path, configured, monkeypatch):
    """Write a site file, and return options that name it."""
    monkeypatch.chdir(tmp_path)

    def write(text=SITE):
        Path("site.yaml").write_text(text, encoding="utf-8")
        return configured(site_file=tmp_path / "site.yaml")

    return write


def by_key(cluster):
    return {h.name: h for h in cluster.hosts} | {r.id: r for r in cluster.resources}


def test_facts_merge_over_the_source(site):
    cluster = with_site(SOURCE, site())
    found = by_key(cluster)
    assert (found["n1"].labels, found["n1"].traits) == ({"room": "a", "rack": "r1"}, ("SSD", "UPS"))
    assert found["n2"].labels == {"rack": "r2"}
    assert found["n2"].reserved == {"cpu": 1, "memory": 32 << 30}
    assert found["n[3]"] == SOURCE.hosts[2]
    assert [r.id for r in cluster.resources if r.expendable] == ["vm:90", "vm:91"]
    assert found["vm:10"].mobility == "evacuate-only"
    assert found["vm:11"] == SOURCE.resources[3]  # a pin is never loosened
    assert cluster.rules == (AntiAffinity("dns", match={"pool": "dns"}, across="rack"),)
    assert (cluster.quorum, cluster.weigher) == (Quorum(1, quorate=False), "count")


SELECTIONS = {
    "a list": ("hosts: [{name: [n1, n2], votes: 2}]", ["n1", "n2"]),
    "brackets as text": ("hosts: [{name: 'n[3]', votes: 2}]", ["n[3]"]),
    "hosts by label": ("hosts: [{match: {room: a}, votes: 2}]", ["n1"]),
    "a label from an earlier entry": (
        "hosts: [{name: n2, labels: {x: 5}}, {match: {x: '>= 3'}, votes: 2}]",
        ["n2"],
    ),
    "a guest's name": ("resources: [{name: 'dns*', ha: no}]", ["vm:90", "vm:91"]),
    "every selector": ("resources: [{id: 'vm:?1', match: {pool: dns}, ha: no}]", ["vm:91"]),
    "a dead host stays dead": ("hosts: [{name: '*', state: maintenance}]", ["n1", "n2"]),
    "empty sections": ("hosts:\nrules:\n", []),
}


@pytest.mark.parametrize(("text", "changed"), SELECTIONS.values(), ids=SELECTIONS)
def test_what_an_entry_selects(site, text, changed):
    before, after = by_key(SOURCE), by_key(with_site(SOURCE, site(text)))
    assert [key for key in before if before[key] != after[key]] == changed


MISTAKES = {
    "section": ("host: []", "line 1: host: unknown key; did you mean 'hosts'?"),
    "key": ("hosts:\n- name: a\n  lables: {a: b}", "line 3: hosts[0].lables: unknown key; did"),
    "the source's own": ("resources:\n- {id: a, host: b}", "line 2: resources[0].host: unknown"),
    "no unit": (
        "hosts:\n- name: a\n  reserved:\n    memory: 32",
        "line 4: hosts[0].reserved.memory: 32 would be bytes",
    ),
    "no selector": ("hosts:\n- {votes: 2}", "line 2: hosts[0]: say which hosts"),
    "empty selector": ("resources:\n- {match: {}, ha: no}", "resources[0].match: must not be"),
    "blank selector": ("resources:\n- id:\n  name: a\n  ha: no", "resources[0].id: must not be"),
    "no fact": ("hosts:\n- {name: a}", "this entry sets nothing"),
    "state": ("hosts:\n- {name: a, state: online}", "only 'maintenance'"),
    "rule": ("rules:\n- {name: r, type: apart}", "line 2: rules[0].type"),
    "quorate": ("quorum: {quorate: true}", "quorum.quorate: unknown key"),
    "a list": ("- a", "not a site file"),
    "too many": ("hosts:\n" + "- {name: 'a*', votes: 2}\n" * 1001, "limit of 1,000 patterns"),
}


@pytest.mark.parametrize(("text", "message"), MISTAKES.values(), ids=MISTAKES)
def test_a_mistake_is_located(site, text, message):
    with pytest.raises(InvalidInput, match=r"site\.yaml: ") as caught:
        with_site(SOURCE, site(text))
    assert message in str(caught.value)


def test_each_warning_is_given_once_for_each_version_of_the_file(site, caplog):
    text = """\
hosts: [{name: "m*", votes: 2}]
resources: [{id: "vm:11", mobility: free}]
rules: [{name: r, type: affinity, match: {pool: web}}]
"""
    conf = site(text)
    with caplog.at_level(logging.WARNING):
        for _ in range(3):
            assert by_key(with_site(SOURCE, conf))["vm:11"].mobility == "pinned"
    assert [message.partition("site.yaml: ")[2] for message in caplog.messages] == [
        "line 1: hosts[0]: matches no host",
        "line 2: resources[0].mobility: cannot free vm:11, which its source gives as pinned",
        "line 3: rules[0]: matches no resource",
    ]
    Path("site.yaml").write_text("hosts: [{name: n1, votes: 3}]")
    assert with_site(SOURCE, conf).hosts[0].votes == 3


def test_a_store_shows_the_facts_and_never_holds_them(site, tmp_path):
    url, conf = f"sqlite:///{tmp_path}/state.db", site()
    save_cluster(SOURCE, url)
    with HostManager.open(url, conf) as manager:
        assert manager.snapshot() == load_cluster(url, conf) == with_site(SOURCE, conf)
        assert Scheduler(manager).select(Resource("new", {"memory": "28G"})).host == "n1"
        with pytest.raises(Exception, match="28 GiB free"):
            Scheduler(manager).select(Resource("new", {"memory": "29G"}))
        manager.report_host("n1", labels={"row": "7"})
        manager.update_resource("vm:90", state="stopped")
        with pytest.raises(InvalidInput, match="change it there"):
            manager.remove_rule("dns")
        Path("site.yaml").write_text("hosts: [{name: n2, votes: 3}]")
        assert (manager.host("n2").votes, manager.host("n2").labels) == (3, {})
        assert manager.snapshot().rules == ()
    stored = load_cluster(url)
    assert by_key(stored) == by_key(SOURCE) | {
        "n1": Host("n1", SIZE, labels={"room": "a", "row": "7"}, traits=["SSD"]),
        "vm:90": Resource.from_dict(SOURCE.resources[0].to_dict() | {"state": "stopped"}),
    }
    assert (stored.rules, stored.weigher, stored.quorum) == ((), None, SOURCE.quorum)


def test_saving_over_the_source_leaves_the_facts_out_and_a_copy_has_them(site, cli):
    site()
    save_cluster(SOURCE, "c.yaml")
    place = ["place", "c.yaml", "--site", "site.yaml", "--memory", "1G", "--id", "vm:99", "--save"]
    assert cli(*place, "copy.yaml").code == cli(*place, "c.yaml").code == 0
    *old, new = (saved := load_cluster("c.yaml")).resources
    assert Cluster(saved.hosts, old, saved.rules, quorum=saved.quorum) == SOURCE
    assert (saved.weigher, new.expendable) == (None, False)
    assert load_cluster("copy.yaml") == load_cluster("c.yaml", site())


LABELS = st.dictionaries(st.sampled_from("xy"), st.sampled_from("12"))
FACTS = st.fixed_dictionaries(
    {"labels": LABELS},
    optional={
        "requires": st.lists(st.sampled_from("AB"), unique=True),
        "demand": st.dictionaries(st.sampled_from(["cpu", "gpu"]), st.integers(0, 2)),
        "mobility": st.sampled_from(["free", "evacuate-only", "pinned"]),
        "ha": st.booleans(),
    },
)


@given(FACTS, st.lists(st.tuples(LABELS, FACTS), max_size=3))
def test_lifting_gives_back_the_source(tmp_path_factory, own, entries):
    path = tmp_path_factory.getbasetemp() / "drawn.json"
    listed = [{"id": "*", **({"match": match} if match else {}), **f} for match, f in entries]
    path.write_text(json.dumps({"resources": listed}))
    overlay, source = SiteOverlay(read_site_file(path)), Resource("r", **own)
    assert overlay.lifted(overlay.over(source), source) == source


def test_the_option_counts_from_its_ini_file_and_the_flag_wins(site, cli, tmp_path):
    site("hosts: [{name: n1, reserved: {cpu: 1}}]")
    save_cluster(SOURCE, "c.yaml")
    Path("etc").mkdir()
    Path("etc/site.yaml").write_text("hosts: [{name: n1, reserved: {cpu: 2}}]")
    Path("etc/a.conf").write_text("[placement_sched]\nsite_file = site.yaml\n")
    Path("b.conf").write_text("[placement_sched]\novercommit = cpu:1\n")

    def limit(*flags):
        hosts = cli("show", "c.yaml", "--format=json", *flags).json["hosts"]
        return hosts[0]["limit"]["cpu"]

    assert limit("--config-dir", "etc") == 24
    assert limit("--config-file", "etc/a.conf", "--config-file", "b.conf") == 6
    assert limit("--config-dir", "etc", "--site", "site.yaml") == 28


def test_a_file_for_an_earlier_release_opens_whole(configured, caplog):
    """It uses every selector and fact of that release, which wrote `merged.json` itself."""
    folder = Path(__file__).with_name("released")
    merged = load_cluster(folder / "source.yaml", configured(site_file=folder / "site.yaml"))
    assert merged.to_dict() == json.loads((folder / "merged.json").read_text())
    assert caplog.messages == []
