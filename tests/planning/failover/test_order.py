"""`failover` follows Proxmox's HA manager, and `resilience` means that failover."""

import pytest

from placement_sched import HostManager, Scheduler, load_cluster, planning, save_cluster
from placement_sched.exceptions import InvalidInput
from placement_sched.planning.planners.failover import foresee_maintenance
from placement_sched.report import render_report
from tests.planning.failover import plain_ha
from tests.planning.failover.plain_ha import nodes_rule, proxmox
from tests.planning.kit import apart, cluster, host, scheduler, together, vm

SETUPS = [("basic", "5.2.0"), ("static", "5.2.0"), ("dynamic", "5.2.0")]
SETUPS += [("basic", "4.0.7"), ("static", "5.1.1")]


@pytest.mark.parametrize(("crs", "version"), SETUPS)
def test_every_choice_and_verdict_agrees_with_the_plain_model(crs, version):
    verdicts = set()
    for seed in range(6):
        document = plain_ha.random_cluster(seed, crs, version)
        planner, fatal = scheduler(document), set()
        names = sorted(each["name"] for each in document["hosts"])
        for lost in (*([name] for name in names), names[:2]):
            result, chosen = planning.failover(planner, lost), plain_ha.recover(document, lost)
            assert result.placements == {key: node for key, node in chosen.items() if node}, seed
            harm = plain_ha.harm(document, lost)
            assert (list(result.stranded), list(result.overloaded)) == harm, seed
            assert (result.status == "unsafe") == (any(harm) or bool(result.homeless))
            fatal |= {result.lost} if result.status == "unsafe" and len(lost) == 1 else set()
            verdicts.add(any(harm))
        assert {failure.lost for failure in planning.resilience(planner).failures} == fatal
    assert verdicts == {True, False}


def after(*items, lost="A", **settings):
    return planning.failover(scheduler(proxmox(*items, **settings)), lost)


PAIR = vm("vm:1", "A"), vm("vm:2", "A")
STOPPED = {"state": "stopped"}
CHOICES = {
    "ids go in string order": (
        [vm("vm:200", "A"), vm("vm:1000", "A"), vm("ct:900", "A")],
        {"ct:900": "B", "vm:1000": "C", "vm:200": "B"},
    ),
    "a guest outside HA counts": ([PAIR[0], vm("vm:9", "B", ha=False)], {"vm:1": "C"}),
    "a stopped guest does not": ([PAIR[0], vm("vm:9", "B", **STOPPED)], {"vm:1": "B"}),
    "one in error does": ([PAIR[0], vm("vm:9", "B", error="x", **STOPPED)], {"vm:1": "C"}),
    "a stopped guest moves, and counts for that round": (
        [vm("vm:1", "A", **STOPPED), PAIR[1]],
        {"vm:1": "B", "vm:2": "C"},
    ),
    "after that round it keeps nobody out": (
        [
            vm("vm:1", "A", **STOPPED),
            PAIR[1],
            apart("vm:1", "vm:2"),
            nodes_rule("n", ["vm:1", "vm:2"], ["A", "B"]),
        ],
        {"vm:1": "B", "vm:2": "B"},
    ),
    "a group follows its first": ([*PAIR, together("vm:1", "vm:2")], {"vm:1": "B", "vm:2": "B"}),
    "a node to avoid": (
        [PAIR[0], nodes_rule("n", ["vm:1"], ["B"]) | {"avoid": True}],
        {"vm:1": "C"},
    ),
    "the node that it left for maintenance": (
        [vm("vm:1", "A", maintenance_host="C")],
        {"vm:1": "C"},
    ),
    "a move under way has ended": ([vm("vm:1", "B", target="A")], {"vm:1": "B"}),
}


@pytest.mark.parametrize(("items", "placements"), CHOICES.values(), ids=CHOICES)
def test_choices(items, placements):
    result = after(*"ABC", *items)
    assert (result.status, result.placements) == ("safe", placements)


