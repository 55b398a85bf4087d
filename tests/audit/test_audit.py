import pytest

from placement_sched import (
    Affinity,
    AntiAffinity,
    Cluster,
    Host,
    HostAffinity,
    HostManager,
    Resource,
    save_cluster,
)
from placement_sched.audit import audit
from placement_sched.model import Quorum
from placement_sched.testing import make_host as host
from placement_sched.testing import make_resource as guest

HOSTS = [host(name, labels={"rack": rack}) for name, rack in zip("abc", "xxy", strict=True)]
SPREAD = [guest("x", "a"), guest("y", "b"), guest("z", "c")]
SHARED = [guest("x", "a"), guest("y", "a")]
XY, XYZ = ["x", "y"], ["x", "y", "z"]

# resources, rules -> the first finding
CASES = {
    "together and apart": (
        SHARED,
        [Affinity("t", XY), AntiAffinity("r", XY)],
        "error conflict",
        "'r' keeps x, y apart",
    ),
    "no common host": (
        SHARED,
        [Affinity("t", XY), HostAffinity("p", ["x"], ["a"]), HostAffinity("q", ["y"], ["b"])],
        "error conflict",
        "no host is allowed for x, y",
    ),
    "too few racks": (
        SPREAD,
        [AntiAffinity("r", XYZ, across="rack")],
        "error never-holds",
        "3 members, at most 1 per rack value, and only 2",
    ),
    "too few allowed hosts": (
        SPREAD,
        [AntiAffinity("r", XYZ), HostAffinity("p", XY, ["a"])],
        "error never-holds",
        "only 1 host under rule 'p'",
    ),
    "group too large": (
        [guest("x", "a", memory="40G"), guest("y", memory="40G")],
        [Affinity("t", XY)],
        "error never-holds",
        "80 GiB memory",
    ),
    "one member": (SPREAD, [AntiAffinity("r", ["x"])], "warning no-effect", "only 1 member"),
    "matches nothing": (
        SPREAD,
        [Affinity("r", match={"k": "v"})],
        "warning no-effect",
        "no resource has",
    ),
    "every host": (SPREAD, [HostAffinity("r", XY, list("abc"))], "warning no-effect", "every host"),
    "disabled": (SPREAD, [Affinity("r", XY, enabled=False)], "warning no-effect", "disabled"),
    "unknown resource": (SPREAD, [AntiAffinity("r", ["x", "w"])], "warning unknown-name", ": w"),
    "unknown host": (SPREAD, [HostAffinity("r", ["x"], ["a", "d"])], "warning unknown-name", ": d"),
    "violation ignored": (SHARED, [AntiAffinity("r", XY)], "error violation", "x on a, y on a"),
    "same rack": (
        SPREAD,
        [AntiAffinity("r", XY, across="rack")],
        "error violation",
        "x on a, y on b",
    ),
    "soft": (SHARED, [AntiAffinity("r", XY, strict=False)], "warning violation", "x on a, y on a"),
    "stopped partner": (
        [guest("x", "a"), guest("y", "a", state="stopped")],
        [AntiAffinity("r", XY)],
        "warning violation",
        "y (stopped) on a",
    ),
    "split": (SPREAD, [Affinity("r", XY)], "error violation", "together: x on a, y on b"),
    "split through a ghost": (
        SPREAD,
        [Affinity("p", ["x", "g"]), Affinity("q", ["g", "y"])],
        "error violation",
        "x on a, y on b",
    ),
    "off limits": (
        SPREAD,
        [HostAffinity("r", ["x"], ["a"], avoid=True)],
        "error violation",
        "off a: x on a",
    ),
    "overload": (
        [guest("x", "a", memory="40G"), guest("y", "a", memory="40G")],
        [],
        "error overload",
        "80 GiB memory allocated, and its limit is 64 GiB",
    ),
    "trait": ([guest("x", "a", requires=["SSD"])], [], "error violation", "trait SSD"),
    "no size": ([guest("x", "a", demand_unknown=True)], [], "warning missing-data", "size of x"),
}


@pytest.mark.parametrize("case", CASES)
def test_findings(case):
    resources, rules, kind, words = CASES[case]
    first = audit(Cluster(HOSTS, resources, rules))[0]
    assert f"{first.severity} {first.kind}" == kind
    assert words in first.message


def test_hosts_without_a_rules_label_are_named():
    cluster = Cluster([*HOSTS, host("d")], SPREAD, [AntiAffinity("r", ["x", "z"], across="rack")])
    assert [(f.kind, f.hosts) for f in audit(cluster)] == [("missing-data", ("d",))]


def test_a_move_under_way_is_judged_at_its_target():
    resources = [guest("x", "a"), guest("y", "a", target="b")]
    assert audit(HostManager(Cluster(HOSTS, resources, [AntiAffinity("r", XY)]))) == []


def test_a_dead_hosts_size_is_unknown_not_zero():
    cluster = Cluster(
        [*HOSTS, Host("d", state="unknown")], [guest("x", "d")], [HostAffinity("r", ["x"], ["d"])]
    )
    assert [finding.message for finding in audit(cluster)] == [
        "d is down or cut off (unknown), and still has x"
    ]


@pytest.mark.parametrize(
    ("hosts", "resource", "quorum", "message"),
    [
        ([Host("d", state="offline")], guest("x", "d"), None, "d is offline, and still has x"),
        (
            [],
            Resource("x", host="a", error="HA gave up", labels={"name": "db"}),
            None,
            "x (db) needs attention: HA gave up",
        ),
        ([], Resource("x"), Quorum(quorate=False), "the cluster has no quorum"),
    ],
)
def test_an_outage_fails_the_check(cli, tmp_path, hosts, resource, quorum, message):
    save_cluster(Cluster([*HOSTS, *hosts], [resource], quorum=quorum), tmp_path / "c.yaml")
    done = cli("check", tmp_path / "c.yaml", "--format", "json")
    assert (done.code, done.json["ok"]) == (1, False)
    assert [f["message"][: len(message)] for f in done.json["findings"]] == [message]
