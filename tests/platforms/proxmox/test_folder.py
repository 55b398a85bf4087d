"""HA files and tags."""

import pytest

from placement_sched import Affinity, AntiAffinity, HostAffinity, HostManager, load_cluster
from placement_sched.exceptions import InvalidInput
from placement_sched.platforms.proxmox import dump
from tests.platforms.proxmox.rows import NODES, by_key, guest_row

ROWS = [*NODES, guest_row("vm:100", "a"), guest_row("vm:101", "b"), guest_row("ct:102", "c")]
PAIR = ["vm:100", "vm:101"]
HOME = "node-affinity: r\n\tresources vm:100\n\tnodes a\n"


def tie(name, affinity, *numbers):
    members = ",".join(f"vm:{number}" for number in numbers)
    return f"resource-affinity: {name}\n\taffinity {affinity}\n\tresources {members}\n\n"


RULES = {
    "together": (tie("r", "positive", 100, 101), Affinity("r", PAIR)),
    "apart": (tie("r", "negative", 100, 101), AntiAffinity("r", PAIR)),
    "not strict by default": (HOME, HostAffinity("r", ["vm:100"], ["a"], strict=False)),
    "a lone key is 1": (HOME + "\tstrict\n", HostAffinity("r", ["vm:100"], ["a"])),
    "disabled": (
        HOME + "\tdisable 1",
        HostAffinity("r", ["vm:100"], ["a"], strict=False, enabled=False),
    ),
    "negative": (
        HOME + "\taffinity negative\n\tstrict 1",
        HostAffinity("r", ["vm:100"], ["a"], avoid=True),
    ),
    "separators and comments": (
        "# x\nnode-affinity: r\n\t# y\n\tresources vm:100; vm:101 vm:100\n\tnodes a:2, b\n"
        "\tcomment a%3A b: c\n",
        HostAffinity("r", PAIR, {"a": 2, "b": 0}, strict=False),
    ),
}


@pytest.mark.parametrize(("text", "rule"), RULES.values(), ids=RULES)
def test_rules(read, caplog, text, rule):
    assert read(ROWS, rules_cfg=text).rules == (rule,)
    assert "rules.cfg" not in caplog.text


DROPPED = {
    "unknown key": (HOME + "\tstrikt 1", 1, "line 4: dropping the unknown key 'strikt'; did you"),
    "repeated key": (HOME + "\tnodes b", 1, "line 4: dropping the repeated key 'nodes'"),
    "trailing comment": (HOME + "\tstrict 1 # yes", 1, "line 4: dropping 'strict'"),
    "bare number": (HOME.replace("vm:100", "100"), 0, "'100' is not an id such as vm:100"),
    "no affinity": ("resource-affinity: r\n\tresources vm:100,vm:101", 0, "lacks 'affinity'"),
    "unknown type": ("colocation: x\n\tstrict 1\n\n" + HOME, 1, "unknown type 'colocation'"),
}


@pytest.mark.parametrize(("text", "kept", "warning"), DROPPED.values(), ids=DROPPED)
def test_what_proxmox_drops_is_dropped_with_a_warning(read, caplog, text, kept, warning):
    rules = read(ROWS, rules_cfg=text).rules
    assert rules == (HostAffinity("r", ["vm:100"], ["a"], strict=False),) * kept
    assert warning in caplog.text


BAD = {
    "key after an empty line": ("rules_cfg", HOME + "\n\tstrict 1", "line 5: 'strict 1' is in no"),
    "repeated rule": ("rules_cfg", HOME + "\n" + HOME, "line 5: .*'r' is repeated"),
    "name of two rules": ("rules_cfg", HOME + "\n" + tie("r", "positive", 1, 2), "line 5: rule"),
    "no id": ("rules_cfg", "node-affinity:\n", "line 1: the id of this section"),
    "guest without a number": ("resources_cfg", "vm: web\n", "line 1: 'vm:web' is not an id"),
    "cut short": ("manager_status", '{"node_status": {', "line"),
    "wrong shape": ("manager_status", {"service_status": {"vm:100": 1}}, "service_status.vm:100"),
}


