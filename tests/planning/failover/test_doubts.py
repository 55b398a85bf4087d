"""A blind spot spoils only the losses that depend on it; and another platform's HA manager."""

import pytest

from placement_sched import planning
from placement_sched.exceptions import PluginError
from tests.planning.failover.plain_ha import proxmox
from tests.planning.kit import cluster, host, scheduler, vm

ITEMS = [*"ABC", vm("x", "A", 8), vm("y", "B", 2)]
FULL = [*ITEMS, vm("z", "B", 10, expendable=True)]


def gap(about, **whom):
    return {"gaps": [{"text": "it is hidden", "about": about, **whom}]}


# The hosts whose loss is in doubt, and those whose loss is fatal.
DOUBTS = {
    "one resource's data": (cluster(*ITEMS) | gap("data", resources=["x"]), "A", ""),
    "all data": (cluster(*ITEMS) | gap("data"), "AB", ""),
    "one resource's rules": (proxmox(*ITEMS) | gap("rules", resources=["y"]), "B", ""),
    "room that no plan needs": (cluster(*ITEMS) | gap("room", hosts=["C"]), "C", ""),
    "room that a plan needs": (cluster(*FULL) | gap("room", hosts=["C"]), "AC", ""),
    "room that a manager weighs": (proxmox(*ITEMS) | gap("room", hosts=["C"]), "ABC", ""),
    "fatal anyway": (cluster(*FULL, vm("w", "C", 9)) | gap("room"), "B", "AC"),
    "fatal wherever its data is": (
        proxmox(*FULL, vm("w", "C"), vm("v", "C")) | gap("data", resources=["x"]),
        "",
        "AB",
    ),
    "a size": (cluster(*ITEMS, vm("u", "C", 0, demand_unknown=True)), "C", ""),
    "a silent host with nothing on it": (proxmox(*ITEMS, host("D", state="unknown")), "", ""),
    "one with what HA leaves alone": (
        proxmox(*ITEMS, host("D", state="unknown"), vm("u", "D", ha=False, demand_unknown=True)),
        "",
        "",
    ),
    "one that may hide something": (
        cluster(*ITEMS, host("D", state="unknown")) | gap("room", hosts=["D"]),
        "ABC",
        "",
    ),
    "one with something": (cluster(*ITEMS, host("D", state="unknown"), vm("u", "D")), "ABC", ""),
    "one whose vote is needed": (
        cluster(*ITEMS, host("D", state="unknown")) | {"quorum": {"extra_votes": 0}},
        "ABC",
        "",
    ),
}


@pytest.mark.parametrize(("document", "doubtful", "fatal"), DOUBTS.values(), ids=DOUBTS)
def test_doubts(document, doubtful, fatal):
    planner = scheduler(document)
    result = planning.resilience(planner)
    assert "".join(name for (name,) in result.doubtful) == doubtful
    assert "".join(failure.lost[0] for failure in result.failures) == fatal
    assert result.status == ("unsafe" if fatal else "unknown" if doubtful else "safe")
    assert result.decided == 3 - len(doubtful)
    assert result.notes or not doubtful
    for name in "ABC":
        status = "unsafe" if name in fatal else "unknown" if name in doubtful else "safe"
        assert planning.failover(planner, name).status == status


class FirstByName(planning.HaManager):
    def recover(self, lost):
        first = min(each.name for each in self.cluster.hosts if each.name not in lost)
        return {r.id: first for r in self.cluster.resources if r.host in lost and self.manages(r)}


class Confused(planning.HaManager):
    def recover(self, lost):
        return {"x": "Atlantis"}


class Broken(planning.HaManager):
    def recover(self, lost):
        raise KeyError("oops")


@pytest.fixture
def on_platform(tmp_path, monkeypatch):
    """A package of its own, which has nothing but entry points."""
    (info := tmp_path / "stranger-1.0.dist-info").mkdir()
    (info / "METADATA").write_text("Metadata-Version: 2.1\nName: stranger\nVersion: 1.0\n")
    names = ("FirstByName", "Confused", "Broken", "gap")
    points = "".join(f"{name} = {__name__}:{name}\n" for name in names)
    (info / "entry_points.txt").write_text(f"[placement_sched.ha_managers]\n{points}")
    monkeypatch.syspath_prepend(tmp_path)
    return lambda name: scheduler(cluster(*FULL) | {"platform": {"name": name}})


def test_another_platforms_manager_needs_only_recover(on_platform):
    planner = on_platform("FirstByName")
    result = planning.failover(planner, "A")
    assert (result.placements, result.overloaded) == ({"x": "B"}, ("B",))
    (remedy,) = planning.resilience(planner).remedies
    assert (remedy.kind, remedy.left) == ("moves", 0)


def test_a_platform_without_a_manager_gets_our_plan(on_platform):
    assert planning.failover(on_platform("plain"), "A").placements == {"x": "C"}


@pytest.mark.parametrize(
    ("name", "words"), [("Confused", "Atlantis"), ("Broken", "KeyError"), ("gap", "subclass")]
)
def test_a_faulty_manager_is_named(on_platform, name, words):
    with pytest.raises(PluginError, match=words):
        planning.resilience(on_platform(name))
