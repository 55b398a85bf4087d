"""`--add-host` and `--without`."""

import pytest

from placement_sched import Cluster, Host, Resource, load_cluster, save_cluster
from placement_sched.cli.main import build_parser
from placement_sched.cli.what_if import new_hosts, with_hosts
from placement_sched.model import Provider
from tests.cli.test_commands import EXAMPLE

SHARED = {"traits": ["ceph"], "reserved": {"memory": "2G"}}
CLUSTER = Cluster(
    [
        Host("a", {"cpu": 8}, usage={"cpu": 3}, labels={"rack": "1", "os": "x"}, **SHARED),
        Host("b", {"cpu": 4}, labels={"rack": "2", "os": "x"}, **SHARED),
    ],
    providers=[
        Provider("all", {"disk": "1T"}, hosts=["a", "b"]),
        Provider("near-a", {"disk": "1T"}, hosts=["a"]),
    ],
)
SPECS = {
    "a": [
        Host("new-host-1", {"cpu": 8}, usage={"cpu": 0}, labels={"rack": "1", "os": "x"}, **SHARED)
    ],
    "b, cpu = 6, label.rack=3, name=c, count=2": [
        Host(f"c-{n}", {"cpu": 6}, labels={"rack": "3", "os": "x"}, **SHARED) for n in (1, 2)
    ],
    "memory=1T,trait=SSD": [
        Host(
            "new-host-1",
            {"memory": "1T"},
            labels={"os": "x"},
            traits=["ceph", "SSD"],
            reserved={"memory": "2G"},
        )
    ],
}


@pytest.mark.parametrize("spec", SPECS)
def test_a_spec_gives_empty_hosts(spec):
    assert new_hosts(spec, CLUSTER) == SPECS[spec]


def test_a_new_host_reaches_the_storage_that_its_models_do():
    everywhere, near = with_hosts(CLUSTER, ["a,name=twin", "cpu=2,name=plain"]).providers
    assert (everywhere.hosts, near.hosts) == (("a", "b", "twin", "plain"), ("a", "twin"))


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        (["--add-host", "nod1"], "--add-host: unknown host 'nod1'; did you mean 'node1'?"),
        (["--add-host", "cpus=4"], "did you mean 'cpu'?"),
        (["--add-host", "cpu=4,rack=3"], "write label.rack="),
        (["--add-host", "cpu=4,memory=64"], "would be bytes"),
        (["--add-host", "name=x"], "give a host to copy, or a size"),
        (["--add-host", "node1,name=node2"], "already exists"),
        (["--add-host", "node1,count=999999"], "from 1 to 10000"),
        (["--without", "node9"], "--without: unknown host 'node9'"),
    ],
)
def test_a_bad_spec_is_refused(cli, flags, message):
    done = cli("show", EXAMPLE, *flags)
    assert (done.code, done.out, message in done.err) == (2, "", True), done.err


def test_the_resources_of_a_host_that_goes_still_need_room(cli):
    done = cli("show", EXAMPLE, "--without", "node2", "--format", "json")
    hosts = done.json["hosts"]
    assert (done.code, [host["name"] for host in hosts]) == (0, ["node1", "node3", "node4"])
    assert sum(host["used"]["memory"] for host in hosts) == 122 << 30
    assert "without node2, after 2 resources had moved" in done.err


def test_measured_use_goes_along(cli, tmp_path):
    hosts = [Host(name, {"cpu": 8}, usage={"cpu": 2}) for name in "ab"]
    resources = [Resource("x", {"cpu": 4}, host="a", usage={"cpu": 1.5})]
    save_cluster(Cluster(hosts, resources), path := tmp_path / "c.json")
    (left,) = cli("show", path, "--without", "a", "--format", "json").json["hosts"]
    assert left["usage"] == {"cpu": 3.5}


def test_a_host_that_cannot_be_emptied_makes_the_answer_no(cli, tmp_path):
    hosts = [Host(name, {"memory": "8G"}) for name in "ab"]
    resources = [Resource(f"on-{name}", {"memory": "6G"}, host=name) for name in "ab"]
    save_cluster(Cluster(hosts, resources), path := tmp_path / "c.json")
    short = cli("place", path, "--memory", "1G", "--without", "a")
    assert (short.code, "no place for on-a" in short.err) == (1, True)
    assert cli("place", path, "--memory", "1G", "--without", "a", "--add-host", "a").code == 0


def test_one_more_host_changes_the_verdict_and_nothing_is_stored(cli, tmp_path):
    hosts = [Host(name, {"memory": "8G"}) for name in "ab"]
    resources = [Resource(f"on-{name}", {"memory": "6G"}, host=name) for name in "ab"]
    save_cluster(cluster := Cluster(hosts, resources), store := f"sqlite:///{tmp_path}/s.db")
    assert cli("resilience", store).code == 1
    assert cli("resilience", store, "--add-host", "a").code == 0
    assert cli("place", store, "--memory", "7G", "--add-host", "a", "--dry-run").code == 0
    assert cli("place", store, "--memory", "7G", "--add-host", "a").code == 2
    assert load_cluster(store) == cluster


def test_every_command_that_only_reads_takes_the_flags():
    commands = build_parser()._subparsers._group_actions[0].choices
    helps = {name: parser.format_help() for name, parser in commands.items()}
    on_a_cluster = {name for name, text in helps.items() if "--site" in text}
    acting = {name for name in on_a_cluster if "--without" not in helps[name]}
    assert "convert" in acting and acting <= {"apply", "maintain", "serve", "convert"}
    assert helps.keys() - on_a_cluster == {"plugins", "volume", "lease"}