@pytest.mark.parametrize(("name", "content", "message"), BAD.values(), ids=BAD)
def test_bad_files_are_named(read, name, content, message):
    with pytest.raises(InvalidInput, match=f"{name.replace('_cfg', '.cfg')}: .*{message}"):
        read(ROWS, **{name: content})


def test_a_folder_without_the_dump_says_how_to_take_it(tmp_path):
    (tmp_path / "rules.cfg").touch()
    with pytest.raises(InvalidInput, match=r"has no resources\.json.*pvesh get"):
        load_cluster(tmp_path)


def test_two_candidates_for_one_file(read):
    with pytest.raises(InvalidInput, match=r"could be rules\.cfg"):
        read(ROWS, rules_cfg=HOME, **{"rules.cfg.txt": ""})


def test_an_oversized_file(read, monkeypatch):
    monkeypatch.setattr(dump, "MAX_CONFIG_BYTES", 10)
    with pytest.raises(InvalidInput, match="over the size limit"):
        read(ROWS, rules_cfg=HOME)


def test_groups_become_rules(read):
    cluster = read(
        ROWS,
        groups_cfg="group: g\n\tnodes a:2,b\n\trestricted 1\n\tnofailback 1\n\n"
        "group: idle\n\tnodes c",
        resources_cfg="vm: 100\n\tgroup g\n\nvm: 101\n\tstate ignored\n\n"
        "ct: 102\n\tauto-rebalance 0",
    )
    assert cluster.rules == (HostAffinity("ha-group-g", ["vm:100"], {"a": 2, "b": 0}),)
    assert [(r.ha, r.failback, r.mobility) for r in cluster.resources] == [
        (True, False, "free"),
        (False, True, "free"),
        (True, True, "evacuate-only"),
    ]


GAPS = {
    "groups.cfg": ({"resources_cfg": "vm: 100\n\tgroup g"}, "is groups.cfg missing"),
    "resources.cfg": ({"groups_cfg": "group: g\n\tnodes a"}, "without resources.cfg"),
    "hidden guest": ({"resources_cfg": "vm: 999"}, "HA manages vm:999"),
    "disarmed": ({"manager_status": {"disarm": {"mode": "freeze"}}}, "HA is disarmed"),
    "second balancer": ({"datacenter_cfg": "crs: ha-auto-rebalance=1"}, "automatic rebalancing"),
    "unknown mode": (
        {"datacenter_cfg": "crs: ha=magic"},
        "line 1: the crs mode 'magic' is not one",
    ),
}


@pytest.mark.parametrize(("files", "warning"), GAPS.values(), ids=GAPS)
def test_gaps_are_warned_of(read, caplog, files, warning):
    read(ROWS, **files)
    assert warning in caplog.text


@pytest.mark.parametrize("nested", [False, True], ids=["file", "API answer"])
def test_manager_status(read, nested):
    status = {
        "node_status": {"a": "maintenance", "b": "online", "c": "online"},
        "node_request": {"c": {"maintenance": 1}, "b": {}},
        "service_status": {
            "vm:100": {"node": "a", "state": "migrate", "target": "b"},
            "vm:101": {"node": "b", "state": "started", "maintenance_node": "a"},
            "ct:102": {"node": "c", "state": "started", "cmd": ["relocate", "b"]},
        },
    }
    cluster = read(ROWS, manager_status={"data": {"manager_status": status}} if nested else status)
    assert [host.state for host in cluster.hosts] == ["maintenance", "online", "maintenance"]
    assert [(r.ha, r.target, r.maintenance_host, r.mobility) for r in cluster.resources] == [
        (True, "b", None, "free"),
        (True, None, "a", "free"),
        (True, "b", None, "free"),
    ]