def test_disabled_guests_and_nodes_in_maintenance_take_no_part():
    document = proxmox(
        "A", host("B", state="maintenance"), "C", vm("vm:1", "A", **STOPPED), PAIR[1]
    )
    document["platform"]["facts"]["ha.vm:1"] = "disabled"
    assert planning.failover(scheduler(document), "A").placements == {"vm:2": "C"}


GPU = {"name": "gpu", "capacity": {"gpu": 1}}
CARD = {"needs": {"card": {"demand": {"gpu": 1}}}, "assignment": {"card": ["gpu"]}}
CANNOT_START = {
    "no replica": ([*"ABC", vm("vm:1", "A", local_data=True, replicas=["C"])], "from a copy"),
    "no mapping": (
        ["A", "B", host("C", traits=["pci:gpu"]), vm("vm:1", "A", requires=["pci:gpu"])],
        "lacks the trait pci:gpu",
    ),
    "the card is taken": (
        [
            *(host(n, providers=[GPU]) for n in "ABC"),
            vm("vm:1", "A", **CARD),
            vm("vm:2", "B", **CARD),
            vm("vm:3", "C"),
        ],
        "gpu",
    ),
    "a plain device is taken": (
        [
            *({"name": name, "capacity": {"gpu": 1, "memory": "8G"}} for name in "ABC"),
            *(
                {"id": f"vm:{n}", "host": on, "demand": {"gpu": 1}}
                for n, on in ((1, "A"), (2, "B"))
            ),
            vm("vm:3", "C"),
        ],
        "gpu",
    ),
    "too few cores": (["A", host("B", cpu=4), "C", vm("vm:1", "A", cpu=8)], "installed"),
}


@pytest.mark.parametrize(("items", "words"), CANNOT_START.values(), ids=CANNOT_START)
def test_a_guest_that_is_sent_where_it_cannot_start_is_stranded(items, words):
    result = after(*items)
    assert (result.placements, result.stranded) == ({"vm:1": "B"}, ("vm:1",))
    assert words in result.reasons["vm:1"]
    assert result.after["B"] == result.before["B"]


# HA sends vm:1 to B, the node with the fewest guests, unless it counts those outside HA.
CROWDED = [*"ABC", vm("vm:1", "A", 8), vm("vm:2", "B", 10, ha=False), vm("vm:3", "B", ha=False)]
# Only by their number does B look the emptier.
COUNTED = [*"ABC", vm("vm:1", "A", 8), vm("vm:2", "B", 10), vm("vm:3", "C"), vm("vm:4", "C")]
UNKNOWNS = {
    "a new manager": (CROWDED, {}, "safe", None),
    "an old manager": (CROWDED, {"version": "5.1.1"}, "unsafe", None),
    "either": (CROWDED, {"version": None}, "unknown", "pveversion"),
    "either, and the newest does harm": (COUNTED, {"version": None}, "unsafe", None),
    "static": (COUNTED, {"crs": "static"}, "safe", None),
    "dynamic is basic to an old manager": (
        COUNTED,
        {"crs": "dynamic", "version": "5.0"},
        "unsafe",
        None,
    ),
    "dynamic without measurements": (COUNTED, {"crs": "dynamic"}, "unknown", "measured use"),
    "no crs, and it matters": (
        COUNTED,
        {"crs": None, "version": "5.0"},
        "unknown",
        "datacenter.cfg",
    ),
    "no crs, and it does not": (CROWDED[:4], {"crs": None, "version": "5.0"}, "safe", None),
    "a crs of the future": (CROWDED[:4], {"crs": "psychic"}, "unknown", "'psychic'"),
    "the same, and nothing would fit": (
        ["A", host("B", 4), vm("vm:1", "A", 8)],
        {"crs": "psychic"},
        "unsafe",
        None,
    ),
}


