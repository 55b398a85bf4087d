"""Names, cautions and next steps in what the commands print."""

import pytest

from placement_sched import Cluster, Host, HostAffinity, Resource, load_cluster, save_cluster
from placement_sched.cli import place
from placement_sched.model.lease import HostReservation, InstanceReservation
from tests.cli.test_commands import EXAMPLE

SIZE = {"cpu": 16, "memory": "64G"}


@pytest.fixture
def named(tmp_path):
    def guest(key, name, **more):
        return Resource(key, {"memory": "2G"}, host="a", labels={"name": name}, **more)

    hosts = [
        Host("a", SIZE),
        Host("b", SIZE, usage={"cpu": 1.26, "memory": "63G"}),
        Host("c", SIZE),
    ]
    resources = [
        guest("vm:1", "db"),
        guest("vm:2", "twin", mobility="pinned", pin_reason="a local disk"),
        guest("ct:3", "twin", failback=False),
    ]
    rules = [HostAffinity("home", ["vm:1", "ct:3"], ["a"], strict=False)]
    save_cluster(Cluster(hosts, resources, rules, weigher="count"), tmp_path / "c.json")
    return tmp_path / "c.json"


SAYS = {
    "by name": (["migrate", "db", "c"], 0, "vm:1 (db) can migrate to c"),
    "by number": (["relocate", "3", "c"], 0, "ct:3 (twin) can relocate"),
    "explained by name": (["explain", "db"], 0, "a wins"),
    "two of that name": (["migrate", "twin"], 2, "'twin' could mean vm:2, ct:3"),
    "a slip in a name": (["explain", "twinn"], 2, "did you mean 'twin'"),
    "failback": (["migrate", "db", "c"], 0, "rule 'home' prefers a, and failback is on"),
    "a full target": (["migrate", "ct:3", "b"], 1, "needs 2 GiB memory, 1 GiB free"),
    "measured use": (["show"], 0, "1.3 cpu, 63 GiB memory"),
    "pins": (["show", "--resources"], 0, "pinned (a local disk)"),
}


@pytest.mark.parametrize(("arguments", "code", "words"), SAYS.values(), ids=SAYS)
def test_it_says(cli, named, arguments, code, words):
    done = cli(arguments[0], named, *arguments[1:])
    assert (done.code, words in done.out + done.err) == (code, True), done


def test_a_warning_is_said_once(cli, tmp_path):
    hosts = [Host("a", SIZE), Host("b")]
    resources = [Resource(f"x{n}", {"cpu": n}, host="a") for n in (1, 2)]
    save_cluster(Cluster(hosts, resources), tmp_path / "c.json")
    said = cli("report", tmp_path / "c.json", "--output", tmp_path / "p.html").err.splitlines()
    assert said and len(said) == len(set(said))


def test_no_caution_where_none_applies(cli, named):
    assert cli("migrate", named, "ct:3", "c", "--format", "json").json["warnings"] == []
    assert cli("place", EXAMPLE, "--memory", "2G").err == ""


REFUSALS = {
    "too large": (["place", "--memory", "1T"], "make-room"),
    "too many": (["place", "--memory", "40G", "--count", 5], "--count 3"),
    "a trait": (["explain", "--require", "FPGA"], "site file"),
    "blocked": (["migrate", "web1", "node2"], "it can go to node3, node4"),
    "nowhere": (["migrate", "db", "--exclude", "node3"], "Next"),
    "a lease": (["lease create", "x", "--hosts", 9, "--duration", "1h"], "next-free"),
    "no window": (["lease next-free", "--hosts", 9, "--duration", "1h"], "--add-host"),
}


@pytest.mark.parametrize(("arguments", "words"), REFUSALS.values(), ids=REFUSALS)
def test_a_refusal_ends_with_what_to_do(cli, arguments, words):
    done = cli(*arguments[0].split(), EXAMPLE, *arguments[1:])
    last = done.out.splitlines()[-1]
    assert (done.code, last.startswith("Next: "), words in last) == (1, True, True), done.out


def test_a_huge_count_makes_only_about_as_many_as_fit(cli, monkeypatch, tmp_path):
    monkeypatch.setattr(place, "_BATCH", 4)
    made, init = [], Resource.__init__
    monkeypatch.setattr(Resource, "__init__", lambda *a, **k: made.append(init(*a, **k)))
    save_cluster(cluster := Cluster([Host("a", SIZE)]), store := f"sqlite:///{tmp_path}/s.db")
    done = cli("place", store, "--memory", "10G", "--count", 1_000_000)
    assert (done.code, len(made)) == (1, 8)
    assert "6 of 1,000,000 would fit" in done.out and "needs 10 GiB memory, 4 GiB free" in done.out
    assert load_cluster(store) == cluster


BLAZAR = {
    "hosts": (["--reservation", "resource_type=physical:host,min=1,max=2"], HostReservation(1, 2)),
    "properties": (
        [
            "--physical-reservation",
            'min=1,max=1,hypervisor_properties=[">=", "$vcpus", "32"],resource_properties=',
        ],
        HostReservation(properties=[">=", "$vcpus", "32"]),
    ),
    "slots": (
        [
            "--reservation",
            "resource_type=virtual:instance,vcpus=2,memory_mb=512,disk_gb=0,amount=2,affinity=None",
        ],
        InstanceReservation(2, {"cpu": 2, "memory": "512M", "disk": 0}),
    ),
}


@pytest.mark.parametrize(("flags", "wanted"), BLAZAR.values(), ids=BLAZAR)
def test_a_lease_as_blazars_client_spells_it(cli, tmp_path, flags, wanted):
    save_cluster(Cluster(load_cluster(EXAMPLE).hosts), path := tmp_path / "c.json")
    dates = [
        "--now",
        "2029-01-01",
        "--start-date",
        "2030-01-01",
        "--end-date",
        "2030-01-02 12:00",
        "--save",
        path,
    ]
    made = cli("lease", "create", path, "x", *dates, *flags, "--format", "json").json["lease"]
    (reservation,) = made["reservations"]
    assert {k: v for k, v in reservation.items() if k not in ("id", "hosts")} == wanted.to_dict()
    change = f"id={reservation['id']},{'amount' if 'amount' in reservation else 'max'}=1"
    updated = cli("lease", "update", path, "x", *dates, "--reservation", change, "--format=json")
    assert len(updated.json["lease"]["reservations"][0]["hosts"]) == 1


def test_help_lists_every_command_under_a_task(cli):
    said = cli("--help").out
    assert "Other:" not in said
    assert said.index("Look at a cluster:") < said.index("  show ") < said.index("Place and move:")