def test_a_guest_that_arrived_before_the_manager_noticed(read):
    status = {"service_status": {"vm:101": {"node": "a", "state": "migrate", "target": "b"}}}
    resource = by_key(read(ROWS, manager_status=status).resources)["vm:101"]
    assert (resource.host, resource.target, resource.lock) == ("b", None, "migrate")


@pytest.mark.parametrize("status", ["", "{}"])
def test_idle_ha(read, status):
    assert read(ROWS) == read(ROWS, manager_status=status, rules_cfg="", resources_cfg="\n")


@pytest.mark.parametrize(
    ("text", "mode"),
    [
        ("keyboard: de\n", "basic"),
        ("crs: ha-rebalance-on-start=1", "basic"),
        ("# crs: ha=basic\ncrs: ha-rebalance-on-start=1,ha=static", "static"),
        ('crs: "ha=static"', "static"),
        ("CRS : HA = Dynamic", "dynamic"),
    ],
)
def test_crs_picks_the_weigher_unless_it_only_counts_guests(read, text, mode):
    cluster = read(ROWS, datacenter_cfg=text)
    assert (cluster.platform.facts["crs"], cluster.weigher or "basic") == (mode, mode)


def test_tags_become_rules(read, caplog):
    cluster = read(
        [
            *NODES,
            guest_row("vm:100", "a", tags="plb_affinity_x;plb_pin_a;plb_pin_B;plb_pin_z"),
            guest_row("vm:101", "a", tags="PLB_Affinity_X;plb_anti_affinity_y"),
            guest_row("vm:102", "b", tags="plb_anti_affinity_y;plb_exclude_z;plb_pin_z"),
            guest_row("vm:900", "c", tags="plb_anti_affinity_y", template=1),
        ]
    )
    assert cluster.rules == (
        AntiAffinity("plb_anti_affinity_y", match={"tag.plb_anti_affinity_y": True}),
        AntiAffinity("plb_exclude_z", match={"tag.plb_exclude_z": True}),
        HostAffinity("plb_pin_vm:100", ["vm:100"], ["a", "b"]),
        Affinity("plb_affinity_x", match={"tag.plb_affinity_x": True}),
    )
    assert {
        rule.name: [
            each.id for each in cluster.resources if rule.match.keys() <= each.labels.keys()
        ]
        for rule in cluster.rules
        if rule.match
    } == {
        "plb_anti_affinity_y": ["vm:101", "vm:102"],
        "plb_exclude_z": ["vm:102"],
        "plb_affinity_x": PAIR,
    }
    assert caplog.text.count("skipping the tag plb_pin_z") == 1


CONFLICTS = {
    "Proxmox drops both": (
        tie("p", "positive", 100, 101) + tie("n", "negative", 100, 101),
        "",
        {"p", "n"},
    ),
    "a bridge that Proxmox overlooks": (
        tie("p1", "positive", 1, 4)
        + tie("p2", "positive", 2, 3)
        + tie("p3", "positive", 3, 4)
        + tie("n", "negative", 2, 4),
        "",
        {"p1", "p2", "p3"},
    ),
    "a tag joins what HA splits": (
        tie("n", "negative", 100, 101),
        "plb_affinity_x",
        {"plb_affinity_x"},
    ),
    "a tag splits what HA joins": (
        tie("p", "positive", 100, 101),
        "plb_exclude_x",
        {"plb_exclude_x"},
    ),
    "two tags": ("", "plb_affinity_x;plb_anti_affinity_x", {"plb_affinity_x"}),
}


@pytest.mark.parametrize(("text", "tags", "disabled"), CONFLICTS.values(), ids=CONFLICTS)
def test_conflicts_are_disabled_with_a_warning(read, caplog, text, tags, disabled):
    cluster = read([*NODES, *(guest_row(sid, "a", tags=tags) for sid in PAIR)], rules_cfg=text)
    HostManager(cluster)
    assert {rule.name for rule in cluster.rules if not rule.enabled} == disabled
    assert all(caplog.text.count(f"rule {name!r} is disabled") == 1 for name in disabled)