@pytest.mark.parametrize(("items", "settings", "status", "words"), UNKNOWNS.values(), ids=UNKNOWNS)
def test_what_is_not_known_of_the_manager(items, settings, status, words):
    result = after(*items, **settings)
    assert result.status == status
    assert [words in note for note in result.notes] == [True] * bool(words)
    verdict = planning.resilience(scheduler(proxmox(*items, **settings)))
    assert (("A",) in verdict.doubtful) == (status == "unknown")
    assert any(failure.lost == ("A",) for failure in verdict.failures) == (status == "unsafe")


def test_an_unknown_version_shows_the_newest_and_an_unknown_crs_nothing():
    assert after(*CROWDED, version=None).placements == {"vm:1": "C"}
    assert after(*CROWDED, crs="psychic").placements == {}


def test_a_small_guest_takes_the_room_that_a_large_one_needed():
    items = [
        *"ABC",
        vm("vm:1", "A", 3),
        vm("vm:2", "A", 10),
        vm("vm:3", "B", 5),
        vm("vm:4", "C", 9),
    ]
    assert planning.failover(scheduler(cluster(*items)), "A").status == "safe"
    result = after(*items, crs="static")
    assert (result.placements, result.overloaded) == ({"vm:1": "B", "vm:2": "B"}, ("B",))


def test_an_expendable_guest_may_stay_down_but_not_overload_a_node():
    result = after("A", "B", vm("vm:1", "A", local_data=True, expendable=True))
    assert (result.status, list(result.reasons), result.after) == ("safe", ["vm:1"], result.before)
    assert after("A", "B", vm("vm:1", "A", 9, expendable=True), vm("vm:2", "B", 9)).overloaded


def test_guests_outside_ha_must_fit_into_what_ha_leaves():
    items = [
        "A",
        "B",
        host("C", 4),
        vm("vm:1", "A", 4),
        vm("vm:2", "A", 10, ha=False),
        vm("vm:3", "B", 4),
    ]
    assert after(*items).status == "safe"
    result = after(*items, vm("vm:4", "C", 0))
    assert (result.status, result.stranded, result.overloaded) == ("unsafe", (), ())
    assert (result.placements, result.manual, result.homeless) == (
        {"vm:1": "B"},
        ("vm:2",),
        ("vm:2",),
    )


def test_a_rule_that_is_not_has_own_steers_nothing_and_is_named():
    document = proxmox(*"ABC", PAIR[0], vm("vm:2", "B"), vm("vm:3", "C"))
    planner = scheduler(document | {"rules": [apart("vm:1", "vm:2", name="tagged")]})
    result = planning.failover(planner, "A")
    assert (result.status, result.placements) == ("safe", {"vm:1": "B"})
    assert all("'tagged'" in each.notes[0] for each in (result, planning.resilience(planner)))


def test_without_a_quorum_nothing_moves():
    result = after("A", "B", *PAIR, quorum={"extra_votes": 0})
    assert (result.status, result.placements, result.stranded) == ("unsafe", {}, ("vm:1", "vm:2"))


def test_a_host_that_is_silent_can_be_asked_about():
    assert after(host("A", state="unknown"), "B", PAIR[0]).placements == {"vm:1": "B"}


def test_without_a_manager_it_is_our_recovery_plan():
    items = ["A", host("B", 8), host("C", 4), vm("x", "A", 4, ha=False), vm("y", "A", 8)]
    result = planning.failover(scheduler(cluster(*items)), "A")
    assert (result.manager, result.placements) == (None, {"x": "C", "y": "B"})
    assert (result.status, result.manual, result.after["B"]["memory"]) == ("safe", ("x",), 1)
    result = planning.failover(scheduler(cluster(*items)), ["A", "C"])
    assert (result.status, len(result.stranded), result.overloaded) == ("unsafe", 1, ())


@pytest.mark.parametrize(("hosts", "words"), [(["Bb"], "did you mean 'B'"), ([], "at least one")])
def test_the_hosts_must_exist(hosts, words):
    with pytest.raises(InvalidInput, match=words):
        after("A", "B", lost=hosts)


