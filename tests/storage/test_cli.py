import json
from pathlib import Path

import pytest

from placement_sched.storage import StorageScheduler
from tests.storage.helpers import names, space, takes_exactly

EXAMPLES = Path(__file__).parents[2] / "examples" / "storage"
REPORTS, SAVED = EXAMPLES / "reports.yaml", EXAMPLES / "get_pools.json"
JSON = ("--format", "json")

PLACEMENTS = {
    "the most room": ("--size 10", ["h1@lvm#bulk"]),
    "a unit": ("--size 2T", ["h1@lvm#bulk"]),
    "a zone": ("--size 10 --zone az2", ["ceph@rbd#rbd"]),
    "claims add up": ("--size 900 --count 3", ["h1@lvm#bulk", "h1@lvm#bulk", "ceph@rbd#rbd"]),
    "a spec and an exclusion": ("--size 1 --spec tier=gold --exclude ceph@rbd", ["h1@lvm#fast"]),
    "a named backend": ("--size 10 --among ceph@rbd", ["ceph@rbd#rbd"]),
    "its own weigher": ("--size 1 --weigher AllocatedCapacityWeigher", ["ceph@rbd#rbd"]),
    "its own filter": ("--size 9T --filter zone --zone az2", ["ceph@rbd#rbd"]),
}


@pytest.mark.parametrize(("flags", "expected"), PLACEMENTS.values(), ids=PLACEMENTS)
def test_place(cli, flags, expected):
    done = cli("volume", "place", REPORTS, *flags.split(), *JSON)
    assert (done.code, [p["pool"] for p in done.json["placements"]]) == (0, expected)


def test_a_refusal(cli):
    ask = ("volume", "place", REPORTS, "--size", "1T", "--count", "4")
    done = cli(*ask)
    assert done.code == 1
    assert "h1@lvm#bulk: needs 1,024 GiB, has room for 452 GiB" in done.out
    assert "3 of 4 would fit" in done.out
    assert cli(*ask, *JSON).json["explanation"]["refused"] == {"capacity": 3}


def test_explain(cli):
    done = cli("volume", "explain", REPORTS, "--size", "10", "--spec", "iops=>= 5000")
    assert done.code == 0
    assert "ceph@rbd#rbd wins; 2 of 3 pools passed" in done.out
    assert "iops is 800, wanted '>= 5000'" in done.out
    done = cli("volume", "explain", SAVED, "--size", "1", "--zone", "az1", *JSON)
    assert done.code == 1
    assert "its zone is not known" in done.json["hosts"][0]["reasons"][0]


def test_pools(cli):
    assert "ceph@rbd#rbd az2 ceph thin x2 2,000 1,200 2,800 1,200" in " ".join(
        cli("volume", "pools", REPORTS).out.split()
    )
    for flags, expected in {
        ("--name", "h1@lvm#fast"): ["h1@lvm#fast"],
        ("--capability", "storage_protocol=iscsi"): ["h1@lvm#bulk", "h1@lvm#fast"],
        ("--spec", "iops=< 1000"): ["h1@lvm#bulk"],
    }.items():
        assert names(cli("volume", "pools", REPORTS, *flags, *JSON).json["pools"]) == expected


@pytest.mark.parametrize("source", [REPORTS, SAVED], ids=lambda path: path.name)
def test_a_listing_reads_back(cli, tmp_path, source):
    again = tmp_path / "pools.json"
    again.write_text(cli("volume", "pools", source, *JSON).out, encoding="utf-16")
    first, second = (cli("volume", "explain", f, "--size", "400", *JSON) for f in (source, again))
    assert first.json == second.json
    assert first.json["host"]


def test_a_malformed_pool_is_a_warning_and_names_cannot_steer_the_terminal(cli, tmp_path):
    listed = [{"name": f"h#\x1b[2J{n}", "capabilities": space(free=n)} for n in (5, "lots")]
    path = tmp_path / "pools.json"
    path.write_text(json.dumps(listed))
    done = cli("volume", "pools", path)
    assert done.code == 0
    assert "1 of 2 pools shown" in done.out
    assert "set aside: free_capacity_gb: expected a number" in done.err
    assert "\x1b" not in done.out + done.err


FILES = {
    "a cluster document": ("hosts: []", "expected 'reports'"),
    "no detail": ('{"pools": [{"name": "h#p"}]}', "pools[0]: 'h#p' has no capabilities"),
    "no pool in a name": ("pools:\n- {name: h, capabilities: {}}", "line 2: pools[0].name"),
    "a typo": ("reports:\n- backend: h\n  zon: a", "line 3: reports[0].zon: unknown key; did you"),
    "no capabilities": ("- backend: h", "[0]: 'capabilities' is missing"),
    "a bad time": ("backend: h\ncapabilities: {}\ntimestamp: noon", "line 3: timestamp"),
    "a nameless pool": (
        "- backend: h\n  capabilities:\n    pools:\n    - {tier: gold}",
        "line 4: [0].capabilities.pools[0] (backend 'h'): 'pool_name' is missing",
    ),
}


@pytest.mark.parametrize(("text", "message"), FILES.values(), ids=FILES)
def test_bad_files(cli, tmp_path, text, message):
    path = tmp_path / "reports.yaml"
    path.write_text(text)
    done = cli("volume", "pools", path)
    assert (done.code, done.out) == (2, "")
    assert f"{path}: " in done.err
    assert message in done.err


@pytest.mark.parametrize(
    "flags", ["--size=-1", "--size=big", "--count=0", "--spec=tier", "--exclude=h1", "--filter=x"]
)
def test_bad_flags(cli, flags):
    done = cli("volume", "place", REPORTS, "--size=1", flags)
    assert done.code == 2
    assert flags.partition("=")[0].strip("-") in done.err


def test_an_empty_file_of_reports(cli, tmp_path):
    path = tmp_path / "reports.yaml"
    path.write_text("reports: []")
    for action in ("place", "explain"):
        done = cli("volume", action, path, "--size", "1")
        assert (done.code, "no backend has reported" in done.out) == (1, True)


def test_on_a_store_place_claims_all_or_nothing(cli, tmp_path):
    url = f"sqlite:///{tmp_path / 'state.db'}"
    assert cli("volume", "pools", url).code == 2
    assert not (tmp_path / "state.db").exists()
    with StorageScheduler.open(url) as scheduler:
        scheduler.report("h", space())
        assert cli("volume", "place", url, "--size", "30", "--count", "2").code == 0
        assert cli("volume", "place", url, "--size", "30", "--count", "2").code == 1
        assert takes_exactly(scheduler, 40)


def test_the_openstack_command_s_list_of_pools(cli, tmp_path):
    listing = [{"Name": f"n@ceph#{name}", "Capabilities": space(80, 30)} for name in ("b", "a")]
    (saved := tmp_path / "pools.json").write_text(json.dumps(listing))
    assert names(cli("volume", "pools", saved, *JSON).json["pools"]) == ["n@ceph#a", "n@ceph#b"]
    saved.write_text(json.dumps([{"Name": "n@ceph#a"}]))
    assert "pool list --long" in cli("volume", "pools", saved).err