def test_a_saved_document_remembers_the_manager(tmp_path):
    planner = scheduler(
        proxmox(*CROWDED, nodes_rule("n", ["vm:1"], ["A", "B", "C"]), version="5.0")
    )
    save_cluster(planner.manager.snapshot(), tmp_path / "saved.yaml")
    again = Scheduler(HostManager(load_cluster(tmp_path / "saved.yaml")))
    assert planning.resilience(again) == planning.resilience(planner)
    assert planning.resilience(again).failures


def test_the_command(cli, tmp_path):
    save_cluster(scheduler(proxmox(*COUNTED)).manager.snapshot(), path := tmp_path / "c.json")
    done = cli("failover", path, "A")
    assert done.code == 1
    assert "HA sends vm:1 to B, which ends at 112% of its memory limit" in done.out
    assert cli("failover", path, "A", "--format", "json").json["after"]["B"]["memory"] == 18 / 16
    assert [cli("failover", path, name).code for name in ("C", "nope")] == [0, 2]


def test_the_command_counts_no_moves_that_it_cannot_foresee(cli, tmp_path):
    document = proxmox(*COUNTED)
    document["platform"]["facts"]["crs"] = "quantum"
    save_cluster(scheduler(document).manager.snapshot(), path := tmp_path / "c.json")
    done = cli("failover", path, "A")
    assert (done.code, "unknown: what would move cannot be told" in done.out) == (1, True)


DRAINS = {
    "all is well": ([*"ABC", *PAIR, vm("vm:3", "A", **STOPPED), vm("vm:4", "A", ha=False)], {}, {}),
    "no room": (COUNTED, {}, {"vm:1": "6 GiB free"}),
    "no room under an old manager": (CROWDED, {"version": None}, {"vm:1": "send it to B"}),
    "no replica": (CANNOT_START["no replica"][0], {}, {"vm:1": "no copy"}),
    "no node": (
        ["A", "B", PAIR[0], nodes_rule("n", ["vm:1"], ["A"], True)],
        {},
        {"vm:1": "no host"},
    ),
    "only a container can restart": (
        ["A", "B", *(vm(key, "A", live_migration=False) for key in ("vm:1", "ct:2"))],
        {},
        {"vm:1": "cannot migrate live"},
    ),
    "a group that HA does not know": (
        [*"ABC", *PAIR],
        {"rules": [together("vm:1", "vm:2")]},
        {"vm:2": "together with vm:1"},
    ),
    "a crs of the future": (["A", "B", PAIR[0]], {"crs": "psychic"}, {"vm:1": "foreseen"}),
}


@pytest.mark.parametrize(("items", "settings", "misplaced"), DRAINS.values(), ids=DRAINS)
def test_what_maintenance_mode_would_misplace(items, settings, misplaced):
    drain = foresee_maintenance(scheduler(proxmox(*items, **settings)), ["A"])
    assert drain.misplaced.keys() == misplaced.keys()
    assert all(words in drain.misplaced[key] for key, words in misplaced.items())
    assert misplaced or drain.placements == {"vm:1": "B", "vm:2": "C"}


CEPH = {
    "one node": (["A"], None),
    "two with disks": (["A", "D"], "min_size"),
    "one with disks, one without": (["A", "E"], None),
    "most monitors": (["A", "B"], "monitors"),
}


@pytest.mark.parametrize(("lost", "words"), CEPH.values(), ids=CEPH)
def test_ceph_on_the_nodes_stops_with_too_many_of_them(lost, words):
    document = proxmox(*"ABCDE", vm("vm:1", "A"))
    roles = {f"ceph.{name}": "osd,mon" for name in "ABC"} | {"ceph.D": "osd", "ceph.spare": "1"}
    document["platform"]["facts"] |= roles
    result = planning.failover(scheduler(document), lost)
    assert (result.status, result.stranded) == (("unsafe", ("vm:1",)) if words else ("safe", ()))
    assert (words or "") in result.reason


def test_the_report_names_the_overload_and_the_remedy():
    page = render_report(scheduler(proxmox(*COUNTED)))
    assert "overloads B" in page
    assert "ha=static" in page
